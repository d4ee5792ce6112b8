"""Log-likelihoods, replicates and states, from posteriors whose draws are given."""

import json

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.results.observations import as_numbers, observations
from bayeshsmm.models.model import read_data, structure_of
from bayeshsmm.models.packing import sample_to_dataset
from tests.zoo import MODELS, simulated

pytestmark = pytest.mark.usefixtures("interpreted")

APART = bh.HSMM(sojourn=sojourn.NegativeBinomial([4, 9], 2), emission=emission.Normal([0, 6], 1))


def posterior_at(models, data, **extra):
    """One chain whose draws are these models."""
    model, sample = read_data(models[0], data, **extra)
    draws = {name: np.array([each.params[name] for each in models]) for name in model.params}
    dataset = posterior.as_datasets(structure_of(model), draws, 1)[0]
    dataset.attrs[posterior.MODEL] = json.dumps(model.to_dict())
    numbers = as_numbers(structure_of(model), sample).sequences.values
    observed = observations(structure_of(model), sample.sequences, numbers, {})
    groups = {"posterior": dataset, "sample": sample_to_dataset(sample), "observed_data": observed}
    return xr.DataTree.from_dict(groups)


def terms(idata, unit, **options):
    return bh.compute_log_likelihood(idata, unit, **options)["log_likelihood"]["y"][0]


def masked(y, steps):
    y = np.array(y, float)
    y[steps] = np.nan
    return y


@pytest.mark.parametrize(
    "model", [APART, MODELS["HMM"], MODELS["SemiMarkovChain-NegativeBinomial"]]
)
def test_terms_are_differences_of_likelihoods(model):
    y = masked(simulated(model, 40), [0, 17])
    idata, seen = posterior_at([model], y), np.flatnonzero(~np.isnan(y))
    point, ahead = terms(idata, "point")[0], terms(idata, "one_step")[0]
    assert list(point["time"]) == list(seen)
    np.testing.assert_allclose(
        point, [model.loglik(y) - model.loglik(masked(y, t)) for t in seen], atol=1e-7
    )
    np.testing.assert_allclose(ahead.cumsum(), [model.loglik(y[: t + 1]) for t in seen], atol=1e-7)


@pytest.mark.parametrize(
    "name", ["HSMM-emission-Markov", "MarkovChain-order-2", "HSMM-emission-Independent"]
)
def test_terms_add_up_by_sequence(name):
    model = MODELS[name]
    ys = dict(zip("ab", simulated(model, [30, 12]), strict=True))
    idata, expected = posterior_at([model], ys), model.loglik(ys, per_sequence=True)
    assert terms(idata, "sequence")[0].to_series().to_dict() == pytest.approx(expected.to_dict())
    np.testing.assert_allclose(terms(idata, "one_step")[0].groupby("sequence").sum(), expected)


def test_requests_that_cannot_be_met():
    model = MODELS["HSMM-emission-Markov"]
    idata = posterior_at([model], simulated(model, 20))
    with pytest.raises(ValueError, match="one point cannot be left out"):
        bh.compute_log_likelihood(idata, "point")
    with pytest.raises(ValueError, match="'one_step'"):
        bh.compute_log_likelihood(idata, "step")
    large = posterior_at([APART] * 4000, np.zeros(10**6))
    for call in (bh.compute_log_likelihood, bh.sample_posterior_predictive):
        with pytest.raises(ValueError, match=r"29\.8 GiB"):
            call(large)
    with pytest.raises(ValueError, match="GiB"):
        bh.recover_states(large, paths=4000)
    del idata["posterior"].attrs[posterior.MODEL]
    with pytest.raises(ValueError, match="was sampled as model="):
        bh.recover_states(idata)


def test_states_are_averaged_over_draws_and_paths_follow_them():
    first = APART.replace(states=["low", "high"]).with_params(emission_mu=[0, 1.5])
    models = [first, first.with_params(emission_mu=[-1, 1], sojourn_mu=[2, 2])]
    y, known = simulated(first, 25), [None] * 24 + ["high"]
    idata = posterior_at(models, y, known_states=known)
    states = bh.recover_states(idata, paths=1000, random_seed=1)["states"]
    expected = sum(model.smooth(y, known_states=known) for model in models) / 2
    np.testing.assert_allclose(states["probability"], expected, atol=1e-10)
    np.testing.assert_allclose(
        (states["path"] == "high").mean("path_draw"), expected["high"], atol=0.06
    )
    assert "path" not in bh.recover_states(idata)["states"]


@pytest.mark.parametrize("name", ["Categorical", "MvNormal", "Independent", "Normal"])
def test_replicates_look_like_the_data_and_plot(name, tmp_path):
    model = MODELS[f"HSMM-emission-{name}"]
    y = pd.DataFrame(simulated(model, 400)).set_axis(pd.date_range("2020", periods=400, tz="UTC"))
    y.iloc[3, 0] = np.nan
    idata = posterior_at([model] * 40, {"a": y[:300], "b": y[300:]})
    assert bh.sample_posterior_predictive(idata, 20, random_seed=1) is idata
    for variable, observed in idata["observed_data"].data_vars.items():
        drawn = idata["posterior_predictive"][variable]
        assert (
            drawn.shape == (1, 20, *observed.shape) and (drawn.isnull() == observed.isnull()).all()
        )
        assert abs(drawn.mean() - observed.mean()) < 0.2 * observed.std()
    idata.to_netcdf(tmp_path / "fit.nc")
    if name == "Normal":
        az.plot_ppc_dist(idata, num_samples=5, backend="none")


def test_a_users_model_gives_the_same():
    models = [APART, APART.with_params(sojourn_mu=[1, 20], emission_mu=[1, 2])]
    ys = [masked(y, 2) for y in simulated(APART, [30, 15])]
    with pm.Model(coords={"state": [0, 1]}) as own:
        stay = pm.Gamma("sojourn_mu", 2, 1, dims="state")
        level = pm.Normal("emission_mu", dims="state")
        bh.HiddenSemiMarkov(
            "y",
            transition=[[0, 1], [1, 0]],
            sojourn=sojourn.NegativeBinomial(stay, 2),
            emission=pm.Normal.dist(level, 1),
            observed=ys,
        )
    ours, theirs = posterior_at(models, ys), posterior_at(models, ys)
    theirs["posterior"].attrs.clear()
    for model in (own, bh.build_model(APART, ys)):
        for unit in ("point", "one_step", "sequence"):
            np.testing.assert_allclose(
                terms(theirs, unit, model=model), terms(ours, unit), atol=1e-8
            )
        np.testing.assert_allclose(
            bh.recover_states(theirs, paths=2, model=model)["states"]["probability"],
            bh.recover_states(ours)["states"]["probability"],
            atol=1e-9,
        )
    drawn = bh.sample_posterior_predictive(theirs, model=own, random_seed=1)[
        "posterior_predictive"
    ]["y"]
    assert drawn.shape == (1, 2, 45) and drawn[0, 0].max() > 5 > drawn[0, 1].mean()
