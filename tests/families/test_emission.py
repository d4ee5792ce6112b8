"""Densities, distribution functions and draws, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission

LAWS = {
    "LogNormal": (emission.LogNormal(0.3, 0.7), stats.lognorm(0.7, scale=np.exp(0.3))),
    "Weibull": (emission.Weibull(1.7, 3), stats.weibull_min(1.7, scale=3)),
    "Beta": (emission.Beta(0.3, 5), stats.beta(1.5, 3.5)),
    "Binomial": (emission.Binomial(0.3, n=12), stats.binom(12, 0.3)),
    "WrappedCauchy": (
        emission.WrappedCauchy(np.pi - 1e-12, 0.6),
        stats.wrapcauchy(0.6, loc=-np.pi),
    ),
}


@pytest.mark.parametrize(("family", "law"), LAWS.values(), ids=LAWS)
def test_against_scipy(family, law):
    model, x = bh.HMM(1, emission=family), law.ppf([0.02, 0.3, 0.5, 0.9])
    density = law.logpmf(x) if family.discrete else law.logpdf(x)
    assert_allclose(model.loglik(list(x[:, None]), per_sequence=True), density, rtol=1e-9)
    assert_allclose(family.cdf(x, **family.given), law.cdf(x), atol=1e-9)
    drawn = model.simulate(20_000, 0)[0]
    assert_allclose((drawn[:, None] <= x).mean(0), law.cdf(x), atol=0.012)
    if not family.circular:
        forecast = model.forecast(x, 1, prob=0.8)
        assert_allclose(
            [forecast.observation_mean, forecast.observation_upper], [[law.mean()], [law.ppf(0.9)]]
        )


@pytest.mark.parametrize("name", ["Weibull", "Binomial"])
def test_zero_inflation_and_mixtures(name):
    family, law = LAWS[name]
    x, density = np.array([0.0, 1.0, 4.0]), law.pmf if family.discrete else law.pdf
    model = bh.HMM(1, emission=emission.ZeroInflated(family, 0.2))
    assert model.loglik(x) == pytest.approx(np.log(0.2 * (x == 0) + 0.8 * density(x)).sum())
    forecast = model.forecast(x, 1).isel(step=0)
    assert forecast.observation_lower == 0
    assert forecast.observation_mean == pytest.approx(0.8 * law.mean())
    twice = bh.HMM(1, emission=emission.Mixture(emission.ZeroInflated(family, 0.2), [0.4, 0.6]))
    assert twice.loglik(x) == pytest.approx(model.loglik(x))


def test_an_interval_for_directions_goes_round_the_circle():
    family = emission.Mixture(emission.WrappedCauchy([2.8, -2.6], 0.8), [0.6, 0.4])
    model = bh.HMM(1, emission=family)
    forecast, drawn = model.forecast([0.0], 1, prob=0.6).isel(step=0), model.simulate(100_000, 0)[0]
    centre = np.angle(np.exp(1j * drawn).mean())
    ends = np.quantile((drawn - centre + np.pi) % (2 * np.pi) - np.pi + centre, [0.2, 0.8])
    assert_allclose([forecast.observation_lower, forecast.observation_upper], ends, atol=0.02)
