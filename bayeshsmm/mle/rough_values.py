"""Values for a start, from rough weights and mean stays of the states."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params
from bayeshsmm.families import Simplex
from bayeshsmm.mle.em import expectation_maximisation
from bayeshsmm.mle.m_step import refit
from bayeshsmm.mle.run import Run
from bayeshsmm.models.binding import chain_layout, state_codes
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.stays import Stays
from bayeshsmm.models.structure import Structure

#: The shape of the gamma law that a start's stays follow.
DIFFUSE = 1.5
_MARKOV_STEPS = 12


def _defaults(structure: Structure, given: Params, names: list[str]) -> Params:
    """Values to build on: the fixed entries as given, and the others at their defaults."""
    described = {name: structure.natural[name] for name in names}
    return {
        k: p.updated(given[k], p.default()) if k in given else p.default()
        for k, p in described.items()
    }


def emission_start(likelihood: Likelihood, given: Params, times: Array, weights: Array) -> Params:
    structure, binding = likelihood.structure, likelihood.binding
    assert structure.emissions is not None
    params = _defaults(structure, given, structure.names_of(emissions=True))
    for part, whole in zip(structure.emissions.parts, binding.points, strict=True):
        points = whole.at(rows := binding.layout.row[times])
        counted, own = points.weighted(weights), part.at_points(binding.matrices, rows)
        params |= refit(structure, own, points.x, counted, params, pseudo_count=0.1, guarded=False)
    return params


def chain_start(
    structure: Structure,
    given: Params,
    stays: Array,
    jumps: Array,
    longest: int,
    shapes: Array | None = None,
) -> Params:
    """From each state's mean stay, the shape of a gamma law around it, and the jumps seen."""
    params = _defaults(structure, given, structure.names_of(emissions=False))
    jumps = jumps + (0.3 * jumps.mean() + 0.1) * (1 - np.eye(len(jumps)))
    if structure.markov:
        jumps = jumps + np.diag(jumps.sum(1) * np.maximum(stays - 1, 0.2) + 1e-9)
    if structure.order == 1:
        params["transition"] = structure.natural["transition"].updated(params["transition"], jumps)
    for part in structure.stays.parts:
        own, delay = structure.stays.state[part.windows, None], part.family.delay
        mean = np.maximum(stays[own] - delay, 1.5)
        last = max(5 * mean.max(), longest - delay, len(part.family.coords().get("duration") or ()))
        lengths = np.arange(1.0, last + 1)
        shape = DIFFUSE if shapes is None else shapes[own]
        log_weights = (shape - 1) * np.log(lengths - 0.5) - shape * lengths / (mean - 0.5)
        weights = special.softmax(log_weights, axis=1) + 1e-6 / last / shape**2
        weights = part.by_law(weights[None])[0] + (0.2 / last if part.family.tabulated else 0.0)
        params |= refit(structure, part, lengths, weights, params, guarded=False)
    return params


def mean_runs(labels: Array, count: int) -> tuple[Array, Array, int]:
    """Each label's mean run, the jumps between runs, and the longest run."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    visited, lengths = labels[starts], np.diff(starts, append=len(labels))
    means = (np.bincount(visited, lengths, count) + 1) / (
        np.bincount(visited, minlength=count) + 0.5
    )
    jumps = np.bincount(visited[:-1] * count + visited[1:], minlength=count**2)
    return means, jumps.reshape(count, count), int(lengths.max())


def observed_start(
    likelihood: Likelihood, given: Params, number: int, rng: np.random.Generator
) -> Params:
    structure, counted = likelihood.structure, likelihood.binding.stay_counts
    count = len(structure.states)
    if structure.markov:
        stays, longest = np.full(count, 2.0), 1
    elif counted is None:
        codes = (
            pd.Series(state_codes(structure.states, likelihood.sample.sequences)).ffill().bfill()
        )
        stays, _, longest = mean_runs(codes.fillna(0).to_numpy(np.intp), count)
    else:
        steps, runs = (
            np.bincount(counted.state, w, count)
            for w in (counted.length * counted.count, counted.count)
        )
        stays, longest = (steps + 1) / (runs + 0.5), likelihood.binding.longest
    stays = stays if structure.markov else np.where(structure.can_end, stays, 2.0)
    stays = stays * (rng.lognormal(0, 0.7, count) if number else 1.0)
    return chain_start(structure, given, stays, np.zeros((count, count)), longest)


def under_geometric_stays(
    likelihood: Likelihood, emissions: Params, stays: Array, jumps: Array
) -> tuple[Params, Array, Array]:
    """The same after a few EM steps of an HMM, whose lax stays hold no early mistake in place."""
    structure, states = likelihood.structure, likelihood.structure.states
    transition = structure.natural["transition"]
    allowed = transition.active | np.eye(len(states), dtype=bool)
    natural = {
        "initial": Parameter.new("initial", Simplex(("state",)), {"state": states}),
        "transition": Parameter.new(
            "transition", transition.constraint, transition.coords, allowed
        ),
        **{name: structure.natural[name] for name in emissions},
    }
    steps = Stays(None, states, allowed)
    markov = replace(
        structure, start=engine.FRESH, stays=steps, natural=natural, parameters=natural
    )
    layout = likelihood.binding.layout
    binding = replace(
        likelihood.binding, layout=chain_layout(markov, layout.ends, layout.row, None)
    )
    run = Run(chain_start(markov, {}, stays, jumps, 1) | emissions)
    expectation_maximisation(
        Likelihood(markov, likelihood.sample, binding),
        run,
        max_iter=_MARKOV_STEPS,
        tol=0.02,
        polish=False,
    )
    leaving = run.params["transition"] * (1 - np.eye(len(states)))
    stays = 1 / np.maximum(leaving.sum(1), 1e-9)
    return {name: run.params[name] for name in emissions}, stays, leaving * stays[:, None]
