"""A new covariate value at every step, on the stays, against a table for each step."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm import engine
from bayeshsmm.models.model import holding, likelihood_of, read_data, structure_of

STAYS, T = bh.sojourn, 700
X = pd.DataFrame({"x": np.random.default_rng(0).uniform(-1, 1, T + 5)})
Y = np.random.default_rng(1).normal(2.0 * (np.arange(T) // 9 % 2))
EMISSION = bh.emission.Normal([0, 2], 1)


def with_slopes(sojourn, names, slope, x=X[:T], y=Y, **options):
    """A model whose named parameters have their given values where x is 0."""
    model = bh.HSMM(sojourn=sojourn, emission=EMISSION, **options)
    varying = bh.HSMM(
        2, sojourn=sojourn, emission=EMISSION, formulas=dict.fromkeys(names, "~ x"), **options
    )
    varying, params = read_data(varying, y, None, x)[0], dict(model.params)
    for name in names:
        coefficients = structure_of(varying).predictors[name].intercepts(params.pop(name))
        coefficients[..., 1] = slope
        params[f"{name}_coef"] = coefficients
    return holding(varying, params)


def everything(model):
    likelihood, params = likelihood_of(model, Y, None, X[:T])
    evaluation, given = likelihood.evaluate(params), {"covariates": X[:T]}
    tracker = model.track(Y[:500], covariates=X[:500])
    tracker.update(Y[500:], covariates=X[500:T])
    return evaluation.grid.blend is not None, [
        evaluation.loglik,
        *likelihood.score(params, evaluation).values(),
        model.smooth(Y, **given),
        model.filter(Y, **given),
        *model.viterbi(Y, **given),
        model.sample_states(Y, 3, 1, **given),
        model.simulate(T, 1, **given)[1],
        likelihood.pointwise(params),
        model.forecast(Y, 5, future_covariates=X[T:], **given)["state_probability"],
        tracker.forecast(5, future_covariates=X[T:])["state_probability"],
    ]


@pytest.mark.parametrize(
    ("sojourn", "names", "slope", "options"),
    [
        (STAYS.NegativeBinomial([8, 5], 3), ["sojourn_mu"], 0.6, {}),
        (STAYS.NegativeBinomial([8, 5], 3), ["sojourn_mu"], 0.0, {"initial": [0.5, 0.5]}),
        (STAYS.NegativeBinomial([8, 5], 3), ["sojourn_mu", "sojourn_alpha"], 0.15, {}),
        (STAYS.Poisson(7, by="none", min_duration=3), ["sojourn_mu"], -0.5, {}),
        (STAYS.Poisson([[1, 7], [9, 1]], by="transition"), ["sojourn_mu"], 0.4, {}),
        (
            STAYS.Geometric([0.2, 0.3]),
            ["sojourn_p"],
            0.5,
            {"initial": [1, 0], "first": "under_way"},
        ),
        (STAYS.Gamma([9, 8], [4, 5]), ["sojourn_mu"], 0.2, {}),
        (STAYS.LogNormal([2, 2.2], [0.3, 0.4]), ["sojourn_mu"], 0.3, {}),
        (STAYS.DiscreteWeibull([0.95, 0.9], [1.5, 1.2]), ["sojourn_beta"], 0.1, {}),
        (
            {0: STAYS.Poisson(8), 1: STAYS.Nonparametric(np.full(12, 1 / 12))},
            ["sojourn_0_mu"],
            0.4,
            {},
        ),
    ],
)
def test_a_blend_gives_what_a_law_for_each_step_does(sojourn, names, slope, options, monkeypatch):
    model = with_slopes(sojourn, names, slope, **options)
    blended, found = everything(model)
    monkeypatch.setattr(engine, "FEW_GROUPS", T + 100)
    direct, expected = everything(model)
    assert (blended, direct) == (True, False)
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, rtol=1e-9, atol=1e-7)


def test_the_table_does_not_grow_with_the_data():
    x = pd.DataFrame({"x": np.random.default_rng(2).uniform(-2, 2, 50_000)})
    y = np.resize(Y, len(x))
    model = with_slopes(STAYS.NegativeBinomial([10, 20], 1), ["sojourn_mu"], 0.4, x, y)
    likelihood, params = likelihood_of(model, y, None, x)
    evaluation = likelihood.evaluate(params)
    assert np.isfinite(evaluation.loglik)
    assert len(evaluation.chain.log_stay) < 100


@pytest.mark.parametrize("slope", [0.5, 40.0], ids=["blended", "too wide to blend"])
def test_parameters_by_step_in_a_graph(slope):
    mode = None if slope < 1 else "FAST_COMPILE"  # the compiled code is the same for both
    x = X[:T] / (1 if slope < 1 else 10)
    model = with_slopes(STAYS.NegativeBinomial([8, 5], 3), ["sojourn_mu"], slope, x)
    likelihood, params = likelihood_of(model, Y, None, x)
    evaluation = likelihood.evaluate(params)
    with pm.Model() as graph:
        coef, log_alpha = pm.Flat("coef", shape=(2, 2)), pm.Flat("log_alpha", shape=2)
        mu = pt.exp(coef[:, 0] + coef[:, 1] * x.to_numpy())
        bh.HiddenSemiMarkov(
            "y",
            sojourn=STAYS.NegativeBinomial(mu, pt.exp(log_alpha)),
            emission=EMISSION,
            transition=1 - np.eye(2),
            observed=Y,
        )
    point = {"coef": params["sojourn_mu_coef"], "log_alpha": np.log([3.0, 3.0])}
    score = likelihood.score(params, evaluation)
    logp, gradient = graph.compile_fn([graph.logp(), graph.dlogp()], mode=mode)(point)
    assert_allclose(logp, evaluation.loglik, rtol=1e-11)
    expected = np.append(score["sojourn_mu_coef"], score["sojourn_alpha"])
    assert_allclose(gradient, expected, rtol=1e-7, atol=1e-7)
