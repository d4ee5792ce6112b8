"""The seam: parameters become tables, the engine turns tables into counts, counts into a score."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm import engine
from bayeshsmm.engine.grid import check_table_size
from bayeshsmm.engine.passes import Filtered
from bayeshsmm.families import NUMPY, Simplex
from bayeshsmm.families.namespace import Array, Namespace
from bayeshsmm.models.binding import Binding, Sample, bind
from bayeshsmm.models.emissions import Points
from bayeshsmm.models.parameter import Params
from bayeshsmm.models.structure import Structure

#: The error in the log-likelihood that closing the table of an unbounded law may cause.
EXACT = 1e-9
_CELLS_PER_CHUNK = 49_152  # densities are evaluated in pieces that stay in the cache

#: log 0, 0 * inf and the like are meaningful in tables, and the engine reads them correctly.
quietly = np.errstate(all="ignore")


class Evaluation(NamedTuple):
    """One sweep. `occupancy` is overwritten by the next sweep of the same `Likelihood`."""

    loglik: float
    occupancy: Array | None  #: [S, U]; None for an observed chain with no gaps
    score: engine.Score
    grid: engine.Grid
    chain: engine.Chain


def chain_tables(
    xp: Namespace, structure: Structure, values: Params, grid: engine.Grid, groups: Any
) -> engine.Chain:
    """The engine's tables, from the chain's parameters with a leading axis of 1 or `groups`."""
    rows, size = structure.natural["transition"].shape
    stays = structure.stays
    log_initial = xp.log(values["initial"]) if "initial" in values else xp.zeros((1, rows))
    return engine.Chain(
        stays.log_table(xp, values, grid, groups) if stays else xp.zeros((groups, rows, 1)),
        xp.broadcast_to(xp.log(values["transition"]), (groups, rows, size)),
        xp.broadcast_to(log_initial, (groups, rows)),
    )


def numeric_chain(
    structure: Structure, values: Params, grid: engine.Grid, groups: int
) -> engine.Chain:
    """`chain_tables` in the form that the kernels take."""
    check_table_size(groups, len(grid.tail_weights[0]), grid.ages)
    tables = chain_tables(NUMPY, structure, values, grid, groups)
    return engine.Chain(*(np.array(table, order="C") for table in tables))


def grid_for(
    structure: Structure,
    values: Params,
    *,
    longest: int,
    points: int,
    tolerance: float,
    at_least: int = 1,
    at_most: float = np.inf,
) -> engine.Grid:
    """The grid for a chain's parameters; the arguments are those of `Stays.grid`."""
    stays = structure.stays
    if stays is None:
        return engine.bounded_grid(len(structure.states) ** structure.order, 1)
    varying = any(name.startswith("sojourn_") for name in structure.designs)
    if stays.geometric and not varying:
        return engine.geometric_grid(len(stays.state))
    return stays.grid(
        values,
        longest=longest,
        points=points,
        tolerance=tolerance,
        at_least=at_least,
        at_most=at_most,
    )


