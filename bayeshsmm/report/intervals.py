"""An interval for any function of a model, by its profile, the delta method or draws."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.basics import Array, Params, Seed, equal_tails, quietly
from bayeshsmm.mle import MLEFit
from bayeshsmm.mle.information import wald_interval
from bayeshsmm.mle.profile import Surface
from bayeshsmm.models import Model
from bayeshsmm.models.model import holding, structure_of
from bayeshsmm.report.adoption import as_result
from bayeshsmm.report.results import models_at, models_of

Quantity = Callable[[Any], Any]
Bounds = tuple[float | None, float | None] | None
_MOST_PROFILES = 12


def interval(
    fit: Any,
    function: Quantity,
    *,
    prob: float = 0.95,
    method: str | None = None,
    bounds: Bounds = None,
    draws: int | None = None,
    replicates: xr.Dataset | None = None,
    n: int | None = None,
    n_jobs: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    model: Any = None,
) -> xr.Dataset:
    """Estimate a function of the model, with an interval.

    Parameters
    ----------
    fit : MLEFit or posterior
    function : callable
        From a model with values to a number, an array, a Series, a DataFrame, a DataArray or a
        dict of numbers.
    prob : float
        The probability of the interval.
    method : {"profile", "delta", "bootstrap", "posterior"}, optional
        For an `MLEFit`, by default a profile where `summary` has one and the function gives up to
        12 numbers, and else the delta method. The last two give equal-tailed intervals.
    bounds : (low, high), optional
        The function's range, with None for an open end. The delta method then works on the log
        or logit scale, so that the interval stays within it.
    draws : int, optional
        Use this many evenly spaced draws of a posterior, and not all.
    replicates : Dataset, optional
        What ``fit.bootstrap()`` returned, to be used again.
    n, n_jobs, random_seed, progressbar
        For ``fit.bootstrap``, if there are no `replicates`. By default 200 refits on one core.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.

    Returns
    -------
    Dataset
        `estimate` (the value at the MLE, or the posterior mean), `lower` and `upper`, labelled as
        the function's result is. The delta method gives NaN limits for what is not identified.

    See Also
    --------
    MLEFit.summary, MLEFit.bootstrap

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(states=2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> bh.interval(fit, lambda m: m.params["emission_mu"], bounds=(0, None))["lower"].shape
    (2,)
    """
    given, fit, asked = fit, as_result(fit, model), method
    method = _checked_method(fit, method, replicates)
    resamples = method == "bootstrap" and replicates is None
    for name, value, used in [
        ("draws", draws, method == "posterior"),
        ("replicates", replicates, method == "bootstrap"),
        ("n", n, resamples),
        ("n_jobs", n_jobs, resamples),
    ]:
        if value is not None and not used:
            also = (
                " and these replicates" if replicates is not None and name != "replicates" else ""
            )
            raise ValueError(f"{name}= plays no part with method={method!r}{also}. Drop it.")
    tails = equal_tails(prob)
    low, high = _checked_bounds(bounds)
    if not callable(function):
        raise TypeError(
            "function must take a model, as in lambda m: m.mean_sojourn(), but is a "
            f"{type(function).__name__}."
        )
    if isinstance(fit, xr.DataTree):
        models = models_of(fit, draws)
        template = _labelled(function(models[0]))
        values = _evaluated(function, models, template)
        estimate, limits = quietly(np.mean)(values, 0), quantiles(values, tails)
    else:
        template = _labelled(function(fit.model))
        estimate = template.to_numpy()
        if method != "bootstrap":
            limits = _by_delta_method(fit, function, estimate, prob, low, high)
            wanted = asked == "profile" or (asked is None and estimate.size <= _MOST_PROFILES)
            if wanted and (surface := fit.at_maximum.profiled(asked)):
                method, finite = "profile", np.isfinite(limits).all(0)
                limits[:, finite] = _by_profile(
                    surface, fit.model, function, estimate, finite, prob, low, high
                )
        else:
            if replicates is None:
                replicates = given.bootstrap(
                    200 if n is None else n,
                    n_jobs=n_jobs or 1,
                    random_seed=random_seed,
                    progressbar=progressbar,
                )
            values = _evaluated(function, _replicated_models(fit.model, replicates), template)
            limits = quantiles(values, tails)
    _check_within(estimate, low, high)
    named = zip(("estimate", "lower", "upper"), (estimate, *limits), strict=True)
    variables = {name: (template.dims, np.array(value)) for name, value in named}
    return xr.Dataset(variables, template.coords, {"prob": prob, "method": method})


@quietly
def quantiles(values: Array, levels: list[float]) -> Array:
    """Quantiles along the first axis. Next to an infinite value they are not interpolated."""
    found = np.quantile(values, levels, axis=0)
    if np.isinf(values).any():
        nearest = np.quantile(values, levels, axis=0, method="nearest")
        return np.where(np.isnan(found), nearest, found)
    return found


def _checked_method(fit: Any, method: str | None, replicates: xr.Dataset | None) -> str:
    if isinstance(fit, Model):
        raise TypeError("A model has no uncertainty. Pass what fit_mle or fit_posterior returns.")
    if isinstance(fit, xr.DataTree):
        what, allowed = "a posterior", ["posterior"]
    elif replicates is not None:
        what, allowed = "replicates", ["bootstrap"]
    else:
        what, allowed = "an MLEFit", ["profile", "delta", "bootstrap"]
    if method not in (None, *allowed):
        raise ValueError(
            f"For {what}, method must be {' or '.join(map(repr, allowed))}, not {method!r}."
        )
    return method or allowed[0]


def _checked_bounds(bounds: Bounds) -> tuple[float, float]:
    if bounds is None:
        return -np.inf, np.inf
    if np.asarray(bounds).shape == (2,):
        low = -np.inf if bounds[0] is None else bounds[0]
        high = np.inf if bounds[1] is None else bounds[1]
        if low < high:
            return low, high
    raise ValueError(f"bounds must be (low, high), such as (0, 1) or (0, None), not {bounds!r}.")


def _numbers(value: Any) -> Array:
    if isinstance(value, xr.Dataset):
        raise TypeError(
            f"The function returned a Dataset. Pick one of {', '.join(map(str, value))} from it."
        )
    try:
        return np.array(list(value.values()) if isinstance(value, Mapping) else value, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(
            f"The function must return a number or an array of numbers, not {value!r:.60}."
        ) from None


def _labelled(value: Any) -> xr.DataArray:
    numbers = _numbers(value)
    if isinstance(value, Mapping) and numbers.ndim == 1:
        value = pd.Series(numbers, pd.Index(list(value), name="quantity"))
    if isinstance(value, pd.Series | pd.DataFrame | xr.DataArray):
        return xr.DataArray(value).copy(data=numbers)
    return xr.DataArray(numbers)


def _evaluated(function: Quantity, models: list[Model], template: xr.DataArray) -> Array:
    values = np.empty((len(models), *template.shape))
    for k, model in enumerate(models):
        value = _numbers(function(model))
        if value.shape != template.shape:
            raise ValueError(
                f"The function returned shape {template.shape} for one set of values and "
                f"{value.shape} for another. Give it a fixed horizon or length."
            )
        values[k] = value
    return values


def _replicated_models(model: Model, replicates: xr.Dataset) -> list[Model]:
    draws = {}
    for name, parameter in structure_of(model).parameters.items():
        found = replicates.get(name)
        if found is None or found.dims[:1] != ("replicate",) or found.shape[1:] != parameter.shape:
            raise ValueError(
                f"replicates lacks this model's {name}. Pass what this fit's bootstrap() returned."
            )
        draws[name] = found.to_numpy()
    return models_at(model, draws)


def _check_within(estimate: Array, low: float, high: float) -> None:
    if not np.allclose(np.clip(estimate, low, high), estimate, 1e-9, 1e-9, equal_nan=True):
        raise ValueError(
            f"The estimates run from {np.nanmin(estimate):g} to {np.nanmax(estimate):g}, outside "
            f"the bounds {low:g} and {high:g}. Give the function's whole range."
        )


def _by_delta_method(
    fit: MLEFit, function: Quantity, estimate: Array, prob: float, low: float, high: float
) -> Array:
    inside = np.clip(estimate, low, high)
    se = fit.at_maximum.curvature.delta(
        lambda params: _numbers(function(holding(fit.model, params)))
    ).se
    # A value that the structure or a boundary decides varies by rounding alone.
    se = se.reshape(estimate.shape)
    rounding = (se < 1e-11 * np.abs(inside)) | (inside == low) | (inside == high)
    return np.array(wald_interval(inside, np.where(rounding, 0.0, se), prob, low, high))


def _by_profile(
    surface: Surface,
    model: Model,
    function: Quantity,
    estimate: Array,
    wanted: Array,
    prob: float,
    low: float,
    high: float,
) -> Array:
    """[2, entries wanted]. One that nothing moves is its own interval."""

    def entry(k: Any, values: Params) -> Array:
        models = models_at(model, {name: values[name] for name in structure_of(model).parameters})
        return np.array([_numbers(function(each)).flat[k] for each in models])

    ends = [surface.interval(partial(entry, k), prob, low, high) for k in np.flatnonzero(wanted)]
    lower, upper = np.reshape(ends, (-1, 2)).T
    return np.array([np.fmin(lower, estimate[wanted]), np.fmax(upper, estimate[wanted])])
