"""The data on their own time axis, with the decoded states and their probabilities."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import FigureBase

from bayeshsmm.basics import Array, quietly
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import listed
from bayeshsmm.models.binding import DataSample, state_codes
from bayeshsmm.models.model import read_data, scorer_of, structure_of, values_of
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.results import Result, models_of, sample_for

#: A longer series is drawn in this many bins, which is more than a figure has pixels.
_MOST_BINS = 2000
#: Its probabilities are averaged in fewer, so that stacked colours do not blend.
_SHARE_BINS = 500
#: Symbols are drawn one by one up to this length, and as shares in bins beyond it.
_MOST_SYMBOLS, _SYMBOL_BINS = 400, 200


def plot_states(
    *results: Result,
    data: Any = None,
    known_states: Any = None,
    covariates: Any = None,
    sequence: Any = None,
    window: slice = slice(None),
    shade: bool = False,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot a series above its decoded states and their smoothed probabilities.

    A fit is decoded by its Viterbi path. A posterior's probabilities are averaged over draws, and
    it is decoded by the most probable state at each step.

    Parameters
    ----------
    *results
        A fit, a posterior or both; or a model with values, and `data`.
    data, known_states, covariates : optional
        By default those that were fitted.
    sequence : optional
        The name of the sequence to show, if there are many. By default the first.
    window : slice, optional
        The labels to show, as for ``.loc``: ``slice("2015-06", "2015-09")``. The whole sequence is
        still decoded.
    shade : bool
        Whether to shade the decoded states behind the series, as is usual for recessions.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional

    Returns
    -------
    Figure

    See Also
    --------
    HSMM.smooth, recover_states, plot_emissions

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_states(fit, shade=True)
    """
    methods = canvas.by_method(results, model)
    whole = sample_for(next(iter(methods.values())), data, known_states, covariates)
    sample, index, title = one_sequence(whole, sequence)
    structure = structure_of(canvas.first_model(methods))
    rows = index.slice_indexer(window.start, window.stop)
    if not len(index[rows]):
        raise ValueError(f"The window holds no data, which run from {index[0]} to {index[-1]}.")
    columns = data_columns(structure, sample.sequences)
    canvas.check_panels(len(columns))
    decoded = {}
    if structure.emissions:
        decoded = {method: _decoded(result, sample, rows) for method, result in methods.items()}
    heights = [1.7] * len(columns) + ([0.25, 1.0] * len(decoded) or [0.6])
    figure = canvas.new_figure(figure, 10, sum(heights) + 1.2)
    axes = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    x, colours = canvas.along(axes[-1], index[rows]), state_colours(len(structure.states))
    if not decoded:
        _draw_path(
            axes[0], x, state_codes(structure.states, sample.sequences)[rows], colours, "state"
        )
    for ax, (name, values, symbols) in zip(axes, columns, strict=False):
        path = next(iter(decoded.values()))[0]
        inks = [canvas.INK] * len(colours) if shade else colours
        draw_data(canvas.tidy(ax), x, values[rows], symbols, np.array(inks), path)
        if shade:
            limits = ax.get_ylim()
            _mesh(ax, x, path, colours, limits, alpha=0.25, zorder=0)
            ax.set_ylim(limits)
        ax.set_ylabel(canvas.text(name, 20))
    rest = axes[len(columns) :]
    for k, (method, (path, probabilities)) in enumerate(decoded.items()):
        _draw_path(rest[2 * k], x, path, colours, method)
        draw_shares(canvas.tidy(rest[2 * k + 1]), x, probabilities, colours)
        rest[2 * k + 1].set_ylabel("probability")
    axes[-1].set_xlim(_edges(x, np.array([0])))
    axes[0].set_title(title, fontsize="medium", loc="left")
    canvas.legend(figure, canvas.state_keys(structure.states))
    return figure


def one_sequence(sample: DataSample, key: Any) -> tuple[DataSample, pd.Index, str]:
    """The chosen sequence, its index, and a title that says which it is."""
    sequences, number = sample.sequences, 0
    if sequences.keys is None:
        if key is not None:
            raise ValueError("The data are a single sequence. Drop sequence=.")
        return sample, sequences.row_labels, ""
    keys = list(sequences.keys)
    if key is not None:
        if key not in keys:
            raise ValueError(f"There is no sequence {key!r}. Choose from {listed(keys)}.")
        number = keys.index(key)
    index = sequences.row_labels[sequences.starts[number] : sequences.ends[number]]
    among = f" (one of {len(keys):,})" if len(keys) > 1 else ""
    part = sample.part(number, number + 1)
    part = replace(part, sequences=replace(part.sequences, given_index=index))
    return part, index, f"sequence {canvas.text(keys[number])}{among}"


def data_columns(structure: Any, sequences: Sequences) -> list[tuple[Any, Array, Any]]:
    """Each observed column's name, its values, and the symbols that they are positions in."""
    found = []
    for part in structure.emission_parts:
        family = part.family
        for column in range(sequences.values.shape[1]) if family.vector else [part.column]:
            name = f"channel {column}" if family.vector else part.key or sequences.title or "data"
            name = sequences.columns[column] if sequences.columns else name
            values = (
                family.codes(sequences, column) if family.alphabet else sequences.numbers(column)
            )
            found.append((name, values, family.outcomes))
    return found


