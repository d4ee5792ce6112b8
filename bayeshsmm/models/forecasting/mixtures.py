"""The law of one column of the observations when the state is uncertain.

Parameters are [components, 1 or U, ...] and weights [components, U].
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayeshsmm.families import Emission, emission
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.likelihood import quietly
from bayeshsmm.models.parameter import Params


def marginals(family: Emission, params: Params) -> list[tuple[Emission, Params]]:
    """The family and parameters of each of a family's columns."""
    if not isinstance(family, emission.MvNormal):
        return [(family, params)]
    mu, cov = params["mu"], params["cov"]
    return [
        (emission.Normal(), {"mu": mu[..., c], "sigma": np.sqrt(cov[..., c, c])})
        for c in range(mu.shape[-1])
    ]


@quietly
def summary(family: Emission, params: Params, weights: Array, prob: float) -> dict[str, Array]:
    """[U] the mean and the ends of the central interval, where the family defines them."""
    kind, found, centre = type(family), {}, 0.0
    means = family.mean(**params)
    low, high = means.min(0), means.max(0)
    if isinstance(family, emission.VonMises):
        length = special.i1e(params["kappa"]) / special.i0e(params["kappa"])
        found["mean"] = centre = np.angle((weights * length * np.exp(1j * means)).sum(0))
        params, high = params | {"mu": means - centre}, np.pi * (1 - 1e-15)
        low = -high
    # The inherited `mean` is a family's first parameter, which for a user's may be anything.
    elif kind.mean is not Emission.mean or kind.__module__.startswith(emission.__name__):
        found["mean"] = (weights * means).sum(0)
    if kind.cdf is Emission.cdf:
        return found

    def cdf(x: Array) -> Array:
        at = np.floor(x) if family.discrete else x
        return (weights * np.nan_to_num(family.cdf(at, **params))).sum(0)

    low, high = (np.broadcast_to(end, weights.shape[1]) for end in (low, high))
    for name, level in [("lower", (1 - prob) / 2), ("upper", (1 + prob) / 2)]:
        quantile = _quantile(cdf, level, low, high, family.discrete)
        found[name] = centre + quantile
    return found


def _quantile(
    cdf: Callable[[Array], Array], level: float, low: Array, high: Array, whole: bool
) -> Array:
    """The least x with cdf(x) >= level, by bisection, which a step function does not upset."""
    step = np.maximum(np.abs(low), np.abs(high))
    step = np.where(step > 0, step, 1.0)
    for _ in range(1000):
        below, above = cdf(low) >= level, cdf(high) < level
        if not (below | above).any():
            break
        low, high, step = low - below * step, high + above * step, 2 * step
    for _ in range(200):
        if (high - low <= (0.5 if whole else 1e-13 * np.abs(high))).all():
            break
        middle = (low + high) / 2
        reached = cdf(middle) >= level
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.floor(high) if whole else high
