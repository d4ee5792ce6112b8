"""The plain pass: over the chain of windows and ages, one cell at a time, in logs.

It is right whatever the magnitudes, and can be resumed. So it is the filter's fallback, the
tracker's filter and the source of forecasts, and gives probabilities however small.

Ages run from 0 to D, the last standing for the whole tail. Below D a cell holds the mass that
*entered* it, times the emissions since; its probability is that times the law's survival. `groups`
has the group of each step, the first being that of the sequence's first stay if that is younger.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import (
    ENDS,
    LASTS,
    Tables,
    first_part,
    law_of,
    log_at,
    logs_anywhere,
    tail_rates,
)
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout, Rows, among
from bayeshsmm.engine.logs import MARGIN, NEVER, cleaned, log_add, log_sum, share
from bayeshsmm.engine.pruning import Bounds, pruning_bounds
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.simd import LANES, get, put, store
from bayeshsmm.engine.tables import build_tables

_STEPS_BETWEEN_PRUNING, _GOES_ON, _STARTS_SEEN = 8, 2, 256


class Hazards(NamedTuple):
    tables: Tables
    bounds: Bounds
    state: Ints


class Forward(NamedTuple):
    """Log probabilities at each step t, given the data before it."""

    predicted: Floats  #: [T, S]
    entry: Floats  #: [T, W] a stay begins at t
    leave: Floats  #: [T, W] a stay ended at t - 1
    tail: Floats  #: [T, W] the age is D or more
    shift: Floats  #: [T] the observation at t; -inf from where the data are impossible
    live: Ints  #: [T, W] the number of ages that still matter


class Backward(NamedTuple):
    """Log probabilities, in which each observation's is divided by its `Forward.shift`."""

    without: Floats  #: [T, S] the state at t, and all the data but the observation at t
    young: Floats  #: [T, W] the data after t, given that a stay begins at t


def hazards_of(chain: Chain, tail_weights: Floats, layout: Layout) -> Hazards:
    tables = build_tables(chain, tail_weights, layout)
    return Hazards(tables, pruning_bounds(tables.laws), layout.state)


@inline
def _log_cell(tables: Tables, groups: Ints, now: int, w: int, age: int, part: int) -> float:
    """What turns a cell's entry into the probability that it ENDS, LASTS, or _GOES_ON."""
    laws, law = tables.laws, law_of(tables.laws, get(groups, now - age), w)
    if age == laws.ages:
        return 0.0 if part == LASTS else tail_rates(laws, law, w)[part // 2]
    first = first_part(tables, law) if age == now else ENDS
    return log_at(laws, law, first + min(part, LASTS), age + part // 2)


@inline
def _blended_cell(
    tables: Tables, groups: Ints, now: int, w: int, age: int, part: int, seen: Floats
) -> float:
    """`_log_cell` for ENDS or LASTS of an ordinary stay. A blend gives eight ages for the price of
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
def _log_total(hazards: Hazards, groups: Ints, mass: Floats, place: tuple, room: tuple) -> float:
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
                term += _log_cell(tables, groups, now, w, age, part)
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
    groups: Ints,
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
                going_on = _log_cell(tables, groups, now - 1, w, age, _GOES_ON)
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
def retreat(hazards: Hazards, groups: Ints, emitted: Floats, forward: Forward) -> Backward:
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
                    stays += _log_cell(tables, groups, t, w, age, _GOES_ON) if older == D else 0.0
                ends = _log_cell(tables, groups, t, w, age, ENDS if t < T - 1 else LASTS)
                after[w, age] = log_add(ends + after_leave, stays) if t < T - 1 else ends
                since += emitted[t - age, i] if age else 0.0
                before = forward.entry[t - age, w] + since if age < D else forward.tail[t, w]
                terms[age] = before + after[w, age]
            without[t, i] = log_add(without[t, i], log_sum(terms, 0, forward.live[t, w]))
            young[t, w] = after[w, 0]
    return Backward(without, young)


@kernel
def law_of_ages(tables: Tables, groups: Ints, mass: Floats, entered_tail: bool) -> Floats:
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


class PlainPass:
    """The passes over whole sequences, each named by its number."""

    def __init__(self, log_emission: Floats, chain: Chain, weights: Floats, layout: Layout) -> None:
        self.log_emission, self.layout = log_emission, layout
        self.hazards = hazards_of(chain, weights, layout)
        self.groups = np.broadcast_to(layout.group, layout.row.shape).astype(np.int64)
        self.spans = list(map(slice, [0, *layout.ends[:-1]], layout.ends))

    def emitted(self, at: slice) -> Floats:
        """[T, S] the log emissions."""
        table = self.log_emission.T[self.layout.row[at]]
        return np.where(table < np.inf, table, NEVER)

    def forward(self, n: int, margin: float = MARGIN) -> Forward:
        at, (windows, ages) = self.spans[n], self.hazards.bounds.at_most.shape
        mass, rows = np.full((windows, min(at.stop - at.start, ages)), NEVER), self.layout.row[at]
        opening = self.layout.opening[n]
        return advance(
            self.hazards, self.groups[at], opening, mass, self.log_emission, rows, margin
        )

    def backward(self, n: int, forward: Forward) -> Backward:
        emitted = self.emitted(self.spans[n]) - forward.shift[:, None]
        return retreat(self.hazards, self.groups[self.spans[n]], emitted, forward)


@kernel
def look_ahead(
    hazards: Hazards, groups: Ints, present: Floats, symbols: Floats, context: int
) -> Floats:
    """[H + 1, S, C] the law of the state and of the last symbols, now and after each of H steps.

    `present` [W, D + 1] holds probabilities, and the last H of `groups` lie ahead. `symbols`
    [H, S, C, A] is the law of the next symbol; C = A = 1 for emissions with no memory.
    """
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
                lasts = _log_cell(tables, groups, now - 1, w, u, LASTS)
                ends = share(_log_cell(tables, groups, now - 1, w, u, ENDS), lasts)
                goes_on = share(_log_cell(tables, groups, now - 1, w, u, _GOES_ON), lasts)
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
