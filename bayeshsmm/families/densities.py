"""Log densities that serve both for observations and for stays."""

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Numbers, Params
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import NUMPY, Namespace


def log_rising(xp: Namespace, alpha: Array, n: Numbers) -> Array:
    """log(Γ(alpha + n) / (Γ(alpha) alphaⁿ)), which tends to 0 as alpha grows."""
    top = alpha + n
    direct = xp.gammaln(top) - xp.gammaln(alpha) - n * xp.log(alpha)
    if xp is NUMPY and np.max(alpha) < 200:
        return direct
    # The difference above has lost its digits by now; Stirling's series has not.
    series = (top - 0.5) * xp.log1p(n / alpha) - n + (1 / top - 1 / alpha) / 12
    return xp.where(alpha < 200, direct, series - (top**-3.0 - alpha**-3.0) / 360)


def poisson(xp: Namespace, n: Array, mu: Array) -> Array:
    return xp.xlogy(n, mu) - mu - xp.gammaln(n + 1)


def negative_binomial(xp: Namespace, n: Array, mu: Array, alpha: Array) -> Array:
    free_of_mu = log_rising(xp, alpha, n) - xp.gammaln(n + 1)
    return free_of_mu + xp.xlogy(n, mu) - (alpha + n) * xp.log1p(mu / alpha)


def negative_binomial_by_moments(n: Array, weights: Array) -> Params:
    _, mean, variance = moments(n, weights)
    return {"mu": mean, "alpha": (mean**2 + 1e-6) / np.maximum(variance - mean, 0.02 * mean + 1e-6)}


def negative_binomial_score(n: Array, weights: Array, mu: Array, alpha: Array) -> Params:
    excess, top = (n - mu) / (alpha + mu), alpha + n
    # digamma(alpha + n) - digamma(alpha) - log1p(n / alpha), by its series where that cancels.
    direct = special.digamma(top) - special.digamma(alpha) - np.log1p(n / alpha)
    series = (
        n / (2 * alpha * top) + (alpha**-2.0 - top**-2.0) / 12 - (alpha**-4.0 - top**-4.0) / 120
    )
    on_alpha = np.where(alpha < 200, direct, series) + (np.log1p(excess) - excess)
    return {
        "mu": sum_to(weights * (alpha * excess), mu.shape),
        "alpha": sum_to(weights * on_alpha, alpha.shape) * alpha,
    }


def normal(xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
    return (x - mu) ** 2 * (-0.5 / sigma**2) - xp.log(sigma * np.sqrt(2 * np.pi))


def gamma(xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
    shape, rate = (mu / sigma) ** 2, mu / sigma**2
    return (shape - 1) * xp.log(x) - rate * x + (shape * xp.log(rate) - xp.gammaln(shape))
