"""The plain pass: over the chain of windows and ages, one cell at a time, in logs.

It is right whatever the magnitudes, and can be resumed. So it is the filter's fallback, the
tracker's filter and the source of forecasts, and gives probabilities however small.

Ages run from 0 to D, the last standing for the whole tail. Below D a cell holds the mass that
*entered* it, times the emissions since; its probability is that times the law's survival. `groups`
has the group of each step, the first being that of the sequence's first stay if that is younger.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine import shifted
from bayeshsmm.engine.cells import GOES_ON, log_cell, log_hazards
from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import (
    ENDS,
    LASTS,
    Tables,
    first_part,
    law_of,
    log_at,
    logs_anywhere,
)
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout, Rows, among
from bayeshsmm.engine.logs import MARGIN, NEVER, cleaned, log_add, log_sum
from bayeshsmm.engine.pruning import Bounds, pruning_bounds
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.results import Backward, Forward
from bayeshsmm.engine.simd import LANES, get, put, store
from bayeshsmm.engine.tables import build_tables

_STEPS_BETWEEN_PRUNING, _STARTS_SEEN = 8, 256


class Hazards(NamedTuple):
    tables: Tables
    bounds: Bounds
    state: Ints


class Steps(NamedTuple):
    """What the covariates make of the last steps of one sequence."""

    groups: Rows
    shift: Floats  #: as in a `Chain`


class Present(NamedTuple):
    """Where one sequence stands, with the last `horizon` of its `steps` still ahead."""

    hazards: Hazards
    steps: Steps
    ages: Floats  #: [W, D + 1] the law of window and age
    horizon: int

    def paths(self, layout: Layout, draws: int, rng: np.random.Generator) -> np.ndarray:
        """[draws, horizon] random paths."""
        (groups, shift), tables = self.steps, self.hazards.tables
        span = 0, len(groups) - self.horizon - 1, len(groups)
        layout = layout._replace(group=groups)
        return shifted.draw_ahead(layout, tables, shift, span, self.ages, draws, rng)[:, 1:]


def hazards_of(chain: Chain, tail_weights: Floats, layout: Layout) -> Hazards:
    tables = build_tables(chain, tail_weights, layout)
    return Hazards(tables, pruning_bounds(tables.laws), layout.state)


@inline
def _blended_cell(
    tables: Tables, groups: Rows, now: int, w: int, age: int, part: int, seen: Floats
) -> float:
    """`log_cell` for ENDS or LASTS of an ordinary stay. A blend gives eight ages for the price of
    one, so `seen` [W, 2, starts, 9] keeps the last eight of each start, and which they are."""
    start, first = now - age, age & -LANES
    at, key = (
        ((2 * w + part) * seen.shape[2] + (start & seen.shape[2] - 1)) * (LANES + 1),
        start + first * 2.0**31,
    )
    if get(seen, at + LANES) != key:
        law = law_of(tables.laws, get(groups, start), w)
        store(seen, at, logs_anywhere(tables.laws, law, part, first))
        put(seen, at + LANES, key)
    return get(seen, at + age - first)


@loop
def _log_total(hazards: Hazards, groups: Rows, mass: Floats, place: tuple, room: tuple) -> float:
    """The sum of a part over a window's cells. One that cannot matter is not looked up."""
    (now, w, count, part), (terms, seen), tables, highest = (
        place,
        room,
        hazards.tables,
        hazards.bounds.highest,
    )
    row, last, best, found = (2 * w + part) * highest.shape[2], min(now, tables.laws.ages), NEVER, 0
    for age in range(count):
        term = get(mass, w * mass.shape[1] + age)
        if age == last or term + get(highest, row + age) > best - MARGIN:
            if len(seen) and age != last:
                term += _blended_cell(tables, groups, now, w, age, part, seen)
            else:
                term += log_cell(tables, groups, now, w, age, part)
            put(terms, found, term)
            best, found = max(best, term), found + 1
    return log_sum(terms, 0, found)


