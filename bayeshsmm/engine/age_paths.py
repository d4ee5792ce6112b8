"""Paths of states one step at a time: random ones from any cell on, and the best under shifts."""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.by_age import (
    ENTRY,
    LEAVE,
    Ages,
    choose_laws,
    grow_older,
    load_hazards,
    open_sequence,
    shifted,
)
from bayeshsmm.engine.cells import log_hazards
from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import Tables
from bayeshsmm.engine.layout import Floats, Ints, Layout, among, group_at, span_of
from bayeshsmm.engine.logs import NEVER, log_add, log_sum, share
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.simd import LANES, lane


class Evidence(NamedTuple):
    """Logs, as in `Ages.steps`, of what the data say of each step and window. All are 0 if there
    are no data."""

    factor: Floats
    after: Floats
    young: Floats
    first: Floats  #: [W, cells] the later data given the first cell


@inline
def _shift(shift: Floats, t: int, i: int) -> float:
    return shift[t, i] if len(shift) else 0.0


@loop
def _draw_end(
    chain: tuple,
    known: Evidence,
    span: tuple[int, int, int],
    w: int,
    age: int,
    whole: float,
    uniform: float,
) -> int:
    """The last step of a stay. `span` has the sequence's first step, the present and the stop."""
    (layout, tables, shift), (first, t, stop), lasting, last = chain, span, -whole, span[1]
    for now in range(t, stop):
        chance = lasting
        if now + 1 < stop:
            moved = _shift(shift, now + 1, layout.state[w])
            end, go = log_hazards(tables, layout.group, max(now, first + age), w, age, moved)
            chance, lasting = (
                lasting + end + known.after[now, w],
                lasting + go + known.factor[now + 1, w],
            )
        if chance > NEVER:
            last, uniform = now, uniform - math.exp(chance)
        if uniform < 0.0 or lasting == NEVER:
            break
        age += 1
    return last


@kernel
def draw_onwards(
    layout: Layout,
    tables: Tables,
    shift: Floats,
    known: Evidence,
    span: tuple[int, int, int],
    cells: Ints,
    rng: np.random.Generator,
) -> np.ndarray:
    """[draws, steps] paths from each of these flat `cells` on, over a `span` as in `_draw_end`."""
    chain, evidence = (refer(layout), refer(tables), shift), refer(known)
    (first, begin, stop), (G, _, A) = span, tables.log_jump.shape
    paths = np.empty((len(cells), stop - begin), np.int32)
    for draw in range(len(cells)):
        w, age = divmod(cells[draw], known.first.shape[1])
        t, whole = begin, known.first[w, age]
        while t < stop:
            last = _draw_end(chain, evidence, (first, t, stop), w, age, whole, rng.random())
            for step in range(t, last + 1):
                paths[draw, step - begin] = layout.state[w]
            t, age, left, uniform = last + 1, 0, w, rng.random()
            for a in range(A if t < stop else 0):
                to, way = (
                    tables.successor[left] + a,
                    tables.log_jump[among(G, group_at(layout.group, t)), left, a],
                )
                chance = share(
                    way + known.factor[t, to] + known.young[t, to], known.after[last, left]
                )
                if chance > 0.0 and uniform >= 0.0:
                    w, whole, uniform = to, known.young[t, to], uniform - chance
    return paths


class _Best(NamedTuple):
    """The best paths so far, in which the first stay is summed over its unseen age."""

    fresh: Floats  #: [W, P] the scores of later stays, by age
    began: Ints  #: [T, W] the first step of the best stay that ends at a step
    oldest: Ints  #: [W, 2] that of the best in the last cell, and of the first that is near it
    first: Floats  #: [W] the log probability of a first stay that is still going on


@inline
def _emitted(layout: Layout, ages: Ages, t: int, w: int) -> float:
    return ages.emitted[layout.state[w], layout.row[t]]


@loop
def _best_ends(layout: Layout, ages: Ages, best: _Best, first: int, t: int, w: int) -> float:
    """Age the later stays of a window by a step, and return the best score of one that ends."""
    P, fresh, emitted = best.fresh.shape[1], best.fresh[w], _emitted(layout, ages, t, w)
    top, moved = NEVER, NEVER
    for k in range(0, min(t - first + 1, P), LANES):
        end, go = shifted(ages, w, k, ages.odds[t + 1, layout.state[w]])
        for age in range(k, k + LANES):
            held = fresh[age] + emitted
            if held + lane(end, age - k) > top:
                top = held + lane(end, age - k)
                best.began[t, w] = best.oldest[w, 0] if age == P - 1 else t - age
            fresh[age], moved = moved, held + lane(go, age - k)
        if k + LANES < P and k + LANES > t - first:
            fresh[k + LANES] = moved
        elif k + LANES == P:
            if fresh[P - 1] > moved:
                best.oldest[w, 0] = t + 2 - P
            if fresh[P - 1] > moved + math.log(len(layout.state)):
                best.oldest[w, 1] = t + 2 - P
            fresh[P - 1] = max(fresh[P - 1], moved)
    return top


