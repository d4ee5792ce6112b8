"""The plain pass: over the chain of windows and ages, one cell at a time, in logs.

It is slower than the blocked pass, but is right whatever the magnitudes, and can be resumed. So it
is that pass's fallback, the tracker's filter and the source of forecasts.

Ages run from 0 to D, the last standing for the whole tail. `laws` gives the law of a stay that
begins at each step, which after a sequence's first step is also the group of its jump.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.jit import kernel, loop
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout, Rows
from bayeshsmm.engine.logs import NEVER, cleaned, log_add, share
from bayeshsmm.engine.pruning import NEGLIGIBLE, Bounds, pruning_bounds
from bayeshsmm.engine.tables import (
    AGE,
    ENDS,
    LASTS,
    TAIL,
    Counts,
    Tables,
    build_tables,
    group_at,
    tail_rates,
)

#: A stay is dropped once another leads it for ever by this much.
MARGIN = -math.log(NEGLIGIBLE)
_STEPS_BETWEEN_PRUNING = 8


class Hazards(NamedTuple):
    """The `Tables` as the log transition probabilities of that chain."""

    lasting: Floats  #: [laws, W, D + 1] a stay in the state takes the window and reaches the age
    ending: Floats  #: [laws, W, D + 1] it ends at the age, having reached it
    going_on: Floats  #: [laws, W, D + 1]
    jump: Floats  #: [G, W, A] to the states from `successor` on
    successor: Ints
    state: Ints
    bounds: Bounds


class Forward(NamedTuple):
    """Log probabilities at each step t, given the data before it."""

    predicted: Floats  #: [T, S]
    entry: Floats  #: [T, S] a stay begins at t
    leave: Floats  #: [T, W] a stay ended at t - 1
    tail: Floats  #: [T, W] the age is D or more
    shift: Floats  #: [T] the observation at t; -inf from where the data are impossible
    live: Ints  #: [T, W] the number of ages that still matter


class Backward(NamedTuple):
    """Log probabilities, in which each observation's is divided by its `Forward.shift`."""

    without: Floats  #: [T, S] the state at t, and all the data but the observation at t
    after_entry: Floats  #: [T, S] the data from t on, given that a stay begins at t
    young: Floats  #: [T, W] the data after t, given the age 0 at t


@kernel
def hazards_of(tables: Tables, bounds: Bounds, state: Ints) -> Hazards:
    law, D = tables.log_law, tables.ages
    shape = law.shape[1], law.shape[2], D + 1
    # A stay ends at an age that it cannot reach, which gives every state a backward variable.
    lasting, ending, going_on = np.empty(shape), np.zeros(shape), np.full(shape, NEVER)
    for r in range(shape[0]):
        for w in range(shape[1]):
            for u in range(D + 1):
                reached = lasting[r, w, u] = law[LASTS, r, w, AGE + u]
                if reached > NEVER:
                    ending[r, w, u] = law[ENDS, r, w, AGE + u] - reached
                    going_on[r, w, u] = law[LASTS, r, w, AGE + u + 1] - reached
            ending[r, w, D], going_on[r, w, D] = tail_rates(law, r, w)
    return Hazards(lasting, ending, going_on, tables.log_jump, tables.successor, state, bounds)


@kernel
def laws_of(layout: Layout, groups: int) -> Ints:
    """`laws` for all the sequences of a layout."""
    laws = np.empty(layout.ends[-1], np.int64)
    for t in range(len(laws)):
        laws[t] = group_at(layout.group, t)
    for n in range(len(layout.ends)):
        laws[layout.ends[n - 1] if n else 0] = groups + layout.opening[n]
    return laws


@loop
def _log_sum(terms: Floats, count: int) -> float:
    highest, total = NEVER, 0.0
    for u in range(count):
        highest = terms[u] if terms[u] > highest else highest
    for u in range(count):
        if terms[u] > highest - 45.0:
            total += math.exp(terms[u] - highest)
    return highest + math.log(total)


@loop
def _ages_that_matter(
    hazards: Hazards, laws: Ints, now: int, mass: Floats, w: int, count: int, margin: float
) -> int:
    """Of the `count` youngest stays, drop the oldest while a younger one outweighs them."""
    bounds, groups, best, left = hazards.bounds, len(hazards.jump), NEVER, 1
    for u in range(count):
        law = laws[now - u]
        entered = mass[w, u] - hazards.lasting[law, w, u]
        most = entered + bounds.at_most[w, u]
        if u == hazards.lasting.shape[2] - 1:
            most = mass[w, u] + bounds.tail[w]
        elif law >= groups:
            most += bounds.opening[law - groups, w]
        elif entered + bounds.at_least[w, u] > best:
            best = entered + bounds.at_least[w, u]
        if margin == math.inf or (mass[w, u] > NEVER and not most < best - margin):
            left = u + 1
    for u in range(left, count):
        mass[w, u] = NEVER
    return left


