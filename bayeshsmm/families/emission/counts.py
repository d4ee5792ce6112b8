"""Emissions that are whole numbers."""

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Params
from bayeshsmm.families import beliefs, densities
from bayeshsmm.families.constraints import Positive, Probability
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import Namespace

__all__ = ["Bernoulli", "NegativeBinomial", "Poisson"]


class Bernoulli(Emission):
    """1 (or True) with probability `p`, else 0. A `p` given as exactly 0 or 1 stays so."""

    parameters = {"p": Probability(role="mean", prior=beliefs.UNIFORM)}
    discrete = exact_estimate = True
    support = "0 and 1, or booleans"
    remedy = "Compare with a threshold, as in `y > 0`, or use Categorical or Poisson."
    outcomes = (0, 1)

    def certain(self, value: Array) -> Array:
        return np.isin(value, self.outcomes)

    def supports(self, x: Array) -> Array:
        return (x == 0) | (x == 1)

    def log_density(self, xp: Namespace, x: Array, p: Array) -> Array:
        return xp.log(x * p + (1 - x) * (1 - p))

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"p": moments(x, weights)[1]}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"p": sum_to(weights * (x - params["p"]), params["p"].shape)}

    def draw(self, rng: np.random.Generator, p: Array) -> Array:
        return (rng.random(len(p)) < p).astype(np.int64)

    def cdf(self, x: Array, p: Array) -> Array:
        return np.where(x >= 1, 1.0, (x >= 0) * (1 - p))


class _Counts(Emission):
    discrete = True
    support = "whole numbers from 0 on"
    remedy = "Use NaN for missing values, and Gamma or Normal for measurements."

    def supports(self, x: Array) -> Array:
        return (x >= 0) & (x == np.floor(x))

    def features(self, x: Array) -> Array:
        return np.sqrt(x)[:, None]


class Poisson(_Counts):
    """Counts with mean `mu`."""

    parameters = {"mu": Positive(zero=True, role="mean", prior=beliefs.positive_mean)}
    exact_estimate = True

    def log_density(self, xp: Namespace, x: Array, mu: Array) -> Array:
        return densities.poisson(xp, x, mu)

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"mu": moments(x, weights)[1]}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"mu": sum_to(weights * (x - params["mu"]), params["mu"].shape)}

    def draw(self, rng: np.random.Generator, mu: Array) -> Array:
        return rng.poisson(mu)

    def cdf(self, x: Array, mu: Array) -> Array:
        return np.where(x >= 0, special.pdtr(np.maximum(x, 0), mu), 0.0)


class NegativeBinomial(_Counts):
    """Counts with mean `mu` and variance mu + mu² / alpha."""

    parameters = Poisson.parameters | {
        "alpha": Positive(at_infinity="Poisson", prior=beliefs.DISPERSION)
    }

    def log_density(self, xp: Namespace, x: Array, mu: Array, alpha: Array) -> Array:
        return densities.negative_binomial(xp, x, mu, alpha)

    def estimate(self, x: Array, weights: Array) -> Params:
        return densities.negative_binomial_by_moments(x, weights)

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return densities.negative_binomial_score(x, weights, **params)

    def draw(self, rng: np.random.Generator, mu: Array, alpha: Array) -> Array:
        return rng.poisson(rng.gamma(alpha, mu / alpha))

    def cdf(self, x: Array, mu: Array, alpha: Array) -> Array:
        lower = special.betaincc(np.floor(np.maximum(x, 0)) + 1, alpha, mu / (mu + alpha))
        return np.where(x >= 0, lower, 0.0)
