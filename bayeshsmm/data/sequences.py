"""Checked data, in the one form that the rest of the library reads."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.symbols import (
    doubtful,
    in_order,
    is_number,
    listed,
    merged_spellings,
    near_miss,
    plain,
    shown,
    spelling,
)
from bayeshsmm.data.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Sequences(Timeline):
    """One or many sequences, concatenated. Made by `read_sequences`.

    Attributes
    ----------
    values : ndarray of float64, shape (T, C)
        Read-only, with NaN where nothing is observed. It may be a view of the user's array.
    labels : tuple
        Per column, None for numbers, or the labels that its values are positions in.
    columns : tuple or None
        The names of the columns, if they have any.
    ends : ndarray of int64, shape (n,)
        The position after the last point of each sequence.
    keys : pandas.Index or None
        The names of the sequences; None for a single one.
    """

    values: NDArray[np.float64]
    labels: tuple[tuple[Any, ...] | None, ...]
    columns: tuple[Hashable, ...] | None
    boolean_columns: frozenset[int] = field(default=frozenset(), repr=False)
    # For each column whose labels were not simply found in it, "categories" or "characters".
    declared: tuple[str | None, ...] = field(default=(), repr=False)
    # The name of a Series, for the axis of a plot.
    title: str | None = field(default=None, repr=False)

    def numbers(self, column: int = 0) -> NDArray[np.float64]:
        """Return a column as numbers with NaN where missing."""
        labels = self.labels[column]
        if labels is None:
            return self.values[:, column]
        numbers = [float(label) if is_number(label) else np.inf for label in labels]
        codes = np.nan_to_num(self.values[:, column], nan=-1).astype(np.intp)
        result = np.array([*numbers, np.nan])[codes]
        unusable = np.flatnonzero(np.isinf(result))
        if unusable.size:
            # Among numbers stored as text, the one that is no number is the one to point at.
            parsed = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce")
            t = int(unusable[np.argmax(parsed.isna().to_numpy()[codes[unusable]])])
            raise ValueError(
                f"Numbers are needed, but the data hold {shown(labels[codes[t]])} at "
                f"{self.locate_value(t, column)}. Convert text with pd.to_numeric and write "
                "missing values as NaN, or use a family for labels, such as Categorical."
            )
        return result

    def symbols(self, column: int = 0) -> tuple[Any, ...]:
        """Return a column's distinct values in order, or its declared categories."""
        labels = self.labels[column]
        if labels is not None:
            return self._checked_labels(labels, column)
        distinct = np.sort(pd.unique(self.values[:, column]))
        convert = bool if column in self.boolean_columns else plain
        return tuple(map(convert, distinct[~np.isnan(distinct)].tolist()))

    def _checked_labels(self, labels: tuple[Any, ...], column: int) -> tuple[Any, ...]:
        declared = self.declared[column] if self.declared else "categories"
        if declared == "characters":
            return labels
        if declared == "categories":
            return merged_spellings(labels)
        if (doubt := doubtful(labels)) is not None:
            t = int(np.argmax(self.values[:, column] == labels.index(doubt[0])))
            raise ValueError(
                f"The label {shown(doubt[0])} at {self.locate_value(t, column)} {doubt[1]}. If it "
                "is a value of its own, declare it in states= or symbols=, or as a category."
            )
        return in_order(merged_spellings(labels))

    def codes(
        self, column: int, symbols: Sequence[Any], *, noun: str = "symbol", remedy: str
    ) -> NDArray[np.float64]:
        """Return the position in `symbols` of each value of a column, NaN where missing.

        Parameters
        ----------
        symbols : sequence
            The values allowed. 1, 1.0 and True are the same symbol.
        noun, remedy : str
            What the error about any other value calls it, and the sentence that ends it.
        """
        positions = {symbol: position for position, symbol in enumerate(symbols)}
        spelt = {spelling(symbol): position for symbol, position in positions.items()}
        if len(spelt) < len(positions) or self.declared[column : column + 1] == ("characters",):
            spelt = {}
        found, distinct = pd.factorize(self.values[:, column])
        table = np.full(len(distinct) + 1, np.nan)  # Missing values are found at -1.
        for number, stored in enumerate(distinct):
            value = self._decoded(stored, column)
            position = positions.get(value, spelt.get(spelling(value)))
            if position is None:
                place = self.locate_value(int(np.argmax(found == number)), column)
                raise ValueError(
                    f"The {noun} {shown(value)} at {place} is not among {listed(symbols)}."
                    f"{near_miss(value, symbols)} {remedy}"
                )
            table[number] = position
        return table[found]

    def locate_value(self, t: int, column: int) -> str:
        """Describe a row as `locate` does, adding the column when there are several."""
        if self.values.shape[1] == 1:
            return self.locate(t)
        name = column if self.columns is None else self.columns[column]
        return f"{self.locate(t)} in column {shown(name)}"

    def _decoded(self, stored: float, column: int) -> Any:
        labels = self.labels[column]
        if labels is not None:
            return labels[int(stored)]
        return bool(stored) if column in self.boolean_columns else plain(stored)
