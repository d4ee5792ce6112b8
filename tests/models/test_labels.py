"""Labelled values go by label, states get a stable order, and models cannot be changed."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.models.labels import Symmetry, relabelled
from bayeshsmm.models.model import read_data, structure_of, values_of
from tests.zoo import MODELS, simulated, without_values

STATES = ["up", "worn", "down"]
JUMPS = pd.DataFrame([[0, 0.6, 0.4], [0.3, 0, 0.7], [1, 0, 0]], STATES, STATES)
PROBS = pd.DataFrame([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]], STATES, ["ok", "alarm"])
MEANS, FIRST = pd.Series([50.0, 9, 2], STATES), pd.Series([0.7, 0.3, 0], STATES)


def machine(hold, states=STATES):
    return bh.HSMM(
        states,
        sojourn=sojourn.Poisson(hold(MEANS)),
        emission=emission.Categorical(hold(PROBS), symbols=["ok", "alarm"]),
        transition=hold(JUMPS),
        initial=hold(FIRST),
    )


def backwards(value):
    return value[::-1] if value.ndim == 1 else value.iloc[::-1, ::-1]


def as_dict(value):
    rows = backwards(value).to_dict() if value.ndim == 1 else backwards(value).to_dict("index")
    return {
        k: {j: p for j, p in v.items() if p} if isinstance(v, dict) else v
        for k, v in rows.items()
        if v
    }


def as_array(value):
    dims = ["state", "symbol" if value is PROBS else "next_state"][: value.ndim]
    return xr.DataArray(backwards(value), dims=dims).T


@pytest.mark.parametrize(
    "hold",
    [backwards, as_dict, as_array, lambda v: backwards(v) if v.ndim == 1 else backwards(v).stack()],
)
def test_labelled_values_go_by_label(hold):
    plain = machine(np.asarray)
    assert machine(hold) == plain
    values = {"sojourn_mu": MEANS, "emission_probs": PROBS, "transition": JUMPS, "initial": FIRST}
    assert plain.with_params(**{k: hold(v) for k, v in values.items()}) == plain.with_params(
        **plain.params
    )
    assert_array_equal(plain.state_distribution(3, hold(FIRST)), plain.state_distribution(3))


def test_labels_name_what_is_not_named_otherwise():
    assert machine(lambda v: v, states=None) == machine(np.asarray)
    assert bh.HMM(emission=emission.Categorical(PROBS)).emission.symbols == ("ok", "alarm")
    lengths = pd.Series([3, 3, 1, 4]).value_counts(normalize=True)
    assert_array_equal(sojourn.Nonparametric(lengths).pmf, [0.25, 0, 0.5, 0.25])
    mu = pd.DataFrame({"b": [1.0, 2], "a": [3.0, 4]})
    family = emission.MvNormal(mu, pd.DataFrame([[1.0, 0], [0, 9]], list("ab"), list("ab")))
    assert family.channels == ("b", "a") and family.cov[0, 0] == 9


def test_a_label_that_fits_nothing_is_refused():
    for value, message in [
        (MEANS.rename({"up": "Up"}), "'Up' along state.*letter case"),
        (MEANS.drop("worn"), r"sojourn_mu\[worn\].*every label"),
        (MEANS.rename({"up": "down"}), "repeats a label"),
    ]:
        with pytest.raises(ValueError, match=message):
            bh.SemiMarkovChain(STATES, sojourn=sojourn.Poisson(value))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(MODELS)), st.randoms())
def test_values_go_back_in_whatever_their_order(name, random):
    model = MODELS[name]
    for key, value in model.along({}).isel(row=0, drop=True).items():
        if key in model.params:
            value = value.isel({dim: random.sample(range(n), n) for dim, n in value.sizes.items()})
            found = model.with_params(
                **{key: value.transpose(*random.sample(value.dims, value.ndim))}
            )
            assert_allclose(found.params[key], model.params[key], rtol=1e-14)


TWO = bh.HMM(transition=[[0.9, 0.1], [0.1, 0.9]], emission=emission.Normal([0, 4], 1))


@pytest.mark.parametrize("seed", range(5))
def test_order_and_matching_ignore_a_covariates_origin(seed):
    table = pd.DataFrame({"pressure": np.random.default_rng(seed).normal(1013, 5, 300)})
    model = bh.HMM(2, emission=emission.Normal(), formulas={"emission_mu": "~ pressure"})
    fit = bh.fit_mle(model, simulated(TWO, 300, seed), covariates=table, random_seed=seed)
    coefficients = fit.bootstrap(20, random_seed=seed)["emission_mu_coef"].to_numpy()
    assert np.abs(coefficients @ [1, 1013] - [0, 4]).max() < 0.6


@pytest.mark.parametrize("angles", [[2.5, 0], [-2.5, 0], [3.1, -3.1]])
def test_no_angle_orders_the_states(angles):
    turns = emission.VonMises(angles, [2, 30])
    for family, name in [
        (turns, "emission_kappa"),
        (emission.Independent(turn=turns, step=emission.Gamma([1, 9], 1)), "emission_step_mu"),
    ]:
        truth = TWO.replace(emission=family)
        fit = bh.fit_mle(without_values(truth), simulated(truth, 400), random_seed=0)
        assert np.diff(fit.estimates[name]) > 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("means", [[0, 5, 10], [10, 0, 5]])
def test_given_values_keep_their_labels(means, seed):
    y = np.repeat([0, 5], 100) + np.random.default_rng(seed).normal(size=200)
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        fit = bh.fit_mle(bh.HMM(emission=emission.Normal(means)), y, random_seed=seed)
    assert_array_equal(np.argsort(fit.model.emission.mu), np.argsort(means))


def test_a_model_cannot_be_changed():
    fitted = bh.fit_mle(TWO, simulated(TWO, 50)).model
    for model in (TWO, fitted, pickle.loads(pickle.dumps(fitted))):
        before = model.to_dict()
        for array in (
            model.transition,
            model.emission.mu,
            *values_of(model).values(),
            structure_of(model).parameters["transition"].free,
        ):
            with pytest.raises(ValueError, match=r"read-only|WRITEABLE"):
                array[...] = 0
        values_of(model).clear()
        for change in (
            lambda m=model: delattr(m, "_params"),
            lambda m=model: delattr(m.emission, "given"),
            lambda m=model: setattr(structure_of(m), "order", 2),
        ):
            with pytest.raises(AttributeError):
                change()
        assert model.to_dict() == before


def test_draws_are_ordered_by_their_centre_and_not_by_a_mode_with_similar_states():
    rng, count = np.random.default_rng(0), 300
    model = bh.HMM(2, emission=emission.Normal(), initial="stationary")
    model, sample = read_data(model, rng.normal(size=20), None, None)
    stay = rng.normal([0.6, 0.9], 0.02, (count, 2))
    truth = {
        "transition": np.where(np.eye(2), stay[..., None], 1 - stay[..., None]),
        "emission_mu": rng.normal([-1, 1], 0.3, (count, 2)),
        "emission_sigma": np.ones((count, 2)),
    }
    swapped = relabelled(
        structure_of(model), truth, rng.permuted(np.tile([0, 1], (count, 1)), axis=1)
    )
    mode = {
        "transition": np.array([[0.9, 0.1], [0.4, 0.6]]),
        "emission_mu": np.array([0.0, 0.01]),
        "emission_sigma": np.ones(2),
    }
    symmetry = Symmetry(structure_of(model), mode, sample)
    assert (symmetry.aligned(swapped, mode)["emission_mu"].mean(0) * [1, -1] > 0.5).all()
    found = symmetry.aligned(swapped, symmetry.centre(swapped, mode, {}))
    assert_array_equal(found["emission_mu"], truth["emission_mu"])
