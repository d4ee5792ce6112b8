"""The terms of a formula whose coefficients are shrunk: ``s(x)`` and ``(x | id)``.

A term's coding is what it learned from the first table, as JSON values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array
from bayeshsmm.data.covariates import select_variables
from bayeshsmm.data.expressions import Categories, Expression, Learned, checked_period
from bayeshsmm.data.factors import as_factor, evaluated, json_label, level_codes
from bayeshsmm.data.splines import cardinal_basis, reparametrised
from bayeshsmm.data.symbols import doubtful, in_order, listed, shown, spelling

_MOST_KNOTS = 200


class Block(NamedTuple):
    """Coefficients that share one standard deviation."""

    label: str
    names: tuple[Any, ...]  #: the levels of a factor, or the columns of a spline
    free: int = 0  #: so many of the first have no penalty
    factor: str | None = None

    @property
    def width(self) -> int:
        """Its columns in a matrix. An effect has two: the level, and what it multiplies."""
        return len(self.names) if self.factor is None else 2


@dataclass(frozen=True)
class SmoothTerm:
    x: Expression
    by: Expression | None
    k: int
    period: float | None

    @classmethod
    def of(cls, text: str) -> "SmoothTerm":
        """From ``s(x, k=10, period=None, by=None)``."""
        given = Expression.arguments_of(text, ("x", "k", "period", "by"))
        if "x" not in given or not (given["x"].variables or given["x"].lags):
            raise ValueError(f"{text!r} needs a covariate first, as in s(x, k=10).")
        options = {"k": 10, "period": None}
        for name in options.keys() & given.keys():
            if given[name].variables or given[name].lags:
                raise ValueError(f"The {name} of {text!r} must be a number.")
            options[name] = np.asarray(given[name].evaluate(pd.DataFrame(), {})).item()
        k, period, by = options["k"], options["period"], given.get("by")
        if not isinstance(k, int) or not 3 + (period is not None) <= k <= _MOST_KNOTS:
            raise ValueError(
                f"k is the number of knots, from 4 to {_MOST_KNOTS}, but {text!r} has {k!r}."
            )
        by = by if by and (by.variables or by.lags) else None
        return cls(given["x"], by, k, None if period is None else checked_period(period))

    @property
    def expressions(self) -> list[Expression]:
        return [self.x] if self.by is None else [self.x, self.by]

    def _values(
        self, table: Any, learned: Learned, levels: dict[str, Any], learning: bool
    ) -> tuple[Array, Array]:
        """The covariate, and [smooths, rows] what multiplies each smooth."""
        x = as_factor(self.x.text, evaluated(self.x.text, self.x, table, learned), {}, learning)
        if hasattr(x, "__formulaic_metadata__") or np.ndim(x) != 1 or not np.isfinite(x).all():
            raise ValueError(
                f"s({self.x.text}) needs one finite number at every row. "
                "For a factor, use (1 | ...)."
            )
        if self.by is None:
            return x, np.ones((1, len(x)))
        name, by = self.by.text, evaluated(self.by.text, self.by, table, learned)
        coded = as_factor(name, by, levels, learning)
        if name not in levels:
            return x, coded[None]
        codes = level_codes(name, by.data if isinstance(by, Categories) else by, levels[name])
        return x, 1.0 * (codes == np.arange(len(levels[name]))[:, None])

    def coded(self, table: pd.DataFrame, learned: Learned) -> dict[str, Any]:
        levels: dict[str, Any] = {}
        (x, weights), cyclic = self._values(table, learned, levels, True), self.period is not None
        distinct = np.unique(x % self.period if self.period else x)
        if len(distinct) < 3:
            raise ValueError(
                f"s({self.x.text}) needs three or more distinct values. Use it as a plain term."
            )
        if self.period:
            if np.ptp(x) < self.period / self.k:
                raise ValueError(
                    f"{self.x.text} spans only {np.ptp(x):g} of its period of {self.period:g}. "
                    "Give both in the same units."
                )
            knots = tuple(np.linspace(0, self.period, self.k))
        else:
            knots = tuple(np.quantile(distinct, np.linspace(0, 1, min(self.k, len(distinct)))))
        basis, centred = cardinal_basis(x, knots, cyclic), self.by is None or bool(levels)
        found = [
            reparametrised(basis[w != 0] * w[w != 0, None], knots, cyclic, centred) for w in weights
        ]
        transforms = [transform.tolist() for transform, _ in found]
        return {"knots": knots, "levels": levels, "transforms": transforms, "free": found[0][1]}

    def blocks(self, coding: dict[str, Any]) -> list[Block]:
        labels = [f"s({self.x.text})" + ("" if self.by is None else f":{self.by.text}")]
        for levels in coding["levels"].values():
            labels = [f"{labels[0]}[{level}]" for level in levels]
        count = len(coding["transforms"][0][0])
        return [Block(k, tuple(f"{k}[{j}]" for j in range(count)), coding["free"]) for k in labels]

    def columns(self, table: Any, coding: dict[str, Any], learned: Learned) -> list[Array]:
        x, weights = self._values(table, learned, coding["levels"], False)
        basis = cardinal_basis(x, tuple(coding["knots"]), self.period is not None)
        return [
            w[:, None] * (basis @ each)
            for w, each in zip(weights, coding["transforms"], strict=True)
        ]


@dataclass(frozen=True)
class RandomTerm:
    effects: str  #: the formula of what varies
    columns: tuple[str, ...]  #: those whose combinations are the levels

    @classmethod
    def each_of(cls, effects: str, grouping: str) -> list["RandomTerm"]:
        """``a/b`` stands for ``a`` and ``a:b``."""
        found: list[RandomTerm] = []
        for nested in _pieces(grouping, "/"):
            names = tuple(map(_column_name, _pieces(nested, ":")))
            found.append(cls(effects, (*found[-1].columns, *names) if found else names))
        return found

    @property
    def factor(self) -> str:
        return ":".join(self.columns)

    def _labels(self, table: pd.DataFrame) -> tuple[Array, list[Any]]:
        """Each row's position among the distinct labels, and those."""
        codes, labels = np.zeros(len(table), np.intp), [()]
        for name, column in select_variables(table, self.columns).items():
            own, found = pd.factorize(column)
            if len(own) and own.min() < 0:
                raise ValueError(
                    f"{name!r} is missing at row {table.index[own.argmin()]}. Fill it in."
                )
            codes, pairs = pd.factorize(codes * len(found) + own)
            named = list(map(json_label, found))
            labels = [(*labels[pair // len(found)], named[pair % len(found)]) for pair in pairs]
        return codes, [x[0] if len(x) == 1 else ":".join(map(str, x)) for x in labels]

    def levels(self, table: pd.DataFrame) -> list[Any]:
        labels = self._labels(table)[1]
        declared = all(isinstance(table[name].dtype, pd.CategoricalDtype) for name in self.columns)
        if not declared and (doubt := doubtful(labels)):
            raise ValueError(
                f"The level {shown(doubt[0])} of {self.factor!r} {doubt[1]}. If it is a level of "
                "its own, make the column categorical."
            )
        return list(in_order({level_key(label): label for label in reversed(labels)}.values()))

    def positions(self, table: pd.DataFrame, levels: Sequence[Any]) -> Array:
        """Each row's among the `levels`; -1 if it is new."""
        (codes, labels) = self._labels(table)
        known = {level_key(x): k for k, x in enumerate(levels)}
        return np.array([known.get(level_key(label), -1) for label in labels], np.intp)[codes]

    def refusal(self, table: pd.DataFrame, levels: Sequence[Any]) -> ValueError:
        new = self._labels(table[self.positions(table, levels) < 0])[1]
        return ValueError(
            f"The level {listed(new, 3)} of {self.factor!r} was not fitted, so it has no effect of "
            "its own. Leave the factor out for a typical individual."
        )


def level_key(label: Any) -> str:
    """What the ways of typing one level have in common: 7, 7.0 and "7 " are the same."""
    return str(spelling(label))


def _pieces(text: str, separator: str) -> list[str]:
    return [piece.strip() for piece in split_outside_brackets(text, separator)]


def _column_name(text: str) -> str:
    if text.isidentifier() or (text[:1] == text[-1:] == "`" and text.count("`") == 2):
        return text.strip("`")
    raise ValueError(
        "After '|' comes a column that names the individuals, "
        f"or columns as in a:b or a/b; not {text!r}."
    )


def split_outside_brackets(text: str, separator: str) -> list[str]:
    pieces, depth, quote = [""], 0, ""
    for character in text:
        if quote:
            quote = "" if character == quote else quote
        elif character in "`'\"":
            quote = character
        else:
            depth += (character in "([") - (character in ")]")
        if character == separator and not (depth or quote):
            pieces.append("")
        else:
            pieces[-1] += character
    return pieces
