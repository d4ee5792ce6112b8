"""What the starts of all earlier leaves add to the ends in one leaf: the fast multipole method.

Each finished panel holds its starts as masses at its nodes. When a panel opens, it goes through the
earlier panels that its parent left to it. It skips those that are negligible beside another, adds
those whose tile is smooth to the values at its own nodes, and leaves the rest to its children.

Every quantity is a number near 1 and a whole exponent of two, so nothing old ever underflows. A
mass is stored over the product of its window's emissions so far, which makes it timeless.
"""

from typing import NamedTuple

from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.laws import Counts, Laws
from bayeshsmm.engine.layout import UNLIMITED, Floats, Ints
from bayeshsmm.engine.logs import two_to
from bayeshsmm.engine.simd import LANES, add_to, get, load, put, store
from bayeshsmm.engine.tiles import (
    LEAF,
    NODES,
    NOTHING,
    ROUGH,
    SQUARE,
    Tiles,
    add_product,
    extremes_of,
    slot_of,
)

#: A tile is skipped if another leads it by so many doublings at each end.
LEAD = 60
#: No number that a sound pass multiplies by comes near two to this.
TOO_LARGE = 900
_HELD, _LEAST, _EXPONENT = range(3)


class Sweep(NamedTuple):
    """One direction over one sequence."""

    leaves: int
    levels: int  #: the leaves fit into one panel of this level
    mirror: int  #: -1 going backwards, so that `index ^ mirror & mask` is an index in time; else 0
    counting: bool
    #: The likelihood from the backward sweep, as an exponent and the inverse of the rest.
    exponent: int
    inverse: float
    youngest: int  #: the least age whose counts are wanted


class Masses(NamedTuple):
    """The starts of finished panels, in the order of time. The forward sweep meets those of the
    backward sweep when it opens a panel, and overwrites them when it finishes that."""

    by_step: Floats  #: [leaf, W, LEAF], carried to the leaf's end
    by_node: Floats  #: [W, 2 * span, NODES]
    exponent: Ints  #: [W, 2 * span]


class Descent(NamedTuple):
    """The open panel of each level."""

    values: Floats  #: [channel, level, NODES]
    #: [channel, level, 3] how many panels it left, an exponent below its ends, and that of `values`
    state: Ints
    left: Ints  #: [channel, 2 * span] the distances of those panels
    met: Floats  #: a leaf of the backward sweep, between two of zeros


@inline
def panel_at(masses: Masses, sweep: Sweep, w: int, level: int, index: int) -> tuple[int, int]:
    """A panel's flat position and exponent, from its index in the order of the sweep."""
    size, index = masses.exponent.shape[1], index ^ sweep.mirror & (1 << sweep.levels - level) - 1
    at = w * size + (size >> level + 1) + index
    return at, get(masses.exponent, at) if index << level < sweep.leaves else NOTHING


