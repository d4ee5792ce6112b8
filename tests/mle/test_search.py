"""The default search, against the maximum that is reached from the true values."""

import numpy as np
import pytest

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.zoo import simulated, without_values


def shortfall(seed):
    """On a random problem with two to five states, many of them poorly separated."""
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 6)
    jumps, mean = (
        rng.gamma(2, size=(size, size)) * (1 - np.eye(size)),
        np.exp(rng.uniform(1, 3.5, size)),
    )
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
    y = simulated(model, int(rng.choice([600, 2500])), seed)
    found = bh.fit_mle(without_values(model), y, random_seed=seed, progressbar=False)
    return bh.fit_mle(model, y, progressbar=False).loglik - found.loglik


@pytest.mark.parametrize("seed", [0, 6, 9])
def test_the_search_finds_the_maximum(seed):
    assert shortfall(seed) < 1e-3


@pytest.mark.study
def test_how_often_the_search_falls_short():
    shortfalls = np.array([shortfall(seed) for seed in range(60)])
    print("\nshort of the maximum by", shortfalls[shortfalls > 1e-3].round(2), "of 60 problems")
    assert np.mean(shortfalls > 1e-3) <= 0.1
