"""The maximum-likelihood estimates and the posterior, side by side."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.basics import Array, equal_tails, quietly
from bayeshsmm.bayes.results import posterior
from bayeshsmm.families.constraints import Real, wrapped
from bayeshsmm.mle import MLEFit
from bayeshsmm.models.derived import reported
from bayeshsmm.models.model import Model, structure_of, values_of
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.report.intervals import quantiles
from bayeshsmm.report.results import central_model, check_same_data, is_posterior, paired, unwrapped

COLUMNS = [
    *("mle", "se", "mle_lower", "mle_upper"),
    *("mean", "sd", "lower", "upper"),
    *("z", "r_hat", "ess_bulk", "note"),
]


def compare_estimates(mle: MLEFit, idata: xr.DataTree, prob: float = 0.95) -> pd.DataFrame:
    """Tabulate the maximum-likelihood estimates beside the posterior.

    The states of each draw are first aligned with the fit's. Where the priors tell states apart,
    the posterior keeps its labels and the fit is relabelled. The states of a PyMC model of your
    own are left as they are.

    Parameters
    ----------
    mle
        What `fit_mle` returned.
    idata : DataTree
        What `fit_posterior` or `pm.sample` returned for the same model and data.
    prob : float
        The probability of both intervals. The posterior's is equal-tailed.

    Returns
    -------
    DataFrame
        A row per scalar that is not a constant. `mle`, `se`, `mle_lower`, `mle_upper` and `note`
        are those of ``mle.summary()``; `mean`, `sd`, `lower`, `upper`, `r_hat` and `ess_bulk`
        describe the draws; `z` is (mean - mle) / sd, and NaN for an estimate at infinity.
        Angles are summarised on the circle.
    """
    if not (isinstance(mle, MLEFit) and is_posterior(idata)):
        raise TypeError(
            "compare_estimates takes the result of fit_mle and then a posterior, but was given a "
            f"{type(mle).__name__} and a {type(idata).__name__}."
        )
    tables = [table for _, table in by_quantity(mle, idata, prob)]
    return pd.concat(tables)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)


def by_quantity(
    mle: MLEFit | None, idata: xr.DataTree | None, prob: float
) -> list[tuple[Parameter, pd.DataFrame]]:
    """The comparison's rows for each quantity, with the columns of whichever fits are given."""
    tails, relabelled = equal_tails(prob), False
    if mle is not None and idata is not None and isinstance(mle.model, Model):
        given, (mle, idata) = mle, paired(mle, idata)
        relabelled = mle is not given
    elif mle is not None and idata is not None:
        check_same_data(mle.sample, idata)
    summary = None if mle is None else mle.summary(prob)
    found, first = [], 0
    for quantity in filter(lambda each: each.free.any(), _quantities(mle, idata)):
        table = pd.DataFrame(index=quantity.free_labels)
        if summary is not None:
            # By position: the states 1 and "1" have the same label.
            table = summary.iloc[first : (first := first + len(table))]
        if idata is not None:
            table = table.assign(**_described(_draws(idata, quantity), quantity.circular, tails))
        if summary is not None and idata is not None:
            gap = table["mean"] - table["mle"].where(np.isfinite(table["mle"]))
            table["z"] = (wrapped(gap) if quantity.circular else gap) / table["sd"]
        if relabelled:
            table["note"] = table["note"].replace("", "relabelled to follow the priors")
        found.append((quantity, table))
    return found


def _quantities(mle: MLEFit | None, idata: Any) -> list[Parameter]:
    if mle is not None:
        return list(mle.at_maximum.described.values())
    if posterior.has_model(idata):
        model = central_model(idata)
        return list(reported(structure_of(model), values_of(model)).values())
    return [
        Parameter.new(name, Real(), {dim: tuple(value.get_index(dim)) for dim in value.dims})
        for name, value in idata["posterior"].dataset.isel(chain=0, draw=0).items()
    ]


def _draws(idata: xr.DataTree, quantity: Parameter) -> Array:
    """[chains, draws, entries shown]."""
    found = idata["posterior"].get(posterior.stored(quantity.name))
    if found is None or found.shape[2:] != quantity.shape:
        raise ValueError(
            f"The posterior has no draws of {quantity.name} with shape {quantity.shape}. "
            "Fit the same model both ways."
        )
    return found.to_numpy().astype(float)[..., quantity.free]


@quietly
def _described(draws: Array, circular: bool, tails: list[float]) -> dict[str, Array]:
    from arviz_stats.base import array_stats

    draws = unwrapped(draws, (0, 1)) if circular else draws
    flat = draws.reshape(-1, draws.shape[2])
    lower, upper = quantiles(flat, tails)
    return {
        "mean": flat.mean(0),
        "sd": flat.std(0, ddof=1),
        "lower": lower,
        "upper": upper,
        "r_hat": array_stats.rhat(draws, chain_axis=0, draw_axis=1),
        "ess_bulk": array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk"),
    }
