"""Starting values from the data.

Observations are averaged over a moving window and clustered. The clusters stand in for the states:
they weight the emissions, and their runs give the stays and jumps. Each start has its own window.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from scipy.optimize import linear_sum_assignment

from bayeshsmm import engine
from bayeshsmm.families import NUMPY, Simplex
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle.em import expectation_maximisation
from bayeshsmm.mle.m_step import refit
from bayeshsmm.mle.run import Run
from bayeshsmm.mle.segmentation import (
    clusters,
    features_of,
    half_of,
    merged,
    moving_mean,
    quiet_steps,
    window,
    without_brief_visits,
)
from bayeshsmm.models.binding import chain_layout, state_codes
from bayeshsmm.models.emissions import Points
from bayeshsmm.models.likelihood import Likelihood, quietly
from bayeshsmm.models.parameter import Parameter, Params
from bayeshsmm.models.structure import Structure

_MOST_POINTS, _STRETCHES = 120_000, 6
#: The shape of the gamma law that a start's stays follow.
_DIFFUSE = 1.5
#: The share of starts that first take a few steps as an HMM, and how many.
_THROUGH_MARKOV, _MARKOV_STEPS = 0.6, 12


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
    structure: Structure,
    given: Params,
    stays: Array,
    jumps: Array,
    longest: int,
    shapes: Array = None,
) -> Params:
    """From each state's mean stay, the shape of a gamma law around it, and the jumps seen."""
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
        shape = _DIFFUSE if shapes is None else shapes[structure.stays.state[part.windows], None]
        log_weights = (shape - 1) * np.log(lengths - 0.5) - shape * lengths / (mean - 0.5)
        weights = special.softmax(log_weights, axis=1) + 1e-6 / last / shape**2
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


class Lead(NamedTuple):
    """A maximum that has been found, as later starts build on it."""

    params: Params
    path: Array
    loss: Array  #: see `merged`

    @classmethod
    @quietly
    def at(cls, likelihood: Likelihood, params: Params) -> "Lead":
        times = _times(len(likelihood.binding.layout.row))
        path = likelihood.best_path(params)[0][times]
        table = np.maximum(
            likelihood.log_emission(params)[:, likelihood.binding.layout.row[times]], -1e6
        )
        fits = (path == np.arange(len(table))[:, None]) @ table.T
        return cls(
            params,
            path,
            np.abs(fits.diagonal()[:, None] - fits) + np.diag(np.full(len(fits), np.inf)),
        )


