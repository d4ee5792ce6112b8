"""A posterior of either kind, from `fit_posterior` or a user's model, as draws and a likelihood."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm import engine
from bayeshsmm.basics import Array, Labels, Params, one_draw
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.results.observations import (
    OBSERVED,
    data_groups,
    draw_groups,
    time_axis,
    time_labels,
)
from bayeshsmm.mle import MLEFit
from bayeshsmm.models import Model
from bayeshsmm.models.binding import (
    bind_observed,
    context_steps,
    counted,
)
from bayeshsmm.models.integration import integrated
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import read_data, structure_of, values_of


@dataclass(frozen=True)
class Fitted:
    name: str
    draws: Params  #: along one axis, chain after chain
    likelihood: Any  #: a `Likelihood` for one of our models, and else a `GraphLikelihood`
    states: Labels
    seen: Array  #: [T] whether anything is observed
    known: Array  #: [T] whether the state is
    ends: Array
    time: xr.Dataset  #: holds the coordinates along "time"
    sequences: Any  #: their labels
    memory: int  #: the number of earlier observations on which one depends
    #: The library's model, or None if the likelihood is a user's graph.
    model: Model | None = None
    dim: str = "time"  #: the name that the results give to that axis

    def each(self, positions: Array) -> Iterator[Params]:
        return ({name: value[k] for name, value in self.draws.items()} for k in positions)

    @cached_property
    def scorer(self) -> Any:
        """The likelihood, with the effects of new individuals integrated out."""
        found = (
            integrated(self.likelihood, next(self.each(np.zeros(1, int))))
            if self.model
            else self.likelihood
        )
        if found is not self.likelihood:
            found.points = 64
        return found

    def stepwise(self) -> "Fitted":
        """The same with a likelihood that goes step by step, which counts of stays do not."""
        if self.model is None or structure_of(self.model).emissions:
            return self
        structure, sample = self.likelihood.structure, self.likelihood.sample
        if structure.drop_last or structure.start == engine.CENSORED:
            raise ValueError(
                'Under first="censored" or last="dropped" the likelihood has no terms by time '
                'step. Use unit="sequence", or the default conventions.'
            )
        likelihood = Likelihood(structure, sample, bind_observed(structure, sample, stepwise=True))
        steps = context_steps(self.ends, structure.order)[1]
        seen, time = self.seen[steps], self.time.isel(time=steps)
        return replace(self, likelihood=likelihood, seen=seen, known=seen, time=time)


def _with_new_levels(old: Model, new: Model, draws: Params) -> Params:
    """Draws with NaN for the effects of levels that were not fitted."""
    found = dict(draws)
    for name, penalty in structure_of(new).penalties.items():
        before = structure_of(old).penalties[name]
        if penalty.levels != before.levels:
            places = {key: k for k, key in enumerate(zip(before.which, before.levels, strict=True))}
            at = np.array(
                [places.get(key, -1) for key in zip(penalty.which, penalty.levels, strict=True)]
            )
            found[name] = np.where(
                (at < 0) & penalty.coefficients.free, np.nan, draws[name][..., at]
            )
    return found


def _of_library(idata: xr.DataTree, name: str) -> Fitted:
    fitted = posterior.model_of(idata)
    model, sample = read_data(fitted, posterior.sample_of(idata))
    draws = _with_new_levels(fitted, model, posterior.draws_of(idata))
    structure, sequences = structure_of(model), sample.sequences
    encoded = counted(structure, sample) if structure.emissions else [sequences.values]
    return Fitted(
        name,
        draws,
        Likelihood(structure, sample),
        structure.states,
        ~np.isnan(np.column_stack(encoded)).all(1),
        np.zeros(len(sequences.values), bool) if sample.known is None else sample.known >= 0,
        sequences.ends,
        xr.Dataset(coords=time_labels(sequences)),
        [0] if sequences.keys is None else posterior.saveable(sequences.keys),
        structure.memory,
        model,
    )


def as_one_draw(fit: MLEFit) -> tuple[xr.DataTree, Any]:
    """A fit as a posterior, and its PyMC model if it has one."""
    if not isinstance(fit.model, Model):
        draws = fit.estimates.expand_dims(chain=[0], draw=[0])
        return xr.DataTree.from_dict({"posterior": draws}), fit.model
    structure = structure_of(fit.model)
    groups = draw_groups(fit.model, one_draw(values_of(fit.model)), 1, [0] * len(structure.states))
    return xr.DataTree.from_dict(groups | data_groups(structure, fit.sample)), None


def for_data(
    idata: xr.DataTree,
    model: Any,
    var_name: str | None,
    data: Any,
    known_states: Any,
    covariates: Any,
) -> tuple[xr.DataTree, Fitted]:
    """The tree that gets a result, which is a new one for new data, and what to compute it from."""
    if data is None:
        if known_states is not None or covariates is not None:
            raise ValueError("known_states and covariates belong to data=. Pass the data as well.")
        return idata, fitted_from(idata, model, var_name)
    if not posterior.has_model(idata):
        from bayeshsmm.bayes.results.translation import translated

        idata = translated(idata, model, var_name)
    posterior.sample_of(idata)
    decided, sample = read_data(posterior.model_of(idata), data, known_states, covariates)
    groups = {"posterior": idata["posterior"].to_dataset()} | data_groups(
        structure_of(decided), sample
    )
    return (tree := xr.DataTree.from_dict(groups)), _of_library(tree, OBSERVED)


def fitted_from(idata: xr.DataTree, model: Any, var_name: str | None) -> Fitted:
    """`model` is the PyMC model that was sampled, unless the posterior carries its own."""
    if posterior.has_model(idata):
        if model is not None or var_name not in (None, OBSERVED):
            raise TypeError(
                "A posterior from fit_posterior carries its model. Drop model= and var_name=, "
                "which are for one from pm.sample."
            )
        return _of_library(idata, OBSERVED)
    from bayeshsmm.bayes.graph.from_model import ModelProcess
    from bayeshsmm.bayes.results.own_model import GraphLikelihood, draws_for, hidden_variable
    from bayeshsmm.bayes.results.translation import sampled_model, translated

    model = sampled_model(model)
    variable = hidden_variable(model, var_name)
    process, dims = variable.owner.op.process, model.named_vars_to_dims.get(variable.name)
    labels = model.coords.get(dims[0]) if dims else None
    if isinstance(process, ModelProcess):
        return _of_library(translated(idata, model, var_name), OBSERVED)
    with suppress(ValueError):  # a model that has no counterpart is scored through its graph
        if posterior.SAMPLE in (tree := translated(idata, model, var_name)).children:
            found = replace(_of_library(tree, variable.name), dim=dims[0] if dims else "time")
            return (
                replace(found, time=xr.Dataset(coords={"time": posterior.saveable(labels)}))
                if labels is not None
                else found
            )
    given = getattr(variable.tag, "arguments", {}).get("observed")
    if labels is None and isinstance(given, pd.Series | pd.DataFrame):
        labels = time_axis(given.index)
    draws = draws_for(idata, [each.name for each in model.free_RVs])
    first = {name: values[0] for name, values in draws.items()}
    likelihood = GraphLikelihood(model, variable, first)
    table, ends = likelihood.log_emission(first), likelihood.binding.layout.ends
    states = model.coords.get("state") or ()
    return Fitted(
        variable.name,
        draws,
        likelihood,
        states if len(states) == len(table) else tuple(range(len(table))),
        (table != likelihood.binding.allowed).any(0),
        np.isneginf(np.asarray(likelihood.binding.allowed)).any(0),
        ends,
        xr.Dataset(
            coords={"time": np.arange(ends[-1]) if labels is None else posterior.saveable(labels)}
        ),
        np.arange(len(ends)),
        process.emissions.memory,
        dim=dims[0] if dims else "time",
    )