class Likelihood:
    """A structure bound to data. It keeps scratch memory, so each thread needs its own `copy`."""

    def __init__(
        self, structure: Structure, sample: Sample, binding: Binding | None = None
    ) -> None:
        self.structure, self.sample = structure, sample
        self.binding = binding or bind(structure, sample)
        #: Raised whenever the data put weight on the tail of a table.
        self.least_ages = 1 if self.binding.tally is None else self.binding.longest
        #: A longer table raises `TableTooLong`.
        self.most_ages = np.inf
        self._chain_names = structure.names_of(emissions=False)
        self._emission_names = structure.names_of(emissions=True)

    def copy(self, most_ages: float = np.inf) -> "Likelihood":
        """The same likelihood with no memory of earlier calls."""
        other = Likelihood(self.structure, self.sample, self.binding)
        other.most_ages = most_ages
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return Likelihood, (self.structure, self.sample, self.binding)

    @cached_property
    def _table(self) -> Array:
        return np.empty((len(self.structure.states), len(self.binding.points[0].x)))

    @cached_property
    def _scratch(self) -> Array:
        shape = self._table.shape if self.binding.points else np.shape(self.binding.allowed)
        return np.empty(engine.scratch_size(*shape, self.binding.layout))

    def chain_values(self, params: Params) -> Params:
        return self.structure.expand(NUMPY, params, self.binding.matrices, self._chain_names)

    def _chunks(self, params: Params) -> Iterator[tuple[slice, Params, list[Points]]]:
        """The emissions' parameters and points, a few thousand at a time."""
        structure, binding = self.structure, self.binding
        step = max(_CELLS_PER_CHUNK // len(structure.states), 1024)
        for first in range(0, len(binding.points[0].x), step):
            rows = slice(first, first + step)
            matrices = {name: matrix[rows] for name, matrix in binding.matrices.items()}
            values = structure.expand(NUMPY, params, matrices, self._emission_names)
            yield rows, values, [points.at(rows) for points in binding.points]

    @quietly
    def log_emission(self, params: Params) -> Array:
        """[S, U], with known states applied. The next call overwrites it."""
        emissions, allowed = self.structure.emissions, self.binding.allowed
        if emissions is None:
            return allowed
        for rows, values, points in self._chunks(params):
            self._table[:, rows] = emissions.log_table(NUMPY, values, points)
        if allowed is not None:
            np.add(self._table, allowed, out=self._table)
        return self._table

    @quietly
    def tables(self, params: Params) -> tuple[engine.Chain, engine.Grid]:
        """The chain on a grid that is long enough as far as is known."""
        values, binding = self.chain_values(params), self.binding
        grid = grid_for(
            self.structure,
            values,
            longest=binding.longest,
            points=len(self.sample.sequences.values),
            tolerance=EXACT,
            at_least=self.least_ages,
            at_most=self.most_ages,
        )
        return numeric_chain(self.structure, values, grid, binding.groups), grid

    def _settled[R](
        self,
        params: Params,
        run: Callable[[Array, engine.Chain, Array, engine.Layout], R],
        tail_matters: Callable[[R, tuple[Any, ...], engine.Grid], bool],
    ) -> tuple[R, tuple[Any, ...], engine.Grid]:
        """Run a pass on ever longer tables until its result does not rest on their tails."""
        log_emission = self.log_emission(params)
        while True:
            chain, grid = self.tables(params)
            arguments = (log_emission, chain, grid.tail_weights, self.binding.layout)
            result = run(*arguments)
            if grid.exact or not tail_matters(result, arguments, grid):
                return result, arguments, grid
            self.least_ages = min(3 * grid.ages, self.binding.longest)

    def _differ(self, upper: Array, lower: Array) -> bool:
        return not np.allclose(upper, lower, rtol=1e-14, atol=EXACT)

    def _sweep(self, params: Params, mode: int) -> tuple[Any, tuple[Any, ...], engine.Grid]:
        return self._settled(
            params,
            lambda *arguments: engine.expectations(*arguments, mode, self._scratch),
            lambda result, *_: result.score.in_tail > EXACT,
        )

    def evaluate(self, params: Params) -> Evaluation:
        """The log-likelihood and the expected counts."""
        tally = self.binding.tally
        if tally is None:
            result, arguments, grid = self._sweep(params, engine.BY_ROW)
            return Evaluation(
                float(result.loglik.sum()), result.occupancy, result.score, grid, arguments[1]
            )
        chain, grid = self.tables(params)
        terms, score = engine.tally_score(chain, grid.tail_weights, self.binding.layout, tally)
        return Evaluation(float(terms @ tally.count), None, score, grid, chain)

    def _by_stay(self, params: Params) -> Array:
        """The log probability of each stay of an observed chain with no gaps, in order."""
        binding, (chain, grid) = self.binding, self.tables(params)
        terms = engine.tally_score(chain, grid.tail_weights, binding.layout, binding.tally)[0]
        return terms[binding.kind_of_stay]

    def per_sequence(self, params: Params) -> Array:
        """The log-likelihood of each sequence."""
        if self.binding.tally is not None:
            return np.add.reduceat(self._by_stay(params), self.binding.first_stays)
        return self._settled(
            params,
            engine.log_likelihood,
            lambda upper, arguments, _: self._differ(
                upper, engine.log_likelihood(*_cut(arguments))
            ),
        )[0]

    def smoothed(self, params: Params) -> Array:
        """[T, S] P(Z_t | all the data)."""
        result = self._sweep(params, engine.BY_TIME)[0]
        self.require_possible(params, result.loglik)
        return engine.normalised_columns(result.occupancy).T

    def filtered(self, params: Params, messages: bool = False) -> tuple[Filtered, tuple[Any, ...]]:
        """The forward pass, possible or not, and the engine's arguments for it."""

        def tail_matters(upper: Filtered, arguments: tuple[Any, ...], _: engine.Grid) -> bool:
            return self._differ(upper.running, engine.filtering(*_cut(arguments), False).running)

        return self._settled(params, lambda *a: engine.filtering(*a, messages), tail_matters)[:2]

    def best_path(self, params: Params) -> tuple[Array, Array]:
        """[T] a most probable path, and each sequence's log P(path, data)."""

        def tail_matters(result: tuple[Array, Array], _: Any, grid: engine.Grid) -> bool:
            can_end = self.structure.can_end
            return engine.longest_run(result[0], self.binding.layout.ends, can_end) > grid.ages

        path, scores = self._settled(params, engine.viterbi, tail_matters)[0]
        self.require_possible(params, scores)
        return path, scores

    def pointwise(self, params: Params) -> Array:
        """[T] log P(y_t | all other observations)."""
        allowed = self.binding.allowed

        def run(log_emission: Array, *rest: Any) -> Array:
            kept = np.zeros_like(log_emission) if allowed is None else allowed
            return engine.leave_one_out(log_emission, kept, *rest)

        return self._settled(params, run, lambda upper, a, _: self._differ(upper, run(*_cut(a))))[0]

    def require_possible(self, params: Params, loglik: Array) -> None:
        if np.isneginf(loglik).any():
            raise self.impossible(params)

    def impossible(self, params: Params) -> ValueError:
        """The error for data of probability zero, which says where they became so."""
        binding, sequences = self.binding, self.sample.sequences
        if binding.tally is None:
            step = int(np.argmax(np.isneginf(self.filtered(params)[0].running)))
            n = np.searchsorted(binding.layout.ends, step, side="right")
        else:
            kinds, stay = binding.kind_of_stay, int(np.argmax(np.isneginf(self._by_stay(params))))
            n = np.searchsorted(binding.first_stays, stay, side="right") - 1
            step = binding.layout.ends[n - 1] if n else 0
            step += binding.tally.length[kinds[binding.first_stays[n] : stay + 1]].sum()
        # Steps of the engine are the last points of each sequence.
        t = min(step + sequences.ends[n] - binding.layout.ends[n], sequences.ends[n] - 1)
        return ValueError(
            f"The data become impossible under this model at {sequences.locate(int(t))}: no path "
            "of states gives them any probability. Check the zeros among the probabilities, the "
            "shortest and longest stays allowed, and any known states."
        )

    @quietly
    def score(self, params: Params, evaluation: Evaluation) -> Params:
        """The gradient of each parameter that has free entries, on its link scale.

        For a simplex it is the gradient in the logs of the entries, not yet held to sum to 1.
        """
        structure, gradient = self.structure, evaluation.score.gradient
        names = {(p.base or p).name for p in structure.parameters.values() if p.free.any()}
        values = self.chain_values(params)
        found = {"transition": gradient.log_transition, "initial": gradient.log_initial}
        found = {name: found[name] for name in found if name in names}
        if structure.stays:
            found |= structure.stays.score(values, evaluation.grid, gradient.log_stay, names)
        scores = self._collected(found, values, slice(None))
        if structure.emissions and evaluation.occupancy is not None:
            for rows, values, points in self._chunks(params):
                found = structure.emissions.score(
                    values, points, evaluation.occupancy[:, rows], names
                )
                for name, score in self._collected(found, values, rows).items():
                    scores[name] = scores.get(name, 0.0) + score
        return scores

    def _collected(self, found: Params, values: Params, rows: slice) -> Params:
        """Sum scores over their leading axis, through the design matrix where there is one."""
        scores = {}
        for name, score in found.items():
            if name not in self.structure.designs:
                scores[name] = score.sum(0)
                continue
            if isinstance(self.structure.natural[name].constraint, Simplex):
                score = score - values[name] * score.sum(-1, keepdims=True)
            scores[f"{name}_coef"] = np.tensordot(score, self.binding.matrices[name][rows], (0, 0))
        return scores


def _cut(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same tables with no tail: a lower bound, as the tail is an upper one."""
    log_emission, chain, tail_weights, layout = arguments
    return log_emission, chain, np.full_like(tail_weights, -np.inf), layout
