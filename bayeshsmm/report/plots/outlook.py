"""The forecast, after the end of the data."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from bayeshsmm.basics import Array, whole_number
from bayeshsmm.models.model import structure_of
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.plots.series import data_columns, draw_shares, one_sequence, smoothed
from bayeshsmm.report.prediction import forecast
from bayeshsmm.report.results import Result, sample_for


def plot_forecast(
    *results: Result,
    horizon: int,
    history: int | None = None,
    data: Any = None,
    known_states: Any = None,
    covariates: Any = None,
    future_covariates: Any = None,
    sequence: Any = None,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot the end of a series and its forecast, above the probabilities of the states.

    A column of symbols is shown by the probability of each.

    Parameters
    ----------
    *results
        A fit, a posterior or both; or a model with values.
    horizon : int
        The number of steps ahead.
    history : int, optional
        The number of past steps shown. By default twice the horizon.
    data : optional
        By default those that were fitted.
    known_states : optional
        Shaped like the data, and missing where the state is not known.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.
    future_covariates : DataFrame, optional
        A row for each step ahead, for a model with formulas.
    sequence : optional
        The name of the sequence to show, if there are many. By default the first.
    prob : float
        The probability of the intervals.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    Figure

    See Also
    --------
    forecast

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_forecast(fit, horizon=10)
    """
    methods = canvas.by_method(results, model)
    whole = sample_for(next(iter(methods.values())), data, known_states, covariates)
    sample, index, title = one_sequence(whole, sequence)
    structure, outlooks = structure_of(canvas.first_model(methods)), {}
    for method, result in methods.items():
        found = forecast(result, sample, horizon, prob=prob, future_covariates=future_covariates)
        outlooks[method] = found.isel(sequence=0, missing_dims="ignore")
    shown = 2 * horizon if history is None else whole_number("history", history, 1)
    past, columns = slice(-shown, None), data_columns(structure, sample.sequences)
    heights = [2.0] * len(columns) + [1.0] * len(methods)
    canvas.check_panels(len(heights))
    figure = canvas.new_figure(figure, 9, sum(heights) + 1.2)
    axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    x = canvas.along(axes[-1], _continued(index[past], next(iter(outlooks.values()))))
    parts = structure.emission_parts
    for column, (name, values, symbols) in enumerate(columns):
        ax, part = axes[column], parts[0 if parts[0].family.vector else column]
        ax.set_ylabel(canvas.text(name, 20))
        if part.family.alphabet:
            _draw_symbols(ax, x, values[past], symbols, part.key, outlooks)
            continue
        ax.plot(x[:-horizon], values[past], ".-", color=canvas.INK, linewidth=0.6, markersize=4)
        # The interval of a yes or no says nothing.
        ends = ("mean", "lower", "upper") if symbols is None else ("mean",)
        for method, outlook in outlooks.items():
            own = outlook.isel(channel=column, missing_dims="ignore")
            curve = np.full((3, horizon), np.nan)
            for row, end in enumerate(ends):  # a user's family may define no mean or no quantiles
                curve[row] = own.get(f"{part.key or 'observation'}_{end}", np.nan)
            canvas.draw_band(ax, x[-horizon:], curve, method, canvas.INK)
    for ax, (method, outlook) in zip(axes[len(columns) :], outlooks.items(), strict=True):
        before = smoothed(methods[method], sample)[past]
        shares = np.vstack([before, outlook["state_probability"]])
        draw_shares(ax, x, shares, state_colours(len(structure.states)))
        ax.set_ylabel(method)
    for ax in axes:
        canvas.tidy(ax).axvline(x[-horizon - 1 :][:2].mean(), color=canvas.INK, linewidth=0.8)
    axes[0].set_title(title, fontsize="medium", loc="left")
    banded = any(symbols is None for _, _, symbols in columns)
    lines = canvas.method_keys(methods, prob if banded else None) if columns else []
    canvas.legend(figure, canvas.state_keys(structure.states) + lines)
    return figure


def _continued(past: pd.Index, outlook: xr.Dataset) -> pd.Index:
    """The user's labels where the forecast continues them, and else steps from the last."""
    if "time" in outlook.coords:
        return past.append(outlook["time"].variable.to_index()).rename(past.name)
    return pd.RangeIndex(1 - len(past), outlook.sizes["step"] + 1, name="steps ahead")


def _draw_symbols(
    ax: Axes, x: Array, codes: Array, symbols: Any, key: str | None, outlooks: dict[str, xr.Dataset]
) -> None:
    """A row for each symbol, in which a disc's area is its probability."""
    ax.scatter(x[: len(codes)], codes, s=40, color=canvas.INK, linewidths=0)
    for k, (method, outlook) in enumerate(outlooks.items()):
        law = outlook[f"{key}_symbol_probability" if key else "symbol_probability"].to_numpy()
        rows = np.arange(len(symbols)) + 0.25 * (k - (len(outlooks) - 1) / 2)
        face = canvas.INK if method == "posterior" else "w"
        across, up = np.meshgrid(x[len(codes) :], rows, indexing="ij")
        ax.scatter(across, up, s=40 * law, facecolors=face, edgecolors=canvas.INK, linewidths=0.5)
    canvas.whole_ticks(ax.yaxis, symbols, min(len(symbols) + 1, 10))
    ax.set_ylim(-0.5, len(symbols) - 0.5)
