"""The forward pass on the linear scale, in blocks of eight steps.

Each window keeps the mass that entered at each recent time, times the emissions since. At the
head of a block, one vector product per start gives its ends in all eight steps; inside the block
only the new starts are added; after it, masses are brought up to date, pruned and rescaled.

With `floor > 0` every tiny mass is rounded up, so the result bounds the likelihood from above.
With `floor = 0` underflow rounds down.
"""

import math
from typing import Any

from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.layout import Floats, Layout
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.pruning import Bounds
from bayeshsmm.engine.simd import LANES, larger, largest, load, splat, store, total
from bayeshsmm.engine.tables import AGE, LASTS, TAIL, Tables, group_at
from bayeshsmm.engine.workspace import Linear, Trace

#: Covers what underflow (1e-308) can lose once it is divided by the smallest scale.
FLOOR, _SMALLEST_SCALE = 1e-190, 1e-100
_MASS_FLOOR = 1e-90  # relative to `floor`
OPENING, IN_TAIL = 0, 1


@inline
def _ends_of_old_starts(law: Floats, trace: Trace, w: int, first: int, t0: int, at: int) -> Any:
    ring, law_of, mask = trace.ring, trace.law_of, len(trace.law_of) - 1
    even, odd = splat(0.0), splat(0.0)
    for chunk in range(first, t0, LANES):
        slot = chunk & mask
        for j in range(0, LANES, 2):
            even = even + ring[w, slot + j] * load(law, at + law_of[slot + j])
            odd = odd + ring[w, slot + j + 1] * load(law, at + law_of[slot + j + 1])
    return even + odd


@inline
def _jump(linear: Linear, tables: Tables, trace: Trace, g: int, now: int) -> None:
    """Turn the ends at step `now` into the starts at the next."""
    jump, entry, leave = linear.jump, trace.entry, trace.leave
    S, W, width = len(linear.weight), jump.shape[1], jump.shape[2]
    if linear.dense:
        for a in range(0, width, LANES):
            arriving = splat(0.0)
            for w in range(W):
                arriving = arriving + leave[now * W + w] * load(jump, (g * W + w) * width + a)
            store(entry, (now + 1) * S + a, arriving)
        return
    for i in range(S):
        entry[(now + 1) * S + i] = 0.0
    for w in range(W):
        for a in range(tables.log_jump.shape[2]):
            entry[(now + 1) * S + tables.successor[w] + a] += leave[now * W + w] * jump[g, w, a]


