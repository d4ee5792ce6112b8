"""Forecasts from fits and posteriors."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayeshsmm as bh
from tests.report import fits


def test_a_fit_forecasts_its_own_data_or_others():
    fit, data = fits.normal()[0], pd.Series([0.1, 2.9, 3.2])
    xr.testing.assert_identical(bh.forecast(fit, data, 4), fit.model.forecast(data, 4))
    last = fit.sample.sequences.index[-1]
    assert bh.forecast(fit, horizon=2)["time"].variable.to_index()[0] == last + pd.Timedelta("1h")
    with pytest.raises(TypeError, match="how many steps"):
        bh.forecast(fit, data)


def test_a_posterior_gives_the_quantiles_of_the_mixture():
    fit = bh.fit_mle(bh.HMM(1, emission=bh.emission.Normal()), [0.3, -1.0, 2.0, 0.5])
    means = np.linspace(-3, 3, 8)[:, None]
    draws = {
        "transition": np.ones((8, 1, 1)),
        "emission_mu": means,
        "emission_sigma": 1 + 0 * means,
    }
    found = bh.forecast(fits.posterior_from(fit, draws), horizon=1, prob=0.9)
    limits = [found[f"observation_{end}"].item() for end in ("lower", "upper")]
    np.testing.assert_allclose(stats.norm.cdf(limits, means).mean(0), [0.05, 0.95], atol=1e-8)
