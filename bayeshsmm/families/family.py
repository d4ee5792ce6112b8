"""What sojourn and emission families share."""

import copy
import inspect
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from bayeshsmm.basics import Array, Numbers, Params, brief, frozen
from bayeshsmm.data.labelled import Labelled, read_labelled
from bayeshsmm.engine.jit import summing_kernel
from bayeshsmm.families.constraints import Constraint, Count, Real, Role, Simplex
from bayeshsmm.families.namespace import NUMPY, Namespace, is_symbolic

MOST_ENTRIES = 2**24
_STEP = 1e-5  # central differences are then right to about 1e-10
_FAMILIES: dict[str, type["Family"]] = {}


class Family:
    """A law with named parameters. Instances are immutable and hold the values given.

    A subclass declares `parameters` and writes `log_density`; the rest is optional. In every
    method the points `x` lie along one axis of length U. Parameters come with leading axes for the
    laws, then an axis of length 1 (or U, if they vary by point), then their own `dims`.
    """

    parameters: ClassVar[Mapping[str, Constraint]] = {}
    #: Further constructor arguments, with their defaults.
    options: ClassVar[Mapping[str, Any]] = {}
    #: Whether `estimate` is the exact weighted maximum and not only a good start.
    exact_estimate: ClassVar[bool] = False

    #: The argument of a model that such a family is.
    component: ClassVar[str] = "family"

    given: Mapping[str, Array]
    #: Those of the values whose states are in an order of their own, until a model gives its.
    labelled: Mapping[str, Labelled]
    _settings: Mapping[str, Any]
    _signature: ClassVar[inspect.Signature]

    def __init_subclass__(cls) -> None:
        defaults = dict.fromkeys(cls.parameters) | dict(cls.options)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        cls._signature = inspect.Signature(
            [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
        )
        cls.__signature__ = cls._signature  # type: ignore[attr-defined]
        _FAMILIES[cls.registered_name()] = cls

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            bound = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            names = ", ".join(self._signature.parameters)
            raise TypeError(f"{type(self).__name__} {error}. Its arguments are {names}.") from None
        given: Params = {}
        labelled: dict[str, Labelled] = {}
        for name, constraint in self.parameters.items():
            if (value := bound.get(name)) is None:
                continue
            if found := labels_of(self._whose(name), value, constraint):
                labelled[name] = found.ordered(("state", "next_state", *constraint.dims))
            given[name] = as_values(self._whose(name), labelled[name].values if found else value)
        settings = {k: copy.copy(bound.get(k, default)) for k, default in self.options.items()}
        self.__dict__.update(given=given, labelled=labelled, _settings=settings)
        self.__dict__.update(_settings=settings | self.checked_options())
        for name, found in list(labelled.items()):
            own = {dim: self.coords().get(dim) for dim in self.parameters[name].dims}
            labelled[name] = found = found.arranged(self._whose(name), own)
            given[name] = as_values(name, found.values)
            if not any(found.axes):
                del labelled[name]
        self.__dict__.update(given=MappingProxyType(given), labelled=MappingProxyType(labelled))

    def _whose(self, name: str) -> str:
        return f"{type(self).__name__}'s {name}"

    def last_axis(self, name: str) -> tuple[Any, ...] | range | None:
        """The labels or positions along a given value's last axis."""
        value = self.given.get(name)
        if not isinstance(value, np.ndarray) or not value.ndim:
            return None
        return (name in self.labelled and self.labelled[name].names(-1)) or range(value.shape[-1])

    def in_order(self, coords: Mapping[str, Any]) -> Self:
        """The family with its labelled values arranged along these axes of states."""
        arranged = {
            name: value.arranged(
                self._whose(name), {**coords, **dict.fromkeys(self.parameters[name].dims)}
            ).values
            for name, value in self.labelled.items()
        }
        return self.replace(**arranged) if arranged else self

    def checked_options(self) -> dict[str, Any]:
        """Refuse bad options, and return those that are to be tidied or follow from values."""
        return {}

    def __getattr__(self, name: str) -> Any:
        if name in self.parameters:
            return self.given.get(name)
        if name in self.options:
            return self._settings[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A family cannot be changed. Use replace({name}=...) for a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self), self.arguments())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and repr(self.to_dict()) == repr(other.to_dict())

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        shown = (f"{name}={brief(value)}" for name, value in self.arguments().items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def arguments(self) -> dict[str, Any]:
        """The constructor arguments that differ from their defaults."""
        changed = {k: v for k, v in self._settings.items() if v != self.options[k]}
        return {**self.given, **self.labelled, **changed}

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        return type(self)(**(self.arguments() | changes))

    @classmethod
    def registered_name(cls) -> str:
        """The name under which the family is saved."""
        return saved_name(cls, f"{cls.component}.{cls.__name__}")

    def to_dict(self) -> dict[str, Any]:
        """The family as JSON values."""
        plain = {name: _plain(value) for name, value in self.arguments().items()}
        return {"family": self.registered_name(), "arguments": plain}

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Any:
        """The inverse of `to_dict`. It imports nothing: a user's family must be defined first."""
        arguments = {
            name: Family.from_dict(value) if isinstance(value, dict) else value
            for name, value in saved["arguments"].items()
        }
        return saved_class(_FAMILIES, saved["family"])(**arguments)

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        """The labels along each of the parameters' own `dims`; None until the data decide."""
        return {}

    @property
    def penalties(self) -> Mapping[str, tuple[str, Array]]:
        """For each parameter that is shrunk towards 0, the one that holds its standard deviations,
        and the place of each entry's along that one's last axis."""
        return {}

    def named(self, role: Role) -> str | None:
        """The parameter that declares a role. `sigma` is the scale if no other is."""
        usual = "sigma" if role == "scale" and "sigma" in self.parameters else None
        return next((name for name, each in self.parameters.items() if each.role == role), usual)

    def log_density(self, xp: Namespace, x: Array, *args: Any, **params: Any) -> Array:
        """The log density of each law at each point, written with the functions of `xp`."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density(xp, x, ...).")

    def estimate(self, x: Array, weights: Array) -> Params | None:
        """Parameters for each row of `weights` [laws, U], or None to find them numerically."""
        return None

    def improved(self, x: Array, weights: Array, params: Params) -> Params | None:
        """`estimate`, for a step of EM from `params`."""
        return self.estimate(x, weights)

    def given_by_point(self, inputs: Params) -> Self:
        """The family for points with these `inputs` [1, U], which its methods then need not be
        given."""
        return self

    def is_exact(self, x: Array) -> bool:
        """Whether `estimate` is the maximum for these points."""
        return self.exact_estimate

    def unit(self, name: str, x: Array, params: Params) -> Numbers:
        """Roughly the error, on the link scale, of an estimate from one observation."""
        constraint, scale = self.parameters[name], self.named("scale")
        if constraint.unit:
            return constraint.unit(params)
        if isinstance(constraint, Real) and self.component == "emission":
            return params[scale] if scale else float(np.std(x)) or 1.0
        return 1.0

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        """The gradient of the weighted log density in each named parameter, on its link scale."""
        scores = {}
        for name in names:
            constraint = self.parameters[name]
            linked = constraint.link(params[name])
            step = np.broadcast_to(_STEP * self.unit(name, x, params), linked.shape)
            scores[name] = np.zeros(linked.shape)
            if isinstance(constraint, Count):
                continue
            for entry in np.ndindex(linked.shape[linked.ndim - len(constraint.dims) :]):
                at, move = (..., *entry), np.zeros(linked.shape)
                move[at] = step[at]
                up, down = (
                    self.log_density(NUMPY, x, **params | {name: constraint.inverse(NUMPY, moved)})
                    for moved in (linked + move, linked - move)
                )
                change = weights * (up - down)
                change[~np.isfinite(change)] = 0.0  # points that the law excludes have no weight
                scores[name][at] = sum_to(change, step[at].shape) / (2 * step[at])
        return scores


def _plain(value: Any) -> Any:
    if isinstance(value, Labelled):
        return [value.values.tolist(), value.axes]
    if isinstance(value, Family):
        return value.to_dict()
    return value.tolist() if isinstance(value, np.ndarray) else value


def _rebuilt(kind: type[Family], arguments: dict[str, Any]) -> Family:
    return kind(**arguments)


def saved_name(kind: type, name: str) -> str:
    """A user's class is marked, so that it never takes the place of one of ours, nor ours of it."""
    return name if kind.__module__.startswith("bayeshsmm.") else f"own.{name}"


def saved_class[T](classes: Mapping[str, T], name: str) -> T:
    for key in (name, f"own.{name}"):  # format 1 has no mark
        if key in classes:
            return classes[key]
    raise ValueError(
        f"The family or model {name!r} is not known. Define or import its class first."
    )


def labels_of(what: str, value: Any, constraint: Constraint) -> Labelled | None:
    """A value with its labels, if it has any. A probability that is left out of its row is 0."""
    if isinstance(value, np.ndarray) or is_symbolic(value):
        return None
    return read_labelled(what, value, 0.0 if isinstance(constraint, Simplex) else np.nan)


def as_values(what: str, value: Any) -> Array:
    """A private, read-only array of floats, or a tensor as it is."""
    if is_symbolic(value):
        return value
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"{what} must be numbers in rows of equal length, but is {value!r:.80}."
        ) from None
    return frozen(array)


def check_entries(name: str, entries: int) -> None:
    """Refuse a parameter with more entries than a table can hold."""
    if entries > MOST_ENTRIES:
        raise ValueError(
            f"{name} would have {entries:,} entries and need about {entries * 160 / 2**30:,.1f} "
            f"GiB; the limit is {MOST_ENTRIES:,}. Use a parametric family, or fewer states."
        )


def sum_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting to an array with as many axes."""
    axes = tuple(k for k, size in enumerate(shape) if size == 1)
    return array.sum(axes, keepdims=True) if axes else array


@summing_kernel
def moments(x: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The total, mean and variance of `x` [U] under each row of `weights`."""
    laws, size = weights.shape
    total, mean, variance = np.empty(laws), np.empty(laws), np.empty(laws)
    for i in range(laws):
        mass, first, second = 0.0, 0.0, 0.0
        for u in range(size):
            mass += weights[i, u]
            first += weights[i, u] * x[u]
        centre = first / mass
        for u in range(size):
            second += weights[i, u] * (x[u] - centre) * (x[u] - centre)
        total[i], mean[i], variance[i] = mass, centre, second / mass
    return total, mean, variance
