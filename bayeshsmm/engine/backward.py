"""The backward pass on the linear scale: the derivative of `forward`, with no floors.

Each window keeps, for each coming time, the probability of the rest of the data if a stay ends
then, times the emissions until then. Underflow here rounds down, so this pass returns 1 only if
it did not matter in either direction.
"""

import math
from typing import Any

from bayeshsmm.engine.forward import IN_TAIL, OPENING
from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.simd import LANES, get, lane, load, put, splat, store, total
from bayeshsmm.engine.tables import AGE, ENDS, LASTS, TAIL, Counts, Tables, group_at, row_of
from bayeshsmm.engine.workspace import (
    AFTER_ENTRY,
    AFTER_LEAVE,
    AFTER_OPENING,
    AFTER_TAIL,
    EMITTED,
    OCCUPIED,
    Linear,
    Trace,
    Workspace,
)

#: State probabilities are summed by distinct observation, or kept by time. BY_SUMS keeps them by
#: time and finds them without subtraction, which is slower but accurate however small they are.
BY_ROW, BY_TIME, BY_SUMS = 0, 1, 2
# `Trace.pending` holds, for the steps of a block: what follows each end, what follows each start
# whose stay outlasts the block, and each start's mass at the end of the block.
_LATER, _SHARE = 1, 2


@loop
def _spread(
    occupancy: Floats, i: int, t0: int, span: tuple[int, int], ends: Any, later: float
) -> float:
    """Add stays that end in the block at `t0`, or `later`, to the steps of `span` in them."""
    for t in range(min(t0 + LANES, span[1]) - 1, max(t0, span[0]) - 1, -1):
        later += lane(ends, t - t0)
        occupancy[i, t] += later
    return later


@inline
def _jump_back(
    linear: Linear, tables: Tables, trace: Trace, g: int, t: int, on_jump: Floats
) -> None:
    """From what follows a start at t + 1 to what follows an end at t."""
    jump_back = linear.jump_back
    after_entry, after_leave = trace.by_window[AFTER_ENTRY], trace.by_window[AFTER_LEAVE]
    W, A, width = linear.jump.shape[1], jump_back.shape[1], jump_back.shape[2]
    if linear.dense:
        for w in range(0, width, LANES):
            following, leaving = splat(0.0), load(trace.leave, t * W + w)
            for a in range(A):
                at, rest = (g * A + a) * width + w, get(after_entry, a)
                following = following + rest * load(jump_back, at)
                store(on_jump, at, load(on_jump, at) + rest * leaving)
            store(after_leave, w, following)
        return
    for w in range(W):
        following = 0.0
        for a in range(A):
            at, rest = (g * A + a) * width + w, get(after_entry, get(tables.successor, w) + a)
            following += rest * get(jump_back, at)
            put(on_jump, at, get(on_jump, at) + rest * get(trace.leave, t * W + w))
        put(after_leave, w, following)


