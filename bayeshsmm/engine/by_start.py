"""The pass for laws that change from start to start, and for what the scaled passes cannot hold.

It works in logs, so it is right whatever the magnitudes. Going backwards, it sums over the ends of
the stay that starts at each step, until the rest can add nothing. Going forwards, it shares each
start's posterior probability among the same ends.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import (
    ENDS,
    LASTS,
    Law,
    Laws,
    Tables,
    count,
    count_from,
    first_part,
    law_of,
    log_at,
    logs_from,
    tail_rates,
)
from bayeshsmm.engine.layout import (
    BY_ROW,
    NO_STATES,
    Floats,
    Ints,
    Layout,
    among,
    group_at,
    longest,
    padded,
    span_of,
)
from bayeshsmm.engine.logs import MARGIN, NEVER, cleaned, exponent_of, log_add, share
from bayeshsmm.engine.results import BY_START, Sums
from bayeshsmm.engine.simd import LANES, add_to, get, lane, larger, largest, load, put, splat, total


class _Messages(NamedTuple):
    """[W, steps] each. The first six are logs, with one factor taken out of each step."""

    emitted: Floats
    after_leave: Floats  #: the data after t, given that a stay ends at t
    after_entry: Floats  #: the data from t on, given that a stay begins at t
    after_tail: Floats  #: the same, given that a stay is in its tail at t
    at_best: Floats  #: the same, had the stay the best of all ends
    outlasts: Floats  #: the part of `after_entry` that outlasts the data or the table
    ages: Floats  #: how many of its ages matter otherwise
    ended: Floats  #: the posterior probability that a stay ends at t
    aged: Floats  #: and that one reaches the tail
    terms: Floats  #: [ages] those of the stay in hand
    #: [W, 2] the first step of `after_tail` that is known, and the ages of the last stay
    marks: Ints


@inline
def _terms(
    laws: Laws, law: Law, part: int, known: _Messages, at: int, age: int, since: float
) -> Any:
    """Those of eight ends of a stay that began at the flat position `at`, given the emissions
    `since` then; and the emissions after them."""
    through = simd.sums_up_to(load(known.emitted, at + age))
    terms = logs_from(laws, law, part, age) + load(known.after_leave, at + age) + through
    return terms + since, since + lane(through, LANES - 1)


@inline
def _that_matter(terms: Floats, ages: int, beside: float) -> int:
    while ages and not largest(load(terms, ages - LANES)) > beside - MARGIN:
        ages -= LANES
    return ages


@loop
def _after_tail(laws: Laws, law: Law, known: _Messages, w: int, t: int) -> float:
    """Few stays reach the tail, so this recursion goes only as far as is asked."""
    (ending, going_on), row = tail_rates(laws, law, w), w * known.emitted.shape[1]
    for at in range(row + known.marks[w, 0] - 1, row + t - 1, -1):
        later = log_add(
            ending + get(known.after_leave, at), going_on + get(known.after_tail, at + 1)
        )
        put(known.after_tail, at, get(known.emitted, at) + later)
    known.marks[w, 0] = min(known.marks[w, 0], t)
    return get(known.after_tail, row + t)


@inline
def _sum_over_ends(
    laws: Laws, law: Law, part: int, known: _Messages, w: int, t: int, T: int
) -> None:
    at, last = w * known.emitted.shape[1] + t, min(T - t, 0 if law.endless else laws.ages)
    age, since, highest, outlasts, cut = 0, 0.0, splat(NEVER), NEVER, False
    while age < last and not cut:
        terms, since = _terms(laws, law, part, known, at, age, since)
        simd.store(known.terms, age, terms)
        age, highest = age + LANES, larger(terms, highest)
        if get(known.marks, 2 * w + 1) <= age < T - t:
            rest = since + get(known.at_best, at + age) + log_at(laws, law, part + 1, age)
            cut = not rest > largest(highest) - MARGIN
    if not cut:
        outlasts = since + log_at(laws, law, part + 1, min(age, T - t - 1))
        outlasts += _after_tail(laws, law, known, w, t + age) if age < T - t else 0.0
    peak, sums = max(largest(highest), outlasts), splat(0.0)
    age = _that_matter(known.terms, age, peak)
    for k in range(0, age, LANES):
        sums = sums + simd.exp(load(known.terms, k) - peak)
    put(known.after_entry, at, peak + math.log(total(sums) + share(outlasts, peak)))
    put(known.outlasts, at, outlasts)
    put(known.ages, at, age)
    put(known.marks, 2 * w + 1, age)


@loop
def _backward(
    log_emission: Floats, layout: Layout, tables: Tables, n: int, known: _Messages
) -> float:
    """The log-likelihood of a sequence, less that of its first stay's `after_entry`."""
    laws, (G, W, A), (begin, T) = tables.laws, tables.log_jump.shape, span_of(layout.ends, n)
    emitted, after_leave, at_best = known.emitted, known.after_leave, known.at_best
    width, taken, lately = emitted.shape[1], 0.0, 0.0
    for w in range(W):
        known.marks[w, 0], known.marks[w, 1] = T - 1, 0
        for t in range(T - 1, T + LANES):
            emitted[w, t], after_leave[w, t], at_best[w, t] = 0.0, NEVER, 0.0
    for t in range(T - 1, -1, -1):
        g, column, shift = group_at(layout.group, begin + t), get(layout.row, begin + t), NEVER
        for w in range(W):
            at = w * width + t
            here = cleaned(get(log_emission, get(layout.state, w) * log_emission.shape[1] + column))
            put(emitted, at, here)
            put(at_best, at, here + max(get(after_leave, at), get(at_best, at + 1)))
            shift = max(shift, get(at_best, at))
        if shift == NEVER:
            return NEVER
        taken, lately = (taken, lately + shift) if t % 256 else (taken + lately + shift, 0.0)
        for at in range(t, W * width, width):
            put(emitted, at, get(emitted, at) - shift)
            put(at_best, at, get(at_best, at) - shift)
            put(known.after_tail, at, get(emitted, at))  # which holds at the last step
        for w in range(W):
            law = law_of(laws, g, w)
            _sum_over_ends(laws, law, ENDS if t else first_part(tables, law), known, w, t, T)
        for w in range(W if t else 0):
            following = NEVER
            for a in range(A):
                entered = get(known.after_entry, (get(tables.successor, w) + a) * width + t)
                jump = get(tables.log_jump, (among(G, g) * W + w) * A + a)
                following = log_add(following, jump + entered)
            put(after_leave, w * width + t - 1, following)
    return taken


