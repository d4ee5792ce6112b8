"""Maximum likelihood for a user's own PyMC model."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import extract_obs_data
from pytensor.graph.traversal import ancestors

from bayeshsmm.bayes.density import Density, flattened
from bayeshsmm.bayes.modes import climb, curvature_at, scales_at
from bayeshsmm.bayes.tensors import check_precision
from bayeshsmm.families.family import whole_number
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle import FitWarning, MLEFit
from bayeshsmm.mle.information import MOST_PARAMETERS, wald_interval
from bayeshsmm.mle.progress import Progress
from bayeshsmm.models.likelihood import quietly
from bayeshsmm.models.model import Seed

#: The log-likelihood falls by less than this over a unit step only where it is flat.
_FLAT = 1e-5
#: Deterministic variables with more entries than this, such as one by time step, are not reported.
_MOST_ENTRIES = 1000


@dataclass(frozen=True, eq=False, repr=False)
class PyMCFit:
    """The maximum of a PyMC model's likelihood.

    Attributes
    ----------
    model : pm.Model
    loglik : float
    converged : bool
    n_parameters : int
        The number of unconstrained coordinates.
    observed : dict
        The data of each observed variable.
    estimates : Dataset
        The free and the deterministic variables.
    cov : DataFrame
        The covariance of the free variables' entries; NaN for those with no standard error.
    """

    model: pm.Model
    loglik: float
    converged: bool
    n_parameters: int
    observed: dict[str, Array]
    estimates: xr.Dataset
    cov: pd.DataFrame
    #: For each entry that is not a constant: mle, se, note, and the ends of its range.
    _entries: pd.DataFrame

    def __repr__(self) -> str:
        return (
            f"PyMCFit(loglik={self.loglik:.4f}, n_parameters={self.n_parameters}, "
            f"aic={self.aic:.2f}, bic={self.bic:.2f}, converged={self.converged})"
        )

    @property
    def n_points(self) -> int:
        return sum(len(np.atleast_1d(x)) for x in self.observed.values())

    @property
    def n_observed(self) -> int:
        """The number of time points that are not missing, which BIC counts."""
        rows = (np.atleast_1d(x) for x in self.observed.values())
        return sum(int((~np.isnan(x.reshape(len(x), -1)).all(1)).sum()) for x in rows)

    aic, bic = (vars(MLEFit)[name] for name in ("aic", "bic"))

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """A row per scalar: estimate, standard error, an interval that stays in range, and note."""
        table = self._entries
        value, se, low, high = (table[key].to_numpy() for key in ("mle", "se", "low", "high"))
        lower, upper = wald_interval(value, se, prob, low, high)
        return table[["mle", "se"]].assign(mle_lower=lower, mle_upper=upper, note=table["note"])


def fit_mle(
    model: pm.Model,
    *,
    n_starts: int = 8,
    initvals: dict[str, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    compile_kwargs: dict[str, Any] | None = None,
) -> PyMCFit:
    """Maximise the likelihood of a PyMC model's observed variables, leaving out the priors.

    The priors still set each variable's range and where the search starts, and so the labels of
    the states. Potentials count as part of the likelihood. This does not apply to random effects,
    whose likelihood is an integral over them; a model that has any is refused.

    Parameters
    ----------
    model : pm.Model
    n_starts : int
        The first start is the model's initial point, and the others are scattered around it.
    initvals : dict, optional
        As for `pm.sample`.
    random_seed : int or Generator, optional
    progressbar : bool
        Whether to show one when the fit takes more than two seconds.
    compile_kwargs : dict, optional
        Its ``mode`` replaces compilation with Numba.
    """
    check_precision()
    _check(model)
    rng, mode = np.random.default_rng(random_seed), (compile_kwargs or {}).get("mode")
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        start = make_initial_point_fn(model=model, overrides=initvals)(rng.integers(2**31))
    arrays = [start[value.name] for value in model.value_vars]
    shapes, first = [array.shape for array in arrays], flattened(arrays)
    if len(first) > MOST_PARAMETERS:
        raise ValueError(
            f"The model has {len(first):,} parameters; the limit is {MOST_PARAMETERS:,}."
        )
    likelihood = Density(model, model.logp([*model.observed_RVs, *model.potentials]), shapes, mode)
    # The priors are evaluated a few times only, to learn how far to scatter the starts.
    prior = Density(model, model.logp(model.free_RVs), shapes, "FAST_COMPILE")
    reach, tops = scales_at(prior, first), []
    with Progress("Fitting", whole_number("n_starts", n_starts, 1), progressbar) as progress:
        for number in range(n_starts):
            top = first + reach * rng.uniform(-1, 1, len(first)) * (number > 0)
            for tolerance in (1e-2, 1e-6):
                found = climb(
                    likelihood, top, np.minimum(scales_at(likelihood, top), reach), tolerance
                )
                top = found.x
            tops.append(found)
            progress.advance()
    highest = max(top.fun for top in tops)
    if not np.isfinite(highest):
        raise ValueError("The data are impossible at every start. Give better initvals=.")
    # Copies of the maximum under other labels tie, and the priors choose among them.
    best = max((top for top in tops if top.fun > highest - 1e-4), key=lambda top: prior(top.x)[0])
    if not best.success:
        warnings.warn(
            "The fit did not converge. Give initvals=, or simplify the model.",
            FitWarning,
            stacklevel=3,
        )
    estimates, entries, cov = _described(
        likelihood, best.x, np.minimum(scales_at(likelihood, best.x), reach)
    )
    observed = {
        v.name: np.array(extract_obs_data(model.rvs_to_values[v])) for v in model.observed_RVs
    }
    return PyMCFit(
        model, float(best.fun), bool(best.success), len(first), observed, estimates, cov, entries
    )


def _check(model: pm.Model) -> None:
    if not model.observed_RVs or not model.free_RVs:
        raise ValueError("The model needs an observed variable and a free one to be fitted.")
    for variable in model.discrete_value_vars:
        raise ValueError(f"{variable.name} is discrete, and has no gradient. Fix it or sum it out.")
    for variable in model.free_RVs:
        if set(ancestors(variable.owner.inputs)) & set(model.free_RVs):
            raise ValueError(
                f"The prior of {variable.name} depends on another variable, which makes it a "
                "random effect. fit_mle does not apply to random effects: their likelihood is an "
                "integral, and not a maximum. Sample the model with pm.sample."
            )


def _labelled(model: pm.Model, name: str, value: Array) -> xr.DataArray:
    given = model.named_vars_to_dims.get(name) or [None] * value.ndim
    dims = [dim or f"{name}_dim_{k}" for k, dim in enumerate(given)]
    coords = {
        d: list(model.coords.get(d) or range(n)) for d, n in zip(dims, value.shape, strict=True)
    }
    return xr.DataArray(np.array(value), coords, dims)


def _labels(name: str, array: xr.DataArray) -> list[str]:
    """As ArviZ writes them."""
    axes = [[str(label) for label in array.get_index(dim)] for dim in array.dims]
    entries = (
        ", ".join(axis[k] for axis, k in zip(axes, at, strict=True))
        for at in np.ndindex(array.shape)
    )
    return [f"{name}[{entry}]" if axes else name for entry in entries]


@quietly
def _described(
    likelihood: Density, point: Array, scales: Array
) -> tuple[xr.Dataset, pd.DataFrame, pd.DataFrame]:
    """The estimates, the table of their entries and the covariance, by the delta method."""
    model, step, size = likelihood.model, 1e-3, len(point)
    variables = [*model.free_RVs, *model.deterministics]
    values = likelihood.batched(variables)(point[None])
    kept = [k for k, x in enumerate(values) if x.size <= _MOST_ENTRIES or k < len(model.free_RVs)]
    estimates = {variables[k].name: _labelled(model, variables[k].name, values[k][0]) for k in kept}
    labels = [label for name, array in estimates.items() for label in _labels(name, array)]
    function = likelihood.batched([variables[k] for k in kept])

    def entries(points: Array) -> Array:
        return np.concatenate([x.reshape(len(points), -1) for x in function(points)], axis=1)

    moves, value = np.diag(step * scales), entries(point[None])[0]
    jacobian = (entries(point + moves) - entries(point - moves)).T / (2 * step)
    information, directions = np.linalg.eigh(curvature_at(likelihood, point, scales, step))
    curved = information > _FLAT
    loadings = jacobian @ (directions[:, curved] / np.sqrt(information[curved]))
    unsupported = np.linalg.norm(jacobian @ directions[:, ~curved], axis=1)
    loadings[unsupported > 0.01 * np.linalg.norm(jacobian, axis=1)] = np.nan
    se = np.linalg.norm(loadings, axis=1) if curved.any() else np.full(len(value), np.nan)
    # An entry's range ends where it stops moving, however far any coordinate goes.
    far, farther = (
        entries(point + np.concatenate([np.eye(size), -np.eye(size)]) * r) for r in (60, 120)
    )
    ends = {}
    for key, extreme, endless in [("low", np.min, -np.inf), ("high", np.max, np.inf)]:
        reached, limit = extreme(far, axis=0), extreme(farther, axis=0)
        ends[key] = np.where(
            np.isclose(reached, limit, rtol=1e-12, atol=1e-12 * np.abs(value)), limit, endless
        )
    note = np.where(np.isnan(se), "on the boundary, or not identified", "")
    table = pd.DataFrame({"mle": value, "se": se, "note": note, **ends}, labels).astype(
        {"note": str}
    )
    free, moving = sum(estimates[v.name].size for v in model.free_RVs), np.ptp(far, axis=0) != 0
    cov = pd.DataFrame(loadings[:free] @ loadings[:free].T, labels[:free], labels[:free])
    return xr.Dataset(estimates), table[moving & np.isfinite(value)], cov
