"""Where an unbounded sojourn law is evaluated, so that nobody has to choose a cap.

The engine follows D lengths and closes the table with a geometric tail. There are two closures.

- If D is below the longest sequence, the tail is an upper bound on the law and has negligible
  mass. The likelihood is then exact unless the data put weight on the tail, which callers check.
- Otherwise no stay can be seen to outlast the table. Only the tail's mass and mean matter, and
  both are found by quadrature over whole lengths.

`grid_search` is the one policy. It runs in Python for a model, and compiled inside the PyTensor op.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from bayeshsmm.engine import long_tables
from bayeshsmm.engine.blends import Blend, blend_search
from bayeshsmm.engine.jit import kernel, routine
from bayeshsmm.engine.layout import Chain, Floats
from bayeshsmm.engine.logs import NEVER, log_add
from bayeshsmm.engine.long_tables import ALL_DENSE
from bayeshsmm.engine.tables import stay_totals

#: The most lengths, over all windows and groups, that a table may hold (about 80 bytes each).
MOST_CELLS, _PADDING = 2**25, 32
#: The factor by which a table grows when the data put weight on its tail.
GROWTH = 3
_PROBES = np.unique(np.ceil(2 ** np.arange(0, 31, 0.25)))
_SINGLE_STEPS, _NODES_PER_PANEL, _PANELS = 64, 12, 44
_MIDPOINT_SERIES = (-1 / 24, 7 / 5760, -31 / 967_680, 127 / 154_828_800, -73 / 3_503_554_560)


class TableTooLong(ValueError):
    """A law needs a longer table than the limit allows."""


class Limits(NamedTuple):
    """What a table of stays must serve. Kernels take them all as floats."""

    longest: float  #: the longest stay that the data allow
    points: float  #: their number
    #: The error in the log-likelihood that the closure may cause, if the data avoid the tail.
    tolerance: float
    at_least: float = 1  #: the fewest ages
    at_most: float = math.inf  #: the most lengths
    #: Whether the laws are known to have one mode, so that a bounding tail cannot miss another.
    one_mode: float = True
    listed: float = 0  #: the lengths that must be evaluated, each for itself


@dataclass(frozen=True)
class Grid:
    lengths: Floats  #: [D + M] the stays at which log pmfs are evaluated: 1..D, then the nodes
    #: [2, W, M] logs of the nodes' weights in the tail's mass and in its steps past D + 1
    tail_weights: Floats
    exact: bool  #: whether the result holds whatever weight the data put on the tail
    #: If given, `Chain.log_stay` is the log pmf at `lengths` times this matrix.
    mix: Floats | None = None
    dense: int = ALL_DENSE  #: see `long_tables`
    blend: Blend | None = None  #: if the laws are those at its nodes

    @property
    def ages(self) -> int:
        return len(self.lengths) - self.tail_weights.shape[2]

    def chain(
        self, log_stay: Floats, log_transition: Floats, log_initial: Floats, shift: Any = None
    ) -> Chain:
        tables = (np.array(each, order="C") for each in (log_transition, log_initial))
        chain = Chain(np.require(log_stay, requirements=["C", "W"]), *tables)
        chain = chain if shift is None else chain._replace(shift=np.array(shift, order="C"))
        return chain._replace(position=self.blend.position) if self.blend else chain

    def condensed(self, weights: Floats) -> tuple[Floats, Floats]:
        """The lengths at which the laws were evaluated, and weights on the table moved to them."""
        if self.dense == ALL_DENSE:
            return self.lengths[: weights.shape[2]], weights
        lengths = long_tables.few_lengths(self.lengths, self.ages, self.dense)
        return lengths, long_tables.few_weights(
            np.ascontiguousarray(weights), self.ages, self.dense
        )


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
def probes_for(limits: Limits) -> Floats:
    """The lengths at which a law is first looked at, to a little past the longest."""
    count = 0
    while count < len(_PROBES) and _PROBES[count] < max(limits.longest, limits.at_least):
        count += 1
    return _PROBES[: count + 5].copy()


@kernel
def propose_grid(
    probed: Floats, probes: Floats, limits: Limits, at_least: int
) -> tuple[Floats, Floats]:
    """A grid's lengths and tail weights, from log pmfs at the probes.

    The tail is an upper bound, of one node, if that can begin within the data, and otherwise the
    quadrature. A grid that is past the limits has no tail, and only its last length.
    """
    (groups, windows, _), first = probed.shape, 0
    while first < len(probes) and probes[first] <= at_least:
        first += 1
    log_ratio, log_limit = np.empty(windows), math.log(limits.tolerance / limits.points)
    safe = _first_safe_probe(probed, probes, first, log_limit, log_ratio)
    bounded = safe >= 0 and probes[safe] <= limits.longest
    ages = int(probes[safe]) - 1 if bounded else max(int(limits.longest), at_least)
    nodes = 1 if bounded else len(_OFFSETS)
    if ages + nodes > limits.at_most or groups * windows * (ages + _PADDING) > MOST_CELLS:
        return np.full(1, float(ages)), np.empty((2, windows, 0))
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


@routine
def _first(array: Floats, count: int) -> Floats:
    """A copy of the first entries along the last of three axes."""
    kept = np.empty((array.shape[0], array.shape[1], count))
    for g in range(array.shape[0]):
        for w in range(array.shape[1]):
            for k in range(count):
                kept[g, w, k] = array[g, w, k]
    return kept


@kernel
def verified(table: Floats, weights: Floats, limits: Limits) -> tuple[Floats, Floats]:
    """Both without the nodes that add nothing; with none if a law does not sum to 1, as when
    sparse nodes miss its bulk."""
    (groups, windows, size), nodes = table.shape, weights.shape[2]
    ages, needed = size - nodes, min(nodes, 2)
    allowed = max(2 * limits.tolerance / limits.points, 1e-10 if nodes == 1 else 1e-12)
    # Under a bounding tail, a few groups tell whether their kind of law has another mode.
    for g in range(0, groups, groups // 4 + 1 if nodes == 1 else 1):
        for w in range(windows):
            whole, mass, overshoot = stay_totals(table, weights, g, w)
            if not abs(whole) <= allowed + 2e-14 * ages:
                return table, _first(weights, 0)
            least = log_add(mass, overshoot) - 40
            for m in range(needed, nodes):
                if table[g, w, ages + m] + weights[1, w, m] > least:
                    needed = max(needed, m + 1)
    return _first(table, ages + needed), _first(weights, needed)


#: What `grid_search` calls. A graph has its own links to them.
KERNELS = SimpleNamespace(
    probes_for=probes_for,
    propose_grid=propose_grid,
    verified=verified,
    first_dense=long_tables.first_dense,
    few_lengths=long_tables.few_lengths,
    whole_table=long_tables.whole_table,
)


def grid_search(
    log_pmf: Callable[..., Floats], kernels: SimpleNamespace = KERNELS
) -> Callable[..., tuple[Floats, Floats, Floats, int]]:
    """A function from `Limits` and the laws' parameters to lengths, their table, tail weights and
    the dense pieces. `log_pmf(lengths, params)` is [G, W, lengths]."""
    probes_for, propose_grid, verified = kernels.probes_for, kernels.propose_grid, kernels.verified
    first_dense, few_lengths, whole_table = (
        kernels.first_dense,
        kernels.few_lengths,
        kernels.whole_table,
    )

    def search(limits: Limits, params: Any) -> tuple[Floats, Floats, Floats, int]:
        probes, at_least = probes_for(limits), int(limits.at_least)
        probed = log_pmf(probes, params)
        while True:
            lengths, weights = propose_grid(probed, probes, limits, at_least)
            ages, dense = len(lengths) - weights.shape[2], 0
            needed = first_dense(ages, limits.listed) if limits.one_mode else ALL_DENSE
            while dense != needed:
                dense = needed
                table = log_pmf(lengths if dense < 0 else few_lengths(lengths, ages, dense), params)
                if dense > 0:
                    table, needed = whole_table(table, ages, dense)
            if weights.shape[2] == 0 or (weights.shape[2] == 1 and limits.one_mode):
                return lengths, table, weights, dense
            (table, weights), at_least = verified(table, weights, limits), 2 * ages
            if weights.shape[2]:
                return lengths[: table.shape[2]], table, weights, dense

    return search


def choose_grid(
    log_pmf: Callable[..., Floats], limits: Limits, linked: Floats | None = None
) -> tuple[Floats, Grid]:
    """The table of the laws whose log pmfs, [G, W, lengths], the function gives, and its grid.

    Given the `linked` parameters that vary, it takes some in their place as a second argument.
    """

    def table_at(lengths: Floats, nodes: tuple[Floats, ...]) -> Floats:
        return np.array(log_pmf(lengths, *nodes), order="C")

    limits, blend = Limits(*map(float, limits)), None
    if linked is not None:
        blend = blend_search(table_at)(np.array(linked, order="C"), probes_for(limits), ())
    lengths, table, weights, dense = grid_search(table_at)(limits, (blend.nodes,) if blend else ())
    if not weights.shape[2]:
        check_table_size(len(table), table.shape[1], int(lengths[0]))
        raise TableTooLong("These stays are far longer than the data.")
    blend = blend if blend and blend.pieces else None
    return table, Grid(lengths, weights, weights.shape[2] > 1, dense=dense, blend=blend)


def check_table_size(groups: int, windows: int, ages: int) -> None:
    """Refuse a table of stays that is past the limit, before anything is allocated."""
    cells = groups * windows * (ages + _PADDING)
    if cells > MOST_CELLS:
        rows = f" at each of {groups:,} values of their parameters" if groups > 1 else ""
        raise TableTooLong(
            f"Following stays of up to {ages:,} steps in {windows:,} laws{rows} would need about "
            f"{cells * 80 / 2**30:,.1f} GiB; the limit is {MOST_CELLS:,} table entries. Use a "
            "coarser time step, or a parametric law with a lighter tail."
        )
