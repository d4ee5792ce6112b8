"""The sets in which parameters lie.

Each has a link to the real line. Scores, covariate effects and Wald intervals are on that scale.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from bayeshsmm.basics import Array
from bayeshsmm.families.beliefs import DefaultPrior
from bayeshsmm.families.namespace import NUMPY, Namespace

#: How far from 1 typed probabilities may sum. They are then normalised.
SUM_TOLERANCE = 1e-6
#: What a model holds for a parameter at infinity. Its law is then the limit to ten digits.
INFINITE = 1e10

Role = Literal["mean", "scale"]


@dataclass(frozen=True)
class Constraint:
    """What a family declares of one parameter.

    Attributes
    ----------
    dims : tuple of str
        The axes of one value, after those of states.
    role : {"mean", "scale"}, optional
        The mean orders the states and is forecast. The scale is watched for collapse.
    unit : callable, optional
        From the law's values to the error, on the link scale, of an estimate from one point.
    prior : Belief or callable, optional
        The default prior; see `beliefs`.
    """

    dims: tuple[str, ...] = ()
    role: Role | None = field(default=None, kw_only=True)
    unit: Callable[[Mapping[str, Array]], Array] | None = field(default=None, kw_only=True)
    prior: DefaultPrior | None = field(default=None, kw_only=True)
    zero: bool = field(default=False, kw_only=True)
    at_infinity: str | None = field(default=None, kw_only=True)

    requirement: ClassVar[str] = "be finite"
    #: How many of the last axes are tied together by the constraint.
    tied: ClassVar[int] = 0
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)

    def holds(self, value: Array) -> Array:
        """Whether each value (less the tied axes) lies in the set."""
        return np.isfinite(value)

    def link(self, value: Array, xp: Namespace = NUMPY) -> Array:
        return value

    def inverse(self, xp: Namespace, linked: Array) -> Array:
        return linked

    def reported(self, value: Array) -> Array:
        """A value as users are shown it; `held` is the inverse."""
        return value

    def held(self, value: Array) -> Array:
        return value

    def certain(self, value: Array) -> Array:
        """The entries of a given value that are not to be estimated."""
        return np.zeros(value.shape, bool)

    def default(self, shape: tuple[int, ...]) -> Array:
        """The value at the origin of the link scale."""
        return self.inverse(NUMPY, np.zeros(shape))


@dataclass(frozen=True)
class Real(Constraint):
    """Any real number; identity link."""


@dataclass(frozen=True)
class Angle(Constraint):
    """A direction in radians, reported in [-π, π); identity link."""


@dataclass(frozen=True)
class Positive(Constraint):
    """A positive number; log link.

    Attributes
    ----------
    zero : bool
        Whether the law is still defined at 0, so that an estimate may lie there.
    at_infinity : str, optional
        The name of the law that is the limit as the parameter grows, if there is one.
    """

    zero: bool = False
    at_infinity: str | None = None

    requirement = "be positive and finite"
    bounds = (0.0, np.inf)

    def holds(self, value: Array) -> Array:
        return np.isfinite(value) & (value >= 0 if self.zero else value > 0)

    def link(self, value: Array, xp: Namespace = NUMPY) -> Array:
        return xp.log(value)

    def inverse(self, xp: Namespace, linked: Array) -> Array:
        return xp.exp(linked)

    def reported(self, value: Array) -> Array:
        return np.where(value > INFINITE / 2, np.inf, value) if self.at_infinity else value

    def held(self, value: Array) -> Array:
        return np.where(value == np.inf, INFINITE, value) if self.at_infinity else value


@dataclass(frozen=True)
class Probability(Constraint):
    """A number from 0 to 1; logit link. `zero` and `one` say which ends are allowed, and
    `ends_stay` that a value given at one stays there, as a structural zero does."""

    zero: bool = True
    one: bool = True
    ends_stay: bool = False

    requirement = "lie between 0 and 1"
    bounds = (0.0, 1.0)

    def holds(self, value: Array) -> Array:
        return (value >= 0 if self.zero else value > 0) & (value <= 1 if self.one else value < 1)

    def certain(self, value: Array) -> Array:
        return np.isin(value, self.bounds) & self.ends_stay

    def link(self, value: Array, xp: Namespace = NUMPY) -> Array:
        return xp.logit(value)

    def inverse(self, xp: Namespace, linked: Array) -> Array:
        return xp.expit(linked)


@dataclass(frozen=True)
class Simplex(Constraint):
    """Probabilities that sum to 1 along the last axis; multinomial logit link."""

    requirement = "be probabilities that sum to 1"
    tied = 1
    bounds = (0.0, 1.0)

    def holds(self, value: Array) -> Array:
        return (value >= 0).all(-1) & (np.abs(value.sum(-1) - 1) <= SUM_TOLERANCE)

    def link(self, value: Array, xp: Namespace = NUMPY) -> Array:
        return xp.log(value)

    def inverse(self, xp: Namespace, linked: Array) -> Array:
        return xp.softmax(linked, axis=-1)


@dataclass(frozen=True)
class Covariance(Constraint):
    """A positive definite matrix. Its link is the lower triangle of the Cholesky factor, each row
    divided by its diagonal entry, with the logs of those entries on the diagonal."""

    requirement = "be symmetric and positive definite"
    tied = 2

    def holds(self, value: Array) -> Array:
        finite = np.isfinite(value).all((-2, -1))
        value = np.where(finite[..., None, None], value, 0.0)
        scale = np.sqrt(np.abs(np.diagonal(value, axis1=-2, axis2=-1))) + 1e-300
        unit = value / scale[..., None] / scale[..., None, :]
        symmetric = np.abs(unit - unit.swapaxes(-1, -2)).max((-2, -1)) < 1e-8
        return finite & symmetric & (np.linalg.eigvalsh(unit)[..., 0] > 1e-15)

    def link(self, value: Array, xp: Namespace = NUMPY) -> Array:
        factor, eye = np.linalg.cholesky(value), np.eye(value.shape[-1])
        diagonal = np.diagonal(factor, axis1=-2, axis2=-1)[..., None]
        return np.tril(factor / diagonal, -1) + eye * np.log(diagonal)

    def inverse(self, xp: Namespace, linked: Array) -> Array:
        eye = xp.eye(linked.shape[-1])
        diagonal = xp.exp((linked * eye).sum(-1, keepdims=True))
        factor = (xp.tril(linked, -1) + eye) * diagonal
        return factor @ xp.swapaxes(factor, -1, -2)


@dataclass(frozen=True)
class Count(Constraint):
    """A whole number from 1 on. It has no score, and is found by search."""

    requirement = "be a whole number from 1 on"
    bounds = (1.0, np.inf)

    def holds(self, value: Array) -> Array:
        return np.isfinite(value) & (value >= 1) & (value == np.round(value))

    def default(self, shape: tuple[int, ...]) -> Array:
        return np.ones(shape)


def mean_direction(angles: Array, axis: int | tuple[int, ...] = 0) -> Array:
    return np.angle(np.exp(1j * angles).mean(axis))


def wrapped(angle: Array) -> Array:
    """The same direction in [-π, π)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi


def unwrapped(angles: Array, axis: int | tuple[int, ...] = 0) -> Array:
    """The same directions, within π of their circular mean."""
    centre = np.expand_dims(mean_direction(angles, axis), axis)
    return centre + wrapped(angles - centre)
