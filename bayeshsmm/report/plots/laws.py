"""Curves that the chain implies, with bands: stays, the kernel, reliability, covariate effects."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import FigureBase

from bayeshsmm.basics import Array, quietly, whole_number
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Covariance, Probability
from bayeshsmm.models.derived import derived_parameters
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.theory.laws import pmf_of, renewal_of, survival_of
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.results import Result

_LONGEST_BY_DEFAULT = 20_000


def _frozen(model: Any, at: Any) -> Any:
    if at is None and structure_of(model).designs_of(emissions=False):
        raise ValueError(
            "This chain varies with covariates. Choose their values with at=, a dict or one row "
            "of a table."
        )
    return model if at is None else model.at(at)


def _horizons(model: Any, horizon: int | None) -> Array:
    """For each state, the length that 99% of its stays do not pass."""
    if horizon is not None:
        return np.full(len(model.states), whole_number("horizon", horizon, 1))
    longest = int(min(10 * np.nanmax(renewal_of(model, 1).mean) + 10, _LONGEST_BY_DEFAULT))
    laws = renewal_of(model, longest)
    return np.maximum((survival_of(laws) > 0.01).sum(1) * laws.embedded.any(1), 3)


def _leavable(model: Any) -> Array:
    states = np.flatnonzero(renewal_of(model, 1).embedded.any(1))
    if not len(states):
        raise ValueError("No state of this model is ever left, so its stays have no law to plot.")
    return states


def _probabilities(result: Result, function: Callable[[Any], Array], prob: float) -> Array:
    """Bands cut at 0 and 1. On the logit scale, those of a far tail would flare out towards 1."""
    return np.clip(canvas.curves(result, function, prob, None), 0, 1)


def plot_sojourn(
    *results: Result,
    horizon: int | None = None,
    at: Any = None,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot the law of the stays in each state, and its hazard P(K = k | K >= k), with bands.

    A Markov chain's hazard is flat. Absorbing states are left out.

    Parameters
    ----------
    *results
        A fit, a posterior or both, and optionally a model with values.
    horizon : int, optional
        The longest stay shown. By default each state's 99th percentile.
    at : dict or row of a table, optional
        The covariates, for a chain that varies with them.
    prob : float
        The probability of the bands, which are pointwise.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional

    Returns
    -------
    Figure

    See Also
    --------
    HSMM.sojourn_pmf, plot_spells, plot_kernel

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_sojourn(fit)
    """
    methods = canvas.by_method(results, model)
    model = _frozen(canvas.first_model(methods), at)
    states, horizons = _leavable(model), _horizons(model, horizon)

    @quietly
    def laws(each: Any) -> Array:
        stays = renewal_of(_frozen(each, at), int(horizons.max()))
        pmf, at_risk = pmf_of(stays), survival_of(stays)[:, :-1]
        return np.stack([pmf, np.fmin(pmf / at_risk, 1), at_risk])

    found = {name: _probabilities(each, laws, prob) for name, each in methods.items()}
    for curve in found.values():  # a length that no stay reaches has no hazard
        curve[:, 1, curve[0, 2] < 1e-9] = np.nan
    figure, axes = canvas.panels(figure, len(states), stacked=2, height=2.2)
    colours = state_colours(len(model.states))
    for state, pair in zip(states, axes, strict=True):
        lengths = np.arange(1, horizons[state] + 1)
        for row, (ax, label) in enumerate(zip(pair, ("probability", "hazard"), strict=True)):
            for method, curve in found.items():
                shown = curve[:, row, state, : len(lengths)]
                canvas.draw_band(ax, lengths, shown, method, colours[state])
            ax.set(ylim=(0, None), ylabel=label)
            canvas.whole_ticks(ax.xaxis)
        pair[0].set_title(f"stays in {canvas.text(model.states[state])}", fontsize="medium")
        pair[1].set_xlabel("length of stay")
    canvas.legend(figure, canvas.method_keys(methods, prob))
    return figure


