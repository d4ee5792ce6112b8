"""What the engine is given.

Sizes: S states, W windows, A successors of a state, G groups, U distinct observations, T points.

A *window* is a state together with one law for its stays: one per state, or one per pair
(state, next state). A *group* is one set of the chain's parameters; each point names its group.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.simd import LANES, get

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Rows = NDArray[np.int32]

#: How the first stay of a sequence is treated. UNDER_WAY is the stationary start given the first
#: state, which has a law of its own. CENSORED is for fully observed chains only.
FRESH, STATIONARY, CENSORED, UNDER_WAY = 0, 1, 2, 3
#: State probabilities are summed by distinct observation, kept by time, or not wanted.
BY_ROW, BY_TIME, NO_STATES = 0, 1, 2
#: More steps than any data have.
UNLIMITED = 2**40


class Chain(NamedTuple):
    """The parameters of a chain as log tables, C-contiguous. Gradients come in the same form."""

    #: [1, G or the nodes of a blend, W, D + M]: log P(K = 1..D), then the M nodes of the
    #: tail (see `Grid`). The engine normalises each law. A Markov chain has D = 1, M = 0 and a
    #: diagonal in `log_transition`.
    log_stay: Floats
    #: [1 or G, S, A]: state i moves to (i * A) % S + a, so A = S is an ordinary matrix and A < S
    #: a chain of higher order on its contexts. A row of -inf is an absorbing state.
    log_transition: Floats
    #: [1 or G, S]: ignored under a stationary start.
    log_initial: Floats
    #: [G, W, 1 or 2] where each group's laws lie among the nodes (see `Blend`); else empty.
    position: Floats = np.empty((0, 0, 0))
    #: [T, S] added to the logit of the hazard of leaving a state on entering a step; or empty.
    shift: Floats = np.empty((0, 0))


class Layout(NamedTuple):
    """Everything that does not depend on the parameters. Build it with `make_layout`."""

    ends: Ints  #: [n] where each sequence ends
    row: Rows  #: [T] each point's column of the [S, U] table of log emissions
    group: Rows  #: [T], or [1] when there is one group
    state: Ints  #: [W] ascending; every state has a window
    target: Ints  #: [W] the next state, or -1 throughout when laws go by state
    #: [W] how many lengths have probabilities of their own, and so need exact counts
    listed: Ints
    start: int
    opening_group: Ints  #: [F] the distinct groups in which sequences begin
    opening: Ints  #: [n] each sequence's position in `opening_group`


def make_layout(
    ends: ArrayLike,
    row: ArrayLike,
    state: ArrayLike,
    target: ArrayLike | None = None,
    *,
    start: int,
    group: ArrayLike | None = None,
    listed: ArrayLike = UNLIMITED,
) -> Layout:
    """A `Layout` with the types that the kernels are compiled for."""
    ends, state = np.array(ends, np.int64), np.array(state, np.int64)
    if group is None:
        group = np.zeros(1, np.int32)
        opening_group, opening = np.zeros(1, np.int64), np.zeros(len(ends), np.int64)
    else:
        group = np.require(group, np.int32, ["C", "W"])
        first = group[np.append(0, ends[:-1])].astype(np.int64)
        opening_group, opening = np.unique(first, return_inverse=True)
    target = np.full(len(state), -1) if target is None else np.array(target, np.int64)
    row = np.require(row, np.int32, ["C", "W"])
    listed = np.full(len(state), listed, np.int64)
    return Layout(ends, row, group, state, target, listed, start, opening_group, opening)


@inline
def group_at(group: Rows, t: int) -> int:
    return get(group, t) if len(group) > 1 else 0


@inline
def among(groups: int, g: int) -> int:
    """A group's place along a leading axis, which may have one entry for all."""
    return g if groups > 1 else 0


@inline
def span_of(ends: Ints, n: int) -> tuple[int, int]:
    """Where sequence `n` begins, and its length."""
    begin = get(ends, n - 1) if n else 0
    return begin, get(ends, n) - begin


@loop
def longest(ends: Ints) -> int:
    length = 0
    for n in range(len(ends)):
        length = max(length, span_of(ends, n)[1])
    return length


@inline
def padded(size: int) -> int:
    return (size + LANES - 1) // LANES * LANES
