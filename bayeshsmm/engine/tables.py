"""From a `Chain` to the tables that the recursions read: survival, tails and the first stay."""

import math

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, kernel, loop, routine
from bayeshsmm.engine.laws import (
    AGE,
    ENDS,
    LASTS,
    REMAINS,
    Laws,
    Tables,
    law_of,
    log_at,
    share_of_tail,
)
from bayeshsmm.engine.layout import (
    STATIONARY,
    UNDER_WAY,
    UNLIMITED,
    Chain,
    Floats,
    Ints,
    Layout,
    among,
    padded,
)
from bayeshsmm.engine.logs import NEVER, cleaned, log_add, log_sum
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.simd import LANES, get, lane, largest, load, put, store, sums_from
from bayeshsmm.engine.stationary import log_stationary


@loop
def stay_totals(log_stay: Floats, tail_weights: Floats, r: int, w: int) -> tuple[float, ...]:
    """Logs of a law's whole mass, of its mass past D, and of that tail's steps past D + 1."""
    (_, W, size), M = log_stay.shape, tail_weights.shape[2]
    row, mass, overshoot = (r * W + w) * size, NEVER, NEVER
    for m in range(M):
        node = cleaned(get(log_stay, row + size - M + m))
        mass = log_add(mass, node + get(tail_weights, w * M + m))
        overshoot = log_add(overshoot, node + get(tail_weights, (W + w) * M + m))
    return log_add(log_sum(log_stay, row, size - M), mass), mass, overshoot


@loop
def _sum_from_each_age(log: Floats, at: int, D: int) -> None:
    """Fill in below age D the part at `at`, from the one before it."""
    terms, age = at - log.shape[2], padded(D) - LANES
    while age >= 0:
        level, carried, first = get(log, at + min(age + LANES, D)), 1.0, age
        while 0 <= age <= D - LANES and largest(load(log, terms + age)) < level + 300:
            sums = sums_from(simd.exp(load(log, terms + age) - level)) + carried
            store(log, at + age, simd.log(sums) + level)
            age, carried = age - LANES, lane(sums, 0)
        if age == first:  # eight terms that one scale may not hold
            for k in range(min(age + LANES, D) - 1, age - 1, -1):
                put(log, at + k, log_add(get(log, at + k + 1), get(log, terms + k)))
            age -= LANES


@loop
def _complete(log: Floats, row: int, D: int, mass: float, ending: float, going_on: float) -> None:
    """Fill in a row whose pmf below age D is set, given its tail."""
    for part in range(3):
        at, reached = (3 * row + part) * log.shape[2] + AGE, mass
        reached += 0.0 if part == LASTS else ending if part == ENDS else -ending
        put(log, at - AGE, going_on)
        for k in range(D, D + LANES):
            put(log, at + k, cleaned(reached))
            reached += going_on
        if part != ENDS:
            _sum_from_each_age(log, at, D)


@routine
def _laws(chain: Chain, tail_weights: Floats, state: Ints) -> Laws:
    log_stay, log_transition, position = chain.log_stay, chain.log_transition, chain.position
    (R, W, size), (G, S, A) = log_stay.shape, log_transition.shape
    D, endless, absorbs = size - tail_weights.shape[2], np.empty((G, W), np.int64), 0
    for g in range(G):
        for w in range(W):
            never = 1
            for a in range(A):
                never &= get(log_transition, (g * S + get(state, w)) * A + a) == NEVER
            put(endless, g * W + w, never)
            absorbs |= never
    log, tail = np.empty((W * R + absorbs, 3, AGE + padded(D) + LANES)), np.empty((W, 2))
    for at in range(0, log.size, LANES):
        store(log, at, simd.splat(NEVER))
    support = UNLIMITED if absorbs else D
    for w in range(W):
        tail[w, 0], tail[w, 1] = 0.0, NEVER
        for r in range(R):
            whole, mass, overshoot = stay_totals(log_stay, tail_weights, r, w)
            at, source = (w * R + r) * 3 * log.shape[2] + AGE, (r * W + w) * size
            for k in range(D):
                put(log, at + k, cleaned(get(log_stay, source + k) - whole))
            steps = log_add(mass, overshoot)
            ending, going_on = (mass - steps, overshoot - steps) if mass > NEVER else (0.0, NEVER)
            _complete(log, w * R + r, D, mass - whole, ending, going_on)
            support = UNLIMITED if mass > NEVER else support
            if going_on > tail[w, 1]:  # the rows share them wherever a stay can reach the tail
                tail[w, 0], tail[w, 1] = ending, going_on
    if absorbs:
        _complete(log, W * R, D, 0.0, NEVER, 0.0)
    pieces = int(math.sqrt(R) + 0.5 if position.shape[2] == 2 else R) // LANES
    return Laws(log, position, endless, tail, D, support, R, pieces)


