"""What the plots share: figures, text, the time axis, and how each method is drawn."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayeshsmm.basics import Array
from bayeshsmm.bayes.results.posterior import ONLY_PRIOR
from bayeshsmm.mle import MLEFit
from bayeshsmm.models import Model
from bayeshsmm.models.model import structure_of
from bayeshsmm.report.adoption import as_result, as_results
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.intervals import Bounds, interval
from bayeshsmm.report.results import Result, central_model, paired

INK, GREY = "#222222", "#9a9a9a"
MOST_PANELS = 64
#: The posterior draws behind a band, and behind an average over passes through the data.
BAND_DRAWS, PASS_DRAWS = 400, 50
LINES: dict[str, Any] = {"model": ":", "prior": "-.", "MLE": (0, (4, 2)), "posterior": "-"}


def by_method(results: Sequence[Result], model: Any = None) -> dict[str, Result]:
    """At most one model, prior, fit and posterior, by name, with their states aligned."""
    found: dict[str, Any] = {}
    for result in as_results(results, model):
        found[method_of(result)] = result
    if not results or len(found) < len(results):
        raise ValueError("Pass a fit, a posterior, or one of each. Plot other fits separately.")
    if "MLE" in found and "posterior" in found:
        found["MLE"], found["posterior"] = paired(found["MLE"], found["posterior"])
    elif "posterior" in found:
        found["posterior"] = as_result(found["posterior"], model)
    if len({structure_of(central_model(result)).states for result in found.values()}) > 1:
        raise ValueError("These have different states, so they cannot share a plot.")
    return {method: found[method] for method in LINES if method in found}


def method_of(result: Result) -> str:
    if isinstance(result, Model):
        return "model"
    if isinstance(result, MLEFit):
        return "MLE"
    return "prior" if ONLY_PRIOR in result.attrs else "posterior"


def first_model(results: dict[str, Result]) -> Any:
    """A prior sets the scales of a plot only if it is alone."""
    return central_model(results[min(results, key=lambda method: method == "prior")])


def text(label: Any, longest: int = 32) -> str:
    """A user's label as Matplotlib shows it literally, on one line."""
    whole = " ".join(str(label).split())
    if len(whole) > longest:
        whole = f"{whole[: longest // 2]}…{whole[1 - longest // 2 :]}"
    return whole.replace("$", r"\$")


def new_figure(figure: FigureBase | None, width: float, height: float) -> Any:
    return figure or plt.figure(figsize=(width, height), layout="constrained")


def check_panels(count: int) -> None:
    if count > MOST_PANELS:
        raise ValueError(
            f"This plot would have {count:,} panels; the limit is {MOST_PANELS}. Plot the parts "
            "that you need from bh.interval."
        )


def panels(
    figure: FigureBase | None, count: int, stacked: int = 1, height: float = 2.8
) -> tuple[Any, Array]:
    """A figure and [count, stacked] axes, in rows of up to four."""
    check_panels(count * stacked)
    rows = -(-count // 4)
    columns = -(-count // rows)
    figure = new_figure(figure, max(3.3 * columns, 6.6), height * rows * stacked + 0.5)
    grid = figure.subplots(rows * stacked, columns, squeeze=False)
    axes = grid.reshape(rows, stacked, columns).swapaxes(1, 2).reshape(-1, stacked)
    for ax in axes[count:].flat:
        ax.remove()
    for ax in axes[:count].flat:
        tidy(ax)
    return figure, axes[:count]


def tidy(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize="small")
    return ax


def whole_ticks(axis: Any, labels: Sequence[Any] | pd.Index | None = None, most: int = 6) -> None:
    """A few ticks at whole numbers, or at those positions of `labels`."""
    axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if labels is not None:
        axis.set_major_formatter(
            FuncFormatter(lambda k, _: text(labels[int(k)], 20) if 0 <= k < len(labels) else "")
        )


def along(ax: Axes, index: pd.Index) -> Array:
    """Label the x axis by the user's index, and return where each of its entries lies."""
    ax.set_xlabel(text(index.name) if index.name is not None else "")
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if isinstance(index, pd.DatetimeIndex):
        locator = mdates.AutoDateLocator(tz=index.tz, maxticks=9)
        ax.xaxis.axis_date(index.tz)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(mdates.ConciseDateFormatter(locator, tz=index.tz))
        return mdates.date2num((index.tz_convert(None) if index.tz else index).to_numpy())
    if index.dtype.kind in "iuf":
        return index.to_numpy(float)
    whole_ticks(ax.xaxis, index)
    return np.arange(len(index), dtype=float)


def state_keys(states: Sequence[Any]) -> list[tuple[Any, str]]:
    colours = state_colours(len(states))
    return [(Patch(color=c), text(state)) for state, c in zip(states, colours, strict=True)]


def method_keys(methods: Iterable[str], prob: float | None = None) -> list[tuple[Any, str]]:
    keys: list[tuple[Any, str]] = []
    for method in methods:
        line = Line2D([], [], color=INK, linestyle=LINES[method])
        if prob is None or method == "model":
            keys.append((line, method))
        else:
            keys.append(((Patch(**_band_style(method, INK)), line), f"{method}, {percent(prob)}"))
    return keys


def percent(prob: float) -> str:
    return f"{100 * prob:g}%"


def legend(figure: Any, keys: list[tuple[Any, str]]) -> None:
    """One legend, below the panels, in as many columns as their width allows."""
    room = figure.bbox.width / figure.dpi
    widths = [0.7 + 0.07 * len(label) for _, label in keys]
    columns = len(keys) if sum(widths) < room else max(int(room / max(widths)), 1)
    figure.legend(
        *zip(*keys, strict=True),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize="small",
    )


def curves(result: Result, function: Callable[[Any], Any], prob: float, bounds: Bounds) -> Array:
    """[3, ...] a function's estimate and limits. A bare model's limits are NaN."""
    if isinstance(result, Model):
        value = np.asarray(function(result), dtype=float)
        return np.stack([value, *np.full((2, *value.shape), np.nan)])
    draws = BAND_DRAWS if isinstance(result, xr.DataTree) else None
    method = "posterior" if draws else "delta"
    found = interval(result, function, prob=prob, bounds=bounds, draws=draws, method=method)
    return found.to_dataarray().to_numpy()


def draw_band(ax: Axes, x: Array, curve: Array, method: str, colour: str) -> None:
    """One of `curves`. The MLE's band is outlined and the posterior's is filled."""
    estimate, lower, upper = np.where(np.isfinite(curve), curve, np.nan)
    ax.fill_between(x, lower, upper, **_band_style(method, colour))
    marker = "o" if len(x) <= 12 else None
    ax.plot(x, estimate, color=colour, linestyle=LINES[method], marker=marker, markersize=3)


def _band_style(method: str, colour: str) -> dict[str, Any]:
    if method == "posterior":
        return {"facecolor": (colour, 0.22), "linewidth": 0}
    if method == "prior":
        return {"facecolor": (GREY, 0.15), "linewidth": 0}
    return {"facecolor": (colour, 0.06), "edgecolor": (colour, 0.7), "linewidth": 0.6}


def point_style(method: str) -> dict[str, Any]:
    """Hollow squares for the MLE and discs for the posterior."""
    marker = {"model": "x", "prior": "+", "MLE": "s", "posterior": "o"}[method]
    return {"linestyle": "", "marker": marker, "mfc": "w" if method == "MLE" else None}


def point_keys(methods: Iterable[str]) -> list[tuple[Any, str]]:
    return [(Line2D([], [], color=INK, **point_style(method)), method) for method in methods]