@kernel
def advance(
    hazards: Hazards, laws: Ints, mass: Floats, log_emission: Floats, rows: Rows, margin: float
) -> Forward:
    """Filter the last T steps of `laws`, updating `mass`, the log law of window and age.

    It has a column for each age up to D, or for as many as can be reached in T steps. `rows` are
    those steps' columns of `log_emission` [S, U].
    """
    lasting, ending, going_on, jump, successor, state, _ = hazards
    T, S, W, D = len(rows), len(log_emission), len(state), lasting.shape[2] - 1
    predicted, entry = np.full((T, S), NEVER), np.full((T, S), NEVER)
    leave, tail, shift = np.full((T, W), NEVER), np.full((T, W), NEVER), np.full(T, NEVER)
    terms, counts = np.empty(mass.shape[1]), np.zeros(W, np.int64)
    live = np.zeros((T, W), np.int64)
    for w in range(W):
        for u in range(mass.shape[1]):
            counts[w] = u + 1 if mass[w, u] > NEVER else counts[w]
    for t in range(T):
        now = len(laws) - T + t
        for w in range(W):
            in_tail, count = NEVER, counts[w]
            for u in range(count - 1, -1, -1):
                law = laws[now - 1 - u]
                terms[u] = mass[w, u] + ending[law, w, u]
                if u == D:
                    in_tail = mass[w, u] + going_on[law, w, u]
                else:
                    mass[w, u + 1] = mass[w, u] + going_on[law, w, u]
            counts[w] = min(count + 1, D + 1)
            if count >= D:
                mass[w, D] = tail[t, w] = log_add(mass[w, D], in_tail)
            if now == 0:
                entry[t, state[w]] = 0.0
                continue
            leave[t, w] = _log_sum(terms, count)
            for a in range(jump.shape[2]):
                j = successor[w] + a
                entry[t, j] = log_add(entry[t, j], leave[t, w] + jump[laws[now], w, a])
        for w in range(W):
            i = state[w]
            mass[w, 0] = entry[t, i] + lasting[laws[now], w, 0]
            if (T - 1 - t) % _STEPS_BETWEEN_PRUNING == 0:
                counts[w] = _ages_that_matter(hazards, laws, now, mass, w, counts[w], margin)
            live[t, w] = counts[w]
            predicted[t, i] = log_add(predicted[t, i], _log_sum(mass[w], counts[w]))
        for i in range(S):
            shift[t] = log_add(shift[t], predicted[t, i] + cleaned(log_emission[i, rows[t]]))
        if shift[t] == NEVER:
            break
        for w in range(W):
            emitted = cleaned(log_emission[state[w], rows[t]]) - shift[t]
            for u in range(counts[w]):
                mass[w, u] += emitted
    return Forward(predicted, entry, leave, tail, shift, live)


@loop
def _count(used: Floats, law: int, w: int, u: int, D: int, ended: float, went_on: float) -> None:
    """Add the log probabilities that a stay of age u ends or goes on to the tables' entries."""
    tail = used.shape[3] - TAIL
    used[ENDS, law, w, AGE + u if u < D else tail] += share(ended, 0.0)
    if u >= D - 1:  # a stay that goes on is otherwise counted where it ends
        used[LASTS, law, w, AGE + D if u < D else tail + 1] += share(went_on, 0.0)


