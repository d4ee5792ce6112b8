"""The random effects of single individuals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D

from bayeshsmm.data.symbols import listed
from bayeshsmm.models.model import structure_of
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.comparison import by_quantity
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.results import Result

#: Past this many levels, they are not named.
_MOST_NAMED = 40
_COLUMNS = {"MLE": ["mle", "mle_lower", "mle_upper"], "posterior": ["mean", "lower", "upper"]}


def plot_individuals(
    *results: Result,
    quantity: str | None = None,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot each individual's random effects, in order of size, with intervals.

    Parameters
    ----------
    *results
        A fit, a posterior or both, of a model with random effects.
    quantity : str, optional
        The parameter whose formula has them, such as ``"emission_mu"``. By default all.
    prob : float
        The probability of the intervals.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional

    Returns
    -------
    Figure

    See Also
    --------
    plot_effect, plot_estimates

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> weather = bh.datasets.load("seattle_weather")
    >>> months = weather.assign(month=weather.index.month)
    >>> model = bh.MarkovChain(formulas={"transition": "~ (1 | month)"})
    >>> fit = bh.fit_mle(model, weather["precipitation"] > 0, covariates=months)
    >>> figure = bh.plot_individuals(fit)
    """
    methods = canvas.by_method(results, model)
    structure = structure_of(canvas.first_model(methods))
    effects = {
        structure.of_formulas[k]: each for k, each in structure.penalties.items() if each.levels
    }
    if not effects or "model" in methods or quantity not in (None, *effects):
        raise ValueError(
            "This needs a fit or a posterior with a term such as (1 | id) in a formula, and a "
            f"quantity that has one. Here those are {listed(effects) or 'none'}."
        )
    fit: Any = methods.get("MLE")
    posterior: Any = methods.get("posterior")
    shown = []
    for name, penalty in effects.items():
        if quantity in (None, name):
            parameter = penalty.coefficients
            table = by_quantity(fit, posterior, prob, parameter.name)[0][1]
            at = np.argwhere(parameter.free)
            table = table.assign(level=[penalty.levels[k][1] for k in at[:, -1]])
            own = parameter.distinct[parameter.free]
            for index in dict.fromkeys(
                map(tuple, np.column_stack([at[:, :-1], penalty.which[at[:, -1]]])[own])
            ):
                rows = (at[:, :-1] == index[:-1]).all(1) & (penalty.which[at[:, -1]] == index[-1])
                by_state = parameter.dims[0] == "state" and parameter.leader is None
                colour = state_colours(len(structure.states))[index[0]] if by_state else canvas.INK
                shown.append((f"{name}[{penalty.sd.entry(index)}]", table[rows], colour))
    levels = max(len(table) for _, table, _ in shown)
    figure, axes = canvas.panels(figure, len(shown), height=1.6 + 0.11 * min(levels, _MOST_NAMED))
    for ax, (title, table, colour) in zip(axes[:, 0], shown, strict=True):
        _draw(ax, table, list(methods), colour)
        ax.set_title(canvas.text(title, 40), fontsize="medium")
    styles: dict[str, Any] = {k: canvas.point_style(k) | {"linestyle": "-"} for k in methods}
    keys = [(Line2D([], [], color=canvas.INK, **style), k) for k, style in styles.items()]
    canvas.legend(figure, [(key, f"{method}, {canvas.percent(prob)}") for key, method in keys])
    return figure


def _draw(ax: Any, table: pd.DataFrame, methods: list[str], colour: str) -> None:
    table, named = table.sort_values(_COLUMNS[methods[-1]][0]), len(table) <= _MOST_NAMED
    ax.axvline(0, color=canvas.GREY, linewidth=0.8)
    for k, method in enumerate(methods):
        at = np.arange(len(table)) + 0.3 * (k - (len(methods) - 1) / 2)
        point, lower, upper = table[_COLUMNS[method]].to_numpy(float).T
        ax.hlines(
            at, lower, upper, color=colour, linewidth=1 if named else 0.3, alpha=1 if named else 0.5
        )
        ax.plot(
            point, at, color=colour, markersize=4 if named else 1.5, **canvas.point_style(method)
        )
    labels = [canvas.text(level, 16) for level in table["level"]] if named else []
    ax.set_yticks(range(len(labels)), labels, fontsize="x-small")
    ax.set(xlabel="effect on the link scale", ylabel="" if named else f"{len(table):,} levels")
