"""A model and its data as a PyMC model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from bayeshsmm.basics import Array, Params, Seed, brief, quietly
from bayeshsmm.bayes.graph.distribution import HiddenSemiMarkov
from bayeshsmm.bayes.graph.from_model import ModelProcess
from bayeshsmm.bayes.graph.tensors import Wrap, check_precision, constant, floats
from bayeshsmm.bayes.priors import defaults, variables
from bayeshsmm.bayes.priors.given import check_names, given_prior, prior_classes
from bayeshsmm.bayes.results.observations import OBSERVED, as_numbers, column_labels, time_labels
from bayeshsmm.bayes.results.posterior import stored
from bayeshsmm.families import Covariance, Simplex
from bayeshsmm.families.beliefs import Belief
from bayeshsmm.mle import verdict
from bayeshsmm.mle.bootstrap import seed_sequence
from bayeshsmm.mle.maximum import Maximum, find_maximum
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.search import Settings
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import check_fixed, read_data, structure_of
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.tables import EXACT


@dataclass(frozen=True)
class Built:
    model: pm.Model
    structure: Structure
    priors: dict[str, variables.Prior]  #: for every parameter, sampled or not
    #: States with the same number have the same priors.
    classes: list[int]

    @property
    def texts(self) -> str:
        """Each prior in words, as JSON."""
        return json.dumps({name: prior.text for name, prior in self.priors.items()})

    @quietly
    def start(self, params: Params) -> Params:
        """The values of the random variables near given values of the parameters."""
        found: Params = {}
        for name, prior in self.priors.items():
            others = [prior.others(params)] if prior.others else []
            found |= prior.start(params[name], *others)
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

    The start of the chain and the default priors are those of `fit_posterior`, so this too searches
    for the maximum of the likelihood. That call also finds starting points and aligns the labels of
    the states.

    Parameters
    ----------
    model
        One of the four models.
    data
        One sequence or many; see :doc:`/data`.
    priors : dict, optional
        As for `fit_posterior`.
    known_states : optional
        Shaped like the data, and missing where the state is not known.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.

    Returns
    -------
    pm.Model
        The observed variable is ``y``, and the parameters keep their names.

    See Also
    --------
    fit_posterior, HiddenSemiMarkov

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> built = bh.build_model(bh.HMM(2, emission=bh.emission.Poisson()), [1, 0, 7, 9, 8, 1])
    >>> built.named_vars_to_dims["emission_mu"]
    ('state',)
    """
    return built_for(*read(model, data, priors, known_states, covariates), priors)[1].model


def built_for(model: Model, sample: DataSample, priors: Any) -> tuple[Model, Built]:
    """The model under the start that the search chooses, and its PyMC form."""
    best = None
    if sample.observed.any():
        found = rough_maximum(model, sample, 0, progressbar=False)
        model, best = found.search.model, found.best.params if found.best.usable else None
        for caution in found.cautions:
            verdict.warn(caution)
    time = time_labels(sample.sequences)["time"].to_index()
    return model, build(model, sample, priors or {}, best, constant, EXACT, time)


def read(
    model: Model, data: Any, priors: Any, known_states: Any, covariates: Any
) -> tuple[Model, DataSample]:
    """Check what a user gave."""
    check_precision()
    if not isinstance(model, Model):
        raise TypeError(
            f"A model such as bh.HSMM(...) is needed, not {model!r:.60}. Sample a PyMC model of "
            "your own with pm.sample."
        )
    model, sample = read_data(model, data, known_states, covariates)
    parameters = structure_of(model).parameters
    check_fixed(model)
    if len(set(map(stored, parameters))) < len(parameters):
        raise ValueError('Two columns or states differ only in "/" and "_". Rename one.')
    check_names(structure_of(model), {} if priors is None else priors)
    return model, sample


