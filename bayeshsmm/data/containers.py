"""Taking apart the containers that hold many sequences: lists, dicts and groupbys."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, SeriesGroupBy

from bayeshsmm.data.clocks import readings
from bayeshsmm.data.foreign import as_pandas
from bayeshsmm.data.symbols import shown, spelling
from bayeshsmm.data.timeline import Grouping, Timeline

GROUPBY = (DataFrameGroupBy, SeriesGroupBy)
_CALENDAR_UNITS = {"year", "quarter", "month", "week", "day", "hour", "minute", "second"}
_TIME_NAMES = _CALENDAR_UNITS | {"t", "time", "step", "date"}


def as_collection(data: Any, wanted: Sequence[Hashable] | None = None) -> Any:
    """Turn bytes into text, iterators into lists and other libraries' containers into pandas'."""
    if type(data) in (np.ndarray, list, tuple, dict, str, pd.Series, pd.DataFrame):
        return data
    if isinstance(data, bytes | bytearray):
        return data.decode("latin-1")
    data = as_pandas(data, wanted)
    if isinstance(data, (*GROUPBY, Set, Mapping, str)) or hasattr(data, "__array__"):
        return data
    return list(data) if isinstance(data, Iterable) else data


def unstacked(data: Any) -> Any:
    """Return a groupby of a table whose first index levels name sequences; all else as it is."""
    if not (isinstance(data, pd.Series | pd.DataFrame) and data.index.nlevels > 1 and len(data)):
        return data
    index = data.index
    names = [str(name).lower() for name in index.names]
    dated = [next(readings(level), None) is not None for level in index.levels]
    timed = [date or name in _TIME_NAMES for date, name in zip(dated, names, strict=True)]
    if not index.get_level_values(0).has_duplicates or (dated[0] and not any(dated[1:])):
        return data
    if set(names[:2]) <= _CALENDAR_UNITS or (
        timed[0] and index.levels[1].dtype.kind in "OUT" and not timed[1]
    ):
        raise ValueError(
            f"The first index level, {index.names[0]!r}, may tell the time or name sequences. For "
            "one sequence, index the rows by date or drop the index with reset_index(drop=True). "
            "For many, name their level: data.groupby(level=...)."
        )
    count = timed.index(True, 1) if any(timed[1:]) else index.nlevels - 1
    while count > 1 and not index.droplevel(list(range(count, index.nlevels))).has_duplicates:
        count -= 1
    return data.groupby(level=list(range(count)) if count > 1 else 0, sort=False, observed=True)


def split(data: Mapping[Any, Any] | Sequence[Any]) -> tuple[Sequence[Any], pd.Index]:
    """Return the members of a list or dict, and their keys."""
    if isinstance(data, Mapping):
        return list(data.values()), pd.Index(list(data), tupleize_cols=False)
    return data, pd.RangeIndex(len(data))


def timeline_of(
    lengths: Iterable[int], keys: pd.Index, indexes: Sequence[pd.Index | None], *, named: bool
) -> Timeline:
    """Lay out the members of a list or dict, refusing empty ones."""
    sizes = np.fromiter(lengths, dtype=np.int64, count=len(keys))
    if not sizes.all():
        raise ValueError(f"Sequence {shown(keys[int(np.argmin(sizes))])} is empty. Leave it out.")
    given = tuple(indexes) if any(index is not None for index in indexes) else None
    return Timeline(ends=np.cumsum(sizes), keys=keys, given_index=given, named=named)


def ungroup(groups: Any, table: Any) -> tuple[Any, Timeline]:
    """Return the rows of `table`, which `groups` groups, in sequence order, and their timeline."""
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
    _check_keys(sizes.index)
    order = np.argsort(numbers.astype(np.min_scalar_type(int(numbers.max()))), kind="stable")
    rows = table.take(order)
    timeline = Timeline(
        ends=np.cumsum(sizes.to_numpy(dtype=np.int64)),
        keys=sizes.index,
        given_index=_without_key_levels(rows.index, sizes),
        named=True,
        grouping=Grouping(table.index, order),
    )
    return rows, timeline


def _check_keys(keys: pd.Index) -> None:
    seen: dict[Any, Any] = {}
    for key in keys if keys.dtype.kind not in "iufbmM" else ():
        other = seen.setdefault(tuple(map(spelling, key if isinstance(key, tuple) else [key])), key)
        if other != key:
            raise ValueError(
                f"The sequences {shown(other)} and {shown(key)} have the same name but for spaces "
                "or Unicode form. Tidy the column, as str.strip() does, before grouping by it."
            )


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
