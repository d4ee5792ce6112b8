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
from bayeshsmm.engine.simd import LANES, get, larger, largest, load, put, splat, store, total
from bayeshsmm.engine.tables import AGE, LASTS, TAIL, Tables, group_at
from bayeshsmm.engine.workspace import Linear, Trace

#: Covers what underflow (1e-308) can lose once it is divided by the smallest scale.
FLOOR, _SMALLEST_SCALE = 1e-190, 1e-100
_MASS_FLOOR = 1e-90  # relative to `floor`
OPENING, IN_TAIL = 0, 1
#: The part of `Trace.pending`, after those of a law, that holds the masses of this block's starts.
YOUNG = 2


@inline
def _ends_of_old_starts(law: Floats, trace: Trace, w: int, first: int, t0: int, at: int) -> Any:
    ring, law_of, mask = trace.ring, trace.law_of, len(trace.law_of) - 1
    even, odd = splat(0.0), splat(0.0)
    for chunk in range(first, t0, LANES):
        slot = chunk & mask
        mass = w * ring.shape[1] + slot
        for j in range(0, LANES, 2):
            even = even + get(ring, mass + j) * load(law, at + get(law_of, slot + j))
            odd = odd + get(ring, mass + j + 1) * load(law, at + get(law_of, slot + j + 1))
    return even + odd


@inline
def _jump(linear: Linear, tables: Tables, trace: Trace, g: int, now: int, into: int) -> None:
    """Turn the ends at step `now` into starts, which go to `entry` from position `into` on."""
    jump, entry, leave = linear.jump, trace.entry, trace.leave
    S, W, width = len(linear.weight), jump.shape[1], jump.shape[2]
    if linear.dense:
        for a in range(0, width, LANES):
            arriving = splat(0.0)
            for w in range(W):
                arriving = arriving + get(leave, now * W + w) * load(jump, (g * W + w) * width + a)
            store(entry, into + a, arriving)
        return
    for i in range(S):
        put(entry, into + i, 0.0)
    for w in range(W):
        for a in range(tables.log_jump.shape[2]):
            at = into + get(tables.successor, w) + a
            moved = get(leave, now * W + w) * get(jump, (g * W + w) * width + a)
            put(entry, at, get(entry, at) + moved)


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
    here, after = slots[0] * W + w, slots[1] * W + w
    t0, last, row = block * LANES, chunks * LANES, w * ring.shape[1]
    product = get(trace.scalars, 2 * trace.scalars.shape[1] + w)
    store(ring, row + (t0 & mask), load(trace.pending, (YOUNG * W + w) * LANES))
    first = get(trace.oldest, here)
    first_stay, tail = (
        get(trace.carried, 2 * here + OPENING),
        get(trace.carried, 2 * here + IN_TAIL),
    )
    has_first_stay, has_tail = first_stay > 0.0, tail > 0.0
    first_stay *= product
    tail *= product * get(law, ((LASTS * R + g) * W + w) * L + L - TAIL + LANES)
    if block - first == chunks - 1:
        factor, slot = product if first < block else 1.0, first * LANES & mask
        at = (LASTS * R * W + w) * L + AGE + t0 + LANES
        for j in range(slot, slot + LANES):
            tail += get(ring, row + j) * factor * get(law, at + get(trace.law_of, j))
        has_tail, first = True, first + 1
    if has_first_stay and block == chunks - 1:
        tail += first_stay * law[LASTS, opening, w, AGE + last]
        has_tail, has_first_stay, first_stay = True, False, 0.0

    heaviest, best, raised = splat(0.0), splat(0.0), splat(0.0)
    lowest, newest = floor * _MASS_FLOOR, (w + 1) * last - (block + 1) * LANES
    for chunk in range(first, block + 1):
        at = row + (chunk * LANES & mask)
        mass = load(ring, at) * (product if chunk < block else 1.0)
        # No ordinary stay starts at time 0: that one is the first stay.
        floors = splat(lowest) if chunk else lowest - lowest * load(trace.unit, LANES - 1)
        kept = larger(mass, floors)
        store(ring, at, kept)
        raised, heaviest = raised + (kept - mass), larger(heaviest, kept)
        best = larger(best, kept * load(linear.at_least, newest + chunk * LANES))
    threshold = negligible * largest(best)
    threshold = threshold if threshold > 1e-300 else 0.0
    while first <= block:
        bound = load(linear.at_most, newest + first * LANES)
        mass = load(ring, row + (first * LANES & mask))
        if not largest(mass * bound) < threshold and largest(bound) > 0.0:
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
    put(trace.oldest, after, first)
    put(trace.carried, 2 * after + OPENING, first_stay)
    put(trace.carried, 2 * after + IN_TAIL, tail)
    return max(largest(heaviest), first_stay, tail), added