def rough_maximum(model: Model, sample: DataSample, seed: Seed, progressbar: bool) -> Maximum:
    """The search of `fit_mle`, to the precision that a posterior needs."""
    settings = Settings(max_iter=2000, tol=1e-3, n_starts=None, search_anyway=True)
    with Progress("Searching", 0, progressbar) as progress:
        return find_maximum(model, sample, settings, seed_sequence(seed), progress)


def build(
    model: Model,
    sample: DataSample,
    priors: Mapping[str, Any],
    best: Params | None,
    wrap: Wrap,
    tolerance: float,
    time: Any = None,
) -> Built:
    """`best` is the maximum of the likelihood, if it has one."""
    structure, invariances, columns = structure_of(model), [], column_labels(structure_of(model))
    evidence = defaults.Evidence(Likelihood(structure, sample), best)
    believed, centring = defaults.beliefs(evidence)
    check_names(structure, priors)
    entered: dict[str, variables.Prior] = {}
    coords = {stored(dim): labels for dim, labels in (structure.coords | columns).items()}
    with pm.Model(coords=coords, model=None) as built:
        built.add_coord("time", time, length=len(sample.sequences.values))
        for name in sorted(
            structure.parameters,
            key=lambda k: bool(believed[k].relative) or k in structure.penalties,
        ):
            parameter, belief = _as_stored(structure.parameters[name]), believed[name]
            held = np.where(
                parameter.free, parameter.default(), model.params.get(name, parameter.default())
            )
            if name in priors:
                entered[name], invariance = given_prior(parameter, held, priors[name], wrap)
                invariances.append(invariance)
            elif not parameter.free.any():
                entered[name] = _constant(parameter, held)
            elif name in centring:
                entered[name] = variables.coefficients(
                    parameter, held, belief, centring[name], wrap
                )
            elif belief.relative:
                tensors = {k: prior.value for k, prior in entered.items()}
                siblings = partial(structure.siblings, name)
                entered[name] = variables.relative(parameter, held, belief, siblings, tensors, wrap)
            elif penalty := structure.penalties.get(name):
                known = entered[penalty.sd.name].value, belief, evidence.on_penalised[name]
                entered[name] = variables.penalised(parameter, held, penalty, *known, wrap)
            else:
                entered[name] = _default(parameter, held, belief, wrap)
        entered = {name: entered[name] for name in structure.parameters}
        classes = prior_classes(len(structure.states), invariances)
        process = ModelProcess(
            model, as_numbers(structure, sample), wrap, tolerance, tuple(classes)
        )
        inputs = [prior.value for prior in entered.values()]
        HiddenSemiMarkov.of_process(OBSERVED, process, inputs, process.observed, ("time", *columns))
    return Built(built, structure, entered, classes)


def _as_stored(parameter: Parameter) -> Parameter:
    """Under PyMC's names, and with only one of each set of shared entries to be sampled."""
    coords = {stored(dim): labels for dim, labels in parameter.coords.items()}
    return replace(
        parameter,
        name=stored(parameter.name),
        coords=coords,
        fixed=parameter.fixed | (parameter.free & ~parameter.distinct),
    )


def _constant(parameter: Parameter, held: Array) -> variables.Prior:
    # pm.Data refuses NaN, which marks the entries that play no part.
    pm.Data(parameter.name, np.nan_to_num(held), dims=parameter.dims).set_value(np.array(held))
    return variables.Prior(floats(held), f"held at {brief(np.asarray(held))}", lambda _: {})


def _default(parameter: Parameter, held: Array, belief: Belief, wrap: Wrap) -> variables.Prior:
    constraint = parameter.constraint
    if isinstance(constraint, Covariance):
        return variables.covariance(parameter, held, belief, wrap)
    if isinstance(constraint, Simplex) and constraint.dims == ("duration",):
        return variables.hazards(parameter, held)
    if isinstance(constraint, Simplex):
        return variables.dirichlet(parameter, held, variables.flat_weights(parameter), wrap)
    return variables.entrywise(parameter, held, belief, wrap)
