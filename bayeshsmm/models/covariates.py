"""A model with formulas, at chosen values of its covariates."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Params, xr
from bayeshsmm.data.covariates import as_table
from bayeshsmm.data.symbols import listed
from bayeshsmm.families.namespace import NUMPY
from bayeshsmm.models.derived import derive, derived_parameters
from bayeshsmm.models.model import Model, holding, structure_of, values_of
from bayeshsmm.models.parameter import coefficients_of, labelled
from bayeshsmm.models.structure import Structure, named_by


def _at_rows(
    model: Model, covariates: Any, named: dict[str, Any]
) -> tuple[Structure, Params, pd.Index]:
    """The natural parameters along the rows of a table, of one row, or of keywords."""
    if isinstance(covariates, pd.Series):
        covariates = covariates.to_frame().T.infer_objects()
    variables = [v for design in structure_of(model).designs.values() for v in design.variables]
    for name in named.keys() - set(variables):
        raise ValueError(
            f"No formula uses {name!r}. The model's covariates are "
            f"{listed(dict.fromkeys(variables)) or 'none'}."
        )
    covariates = as_table(covariates)
    if isinstance(covariates, pd.DataFrame):
        covariates = covariates.assign(**named)
    else:
        named = dict(covariates or {}) | named
        scalars = not any(np.ndim(value) for value in named.values())
        covariates = pd.DataFrame(named, index=[0] if scalars else None)
    structure, params = structure_of(model), values_of(model)
    if structure.pending:
        raise ValueError("The formulas have not been coded yet. Fit the model first.")
    matrices = {name: design.matrix(covariates) for name, design in structure.designs.items()}
    return (
        structure,
        structure.expand(NUMPY, params, matrices, structure.natural),
        covariates.index,
    )


def at(model: Model, covariates: Any = None, /, **named: Any) -> Any:
    """The model without formulas that this one is while the covariates keep given values.

    Give one row of a table, a dict or keywords: ``model.at(sin_day=0, cos_day=-1)``.
    """
    structure, values, rows = _at_rows(model, covariates, named)
    if len(rows) != 1:
        raise ValueError(f"at takes one row of covariates, not {len(rows)}. Use along for many.")
    plain = without_formulas(model)
    return holding(plain, {k: structure.natural[k].blanked(v[0]) for k, v in values.items()})


def along(model: Model, covariates: Any = None, /, **named: Any) -> "xr.Dataset":
    """The parameters, mean stays and limit law at each row of a table of covariates.

    The rows lie along a dimension named after the table's index, or "row".
    """
    structure, values, rows = _at_rows(model, covariates, named)
    described = structure.natural | derived_parameters(structure)
    values = {k: structure.natural[k].blanked(v) for k, v in values.items()}
    values |= derive(structure, values, [name for name in described if name not in values])
    values = {k: np.broadcast_to(v, (len(rows), *v.shape[1:])) for k, v in values.items()}
    taken = {None, *described, *(dim for each in described.values() for dim in each.dims)}
    return labelled(described, values, rows.rename("row" if rows.name in taken else rows.name))


def without_formulas(model: Model) -> Any:
    """The same structure with constant parameters, at the values given when it was built."""
    modelled = set(map(coefficients_of, model.formulas))
    fixed = [text for text in model.fixed if named_by(structure_of(model), text) not in modelled]
    kind: Any = type(model)
    plain = kind(**model._arguments | {"formulas": None, "fixed": fixed})
    return holding(
        plain,
        plain._params
        | {k: v for k, v in model._params.items() if k in structure_of(plain).parameters},
    )
