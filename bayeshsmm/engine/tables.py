"""From a `Chain` to the tables that the recursions read: survival, tails and the first stay."""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, kernel, loop, routine
from bayeshsmm.engine.layout import (
    CENSORED,
    STATIONARY,
    UNDER_WAY,
    Chain,
    Floats,
    Ints,
    Layout,
    Rows,
)
from bayeshsmm.engine.logs import NEVER, cleaned, log_add, power
from bayeshsmm.engine.simd import (
    LANES,
    get,
    lane,
    larger,
    largest,
    load,
    load_up_to,
    put,
    splat,
    total,
)
from bayeshsmm.engine.stationary import log_stationary

#: The two parts of a law: the stay ends at this age, or lasts at least to it.
ENDS, LASTS = 0, 1
#: The column of age 0. Those before it hold zeros, so a vector may be read from a negative age.
AGE = LANES
#: The last columns hold the law of a stay that is already in its tail, by steps from now.
TAIL = 2 * LANES


class Tables(NamedTuple):
    #: [2, G + F, W, L]: by part, then the groups and the F laws of a first stay (which include
    #: the probability of the first state). A window by transition includes its probability.
    log_law: Floats
    log_jump: Floats  #: [G, W, A or 1]: window w leads to the states from `successor[w]` on
    successor: Ints  #: [W]
    first_window: Ints  #: [S + 1]
    ages: int  #: D; the tail is geometric from this age on
    chunks: int  #: the number of blocks for which the blocked pass follows a start


class Counts(NamedTuple):
    """Expected uses of each entry of `Tables`, which are the gradients in their logs."""

    law: Floats
    jump: Floats


@inline
def tail_rates(log_law: Floats, law: int, w: int) -> tuple[float, float]:
    """The log probabilities that a stay in the tail ends now and that it goes on."""
    tail = log_law.shape[3] - TAIL
    return log_law[ENDS, law, w, tail], log_law[LASTS, law, w, tail + 1]


@inline
def log_law_at(log_law: Floats, ages: int, part: int, law: int, w: int, age: int) -> float:
    """An entry of a law at any age, however far into the tail."""
    if age <= ages:
        return log_law[part, law, w, AGE + age]
    return log_law[part, law, w, AGE + ages] + (age - ages) * tail_rates(log_law, law, w)[1]


@inline
def group_at(group: Rows, t: int) -> int:
    return get(group, t) if len(group) > 1 else 0


@inline
def law_of_start(layout: Layout, tables: Tables, n: int, begin: int, start: int) -> int:
    """Which law the stay has that starts `start` steps into sequence `n`."""
    if start == 0:
        return len(tables.log_jump) + layout.opening[n]
    return group_at(layout.group, begin + start)


@inline
def row_of(law: Floats, part: int, which: int, w: int) -> int:
    """The flat position at which one law of one window begins, in a table like `log_law`."""
    _, laws, windows, width = law.shape
    return ((part * laws + which) * windows + w) * width


@loop
def stay_totals(log_stay: Floats, tail_weights: Floats, g: int, w: int) -> tuple[float, ...]:
    """Logs of a law's whole mass, of its mass past D, and of that tail's steps past D + 1."""
    M = tail_weights.shape[2]
    D = log_stay.shape[2] - M
    row, mass, overshoot = (g * log_stay.shape[1] + w) * (D + M), NEVER, NEVER
    highest, body = splat(NEVER), splat(0.0)
    for k in range(0, D, LANES):
        highest = larger(load_up_to(log_stay, row + k, D - k, NEVER), highest)
    peak = largest(highest)
    for k in range(0, D, LANES):
        body = body + simd.exp(load_up_to(log_stay, row + k, D - k, NEVER) - peak)
    for m in range(M):
        node = cleaned(log_stay[g, w, D + m])
        mass = log_add(mass, node + tail_weights[0, w, m])
        overshoot = log_add(overshoot, node + tail_weights[1, w, m])
    return log_add(cleaned(peak + math.log(total(body))), mass), mass, overshoot


@loop
def is_absorbing(log_transition: Floats, g: int, i: int) -> bool:
    highest = NEVER
    for a in range(log_transition.shape[2]):
        highest = highest if log_transition[g, i, a] == NEVER else 0.0
    return highest == NEVER


@loop
def _complete(log_law: Floats, law: int, w: int, D: int, ending: float, going_on: float) -> None:
    """Fill in a law whose pmf below age D and survival at D are set."""
    tail = log_law.shape[3] - TAIL
    ends, lasts, age = row_of(log_law, ENDS, law, w) + AGE, row_of(log_law, LASTS, law, w) + AGE, D
    # In logs only while the sum is out of range.
    while age > 0 and (age % LANES or not -600.0 < get(log_law, lasts + age) < 600.0):
        age -= 1
        put(log_law, lasts + age, log_add(get(log_law, lasts + age + 1), get(log_law, ends + age)))
    survival = math.exp(get(log_law, lasts + age))
    for k in range(age - LANES, -1, -LANES):
        pmf = simd.exp(load(log_law, ends + k))
        for i in range(LANES - 1, -1, -1):
            survival += lane(pmf, i)
            put(log_law, lasts + k + i, math.log(survival))
    for k in range(AGE + D, log_law.shape[3]):
        if k < tail:
            reached = log_law[LASTS, law, w, AGE + D] + power(going_on, k - AGE - D)
        else:
            reached = power(going_on, k - tail)
        log_law[LASTS, law, w, k] = reached
        log_law[ENDS, law, w, k] = reached + ending


