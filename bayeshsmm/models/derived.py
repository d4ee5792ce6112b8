"""Quantities that every fit reports beside its parameters, for many sets of values at once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import NUMPY, Count, Positive, Probability
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.shifted_stays import frozen_means
from bayeshsmm.models.structure import Structure


class Renewal(NamedTuple):
    """A chain as a Markov renewal process. Entry [i, j] is for a stay in i that leads to j.

    It is 0 where that jump is structurally impossible, and so throughout an absorbing state's row.
    """

    embedded: Array  #: [S, S] p_ij
    pmf: Array  #: [S, S, H] f_ij(k) at index k - 1
    survival: Array  #: [S, S, H + 1] P(K > k) at index k
    mean: Array  #: [S, S] E[K]


def by_pair(structure: Structure, by_window: Array) -> Array:
    """[groups, W, ...] as [groups, S, S, ...]."""
    stays, allowed = structure.stays, structure.natural["transition"].active
    window = np.repeat(np.arange(len(allowed))[:, None], len(allowed), axis=1)
    if stays.by_pair:
        window[stays.state, stays.target] = np.arange(len(stays.state))
    paired = by_window[:, window]
    paired[:, ~allowed] = 0.0
    return paired


@quietly
def renewal(structure: Structure, values: Params, horizon: int) -> Renewal:
    """The laws of a chain of order 1 without covariates, up to `horizon` steps."""
    transition, steps = values["transition"][0], np.arange(horizon + 1)
    if structure.markov:
        jumps = transition * (1 - np.eye(len(transition)))
        leaving, possible = jumps.sum(1, keepdims=True), jumps > 0
        survival = possible[..., None] * transition.diagonal()[:, None, None] ** steps
        embedded, mean = (np.where(possible, x / leaving, 0.0) for x in (jumps, 1))
        return Renewal(embedded, survival[..., :-1] * leaving[..., None], survival, mean)
    law = by_pair(structure, structure.stays.weighted_law(values, horizon + 1)[1])[0]
    survival = law[..., ::-1].cumsum(-1)[..., ::-1][..., : horizon + 1]
    mean = by_pair(structure, structure.stays.means(values))[0]
    return Renewal(transition, law[..., :horizon], np.minimum(survival, 1), mean)


def derived_parameters(structure: Structure) -> dict[str, Parameter]:
    """What `derive` gives. Entries that the structure decides are not active."""
    states, allowed = {"state": structure.states}, structure.natural["transition"].active
    can_leave, found = allowed.any(1), []
    if structure.order == 1:
        can_leave = (allowed & ~np.eye(len(allowed), dtype=bool)).any(1)
        found.append(Parameter.new("mean_sojourn", Positive(), states, can_leave))
    if structure.irreducible:
        found.append(Parameter.new("limit_distribution", Probability(), states))
    parts = structure.stays.parts
    if parts and not structure.shifted and all(part.family.tabulated for part in parts):
        support = {
            name: structure.natural[name].active[None] * 1.0
            for p in parts
            for name in p.names.values()
        }
        with np.errstate(divide="ignore"):
            possible = _kernel(structure, support | {"transition": allowed[None]})[0] > 0
        coords = {
            **states,
            "next_state": structure.states,
            "duration": tuple(range(1, possible.shape[2] + 1)),
        }
        found.append(Parameter.new("kernel", Probability(), coords, possible))
    return {parameter.name: parameter for parameter in found}


def _kernel(structure: Structure, values: Params) -> Array:
    stays = structure.stays
    lengths = np.arange(1.0, stays.support(values) + 1)
    pmf = np.exp(stays.log_pmf(NUMPY, values, lengths, max(map(len, values.values()))))
    return values["transition"][..., None] * by_pair(structure, pmf)


@quietly
def derive(
    structure: Structure, values: Params, names: list[str], shift: Array | None = None
) -> Params:
    """The named quantities, from the chain's natural parameters along a leading axis (or 1).

    The hazards are the laws' own, unless a `shift` is given for each row.
    """
    values = {name: value for name, value in values.items() if name != HAZARD}
    size, transition, stays = len(structure.states), values["transition"], structure.stays
    found = {}
    if stays.parts:
        means = stays.means(values) if shift is None else frozen_means(structure, values, shift)
        mean = (transition * by_pair(structure, means)).sum(-1)
        found["mean_sojourn"] = np.where(mean > 0, mean, np.inf)
    elif structure.order == 1:
        found["mean_sojourn"] = 1 / (transition * (1 - np.eye(size))).sum(-1)
    if "limit_distribution" in names:
        time = np.exp(
            [engine.log_stationary(table) for table in np.log(np.array(transition, order="C"))]
        )
        time = (
            time * found["mean_sojourn"]
            if stays.parts
            else time.reshape(len(time), -1, size).sum(1)
        )
        found["limit_distribution"] = time / time.sum(-1, keepdims=True)
    if "kernel" in names:
        found["kernel"] = _kernel(structure, values)
    count = max(map(len, [*values.values(), *found.values()]))
    return {name: np.broadcast_to(found[name], (count, *found[name].shape[1:])) for name in names}


def derived_names(structure: Structure) -> list[str]:
    """The quantities that a fit reports. A chain that varies with covariates has none."""
    return [] if structure.designs_of(emissions=False) else list(derived_parameters(structure))


def with_derived(structure: Structure, draws: Params) -> Params:
    """Sets of parameters along a leading axis, with the reported quantities added."""
    names = derived_names(structure)
    return draws | (derive(structure, draws, names) if names else {})


@quietly
def reported(structure: Structure, params: Params) -> dict[str, Parameter]:
    """The parameters and derived quantities, in which `free` marks what is not a constant."""
    rng, probes = np.random.default_rng(0), {}
    for name in structure.names_of(emissions=False) if derived_names(structure) else []:
        parameter = structure.parameters[name]
        linked = rng.uniform(0.1, 0.9, (2, *parameter.shape))
        moved = parameter.constraint.inverse(NUMPY, linked)
        if isinstance(parameter.constraint, Count):
            moved = np.array([params[name], params[name] + 1])
        probes[name] = parameter.updated(params[name], moved)
    described, probed = derived_parameters(structure), with_derived(structure, probes)
    derived = {
        name: replace(
            described[name], fixed=np.isclose(probed[name][0], probed[name][1], rtol=1e-10, atol=0)
        )
        for name in derived_names(structure)
    }
    return structure.parameters | derived
