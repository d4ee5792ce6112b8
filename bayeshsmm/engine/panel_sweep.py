"""One direction of the pass in panels. Backwards is forwards on the mirror image of time.

A leaf takes what earlier leaves add to its ends from `multipole`, and then goes step by step. With
a `floor`, every mass is rounded up by more than underflow can take, which gives an upper bound.
"""

import math
from typing import NamedTuple

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.laws import (
    LASTS,
    Counts,
    Tables,
    first_part,
    law_of,
    log_at,
)
from bayeshsmm.engine.layout import BY_ROW, NO_STATES, Floats, Layout, among, group_at, span_of
from bayeshsmm.engine.leaves import Leaves, Panels, Steps
from bayeshsmm.engine.logs import FLOOR, NEGLIGIBLE, exponent_of, two_to
from bayeshsmm.engine.multipole import (
    LEAD,
    TOO_LARGE,
    Sweep,
    begin_descent,
    merge,
    old_ends,
    panel_at,
    summed,
)
from bayeshsmm.engine.simd import (
    LANES,
    add_to,
    get,
    lane,
    larger,
    largest,
    load,
    put,
    splat,
    store,
    total,
)
from bayeshsmm.engine.tiles import LEAF, NOTHING, exponent_below, law_in_leaf

_SAFE = NEGLIGIBLE / FLOOR


class Place(NamedTuple):
    """A leaf of a sequence."""

    leaf: int  #: in the order of time
    row: int  #: where it is kept in `Leaves.entries` and `Leaves.ends`
    first: int  #: its first time step, among those of all sequences
    steps: int
    final: int  #: the sequence's last time step


@inline
def edge_of(
    layout: Layout, tables: Tables, work: Panels, n: int, c: int, leaf: int, last: bool, least: int
) -> tuple[int, int]:
    """Put a channel's law of the first stay, or the `last`, in `Steps.edge` as it bears on a leaf.

    Returns its exponent, as of a mass (NOTHING if that cannot reach `least`), and its first age.
    """
    leaves, W, T = work.leaves, len(layout.state), span_of(layout.ends, n)[1]
    w, law = c % W, law_of(tables.laws, work.tiles.state[1], c % W)
    part, age, origin = first_part(tables, law) + c // W, leaf * LEAF, 0
    factor = get(tables.log_opening, get(layout.opening, n) * W + w)
    if last:
        at = (T + LEAF - 1) // LEAF * leaves.emitted.shape[1] + get(layout.state, w)
        part, age = LASTS, T - LEAF - age
        factor, origin = math.log(get(leaves.emitted, at)), get(leaves.emitted_exponent, at)
    most = exponent_below(log_at(tables.laws, law, max(part, LASTS), max(age, 0)) + factor)
    if most == NOTHING or most + origin < least - LEAD:
        return NOTHING, age
    exponent = law_in_leaf(tables.laws, law, part, age, factor, work.steps.edge)
    put(work.tiles.state, 3, max(get(work.tiles.state, 3), age + LEAF))
    return exponent + origin if exponent > NOTHING else NOTHING, age


@inline
def _emitted(leaves: Leaves, boundary: int, i: int, inverted: bool) -> tuple[float, int]:
    at = boundary * leaves.emitted.shape[1] + i
    product, exponent = get(leaves.emitted, at), get(leaves.emitted_exponent, at)
    return (1 / product, -exponent) if inverted else (product, exponent)


@inline
def _jump(tables: Tables, steps: Steps, g: int, backward: bool) -> None:
    (_, W, A), jump, entry, leaving = tables.log_jump.shape, steps.jump, steps.entry, steps.leaving
    if A == W:
        for a in range(0, W, LANES):
            arriving, at = splat(0.0), backward * jump.shape[1] + g * W * W + a
            for w in range(W):
                arriving = arriving + get(leaving, w) * load(jump, at + w * W)
            store(entry, a, arriving)
        return
    for w in range(W):
        put(entry, w, 0.0)
    for w in range(W):
        for a in range(A):
            after = get(tables.successor, w) + a
            source, to = (after, w) if backward else (w, after)
            put(entry, to, get(entry, to) + get(leaving, source) * get(jump, (g * W + w) * A + a))


