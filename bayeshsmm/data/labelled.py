"""Values of parameters that come with labels: Series, DataFrames, DataArrays and dicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.foreign import is_instance
from bayeshsmm.data.symbols import listed, near_miss, plain, shown

Axis = tuple[Any, ...] | None


@dataclass(frozen=True, eq=False)
class Labelled:
    values: NDArray[np.float64]
    axes: tuple[Axis, ...]
    dims: tuple[Any, ...]
    #: What an entry that is left out of the last axis stands for.
    absent: float = np.nan

    def __post_init__(self) -> None:
        self.values.flags.writeable = False

    def names(self, axis: int) -> Axis:
        """The labels along an axis, unless they only count from 0."""
        labels = self.axes[axis]
        return None if labels is None or set(labels) == set(range(len(labels))) else labels

    def ordered(self, dims: tuple[str, ...]) -> "Labelled":
        """With the axes that bear these names last, and in this order."""
        ranks = [
            max((k for k, dim in enumerate(dims) if f"_{name}".endswith(f"_{dim}")), default=-1)
            for name in self.dims
        ]
        order = np.argsort(ranks, kind="stable") if None not in self.dims else range(len(ranks))
        axes, names = (tuple(each[k] for k in order) for each in (self.axes, self.dims))
        return Labelled(self.values.transpose(tuple(order)), axes, names, self.absent)

    def arranged(self, what: str, coords: Mapping[str, Axis]) -> "Labelled":
        """With its last axes in the order of `coords`, and so no longer labelled."""
        own = self.ordered(tuple(coords))
        values, axes = own.values, list(own.axes)
        for axis, (dim, wanted) in zip(
            range(-1, -values.ndim - 1, -1), list(coords.items())[::-1], strict=False
        ):
            labels, axes[axis] = axes[axis], None
            if labels is None or wanted is None:
                continue
            places = _places(labels, wanted)
            if None not in places:
                values = _spread(values, axis, places, len(wanted), self.absent)
            elif labels != tuple(range(len(labels))):
                stray = labels[places.index(None)]
                raise ValueError(
                    f"{what} is labelled {shown(stray)} along {dim}, which is not among "
                    f"{listed(wanted)}.{near_miss(stray, wanted)} Use those labels, or pass plain "
                    "numbers to go by position."
                )
        return Labelled(values, tuple(axes), own.dims, self.absent)


def _places(labels: tuple[Any, ...], wanted: tuple[Any, ...]) -> list[Any]:
    """A file keeps mixed labels as their text, so that is matched too."""
    place = {str(x): k for k, x in enumerate(wanted)} | {x: k for k, x in enumerate(wanted)}
    return [place.get(label) for label in labels]


def _spread(values: np.ndarray, axis: int, places: list[int], size: int, absent: float) -> Any:
    moved = np.moveaxis(values, axis, 0)
    whole = np.full((size, *moved.shape[1:]), absent if axis == -1 else np.nan)
    whole[places] = moved
    return np.moveaxis(whole, 0, axis)


def read_labelled(what: str, value: Any, absent: float = np.nan) -> Labelled | None:
    """Return None for a value that has no labels."""
    try:
        found = _read(value, absent)
    except (TypeError, ValueError):
        raise ValueError(
            f"{what} must be numbers in rows of equal length, but is {value!r:.80}."
        ) from None
    for labels in found.axes if found else ():
        if labels is not None and len(set(labels)) < len(labels):
            raise ValueError(f"{what} repeats a label: {listed(labels)}. Give each once.")
    return found


def _read(value: Any, absent: float) -> Labelled | None:
    if isinstance(value, Labelled):
        return value
    if isinstance(value, pd.Series) and value.index.nlevels > 1:
        value = value.to_dict()
    if isinstance(value, pd.Series | pd.DataFrame):
        axes = tuple(tuple(map(plain, index)) for index in value.axes)
        numbers = value.to_numpy(np.float64, na_value=np.nan, copy=True)
        return Labelled(numbers, axes, tuple(index.name for index in value.axes), absent)
    if is_instance(value, "xarray", "DataArray"):
        indexes = [value.indexes.get(dim) for dim in value.dims]
        named = tuple(None if index is None else tuple(map(plain, index)) for index in indexes)
        return Labelled(np.array(value, np.float64), named, value.dims, absent)
    if isinstance(value, Mapping):
        rows: dict[Any, Any] = {}
        for key, item in value.items():
            if isinstance(key, tuple):
                rows.setdefault(key[0], {})[key[1:] if len(key) > 2 else key[1]] = item
            else:
                rows[key] = item
        return _stacked(list(rows.values()), tuple(map(plain, rows)), absent)
    if isinstance(value, list | tuple) and value and _read(value[0], absent) is not None:
        return _stacked(list(value), None, absent)
    return None


def _stacked(items: list[Any], labels: Axis, absent: float) -> Labelled:
    """Rows along a new first axis, with the labels that any of them has."""
    rows = [_read(item, absent) for item in items]
    named = [row for row in rows if row is not None]
    inner: list[Axis] = [
        None if None in axes else tuple(dict.fromkeys(x for axis in axes for x in axis or ()))
        for axes in zip(*(row.axes for row in named), strict=True)
    ]
    coords = {f"axis {k}": axis for k, axis in enumerate(inner)}
    values = np.array(
        [
            item if row is None else row.arranged("", coords).values
            for item, row in zip(items, rows, strict=True)
        ],
        np.float64,
    )
    axes = (labels, *(inner or [None] * (values.ndim - 1)))
    return Labelled(values, axes, (None,) * values.ndim, absent)