@loop
def _ages_that_matter(
    bounds: Bounds, now: int, mass: Floats, w: int, count: int, margin: float
) -> int:
    """Of the `count` youngest stays, drop the oldest while a younger one outweighs them."""
    best, left = NEVER, 1
    for age in range(count):
        most = mass[w, age] + bounds.at_most[w, age]
        if age == bounds.at_most.shape[1] - 1:
            most = mass[w, age] + bounds.tail[w]
        elif age == now:
            most += max(bounds.censored[w], 0.0)
        else:
            best = max(best, mass[w, age] + bounds.at_least[w, age])
        if margin == math.inf or (most != NEVER and not most < best - margin):
            left = age + 1
    for age in range(left, count):
        mass[w, age] = NEVER
    return left


@kernel
def advance(
    hazards: Hazards,
    groups: Rows,
    opening: int,
    mass: Floats,
    log_emission: Floats,
    rows: Rows,
    margin: float,
) -> Forward:
    """Filter the last T steps of `groups`, updating the cells in `mass`.

    It has a column for each age up to D, or for as many as can be reached in T steps. `rows` are
    those steps' columns of `log_emission` [S, U].
    """
    hazards = refer(hazards)
    tables, bounds, state = hazards.tables, hazards.bounds, hazards.state
    (G, W, A), T, S, D = tables.log_jump.shape, len(rows), len(log_emission), tables.laws.ages
    predicted, entry = np.full((T, S), NEVER), np.full((T, W), NEVER)
    leave, tail, shift = np.full((T, W), NEVER), np.full((T, W), NEVER), np.full(T, NEVER)
    seen = np.zeros((W if tables.laws.position.size else 0, 2, _STARTS_SEEN, LANES + 1))
    room, counts = (np.empty(mass.shape[1]), seen), np.zeros(W, np.int64)
    live = np.zeros((T, W), np.int64)
    for w in range(W):
        for age in range(mass.shape[1]):
            counts[w] = age + 1 if mass[w, age] > NEVER else counts[w]
    for t in range(T):
        now = len(groups) - T + t
        for w in range(W):
            count, in_tail = counts[w], NEVER
            leave[t, w] = _log_total(hazards, groups, mass, (now - 1, w, count, ENDS), room)
            for age in range(D - 1, count):
                going_on = log_cell(tables, groups, now - 1, w, age, GOES_ON)
                in_tail = log_add(in_tail, mass[w, age] + going_on)
            for at in range(w * mass.shape[1] + min(count, D - 1), w * mass.shape[1], -1):
                put(mass, at, get(mass, at - 1))
            counts[w] = min(count + 1, D + 1)
            if count >= D:
                mass[w, D] = tail[t, w] = in_tail
            if now == 0:
                entry[t, w] = tables.log_opening[opening, w]
            for a in range(A if now else 0):
                to, jump = tables.successor[w] + a, tables.log_jump[among(G, groups[now]), w, a]
                entry[t, to] = log_add(entry[t, to], leave[t, w] + jump)
        for w in range(W):
            mass[w, 0] = entry[t, w]
            if (T - 1 - t) % _STEPS_BETWEEN_PRUNING == 0:
                counts[w] = _ages_that_matter(bounds, now, mass, w, counts[w], margin)
            live[t, w] = counts[w]
            held = _log_total(hazards, groups, mass, (now, w, counts[w], LASTS), room)
            predicted[t, state[w]] = log_add(predicted[t, state[w]], held)
        for i in range(S):
            shift[t] = log_add(shift[t], predicted[t, i] + cleaned(log_emission[i, rows[t]]))
        if shift[t] == NEVER:
            break
        for w in range(W):
            emitted = cleaned(log_emission[state[w], rows[t]]) - shift[t]
            for at in range(w * mass.shape[1], w * mass.shape[1] + counts[w]):
                put(mass, at, get(mass, at) + emitted)
    return Forward(predicted, entry, leave, tail, shift, live)