class _Start:
    """One start of a hidden model: rough labels for the time steps, and values from those."""

    def __init__(
        self, likelihood: Likelihood, given: Params, number: int, rng: np.random.Generator
    ) -> None:
        self.likelihood, self.given, self.number, self.rng = likelihood, given, number, rng
        self.structure, self.count = likelihood.structure, len(likelihood.structure.states)
        self.times = _times(len(likelihood.binding.layout.row))
        self.points = [
            each.at(likelihood.binding.layout.row[self.times]) for each in likelihood.binding.points
        ]
        # Some doubt keeps probabilities off 0, and gives a state with no cluster a law of its own.
        self.width, self.doubt = 1, 1e-3 * (number > 0) + 1e-9

    def _features(self, points: list[Points], choice: int) -> tuple[Array, Array]:
        level, spread = [(True, False), (True, True), (True, False), (False, True)][choice % 4]
        return features_of(self.structure, points, level, spread)

    def clustered(self) -> Array:
        """Clusters of a moving average, or in a chain that cannot go back, equal stretches."""
        number, sequences = self.number, self.likelihood.sample.sequences
        features, seen = self._features(self.points, number)
        self.width = window(number, len(self.times), self.count, self.rng)
        smoothed = moving_mean(features, seen, self.width) if self.width > 1 else features
        labels = clusters(smoothed, self.count, number % 5 == 3, self.rng).astype(np.intp)
        if not self.structure.irreducible and number % 4 == 2:
            lengths = np.repeat(sequences.lengths, sequences.lengths)
            labels = (self.count * sequences.positions() // lengths)[self.times]
        return _states_of_clusters(
            self.likelihood, self.given, self.times, labels, number, self.rng
        )[labels]

    def with_a_quiet_state(self) -> Array:
        """Clusters, of which one is a rare regime with hardly any noise if the data show one."""
        parts = zip(self.structure.emissions.parts, self.points, strict=True)  # type: ignore[union-attr]
        measured = [part.family.features(x) for part, (x, _) in parts if not part.family.discrete]
        labels = self.clustered()
        if not measured or self.count == 1:
            return labels
        quiet = quiet_steps(
            np.hstack([x / (x.std(0) + 1e-300) for x in measured]),
            self.likelihood.sample.observed[self.times],
        )
        if not quiet.any():
            return labels
        state, self.width, self.doubt = np.bincount(labels[quiet]).argmax(), 1, 1e-15
        return np.where(quiet, state, np.where(labels == state, (state + 1) % self.count, labels))

    def merged_and_split(self, lead: Lead) -> Array:
        """For a maximum at which two states share one regime, while another covers two."""
        labels, freed = merged(lead.path, lead.loss, self.rng)
        present = np.unique(labels)
        inside = np.flatnonzero(labels == present[self.number % len(present)])
        features = self._features(
            [each.at(inside) for each in self.points], int(self.rng.integers(4))
        )[0]
        labels[half_of(inside, features, self.rng)] = freed
        return labels

    def with_regular_stays(self, lead: Lead) -> Params:
        """For a maximum that misses how much alike in length some states' stays are."""
        stays, jumps, _ = _runs(lead.path, self.count)
        stays = np.where(
            self.structure.can_end, stays * self.rng.lognormal(0, 0.1, self.count), 2.0
        )
        shapes = np.where(self.rng.random(self.count) < 0.5, 2 * stays**2, 2 * _DIFFUSE)
        emissions = {name: lead.params[name] for name in self.structure.names_of(emissions=True)}
        return _chain_start(self.structure, self.given, stays, jumps, 1, shapes) | emissions

    def values(self, labels: Array) -> Params:
        likelihood, rng, count = self.likelihood, self.rng, self.count
        if (known := likelihood.sample.known) is not None:
            labels = np.where(known[self.times] < 0, labels, known[self.times])
        discrete = self.structure.emissions.discrete  # type: ignore[union-attr]
        doubt = rng.uniform(0.05, 0.3) if discrete else self.doubt
        members = labels == np.arange(count)[:, None]
        scattered = np.where(
            members.sum(1, keepdims=True) > 3, 1.0, 100 * rng.random(members.shape) ** 4
        )
        params = _emission_start(
            likelihood, self.given, self.times, members + doubt / count * scattered
        )
        seen = likelihood.sample.observed[self.times]
        stays, jumps, _ = _runs(labels[seen] if seen.any() else labels, count)
        stays = np.maximum(stays, self.width) * (rng.lognormal(0.3, 0.4) if self.number else 1.0)
        if self.structure.stays and self.number and rng.random() < _THROUGH_MARKOV:
            params, stays, jumps = _under_geometric_stays(likelihood, params, stays, jumps)
        stays = np.minimum(np.where(self.structure.can_end, stays, 2.0), likelihood.binding.longest)
        return params | _chain_start(self.structure, self.given, stays, jumps, 1)


def _under_geometric_stays(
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
    markov = replace(structure, start=engine.FRESH, stays=None, natural=natural, parameters=natural)
    layout = likelihood.binding.layout
    binding = replace(
        likelihood.binding, layout=chain_layout(markov, layout.ends, layout.row, None)
    )
    run = Run(_chain_start(markov, {}, stays, jumps, 1) | emissions)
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


@quietly
def data_driven_start(
    likelihood: Likelihood, given: Params, number: int, rng: np.random.Generator, lead: Lead | None
) -> Params:
    """The `number`-th start of a model without formulas. Only the first takes the given values.

    Given a `lead`, most starts change its path in a way by which a local maximum is often wrong.
    """
    kept = given if number == 0 else {}
    if likelihood.structure.emissions is None:
        return _observed_start(likelihood, given, number, rng) | kept
    start = _Start(likelihood, given, number, rng)
    if lead is None or start.count == 1 or rng.random() < 0.15:
        labels = start.with_a_quiet_state() if number % 6 == 4 else start.clustered()
    elif (
        likelihood.structure.stays
        and lead.params.keys() == likelihood.structure.parameters.keys()
        and rng.random() < 0.2
    ):
        return start.with_regular_stays(lead)
    elif rng.random() < 0.15:
        labels = without_brief_visits(lead.path, rng)
    else:
        labels = start.merged_and_split(lead)
    return start.values(labels) | kept
