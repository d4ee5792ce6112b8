"""What a fit knows at its maximum: the values, their curvature and what to say of each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm.basics import Array, Numbers, Params, one_draw
from bayeshsmm.families.constraints import Count, Covariance
from bayeshsmm.mle import diagnosis
from bayeshsmm.mle.calculus import Function
from bayeshsmm.mle.coordinates import Coordinates
from bayeshsmm.mle.information import Curvature, Errors, check_count
from bayeshsmm.mle.objective import Objective
from bayeshsmm.mle.profile import MOST_PARAMETERS, Surface, is_quadratic
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.derived import reported, with_derived
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import Model, structure_of, values_of
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.structure import Structure

_MOST_RIVALS = 3
_NEVER_ENDS = "not estimable: the state is never left, so its mean stay is infinite"


class Entries(NamedTuple):
    """The free entries of one quantity. Those with a note have no standard error."""

    value: Array
    notes: Array
    low: Numbers
    high: Numbers


class _Values(dict[str, Array]):
    """Sets of parameters, whose derived quantities are computed if one is asked for."""

    def __init__(self, structure: Structure, params: Params) -> None:
        super().__init__(params)
        self._structure = structure

    def __missing__(self, name: str) -> Array:
        self.update(found := with_derived(self._structure, dict(self)))
        return found[name]


class Estimates(ABC):
    """Those of one of our models, or of a user's PyMC model."""

    sample: Any
    n_free: int
    #: For each time point, whether anything is observed.
    observed: Array
    #: The parameters and what is derived from them, in which `free` marks what is no constant.
    described: dict[str, Parameter]
    values: Params
    curvature: Curvature
    #: The positions of the states whose variance collapsed.
    collapsed: tuple[int, ...] = ()
    #: The quantities that have too many entries for a default table.
    unlisted: Collection[str] = ()
    #: The models at other maxima, the highest first.
    rivals: tuple[Model, ...] = ()

    #: Whether the normal approximation serves, and else the likelihood that is profiled, if any.
    quadratic: bool
    surface: Surface | None

    @abstractmethod
    def entries(self, name: str, se: Array) -> Entries: ...

    def profiled(self, method: str | None) -> Surface | None:
        """The surface on which to find intervals, or None for Wald's."""
        if method not in (None, "profile", "wald"):
            raise ValueError(f'method must be "profile" or "wald", not {method!r}.')
        if method == "profile" and self.surface is None:
            raise ValueError("A fit with random effects or smooths has no profiles. Drop method=.")
        chosen = method is None and self.n_free <= MOST_PARAMETERS and not self.quadratic
        chosen = chosen and not self.collapsed and self.observed.sum() > 3 * self.n_free
        return self.surface if method == "profile" or chosen else None