@loop
def _score_paths(layout: Layout, tables: Tables, ages: Ages, best: _Best, n: int) -> None:
    (first, length), (G, W, A), P = span_of(layout.ends, n), ages.jump.shape, best.fresh.shape[1]
    choose_laws(layout, tables, ages, first, first + length)
    open_sequence(layout, tables, ages, n, first & 1)
    for w in range(W):
        best.first[w] = log_sum(ages.cells, ((first & 1) * W + w) * P, ages.live[first, w])
        for age in range(P):
            best.fresh[w, age] = NEVER
    for t in range(first, first + length - 1):
        leave, entry = ages.steps[LEAVE, t + 1], ages.steps[ENTRY, t + 1]
        for w in range(W):
            if ages.loaded[0] < 0:
                load_hazards(layout, tables, ages, first, t, w, P)
            leave[w], entry[w], ended = _best_ends(layout, ages, best, first, t, w), NEVER, NEVER
            if best.first[w] > NEVER:
                rows, odds = (
                    (((t & 1) * W + w) * P, ((~t & 1) * W + w) * P),
                    ages.odds[t + 1, layout.state[w]],
                )
                ended, best.first[w], ages.live[t + 1, w] = grow_older(
                    ages, w, rows, ages.live[t, w], _emitted(layout, ages, t, w), odds
                )
            if ended > leave[w]:
                leave[w], best.began[t, w] = ended, first
        for w in range(W):
            for a in range(A):
                to, way = (
                    tables.successor[w] + a,
                    ages.jump[among(G, group_at(layout.group, t + 1)), w, a],
                )
                best.fresh[to, 0] = entry[to] = max(entry[to], leave[w] + way)


@loop
def _lasting(
    layout: Layout, tables: Tables, ages: Ages, span: tuple, w: int, least: float
) -> float:
    """The score of a stay that lasts over a span, or anything below `least`."""
    begin, stop = span
    score = ages.steps[ENTRY, begin, w]
    for t in range(begin, stop - 1):
        shift = ages.odds[t + 1, layout.state[w]]
        score += (
            _emitted(layout, ages, t, w)
            + log_hazards(tables, layout.group, t, w, t - begin, shift)[1]
        )
        if score < least:
            break
    return score


@loop
def _last_stay(
    layout: Layout, tables: Tables, ages: Ages, best: _Best, n: int, windows: tuple[int, int]
) -> tuple[float, int, int]:
    """The score, a window and the start of a state's best last stay, whose end is not seen."""
    (first, length), P, top, window, start = (
        span_of(layout.ends, n),
        best.fresh.shape[1],
        NEVER,
        0,
        0,
    )
    stop, earliest = first + length, first + length
    for age in range(-1, P):
        score, likeliest, most = NEVER, 0, NEVER
        for w in range(*windows):
            own = best.fresh[w, age] if age >= 0 else best.first[w]
            score, likeliest, most = (
                log_add(score, own),
                w if own > most else likeliest,
                max(own, most),
            )
            earliest = (
                min(earliest, best.oldest[w, 1]) if age == P - 1 and own > NEVER else earliest
            )
        score = most if age == P - 1 else score
        if score > top:
            top, window = score, likeliest
            start = first if age < 0 else best.oldest[window, 0] if age == P - 1 else stop - 1 - age
    # In the last cell each window has kept a start of its own, which need not be that of their sum.
    for begin in range(
        max(earliest, first + 1), stop - P + 1 if windows[1] > windows[0] + 1 else 0
    ):
        score, likeliest, most = NEVER, 0, NEVER
        for w in range(*windows):
            own = _lasting(layout, tables, ages, (begin, stop), w, top - 40.0)
            score, likeliest, most = (
                log_add(score, own),
                w if own > most else likeliest,
                max(own, most),
            )
        if score > top:
            top, window, start = score, likeliest, begin
    return top + _emitted(layout, ages, stop - 1, windows[0]), window, start


@kernel
def decode(layout: Layout, tables: Tables, ages: Ages) -> tuple[Ints, Floats]:
    """A best path and each sequence's log P(path, data), with `ages` in logs."""
    layout, tables, ages = refer(layout), refer(tables), refer(ages)
    (G, W, A), T, state = ages.jump.shape, len(layout.row), layout.state
    best = _Best(
        np.empty(ages.pulls.shape),
        np.zeros((T, W), np.int64),
        np.zeros((W, 2), np.int64),
        np.empty(W),
    )
    path, scores = np.zeros(T, np.int64), np.empty(len(layout.ends))
    for n in range(len(scores)):
        (first, length), low = span_of(layout.ends, n), 0
        _score_paths(layout, tables, ages, best, n)
        score, window, start, stop = NEVER, 0, first, first + length
        for high in range(1, W + 1):
            if high == W or state[high] != state[low]:
                found, low = _last_stay(layout, tables, ages, best, n, (low, high)), high
                score, window, start = found if found[0] > score else (score, window, start)
        for t in range(first, stop):
            score += ages.emitted[-1, layout.row[t]]
        scores[n] = score
        while score > NEVER and stop > first:
            for t in range(start, stop):
                path[t] = state[window]
            stop, entered, top = start, window, NEVER
            for w in range(W if stop > first else 0):
                a = entered - tables.successor[w]
                if 0 <= a < A:
                    way = (
                        ages.steps[LEAVE, stop, w]
                        + ages.jump[among(G, group_at(layout.group, stop)), w, a]
                    )
                    if way > top:
                        top, window, start = way, w, best.began[stop - 1, w]
    return path, scores
