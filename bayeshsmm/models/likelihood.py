"""A model bound to data: its parameters become tables, and expected counts its score."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import NUMPY
from bayeshsmm.models.binding import Binding, DataSample, bind
from bayeshsmm.models.emissions import Points
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.tables import EXACT, TableSource, chain_tables

_CELLS_PER_CHUNK = 49_152  # densities are evaluated in pieces that stay in the cache


class Evaluation(NamedTuple):
    """One sweep. `occupancy` is overwritten by the next sweep of the same `Likelihood`."""

    loglik: float
    occupancy: Array  #: [S, U]; empty for an observed chain with no gaps
    score: engine.Score
    grid: engine.Grid
    chain: engine.Chain


class Likelihood(TableSource):
    """A structure bound to data. It keeps scratch memory, so each thread needs its own `copy`."""

    def __init__(
        self, structure: Structure, sample: DataSample, binding: Binding | None = None
    ) -> None:
        self.structure, self.sample = structure, sample
        self.binding = binding or bind(structure, sample)
        self.least_ages = 1 if self.binding.stay_counts is None else self.binding.longest
        #: A longer table raises `TableTooLong`.
        self.most_ages = np.inf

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

    def chain_values(self, params: Params) -> Params:
        return self.structure.chain_values(params, self.binding.matrices)

    def _chunks(self, params: Params) -> Iterator[tuple[slice, Params, list[Points]]]:
        """The emissions' parameters and points, a few thousand at a time."""
        structure, binding = self.structure, self.binding
        step = max(_CELLS_PER_CHUNK // len(structure.states), 1024)
        for first in range(0, len(binding.points[0].x), step):
            rows = slice(first, first + step)
            matrices = {name: matrix[rows] for name, matrix in binding.matrices.items()}
            values = structure.emission_values(params, matrices)
            yield rows, values, [points.at(rows) for points in binding.points]

    @quietly
    def log_emission(self, params: Params) -> Array:
        emissions, allowed = self.structure.emissions, self.binding.allowed
        if emissions is None:
            return np.asarray(allowed)
        for rows, values, points in self._chunks(params):
            self._table[:, rows] = emissions.log_table(NUMPY, values, points)
        if allowed is not None:
            np.add(self._table, allowed, out=self._table)
        return self._table

    @quietly
    def tables(self, params: Params) -> tuple[engine.Chain, engine.Grid]:
        values = self.chain_values(params)
        binding = self.binding
        points = len(self.sample.sequences.values)
        limits = engine.Limits(binding.longest, points, EXACT, self.least_ages, self.most_ages)
        return chain_tables(self.structure, values, limits)

    def evaluate(self, params: Params) -> Evaluation:
        """The log-likelihood and the expected counts."""
        counted = self.binding.stay_counts
        if counted is None:
            result, arguments, grid = self._sweep(params, engine.BY_ROW)
            return Evaluation(
                float(result.loglik.sum()), result.occupancy, result.score, grid, arguments[1]
            )
        chain, grid = self.tables(params)
        terms, score = engine.score_of_stays(chain, grid.tail_weights, self.binding.layout, counted)
        return Evaluation(float(terms @ counted.count), np.empty(0), score, grid, chain)

    def _by_stay(self, params: Params) -> Array:
        """The log probability of each stay of an observed chain with no gaps, in order."""
        binding, (chain, grid) = self.binding, self.tables(params)
        assert binding.stay_counts is not None
        terms = engine.score_of_stays(
            chain, grid.tail_weights, binding.layout, binding.stay_counts
        )[0]
        return terms[binding.stays_in_order[0]]

    def per_sequence(self, params: Params) -> Array:
        if self.binding.stay_counts is None:
            return super().per_sequence(params)
        return np.add.reduceat(self._by_stay(params), self.binding.stays_in_order[1])

    def impossible(self, params: Params) -> ValueError:
        """It says where the data became impossible."""
        binding, sequences = self.binding, self.sample.sequences
        if binding.stay_counts is None:
            step = int(np.argmax(np.isneginf(self.filtered(params)[0].running)))
            n = np.searchsorted(binding.layout.ends, step, side="right")
        else:
            (kinds, first_stays) = binding.stays_in_order
            stay = int(np.argmax(np.isneginf(self._by_stay(params))))
            n = np.searchsorted(first_stays, stay, side="right") - 1
            step = binding.layout.ends[n - 1] if n else 0
            step += int(binding.stay_counts.length[kinds[first_stays[n] : stay + 1]].sum())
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
        names, values = self._estimated, self.chain_values(params)
        found = {"transition": gradient.log_transition, "initial": gradient.log_initial}
        found = {k: v for k, v in (found | {HAZARD: gradient.shift}).items() if k in names}
        found |= structure.stays.score(values, evaluation.grid, gradient, names)
        scores = self._collected(found, values, slice(None))
        return scores | self.emission_score(params, evaluation.occupancy)

    @quietly
    def emission_score(self, params: Params, occupancy: Array) -> Params:
        """`score` for the emissions, given the weight [S, U] of each point in each state."""
        emissions, scores = self.structure.emissions, dict[str, Any]()
        for rows, values, points in self._chunks(params) if emissions else ():
            assert emissions is not None
            found = emissions.score(values, points, occupancy[:, rows], self._estimated)
            for name, score in self._collected(found, values, rows).items():
                scores[name] = scores.get(name, 0.0) + score
        return scores

    @cached_property
    def _estimated(self) -> set[str]:
        """The natural parameters that have free entries or coefficients."""
        return {(p.base or p).name for p in self.structure.parameters.values() if p.free.any()}

    def _collected(self, found: Params, values: Params, rows: slice) -> Params:
        """Sum scores over their leading axis, through the design matrix where there is one."""
        scores: Params = {}
        for name, score in found.items():
            if name in self.structure.predictors:
                matrix = self.binding.matrices[name][rows]
                scores |= self.structure.predictors[name].score(score, values[name], matrix)
            else:
                scores[name] = score.sum(0)
        return scores
