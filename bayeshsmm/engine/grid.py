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
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER

#: The most lengths, over all windows and groups, that a table may hold (about 160 bytes each).
MOST_CELLS = 2**25
_PROBES = np.unique(np.ceil(2 ** np.arange(0, 31, 0.25)))
_SINGLE_STEPS, _NODES_PER_PANEL, _PANELS = 64, 12, 44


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


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """Whole offsets and weights that sum a smooth function over 1, 2, ..., in doubling panels."""
    offsets, weights = [np.arange(1.0, _SINGLE_STEPS + 1)], [np.ones(_SINGLE_STEPS)]
    roots = legendre.leggauss(_NODES_PER_PANEL)[0]
    for size in _SINGLE_STEPS * 2 ** np.arange(_PANELS):
        steps = np.floor((roots + 1) / 2 * size)
        # Past 2**16 steps the mean of a polynomial over the panel is its integral, to rounding.
        dense = min(int(size), 2**16)
        means = legendre.legvander((2 * np.arange(dense) + 1) / dense - 1, len(roots) - 1).mean(0)
        basis = legendre.legvander((2 * steps + 1) / size - 1, len(roots) - 1)
        offsets.append(size + 1 + steps)
        weights.append(size * np.linalg.solve(basis.T, means))
    return np.concatenate(offsets), np.concatenate(weights)


@kernel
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
    probes = _PROBES[: np.searchsorted(_PROBES, max(longest, at_least)) + 5]
    probed = np.ascontiguousarray(log_pmf(probes))
    groups, windows = probed.shape[:2]
    log_ratio, first = np.empty(windows), int(np.searchsorted(probes, at_least + 1))
    safe = _first_safe_probe(probed, probes, first, math.log(tolerance / points), log_ratio)
    ages = int(probes[safe]) - 1 if safe >= 0 else max(longest, at_least)
    check_table_size(groups, windows, ages)
    if safe >= 0:
        ending = np.log(-np.expm1(log_ratio))
        weights = np.array([-ending, log_ratio - 2 * ending])[:, :, None]
        if ages < longest:
            return Grid(np.arange(1.0, ages + 2), weights, exact=False)
        ages = max(longest, at_least)
    offsets, weights = _quadrature()
    while True:
        lengths = np.concatenate([np.arange(1.0, ages + 1), ages + offsets])
        table = log_pmf(lengths)
        nodes = table[..., ages:] + np.log(weights)
        mass = np.exp(table[..., :ages]).sum(-1) + np.exp(nodes).sum(-1)
        if np.all(np.abs(mass - 1) < max(tolerance / points, 1e-12 + 2e-14 * ages)):
            break
        ages *= 2  # the bulk of a law lies among the nodes, which are too sparse for it
        check_table_size(groups, windows, ages)
    steps = nodes + np.log(offsets)
    matters = (steps > steps.max(-1, keepdims=True) - 40).any((0, 1))
    used = max(2, len(matters) - int(np.argmax(matters[::-1]))) if matters.any() else 2
    with np.errstate(divide="ignore"):
        both = np.log([weights[:used], weights[:used] * (offsets[:used] - 1)])
    return Grid(lengths[: ages + used], np.repeat(both[:, None], windows, axis=1), exact=True)


def check_table_size(groups: int, windows: int, ages: int) -> None:
    """Refuse a table of stays that is past the limit, before anything is allocated."""
    cells = groups * windows * (ages + 32)
    if cells > MOST_CELLS:
        rows = f" at each of {groups:,} distinct covariate rows" if groups > 1 else ""
        raise TableTooLong(
            f"Following stays of up to {ages:,} steps in {windows:,} laws{rows} would need about "
            f"{cells * 160 / 2**30:,.1f} GiB; the limit is {MOST_CELLS:,} table entries. Use a "
            "coarser time step or a law with a lighter tail, or round the covariates."
        )
