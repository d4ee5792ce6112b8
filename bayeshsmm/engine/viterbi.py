"""The most probable path of states."""

import math

import numpy as np

from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout
from bayeshsmm.engine.logs import NEVER, cleaned, log_add
from bayeshsmm.engine.pruning import Bounds, pruning_bounds
from bayeshsmm.engine.simd import LANES, get, larger, load, put, splat, store
from bayeshsmm.engine.tables import (
    AGE,
    ENDS,
    LASTS,
    Tables,
    build_tables,
    group_at,
    is_markov,
    law_of_start,
    log_law_at,
    tail_rates,
)
from bayeshsmm.engine.workspace import longest, padded


@inline
def _best_jumps(
    tables: Tables, jump: Floats, g: int, leave: Floats, t: int, entry: Floats, at: int
) -> None:
    """Write the best scores of a start after step `t` to `entry`, from `at` on."""
    (_, W, A), S, width = tables.log_jump.shape, len(tables.first_window) - 1, jump.shape[2]
    if A == S:
        for a in range(0, width, LANES):
            best = splat(NEVER)
            for w in range(W):
                best = larger(best, get(leave, t * W + w) + load(jump, (g * W + w) * width + a))
            store(entry, at + a, best)
        return
    for i in range(S):
        entry[at + i] = NEVER
    for w in range(W):
        for a in range(A):
            i = at + tables.successor[w] + a
            entry[i] = max(entry[i], leave[t, w] + jump[g, w, a])


@inline
def _best_window(tables: Tables, g: int, leave: Floats, t: int, entered: int) -> int:
    (_, W, A), best, choice = tables.log_jump.shape, NEVER, 0
    for w in range(W):
        a = entered - get(tables.successor, w)
        if 0 <= a < A:
            score = get(leave, t * W + w) + get(tables.log_jump, (g * W + w) * A + a)
            best, choice = (score, w) if score > best else (best, choice)
    return choice


@loop
def _decode_markov(
    log_emission: Floats, layout: Layout, tables: Tables, n: int, work: tuple, path: Ints
) -> float:
    jump, entry, leave = work[:3]
    begin, (S, U) = layout.ends[n - 1] if n else 0, log_emission.shape
    T, opening = layout.ends[n] - begin, len(jump) + layout.opening[n]
    for i in range(S):
        entry[i] = tables.log_law[LASTS, opening, i, AGE]
    for t in range(T):
        if t:
            _best_jumps(tables, jump, group_at(layout.group, begin + t), leave, t - 1, entry, 0)
        u = get(layout.row, begin + t)
        for i in range(S):
            put(leave, t * S + i, get(entry, i) + cleaned(get(log_emission, i * U + u)))
    state = 0
    for i in range(S):
        state = i if leave[T - 1, i] > leave[T - 1, state] else state
    score = leave[T - 1, state]
    t = T - 1
    while t >= 0:
        # A loop for each stay lets the processor run ahead, guessing that the state stays.
        current = state
        while t >= 0 and state == current:
            put(path, begin + t, current)
            if t:
                state = _best_window(
                    tables, group_at(layout.group, begin + t), leave, t - 1, current
                )
            t -= 1
    return score


