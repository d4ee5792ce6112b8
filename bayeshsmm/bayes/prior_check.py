"""What the priors imply before the data are seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bayeshsmm.basics import Array, Params, Seed, whole_number
from bayeshsmm.bayes.builder import built_for, read
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.results.observations import data_groups, draw_groups, observations
from bayeshsmm.bayes.results.predictive import replicated_values
from bayeshsmm.engine import TableTooLong
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample, check_draws
from bayeshsmm.models.lags import Overflowed
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.simulation import replicates
from bayeshsmm.models.structure import Structure


def sample_prior_predictive(
    model: Model,
    data: Any,
    *,
    priors: Mapping[str, Any] | None = None,
    draws: int = 500,
    known_states: Any = None,
    covariates: Any = None,
    random_seed: Seed = None,
) -> xr.DataTree:
    """Draw parameters from the priors that `fit_posterior` would use, and data from each draw.

    Parameters
    ----------
    model, data, priors, known_states, covariates
        As for `fit_posterior`. The data scale the default priors, and give the replicates their
        lengths, gaps and covariates.
    draws : int
    random_seed : int or Generator, optional

    Returns
    -------
    DataTree
        With the groups ``prior``, which has the derived quantities too, and ``prior_predictive``.
        The plots, `interval`, `check_spells` and `priors_of` take it. States are as drawn, so
        those with the same priors look alike. A replicate is NaN if its series explodes through a
        lag, or its stays are too long for a table.

    See Also
    --------
    priors_of, sample_posterior_predictive, plot_profiles

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> prior = bh.sample_prior_predictive(bh.HMM(2, emission=bh.emission.Poisson()), counts)
    >>> prior["prior"]["mean_sojourn"].shape
    (1, 500, 2)
    """
    model, sample = read(model, data, priors, known_states, covariates)
    check_draws("Replicated data", whole_number("draws", draws, 1), sample.sequences.values.size)
    (model, built), rng = built_for(model, sample, priors), np.random.default_rng(random_seed)
    structure, tensors = structure_of(model), [prior.value for prior in built.priors.values()]
    drawn = pm.draw(tensors, draws, random_seed=rng, mode="FAST_COMPILE")
    params = {
        name: np.reshape(value, (draws, *structure.parameters[name].shape)).astype(float)
        for name, value in zip(built.priors, drawn, strict=True)
    }
    leading = {"chain": np.arange(1), "draw": np.arange(draws)}
    groups = draw_groups(
        model, params, 1, built.classes, "prior", **{posterior.PRIORS: built.texts}
    )
    values = _replicated(structure, params, sample, rng)
    groups["prior_predictive"] = observations(structure, sample.sequences, values[None], leading)
    return xr.DataTree.from_dict(groups | data_groups(structure, sample))


def _replicated(
    structure: Structure, params: Params, sample: DataSample, rng: np.random.Generator
) -> Array:
    """[draws, T, C], and NaN for a draw that cannot be simulated. Weak priors give a few."""
    count = len(next(iter(params.values())))
    try:
        drawn = replicates(structure, params, sample, rng)
        return replicated_values(structure, sample, drawn, count)
    except (TableTooLong, Overflowed):
        if count == 1:
            return np.full((1, *sample.sequences.values.shape), np.nan)
    halves = slice(count // 2), slice(count // 2, None)
    parts = ({name: value[half] for name, value in params.items()} for half in halves)
    return np.concatenate([_replicated(structure, part, sample, rng) for part in parts])
