"""What a posterior from `fit_posterior` holds, and how it is read. This needs no PyMC."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.basics import Array, Labels, Params, whole_number
from bayeshsmm.data.symbols import label_index
from bayeshsmm.families.constraints import unwrapped
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.derived import reported, with_derived
from bayeshsmm.models.labels import Symmetry, permuted
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.packing import sample_from_dataset
from bayeshsmm.models.parameter import STATE_DIMS
from bayeshsmm.models.structure import Structure

#: Attributes of the posterior group, each in JSON.
MODEL, PRIORS, PRIOR_CLASSES = "bayeshsmm_model", "priors", "prior_classes"
#: The groups that hold the checked data and the decoded states.
SAMPLE, STATES = "sample", "states"
#: An attribute of a tree whose prior stands in for a posterior, and one of a posterior whose model
#: is only the chain of a user's, which says why.
ONLY_PRIOR, ONLY_CHAIN = "only_prior", "only_chain"


def has_model(idata: xr.DataTree) -> bool:
    """Whether this is a posterior from `fit_posterior`, and not one of a user's PyMC model."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise TypeError(f"A posterior, as fit_posterior returns it, is needed; not {idata!r:.60}.")
    return MODEL in idata["posterior"].attrs


def _attribute(idata: xr.DataTree, name: str) -> str:
    if not has_model(idata):
        raise ValueError(
            "This posterior does not carry a bayeshsmm model. Fit with bh.fit_posterior, or, for "
            "a PyMC model of your own, pass it as model=."
        )
    return idata["posterior"].attrs[name]


def model_of(idata: xr.DataTree) -> Model:
    """The model that was fitted, with all that the data decided (states, symbols, terms)."""
    return Model.from_dict(json.loads(_attribute(idata, MODEL)))


def sample_of(idata: xr.DataTree) -> DataSample:
    """The data that were fitted, with their known states and covariates."""
    _attribute(idata, MODEL)
    if reason := idata["posterior"].attrs.get(ONLY_CHAIN):
        raise ValueError(reason)
    return sample_from_dataset(idata.children[SAMPLE])


def priors_of(idata: xr.DataTree) -> pd.Series:
    """The prior that `fit_posterior` used for each parameter, in words.

    Parameters
    ----------
    idata : DataTree
        What `fit_posterior` or `sample_prior_predictive` returned.

    Returns
    -------
    Series
        By parameter.

    See Also
    --------
    fit_posterior, sample_prior_predictive

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> prior = bh.sample_prior_predictive(bh.HMM(2, emission=bh.emission.Poisson()), counts)
    >>> bh.priors_of(prior)["emission_mu"]
    'Exponential(scale=41)'
    """
    of_prior = getattr(idata, "children", {}).get("prior", xr.Dataset()).attrs.get(PRIORS)
    return pd.Series(json.loads(of_prior or _attribute(idata, PRIORS)), name="prior", dtype=str)


def evenly(total: int, wanted: int | None) -> Array:
    """The positions of `wanted` out of `total` draws, evenly spaced; all of them for None."""
    count = total if wanted is None else min(whole_number("draws", wanted, 1), total)
    return np.arange(count) * total // count


def flat(variable: Any, dims: tuple[str, ...] = ()) -> Array:
    """A variable's draws along one leading axis, chain after chain."""
    values = variable.transpose("chain", "draw", *map(stored, dims), ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])


def draws_of(idata: xr.DataTree, draws: int | None = None, model: Model | None = None) -> Params:
    """The parameters along one leading axis, chain after chain, evenly thinned to `draws`."""
    posterior, model = idata["posterior"], model or model_of(idata)
    kept = evenly(posterior.sizes["chain"] * posterior.sizes["draw"], draws)
    free = {
        stored(name): np.asarray(flat(posterior[stored(name)], p.dims)[kept], float)
        for name, p in structure_of(model).parameters.items()
        if p.free.any()
    }
    return with_constants(model, free, len(kept))


