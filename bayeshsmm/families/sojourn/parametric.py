"""Laws of stays with one or two parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Numbers, Params
from bayeshsmm.families import beliefs, densities
from bayeshsmm.families.beliefs import Belief, Scales
from bayeshsmm.families.constraints import Count, Positive, Probability, Real
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.families.sojourn.base import Sojourn, one_over_typical

_TERMS, _GREGORY = 256, (1 / 2, -1 / 12, 1 / 24, -19 / 720, 3 / 160, -863 / 60480)


def _past_typical(stay: Scales) -> Belief:
    return Belief(stay.centre + 1, stay.spread)


def _over_the_mean(xp: Namespace, law: Mapping[str, Array]) -> tuple[Numbers, Numbers]:
    return xp.log(law["mu"]), 1.0


def _over_beta(xp: Namespace, law: Mapping[str, Array]) -> tuple[Numbers, Numbers]:
    return 0.0, law["beta"]


class Geometric(Sojourn):
    """Stays that are as likely to end at any age, as in a Markov chain.

    .. math:: P(K = k) = p (1 - p)^{k - 1}

    Parameters
    ----------
    p : array, optional
        The chance of ending at each step.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    NegativeBinomial, DiscreteWeibull

    Notes
    -----
    Support: whole numbers from 1 on. Mean: 1 / p.

    Default prior: the logit of `p` is about Normal(-c, c), where c is about a third of the log of
    the longest sequence's length. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.Geometric(p=0.2))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.2  , 0.16 , 0.128, 0.102])
    """

    parameters = {"p": Probability(zero=False, prior=one_over_typical)}
    exact_estimate = True

    @property
    def memoryless(self) -> bool:
        return type(self).log_density is Geometric.log_density and not self.delay

    def log_density(self, xp: Namespace, k: Array, p: Array) -> Array:
        return xp.log(p) + xp.xlog1py(k - 1, -p)

    def mean(self, p: Array) -> Array:
        return 1 / p

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"p": 1 / np.maximum(moments(x, weights)[1], 1.0)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"p": sum_to(weights * (1 - params["p"] * x), params["p"].shape)}


class Poisson(Sojourn):
    r"""Regular stays: K - 1 is Poisson.

    .. math:: P(K = k) = e^{-\mu} \mu^{k - 1} / (k - 1)!

    Parameters
    ----------
    mu : array, optional
        The mean of K - 1.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    NegativeBinomial

    Notes
    -----
    Support: whole numbers from 1 on. Mean: mu + 1.

    Default prior: `mu` is LogNormal(c, c), where c is about a third of the log of the longest
    sequence's length. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.Poisson(mu=2))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.135, 0.271, 0.271, 0.18 ])
    """

    parameters = {"mu": Positive(zero=True, prior=beliefs.typical)}
    exact_estimate = True

    def log_density(self, xp: Namespace, k: Array, mu: Array) -> Array:
        return densities.poisson(xp, k - 1, mu)

    def mean(self, mu: Array) -> Array:
        return mu + 1

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"mu": np.maximum(moments(x, weights)[1] - 1, 0.0)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"mu": sum_to(weights * (x - 1 - params["mu"]), params["mu"].shape)}


class NegativeBinomial(Sojourn):
    r"""Stays from regular to very variable: K - 1 is negative binomial.

    .. math:: P(K = n + 1) = \binom{n + \alpha - 1}{n}
        \frac{\alpha^\alpha \mu^n}{(\alpha + \mu)^{\alpha + n}}

    Parameters
    ----------
    mu : array, optional
        The mean of K - 1.
    alpha : array, optional
        The shape: the variance is mu + mu² / alpha. At 1 the law is geometric, and at infinity
        Poisson.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    Geometric, Poisson, Smooth

    Notes
    -----
    Support: whole numbers from 1 on. Mean: mu + 1.

    Default prior: `mu` is LogNormal(c, c), where c is about a third of the log of the longest
    sequence's length; `alpha` is LogNormal(0.5, 1.5). See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.NegativeBinomial(mu=2, alpha=3))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.216, 0.259, 0.207, 0.138])
    """

    parameters = Poisson.parameters | {
        "alpha": Positive(at_infinity="Poisson", prior=Belief(0.5, 1.5))
    }

    def log_density(self, xp: Namespace, k: Array, mu: Array, alpha: Array) -> Array:
        return densities.negative_binomial(xp, k - 1, mu, alpha)

    def mean(self, mu: Array, alpha: Array) -> Array:
        return mu + 1

    def estimate(self, x: Array, weights: Array) -> Params:
        return densities.negative_binomial_by_moments(x - 1, weights)

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return densities.negative_binomial_score(x - 1, weights, **params)


class _Continuous(Sojourn):
    """A continuous law, rounded up to whole steps."""

    def survival(self, x: Array, *args: Any, **params: Any) -> Array:
        """P(X > x), for x from 0 on."""
        raise NotImplementedError

    def excess(self, x: Array, *args: Any, **params: Any) -> Array:
        """The mean of max(X - x, 0)."""
        raise NotImplementedError

    def mean(self, **params: Array) -> Array:
        """The sum of the survival over whole x: term by term where it may be rough, and from
        there on by its integral, with Gregory's corrections."""
        centre = self.excess(np.zeros(1), **params)
        first = np.clip(np.floor(centre) - _TERMS // 2, 0, 1e15)
        first = np.where(self.survival(first, **params) == 1, first, 0.0)
        terms = self.survival(first + np.arange(_TERMS + len(_GREGORY)), **params)
        rest = self.excess(first + _TERMS, **params)
        for order, weight in enumerate(_GREGORY):
            rest = rest + weight * np.diff(terms[..., _TERMS:], order)[..., :1]
        return first + terms[..., :_TERMS].sum(-1, keepdims=True) + rest


def _by_weibull_scale(stay: Scales) -> Belief:
    """The logit of q is about beta times the log of a typical stay."""
    return Belief(stay.centre, stay.spread, relative=_over_beta)


def _over_weibull_scale(law: Mapping[str, Array]) -> Array:
    return 1 / (1 + np.abs(special.logit(law["q"])))


class DiscreteWeibull(_Continuous):
    r"""Stays whose hazard rises or falls steadily with age.

    .. math:: P(K > k) = q^{k^\beta}

    Parameters
    ----------
    q : array, optional
        The chance of outlasting the first step.
    beta : array, optional
        The shape. Above 1 the hazard rises, and at 1 the law is geometric.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    Geometric, Gamma

    Notes
    -----
    Support: whole numbers from 1 on. Mean: the sum of P(K > k) over k from 0.

    Default prior: `beta` is LogNormal(0.3, 0.5), and logit(`q`) / `beta` is Normal(c, c), where c
    is about a third of the log of the longest sequence's length. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.DiscreteWeibull(q=0.9, beta=2))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.1  , 0.244, 0.269, 0.202])
    """

    parameters = {
        "q": Probability(zero=False, one=False, prior=_by_weibull_scale),
        "beta": Positive(unit=_over_weibull_scale, prior=Belief(0.3, 0.5)),
    }

    def log_density(self, xp: Namespace, k: Array, q: Array, beta: Array) -> Array:
        # (k - 1)^beta / k^beta, in a form that keeps its digits when k is large.
        log_ratio = xp.where(k > 1, beta * xp.log1p(-1 / xp.maximum(k, 2.0)), -700.0)
        log_survival = xp.log(q) * xp.exp(xp.minimum(beta * xp.log(k), 300.0))
        log_hazard = xp.log(-xp.expm1(-log_survival * xp.expm1(log_ratio)))
        return log_survival * xp.exp(log_ratio) + log_hazard

    def survival(self, x: Array, q: Array, beta: Array) -> Array:
        return np.exp(np.log(q) * x**beta)

    def excess(self, x: Array, q: Array, beta: Array) -> Array:
        whole = np.exp(special.gammaln(1 + 1 / beta) - np.log(-np.log(q)) / beta)
        return whole * special.gammaincc(1 / beta, -np.log(q) * x**beta)

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(np.log(x - 0.5), weights)
        beta = np.pi / np.sqrt(6 * (variance + 0.1))
        return {"q": np.exp(-np.exp(-beta * mean - np.euler_gamma)), "beta": beta}


class Logarithmic(Sojourn):
    r"""Many short stays and a few very long ones.

    .. math:: P(K = k) = \frac{-p^k}{k \log(1 - p)}

    Parameters
    ----------
    p : array, optional
        Between 0 and 1; the tail falls like its powers.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    NegativeBinomial, LogNormal

    Notes
    -----
    Support: whole numbers from 1 on. Mean: -p / ((1 - p) log(1 - p)).

    Default prior: the logit of `p` is Normal(c + 1, c), where c is about a third of the log of the
    longest sequence's length. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.Logarithmic(p=0.9))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.391, 0.176, 0.106, 0.071])
    """

    parameters = {"p": Probability(zero=False, one=False, prior=_past_typical)}
    exact_estimate = True

    def log_density(self, xp: Namespace, k: Array, p: Array) -> Array:
        return k * xp.log(p) - xp.log(k) - xp.log(-xp.log1p(-p))

    def mean(self, p: Array) -> Array:
        return p / ((p - 1) * np.log1p(-p))

    def estimate(self, x: Array, weights: Array) -> Params:
        mean = np.maximum(moments(x, weights)[1], 1 + 1e-5)
        return {"p": 1 + 1 / (mean * special.lambertw(-np.exp(-1 / mean) / mean, -1).real)}


class Uniform(Sojourn):
    r"""Stays of any length up to a bound, all equally likely.

    .. math:: P(K = k) = 1 / \text{upper}

    Parameters
    ----------
    upper : array, optional
        The longest stay. That whole number has a posterior, but no standard error.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    Nonparametric

    Notes
    -----
    Support: 1 to `upper`. Mean: (upper + 1) / 2.

    Default prior: geometric, with twice the largest estimate as its mean. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.Uniform(upper=3))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.333, 0.333, 0.333, 0.   ])
    """

    parameters = {"upper": Count()}

    def longest(self, params: Params) -> Array:
        return params["upper"].max()

    def log_density(self, xp: Namespace, k: Array, upper: Array) -> Array:
        return xp.where(k <= upper, -xp.log(upper), -np.inf)

    def mean(self, upper: Array) -> Array:
        return (upper + 1) / 2

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"upper": np.where(weights > 1e-9 * weights.max(1, keepdims=True), x, 1.0).max(1)}


