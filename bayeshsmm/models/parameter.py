"""One named array of a model: its axes, its constraint and which entries are estimated."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Labels, Params, brief, frozen, xr
from bayeshsmm.data.symbols import label_index, listed
from bayeshsmm.families import Angle, Constraint, Covariance, Simplex
from bayeshsmm.families.emission.compound import COMPONENT
from bayeshsmm.families.family import as_values, labels_of
from bayeshsmm.families.namespace import is_symbolic

#: The axes that run over states, and so move when states are relabelled.
STATE_DIMS = ("state", "next_state")
_NEARLY_ZERO = 1e-4


def coefficients_of(name: str) -> str:
    """The name of what replaces a parameter under a formula."""
    return f"{name}_coef"


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    constraint: Constraint
    coords: dict[str, Labels]  #: the labels along each axis, in order
    #: False for structural zeros (which hold 0) and for entries that play no part (NaN).
    active: Array
    fixed: Array
    #: For the coefficients of a formula, the parameter that they model.
    base: "Parameter | None" = None
    #: The values of the fixed entries, where the structure gives them; NaN elsewhere.
    held: Array | None = None
    #: If states share entries, the flat position of the one whose value each entry has.
    leader: Array | None = None

    def __post_init__(self) -> None:
        self.__dict__.update(active=frozen(self.active), fixed=frozen(self.fixed))

    def __reduce__(self) -> tuple[Any, ...]:
        return Parameter, tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def new(
        cls, name: str, constraint: Constraint, coords: dict[str, Labels], used: Array | bool = True
    ) -> "Parameter":
        """`used` says which laws, along the leading axes, play a part."""
        shape = tuple(map(len, coords.values()))
        used = np.reshape(used, np.shape(used) + (1,) * (len(shape) - np.ndim(used)))
        return cls(name, constraint, coords, np.broadcast_to(used, shape), np.zeros(shape, bool))

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.coords)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.active.shape

    @cached_property
    def free(self) -> Array:
        """The entries that can vary. The only open entry of a row that sums to 1 cannot."""
        free = np.asarray(self.active & ~self.fixed)
        if isinstance(self.constraint, Simplex):
            free = free & (free.sum(-1, keepdims=True) > 1)
        return frozen(free)

    @cached_property
    def distinct(self) -> Array:
        """The free entries, with one of those that are shared."""
        if self.leader is None:
            return self.free
        return self.free & (self.leader == np.arange(self.leader.size).reshape(self.shape))

    def spread(self, value: Array) -> Array:
        """An array or tensor in which each shared entry has its leader's value."""
        return value if self.leader is None else value.ravel()[self.leader]

    def pooled(self, value: Array) -> Array:
        """Each entry's sum over the states that share it."""
        if self.leader is None:
            return value
        flat = np.where(self.active, value, 0.0).ravel()
        return np.bincount(self.leader.ravel(), flat)[self.leader]

    @property
    def n_free(self) -> int:
        """The number of parameters that this counts for in AIC and BIC."""
        free = self.distinct
        if isinstance(self.constraint, Simplex):
            return int(free.sum() - free.any(-1).sum())
        return int((np.tril(free) if isinstance(self.constraint, Covariance) else free).sum())

    def label(self, index: tuple[int, ...]) -> str:
        """The name of an entry, or of a row, as ArviZ writes it: ``transition[dry, wet]``."""
        return f"{self.name}[{self.entry(index)}]" if index else self.name

    def entry(self, index: tuple[int, ...]) -> str:
        return ", ".join(str(axis[k]) for axis, k in zip(self.coords.values(), index, strict=False))

    @property
    def free_labels(self) -> list[str]:
        return [self.label(index) for index in map(tuple, np.argwhere(self.free))]

    @property
    def circular(self) -> bool:
        return isinstance(self.constraint, Angle)

    def index_of(self, text: str) -> tuple[int, ...]:
        """The inverse of `label`. Positions may stand for labels that are not numbers."""
        by_position = {
            dim: tuple(range(len(labels)))
            if all(isinstance(x, str) and not x.isdigit() for x in labels)
            else labels
            for dim, labels in self.coords.items()
        }
        for named in (self, replace(self, coords=by_position)):
            for depth in range(len(self.shape) + 1):
                for index in np.ndindex(self.shape[:depth]):
                    if named.label(index).replace(", ", ",") == text.replace(", ", ","):
                        return index
        axes = "; ".join(f"{dim}: {listed(labels)}" for dim, labels in self.coords.items())
        raise ValueError(
            f"{text!r} is not an entry of {self.name}. Name one by its labels ({axes}), as in "
            f"{self.label((0,) * len(self.shape))!r}."
        )

    def shaped(self, value: Any) -> Array:
        """A user's value in the full shape. One law's value stands for all."""
        if is_symbolic(value):
            raise TypeError(
                f"{self.name} is a PyMC variable, but this model takes numbers. Pass a prior with "
                "priors=, or use bh.HiddenSemiMarkov in your own pm.Model."
            )
        if labelled := labels_of(self.name, value, self.constraint):
            value = labelled.arranged(self.name, self.coords).values
        value = self.constraint.held(as_values(self.name, value))
        own = len(self.constraint.dims)
        least = own - (self.constraint.dims[:1] == (COMPONENT,) and own > self.constraint.tied)
        if value.shape not in (
            self.shape,
            *(self.shape[len(self.shape) - k :] for k in (own, least)),
        ):
            axes = " by ".join(self.dims) or "a single number"
            raise ValueError(
                f"{self.name} must have shape {self.shape} ({axes}), but has shape {value.shape}."
            )
        return np.broadcast_to(value, self.shape)

    def checked(self, value: Any) -> Array:
        """A user's value, refused unless it meets the constraint and the structure."""
        value, tied = self.shaped(value), self.constraint.tied
        axes = tuple(range(-tied, 0))
        used = self.active.any(axes)
        if isinstance(self.constraint, Simplex):
            stray = ~self.active & (used[..., None] | (self.name == "transition")) & (value != 0)
            for index in map(tuple, np.argwhere(stray)):
                raise ValueError(
                    f"{self.label(index)} is a structural zero of this model, but is given as "
                    f"{value[index]:g}. Set it to 0, or build a new model."
                )
        for index in map(tuple, np.argwhere(used & ~self.constraint.holds(value))):
            total = f", which sums to {value[index].sum():.8g}" if tied == 1 else ""
            remedy = " Divide it by its sum." if tied == 1 and (value[index] >= 0).all() else ""
            remedy = " Give a value for every label." if np.isnan(value[index]).all() else remedy
            raise ValueError(
                f"{self.label(index)} must {self.constraint.requirement}, but is "
                f"{brief(np.asarray(value[index]))}{total}.{remedy}"
            )
        if isinstance(self.constraint, Simplex):
            value = value / np.where(used, value.sum(-1), 1.0)[..., None]
        leading = self.spread(value)
        for index in map(tuple, np.argwhere(self.active & ~np.isclose(value, leading, 1e-9, 0))):
            raise ValueError(
                f"{self.label(index)} is shared by all states, but is given as {value[index]:g} "
                f"here and as {leading[index]:g} in another. Give one value, or none."
            )
        return self.blanked(leading)

    def blanked(self, value: Array) -> Array:
        """`value` with the entries that are not active set to 0, or to NaN in an unused law."""
        if self.active.all():
            return value
        used = self.active.any(tuple(range(-self.constraint.tied, 0)), keepdims=True)
        zero = self.base is not None or self.name == "transition"
        return np.where(self.active, value, np.where(used | zero, 0.0, np.nan))

    @np.errstate(all="ignore")
    def updated(self, current: Array, proposed: Array) -> Array:
        """`current` with its free entries from `proposed`, where that is a valid value.

        For a simplex, `proposed` may be counts.
        """
        if isinstance(self.constraint, Simplex):
            counts = np.where(self.free, np.maximum(proposed, 0.0), 0.0)
            room = 1 - np.where(self.fixed, current, 0.0).sum(-1, keepdims=True)
            proposed = counts * (room / counts.sum(-1, keepdims=True))
            return np.where(self.free & np.isfinite(proposed), proposed, current)
        valid = self.constraint.holds(proposed)[(..., *[None] * self.constraint.tied)]
        return np.where(self.free & valid, proposed, current)

    def inside(self, value: Array) -> Array:
        """`value` with any free probability or rate moved off 0 and 1, where it would stick."""
        low, high = self.constraint.bounds
        if low != 0 or not (self.free & ((value == low) | (value == high))).any():
            return value
        if isinstance(self.constraint, Simplex):
            return self.updated(value, np.maximum(value, _NEARLY_ZERO))
        ends = [value == low, value == high]
        return self.updated(value, np.select(ends, [_NEARLY_ZERO, 1 - _NEARLY_ZERO], value))

    def default(self) -> Array:
        """A valid value: the origin of the link scale, or equal probabilities."""
        if not isinstance(self.constraint, Simplex):
            return self.holding(self.constraint.default(self.shape))
        return self.holding(self.active / np.maximum(self.active.sum(-1, keepdims=True), 1))

    @np.errstate(all="ignore")
    def holding(self, value: Array) -> Array:
        """`value` with the entries that are `held`, and the rest of their rows in proportion."""
        if self.held is None:
            return self.blanked(value)
        unknown = np.isnan(self.held)
        if isinstance(self.constraint, Simplex):
            room = 1 - np.nansum(self.held, -1, keepdims=True)
            value = np.nan_to_num(value * room / (value * unknown).sum(-1, keepdims=True))
        return self.blanked(np.where(unknown, value, self.held))


def labelled(
    parameters: Mapping[str, Parameter], values: Params, leading: pd.Index | None = None
) -> "xr.Dataset":
    """Values as a Dataset; each has a first axis `leading` if that is given."""
    first = {} if leading is None else {leading.name: leading}
    coords = {
        dim: label_index(labels) for k in values for dim, labels in parameters[k].coords.items()
    }
    variables = {
        k: ((*first, *parameters[k].dims), np.array(parameters[k].constraint.reported(v)))
        for k, v in values.items()
    }
    return xr.Dataset(variables, first | coords)


def chosen(
    quantities: Mapping[str, Parameter],
    names: str | Iterable[str] | None,
    unlisted: Collection[str],
) -> dict[str, Parameter]:
    """Those that a user's `var_names` asks for; by default all but the `unlisted`."""
    if names is None:
        return {name: each for name, each in quantities.items() if name not in unlisted}
    names = [names] if isinstance(names, str) else list(names)
    for name in (name for name in names if name not in quantities):
        raise ValueError(f"There is no estimate of {name!r}. Choose from {listed(quantities, 30)}.")
    return {name: quantities[name] for name in names}
