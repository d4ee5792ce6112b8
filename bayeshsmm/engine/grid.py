"""Where an unbounded sojourn law is evaluated, so that nobody has to choose a cap.

The engine follows D lengths and closes the table with a geometric tail. There are two closures.

- If D is below the longest sequence, the tail is an upper bound on the law and has negligible
  mass. The likelihood is then exact unless the data put weight on the tail, which callers check.
- Otherwise no stay can be seen to outlast the table. Only the tail's mass and mean matter, and
  both are found by quadrature over whole lengths.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from bayeshsmm.engine.jit import kernel, routine
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.tables import stay_totals

#: The most lengths, over all windows and groups, that a table may hold (about 160 bytes each).
MOST_CELLS = 2**25
_PROBES = np.unique(np.ceil(2 ** np.arange(0, 31, 0.25)))
_SINGLE_STEPS, _NODES_PER_PANEL, _PANELS = 64, 12, 44
_MIDPOINT_SERIES = (-1 / 24, 7 / 5760, -31 / 967_680, 127 / 154_828_800, -73 / 3_503_554_560)


class TableTooLong(ValueError):
    """A law needs a longer table than the limit allows."""


@dataclass(frozen=True)
class Grid:
    lengths: Floats  #: [D + M] the stays at which log pmfs are evaluated: 1..D, then the nodes
    #: [2, W, M] logs of the nodes' weights in the tail's mass and in its steps past D + 1
    tail_weights: Floats
    exact: bool  #: whether the result holds whatever weight the data put on the tail
    #: If given, `Chain.log_stay` is the log pmf at `lengths` times this matrix.
    mix: Floats | None = None

    @property
    def ages(self) -> int:
        return len(self.lengths) - self.tail_weights.shape[2]


def bounded_grid(windows: int, longest_stay: int) -> Grid:
    """For laws that end at `longest_stay`."""
    return Grid(np.arange(1.0, longest_stay + 1), np.empty((2, windows, 0)), exact=True)


def geometric_grid(windows: int) -> Grid:
    """For geometric laws, whose tail has mass f(2) / f(1) and overshoot f(3) / f(1)²."""
    weights = np.full((2, windows, 2), NEVER)
    weights[0, :, 0] = weights[1, :, 1] = 0.0
    mix = np.array([[1.0, -1.0, -2.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]])
    return Grid(np.arange(1.0, 4.0), weights, exact=True, mix=mix)


def _legendre_means(size: int) -> Floats:
    """The means of the Legendre polynomials over the midpoints of `size` equal parts of [-1, 1]."""
    slopes: np.ndarray = np.eye(_NODES_PER_PANEL)
    means = slopes[0].copy()
    # The Euler-Maclaurin series, which ends for a polynomial. Odd polynomials have mean 0.
    for order, factor in enumerate(_MIDPOINT_SERIES):
        slopes = legendre.legder(slopes, 2 if order else 1)
        means[::2] += factor * (2 / size) ** (2 * order + 2) * slopes.sum(0)[::2]
    return means


def _quadrature() -> tuple[Floats, Floats]:
    """Whole offsets in doubling panels, and the log weights that sum a smooth f(x) and
    (x - 1) f(x) over x = 1, 2, ..."""
    offsets, weights = [np.arange(1.0, _SINGLE_STEPS + 1)], [np.ones(_SINGLE_STEPS)]
    roots = legendre.leggauss(_NODES_PER_PANEL)[0]
    for size in _SINGLE_STEPS * 2 ** np.arange(_PANELS):
        steps = np.floor((roots + 1) / 2 * size)
        basis = legendre.legvander((2 * steps + 1) / size - 1, len(roots) - 1)
        offsets.append(size + 1 + steps)
        weights.append(size * np.linalg.solve(basis.T, _legendre_means(int(size))))
    nodes, mass = np.concatenate(offsets), np.concatenate(weights)
    with np.errstate(divide="ignore"):
        return nodes, np.log([mass, mass * (nodes - 1)])


_OFFSETS, _LOG_WEIGHTS = _quadrature()


@routine
def _first_safe_probe(
    log_pmf: Floats, probes: Floats, first: int, log_limit: float, log_ratio: Floats
) -> int:
    """The first probe from which a geometric bound on every law is negligible, or -1.

    Leaves the bound's ratio for each window in `log_ratio`.
    """
    G, W, P = log_pmf.shape
    for g in range(G):
        for w in range(W):
            mode = 0
            for p in range(P):
                mode = p if log_pmf[g, w, p] > log_pmf[g, w, mode] else mode
            if not log_pmf[g, w, mode] > NEVER:
                return -1
            first = max(first, mode + 1)
    for p in range(first, P - 1):
        worst = NEVER
        for g in range(G):
            for w in range(W):
                worst = max(worst, log_pmf[g, w, p])
        if worst > log_limit:
            continue
        for w in range(W):
            ratio, highest = -700.0, NEVER
            for g in range(G):
                highest = max(highest, log_pmf[g, w, p])
                for later in range(p + 1, P):
                    if log_pmf[g, w, later] > NEVER:
                        fall = log_pmf[g, w, later] - log_pmf[g, w, p]
                        ratio = max(ratio, fall / (probes[later] - probes[p]))
            # A concave log pmf lies above its chords, but below the line through the last one.
            for g in range(G):
                if log_pmf[g, w, p] > NEVER:
                    fall = log_pmf[g, w, p] - log_pmf[g, w, p - 1]
                    ratio = max(ratio, fall / (probes[p] - probes[p - 1]))
            log_ratio[w] = ratio
            ending = math.log(-math.expm1(ratio)) if ratio < 0.0 else NEVER
            worst = max(worst, highest - 2 * ending) if ending > NEVER else math.inf
        if worst <= log_limit:
            return p
    return -1


@kernel
def probes_for(reach: int) -> Floats:
    """The lengths at which a law is first looked at, to a little past `reach`."""
    count = 0
    while count < len(_PROBES) and _PROBES[count] < reach:
        count += 1
    return _PROBES[: count + 5].copy()


@kernel
def propose_grid(
    probed: Floats, probes: Floats, log_limit: float, at_least: int, bounded_below: int, whole: int
) -> tuple[Floats, Floats]:
    """A grid's lengths and tail weights, from log pmfs at the probes.

    The tail is an upper bound, of one node, if that needs fewer than `bounded_below` lengths.
    Otherwise it is the quadrature, after `whole` lengths.
    """
    windows, first = probed.shape[1], 0
    while first < len(probes) and probes[first] <= at_least:
        first += 1
    log_ratio = np.empty(windows)
    safe = _first_safe_probe(probed, probes, first, log_limit, log_ratio)
    bounded = safe >= 0 and probes[safe] <= bounded_below
    ages, nodes = (int(probes[safe]) - 1, 1) if bounded else (max(whole, at_least), len(_OFFSETS))
    lengths, weights = np.empty(ages + nodes), np.empty((2, windows, nodes))
    for k in range(ages + nodes):
        lengths[k] = k + 1 if k < ages else ages + _OFFSETS[k - ages]
    for w in range(windows):
        if bounded:
            ending = math.log(-math.expm1(log_ratio[w]))
            weights[0, w, 0], weights[1, w, 0] = -ending, log_ratio[w] - 2 * ending
            continue
        for m in range(nodes):
            weights[0, w, m], weights[1, w, m] = _LOG_WEIGHTS[0, m], _LOG_WEIGHTS[1, m]
    return lengths, weights


@kernel
def holds_all_mass(table: Floats, tail_weights: Floats, allowed: float, every: int) -> bool:
    """Whether the laws of every so many groups sum to 1. Sparse nodes can miss a law's bulk."""
    allowed += 2e-14 * (table.shape[2] - tail_weights.shape[2])
    for g in range(0, len(table), every):
        for w in range(table.shape[1]):
            if not abs(stay_totals(table, tail_weights, g, w)[0]) <= allowed:
                return False
    return True