@loop
def _step_through(
    layout: Layout, tables: Tables, work: Panels, place: Place, backward: bool, floor: float
) -> None:
    """The leaf itself."""
    leaves, steps, (G, W, _) = work.leaves, work.steps, tables.log_jump.shape
    channels, S, pending, near = (
        len(steps.leaving),
        leaves.emitted.shape[1],
        steps.pending,
        steps.near,
    )
    first = LEAF - place.steps if backward else 0
    for i in range(first, first + place.steps):
        k = LEAF - 1 - i if backward else i
        g = group_at(layout.group, min(place.first + k + backward, place.final)) if G > 1 else 0
        _jump(tables, steps, g, backward)
        lowest = floor if backward or i or place.leaf else 0.0  # only the first stay begins at 0
        ahead = min(i + tables.laws.support, LEAF) if tables.laws.support > 1 else 0
        weights, entries = place.leaf * S * LEAF + k, place.row * W * LEAF + k
        ends, law = place.row * channels * LEAF + k, LEAF - i
        for c in range(channels):
            w, own = c if c < W else c - W, c * LEAF
            weight, entry = (
                get(leaves.weight, weights + get(layout.state, w) * LEAF),
                get(steps.entry, w) + lowest,
            )
            ended = (get(pending, own + i) + entry * get(near, 2 * own + LEAF)) * weight
            put(steps.leaving, c, ended)
            put(leaves.entries, entries + w * LEAF, entry)
            put(leaves.ends, ends + own, ended)
            for j in range(own + (i + 1 & -LANES), own + ahead, LANES):
                store(pending, j, (load(pending, j) + entry * load(near, own + law + j)) * weight)


@loop
def _count_jumps(
    layout: Layout,
    tables: Tables,
    leaves: Leaves,
    steps: Steps,
    place: Place,
    both: float,
    out: Floats,
) -> None:
    (G, W, A), left = tables.log_jump.shape, steps.left
    for w in range(W):
        for k in range(1, LEAF, LANES):
            ended = load(leaves.ends, (place.row * W + w) * LEAF + min(k, LEAF - LANES) - 1)
            store(left, w * LEAF + min(k, LEAF - LANES), ended)
        for a in range(A):
            after, sums = (place.leaf * W + get(tables.successor, w) + a) * LEAF, splat(0.0)
            for k in range(0, LEAF if G == 1 else 0, LANES):
                sums = sums + both * load(left, w * LEAF + k) * load(leaves.ends, after + k)
            put(out, w * A + a, get(out, w * A + a) + total(sums) * get(steps.jump, w * A + a))
            for k in range(place.steps if G > 1 else 0):
                at = (among(G, group_at(layout.group, place.first + k)) * W + w) * A + a
                moved = both * get(left, w * LEAF + k) * get(leaves.ends, after + k)
                put(out, at, get(out, at) + moved * get(steps.jump, at))


@loop
def _count_stays(
    layout: Layout, support: int, work: Panels, place: Place, both: float, given: tuple
) -> None:
    """The stays that lie within a leaf, and its state probabilities: starts less ends so far."""
    mode, log_emission, out, _ = given
    leaves, steps, met, W = work.leaves, work.steps, work.descent.met, len(layout.state)
    for w in range(W):
        i, inside = get(layout.state, w), get(steps.inside, w)
        own, other = (place.row * W + w) * LEAF, (place.leaf * W + w) * LEAF
        weights = (place.leaf * leaves.emitted.shape[1] + i) * LEAF
        for k in range(0, LEAF, LANES):
            store(met, LEAF + k, load(leaves.entries, other + k))
        for k in range(0, place.steps, LANES):
            mass = both * load(leaves.entries, own + k)
            for age in range(min(place.steps - k, support)):
                mass = mass * load(leaves.weight, weights + k + age)
                add_to(steps.on_near, (w * LEAF + age) * LANES, mass * load(met, LEAF + k + age))
        for k in range(0 if mode == NO_STATES else place.steps):
            held = inside + both * get(leaves.entries, own + k) * get(leaves.ends, other + k)
            ended = both * get(leaves.ends, own + k) * get(leaves.entries, other + k)
            inside = held - ended if support > 1 else 0.0
            column = get(layout.row, place.first + k)
            at = i * out.shape[1] + (column if mode == BY_ROW else place.first + k)
            possible = get(leaves.weight, weights + k) > 0.0 or log_emission[i, column] > -math.inf
            put(out, at, get(out, at) + (held if held > 0.0 and possible else 0.0))
        put(steps.inside, w, inside)


@inline
def _carry(
    layout: Layout, work: Panels, sweep: Sweep, place: Place, index: int, w: int, floor: float
) -> bool:
    """Store a leaf's starts as they are at its end. Returns whether a floor may have mattered."""
    leaves, masses, i, W = work.leaves, work.masses, get(layout.state, w), len(layout.state)
    own, weights = (place.leaf * W + w) * LEAF, (place.leaf * leaves.emitted.shape[1] + i) * LEAF
    factor, exponent = _emitted(leaves, place.leaf + 1 + sweep.mirror, i, sweep.mirror == 0)
    sums, lacking, begun = splat(0.0), splat(-1.0), (place.row * W + w) * LEAF
    for chunk in range(LEAF - LANES, -1, -LANES):
        k = chunk ^ sweep.mirror & LEAF - LANES
        through = load(leaves.weight, weights + k)
        through = factor * (
            simd.products_up_to(through) if sweep.mirror else simd.products_from(through)
        )
        factor, entry = lane(through, sweep.mirror & LANES - 1), load(leaves.entries, begun + k)
        mass = entry * through + simd.if_positive(floor, entry)
        store(masses.by_step, own + k, mass)
        sums = sums + mass
        lacking = larger(simd.if_positive(1.0 - mass * _SAFE, entry), lacking)
    whole = total(sums)
    excess = exponent_of(whole)
    for k in range(own, own + LEAF, LANES):
        store(masses.by_step, k, load(masses.by_step, k) * two_to(-excess))
    exponent += get(leaves.scale, place.row) + excess
    put(
        masses.exponent, panel_at(masses, sweep, w, 0, index)[0], exponent if whole > 0 else NOTHING
    )
    return largest(lacking) > 0.0