@inline
def _age_window(
    tables: Tables,
    linear: Linear,
    bounds: Bounds,
    trace: Trace,
    w: int,
    block: int,
    opening: int,
    g: int,
    slots: tuple[int, int],
    floor: float,
    negligible: float,
) -> tuple[float, float]:
    """Bring one window to the end of a block. Returns its largest mass and what floors added."""
    law, ring, mask, chunks = linear.law, trace.ring, len(trace.law_of) - 1, tables.chunks
    _, R, W, L = law.shape
    (here, after), t0, last = slots, block * LANES, chunks * LANES
    product = 1.0
    for i in range(LANES - 1, -1, -1):
        product *= trace.weight[w, i]
        ring[w, (t0 & mask) + i] *= product
    first = trace.oldest[here, w]
    first_stay, tail = trace.carried[here, w, OPENING], trace.carried[here, w, IN_TAIL]
    has_first_stay, has_tail = first_stay > 0.0, tail > 0.0
    first_stay *= product
    tail *= product * law[LASTS, g, w, L - TAIL + LANES]
    if block - first == chunks - 1:
        factor, slot = product if first < block else 1.0, first * LANES & mask
        at = (LASTS * R * W + w) * L + AGE + t0 + LANES
        for j in range(LANES):
            tail += ring[w, slot + j] * factor * law.flat[at + trace.law_of[slot + j]]
        has_tail, first = True, first + 1
    if has_first_stay and block == chunks - 1:
        tail += first_stay * law[LASTS, opening, w, AGE + last]
        has_tail, has_first_stay, first_stay = True, False, 0.0

    heaviest, best, raised = splat(0.0), splat(0.0), splat(0.0)
    lowest = floor * _MASS_FLOOR
    for chunk in range(first, block + 1):
        at = w * (mask + 1) + (chunk * LANES & mask)
        mass = load(ring, at) * (product if chunk < block else 1.0)
        # No ordinary stay starts at time 0: that one is the first stay.
        floors = splat(lowest) if chunk else lowest - lowest * load(trace.unit, LANES - 1)
        kept = larger(mass, floors)
        store(ring, at, kept)
        raised, heaviest = raised + (kept - mass), larger(heaviest, kept)
        bound = load(linear.at_least, (w + 1) * last - (block + 1 - chunk) * LANES)
        best = larger(best, kept * bound)
    threshold = negligible * largest(best)
    threshold = threshold if threshold > 1e-300 else 0.0
    while first <= block:
        bound = load(linear.at_most, (w + 1) * last - (block + 1 - first) * LANES)
        mass = load(ring, w * (mask + 1) + (first * LANES & mask))
        if largest(bound) > 0.0 and not largest(mass * bound) < threshold:
            break
        first += 1

    added = total(raised)
    if has_first_stay:
        factor = bounds.opening[opening - len(linear.jump), w] + bounds.at_most[w, t0 + LANES]
        ended = tables.log_law[LASTS, opening, w, AGE + t0 + LANES] == NEVER
        added += max(lowest - first_stay, 0.0)
        first_stay = max(first_stay, lowest)
        if ended or first_stay * math.exp(max(factor, -690.0)) < threshold:
            first_stay = 0.0
    if has_tail and trace.scalars[1, w] > 0.0:
        added += max(lowest - tail, 0.0)
        tail = max(tail, lowest)
        tail = 0.0 if tail * trace.scalars[1, w] < threshold else tail
    trace.oldest[after, w] = first
    trace.carried[after, w, OPENING], trace.carried[after, w, IN_TAIL] = first_stay, tail
    return max(largest(heaviest), first_stay, tail), added


