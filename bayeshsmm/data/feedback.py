"""Rows of a design matrix whose lags become known only as a simulation goes along.

A term is a product of factors. All but those with lags are multiplied out beforehand, once for each
combination of the levels of lagged labels, so that a step costs a few array operations.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array
from bayeshsmm.data.expressions import Categories
from bayeshsmm.data.factors import as_factor, evaluated
from bayeshsmm.data.formula import Design
from bayeshsmm.data.parsing import parsed
from bayeshsmm.data.symbols import listed


class Feedback:
    def __init__(self, design: Design, table: pd.DataFrame, before: Mapping[str, Any]) -> None:
        """`before` has any value for each lag."""
        self._learned, levels = design.learned, design.coding["levels"]
        self._expressions = expressions = parsed(design.formula).factors
        lagged = [name for name, expression in expressions.items() if expression.lags]
        self._levels = {name: pd.Index(levels[name]) for name in lagged if name in levels}
        used = {column for name in lagged for column in expressions[name].variables}
        self._columns = {column: table[column].to_numpy() for column in used}
        sizes = list(map(len, self._levels.values()))
        combination, row = np.divmod(np.arange(math.prod(sizes) * len(table)), len(table))
        tiled = table.iloc[row].reset_index(drop=True).infer_objects().assign(**before)
        values = {k: evaluated(k, each, tiled, self._learned) for k, each in expressions.items()}
        chosen = np.unravel_index(combination, sizes) if sizes else ()
        for (name, labels), codes in zip(self._levels.items(), chosen, strict=True):
            contrasts = getattr(values[name], "contrasts", None)
            values[name] = Categories(pd.Series(labels[codes]), contrasts)
        factors = {name: as_factor(name, value, levels, False) for name, value in values.items()}
        numeric = [name for name in lagged if name not in levels]
        factors |= {name: _numbered(factors[name], 0) for name in numeric}
        base = design.multiplied_out(factors, len(row))[1]
        largest = np.abs(base).argmax(0), np.arange(base.shape[1])
        #: For each term, 1 + the factor's column that it holds; 0 if it holds none.
        self._picks = {}
        for name in numeric:
            marked = design.multiplied_out(factors | {name: _numbered(factors[name], 1)}, len(row))
            ratio = np.nan_to_num(marked[1][largest] / base[largest], nan=1.0)
            self._picks[name] = ratio.round().astype(int) - 1
        self._base = base.reshape(*sizes, len(table), -1)
        self._design, self._table, self._penalised = design, table, None
        if not any("lag(" in block.label for block in design.blocks):
            self._penalised = design.penalised_matrix(table.assign(**before))

    def __call__(self, steps: Array, lags: Mapping[str, Array]) -> Array:
        """The rows at these steps of the table, with the penalised columns last."""
        frame = {name: column[steps] for name, column in self._columns.items()} | dict(lags)
        rows = self._base[(*(self._codes(name, frame) for name in self._levels), steps)]
        for name, picks in self._picks.items():
            columns = _columns_of(evaluated(name, self._expressions[name], frame, self._learned))
            for column, values in enumerate(columns, 1):
                np.multiply(rows, values[:, None], out=rows, where=picks == column)
        if self._penalised is None:
            return np.hstack(
                [rows, self._design.penalised_matrix(self._table.iloc[steps].assign(**lags))]
            )
        return np.hstack([rows, self._penalised[steps]]) if self._penalised.size else rows

    def _codes(self, name: str, frame: Mapping[str, Array]) -> Array:
        value = evaluated(name, self._expressions[name], frame, self._learned)
        labels = value.data if isinstance(value, Categories) else value
        codes = self._levels[name].get_indexer(labels)
        if codes.min() < 0:
            raise ValueError(
                f"The simulation drew {labels[codes.argmin()]!r}, but {name!r} has coefficients "
                f"only for {listed(self._levels[name])}. Use the lag as a number."
            )
        return codes


def _columns_of(value: Any) -> Any:
    if isinstance(value, Mapping):
        return [np.asarray(column) for column in value.values()]
    return np.asarray(value).T if np.ndim(value) == 2 else [np.asarray(value)]


def _numbered(factor: Any, step: int) -> Any:
    """A factor of the same form whose k-th column, from 1 on, holds 1 + k * `step`."""
    from formulaic.materializers.types import FactorValues

    found = [np.full(len(x), 1.0 + k * step) for k, x in enumerate(_columns_of(factor), 1)]
    if isinstance(factor, Mapping):
        values: Any = dict(zip(factor, found, strict=True))
    else:
        values = np.column_stack(found) if np.ndim(factor) == 2 else found[0]
    metadata = getattr(factor, "__formulaic_metadata__", None)
    return values if metadata is None else FactorValues(values, metadata=metadata)
