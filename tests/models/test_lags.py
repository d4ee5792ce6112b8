"""Earlier observations in formulas, against plain loops."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.data import Design
from bayeshsmm.data.feedback import Feedback
from bayeshsmm.models.model import read_data, structure_of
from bayeshsmm.models.simulation import replicates
from tests.zoo import STEPS

LEVEL, SLOPE, SIGMA = np.array([0.0, 2.0]), np.array([0.8, -0.5]), np.array([0.5, 1.0])
AR = bh.HMM(
    emission=emission.Normal(sigma=SIGMA), transition=STEPS, formulas={"emission_mu": "~ lag(y)"}
).with_params(emission_mu_coef=np.column_stack([LEVEL, SLOPE]))


def by_loop(first_states, last, steps, rng):
    z, y, found = first_states, np.full(len(first_states), last), []
    for _ in range(steps):
        z = (rng.random(len(z)) < np.array(STEPS)[z, 1]) * 1
        found.append(y := rng.normal(LEVEL[z] + SLOPE[z] * y, SIGMA[z]))
    return np.array(found)


def test_a_lag_is_a_covariate_whose_first_point_is_conditioned_on():
    data = AR.simulate([80, 1, 30], 0)[0]
    data[0][20] = np.nan
    tables = [pd.DataFrame({"x": np.r_[np.nan, y[:-1]]}) for y in data]
    masked = [np.where(table.x.isna(), np.nan, y) for y, table in zip(data, tables, strict=True)]
    plain = bh.HMM(emission=AR.emission, transition=STEPS, formulas={"emission_mu": "~ x"})
    plain, filled = plain.with_params(**AR.params), [table.fillna(0) for table in tables]
    assert AR.loglik(data) == pytest.approx(plain.loglik(masked, covariates=filled), abs=1e-10)
    assert AR.residuals(data).isna().sum() == 5


def test_forecasts_and_replicates_match_a_plain_loop():
    y, rng = AR.simulate(60, 0)[0], np.random.default_rng(1)
    forecast = AR.forecast(y, 6, prob=0.8)
    drawn = by_loop(rng.choice(2, 400_000, p=AR.filter(y).iloc[-1]), y[-1], 6, rng)
    assert_allclose(forecast.observation_mean, drawn.mean(1), atol=0.015)
    ends = [forecast.observation_lower, forecast.observation_upper]
    assert_allclose(ends, np.quantile(drawn, [0.1, 0.9], axis=1), atol=0.03)
    model, sample = read_data(AR, y[:7])
    draws = {k: np.broadcast_to(v, (4000, *v.shape)) for k, v in model.params.items()}
    copies = replicates(structure_of(model), draws, sample, rng)
    values = np.array([copy.sequences.values[:, 0] for copy, _ in copies])
    assert (values[:, 0] == y[0]).all()
    drawn = by_loop(rng.choice(2, 40_000, p=[2 / 3, 1 / 3]), y[0], 6, rng)
    assert (
        min(stats.ks_2samp(*pair).pvalue for pair in zip(values.T[1:], drawn, strict=True)) > 1e-3
    )


def test_a_forecast_remembers_the_age_of_the_stay():
    model = bh.HSMM(
        sojourn=sojourn.Nonparametric([0, 0, 0, 1.0]),
        emission=emission.Normal(sigma=0.01),
        formulas={"emission_mu": "~ lag(y)"},
        states=2,
    ).with_params(emission_mu_coef=[[1, 1], [-1, 1]])
    assert_allclose(
        model.forecast([0, -1, 0, 1], 7).observation_mean, [2, 3, 2, 1, 0, -1, 0], atol=0.01
    )


@pytest.mark.parametrize(
    "formula",
    [
        "~ lag(y) * x + I(lag(y, 2) * x) + log1p(abs(lag(y))):g",
        "~ 0 + lag(kind):g + lag(y):lag(y, 2)",
        "~ bs(lag(y), df=4):x + poly(lag(y, 2), 2) + C(lag(kind), contr.sum) * lag(y)",
        "~ I(lag(kind) == 'u') + lag(center(y))",
    ],
)
def test_rows_that_are_fed_back_are_those_of_the_design(formula):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "g": rng.choice(["a", "b"], 90)})
    lags = {"lag(y)": rng.normal(size=90), "lag(y, 2)": rng.normal(size=90)}
    lags["lag(kind)"] = pd.Categorical(rng.choice(list("uvw"), 90))
    design = Design(formula).coded(table.assign(**lags))
    rows = Feedback(design, table, {name: values[0] for name, values in lags.items()})
    assert_allclose(rows(np.arange(90), lags), design.matrix(table.assign(**lags)), atol=1e-12)


def test_several_columns_of_every_kind():
    columns = emission.Independent(
        base=emission.Markov([[0.9, 0.1], [0.3, 0.7]], symbols="ab"),
        kind=emission.Categorical(symbols="uv"),
        count=emission.Poisson(),
    )
    formulas = {"emission_count_mu": "~ lag(kind)", "emission_kind_probs": "~ log1p(lag(count))"}
    truth = bh.HMM(1, emission=columns, formulas=formulas).with_params(
        emission_count_mu_coef=[[0.2, 1.0]], emission_kind_probs_coef=[[[0, 0], [-1, 1]]]
    )
    y = truth.simulate(4000, 1)[0]
    fit = bh.fit_mle(bh.HMM(1, emission=columns, formulas=formulas), y, n_starts=1)
    for name, value in truth.params.items():
        assert_allclose(fit.model.params[name], value, atol=0.15)
    assert_allclose(fit.model.forecast(y, 3).kind_symbol_probability.sum("kind_symbol"), 1)


def test_a_vector_autoregression():
    law = emission.MvNormal(cov=[[1, 0.5], [0.5, 1]], channels=["a", "b"])
    unset = bh.HMM(1, emission=law, formulas={"emission_mu": "~ lag(a) + lag(b)"})
    y = unset.with_params(emission_mu_coef=[[[1, 0.5, 0.2], [0, -0.3, 0.4]]]).simulate(500, 1)[0]
    design = np.column_stack([np.ones(499), y[:-1]])
    found = bh.fit_mle(unset, y, n_starts=1).model.params["emission_mu_coef"][0]
    assert_allclose(found, np.linalg.lstsq(design, y[1:])[0].T, atol=1e-5)


def test_select_conditions_on_the_same_points():
    y = AR.simulate(200, 0)[0]
    formulas = [None, {"emission_mu": "~ lag(y)"}, {"emission_mu": "~ lag(y) + lag(y, 3)"}]
    table = bh.select([bh.HMM(1, emission=emission.Normal(), formulas=f) for f in formulas], y)
    assert table.loglik.iloc[0] == pytest.approx(
        stats.norm.logpdf(y[3:], *stats.norm.fit(y[3:])).sum()
    )
    assert table.loglik.iloc[1] == pytest.approx(table.fits[table.index[1]].model.loglik(y[2:]))
    assert table.loglik.is_monotonic_increasing


def test_what_cannot_work_says_why():
    y = AR.simulate(300, 0)[0]
    with pytest.raises(ValueError, match="overflowed"):
        AR.with_params(emission_mu_coef=[[0, 3], [0, 3]]).simulate(1000, 0)
    with pytest.raises(ValueError, match="only an emission"):
        bh.HMM(2, emission=emission.Normal(), formulas={"transition": "~ lag(y)"})
    with pytest.raises(ValueError, match="names no column of the observations"):
        bh.fit_mle(AR.replace(formulas={"emission_mu": "~ lag(x)"}), y)
    with pytest.raises(ValueError, match=r"Gaps leave 1\d% of the observations"):
        bh.fit_mle(AR, np.where(np.arange(300) % 8 == 3, np.nan, y))
    with pytest.raises(ValueError, match="ends without them"):
        AR.forecast(np.r_[y, np.nan], 2)
    with pytest.raises(ValueError, match="cannot simulate before it is fitted"):
        AR.replace(formulas={"emission_mu": "~ center(lag(y))"}).simulate(9)
