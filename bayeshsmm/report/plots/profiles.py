"""Each parameter's profile likelihood over its prior and posterior: why the two fits differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from scipy.interpolate import PchipInterpolator
from scipy.ndimage import gaussian_filter1d

from bayeshsmm.basics import Array, quietly
from bayeshsmm.bayes.results import posterior
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.mle.profile import Quantity, Surface
from bayeshsmm.mle.table import entry_of
from bayeshsmm.models.parameter import chosen
from bayeshsmm.report.colours import state_colours
from bayeshsmm.report.plots import canvas
from bayeshsmm.report.results import Result

#: The roots of the deviance at which a profile is computed.
_LEVELS = (0.3, 0.7, 1.1, 1.5, 1.96, 2.5, 3.0)
_BINS = 200


def plot_profiles(
    *results: Result,
    var_names: str | Sequence[str] | None = None,
    model: Any = None,
    figure: FigureBase | None = None,
) -> Any:
    """Plot each parameter's profile likelihood, over its posterior and prior densities.

    Each curve has a peak of 1. The 95% profile interval is where the likelihood is above the grey
    line. A positive quantity that spans decades is shown by the density of its log.

    Parameters
    ----------
    *results
        A fit, and optionally a posterior and what `sample_prior_predictive` returned.
    var_names : list of str, optional
        The quantities to show, derived ones too. By default the parameters.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.
    figure : Figure or SubFigure, optional

    Returns
    -------
    Figure

    See Also
    --------
    MLEFit.summary, sample_prior_predictive

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> figure = bh.plot_profiles(fit, var_names=["emission_mu"])
    """
    methods: dict[str, Any] = canvas.by_method(results, model)
    if "MLE" not in methods or "model" in methods:
        raise ValueError("plot_profiles takes what fit_mle returns, and then any draws.")
    estimates = methods["MLE"].at_maximum
    surface, derived = estimates.profiled("profile"), estimates.described.keys() - estimates.params
    shown = chosen(estimates.described, var_names, derived)
    figure, axes = canvas.panels(figure, sum(p.free.sum() for p in shown.values()), height=2.0)
    panels, colours = iter(axes[:, 0]), state_colours(len(estimates.structure.states))
    for name, parameter in shown.items():
        value, _, low, high = estimates.entries(name, estimates.curvature.scalars[name].se)
        low, high = np.broadcast_arrays(low, high, value)[:2]
        for k, index in enumerate(map(tuple, np.argwhere(parameter.free))):
            draws = {
                method: posterior.flat(tree["posterior"][posterior.stored(name)])[:, *index]
                for method, tree in methods.items()
                if method != "MLE"
            }
            if parameter.circular:
                draws = {method: value[k] + wrapped(x - value[k]) for method, x in draws.items()}
            curve = _curve(surface, entry_of(estimates, name, k), value[k], low[k], high[k])
            colour = colours[index[0]] if parameter.dims[:1] == ("state",) else canvas.INK
            _draw(ax := next(panels), curve, draws, colour)
            ax.set_title(canvas.text(parameter.label(index), 40), fontsize="small")
    names = {"MLE": "profile likelihood"}
    canvas.legend(
        figure,
        [
            (Line2D([], [], color=canvas.INK, linestyle=canvas.LINES[k]), names.get(k, k))
            for k in methods
        ],
    )
    return figure


def _curve(surface: Surface, quantity: Quantity, value: float, low: float, high: float) -> Array:
    """[2, points] values in ascending order, and the signed root of the deviance at each."""
    points = [(value, 0.0)]
    for sign in (-1, 1):
        start = None
        for level in _LEVELS:
            end, deviance, start = surface.end(quantity, sign * level, low, high, start)
            points.append((end, sign * np.sqrt(np.clip(deviance, 0, level**2))))
            if not low < end < high:
                break
    found = np.array(points).T
    return found[:, np.unique(found[0], return_index=True)[1]]


@quietly
def _draw(ax: Axes, curve: Array, draws: dict[str, Array], colour: str) -> None:
    known = curve[:, np.isfinite(curve).all(0)]
    reach = np.append(
        known[0], np.quantile(draws["posterior"], [0.002, 0.995]) if "posterior" in draws else []
    )
    if not reach.size or not np.ptp(reach) > 0:
        return
    logs = reach.min() > 0 and reach.max() > max(30 * reach.min(), 1)
    scale, back = (np.log, np.exp) if logs else (np.asarray, np.asarray)
    edges = np.linspace(scale(reach.min()), scale(reach.max()), _BINS + 1)
    x = (edges[1:] + edges[:-1]) / 2
    for method, values in draws.items():
        counts = np.histogram(scale(values), edges)[0] * 1.0
        spread = np.sqrt(np.cov(np.arange(_BINS), aweights=counts + 1e-9, ddof=0))
        density = gaussian_filter1d(counts, max(0.8 * spread * (counts.sum() + 1) ** -0.2, 1))
        shade = colour if method == "posterior" else canvas.GREY
        ax.plot(back(x), density / density.max(), color=shade, linestyle=canvas.LINES[method])
        ax.fill_between(back(x), density / density.max(), color=shade, alpha=0.2, linewidth=0)
    if known.shape[1] > 1:
        root = PchipInterpolator(scale(known[0]), known[1], extrapolate=False)(x)
        ax.plot(back(x), np.exp(-(root**2) / 2), color=canvas.INK, linestyle=canvas.LINES["MLE"])
    ax.axhline(np.exp(-(1.96**2) / 2), color=canvas.GREY, linewidth=0.6)
    ax.set(xscale="log" if logs else "linear", ylim=(0, 1.05), yticks=[0, 1])
