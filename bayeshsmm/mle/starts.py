"""Starting values from the data.

Observations are averaged over a moving window and clustered. The clusters stand in for the states:
they weight the emissions, and their runs give the stays and jumps. Each start has its own window.
"""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from bayeshsmm.families import NUMPY, Simplex
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle.m_step import refit
from bayeshsmm.mle.segmentation import clusters, features_of, moving_mean, rearranged, window
from bayeshsmm.models.binding import state_codes
from bayeshsmm.models.likelihood import Likelihood, quietly
from bayeshsmm.models.parameter import Params
from bayeshsmm.models.structure import Structure

_MOST_POINTS, _STRETCHES = 120_000, 6


def _times(size: int) -> Array:
    """All the time steps, or a few long stretches of them."""
    if size <= _MOST_POINTS:
        return np.arange(size)
    length = _MOST_POINTS // _STRETCHES
    return (
        np.linspace(0, size - length, _STRETCHES).astype(int)[:, None] + np.arange(length)
    ).ravel()


def _states_of_clusters(
    likelihood: Likelihood,
    given: Params,
    times: Array,
    labels: Array,
    number: int,
    rng: np.random.Generator,
) -> Array:
    """Which state each cluster is to be, where the states are not interchangeable."""
    structure, sample = likelihood.structure, likelihood.sample
    count, members = len(structure.states), labels == np.arange(len(structure.states))[:, None]
    if sample.known is not None and (sample.known[times] >= 0).any() and number % 4 < 3:
        agreement = members * 1.0 @ (sample.known[times][:, None] == np.arange(count))
        return linear_sum_assignment(agreement + 0.1 * rng.random((count, count)), maximize=True)[1]
    emitted = structure.names_of(emissions=True)
    if structure.emissions and any(name in given for name in emitted) and number % 4 < 3:
        rough = _emission_start(likelihood, given, times, members + 1e-3)
        values = {
            name: given.get(name, rough[name].mean(0, keepdims=True) + 0 * rough[name])[None]
            for name in emitted
        }
        points = [
            each.at(likelihood.binding.layout.row[times]) for each in likelihood.binding.points
        ]
        table = np.maximum(structure.emissions.log_table(NUMPY, values, points), -1e6)
        return linear_sum_assignment(members @ table.T + 1e-6 * np.eye(count), maximize=True)[1]
    allowed = structure.natural["transition"].active
    if not structure.irreducible and number % 4 < 3:
        # Early clusters become the states from which most can be reached.
        reach = np.linalg.matrix_power(allowed | np.eye(count, dtype=bool), count).sum(1)
        position = sample.sequences.positions()[times]
        lateness = members @ position / np.maximum(members.sum(1), 1)
        return np.argsort(-reach, kind="stable")[np.argsort(np.argsort(lateness))]
    return rng.permutation(count) if number else np.arange(count)


def _defaults(structure: Structure, given: Params, names: list[str]) -> Params:
    """Values to build on: the fixed entries as given, and the others at their defaults."""
    described = {name: structure.natural[name] for name in names}
    return {
        k: p.updated(given[k], p.default()) if k in given else p.default()
        for k, p in described.items()
    }


def _emission_start(likelihood: Likelihood, given: Params, times: Array, weights: Array) -> Params:
    structure, binding = likelihood.structure, likelihood.binding
    assert structure.emissions is not None
    params = _defaults(structure, given, structure.names_of(emissions=True))
    for part, whole in zip(structure.emissions.parts, binding.points, strict=True):
        points = whole.at(binding.layout.row[times])
        params |= refit(
            structure,
            part,
            points.x,
            points.weighted(weights),
            params,
            pseudo_count=0.1,
            guarded=False,
        )
    return params


def _chain_start(
    structure: Structure, given: Params, stays: Array, jumps: Array, longest: int
) -> Params:
    """From each state's mean stay, and the jumps seen between runs."""
    params = _defaults(structure, given, structure.names_of(emissions=False))
    jumps = jumps + (0.3 * jumps.mean() + 0.1) * (1 - np.eye(len(jumps)))
    if structure.stays is None:
        jumps = jumps + np.diag(jumps.sum(1) * np.maximum(stays - 1, 0.2) + 1e-9)
    if structure.order == 1:
        params["transition"] = structure.natural["transition"].updated(params["transition"], jumps)
    for part in structure.stays.parts if structure.stays else []:
        assert structure.stays is not None
        mean = np.maximum(stays[structure.stays.state[part.windows]] - part.family.delay, 1.5)[
            :, None
        ]
        last = max(
            5 * mean.max(), longest - part.family.delay, getattr(part.family, "max_duration", 1)
        )
        lengths = np.arange(1.0, last + 1)
        weights = np.sqrt(lengths - 0.5) * np.exp(-1.5 * lengths / (mean - 0.5))
        weights = weights / weights.sum(1, keepdims=True) + 1e-6 / last
        tables = any(isinstance(each, Simplex) for each in part.family.parameters.values())
        weights = part.by_law(weights[None])[0] + (0.2 / last if tables else 0.0)
        params |= refit(structure, part, lengths, weights, params, guarded=False)
    return params


