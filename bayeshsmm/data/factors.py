"""The values of a formula's factors, as numbers or as labels with fixed levels."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.data.expressions import Categories, Expression, Learned
from bayeshsmm.data.reading import convert
from bayeshsmm.data.symbols import doubtful, in_order, listed, merged_spellings, plain, shown


def evaluated(name: str, expression: Expression, table: Any, learned: Learned) -> Any:
    try:
        return expression.evaluate(table, learned)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"Cannot compute {name!r} from the covariates: {str(error).rstrip('.')}. "
            "Check its arguments and the types of its columns."
        ) from None


def as_factor(name: str, value: Any, levels: dict[str, list[Any]], learning: bool) -> Any:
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
    if learning:
        labels = list(_occurring(data).cat.categories)
        if not isinstance(value.levels, list | None):
            raise ValueError(f"The levels in {name!r} must be a list, as in levels=['a', 'b'].")
        declared = value.levels is not None or isinstance(data.dtype, pd.CategoricalDtype)
        if not declared and (doubt := doubtful(labels)):
            raise ValueError(
                f"The level {shown(doubt[0])} of {name!r} {doubt[1]}. If it is a level of its own, "
                "make the column categorical."
            )
        spelt = list(merged_spellings(labels) if declared else in_order(merged_spellings(labels)))
        levels[name] = spelt if value.levels is None else list(map(json_label, value.levels))
        if len(levels[name]) < 2:
            raise ValueError(
                f"The factor {name!r} has the single level {listed(levels[name])}, so it is "
                "collinear with the intercept. Remove it from the formula."
            )
    known = levels[name]
    codes = level_codes(name, data, known)
    return C(pd.Series(pd.Categorical.from_codes(codes, known)), value.contrasts, levels=known)


def _occurring(data: Any) -> pd.Series:
    """Only levels that occur can have a coefficient."""
    found = pd.Series(data).astype("category").cat.remove_unused_categories()
    return found.cat.rename_categories(
        pd.Index(list(map(json_label, found.cat.categories)), object)
    )


def level_codes(name: str, data: Any, levels: list[Any]) -> Any:
    remedy = f"The factor {name!r} has no coefficient for it; use one of these levels."
    return convert(_occurring(data)).codes(0, levels, noun="level", remedy=remedy).astype(np.intp)


def json_label(label: Any) -> Any:
    label = plain(label)
    return label if isinstance(label, str | int | float) else str(label)
