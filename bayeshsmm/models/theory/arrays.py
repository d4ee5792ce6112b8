"""Labels for results, and the limits on their size."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from bayeshsmm.basics import Array, whole_number, xr
from bayeshsmm.data.symbols import label_index

MOST_STEPS = 10**6
MOST_VALUES = 10**8
MOST_OPERATIONS = 10**11


def named(values: Array, name: str, /, **axes: Sequence[Any]) -> "xr.DataArray":
    """An array with the labels (a tuple or a range) of each axis, in order."""
    # 1 and True are the same key, so their spelling is part of it.
    return xr.DataArray(values, _coordinates(tuple(axes.items()), repr(axes)), list(axes), name)


@lru_cache(maxsize=64)
def _coordinates(axes: tuple[tuple[str, Any], ...], _: Hashable) -> "xr.Coordinates":
    """Indexes cost more to build than most quantities do to compute."""
    return xr.Coordinates(
        {
            dim: pd.Index(labels) if isinstance(labels, range) else label_index(labels)
            for dim, labels in axes
        }
    )


def checked_horizon(horizon: int, values_per_step: int, least: int = 0) -> int:
    """Refuse a horizon that is no whole number, or whose tables are past the limit."""
    horizon = whole_number("horizon", horizon, least)
    if horizon > MOST_STEPS or horizon * values_per_step > MOST_VALUES:
        raise ValueError(
            f"A horizon of {horizon:,} would need tables of {horizon * values_per_step:,} values "
            f"({horizon * values_per_step * 8 / 2**30:.3g} GiB each); the limits are "
            f"{MOST_STEPS:,} steps and {MOST_VALUES:,} values. Shorten the horizon."
        )
    return horizon


def check_work(operations: int, what: str, remedy: str) -> None:
    if operations > MOST_OPERATIONS:
        raise ValueError(
            f"{what} would need about {operations:.1e} operations; the limit is "
            f"{MOST_OPERATIONS:.0e}. {remedy}"
        )
