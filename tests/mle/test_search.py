"""The default search, against the maximum that is reached from the true values."""

import numpy as np
import pandas as pd
import pytest

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.zoo import simulated, without_values


def problem(seed):
    """A random model and its data, with two to five states, many of them poorly separated."""
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 6)
    jumps = rng.gamma(2, size=(size, size)) * (1 - np.eye(size))
    mean = np.exp(rng.uniform(1, 3.5, size))
    stays = [
        sojourn.Poisson(mean),
        sojourn.NegativeBinomial(mean, rng.uniform(0.7, 5, size)),
        sojourn.Gamma(mean, mean / 2),
    ]
    emissions = [
        emission.Normal(np.cumsum(rng.uniform(0.8, 2.5, size)), rng.uniform(0.6, 1.4, size)),
        emission.Poisson(np.cumprod(rng.uniform(1.5, 2.5, size))),
        emission.Categorical(rng.dirichlet(np.ones(5), size)),
        emission.Normal(rng.normal(0, 0.3, size), 2.0 ** np.arange(size)),
    ]
    model = bh.HSMM(
        sojourn=stays[seed % 3],
        emission=emissions[seed % 4],
        transition=jumps / jumps.sum(1, keepdims=True),
    )
    return model, simulated(model, int(rng.choice([600, 2500])), seed)


def shortfall(seed):
    model, y = problem(seed)
    found = bh.fit_mle(without_values(model), y, random_seed=seed, progressbar=False)
    return bh.fit_mle(model, y, progressbar=False).loglik - found.loglik


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(k, marks=pytest.mark.study) for k in range(2, 8))]
)
def test_the_search_finds_the_maximum(seed):
    assert shortfall(seed) < 1e-3


@pytest.mark.study
def test_how_often_the_search_falls_short():
    """On problems that played no part in designing it."""
    shortfalls = np.array([shortfall(seed) for seed in range(1000, 1100)])
    print("\nshort of the maximum by", shortfalls[shortfalls > 1e-3].round(2), "of 100 problems")
    assert np.sum(shortfalls > 1e-3) <= 2


@pytest.mark.parametrize("seed", range(4))
def test_the_search_varies_coefficients(seed):
    """Two regressions that cross: without the formula, the states are high and low."""
    table = pd.DataFrame({"x": np.random.default_rng(seed).normal(size=400)})
    model = bh.HMM(2, emission=emission.Normal(), formulas={"emission_mu": "~ x"})
    truth = model.with_params(
        transition=[[0.6, 0.4], [0.4, 0.6]], emission_mu_coef=[[0, 3], [0, -3]], emission_sigma=1
    )
    y = truth.simulate(400, seed, covariates=table)[0]
    found = bh.fit_mle(model, y, covariates=table, random_seed=seed)
    assert found.loglik > bh.fit_mle(truth, y, covariates=table).loglik - 1e-3


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("stays", [sojourn.Poisson([2, 40]), sojourn.Poisson([1, 30])])
def test_the_search_finds_a_rare_quiet_state_inside_a_loud_one(stays, seed):
    truth = bh.HSMM(sojourn=stays, emission=emission.Normal([0, 100], [1, 500]))
    y = simulated(truth, 300, seed)
    assert bh.fit_mle(without_values(truth), y, random_seed=seed).loglik > truth.loglik(y)
