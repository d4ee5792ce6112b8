"""Formulas, and the coding that turns covariates into a design matrix."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.covariates import check_complete, select_variables
from bayeshsmm.data.expressions import Categories, Expression, Learned, Step
from bayeshsmm.data.reading import convert
from bayeshsmm.data.symbols import doubtful, in_order, listed, merged_spellings, plain, shown
from bayeshsmm.data.timeline import Timeline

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
        The columns of the design matrix, "Intercept" first; None until `coded`.
    """

    formula: str
    variables: tuple[str, ...] = field(init=False, repr=False)
    terms: tuple[str, ...] | None = field(init=False, default=None, repr=False)
    # JSON text: it cannot be changed, and a design in memory is exactly what a file would hold.
    _coding: str | None = field(init=False, default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise TypeError(f"A formula is a string such as '~ x', not {self.formula!r}.")
        object.__setattr__(self, "variables", _parse(self.formula).variables)

    def coded(self, table: pd.DataFrame) -> "Design":
        """Return the design with levels, knots and centring learned from `table`.

        A design that is already coded is returned as it is. Collinear terms are refused.
        """
        if self.terms is not None:
            return self
        learned: Learned = {}
        levels: dict[str, list[Any]] = {}
        terms, matrix = self._build(table, learned, levels, learning=True)
        _refuse_collinear(matrix, terms, self.formula)
        return self._with_coding(terms, {"learned": _to_json(learned), "levels": levels})

    def matrix(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """Return the design matrix of `table`, rows by terms, coded as the first table was."""
        if self._coding is None:
            raise ValueError(f"The formula {self.formula!r} is not coded. Call coded(table) first.")
        coding = json.loads(self._coding)
        learned = _from_json(coding["learned"])
        terms, matrix = self._build(table, learned, coding["levels"], learning=False)
        if terms != self.terms:
            raise ValueError(
                f"The formula {self.formula!r} gives the terms {listed(terms)}, but was saved "
                f"with {listed(self.terms or ())}. Fit the model again."
            )
        return matrix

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
        table = select_variables(table, self.variables)
        if not self.variables:
            return ("Intercept",), np.ones((len(table), 1))
        if not len(table):
            raise ValueError("The covariates have no rows. Give one row per time step.")
        timeline = Timeline(ends=np.array([len(table)]), given_index=table.index)
        check_complete(table, timeline)
        table = table.reset_index(drop=True).infer_objects()
        parsed = _parse(self.formula)
        factors = {}
        with np.errstate(all="ignore"):  # Whatever is not finite is reported below.
            for name, evaluate in parsed.factors.items():
                value = _evaluated(name, evaluate, table, learned)
                factors[name] = _as_factor(name, value, levels, learning)
            # With no columns of its own, the table cannot shadow a factor.
            try:
                result = parsed.formula.get_model_matrix(
                    table[[]], context=factors, output="numpy", na_action="ignore"
                )
            except (ValueError, TypeError, IndexError) as error:
                raise ValueError(
                    f"Cannot code the formula {self.formula!r}: {str(error).rstrip('.')}. Check "
                    "its contrasts, and that each term gives a value per row."
                ) from None
        terms = tuple(result.model_spec.column_names)
        matrix = np.ascontiguousarray(result, dtype=np.float64)
        if not np.isfinite(matrix).all():
            t, term = np.argwhere(~np.isfinite(matrix))[0]
            raise ValueError(
                f"The term {terms[term]!r} is {matrix[t, term]} at {timeline.locate(t)}. Change "
                "the formula or the covariates so that every term is finite."
            )
        return terms, matrix


@dataclass(frozen=True)
class _Parsed:
    formula: Any  # formulaic's terms, with every factor a name to look up and none to evaluate.
    factors: dict[str, Step]
    variables: tuple[str, ...]


@lru_cache(maxsize=256)
def _parse(text: str) -> _Parsed:
    from formulaic import SimpleFormula
    from formulaic.parser.types import Factor, Term

    factors: dict[str, Step] = {}
    variables: list[str] = []
    terms = []
    for term in _terms_of(text):
        looked_up = []
        for factor in term.factors:
            if factor.eval_method is Factor.EvalMethod.LITERAL:
                looked_up.append(factor)
                continue
            is_column = factor.eval_method is Factor.EvalMethod.LOOKUP
            expression = Expression(f"`{factor.expr}`" if is_column else factor.expr)
            if not expression.variables:
                raise ValueError(f"The term {factor.expr!r} uses no covariate. Remove it.")
            factors[factor.expr] = expression.evaluate
            variables.extend(expression.variables)
            looked_up.append(Factor(factor.expr, eval_method="lookup"))
        terms.append(Term(looked_up))
    if not terms or str(terms[0]) != "1":
        raise ValueError(f"The formula {text!r} has no intercept. Remove the '0' or '- 1'.")
    return _Parsed(SimpleFormula(terms), factors, tuple(dict.fromkeys(variables)))


def _terms_of(text: str) -> Any:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    right_side = text.strip().removeprefix("~")
    try:
        # Checked before parsing, because the parser looks into the code of a left-hand side.
        for token in tokenize(right_side):
            if token.kind is token.Kind.PYTHON:
                Expression(token.token)
            elif token.token == "." or (
                token.kind is token.Kind.OPERATOR and {"~", "|"} & set(token.token)
            ):
                raise ValueError(
                    f"The formula {text!r} must be a right-hand side that names its covariates, "
                    "such as '~ x + z', with no response, '|' or '.'."
                )
        terms = Formula(right_side)
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"Cannot read the formula {text!r}: {reason}") from None
    assert isinstance(terms, SimpleFormula)
    return terms


def _evaluated(name: str, evaluate: Step, table: pd.DataFrame, learned: Learned) -> Any:
    try:
        return evaluate(table, learned)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"Cannot compute {name!r} from the covariates: {str(error).rstrip('.')}. "
            "Check its arguments and the types of its columns."
        ) from None


