"""A model with formulas, at chosen values of its covariates."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Params, xr
from bayeshsmm.data.covariates import as_table, select_variables
from bayeshsmm.data.formula import INTERCEPT
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Sojourn
from bayeshsmm.families.namespace import NUMPY
from bayeshsmm.families.sojourn import Geometric, Nonparametric
from bayeshsmm.families.sojourn.nonparametric import ByHazard
from bayeshsmm.models.arguments import without
from bayeshsmm.models.binding import design_matrices
from bayeshsmm.models.derived import by_pair, derive, derived_parameters
from bayeshsmm.models.longest_stays import changed_laws
from bayeshsmm.models.model import Model, holding, structure_of, values_of
from bayeshsmm.models.parameter import coefficients_of, labelled
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.shifted_stays import LEFT_OVER, frozen_laws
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
    params = values_of(model, *["transition", "sojourn"] * chain_only, new_individuals=True)
    params |= {name: np.nan_to_num(params[name]) for name in params.keys() & structure.penalties}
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

    A lag is a covariate such as ``"lag(y)"``. Under a hazard formula the stays become
    `Nonparametric`, or a table of hazards if they are too long for that.

    Parameters
    ----------
    covariates : dict or one row of a table, optional
    **named
        The same as keywords: ``model.at(sin_day=0, cos_day=-1)``.

    See Also
    --------
    along, periodic

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> weather = bh.datasets.load("seattle_weather")
    >>> chain = bh.MarkovChain(["dry", "wet"], formulas={"transition": "~ wind"})
    >>> rain = weather["precipitation"].gt(0).map({False: "dry", True: "wet"})
    >>> model = bh.fit_mle(chain, rain, covariates=weather).model
    >>> model.at(wind=6).transition.round(2)
    array([[0.61, 0.39],
           [0.14, 0.86]])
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


def _frozen_stays(structure: Structure, values: Params) -> Sojourn:
    lasting, ending = frozen_laws(structure, values, values[HAZARD])
    endless, pairs = structure.stays.endless, structure.stays.by_pair
    lasting[:, endless], ending[:, endless] = 0.0, 0.0
    if lasting[..., -1].max() * (1 - ending[..., -1]).max() > 1e4 * LEFT_OVER:
        ending = (by_pair(structure, ending) if pairs else ending)[0]
        ending[~ending.any(-1)] = 1.0
        return ByHazard(ending, by="transition" if pairs else "state")
    pmf = (lasting * ending)[..., : int((lasting > LEFT_OVER / 100).sum(-1).max())]
    pmf = by_pair(structure, pmf)[0] if pairs else pmf[0]
    pmf[..., 0] += ~pmf.any(-1)  # any law will do where none plays a part
    return Nonparametric(pmf / pmf.sum(-1, keepdims=True), by="transition" if pairs else "state")


def along(model: Model, covariates: Any = None, /, **named: Any) -> "xr.Dataset":
    """The parameters at each row of a table of covariates.

    The rows lie along a dimension named after the table's index, or "row". `mean_sojourn` and
    `limit_distribution` are those of the chain frozen at each row. While covariates change, the
    share of time in each state lags behind them: use `periodic` or `state_distribution` for that.

    Parameters
    ----------
    covariates : DataFrame or dict, optional
        A row for each point.
    **named
        Columns, which add to or replace those of the table.

    See Also
    --------
    at, periodic, plot_effect

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> weather = bh.datasets.load("seattle_weather")
    >>> chain = bh.MarkovChain(["dry", "wet"], formulas={"transition": "~ wind"})
    >>> rain = weather["precipitation"].gt(0).map({False: "dry", True: "wet"})
    >>> model = bh.fit_mle(chain, rain, covariates=weather).model
    >>> model.along(wind=[2, 6])["mean_sojourn"].round(1).to_numpy()
    array([[4.9, 2.1],
           [2.6, 7.2]])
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


def without_penalties(model: Model) -> Any:
    """The coded model with no smooth or random effect, and with pilots for its laws of stays."""
    structure, designs = structure_of(model), model._arguments["formulas"]
    gone = {
        name
        for each in structure.predictors.values()
        for pair in each.kinds.values()
        for name in pair
    }
    for part in structure.stays.parts:
        if part.family.pilot() is not part.family:
            own = part.names.values()
            gone |= {*own, *(k for k, name in structure.of_formulas.items() if name in own)}
    bare = {
        k
        for k, each in structure.predictors.items()
        if each.kinds and set(each.terms) <= {INTERCEPT}
    }
    gone |= {*map(coefficients_of, bare), *(bare & {HAZARD})}
    named = without(model._arguments, lambda text: structure.named_by(text) in gone)
    kept = [text for text in named["formulas"] if structure.named_by(text) not in bare]
    named["formulas"] = {text: designs[text].unpenalised() for text in kept}
    if not structure.markov:
        named["sojourn"] = changed_laws(model, lambda _, family: family.pilot())
    kind: Any = type(model)
    plain = kind(**model._arguments | named)
    values = {k: v for k, v in model._params.items() if k in structure_of(plain).parameters}
    for name in bare - gone:
        if (given := model._params.get(coefficients_of(name))) is not None:
            values[name] = structure.natural[name].blanked(
                structure.predictors[name].from_link(NUMPY, given[..., 0])
            )
    return holding(plain, plain._params | values)
