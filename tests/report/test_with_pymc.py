"""Results that PyMC itself sampled. They run uncompiled, on little data."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayeshsmm as bh

UNCOMPILED = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False, "random_seed": 1}
SHORT = {"draws": 30, "tune": 30, "chains": 2, "cores": 1, **UNCOMPILED}

pytestmark = pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")


@pytest.fixture(scope="module")
def case():
    model = bh.HMM(
        ["low", 2],
        emission=bh.emission.Normal([0, 4], 1),
        transition=[[0.9, 0.1], [0.2, 0.8]],
        fixed=["transition", "emission_sigma"],
    )
    quarters = pd.period_range("1990", periods=60, freq="Q")
    return model, pd.Series(model.simulate(60, random_seed=1)[0], quarters)


def test_a_posterior_with_all_its_groups_survives_a_file(case, tmp_path):
    idata = bh.fit_posterior(*case, **SHORT)
    bh.compute_log_likelihood(idata)
    bh.recover_states(idata, draws=4, paths=2)
    bh.sample_posterior_predictive(idata, draws=4)
    bh.save(idata, tmp_path / "posterior.nc")
    loaded = bh.load(tmp_path / "posterior.nc")
    xr.testing.assert_identical(loaded, idata)
    assert bh.compare_estimates(bh.fit_mle(*case), loaded)["z"].abs().max() < 1
    assert set(idata.children) <= set(az.from_netcdf(tmp_path / "posterior.nc").children)


def test_pm_sample_on_a_built_model(case, tmp_path):
    idata = pm.sample(model=bh.build_model(*case), nuts_sampler="pymc", **SHORT)
    bh.save(idata, tmp_path / "posterior.nc")
    xr.testing.assert_identical(bh.load(tmp_path / "posterior.nc"), idata)
    table = bh.compare_estimates(bh.fit_mle(*case), idata)
    assert list(table.index) == ["emission_mu[low]", "emission_mu[2]"]
    np.testing.assert_allclose(table["mean"], idata["posterior"]["emission_mu"].mean(axis=(0, 1)))


def test_a_model_of_ones_own(tmp_path):
    y = np.random.default_rng(0).normal([1, 3], 1, (25, 2))
    with pm.Model(coords={"side": ["a", "b"]}) as model:
        level = pm.Normal("level", 0, 10, dims="side")
        pm.Deterministic("gap", level[1] - level[0])
        pm.Normal("y", level, 1, observed=y)
        idata = pm.sample(nuts_sampler="pymc", **SHORT)
    mle = bh.fit_mle(model, **UNCOMPILED)
    table = bh.compare_estimates(mle, idata)
    assert list(table.index) == ["level[a]", "level[b]", "gap"]
    np.testing.assert_allclose(table["mle"], [*y.mean(0), np.diff(y.mean(0))[0]], atol=1e-3)
    assert table.loc["gap", "mean"] == pytest.approx(idata["posterior"]["gap"].mean().item())
    assert len(bh.plot_estimates(mle, idata).axes) == len(bh.plot_estimates(idata).axes) == 2
    with pytest.raises(TypeError, match="never saved"):
        bh.save(mle, tmp_path / "fit.nc")
