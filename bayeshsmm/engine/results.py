"""What the passes fill in."""

from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.laws import Counts, Tables
from bayeshsmm.engine.layout import Floats, Ints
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


class Filtered(NamedTuple):
    probabilities: Floats  #: [T, S] P(Z_t | y_<=t); zeros from where a sequence is impossible
    running: Floats  #: [T] the log-likelihood of a sequence up to and including t
    # The rest are empty unless messages were asked for. They are logs, less the sum of `shift`.
    entry: Floats  #: [T, W] a stay starts at t, before its emission
    leave: Floats  #: [T, W] a stay ends at t
    shift: Floats  #: [T]


def no_counts(tables: Tables) -> Counts:
    laws = tables.laws
    return Counts(
        np.zeros(laws.log.shape),
        np.zeros(laws.position.shape),
        np.zeros(tables.log_jump.shape),
        np.zeros(tables.log_opening.shape),
        np.zeros(LANES),
    )
