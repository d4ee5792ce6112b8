"""What the engine is given.

Sizes: S states, W windows, A successors of a state, G groups, U distinct observations, T points.

A *window* is a state together with one law for its stays: one per state, or one per pair
(state, next state). A *group* is one set of the chain's parameters; each point names its group.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Rows = NDArray[np.int32]

#: How the first stay of a sequence is treated. UNDER_WAY is the stationary start given the first
#: state, which has a law of its own. CENSORED is for fully observed chains only.
FRESH, STATIONARY, CENSORED, UNDER_WAY = 0, 1, 2, 3


class Chain(NamedTuple):
    """The parameters of a chain as log tables, C-contiguous. Gradients come in the same form."""

    #: [G, W, D + M]: log P(K = 1..D), then the M nodes of the tail (see `Grid`). The engine
    #: normalises each law. A Markov chain has D = 1, M = 0 and a diagonal in `log_transition`.
    log_stay: Floats
    #: [G, S, A]: state i moves to (i * A) % S + a, so A = S is an ordinary matrix and A < S a
    #: chain of higher order on its contexts. A row of -inf is an absorbing state.
    log_transition: Floats
    #: [G, S]: ignored under a stationary start.
    log_initial: Floats


class Layout(NamedTuple):
    """Everything that does not depend on the parameters. Build it with `make_layout`."""

    ends: Ints  #: [n] where each sequence ends
    row: Rows  #: [T] each point's column of the [S, U] table of log emissions
    group: Rows  #: [T], or [1] when there is one group
    state: Ints  #: [W] ascending; every state has a window
    target: Ints  #: [W] the next state, or -1 throughout when laws go by state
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
    return Layout(ends, row, group, state, target, start, opening_group, opening)
