"""The default priors: weak, proper, scaled to the data and the same for every state."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from bayeshsmm.families import Angle, Covariance, Positive, Probability, Real, sojourn
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.stays import StayPart
from bayeshsmm.models.structure import Structure

#: The shape of the inverse gamma prior on a scale. Its lower tail keeps a variance from collapsing.
SCALE_SHAPE = 1.5


class Belief(NamedTuple):
    """Where a parameter is expected on its link scale.

    The prior is normal there, unless `law` is another; an intercept's always is.
    """

    centre: Array
    spread: Array
    law: Any = None
    settings: dict[str, Array] = {}


def beliefs(structure: Structure, sample: Sample) -> dict[str, Belief]:
    """One for each natural parameter."""
    found = dict.fromkeys(structure.natural, Belief(0.0, 2.5))
    for part in structure.stays.parts if structure.stays else []:
        found |= _about_stays(part, int(sample.sequences.lengths.max()))
    if structure.emissions:
        encoded = structure.emissions.encode(sample.sequences)
        for each, x in zip(structure.emissions.parts, encoded, strict=True):
            found |= _about_emissions(each, x)
    return found


def _about_stays(part: StayPart, longest: int) -> dict[str, Belief]:
    """A typical stay is the cube root of a sequence's length, which is two sd above it."""
    centre, spread = max(np.log(longest) / 3, 1.5), max(np.log(longest) / 3, 1.25)
    by_family: dict[type, dict[str, Belief]] = {
        sojourn.Geometric: {"p": Belief(-centre, spread)},
        sojourn.Logarithmic: {"p": Belief(centre + 1, spread)},
        sojourn.Poisson: {"mu": Belief(centre, spread)},
        sojourn.NegativeBinomial: {"mu": Belief(centre, spread), "alpha": Belief(0.5, 1.5)},
        sojourn.DiscreteWeibull: {
            "q": Belief(1.5 * centre, 2.5 * spread),
            "beta": Belief(0.3, 0.75),
        },
        sojourn.Gamma: {"mu": Belief(centre, spread), "sigma": Belief(centre - 0.5, spread)},
        sojourn.LogNormal: {"mu": Belief(centre, spread), "sigma": Belief(-0.5, 0.75)},
    }
    known = next((b for kind, b in by_family.items() if isinstance(part.family, kind)), {})
    return {name: known.get(local, Belief(0.0, 2.5)) for local, name in part.names.items()}


def _scales(x: Array) -> tuple[float, float, float, float]:
    """Of one column: its mean, its spread, its largest size, and the least noise that it shows."""
    x = x[~np.isnan(x)]
    if len(x) < 2 or np.ptp(x) == 0:
        size = float(np.abs(x).max(initial=0.0)) or 1.0
        return float(x.sum()) / max(len(x), 1), size, size, size / 10
    steps = np.abs(np.diff(x))
    # Successive values mostly share a state. For normal noise this is half its sd.
    noise = 3 * np.quantile(steps[steps > 0], 0.1)
    return x.mean(), max(2.5 * x.std(), np.ptp(x) / 2), np.abs(x).max(), min(noise, x.std() / 2)


def _about_emissions(part: EmissionPart, encoded: Array) -> dict[str, Belief]:
    columns = encoded.reshape(len(encoded), -1).T
    found, scales = {}, np.array([_scales(column) for column in columns]).T
    for local, name in part.names.items():
        constraint = part.family.parameters[local]
        by_column = bool(constraint.dims) and part.family.vector
        mean, spread, largest, noise = scales if by_column else scales.mean(1)
        if isinstance(constraint, Covariance):
            noise = noise * _unexplained(encoded)
            found[name] = Belief(0.0, spread, settings={"noise": noise})
        elif isinstance(constraint, Angle):
            found[name] = Belief(0.0, np.pi)
        elif isinstance(constraint, Real):
            found[name] = Belief(mean, spread)
        elif isinstance(constraint, Probability):
            found[name] = Belief(0.0, 2.5, pm.Beta, {"alpha": 1.0, "beta": 1.0})
        elif isinstance(constraint, Positive):
            found[name] = _about_positive(local, constraint, spread, largest, noise)
    return found


def _about_positive(
    name: str, constraint: Positive, spread: float, largest: float, noise: float
) -> Belief:
    if name in ("sigma", "scale"):
        settings = {"alpha": SCALE_SHAPE, "beta": noise}
        return Belief(np.log(noise * spread) / 2, 2.0, pm.InverseGamma, settings)
    if name == "mu":
        return Belief(np.log(largest) - 1.5, 2.5, pm.Exponential, {"scale": largest})
    if name == "nu":
        return Belief(np.log(10), 1.0)
    return Belief(1.0, 1.5) if constraint.at_infinity or name == "kappa" else Belief(0.0, 2.5)


def _unexplained(rows: Array) -> Array:
    """The share of each column's noise, as an sd, that the columns before it do not explain."""
    steps = np.diff(rows, axis=0)
    steps = steps[~np.isnan(steps).any(1)]
    if len(steps) <= 2 * rows.shape[1]:
        return np.ones(rows.shape[1])
    scaled = steps / (np.linalg.norm(steps, axis=0) + 1e-300)
    return np.maximum(np.abs(np.linalg.qr(scaled, mode="r").diagonal()), 1e-4)


def about_coefficients(belief: Belief, identity_link: bool, matrix: Array) -> Belief:
    """Independent normal priors on the coefficients of a design matrix, along the last axis.

    One standard deviation of a term may move a location as far as the data spread, and a log or
    a logit by about 1. The intercept lies where all terms are 0, however far that is from the data.
    """
    centre, spread = (np.asarray(x)[..., None] for x in (belief.centre, belief.spread))
    first = np.arange(matrix.shape[1]) == 0
    slopes = (spread if identity_link else 1.0) / np.where(first, np.inf, matrix.std(0) + 1e-300)
    intercept = np.sqrt(spread**2 + ((slopes * matrix.mean(0)) ** 2).sum(-1, keepdims=True))
    return Belief(centre * first, np.where(first, intercept, slopes))
