"""Plots that check a fit: the search, the spells and the residuals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import StrMethodFormatter
from scipy import special

from bayeshsmm.basics import Array, Seed, quietly
from bayeshsmm.mle import MLEFit
from bayeshsmm.models.model import structure_of
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.results import Result, central_model, sample_for
from bayeshsmm.report.spell_check import check_spells

_ENDINGS = {"converged": "o", "stopped": "^", "collapsed": "x", "impossible": "+"}
_NORMAL_LIMIT, _MOST_LAGS = 1.96, 20
_OFF_SCALE = ("collapsed", "impossible")


def plot_search(mle: MLEFit, *, figure: FigureBase | None = None) -> Any:
    """Plot where each start ended, and the log-likelihood along the way from the winning one.

    Starts that lagged were stopped early. Those with no finite log-likelihood, or one that has no
    bound, lie on the lower edge.

    Parameters
    ----------
    mle : MLEFit
    figure : Figure or SubFigure, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    Figure

    See Also
    --------
    MLEFit.starts, fit_mle

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_search(fit)
    """
    if not isinstance(mle, MLEFit):
        raise TypeError("plot_search takes what fit_mle returns. For draws, use az.plot_trace.")
    figure, axes = canvas.panels(figure, 2, height=3)
    starts, trace = axes[:, 0]
    keys = []
    for status, group in mle.starts.groupby("status"):
        style = {"color": canvas.INK if status == "converged" else canvas.GREY, "linestyle": ""}
        heights = group["loglik"]
        if status in _OFF_SCALE:
            heights = np.full(len(group), 0.03)
            style = style | {"transform": starts.get_xaxis_transform()}
        (line,) = starts.plot(group.index, heights, marker=_ENDINGS[status], **style)
        keys.append((line, status))
    starts.axhline(mle.loglik, color=canvas.GREY, linewidth=0.6, zorder=0)
    starts.set(xlabel="start", ylabel="log-likelihood", xlim=(-0.7, len(mle.starts) - 0.3))
    # Starts that agree to rounding should look alike.
    lowest = min([mle.loglik - 1, *mle.starts["loglik"][~mle.starts["status"].isin(_OFF_SCALE)]])
    starts.set_ylim(mle.loglik + (lowest - mle.loglik) * np.array([1.15, -0.1]))
    trace.plot(mle.trace, color=canvas.INK, marker=".", markersize=4, linewidth=0.8)
    trace.set_xlabel("iteration from the winning start")
    for ax in (starts, trace):
        ax.ticklabel_format(axis="y", useOffset=False, style="plain")
        canvas.whole_ticks(ax.xaxis)
    canvas.legend(figure, keys)
    return figure


def plot_spells(
    *results: Result,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
    **options: Any,
) -> Any:
    """Plot how many spells reach each length, in the data and in replicates.

    Parameters
    ----------
    *results
        A fit, a posterior or both; or a model with values.
    prob : float
        The probability of the intervals.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional
        Where to draw. By default in a new figure.
    **options
        For `check_spells`, such as `data`, `of`, `draws` and `random_seed`.

    Returns
    -------
    Figure

    See Also
    --------
    check_spells, plot_sojourn

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_spells(fit, draws=50, random_seed=1)
    """
    methods = canvas.by_method(results, model)
    checks = {
        method: check_spells(result, prob=prob, **options) for method, result in methods.items()
    }
    last = list(checks.values())[-1]
    labels, hidden = last.get_index("spell"), structure_of(canvas.first_model(methods)).emissions
    of_states = last.attrs["of"] == "states" or not hidden
    colours = state_colours(len(labels)) if of_states else ["#666666"] * len(labels)
    figure, axes = canvas.panels(figure, len(labels), height=3)
    for k, ax in enumerate(axes[:, 0]):
        reach = 1
        for method, check in checks.items():
            curve = check[["expected", "lower", "upper"]].isel(spell=k).to_dataarray().to_numpy()
            canvas.draw_band(ax, check["length"].to_numpy(), curve, method, colours[k])
            reach = max(reach, *check["length"].to_numpy()[curve[2] >= 0.5], 1)
        observed = last["observed"][k].to_series()
        observed = observed[observed >= 0.5]
        ax.plot(observed.index, observed, ".", color=canvas.INK, markersize=5)
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.tick_params(axis="y", which="minor", labelleft=False)
        ax.set(xlabel="length", ylabel="spells at least this long", ylim=(0.5, None))
        ax.set_xlim(0, max([reach, *observed.index]) + 1)
        ax.set_title(f"spells of {canvas.text(labels[k])}", fontsize="medium")
        canvas.whole_ticks(ax.xaxis)
    source = "data" if last.attrs["of"] == "observations" else "paths drawn given the data"
    dots = Line2D([], [], color=canvas.INK, marker=".", linestyle="")
    canvas.legend(figure, [(dots, source), *canvas.method_keys(checks, prob)])
    return figure


def plot_residuals(
    *results: Result,
    data: Any = None,
    known_states: Any = None,
    covariates: Any = None,
    random_seed: Seed = None,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot one-step pseudo-residuals over time, against normal quantiles, and by lag.

    If the model is right they are independent standard normal, and 95% of the points lie within
    each grey band. A posterior's are those at its mean.

    Parameters
    ----------
    *results
        A fit, a posterior or both; or a model with values.
    data : optional
        By default those that were fitted.
    known_states : optional
        Shaped like the data, and missing where the state is not known.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.
    random_seed : int or Generator, optional
        For discrete data, whose residuals are randomised.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    Figure

    See Also
    --------
    HSMM.residuals, plot_emissions

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_residuals(fit, random_seed=1)
    """
    methods = canvas.by_method(results, model)
    sample = sample_for(next(iter(methods.values())), data, known_states, covariates)
    sample = replace(sample, sequences=replace(sample.sequences, grouping=None))  # in time order
    sequences, seed = sample.sequences, np.random.default_rng(random_seed).integers(2**63)
    tables = {
        method: pd.DataFrame(central_model(result).residuals(sample, seed))
        for method, result in methods.items()
    }
    columns = next(iter(tables.values())).columns
    canvas.check_panels(3 * len(columns))
    figure = canvas.new_figure(figure, 11, 2.7 * len(columns) + 0.5)
    axes = figure.subplots(len(columns), 3, squeeze=False, width_ratios=[2, 1, 1])
    index = sequences.row_labels
    if len(sequences.ends) > 1:
        index = pd.RangeIndex(len(index), name="position over all sequences")
    for k, (by_time, by_quantile, by_lag) in enumerate(axes):
        x = canvas.along(by_time, index)
        for number, (method, table) in enumerate(tables.items()):
            scores, style = table.iloc[:, k].to_numpy(), canvas.point_style(method)
            style |= {"color": canvas.INK, "markeredgewidth": 0.5}
            size = np.clip(60 / np.sqrt(len(x)), 0.7, 3.5)
            by_time.plot(x, scores, markersize=size, rasterized=True, **style)
            _draw_quantiles(by_quantile, scores, style, band=not number)
            _draw_correlations(by_lag, scores, sequences.positions(), style, band=not number)
        by_time.axhspan(-_NORMAL_LIMIT, _NORMAL_LIMIT, color="0.9", zorder=0)
        by_time.set_ylabel(canvas.text(columns[k]))
        by_quantile.set(xlabel="normal quantile", ylabel="residual")
        by_lag.set(xlabel="lag", ylabel="autocorrelation")
        canvas.whole_ticks(by_lag.xaxis)
    for ax in axes.flat:
        canvas.tidy(ax)
    canvas.legend(figure, canvas.point_keys(methods))
    return figure