@loop
def backward_markov(work: Workspace, n: int, mode: int, occupancy: Floats, slopes: Counts) -> float:
    """`backward` when every stay lasts one step."""
    layout, tables, _, linear, trace = work
    on_law, on_jump = slopes
    S, U = linear.weight.shape
    after_entry, after_leave = trace.by_window[AFTER_ENTRY], trace.by_window[AFTER_LEAVE]
    begin = layout.ends[n - 1] if n else 0
    T, opening = layout.ends[n] - begin, len(linear.jump) + layout.opening[n]
    for t in range(T - 1, -1, -1):
        if t == T - 1:
            for i in range(S):
                after_leave[i] = trace.inverse[t // LANES]
        else:
            if t & (LANES - 1) == LANES - 1:
                for i in range(S):
                    after_entry[i] *= trace.inverse[t // LANES]
            _jump_back(linear, tables, trace, group_at(layout.group, begin + t + 1), t, on_jump)
        u = get(layout.row, begin + t)
        column = u if mode == BY_ROW else begin + t
        for i in range(S):
            rest = get(after_leave, i) * get(linear.weight, i * U + u)
            at = i * occupancy.shape[1] + column
            put(after_entry, i, rest)
            put(
                occupancy,
                at,
                get(occupancy, at) + get(after_leave, i) * get(trace.leave, t * S + i),
            )
    agreement = 0.0
    for i in range(S):
        on_law[LASTS, opening, i, AGE] += after_entry[i]
        agreement += after_entry[i] * linear.law[LASTS, opening, i, AGE]
    return agreement


@inline
def _exit_age(chunks: int, block: int, far: int, T: int) -> int:
    """The age at which a stay from the head of `block` is cut off or enters the tail, or -1."""
    if far == (T - 1) // LANES:
        return T - 1 - block * LANES
    return chunks * LANES if far - block == chunks - 1 else -1


@inline
def _later_ends(law: Floats, trace: Trace, w: int, block: int, steps: int, age: int) -> None:
    """For each start in a block, what follows it if the stay outlasts the block."""
    (_, R, W, L), ring, mask, far = law.shape, trace.ring, len(trace.law_of) - 1, trace.reach[w]
    leaving, row = trace.exits[w, far & (mask // LANES)], w * ring.shape[1]
    for i in range(0, steps, 2):
        one, two = get(trace.law_of, i) + w * L, get(trace.law_of, i + 1) + w * L
        first, second = splat(0.0), splat(0.0)
        for ahead in range(LANES, (far + 1 - block) * LANES, LANES):
            ends = load(ring, row + ((block * LANES + ahead) & mask))
            first = first + ends * load(law, one + ahead)
            second = second + ends * load(law, two + ahead)
        for j, at, ends in ((i, one, first), (i + 1, two, second)):
            beyond = leaving * get(law, R * W * L + at + age) if age >= 0 else 0.0
            put(trace.pending, (_LATER * W + w) * LANES + j, total(ends) + beyond)


@inline
def _count_later_ends(
    on_law: Floats, trace: Trace, w: int, block: int, steps: int, age: int, alike: bool
) -> None:
    """Add the stays of `_later_ends` to the derivatives. If `alike`, all have one law."""
    (_, R, W, L), ring, mask, far = on_law.shape, trace.ring, len(trace.law_of) - 1, trace.reach[w]
    shares, row = (_SHARE * W + w) * LANES, w * ring.shape[1]
    if age >= 0:
        for i in range(steps):
            at = (R * W + w) * L + get(trace.law_of, i) + age
            leaving = trace.exits[w, far & (mask // LANES)]
            put(on_law, at, get(on_law, at) + get(trace.pending, shares + i) * leaving)
    if far == block:
        return
    # Reading the ring from each start on lines all eight up by age. Zeros close it at both ends.
    store(ring, row + (block * LANES & mask), splat(0.0))
    store(ring, row + ((far + 1) * LANES & mask), splat(0.0))
    store(ring, row + mask + 1, load(ring, row))
    for ahead in range(0, (far + 1 - block) * LANES, LANES):
        slot = row + ((block * LANES + ahead) & mask)
        if alike:
            even, odd, at = splat(0.0), splat(0.0), get(trace.law_of, 0) + w * L + ahead
            for i in range(0, LANES, 2):
                even = even + get(trace.pending, shares + i) * load(ring, slot + i)
                odd = odd + get(trace.pending, shares + i + 1) * load(ring, slot + i + 1)
            store(on_law, at, load(on_law, at) + even + odd)
        else:
            for i in range(LANES):
                at = get(trace.law_of, i) + i + w * L + ahead
                store(
                    on_law,
                    at,
                    load(on_law, at) + get(trace.pending, shares + i) * load(ring, slot + i),
                )


@inline
def _spread_start(
    law: Floats,
    trace: Trace,
    w: int,
    block: int,
    i: int,
    age: int,
    mass: float,
    place: tuple[int, int, int],
    occupancy: Floats,
) -> None:
    """Add the stays that start at step `i` of a block to the steps that they cover."""
    (_, R, W, L), mask, far, (j, begin, T) = law.shape, len(trace.law_of) - 1, trace.reach[w], place
    at, share = get(trace.law_of, i) + w * L, trace.pending[_SHARE, w, i]
    span, later = (begin + block * LANES + i, begin + T), 0.0
    if age >= 0:
        later = share * trace.exits[w, far & (mask // LANES)] * get(law, R * W * L + at + age)
    for chunk in range(far, block - 1, -1):
        if chunk > block:
            ends = share * load(trace.ring, w * trace.ring.shape[1] + (chunk * LANES & mask))
        else:
            ends = mass * load(trace.pending, w * LANES)
        ends = ends * load(law, at + (chunk - block) * LANES)
        later = _spread(occupancy, j, begin + chunk * LANES, span, ends, later)


@loop
def backward(work: Workspace, n: int, mode: int, occupancy: Floats, slopes: Counts) -> float:
    """Add sequence `n` to `occupancy` and to the derivatives in `law` and `jump_back`.

    Returns the ratio of this pass's likelihood to that of the forward pass.
    """
    layout, tables, _, linear, trace = work
    on_law, on_jump = slopes
    law, ring, pending = linear.law, trace.ring, trace.pending
    exits, reach = trace.exits, trace.reach
    (_, R, W, L), (S, U) = law.shape, linear.weight.shape
    mask, chunks, state, group = len(trace.law_of) - 1, tables.chunks, layout.state, layout.group
    begin = layout.ends[n - 1] if n else 0
    T, opening = layout.ends[n] - begin, len(linear.jump) + layout.opening[n]
    last, blocks = (T - 1) // LANES, exits.shape[1] - 1
    occupied, product = trace.by_window[OCCUPIED], trace.by_window[EMITTED]
    after_entry, after_leave = trace.by_window[AFTER_ENTRY], trace.by_window[AFTER_LEAVE]
    after_opening, after_tail = trace.by_window[AFTER_OPENING], trace.by_window[AFTER_TAIL]
    for w in range(W):
        occupied[w] *= trace.inverse[last]
        reach[w], after_leave[w] = last, 0.0
        after_opening[w] = after_tail[w] = trace.inverse[last]
    drift = 0.0
    for block in range(last, -1, -1):
        t0 = block * LANES
        steps, g, alike = min(LANES, T - t0), group_at(group, begin + t0), True
        for i in range(LANES):
            own = group_at(group, begin + min(t0 + i, T - 1))
            put(trace.law_of, i, own * W * L + AGE - i)
            alike &= own == g
        for w in range(W):
            while get(trace.oldest, get(reach, w) * W + w) > block:
                reach[w] -= 1
            # What follows a stay that is cut off by the end, or enters the tail, after this block.
            exits[w, block & blocks], product[w] = after_tail[w], 1.0
            store(pending, w * LANES, splat(0.0))
            _later_ends(law, trace, w, block, steps, _exit_age(chunks, block, reach[w], T))
        for t in range(t0 + steps - 1, t0 - 1, -1):
            i, u = t - t0, get(layout.row, begin + t)
            if t < T - 1:
                _jump_back(linear, tables, trace, group_at(group, begin + t + 1), t, on_jump)
            column, here = u if mode == BY_ROW else begin + t, load(trace.unit, LANES - 1 - i)
            previous, entering = -1, 0.0
            for w in range(W):
                j, at, leaving = get(state, w), get(trace.law_of, i) + w * L, get(after_leave, w)
                weight, mass = get(linear.weight, j * U + u), get(trace.entry, t * S + j)
                near, through = load(pending, w * LANES), get(product, w) * weight
                # All but the stay of one step is known before `leaving` is, so it need not wait.
                longer = total(near * load(law, at)) * weight
                longer += through * get(pending, (_LATER * W + w) * LANES + i)
                following = longer + leaving * (weight * get(law, at + i))
                entering, previous = following + entering if j == previous else following, j
                put(after_entry, j, entering)
                near = (near + leaving * here) * weight
                store(pending, w * LANES, near)
                store(on_law, at, load(on_law, at) + mass * near)
                put(product, w, through)
                put(pending, (_SHARE * W + w) * LANES + i, mass * through)
                if mode == BY_SUMS:
                    age = _exit_age(chunks, block, reach[w], T)
                    _spread_start(law, trace, w, block, i, age, mass, (j, begin, T), occupancy)
                else:
                    inside = get(occupied, w) + get(trace.leave, t * W + w) * leaving
                    inside, at = inside if weight > 0.0 else 0.0, j * occupancy.shape[1] + column
                    put(occupancy, at, get(occupancy, at) + (inside if inside > 0.0 else 0.0))
                    put(occupied, w, inside - mass * following)

        inverse = trace.inverse[block - 1] if block else 1.0
        for w in range(W):
            _count_later_ends(
                on_law, trace, w, block, steps, _exit_age(chunks, block, reach[w], T), alike
            )
            near, drift = load(pending, w * LANES), drift + occupied[w]
            for kind in (OPENING, IN_TAIL):
                mass, following = get(trace.carried, 2 * (block * W + w) + kind), 0.0
                if mass > 0.0:
                    if kind == OPENING:
                        at = row_of(law, ENDS, opening, w) + AGE + t0
                    else:
                        at = row_of(law, ENDS, g, w) + L - TAIL
                    if kind == OPENING and block < min(last, chunks - 1):
                        beyond = product[w] * after_opening[w]
                    else:
                        age = R * W * L + at + (T - 1 - t0 if block == last else LANES)
                        put(on_law, age, get(on_law, age) + mass * product[w] * after_tail[w])
                        beyond = product[w] * after_tail[w] * get(law, age)
                    store(on_law, at, load(on_law, at) + mass * near)
                    ends = near * load(law, at)
                    following = total(ends) + beyond
                    if mode == BY_SUMS:
                        span = (begin + t0, begin + T)
                        _spread(occupancy, state[w], begin + t0, span, ends * mass, mass * beyond)
                put(after_opening if kind == OPENING else after_tail, w, following * inverse)
            row, factor = w * ring.shape[1], product[w] * inverse
            store(ring, row + (t0 & mask), near * inverse)
            exits[w, block & blocks] *= factor
            for chunk in range(block + 1, get(reach, w) + 1):
                at, leaving = row + (chunk * LANES & mask), w * (blocks + 1) + (chunk & blocks)
                store(ring, at, load(ring, at) * factor)
                put(exits, leaving, get(exits, leaving) * factor)
        for j in range(S):
            put(after_entry, j, get(after_entry, j) * inverse)
    agreement = 0.0
    for w in range(W):
        agreement += after_opening[w]
    return agreement if math.isfinite(drift) else math.nan
