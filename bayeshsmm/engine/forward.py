"""The forward pass on the linear scale, in blocks of eight steps.

Each window keeps the mass that entered at each recent time, times the emissions since. At the
head of a block, one vector product per start gives its ends in all eight steps; inside the block
only the new starts are added; after it, masses are brought up to date, pruned and rescaled.

With `floor > 0` every tiny mass is rounded up, so the result bounds the likelihood from above.
With `floor = 0` underflow rounds down.
"""

import math
from typing import Any, NamedTuple

from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.simd import LANES, get, larger, largest, load, put, splat, store, total
from bayeshsmm.engine.tables import AGE, LASTS, TAIL, Tables, group_at, row_of
from bayeshsmm.engine.workspace import EMITTED, OCCUPIED, TAIL_BOUND, Linear, Trace, Workspace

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


class _Block(NamedTuple):
    """The eight steps in hand."""

    number: int
    group: int  #: that of its first step
    opening: int  #: the law of the sequence's first stay
    here: int  #: its row in `Trace.oldest` and `Trace.carried`
    after: int  #: that of the next block


@inline
def _starts_of(trace: Trace, w: int, block: int) -> int:
    """Where in the ring a window keeps the masses of a block's eight starts."""
    return w * trace.ring.shape[1] + (block * LANES & (len(trace.law_of) - 1))


@inline
def _cell(trace: Trace, row: int, w: int) -> int:
    """The flat position of a window in `Trace.oldest`, and half that in `Trace.carried`."""
    return row * trace.oldest.shape[1] + w


@inline
def _open_block(law: Floats, tables: Tables, trace: Trace, part: int, block: _Block) -> None:
    """What the stays that began before a block add to each of its steps."""
    (_, _, W, L), t0 = law.shape, block.number * LANES
    for w in range(W):
        cell = _cell(trace, block.here, w)
        first = get(trace.oldest, cell) * LANES
        ends = _ends_of_old_starts(law, trace, w, first, t0, row_of(law, part, 0, w) + AGE + t0)
        in_tail = load(law, row_of(law, part, block.group, w) + L - TAIL)
        ends = ends + get(trace.carried, 2 * cell + IN_TAIL) * in_tail
        if block.number < tables.chunks:
            first_stay = load(law, row_of(law, part, block.opening, w) + AGE + t0)
            ends = ends + get(trace.carried, 2 * cell + OPENING) * first_stay
        store(trace.pending, (part * W + w) * LANES, ends)
        store(trace.pending, (YOUNG * W + w) * LANES, splat(0.0))
        trace.by_window[EMITTED, w] = 1.0


@inline
def _retired(law: Floats, trace: Trace, w: int, first: int, block: _Block) -> float:
    """The mass with which the starts of the block `first` reach the tail at the end of this one."""
    at, mass = row_of(law, LASTS, 0, w) + AGE + (block.number + 1) * LANES, 0.0
    slot = first * LANES & (len(trace.law_of) - 1)
    for j in range(LANES):
        lasting = get(law, at + get(trace.law_of, slot + j))
        mass += get(trace.ring, _starts_of(trace, w, first) + j) * lasting
    return mass


@inline
def _emit_and_prune(
    linear: Linear, trace: Trace, w: int, first: int, block: int, lowest: float, negligible: float
) -> tuple[int, float, float, float]:
    """Apply a block's emissions to the starts before it, and drop those that no longer matter.

    Returns the first block left, the threshold, the largest mass and what the floor added.
    """
    heaviest, best, raised = splat(0.0), splat(0.0), splat(0.0)
    emitted = trace.by_window[EMITTED, w]
    newest = (w + 1) * linear.at_most.shape[1] - (block + 1) * LANES
    for chunk in range(first, block + 1):
        at = _starts_of(trace, w, chunk)
        mass = load(trace.ring, at) * (emitted if chunk < block else 1.0)
        # No ordinary stay starts at time 0: that one is the first stay.
        floors = splat(lowest) if chunk else lowest - lowest * load(trace.unit, LANES - 1)
        kept = larger(mass, floors)
        store(trace.ring, at, kept)
        raised, heaviest = raised + (kept - mass), larger(heaviest, kept)
        best = larger(best, kept * load(linear.at_least, newest + chunk * LANES))
    threshold = negligible * largest(best)
    threshold = threshold if threshold > 1e-300 else 0.0
    while first <= block:
        bound = load(linear.at_most, newest + first * LANES)
        mass = load(trace.ring, _starts_of(trace, w, first))
        if not largest(mass * bound) < threshold and largest(bound) > 0.0:
            break
        first += 1
    return first, threshold, largest(heaviest), total(raised)


