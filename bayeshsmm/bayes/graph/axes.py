"""The time steps of a user's variable, and the leading axes of parameters along them."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from pytensor.raise_op import CheckAndRaise

from bayeshsmm.basics import brief
from bayeshsmm.bayes.graph.tensors import Tensor, at_hand, floats, size_along
from bayeshsmm.families import Family


def required(value: Tensor, condition: Tensor, message: str) -> Tensor:
    """`value`, refused now if the data at hand break the condition, and later if new data do."""
    condition = pt.all(condition)
    if at_hand(condition) == np.False_:
        raise ValueError(message)
    return CheckAndRaise(ValueError, message)(value, condition)


def whole_numbers(name: str, value: Any) -> Tensor:
    if isinstance(value, Variable):
        return pt.cast(value, "int64")
    array = np.asarray(value)
    if array.ndim != 1 or array.dtype.kind not in "iuf" or (array != np.floor(array)).any():
        raise ValueError(f"{name} must be a list of whole numbers, but is {value!r:.60}.")
    return pt.as_tensor(array.astype(np.int64))


class Steps(NamedTuple):
    size: Tensor  #: the number of time steps
    ends: Tensor
    lengths: Tensor
    #: Each step's row of the parameters that do not go by time step: its group, or its sequence.
    rows: Tensor | None
    grouped: bool

    @classmethod
    def new(cls, size: Any, lengths: Any, groups: Any) -> "Steps":
        rows = None
        if lengths is None:
            lengths = pt.cast(pt.as_tensor(size), "int64")[None]
        else:
            lengths = whole_numbers("lengths", lengths)
            rows = pt.repeat(pt.arange(lengths.shape[0]), pt.maximum(lengths, 0))
        size = pt.cast(lengths.sum() if size is None else pt.as_tensor(size), "int64")
        lengths = required(
            lengths,
            pt.all(lengths > 0) & pt.eq(lengths.sum(), size),
            "lengths must be 1 or more, and add up to the number of time steps.",
        )
        if groups is not None:
            rows = whole_numbers("groups", groups)
            rows = required(
                rows,
                pt.all(rows >= 0) & pt.eq(rows.shape[0], size),
                "groups must hold a row number, from 0 on, for each time step.",
            )
        return cls(size, lengths.cumsum(), lengths, rows, groups is not None)

    def positions(self, name: str, value: Tensor) -> Tensor:
        """[T] each step's position along a parameter's leading axis."""
        count, every = value.shape[0], pt.arange(self.size)
        now, size = size_along(value, 0), at_hand(self.size)
        rows = None if self.rows is None else at_hand(self.rows.max() + 1)
        if now != size and (rows is None or (now < rows if self.grouped else now != rows)):
            other = (
                ""
                if rows is None
                else f" or each of {rows} {'groups' if self.grouped else 'sequences'}"
            )
            raise ValueError(
                f"{name} has a leading axis of length {now}. It needs an entry for each of the "
                f"{size} time steps{other}, or no such axis."
            )
        by_time = self.rows is None or (now == size and not (self.grouped and rows == size))
        positions = every if by_time else self.rows
        fits = pt.eq(count, self.size) if by_time else pt.lt(pt.max(positions), count)
        return CheckAndRaise(ValueError, f"{name} does not fit the time steps.")(positions, fits)


def with_leading_axis(name: str, value: Any, shape: tuple[int | None, ...]) -> Tensor:
    """A parameter as [1 or more, *shape]. None in `shape` stands for any length."""
    value = floats(value)
    found = tuple(size_along(value, axis) for axis in range(value.ndim))
    pairs = list(zip(found[::-1], shape[::-1], strict=False))
    if (
        value.ndim > len(shape) + 1
        or value.ndim < shape.count(None)
        or any(wanted is not None and size not in (1, wanted) for size, wanted in pairs)
    ):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(
            f"{name} has shape {found}, but must have shape ({expected}), with or without one "
            "more leading axis. The state is the last axis before a family's own."
        )
    own = (1,) * (len(shape) + 1 - value.ndim) + found
    value = pt.specify_shape(
        pt.atleast_Nd(value, n=len(own)), (1 if own[0] == 1 else None, *own[1:])
    )
    full = [size if wanted is None else wanted for size, wanted in zip(own[1:], shape, strict=True)]
    return value if tuple(full) == own[1:] else pt.broadcast_to(value, (value.shape[0], *full))


def varies(value: Tensor) -> bool:
    return value.type.shape[0] != 1


def family_values(family: Family, what: str, laws: tuple[int, ...]) -> dict[str, Tensor]:
    """Each of a family's parameters as [1 or more, *laws, ...]."""
    values = {}
    for local, constraint in family.parameters.items():
        name = f"The {what}'s {local}"
        if local not in family.given and any(local == sd for sd, _ in family.penalties.values()):
            values[local] = floats(np.ones((1, *laws, 1)))  # it belongs to a prior, not to the law
            continue
        if local not in family.given:
            raise ValueError(f"{name} has no value. Give it numbers or a PyMC variable.")
        given = floats(family.given[local])
        numbers = given.data if isinstance(given, Constant) else None
        if numbers is not None and numbers.ndim >= constraint.tied:
            holds = constraint.holds(numbers)
            if len(laws) > 1 and holds.shape[-2:] == laws:  # no stay leads to its own state
                holds = holds | np.eye(laws[0], dtype=bool)
            if not holds.all():
                raise ValueError(f"{name} must {constraint.requirement}, but is {brief(numbers)}.")
        values[local] = with_leading_axis(name, given, (*laws, *[None] * len(constraint.dims)))
    return values
