"""The backward pass on the linear scale: the derivative of `forward`, with no floors.

Each window keeps, for each coming time, the probability of the rest of the data if a stay ends
then, times the emissions until then. Underflow here rounds down, so this pass returns 1 only if
it did not matter in either direction.
"""

import math
from typing import Any

from bayeshsmm.engine.forward import IN_TAIL, OPENING
from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.layout import Floats, Layout
from bayeshsmm.engine.simd import LANES, lane, load, splat, store, total
from bayeshsmm.engine.tables import AGE, ENDS, LASTS, TAIL, Tables, group_at
from bayeshsmm.engine.workspace import Linear, Trace

#: State probabilities are summed by distinct observation, or kept by time. BY_SUMS keeps them by
#: time and finds them without subtraction, which is slower but accurate however small they are.
BY_ROW, BY_TIME, BY_SUMS = 0, 1, 2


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
    jump_back, after_entry, after_leave = linear.jump_back, trace.scalars[1], trace.scalars[2]
    W, A, width = linear.jump.shape[1], jump_back.shape[1], jump_back.shape[2]
    if linear.dense:
        for w in range(0, width, LANES):
            following, leaving = splat(0.0), load(trace.leave, t * W + w)
            for a in range(A):
                at = (g * A + a) * width + w
                following = following + after_entry[a] * load(jump_back, at)
                store(on_jump, at, load(on_jump, at) + after_entry[a] * leaving)
            store(after_leave, w, following)
        return
    for w in range(W):
        after_leave[w] = 0.0
        for a in range(A):
            after_leave[w] += jump_back[g, a, w] * after_entry[tables.successor[w] + a]
            on_jump[g, a, w] += trace.leave[t * W + w] * after_entry[tables.successor[w] + a]


