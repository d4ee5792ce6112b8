"""Default priors, labels and verdicts of a posterior."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.mle.test_verdicts import Skewed
from tests.zoo import MODELS, simulated, without_values

pytestmark = pytest.mark.filterwarnings("error::bayeshsmm.FitWarning")

QUICK = {"draws": 300, "random_seed": 1, "progressbar": False}
UNCOMPILED = QUICK | {
    "chains": 2,
    "draws": 100,
    "tune": 40,
    "compile_kwargs": {"mode": "FAST_COMPILE"},
}
TRUTH = bh.HSMM(sojourn=sojourn.Poisson([4, 9]), emission=emission.Normal([0, 4], 1))
BLANK, Y = without_values(TRUTH), simulated(TRUTH, 200)


def median(idata, name):
    return idata["posterior"][name].median(("chain", "draw")).to_numpy()


@pytest.fixture(scope="module")
def idata():
    return bh.fit_posterior(BLANK, Y, **QUICK)


def test_a_rare_quiet_state_keeps_its_scale():
    y = simulated(TRUTH.with_params(sojourn_mu=[2, 60], emission_sigma=[1e-4, 1]), 800)
    expected = bh.fit_mle(BLANK, y, random_seed=0).model.emission.sigma
    assert_allclose(
        median(bh.fit_posterior(BLANK, y, **QUICK), "emission_sigma"), expected, rtol=0.07
    )


def prior_draws(model, data, name, **extra):
    return pm.draw(bh.build_model(model, data, **extra)[name], 1000, random_seed=0)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("level", [-14, 16])
def test_an_undeclared_prior_is_wide_around_the_maximum(level):
    drawn = prior_draws(bh.HMM(2, emission=Skewed()), np.exp(level + Y / 4), "emission_mu")
    assert abs(drawn.mean() - level - 0.5) < 0.3 and 1 < drawn.std() < 5


@pytest.mark.usefixtures("interpreted")
def test_a_prior_is_stretched_to_what_the_data_insist_on():
    turns = np.random.default_rng(0).vonmises(0, 1e6, 100)
    drawn = prior_draws(bh.HMM(1, emission=emission.VonMises()), turns, "emission_kappa")
    assert np.quantile(drawn, 0.02) < 1 and np.quantile(drawn, 0.99) > 5e5


@pytest.mark.usefixtures("interpreted")
def test_the_prior_of_coefficients_ignores_a_covariates_origin():
    model, x = BLANK.replace(formulas={"emission_mu": "~ x"}), np.linspace(-1, 1, 200)
    near, far = (
        prior_draws(model, Y, "emission_mu_coef", covariates=pd.DataFrame({"x": x + origin}))
        @ [1, origin]
        for origin in (0, 1013)
    )
    assert_allclose(near, far, atol=1e-6)


def test_a_covariate_far_from_0_scrambles_no_states():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(1013, 5, 200)})
    model = bh.HMM(2, emission=emission.Normal(), formulas={"emission_mu": "~ x"})
    drawn = bh.fit_posterior(model, Y, covariates=table, **UNCOMPILED)["posterior"][
        "emission_mu_coef"
    ]
    assert np.abs(drawn.to_numpy() @ [1, 1013] - [0, 4]).max() < 0.8


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    ("name", "priors"),
    [(name, {}) for name in MODELS if name.startswith("HSMM-sojourn") and "Uniform" not in name]
    + [("HSMM-sojourn-Geometric", {"sojourn_p": pm.LogitNormal.dist(0, 1)})],
)
def test_every_point_of_the_samplers_space_is_in_the_support(name, priors):
    built = bh.build_model(MODELS[name], simulated(MODELS[name], 40), priors=priors)
    logp = built.compile_logp(built.free_RVs)
    for value in (-3.0, 3.0):
        assert np.isfinite(
            logp({k: np.full_like(v, value) for k, v in built.initial_point().items()})
        )


@pytest.mark.parametrize("priors", [{}, {"sojourn_upper": pm.DiscreteUniform.dist(1, 40)}])
def test_an_upper_end_has_its_exact_posterior(priors):
    model = bh.SemiMarkovChain(
        sojourn=sojourn.Uniform(by="none"), initial=[0.5, 0.5], fixed="initial"
    )
    path, ends = np.repeat([0, 1, 0, 1], [5, 9, 3, 2]), np.arange(9, 41 if priors else 200)
    drawn = bh.fit_posterior(model, path, priors=priors, cores=1, **UNCOMPILED | {"draws": 700})[
        "posterior"
    ]["sojourn_upper"]
    law = np.exp([model.with_params(sojourn_upper=k).loglik(path) for k in ends])
    law *= 1 if priors else (1 - 1 / 18) ** ends
    for k in (9, 12, 20):
        assert (drawn <= k).mean() == pytest.approx(law[ends <= k].sum() / law.sum(), abs=0.05)


def test_the_posterior_takes_the_start_of_the_fit():
    truth = bh.MarkovChain(transition=[[0.8, 0.2], [0, 1]], initial=[1, 0])
    people, model = truth.simulate([5] * 100, random_seed=0), bh.MarkovChain()
    found = bh.fit_posterior(model, people, **UNCOMPILED)
    assert median(found, "transition")[1, 0] < 0.02 and "free" in found["posterior"].attrs["notes"]
    assert "initial[0]" in bh.compare_estimates(bh.fit_mle(model, people), found).index
    assert "initial" in bh.build_model(model, people).named_vars


def test_names_that_xarray_reserves_lose_nothing(tmp_path):
    table = pd.DataFrame({"time": Y, "m/s": Y, "draw": np.where(Y > 2, "a", "b")})
    table.index = pd.MultiIndex.from_product([range(2), range(100)], names=["state", "a/b"])
    families = {"time": emission.Normal(), "m/s": emission.Normal(), "draw": emission.Categorical()}
    model = bh.HMM(2, emission=emission.Independent(**families))
    found = bh.fit_posterior(model, table, compute_convergence_checks=False, **UNCOMPILED)
    bh.sample_posterior_predictive(bh.recover_states(found, 4, paths=1), 4)
    bh.save(found, tmp_path / "posterior.nc")
    found = bh.load(tmp_path / "posterior.nc")
    rows = bh.compare_estimates(bh.fit_mle(model, table, random_seed=0), found)
    assert abs(rows.loc["emission_m/s_mu[1]", "z"]) < 1
    assert bh.count_transitions(found["states"]["path"][0]).sum() == 198


def test_arviz_needs_no_names_of_variables(idata):
    assert (
        az.summary(idata)["r_hat"].notna().all()
        and "reached_max_treedepth" in idata["sample_stats"]
    )
    terms = bh.compute_log_likelihood(idata.copy())["log_likelihood"]["y"]
    assert terms.attrs["unit"] == "one_step"
    assert -6 < terms.sum("time").mean() - bh.fit_mle(TRUTH, Y).loglik < 0


def test_results_for_other_data_or_models_are_not_compared(idata):
    for model, data, extra in [
        (TRUTH, Y[::-1], {}),
        (TRUTH, [Y[:100], Y[100:]], {}),
        (TRUTH, Y, {"known_states": [int(Y[0] > 2)] + [None] * 199}),
        (TRUTH.replace(sojourn=sojourn.Poisson(4, min_duration=2)), Y, {}),
    ]:
        with pytest.raises(ValueError, match="Fit the same model to the same data"):
            bh.compare_estimates(bh.fit_mle(model, data, **extra), idata)


def test_no_argument_is_ignored(idata):
    for call in (bh.recover_states, bh.compute_log_likelihood, bh.sample_posterior_predictive):
        for extra in ({"model": pm.Model()}, {"var_name": "other"}):
            with pytest.raises(TypeError, match="carries its model"):
                call(idata, **extra)
    with pytest.raises(TypeError, match="log_prior"):
        bh.fit_posterior(BLANK, Y, idata_kwargs={"log_prior": True})


HALF = np.tile(np.repeat([-6.0, 0, 6], 8), 5) + np.random.default_rng(0).normal(0, 2, 120)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(
            {"nuts_sampler": "nutpie", "discard_tuned_samples": False}, marks=pytest.mark.study
        ),
        {"chains": 1},
    ],
)
def test_rival_modes_show_under_other_options(options):
    with pytest.warns(bh.FitWarning) as caught:
        found = bh.fit_posterior(BLANK, [HALF, -HALF], tune=200, **QUICK | options)
    assert "did not mix between" in str(caught[0].message)
    assert ("warmup_posterior" in found.children) == ("nuts_sampler" in options)


def test_the_tree_depth_is_reported():
    with pytest.warns(bh.FitWarning) as caught:
        bh.fit_posterior(BLANK, Y, nuts={"max_treedepth": 1}, cores=1, **UNCOMPILED)
    assert any("tree depth" in str(each.message) for each in caught)


@pytest.mark.usefixtures("interpreted")
def test_a_users_variable_takes_singles_and_labels():
    with pm.Model(coords={"state": ["low", "high"]}) as model:
        bh.HiddenSemiMarkov(
            "y",
            transition={"high": {"low": 1}, "low": {"high": 1}},
            sojourn=pm.Poisson.dist(np.float32([4, 9])),
            shift=1,
            emission=emission.Normal({"high": 4, "low": 0}, 1),
            initial={"high": 0.8, "low": 0.2},
            first="under_way",
            observed=Y,
        )
    expected = TRUTH.replace(initial=[0.2, 0.8], first="under_way").loglik(Y)
    assert model.compile_logp()({}) == pytest.approx(expected, abs=1e-8)


def test_a_chain_of_higher_order_is_sampled():
    y = np.random.default_rng(0).integers(2, size=400)
    model = bh.MarkovChain(order=2, initial="stationary")
    idata = bh.fit_posterior(model, y, draws=300, chains=2, random_seed=0, progressbar=False)
    counts = bh.count_transitions(y, order=2).to_numpy() + 1
    mean = idata["posterior"]["transition"].mean(["chain", "draw"])
    np.testing.assert_allclose(mean, counts / counts.sum(1, keepdims=True), atol=0.015)


def test_a_shape_is_judged_at_the_same_typical_stay():
    """One stay of each state says little of beta, though it is 8 at the maximum."""
    y = np.repeat([10.0, 0.0], [28, 72]) + np.random.default_rng(0).normal(size=100)
    model = bh.HSMM(2, sojourn=bh.sojourn.DiscreteWeibull(), emission=bh.emission.Normal())
    beta = pm.draw(bh.build_model(model, y)["sojourn_beta"], 1000, random_seed=0)
    assert np.quantile(beta, 0.95) < 4


def test_prior_draws_that_cannot_be_simulated_leave_the_others():
    y = np.random.default_rng(0).normal(size=100)
    lagged = bh.HMM(1, emission=emission.Normal(), formulas={"emission_mu": "~ 0 + lag(y)"})
    slopes = {"emission_mu_coef": pm.Normal.dist(0, 50)}
    prior = bh.sample_prior_predictive(lagged, y, priors=slopes, draws=12, random_seed=0)
    growth = 99 * np.log10(np.abs(prior["prior"]["emission_mu_coef"].to_numpy().ravel()))
    lost = prior["prior_predictive"]["y"].isnull().all("time").to_numpy().ravel()
    assert 0 < lost.sum() < 12 and lost[growth > 155].all() and not lost[growth < 145].any()

    stays = {"sojourn_mu": pm.LogNormal.dist(0, 15)}
    chain = bh.SemiMarkovChain(2, sojourn=sojourn.Poisson(), initial="stationary")
    prior = bh.sample_prior_predictive(chain, (y > 0) * 1, priors=stays, draws=8, random_seed=0)
    longest = prior["prior"]["sojourn_mu"].max("state").to_numpy().ravel()
    lost = prior["prior_predictive"]["y"].isnull().all("time").to_numpy().ravel()
    assert 0 < lost.sum() < 8 and not lost[longest < 1e6].any()
