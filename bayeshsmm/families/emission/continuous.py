"""Emissions that are measurements."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Params
from bayeshsmm.families import beliefs, densities
from bayeshsmm.families.constraints import Positive, Probability, Real
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import Namespace

__all__ = ["Beta", "Gamma", "LogNormal", "Normal", "StudentT", "Weibull"]


_TINY = np.finfo(float).tiny
_NOISE = Positive(role="scale", prior=beliefs.noise)


def _relative_noise(law: Mapping[str, Array]) -> Array:
    return law["sigma"] / law["mu"]


def _over_shape(law: Mapping[str, Array]) -> Array:
    return 1 / law["alpha"]


class Normal(Emission):
    r"""Normal observations.

    .. math:: f(y) = \frac{1}{\sigma \sqrt{2 \pi}} \exp\left(-\frac{(y - \mu)^2}{2 \sigma^2}\right)

    Parameters
    ----------
    mu : array, optional
        The mean.
    sigma : array, optional
        The standard deviation.

    See Also
    --------
    StudentT, MvNormal, Mixture

    Notes
    -----
    Support: real numbers. Mean: mu.

    Default prior: `mu` is normal around the mean of the data and wider than they are; `sigma` is
    inverse gamma (1.5), scaled to the changes between successive values. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Normal(mu=[0, 3], sigma=1)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.1, -0.4, 2.8, 3.3])[0].tolist()
    [0, 0, 1, 1]
    """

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
    r"""Observations with heavy tails, for data with outliers.

    .. math:: f(y) \propto \left(1 + \frac{(y - \mu)^2}{\nu \sigma^2}\right)^{-(\nu + 1) / 2}

    Parameters
    ----------
    nu : array, optional
        The degrees of freedom. At infinity the law is normal.
    mu : array, optional
        The centre.
    sigma : array, optional
        The scale.

    See Also
    --------
    Normal

    Notes
    -----
    Support: real numbers. Mean: mu, if nu > 1.

    Default prior: `nu` is LogNormal(log 10, 1); `mu` is normal around the mean of the data and
    wider than they are; `sigma` is inverse gamma (1.5), scaled to the changes between successive
    values. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.StudentT(nu=3, mu=[0, 3], sigma=1)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.1, 40, -0.4, 2.8, 3.3])[0].tolist()
    [0, 0, 0, 1, 1]
    """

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


class _Sizes(Emission):
    support = "values above 0"
    remedy = "For exact zeros, wrap the family in ZeroInflated; for negative values, use Normal."

    def supports(self, x: Array) -> Array:
        return x > 0

    def features(self, x: Array) -> Array:
        return np.log(x)[:, None]


class Gamma(_Sizes):
    r"""Positive values, such as the lengths of steps.

    .. math:: f(y) \propto y^{\mu^2 / \sigma^2 - 1} e^{-y \mu / \sigma^2}

    Parameters
    ----------
    mu : array, optional
        The mean.
    sigma : array, optional
        The standard deviation.

    See Also
    --------
    LogNormal, Weibull, ZeroInflated

    Notes
    -----
    Support: values above 0. Mean: mu.

    Default prior: `mu` is exponential, with the largest value in the data as its mean; `sigma` is
    inverse gamma (1.5), scaled to the changes between successive values. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Gamma(mu=[1, 10], sigma=[1, 4])
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.5, 1.2, 9, 14])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {
        "mu": Positive(role="mean", unit=_relative_noise, prior=beliefs.positive_mean),
        "sigma": _NOISE,
    }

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
        return np.maximum(rng.gamma((mu / sigma) ** 2, sigma**2 / mu), _TINY)

    def cdf(self, x: Array, mu: Array, sigma: Array) -> Array:
        return special.gammainc((mu / sigma) ** 2, np.maximum(x, 0) * mu / sigma**2)

    def spread(self, params: Params) -> Array:
        # Any narrower, and the density has no digits left.
        return np.where(params["sigma"] > 1e-5 * params["mu"], params["sigma"], 0.0)


