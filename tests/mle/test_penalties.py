"""Random effects and smooths in a fit, against lme4, mgcv, quadrature and simulation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests import herds
from tests.herds import fitted, herd, leaving_logits

MIXED = Path(__file__).parents[1] / "reference" / "mixed"
LEAVING = [0, 1], [1, 0]
PLAIN = {"emission": emission.Normal(), "initial": "free"}
STAYS = {"sojourn": sojourn.NegativeBinomial(), "first": "complete"}


def test_random_intercepts_agree_with_lme4_and_mgcv():
    case = json.loads((MIXED / "random_intercept.json").read_text())
    formulas = {"transition": "~ x + (1 | id)"}
    model = bh.MarkovChain(2, formulas=formulas, initial=[0.5, 0.5], fixed=["initial"])
    fit = fitted(model, pd.DataFrame(case["data"]), "z")
    for at, expected in zip(zip(*LEAVING, strict=True), case["expected"], strict=True):
        lme4, mgcv = expected["glmer"], expected["gam_reml"]
        gaps = np.abs(fit.model.params["transition_coef"][at] - [lme4["coef"], mgcv["coef"]])
        assert (gaps.min(0) < np.divide(lme4["se"], 4)).all()
        assert_allclose(fit.model.params["transition_sd"][at], lme4["sd"], rtol=0.08)
        assert_allclose(fit.model.params["transition_random"][at], lme4["effects"], atol=0.05)
    total = sum(each["glmer"]["loglik"] for each in case["expected"])
    assert_allclose(fit.marginal_loglik + 40 * np.log(2), total, atol=0.2)


def test_a_cyclic_smooth_agrees_with_mgcv():
    case = json.loads((MIXED / "seattle_smooth.json").read_text())
    weather = bh.datasets.load("seattle_weather")
    model = bh.MarkovChain(2, formulas={"transition": "~ s(day, k=10, period=366)"})
    days = pd.DataFrame({"day": weather.index.day_of_year}, weather.index)
    fit = bh.fit_mle(model, weather.precipitation > 0, covariates=days, progressbar=False)
    band = bh.interval(fit, lambda m: leaving_logits(m, day=case["day"]), random_seed=0)
    for k, expected in enumerate(case["expected"]):
        assert (abs(band.estimate[:, k] - expected["logit"]) < np.divide(expected["se"], 2)).all()
        assert_allclose((band.upper - band.lower)[:, k] / 3.92, expected["se"], rtol=0.25)
        assert abs(fit.edf_by_term.iloc[k] + 1 - expected["edf"]) < 1


@pytest.mark.parametrize(
    "effects",
    ["(1 | id)", "(1 | id) + (0 + x | id)", "(1 | id) + (1 | hour)", "(1 | site/id)"],
)
def test_one_normal_state_is_a_linear_mixed_model(effects):
    rng = np.random.default_rng(1)
    table = herds.table_of(12, 24, rng).assign(site=lambda t: t.id // 3)
    blocks = {name: pd.get_dummies(table[name]).to_numpy(float) for name in ("id", "hour", "site")}
    blocks["x |"] = blocks["id"] * table[["x"]].to_numpy()
    blocks = [block for name, block in blocks.items() if name in effects]
    y = 5 + table.x + rng.normal(size=288) + sum(z @ rng.normal(size=z.shape[1]) for z in blocks)
    model = bh.HMM(1, emission=emission.Normal(), formulas={"emission_mu": f"~ x + {effects}"})
    fit, fixed = fitted(model, table.assign(y=y)), np.column_stack([np.ones(288), table.x])

    def law(sds):
        covariance = sum(sd**2 * z @ z.T for sd, z in zip(sds, [np.eye(288), *blocks], strict=True))
        weighted = np.linalg.solve(covariance, fixed)
        precision = fixed.T @ weighted
        mean = fixed @ np.linalg.solve(precision, weighted.T @ y)
        density = stats.multivariate_normal(
            mean, stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        )
        return density.logpdf(y), np.linalg.slogdet(precision)[1] / 2

    restricted = optimize.minimize(lambda sds: -np.subtract(*law(sds)), np.ones(len(blocks) + 1)).x
    found = fit.model.params["emission_mu_sd"].ravel()
    assert_allclose(np.sort(found), np.sort(abs(restricted[1:])), rtol=0.03, atol=0.02)
    assert_allclose(fit.model.params["emission_sigma"], restricted[0], rtol=0.07)
    assert_allclose(fit.marginal_loglik, law(restricted)[0], atol=1.5)


@pytest.fixture(scope="module")
def table():
    return herd(12, 120, 0.7, 0)


@pytest.fixture(scope="module")
def fit(table):
    return fitted(herds.MODEL, table)


@pytest.mark.parametrize(
    ("model", "name", "column"),
    [
        (bh.HSMM(2, **PLAIN, **STAYS), "hazard", "y"),
        (bh.HSMM(2, **PLAIN, **STAYS), "sojourn_mu", "y"),
        (bh.SemiMarkovChain(2, sojourn=sojourn.NegativeBinomial()), "hazard", "z"),
        (bh.SemiMarkovChain(2, sojourn=sojourn.Geometric()), "sojourn_p", "z"),
        (bh.HMM(2, **PLAIN), "transition[0, 1]", "y"),
    ],
)
def test_effects_on_stays_and_hazards_find_the_same_individuals(fit, table, model, name, column):
    other = fitted(
        model.replace(formulas={name: "~ x + s(hour, k=6, period=24) + (1 | id)"}), table, column
    )
    effects = next(v for k, v in other.model.params.items() if k.endswith("_random"))
    effects = effects[0, 1] if effects.ndim == 3 else effects[0]
    assert other.converged
    assert abs(np.corrcoef(effects, fit.model.params["transition_random"][0, 1])[0, 1]) > 0.8


def test_large_effects_on_the_emissions_do_not_hide_the_states(table):
    shifts = np.random.default_rng(2).normal(0, 5, 12)
    model = bh.HMM(
        2, **PLAIN, formulas={"emission_mu": "~ (1 | id)"}, shared=["emission_mu_random"]
    )
    found = fitted(model, table.assign(y=table.y + shifts[table.id])).model.params
    assert_allclose(found["emission_sigma"], 1, atol=0.1)
    means = found["emission_mu_coef"] + found["emission_mu_random"]
    assert_allclose(means, herds.MEANS[:, None] + shifts, atol=0.8)


def test_no_variation_and_a_straight_line_are_boundaries():
    x = np.tile(np.repeat(np.linspace(0, 1, 10), 2), 6)
    table = pd.DataFrame({"id": np.arange(120) // 20, "x": x, "y": 2 * x + np.tile([-1, 1], 60)})
    model = bh.HMM(1, emission=emission.Normal(), formulas={"emission_mu": "~ s(x) + (1 | id)"})
    fit = fitted(model, table)
    notes = " ".join(fit.summary()["note"])
    assert "no variation among levels" in notes and "the smooth is a straight line" in notes
    assert_allclose(fit.loglik, stats.norm.logpdf(1) * 120, atol=1e-3)
    assert_allclose(fit.edf, 3, atol=1e-6)


def test_a_smooth_by_a_factor_is_a_curve_for_each_level():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"id": np.repeat(["a", "b"], 400), "x": rng.uniform(0, 6, 800)})
    table["y"] = rng.normal(np.where(table.id == "a", np.sin(table.x), table.x / 3), 0.3)
    model = bh.HMM(1, emission=emission.Normal(), formulas={"emission_mu": "~ id + s(x, by=id)"})
    fit, x = fitted(model, table), np.linspace(0.5, 5.5, 9)
    for level, truth in ("a", np.sin(x)), ("b", x / 3):
        curve = fit.model.along(pd.DataFrame({"x": x, "id": level})).emission_mu
        assert_allclose(curve[:, 0], truth, atol=0.15)
    assert fit.edf_by_term.iloc[0] > 4 > fit.edf_by_term.iloc[1]


def test_a_new_individual_is_integrated_out(fit):
    new, params = herd(1, 60, 0.7, 5), fit.model.params
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    logs, smoothed = [], []
    for i, j in np.ndindex(15, 15):
        effects = params["transition_random"].copy()
        effects[*LEAVING, 0] = nodes[[i, j]] * params["transition_sd"][*LEAVING, 0]
        known = fit.model.with_params(transition_random=effects)
        logs.append(
            np.log(weights[i] * weights[j] / 2 / np.pi) + known.loglik(new.y, covariates=new)
        )
        smoothed.append(known.smooth(new.y, covariates=new))
    stranger, expected = new.assign(id="new"), np.tensordot(special.softmax(logs), smoothed, 1)
    assert_allclose(
        fit.model.loglik(new.y, covariates=stranger), special.logsumexp(logs), atol=1e-3
    )
    assert_allclose(fit.model.smooth(new.y, covariates=stranger), expected, atol=1e-3)
    assert_allclose(fit.model.filter(new.y, covariates=stranger).iloc[-1], expected[-1], atol=0.01)
    assert (fit.model.viterbi(new.y, covariates=stranger)[0] == new.z).mean() > 0.85


def test_the_typical_individual_has_no_effect(fit):
    typical, own = (
        fit.model.at(x=0, hour=3, **more).params["transition"] for more in ({}, {"id": 4})
    )
    change = special.logit(own[LEAVING]) - special.logit(typical[LEAVING])
    assert_allclose(change, fit.model.params["transition_random"][*LEAVING, 4])


def test_a_saved_fit_is_whole(fit, table, tmp_path):
    bh.save(fit, tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert_allclose(loaded.model.loglik(table.groupby("id").y, covariates=table), fit.loglik)
    assert_allclose([loaded.aic, loaded.marginal_loglik], [fit.aic, fit.marginal_loglik])
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())


def test_select_prefers_the_terms_that_are_there(table):
    formulas = ["~ x", "~ x + (1 | id)", herds.MODEL.formulas["transition"]]
    models = [bh.HMM(2, **PLAIN, formulas={"transition": each}) for each in formulas]
    found = bh.select(
        models, table.groupby("id").y, covariates=table, n_starts=1, progressbar=False
    )
    assert found["aic"].is_monotonic_decreasing and found["bic"].is_monotonic_decreasing


def test_the_bootstrap_draws_new_individuals(fit):
    effects = fit.bootstrap(8, random_seed=0, progressbar=False)["transition_random"].to_numpy()
    effects, own = (
        effects.reshape(8, 2, 2, 12)[:, 0, 1],
        fit.model.params["transition_random"][0, 1],
    )
    assert effects.std() > own.std() / 2 and abs(np.corrcoef(effects.mean(0), own)[0, 1]) < 0.8


def test_a_model_of_ones_own_simulates_its_individuals():
    table = herds.table_of(400, 5, np.random.default_rng(0))
    model = bh.HMM(1, emission=emission.Normal(), formulas={"emission_mu": "~ (1 | id)"})
    model = model.with_params(emission_mu_coef=[[1]], emission_mu_sd=[[3]], emission_sigma=[0.1])
    y = np.asarray(model.simulate(2000, random_seed=0, covariates=table)[0]).reshape(400, 5)
    assert_allclose([y.mean(1).std(), y.std(1, ddof=1).mean()], [3, 0.1], rtol=0.12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ (1 | np.sqrt(id))", "comes a column"),
        ("~ s(__import__('os').getpid())", "__import__"),
        ("~ s(x, k=5000)", "number of knots"),
        ("~ s(hour, period=1440)", "same units"),
        ("~ s(id > 3)", "three or more|factor"),
        ("~ (1 | animal)", "animal"),
    ],
)
def test_a_bad_term_is_named(table, formula, message):
    with pytest.raises(ValueError, match=message):
        fitted(bh.HMM(2, **PLAIN, formulas={"transition": formula}), table)


def fitted_laws(law, y, hidden=True):
    model = (
        bh.HSMM(2, sojourn=law, emission=emission.Normal())
        if hidden
        else bh.SemiMarkovChain(2, sojourn=law)
    )
    return bh.fit_mle(model, y, random_seed=0, progressbar=False).model


def two_humped_errors(seed, hidden):
    """The total absolute errors of the pmfs under Smooth, Nonparametric and NegativeBinomial."""
    ages = np.arange(60)
    humps = [(0.6, 3, 18), (0.5, 5, 28)]
    pmf = np.array(
        [w * stats.poisson.pmf(ages, a) + (1 - w) * stats.poisson.pmf(ages, b) for w, a, b in humps]
    )
    pmf /= pmf.sum(1, keepdims=True)
    truth = bh.HSMM(2, sojourn=sojourn.Nonparametric(pmf), emission=emission.Normal([0, 2], [1, 1]))
    data = truth.simulate(6000, random_seed=seed)[not hidden]
    laws = sojourn.Smooth(), sojourn.Nonparametric(max_duration=60), sojourn.NegativeBinomial()
    return [
        abs(np.asarray(fitted_laws(law, data, hidden).sojourn_pmf(60)) - pmf).sum() for law in laws
    ]


@pytest.mark.parametrize("replications", [3, pytest.param(20, marks=pytest.mark.study)])
def test_a_smooth_law_follows_two_humps(replications):
    smooth, *others = np.mean([two_humped_errors(k, True) for k in range(replications)], axis=0)
    print(smooth, others)
    assert smooth < 0.4 * min(others)


def test_a_smooth_law_of_observed_stays_beats_the_others():
    smooth, *others = two_humped_errors(0, hidden=False)
    assert smooth < min(others)


def test_a_smooth_law_of_geometric_stays_is_flat():
    truth = bh.HMM(2, transition=[[0.9, 0.1], [0.2, 0.8]], emission=emission.Normal([0, 3], [1, 1]))
    found = fitted_laws(sojourn.Smooth(), truth.simulate(6000, random_seed=0)[0])
    pmf = np.asarray(found.sojourn_pmf(20))
    assert_allclose(pmf / (1 - pmf.cumsum(1) + pmf), np.full((20, 2), [0.1, 0.2]).T, rtol=0.2)


def test_plots_forecasts_and_tracking_for_known_and_new_individuals(fit):
    new, day = herd(1, 60, 0.7, 5), pd.DataFrame({"hour": np.arange(24), "x": 0})
    assert len(bh.plot_individuals(fit, figure=Figure()).axes) == 2
    assert bh.plot_effect(fit, covariates=day, quantity="transition", figure=Figure()).axes
    assert bh.check_spells(fit, draws=5, random_seed=1).p_value.notnull().all()
    for level in 3, "new":
        table = new.assign(id=level)
        ahead = fit.model.forecast(
            new.y[:59], 1, covariates=table[:59], future_covariates=table[59:]
        )
        expected = fit.model.smooth(new.y.where(new.index < 59), covariates=table).iloc[-1]
        assert_allclose(ahead.state_probability[0], expected, atol=0.01)


def test_a_smooth_law_and_a_smooth_term_have_an_axis_each():
    wet = bh.datasets.load("seattle_weather")["precipitation"] > 0
    calendar = pd.DataFrame({"day": wet.index.day_of_year}, wet.index)
    model = bh.SemiMarkovChain(
        sojourn=bh.sojourn.Smooth(), formulas={"hazard": "~ s(day, period=366)"}
    )
    fit = bh.fit_mle(model, wet, covariates=calendar)
    assert fit.estimates["hazard_smooth"].dims == ("state", "hazard_basis")
    for name in ("hazard_smooth", "sojourn_shape"):
        np.testing.assert_array_equal(fit.estimates[name], fit.model.params[name])


def test_two_families_cannot_label_one_axis_differently():
    class Shapes(bh.emission.Categorical):
        parameters = {"probs": bh.families.Simplex(("duration",))}

        def coords(self):
            return {"duration": self.symbols}

    with pytest.raises(ValueError, match="sojourn_pmf and emission_probs both have an axis"):
        bh.HSMM(2, sojourn=bh.sojourn.Nonparametric(max_duration=3), emission=Shapes(symbols="ab"))
