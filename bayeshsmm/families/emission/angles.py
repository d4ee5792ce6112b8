"""Emissions that are directions."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Params
from bayeshsmm.families import beliefs
from bayeshsmm.families.constraints import Angle, Positive, Probability, wrapped
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import Namespace

__all__ = ["VonMises", "WrappedCauchy"]


def _angular_noise(law: Mapping[str, Array]) -> Array:
    return 1 / np.sqrt(law["kappa"] + 0.5)


def _width(law: Mapping[str, Array]) -> Array:
    return (1 - law["rho"]) / np.sqrt(law["rho"] + 0.5)


def _resultant(x: Array, weights: Array) -> tuple[Array, Array]:
    """The direction and length of the mean of unit vectors."""
    east, north = moments(np.cos(x), weights)[1], moments(np.sin(x), weights)[1]
    return np.arctan2(north, east), np.clip(np.hypot(east, north), 1e-6, 1 - 1e-15)


class _Directions(Emission):
    support = "angles in radians, from -2π to 2π"
    remedy = "Convert degrees with np.radians, and wrap larger angles."

    def supports(self, x: Array) -> Array:
        return np.abs(x) <= 2 * np.pi + 1e-3

    def features(self, x: Array) -> Array:
        return np.column_stack([np.cos(x), np.sin(x)])


class VonMises(_Directions):
    r"""Angles, such as turns or wind directions.

    .. math:: f(y) = \frac{e^{\kappa \cos(y - \mu)}}{2 \pi I_0(\kappa)}

    Parameters
    ----------
    mu : array, optional
        The mean direction.
    kappa : array, optional
        The concentration.

    See Also
    --------
    WrappedCauchy, Independent

    Notes
    -----
    Support: angles in radians, from -2π to 2π. Mean: the direction mu.

    Default prior: `mu` is uniform on the circle; `kappa` is LogNormal(1, 1.5). See
    :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.VonMises(mu=[0, 3.14], kappa=4)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.1, -0.2, 3.0, -3.1])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {
        "mu": Angle(role="mean", unit=_angular_noise),
        "kappa": Positive(role="scale", prior=beliefs.DISPERSION),
    }

    def log_density(self, xp: Namespace, x: Array, mu: Array, kappa: Array) -> Array:
        along = xp.cos(x) * (kappa * xp.cos(mu)) + xp.sin(x) * (kappa * xp.sin(mu))
        return along - (kappa + xp.log(2 * np.pi * xp.i0e(kappa)))

    def estimate(self, x: Array, weights: Array) -> Params:
        mu, length = _resultant(x, weights)
        return {"mu": mu, "kappa": length * (2 - length**2) / (1 - length**2)}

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


class WrappedCauchy(_Directions):
    r"""Angles with a sharper peak and heavier tails than `VonMises`.

    .. math:: f(y) = \frac{1 - \rho^2}{2 \pi (1 + \rho^2 - 2 \rho \cos(y - \mu))}

    Parameters
    ----------
    mu : array, optional
        The mean direction.
    rho : array, optional
        The mean cosine about it.

    See Also
    --------
    VonMises, Independent

    Notes
    -----
    Support: angles in radians, from -2π to 2π. Mean: the direction mu.

    Default prior: `mu` is uniform on the circle, and `rho` between 0 and 1. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.WrappedCauchy(mu=[0, 3.14], rho=0.7)
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([0.1, -0.2, 3.0, -3.1])[0].tolist()
    [0, 0, 1, 1]
    """

    parameters = {
        "mu": Angle(role="mean", unit=_width),
        "rho": Probability(zero=False, one=False, role="scale", prior=beliefs.UNIFORM),
    }

    def log_density(self, xp: Namespace, x: Array, mu: Array, rho: Array) -> Array:
        distance = (1 - rho) ** 2 + 4 * rho * xp.sin((x - mu) / 2) ** 2
        return xp.log((1 - rho**2) / (2 * np.pi)) - xp.log(distance)

    def estimate(self, x: Array, weights: Array) -> Params:
        return dict(zip(self.parameters, _resultant(x, weights), strict=True))

    def expectation(self, params: Params) -> Array:
        return params["rho"] * np.exp(1j * params["mu"])

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        mu, rho = params["mu"], params["rho"]
        turn = 2 * np.sin((x - mu) / 2) ** 2
        pull = 2 * rho * weights / ((1 - rho) ** 2 + 2 * rho * turn)
        on_rho = pull * (1 - rho) * (1 - rho - turn) - weights * (2 * rho**2 / (1 + rho))
        return {"mu": sum_to(pull * np.sin(x - mu), mu.shape), "rho": sum_to(on_rho, rho.shape)}

    def draw(self, rng: np.random.Generator, mu: Array, rho: Array) -> Array:
        return wrapped(mu - np.log(rho) * rng.standard_cauchy(len(mu)))

    def cdf(self, x: Array, mu: Array, rho: Array) -> Array:
        """The probability of the arc from -π to `x`."""

        def turns(angle: Array) -> Array:
            return angle + 2 * np.arctan2(rho * np.sin(angle), 1 - rho * np.cos(angle))

        return (turns(wrapped(x) - mu) - turns(-np.pi - mu)) / (2 * np.pi)

    def spread(self, params: Params) -> Array:
        return np.where(params["rho"] < 1 - 1e-10, 1 - params["rho"], 0.0)
