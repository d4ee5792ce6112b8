"""Matching the rows of known states and covariates to the rows of the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.symbols import listed, shown
from bayeshsmm.data.timeline import Timeline


def matching_rows(other: Timeline, data: Timeline, name: str) -> NDArray[np.intp] | slice:
    """Return the rows of `other`, the argument called `name`, in the order of the data's rows."""
    ours, theirs = data.grouping, other.grouping
    if ours and theirs and ours.index.nlevels > 1 and ours.index.equals(theirs.index):
        return np.arange(data.ends[-1])[other.table_order][ours.order]  # columns of one table
    if other.keys is None and len(data.ends) > 1:
        return _rows_of_long_table(other, data, name)
    order = _matching_sequences(other, data, name)
    lengths = other.lengths[order]
    if (lengths != data.lengths).any():
        number = int(np.argmax(lengths != data.lengths))
        which = "" if data.keys is None else f" for sequence {shown(data.keys[number])}"
        raise ValueError(
            f"{name} has {lengths[number]} rows{which}, but {data.lengths[number]} are needed. "
            "Give one row per time step."
        )
    rows: NDArray[np.intp] | slice = slice(None)
    if not np.array_equal(order, np.arange(len(other.ends))):
        rows = np.repeat(other.starts[order], lengths) + data.positions()
    has_indexes = other.given_index is not None and data.given_index is not None
    if has_indexes:
        _check_labels(other.row_labels[rows], data, name)
    return rows


def fill_absent(members: Any, data: Timeline) -> Any:
    """Replace each None that stands for a whole sequence with as many missing values."""
    if data.keys is None:
        return members
    if isinstance(members, Mapping):
        lengths = dict(zip(data.keys, data.lengths, strict=True))
        return {
            key: np.full(lengths.get(key, 1), np.nan) if member is None else member
            for key, member in members.items()
        }
    nested = isinstance(members, list | tuple) and len(members) == len(data.ends)
    if nested and all(member is None or hasattr(member, "__len__") for member in members):
        filled = [
            np.full(length, np.nan) if member is None else member
            for member, length in zip(members, data.lengths, strict=True)
        ]
        if len(filled) > 1 or members[0] is None:
            return [list(member) if isinstance(member, str) else member for member in filled]
    return members


def _rows_of_long_table(other: Timeline, data: Timeline, name: str) -> NDArray[np.intp] | slice:
    """Accept one table for many sequences only where its index shows how they match."""
    if data.grouping is not None:
        whole = data.grouping.index
        counted = whole.nlevels > 1 and other.row_labels.equals(pd.RangeIndex(len(whole)))
        if counted or (other.given_index is not None and other.row_labels.equals(whole)):
            return data.grouping.order
    raise ValueError(
        f"{name} is one sequence of {other.ends[-1]} rows, but there are {len(data.ends)} "
        "sequences. Pass a list, dict or groupby with a member for each."
    )


def _matching_sequences(other: Timeline, data: Timeline, name: str) -> NDArray[np.intp]:
    if other.named and other.keys is not None and data.keys is not None:
        order = other.keys.to_flat_index().get_indexer(data.keys.to_flat_index())
        if order.min() >= 0 and (data.named or len(other.ends) == len(data.ends)):
            return order
        if data.named:
            raise ValueError(
                f"{name} has nothing for sequence {listed(data.keys[order < 0])}; its keys are "
                f"{listed(other.keys)}. Use the keys of the data."
            )
    if len(other.ends) != len(data.ends):
        raise ValueError(
            f"{name} has {len(other.ends)} sequences, but there must be {len(data.ends)}. "
            "Give it the shape of the data."
        )
    return np.arange(len(data.ends))


def _check_labels(labels: pd.Index, data: Timeline, name: str) -> None:
    if labels.equals(data.row_labels):
        return
    positions = pd.Index(data.positions())
    own, others = data.row_labels.to_flat_index(), labels.to_flat_index()
    # An index that only counts the rows from 0 says nothing about which rows they are.
    real = np.logical_or.reduceat(_differ(own, positions), data.starts)
    real &= np.logical_or.reduceat(_differ(others, positions), data.starts)
    if not real.any():
        return
    wrong = np.repeat(real, data.lengths) & _differ(own, others)
    if wrong.any():
        t = int(np.argmax(wrong))
        raise ValueError(
            f"The index of {name} differs from the data's: it has {shown(labels[t])} at "
            f"{data.locate(t)}. Align them with reindex or loc, or match rows by position with "
            "reset_index(drop=True)."
        )


def _differ(first: pd.Index, second: pd.Index) -> NDArray[np.bool_]:
    if isinstance(first.dtype, np.dtype) and isinstance(second.dtype, np.dtype):
        return np.asarray(first != second)
    if isinstance(first, pd.DatetimeIndex) or isinstance(second, pd.DatetimeIndex):
        return np.asarray(first != second)
    return first.to_numpy(dtype=object, na_value=None) != second.to_numpy(object, na_value=None)
