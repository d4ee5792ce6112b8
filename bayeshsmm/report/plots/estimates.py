"""The estimates of both methods, side by side."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from bayeshsmm.basics import Array
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.mle.result import MLEFit
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.report.adoption import as_result
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.comparison import by_quantity
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.results import is_posterior

#: A quantity with more entries than this lies along a row of its own.
_MOST_LISTED = 16
_COLUMNS = 3


class _Mark(NamedTuple):
    label: str
    columns: tuple[str, str, str]
    marker: str
    filled: bool


_MARKS = (
    _Mark("MLE", ("mle", "mle_lower", "mle_upper"), "s", False),
    _Mark("posterior mean", ("mean", "lower", "upper"), "o", True),
)


def plot_estimates(
    mle: Any = None,
    idata: Any = None,
    *,
    var_names: str | Sequence[str] | None = None,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot the rows of `compare_estimates`: a panel per quantity, coloured by state.

    Parameters
    ----------
    mle, idata
        A fit, a posterior, or both.
    var_names : list of str, optional
        The quantities to show. By default all that are not constants.
    prob : float
        The probability of the intervals.
    model : pm.Model, optional
        The model that `pm.sample` drew from, to show its chain's parameters and not its variables.
    figure : Figure or SubFigure, optional
        Where to draw, as in every plot.

    Returns
    -------
    Figure

    See Also
    --------
    compare_estimates, plot_profiles

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_estimates(fit)
    """
    if is_posterior(mle) and not is_posterior(idata):
        mle, idata = idata, mle
    usable = (mle is None or isinstance(mle, MLEFit)) and (idata is None or is_posterior(idata))
    if not usable or (mle is None and idata is None):
        raise TypeError("plot_estimates takes the result of fit_mle, a posterior, or one of each.")
    if model is not None:
        mle, idata = (x if x is None else as_result(x, model) for x in (mle, idata))
    if not (tables := by_quantity(mle, idata, prob, var_names)):
        raise ValueError("Every parameter of this model is fixed, so there is nothing to plot.")
    canvas.check_panels(len(tables))
    short = [each for each in tables if len(each[1]) <= _MOST_LISTED]
    long = [each for each in tables if len(each[1]) > _MOST_LISTED]
    columns = -(-len(short) // -(-len(short) // _COLUMNS)) if short else 1
    rows = [short[k : k + columns] for k in range(0, len(short), columns)]
    heights = [0.4 + 0.36 * max(len(table) for _, table in row) for row in rows]
    heights += [2.0] * len(long)
    widest = max((len(entry) for q, _ in short for entry in _entries(q)), default=0)
    width = max((2.9 + 0.06 * min(widest, 32)) * columns, 10 if long else 6)
    figure = canvas.new_figure(figure, width, sum(heights) + 0.55 * len(heights) + 0.4)
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    marks = [mark for mark in _MARKS if mark.columns[0] in tables[0][1]]
    for k, (quantity, table) in enumerate(short):
        _panel(figure.add_subplot(grid[k // columns, k % columns]), quantity, table, marks)
    for k, (quantity, table) in enumerate(long, len(rows)):
        _panel(figure.add_subplot(grid[k, :]), quantity, table, marks)
    keys = [
        (
            Line2D([], [], color=canvas.INK, marker=mark.marker, mfc=None if mark.filled else "w"),
            f"{mark.label}, {canvas.percent(prob)} interval",
        )
        for mark in marks
    ]
    canvas.legend(figure, keys)
    return figure


def _panel(ax: Axes, quantity: Parameter, table: pd.DataFrame, marks: list[_Mark]) -> None:
    across = len(table) <= _MOST_LISTED
    places, colours = np.arange(len(table)), _colours(quantity)
    notes = table["note"].to_numpy(str) if "note" in table else np.full(len(table), "")
    values = np.array([table[list(mark.columns)].to_numpy(float).T for mark in marks])
    values[0, :, np.char.startswith(notes, "at infinity")] = np.nan
    if quantity.circular:  # the same way round the circle for both
        values += (values[:1, :1] + wrapped(values[:, :1] - values[:1, :1])) - values[:, :1]
    values[~np.isfinite(values)] = np.nan
    offsets = (np.arange(len(marks)) - (len(marks) - 1) / 2) * 0.32
    for mark, (point, lower, upper), offset in zip(marks, values, offsets, strict=True):
        at = places + offset
        lines = ax.hlines if across else ax.vlines
        lines(at, lower, upper, colors=colours, linewidth=1.6 if across else 0.7)
        ax.scatter(
            *((point, at) if across else (at, point)),
            s=28 if across else min(1200 / len(table) + 2, 20),
            marker=mark.marker,
            facecolors=colours if mark.filled else "w",
            edgecolors=colours,
            linewidths=1.2 if across else 0.6,
            zorder=3,
        )
    canvas.tidy(ax).set_title(canvas.text(quantity.name, 44), fontsize="medium", loc="left")
    if across:
        _label_rows(ax, quantity, values, notes, offsets[0])
    else:
        longest = min(max(map(len, _entries(quantity))), 20)
        canvas.whole_ticks(ax.xaxis, _entries(quantity), 110 // (longest + 3))
        ax.set(xlim=(-1, len(table)), xlabel=canvas.text(", ".join(quantity.coords), 80))


def _label_rows(ax: Axes, quantity: Parameter, values: Array, notes: Array, offset: float) -> None:
    ax.set_yticks(range(len(notes)), [canvas.text(entry) for entry in _entries(quantity)])
    ax.set_ylim(len(notes) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    drawn = values[~np.isnan(values)]
    if drawn.size and drawn.min() > 0 and drawn.max() > max(50 * drawn.min(), 1):
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=LogLocator(numticks=4), minor_formatter=NullFormatter())
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for row in np.flatnonzero((notes != "") & ~np.char.startswith(notes, "relabelled")):
        on_left = values[0, 0, row] > (drawn.min() + drawn.max()) / 2 if drawn.size else False
        ax.text(
            0.02 if on_left else 1.0,
            row + offset,
            notes[row].split(":")[0],
            transform=ax.get_yaxis_transform(),
            ha="left" if on_left else "right",
            va="center",
            fontsize="x-small",
            color="0.35",
        )


def _entries(quantity: Parameter) -> list[str]:
    """The labels of each entry shown, as in ``dry, wet``."""
    return [quantity.entry(tuple(index)) for index in np.argwhere(quantity.free)]


def _colours(quantity: Parameter) -> list[str]:
    dims = list(quantity.coords)
    if not dims or dims[0] not in ("state", "next_state"):
        return [canvas.INK] * len(_entries(quantity))
    colours = state_colours(len(quantity.free))
    return [colours[state] for state in np.nonzero(quantity.free)[0]]
