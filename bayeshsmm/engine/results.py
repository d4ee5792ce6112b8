"""What the passes fill in."""

from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.laws import Counts, Tables
from bayeshsmm.engine.layout import UNLIMITED, Chain, Floats, Ints
from bayeshsmm.engine.simd import LANES

#: The passes, from the fastest to the most general. Each hands on what it cannot do exactly.
IN_LANES, IN_PANELS, BY_START = 0, 1, 2
#: The first of them to try is then chosen by the size of the data.
BY_SIZE = -1


class Sums(NamedTuple):
    route: Ints  #: [n] the pass that has each sequence
    loglik: Floats  #: [n]
    occupancy: Floats  #: [S, U], [S, T] or empty
    counts: Counts


class Score(NamedTuple):
    #: Of the log-likelihood. For a vector start, the transitions' and the initial law's are plain
    #: counts. Past the listed lengths, that of the stays is right for any smooth change of a law.
    gradient: Chain
    stays: Floats  #: [R, W] the expected number of stays, censored ones included
    in_tail: float  #: the expected number of stays that outlast the table, seen or not


class Expectations(NamedTuple):
    loglik: Floats  #: [n]
    occupancy: Floats  #: [S, U] the gradient in `log_emission`, or [S, T] smoothed probabilities
    score: Score
    route: Ints  #: [n] the pass that did each sequence


class Filtered(NamedTuple):
    probabilities: Floats  #: [T, S] P(Z_t | y_<=t); zeros from where a sequence is impossible
    running: Floats  #: [T] the log-likelihood of a sequence up to and including t
    # The rest are empty unless messages were asked for. They are logs, less the sum of `shift`.
    entry: Floats  #: [T, W] a stay starts at t, before its emission
    leave: Floats  #: [T, W] a stay ends at t
    shift: Floats  #: [T]
    oldest: int = UNLIMITED  #: no stay of a greater age has borne on any step


class Forward(NamedTuple):
    """Log probabilities at each step t, given the data before it."""

    predicted: Floats  #: [T, S]
    entry: Floats  #: [T, W] a stay begins at t
    leave: Floats  #: [T, W] a stay ended at t - 1
    tail: Floats  #: [T, W] the age is D or more
    shift: Floats  #: [T] the observation at t; -inf from where the data are impossible
    live: Ints  #: [T, W] the number of ages that still matter


class Backward(NamedTuple):
    """Log probabilities, in which each observation's is divided by its `Forward.shift`."""

    without: Floats  #: [T, S] the state at t, and all the data but the observation at t
    young: Floats  #: [T, W] the data after t, given that a stay begins at t


def no_counts(tables: Tables) -> Counts:
    laws = tables.laws
    return Counts(
        np.zeros(laws.log.shape),
        np.zeros(laws.position.shape),
        np.zeros(tables.log_jump.shape),
        np.zeros(tables.log_opening.shape),
        np.zeros(LANES),
    )
