"""The law of one column of the observations when the state is uncertain.

Parameters are [components, 1 or U, ...] and weights [components, U].
"""

from collections.abc import Callable

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import Emission


@quietly
def summary(
    family: Emission, params: Params, weights: Array, tails: list[float]
) -> dict[str, Array]:
    """[U] the mean and the ends of the central interval, where the family defines them."""
    found, centre, means = {}, np.zeros(()), family.mean(**params)
    low, high = means.min(0), means.max(0)
    if (expected := family.expectation(params)) is not None:
        found["mean"] = (weights * expected).sum(0)
        if family.circular:
            found["mean"] = centre = np.angle(found["mean"])
            params = params | {str(family.named("mean")): means - centre}
            high = np.array(np.pi * (1 - 1e-15))
            low = -high
    if not family.has_cdf:
        return found

    def cdf(x: Array) -> Array:
        at = np.floor(x) if family.discrete else x
        return (weights * np.nan_to_num(family.cdf(at, **params))).sum(0)

    low, high = (np.broadcast_to(end, weights.shape[1]) for end in (low, high))
    for name, level in zip(("lower", "upper"), tails, strict=True):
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
