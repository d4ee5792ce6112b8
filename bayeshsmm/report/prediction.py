"""Forecasts from a fit or a posterior."""

from typing import Any

import xarray as xr

from bayeshsmm.models.forecasting import forecast_mixture
from bayeshsmm.report.adoption import as_result
from bayeshsmm.report.results import Result, is_posterior, models_of, sample_for

_DRAWS = 400


def forecast(
    result: Result,
    data: Any = None,
    horizon: int | None = None,
    *,
    prob: float = 0.95,
    draws: int | None = _DRAWS,
    known_states: Any = None,
    covariates: Any = None,
    future_covariates: Any = None,
    model: Any = None,
) -> xr.Dataset:
    """Forecast the states, the observations and the rest of the present stay.

    For a posterior it is the mixture of the exact forecasts under its draws, so it includes the
    uncertainty of the parameters. For a fit it is that of the model at the estimates.

    Parameters
    ----------
    result
        A fit, a posterior or a model with values.
    data : optional
        The series so far. By default the one that was fitted. It does not update the parameters.
    horizon : int
        The number of steps ahead.
    prob : float
        The probability of the interval of each observation.
    draws : int or None
        The number of evenly spaced draws to use; None for all.
    known_states, covariates : optional
        Aligned with `data`.
    future_covariates : DataFrame, optional
        For a model with formulas, a row for each step ahead.
    model : pm.Model, optional
        The model that `pm.sample` drew from, if this is not in its ``with`` block.

    Returns
    -------
    Dataset
        As a model's `forecast` returns it.

    See Also
    --------
    plot_forecast, HSMM.forecast

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> bh.forecast(fit, horizon=3)["observation_mean"].round(1).to_numpy()
    array([16.2, 16.7, 17.2])
    """
    result = as_result(result, model)
    if horizon is None:
        raise TypeError("Say how many steps to forecast, as in forecast(fit, horizon=10).")
    if draws != _DRAWS and not is_posterior(result):
        raise ValueError("draws= is for a posterior. A fit or a model has one set of values.")
    return forecast_mixture(
        models_of(result, draws),
        sample_for(result, data, known_states, covariates),
        horizon,
        prob=prob,
        future_covariates=future_covariates,
    )
