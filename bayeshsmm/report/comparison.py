"""The maximum-likelihood estimates and the posterior, side by side."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.bayes import posterior
from bayeshsmm.families import Angle
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle import MLEFit
from bayeshsmm.models.derived import reported
from bayeshsmm.models.likelihood import quietly
from bayeshsmm.report.intervals import equal_tails, quantiles
from bayeshsmm.report.results import central_model, check_same_data, is_posterior, paired, unwrapped

COLUMNS = [
    *("mle", "se", "mle_lower", "mle_upper"),
    *("mean", "sd", "lower", "upper"),
    *("z", "r_hat", "ess_bulk", "note"),
]


@dataclass(frozen=True, eq=False)
class Quantity:
    """A named array, and which of its entries have a row."""

    name: str
    coords: dict[str, tuple[Any, ...]]
    shown: Array
    circular: bool = False

    @property
    def entries(self) -> list[str]:
        """The labels of each entry shown, as in ``dry, wet``."""
        axes = list(self.coords.values())
        return [
            ", ".join(str(axis[k]) for axis, k in zip(axes, index, strict=True))
            for index in np.argwhere(self.shown)
        ]

    @property
    def rows(self) -> list[str]:
        return [f"{self.name}[{entry}]" if self.coords else self.name for entry in self.entries]


def compare_estimates(mle: Any, idata: xr.DataTree, prob: float = 0.95) -> pd.DataFrame:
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
    if not (is_fit(mle) and is_posterior(idata)):
        raise TypeError(
            "compare_estimates takes the result of fit_mle and then a posterior, but was given a "
            f"{type(mle).__name__} and a {type(idata).__name__}."
        )
    tables = [table for _, table in by_quantity(mle, idata, prob)]
    return pd.concat(tables)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)


def is_fit(result: Any) -> bool:
    """Whether this came from `fit_mle`, for a model of this package or of PyMC."""
    return hasattr(type(result), "summary") and hasattr(result, "loglik")


def by_quantity(
    mle: Any | None, idata: xr.DataTree | None, prob: float
) -> list[tuple[Quantity, pd.DataFrame]]:
    """The comparison's rows for each quantity, with the columns of whichever fits are given."""
    tails, relabelled = equal_tails(prob), False
    if isinstance(mle, MLEFit) and idata is not None:
        given, (mle, idata) = mle, paired(mle, idata)
        relabelled = mle is not given
    elif mle is not None and idata is not None:
        check_same_data(mle.observed, idata)
    summary = None if mle is None else mle.summary(prob)
    found, first = [], 0
    for quantity in _quantities(mle, idata, summary):
        table = pd.DataFrame(index=quantity.rows)
        if summary is not None:
            # By position where possible: the states 1 and "1" have the same label.
            rows = slice(first, first := first + len(table))
            table = summary.iloc[rows] if isinstance(mle, MLEFit) else summary.loc[table.index]
        if idata is not None:
            table = table.assign(**_described(_draws(idata, quantity), quantity.circular, tails))
        if summary is not None and idata is not None:
            gap = table["mean"] - table["mle"].where(np.isfinite(table["mle"]))
            table["z"] = (wrapped(gap) if quantity.circular else gap) / table["sd"]
        if relabelled:
            table["note"] = table["note"].replace("", "relabelled to follow the priors")
        found.append((quantity, table))
    return found


def _quantities(mle: Any, idata: Any, summary: Any) -> list[Quantity]:
    if isinstance(mle, MLEFit) or (mle is None and posterior.has_model(idata)):
        model = central_model(mle or idata)
        found = [
            Quantity(name, p.coords, p.free, isinstance(p.constraint, Angle))
            for name, p in reported(model.structure, model.values()).items()
        ]
        return [quantity for quantity in found if quantity.shown.any()]
    values = mle.estimates if mle else idata["posterior"].dataset.isel(chain=0, draw=0)
    found = []
    for name, value in values.items():
        coords = {dim: tuple(value.get_index(dim)) for dim in value.dims}
        shown = np.ones(value.shape, bool)
        if summary is not None:
            shown = pd.Index(Quantity(name, coords, shown).rows).isin(summary.index)
        found.append(Quantity(name, coords, shown.reshape(value.shape)))
    return [quantity for quantity in found if quantity.shown.any()]


def _draws(idata: xr.DataTree, quantity: Quantity) -> Array:
    """[chains, draws, entries shown]."""
    found = idata["posterior"].get(posterior.stored(quantity.name))
    if found is None or found.shape[2:] != quantity.shown.shape:
        raise ValueError(
            f"The posterior has no draws of {quantity.name} with shape {quantity.shown.shape}. "
            "Fit the same model both ways."
        )
    return found.to_numpy().astype(float)[..., quantity.shown]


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