@loop
def backward_markov(
    layout: Layout,
    tables: Tables,
    linear: Linear,
    trace: Trace,
    n: int,
    mode: int,
    occupancy: Floats,
    on_law: Floats,
    on_jump: Floats,
) -> float:
    """`backward` when every stay lasts one step."""
    S, after_entry, after_leave = len(linear.weight), trace.scalars[1], trace.scalars[2]
    begin = layout.ends[n - 1] if n else 0
    T, opening = layout.ends[n] - begin, len(linear.jump) + layout.opening[n]
    for t in range(T - 1, -1, -1):
        if t == T - 1:
            for i in range(S):
                after_leave[i] = trace.inverse[t // LANES]
        else:
            if t % LANES == LANES - 1:
                for i in range(S):
                    after_entry[i] *= trace.inverse[t // LANES]
            _jump_back(linear, tables, trace, group_at(layout.group, begin + t + 1), t, on_jump)
        u = layout.row[begin + t]
        column = u if mode == BY_ROW else begin + t
        for i in range(S):
            after_entry[i] = after_leave[i] * linear.weight[i, u]
            occupancy[i, column] += after_entry[i] * trace.entry[t * S + i]
    agreement = 0.0
    for i in range(S):
        on_law[LASTS, opening, i, AGE] += after_entry[i]
        agreement += after_entry[i] * trace.entry[i]
    return agreement


@loop
def backward(
    layout: Layout,
    tables: Tables,
    linear: Linear,
    trace: Trace,
    n: int,
    mode: int,
    occupancy: Floats,
    on_law: Floats,
    on_jump: Floats,
) -> float:
    """Add sequence `n` to `occupancy` and to the derivatives in `law` and `jump_back`.

    Returns the ratio of this pass's likelihood to that of the forward pass.
    """
    law, ring, young, exits, reach = linear.law, trace.ring, trace.pending, trace.exits, trace.reach
    _, R, W, L = law.shape
    S, mask, chunks, state = len(linear.weight), len(trace.law_of) - 1, tables.chunks, layout.state
    begin = layout.ends[n - 1] if n else 0
    T, opening = layout.ends[n] - begin, len(linear.jump) + layout.opening[n]
    last, blocks, to_lasts = (T - 1) // LANES, exits.shape[1] - 1, R * W * L
    occupied, after_entry, after_leave = trace.scalars[0], trace.scalars[1], trace.scalars[2]
    product, after_opening, after_tail = trace.scalars[3], trace.scalars[4], trace.scalars[5]
    for w in range(W):
        occupied[w] *= trace.inverse[last]
        reach[w], after_leave[w] = last, 0.0
        after_opening[w] = after_tail[w] = trace.inverse[last]
    drift = 0.0
    for block in range(last, -1, -1):
        t0 = block * LANES
        for w in range(W):
            while trace.oldest[reach[w], w] > block:
                reach[w] -= 1
            # What follows a stay that is cut off by the end, or enters the tail, after this block.
            exits[w, block & blocks], product[w] = after_tail[w], 1.0
            store(young, w * LANES, splat(0.0))
        for t in range(min(t0 + LANES, T) - 1, t0 - 1, -1):
            i, u, g = t - t0, layout.row[begin + t], group_at(layout.group, begin + t)
            if t < T - 1:
                _jump_back(linear, tables, trace, group_at(layout.group, begin + t + 1), t, on_jump)
            for j in range(S):
                after_entry[j] = 0.0
            column, here = u if mode == BY_ROW else begin + t, load(trace.unit, LANES - 1 - i)
            for w in range(W):
                j, far = state[w], reach[w]
                weight, mass = linear.weight[j, u], trace.entry[t * S + j]
                near = (load(young, w * LANES) + after_leave[w] * here) * weight
                store(young, w * LANES, near)
                product[w] *= weight
                at, share, older = (g * W + w) * L + AGE - i, mass * product[w], splat(0.0)
                store(on_law, at, load(on_law, at) + mass * near)
                for chunk in range(block + 1, far + 1):
                    age = at + (chunk - block) * LANES
                    ends = load(ring, w * (mask + 1) + (chunk * LANES & mask))
                    older = older + ends * load(law, age)
                    store(on_law, age, load(on_law, age) + share * ends)
                following, beyond = total(near * load(law, at) + product[w] * older), 0.0
                if far == last or far - block == chunks - 1:
                    age = to_lasts + at + (T - 1 - t0 if far == last else chunks * LANES)
                    on_law.flat[age] += share * exits[w, far & blocks]
                    beyond = product[w] * exits[w, far & blocks] * law.flat[age]
                following += beyond
                after_entry[j] += following
                if mode == BY_SUMS:
                    span, later = (begin + t, begin + T), mass * beyond
                    for chunk in range(far, block - 1, -1):
                        ends = load(ring, w * (mask + 1) + (chunk * LANES & mask)) * product[w]
                        ends = (ends if chunk > block else near) * load(
                            law, at + (chunk - block) * LANES
                        )
                        later = _spread(
                            occupancy, j, begin + chunk * LANES, span, ends * mass, later
                        )
                else:
                    inside = occupied[w] + trace.leave[t * W + w] * after_leave[w]
                    inside = inside if weight > 0.0 else 0.0
                    occupancy[j, column] += max(inside, 0.0)
                    occupied[w] = inside - mass * following
                    drift += occupied[w]

        inverse = trace.inverse[block - 1] if block else 1.0
        g = group_at(layout.group, begin + t0)
        for w in range(W):
            near = load(young, w * LANES)
            for kind in (OPENING, IN_TAIL):
                mass, following = trace.carried[block, w, kind], 0.0
                if mass > 0.0:
                    if kind == OPENING:
                        at = ((ENDS * R + opening) * W + w) * L + AGE + t0
                    else:
                        at = ((ENDS * R + g) * W + w) * L + L - TAIL
                    if kind == OPENING and block < min(last, chunks - 1):
                        beyond = product[w] * after_opening[w]
                    else:
                        age = to_lasts + at + (T - 1 - t0 if block == last else LANES)
                        on_law.flat[age] += mass * product[w] * after_tail[w]
                        beyond = product[w] * after_tail[w] * law.flat[age]
                    store(on_law, at, load(on_law, at) + mass * near)
                    ends = near * load(law, at)
                    following = total(ends) + beyond
                    if mode == BY_SUMS:
                        span = (begin + t0, begin + T)
                        _spread(occupancy, state[w], begin + t0, span, ends * mass, mass * beyond)
                if kind == OPENING:
                    after_opening[w] = following * inverse
                else:
                    after_tail[w] = following * inverse
            store(ring, w * (mask + 1) + (t0 & mask), near * inverse)
            factor = product[w] * inverse
            exits[w, block & blocks] *= factor
            for chunk in range(block + 1, reach[w] + 1):
                at = w * (mask + 1) + (chunk * LANES & mask)
                store(ring, at, load(ring, at) * factor)
                exits[w, chunk & blocks] *= factor
        for j in range(S):
            after_entry[j] *= inverse
    agreement = 0.0
    for w in range(W):
        agreement += after_opening[w]
    return agreement if math.isfinite(drift) else math.nan