@kernel
def retreat(hazards: Hazards, groups: Rows, emitted: Floats, forward: Forward) -> Backward:
    """The backward pass over one possible sequence, given its log emissions [T, S] less `shift`."""
    tables, state = refer(hazards).tables, hazards.state
    (G, W, A), (T, S), D = tables.log_jump.shape, emitted.shape, tables.laws.ages
    without, young = np.full((T, S), NEVER), np.empty((T, W))
    after, terms = np.zeros((W, min(T, D + 1))), np.empty(min(T, D + 1))
    for t in range(T - 1, -1, -1):
        for w in range(W):
            i, after_leave, since = state[w], NEVER, 0.0
            for a in range(A if t < T - 1 else 0):
                to, jump = tables.successor[w] + a, tables.log_jump[among(G, groups[t + 1]), w, a]
                after_leave = log_add(
                    after_leave, jump + emitted[t + 1, state[to]] + young[t + 1, to]
                )
            for age in range(forward.live[t, w]):
                older, stays = min(age + 1, D), NEVER
                if t < T - 1 and older < forward.live[t + 1, w]:
                    stays = emitted[t + 1, i] + after[w, older]
                    stays += log_cell(tables, groups, t, w, age, GOES_ON) if older == D else 0.0
                ends = log_cell(tables, groups, t, w, age, ENDS if t < T - 1 else LASTS)
                after[w, age] = log_add(ends + after_leave, stays) if t < T - 1 else ends
                since += emitted[t - age, i] if age else 0.0
                before = forward.entry[t - age, w] + since if age < D else forward.tail[t, w]
                terms[age] = before + after[w, age]
            without[t, i] = log_add(without[t, i], log_sum(terms, 0, forward.live[t, w]))
            young[t, w] = after[w, 0]
    return Backward(without, young)


@kernel
def law_of_ages(tables: Tables, groups: Rows, mass: Floats, entered_tail: bool) -> Floats:
    """[W, D + 1] the probabilities of the cells in `mass`, at the last step of `groups`.

    With `entered_tail` it goes on past age D, and has an entry for each stay in the tail.
    """
    tables = refer(tables)
    laws, now = tables.laws, len(groups) - 1
    found = np.zeros((len(mass), laws.ages + 1))
    for w in range(len(mass)):
        for age in range(mass.shape[1]):
            if mass[w, age] > NEVER:
                law = law_of(laws, groups[now - age], w)
                part = (first_part(tables, law) if age == now else ENDS) + 1
                lasts = log_at(laws, law, part, age) if age < laws.ages or entered_tail else 0.0
                found[w, min(age, laws.ages)] += math.exp(mass[w, age] + lasts)
    return found


def resumed(
    hazards: Hazards, layout: Layout, steps: Steps, mass: Floats, log_emission: Floats
) -> tuple[Forward, Floats]:
    """Filter the last of `steps`, whose log emissions are [S, T], from the cells in `mass`, which
    has no columns at the start. Also returns the cells after them."""
    if steps.shift.size:
        layout = layout._replace(group=steps.groups)
        return shifted.resumed(layout, hazards.tables, steps.shift, mass, log_emission)
    rows = np.arange(log_emission.shape[1], dtype=np.int32)
    wider = np.full(
        (len(hazards.state), min(mass.shape[1] + len(rows), hazards.tables.laws.ages + 1)), NEVER
    )
    wider[: len(mass), : mass.shape[1]] = mass
    found = advance(hazards, steps.groups, 0, wider, log_emission, rows, MARGIN)
    return found, wider[:, : np.flatnonzero((wider > NEVER).any(0)).max(initial=0) + 1].copy()


def ages_of(hazards: Hazards, steps: Steps, mass: Floats) -> Floats:
    """[W, D + 1] the law of window and age, from the cells that `resumed` gives."""
    if not steps.shift.size:
        return law_of_ages(hazards.tables, steps.groups, mass, False)
    return np.add.reduceat(np.exp(mass), np.arange(hazards.tables.laws.ages + 1), axis=1)