@loop
def run(
    layout: Layout,
    tables: Tables,
    work: Panels,
    n: int,
    sweep: Sweep,
    floor: float,
    out: tuple[int, Floats, Floats, Counts],
) -> tuple[bool, bool]:
    """Sweep sequence `n`. Returns whether all stayed within range, and whether the floor may have
    mattered. `out` is the mode, the log emissions, the occupancy and the counts."""
    tiles, masses, descent, leaves = work.tiles, work.masses, work.descent, work.leaves
    steps, (mode, _, _, counts) = work.steps, out
    (begin, T), W, channels = span_of(layout.ends, n), len(layout.state), len(steps.leaving)
    laws, backward, sound, floored, now = tables.laws, sweep.mirror < 0, True, False, 0
    opening = (1 << sweep.levels) - sweep.leaves if backward else 0
    begin_descent(descent, sweep)
    for c in range(channels):
        put(steps.leaving, c, 0.0)
    for index in range(opening, opening + sweep.leaves):
        leaf, top, heaviest = index ^ sweep.mirror & (1 << sweep.levels) - 1, 0, 0.0
        row, length = sweep.leaves if sweep.counting else leaf, min(LEAF, T - leaf * LEAF)
        place = Place(leaf, row, begin + leaf * LEAF, length, begin + T - 1)
        while top < sweep.levels - 1 and (index == opening or not index >> top & 1):
            top += 1
        for c in range(channels):
            heaviest = max(heaviest, get(steps.leaving, c) + floor * (index > opening))
        scale = now + exponent_of(heaviest) if heaviest > 0.0 else NOTHING
        for c in range(channels):
            whole = least = NOTHING
            if laws.support > 1:
                opened = c, index, top
                whole, least, fine = old_ends(
                    laws, counts, tiles, masses, descent, sweep, opened, steps.pending
                )
                sound &= fine
            edge = edge_of(layout, tables, work, n, c, leaf, backward, least)[0]
            whole, (kept, added) = summed(whole, edge)
            for k in range(0, LEAF, LANES):
                ends = added * load(steps.edge, k) if edge > NOTHING else splat(0.0)
                ends = ends + kept * load(steps.pending, c * LEAF + k) if kept > 0.0 else ends
                store(steps.pending, c * LEAF + k, ends)
                if length < LEAF:
                    store(leaves.entries, (row * W + c % W) * LEAF + k, splat(0.0))
                    store(leaves.ends, (row * channels + c) * LEAF + k, splat(0.0))
            product, exponent = _emitted(
                leaves, leaf + backward, get(layout.state, c % W), backward
            )
            put(steps.factor, c, product)
            put(steps.exponent, c, whole + exponent if whole > NOTHING else NOTHING)
            scale = max(scale, get(steps.exponent, c))
        if scale == NOTHING:
            return False, True
        for c in range(channels):
            left = get(steps.leaving, c) + floor * (index > opening)
            put(steps.leaving, c, left * two_to(min(now - scale, 1023)))
            put(steps.left, c % W * LEAF, get(steps.leaving, c))
            factor = get(steps.factor, c) * two_to(get(steps.exponent, c) - scale)
            for k in range(c * LEAF, (c + 1) * LEAF, LANES):
                store(steps.pending, k, load(steps.pending, k) * factor)
        now = leaves.scale[row] = scale
        _step_through(layout, tables, work, place, backward, floor)
        if sweep.counting:
            exponent = now + get(leaves.scale, leaf) - sweep.exponent
            both, sound = two_to(exponent) * sweep.inverse, sound and exponent < TOO_LARGE
            if mode != NO_STATES:
                _count_jumps(layout, tables, leaves, steps, place, both, counts.jump)
            if sweep.youngest < min(LEAF, laws.support):
                _count_stays(layout, laws.support, work, place, both, out)
        for w in range(W):
            floored |= _carry(layout, work, sweep, place, index, w, floor)
            if laws.support > 1:
                merge(tiles, masses, sweep, w, index)
    return sound, floored
