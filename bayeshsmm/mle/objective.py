"""The log-likelihood and its score, summed over shards of the data.

Many sequences are dealt out whole. One long sequence is cut into stretches that overlap, and each
overlap is taken off again, as in the engine. That is exact if the chain forgets within an overlap,
which `Objective.is_exact` tells.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm.basics import Array, Params, one_draw
from bayeshsmm.engine import TableTooLong
from bayeshsmm.families import Simplex
from bayeshsmm.mle.diagnosis import cycle_of
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.likelihood import Evaluation, Likelihood
from bayeshsmm.models.penalty import log_penalty
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.structure import Structure

# Shards depend on the data alone, so that sums round alike on any number of workers.
_POINTS_PER_SHARD, _MOST_SHARDS = 25_000, 64
_POINTS_PER_STRETCH, _MOST_STRETCHES = 200_000, 16
#: An overlap has at least these steps and cycles through the states, and is this part of a stretch.
_OVERLAP, _CYCLES, _OVERLAPS_PER_STRETCH = 1000, 40, 32


class Value(NamedTuple):
    loglik: float
    score: Params
    #: For each natural parameter, the expected number of observations that bear on it.
    exposure: Params


def exposure(
    likelihood: Likelihood, evaluation: Evaluation, params: Params, score: Params
) -> Params:
    """`Value.exposure`, each with as many axes as its parameter."""
    structure, found = likelihood.structure, evaluation.score
    counts = {
        "initial": np.array(float(len(likelihood.binding.layout.ends))),
        "transition": np.abs(found.gradient.log_transition.sum((0, 2))),
    }
    for stay in structure.stays.parts:
        stays = stay.by_law(found.stays.sum(0, keepdims=True)[:, stay.windows])
        counts |= dict.fromkeys(stay.names.values(), stays.reshape(stay.used.shape))
    counts[HAZARD] = np.bincount(structure.stays.state, found.stays.sum(0))
    return _shaped(
        structure, counts | _emission_counts(likelihood, evaluation.occupancy, params, score)
    )


def _emission_counts(
    likelihood: Likelihood, weights: Array, params: Params, score: Params
) -> Params:
    structure, counts = likelihood.structure, {}
    for part, points in zip(structure.emission_parts, likelihood.binding.points, strict=True):
        occupancy = points.weighted(weights).sum(1)
        for name in part.names.values():
            counted = name in score and isinstance(structure.natural[name].constraint, Simplex)
            counts[name] = np.abs(score[name].sum(-1)) if counted else occupancy
        for name, shares in part.component_shares(params).items():
            counts[name] = occupancy[:, None] * shares
    return counts


def _shaped(structure: Structure, counts: Params) -> Params:
    found = {name: counts.get(name, np.ones(())) for name in structure.natural}
    return {
        name: x.reshape(x.shape + (1,) * (len(structure.natural[name].shape) - x.ndim))
        for name, x in found.items()
    }


def _value(
    shard: Likelihood, params: Params, least_ages: int, most_ages: float
) -> tuple[Value, int]:
    shard.least_ages, shard.most_ages = least_ages, most_ages
    try:
        evaluation = shard.evaluate(params)
    except TableTooLong:  # a trial step far beyond anything that the data support
        return Value(-np.inf, {}, {}), least_ages
    score = shard.score(params, evaluation)
    return Value(
        evaluation.loglik, score, exposure(shard, evaluation, params, score)
    ), shard.least_ages


def is_worth_sharding(likelihood: Likelihood) -> bool:
    ends = likelihood.sample.sequences.ends
    least = 4 * _POINTS_PER_SHARD if len(ends) > 1 else 2 * _POINTS_PER_STRETCH
    return bool(ends[-1] >= least and likelihood.binding.stay_counts is None)


def _shards(likelihood: Likelihood, params: Params) -> list[tuple[int, DataSample]]:
    """Parts of the data, each with its sign."""
    sample, ends = likelihood.sample, likelihood.sample.sequences.ends
    if len(ends) > 1:
        count = 2 ** int(np.log2(min(ends[-1] // _POINTS_PER_SHARD, _MOST_SHARDS)))
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[1:]) + 1
        return [(1, sample.part(*pair)) for pair in pairwise(np.unique([0, *cuts]).tolist())]
    structure = likelihood.structure
    typical = one_draw(structure.typical(params, likelihood.binding.matrices))
    overlap = _OVERLAP + _CYCLES * cycle_of(structure, typical)
    count = min(
        ends[0] / max(_POINTS_PER_STRETCH, _OVERLAPS_PER_STRETCH * overlap), _MOST_STRETCHES
    )
    if not count >= 2:
        return []
    heads = np.linspace(0, ends[0], 2 ** int(np.log2(count)) + 1).astype(int)
    overlap = max(overlap, heads[1] / _OVERLAPS_PER_STRETCH)
    stretches = [(1, a, min(b + int(overlap), ends[0])) for a, b in pairwise(heads)]
    overlaps = [(-1, a, a + int(overlap)) for a in heads[1:-1]]
    return [
        (sign, sample.taken(slice(a, b), np.array([b - a]), None))
        for sign, a, b in stretches + overlaps
    ]


class Objective:
    """Given a `pool`, and `params` like those to come, long data go to its workers in shards.

    Only parameters go to the shards at each step, and only sums come back.
    """

    def __init__(
        self, likelihood: Likelihood, pool: Pool | None = None, params: Params | None = None
    ) -> None:
        self.likelihood, self.structure = likelihood, likelihood.structure
        parts = (
            _shards(likelihood, params) if pool and params and is_worth_sharding(likelihood) else []
        )
        self._pool, self._signs, shards = Pool(1), [1], [likelihood]
        if pool and len(parts) > 1:
            self._pool, self._signs = pool, [sign for sign, _ in parts]
            shards = [Likelihood(self.structure, part) for _, part in parts]
        self._least_ages = [shard.least_ages for shard in shards]
        self._shards = [self._pool.share(shard) for shard in shards]

    def __call__(self, params: Params) -> Value:
        """The log-likelihood, less any penalty."""
        value = self.unpenalised(params)
        if not (self.structure.penalties and value.score):
            return value
        penalty, pulls = log_penalty(self.structure.penalties, params)
        score = {name: each + pulls.get(name, 0.0) for name, each in value.score.items()}
        return Value(value.loglik + penalty, score, value.exposure)

    def unpenalised(self, params: Params) -> Value:
        tasks = [
            (shard, params, ages, self.likelihood.most_ages)
            for shard, ages in zip(self._shards, self._least_ages, strict=True)
        ]
        values, ages = zip(*self._pool.starmap(_value, tasks, brief=True), strict=True)
        self._least_ages = list(ages)
        if len(values) == 1:
            return values[0]
        if not all(np.isfinite(value.loglik) for value in values):
            return Value(-np.inf, {}, {})

        def summed(terms: list[Any]) -> Any:
            return sum(sign * term for sign, term in zip(self._signs, terms, strict=True))

        return Value(
            summed([value.loglik for value in values]),
            {k: summed([value.score[k] for value in values]) for k in values[0].score},
            {k: summed([value.exposure[k] for value in values]) for k in values[0].exposure},
        )

    def is_exact(self, params: Params, loglik: float) -> bool:
        """Whether a value that it gave is that of the data uncut."""
        if min(self._signs) > 0:
            return True
        loglik -= log_penalty(self.structure.penalties, params)[0]
        return bool(np.isfinite(loglik)) and math.isclose(
            self.likelihood.per_sequence(params).sum(), loglik, rel_tol=1e-13, abs_tol=1e-8
        )


class WeightedEmissions(Objective):
    """The log density of the observations, where each step has `weights` [S, T] in the states."""

    def __init__(self, likelihood: Likelihood, weights: Array) -> None:
        super().__init__(likelihood)
        row, size = likelihood.binding.layout.row, len(likelihood.binding.points[0].x)
        self._weights = np.array([np.bincount(row, each, size) for each in weights])

    def unpenalised(self, params: Params) -> Value:
        likelihood, weights = self.likelihood, self._weights
        table = np.nan_to_num(likelihood.log_emission(params), nan=-np.inf, neginf=-1e6)
        score = likelihood.emission_score(params, weights)
        counts = _shaped(self.structure, _emission_counts(likelihood, weights, params, score))
        score = {name: score.get(name, 0 * value) for name, value in params.items()}
        return Value(float(np.vdot(weights, table)), score, counts)
