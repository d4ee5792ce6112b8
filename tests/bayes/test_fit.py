"""`fit_posterior` from end to end. Most tests share one compiled kind of model."""

import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.bayes.graph import density
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.sampling.warp import Warp
from tests.zoo import simulated, without_values

TRUTH = bh.HSMM(sojourn=sojourn.Poisson([4, 9]), emission=emission.Normal([0, 3], [1, 0.7]))
BLANK, Y = without_values(TRUTH), simulated(TRUTH, 1500)
QUICK = {"draws": 300, "random_seed": 1, "progressbar": False}
UNCOMPILED = QUICK | {
    "chains": 2,
    "draws": 100,
    "tune": 40,
    "compile_kwargs": {"mode": "FAST_COMPILE"},
}

pytestmark = pytest.mark.filterwarnings("error::bayeshsmm.FitWarning")


def moments(idata, name):
    values = idata["posterior"][name]
    return values.mean(("chain", "draw")).to_numpy(), values.std(("chain", "draw")).to_numpy()


@pytest.fixture(scope="module")
def idata():
    y = pd.Series(Y, pd.period_range("1900", periods=len(Y), freq="M"))
    return bh.fit_posterior(
        BLANK.replace(states=["calm", "wild"]), y, random_seed=1, progressbar=False
    )


def test_on_a_long_series_the_posterior_is_the_likelihood(idata):
    table = bh.fit_mle(BLANK, Y, random_seed=1).summary()
    summary = az.summary(idata, ["sojourn_mu", "emission_mu", "emission_sigma"], round_to="none")
    table = table.loc[summary.index.str.replace("calm", "0").str.replace("wild", "1")]
    assert (np.abs(summary["mean"].to_numpy() - table["mle"]) < 0.2 * table["se"]).all()
    np.testing.assert_allclose(summary["sd"], table["se"], rtol=0.1)
    assert summary["r_hat"].max() <= 1.01 and not idata["sample_stats"]["diverging"].any()
    assert idata["sample_stats"]["n_steps"].sum() / summary["ess_bulk"].min() <= 8


def test_it_saves_as_it_is_and_is_read_without_pymc(idata, tmp_path):
    idata.to_netcdf(tmp_path / "fit.nc")
    script = (
        "import sys, xarray, bayeshsmm as bh; idata = xarray.open_datatree(sys.argv[1]);"
        "bh.recover_states(idata, 4);"
        "print(bh.priors_of(idata)['sojourn_mu'], 'pymc' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "fit.nc"], text=True
    )
    assert printed.startswith("LogNormal(mu=") and printed.endswith("False\n")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    assert posterior.model_of(loaded) == BLANK.replace(states=["calm", "wild"])
    assert posterior.sample_of(loaded).sequences.index[0] == pd.Period("1900-01")
    assert set(loaded["posterior"].data_vars) >= {"mean_sojourn", "limit_distribution"}
    assert set(loaded["constant_data"].data_vars) == {"transition"}


def test_relabelling_moves_everything_together(idata):
    swapped = TRUTH.with_params(
        **{k: v[::-1] for k, v in TRUTH.params.items() if k != "transition"}
    )
    before = bh.recover_states(idata.copy(), 8, paths=2, random_seed=1)
    after = posterior.aligned(before, swapped.params)
    for name in ("sojourn_mu", "emission_sigma", "mean_sojourn", "limit_distribution"):
        np.testing.assert_array_equal(after["posterior"][name], idata["posterior"][name][..., ::-1])
    np.testing.assert_array_equal(
        after["states"]["probability"], before["states"]["probability"][:, ::-1]
    )
    assert (after["states"]["path"] != before["states"]["path"]).all()


