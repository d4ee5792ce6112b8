"""The most probable path of a Markov chain, over eight pieces of the data side by side.

Each piece first begins from nothing. It is then run again from where the piece before it ended,
until its scores are those of the last time. That is soon if the chain forgets, and at worst after
eight whole rounds.
"""

from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import Tables
from bayeshsmm.engine.layout import UNLIMITED, Floats, Ints, Layout, Rows, group_at, span_of
from bayeshsmm.engine.logs import NEVER, cleaned
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.simd import (
    LANES,
    gather,
    get,
    if_positive,
    larger,
    largest,
    load,
    put,
    splat,
    store,
    store_whole,
)

_CHUNK, _ROUNDING = 32, 1e-11


class _Pieces(NamedTuple):
    """Time goes in chunks of steps. Every array ends in an axis of lanes."""

    #: [step, S] the best state before; where a sequence begins, the last one's final state
    back: Rows
    scores: Floats  #: [2, S] before an even step, and before an odd one
    marks: Floats  #: [chunk, S] the scores at its end, less their largest
    emitted: Floats  #: [_CHUNK, S]
    columns: Ints  #: [_CHUNK] those of the table of emissions
    jumps: Ints  #: [_CHUNK] where the step's group begins in the table of jumps
    sequence: Ints  #: the next to begin


@inline
def _begin_of(ends: Ints, n: int) -> int:
    """The end of the data counts as one more beginning."""
    return UNLIMITED if n > len(ends) else get(ends, n - 1) if n else 0


@loop
def _read_chunk(log_emission: Floats, layout: Layout, size: int, work: _Pieces, t0: int) -> None:
    """`size` is that of one group's jumps, or 0 if all have the same."""
    S, U = log_emission.shape
    for k in range(LANES):
        for t in range(_CHUNK):
            now = min(k * len(work.back) + t0 + t, len(layout.row) - 1)
            put(work.columns, t * LANES + k, get(layout.row, now))
            if size:
                put(work.jumps, t * LANES + k, get(layout.group, now) * size)
    for i in range(S):
        for t in range(_CHUNK):
            logs = gather(log_emission, work.columns, t * LANES, i * U)
            store(work.emitted, (t * S + i) * LANES, larger(logs + 0.0 * logs, NEVER))  # `cleaned`


@inline
def _step(log_jump: Floats, work: _Pieces, t: int, by_group: bool) -> None:
    (_, S, A), i = log_jump.shape, t % _CHUNK
    old, stride = (t & 1) * S, S // A if A < S else 1
    for first in range(stride):
        for a in range(A):
            best, choice, w, j = splat(NEVER), splat(0.0), first, first * A + a
            number = splat(float(w))
            for _ in range(A):
                jump = splat(get(log_jump, w * A + a))
                if by_group:
                    jump = gather(log_jump, work.jumps, i * LANES, w * A + a)
                way = load(work.scores, (old + w) * LANES) + jump
                choice = larger(if_positive(number, way - best), choice)
                best, w, number = larger(way, best), w + stride, number + stride
            store(
                work.scores, (S - old + j) * LANES, best + load(work.emitted, (i * S + j) * LANES)
            )
            store_whole(work.back, (t * S + j) * LANES, choice)


@loop
def _begin_sequences(layout: Layout, tables: Tables, work: _Pieces, t: int) -> int:
    """Redo step `t` where a sequence begins at it. Returns the next such step."""
    (steps, S, _), scores, soonest = work.back.shape, work.scores, UNLIMITED
    for k in range(LANES):
        n, final = work.sequence[k], 0
        if _begin_of(layout.ends, n) == k * steps + t:
            for i in range(S):
                final = i if scores[t & 1, i, k] > scores[t & 1, final, k] else final
            for i in range(S):
                opening = tables.log_opening[layout.opening[min(n, len(layout.ends) - 1)], i]
                emitted = work.emitted[t % _CHUNK, i, k]
                scores[1 - (t & 1), i, k], work.back[t, i, k] = opening + emitted, final
            n = work.sequence[k] = n + 1
        soonest = min(soonest, _begin_of(layout.ends, n) - k * steps)
    return soonest


