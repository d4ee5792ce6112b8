"""A user's PyMC model under each sampler and optimiser, compiled as a user's would be."""

import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.bayes.pymc_mle import fit_mle
from tests.zoo import simulated

TRUTH = bh.HSMM(
    sojourn=sojourn.Poisson([4, 9]), emission=emission.Normal([0, 3], 1), fixed=["emission_sigma"]
)
Y = simulated(TRUTH, 300)
Y[[0, 100, -1]] = np.nan
NAMES = ["sojourn_mu", "emission_mu"]
UNCOMPILED = {"compile_kwargs": {"mode": "FAST_COMPILE"}}


def own_model(y=Y):
    with pm.Model() as model:
        stay = pm.Gamma("sojourn_mu", mu=8, sigma=8, shape=2)
        level = pm.Normal("emission_mu", [0, 3], 1, shape=2)
        pm.Deterministic("share", (stay[0] + 1) / (stay.sum() + 2))
        bh.HiddenSemiMarkov(
            "y",
            transition=[[0, 1], [1, 0]],
            sojourn=sojourn.Poisson(mu=stay),
            emission=pm.Normal.dist(level, 1),
            observed=y,
        )
    return model


@pytest.fixture(scope="module")
def mle():
    return bh.fit_mle(TRUTH, Y)


def assert_near(values, mle, within):
    table = mle.summary().filter(regex="_mu", axis=0)
    found = np.concatenate([values[name] for name in NAMES])
    assert (np.abs(found - table["mle"]) < within * table["se"]).all()


@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize(
    "options",
    [
        {"nuts_sampler": "nutpie", "compile_kwargs": {"jitter_rvs": set()}},
        {"nuts_sampler": "pymc", "mp_ctx": "spawn", "cores": 2, "init": "adapt_diag"},
        pytest.param(
            {"nuts_sampler": "numpyro", "nuts": {"jitter": False, "chain_method": "vectorized"}},
            marks=pytest.mark.study,
        ),
    ],
    ids=lambda options: options["nuts_sampler"],
)
def test_samplers(options, mle):
    if options["nuts_sampler"] == "numpyro":
        pytest.importorskip("numpyro")
    with own_model():
        idata = pm.sample(200, tune=200, chains=2, random_seed=1, progressbar=False, **options)
        assert_near(idata["posterior"].to_dataset().mean(("chain", "draw")), mle, 0.5)
        if options["nuts_sampler"] == "nutpie":
            drawn = pm.sample_posterior_predictive(idata, random_seed=1, progressbar=False)
            assert drawn["posterior_predictive"]["y"].mean() == pytest.approx(
                np.nanmean(Y), abs=0.2
            )


def test_fit_posterior_under_numpyro(mle):
    pytest.importorskip("numpyro")
    options = {"draws": 100, "tune": 100, "chains": 1, "progressbar": False}
    idata = bh.fit_posterior(TRUTH, Y, nuts_sampler="numpyro", random_seed=1, **options)
    assert_near(idata["posterior"].to_dataset().mean(("chain", "draw")), mle, 0.8)


@pytest.mark.usefixtures("interpreted")
def test_fit_posterior_hands_other_options_to_pymc(mle):
    options = {"draws": 60, "tune": 60, "chains": 2, "cores": 1, "progressbar": False}
    idata = bh.fit_posterior(TRUTH, Y, nuts_sampler="pymc", random_seed=1, **options, **UNCOMPILED)
    assert_near(idata["posterior"].to_dataset().mean(("chain", "draw")), mle, 0.8)
    assert "tree_depth" in idata["sample_stats"]


@pytest.mark.usefixtures("interpreted")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_find_map_and_advi(mle):
    with own_model():
        assert_near(pm.find_MAP(progressbar=False), mle, 0.4)
        fitted = pm.fit(
            600, obj_optimizer=pm.adam(learning_rate=0.02), random_seed=1, progressbar=False
        )
        assert_near(
            fitted.sample(200, random_seed=1)["posterior"].to_dataset().mean(("chain", "draw")),
            mle,
            1,
        )


@pytest.mark.usefixtures("interpreted")
def test_maximum_likelihood_leaves_out_the_priors(mle):
    fit = fit_mle(own_model(), n_starts=3, random_seed=1, **UNCOMPILED)
    assert fit.converged and (fit.loglik, fit.aic, fit.bic) == pytest.approx(
        (mle.loglik, mle.aic, mle.bic)
    )
    ours = fit.summary(0.9).rename(index={"share": "limit_distribution[0]"})
    expected = mle.summary(0.9).loc[ours.index]
    np.testing.assert_allclose(ours.iloc[:, :4], expected.iloc[:, :4], rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(
        fit.cov, mle.cov.loc[fit.cov.index, fit.cov.index], rtol=1e-2, atol=1e-6
    )


@pytest.mark.usefixtures("interpreted")
def test_a_parameter_at_infinity_has_no_error_and_the_rest_keep_theirs():
    with pm.Model() as model:
        mean, alpha = pm.Gamma("mean", 2, 0.5, shape=2), pm.Gamma("alpha", 2, 0.5)
        law, y = sojourn.NegativeBinomial(mean, alpha), np.tile(np.repeat([0, 1], [4, 6]), 20)
        bh.HiddenSemiMarkov(
            "y",
            transition=[[0, 1], [1, 0]],
            sojourn=law,
            emission=emission.Bernoulli([0, 1]),
            observed=y,
        )
    table = fit_mle(model, n_starts=1, **UNCOMPILED).summary()
    assert np.isnan(table.loc["alpha", "se"]) and "boundary" in table.loc["alpha", "note"]
    np.testing.assert_allclose(table["se"][:2], np.sqrt([3 / 20, 5 / 20]), rtol=0.05)


def test_maximum_likelihood_refuses_random_effects():
    with own_model() as model:
        pm.Normal("effect", 0, pm.HalfNormal("spread"), shape=3)
    with pytest.raises(ValueError, match="does not apply to random effects"):
        fit_mle(model)


def test_the_fit_of_a_graph_is_an_ordinary_fit(mle, tmp_path):
    fit = bh.fit_mle(own_model(), n_starts=2, random_seed=0, **UNCOMPILED)
    assert isinstance(fit, bh.MLEFit) and fit.bic == pytest.approx(mle.bic)
    assert len(fit.starts) == 2 and fit.trace[-1] == fit.loglik and "BIC" in fit._repr_html_()
    np.testing.assert_allclose(fit.covariance(*NAMES), mle.covariance(*NAMES), rtol=1e-3, atol=1e-6)
    assert bh.plot_states(fit, figure=Figure()).axes
    for call in (fit.bootstrap, lambda: bh.save(fit, tmp_path / "x")):
        with pytest.raises(TypeError, match=r"PyMC model|pm\.Model"):
            call()
