"""Shared and fixed entries, formulas on entries, and sets of known states."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logsumexp

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.models import Model
from bayeshsmm.models.model import read_data, structure_of
from bayeshsmm.models.simulation import resample
from tests.mle.scores import assert_score_matches_finite_differences
from tests.zoo import MODELS, STEPS, covariates, simulated, without_values

THREE = MODELS["HSMM-by-transition"]


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("HSMM-emission")])
def test_any_emission_parameter_can_be_shared(name):
    truth = MODELS[name]
    data, last = simulated(truth, 400), structure_of(truth).names_of(emissions=True)[-1]
    z = truth.simulate(400, 0)[1]
    apart, shared = (without_values(truth).replace(shared=each) for each in ((), [last]))
    fits = [bh.fit_mle(m, data, known_states=z, n_starts=3, random_seed=0) for m in (apart, shared)]
    assert (
        fits[0].n_parameters - fits[1].n_parameters
        == structure_of(truth).parameters[last].n_free // 2
    )
    assert_allclose(*fits[1].model.params[last], rtol=0, atol=0)
    assert fits[1].loglik < fits[0].loglik + 1e-6
    assert_score_matches_finite_differences(fits[1].model, simulated(truth, 90, 1))


def test_shared_terms_are_least_squares():
    table, z = covariates(300).assign(x=lambda t: t.x + 1000), np.arange(300) // 50 % 2
    y = np.random.default_rng(0).normal(3 * z + 0.5 * table.x)
    shared = ["emission_sigma", "emission_mu_coef[x]"]
    model = bh.HMM(2, emission=emission.Normal(), formulas={"emission_mu": "~ x"}, shared=shared)
    fit = bh.fit_mle(model, y, covariates=table, known_states=z, n_starts=1)
    design = np.column_stack([1 - z, z, table.x])
    (*levels, slope), squares = np.linalg.lstsq(design, y)[:2]
    assert_allclose(fit.model.params["emission_mu_coef"], np.c_[levels, [slope] * 2], rtol=1e-5)
    se = np.sqrt(squares / 300 * np.linalg.inv(design.T @ design)[2, 2])
    assert_allclose(
        fit.summary().se[["emission_mu_coef[0, x]", "emission_mu_coef[1, x]"]], [*se] * 2, rtol=1e-3
    )


def test_one_coefficient_is_fixed_before_any_fit():
    table = covariates(500)
    y = simulated(MODELS["HMM"], 500) + 0.5 * table.x
    fixed = {"emission_mu_coef[high, x]": 0.25}
    model = bh.HMM(
        ["low", "high"], emission=emission.Normal(), formulas={"emission_mu": "~ x"}, fixed=fixed
    )
    fit = bh.fit_mle(Model.from_dict(model.to_dict()), y, covariates=table, random_seed=0)
    assert fit.model.params["emission_mu_coef"][1, 1] == 0.25
    assert fit.n_parameters == 7
    started = model.replace(emission=emission.Normal([0, 3]), fixed=list(fixed))
    assert (
        bh.fit_mle(started, y, covariates=table, n_starts=2).model.params["emission_mu_coef"][1, 1]
        == 0
    )


def test_certain_entries_stay_so_under_a_formula():
    table = covariates(6)
    model = bh.HMM(
        ["alive", "dead"],
        emission=emission.Bernoulli([0.5, 0]),
        transition=[[0.6, 0.4], [0, 1]],
        initial=[1, 0],
        formulas={"emission_p": "~ x", "transition": "~ x"},
    )
    model = read_data(model, [1, 0, 1, 1, 0, 0], covariates=table)[0]
    model = model.with_params(emission_p_coef=[[0.2, 1], [0, 0]]).replace()
    along = model.along(table)
    assert_allclose(along.emission_p, np.column_stack([expit(0.2 + table.x), np.zeros(6)]))
    assert (along.transition[:, 1] == [0, 1]).all()
    assert structure_of(model).n_free == 4


def test_a_formula_on_staying_makes_leaving_the_reference():
    model = bh.MarkovChain(["a", "b"], transition=STEPS, formulas={"transition[a, a]": "~ x"})
    model = read_data(model, list("abab"), covariates=covariates(4))[0]
    model = model.with_params(transition_coef=[[[2, 1], [0, 0]], [[-1, 0], [0, 0]]])
    assert_allclose(model.at(x=0.5).transition[:, 0], expit([2.5, -1]))


def test_a_set_of_states_sums_over_its_members():
    y = simulated(THREE, 30)
    known = [None] * 30
    known[3], known[4], known[20], known[25] = {0, 2}, {1}, frozenset({0, 1, 2}), 2
    each = [THREE.loglik(y, known_states=[*known[:3], k, *known[4:]]) for k in (0, 2)]
    assert THREE.loglik(y, known_states=known) == pytest.approx(logsumexp(each), abs=1e-10)
    table = pd.DataFrame({"id": ["a"] * 30 + ["b"] * 30, "y": [*y] * 2, "known": known * 2})
    grouped = table.groupby("id")
    for states in (grouped["known"], {"a": pd.Series(known), "b": np.array(known)}):
        assert THREE.loglik(grouped["y"], known_states=states) == pytest.approx(2 * logsumexp(each))
    assert THREE.track(y, known_states=known).loglik == pytest.approx(logsumexp(each))
    assert THREE.track(y[:3]).update(y[3], known_states={0, 2}).iloc[0, 1] == 0
    sample, rng = read_data(THREE, y, known)[1], np.random.default_rng(0)
    for _ in range(10):
        copy, path = resample(structure_of(THREE), THREE.params, sample, rng)
        assert copy.possible(3)[copy.known, path].all()
    for bad, message in [(set(), "empty set at position 3"), ({0, 7}, "7 at position 3")]:
        with pytest.raises(ValueError, match=message):
            THREE.loglik(y, known_states=[*known[:3], bad, *known[4:]])


def test_a_mixture_of_vectors_has_its_components_in_order():
    means = [[[0, 0], [3, 3]], [[8, 0], [12, -3]]]
    law = emission.Mixture(emission.MvNormal(means, np.eye(2)), [0.3, 0.7])
    y = bh.HMM(emission=law, transition=STEPS).simulate(900, 0)[0]
    y[5, 0] = np.nan
    fit = bh.fit_mle(bh.HMM(2, emission=emission.Mixture(emission.MvNormal())), y, random_seed=0)
    assert_allclose(fit.model.emission.mu, means, atol=0.35)
    assert fit.bootstrap(5, random_seed=0).emission_mu.std("replicate").max() < 0.3
    assert fit.model.forecast(y, 2).observation_mean.shape == (2, 2)


def test_a_component_on_one_value_is_a_collapse():
    y = np.r_[np.random.default_rng(0).normal(size=60), [5.0] * 8]
    with pytest.warns(bh.FitWarning, match="collapsed"):
        bh.fit_mle(bh.HMM(1, emission=emission.Mixture(emission.Normal([0, 5], 1))), y, n_starts=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": ["transition"]}, "cannot be shared"),
        ({"shared": ["sigma"]}, "shared names 'sigma'"),
        ({"shared": ["emission_sigma[0]"]}, "takes whole parameters"),
        (
            {"shared": ["emission_sigma"], "emission": emission.Normal(sigma=[1, 2, 1])},
            "Give one value",
        ),
        ({"shared": ["sojourn_mu"], "sojourn": sojourn.Poisson(by="none")}, "does not differ"),
        ({"formulas": {"transition[0, 0]": "~ x"}}, "cannot depend on covariates"),
        ({"fixed": {"emission_sigma[0]": -1}}, "must be positive"),
    ],
)
def test_restrictions_that_make_no_sense(options, message):
    with pytest.raises(ValueError, match=message):
        bh.HSMM(3, **{"sojourn": sojourn.Poisson(), "emission": emission.Normal()} | options)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: emission.Mixture(emission.Categorical()), "no data can tell apart"),
        (lambda: emission.ZeroInflated(emission.Bernoulli()), "no data can tell apart"),
        (lambda: emission.ZeroInflated(emission.MvNormal()), "single values"),
        (lambda: emission.Binomial(), "number of trials"),
    ],
)
def test_families_that_make_no_sense(build, message):
    with pytest.raises(ValueError, match=message):
        build()
