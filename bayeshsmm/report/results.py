"""Models, fits and posteriors seen in one way: as sets of values, with their data."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bayeshsmm.basics import Array, Params, one_draw
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.results.observations import (
    OBSERVED,
    as_numbers,
    data_groups,
    draw_groups,
    squeezed,
)
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Count
from bayeshsmm.families.constraints import unwrapped
from bayeshsmm.mle import MLEFit
from bayeshsmm.mle.penalised_estimates import estimates_of
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample, design_matrices
from bayeshsmm.models.labels import Symmetry
from bayeshsmm.models.model import holding, read_data, structure_of, values_of
from bayeshsmm.models.structure import Structure

#: A model with values, a maximum-likelihood fit, or a posterior.
Result = Model | MLEFit | xr.DataTree
_REMEDY = "Fit the same model to the same data both ways."


def is_posterior(result: Any) -> bool:
    return isinstance(result, xr.DataTree) and "posterior" in result.children


def check_result(result: Any) -> None:
    if not (isinstance(result, Model | MLEFit) or is_posterior(result)):
        raise TypeError(
            "This needs what fit_mle or fit_posterior returns, or a model, but "
            f"was given a {type(result).__name__}. Pass data by name, as data=."
        )


def _continuous(model: Model, draws: Params) -> Params:
    """Draws as a model holds them, with no jump where an angle passes π."""
    parameters = structure_of(model).parameters
    return {
        name: unwrapped(value)
        if parameters[name].circular
        else parameters[name].constraint.held(value)
        for name, value in draws.items()
    }


def models_at(model: Model, draws: Params) -> list[Any]:
    """A model for each set of values along the leading axis."""
    draws = _continuous(model, draws)
    sets = zip(*draws.values(), strict=True)
    return [holding(model, dict(zip(draws, values, strict=True))) for values in sets]


def models_of(result: Result, draws: int | None) -> list[Any]:
    """The one model of a fit, or those at evenly spaced draws of a posterior."""
    if isinstance(result, xr.DataTree):
        return models_at(posterior.model_of(result), posterior.draws_of(result, draws))
    return [central_model(result)]


def central_model(result: Result) -> Any:
    """The model at the estimates, or at the posterior means."""
    check_result(result)
    if not isinstance(result, xr.DataTree):
        return result.model if isinstance(result, MLEFit) else result
    model, means = posterior.model_of(result), {}
    for name, value in _continuous(model, posterior.draws_of(result)).items():
        whole = isinstance(structure_of(model).parameters[name].constraint, Count)
        # The largest bound drawn allows every stay that any draw allows.
        means[name] = value.max(0) if whole else value.mean(0)
    return holding(model, means)


def sample_for(result: Result, data: Any, known_states: Any, covariates: Any) -> DataSample:
    """The data given, checked; or else those that were fitted."""
    if isinstance(result, xr.DataTree) and posterior.ONLY_CHAIN in result["posterior"].attrs:
        return posterior.sample_of(result)
    if isinstance(result, MLEFit) and isinstance(result.sample, str):
        raise ValueError(result.sample)
    if data is not None:
        return read_data(central_model(result), data, known_states, covariates)[1]
    if isinstance(result, Model):
        raise ValueError("A model holds no data. Pass them as data=, or pass a fit.")
    if known_states is not None or covariates is not None:
        raise ValueError("known_states and covariates belong to data=. Pass the data as well.")
    return result.sample if isinstance(result, MLEFit) else posterior.sample_of(result)


def paired(mle: MLEFit, idata: xr.DataTree) -> tuple[MLEFit, xr.DataTree]:
    """The two with the same meaning for each state. Neither argument is changed.

    The posterior follows the fit, except where priors tell its states apart.
    """
    _check_same_model(mle, idata)
    if not posterior.has_model(idata):
        idata = _with_model(mle, idata)
    if len(set(json.loads(idata["posterior"].attrs[posterior.PRIOR_CLASSES]))) > 1:
        mle = _following(mle, values_of(central_model(idata)))
    return mle, posterior.aligned(idata, values_of(mle.model))


def check_same_data(fitted: Mapping[str, Array], idata: xr.DataTree) -> None:
    """Refuse a posterior from `pm.sample` whose observed variables are not those fitted."""
    sampled: Any = idata.children.get("observed_data", {})
    for name, values in fitted.items():
        if name in sampled and not np.array_equal(sampled[name], values, equal_nan=True):
            raise ValueError(f"The fit and the posterior are of different data. {_REMEDY}")


def _same_sample(structure: Structure, a: DataSample, b: DataSample) -> bool:
    def arrays(sample: DataSample) -> list[Array]:
        sequences = as_numbers(structure, sample).sequences
        known = np.full(len(sequences.values), -1) if sample.known is None else sample.known
        terms = design_matrices(structure.designs, sample.covariates).values()
        return [
            sequences.values,
            sequences.ends,
            sample.possible(len(structure.states))[known],
            *terms,
        ]

    return all(
        np.array_equal(x, y, equal_nan=True) for x, y in zip(arrays(a), arrays(b), strict=True)
    )


def _described(model: Model) -> dict[str, Any]:
    """What two fits of one model share, by the name that a message gives it."""
    structure = structure_of(model)
    starts = [
        "a complete first stay",
        "a stationary one",
        "a censored first stay",
        "a first stay under way",
    ]
    return {
        "kind": type(model).__name__,
        "families": [
            (type(p.family).__name__, getattr(p.family, "delay", 0)) for p in structure.parts
        ],
        "start": starts[structure.start],
        "last stay": "dropped" if structure.drop_last else "censored",
        "set of parameters": list(structure.parameters),
        "shared parameters": sorted(model.shared),
    }


def _check_same_model(mle: MLEFit, idata: xr.DataTree) -> None:
    model, draws, structure = mle.model, idata["posterior"].dataset, structure_of(mle.model)
    own = posterior.has_model(idata)
    other = _described(posterior.model_of(idata) if own else model)
    for aspect, value in _described(model).items():
        if value != other[aspect]:
            raise ValueError(
                f"The fit and the posterior differ in their {aspect}: {value} and "
                f"{other[aspect]}. {_REMEDY}"
            )
    for name, parameter in structure.parameters.items():
        found = draws.get(posterior.stored(name))
        if found is None and parameter.free.any():
            raise ValueError(f"The posterior has no draws of {name}. {_REMEDY}")
        for dim, labels in parameter.coords.items() if found is not None else ():
            held = (
                draws.get_index(stored) if (stored := posterior.stored(dim)) in draws.dims else []
            )
            if list(map(str, held)) != list(map(str, labels)):
                raise ValueError(
                    f"Along {dim}, {name} has {listed(labels)} in the fit but "
                    f"{listed(held) or 'nothing'} in the posterior. {_REMEDY}"
                )
    if not own:
        numbers = as_numbers(structure, mle.sample).sequences.values
        check_same_data({OBSERVED: squeezed(structure, numbers)}, idata)
    elif posterior.SAMPLE in idata.children and not _same_sample(
        structure, mle.sample, posterior.sample_of(idata)
    ):
        raise ValueError(f"The fit and the posterior are of different data. {_REMEDY}")


def _with_model(mle: MLEFit, idata: xr.DataTree) -> xr.DataTree:
    """What `pm.sample` drew from `build_model`, as `fit_posterior` would hold it."""
    structure, draws = structure_of(mle.model), posterior.draws_of(idata, model=mle.model)
    chains, classes = idata["posterior"].sizes["chain"], [0] * len(structure.states)
    groups = draw_groups(mle.model, draws, chains, classes)
    return xr.DataTree.from_dict(groups | data_groups(structure, mle.sample))


def _following(mle: MLEFit, reference: Params) -> MLEFit:
    """The same maximum, with its states relabelled to be closest to `reference`."""
    structure, params = structure_of(mle.model), values_of(mle.model)
    if structure.emissions is None:
        return mle
    symmetry = Symmetry(structure, params, mle.sample)
    order = symmetry.matching(one_draw(params), reference)[0]
    if (order == np.arange(len(order))).all():
        return mle
    model = holding(mle.model, symmetry.matched(params, reference))
    collapsed = tuple(np.flatnonzero(np.isin(order, mle.at_maximum.collapsed)).tolist())
    rivals = [symmetry.matched(values_of(each), values_of(model)) for each in mle.rivals]
    return dataclasses.replace(
        mle,
        model=model,
        rivals=tuple(holding(model, each) for each in rivals),
        at_maximum=estimates_of(model, mle.sample, collapsed),
    )
