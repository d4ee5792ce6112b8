"""A posterior of either kind, from `fit_posterior` or a user's model, as draws and a likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayeshsmm import engine
from bayeshsmm.basics import Array, Labels, Params
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.results.observations import OBSERVED, time_labels
from bayeshsmm.models import Model
from bayeshsmm.models.binding import (
    DataSample,
    bind_observed,
    context_steps,
    counted,
)
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import structure_of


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

    def each(self, positions: Array) -> Iterator[Params]:
        return ({name: value[k] for name, value in self.draws.items()} for k in positions)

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


def _of_library(model: Model, sample: DataSample, draws: Params) -> Fitted:
    structure = structure_of(model)
    sequences = sample.sequences
    emissions = structure_of(model).emissions
    encoded = counted(structure, sample) if emissions else [sequences.values]
    return Fitted(
        OBSERVED,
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


def fitted_from(idata: xr.DataTree, model: Any, var_name: str | None) -> Fitted:
    """`model` is the PyMC model that was sampled, unless the posterior carries its own."""
    if posterior.has_model(idata) or model is None:
        if model is not None or (var_name not in (None, OBSERVED) and posterior.has_model(idata)):
            raise TypeError(
                "A posterior from fit_posterior carries its model. Drop model= and var_name=, "
                "which are for one from pm.sample."
            )
        return _of_library(
            posterior.model_of(idata), posterior.sample_of(idata), posterior.draws_of(idata)
        )
    from bayeshsmm.bayes.graph.from_model import ModelProcess
    from bayeshsmm.bayes.results.own_model import GraphLikelihood, draws_for, hidden_variable

    variable = hidden_variable(model, var_name)
    process = variable.owner.op.process
    if isinstance(process, ModelProcess):
        parameters = structure_of(process.model).parameters
        draws_for(idata, [posterior.stored(k) for k, p in parameters.items() if p.free.any()])
        return _of_library(
            process.model, process.sample, posterior.draws_of(idata, model=process.model)
        )
    draws = draws_for(idata, [each.name for each in model.free_RVs])
    first = {name: values[0] for name, values in draws.items()}
    likelihood = GraphLikelihood(model, variable, first)
    table, ends = likelihood.log_emission(first), likelihood.binding.layout.ends
    time = model.coords.get(model.named_vars_to_dims.get(variable.name, [None])[0])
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
            coords={"time": np.arange(ends[-1]) if time is None else posterior.saveable(time)}
        ),
        np.arange(len(ends)),
        process.emissions.memory,
    )