def test_a_seed_decides_the_draws_and_new_data_need_no_compiling(idata):
    compiled, y = density._compiled.cache_info().misses, simulated(TRUTH, [200, 31], seed=5)
    first, second = (bh.fit_posterior(BLANK, y, cores=cores, **QUICK) for cores in (1, 2))
    np.testing.assert_array_equal(
        first["posterior"]["emission_mu"], second["posterior"]["emission_mu"]
    )
    assert density._compiled.cache_info().misses == compiled


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_change_nothing_else(idata, unit):
    scaled = bh.fit_posterior(BLANK, (Y + 1000) * unit, **QUICK)
    for name, scale, shift in [
        ("sojourn_mu", 1, 0),
        ("emission_mu", unit, 1000),
        ("emission_sigma", unit, 0),
    ]:
        (mean, sd), (other, other_sd) = moments(idata, name), moments(scaled, name)
        assert (np.abs(other / scale - shift - mean) < 0.15 * sd).all()
        np.testing.assert_allclose(other_sd / scale, sd, rtol=0.12)


def test_states_with_equal_means_are_told_apart_and_a_start_keeps_its_labels():
    truth = TRUTH.with_params(emission_mu=[0, 0], emission_sigma=[3, 0.5])
    fit = bh.fit_posterior(truth, simulated(truth, 600), **QUICK)["posterior"]
    assert (fit["emission_sigma"][..., 0] > 2).all() and (fit["emission_sigma"][..., 1] < 1).all()
    assert (fit["sojourn_mu"][..., 0] < fit["sojourn_mu"][..., 1]).all()


def test_keywords_of_pm_sample(idata):
    options = {"quiet": True, "target_accept": 0.3, "compute_convergence_checks": False}
    fit = bh.fit_posterior(
        BLANK, Y[:30], draws=50, tune=1, idata_kwargs={"log_likelihood": True}, **options
    )
    assert fit["log_likelihood"]["y"].shape == (4, 50, 30)
    with pytest.raises(TypeError, match="build_model"):
        bh.fit_posterior(BLANK, Y, var_names=["emission_mu"])


def test_a_variance_does_not_collapse():
    y = np.append(np.random.default_rng(0).normal(size=100), np.full(30, 2.0))
    assert bh.fit_posterior(BLANK, y, **QUICK)["posterior"]["emission_sigma"].min() > 1e-3


def test_a_rival_mode_gets_a_chain_and_is_reported():
    # Two states for three levels: the middle one can join either of the others.
    half = np.tile(np.repeat([-6.0, 0, 6], 8), 5) + np.random.default_rng(0).normal(0, 2, 120)
    with pytest.warns(bh.FitWarning) as caught:
        fit = bh.fit_posterior(BLANK, [half, -half], **QUICK)
    assert "rival modes" in str(caught[0].message) and "rival" in fit["posterior"].attrs["notes"]
    assert az.rhat(fit, var_names=["emission_mu"])["emission_mu"].max() > 1.2


@pytest.mark.study  # the quickstart makes the same fit
def test_seattle():
    wet = bh.datasets.load("seattle_weather")["precipitation"] > 0
    model = bh.HSMM(2, sojourn=sojourn.NegativeBinomial(), emission=emission.Bernoulli())
    fit = bh.fit_posterior(model, wet, random_seed=1, progressbar=False)
    summary = az.summary(fit, ["sojourn_mu", "sojourn_alpha", "emission_p"], round_to="none")
    assert summary["r_hat"].max() <= 1.01 and summary["ess_bulk"].min() >= 400
    assert not fit["sample_stats"]["diverging"].any()
    maximum = [3.390, 2.392, 0.381, 0.805, 0.0147, 0.9585]
    assert (np.abs(summary["mean"] - maximum) < 2 * summary["sd"]).all()


@pytest.mark.study
def test_a_parameter_whose_maximum_is_at_infinity_samples_cleanly():
    model = BLANK.replace(sojourn=sojourn.NegativeBinomial())
    growth = bh.datasets.load("us_gnp")["growth"]
    fit = bh.fit_posterior(model, growth, random_seed=1, progressbar=False)
    assert az.rhat(fit, var_names=["sojourn_alpha"])["sojourn_alpha"].max() <= 1.01
    assert not fit["sample_stats"]["diverging"].any()


