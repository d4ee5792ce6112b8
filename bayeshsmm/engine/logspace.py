"""The forward and backward passes in logs: slow, and right whatever the magnitudes.

Messages are on the scale of the emissions less `shift`, which sums to the log-likelihood.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.jit import inline, routine
from bayeshsmm.engine.layout import Floats, Ints, Layout
from bayeshsmm.engine.logs import NEVER, cleaned, log_add, share
from bayeshsmm.engine.pruning import Bounds
from bayeshsmm.engine.tables import AGE, ENDS, LASTS, TAIL, Counts, Tables, group_at, tail_rates


class LogTrace(NamedTuple):
    entry: Floats  #: [T, S] a stay starts at t, before its emission
    leave: Floats  #: [T, W] a stay ends at t
    shift: Floats  #: [T] log P(y_t | y_<t); -inf from where the data are impossible
    filtered: Floats  #: [T, S] probabilities
    tail: Floats  #: [T, W] the mass in the tail, before the emission at t
    oldest: Ints  #: [T, W] the first start that still matters


@inline
def law_of_start(layout: Layout, tables: Tables, n: int, begin: int, start: int) -> int:
    """Which law the stay has that starts `start` steps into sequence `n`."""
    if start == 0:
        return len(tables.log_jump) + layout.opening[n]
    return group_at(layout.group, begin + start)


@routine
def log_forward(
    log_emission: Floats, layout: Layout, tables: Tables, bounds: Bounds, n: int, margin: float
) -> LogTrace:
    """Filter sequence `n`, dropping starts that are behind by more than `margin` for ever."""
    log_law, D, state = tables.log_law, tables.ages, layout.state
    S, W = len(log_emission), len(state)
    begin = layout.ends[n - 1] if n else 0
    T = layout.ends[n] - begin
    trace = LogTrace(
        np.full((T, S), NEVER),
        np.full((T, W), NEVER),
        np.full(T, NEVER),
        np.zeros((T, S)),
        np.full((T, W), NEVER),
        np.zeros((T, W), np.int64),
    )
    entry, leave, shift, filtered, tail, oldest = trace
    mass, staying = np.zeros((W, D)), np.zeros(W)  # a ring by start
    for i in range(S):
        entry[0, i] = 0.0
    for t in range(T):
        u, g, alive = layout.row[begin + t], group_at(layout.group, begin + t), NEVER
        for w in range(W):
            mass[w, t % D] = entry[t, state[w]]
            ending, lasting = tail[t, w] + tail_rates(log_law, g, w)[0], tail[t, w]
            for a in range(oldest[t, w], t + 1):
                law = law_of_start(layout, tables, n, begin, a)
                ending = log_add(ending, mass[w, a % D] + log_law[ENDS, law, w, AGE + t - a])
                lasting = log_add(lasting, mass[w, a % D] + log_law[LASTS, law, w, AGE + t - a])
            emitted = cleaned(log_emission[state[w], u])
            leave[t, w], staying[w] = ending, lasting
            alive = log_add(alive, lasting + emitted)
        if alive == NEVER:
            break
        shift[t] = alive
        for w in range(W):
            emitted = cleaned(log_emission[state[w], u]) - alive
            leave[t, w] += emitted
            filtered[t, state[w]] += math.exp(staying[w] + emitted)
            if t == T - 1:
                continue
            first, best = oldest[t, w], NEVER
            for a in range(first, t + 1):
                mass[w, a % D] += emitted
                if a > max(0, t + 1 - D):  # only a start that stays in the ring can be newer
                    best = max(best, mass[w, a % D] + bounds.at_least[w, t + 1 - a])
            tail[t + 1, w] = tail[t, w] + emitted + tail_rates(log_law, g, w)[1]
            if t + 1 - first == D:
                law = law_of_start(layout, tables, n, begin, first)
                retired = mass[w, first % D] + log_law[LASTS, law, w, AGE + D]
                tail[t + 1, w], first = log_add(tail[t + 1, w], retired), first + 1
            while 0 < first <= t:  # the bounds do not cover the first stay
                if not mass[w, first % D] + bounds.at_most[w, t + 1 - first] < best - margin:
                    break
                first += 1
            oldest[t + 1, w] = first
            for a in range(tables.log_jump.shape[2]):
                i = tables.successor[w] + a
                jump = tables.log_jump[group_at(layout.group, begin + t + 1), w, a]
                entry[t + 1, i] = log_add(entry[t + 1, i], leave[t, w] + jump)
    return trace


@routine
def log_backward(
    log_emission: Floats,
    layout: Layout,
    tables: Tables,
    trace: LogTrace,
    n: int,
    counts: Counts,
) -> Floats:
    """Add sequence `n` to `counts`.

    Returns [T, S] log P(Z_t = i, all the data but y_t) / P(data) + `shift[t]`: the state
    probabilities before the emission at t is applied, found with no division.
    """
    log_law, D, state, used = tables.log_law, tables.ages, layout.state, counts.law
    (T, S), W, tail_column = trace.entry.shape, len(state), log_law.shape[3] - TAIL
    begin = layout.ends[n] - T
    without, emitted = np.full((T, S), NEVER), np.empty((T, S))
    for t in range(T):
        for i in range(S):
            emitted[t, i] = cleaned(log_emission[i, layout.row[begin + t]]) - trace.shift[t]
    # What follows step t, emission at t included, for each start (a ring) and for the tail.
    rest, rest_of_tail, after_leave = np.zeros((W, D)), np.zeros(W), np.full(W, NEVER)
    after_entry = np.full(S, NEVER)
    for t in range(T - 1, -1, -1):
        g = group_at(layout.group, begin + t)
        if t < T - 1:
            entered = group_at(layout.group, begin + t + 1)
            for w in range(W):
                after_leave[w] = NEVER
                for a in range(tables.log_jump.shape[2]):
                    jump = tables.log_jump[entered, w, a] + after_entry[tables.successor[w] + a]
                    after_leave[w] = log_add(after_leave[w], jump)
                    counts.jump[entered, w, a] += share(trace.leave[t, w] + jump, 0.0)
        for i in range(S):
            after_entry[i] = NEVER
        for w in range(W):
            i, since = state[w], 0.0
            for a in range(t, trace.oldest[t, w] - 1, -1):
                law, age = law_of_start(layout, tables, n, begin, a), AGE + t - a
                since += emitted[a, i] if a < t else 0.0
                before = trace.entry[a, i] + since
                part = LASTS if t == T - 1 else ENDS
                after = log_law[part, law, w, age] + (0.0 if t == T - 1 else after_leave[w])
                used[part, law, w, age] += share(before + emitted[t, i] + after, 0.0)
                if t < T - 1 and t + 1 - a == D:
                    retired = log_law[LASTS, law, w, age + 1] + rest_of_tail[w]
                    used[LASTS, law, w, age + 1] += share(before + emitted[t, i] + retired, 0.0)
                    after = log_add(after, retired)
                elif t < T - 1 and a >= trace.oldest[t + 1, w]:
                    after = log_add(after, rest[w, a % D])
                without[t, i] = log_add(without[t, i], before + after)
                rest[w, a % D] = after + emitted[t, i]
            after_entry[i] = log_add(after_entry[i], rest[w, t % D])
            after = 0.0
            if t < T - 1:
                ending, going_on = tail_rates(log_law, g, w)
                ending, going_on = ending + after_leave[w], going_on + rest_of_tail[w]
                before = trace.tail[t, w] + emitted[t, i]
                used[ENDS, g, w, tail_column] += share(before + ending, 0.0)
                used[LASTS, g, w, tail_column + 1] += share(before + going_on, 0.0)
                after = log_add(ending, going_on)
            without[t, i] = log_add(without[t, i], trace.tail[t, w] + after)
            rest_of_tail[w] = after + emitted[t, i]
    return without
