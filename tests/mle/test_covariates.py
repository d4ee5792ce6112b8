import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.models import Model
from bayeshsmm.models.model import read_data, structure_of
from tests.mle.scores import assert_score_matches_finite_differences
from tests.zoo import MODELS, simulated, without_values


def season(n, period=50):
    return pd.DataFrame({"x": np.sin(2 * np.pi * (np.arange(n) % period) / period + 1)})


def stay_model(initial):
    rng = np.random.default_rng(0)
    model = bh.HSMM(
        3,
        sojourn=sojourn.Geometric(),
        emission=emission.Normal(sigma=1),
        initial=initial,
        formulas=dict.fromkeys(["sojourn_p", "transition", "emission_mu"], "~ x"),
    )
    jumps = np.zeros((3, 3, 2))
    jumps[[0, 1, 2], [2, 2, 1]] = rng.normal(size=(3, 2))
    return model.with_params(
        sojourn_p_coef=rng.normal(size=(3, 2)),
        transition_coef=jumps,
        emission_mu_coef=rng.normal(size=(3, 2)),
    )


def by_enumeration(model, y, x):
    """A stay follows its first step, a jump the step it enters, an emission its own step."""
    design, params = np.column_stack([np.ones(len(x)), x]), model.params
    p, mu = expit(design @ params["sojourn_p_coef"].T), design @ params["emission_mu_coef"].T
    logits = np.einsum("tc,ijc->tij", design, params["transition_coef"])
    jump = softmax(np.where(np.eye(3), -np.inf, logits), axis=2)
    initial = model.initial
    if isinstance(initial, str):  # geometric stays have no memory, so only the first state differs
        initial = np.linalg.matrix_power((jump[0] + np.eye(3)) / 2, 500)[0] / p[0]
        initial = initial / initial.sum()
    paths, scores = np.array(list(itertools.product(range(3), repeat=len(y)))), []
    for path in paths:
        probability, start = initial[path[0]], 0
        for t in range(1, len(y)):
            ending = p[start, path[t - 1]]
            if path[t] == path[t - 1]:
                probability *= 1 - ending
            else:
                probability, start = probability * ending * jump[t, path[t - 1], path[t]], t
        scores.append(np.log(probability))
    return paths, scores + stats.norm.logpdf(y, mu[np.arange(len(y)), paths]).sum(1)


@pytest.mark.parametrize("initial", ["stationary", [0.2, 0.3, 0.5]], ids=str)
def test_against_enumeration(initial):
    model, table = stay_model(initial), season(7, 5)
    y = model.simulate(7, 0, covariates=table)[0]
    paths, scores = by_enumeration(model, y, table.x)
    assert model.loglik(y, covariates=table) == pytest.approx(logsumexp(scores), abs=1e-10)
    smoothed = np.einsum("p,ptj->tj", softmax(scores), np.eye(3)[paths])
    assert_allclose(model.smooth(y, covariates=table), smoothed, atol=1e-10)
    assert model.viterbi(y, covariates=table)[1] == pytest.approx(scores.max(), abs=1e-10)
    drawn = model.sample_states(y, 4000, 0, covariates=table)
    assert_allclose(np.eye(3)[drawn].mean(0), smoothed, atol=0.035)
    tables = [season(90), table]
    assert_score_matches_finite_differences(
        model, model.simulate([90, 7], 0, covariates=tables)[0], covariates=tables
    )


@pytest.mark.parametrize("gap", [0.3, 3, 30])
def test_pruning_keeps_the_answer_of_a_plain_recursion(gap):
    table = season(400, 37)
    model = bh.HSMM(
        sojourn=sojourn.NegativeBinomial(alpha=[0.5, 8]),
        emission=emission.Normal([0, gap], 1),
        initial=[0.5, 0.5],
        formulas={"sojourn_mu": "~ x"},
    ).with_params(sojourn_mu_coef=[[2, 1.5], [2.5, -2]])
    y = model.simulate(400, 0, covariates=table)[0]
    mu = np.exp(np.column_stack([np.ones(400), table.x]) @ model.params["sojourn_mu_coef"].T)
    alpha = model.sojourn.alpha
    emitted = np.vstack([[0, 0], stats.norm.logpdf(y[:, None], [0, gap]).cumsum(0)])
    entry = np.full((401, 2), np.log(0.5))
    for t in range(1, 401):
        law, ages = stats.nbinom(alpha, alpha / (alpha + mu[:t])), np.arange(t)[::-1, None]
        stay = law.logpmf(ages) if t < 400 else law.logsf(ages - 1)
        entry[t] = logsumexp(entry[:t] + emitted[t] - emitted[:t] + stay, axis=0)[::-1]
    assert model.loglik(y, covariates=table) == pytest.approx(logsumexp(entry[400]), abs=1e-8)
    assert_score_matches_finite_differences(model, y, covariates=table)