@inline
def is_under_way(chain: Chain, layout: Layout, g: int, w: int) -> bool:
    """Whether a first stay is met part of the way through. An endless one has no age."""
    if layout.start == UNDER_WAY:
        return not is_absorbing(chain.log_transition, g, layout.state[w])
    return layout.start == STATIONARY


@routine
def _fill_openings(chain: Chain, layout: Layout, log_law: Floats, D: int) -> None:
    G, W = chain.log_stay.shape[:2]
    L, state, stationary = log_law.shape[3], layout.state, layout.start == STATIONARY
    source = LASTS if layout.start == CENSORED else ENDS
    for f in range(len(layout.opening_group)):
        g, law = layout.opening_group[f], G + f
        first = log_stationary(chain.log_transition[g]) if stationary else chain.log_initial[g]
        # The mean cycle under a stationary start, and otherwise each state's mean stay.
        time = np.full(len(first), NEVER)
        for w in range(W):
            if not is_under_way(chain, layout, g, w):
                for k in range(L):
                    factor = cleaned(first[state[w]]) if k < L - TAIL else 0.0
                    log_law[ENDS, law, w, k] = log_law[source, g, w, k] + factor
                    log_law[LASTS, law, w, k] = log_law[LASTS, g, w, k] + factor
                continue
            # What remains of a stay has a pmf proportional to the survival of a whole one.
            ending, going_on = tail_rates(log_law, g, w)
            for k in range(AGE, AGE + D):
                log_law[ENDS, law, w, k] = log_law[LASTS, g, w, k]
            log_law[LASTS, law, w, AGE + D] = cleaned(log_law[LASTS, g, w, AGE + D] - ending)
            _complete(log_law, law, w, D, ending, going_on)
            i, weight = (0, first[state[w]]) if stationary else (state[w], 0.0)
            time[i] = log_add(time[i], cleaned(log_law[LASTS, law, w, AGE] + weight))
        for w in range(W):
            if is_under_way(chain, layout, g, w):
                factor = first[state[w]] - time[0 if stationary else state[w]]
                for part in range(2):
                    for k in range(L - TAIL):
                        log_law[part, law, w, k] = cleaned(log_law[part, law, w, k] + factor)


@kernel
def build_tables(chain: Chain, tail_weights: Floats, layout: Layout) -> Tables:
    """`tail_weights` [2, W, M] are those of the `Grid` on which `chain.log_stay` was evaluated."""
    log_stay, log_transition, _ = chain
    G, S, A = log_transition.shape
    state, target = layout.state, layout.target
    W, D = len(state), log_stay.shape[2] - tail_weights.shape[2]
    chunks = (D + 2 * LANES - 2) // LANES
    width = AGE + (chunks + 1) * LANES + TAIL
    log_law = np.full((2, G + len(layout.opening_group), W, width), NEVER)
    by_state = target[0] < 0
    log_jump = np.zeros((G, W, A if by_state else 1))
    successor, first_window = np.zeros(W, np.int64), np.zeros(S + 1, np.int64)
    for w in range(W):
        successor[w] = state[w] * A % S if by_state else target[w]
        first_window[state[w] + 1] = w + 1
    for g in range(G):
        for w in range(W):
            i = state[w]
            if by_state:
                for a in range(A):
                    log_jump[g, w, a] = cleaned(log_transition[g, i, a])
            if is_absorbing(log_transition, g, i):
                log_law[LASTS, g, w, AGE + D] = 0.0 if w == first_window[i] else NEVER
                _complete(log_law, g, w, D, NEVER, 0.0)
                continue
            whole, mass, overshoot = stay_totals(log_stay, tail_weights, g, w)
            factor = (0.0 if by_state else log_transition[g, i, target[w]]) - whole
            for k in range(D):
                log_law[ENDS, g, w, AGE + k] = cleaned(log_stay[g, w, k] + factor)
            log_law[LASTS, g, w, AGE + D] = cleaned(mass + factor)
            if mass > NEVER:
                steps = log_add(mass, overshoot)
                _complete(log_law, g, w, D, mass - steps, overshoot - steps)
            else:
                _complete(log_law, g, w, D, 0.0, NEVER)
    _fill_openings(chain, layout, log_law, D)
    return Tables(log_law, log_jump, successor, first_window, D, chunks)


@inline
def is_markov(tables: Tables) -> bool:
    """Whether every stay lasts one step, so that no start needs to be remembered."""
    _, W, A = tables.log_jump.shape
    if tables.ages > 1 or (A == 1 and W > 1):  # the second is a chain with laws by transition
        return False
    longer = NEVER
    for law in range(tables.log_law.shape[1]):
        for w in range(tables.log_law.shape[2]):
            longer = max(longer, tables.log_law[LASTS, law, w, AGE + 1])
    for g in range(tables.log_jump.shape[0]):
        for w in range(tables.log_law.shape[2]):
            if tables.log_law[ENDS, g, w, AGE] != 0.0:
                return False
    return longer == NEVER
