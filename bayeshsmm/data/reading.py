"""The rule that says which input is one sequence and which is many."""

import os
import re
from collections.abc import Hashable, Mapping, Sequence, Set
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshsmm.data.columns import Column, encode, join
from bayeshsmm.data.containers import (
    GROUPBY,
    as_collection,
    split,
    timeline_of,
    ungroup,
    unstacked,
)
from bayeshsmm.data.foreign import check_present, is_instance
from bayeshsmm.data.internals import selected_columns
from bayeshsmm.data.sequences import Sequences
from bayeshsmm.data.symbols import listed, shown
from bayeshsmm.data.time_index import check_time_index
from bayeshsmm.data.timeline import Timeline

Names = tuple[Hashable, ...] | None
_FILE_NAME = re.compile(
    r"\.(csv|tsv|txt|fa|fna|faa|fasta|gb|gbk|gbff|embl|gz|xlsx|parquet|npy|nc)$"
)
_NUCLEOTIDES = re.compile("[ACGTUN]+|[acgtun]+|[ACGTNacgtn]{12,}")


class _Table(NamedTuple):
    """The converted columns of one sequence, or of several end to end."""

    columns: list[Column]
    names: Names = None
    rows: pd.Index | None = None
    block: np.ndarray | None = None  # All the columns at once, where that saves a copy.


def read_sequences(
    data: Any, *, vector: bool = False, columns: Sequence[Hashable] | None = None
) -> Sequences:
    """Convert and check data, without modifying them.

    Parameters
    ----------
    data
        An array, Series, DataFrame, xarray object, string or flat list is one sequence, with
        time along the first axis. A list of sequences, a dict or a groupby is many. NaN, None,
        ``pd.NA`` and masked entries are missing values.
    vector : bool
        Whether an observation is a vector. A list of rows is then one sequence.
    columns : sequence of names, optional
        The columns to take from a table, in order. An array must have as many.

    Returns
    -------
    Sequences
    """
    if isinstance(data, Sequences):
        return data
    sequences = convert(data, vector=vector, columns=columns)
    check_time_index(sequences)
    infinite = np.isinf(sequences.values)
    if infinite.any():
        t, column = map(int, np.argwhere(infinite)[0])
        raise ValueError(
            f"The data hold {sequences.values[t, column]} at {sequences.locate_value(t, column)} "
            f"({infinite.sum()} infinite in all). Replace infinite values with NaN to treat "
            "them as missing."
        )
    return sequences


def convert(
    data: Any, *, vector: bool = False, columns: Sequence[Hashable] | None = None
) -> Sequences:
    """Convert data as `read_sequences` does, checking only their shape."""
    wanted = None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)
    data = unstacked(as_collection(data, wanted))
    if wanted is not None:
        # A single column is read as single values, unless it comes as a list of rows.
        vector = len(wanted) > 1 or (vector and _lists_rows_of_one(data))
    if isinstance(data, GROUPBY):
        rows, timeline = ungroup(data, selected_columns(data))
        table = _read_one(rows, vector, wanted)
    elif _holds_many(data, vector):
        table, timeline = _read_many(data, vector, wanted)
    else:
        table = _read_one(data, vector, wanted)
        if isinstance(data, list | tuple) and table.columns[0].labels and not vector:
            _refuse_whole_strings(data, table.columns[0].labels)
        length = len(table.columns[0].values)
        if not length:
            raise _no_data()
        timeline = Timeline(ends=np.array([length], dtype=np.int64), given_index=table.rows)
    return _assemble(table, timeline, _title(rows if isinstance(data, GROUPBY) else data))


def _title(data: Any) -> str | None:
    """The name that a Series has, or that the first two of many share."""
    parts = (
        data.values() if isinstance(data, Mapping) else data if isinstance(data, list) else [data]
    )
    names = {part.name if isinstance(part, pd.Series) else None for part in islice(parts, 2)}
    return name if len(names) == 1 and isinstance(name := names.pop(), str) else None


