"""The emission laws over the data."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import Patch

from bayeshsmm.basics import Array, quietly
from bayeshsmm.families import NUMPY, Emission
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.models.binding import DataSample, counted, covariate_rows, distinct_rows
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.model import structure_of, values_of
from bayeshsmm.models.structure import Structure
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.plots.series import data_columns, smoothed
from bayeshsmm.report.results import Result, models_of, sample_for

_GRID_POINTS = 200
#: A law that varies with covariates or context is averaged over at most this many of them.
_MOST_SETTINGS = 256


def plot_emissions(
    *results: Result,
    data: Any = None,
    known_states: Any = None,
    covariates: Any = None,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot a histogram of each column under each state's emission law and their sum.

    Each law is weighted by its state's share of the observations. A law that depends on covariates
    or on earlier symbols is averaged over those in the data.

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
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    Figure

    See Also
    --------
    plot_residuals, plot_states

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_emissions(fit)
    """
    methods = canvas.by_method(results, model)
    structure = structure_of(canvas.first_model(methods))
    if structure.emissions is None:
        raise ValueError("An observed chain has no emissions. Use plot_states or plot_sojourn.")
    sample = sample_for(next(iter(methods.values())), data, known_states, covariates)
    columns, parts = data_columns(structure, sample.sequences), structure.emissions.parts
    weights = {method: smoothed(result, sample) for method, result in methods.items()}
    figure, axes = canvas.panels(figure, len(columns), height=3.4)
    colours = [*state_colours(len(structure.states)), canvas.INK]
    for column, (name, values, symbols) in enumerate(columns):
        ax, part = axes[column, 0], parts[0 if parts[0].family.vector else column]
        ax.set_xlabel(canvas.text(name))
        if np.isnan(values).all():
            continue
        apart = _has_a_mass_at_zero(part, values)
        grid = _draw_histogram(ax, part.family, values[~np.isnan(values)], symbols, apart)
        highest = ax.dataLim.y1
        for k, (method, result) in enumerate(methods.items()):
            laws = _weighted_laws(result, sample, part, column, grid, weights[method])
            x, style = grid, {"linestyle": canvas.LINES[method]}
            if symbols is not None:
                x, style = grid + 0.2 * (k - (len(methods) - 1) / 2), canvas.point_style(method)
            for law, colour in zip([*laws, laws.sum(0)], colours, strict=True):
                ax.plot(x, law, color=colour, **style)
        ax.set_ylim(0, min(ax.get_ylim()[1], 2 * highest))  # a density may have a pole
    keys = [(Patch(color="0.87"), "data"), *canvas.state_keys(structure.states)]
    only_symbols = all(symbols is not None for _, _, symbols in columns)
    sums = (canvas.point_keys if only_symbols else canvas.method_keys)(methods)
    canvas.legend(figure, keys + [(key, f"sum, {method}") for key, method in sums])
    return figure


def _has_a_mass_at_zero(part: EmissionPart, values: Array) -> bool:
    """Whether a law of measurements gives exact zeros a probability, which is no density."""
    inflated = type(part.family).mass is not Emission.mass and not part.family.discrete
    return inflated and 0 < (values == 0).sum() < np.isfinite(values).sum()


def _draw_histogram(ax: Axes, family: Any, values: Array, symbols: Any, apart: bool) -> Array:
    """Draw the data, with any zeros `apart`, and return the points at which to draw the laws."""
    count = len(values)
    if apart:
        ax.set_title(f"and {np.mean(values == 0):.1%} exact zeros", fontsize="small", loc="right")
        values = values[values != 0]
    ax.set_ylabel("probability" if family.discrete else "density")
    if symbols is not None:
        grid = np.arange(len(symbols), dtype=float)
        ax.bar(grid, np.bincount(values.astype(int), None, len(grid)) / len(values), color="0.87")
        canvas.whole_ticks(ax.xaxis, symbols, min(len(symbols) + 1, 20))
        return grid
    values = wrapped(values) if family.circular else values
    # A few far outliers would squeeze all else into one bar.
    inner = np.quantile(values, [0.01, 0.99])
    reach = np.ptp(inner) or np.ptp(values) or 1.0
    low, high = max(values.min(), inner[0] - reach), min(values.max(), inner[1] + reach)
    bars = int(np.clip(2 * len(values) ** 0.4, 10, 80))
    grid, edges = np.linspace(low, high, _GRID_POINTS), np.histogram_bin_edges([low, high], bars)
    if family.discrete:
        step = max((high - low + 1) // bars, 1)
        grid, edges = np.unique(grid.round()), np.arange(low - 0.5, high + step, step)
    heights = np.histogram(values, edges)[0] / np.diff(edges) / count
    ax.stairs(heights, edges, fill=True, color="0.87")
    return grid if family.discrete else grid[grid != 0]


def _needed(part: EmissionPart) -> list[str]:
    return [*part.names.values(), *part.inputs.values()]


def _settings(
    structure: Structure, sample: DataSample, part: EmissionPart, column: int, weights: Array
) -> tuple[Array, dict[str, Array], Array]:
    """The distinct contexts and covariates: first words [R], design matrices and weights [R, S]."""
    encoded = counted(structure, sample)[part.column]
    encoded = encoded[:, column] if part.family.vector else encoded
    seen = np.flatnonzero(~np.isnan(encoded))
    contexts = np.zeros(len(seen))
    if part.family.memory:
        contexts = encoded[seen] - encoded[seen] % len(part.family.alphabet or ())
    designs = {k: v for k, v in structure.designs.items() if k in _needed(part)}
    rows, matrices = covariate_rows(designs, sample.covariates)
    rows = np.zeros(len(seen), int) if rows is None else rows[seen]
    setting, first = distinct_rows([contexts, rows], len(seen))
    summed = pd.DataFrame(weights[seen]).groupby(setting).sum().to_numpy() / len(seen)
    kept = np.random.default_rng(0).permutation(len(first))[:_MOST_SETTINGS]
    shares = summed[kept] * summed.sum(0) / np.maximum(summed[kept].sum(0), 1e-300)
    return contexts[first[kept]], {k: v[rows[first[kept]]] for k, v in matrices.items()}, shares


@quietly
def _weighted_laws(
    result: Result, sample: DataSample, part: EmissionPart, column: int, grid: Array, weights: Array
) -> Array:
    """[S, grid] each state's density times its share of the data, averaged over draws."""
    models = models_of(result, canvas.PASS_DRAWS)
    structure, total = structure_of(models[0]), np.zeros(())
    contexts, matrices, shares = _settings(structure, sample, part, column, weights)
    x = (grid[:, None] + contexts).ravel()
    if part.family.vector:  # the other channels are missing, and so summed out
        x = np.where(np.arange(sample.sequences.values.shape[1]) == column, x[:, None], np.nan)
    x = part.points(x).x
    matrices = {name: np.tile(matrix, (len(grid), 1)) for name, matrix in matrices.items()}
    for model in models:
        values = structure.expand(NUMPY, values_of(model), matrices, _needed(part))
        total = total + np.exp(part.family.log_density(NUMPY, x, **part.by_state(values)))
    density = np.reshape(total, (len(structure.states), len(grid), -1)) / len(models)
    return np.einsum("sgr,rs->sg", density, shares)