def test_a_markov_chain_has_its_conjugate_posterior():
    model = bh.MarkovChain(["A", "B", "C"], initial=[1, 0, 0])
    fit = bh.fit_posterior(model, "AABBAAC", random_seed=1, progressbar=False)["posterior"][
        "transition"
    ]
    for entry, law in [
        ((0, 0), stats.beta(3, 4)),
        ((1, 2), stats.beta(1, 4)),
        ((2, 1), stats.beta(1, 2)),
    ]:
        assert stats.kstest(fit[:, ::3, *entry].to_numpy().ravel(), law.cdf).pvalue > 0.005


def test_priors_and_known_states_decide_the_labels():
    priors = {"emission_mu": pm.Normal.dist([3, 0], 1)}
    fit = bh.fit_posterior(BLANK, Y[:200], priors=priors, **UNCOMPILED)
    np.testing.assert_allclose(moments(fit, "emission_mu")[0], [3, 0], atol=0.4)
    assert bh.priors_of(fit)["emission_mu"].startswith("Normal(")
    kept = posterior.aligned(fit, TRUTH.params)["posterior"]["emission_mu"]
    np.testing.assert_array_equal(kept, fit["posterior"]["emission_mu"])
    known = [0 if y > 3.5 else None for y in Y[:200]]
    fit = bh.fit_posterior(BLANK, Y[:200], known_states=known, **UNCOMPILED)
    np.testing.assert_allclose(moments(fit, "emission_mu")[0], [3, 0], atol=0.4)


@pytest.mark.study
def test_left_to_right_with_a_uniform_law():
    truth = bh.HSMM(
        sojourn={0: sojourn.Poisson(8), 1: sojourn.Uniform(6)},
        emission=emission.Poisson([1, 40, 10]),
        transition=[[0, 1, 0], [0, 0, 1], [0, 0, 0]],
        initial=[1, 0, 0],
    )
    fit = bh.fit_posterior(truth, simulated(truth, [220] + [30] * 20), **UNCOMPILED)
    assert (fit["constant_data"]["transition"] == truth.transition).all()
    fit = fit["posterior"]
    assert fit["sojourn_1_upper"].median() == 6 and np.isinf(fit["mean_sojourn"][..., 2]).all()
    np.testing.assert_allclose(fit["emission_mu"].mean(("chain", "draw")), [1, 40, 10], rtol=0.15)


def test_coefficients_are_recovered():
    table = pd.DataFrame({"x": 2000 + np.arange(3000) // 100 % 2})
    model = bh.SemiMarkovChain(sojourn=sojourn.Poisson([3, 6]), formulas={"sojourn_mu": "~ x"})
    coefficients = np.array([[1 - 1400, 0.7], [2 + 800, -0.4]])
    y = model.with_params(sojourn_mu_coef=coefficients).simulate(3000, 1, covariates=table)
    fit = bh.fit_posterior(model, y, covariates=table, **UNCOMPILED)
    mean, sd = moments(fit, "sojourn_mu_coef")
    assert (np.abs(mean - coefficients) < 3 * sd).all() and (sd[:, 1] < 0.1).all()
    assert list(fit["posterior"]["term"]) == ["Intercept", "x"]


def test_the_coordinates_keep_the_density():
    law = stats.loggamma([1.0, 3.0, 50.0])

    def function(x):
        return law.logpdf(x).sum(), law.args[0] - np.exp(x)

    coordinates = Warp.learnt(function, law.rvs((500, 3), random_state=0))
    bent, z, moves = coordinates.density(function), np.array([0.3, -1.2, 0.8]), 1e-6 * np.eye(3)
    np.testing.assert_allclose(
        bent(z)[1], [(bent(z + m)[0] - bent(z - m)[0]) / 2e-6 for m in moves], rtol=1e-6
    )

    def excess(at):
        jacobian = (coordinates.points(at + moves) - coordinates.points(at - moves)) / 2e-6
        return bent(at)[0] - function(coordinates.points(at))[0] - np.linalg.slogdet(jacobian)[1]

    assert excess(z) == pytest.approx(excess(-z), abs=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"draws": 10**9}, "GiB"),
        ({"chains": 1.5}, "chains must be"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bh.fit_posterior(BLANK, Y, **options)