def _assemble(table: _Table, timeline: Timeline, title: str | None) -> Sequences:
    if table.block is not None:
        values = table.block
    elif len(table.columns) == 1:
        values = table.columns[0].values[:, None]
    else:
        values = np.column_stack([column.values for column in table.columns])
    values = np.ascontiguousarray(values).view()  # A view, so that the user's flags stay.
    values.flags.writeable = False
    return Sequences(
        values,
        tuple([column.labels for column in table.columns]),
        table.names,
        frozenset([number for number, column in enumerate(table.columns) if column.boolean]),
        tuple([column.declared for column in table.columns]),
        title,
        ends=timeline.ends,
        keys=timeline.keys,
        given_index=timeline.given_index,
        named=timeline.named,
        grouping=timeline.grouping,
    )


def _depth(item: Any) -> int:
    """Count the axes of a list's member. A string in a list is a label, so it has none."""
    if isinstance(item, list | tuple):
        return 1 + (_depth(item[0]) if item else 0)
    if isinstance(item, str | bytes) or not hasattr(item, "__len__"):
        return 0
    if is_instance(item, "xarray", "Dataset"):
        return 2
    return len(item.shape) if hasattr(item, "shape") else 1


def _lists_rows_of_one(data: Any) -> bool:
    return isinstance(data, list | tuple) and all(_depth(r) == 1 and len(r) == 1 for r in data)


def _holds_many(data: Any, vector: bool) -> bool:
    if not isinstance(data, list | tuple) or not data:
        return isinstance(data, Mapping)
    # Series in a list are never rows: channels given that way would be read as a few long rows.
    return _depth(data[0]) > vector or isinstance(data[0], pd.Series)


def _read_many(data: Any, vector: bool, wanted: Names) -> tuple[_Table, Timeline]:
    parts, keys = split(data)
    if not parts:
        raise _no_data()
    named = isinstance(data, Mapping)
    joined = _joined(parts, vector)
    if joined is not None:
        indexes = [part.index for part in parts] if type(parts[0]) is pd.Series else ()
        timeline = timeline_of(map(len, parts), keys, indexes, named=named)
        return _read_one(joined, vector, wanted), timeline
    tables: list[_Table] = []
    for number, part in enumerate(parts):
        try:
            if vector and _depth(part) < 2:
                raise ValueError(
                    "Observations are vectors here, but it has a single axis. If the members of "
                    "the list or dict are the columns of one sequence, put them in a DataFrame."
                )
            table = _read_one(as_collection(part, wanted), vector, wanted)
            tables.append(_like(table, tables[0]) if tables else table)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Sequence {shown(keys[number])}: {error}") from None
    lengths = (len(table.columns[0].values) for table in tables)
    timeline = timeline_of(lengths, keys, [table.rows for table in tables], named=named)
    columns = [join(same) for same in zip(*(table.columns for table in tables), strict=True)]
    return _Table(columns, tables[0].names), timeline


def _joined(parts: Sequence[Any], vector: bool) -> Any:
    """Concatenate plain sequences of one kind in a single call; None if they need more care."""
    kinds = set(map(type, parts))
    if kinds == {str} and not vector:
        return "".join(parts)
    if kinds <= {list, tuple} and not vector and parts[0] and not _depth(parts[0][0]):
        return list(chain.from_iterable(parts))
    if kinds == {pd.Series} and not vector:
        return _joined_series(parts)
    if kinds == {np.ndarray} and (
        parts[0].ndim == 2 if vector else parts[0].shape[1:] in ((), (1,))
    ):
        dtype_kinds = {dtype.kind for dtype in {part.dtype for part in parts}}
        if len(dtype_kinds) == 1 or dtype_kinds == {"i", "f"}:
            try:
                return np.concatenate(parts)
            except ValueError:  # The shapes differ; reading one by one says where.
                return None
    return None


