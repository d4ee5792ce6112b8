"""What can be wrong with the point at which a search ended, though nothing gains there."""

import itertools
from dataclasses import replace

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import NUMPY, Simplex, Sojourn
from bayeshsmm.mle.run import Run
from bayeshsmm.models.binding import state_codes
from bayeshsmm.models.derived import derive
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.predictor import HAZARD, Predictor
from bayeshsmm.models.stays import StayPart
from bayeshsmm.models.structure import Structure

#: A state is empty below this many expected observations.
_EMPTY = 0.1
#: A probability or rate this near its boundary no longer responds to its coefficients.
_SATURATED = 1e-6
#: A gain in log-likelihood from a longer support that chance does not give.
_BINDING = 6.0


def _estimated_emissions(likelihood: Likelihood) -> Array:
    """Whether each state has an emission parameter that is free, and its own."""
    structure = likelihood.structure
    names = structure.names_of(emissions=True)
    emitted = [p for p in structure.parameters.values() if (p.base or p).name in names]
    free = [p.free & (p.pooled(np.ones(p.shape)) < 2) for p in emitted]
    size = len(structure.states)
    return np.any([np.zeros(size, bool), *(mask.reshape(size, -1).any(1) for mask in free)], 0)


def unused_states(likelihood: Likelihood, run: Run) -> tuple[list[int], list[int]]:
    """At a run's end, the hidden states that hold no observation, and two whose estimated emissions
    are alike. It takes a sweep, so the run remembers if there are none."""
    found = ([], []) if run.uses_all_states else _unused_states(likelihood, run.params)
    run.uses_all_states = not any(found)
    return found


@quietly
def _unused_states(likelihood: Likelihood, params: Params) -> tuple[list[int], list[int]]:
    estimated = _estimated_emissions(likelihood)
    if not estimated.any():
        return [], []
    likelihood = likelihood.copy()
    occupancy = likelihood.evaluate(params).occupancy
    points = np.max([each.weighted(occupancy).sum(1) for each in likelihood.binding.points], 0)
    empty = estimated & (points < _EMPTY)
    table = np.maximum(likelihood.log_emission(params), -700.0)
    # States can share an estimate on a boundary, and still differ in their stays.
    certain = likelihood.structure.emissions.discrete and len(table) > 2  # type: ignore[union-attr]
    candidates = np.flatnonzero(~empty & ~(certain & (table.min(1) < -20)))
    weights = occupancy.sum(0)
    for k, i in enumerate(candidates):
        for j in candidates[:k]:
            if (estimated[i] or estimated[j]) and (table[i] - table[j]) ** 2 @ weights < 0.01:
                return np.flatnonzero(empty).tolist(), [int(j), int(i)]
    return np.flatnonzero(empty).tolist(), []


@quietly
def cycle_of(structure: Structure, values: Params) -> float:
    """The longest mean time between entries into a state; inf if that is not known."""
    if structure.order > 1 or not structure.irreducible:
        return np.inf
    stay, share = derive(structure, values, ["mean_sojourn", "limit_distribution"]).values()
    return float(np.nan_to_num(stay / share, nan=np.inf).max())


def longest_cycle(likelihood: Likelihood, params: Params) -> float:
    """`cycle_of` a chain, which is not known if it changes with covariates."""
    if len(likelihood.binding.layout.group) > 1 or likelihood.structure.shifted:
        return np.inf
    return cycle_of(likelihood.structure, likelihood.chain_values(params))


@quietly
def endless_states(likelihood: Likelihood, params: Params) -> tuple[Array, Array]:
    """Whether each state's stays are hardly seen to end, and whether none is at all, which puts
    their mean at infinity. A search stops wherever the likelihood has become flat."""
    structure, sequences = likelihood.structure, likelihood.sample.sequences
    none = np.zeros(len(structure.states), bool)
    if structure.order > 1:
        return none, none
    means = np.where(_own_estimated_stays(structure), _mean_stays(likelihood, params).min(0), 0.0)
    long = means > len(sequences.values)
    # A stationary start knows that a state has been entered, and so bounds its stays.
    bounded = structure.start == engine.STATIONARY or structure.markov
    if not long.any() and (
        bounded or 3 * longest_cycle(likelihood, params) < sequences.lengths.mean()
    ):
        return none, none
    if structure.emissions:
        path = likelihood.copy().best_path(params)[0].astype(float)
    else:
        path = state_codes(structure.states, sequences)
    seen = np.flatnonzero(~np.isnan(path))
    state, sequence = path[seen].astype(np.intp), np.searchsorted(sequences.ends, seen, "right")
    left = state[:-1][(np.diff(state) != 0) & (np.diff(sequence) == 0)]
    points, entered = (
        np.bincount(x, minlength=len(none))
        for x in (state, state[np.diff(sequence, append=-1) != 0])
    )
    outlasting = (points > 0) & (means > points / entered) & (structure.start != engine.STATIONARY)
    endless = (long | outlasting) & ~np.isin(np.arange(len(none)), left)
    return long | endless, endless