@inline
def _close_block(
    work: Workspace, w: int, block: _Block, lowest: float, negligible: float
) -> tuple[float, float]:
    """Bring one window to the end of a block. Returns its largest mass and what floors added."""
    _, tables, bounds, linear, trace = work
    law, (_, _, W, L), number = linear.law, linear.law.shape, block.number
    here, after, age = _cell(trace, block.here, w), _cell(trace, block.after, w), number + 1
    emitted, tail_bound = trace.by_window[EMITTED, w], trace.by_window[TAIL_BOUND, w]
    store(trace.ring, _starts_of(trace, w, number), load(trace.pending, (YOUNG * W + w) * LANES))
    first, first_stay = get(trace.oldest, here), get(trace.carried, 2 * here + OPENING)
    tail = get(trace.carried, 2 * here + IN_TAIL)
    has_first_stay, has_tail = first_stay > 0.0, tail > 0.0
    first_stay *= emitted
    tail *= emitted * get(law, row_of(law, LASTS, block.group, w) + L - TAIL + LANES)
    if age - first == tables.chunks:
        tail += _retired(law, trace, w, first, block) * (emitted if first < number else 1.0)
        has_tail, first = True, first + 1
    if has_first_stay and age == tables.chunks:
        tail += first_stay * law[LASTS, block.opening, w, AGE + age * LANES]
        has_tail, has_first_stay, first_stay = True, False, 0.0

    first, threshold, heaviest, added = _emit_and_prune(
        linear, trace, w, first, number, lowest, negligible
    )
    if has_first_stay:
        bound = bounds.opening[block.opening - len(linear.jump), w] + bounds.at_most[w, age * LANES]
        ended = tables.log_law[LASTS, block.opening, w, AGE + age * LANES] == NEVER
        added, first_stay = added + max(lowest - first_stay, 0.0), max(first_stay, lowest)
        if ended or first_stay * math.exp(max(bound, -690.0)) < threshold:
            first_stay = 0.0
    if has_tail and tail_bound > 0.0:
        added, tail = added + max(lowest - tail, 0.0), max(tail, lowest)
        tail = 0.0 if tail * tail_bound < threshold else tail
    put(trace.oldest, after, first)
    put(trace.carried, 2 * after + OPENING, first_stay)
    put(trace.carried, 2 * after + IN_TAIL, tail)
    return max(heaviest, first_stay, tail), added


@inline
def _join(trace: Trace, at: int, mass: float, share: Any, weight: float) -> None:
    """Add a new start to one vector of `Trace.pending`, and apply the step's emission."""
    store(trace.pending, at, (load(trace.pending, at) + mass * share) * weight)


@loop
def forward(
    work: Workspace, n: int, floor: float, negligible: float, filtered: Floats, running: Floats
) -> tuple[float, bool]:
    """The log-likelihood of sequence `n` (NaN if out of range) and whether a floor was used.

    Unless they are empty, fills `filtered` [T, S] and `running` [T], the log-likelihood so far.
    """
    layout, tables, bounds, linear, trace = work
    law, entry, leave, pending = linear.law, trace.entry, trace.leave, trace.pending
    group, state, weights = layout.group, layout.state, linear.weight
    (_, _, W, L), (S, U) = law.shape, weights.shape
    mask, markov = len(trace.law_of) - 1, linear.markov
    begin = layout.ends[n - 1] if n else 0
    T, opening = layout.ends[n] - begin, len(linear.jump) + layout.opening[n]
    keep, filtering = len(trace.inverse) > 1, len(filtered) > 0
    stride = LANES * S if len(entry) > (LANES + 1) * S + LANES else 0
    staying, product = trace.by_window[OCCUPIED], trace.by_window[EMITTED]
    for w in range(W):
        trace.oldest[0, w], trace.carried[0, w, OPENING], trace.carried[0, w, IN_TAIL] = 0, 1, 0
        entry[state[w]] = law[LASTS, opening, w, AGE] if markov else 0.0
        if not markov:
            any_tail = bounds.at_most[w, tables.ages] > NEVER
            trace.by_window[TAIL_BOUND, w] = (
                math.exp(max(bounds.tail[w], -690.0)) if any_tail else 0.0
            )
    loglik, scales, added, smallest = 0.0, 1.0, 0.0, 1.0
    for number in range((T + LANES - 1) // LANES):
        t0, here, after = number * LANES, number if keep else 0, number + 1 if keep else 0
        block = _Block(number, group_at(group, begin + t0), opening, here, after)
        steps = min(LANES, T - t0)
        parts = 2 if filtering or t0 + steps == T else 1
        for part in range(0 if markov else parts):
            _open_block(law, tables, trace, part, block)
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
                    _join(trace, lanes, mass, load(law, at + w * L), weight)
                    _join(trace, YOUNG * W * LANES + lanes, mass, newest, weight)
                    if parts == 2:
                        lasts = load(law, at + row_of(law, LASTS, 0, w))
                        _join(trace, LASTS * W * LANES + lanes, mass, lasts, weight)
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

        arrived, scale = here * stride + LANES * S, 0.0
        for j in range(S):
            scale = max(scale, get(entry, arrived + j))
        for w in range(0 if markov else W):
            heaviest, raised = _close_block(work, w, block, floor * _MASS_FLOOR, negligible)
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
            for chunk in range(get(trace.oldest, after * W + w), number + 1):
                at = _starts_of(trace, w, chunk)
                store(trace.ring, at, load(trace.ring, at) * inverse)
    return loglik, False
