"""Emissions that are whole numbers."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Params, whole_number
from bayeshsmm.data import Sequences
from bayeshsmm.families import beliefs, densities
from bayeshsmm.families.constraints import Positive, Probability
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import Namespace

__all__ = ["Bernoulli", "Binomial", "NegativeBinomial", "Poisson"]


class Bernoulli(Emission):
    """Yes or no.

    .. math:: P(Y = 1) = p

    Parameters
    ----------
    p : array, optional
        The chance of 1 or True. A value given as exactly 0 or 1 stays so.

    See Also
    --------
    Binomial, Categorical

    Notes
    -----
    Support: 0 and 1, or booleans. Mean: p.

    Default prior: uniform. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Bernoulli(p=[0.1, 0.9])
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0, 0, 1, 1])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {"p": Probability(ends_stay=True, role="mean", prior=beliefs.UNIFORM)}
    discrete = exact_estimate = True
    support = "0 and 1, or booleans"
    remedy = "Compare with a threshold, as in `y > 0`, or use Categorical or Poisson."
    outcomes = (0, 1)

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


class Binomial(_Counts):
    r"""Successes in a number of trials.

    .. math:: P(Y = y) = \binom{n}{y} p^y (1 - p)^{n - y}

    Parameters
    ----------
    p : array, optional
        The chance of a success. A value given as exactly 0 or 1 stays so.
    n : int or str
        The number of trials, or the name of a covariate that holds it.

    See Also
    --------
    Bernoulli, Poisson

    Notes
    -----
    Support: whole numbers from 0 to n. Mean: n p.

    Default prior: uniform. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Binomial(p=[0.1, 0.6], n=10)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0, 2, 7, 5])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = Bernoulli.parameters
    options = {"n": None}
    exact_estimate = True
    support = "whole numbers from 0 to n"
    remedy = "Give the number of successes, not their share, and NaN for missing values."

    def checked_options(self) -> dict[str, Any]:
        if self.n is None or np.ndim(self.n):
            raise ValueError(
                "Binomial needs its number of trials: n=10, or the name of a covariate that holds "
                'it, as in n="trials".'
            )
        return {"n": self.n if isinstance(self.n, str) else whole_number("n", self.n, 1)}

    @property
    def inputs(self) -> Mapping[str, str]:
        return {"n": self.n} if isinstance(self.n, str) else {}

    def given_by_point(self, inputs: Params) -> Self:
        other = copy.copy(self)
        other.__dict__.update(inputs)
        return other

    def supports(self, x: Array) -> Array:
        return super().supports(x) & (x <= (np.inf if self.inputs else self.n))

    def check_inputs(self, x: Array, sequences: Sequences, column: int, inputs: Params) -> None:
        n = inputs["n"]
        for t in np.flatnonzero(~super().supports(n) | (x > n))[:1].tolist():
            raise ValueError(
                f"The covariate {self.n!r} gives {n[t]:g} trials for {x[t]:g} successes at "
                f"{sequences.locate_value(t, column)}. It must be a whole number that is at least "
                "the observation."
            )

    def _trials(self, n: Array | None) -> Array:
        return np.asarray(self.n, float) if n is None else n

    def log_density(self, xp: Namespace, x: Array, p: Array, n: Array | None = None) -> Array:
        n = self._trials(n)
        failures = xp.maximum(n - x, 0.0)
        ways = xp.gammaln(n + 1) - xp.gammaln(x + 1) - xp.gammaln(failures + 1)
        return xp.xlogy(x, p) + xp.xlog1py(failures, -p) + xp.where(x > n, -np.inf, ways)

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"p": weights @ x / (weights * self._trials(None)).sum(1)}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        expected = self._trials(params.get("n")) * params["p"]
        return {"p": sum_to(weights * (x - expected), params["p"].shape)}

    def expectation(self, params: Params) -> Array:
        return self._trials(params.get("n")) * params["p"]

    def draw(self, rng: np.random.Generator, p: Array, n: Array | None = None) -> Array:
        return rng.binomial(self._trials(n).astype(np.int64), p)

    def cdf(self, x: Array, p: Array, n: Array | None = None) -> Array:
        n, k = self._trials(n), np.floor(np.maximum(x, 0))
        inside = special.betaincc(k + 1, np.maximum(n - k, 1), p)
        return np.where(x < 0, 0.0, np.where(k >= n, 1.0, inside))


class Poisson(_Counts):
    r"""Counts whose variance is their mean.

    .. math:: P(Y = y) = e^{-\mu} \mu^y / y!

    Parameters
    ----------
    mu : array, optional
        The mean.

    See Also
    --------
    NegativeBinomial, ZeroInflated

    Notes
    -----
    Support: whole numbers from 0 on. Mean: mu.

    Default prior: `mu` is exponential, with the largest value in the data as its mean. See
    :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Poisson(mu=[1, 8])
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0, 2, 9, 7])[0].tolist()
    [0, 0, 1, 1]
    """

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
    r"""Counts that vary more than Poisson ones.

    .. math:: P(Y = y) = \binom{y + \alpha - 1}{y}
        \frac{\alpha^\alpha \mu^y}{(\alpha + \mu)^{\alpha + y}}

    Parameters
    ----------
    mu : array, optional
        The mean.
    alpha : array, optional
        The shape: the variance is mu + mu² / alpha. At infinity the law is Poisson.

    See Also
    --------
    Poisson, ZeroInflated

    Notes
    -----
    Support: whole numbers from 0 on. Mean: mu.

    Default prior: `mu` is exponential, with the largest value in the data as its mean; `alpha` is
    LogNormal(1, 1.5). See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.NegativeBinomial(mu=[1, 8], alpha=3)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0, 2, 19, 7])[0].tolist()
    [0, 0, 1, 1]
    """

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
