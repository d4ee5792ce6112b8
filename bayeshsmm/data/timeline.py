"""Where sequences begin and end, and what the user calls them and their rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.symbols import shown


class Grouping(NamedTuple):
    """The index of a table that was grouped, and its row numbers in sequence order."""

    index: pd.Index
    order: NDArray[np.intp]


@dataclass(frozen=True, eq=False, kw_only=True)
class Timeline:
    """The rows of concatenated sequences, without their values."""

    ends: NDArray[np.int64]
    keys: pd.Index | None = None
    # One index for all rows, or one per sequence; None where the user gave none.
    given_index: pd.Index | tuple[pd.Index | None, ...] | None = field(default=None, repr=False)
    # Whether the keys are the user's own, rather than places in a list.
    named: bool = field(default=False, repr=False)
    grouping: Grouping | None = field(default=None, repr=False)

    @property
    def starts(self) -> NDArray[np.int64]:
        """The position of the first point of each sequence."""
        starts = np.zeros_like(self.ends)
        starts[1:] = self.ends[:-1]
        return starts

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of points in each sequence."""
        return self.ends - self.starts

    @cached_property
    def row_labels(self) -> pd.Index:
        """The user's label for each row, or else its position in its sequence."""
        if isinstance(self.given_index, pd.Index):
            return self.given_index
        if self.given_index is not None:
            first, *rest = (
                pd.RangeIndex(length) if index is None else index
                for index, length in zip(self.given_index, self.lengths, strict=True)
            )
            return first.append(rest)
        if self.keys is None:
            return pd.RangeIndex(self.ends[-1])
        return pd.Index(self.positions())

    @cached_property
    def index(self) -> pd.Index:
        """The user's own index, after a level for the sequence if many."""
        rows = self.row_labels
        if self.keys is None:
            return rows
        outer = _as_levels(self.keys)
        if self.given_index is None:  # positions are their own codes
            inner = pd.MultiIndex([np.arange(self.lengths.max())], [rows], verify_integrity=False)
        else:
            inner = _as_levels(rows)
        names = [
            name if name is not None and name not in inner.names else f"sequence{level or ''}"
            for level, name in enumerate(outer.names)
        ]
        return pd.MultiIndex(
            levels=[*outer.levels, *inner.levels],
            codes=[*(np.repeat(codes, self.lengths) for codes in outer.codes), *inner.codes],
            names=[*names, *inner.names],
            verify_integrity=False,
        )

    @cached_property
    def table_order(self) -> NDArray[np.intp] | slice:
        """The rows in the order of the table that was grouped."""
        if self.grouping is None or (np.diff(self.grouping.order) > 0).all():
            return slice(None)
        return np.argsort(self.grouping.order)

    @cached_property
    def table_index(self) -> pd.Index:
        """The index for results, whose rows are in `table_order`."""
        if self.grouping is not None and self.grouping.index.nlevels == self.index.nlevels:
            return self.grouping.index
        return self.index if isinstance(self.table_order, slice) else self.index[self.table_order]

    def positions(self) -> NDArray[np.int64]:
        """Return the position of each row within its own sequence."""
        return np.arange(self.ends[-1]) - np.repeat(self.starts, self.lengths)

    def locate(self, t: int) -> str:
        """Describe row `t` for a message: "position 12 (2012-01-13) of sequence 'a'"."""
        number = int(np.searchsorted(self.ends, t, side="right"))
        position = int(t - self.starts[number])
        place = f"position {position}"
        if self.given_index is not None:
            label = shown(self.row_labels[t])
            if label != str(position):
                place += f" {label}" if label.startswith("(") else f" ({label})"
        return place if self.keys is None else f"{place} of sequence {shown(self.keys[number])}"


def _as_levels(index: pd.Index) -> pd.MultiIndex:
    return index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
