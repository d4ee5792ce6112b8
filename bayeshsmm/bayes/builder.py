"""A model and its data as a PyMC model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from bayeshsmm.bayes import priors as laws
from bayeshsmm.bayes.bound import BoundProcess
from bayeshsmm.bayes.defaults import Belief, about_coefficients, beliefs
from bayeshsmm.bayes.distribution import HiddenSemiMarkov
from bayeshsmm.bayes.given_priors import check_names, given_prior, prior_classes
from bayeshsmm.bayes.observations import OBSERVED, as_numbers, column_labels, time_labels
from bayeshsmm.bayes.tensors import Wrap, constant, floats
from bayeshsmm.families import Angle, Count, Covariance, Real, Simplex
from bayeshsmm.families.family import brief
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle import fit_mle
from bayeshsmm.models import Model
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.likelihood import EXACT, quietly
from bayeshsmm.models.parameter import Parameter, Params


@dataclass(frozen=True)
class Built:
    model: pm.Model
    priors: dict[str, laws.Prior]  #: for every parameter, sampled or not
    #: States with the same number have the same priors.
    classes: list[int]

    @quietly
    def start(self, params: Params) -> Params:
        """The values of the random variables near given values of the parameters."""
        found = {
            k: v
            for name, prior in self.priors.items()
            for k, v in prior.start(params[name]).items()
        }
        return {variable.name: found[variable.name] for variable in self.model.free_RVs}


def build_model(
    model: Model,
    data: Any,
    *,
    priors: Mapping[str, Any] | None = None,
    known_states: Any = None,
    covariates: Any = None,
) -> pm.Model:
    """A model and its data as an ordinary PyMC model, for `pm.sample` and all else in PyMC.

    The arguments are those of `fit_posterior`, which also finds starting points and aligns the
    labels of the states. The observed variable is ``y``, and the parameters keep their names.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> built = bh.build_model(bh.HMM(2, emission=bh.emission.Poisson()), [1, 0, 7, 9, 8, 1])
    >>> built.named_vars_to_dims["emission_mu"]
    ('state',)
    """
    model, sample = read(model, data, priors, known_states, covariates)
    values = dict(model.params)
    if any(
        isinstance(p.constraint, Count) and p.free.any()
        for p in model.structure.parameters.values()
    ):
        values = fit_mle(model, sample, random_seed=0, progressbar=False).model.values()
    time = time_labels(sample.sequences)["time"]
    return build(model, sample, priors or {}, values, constant, EXACT, time).model


def read(
    model: Model, data: Any, priors: Any, known_states: Any, covariates: Any
) -> tuple[Model, Sample]:
    """Check what a user gave."""
    if not isinstance(model, Model):
        raise TypeError(
            f"A model such as bh.HSMM(...) is needed, not {model!r:.60}. Sample a PyMC model of "
            "your own with pm.sample."
        )
    model, sample = model.read(data, known_states, covariates)
    for name in model.unset:
        if model.structure.parameters[name].fixed.any():
            raise ValueError(f"{name} is named in fixed but has no value. Give it one.")
    check_names(model.structure, {} if priors is None else priors)
    return model, sample


def build(
    model: Model,
    sample: Sample,
    priors: Mapping[str, Any],
    values: Params,
    wrap: Wrap,
    tolerance: float,
    time: Any = None,
) -> Built:
    """`values` are needed for whatever is not sampled."""
    structure, entered, invariances = model.structure, {}, []
    believed, columns = beliefs(structure, sample), column_labels(structure)
    held: Params = {
        name: values[name]
        if isinstance(p.constraint, Count)
        else np.where(p.free, p.default(), values.get(name, p.default()))
        for name, p in structure.parameters.items()
    }
    with pm.Model(coords=structure.coords | columns, model=None) as built:
        built.add_coord("time", time, length=len(sample.sequences.values))
        for name, parameter in structure.parameters.items():
            if name in priors:
                entered[name], invariance = given_prior(parameter, held[name], priors[name], wrap)
                invariances.append(invariance)
                continue
            base = parameter.base or parameter
            belief = believed[base.name]
            if parameter.base is not None:
                matrix = structure.designs[base.name].matrix(sample.covariates)
                located = isinstance(base.constraint, Real | Angle) and name.startswith("emission_")
                belief = about_coefficients(belief, located, matrix)
            entered[name] = _default(parameter, held[name], belief, wrap)
        ends = {
            name: np.asarray(held.get(name, p.default()))[None]
            for name, p in structure.natural.items()
        }
        process = BoundProcess(model, as_numbers(structure, sample), ends, wrap, tolerance)
        inputs = [prior.value for prior in entered.values()]
        HiddenSemiMarkov.of_process(OBSERVED, process, inputs, process.observed, ("time", *columns))
    return Built(built, entered, prior_classes(len(structure.states), invariances))


def _default(parameter: Parameter, held: Array, belief: Belief, wrap: Wrap) -> laws.Prior:
    constraint = parameter.constraint
    if isinstance(constraint, Count) or not parameter.free.any():
        value = floats(held)
        laws.named(parameter, value)
        return laws.Prior(value, f"held at {brief(np.asarray(held))}", lambda _: {})
    if isinstance(constraint, Covariance):
        return laws.covariance(parameter, held, belief, wrap)
    if isinstance(constraint, Simplex) and constraint.dims == ("duration",):
        return laws.hazards(parameter, held)
    if isinstance(constraint, Simplex):
        return laws.dirichlet(parameter, held, 1.0, wrap)
    return laws.entrywise(parameter, held, belief, wrap)