def smoothed(result: Result, sample: DataSample) -> Array:
    """[T, S] the probabilities of the states, averaged over a posterior's draws."""
    models = [read_data(model, sample)[0] for model in models_of(result, canvas.PASS_DRAWS)]
    if structure_of(models[0]).emissions is None:
        codes = state_codes(structure_of(models[0]).states, sample.sequences)
        return 1.0 * (codes[:, None] == np.arange(len(models[0].states)))
    scorer, sets = (
        scorer_of(models[0], sample)[0],
        (values_of(x, new_individuals=True) for x in models),
    )
    return reduce(np.add, map(scorer.smoothed, sets)) / len(models)


def _decoded(result: Result, sample: DataSample, rows: slice) -> tuple[Array, Array]:
    probabilities = smoothed(result, sample)[rows]
    if canvas.method_of(result) in ("prior", "posterior"):
        return probabilities.argmax(1), probabilities
    likelihood, params = scorer_of(models_of(result, None)[0], sample)
    return likelihood.best_path(params)[0][rows], probabilities


def _bins(size: int, most: int) -> Array:
    """The first point of each bin."""
    return np.arange(0, size, -(-size // most))


def _edges(x: Array, first: Array) -> Array:
    half = (x[-1] - x[0]) / (len(x) - 1) / 2 if len(x) > 1 else 0.5
    return np.append(x[first] - half, x[-1] + half)


def _counts(codes: Array, size: int, first: Array) -> Array:
    """[bins, size] how often each code occurs in each bin."""
    seen = ~np.isnan(codes)
    bins = np.repeat(np.arange(len(first)), np.diff(first, append=len(codes)))
    cells = bins[seen] * size + codes[seen].astype(np.intp)
    return np.bincount(cells, minlength=len(first) * size).reshape(-1, size)


def _mesh(ax: Axes, x: Array, path: Array, colours: list[str], span: Any, **style: Any) -> None:
    first = _bins(len(x), _MOST_BINS)
    counts = _counts(path, len(colours), first)
    commonest = np.ma.masked_array(counts.argmax(1), ~counts.any(1))
    ax.pcolormesh(
        _edges(x, first),
        span,
        commonest[None],
        cmap=ListedColormap(colours),
        vmin=-0.5,
        vmax=len(colours) - 0.5,
        rasterized=True,
        **style,
    )


def _draw_path(ax: Axes, x: Array, path: Array, colours: list[str], label: str) -> None:
    _mesh(ax, x, path, colours, [0, 1])
    ax.set_yticks([0.5], [label])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, labelsize="small")


@quietly
def draw_shares(ax: Axes, x: Array, weights: Array, colours: list[Any]) -> None:
    first = _bins(len(x), _MOST_BINS if len(x) <= _MOST_BINS else _SHARE_BINS)
    _stack(ax, _edges(x, first), np.add.reduceat(weights, first), colours)


@quietly
def _stack(ax: Axes, edges: Array, weights: Array, colours: list[Any]) -> Array:
    shares = np.nan_to_num(weights / weights.sum(1, keepdims=True))
    ax.stackplot(edges, np.vstack([shares, shares[-1]]).T, colors=colours, step="post", linewidth=0)
    ax.set(ylim=(0, 1), yticks=[0, 1])
    return shares


def draw_data(ax: Axes, x: Array, values: Array, symbols: Any, colours: Array, path: Array) -> None:
    """One column of data, with each point in the colour of its state."""
    if symbols is not None and len(x) > _MOST_SYMBOLS and len(symbols) <= 12:
        first, greys = _bins(len(x), _SYMBOL_BINS), np.linspace(0.92, 0.25, len(symbols))
        counts = _counts(values, len(symbols), first)
        mean = _stack(ax, _edges(x, first), counts[:, ::-1], list(map(str, greys[::-1]))).mean(0)
        middles = (mean.cumsum() - mean / 2) / max(mean.sum(), 1e-9)
        ax.set_yticks(middles, [canvas.text(symbol, 14) for symbol in symbols[::-1]])
        ax.set_title(f"shares in bins of {first[1]:,}", fontsize="x-small", loc="right")
    elif len(x) > _MOST_BINS:
        first = _bins(len(x), _MOST_BINS)
        low, high = np.fmin.reduceat(values, first), np.fmax.reduceat(values, first)
        commonest = _counts(path, len(colours), first).argmax(1)
        ax.vlines(x[first], low, high, colors=list(colours[commonest]), linewidth=0.6)
    else:
        if symbols is None:
            ax.plot(x, values, color=canvas.GREY, linewidth=0.6)
        else:
            canvas.whole_ticks(ax.yaxis, symbols, min(len(symbols) + 1, 10))
            ax.set_ylim(-0.5, len(symbols) - 0.5)
        size = np.clip(4000 / len(x), 3, 14)
        ax.scatter(x, values, s=size, c=colours[path], linewidths=0, zorder=3)
