"""Emissions that are measurements."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Params
from bayeshsmm.families import beliefs, densities
from bayeshsmm.families.constraints import Angle, Positive, Real, wrapped
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import Namespace

__all__ = ["Gamma", "Normal", "StudentT", "VonMises"]


_NOISE = Positive(role="scale", prior=beliefs.noise)


def _relative_noise(law: Mapping[str, Array]) -> Array:
    return law["sigma"] / law["mu"]


def _angular_noise(law: Mapping[str, Array]) -> Array:
    return 1 / np.sqrt(law["kappa"] + 0.5)


class Normal(Emission):
    """Mean `mu` and standard deviation `sigma`."""

    parameters = {"mu": Real(role="mean", prior=beliefs.typical), "sigma": _NOISE}
    exact_estimate = True

    def log_density(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        return densities.normal(xp, x, mu, sigma)

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(x, weights)
        return {"mu": mean, "sigma": np.sqrt(variance + 1e-300)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        mu, sigma = params["mu"], params["sigma"]
        variance = 0.0
        if mu.shape[1] == sigma.shape[1] == 1:  # then the moments say it all
            weights, x, variance = (np.nan_to_num(m)[:, None] for m in moments(x, weights))
        return {
            "mu": sum_to(weights * (x - mu) / sigma**2, mu.shape),
            "sigma": sum_to(weights * ((variance + (x - mu) ** 2) / sigma**2 - 1), sigma.shape),
        }

    def draw(self, rng: np.random.Generator, mu: Array, sigma: Array) -> Array:
        return mu + sigma * rng.standard_normal(len(mu))

    def cdf(self, x: Array, mu: Array, sigma: Array) -> Array:
        return special.ndtr((x - mu) / sigma)


class StudentT(Emission):
    """`nu` degrees of freedom, centre `mu` and scale `sigma`."""

    parameters = {
        "nu": Positive(at_infinity="Normal", prior=beliefs.Belief(np.log(10), 1.0)),
        **Normal.parameters,
    }

    def log_density(self, xp: Namespace, x: Array, nu: Array, mu: Array, sigma: Array) -> Array:
        constant = densities.log_rising(xp, nu / 2, 0.5) - xp.log(sigma * np.sqrt(2 * np.pi))
        return xp.log1p((x - mu) ** 2 * (1 / (nu * sigma**2))) * (-(nu + 1) / 2) + constant

    def estimate(self, x: Array, weights: Array) -> Params:
        # Clipping, then reweighting, keeps outliers from setting the scale.
        limits = np.quantile(x[:: len(x) // 2000 + 1], [0.02, 0.98], method="nearest")
        nu, (total, mean, variance) = 6.0, moments(np.clip(x, *limits), weights)
        for _ in range(3):
            trust = (nu + 1) / (nu + (x - mean[:, None]) ** 2 / (variance[:, None] + 1e-300))
            _, mean, variance = moments(x, weights * trust)
        return {"nu": np.full_like(total, nu), "mu": mean, "sigma": np.sqrt(variance + 1e-300)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        nu, mu, sigma = params["nu"], params["mu"], params["sigma"]
        z = (x - mu) / sigma
        pull = weights * z * ((nu + 1) / (nu + z**2))
        series = 1 / (4 * nu) - 1 / (8 * nu**3)
        direct = nu / 2 * (special.digamma((nu + 1) / 2) - special.digamma(nu / 2)) - 0.5
        on_nu = weights * (np.where(nu < 400, direct, series) - nu / 2 * np.log1p(z**2 / nu))
        return {
            "nu": sum_to(on_nu + pull * z / 2, nu.shape),
            "mu": sum_to(pull / sigma, mu.shape),
            "sigma": sum_to(pull * z - weights, sigma.shape),
        }

    def draw(self, rng: np.random.Generator, nu: Array, mu: Array, sigma: Array) -> Array:
        return mu + sigma * rng.standard_t(nu)

    def cdf(self, x: Array, nu: Array, mu: Array, sigma: Array) -> Array:
        return special.stdtr(nu, (x - mu) / sigma)


class Gamma(Emission):
    """Positive values with mean `mu` and standard deviation `sigma`."""

    parameters = {
        "mu": Positive(role="mean", unit=_relative_noise, prior=beliefs.positive_mean),
        "sigma": _NOISE,
    }
    support = "values above 0"
    remedy = (
        "For exact zeros, use Independent(positive=Bernoulli(), size=Gamma()) with the size "
        "missing where it is 0; for negative values, use Normal."
    )

    def supports(self, x: Array) -> Array:
        return x > 0

    def features(self, x: Array) -> Array:
        return np.log(x)[:, None]

    def log_density(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        return densities.gamma(xp, x, mu, sigma)

    def estimate(self, x: Array, weights: Array) -> Params:
        mean = moments(x, weights)[1]
        gap = np.maximum(np.log(mean) - moments(np.log(x), weights)[1], 1e-15)
        # An approximate root of log(shape) - digamma(shape) = gap.
        shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        return {"mu": mean, "sigma": mean / np.sqrt(shape)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        mu, sigma = params["mu"], params["sigma"]
        shape = (mu / sigma) ** 2
        on_shape = weights * shape * (np.log(x) + (np.log(shape / mu) - special.digamma(shape)))
        on_rate = weights * shape * (1 - x / mu)
        return {
            "mu": sum_to(2 * on_shape + on_rate, mu.shape),
            "sigma": -2 * sum_to(on_shape + on_rate, sigma.shape),
        }

    def draw(self, rng: np.random.Generator, mu: Array, sigma: Array) -> Array:
        return np.maximum(rng.gamma((mu / sigma) ** 2, sigma**2 / mu), np.finfo(float).tiny)

    def cdf(self, x: Array, mu: Array, sigma: Array) -> Array:
        return special.gammainc((mu / sigma) ** 2, np.maximum(x, 0) * mu / sigma**2)

    def spread(self, params: Params) -> Array:
        # Any narrower, and the density has no digits left.
        return np.where(params["sigma"] > 1e-5 * params["mu"], params["sigma"], 0.0)


class VonMises(Emission):
    """Angles in radians, with mean direction `mu` and concentration `kappa`."""

    parameters = {
        "mu": Angle(role="mean", unit=_angular_noise),
        "kappa": Positive(role="scale", prior=beliefs.DISPERSION),
    }
    support = "angles in radians, from -2π to 2π"
    remedy = "Convert degrees with np.radians, and wrap larger angles."

    def supports(self, x: Array) -> Array:
        return np.abs(x) <= 2 * np.pi + 1e-3

    def features(self, x: Array) -> Array:
        return np.column_stack([np.cos(x), np.sin(x)])

    def log_density(self, xp: Namespace, x: Array, mu: Array, kappa: Array) -> Array:
        along = xp.cos(x) * (kappa * xp.cos(mu)) + xp.sin(x) * (kappa * xp.sin(mu))
        return along - (kappa + xp.log(2 * np.pi * xp.i0e(kappa)))

    def estimate(self, x: Array, weights: Array) -> Params:
        east, north = moments(np.cos(x), weights)[1], moments(np.sin(x), weights)[1]
        length = np.clip(np.hypot(east, north), 1e-6, 1 - 1e-15)
        return {"mu": np.arctan2(north, east), "kappa": length * (2 - length**2) / (1 - length**2)}

    def expectation(self, params: Params) -> Array:
        length = special.i1e(params["kappa"]) / special.i0e(params["kappa"])
        return length * np.exp(1j * params["mu"])

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        mu, kappa = params["mu"], params["kappa"]
        east, north = weights * np.cos(x), weights * np.sin(x)
        along = east * np.cos(mu) + north * np.sin(mu)
        return {
            "mu": sum_to(kappa * (north * np.cos(mu) - east * np.sin(mu)), mu.shape),
            "kappa": kappa
            * sum_to(along - weights * (special.i1e(kappa) / special.i0e(kappa)), kappa.shape),
        }

    def draw(self, rng: np.random.Generator, mu: Array, kappa: Array) -> Array:
        return rng.vonmises(mu, kappa)

    def cdf(self, x: Array, mu: Array, kappa: Array) -> Array:
        """The probability of the arc from -π to `x`."""
        from scipy.stats import vonmises

        return vonmises.cdf(wrapped(x), kappa, mu) - vonmises.cdf(-np.pi, kappa, mu)

    def spread(self, params: Params) -> Array:
        return np.where(params["kappa"] < 1e10, params["kappa"] ** -0.5, 0.0)
