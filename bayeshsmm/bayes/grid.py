"""The steps of `engine.choose_grid` as compiled code takes them, between evaluations of a law.

The table of an unbounded law is thus sized anew at every point that a sampler visits.
`limits` holds the longest stay that the data allow, the number of points, the least length of a
table and the tolerance in the log-likelihood.
"""

import math

import numpy as np

from bayeshsmm.engine import grid
from bayeshsmm.engine.grid import MOST_CELLS, holds_all_mass, propose_grid
from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.layout import Floats

LONGEST, POINTS, LEAST, TOLERANCE = range(4)
#: In place of a length: the table will do, or no table within the limits would.
SETTLED, HOPELESS = 0, -1

#: A table this long costs no more than the nodes of the quadrature.
_CHEAP = 296
#: How far past the data a table may grow in search of a law's bulk.
_FURTHEST = 2**16


@kernel
def probes_for(limits: Floats, at_least: int) -> Floats:
    """The lengths at which a law is first looked at."""
    return grid.probes_for(max(int(limits[LONGEST]), at_least, _CHEAP))


@kernel
def grid_from(
    probed: Floats, probes: Floats, limits: Floats, at_least: int
) -> tuple[Floats, Floats]:
    """A `Grid`'s lengths and tail weights. It has no tail if it would be past the size limit."""
    (groups, windows, _), log_limit = probed.shape, math.log(limits[TOLERANCE] / limits[POINTS])
    lengths, weights = propose_grid(
        probed, probes, log_limit, at_least, int(probes[-1]), int(limits[LONGEST])
    )
    if at_least == HOPELESS or groups * windows * (len(lengths) + 32) > MOST_CELLS:
        return np.ones(1), np.empty((2, windows, 0))
    return lengths, weights


@kernel
def ages_needed(table: Floats, weights: Floats, limits: Floats) -> int:
    """A longer length to try if a table misses some of a law's mass."""
    nodes = weights.shape[2]
    ages, allowed = table.shape[2] - nodes, max(2 * limits[TOLERANCE] / limits[POINTS], 1e-10)
    # The laws of many groups are of one kind, and a few of them tell.
    if not nodes or holds_all_mass(
        table, weights, allowed, len(table) // 4 + 1 if nodes == 1 else 1
    ):
        return SETTLED
    return 2 * ages if ages < max(limits[LONGEST], _FURTHEST) else HOPELESS