def _as_factor(name: str, value: Any, levels: dict[str, list[Any]], learning: bool) -> Any:
    """Return what formulaic needs to code a factor: floats, or labels with fixed levels."""
    if isinstance(value, pd.Series) and value.dtype.kind in "mM":
        raise ValueError(
            f"The covariate {name!r} holds times. Derive numbers from them, such as the day of "
            "the year, as a column."
        )
    holds_labels = isinstance(value, pd.Series) and value.dtype.kind not in "fiub"
    if isinstance(value, Categories):
        return _as_categories(name, value, levels, learning)
    if holds_labels and learning:
        _refuse_numbers_as_text(name, value)
    if name in levels or (holds_labels and learning):
        return _as_categories(name, Categories(value), levels, learning)
    if isinstance(value, pd.Series):
        return convert(value.to_frame()).numbers()
    return value.astype(np.float64) if type(value) is np.ndarray else value


def _refuse_numbers_as_text(name: str, column: pd.Series) -> None:
    """One stray "n/a" in a file would otherwise turn a measurement into a factor."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    labels = pd.Series(column.unique(), dtype=object)
    numeric = pd.to_numeric(labels, errors="coerce").notna()
    if numeric.mean() > 0.5:
        others = "" if numeric.all() else f", along with {listed(labels[~numeric], limit=3)}"
        raise ValueError(
            f"The covariate {name!r} holds numbers stored as text{others}. Convert it with "
            "pd.to_numeric, or wrap it in C(...) if it is a factor."
        )


def _as_categories(
    name: str, value: Categories, levels: dict[str, list[Any]], learning: bool
) -> Any:
    from formulaic.transforms import C

    data = pd.Series(value.data)
    # Only levels that occur can have a coefficient.
    found = data.astype("category").cat.remove_unused_categories()
    labels = [_json_label(label) for label in found.cat.categories]
    renamed = convert(found.cat.rename_categories(labels))
    if learning:
        if not isinstance(value.levels, list | None):
            raise ValueError(f"The levels in {name!r} must be a list, as in levels=['a', 'b'].")
        declared = value.levels is not None or isinstance(data.dtype, pd.CategoricalDtype)
        if not declared and (doubt := doubtful(labels)):
            raise ValueError(
                f"The level {shown(doubt[0])} of {name!r} {doubt[1]}. If it is a level of its own, "
                "make the column categorical."
            )
        spelt = list(merged_spellings(labels) if declared else in_order(merged_spellings(labels)))
        levels[name] = spelt if value.levels is None else list(map(_json_label, value.levels))
        if len(levels[name]) < 2:
            raise ValueError(
                f"The factor {name!r} has the single level {listed(levels[name])}, so it is "
                "collinear with the intercept. Remove it from the formula."
            )
    known = levels[name]
    remedy = f"The factor {name!r} has no coefficient for it; use one of these levels."
    codes = renamed.codes(0, known, noun="level", remedy=remedy).astype(np.intp)
    return C(pd.Series(pd.Categorical.from_codes(codes, known)), value.contrasts, levels=known)


def _json_label(label: Any) -> Any:
    label = plain(label)
    return label if isinstance(label, str | int | float) else str(label)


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