def choose_grid(
    log_pmf: Callable[[Floats], Floats],
    *,
    longest: int,
    points: int,
    tolerance: float,
    at_least: int = 1,
) -> Grid:
    """A grid for the laws whose log pmfs, [G, W, lengths], the function gives.

    `longest` is the longest stay that the data allow and `points` their number. The closure moves
    the log-likelihood by about `tolerance` at most, unless the data put weight on the tail: then
    ask again with a larger `at_least`.
    """
    probes, allowed = probes_for(max(longest, at_least)), tolerance / points
    probed, longest, at_least = np.array(log_pmf(probes), order="C"), int(longest), int(at_least)
    while True:
        lengths, weights = propose_grid(
            probed, probes, math.log(allowed), at_least, longest, longest
        )
        ages = len(lengths) - weights.shape[2]
        check_table_size(len(probed), probed.shape[1], ages)
        if weights.shape[2] == 1:
            return Grid(lengths, weights, exact=False)
        table = np.array(log_pmf(lengths), order="C")
        if holds_all_mass(table, weights, max(allowed, 1e-12), 1):
            break
        at_least = 2 * ages
    steps = table[..., ages:] + np.logaddexp(*_LOG_WEIGHTS)
    matters = (steps > steps.max(-1, keepdims=True) - 40).any((0, 1))
    used = max(2, np.flatnonzero(matters).max(initial=0) + 1)
    return Grid(lengths[: ages + used], weights[..., :used].copy(), exact=True)


def check_table_size(groups: int, windows: int, ages: int) -> None:
    """Refuse a table of stays that is past the limit, before anything is allocated."""
    cells = groups * windows * (ages + 32)
    if cells > MOST_CELLS:
        rows = f" at each of {groups:,} distinct covariate rows" if groups > 1 else ""
        remedy = ", or round the covariates" if groups > 1 else ""
        raise TableTooLong(
            f"Following stays of up to {ages:,} steps in {windows:,} laws{rows} would need about "
            f"{cells * 160 / 2**30:,.1f} GiB; the limit is {MOST_CELLS:,} table entries. Use a "
            f"coarser time step or a law with a lighter tail{remedy}."
        )