class PlainPass:
    """The passes over whole sequences, each named by its number."""

    def __init__(self, log_emission: Floats, chain: Chain, weights: Floats, layout: Layout) -> None:
        self.log_emission, self.layout = log_emission, layout
        self.hazards = hazards_of(chain, weights, layout)
        self.groups = np.broadcast_to(layout.group, layout.row.shape).copy()
        self.shift, self._arguments = chain.shift, (log_emission, chain, weights, layout)
        self.spans = list(map(slice, [0, *layout.ends[:-1]], layout.ends))

    def emitted(self, at: slice) -> Floats:
        """[T, S] the log emissions."""
        table = self.log_emission.T[self.layout.row[at]]
        return np.where(table < np.inf, table, NEVER)

    def steps(self, at: slice) -> Steps:
        return Steps(self.groups[at], self.shift[at])

    @cached_property
    def _by_age(self) -> Callable[[int], tuple[Forward, Backward]]:
        swept = shifted.Swept(*self._arguments, exact=True)
        return cache(lambda n: swept.both_ways(n, self.spans[n]))

    def forward(self, n: int, margin: float = MARGIN) -> Forward:
        if self.shift.size:
            return self._by_age(n)[0]
        at, (windows, ages) = self.spans[n], self.hazards.bounds.at_most.shape
        mass, rows = np.full((windows, min(at.stop - at.start, ages)), NEVER), self.layout.row[at]
        opening = self.layout.opening[n]
        return advance(
            self.hazards, self.groups[at], opening, mass, self.log_emission, rows, margin
        )

    def backward(self, n: int, forward: Forward) -> Backward:
        if self.shift.size:
            return self._by_age(n)[1]
        emitted = self.emitted(self.spans[n]) - forward.shift[:, None]
        return retreat(self.hazards, self.groups[self.spans[n]], emitted, forward)


@kernel
def look_ahead(outlook: Present, symbols: Floats, context: int) -> Floats:
    """[H + 1, S, C] the law of the state and of the last symbols, now and after each of H steps.

    `symbols` [H, S, C, A] is the law of the next symbol; C = A = 1 for emissions with no memory.
    """
    hazards, (groups, shift), present, _ = outlook
    tables, state, jump = refer(hazards).tables, hazards.state, hazards.tables.log_jump
    (H, S, C, A), W, D = symbols.shape, len(state), present.shape[1] - 1
    found, mass, count = np.zeros((H + 1, S, C)), np.zeros((W, D + 1, C)), 1
    for w in range(W):
        for u in range(D + 1):
            if present[w, u] > 1e-30:
                mass[w, u, context], count = present[w, u], max(count, u + 1)
                found[0, state[w], context] += present[w, u]
    entry, leave, moved = np.empty((W, C)), np.empty(C), np.empty(C)
    for h in range(H):
        now = len(groups) - H + h
        entry[:] = 0.0
        for w in range(W):
            leave[:] = 0.0
            for u in range(count - 1, -1, -1):
                moved_by = shift[now, state[w]] if len(shift) else 0.0
                end, go = log_hazards(tables, groups, now - 1, w, u, moved_by)
                ends, goes_on = math.exp(end), math.exp(go)
                for c in range(C):
                    held, mass[w, u, c] = mass[w, u, c], 0.0
                    leave[c] += held * ends
                    mass[w, min(u + 1, D), c] += held * goes_on
            for a in range(jump.shape[2]):
                way = math.exp(jump[among(len(jump), groups[now]), w, a])
                for c in range(C):
                    entry[tables.successor[w] + a, c] += leave[c] * way
        count, alive = min(count + 1, D + 1), 1
        for w in range(W):
            i = state[w]
            for c in range(C):
                mass[w, 0, c] = entry[w, c]
            for u in range(count):
                moved[:] = 0.0
                for c in range(C):
                    for a in range(A):
                        moved[(c * A + a) % C] += mass[w, u, c] * symbols[h, i, c, a]
                for c in range(C):
                    mass[w, u, c] = moved[c] if moved[c] > 1e-100 else 0.0
                    found[h + 1, i, c] += moved[c]
                    alive = max(alive, u + 1) if moved[c] > 1e-100 else alive
        count = alive
    return found