def with_formulas(model, formula):
    allowed = ("upper", "cov")
    return {
        name: formula
        for name, parameter in structure_of(model).parameters.items()
        if parameter.free.any() and not name.endswith(allowed) and name != "initial"
        and not (name == "transition" and structure_of(model).stays.by_pair)
    }  # fmt: skip


@pytest.mark.parametrize("name", [name for name in MODELS if name != "SemiMarkovChain-Uniform"])
def test_every_parameter_takes_a_formula(name):
    plain, tables = MODELS[name], [season(120, 7), season(9)]
    data = simulated(plain, [120, 9])
    model = read_data(plain.replace(formulas=with_formulas(plain, "~ x")), data, covariates=tables)[
        0
    ]
    assert model.loglik(data, covariates=tables) == pytest.approx(plain.loglik(data), abs=1e-8)
    rng = np.random.default_rng(0)
    model = model.with_params(
        **{
            k: structure_of(model).parameters[k].spread(v + 0.1 * rng.normal(size=v.shape))
            for k, v in model.params.items()
            if k.endswith("_coef")
        }
    )
    drawn = model.simulate([120, 9], 0, covariates=tables)
    data = drawn[0] if structure_of(model).emissions else drawn
    assert_score_matches_finite_differences(model, data, covariates=tables)
    constant = [table * 0 + 0.4 for table in tables]
    frozen = model.at(x=0.4).loglik(data)
    assert model.loglik(data, covariates=constant) == pytest.approx(frozen, abs=1e-8)
    assert Model.from_dict(model.to_dict()).loglik(data, covariates=constant) == pytest.approx(
        frozen, abs=1e-8
    )


@pytest.mark.parametrize(
    "name", ["HSMM-sojourn-NegativeBinomial", "HSMM-emission-Categorical", "HMM", "MarkovChain"]
)
def test_an_intercept_alone_is_the_model_without_covariates(name):
    plain, data = without_values(MODELS[name]), simulated(MODELS[name], 800)
    fits = [
        bh.fit_mle(m, data, random_seed=0)
        for m in (plain, plain.replace(formulas=with_formulas(plain, "~ 1")))
    ]
    assert fits[1].loglik == pytest.approx(fits[0].loglik, abs=1e-6)
    assert fits[1].n_parameters == fits[0].n_parameters
    for key, value in fits[1].model.at().params.items():
        assert_allclose(value, fits[0].model.params[key], rtol=1e-3, atol=1e-4)


def test_new_data_are_coded_as_the_fitted_data_were():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": np.arange(600.0), "site": rng.choice(["a", "b", "c"], 600)})
    y = simulated(MODELS["HMM"], 600) + table.day / 600 + (table.site == "b")
    model = bh.HMM(
        2, emission=emission.Normal(), formulas={"emission_mu": "~ site + bs(day, df=4)"}
    )
    fit = bh.fit_mle(model, y, covariates=table, n_starts=3, random_seed=0)
    assert fit.estimates.emission_mu_coef.dims == ("state", "term")
    assert fit.estimates.term[0] == "Intercept"
    assert_allclose(fit.estimates.emission_mu_coef.sel(term="site[T.b]"), 1, atol=0.3)
    whole = fit.model.filter(y, covariates=table)
    assert_allclose(fit.model.filter(y[:2], covariates=table[:2]), whole[:2], atol=1e-12)
    assert_allclose(fit.model.along(table).emission_mu[7], fit.model.at(table.iloc[7]).emission.mu)


def test_bad_covariates():
    model, y = stay_model("stationary"), np.zeros(10)
    for covariates, message in [
        (None, "covariates="),
        (season(9), "9"),
        (season(10).where(lambda t: t.x < 0.9), "position"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.loglik(y, covariates=covariates)
    with pytest.raises(ValueError, match="no formulas"):
        MODELS["HMM"].loglik(y, covariates=season(10))
    with pytest.raises(ValueError, match="collinear"):
        bh.fit_mle(
            bh.HMM(2, emission=emission.Normal(), formulas={"transition": "~ x + I(2 * x)"}),
            y,
            covariates=season(10),
        )


def test_seattle_dry_spells_last_longer_in_summer():
    weather = bh.datasets.load("seattle_weather")
    angle = 2 * np.pi * weather.index.day_of_year / 365.25
    table = pd.DataFrame({"sin_day": np.sin(angle), "cos_day": np.cos(angle)}, weather.index)
    model = bh.HSMM(
        2,
        sojourn=sojourn.NegativeBinomial(),
        emission=emission.Bernoulli(),
        formulas={"sojourn_mu": "~ sin_day + cos_day"},
    )
    fit = bh.fit_mle(model, weather.precipitation > 0, covariates=table, n_starts=4, random_seed=0)
    assert fit.converged
    assert fit.aic < 2 * 832.4225 + 2 * 6 - 20
    dry = fit.model.along(table).mean_sojourn.sel(state=0)
    assert dry.sel(date="2013-07-20") > 2 * dry.sel(date="2013-01-20")
