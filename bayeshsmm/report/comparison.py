"""The maximum-likelihood estimates and the posterior, side by side."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.basics import Array, equal_tails, quietly
from bayeshsmm.bayes.results import posterior
from bayeshsmm.families.constraints import Real, unwrapped, wrapped
from bayeshsmm.mle import MLEFit
from bayeshsmm.models.derived import reported
from bayeshsmm.models.model import Model, structure_of, values_of
from bayeshsmm.models.parameter import Parameter, chosen
from bayeshsmm.report.intervals import quantiles
from bayeshsmm.report.results import central_model, check_same_data, is_posterior, paired

VarNames = str | Sequence[str] | None
COLUMNS = [
    *("mle", "se", "mle_lower", "mle_upper"),
    *("mean", "sd", "lower", "upper"),
    *("z", "r_hat", "ess_bulk", "note"),
]


def compare_estimates(
    mle: MLEFit, idata: xr.DataTree, prob: float = 0.95, *, var_names: VarNames = None
) -> pd.DataFrame:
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
    var_names : list of str, optional
        The quantities to show. By default all but single random effects and the coefficients of
        smooths.

    Returns
    -------
    DataFrame
        A row per scalar that is not a constant. `mle`, `se`, `mle_lower`, `mle_upper` and `note`
        are those of ``mle.summary()``; `mean`, `sd`, `lower`, `upper`, `r_hat` and `ess_bulk`
        describe the draws; `z` is (mean - mle) / sd, and NaN for an estimate at infinity.
        Angles are summarised on the circle.

    See Also
    --------
    plot_estimates, MLEFit.summary

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> model = bh.HMM(2, emission=bh.emission.Poisson())
    >>> mle = bh.fit_mle(model, counts, random_seed=1)
    >>> idata = bh.fit_posterior(model, counts, random_seed=1, quiet=True)
    >>> bh.compare_estimates(mle, idata).loc["emission_mu[1]", ["mle", "mean"]].map(round).tolist()
    [26, 26]
    """
    if not (isinstance(mle, MLEFit) and is_posterior(idata)):
        raise TypeError(
            "compare_estimates takes the result of fit_mle and then a posterior, but was given a "
            f"{type(mle).__name__} and a {type(idata).__name__}."
        )
    tables = [table for _, table in by_quantity(mle, idata, prob, var_names)]
    return pd.concat(tables)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)


def by_quantity(
    mle: MLEFit | None, idata: xr.DataTree | None, prob: float, var_names: VarNames = None
) -> list[tuple[Parameter, pd.DataFrame]]:
    """The comparison's rows for each quantity, with the columns of whichever fits are given."""
    tails, relabelled = equal_tails(prob), False
    if mle is not None and idata is not None and isinstance(mle.model, Model):
        given, (mle, idata) = mle, paired(mle, idata)
        relabelled = mle is not given
    elif mle is not None and idata is not None:
        check_same_data(mle.sample, idata)
    quantities, unlisted = _quantities(mle, idata)
    quantities = chosen(
        {k: each for k, each in quantities.items() if each.free.any()}, var_names, unlisted
    )
    summary = mle.summary(prob, var_names=list(quantities)) if mle and quantities else None
    found, first = [], 0
    for quantity in quantities.values():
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


def _quantities(mle: MLEFit | None, idata: Any) -> tuple[dict[str, Parameter], Collection[str]]:
    """All of them, and the names of those that a default table leaves out."""
    if mle is not None:
        return mle.at_maximum.described, mle.at_maximum.unlisted
    if posterior.has_model(idata):
        model = central_model(idata)
        return reported(structure_of(model), values_of(model)), structure_of(model).penalties
    return {
        name: Parameter.new(name, Real(), {dim: tuple(value.get_index(dim)) for dim in value.dims})
        for name, value in idata["posterior"].dataset.isel(chain=0, draw=0).items()
    }, ()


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
