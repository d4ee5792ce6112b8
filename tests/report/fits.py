"""Small fits, and posteriors made from their bootstrap replicates, which need no sampler."""

import json
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr

import bayeshsmm as bh
from bayeshsmm.bayes.results import posterior
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.packing import sample_to_dataset

AWKWARD = ["_$low$", "<b>a/b & $\\x</b>"]


def posterior_from(fit, draws, chains=2, prior_classes=None):
    structure = structure_of(fit.model)
    attrs = {
        posterior.MODEL: json.dumps(fit.model.to_dict()),
        posterior.PRIOR_CLASSES: json.dumps(prior_classes or [0] * len(structure.states)),
    }
    return xr.DataTree.from_dict(
        {
            "posterior": posterior.as_datasets(structure, draws, chains)[0].assign_attrs(attrs),
            posterior.SAMPLE: sample_to_dataset(fit.sample),
        }
    )


def both_ways(model, data, draws=16, **options):
    fit = bh.fit_mle(model, data, random_seed=1, **options)
    replicates = fit.bootstrap(draws, random_seed=1)
    parameters = structure_of(fit.model).parameters
    held = {k: p.constraint.held(replicates[k].to_numpy()) for k, p in parameters.items()}
    return fit, posterior_from(fit, held)


@cache
def normal():
    """Two states with awkward names, on hours in a time zone, with a gap."""
    model = bh.HSMM(
        AWKWARD,
        sojourn=bh.sojourn.Poisson([4, 9]),
        emission=bh.emission.Normal([0, 3], [1, 0.7]),
    )
    hours = pd.date_range("2021-03-20", periods=400, freq="h", tz="Europe/Athens", name="$hour")
    data = pd.Series(model.simulate(400, random_seed=1)[0], hours, name="level")
    data.iloc[50:60] = np.nan
    return both_ways(model, data, draws=60)


@cache
def machine():
    """An observed chain with mixed labels and a structural zero."""
    model = bh.SemiMarkovChain(
        ["up", 1, "down"],
        sojourn=bh.sojourn.Geometric([0.1, 0.3, 0.4]),
        transition=[[0, 0.7, 0.3], [0.5, 0, 0.5], [1, 0, 0]],
    )
    a, b = model.simulate([900, 600], random_seed=2)
    return both_ways(model, {"a": pd.Series(a), "$b": pd.Series(b)})


@cache
def seasonal():
    """Formulas on stays and on emissions, with two columns of different kinds."""
    table = pd.DataFrame({"x": np.tile(np.linspace(-1, 1, 10).repeat(20), 3)})
    model = bh.HSMM(
        sojourn=bh.sojourn.Poisson([3, 6]),
        emission=bh.emission.Independent(
            size=bh.emission.Poisson([2, 9]),
            kind=bh.emission.Markov(
                [[[0.8, 0.2], [0.4, 0.6]], [[0.3, 0.7], [0.5, 0.5]]], symbols=["$u", "_v"]
            ),
        ),
        formulas={"sojourn_mu": "~ x", "emission_size_mu": "~ x"},
    )
    truth = model.with_params(
        sojourn_mu_coef=[[1, 0.6], [2, -0.3]], emission_size_mu_coef=[[0.5, 0], [2.3, 0.3]]
    )
    data = truth.simulate(len(table), random_seed=3, covariates=table)[0]
    return both_ways(truth, data, draws=8, covariates=table)
