"""The law of the stays between two panels of time, as a small matrix.

A panel of level 0 is a leaf of 32 steps, and one of each higher level is twice as long. A *tile*
holds a law at the lags between two panels of one level. Where the law is smooth over those lags,
16 nodes in each panel stand for all its steps, to a relative error that the tile checks. Elsewhere
the panels are split, down to leaves, whose tiles are exact. Tiles are made when first needed.

A *channel* is a window with one part of its law: ENDS, and for a filter also LASTS. Panels and
tiles are numbered as in a heap: `(span >> level) + index`, the index of a tile being the distance.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.laws import LASTS, Counts, Law, Laws, count, law_of, log_at, logs_anywhere
from bayeshsmm.engine.layout import UNLIMITED, Floats, Ints
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.simd import LANES, get, larger, largest, load, put, splat, store, total

LEAF, NODES, _LEVELS = 32, 16, 27
SQUARE = NODES * NODES
#: The exponents of two for 0, and for anything so small that a result cannot rest on it.
NOTHING, VANISHING = -(2**61), -(2**34)
#: A law that has less than this left by this age is too steep for nodes, and has exact tiles.
STEEP_BY, STEEP_REST = 256, 1e-11
#: A tile that is yet to be looked at, and one whose panels must be split.
_UNSEEN, ROUGH = -1, -2


class Geometry(NamedTuple):
    """Matrices are stored by columns. A leaf's steps stand in for the children of level 0."""

    points: Ints  #: [level, 31] the whole, symmetric nodes, then a probe between each two
    to_probes: Floats  #: [level, 15, 16]
    down: Floats  #: [level * 2 * 16 * 16] from values at a panel's nodes to those at a child's
    up: Floats  #: their transposes, which take masses the other way


def _interpolation(nodes: Floats, x: Floats) -> Floats:
    """[len(x), len(nodes)] the Lagrange polynomials at `x`."""
    same = np.eye(len(nodes), dtype=bool)
    return np.where(same, 1.0, (x[:, None, None] - nodes) / (nodes[:, None] - nodes + same)).prod(2)