@inline
def _open_block(
    linear: Linear,
    tables: Tables,
    trace: Trace,
    part: int,
    block: int,
    here: int,
    laws: tuple[int, int],
) -> None:
    """What the stays that began before a block add to each of its steps."""
    law, t0, (opening, g) = linear.law, block * LANES, laws
    _, R, W, L = law.shape
    for w in range(W):
        at, slot = (part * R * W + w) * L, here * W + w
        first = get(trace.oldest, slot) * LANES
        ends = _ends_of_old_starts(law, trace, w, first, t0, at + AGE + t0)
        ends = ends + get(trace.carried, 2 * slot + IN_TAIL) * load(law, at + g * W * L + L - TAIL)
        if block < tables.chunks:
            first_stay = load(law, at + opening * W * L + AGE + t0)
            ends = ends + get(trace.carried, 2 * slot + OPENING) * first_stay
        store(trace.pending, (part * W + w) * LANES, ends)
        store(trace.pending, (YOUNG * W + w) * LANES, splat(0.0))
        trace.scalars[2, w] = 1.0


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
    law, entry, leave, pending, ring = (
        linear.law,
        trace.entry,
        trace.leave,
        trace.pending,
        trace.ring,
    )
    group, state, weights = layout.group, layout.state, linear.weight
    (_, R, W, L), (S, U) = law.shape, weights.shape
    mask, markov = len(trace.law_of) - 1, linear.markov
    begin = layout.ends[n - 1] if n else 0
    T, opening = layout.ends[n] - begin, len(linear.jump) + layout.opening[n]
    keep, filtering = len(trace.inverse) > 1, len(filtered) > 0
    stride = LANES * S if len(entry) > (LANES + 1) * S + LANES else 0
    staying, product = trace.scalars[0], trace.scalars[2]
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
        parts, g0 = 2 if filtering or t0 + steps == T else 1, group_at(group, begin + t0)
        for part in range(0 if markov else parts):
            _open_block(linear, tables, trace, part, block, here, (opening, g0))
        peaks = 0.0
        for i in range(steps):
            t, now, entered = t0 + i, here * LANES + i, here * stride + i * S
            u, at = get(layout.row, begin + t), group_at(group, begin + t) * W * L + AGE - i
            peaks += get(linear.peak, u)
            if markov:
                for w in range(W):
                    mass = get(entry, entered + w)
                    smallest = mass if mass < smallest else smallest
                    put(leave, now * W + w, (mass + floor) * get(weights, w * U + u))
            else:
                put(trace.law_of, t & mask, at - AGE - t0)
                lowest, newest = floor if t else 0.0, load(trace.unit, LANES - 1 - i)
                for w in range(W):
                    j, lanes = get(state, w), w * LANES
                    mass, weight = get(entry, entered + j), get(weights, j * U + u)
                    smallest = mass if mass < smallest and t else smallest
                    mass += lowest
                    ended = get(pending, lanes + i) + mass * get(law, at + w * L + i)
                    put(leave, now * W + w, ended * weight)
                    put(product, w, get(product, w) * weight)
                    store(
                        pending,
                        lanes,
                        (load(pending, lanes) + mass * load(law, at + w * L)) * weight,
                    )
                    young = YOUNG * W * LANES + lanes
                    store(pending, young, (load(pending, young) + mass * newest) * weight)
                    if parts == 2:
                        lasts = load(pending, W * LANES + lanes) + mass * load(
                            law, at + (R * W + w) * L
                        )
                        store(pending, W * LANES + lanes, lasts * weight)
            if filtering or t == T - 1:
                alive = 0.0
                for w in range(W):
                    staying[w] = leave[now * W + w] if markov else pending[LASTS, w, i]
                    alive += staying[w]
                if not alive > _SMALLEST_SCALE:
                    return math.nan, True
                if filtering:
                    running[begin + t] = loglik + peaks + math.log(scales * alive)
                    for j in range(S):
                        filtered[begin + t, j] = 0.0
                    for w in range(W):
                        filtered[begin + t, state[w]] += staying[w]
                    for j in range(S):
                        filtered[begin + t, j] = min(filtered[begin + t, j] / alive, 1.0)
                if t == T - 1:
                    trace.inverse[here] = 1.0 / alive
                    loglik += peaks + math.log(scales * alive)
                    return loglik, added > 0.0 or smallest < 1e17 * floor
            _jump(linear, tables, trace, group_at(group, begin + t + 1), now, entered + S)

        after, arrived, scale = block + 1 if keep else 0, here * stride + LANES * S, 0.0
        for j in range(S):
            scale = max(scale, get(entry, arrived + j))
        for w in range(0 if markov else W):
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
            put(entry, after * stride + j, get(entry, arrived + j) * inverse)
        for w in range(0 if markov else W):
            for at in range(2 * (after * W + w), 2 * (after * W + w + 1)):
                put(trace.carried, at, get(trace.carried, at) * inverse)
            for chunk in range(get(trace.oldest, after * W + w), block + 1):
                at = w * ring.shape[1] + (chunk * LANES & mask)
                store(ring, at, load(ring, at) * inverse)
    return loglik, False