class ModelEstimates(Estimates):
    """Each part is computed when first asked for."""

    def __init__(self, model: Model, sample: DataSample, collapsed: tuple[int, ...] = ()) -> None:
        self.structure, self.params = structure_of(model), values_of(model)
        self.sample, self.collapsed = sample, collapsed
        self.n_free, self.observed = self.structure.n_free, sample.observed

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(self.structure, self.sample)

    @cached_property
    def _endless(self) -> Array:
        return diagnosis.endless_states(self._likelihood, self.params)[1]

    @cached_property
    def _runaway(self) -> Params:
        return diagnosis.runaway_coefficients(self._likelihood, self.params)

    @cached_property
    def described(self) -> dict[str, Parameter]:  # type: ignore[override]
        return reported(self.structure, self.params)

    @cached_property
    def values(self) -> Params:  # type: ignore[override]
        found = with_derived(self.structure, one_draw(self.params))
        if "mean_sojourn" in found:
            found["mean_sojourn"] = np.where(self._endless, np.inf, found["mean_sojourn"])
        return {name: value[0] for name, value in found.items()}

    @cached_property
    def _coordinates(self) -> Coordinates:
        exposure = Objective(self._likelihood.copy())(self.params).exposure
        return Coordinates(self._likelihood, self.params, exposure)

    def _in_coordinates(
        self, kept: Array, most_ages: float
    ) -> tuple[Function, Callable[[Array], Params]]:
        """The log-likelihood and the reported values, as functions of some of the coordinates."""
        coordinates = self._coordinates
        objective = Objective(self._likelihood.copy(most_ages=most_ages))

        def among_all(point: Array) -> Array:
            return np.bincount(kept, point, coordinates.size)

        def function(point: Array) -> tuple[float, Array]:
            params = coordinates.params(steps := among_all(point))
            if not (value := objective(params)).score:
                return -np.inf, 0 * point
            return value.loglik, coordinates.gradient(steps, params, value.score)[kept]

        def values_at(points: Array) -> Params:
            sets = [coordinates.params(among_all(point)) for point in points]
            return _Values(self.structure, {k: np.array([p[k] for p in sets]) for k in sets[0]})

        return function, values_at

    @cached_property
    def _inside(self) -> tuple[Function, Callable[[Array], Params]]:
        return self._in_coordinates(np.flatnonzero(~self._coordinates.on_boundary), np.inf)

    @cached_property
    def curvature(self) -> Curvature:  # type: ignore[override]
        """Entries on a boundary are held there."""
        check_count(self.n_free)
        (function, values_at), size = self._inside, int((~self._coordinates.on_boundary).sum())
        return Curvature(Errors.of(function, size), values_at, self.described, tuple(self.params))

    @cached_property
    def quadratic(self) -> bool:  # type: ignore[override]
        if not self._coordinates.size or self._coordinates.on_boundary.any():
            return not self._coordinates.size
        return is_quadratic(self._inside[0], *self.curvature.errors[:2])

    @cached_property
    def surface(self) -> Surface | None:  # type: ignore[override]
        coordinates, boundary = self._coordinates, self._coordinates.on_boundary
        information = np.zeros((coordinates.size,) * 2)
        information[np.ix_(~boundary, ~boundary)] = self.curvature.errors.information
        # Far from the maximum, a stay that never ends would draw its table out without limit.
        most_ages = 4096 + 5 * self._likelihood.binding.longest + self._likelihood.least_ages
        everywhere = self._in_coordinates(np.arange(coordinates.size), most_ages)
        found = Surface(*everywhere, information, coordinates.reach / 3, boundary)
        others = (ModelEstimates(each, self.sample).surface for each in self.rivals[:_MOST_RIVALS])
        found.rivals = [each for each in others if each]
        return found

    def entries(self, name: str, se: Array) -> Entries:
        parameter = self.described[name]
        value = parameter.constraint.reported(np.asarray(self.values[name]))[parameter.free]
        notes = self._notes_on(parameter, value, se)
        if name in self._runaway:
            signs = self._runaway[name][parameter.free]
            value = np.where(signs, np.copysign(np.inf, signs), value)
            notes[signs != 0] = "at infinity: the coefficient runs off"
        value = np.where(notes == _NEVER_ENDS, np.nan, value)
        (low, high) = parameter.constraint.bounds
        if isinstance(parameter.constraint, Covariance):
            diagonal = np.broadcast_to(np.eye(parameter.shape[-1], dtype=bool), parameter.shape)
            return Entries(value, notes, np.where(diagonal[parameter.free], 0.0, -np.inf), high)
        return Entries(value, notes, 1.0 if name == "mean_sojourn" else low, high)

    def _notes_on(self, parameter: Parameter, value: Array, se: Array) -> Array:
        limit = parameter.constraint.at_infinity
        notes = np.full(len(value), "", dtype=object)
        notes[np.isnan(se) | ~np.isfinite(value)] = "not identified"
        notes[se == 0] = "on the boundary"
        notes[np.isinf(value)] = f"at infinity: this law is {limit}" if limit else "at infinity"
        if isinstance(parameter.constraint, Count):
            notes[:] = "a whole number, found by search"
        elif parameter.name not in self.params:
            notes[(se == 0) & (value > 0) & (value != 1)] = "set by a whole number or a boundary"
        if parameter.dims[:1] in (("state",), ("context",)):
            state = np.nonzero(parameter.free)[0]
            component = self.structure.components.get(parameter.name)
            if component == "emission":
                notes[np.isin(state, self.collapsed)] = "collapsed: the likelihood has no maximum"
            elif parameter.name not in ("initial", "limit_distribution"):
                notes[self._never_left[state]] = "not estimable: the state is never left"
            if parameter.name == "mean_sojourn":
                notes[self._endless[state]] = "at infinity: the state is never left"
            elif component == "sojourn":
                notes[self._endless[state]] = _NEVER_ENDS
        return notes

    @cached_property
    def _never_left(self) -> Array:
        """The states (or contexts) of an observed chain after which no move is seen."""
        structure = self.structure
        never = np.zeros(len(structure.states) ** structure.order, bool)
        counted = None if structure.emissions else self._likelihood.binding.stay_counts
        if counted is not None:
            never = ~np.isin(np.arange(len(never)), counted.state[counted.following >= 0])
        return never