def _geometry() -> Geometry:
    half, points, to_probes, up = np.arange(NODES // 2), [], [], []
    children = np.arange(float(LEAF))
    for size in LEAF << np.arange(_LEVELS):
        left = np.maximum(np.round((size - 1) * np.sin(np.pi * half / (2 * NODES - 2)) ** 2), half)
        nodes = np.append(left, size - 1 - left[::-1])
        points.append(np.append(nodes, (nodes[1:] + nodes[:-1]) // 2))
        to_probes.append(_interpolation(nodes, points[-1][NODES:]))
        up.append(_interpolation(nodes, children).reshape(2, NODES, NODES))
        children = np.append(nodes, nodes + size)
    down = np.swapaxes(up, 2, 3).ravel()
    return Geometry(np.array(points, np.int64), np.array(to_probes), down, np.ravel(up))


GEOMETRY = _geometry()


class Tiles(NamedTuple):
    geometry: Geometry
    #: [channel, 2 * span, 2] exponents of two above and below the law, over a panel of lags
    extremes: Ints
    slot: Ints  #: [channel, 2 * span] where a tile lies in `values`
    #: A smooth tile's 16 columns, or an exact one's 64 lags, over two to its highest exponent.
    values: Floats
    slopes: Floats  #: the gradient in `values`
    #: How much of `values` is in use, the group and span that the tiles are for, and the oldest
    #: age that a sweep has read.
    state: Ints
    listed: Ints  #: [channel] the lags below which no tile is taken to be smooth


@inline
def add_product(
    out: Floats,
    rows: tuple[int, int],
    factors: tuple[float, float],
    matrix: Floats,
    columns: tuple[int, int, int],
    vector: Floats,
    entries: tuple[int, int],
) -> None:
    """out = factors[0] * out + factors[1] * matrix @ vector, in flat positions.

    `rows` are the first and their number; `columns` the first, the stride and their number, which
    is even; `entries` the first and the stride.
    """
    for i in range(0, rows[1], 2 * LANES):
        a, b, c, d = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for j in range(0, columns[2], 2):
            at, entry = columns[0] + j * columns[1] + i, entries[0] + j * entries[1]
            x, y = get(vector, entry), get(vector, entry + entries[1])
            a, b = a + x * load(matrix, at), b + x * load(matrix, at + LANES)
            at += columns[1]
            c, d = c + y * load(matrix, at), d + y * load(matrix, at + LANES)
        at = rows[0] + i
        if factors[0] != 0.0:
            a, c = factors[1] * (a + c), factors[0] * load(out, at)
            b, d = factors[1] * (b + d), factors[0] * load(out, at + LANES)
        else:  # `out` may not be set yet
            a, b, c, d = factors[1] * a, factors[1] * b, factors[1] * c, factors[1] * d
        store(out, at, a + c)
        store(out, at + LANES, b + d)


@inline
def exponent_below(log: float) -> int:
    return int(log / math.log(2) - 1) if log > VANISHING else VANISHING if log > NEVER else NOTHING


@loop
def law_in_leaf(laws: Laws, law: Law, part: int, age: int, factor: float, out: Floats) -> int:
    """Fill `out` with 32 ages of a law times exp(factor), over two to the exponent returned."""
    high = splat(NEVER)
    for k in range(0, LEAF, LANES):
        store(out, k, logs_anywhere(laws, law, part, age + k) + factor)
        high = larger(load(out, k), high)
    exponent = exponent_below(largest(high))
    for k in range(0, LEAF, LANES):
        store(out, k, simd.exp(load(out, k) - exponent * math.log(2)))
    return exponent


@loop
def survey(tiles: Tiles, laws: Laws, listed: Ints, group: int, span: int) -> None:
    """Begin on the laws of a group, for sequences of up to `span` leaves."""
    (channels, size), W, extremes = tiles.slot.shape, laws.endless.shape[1], tiles.extremes
    tiles.state[0], tiles.state[1], tiles.state[2] = 0, group, span
    for c in range(channels):
        law, first, blocks = law_of(laws, group, c % W), size // 2, span
        steep = log_at(laws, law, LASTS, STEEP_BY) < math.log(STEEP_REST)
        tiles.listed[c] = UNLIMITED if steep or span < 4 else listed[c % W]
        for q in range(span):
            high, low = splat(NEVER), splat(NEVER)
            for age in range(q * LEAF, (q + 1) * LEAF, LANES):
                logs = logs_anywhere(laws, law, c // W, age)
                high, low = larger(logs, high), larger(0.0 - logs, low)
            at, bottom = c * size + first + q, exponent_below(-largest(low))
            put(extremes, 2 * at, exponent_below(largest(high)) + 2)
            put(extremes, 2 * at + 1, bottom if bottom > VANISHING else NOTHING)
            put(tiles.slot, at, _UNSEEN)
        while blocks > 1:
            first, blocks = first // 2, blocks // 2
            for q in range(first, first + blocks):
                high_exponent, low_exponent = extremes_of(tiles, c, 2 * q + 1)
                put(extremes, 2 * (c * size + q), high_exponent)
                put(extremes, 2 * (c * size + q) + 1, low_exponent)
                put(tiles.slot, c * size + q, _UNSEEN)


@inline
def extremes_of(tiles: Tiles, c: int, tile: int) -> tuple[int, int]:
    """Exponents above and below a tile, whose lags lie in two panels."""
    at, extremes = 2 * (c * tiles.slot.shape[1] + tile), tiles.extremes
    high = max(get(extremes, at - 2), get(extremes, at))
    return high, min(get(extremes, at - 1), get(extremes, at + 1))


@loop
def _is_smooth(tiles: Tiles, laws: Laws, law: Law, part: int, level: int, lag: int) -> bool:
    """Whether the nodes give the law between them, over one panel of lags."""
    points, to_probes = tiles.geometry.points, tiles.geometry.to_probes
    values, at, first = tiles.values, tiles.state[0], log_at(laws, law, part, lag)
    for i in range(2 * NODES - 1):
        put(values, at + i, math.exp(log_at(laws, law, part, lag + points[level, i]) - first))
    # A law's own rounding error grows with the length.
    tolerance = 1e-11 + 4e-15 * (lag + (LEAF << level))
    for probe in range(NODES - 1):
        row, exact = (level * (NODES - 1) + probe) * NODES, get(values, at + NODES + probe)
        found = load(to_probes, row) * load(values, at)
        found = found + load(to_probes, row + LANES) * load(values, at + LANES)
        if not abs(total(found) - exact) <= tolerance * exact:
            return False
    return True


@inline
def _lag(tiles: Tiles, level: int, distance: int, exact: bool, entry: int) -> int:
    if exact:
        return (distance - 1) * LEAF + entry
    later, earlier = 31 * level + entry % NODES, 31 * level + entry // NODES
    points = tiles.geometry.points
    return distance * (LEAF << level) + get(points, later) - get(points, earlier)


@loop
def count_tiles(tiles: Tiles, laws: Laws, counts: Counts) -> None:
    """Move the gradient in all tiles to the counts, and forget the tiles."""
    (channels, size), W = tiles.slot.shape, laws.endless.shape[1]
    for c in range(channels):
        law, level = law_of(laws, tiles.state[1], c % W), 0
        while tiles.state[2] >> level:
            for distance in range(tiles.state[2] >> level):
                tile = c * size + (size >> level + 1) + distance
                slot = get(tiles.slot, tile)
                if slot < 0:
                    continue
                put(tiles.slot, tile, _UNSEEN)
                at, exact = slot >> 1, slot & 1 == 1
                for entry in range(2 * LEAF if exact else SQUARE):
                    number = get(tiles.slopes, at + entry) * get(tiles.values, at + entry)
                    if number != 0.0:
                        lag = _lag(tiles, level, distance, exact, entry)
                        count(laws, counts, law, c // W, lag, number)
            level += 1
    tiles.state[0] = 0


@loop
def make_tile(tiles: Tiles, laws: Laws, counts: Counts, c: int, level: int, distance: int) -> None:
    """Set a tile's slot: ROUGH, or twice its position, and one more if it is exact."""
    if tiles.state[0] + SQUARE > len(tiles.values):
        count_tiles(tiles, laws, counts)
    W, size, tile = (
        laws.endless.shape[1],
        LEAF << level,
        (tiles.slot.shape[1] >> level + 1) + distance,
    )
    law, part, at = law_of(laws, tiles.state[1], c % W), c // W, tiles.state[0]
    (high, low), first = extremes_of(tiles, c, tile), (distance - 1) * size + 1
    # The gradient at the nodes must neither stand for listed lengths nor blur the tail's weight.
    smooth = high - low < 40 and first >= tiles.listed[c] and not 0 < laws.ages - first < 2 * size
    # The law's derivatives may be rough near the edge of its support, even where it is not.
    smooth = smooth and distance > 1 and extremes_of(tiles, c, tile - 1)[1] > NOTHING
    for lag in (first, first + size // 2, first + size - 1):
        smooth = smooth and _is_smooth(tiles, laws, law, part, level, lag)
    if level and not smooth:
        tiles.slot[c, tile] = ROUGH
        return
    entries = SQUARE if smooth else 2 * LEAF
    for entry in range(entries):
        lag = _lag(tiles, level, distance, not smooth, entry)
        put(tiles.values, at + entry, log_at(laws, law, part, lag) - high * math.log(2))
    for entry in range(at, at + entries, LANES):
        store(tiles.values, entry, simd.exp(load(tiles.values, entry)))
        store(tiles.slopes, entry, splat(0.0))
    tiles.slot[c, tile], tiles.state[0] = 2 * at + (not smooth), at + entries
    tiles.state[3] = max(tiles.state[3], (distance + 1) * size)


@inline
def slot_of(tiles: Tiles, laws: Laws, counts: Counts, c: int, level: int, distance: int) -> int:
    at = c * tiles.slot.shape[1] + (tiles.slot.shape[1] >> level + 1) + distance
    if get(tiles.slot, at) == _UNSEEN:
        make_tile(tiles, laws, counts, c, level, distance)
    return get(tiles.slot, at)
