"""The log-likelihood and its score, summed over shards of the sequences."""

from typing import NamedTuple

import numpy as np

from bayeshsmm.basics import Params
from bayeshsmm.engine import TableTooLong
from bayeshsmm.families import Simplex
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.models.likelihood import Evaluation, Likelihood

# Shards depend on the data alone, so that sums round alike on any number of workers.
_POINTS_PER_SHARD, _MOST_SHARDS = 25_000, 64


class Value(NamedTuple):
    loglik: float
    score: Params
    #: For each natural parameter, the expected number of observations that bear on it.
    exposure: Params


def exposure(likelihood: Likelihood, evaluation: Evaluation, score: Params) -> Params:
    """`Value.exposure`, each with as many axes as its parameter."""
    structure, found = likelihood.structure, evaluation.score
    counts = {
        "initial": np.array(float(len(likelihood.binding.layout.ends))),
        "transition": np.abs(found.gradient.log_transition.sum((0, 2))),
    }
    for stay in structure.stays.parts:
        stays = stay.by_law(found.stays.sum(0, keepdims=True)[:, stay.windows])
        counts |= dict.fromkeys(stay.names.values(), stays.reshape(stay.used.shape))
    parts = structure.emission_parts
    for part, points in zip(parts, likelihood.binding.points, strict=True):
        occupancy = points.weighted(evaluation.occupancy).sum(1)
        for name in part.names.values():
            counted = name in score and isinstance(structure.natural[name].constraint, Simplex)
            counts[name] = np.abs(score[name].sum(-1)) if counted else occupancy
    return {
        name: counts[name].reshape(counts[name].shape + (1,) * (len(p.shape) - counts[name].ndim))
        for name, p in structure.natural.items()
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
    return Value(evaluation.loglik, score, exposure(shard, evaluation, score)), shard.least_ages


def shard_bounds(likelihood: Likelihood) -> list[int]:
    """The sequences at which shards begin, and then their number."""
    ends = likelihood.sample.sequences.ends
    count = min(ends[-1] // _POINTS_PER_SHARD, _MOST_SHARDS)
    if count < 4 or likelihood.binding.stay_counts is not None:
        return [0, len(ends)]
    count = 2 ** int(np.log2(count))
    return np.unique(
        [0, *np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[1:]) + 1]
    ).tolist()


class Objective:
    """Only parameters go to the shards at each step, and only sums come back."""

    def __init__(self, likelihood: Likelihood, pool: Pool | None = None) -> None:
        self.likelihood, self.structure = likelihood, likelihood.structure
        bounds = shard_bounds(likelihood) if pool else []
        self._pool, shards = Pool(1), [likelihood]
        if pool and len(bounds) > 2:
            parts = map(likelihood.sample.part, bounds, bounds[1:])
            self._pool, shards = pool, [Likelihood(self.structure, part) for part in parts]
        self._least_ages = [shard.least_ages for shard in shards]
        self._shards = [self._pool.share(shard) for shard in shards]

    def __call__(self, params: Params) -> Value:
        tasks = [
            (shard, params, ages, self.likelihood.most_ages)
            for shard, ages in zip(self._shards, self._least_ages, strict=True)
        ]
        values, ages = zip(*self._pool.starmap(_value, tasks, brief=True), strict=True)
        self._least_ages, loglik = list(ages), sum(value.loglik for value in values)
        if len(values) == 1 or not np.isfinite(loglik):
            return values[0]._replace(loglik=loglik)
        return Value(
            loglik,
            {name: np.sum([value.score[name] for value in values], 0) for name in values[0].score},
            {
                name: np.sum([value.exposure[name] for value in values], 0)
                for name in values[0].exposure
            },
        )
