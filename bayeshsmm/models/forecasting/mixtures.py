"""The law of one column of the observations when the state is uncertain.

Parameters are [components, 1 or U, ...] and weights [components, U].
"""

from collections.abc import Callable

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import Emission
from bayeshsmm.families.constraints import mean_direction, wrapped
from bayeshsmm.models.emissions import EmissionPart


def summaries(
    part: EmissionPart, values: list[Params], states: Array, tails: list[float]
) -> list[dict[str, Array]]:
    """The `summary` of each of a part's channels, over equally likely sets of `values`, under
    which the `states` have the probabilities [sets, sequences, steps, S]."""
    weights = states.transpose(0, 3, 1, 2).reshape(-1, states[0, ..., 0].size) / len(states)
    each = [part.by_state(own) for own in values]
    params = {name: np.concatenate([own[name] for own in each]) for name in each[0]}
    return [summary(*column, weights, tails) for column in part.family.marginals(params)]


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
            high = np.array(np.pi * (1 - 1e-15))
            low = -high
    if not family.has_cdf:
        return found

    def from_origin(x: Array) -> Array:
        at = np.floor(x) if family.discrete else wrapped(x) if family.circular else x
        return (weights * np.nan_to_num(family.cdf(at, **params))).sum(0)

    def from_opposite(x: Array) -> Array:
        turns = np.floor((centre + x + np.pi) / (2 * np.pi)) - np.floor(centre / (2 * np.pi))
        return from_origin(centre + x) + turns - opposite

    cdf = from_opposite if family.circular else from_origin
    opposite = from_origin(centre - np.pi) if family.circular else 0.0

    scale = np.maximum(np.abs(low), np.abs(high))  # bisection comes near a mass at 0, not to it
    low, high = (np.broadcast_to(end, weights.shape[1]) for end in (low, high))
    for name, level in zip(("lower", "upper"), tails, strict=True):
        quantile = _quantile(cdf, level, low, high, family.discrete)
        found[name] = centre + np.where(np.abs(quantile) < 1e-40 * scale, 0.0, quantile)
    return found


def summary_of_draws(family: Emission, draws: Array, tails: list[float]) -> dict[str, Array]:
    """`summary` of a column's random values [draws, U]."""
    mean = mean_direction(draws) if family.circular else draws.mean(0)
    draws = mean + wrapped(draws - mean) if family.circular else draws
    lower, upper = np.quantile(draws, tails, axis=0, method="inverted_cdf")
    return {"mean": mean, "lower": lower, "upper": upper}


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