def plot_kernel(
    *results: Result,
    horizon: int | None = None,
    at: Any = None,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot the kernel q_ij(k): a panel for each state i, with a curve in the colour of each j.

    Parameters
    ----------
    *results
        A fit, a posterior or both; or a model with values.
    horizon : int, optional
        The longest stay shown. By default each state's 99th percentile.
    at : dict or row of a table, optional
        The covariates, for a chain that varies with them.
    prob : float
        The probability of the bands, which are pointwise.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    Figure

    See Also
    --------
    HSMM.kernel, plot_sojourn

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_kernel(fit, horizon=30)
    """
    methods = canvas.by_method(results, model)
    model = _frozen(canvas.first_model(methods), at)
    states, horizons = _leavable(model), _horizons(model, horizon)

    def kernel(each: Any) -> Array:
        return _frozen(each, at).kernel(int(horizons.max()))

    figure, axes = canvas.panels(figure, len(states))
    colours = state_colours(len(model.states))
    for method, result in methods.items():
        curve = _probabilities(result, kernel, prob)
        for i, ax in zip(states, axes[:, 0], strict=True):
            lengths = np.arange(1, horizons[i] + 1)
            for j in np.flatnonzero(curve[0, i].any(1)):
                canvas.draw_band(ax, lengths, curve[:, i, j, : len(lengths)], method, colours[j])
    for i, ax in zip(states, axes[:, 0], strict=True):
        ax.set_title(f"from {canvas.text(model.states[i])}", fontsize="medium")
        ax.set(ylim=(0, None), xlabel="length of stay", ylabel="probability")
        canvas.whole_ticks(ax.xaxis)
    to_states = [(key, f"to {label}") for key, label in canvas.state_keys(model.states)]
    canvas.legend(figure, to_states + canvas.method_keys(methods, prob))
    return figure


def plot_reliability(
    *results: Result,
    up: Sequence[Any],
    horizon: int,
    start: Any = None,
    at: Any = None,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot reliability and availability, with bands.

    Parameters
    ----------
    *results
        A fit, a posterior or both; or a model with values.
    up : state or list of states
        The working states.
    horizon : int
        The last step.
    start : state, probabilities or "stationary", optional
        How the chain begins. By default as the model does.
    at : dict or row of a table, optional
        The covariates, for a chain that varies with them.
    prob : float
        The probability of the bands, which are pointwise.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional
        Where to draw. By default in a new figure.

    Returns
    -------
    Figure

    See Also
    --------
    HSMM.reliability, HSMM.availability

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_reliability(fit, up=[0], horizon=30, start=0)
    """
    methods = canvas.by_method(results, model)

    def both(each: Any) -> Array:
        model = _frozen(each, at)
        return np.stack(
            [f(up, horizon, start=start) for f in (model.reliability, model.availability)]
        )

    found = {name: _probabilities(each, both, prob) for name, each in methods.items()}
    figure, axes = canvas.panels(figure, 2, height=3)
    titles = "reliability: no failure so far", "availability: working now"
    for row, (ax, title) in enumerate(zip(axes[:, 0], titles, strict=True)):
        for method, curve in found.items():
            canvas.draw_band(ax, np.arange(curve.shape[2]), curve[:, row], method, canvas.INK)
        ax.set_title(title, fontsize="medium")
        ax.set(xlabel="steps", ylabel="probability")
    canvas.legend(figure, canvas.method_keys(methods, prob))
    return figure


def plot_effect(
    *results: Result,
    covariates: Any,
    quantity: str | Callable[[xr.Dataset], xr.DataArray] = "mean_sojourn",
    x: str | None = None,
    prob: float = 0.95,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot a quantity against a covariate, with bands.

    Parameters
    ----------
    *results
        A fit, a posterior or both, of a model with formulas.
    covariates : DataFrame or dict
        The values at which to evaluate, a row per point of the curve.
    quantity : str or callable
        A variable of ``model.along(covariates)``, such as ``"sojourn_mu"``, or a function of that
        Dataset; or ``"state_probability"``, the long run when the rows are one cycle.
    x : str, optional
        The column for the horizontal axis. By default the only column that varies, or the index.
    prob, model, figure
        As for `plot_sojourn`.

    Returns
    -------
    Figure

    See Also
    --------
    HSMM.along, HSMM.periodic

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> weather = bh.datasets.load("seattle_weather")
    >>> model = bh.MarkovChain(formulas={"transition": "~ wind"})
    >>> fit = bh.fit_mle(model, weather["precipitation"] > 0, covariates=weather)
    >>> figure = bh.plot_effect(fit, covariates={"wind": range(9)})
    """
    methods, table = canvas.by_method(results, model), pd.DataFrame(covariates)
    model, rows = canvas.first_model(methods), table.reset_index(drop=True)
    if not model.formulas:
        raise ValueError("This model has no formulas=, so nothing varies with covariates.")
    described = structure_of(model).natural | derived_parameters(structure_of(model))
    described["state_probability"] = Parameter.new("state_probability", Probability(), {})
    if isinstance(quantity, str) and quantity not in described:
        raise ValueError(f"There is no quantity {quantity!r}. Choose from {listed(described, 30)}.")

    def values(each: Any) -> xr.DataArray:
        found = each.periodic(rows) if quantity == "state_probability" else each.along(rows)
        return (found[quantity] if isinstance(quantity, str) else quantity(found)).transpose(
            "row", ...
        )

    template, bounds, index = values(model), None, _horizontal(table, x)
    shown = np.isfinite(template.to_numpy()).any(0) & (template.to_numpy() != 0).any(0)
    if isinstance(quantity, str) and not isinstance(described[quantity].constraint, Covariance):
        bounds = described[quantity].constraint.bounds
    found = {name: canvas.curves(each, values, prob, bounds) for name, each in methods.items()}
    # The axis of states gives the colours, and any others the panels.
    by_state = template.dims[1:2] in (("state",), ("next_state",))
    if not by_state:
        shown, found = shown[None], {name: curve[:, :, None] for name, curve in found.items()}
    others = template.dims[1 + by_state :]
    entries = list(map(tuple, np.argwhere(shown.any(0))))
    figure, axes = canvas.panels(figure, max(len(entries), 1), height=3.2)
    colours = state_colours(len(shown)) if by_state else [canvas.INK]
    for entry, ax in zip(entries, axes[:, 0], strict=False):
        places = canvas.along(ax, index)
        order = np.argsort(places, kind="stable")
        for method, curve in found.items():
            for state in np.flatnonzero(shown[:, *entry]):
                line = np.moveaxis(curve, (0, 1), (-2, -1))[state, *entry][:, order]
                canvas.draw_band(ax, places[order], line, method, colours[state])
        title = [f"{d} {template.get_index(d)[k]}" for d, k in zip(others, entry, strict=True)]
        ax.set_title(canvas.text(", ".join(title), 40), fontsize="medium")
        label = template.attrs.get("long_name", quantity) if isinstance(quantity, str) else ""
        ax.set_ylabel(canvas.text(label, 60).replace(", ", ",\n"))
    states = canvas.state_keys(model.states) if by_state else []
    canvas.legend(figure, states + canvas.method_keys(methods, prob))
    return figure


def _horizontal(table: pd.DataFrame, x: str | None) -> pd.Index:
    varying = table.columns[table.nunique() > 1]
    if x is None and len(varying) != 1:
        return table.index
    x = varying[0] if x is None else x
    if x not in table:
        raise ValueError(f"x={x!r} is not among the covariates' columns, {listed(table.columns)}.")
    return pd.Index(table[x])
