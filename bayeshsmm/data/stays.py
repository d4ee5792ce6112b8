"""Sequences of states as tables of stays, and back."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.reading import read_sequences
from bayeshsmm.data.sequences import Sequences
from bayeshsmm.data.symbols import listed, shown


def spells(sequence: Any) -> pd.DataFrame:
    """Tabulate the stays of a sequence of states.

    Parameters
    ----------
    sequence
        One sequence, or a list, dict or groupby of them.

    Returns
    -------
    DataFrame
        A row per stay, with its `state`, `start` (a position, from 0) and `length`. A run of
        missing values is a row whose state is missing. Many sequences add a first column,
        `sequence`.

    See Also
    --------
    from_spells, count_stays

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> bh.spells("AABA")
      state  start  length
    0     A      0       2
    1     B      2       1
    2     A      3       1
    """
    data = read_sequences(sequence)
    labels = None if data.labels[0] is None else data.symbols()
    values = data.values[:, 0] if labels is None else data.codes(0, labels, remedy="")
    missing = np.isnan(values)
    begins = np.ones(len(values), dtype=bool)
    begins[1:] = (values[1:] != values[:-1]) & ~(missing[1:] & missing[:-1])
    begins[data.starts] = True
    first = np.flatnonzero(begins)
    owner = np.searchsorted(data.ends, first, side="right")
    table = pd.DataFrame(
        {
            "state": _states(values[first], labels, data),
            "start": first - data.starts[owner],
            "length": np.diff(first, append=len(values)),
        }
    )
    if data.keys is not None:
        table.insert(0, "sequence", data.keys.to_flat_index().take(owner))
    return table


def from_spells(table: pd.DataFrame) -> pd.Series | dict[Any, pd.Series]:
    """Expand a table of stays into sequences; the inverse of `spells`.

    Parameters
    ----------
    table : DataFrame
        The columns `state` and `length`, and optionally `start` and `sequence`. Without `start`
        the stays follow one another. With it, steps that no stay covers are missing.

    Returns
    -------
    Series, or dict of Series
        The state at each step; a dict by sequence if the table has a `sequence` column.

    See Also
    --------
    spells

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> import pandas as pd
    >>> bh.from_spells(pd.DataFrame({"state": ["up", "down"], "length": [2, 1]})).tolist()
    ['up', 'up', 'down']
    """
    table = pd.DataFrame(table)
    if "state" not in table or "length" not in table or table.empty:
        raise ValueError(
            "A table of stays needs at least one row and the columns 'state' and 'length'; this "
            f"one has {len(table)} rows and the columns {listed(table.columns)}."
        )
    lengths = _whole_numbers(table, "length", minimum=1)
    owner, keys = np.zeros(len(table), dtype=np.intp), None
    if "sequence" in table:
        owner, keys = pd.factorize(table["sequence"])
        if owner.min() < 0:
            row = shown(table.index[int(np.argmin(owner))])
            raise ValueError(f"The stay in row {row} has no sequence. Fill it in, or drop it.")
    starts = _whole_numbers(table, "start", minimum=0) if "start" in table else None
    order = np.lexsort((owner,) if starts is None else (starts, owner))
    lengths = lengths[order]
    first = np.diff(owner[order], prepend=-1) != 0
    gaps = np.zeros_like(lengths)
    if starts is not None:
        gaps = starts[order] - np.where(first, 0, np.roll(starts[order] + lengths, 1))
    if gaps.min() < 0:
        row = shown(table.index[order[np.argmax(gaps < 0)]])
        raise ValueError(
            f"The stay in row {row} starts before the previous one ends. Correct its start, or "
            "tell sequences apart with a column named 'sequence'."
        )
    # Each stay follows its gap, and taking row -1 gives a missing value.
    rows = np.column_stack([np.full_like(order, -1), order]).ravel()
    rows = np.repeat(rows, np.column_stack([gaps, lengths]).ravel())
    states = table["state"].array.take(rows, allow_fill=True)
    if keys is None:
        return pd.Series(states, name="state")
    ends = np.cumsum(np.add.reduceat(gaps + lengths, np.flatnonzero(first)))
    bounds = zip(keys.tolist(), [0, *ends[:-1]], ends, strict=True)
    return {key: pd.Series(states[start:end], name="state") for key, start, end in bounds}


def _states(values: NDArray[np.float64], labels: tuple[Any, ...] | None, data: Sequences) -> Any:
    """Turn stored values back into the user's labels, booleans or integers."""
    if labels is not None:
        categories = pd.Index(labels, tupleize_cols=False)
        return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(np.intp), categories)
    observed = values[~np.isnan(values)]
    complete = len(observed) == len(values)
    if data.boolean_columns:
        return pd.Series(values).astype("bool" if complete else "boolean")
    if (observed == np.round(observed)).all() and (np.abs(observed) < 2**63).all():
        return pd.Series(values).astype("int64" if complete else "Int64")
    return values


def _whole_numbers(table: pd.DataFrame, name: str, minimum: int) -> NDArray[np.int64]:
    column = table[name]
    numbers = np.full(len(column), np.nan)
    if column.dtype.kind not in "mM":
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    good = np.isfinite(numbers) & (numbers >= minimum) & (numbers == np.round(numbers))
    if not good.all():
        row = int(np.argmin(good))
        raise ValueError(
            f"The {name} in row {shown(table.index[row])} is {shown(column.iloc[row])}. Give it "
            f"as a whole number of time steps, at least {minimum}."
        )
    return numbers.astype(np.int64)