def _runs(labels: Array, count: int) -> tuple[Array, Array, int]:
    """Each label's mean run, the jumps between runs, and the longest run."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    visited, lengths = labels[starts], np.diff(starts, append=len(labels))
    means = (np.bincount(visited, lengths, count) + 1) / (
        np.bincount(visited, minlength=count) + 0.5
    )
    jumps = np.bincount(visited[:-1] * count + visited[1:], minlength=count**2)
    return means, jumps.reshape(count, count), int(lengths.max())


def _observed_start(
    likelihood: Likelihood, given: Params, number: int, rng: np.random.Generator
) -> Params:
    structure, tally = likelihood.structure, likelihood.binding.tally
    count = len(structure.states)
    if structure.stays is None:
        stays, longest = np.full(count, 2.0), 1
    elif tally is None:
        codes = (
            pd.Series(state_codes(structure.states, likelihood.sample.sequences)).ffill().bfill()
        )
        stays, _, longest = _runs(codes.fillna(0).to_numpy(np.intp), count)
    else:
        steps, runs = (
            np.bincount(tally.state, w, count) for w in (tally.length * tally.count, tally.count)
        )
        stays, longest = (steps + 1) / (runs + 0.5), likelihood.binding.longest
    stays = np.where(structure.can_end, stays, 2.0) if structure.stays else stays
    stays = stays * (rng.lognormal(0, 0.7, count) if number else 1.0)
    return _chain_start(structure, given, stays, np.zeros((count, count)), longest)


@quietly
def data_driven_start(
    likelihood: Likelihood, given: Params, number: int, rng: np.random.Generator, path: Array = None
) -> Params:
    """The `number`-th start of a model without formulas. Only the first takes the given values.

    Given the `path` decoded at the best maximum so far, most starts rearrange it.
    """
    structure, binding = likelihood.structure, likelihood.binding
    kept = given if number == 0 else {}
    if structure.emissions is None:
        return _observed_start(likelihood, given, number, rng) | kept
    times, count = _times(len(binding.layout.row)), len(structure.states)
    points = [each.at(binding.layout.row[times]) for each in binding.points]
    features, seen = features_of(structure, points, with_spread=number % 4 == 1)
    if path is not None and count > 1 and number % 4:
        labels, width = rearranged(path[times], features, count, rng), 1
    else:
        width = window(number, len(times), count, rng)
        smoothed = moving_mean(features, seen, width) if width > 1 else features
        labels = clusters(smoothed, count, number % 5 == 3, rng).astype(np.intp)
        if not structure.irreducible and number % 4 == 2:
            lengths = likelihood.sample.sequences.lengths
            labels = (
                count * likelihood.sample.sequences.positions() // np.repeat(lengths, lengths)
            )[times]
        labels = _states_of_clusters(likelihood, given, times, labels, number, rng)[labels]
    if likelihood.sample.known is not None:
        labels = np.where(
            likelihood.sample.known[times] < 0, labels, likelihood.sample.known[times]
        )
    # Some doubt keeps probabilities off 0, and gives a state with no cluster a law of its own.
    doubt = rng.uniform(0.05, 0.3) if structure.emissions.discrete else 1e-3 * (number > 0) + 1e-9
    members = labels == np.arange(count)[:, None]
    weights = members + doubt / count * np.where(
        members.sum(1, keepdims=True) > 3, 1.0, 100 * rng.random(members.shape) ** 4
    )
    stays, jumps, _ = _runs(labels[seen] if seen.any() else labels, count)
    stays = np.where(structure.can_end, np.maximum(stays, width), 2.0)
    stays = np.minimum(stays * (rng.lognormal(0.3, 0.4) if number else 1.0), binding.longest)
    params = _emission_start(likelihood, given, times, weights)
    return params | _chain_start(structure, given, stays, jumps, 1) | kept