@inline
def chosen_by(chain: Chain, layout: Layout, laws: Laws, g: int, w: int) -> tuple[int, float]:
    """The flat position in `log_transition` (or -1) and the log probability of a window, given
    its state. An absorbing state takes its first."""
    (G, S, A), i, W = chain.log_transition.shape, get(layout.state, w), len(layout.state)
    if get(layout.target, w) < 0:
        return -1, 0.0
    if get(laws.endless, among(G, g) * W + w):
        return -1, NEVER if w and get(layout.state, w - 1) == i else 0.0
    at = (among(G, g) * S + i) * A + get(layout.target, w)
    return at, cleaned(get(chain.log_transition, at))


@inline
def jump_by(chain: Chain, layout: Layout, laws: Laws, g: int, w: int, to: int) -> tuple[int, float]:
    """The same for a jump between two windows."""
    (_, S, A), i = chain.log_transition.shape, get(layout.state, w)
    if get(layout.target, w) < 0:
        at = (g * S + i) * A + to - (i * A % S if A < S else 0)
        return at, cleaned(get(chain.log_transition, at))
    if get(layout.state, to) != get(layout.target, w):
        return -1, NEVER
    return chosen_by(chain, layout, laws, g, to)


@routine
def _jumps(chain: Chain, layout: Layout, laws: Laws) -> tuple[Floats, Ints]:
    (G, S, A), state, target = chain.log_transition.shape, layout.state, layout.target
    W, first, successor = len(state), np.zeros(S + 1, np.int64), np.empty(len(state), np.int64)
    for w in range(W):
        first[state[w] + 1] = w + 1
    ways = A if target[0] < 0 else 1
    for i in range(S):
        ways = max(ways, first[i + 1] - first[i])
    log_jump = np.empty((G, W, ways))
    for w in range(W):
        successor[w] = state[w] * A % S if target[0] < 0 else min(first[target[w]], W - ways)
    for g in range(G):
        for w in range(W):
            for a in range(ways):
                value = jump_by(chain, layout, laws, g, w, get(successor, w) + a)[1]
                put(log_jump, (g * W + w) * ways + a, value)
    return log_jump, successor


@routine
def _openings(chain: Chain, layout: Layout, laws: Laws, under_way: bool) -> Floats:
    (G, S, _), state, stationary = (
        chain.log_transition.shape,
        layout.state,
        layout.start == STATIONARY,
    )
    log_opening, time = np.empty((len(layout.opening_group), len(state))), np.empty(S)
    first = time
    for f in range(len(log_opening)):
        g = layout.opening_group[f]
        if not stationary:
            first = chain.log_initial[among(len(chain.log_initial), g)]
        elif f == 0 or G > 1:
            first = log_stationary(chain.log_transition[among(G, g)])
        # The mean cycle under a stationary start, and otherwise each state's mean stay.
        for i in range(S):
            time[i] = NEVER if under_way else 0.0
        for w in range(len(state)):
            law, choice = law_of(laws, g, w), chosen_by(chain, layout, laws, g, w)[1]
            log_opening[f, w] = first[state[w]] + choice
            if under_way:
                i, weight = (0, log_opening[f, w]) if stationary else (state[w], choice)
                mean = 0.0 if law.endless else log_at(laws, law, REMAINS, 0)
                time[i] = log_add(time[i], cleaned(weight + mean))
        for w in range(len(state)):
            log_opening[f, w] = cleaned(log_opening[f, w] - time[0 if stationary else state[w]])
    return log_opening


@kernel
def build_tables(chain: Chain, tail_weights: Floats, layout: Layout) -> Tables:
    """`tail_weights` [2, W, M] are those of the `Grid` on which `chain.log_stay` was evaluated."""
    chain, layout = refer(chain), refer(layout)
    laws = _laws(chain, tail_weights, layout.state)
    log_jump, successor = _jumps(chain, layout, laws)
    # Under shifts, `by_age` spreads a first stay over its ages.
    under_way = (layout.start == STATIONARY) | (layout.start == UNDER_WAY)
    under_way &= chain.shift.size == 0
    return Tables(laws, log_jump, successor, _openings(chain, layout, laws, under_way), under_way)


@kernel
def _largest_share(laws: Laws, age: int) -> float:
    most = 0.0
    for row in range(laws.per_window * len(laws.tail)):
        for part in range(LASTS, REMAINS + 1):
            most = max(most, share_of_tail(laws, row, part, age))
    return most


def tail_share(chain: Chain, tail_weights: Floats, layout: Layout, age: int) -> float:
    """The largest chance that a stay which is cut short at this age would outlast the table."""
    laws = build_tables(chain, tail_weights, layout).laws
    return _largest_share(laws, age) if age < laws.ages else 1.0


@routine
def linear_jumps(tables: Tables) -> Floats:
    """[2, G * W * A + LANES] the jumps, and if every window leads to all, their transposes."""
    (G, W, A), size = tables.log_jump.shape, tables.log_jump.size
    jump = np.zeros((2, size + LANES))
    for at in range(0, size, LANES):
        store(jump, at, simd.exp(simd.load_up_to(tables.log_jump, at, size - at, NEVER)))
    for g in range(G if A == W else 0):
        for w in range(W):
            for a in range(A):
                put(jump, size + LANES + (g * W + a) * W + w, get(jump, (g * W + w) * W + a))
    return jump