def _draw_quantiles(ax: Axes, scores: Array, style: dict[str, Any], band: bool) -> None:
    ordered = np.sort(scores[~np.isnan(scores)])
    size = len(ordered)
    # Ranks evenly spaced on the normal scale keep all of the tails and thin the middle.
    spread = special.ndtr(np.linspace(-6, 6, 500)) * size
    ranks = np.arange(size) if size <= 500 else np.unique(spread.astype(int).clip(max=size - 1))
    expected = special.ndtri((ranks + 0.5) / size)
    if band:
        limits = special.betaincinv(ranks + 1, size - ranks, np.array([[0.025], [0.975]]))
        ax.fill_between(expected, *special.ndtri(limits), color="0.85", linewidth=0)
    ax.plot(expected, ordered[ranks], markersize=2.5, **style)


@quietly
def _draw_correlations(
    ax: Axes, scores: Array, positions: Array, style: dict[str, Any], band: bool
) -> None:
    """Only pairs that are both observed, within one sequence, count."""
    lags = np.arange(1, min(_MOST_LAGS, positions.max() // 2) + 1)
    standard, found = pd.Series(scores).pipe(lambda s: (s - s.mean()) / s.std(ddof=0)), []
    for lag in lags:
        products = (standard * standard.shift(lag))[positions >= lag]
        found.append((products.mean(), products.count()))
    correlations, pairs = np.reshape(found, (-1, 2)).T
    if band:
        limit = _NORMAL_LIMIT / np.sqrt(pairs)
        ax.fill_between(lags, -limit, limit, color="0.9", linewidth=0)
    ax.plot(lags, correlations, markersize=4, **style)
