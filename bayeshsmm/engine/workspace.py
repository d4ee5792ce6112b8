"""The tables of the blocked passes on the linear scale, and the memory that they share."""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import kernel, loop, pasted, routine
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout
from bayeshsmm.engine.logs import NEVER, cleaned
from bayeshsmm.engine.pruning import Bounds, pruning_bounds
from bayeshsmm.engine.simd import LANES, larger, load, splat, store
from bayeshsmm.engine.tables import Tables, build_tables, is_markov

# glibc hands freed blocks back to the system unless it has seen a larger one freed, and touching
# new pages costs a pass as much as its arithmetic. This block is never touched, so it is free.
np.empty(31 * 2**20, np.uint8)

#: What a forward pass keeps: nothing, what the backward pass needs, or all its messages.
NOTHING, FOR_BACKWARD, MESSAGES = 0, 1, 2
#: The rows of `Trace.by_window`: the mass in each window, the product of this block's emissions,
#: the pruning bound of the tail, and the probability of the rest of the data in four cases.
OCCUPIED, EMITTED, TAIL_BOUND, AFTER_ENTRY, AFTER_LEAVE, AFTER_OPENING, AFTER_TAIL = range(7)


class Linear(NamedTuple):
    weight: Floats  #: [S, U] emissions over the largest of their column
    peak: Floats  #: [U] the log of that largest
    law: Floats  #: as `Tables.log_law`
    jump: Floats  #: [G, W, A padded to whole vectors]
    jump_back: Floats  #: [G, A, W padded to whole vectors]
    #: [W, chunks * LANES] `Bounds` in the order of the starts, the oldest first
    at_most: Floats
    at_least: Floats
    dense: bool  #: every window leads to every state
    markov: bool


class Trace(NamedTuple):
    """What the forward pass over one sequence leaves for the backward pass."""

    entry: Floats  #: [T * S] a stay starts; one block of them if a Markov chain's are not needed
    leave: Floats  #: [T * W] a stay ends
    inverse: Floats  #: [blocks] the factor by which everything was rescaled after each block
    oldest: Ints  #: [blocks, W] the first block whose starts still matter
    carried: Floats  #: [blocks, W, 2] the masses of the first stay and of the tail
    # The rest is scratch memory.
    #: [W, a power of two + LANES] the mass of each recent start, or what follows each end
    ring: Floats
    law_of: Ints  #: the same ring: where the law of each start lies in the table
    pending: Floats  #: [3, W, LANES]
    by_window: Floats  #: [7, W padded], in the rows named above
    exits: Floats  #: [W, ring / LANES]
    reach: Ints  #: [W]
    unit: Floats  #: a one between seven zeros on each side


class Workspace(NamedTuple):
    """All that the blocked passes read and write."""

    layout: Layout
    tables: Tables
    bounds: Bounds
    linear: Linear
    trace: Trace


@loop
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES


@loop
def longest(ends: Ints) -> int:
    length = ends[0]
    for n in range(1, len(ends)):
        length = max(length, ends[n] - ends[n - 1])
    return length


@kernel
def scratch_size(S: int, U: int, layout: Layout) -> int:
    """The number of doubles that `expectations` needs for its large arrays."""
    steps = padded(longest(layout.ends)) + LANES
    return (2 * S + 1) * U + steps * (S + len(layout.state)) + 2 * LANES


@routine
def carve(scratch: Floats, size: int) -> tuple[Floats, Floats]:
    """An array from the front of `scratch`, or a new one if that is too short, and the rest."""
    if len(scratch) < size:
        return np.empty(size), scratch
    return scratch[:size], scratch[size:]


@routine
def emission_weights(log_emission: Floats, scratch: Floats) -> tuple[Floats, Floats]:
    S, U = log_emission.shape
    both = carve(scratch, (S + 1) * U)[0]
    weight, peak = both[U:].reshape(S, U), both[:U]
    for u in range(0, U - LANES + 1, LANES):
        highest = splat(-1e308)
        for i in range(S):
            highest = larger(load(log_emission, i * U + u), highest)
        store(peak, u, highest)
        for i in range(S):
            store(weight, i * U + u, simd.exp(load(log_emission, i * U + u) - highest))
    for u in range(U - U % LANES, U):
        peak[u] = -1e308
        for i in range(S):
            peak[u] = max(peak[u], cleaned(log_emission[i, u]))
        for i in range(S):
            weight[i, u] = math.exp(cleaned(log_emission[i, u]) - peak[u])
    return weight, peak


@routine
def linearise(log_emission: Floats, tables: Tables, bounds: Bounds, scratch: Floats) -> Linear:
    law = np.empty(tables.log_law.shape)
    for at in range(0, law.size, LANES):
        store(law, at, simd.exp(load(tables.log_law, at)))
    G, W, A = tables.log_jump.shape
    jump, jump_back = np.zeros((G, W, padded(A))), np.zeros((G, A, padded(W)))
    for g in range(G):
        for w in range(W):
            for a in range(A):
                jump[g, w, a] = jump_back[g, a, w] = math.exp(tables.log_jump[g, w, a])
    last = tables.chunks * LANES
    at_most, at_least = np.zeros((W, last)), np.zeros((W, last))
    for w in range(W):
        for k in range(last):
            if bounds.at_most[w, last - k] > NEVER:
                at_most[w, k] = math.exp(max(bounds.at_most[w, last - k], -690.0))
                at_least[w, k] = math.exp(bounds.at_least[w, last - k])
    weight, peak = emission_weights(log_emission, scratch)
    dense = len(log_emission) == A
    return Linear(weight, peak, law, jump, jump_back, at_most, at_least, dense, is_markov(tables))


@routine
def new_trace(layout: Layout, tables: Tables, keep: bool, entries: bool, scratch: Floats) -> Trace:
    """Room for the longest sequence, or for one block if nothing is to be kept."""
    S, W = len(tables.first_window) - 1, len(layout.state)
    blocks = padded(longest(layout.ends)) // LANES if keep else 1
    ring = LANES
    while ring <= (tables.chunks + 1) * LANES:
        ring *= 2
    unit = np.zeros(2 * LANES - 1)
    unit[LANES - 1] = 1.0
    entry, scratch = carve(scratch, ((blocks if entries else 1) * LANES + 1) * S + LANES)
    return Trace(
        entry,
        carve(scratch, blocks * LANES * W + LANES)[0],
        np.empty(blocks),
        np.zeros((blocks + 1, W), np.int64),
        np.zeros((blocks + 1, W, 2)),
        np.zeros((W, ring + LANES)),
        np.zeros(ring, np.int64),
        np.zeros((3, W, LANES)),
        np.zeros((7, padded(W))),
        np.zeros((W, ring // LANES)),
        np.zeros(W, np.int64),
        unit,
    )


@pasted
def prepare(
    log_emission: Floats,
    chain: Chain,
    tail_weights: Floats,
    layout: Layout,
    keep: int,
    scratch: Floats,
) -> Workspace:
    tables = build_tables(chain, tail_weights, layout)
    bounds = pruning_bounds(tables)
    linear = linearise(log_emission, tables, bounds, scratch)
    rest = scratch[linear.weight.size + len(linear.peak) :]
    entries = keep == MESSAGES or not linear.markov
    trace = new_trace(layout, tables, keep > NOTHING, entries, rest)
    return Workspace(layout, tables, bounds, linear, trace)
