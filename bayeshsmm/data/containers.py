"""Taking apart the containers that hold many sequences: lists, dicts and groupbys."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from bayeshsmm.data.layout import Grouping, Layout
from bayeshsmm.data.symbols import shown

GROUPBY = (DataFrameGroupBy, SeriesGroupBy)


def is_instance(value: Any, module: str, name: str) -> bool:
    """Test for a library's class without importing it: an instance implies the import."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_collection(data: Any) -> Any:
    """Turn iterators and xarray groupbys into lists and dicts, and leave the rest alone."""
    if isinstance(data, np.ndarray | list | tuple | str | bytes | bytearray | Mapping):
        return data
    if is_instance(data, "xarray.core.groupby", "GroupBy"):
        return dict(iter(data))
    if isinstance(data, (*GROUPBY, Set)) or hasattr(data, "__array__"):
        return data
    return list(data) if isinstance(data, Iterable) else data


def split(data: Mapping[Any, Any] | Sequence[Any]) -> tuple[Sequence[Any], pd.Index]:
    """Return the members of a list or dict, and their keys."""
    if isinstance(data, Mapping):
        return list(data.values()), pd.Index(list(data), tupleize_cols=False)
    return data, pd.RangeIndex(len(data))


def layout_of(
    lengths: Iterable[int], keys: pd.Index, indexes: Sequence[pd.Index | None], *, named: bool
) -> Layout:
    """Lay out the members of a list or dict, refusing empty ones."""
    sizes = np.fromiter(lengths, dtype=np.int64, count=len(keys))
    if not sizes.all():
        raise ValueError(f"Sequence {shown(keys[int(np.argmin(sizes))])} is empty. Leave it out.")
    given = tuple(indexes) if any(index is not None for index in indexes) else None
    return Layout(ends=np.cumsum(sizes), keys=keys, given_index=given, named=named)


def ungroup(groups: Any, table: Any) -> tuple[Any, Layout]:
    """Return the rows of `table`, which `groups` groups, in sequence order, and their layout."""
    if not len(table):
        raise ValueError("The grouped table is empty. Pass at least one row.")
    numbers = groups.ngroup().to_numpy(dtype=np.float64, na_value=np.nan)
    if np.isnan(numbers).any():
        raise ValueError(
            f"Row {shown(table.index[int(np.argmax(np.isnan(numbers)))])} belongs to no sequence, "
            "because its group key is missing. Fill the key in, or drop the row."
        )
    sizes = groups.size()
    if isinstance(sizes, pd.DataFrame):  # as_index=False
        sizes = sizes.set_index(list(sizes.columns[:-1])).iloc[:, 0]
    sizes = sizes[sizes > 0]
    order = np.argsort(numbers.astype(np.min_scalar_type(int(numbers.max()))), kind="stable")
    rows = table.take(order)
    layout = Layout(
        ends=np.cumsum(sizes.to_numpy(dtype=np.int64)),
        keys=sizes.index,
        given_index=_without_key_levels(rows.index, sizes),
        named=True,
        grouping=Grouping(table.index, order),
    )
    return rows, layout


def _without_key_levels(index: pd.Index, sizes: pd.Series) -> pd.Index | None:
    """Drop the levels that only repeat the key, as after ``groupby(level=0)``."""
    keys = [sizes.index.get_level_values(level) for level in range(sizes.index.nlevels)]
    repeats_key = [
        level
        for level, name in enumerate(index.names)
        if any(
            key.name == name and index.get_level_values(level).equals(key.repeat(sizes.to_numpy()))
            for key in keys
        )
    ]
    return None if len(repeats_key) == index.nlevels else index.droplevel(repeats_key)