def _mean_stays(likelihood: Likelihood, params: Params) -> Array:
    """[rows, S] at each row of covariates; under a hazard formula, roughly."""
    values = likelihood.chain_values(params)
    means = derive(likelihood.structure, values, ["mean_sojourn"])["mean_sojourn"]
    return means.min(0) * np.exp(-values[HAZARD]) if HAZARD in values else means


def _own_estimated_stays(structure: Structure) -> Array:
    """Whether each state's stays follow an estimated law that no other state shares."""
    if structure.markov:
        return structure.natural["transition"].free.any(1)
    own = np.zeros(len(structure.states), bool)
    for part in structure.stays.parts:
        if part.key is not None or part.dims[:1] == ("state",):
            each = [structure.natural[name] for name in part.names.values()]
            free = [(p.free & (p.leader is None)).reshape(part.used.size, -1) for p in each]
            own[structure.stays.state[part.windows][np.hstack(free).any(1)[part.laws]]] = True
    return own & structure.can_end


@quietly
def runaway_coefficients(likelihood: Likelihood, params: Params) -> Params:
    """For each formula, the signs of the coefficients whose maximum is at infinity; else 0.

    They can grow in a direction that moves only rows at which their parameter is on a boundary.
    """
    structure, found = likelihood.structure, {}
    for name, predictor in structure.predictors.items():
        if not predictor.terms:
            continue
        coefficients, matrix = structure.coefficients(name), likelihood.binding.matrices[name]
        value = params[coefficients.name]
        saturated = _on_boundary(predictor, predictor.values(NUMPY, params, matrix))
        if name == HAZARD:
            saturated = np.abs(np.log(_mean_stays(likelihood, params))) > -np.log(_SATURATED)
        signs, matrix = np.zeros(value.shape), matrix[:, : value.shape[-1]]
        for entry in map(tuple, np.argwhere(saturated.any(0) & coefficients.free.any(-1))):
            free = coefficients.free[entry]
            basis, triangle = np.linalg.qr(matrix[:, free])
            responding = basis[~saturated[(slice(None), *entry)]]
            sizes, directions = np.linalg.eigh(responding.T @ responding)
            idle = directions[:, sizes < 1e-6]
            moved = np.linalg.lstsq(triangle, idle @ idle.T @ triangle @ value[entry][free])[0]
            size = np.abs(matrix[:, free]).max(0)
            signs[entry][free] = np.sign(moved) * (np.abs(moved) * size > 1)
        if signs.any():
            found[coefficients.name] = signs
    return found


def _on_boundary(predictor: Predictor, values: Array) -> Array:
    constraint = predictor.base.constraint
    if isinstance(constraint, Simplex):
        reference = (values * predictor.reference).sum(-1, keepdims=True)
        return np.minimum(values, reference) < _SATURATED
    if constraint.bounds[1] == 1:
        return np.minimum(values, 1 - values) < _SATURATED
    if constraint.at_infinity:
        return values > 0.1 / _SATURATED
    return (values < _SATURATED) & constraint.zero


def cap_binds(likelihood: Likelihood, params: Params, loglik: float) -> bool:
    """Whether the data are much likelier once some stays may outlast an estimated law's cap."""
    structure, binding = likelihood.structure, likelihood.binding
    if structure.markov or binding.stay_counts is not None:
        return False
    for share, reach in itertools.product((0.01, 0.1, 0.6), (0.3, 3.0)):

        def uncapped(part: StayPart, share: float = share, reach: float = reach) -> Sojourn:
            estimated = any(structure.natural[name].free.any() for name in part.names.values())
            return part.family.uncapped(share, reach) if estimated else part.family

        stays = structure.stays.with_families(uncapped)
        if all(
            a.family is b.family for a, b in zip(stays.parts, structure.stays.parts, strict=True)
        ):
            return False
        longer = Likelihood(replace(structure, stays=stays), likelihood.sample, binding)
        if longer.evaluate(params).loglik > loglik + _BINDING:
            return True
    return False