@inline
def _leaf_of(masses: Masses, w: int, panel: int) -> int:
    """Where in `by_step` a panel of level 0 lies."""
    W, size = masses.exponent.shape
    return ((panel - w * size - size // 2) * W + w) * LEAF


@inline
def summed(have: int, more: int) -> tuple[int, tuple[float, float]]:
    """The exponent of a sum, and the factors of its two terms."""
    top = max(have, more)
    return top, (two_to(have - top) if have > NOTHING else 0.0, two_to(more - top))


@inline
def _count_tile(
    tiles: Tiles, masses: Masses, met: Floats, slot: int, w: int, pair: tuple[int, int], n: float
) -> None:
    """The gradient in a tile is the outer product of the two sweeps' masses."""
    source, target = pair
    if slot & 1:
        for k in range(0, LEAF, LANES):
            store(met, LEAF + k, load(masses.by_step, _leaf_of(masses, w, target) + k))
        for lag in range(0, 2 * LEAF, NODES):  # the first and last lags join only half the starts
            first, count = max(NODES - lag, 0), LEAF if 0 < lag <= LEAF else NODES
            starts, lags = (_leaf_of(masses, w, source) + first, 1), ((slot >> 1) + lag, NODES)
            add_product(
                tiles.slopes, lags, (1.0, n), met, (lag + first, 1, count), masses.by_step, starts
            )
        return
    for i in range(0, NODES, LANES):
        later = n * load(masses.by_node, target * NODES + i)
        for j in range(NODES):
            earlier = get(masses.by_node, source * NODES + j)
            add_to(tiles.slopes, (slot >> 1) + j * NODES + i, earlier * later)


@inline
def _inherit(
    tiles: Tiles, masses: Masses, descent: Descent, sweep: Sweep, c: int, level: int, index: int
) -> tuple[int, int]:
    """List the children of what the parent left, itself included. Returns their number, and an
    exponent below every end in the panel."""
    size, parent = descent.left.shape[1], 3 * (c * descent.state.shape[1] + level + 1)
    first, found, least = c * size + (size >> level + 1), 0, get(descent.state, parent + _LEAST)
    for i in range(-1, get(descent.state, parent + _HELD)):
        far = 2 * get(descent.left, c * size + (size >> level + 2) + i) if i >= 0 else 0
        for distance in range(max(far + (index & 1) - 1, 1), far + (index & 1) + 1):
            mass = panel_at(masses, sweep, c % len(masses.exponent), level, index - distance)[1]
            high, low = extremes_of(tiles, c, (size >> level + 1) + distance)
            if min(mass, high) > NOTHING // 2:
                put(descent.left, first + found, distance)
                found, least = found + 1, max(least, mass + low)
    return found, least


@inline
def old_ends(
    laws: Laws,
    counts: Counts,
    tiles: Tiles,
    masses: Masses,
    descent: Descent,
    sweep: Sweep,
    place: tuple[int, int, int],
    out: Floats,
) -> tuple[int, int, bool]:
    """Open a leaf, and the panels that begin with it, and fill the channel's row of `out`.

    `place` is the channel, the leaf and the highest level that opens. Returns
    the row's exponent, one below all of it, and whether the counts were within range.
    """
    (c, leaf, top), size, down = place, descent.left.shape[1], tiles.geometry.down
    w, whole, least, sound, step = (
        c % len(masses.exponent),
        NOTHING,
        NOTHING,
        True,
        sweep.mirror | 1,
    )
    own, exponent = 0, NOTHING
    for level in range(top, -1, -1):
        index, own, kept = leaf >> level, c * descent.state.shape[1] + level, 0
        found, least = _inherit(tiles, masses, descent, sweep, c, level, index)
        exponent, nodes = get(descent.state, 3 * own + 3 + _EXPONENT), (own * NODES, NODES)
        if exponent > NOTHING:
            matrix = (2 * level + 2 + (index & 1)) * SQUARE, NODES, NODES
            parent = (own + 1) * NODES, 1
            add_product(descent.values, nodes, (0.0, 1.0), down, matrix, descent.values, parent)
        first = c * size + (size >> level + 1)
        for i in range(found):
            distance = get(descent.left, first + i)
            source, term = panel_at(masses, sweep, w, level, index - distance)
            term += extremes_of(tiles, c, (size >> level + 1) + distance)[0]
            if term + level < least - LEAD:
                continue
            slot = slot_of(tiles, laws, counts, c, level, distance)
            if slot == ROUGH:
                put(descent.left, first + kept, distance)
                kept += 1
                continue
            if slot & 1:
                whole, factors = summed(whole, term)
                starts = _leaf_of(masses, w, source) + (sweep.mirror & LEAF - 1), step
                lags = (slot >> 1) + LEAF, -1, LEAF
                add_product(
                    out, (c * LEAF, LEAF), factors, tiles.values, lags, masses.by_step, starts
                )
            else:
                exponent, factors = summed(exponent, term)
                starts, lags = (
                    (source * NODES + (sweep.mirror & NODES - 1), step),
                    (slot >> 1, NODES, NODES),
                )
                add_product(
                    descent.values, nodes, factors, tiles.values, lags, masses.by_node, starts
                )
            if sweep.counting and (distance + 1) * (LEAF << level) > sweep.youngest:
                target, later = panel_at(masses, sweep, w, level, index)
                term += later - sweep.exponent
                sound &= term < TOO_LARGE
                if term > -1000:
                    number = two_to(term) * sweep.inverse
                    _count_tile(tiles, masses, descent.met, slot, w, (source, target), number)
        put(descent.state, 3 * own + _HELD, kept)
        put(descent.state, 3 * own + _LEAST, least)
        put(descent.state, 3 * own + _EXPONENT, exponent)
    if exponent > NOTHING:
        whole, factors = summed(whole, exponent)
        for half in range(2):
            steps, matrix = (c * LEAF + half * NODES, NODES), (half * SQUARE, NODES, NODES)
            add_product(out, steps, factors, down, matrix, descent.values, (own * NODES, 1))
    return whole, least, sound


@loop
def begin_descent(descent: Descent, sweep: Sweep) -> None:
    """The one panel of the top level has nothing before it."""
    for c in range(len(descent.state)):
        for level in range(sweep.levels, sweep.levels + 2):
            descent.state[c, level, _HELD] = 0
            descent.state[c, level, _LEAST] = descent.state[c, level, _EXPONENT] = NOTHING


@inline
def merge(tiles: Tiles, masses: Masses, sweep: Sweep, w: int, leaf: int) -> None:
    """Give a finished leaf its nodes, and then each panel that ends with it."""
    up, nodes, at = tiles.geometry.up, masses.by_node, panel_at(masses, sweep, w, 0, leaf)[0]
    steps, W = (_leaf_of(masses, w, at), 1), len(masses.exponent)
    needed = NODES if min(tiles.listed[w], tiles.listed[w - W]) < UNLIMITED else 0
    add_product(
        nodes, (at * NODES, needed), (0.0, 1.0), up, (0, NODES, LEAF), masses.by_step, steps
    )
    level = 1
    while level < sweep.levels and not leaf + 1 & (1 << level) - 1:
        at, exponent = panel_at(masses, sweep, w, level, leaf >> level)[0], NOTHING
        for side in range(2):
            child, term = panel_at(masses, sweep, w, level - 1, 2 * (leaf >> level) + side)
            if term > NOTHING:
                exponent, factors = summed(exponent, term)
                matrix = (2 * level + (side ^ sweep.mirror & 1)) * SQUARE, NODES, NODES
                add_product(
                    nodes, (at * NODES, needed), factors, up, matrix, nodes, (child * NODES, 1)
                )
        put(masses.exponent, at, exponent)
        level += 1