def _joined_series(parts: Sequence[pd.Series]) -> Any:
    arrays = [_contents(part) for part in parts]
    first = arrays[0]
    if isinstance(first, np.ndarray):
        return _joined(arrays, vector=False)
    # Equal dtypes are not enough: pandas ignores the order of unordered categories.
    if all(
        isinstance(array, pd.Categorical) and array.categories.equals(first.categories)
        for array in arrays
    ):
        codes = np.concatenate([array.codes for array in arrays])
        return pd.Categorical.from_codes(codes, dtype=first.dtype, validate=False)
    return None


def _like(table: _Table, first: _Table) -> _Table:
    """Put a sequence's columns in the order of the first sequence's."""
    if len(table.columns) != len(first.columns):
        raise ValueError(
            f"It has {len(table.columns)} columns, but the first sequence has "
            f"{len(first.columns)}. Give all sequences the same columns, with NaN if unobserved."
        )
    if table.names is None or first.names is None or len(first.names) == 1:
        return table
    if set(table.names) != set(first.names):
        raise ValueError(
            f"Its columns are {listed(table.names)}, but those of the first sequence are "
            f"{listed(first.names)}. Give all sequences the same columns."
        )
    return table._replace(columns=[table.columns[table.names.index(n)] for n in first.names])


def _read_one(data: Any, vector: bool, wanted: Names) -> _Table:
    if isinstance(data, np.ndarray):
        return _read_array(data, vector, wanted)
    if isinstance(data, os.PathLike) or (isinstance(data, str) and _FILE_NAME.search(data[-9:])):
        raise TypeError(
            f"{shown(str(data))} looks like a file name. Read the file first, with bh.read_fasta, "
            "pd.read_csv or, for GenBank, Bio.SeqIO.read(path, 'genbank'), and pass the result."
        )
    if isinstance(data, str):
        _check_width((len(data),), vector, wanted)
        return _Table([encode(data)], wanted)
    if isinstance(data, list | tuple):
        return _read_array(_list_as_array(data, vector), vector, wanted)
    if isinstance(data, pd.Series):
        _check_width(data.shape, vector, wanted)
        return _Table([encode(_contents(data))], wanted, data.index)
    if isinstance(data, pd.DataFrame):
        return _read_frame(data, vector, wanted)
    if isinstance(data, pd.Index | pd.api.extensions.ExtensionArray):
        return _read_one(pd.Series(data), vector, wanted)._replace(rows=None)
    if hasattr(data, "__array__"):
        return _read_array(np.asarray(data), vector, wanted)
    reason = "has no order" if isinstance(data, Set) else "is not a sequence"
    raise TypeError(
        f"The {type(data).__name__} {shown(data)} {reason}. Pass an array, Series, DataFrame, "
        "string or list for one sequence, and a list, dict or groupby of those for many."
    )


def _contents(series: pd.Series) -> Any:
    return series.values if isinstance(series.dtype, np.dtype) else series.array


def _list_as_array(items: Sequence[Any], vector: bool) -> np.ndarray:
    if vector and items and isinstance(items[0], np.ma.MaskedArray):
        return np.ma.stack(items)
    if vector and items and isinstance(items[0], Mapping):
        raise TypeError("The rows are dicts. Make them a table first: pd.DataFrame(rows).")
    try:
        # NumPy would turn the numbers and NaN of a list that also holds text into text.
        array = np.array(items, dtype=object if items and isinstance(items[0], str) else None)
    except ValueError:
        sizes = [len(item) if _depth(item) else None for item in items]
        odd = next((t for t, size in enumerate(sizes) if size != sizes[0]), 0)
        raise ValueError(
            f"The list is ragged: item 0 is {shown(items[0])} but item {odd} is "
            f"{shown(items[odd])}. One sequence is a list of single values or of equally long "
            "rows (with NaN where a value is missing); many are a list of such sequences."
        ) from None
    return np.array(items, dtype=object) if array.dtype.kind in "SU" else array