@kernel
def retreat(
    hazards: Hazards, laws: Ints, log_emission: Floats, rows: Rows, forward: Forward, counts: Counts
) -> Backward:
    """The backward pass over one possible sequence, which it adds to `counts`."""
    lasting, ending, going_on, jump, successor, state, _ = hazards
    T, S, W, D = len(rows), len(log_emission), len(state), lasting.shape[2] - 1
    without, after_entry, young = np.full((T, S), NEVER), np.full((T, S), NEVER), np.empty((T, W))
    after, terms = np.zeros((W, min(T, D + 1))), np.empty(min(T, D + 1))
    emitted = np.empty((T, S))
    for t in range(T):
        for i in range(S):
            emitted[t, i] = cleaned(log_emission[i, rows[t]]) - forward.shift[t]
    for t in range(T - 1, -1, -1):
        for w in range(W):
            i, after_leave, since = state[w], NEVER, 0.0
            for a in range(jump.shape[2] if t < T - 1 else 0):
                way = jump[laws[t + 1], w, a] + after_entry[t + 1, successor[w] + a]
                after_leave = log_add(after_leave, way)
                counts.jump[laws[t + 1], w, a] += share(forward.leave[t + 1, w] + way, 0.0)
            for u in range(forward.live[t, w]):
                law, older = laws[t - u], min(u + 1, D)
                since += emitted[t - u, i] if u else 0.0
                before = forward.entry[t - u, i] + since + lasting[law, w, u]
                before = before if u < D else forward.tail[t, w]
                here = before + emitted[t, i]
                if t < T - 1:
                    ends, stays = ending[law, w, u] + after_leave, NEVER
                    if older < forward.live[t + 1, w]:
                        stays = going_on[law, w, u] + emitted[t + 1, i] + after[w, older]
                    after[w, u] = log_add(ends, stays)
                    _count(counts.law, law, w, u, D, here + ends, here + stays)
                elif u < D:
                    counts.law[LASTS, law, w, AGE + u] += share(here, 0.0)
                terms[u] = before + after[w, u]
            without[t, i] = log_add(without[t, i], _log_sum(terms, forward.live[t, w]))
            young[t, w] = after[w, 0]
            begun = lasting[laws[t], w, 0] + emitted[t, i] + after[w, 0]
            after_entry[t, i] = log_add(after_entry[t, i], begun)
    return Backward(without, after_entry, young)


class PlainPass:
    """The passes over whole sequences, each named by the `slice` of its steps."""

    def __init__(self, log_emission: Floats, chain: Chain, weights: Floats, layout: Layout) -> None:
        self.log_emission, self.rows = log_emission, layout.row
        tables = build_tables(chain, weights, layout)
        self._counts = Counts(np.zeros(tables.log_law.shape), np.zeros(tables.log_jump.shape))
        self.hazards = hazards_of(tables, pruning_bounds(tables), layout.state)
        self.laws = laws_of(layout, len(tables.log_jump))
        self.spans = list(map(slice, [0, *layout.ends[:-1]], layout.ends))

    def emitted(self, at: slice) -> Floats:
        """[T, S] the log emissions."""
        table = self.log_emission.T[self.rows[at]]
        return np.where(table < np.inf, table, NEVER)

    def forward(self, at: slice, margin: float = MARGIN) -> Forward:
        _, windows, ages = self.hazards.lasting.shape
        mass = np.full((windows, min(at.stop - at.start, ages)), NEVER)
        return advance(self.hazards, self.laws[at], mass, self.log_emission, self.rows[at], margin)

    def backward(self, at: slice, forward: Forward) -> Backward:
        return retreat(
            self.hazards, self.laws[at], self.log_emission, self.rows[at], forward, self._counts
        )


@kernel
def look_ahead(
    hazards: Hazards, laws: Ints, present: Floats, symbols: Floats, context: int
) -> Floats:
    """[H + 1, S, C] the law of the state and of the last symbols, now and after each of H steps.

    `present` [W, D + 1] holds probabilities, and the last H of `laws` lie ahead. `symbols`
    [H, S, C, A] is the law of the next symbol; C = A = 1 for emissions with no memory.
    """
    lasting, ending, going_on, jump, successor, state, _ = hazards
    (H, S, C, A), W, D = symbols.shape, len(state), present.shape[1] - 1
    found, mass, count = np.zeros((H + 1, S, C)), np.zeros((W, D + 1, C)), 1
    for w in range(W):
        for u in range(D + 1):
            if present[w, u] > 1e-30:
                mass[w, u, context], count = present[w, u], max(count, u + 1)
                found[0, state[w], context] += present[w, u]
    entry, leave, moved = np.empty((S, C)), np.empty(C), np.empty(C)
    for h in range(H):
        now = len(laws) - H + h
        entry[:] = 0.0
        for w in range(W):
            leave[:] = 0.0
            for u in range(count - 1, -1, -1):
                law = laws[now - 1 - u]
                ends, goes_on = math.exp(ending[law, w, u]), math.exp(going_on[law, w, u])
                for c in range(C):
                    held, mass[w, u, c] = mass[w, u, c], 0.0
                    leave[c] += held * ends
                    mass[w, min(u + 1, D), c] += held * goes_on
            for a in range(jump.shape[2]):
                for c in range(C):
                    entry[successor[w] + a, c] += leave[c] * math.exp(jump[laws[now], w, a])
        count, alive = min(count + 1, D + 1), 1
        for w in range(W):
            i = state[w]
            for c in range(C):
                mass[w, 0, c] = entry[i, c] * math.exp(lasting[laws[now], w, 0])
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
