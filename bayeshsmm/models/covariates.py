"""A model with formulas, at chosen values of its covariates."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Params, xr
from bayeshsmm.data.covariates import as_table, select_variables
from bayeshsmm.data.symbols import listed
from bayeshsmm.families.namespace import NUMPY
from bayeshsmm.families.sojourn import Geometric, Nonparametric
from bayeshsmm.models.arguments import without
from bayeshsmm.models.binding import design_matrices
from bayeshsmm.models.derived import by_pair, derive, derived_parameters
from bayeshsmm.models.model import Model, holding, structure_of, values_of
from bayeshsmm.models.parameter import labelled
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.shifted_stays import LEFT_OVER, shifted_laws
from bayeshsmm.models.structure import Structure

#: What `along` says of the quantities that take each row's covariates to last for ever.
FROZEN = {
    "mean_sojourn": "mean stay, were the covariates to stay fixed",
    "limit_distribution": "share of time, were the covariates to stay fixed",
}


def table_of(model: Model, covariates: Any, named: dict[str, Any]) -> pd.DataFrame:
    """A table of covariates from one, from one row, or from keywords."""
    if isinstance(covariates, pd.Series):
        covariates = covariates.to_frame().T.infer_objects()
    structure = structure_of(model)
    variables = [*structure.variables, *(lag.name for lag in structure.lags)]
    for name in named.keys() - set(variables):
        raise ValueError(
            f"No formula uses {name!r}. The model's covariates are {listed(variables) or 'none'}."
        )
    covariates = as_table(covariates)
    if isinstance(covariates, pd.DataFrame):
        return covariates.assign(**named)
    named = dict(covariates or {}) | named
    scalars = not any(np.ndim(value) for value in named.values())
    return pd.DataFrame(named, index=[0] if scalars else None)


def values_at(model: Model, table: pd.DataFrame, chain_only: bool = False) -> Params:
    """The natural parameters along the rows of a table."""
    structure = structure_of(model)
    params = values_of(model, *["transition", "sojourn"] * chain_only)
    if structure.pending:
        raise ValueError("The formulas have not been coded yet. Fit the model first.")
    names = [
        name
        for name in structure.natural
        if not chain_only or name in structure.of("transition", "sojourn")
    ]
    matrices = design_matrices({k: v for k, v in structure.predictors.items() if k in names}, table)
    values = structure.expand(NUMPY, params, matrices, names)
    return {name: structure.natural[name].blanked(value) for name, value in values.items()}


def rows_of(table: pd.DataFrame, taken: Iterable[Any]) -> pd.Index:
    """The table's index as a dimension, which is called "row" if it has no name of its own."""
    return table.index.rename("row" if table.index.name in {None, *taken} else table.index.name)


def at(model: Model, covariates: Any = None, /, **named: Any) -> Any:
    """The model without formulas that this one is while the covariates keep given values.

    Give one row of a table, a dict or keywords: ``model.at(sin_day=0, cos_day=-1)``. A lag is a
    covariate such as ``"lag(y)"``. Under a hazard formula the stays become `Nonparametric`.
    """
    table, structure = table_of(model, covariates, named), structure_of(model)
    if len(table) != 1:
        raise ValueError(f"at takes one row of covariates, not {len(table)}. Use along for many.")
    values = values_at(model, table)
    changes: dict[str, Any] = {}
    if structure.inputs and structure.emissions:
        known = {
            k: v.matrix(select_variables(table, v.variables)).item()
            for k, v in structure.inputs.items()
        }
        families = {
            part.key: part.family.replace(**{k: int(known[v]) for k, v in part.inputs.items()})
            for part in structure.emission_parts
        }
        changes["emission"] = structure.emissions.family.with_columns(families)
    if structure.shifted:
        changes["sojourn"] = _frozen_stays(structure, values)
    plain = without_formulas(model, **changes)
    kept = structure_of(plain).parameters.keys() - (
        structure.of("sojourn") if structure.shifted else set()
    )
    return holding(plain, plain._params | {k: v[0] for k, v in values.items() if k in kept})


def _frozen_stays(structure: Structure, values: Params) -> Nonparametric:
    lasting, ending = shifted_laws(structure, values, lambda _: values[HAZARD][..., None])
    lasting[:, structure.stays.endless], ending[:, structure.stays.endless] = 0.0, 0.0
    if lasting[..., -1].max() * (1 - ending[..., -1]).max() > 1e4 * LEFT_OVER:
        raise ValueError(
            f"At these covariates a stay may last over {lasting.shape[2]:,} steps, which is too "
            "long for a table. Choose less extreme values."
        )
    pmf = (lasting * ending)[..., : int((lasting > LEFT_OVER / 100).sum(-1).max())]
    pmf = by_pair(structure, pmf)[0] if structure.stays.by_pair else pmf[0]
    pmf[..., 0] += ~pmf.any(-1)  # any law will do where none plays a part
    return Nonparametric(
        pmf / pmf.sum(-1, keepdims=True), by="transition" if pmf.ndim == 3 else "state"
    )


def along(model: Model, covariates: Any = None, /, **named: Any) -> "xr.Dataset":
    """The parameters at each row of a table of covariates.

    The rows lie along a dimension named after the table's index, or "row". `mean_sojourn` and
    `limit_distribution` are those of the chain frozen at each row. While covariates change, the
    share of time in each state lags behind them: use `periodic` or `state_distribution` for that.
    """
    table, structure = table_of(model, covariates, named), structure_of(model)
    values, described = values_at(model, table), structure.natural | derived_parameters(structure)
    shift = None if HAZARD not in values else np.nan_to_num(values[HAZARD])
    values |= derive(structure, values, [name for name in described if name not in values], shift)
    values = {k: np.broadcast_to(v, (len(table), *v.shape[1:])) for k, v in values.items()}
    taken = [*described, *(dim for each in described.values() for dim in each.dims)]
    found = labelled(described, values, rows_of(table, taken))
    for name in FROZEN.keys() & values.keys() if structure.designs_of(emissions=False) else ():
        found[name].attrs["long_name"] = FROZEN[name]
    return found


def without_formulas(model: Model, **changes: Any) -> Any:
    """The same structure with constant parameters, at the values given when it was built. `changes`
    are other families."""
    structure = structure_of(model)
    gone = {
        HAZARD,
        *structure.of_formulas,
        *(structure.of("sojourn") if "sojourn" in changes else ()),
    }
    named = without(model._arguments, lambda text: structure.named_by(text) in gone)
    kind: Any = type(model)
    plain = kind(**model._arguments | named | {"formulas": None} | changes)
    kept = structure_of(plain).parameters.keys() - gone
    return holding(plain, plain._params | {k: v for k, v in model._params.items() if k in kept})


def under_geometric_laws(model: Model) -> Any:
    """The model with a geometric law for each state's stays, and all else as it was built."""
    structure = structure_of(model)
    own = {
        *structure.stays.names(),
        *(k for k, v in structure.of_formulas.items() if v in structure.stays.names()),
    }
    named = without(model._arguments, lambda text: structure.named_by(text) in own)
    kind: Any = type(model)
    other = kind(**model._arguments | named | {"sojourn": Geometric()})
    return other.with_params(**{k: v for k, v in model._params.items() if k not in own})