def _read_array(array: np.ndarray, vector: bool, wanted: Names) -> _Table:
    if array.dtype.names is not None:
        fields = {name: _unmasked(array[name]) for name in array.dtype.names}
        return _read_frame(pd.DataFrame(fields), vector, wanted)._replace(rows=None)
    if not isinstance(array, np.ma.MaskedArray):
        array = np.asarray(array)  # A column of an np.matrix would keep two axes.
    _check_width(array.shape, vector, wanted)
    if array.ndim == 1:
        return _Table([encode(array)], wanted)
    block = array if type(array) is np.ndarray and array.dtype == np.float64 else None
    return _Table([encode(column) for column in array.T], wanted, block=block)


def _unmasked(array: np.ndarray) -> Any:
    return array.tolist() if isinstance(array, np.ma.MaskedArray) else array


def _read_frame(frame: pd.DataFrame, vector: bool, wanted: Names) -> _Table:
    names = tuple(frame.columns)
    unnamed = names == tuple(range(len(names)))
    if wanted is not None and not (unnamed and not set(wanted) <= set(names)):
        check_present(wanted, names)
    elif not vector and len(names) > 1:
        raise ValueError(
            f"One value per time step is expected, but the table has {len(names)} columns: "
            f"{listed(names)}. Select one, as in data[{shown(names[-1])}]; use groupby for many "
            "sequences in a long table; or use a family for vectors (MvNormal, Independent). If "
            "the table is wide, keep only the observations and pass dict(data.iterrows()) for a "
            "sequence per row, or dict(data.items()) for one per column."
        )
    else:
        _check_width(frame.shape, vector, wanted)
        if unnamed:
            return _Table([encode(_contents(frame[name])) for name in names], wanted, frame.index)
        wanted = names
    columns = []
    for name in wanted:
        if names.count(name) > 1:
            raise ValueError(f"The table has several columns named {shown(name)}. Rename them.")
        try:
            columns.append(encode(_contents(frame[name])))
        except TypeError as error:
            raise TypeError(f"Column {shown(name)}: {error}") from None
    return _Table(columns, wanted, frame.index)


def _check_width(shape: tuple[int, ...], vector: bool, wanted: Names) -> None:
    if not shape:
        raise TypeError("A single value is not a sequence. Put the values in a list or an array.")
    if len(shape) > 2:
        raise ValueError(
            f"The data have shape {shape}, but one sequence has at most two axes, time first. "
            "For a sequence per entry of the first axis, pass list(data)."
        )
    width = shape[1] if len(shape) == 2 else 1
    if not width:
        raise _no_data()
    if width > 1 and not vector:
        raise ValueError(
            f"One value per time step is expected, but the data have shape {shape}. Pass "
            "list(data) for a sequence per row, or list(data.T) for one per column. If each row "
            "is one observation, use a family for vectors (MvNormal, Independent)."
        )
    if wanted is not None and width != len(wanted):
        raise ValueError(
            f"The data have shape {shape}, but {len(wanted)} columns are expected: "
            f"{listed(wanted)}. Put time along the first axis, or pass a DataFrame."
        )


def _refuse_whole_strings(items: Sequence[Any], labels: tuple[Any, ...]) -> None:
    """Stop at a list whose labels look like whole sequences. Codons and words pass."""
    if not all(isinstance(label, str) for label in labels) or max(map(len, labels)) <= 3:
        return
    letters = "".join(labels)
    long_for_alphabet = len(letters) >= 2 * len(set(letters)) * len(labels)
    if all(map(_NUCLEOTIDES.fullmatch, labels)) or (
        len(labels) == len(items) and long_for_alphabet
    ):
        raise ValueError(
            f"The data are a list of {len(items)} strings ({listed(items[:3])}) that look like "
            "whole sequences, but in a list each string is one label. For a sequence per string, "
            "pass dict(enumerate(data)) or [list(s) for s in data]. If they are labels, pass "
            "pd.Series(data)."
        )


def _no_data() -> ValueError:
    return ValueError("The data are empty. Pass at least one sequence with at least one point.")
