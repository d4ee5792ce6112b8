"""Compact views of models and fits for notebooks. They compute nothing that could take long."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.families import Family
from bayeshsmm.mle import MLEFit
from bayeshsmm.models import Model
from bayeshsmm.models.model import shown_params, structure_of
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.report.colours import state_colours

_MOST_ROWS, _MOST_COLUMNS = 10, 8
# The classes tell Jupyter and Sphinx not to read dollar signs in names as mathematics.
_FRAME = '<div class="bayeshsmm tex2jax_ignore mathjax_ignore">{}</div>'


def model_html(model: Model) -> str:
    """A model's states, laws and conventions, and the values that it has."""
    return _FRAME.format(f"<b>{escape(type(model).__name__)}</b>{_described(model)}")


def fit_html(fit: MLEFit) -> str:
    """The criteria, notes and estimates of a fit."""
    ours = isinstance(fit.model, Model)
    facts = {
        "log-likelihood": f"{fit.loglik:,.4f}",
        "AIC": f"{fit.aic:,.2f}",
        "BIC": f"{fit.bic:,.2f}",
        "parameters": f"{fit.n_parameters:,}",
        **({"edf": f"{fit.edf:,.1f}"} if len(fit.edf_by_term) else {}),
        "points": f"{fit.n_points:,}",
        **({"sequences": f"{len(fit.sample.sequences.ends):,}"} if ours else {}),
        "converged": "yes" if fit.converged else "NO",
    }
    pieces = [
        f"<b>{escape(type(fit.model).__name__)} by maximum likelihood</b>",
        pd.DataFrame([facts]).to_html(index=False, border=0),
        *(f"<p><i>{escape(note)}</i></p>" for note in fit.notes),
        _described(fit.model) if ours else "",
        "<small><code>summary()</code> adds standard errors and intervals.</small>",
    ]
    return _FRAME.format("".join(pieces))


def _described(model: Model) -> str:
    if model.states is None:
        return f"<pre>{escape(repr(model))}</pre>"
    structure, initial = structure_of(model), model.initial
    dots = [
        f'<span style="color: {colour}">●</span> {escape(str(state))}'
        for state, colour in zip(model.states, state_colours(len(model.states)), strict=True)
    ]
    facts = {
        "order": structure.order if structure.order > 1 else "",
        "sojourn": _law(getattr(model, "sojourn", "")),
        "emission": _law(getattr(model, "emission", "")),
        "start": initial if isinstance(initial, str) else "initial",
        "first stay": "under way" if structure.start == engine.UNDER_WAY else "",
        "formulas": _few(f"{name} {formula}" for name, formula in model.formulas.items()),
        "fixed": _few(model.fixed),
        "shared": _few(model.shared),
        "to estimate": _few(model.unset),
    }
    lines = [f"{name}: {escape(str(text))}" for name, text in facts.items() if text]
    return f"<p>{'<br>'.join([f'states: {_few(dots)}', *lines])}</p>{_values(model)}"


def _few(texts: Iterable[str]) -> str:
    texts = list(texts)
    rest = [f"… ({len(texts):,} in all)"] if len(texts) > _MOST_ROWS else []
    return ", ".join([*texts[:_MOST_ROWS], *rest])


def _law(family: Family | Mapping[Any, Family] | str) -> str:
    """A family, or a dict of them, without its values."""
    if isinstance(family, str):
        return family
    if isinstance(family, Mapping):
        return _few(f"{key}: {_law(each)}" for key, each in family.items())
    options = [
        f"{name}={_law(value) if isinstance(value, Family) else repr(value)}"
        for name, value in family.arguments().items()
        if name not in family.parameters and not isinstance(value, tuple)
    ]
    return f"{type(family).__name__}({_few(options)})"


def _values(model: Model) -> str:
    """One table of all that is a number by state, and one for each other parameter."""
    parameters = structure_of(model).parameters
    listed = parameters.keys() - structure_of(model).penalties
    given = {name: value for name, value in shown_params(model).items() if name in listed}
    by_state = {k: v for k, v in given.items() if parameters[k].dims == ("state",)}
    tables = [_table(parameters[k], v) for k, v in given.items() if k not in by_state]
    if by_state:
        tables.insert(0, pd.DataFrame(by_state, list(map(str, structure_of(model).states))))
    shown = (
        table.to_html(
            border=0,
            max_rows=_MOST_ROWS,
            max_cols=_MOST_COLUMNS,
            float_format="{:.4g}".format,
            na_rep="",
        )
        for table in tables
    )
    style = "display: flex; flex-wrap: wrap; gap: 0 2em; align-items: flex-start"
    return f'<div style="{style}">{"".join(f"<div>{table}</div>" for table in shown)}</div>'


def _table(parameter: Parameter, value: np.ndarray) -> pd.DataFrame:
    axes = [list(map(str, labels)) for labels in parameter.coords.values()]
    *rows, columns = [[""]] * (2 - len(axes)) + axes
    index = pd.MultiIndex.from_product(rows) if len(rows) > 1 else pd.Index(rows[0])
    return pd.DataFrame(
        np.reshape(value, (len(index), -1)), index, pd.Index(columns, name=parameter.name)
    )