def with_constants(model: Model, draws: Params, count: int) -> Params:
    """All the parameters, from `count` draws of the free ones under their `stored` names."""
    return {
        name: draws[stored(name)]
        if p.free.any()
        else np.broadcast_to(model.params.get(name, p.default()), (count, *p.shape))
        for name, p in structure_of(model).parameters.items()
    }


def stored(name: str) -> str:
    """A name as PyMC and a DataTree can hold it: they read "/" as a path."""
    return name.replace("/", "_")


def saveable(labels: Labels | pd.Index) -> pd.Index:
    """Labels as a coordinate that netCDF can hold: as they are if possible, or else as text."""
    index = labels if isinstance(labels, pd.Index) else label_index(labels)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM":
        return index.rename(None)
    return pd.Index([str(label) for label in index], dtype=object)


def as_datasets(structure: Structure, draws: Params, chains: int) -> tuple[xr.Dataset, xr.Dataset]:
    """The inverse of `draws_of`, with the derived quantities added; and apart, the constants."""
    described = reported(structure, {name: value[0] for name, value in draws.items()})
    varying, constant = {}, {}
    for name, value in with_derived(structure, draws).items():
        parameter = described[name]
        coords = {stored(dim): saveable(labels) for dim, labels in parameter.coords.items()}
        if not parameter.free.any():
            constant[stored(name)] = xr.DataArray(np.array(value[0]), coords, list(coords))
            continue
        value = unwrapped(value) if parameter.circular else value
        shaped = np.array(value).reshape(chains, -1, *parameter.shape)
        coords = {"chain": np.arange(chains), "draw": np.arange(shaped.shape[1])} | coords
        varying[stored(name)] = xr.DataArray(shaped, coords, list(coords))
    return xr.Dataset(varying), xr.Dataset(constant)


def symmetry_under(
    structure: Structure, params: Params, sample: DataSample, prior_classes: list[int]
) -> Symmetry:
    """The relabellings of the model that only exchange states with the same priors."""
    classes = np.asarray(prior_classes)
    return Symmetry(
        structure, params, sample, lambda order: bool((classes[order] == classes).all())
    )


def aligned(idata: xr.DataTree, reference_params: Mapping[str, Array]) -> xr.DataTree:
    """A copy in which each draw's states are relabelled to be closest to a reference.

    Only states that are exchangeable, under the structure, the priors and the known states, move.
    """
    structure, draws = structure_of(model_of(idata)), draws_of(idata)
    result = idata.copy()
    if structure.emissions is None or SAMPLE not in idata.children:
        return result
    first = {name: value[0] for name, value in draws.items()}
    classes = json.loads(_attribute(idata, PRIOR_CLASSES))
    symmetry = symmetry_under(structure, first, sample_of(idata), classes)
    order = symmetry.matching(draws, reference := {name: reference_params[name] for name in draws})
    moved, posterior = symmetry.aligned(draws, reference, order), idata["posterior"].to_dataset()
    names = {stored(name): name for name in moved}
    for name, variable in list(posterior.data_vars.items()):
        if set(STATE_DIMS) & set(variable.dims) and "draw" in variable.dims:
            dims = tuple(str(dim) for dim in variable.dims if dim not in ("chain", "draw"))
            if (own := names.get(str(name))) is not None:
                dims, value = tuple(map(stored, structure.parameters[own].dims)), moved[own]
            else:
                value = permuted(flat(variable, dims), dims, order)
            ordered = variable.transpose("chain", "draw", *dims)
            posterior[name] = ordered.copy(data=value.reshape(ordered.shape))
    result["posterior"] = posterior
    if STATES in idata.children:
        orders, counts = np.unique(order, axis=0, return_counts=True)
        result[STATES] = _relabelled_states(idata[STATES].to_dataset(), orders[counts.argmax()])
    return result


def _relabelled_states(states: xr.Dataset, order: Array) -> xr.Dataset:
    labels = states.get_index("state")
    states = states.isel(state=order).assign_coords(state=labels)
    if "path" in states:
        path = states["path"]
        old = labels.get_indexer(path.to_numpy().ravel()).reshape(path.shape)
        states["path"] = path.copy(data=labels.to_numpy()[np.argsort(order)[old]])
    return states
