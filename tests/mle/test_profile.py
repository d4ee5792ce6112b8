"""Profile intervals, against closed forms and refits with the parameter held."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn

DROP = stats.chi2.ppf(0.95, 1) / 2
SHORT = pytest.mark.xfail(reason="short series fall below the aim; see docs/mle.md")
LIMITS = ["mle_lower", "mle_upper"]
UNSET = bh.HSMM(2, sojourn=sojourn.NegativeBinomial(), emission=emission.Normal())
TRUTH = bh.HSMM(sojourn=sojourn.NegativeBinomial([4, 10], 2), emission=emission.Normal([0, 1.5], 1))


def test_a_normal_mean_and_sd_have_their_closed_forms():
    y = np.random.default_rng(0).normal(3, 2, 8)
    table = bh.fit_mle(bh.HMM(1, emission=emission.Normal()), y).summary()
    reach = y.std() * np.sqrt(np.expm1(2 * DROP / 8))
    ratios = [
        optimize.brentq(lambda r: 8 * (np.log(r) + (r**-2 - 1) / 2) - DROP, *ends)
        for ends in [(0.1, 1), (1, 10)]
    ]
    assert_allclose(
        table.loc["emission_mu[0]", LIMITS].tolist(),
        y.mean() + reach * np.array([-1, 1]),
        rtol=2e-3,
    )
    assert_allclose(
        table.loc["emission_sigma[0]", LIMITS].tolist(), y.std() * np.array(ratios), rtol=2e-3
    )


def test_a_probability_of_zero_has_one_side():
    table = bh.fit_mle(bh.HMM(1, emission=emission.Bernoulli()), np.zeros(20)).summary()
    assert_allclose(
        table.loc["emission_p[0]", LIMITS].tolist(),
        [0, -np.expm1(-DROP / 20)],
        rtol=2e-3,
        atol=1e-12,
    )


def test_a_shape_at_infinity_has_a_lower_limit():
    y = np.tile([2, 3, 4, 3], 10)
    fit = bh.fit_mle(bh.HMM(1, emission=emission.NegativeBinomial()), y)
    lower, upper = fit.summary().loc["emission_alpha[0]", LIMITS]
    assert upper == np.inf
    assert_allclose(
        fit.loglik - stats.nbinom.logpmf(y, lower, lower / (lower + 3)).sum(), DROP, atol=0.01
    )


def test_each_end_is_where_a_refit_has_dropped_by_the_critical_value():
    wet = bh.datasets.load("seattle_weather").precipitation > 0
    model = bh.HSMM(
        ["dry", "wet"], sojourn=sojourn.NegativeBinomial(), emission=emission.Bernoulli()
    )
    fit = bh.fit_mle(model, wet, random_seed=1)
    table = fit.summary()
    for label in "sojourn_mu[dry]", "sojourn_alpha[wet]", "emission_p[wet]":
        for end in table.loc[label, LIMITS]:
            refit = bh.fit_mle(
                fit.model.replace(fixed={label: min(end, 1 - 1e-6) if "_p[" in label else end}), wet
            )
            drop = fit.loglik - refit.loglik
            assert drop < DROP if end == 1 else drop == pytest.approx(DROP, abs=0.02), label
    found = bh.interval(fit, lambda m: m.mean_sojourn())
    assert_allclose(
        found.upper, 1 + table.loc[["sojourn_mu[dry]", "sojourn_mu[wet]"], "mle_upper"], rtol=2e-3
    )


def test_on_long_data_walds_intervals_stand_in():
    fit = bh.fit_mle(TRUTH, TRUTH.simulate(100_000, 1)[0])
    default, profile = fit.summary(), fit.summary(method="profile")
    assert default.equals(fit.summary(method="wald"))
    assert (abs(default[LIMITS] - profile[LIMITS]).max(axis=1) < 0.15 * default.se).all()


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
@pytest.mark.parametrize(
    ("points", "replications"),
    [pytest.param(150, 300, marks=SHORT), pytest.param(500, 300, marks=SHORT), (5000, 100)],
)
def test_coverage(points, replications):
    names, covered = ["sojourn_mu", "sojourn_alpha", "emission_mu", "emission_sigma"], []
    truth = np.hstack([TRUTH.params[name] for name in names])
    for seed in range(replications):
        fit = bh.fit_mle(
            UNSET, TRUTH.simulate(points, seed)[0], random_seed=seed, progressbar=False
        )
        tables = [fit.summary(var_names=names, method=method) for method in (None, "wald")]
        covered.append([(x.mle_lower <= truth) & (truth <= x.mle_upper) for x in tables])
    default, wald = np.mean(covered, 0)
    print(points, default.round(3), default.mean(), wald.round(3), wald.mean())
    assert default.mean() >= 0.9 and default.min() >= 0.87


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
@pytest.mark.parametrize("points", [150, 500, 5000])
def test_coverage_of_the_posterior(points):
    names, covered = ["sojourn_mu", "sojourn_alpha", "emission_mu", "emission_sigma"], []
    options = {"chains": 1, "draws": 400, "tune": 100, "target_accept": 0.8, "progressbar": False}
    for seed in range(40):
        idata = bh.fit_posterior(
            UNSET, TRUTH.simulate(points, seed)[0], random_seed=seed, **options
        )
        ranks = np.hstack(
            [(idata["posterior"][k][0] < TRUTH.params[k]).mean("draw") for k in names]
        )
        covered.append(abs(ranks - 0.5) < 0.475)
    print(points, np.mean(covered, 0).round(3), np.mean(covered))
    assert np.mean(covered) >= 0.9