@loop
def _score_stays(
    log_emission: Floats, layout: Layout, tables: Tables, bounds: Bounds, n: int, work: tuple
) -> None:
    """For each window and time, the best path whose stay ends there, and where that stay began."""
    jump, entry, leave, began, ring, carried, marks = work
    log_law, D, state, group = tables.log_law, tables.ages, layout.state, layout.group
    begin, S, W = layout.ends[n - 1] if n else 0, len(log_emission), len(state)
    T, opening, mask = layout.ends[n] - begin, len(jump) + layout.opening[n], ring.shape[1] - 1
    for w in range(W):
        carried[w, 0], carried[w, 1] = 0.0, NEVER  # the first stay, and the best in the tail
        marks[w, 0], marks[w, 1] = 1, 0  # the oldest start, and that of the best in the tail
        entry[state[w]] = 0.0
    for t in range(T - 1):
        u, g = layout.row[begin + t], group_at(group, begin + t)
        for w in range(W):
            emitted, first = cleaned(log_emission[state[w], u]), marks[w, 0]
            ring[w, t & mask], best, start = entry[t * S + state[w]], NEVER, 0
            if t < D:
                carried[w, 0] += emitted
                best = carried[w, 0] + log_law[ENDS, opening, w, AGE + t]
            rival, oldest = NEVER, t + 1
            for a in range(t, first - 1, -1):
                slot, law = w * (mask + 1) + (a & mask), group_at(group, begin + a) * W + w
                score, age = get(ring, slot) + emitted, w * bounds.at_most.shape[1] + t + 1 - a
                put(ring, slot, score)
                ended = score + get(log_law, law * log_law.shape[3] + AGE + t - a)
                best, start = (ended, a) if ended > best else (best, start)
                oldest = a if score + get(bounds.at_most, age) > rival else oldest
                leading = score + get(bounds.at_least, age)
                rival = leading if leading > rival else rival
            if carried[w, 1] > NEVER:
                ending, going_on = tail_rates(log_law, g, w)
                if carried[w, 1] + emitted + ending > best:
                    best, start = carried[w, 1] + emitted + ending, marks[w, 1]
                carried[w, 1] += emitted + going_on
            if t + 1 == D:
                carried[w, 1] = carried[w, 0] + log_law[LASTS, opening, w, AGE + D]
            elif t + 1 - oldest == D:
                lasts = log_law[LASTS, group_at(group, begin + oldest), w, AGE + D]
                if ring[w, oldest & mask] + lasts > carried[w, 1]:
                    carried[w, 1], marks[w, 1] = ring[w, oldest & mask] + lasts, oldest
                oldest += 1
            leave[t, w], began[t, w], marks[w, 0] = best, start, oldest
        _best_jumps(tables, jump, group_at(group, begin + t + 1), leave, t, entry, (t + 1) * S)


@loop
def _trace_back(
    log_emission: Floats, layout: Layout, tables: Tables, n: int, work: tuple, path: Ints
) -> float:
    _, entry, leave, began = work[:4]
    begin, S = layout.ends[n - 1] if n else 0, len(log_emission)
    T, best, state, start = layout.ends[n] - begin, NEVER, 0, 0
    # The last stay has no next state yet, so its survival is summed over the state's windows.
    for i in range(S):
        emitted = 0.0
        for a in range(T - 1, -1, -1):
            emitted += cleaned(log_emission[i, layout.row[begin + a]])
            if entry[a * S + i] + emitted > best:
                law, lasts = law_of_start(layout, tables, n, begin, a), NEVER
                for w in range(tables.first_window[i], tables.first_window[i + 1]):
                    part = log_law_at(tables.log_law, tables.ages, LASTS, law, w, T - 1 - a)
                    lasts = log_add(lasts, part)
                if entry[a * S + i] + emitted + lasts > best:
                    best, state, start = entry[a * S + i] + emitted + lasts, i, a
    end = T
    while best > NEVER:
        for t in range(start, end):
            path[begin + t] = state
        if start == 0:
            break
        w = _best_window(tables, group_at(layout.group, begin + start), leave, start - 1, state)
        state, start, end = layout.state[w], began[start - 1, w], start
    return best


@kernel
def viterbi(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> tuple[Ints, Floats]:
    """A best path [T] and each sequence's log P(path, data)."""
    tables = build_tables(chain, tail_weights, layout)
    bounds, markov = pruning_bounds(tables), is_markov(tables)
    (G, W, A), S, T = tables.log_jump.shape, len(log_emission), longest(layout.ends)
    jump = np.full((G, W, padded(A)), NEVER)
    for g in range(G):
        for w in range(W):
            for a in range(A):
                jump[g, w, a] = tables.log_jump[g, w, a]
    kept = 1 if markov else T
    work = (
        jump,
        np.empty(kept * S + LANES),
        np.empty((T, W)),
        np.empty((kept, W), np.int32),
        np.empty((W, 2 ** int(math.log2(tables.ages) + 1))),
        np.empty((W, 2)),
        np.empty((W, 2), np.int64),
    )
    path, scores = np.zeros(len(layout.row), np.int64), np.empty(len(layout.ends))
    for n in range(len(scores)):
        if markov:
            scores[n] = _decode_markov(log_emission, layout, tables, n, work, path)
        else:
            _score_stays(log_emission, layout, tables, bounds, n, work)
            scores[n] = _trace_back(log_emission, layout, tables, n, work, path)
    return path, scores
