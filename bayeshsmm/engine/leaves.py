"""The memory of the pass in panels, and the emissions cut into leaves."""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, kernel, loop, routine
from bayeshsmm.engine.laws import Tables
from bayeshsmm.engine.layout import Floats, Ints, Layout, longest, padded, span_of
from bayeshsmm.engine.logs import NEVER, two_to
from bayeshsmm.engine.multipole import Descent, Masses
from bayeshsmm.engine.simd import LANES, gather, get, larger, load, put, splat, store, total
from bayeshsmm.engine.tables import linear_jumps
from bayeshsmm.engine.tiles import LEAF, NODES, SQUARE, VANISHING, Geometry, Tiles, exponent_below


class Leaves(NamedTuple):
    """One sequence, in the order of time. A spare last leaf serves the sweep that counts."""

    weight: Floats  #: [leaf, S, LEAF] the emissions over the largest at their step; 1 past the end
    emitted: Floats  #: [leaf, S] their product before the leaf, over two to `emitted_exponent`
    emitted_exponent: Ints
    entries: Floats  #: [leaf, W, LEAF] the mass that the jump brings to a step
    ends: Floats  #: [leaf, channel, LEAF] the mass that leaves after it
    scale: Ints  #: [leaf] the exponent of both


class Steps(NamedTuple):
    """The leaf in hand, in the order of the sweep."""

    jump: Floats  #: see `linear_jumps`
    pending: Floats  #: [channel, LEAF] what the starts so far add to each end
    exponent: Ints  #: [channel] that of `pending` as the leaf opens
    near: Floats  #: [channel, 2 * LEAF] the law's first ages, after as many zeros
    on_near: Floats  #: [W, LEAF, LANES] the gradient in those, yet to be summed over lanes
    left: Floats  #: [W, LEAF] the mass that left just before each step
    entry: Floats  #: [W]
    leaving: Floats  #: [channel]
    factor: Floats  #: [channel] the rest of it
    inside: Floats  #: [W] the posterior probability of a stay under way
    edge: Floats  #: [LEAF] the law of the first or last stay
    columns: Ints  #: [LEAF] those of the table of emissions


class Panels(NamedTuple):
    tiles: Tiles
    masses: Masses
    descent: Descent
    leaves: Leaves
    steps: Steps


@inline
def levels_for(steps: int) -> int:
    levels = 0
    while LEAF << levels < steps:
        levels += 1
    return levels


@kernel
def panels_size(layout: Layout) -> int:
    """The number of doubles in the large arrays of the pass."""
    return (
        (longest(layout.ends) // LEAF + 4) * LEAF * (layout.state[-1] + 1 + 3 * len(layout.state))
    )


@routine
def new_panels(
    layout: Layout, tables: Tables, geometry: Geometry, channels: int, scratch: Floats
) -> Panels:
    """`scratch` holds the large arrays if it is long enough."""
    W, S, T = len(layout.state), layout.state[-1] + 1, longest(layout.ends)
    levels, count = levels_for(T), T // LEAF + 3
    size, steps = 2 << levels, count * LEAF
    if len(scratch) < steps * (S + 2 * W + channels) + LANES:
        scratch = np.empty(steps * (S + 2 * W + channels) + LANES)
    scratch = scratch[-np.int64(scratch.ctypes.data) // 8 % LANES :]  # on a line of the cache
    weight, rest = scratch[: steps * S], scratch[steps * S :]
    room = SQUARE + channels * (
        2 * min(tables.laws.ages, T) + min(tables.laws.support, 1024) * levels
    )
    tiles = Tiles(
        Geometry(geometry.points, geometry.to_probes, geometry.down, geometry.up),
        np.empty((channels, size, 2), np.int64),
        np.empty((channels, size), np.int64),
        np.empty(room),
        np.empty(room),
        np.zeros(4, np.int64),
        np.zeros(channels, np.int64),
    )
    descent = Descent(
        np.empty(channels * (levels + 2) * NODES),
        np.empty((channels, levels + 2, 3), np.int64),
        np.empty((channels, size), np.int64),
        np.zeros(3 * LEAF),
    )
    leaves = Leaves(
        weight,
        np.empty((count, S)),
        np.empty((count, S), np.int64),
        rest[steps * W : 2 * steps * W],
        rest[2 * steps * W :],
        np.empty(count, np.int64),
    )
    in_hand = Steps(
        linear_jumps(tables),
        np.zeros(channels * LEAF),
        np.zeros(channels, np.int64),
        np.zeros((channels, 2 * LEAF)),
        np.zeros((W, LEAF, LANES)),
        np.zeros((W, LEAF)),
        np.zeros(padded(W)),
        np.zeros(channels),
        np.zeros(channels),
        np.zeros(W),
        np.zeros(LEAF),
        np.zeros(LEAF, np.int64),
    )
    masses = Masses(rest[: steps * W], np.empty(W * size * NODES), np.empty((W, size), np.int64))
    return Panels(tiles, masses, descent, leaves, in_hand)


@loop
def weigh(
    log_emission: Floats, layout: Layout, n: int, leaves: Leaves, columns: Ints, peaks: Floats
) -> float:
    """Fill in the emissions of a sequence. Returns the log of all that they were divided by, and
    unless `peaks` is empty leaves there that of each step."""
    (S, U), (begin, T), weight = log_emission.shape, span_of(layout.ends, n), leaves.weight
    taken, count = splat(0.0), (T + LEAF - 1) // LEAF
    for i in range(S):
        leaves.emitted[0, i], leaves.emitted_exponent[0, i] = 1.0, 0
    for leaf in range(count):
        for k in range(LEAF):
            put(columns, k, get(layout.row, begin + min(leaf * LEAF + k, T - 1)))
        for k in range(0, LEAF, LANES):
            peak, at = splat(-1e308), leaf * S * LEAF + k
            real = T + 1 - leaf * LEAF - k - simd.sums_up_to(splat(1.0))
            for i in range(S):
                logs = simd.if_positive(gather(log_emission, columns, k, i * U), real)
                store(weight, at + i * LEAF, logs)
                peak = larger(logs, peak)
            for i in range(S):
                store(weight, at + i * LEAF, larger(load(weight, at + i * LEAF) - peak, NEVER))
            taken = taken + peak
            for i in range(min(LANES, T - leaf * LEAF - k) if len(peaks) else 0):
                put(peaks, begin + leaf * LEAF + k + i, simd.lane(peak, i))
        for row in range(leaf * S, (leaf + 1) * S):
            logs = splat(0.0)
            for at in range(row * LEAF, (row + 1) * LEAF, LANES):
                logs = logs + load(weight, at)
                store(weight, at, simd.exp(load(weight, at)))
            log = max(total(logs), VANISHING / 2)
            exponent = exponent_below(log)
            product = get(leaves.emitted, row) * math.exp(log - exponent * math.log(2))
            excess = int(product >= 2.0) + int(product >= 4.0)
            put(leaves.emitted, row + S, product * two_to(-excess))
            exponent += get(leaves.emitted_exponent, row) + excess
            put(leaves.emitted_exponent, row + S, exponent)
    for at in range(count * S * LEAF, (count * S + 1) * LEAF, LANES):
        store(weight, at, splat(0.0))  # vectors are read a little past the end
    return total(taken)
