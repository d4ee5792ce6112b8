"""The most probable path of states."""

from typing import NamedTuple

import numpy as np

from bayeshsmm.engine import shifted
from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import ENDS, Tables, first_part, law_of, log_at, logs_from
from bayeshsmm.engine.layout import (
    Chain,
    Floats,
    Ints,
    Layout,
    among,
    group_at,
    span_of,
)
from bayeshsmm.engine.logs import NEVER, cleaned, log_add
from bayeshsmm.engine.markov_path import decode_markov
from bayeshsmm.engine.pruning import Bounds, pruning_bounds
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.simd import LANES, get, larger, largest, load, put, splat, store
from bayeshsmm.engine.tables import build_tables

_BLOCK = 2 * LANES


class _Search(NamedTuple):
    """Scores are logs of the best path's probability."""

    jump: Floats  #: `Tables.log_jump`, flat and with room for a vector after it
    entry: Floats  #: [T, W] a stay begins
    leave: Floats  #: [T, W] a stay ends
    #: [W, 2, _BLOCK] the ends in this block, and the emissions at its steps
    block: Floats
    #: [W, a power of two] a ring of the starts that may yet be best, with their scores
    starts: Ints
    scores: Floats
    listed: Ints  #: [W] their number


@inline
def _best_jumps(
    tables: Tables, jump: Floats, g: int, leave: Floats, t: int, entry: Floats, at: int
) -> None:
    """Write the best scores of a start after step `t` to `entry`, from `at` on."""
    G, W, A = tables.log_jump.shape
    first = among(G, g) * W * A
    if A == W:
        for a in range(0, W, LANES):
            best = splat(NEVER)
            for w in range(W):
                best = larger(best, get(leave, t * W + w) + load(jump, first + w * W + a))
            store(entry, at + a, best)
        return
    for w in range(W):
        put(entry, at + w, NEVER)
    for w in range(W):
        for a in range(A):
            to, way = at + get(tables.successor, w) + a, get(jump, first + w * A + a)
            put(entry, to, max(get(entry, to), get(leave, t * W + w) + way))


@inline
def _best_window(tables: Tables, g: int, leave: Floats, t: int, entered: int) -> int:
    (G, W, A), best, choice = tables.log_jump.shape, NEVER, 0
    for w in range(W):
        a = entered - get(tables.successor, w)
        if 0 <= a < A:
            score = get(leave, t * W + w) + get(tables.log_jump, (among(G, g) * W + w) * A + a)
            best, choice = (score, w) if score > best else (best, choice)
    return choice


@inline
def _renew_list(
    layout: Layout, tables: Tables, bounds: Bounds, work: _Search, w: int, begin: int, t0: int
) -> None:
    """Before the block at `t0`: list the last block's starts, drop any start that a newer one
    leads for ever, and find the best of the rest for each end in the block."""
    laws, D, W, mask = tables.laws, tables.laws.ages, len(layout.state), work.starts.shape[1] - 1
    own, emitted, varies = w * (mask + 1), 0.0, len(laws.log) > W
    for t in range(t0 - 1, t0 - _BLOCK - 1, -1):
        emitted += get(work.block, (2 * w + 1) * _BLOCK + t % _BLOCK)
        put(work.starts, own + (t & mask), t)
        put(work.scores, own + (t & mask), get(work.entry, t * W + w) + emitted)
    law, kept, rival, in_tail = law_of(laws, 0, w), 0, NEVER, NEVER
    early, late, worst = splat(NEVER), splat(NEVER), NEVER
    for k in range(_BLOCK + work.listed[w]):
        start, score = (
            get(work.starts, own + (t0 - 1 - k & mask)),
            get(work.scores, own + (t0 - 1 - k & mask)),
        )
        age, score = t0 - start, score + emitted if k >= _BLOCK else score
        if start and age < D:
            if not score + get(bounds.at_most, w * (D + 1) + age) > rival:
                continue
            rival = max(rival, score + get(bounds.at_least, w * (D + 1) + age))
        matters = (
            not start or age >= D or score + get(bounds.highest, 2 * w * (D + 1) + age) > worst
        )
        if matters:
            law = law_of(laws, group_at(layout.group, begin + start), w) if varies else law
            part = ENDS if start else first_part(tables, law)
            if age >= D:  # all stays in the tail fare alike, so only the best is kept
                lasting = score + log_at(laws, law, part + 1, age)
                if not lasting > in_tail:
                    continue
                kept, in_tail = kept - (in_tail > NEVER), lasting
            early = larger(score + logs_from(laws, law, part, age), early)
            late = larger(score + logs_from(laws, law, part, age + LANES), late)
            worst = -largest(larger(0.0 - early, 0.0 - late)) if varies else NEVER
        put(work.starts, own + (t0 - 1 - kept & mask), start)
        put(work.scores, own + (t0 - 1 - kept & mask), score)
        kept += 1
    work.listed[w] = kept
    store(work.block, 2 * w * _BLOCK, early)
    store(work.block, 2 * w * _BLOCK + LANES, late)


