"""Formulas, and the coding that turns covariates into a design matrix."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.covariates import as_table, check_complete, select_variables
from bayeshsmm.data.expressions import Expression, Lag, Learned
from bayeshsmm.data.factors import as_factor, evaluated
from bayeshsmm.data.parsing import parsed
from bayeshsmm.data.penalised import Block
from bayeshsmm.data.symbols import listed, plain
from bayeshsmm.data.timeline import Timeline

INTERCEPT = "Intercept"
# A term this close to the span of those before it, relative to its size, is collinear.
_COLLINEARITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Design:
    """A formula and, once coded, what it learned from the covariates it was fitted to.

    Parameters
    ----------
    formula : str
        The right-hand side of a Wilkinson formula, such as ``"~ C(site) + bs(day, df=4)"``.
        Only a fixed list of functions may be called, and names are only ever columns.

    Attributes
    ----------
    variables : tuple of str
        The columns that the formula needs.
    terms : tuple of str or None
        The columns of the design matrix, "Intercept" first if there is one; None until `coded`.
    """

    formula: str
    variables: tuple[str, ...] = field(init=False, repr=False)
    terms: tuple[str, ...] | None = field(init=False, default=None, repr=False)
    # JSON text: it cannot be changed, and a design in memory is exactly what a file would hold.
    _coding: str | None = field(init=False, default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise TypeError(f"A formula is a string such as '~ x', not {self.formula!r}.")
        parts = parsed(self.formula)
        names = [name for each in self._pieces for name in each.variables]
        names += [name for term in parts.randoms for name in term.columns]
        object.__setattr__(self, "variables", tuple(dict.fromkeys(names)))

    @property
    def lags(self) -> tuple[Lag, ...]:
        """The earlier observations that it needs, each as a column of its own."""
        return tuple(dict.fromkeys(lag for each in self._pieces for lag in each.lags))

    @property
    def _pieces(self) -> list["Expression | Design"]:
        return [*parsed(self.formula).expressions, *self._effects]

    @property
    def _effects(self) -> list["Design"]:
        """What varies under each random term."""
        if self._coding is None:
            return [Design(term.effects) for term in parsed(self.formula).randoms]
        return [Design.from_dict(each["effects"]) for each in self.coding.get("randoms", ())]

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The penalised coefficients: those of each smooth, and then of each random effect."""
        parts, coding = parsed(self.formula), self.coding
        found = [
            b
            for term, own in zip(parts.smooths, coding.get("smooths", ()), strict=True)
            for b in term.blocks(own)
        ]
        for term, design, own in zip(
            parts.randoms, self._effects, coding.get("randoms", ()), strict=True
        ):
            names = ["1" if name == INTERCEPT else name for name in design.terms or ()]
            found += [
                Block(f"{name}|{term.factor}", tuple(own["levels"]), 0, term.factor)
                for name in names
            ]
        return tuple(found)

    def unpenalised(self) -> "Design":
        """The coded design without its smooths and random effects."""
        coding = {k: v for k, v in self.coding.items() if k not in ("smooths", "randoms")}
        return Design(parsed(self.formula).unpenalised)._with_coding(self.terms or (), coding)

    def for_levels_of(self, table: pd.DataFrame) -> "Design":
        """The coded design with the table's individuals, if any of them is new."""
        randoms = list(self.coding.get("randoms", ()))
        for k, term in enumerate(parsed(self.formula).randoms):
            if term.positions(table, randoms[k]["levels"]).min() < 0:
                randoms[k] = randoms[k] | {"levels": term.levels(table)}
        same = randoms == self.coding.get("randoms", [])
        return (
            self
            if same
            else self._with_coding(self.terms or (), self.coding | {"randoms": randoms})
        )

    @cached_property
    def coding(self) -> dict[str, Any]:
        """What was learned from the first table."""
        if self._coding is None:
            raise ValueError(f"The formula {self.formula!r} is not coded. Call coded(table) first.")
        return json.loads(self._coding)

    @property
    def learned(self) -> Learned:
        return _from_json(self.coding["learned"])

    @property
    def constant(self) -> NDArray[np.float64]:
        """The coefficients that come nearest to giving 1 at every row."""
        terms = self.terms or ()
        return np.array(self.coding.get("constant") or [t == INTERCEPT for t in terms], float)

    def coded(self, table: pd.DataFrame, *, made_up: bool = False) -> "Design":
        """Return the design with levels, knots and centring learned from `table`.

        A design that is already coded is returned as it is. Collinear terms are refused, unless
        the table's lags are `made_up`.
        """
        if self.terms is not None:
            return self
        learned: Learned = {}
        levels: dict[str, list[Any]] = {}
        parts, whole = parsed(self.formula), table
        table = self._selected(table)[self._has_lags(table)]
        if self.lags and not len(table):
            raise ValueError(
                f"No observation has all the earlier ones that {self.formula!r} needs. Use "
                "shorter lags, or longer sequences."
            )
        terms, matrix = self._build(table, learned, levels, learning=True)
        coding: dict[str, Any] = {"levels": levels, "means": matrix.mean(0).tolist()}
        if parts.smooths:
            coding["smooths"] = [term.coded(table, learned) for term in parts.smooths]
        if parts.randoms:
            effects = [each.coded(whole, made_up=made_up).to_dict() for each in self._effects]
            pairs = zip(effects, parts.randoms, strict=True)
            coding["randoms"] = [{"effects": x, "levels": term.levels(whole)} for x, term in pairs]
        coding["learned"] = _to_json(learned)
        if not made_up:
            coding["before"] = {lag.name: plain(table[lag.name].iloc[0]) for lag in self.lags}
        if INTERCEPT not in terms:
            coding["constant"] = np.linalg.lstsq(matrix, np.ones(len(matrix)))[0].round(12).tolist()
        design = self._with_coding(terms, coding)
        if not made_up:
            design._check_terms(matrix, table)
        return design

    def _check_terms(self, matrix: NDArray[np.float64], table: pd.DataFrame) -> None:
        labels = [block.label for block in self.blocks]
        columns = [matrix]
        names = list(self.terms or ())
        for label in (label for label in labels if labels.count(label) > 1):
            raise ValueError(
                f"{self.formula!r} has {label} twice. Write a second effect as (0 + x | id)."
            )
        for block, own in zip(self.blocks, self._smooth_columns(table), strict=False):
            columns.append(own[:, : block.free])
            names += [f"the straight part of {block.label}"] * block.free
        _refuse_collinear(np.hstack(columns), tuple(names), self.formula)

    def _smooth_columns(self, table: pd.DataFrame) -> list[NDArray[np.float64]]:
        pairs = zip(parsed(self.formula).smooths, self.coding.get("smooths", ()), strict=True)
        table = table.reset_index(drop=True).infer_objects()
        with np.errstate(all="ignore"):
            return [x for term, coding in pairs for x in term.columns(table, coding, self.learned)]

    def penalised_matrix(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """The columns of the `blocks`. Without its factor, an effect is that of a typical level."""
        found = np.zeros((len(table), sum(block.width for block in self.blocks)))
        if not self.blocks or not (whole := self._has_lags(table)).any():
            return found
        table = as_table(table)[whole]
        columns = self._smooth_columns(self._selected(table))
        randoms = zip(
            parsed(self.formula).randoms, self._effects, self.coding.get("randoms", ()), strict=True
        )
        for term, design, coding in randoms:
            if not set(term.columns) <= set(table.columns):
                columns += [np.zeros((len(table), 2 * len(design.terms or ())))]
                continue
            if (positions := term.positions(table, coding["levels"])).min() < 0:
                raise term.refusal(table, coding["levels"])
            columns += [np.column_stack([positions, x]) for x in design.matrix(table).T]
        found[whole] = np.hstack(columns)
        return found

    def matrix(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """Return the design matrix of `table`, rows by terms, coded as the first table was.

        A row whose lags are missing has the terms' means.
        """
        levels, table = self.coding["levels"], self._selected(table)
        if (whole := self._has_lags(table)).all():
            terms, matrix = self._build(table, self.learned, levels, learning=False)
        else:
            terms, matrix = self.terms or (), np.tile(self.coding["means"], (len(table), 1))
            if whole.any():
                matrix[whole] = self.matrix(table[whole])
        if terms != self.terms:
            raise ValueError(
                f"The formula {self.formula!r} gives the terms {listed(terms)}, but was saved "
                f"with {listed(self.terms or ())}. Fit the model again."
            )
        return matrix

    def _selected(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns for all but the random effects, and for every lag."""
        names = [name for each in parsed(self.formula).expressions for name in each.variables]
        return select_variables(table, [*dict.fromkeys(names), *(lag.name for lag in self.lags)])

    def _has_lags(self, table: pd.DataFrame) -> NDArray[np.bool_]:
        found = np.ones(len(table), bool)
        for lag in self.lags:
            found &= select_variables(table, [lag.name])[lag.name].notna().to_numpy()
        return found

    def to_dict(self) -> dict[str, Any]:
        """Return the formula and its coding as plain JSON values."""
        return {
            "formula": self.formula,
            "terms": None if self.terms is None else list(self.terms),
            "coding": None if self._coding is None else json.loads(self._coding),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Design":
        """Rebuild a design from `to_dict`. Nothing in `saved` is run as code."""
        match saved:
            case {"formula": formula, "terms": None}:
                return cls(formula)
            case {"formula": formula, "terms": [*terms], "coding": {"learned": _, "levels": {}}}:
                return cls(formula)._with_coding(tuple(terms), saved["coding"])
        raise ValueError("A saved formula needs the formula, terms and coding that to_dict gives.")

    def _with_coding(self, terms: tuple[str, ...], coding: dict[str, Any]) -> "Design":
        design = Design(self.formula)
        object.__setattr__(design, "terms", terms)
        object.__setattr__(design, "_coding", json.dumps(coding, sort_keys=True))
        return design

    def _build(
        self, table: pd.DataFrame, learned: Learned, levels: dict[str, list[Any]], *, learning: bool
    ) -> tuple[tuple[str, ...], NDArray[np.float64]]:
        if not len(table.columns):
            return self.multiplied_out({}, len(table))
        if not len(table):
            raise ValueError("The covariates have no rows. Give one row per time step.")
        timeline = Timeline(ends=np.array([len(table)]), given_index=table.index)
        check_complete(table, timeline)
        table = table.reset_index(drop=True).infer_objects()
        with np.errstate(all="ignore"):  # Whatever is not finite is reported below.
            factors = {
                name: as_factor(name, evaluated(name, expression, table, learned), levels, learning)
                for name, expression in parsed(self.formula).factors.items()
            }
            terms, matrix = self.multiplied_out(factors, len(table))
        if not np.isfinite(matrix).all():
            t, term = np.argwhere(~np.isfinite(matrix))[0]
            raise ValueError(
                f"The term {terms[term]!r} is {matrix[t, term]} at {timeline.locate(t)}. Change "
                "the formula or the covariates so that every term is finite."
            )
        return terms, matrix

    def multiplied_out(
        self, factors: dict[str, Any], rows: int
    ) -> tuple[tuple[str, ...], NDArray[np.float64]]:
        """The terms and their matrix, from the values of the factors."""
        if not factors:
            return (INTERCEPT,), np.ones((rows, 1))
        try:
            # With no columns of its own, the table cannot shadow a factor.
            result = parsed(self.formula).formula.get_model_matrix(
                pd.DataFrame(index=range(rows)), context=factors, output="numpy", na_action="ignore"
            )
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(
                f"Cannot code the formula {self.formula!r}: {str(error).rstrip('.')}. Check "
                "its contrasts, and that each term gives a value per row."
            ) from None
        return tuple(result.model_spec.column_names), np.ascontiguousarray(result, np.float64)


def _refuse_collinear(matrix: NDArray[np.float64], terms: tuple[str, ...], formula: str) -> None:
    if len(matrix) < len(terms):
        raise ValueError(
            f"The formula {formula!r} has {len(terms)} terms for {len(matrix)} rows, so they are "
            "collinear. Use fewer terms."
        )
    sizes = np.linalg.norm(matrix, axis=0)
    triangle = np.linalg.qr(matrix / np.where(sizes > 0, sizes, 1), mode="r")
    dependent = np.flatnonzero(np.abs(np.diag(triangle)) < _COLLINEARITY_TOLERANCE)
    if dependent.size:
        last = dependent[0]
        weights = np.linalg.solve(triangle[:last, :last], triangle[:last, last])
        partners = listed(terms[number] for number in np.flatnonzero(np.abs(weights) > 1e-6))
        fault = f"is a combination of {partners}" if partners else "is always zero"
        raise ValueError(
            f"The terms of {formula!r} are collinear: {terms[last]!r} {fault}, so its effect "
            "cannot be estimated. Remove a term."
        )


def _to_json(value: Any) -> Any:
    """Encode what transforms learn, keeping arrays and integer keys recognisable."""
    if isinstance(value, dict):
        return {"items": [[_to_json(key), _to_json(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _from_json(value: Any) -> Any:
    match value:
        case {"items": items}:
            return {key: _from_json(item) for key, item in items}
        case {"array": numbers}:
            return np.array(numbers, dtype=np.float64)
        case list():
            return [_from_json(item) for item in value]
    return value
