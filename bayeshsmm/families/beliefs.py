"""What a parameter's default prior is made from.

A parameter declares `prior=`: a `Belief`, or a function from the data's `Scales` to one. One that
declares none gets a prior that is wide around the maximum of the likelihood. Any belief is then
stretched as far as the data insist.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bayeshsmm.basics import Array, Numbers
from bayeshsmm.families.namespace import Namespace

Relative = Callable[[Namespace, Mapping[str, Array]], tuple[Numbers, Numbers]]


class Belief(NamedTuple):
    """Where a parameter is expected on its link scale."""

    centre: Numbers
    spread: Numbers
    #: The prior is normal there, unless this names another law; an intercept's always is.
    law: str | None = None
    #: The scale of that law, and the shape of an inverse gamma.
    scale: Numbers = 1.0
    shape: Numbers = 1.5
    #: From the law's other parameters to a shift and a factor. The belief is then about
    #: (link - shift) / factor.
    relative: Relative | None = None


class Scales(NamedTuple):
    """Of a column of observations, or of the log of a stay."""

    centre: Numbers
    spread: Numbers
    largest: Numbers = np.inf
    #: The least noise that successive values show.
    noise: Numbers = 0.0

    @classmethod
    def of_stays(cls, longest: int) -> "Scales":
        """A typical stay is the cube root of a sequence's length, which is two sd above it."""
        return cls(max(np.log(longest) / 3, 1.5), max(np.log(longest) / 3, 1.25))

    @classmethod
    def of_column(cls, x: Array) -> "Scales":
        x = x[~np.isnan(x)]
        if len(x) < 2 or np.ptp(x) == 0:
            size = float(np.abs(x).max(initial=0.0)) or 1.0
            return cls(float(x.sum()) / max(len(x), 1), size, size, size / 10)
        steps = np.abs(np.diff(x))
        # Successive values mostly share a state. For normal noise this is half its sd.
        noise = min(3 * np.quantile(steps[steps > 0], 0.1), x.std() / 2)
        return cls(x.mean(), max(2.5 * x.std(), np.ptp(x) / 2), np.abs(x).max(), noise)


DefaultPrior = Belief | Callable[[Scales], Belief]

#: For a probability, and for the dispersion of counts or angles.
UNIFORM, DISPERSION = Belief(0.0, 2.5, "Beta"), Belief(1.0, 1.5)


def typical(scales: Scales) -> Belief:
    """For a location of the observations, or the length of a stay."""
    return Belief(scales.centre, scales.spread)


def positive_mean(scales: Scales) -> Belief:
    return Belief(np.log(scales.largest) - 1.5, 2.5, "Exponential", scales.largest)


def noise(scales: Scales) -> Belief:
    """For a standard deviation in the data's units. Its lower tail keeps it from collapsing."""
    return Belief(np.log(scales.noise * scales.spread) / 2, 2.0, "InverseGamma", scales.noise)