@loop
def _score_stays(
    log_emission: Floats, layout: Layout, tables: Tables, bounds: Bounds, n: int, work: _Search
) -> None:
    laws, (begin, T), W, block = tables.laws, span_of(layout.ends, n), len(layout.state), work.block
    for w in range(W):
        work.entry[w], work.listed[w] = tables.log_opening[layout.opening[n], w], 0
        for k in range(0, _BLOCK, LANES):
            store(block, 2 * w * _BLOCK + k, splat(NEVER))
    for t in range(T - 1):
        u, g, i = get(layout.row, begin + t), group_at(layout.group, begin + t), t % _BLOCK
        for w in range(W if t and not i else 0):
            _renew_list(layout, tables, bounds, work, w, begin, t)
        for w in range(W):
            emitted = cleaned(get(log_emission, get(layout.state, w) * log_emission.shape[1] + u))
            law, entry, own = law_of(laws, g, w), get(work.entry, t * W + w), 2 * w * _BLOCK
            part = ENDS if t else first_part(tables, law)
            for k in range(i & LANES, _BLOCK, LANES):
                ends = larger(entry + logs_from(laws, law, part, k - i), load(block, own + k))
                store(block, own + k, ends + emitted)
            put(work.leave, t * W + w, get(block, own + i))
            put(block, own + _BLOCK + i, emitted)
        g = group_at(layout.group, begin + t + 1)
        _best_jumps(tables, work.jump, g, work.leave, t, work.entry, (t + 1) * W)


@inline
def _best_start(
    log_emission: Floats, layout: Layout, tables: Tables, work: _Search, stay: tuple, goal: float
) -> tuple[float, int, int]:
    """The score, window and start of the best stay that ends at a step, in a range of windows.

    The search stops at a start that reaches the `goal`, but for rounding. The last stay has no next
    state yet, so its survival is summed over its state's windows.
    """
    (begin, end, first, stop, last), W = stay, len(layout.state)
    best, window, start, emitted, state = NEVER, first, 0, 0.0, layout.state[first]
    for t in range(end, -1, -1):
        emitted += cleaned(log_emission[state, get(layout.row, begin + t)])
        likeliest, score = first, NEVER
        for w in range(first + 1, stop):
            likeliest = w if work.entry[t * W + w] > work.entry[t * W + likeliest] else likeliest
        if t and not get(work.entry, t * W + likeliest) + emitted + (stop - first - 1) > best:
            continue
        for w in range(first, stop):
            law = law_of(tables.laws, group_at(layout.group, begin + t), w)
            part = (ENDS if t else first_part(tables, law)) + last
            score = log_add(
                score, get(work.entry, t * W + w) + log_at(tables.laws, law, part, end - t)
            )
        if score + emitted > best:
            best, window, start = score + emitted, likeliest, t
            if best >= goal - 2e-16 * (abs(best) + abs(emitted)) * (8 + (end - t) / LANES):
                break
    return best, window, start


@loop
def _trace_back(
    log_emission: Floats, layout: Layout, tables: Tables, n: int, work: _Search, path: Ints
) -> float:
    (begin, T), state, W = span_of(layout.ends, n), layout.state, len(layout.state)
    best, window, start, first, end = NEVER, 0, 0, 0, T
    for stop in range(1, W + 1):
        if stop == W or state[stop] != state[first]:
            found = _best_start(
                log_emission, layout, tables, work, (begin, T - 1, first, stop, 1), np.inf
            )
            best, window, start = found if found[0] > best else (best, window, start)
            first = stop
    while best > NEVER:
        for t in range(start, end):
            put(path, begin + t, state[window])
        if start == 0:
            break
        w = _best_window(
            tables, group_at(layout.group, begin + start), work.leave, start - 1, window
        )
        stay, goal, end = (begin, start - 1, w, w + 1, 0), work.leave[start - 1, w], start
        _, window, start = _best_start(log_emission, layout, tables, work, stay, goal)
    return best


@kernel
def _decode_stays(
    log_emission: Floats, layout: Layout, tables: Tables, bounds: Bounds, work: _Search, out: tuple
) -> None:
    layout, tables, bounds, work = refer(layout), refer(tables), refer(bounds), refer(work)
    for n in range(len(layout.ends)):
        _score_stays(log_emission, layout, tables, bounds, n, work)
        out[1][n] = _trace_back(log_emission, layout, tables, n, work, out[0])


def viterbi(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> tuple[Ints, Floats]:
    """A best path [T] and each sequence's log P(path, data)."""
    if chain.shift.size:
        return shifted.viterbi(log_emission, chain, tail_weights, layout)
    tables, W = build_tables(chain, tail_weights, layout), len(layout.state)
    out = np.zeros(len(layout.row), np.int64), np.empty(len(layout.ends))
    if tables.laws.support == 1 and layout.target[0] < 0:
        decode_markov(log_emission, layout, tables, *out)
        return out
    T, ring = (
        np.diff(layout.ends, prepend=0).max(),
        1 << (tables.laws.ages + 2 * _BLOCK).bit_length(),
    )
    by_time = np.empty(T * W + LANES), np.empty((T, W))
    lists = np.empty((W, ring), np.int64), np.empty((W, ring)), np.empty(W, np.int64)
    jump = np.append(tables.log_jump, np.zeros(LANES))
    work = _Search(jump, *by_time, np.empty((W, 2, _BLOCK)), *lists)
    _decode_stays(log_emission, layout, tables, pruning_bounds(tables.laws), work, out)
    return out