class LogNormal(_Sizes):
    r"""Positive values whose log is normal.

    .. math:: f(y) = \frac{1}{y \sigma \sqrt{2 \pi}}
        \exp\left(-\frac{(\log y - \mu)^2}{2 \sigma^2}\right)

    Parameters
    ----------
    mu : array, optional
        The mean of the log.
    sigma : array, optional
        The standard deviation of the log.

    See Also
    --------
    Gamma, Weibull

    Notes
    -----
    Support: values above 0. Mean: exp(mu + sigma² / 2).

    Default prior: that of `Normal`, for the logs of the data. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.LogNormal(mu=[0, 2], sigma=0.5)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.5, 1.2, 9, 14])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = Normal.parameters
    exact_estimate = True

    def on_prior_scale(self, x: Array) -> Array:
        return np.log(x)

    def log_density(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        return densities.normal(xp, xp.log(x), mu, sigma) - xp.log(x)

    def estimate(self, x: Array, weights: Array) -> Params:
        return _NORMAL.estimate(np.log(x), weights)

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return _NORMAL.score(np.log(x), weights, params, names)

    def draw(self, rng: np.random.Generator, mu: Array, sigma: Array) -> Array:
        return np.maximum(np.exp(_NORMAL.draw(rng, mu, sigma)), _TINY)

    def cdf(self, x: Array, mu: Array, sigma: Array) -> Array:
        return _NORMAL.cdf(np.log(np.maximum(x, 0)), mu, sigma)

    def mean(self, **params: Array) -> Array:
        return np.exp(params["mu"] + params["sigma"] ** 2 / 2)

    def spread(self, params: Params) -> Array:
        return np.exp(params["mu"]) * params["sigma"]


class Weibull(_Sizes):
    r"""Positive values with a Weibull law.

    .. math:: P(Y > y) = \exp(-(y / \beta)^\alpha)

    Parameters
    ----------
    alpha : array, optional
        The shape.
    beta : array, optional
        The scale.

    See Also
    --------
    Gamma, LogNormal

    Notes
    -----
    Support: values above 0. Mean: beta Γ(1 + 1 / alpha).

    Default prior: `alpha` is LogNormal(0.5, 1); `beta` is exponential, with the largest value in
    the data as its mean. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Weibull(alpha=2, beta=[1, 10])
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.5, 1.2, 9, 14])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {
        "alpha": Positive(role="scale", prior=beliefs.Belief(0.5, 1.0)),
        "beta": Positive(unit=_over_shape, prior=beliefs.positive_mean),
    }

    def log_density(self, xp: Namespace, x: Array, alpha: Array, beta: Array) -> Array:
        power = alpha * (xp.log(x) - xp.log(beta))
        return power - xp.exp(power) + (xp.log(alpha) - xp.log(x))

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(np.log(x), weights)
        alpha = np.pi / np.sqrt(6 * variance + 1e-300)
        return {"alpha": alpha, "beta": np.exp(mean + np.euler_gamma / alpha)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        alpha, beta = params["alpha"], params["beta"]
        power = np.minimum(alpha * (np.log(x) - np.log(beta)), 700.0)
        pull = weights * np.expm1(power)
        return {
            "alpha": sum_to(weights - pull * power, alpha.shape),
            "beta": sum_to(pull * alpha, beta.shape),
        }

    def draw(self, rng: np.random.Generator, alpha: Array, beta: Array) -> Array:
        return np.maximum(beta * rng.weibull(alpha), _TINY)

    def cdf(self, x: Array, alpha: Array, beta: Array) -> Array:
        return -np.expm1(-((np.maximum(x, 0) / beta) ** alpha))

    def mean(self, **params: Array) -> Array:
        return params["beta"] * special.gamma(1 + 1 / params["alpha"])

    def spread(self, params: Params) -> Array:
        return np.where(params["alpha"] < 1e8, params["beta"] / params["alpha"], 0.0)


class Beta(Emission):
    r"""Shares.

    .. math:: f(y) \propto y^{\mu \nu - 1} (1 - y)^{(1 - \mu) \nu - 1}

    Parameters
    ----------
    mu : array, optional
        The mean.
    nu : array, optional
        The precision: the variance is mu (1 - mu) / (nu + 1).

    See Also
    --------
    Binomial, ZeroInflated

    Notes
    -----
    Support: values strictly between 0 and 1. Mean: mu.

    Default prior: `mu` is uniform; `nu` is LogNormal(2.5, 1.5). See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Beta(mu=[0.2, 0.8], nu=10)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.1, 0.3, 0.7, 0.9])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {
        "mu": Probability(zero=False, one=False, role="mean", prior=beliefs.UNIFORM),
        "nu": Positive(role="scale", prior=beliefs.Belief(2.5, 1.5)),
    }
    support = "values strictly between 0 and 1"
    remedy = (
        "Divide percentages by 100. For exact zeros wrap the family in ZeroInflated, and for "
        "shares of a known count use Binomial."
    )

    def supports(self, x: Array) -> Array:
        return (x > 0) & (x < 1)

    def features(self, x: Array) -> Array:
        return special.logit(x)[:, None]

    def log_density(self, xp: Namespace, x: Array, mu: Array, nu: Array) -> Array:
        a, b = mu * nu, (1 - mu) * nu
        constant = xp.gammaln(nu) - xp.gammaln(a) - xp.gammaln(b)
        return (a - 1) * xp.log(x) + (b - 1) * xp.log1p(-x) + constant

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(x, weights)
        return {"mu": mean, "nu": np.maximum(mean * (1 - mean) / (variance + 1e-300) - 1, 0.01)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        mu, nu = params["mu"], params["nu"]
        on_a = weights * (np.log(x) + (special.digamma(nu) - special.digamma(mu * nu)))
        on_b = weights * (np.log1p(-x) + (special.digamma(nu) - special.digamma((1 - mu) * nu)))
        return {
            "mu": sum_to((on_a - on_b) * (nu * mu * (1 - mu)), mu.shape),
            "nu": sum_to(on_a * (mu * nu) + on_b * ((1 - mu) * nu), nu.shape),
        }

    def draw(self, rng: np.random.Generator, mu: Array, nu: Array) -> Array:
        return np.clip(rng.beta(mu * nu, (1 - mu) * nu), _TINY, np.nextafter(1, 0))

    def cdf(self, x: Array, mu: Array, nu: Array) -> Array:
        return special.betainc(mu * nu, (1 - mu) * nu, np.clip(x, 0, 1))

    def spread(self, params: Params) -> Array:
        mu, nu = params["mu"], params["nu"]
        return np.where(nu < 1e10, np.sqrt(mu * (1 - mu) / (nu + 1)), 0.0)


_NORMAL = Normal()