class _RoundedUp(_Continuous):
    """One whose pmf is a difference of its distribution function."""

    def tails(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
        """P(X <= x) and P(X > x)."""
        raise NotImplementedError

    def log_pdf(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        raise NotImplementedError

    def log_density(self, xp: Namespace, k: Array, mu: Array, sigma: Array) -> Array:
        below, above = self.tails(xp, k, mu, sigma)
        was_below, was_above = self.tails(xp, xp.maximum(k - 1, 1.0), mu, sigma)
        mass = xp.where(k > 1, xp.where(below < 0.5, below - was_below, was_above - above), below)
        # Far out, the difference underflows or cancels, and the density is as good.
        resolved = (mass > 1e-290) & (k < 1e5)
        midpoint = self.log_pdf(xp, k - 0.5, mu, sigma)
        return xp.where(resolved, xp.log(xp.where(resolved, mass, 1.0)), midpoint)


class Gamma(_RoundedUp):
    r"""A gamma variable X, rounded up.

    .. math:: P(K = k) = P(k - 1 < X \le k)

    Parameters
    ----------
    mu : array, optional
        The mean of X.
    sigma : array, optional
        Its standard deviation.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    LogNormal, NegativeBinomial

    Notes
    -----
    Support: whole numbers from 1 on. Mean: about mu + 1/2.

    Default prior: `mu` is LogNormal(c, c), where c is about a third of the log of the longest
    sequence's length; `sigma` / `mu` is LogNormal(-0.5, 0.75). See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.Gamma(mu=3, sigma=1))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.004, 0.149, 0.392, 0.301])
    """

    parameters = {
        "mu": Positive(prior=beliefs.typical),
        "sigma": Positive(prior=Belief(-0.5, 0.75, relative=_over_the_mean)),
    }

    def tails(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
        shape, scaled = (mu / sigma) ** 2, x * mu / sigma**2
        return xp.gammainc(shape, scaled), xp.gammaincc(shape, scaled)

    def log_pdf(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        return densities.gamma(xp, x, mu, sigma)

    def survival(self, x: Array, mu: Array, sigma: Array) -> Array:
        return special.gammaincc((mu / sigma) ** 2, x * mu / sigma**2)

    def excess(self, x: Array, mu: Array, sigma: Array) -> Array:
        beyond = special.gammaincc((mu / sigma) ** 2 + 1, x * mu / sigma**2)
        return mu * beyond - x * self.survival(x, mu, sigma)

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(x - 0.5, weights)
        return {"mu": mean, "sigma": np.sqrt(np.maximum(variance - 1 / 12, 0.1))}


class LogNormal(_RoundedUp):
    r"""A log-normal variable X, rounded up. Its tail is heavy.

    .. math:: P(K \le k) = \Phi((\log k - \mu) / \sigma)

    Parameters
    ----------
    mu : array, optional
        The mean of log X.
    sigma : array, optional
        Its standard deviation.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    Gamma, Logarithmic

    Notes
    -----
    Support: whole numbers from 1 on. Mean: about exp(mu + sigma² / 2) + 1/2.

    Default prior: `mu` is Normal(c, c), where c is about a third of the log of the longest
    sequence's length; `sigma` is LogNormal(-0.5, 0.5). See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.LogNormal(mu=1, sigma=0.5))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.023, 0.247, 0.308, 0.202])
    """

    parameters = {"mu": Real(prior=beliefs.typical), "sigma": Positive(prior=Belief(-0.5, 0.5))}

    def tails(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
        z = (xp.log(x) - mu) / (sigma * np.sqrt(2))
        return xp.erfc(-z) / 2, xp.erfc(z) / 2

    def log_pdf(self, xp: Namespace, x: Array, mu: Array, sigma: Array) -> Array:
        return densities.normal(xp, xp.log(x), mu, sigma) - xp.log(x)

    def survival(self, x: Array, mu: Array, sigma: Array) -> Array:
        return special.ndtr((mu - np.log(x)) / sigma)

    def excess(self, x: Array, mu: Array, sigma: Array) -> Array:
        beyond = self.survival(x, mu + sigma**2, sigma)
        return np.exp(mu + sigma**2 / 2) * beyond - x * self.survival(x, mu, sigma)

    def estimate(self, x: Array, weights: Array) -> Params:
        _, mean, variance = moments(np.log(x - 0.5), weights)
        return {"mu": mean, "sigma": np.sqrt(variance + 1e-3)}