@inline
def _mark(work: _Pieces, t: int) -> bool:
    """Keep the scores after step `t`. Returns whether they are those that were there."""
    size, peak, change = work.back.shape[1] * LANES, splat(-1e308), splat(0.0)
    new, mark = (1 - (t & 1)) * size, t // _CHUNK * size
    for at in range(0, size, LANES):
        peak = larger(load(work.scores, new + at), peak)
    for at in range(0, size, LANES):
        x, y = load(work.scores, new + at) - peak, load(work.marks, mark + at)
        change = larger(x - y, larger(y - x, change))
        store(work.scores, new + at, x)
        store(work.marks, mark + at, x)
    return largest(change) < _ROUNDING


@loop
def _advance(
    log_emission: Floats, layout: Layout, tables: Tables, work: _Pieces, again: bool
) -> bool:
    """One round. Returns whether it ran into the one before."""
    (steps, S, _), n, soonest = work.back.shape, 0, 0
    for k in range(LANES):
        while _begin_of(layout.ends, n) < k * steps:
            n += 1
        work.sequence[k] = n
        for i in range(S):
            work.scores[0, i, k] = work.marks[-1, i, k - 1]
    for t0 in range(0, steps, _CHUNK):
        stop, varies = min(t0 + _CHUNK, steps), len(tables.log_jump) > 1
        _read_chunk(log_emission, layout, varies * S * tables.log_jump.shape[2], work, t0)
        for t in range(t0, stop):
            if varies:  # as a constant, it leaves the inner loop
                _step(tables.log_jump, work, t, True)
            else:
                _step(tables.log_jump, work, t, False)
            if t == soonest:
                soonest = _begin_sequences(layout, tables, work, t)
        if _mark(work, stop - 1) and again:
            return True
    return False


@loop
def _trace_back(
    log_emission: Floats, layout: Layout, tables: Tables, back: Rows, path: Ints, scores: Floats
) -> None:
    (G, S, A), U, (k, t) = (
        tables.log_jump.shape,
        log_emission.shape[1],
        divmod(len(path), len(back)),
    )
    state = np.int64(get(back, t * S * LANES + k))
    for n in range(len(scores) - 1, -1, -1):
        (begin, T), score = span_of(layout.ends, n), 0.0
        now = begin + T - 1
        while now >= begin:
            # A loop for each stay lets the processor run ahead, guessing that the state stays.
            current = state
            while now >= begin and state == current:
                k, t = (k, t - 1) if t else (k - 1, len(back) - 1)
                state = np.int64(get(back, (t * S + current) * LANES + k))
                put(path, now, current)
                if now > begin:
                    row = (group_at(layout.group, now) if G > 1 else 0) * S + state
                    way = get(tables.log_jump, row * A + (current % A if A < S else current))
                else:
                    way = tables.log_opening[layout.opening[n], current]
                score += way + get(log_emission, current * U + get(layout.row, now))
                now -= 1
        scores[n] = cleaned(score)


@kernel
def decode_markov(
    log_emission: Floats, layout: Layout, tables: Tables, path: Ints, scores: Floats
) -> None:
    """Fill in a best path, and each sequence's log P(path, data)."""
    layout, tables = refer(layout), refer(tables)
    S, steps = len(log_emission), len(path) // LANES + 1
    work = _Pieces(
        np.empty((steps, S, LANES), np.int32),
        np.empty((2, S, LANES)),
        np.zeros(((steps - 1) // _CHUNK + 1, S, LANES)),
        np.empty((_CHUNK, S, LANES)),
        np.empty((_CHUNK, LANES), np.int64),
        np.empty((_CHUNK, LANES), np.int64),
        np.empty(LANES, np.int64),
    )
    for rounds in range(LANES):
        if _advance(log_emission, layout, tables, work, rounds > 0):
            break
    _trace_back(log_emission, layout, tables, work.back, path, scores)