@loop
def forward(
    layout: Layout,
    tables: Tables,
    linear: Linear,
    bounds: Bounds,
    trace: Trace,
    n: int,
    floor: float,
    negligible: float,
    filtered: Floats,
    running: Floats,
) -> tuple[float, bool]:
    """The log-likelihood of sequence `n` (NaN if out of range) and whether a floor was used.

    Unless they are empty, fills `filtered` [T, S] and `running` [T], the log-likelihood so far.
    """
    law, entry, leave, pending = linear.law, trace.entry, trace.leave, trace.pending
    row, group, state, ring, law_of = (
        layout.row,
        layout.group,
        layout.state,
        trace.ring,
        trace.law_of,
    )
    _, R, W, L = law.shape
    S, mask, markov = len(linear.weight), len(law_of) - 1, linear.markov
    begin = layout.ends[n - 1] if n else 0
    T, opening = layout.ends[n] - begin, len(linear.jump) + layout.opening[n]
    keep, filtering, staying = len(trace.inverse) > 1, len(filtered) > 0, trace.scalars[0]
    for w in range(W):
        trace.oldest[0, w], trace.carried[0, w, OPENING], trace.carried[0, w, IN_TAIL] = 0, 1, 0
        entry[state[w]] = law[LASTS, opening, w, AGE] if markov else 0.0
        if not markov:
            any_tail = bounds.at_most[w, tables.ages] > NEVER
            trace.scalars[1, w] = math.exp(max(bounds.tail[w], -690.0)) if any_tail else 0.0
    loglik, scales, added, smallest = 0.0, 1.0, 0.0, 1.0
    for block in range((T + LANES - 1) // LANES):
        t0 = block * LANES
        steps, here = min(LANES, T - t0), block if keep else 0
        final, g0 = t0 + steps == T, group_at(group, begin + t0)
        parts = 2 if filtering or final else 1
        if not markov:
            for part in range(parts):
                for w in range(W):
                    at = (part * R * W + w) * L
                    first = trace.oldest[here, w] * LANES
                    ends = _ends_of_old_starts(law, trace, w, first, t0, at + AGE + t0)
                    in_tail = load(law, at + g0 * W * L + L - TAIL)
                    ends = ends + trace.carried[here, w, IN_TAIL] * in_tail
                    if block < tables.chunks:
                        first_stay = load(law, at + opening * W * L + AGE + t0)
                        ends = ends + trace.carried[here, w, OPENING] * first_stay
                    store(pending, (part * W + w) * LANES, ends)
        peaks = 0.0
        for i in range(steps):
            t, now = t0 + i, here * LANES + i
            u, at = row[begin + t], group_at(group, begin + t) * W * L + AGE - i
            peaks += linear.peak[u]
            if markov:
                for w in range(W):
                    smallest = min(smallest, entry[now * S + w])
                    leave[now * W + w] = max(entry[now * S + w], floor) * linear.weight[w, u]
            else:
                law_of[t & mask] = at - AGE - t0
                lowest = floor if t else 0.0
                for w in range(W):
                    mass, weight = entry[now * S + state[w]], linear.weight[state[w], u]
                    smallest = min(smallest, mass + (floor - lowest))
                    mass = max(mass, lowest)
                    ring[w, t & mask], trace.weight[w, i] = mass, weight
                    leave[now * W + w] = (
                        pending[0, w, i] + mass * law.flat[at + w * L + i]
                    ) * weight
                    ends = load(pending, w * LANES) + mass * load(law, at + w * L)
                    store(pending, w * LANES, ends * weight)
                    if parts == 2:
                        lasts = load(pending, (W + w) * LANES) + mass * load(
                            law, at + (R * W + w) * L
                        )
                        store(pending, (W + w) * LANES, lasts * weight)
            if filtering or t == T - 1:
                alive = 0.0
                for w in range(W):
                    staying[w] = leave[now * W + w] if markov else pending[1, w, i]
                    alive += staying[w]
                if not alive > _SMALLEST_SCALE:
                    return math.nan, True
                if filtering:
                    running[begin + t] = loglik + peaks + math.log(scales * alive)
                    for j in range(S):
                        filtered[begin + t, j] = 0.0
                    for w in range(W):
                        filtered[begin + t, state[w]] += staying[w] / alive
                if t == T - 1:
                    trace.inverse[here] = 1.0 / alive
                    loglik += peaks + math.log(scales * alive)
                    return loglik, added > 0.0 or smallest < floor
            _jump(linear, tables, trace, group_at(group, begin + t + 1), now)

        after, arrived, scale = block + 1 if keep else 0, (here + 1) * LANES * S, 0.0
        for j in range(S):
            scale = max(scale, entry[arrived + j])
        if not markov:
            for w in range(W):
                heaviest, raised = _age_window(
                    tables,
                    linear,
                    bounds,
                    trace,
                    w,
                    block,
                    opening,
                    g0,
                    (here, after),
                    floor,
                    negligible,
                )
                scale, added = max(scale, heaviest), added + raised
        if not scale > _SMALLEST_SCALE:
            return math.nan, True
        inverse = trace.inverse[here] = 1.0 / scale
        loglik, scales = loglik + peaks, scales * scale
        if not _SMALLEST_SCALE < scales < 1 / _SMALLEST_SCALE:
            loglik, scales = loglik + math.log(scales), 1.0
        for j in range(S):
            entry[after * LANES * S + j] = entry[arrived + j] * inverse
        if not markov:
            for w in range(W):
                trace.carried[after, w, OPENING] *= inverse
                trace.carried[after, w, IN_TAIL] *= inverse
                for chunk in range(trace.oldest[after, w], block + 1):
                    at = w * (mask + 1) + (chunk * LANES & mask)
                    store(ring, at, load(ring, at) * inverse)
    return loglik, False
