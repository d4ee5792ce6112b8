"""Tables of covariates, aligned with the data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.data.alignment import matching_rows
from bayeshsmm.data.containers import GROUPBY, split, timeline_of, ungroup, unstacked
from bayeshsmm.data.foreign import as_pandas, is_instance
from bayeshsmm.data.sequences import Sequences
from bayeshsmm.data.symbols import listed, near_miss, shown
from bayeshsmm.data.time_index import check_time_index
from bayeshsmm.data.timeline import Timeline


def read_covariates(
    covariates: Any,
    sequences: Sequences | None,
    variables: Sequence[str],
    lengths: Any = None,
) -> pd.DataFrame:
    """Check covariates against the data, and return the columns needed.

    Parameters
    ----------
    covariates : DataFrame, or a list, dict or groupby of them
        A row per time step. It may be None when no variable is needed.
    sequences : Sequences or None
        The data; None when there are none, as in a simulation.
    variables : sequence of str
        The columns needed.
    lengths : int or sequence of int, optional
        The lengths of the sequences, when `sequences` is None.

    Returns
    -------
    DataFrame
        The rows of all sequences in the data's order, with a RangeIndex.
    """
    variables = list(dict.fromkeys(variables))
    target: Timeline | None = sequences
    if target is None and lengths is not None:
        ends = np.cumsum(np.atleast_1d(lengths), dtype=np.int64)
        target = Timeline(ends=ends, keys=pd.RangeIndex(len(ends)) if len(ends) > 1 else None)
    if covariates is None:
        if variables or target is None:
            raise ValueError(
                f"The formulas need the covariates {listed(variables)}. Pass covariates=, a "
                "DataFrame with a row per time step."
            )
        return pd.DataFrame(index=pd.RangeIndex(target.ends[-1]))
    covariates = as_table(covariates)
    if target is not None and target.keys is not None and not _is_grouped(covariates, target):
        covariates = unstacked(covariates)
    table, timeline = concatenated(covariates, variables)
    rows = slice(None) if target is None else matching_rows(timeline, target, "covariates")
    # Rows matched by position must still be in order; a long table is not one sequence.
    by_position = target is None or _only_counts(target)
    if by_position and (target is None or len(target.ends) == len(timeline.ends)):
        check_time_index(timeline)
    table = table.iloc[rows].reset_index(drop=True)
    in_own_order = by_position and isinstance(rows, slice)
    check_complete(table, timeline if in_own_order or target is None else target)
    return table


def as_table(table: Any) -> Any:
    """Convert another library's table or groups. A Dataset's coordinates are columns too."""
    dataset = is_instance(table, "xarray", "Dataset") and len(table.sizes) == 1
    return table.to_dataframe() if dataset else as_pandas(table)


def select_variables(table: Any, variables: Sequence[str]) -> pd.DataFrame:
    """Return the named columns of a table, or say which are absent."""
    table = as_table(table)
    if isinstance(table, pd.Series) and table.name is not None:
        table = table.to_frame()
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"Covariates must have named columns, but they are a {type(table).__name__}. Pass a "
            "DataFrame, as in pd.DataFrame({'x': values}), or a list, dict or groupby of "
            "DataFrames for many sequences."
        )
    names = list(table.columns)
    for name in variables:
        if name not in names:
            in_index = name in table.index.names
            remedy = "Copy it from the index to a column." if in_index else "Add the column."
            raise ValueError(
                f"The covariates have no column {name!r}; they have {listed(names) or 'none'}."
                f"{near_miss(name, names)} {remedy}"
            )
        if names.count(name) > 1:
            raise ValueError(f"The covariates have several columns named {name!r}. Rename them.")
    return table[list(variables)]


def check_complete(table: pd.DataFrame, timeline: Timeline) -> None:
    """Refuse missing and infinite covariates, naming their place in `timeline`."""
    for name, column in table.items():
        missing = column.isna().to_numpy()
        bad = missing
        if column.dtype.kind == "f":
            bad = ~np.isfinite(column.to_numpy(dtype=np.float64, na_value=np.nan))
        elif column.dtype == object:
            bad = missing | column.isin([np.inf, -np.inf]).to_numpy()
        if bad.any():
            t = int(np.argmax(bad))
            raise ValueError(
                f"The covariate {name!r} is {'missing' if missing[t] else column.iloc[t]} at "
                f"{timeline.locate(t)} ({bad.sum()} such rows in all). Every time step needs "
                "finite covariates, even where the data are missing: fill them in, for example "
                "with interpolate() or ffill()."
            )


def _only_counts(timeline: Timeline) -> bool:
    """Say whether the rows have no labels but their positions."""
    return timeline.given_index is None or timeline.row_labels.equals(
        pd.Index(timeline.positions())
    )


def _is_grouped(table: Any, data: Timeline) -> bool:
    """Say whether the data were made by grouping this table."""
    index = getattr(table, "index", None)
    return data.grouping is not None and data.grouping.index.equals(index)


def concatenated(covariates: Any, variables: Sequence[str]) -> tuple[pd.DataFrame, Timeline]:
    """Return the rows of one table or many, and their timeline."""
    if isinstance(covariates, GROUPBY):
        return ungroup(covariates, select_variables(covariates.obj, variables))
    if not isinstance(covariates, list | tuple | Mapping) or not covariates:
        table = select_variables(covariates, variables)
        if not len(table):
            raise ValueError("The covariates have no rows. Give one row per time step.")
        return table, Timeline(ends=np.array([len(table)], dtype=np.int64), given_index=table.index)
    parts, keys = split(covariates)
    tables = []
    for key, part in zip(keys, parts, strict=True):
        try:
            tables.append(select_variables(part, variables))
        except (TypeError, ValueError) as error:
            raise type(error)(f"Sequence {shown(key)}: {error}") from None
    indexes = [table.index for table in tables]
    timeline = timeline_of(map(len, tables), keys, indexes, named=isinstance(covariates, Mapping))
    return pd.concat(tables, ignore_index=True), timeline
