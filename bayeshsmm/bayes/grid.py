"""`engine.choose_grid` in steps that compiled code can take between evaluations of a law.

The table of an unbounded law is thus sized anew at every point that a sampler visits.
`limits` holds the longest stay that the data allow, the number of points, the least length of a
table and the tolerance in the log-likelihood.
"""

import math

import numpy as np

from bayeshsmm.engine.grid import _PROBES, MOST_CELLS, _first_safe_probe, _quadrature
from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER, cleaned

LONGEST, POINTS, LEAST, TOLERANCE = range(4)
#: In place of a length: the table will do, or no table within the limits would.
SETTLED, HOPELESS = 0, -1

_OFFSETS, _WEIGHTS = _quadrature()
#: A table this long costs no more than the nodes of the quadrature.
_CHEAP = len(_OFFSETS) // 2
#: How far past the data a table may grow in search of a law's bulk.
_FURTHEST = 2**16


@kernel
def probes_for(limits: Floats, at_least: int) -> Floats:
    """The lengths at which a law is first looked at."""
    reach, count = max(limits[LONGEST], at_least, _CHEAP), 0
    while count < len(_PROBES) and _PROBES[count] < reach:
        count += 1
    return _PROBES[: count + 5].copy()


@kernel
def grid_from(
    probed: Floats, probes: Floats, limits: Floats, at_least: int
) -> tuple[Floats, Floats]:
    """A `Grid`'s lengths and tail weights. It has no tail if it would be past the size limit."""
    groups, windows = probed.shape[:2]
    first, log_ratio = 0, np.empty(windows)
    while first < len(probes) and probes[first] <= at_least:
        first += 1
    log_limit = math.log(limits[TOLERANCE] / limits[POINTS])
    safe = _first_safe_probe(probed, probes, first, log_limit, log_ratio)
    ages = int(probes[safe]) - 1 if safe >= 0 else max(int(limits[LONGEST]), at_least)
    nodes = 1 if safe >= 0 else len(_OFFSETS)
    if at_least == HOPELESS or groups * windows * (ages + 32) > MOST_CELLS:
        ages, nodes = 1, 0
    lengths, weights = np.empty(ages + nodes), np.empty((2, windows, nodes))
    for k in range(ages + nodes):
        lengths[k] = k + 1 if k < ages else ages + _OFFSETS[k - ages]
    for w in range(windows):
        for m in range(nodes):
            if safe >= 0:
                ending = math.log(-math.expm1(log_ratio[w]))
                weights[0, w, m], weights[1, w, m] = -ending, log_ratio[w] - 2 * ending
            else:
                weights[0, w, m] = math.log(_WEIGHTS[m])
                weights[1, w, m] = weights[0, w, m] + math.log(_OFFSETS[m] - 1) if m else NEVER
    return lengths, weights


@kernel
def ages_needed(table: Floats, weights: Floats, limits: Floats) -> int:
    """A longer length to try if a table misses some of a law's mass, as sparse nodes can."""
    nodes = weights.shape[2]
    ages = table.shape[2] - nodes
    allowed = max(2 * limits[TOLERANCE] / limits[POINTS], 1e-10 + 2e-14 * ages)
    # The laws of many groups are of one kind, and a few of them tell.
    for g in range(0, len(table) if nodes else 0, len(table) // 4 + 1 if nodes == 1 else 1):
        for w in range(table.shape[1]):
            mass = 0.0
            for k in range(ages + nodes):
                weight = 0.0 if k < ages else weights[0, w, k - ages]
                mass += math.exp(cleaned(table[g, w, k]) + weight)
            if not abs(mass - 1) <= allowed:
                return 2 * ages if ages < max(limits[LONGEST], _FURTHEST) else HOPELESS
    return SETTLED