@loop
def _forward(
    layout: Layout, tables: Tables, n: int, known: _Messages, flows: tuple, mode: int, out: Sums
) -> None:
    """`flows` are the posterior probabilities, by window, of a start, the tail and any stay."""
    laws, (G, W, A), (begin, T) = tables.laws, tables.log_jump.shape, span_of(layout.ends, n)
    (began, in_tail, inside), ended, aged, counts = flows, known.ended, known.aged, out.counts
    width, D = ended.shape[1], laws.ages
    for t in range(T):
        g = group_at(layout.group, begin + t)
        for w in range(W if t else 0):
            leaving, after = (
                get(ended, w * width + t - 1),
                get(known.after_leave, w * width + t - 1),
            )
            for a in range(A if leaving > 0.0 else 0):
                to, edge = get(tables.successor, w) + a, (among(G, g) * W + w) * A + a
                way = get(tables.log_jump, edge) + get(known.after_entry, to * width + t)
                moved = leaving * (1.0 if way == after else share(way, after))
                put(counts.jump, edge, get(counts.jump, edge) + moved)
                put(began, to, get(began, to) + moved)
        for w in range(W):
            at, law, start = w * width + t, law_of(laws, g, w), get(began, w)
            if start > 1e-20:
                whole, part = get(known.after_entry, at), ENDS if t else first_part(tables, law)
                since, outlasts, ages = -whole, get(known.outlasts, at), int(get(known.ages, at))
                for age in range(0, ages, LANES):
                    terms, since = _terms(laws, law, part, known, at, age, since)
                    simd.store(known.terms, age, terms)
                ages = _that_matter(known.terms, ages, -exponent_of(start) * math.log(2))
                for age in range(0, ages, LANES):
                    stays = start * simd.exp(load(known.terms, age))
                    simd.store(known.terms, age, stays)
                    add_to(ended, at + age, stays)
                count_from(laws, counts, law, part, 0, known.terms, ages)
                if outlasts > NEVER:
                    longer = start * math.exp(outlasts - whole)
                    ages = min(0 if law.endless else padded(laws.ages), T - t)
                    count(laws, counts, law, part + 1, min(ages, T - t - 1), longer)
                    put(aged, at + ages, get(aged, at + ages) + longer)
            in_tail[w] += get(aged, at)
            if in_tail[w] > 0.0 and t < T - 1:
                way = tail_rates(laws, law, w)[0] + get(known.after_leave, at)
                ends = in_tail[w] * share(way + get(known.emitted, at), get(known.after_tail, at))
                put(ended, at, get(ended, at) + ends)
                for part, age, number in (
                    (LASTS, D, -in_tail[w]),
                    (ENDS, D, ends),
                    (LASTS, D + 1, in_tail[w] - ends),
                ):
                    count(laws, counts, law, np.int64(part), age, number)
                in_tail[w] -= ends
            held = max(get(inside, w) + start, 0.0) if get(known.emitted, at) > NEVER else 0.0
            put(inside, w, held - get(ended, at))
            put(began, w, 0.0)
            if mode != NO_STATES:
                column = get(layout.row, begin + t) if mode == BY_ROW else begin + t
                out.occupancy[get(layout.state, w), column] += held


@kernel
def by_start(log_emission: Floats, layout: Layout, tables: Tables, mode: int, out: Sums) -> None:
    """Add the sequences of this route to `out`."""
    W, width = len(layout.state), longest(layout.ends) + LANES
    rows, terms, marks = np.empty((9, W, width)), np.empty(width), np.empty((W, 2), np.int64)
    logs = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    known = _Messages(*logs, rows[6], rows[7], rows[8], terms, marks)
    _add_sequences(
        log_emission, layout, tables, mode, out, known, (np.empty(W), np.empty(W), np.empty(W))
    )


@loop
def _add_sequences(
    log_emission: Floats,
    layout: Layout,
    tables: Tables,
    mode: int,
    out: Sums,
    known: _Messages,
    flows: tuple,
) -> None:
    W, (began, in_tail, inside) = len(layout.state), flows
    for n in range(len(layout.ends)):
        if out.route[n] != BY_START:
            continue
        taken, whole = _backward(log_emission, layout, tables, n, known), NEVER
        for w in range(W if taken > NEVER else 0):
            began[w] = tables.log_opening[layout.opening[n], w] + known.after_entry[w, 0]
            whole = log_add(whole, began[w])
        out.loglik[n] = taken + whole
        if whole == NEVER:
            continue
        for w in range(W):
            began[w], in_tail[w], inside[w] = share(began[w], whole), 0.0, 0.0
            out.counts.opening[layout.opening[n], w] += began[w]
            for t in range(span_of(layout.ends, n)[1] + LANES):
                known.ended[w, t] = known.aged[w, t] = 0.0
        _forward(layout, tables, n, known, flows, mode, out)
