"""Intervals for functions of a model."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayeshsmm as bh
from tests.report import fits


def test_the_delta_method_on_a_binomial_proportion():
    path = np.random.default_rng(0).choice(2, 500, p=[0.7, 0.3])
    fit = bh.fit_mle(bh.MarkovChain(initial=[0.5, 0.5], fixed=["initial"]), path)
    moves = path[1:][path[:-1] == 0]
    p, z = moves.mean(), stats.norm.ppf(0.95) * np.array([0, -1, 1])
    se = np.sqrt(p * (1 - p) / len(moves))
    plain = bh.interval(fit, lambda m: 1 / m.transition[0, 1], prob=0.9)
    np.testing.assert_allclose(plain.to_dataarray(), 1 / p + z * se / p**2, rtol=1e-4)
    logged = bh.interval(fit, lambda m: m.transition[0, 1], prob=0.9, bounds=(0, None))
    np.testing.assert_allclose(logged.to_dataarray(), p * np.exp(z * se / p), rtol=1e-4)


def test_constants_have_no_width_and_the_rest_match_the_summary():
    fit = fits.machine()[0]
    found = bh.interval(fit, lambda m: m.transition, bounds=(0, 1))
    np.testing.assert_array_equal(found.isel(dim_0=2).to_dataarray(), [[1, 0, 0]] * 3)
    row = fit.summary().loc["transition[up, down]", ["mle", "mle_lower", "mle_upper"]]
    np.testing.assert_allclose(found.to_dataarray()[:, 0, 2], row.astype(float))


def test_a_posterior_gives_the_mean_and_quantiles_of_its_draws():
    idata = fits.normal()[1]
    ratios = idata["posterior"]["sojourn_mu"].pipe(lambda mu: mu[..., 1] / mu[..., 0]).to_numpy()
    found = bh.interval(idata, lambda m: m.sojourn.mu[1] / m.sojourn.mu[0], prob=0.5)
    expected = [ratios.mean(), *np.quantile(ratios, [0.25, 0.75])]
    np.testing.assert_allclose(found.to_dataarray(), expected)


def test_a_bootstrap_can_be_reused():
    fit = fits.machine()[0]
    replicates = fit.bootstrap(6, random_seed=4)
    fresh = bh.interval(fit, lambda m: m.sojourn.p, method="bootstrap", n=6, random_seed=4)
    xr.testing.assert_identical(
        fresh, bh.interval(fit, lambda m: m.sojourn.p, replicates=replicates)
    )
    np.testing.assert_allclose(fresh["upper"], replicates["sojourn_p"].quantile(0.975, "replicate"))
    np.testing.assert_array_equal(fresh["estimate"], fit.model.sojourn.p)
    with pytest.raises(ValueError, match="this fit's bootstrap"):
        bh.interval(fits.normal()[0], lambda m: 1.0, replicates=replicates)


@pytest.mark.parametrize("method", [0, 1], ids=["delta", "posterior"])
def test_labels_are_kept(method):
    result, states = fits.normal()[method], pd.Index(fits.AWKWARD, name="state")
    for function in (
        lambda m: pd.Series(m.emission.mu, states),
        lambda m: pd.DataFrame({"mu": m.emission.mu}, states),
        lambda m: xr.DataArray(m.emission.mu, [states]),
    ):
        pd.testing.assert_index_equal(bh.interval(result, function).get_index("state"), states)
    named = bh.interval(result, lambda m: {"a": m.emission.mu[0], "b": np.inf})
    assert named["lower"].sel(quantity="b") == np.inf


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "posterior"}, ValueError, "'delta' or 'bootstrap'"),
        ({"prob": 1}, ValueError, "between 0 and 1"),
        ({"bounds": (1, 0)}, ValueError, r"\(low, high\)"),
        ({"bounds": (0, 1)}, ValueError, "outside the bounds"),
        ({"function": 3.0}, TypeError, "must take a model"),
        ({"function": lambda m: m}, TypeError, "must return a number"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        bh.interval(fits.normal()[0], **{"function": lambda m: m.sojourn.mu} | options)


def test_a_fit_is_reported_and_saved_without_pymc(tmp_path):
    script = """
import sys, bayeshsmm as bh
bh.save(bh.fit_mle(bh.MarkovChain(), "aababbbaab"), "fit.nc")
bh.interval(bh.load("fit.nc"), lambda m: m.transition)
sys.exit(sorted({"pymc", "pytensor", "arviz", "matplotlib"} & set(sys.modules)) or 0)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
