"""Starting values from the data.

Observations are averaged over a moving window and clustered. The clusters stand in for the states:
they weight the emissions, and their runs give the stays and jumps. Each start has its own window.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import NUMPY
from bayeshsmm.mle.rough_values import (
    DIFFUSE,
    chain_start,
    emission_start,
    mean_runs,
    observed_start,
    under_geometric_stays,
)
from bayeshsmm.mle.segmentation import (
    clusters,
    features_of,
    half_of,
    merged,
    moving_mean,
    quiet_steps,
    random_stays,
    window,
    without_brief_visits,
)
from bayeshsmm.models.likelihood import Likelihood

_MOST_POINTS, _STRETCHES = 120_000, 6
#: The share of starts that first take a few steps as an HMM.
_THROUGH_MARKOV = 0.6


def _times(size: int) -> Array:
    """All the time steps, or a few long stretches of them."""
    if size <= _MOST_POINTS:
        return np.arange(size)
    length = _MOST_POINTS // _STRETCHES
    return (
        np.linspace(0, size - length, _STRETCHES).astype(int)[:, None] + np.arange(length)
    ).ravel()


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
        self,
        likelihood: Likelihood,
        given: Params,
        number: int,
        rng: np.random.Generator,
        terms: Array | None,
    ) -> None:
        self.likelihood, self.given, self.number, self.rng = likelihood, given, number, rng
        self.structure, self.count = likelihood.structure, len(likelihood.structure.states)
        self.times = _times(len(likelihood.binding.layout.row))
        self.points = [
            each.at(likelihood.binding.layout.row[self.times]) for each in likelihood.binding.points
        ]
        # Some doubt keeps probabilities off 0, and gives a state with no cluster a law of its own.
        self.width, self.doubt = 1, 1e-3 * (number > 0) + 1e-9
        self.terms = None if terms is None else terms[self.times]
        #: [S, times] the weights from which the emissions' values came.
        self.weights: Array | None = None

    def _features(self, rows: Any, choice: int) -> tuple[Array, Array]:
        points = [each.at(rows) for each in self.points]
        level, spread = [(True, False), (True, True), (True, False), (False, True)][choice % 4]
        terms = None if self.terms is None or self.rng.random() < 0.25 else self.terms[rows]
        return features_of(self.structure, points, level, spread, terms)

    def _states_of_clusters(self, labels: Array) -> Array:
        """Which state each cluster is to be, where the states are not interchangeable."""
        structure = self.structure
        sample = self.likelihood.sample
        count = self.count
        given = self.given
        times, informed = self.times, self.number % 4 < 3
        members = labels == np.arange(count)[:, None]
        if sample.known is not None and (sample.known[times] >= 0).any() and informed:
            possible = sample.possible(count)[sample.known[times]]
            agreement = members * 1.0 @ (possible / possible.sum(1, keepdims=True))
            return linear_sum_assignment(
                agreement + 0.1 * self.rng.random((count, count)), maximize=True
            )[1]
        emitted = structure.names_of(emissions=True)
        if structure.emissions and any(name in given for name in emitted) and informed:
            rough = emission_start(self.likelihood, given, times, members + 1e-3)
            values = {
                name: given.get(name, rough[name].mean(0, keepdims=True) + 0 * rough[name])[None]
                for name in emitted
            }
            rows = self.likelihood.binding.layout.row[times]
            matrices = self.likelihood.binding.matrices
            values |= {name: matrices[name][rows] for name in structure.inputs}
            table = np.maximum(structure.emissions.log_table(NUMPY, values, self.points), -1e6)
            return linear_sum_assignment(members @ table.T + 1e-6 * np.eye(count), maximize=True)[1]
        allowed = structure.natural["transition"].active
        if not structure.irreducible and informed:
            # Early clusters become the states from which most can be reached.
            reach = np.linalg.matrix_power(allowed | np.eye(count, dtype=bool), count).sum(1)
            position = sample.sequences.positions()[times]
            lateness = members @ position / np.maximum(members.sum(1), 1)
            return np.argsort(-reach, kind="stable")[np.argsort(np.argsort(lateness))]
        return self.rng.permutation(count) if self.number else np.arange(count)

    def clustered(self) -> Array:
        """Clusters of a moving average, or in a chain that cannot go back, equal stretches."""
        number, sequences = self.number, self.likelihood.sample.sequences
        features, seen = self._features(slice(None), number)
        self.width = window(number, len(self.times), self.count, self.rng)
        smoothed = moving_mean(features, seen, self.width) if self.width > 1 else features
        labels = clusters(smoothed, self.count, number % 5 == 3, self.rng).astype(np.intp)
        if not self.structure.irreducible and number % 4 == 2:
            lengths = np.repeat(sequences.lengths, sequences.lengths)
            labels = (self.count * sequences.positions() // lengths)[self.times]
        return self._states_of_clusters(labels)[labels]

    def with_a_quiet_state(self) -> Array:
        """Clusters, of which one is a rare regime with hardly any noise if the data show one."""
        parts = zip(self.structure.emission_parts, self.points, strict=True)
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

    def afresh(self, lead: Lead | None = None) -> Params:
        if self.terms is not None and self.number % 6 == 2:
            return self.values(random_stays(len(self.times), self.count, self.rng))
        return self.values(self.with_a_quiet_state() if self.number % 6 == 4 else self.clustered())

    def without_brief_visits(self, lead: Lead) -> Params:
        """For a maximum that breaks long stays up."""
        return self.values(without_brief_visits(lead.path, self.rng))

    def merged_and_split(self, lead: Lead) -> Params:
        """For a maximum at which two states share one regime, while another covers two."""
        labels, freed = merged(lead.path, lead.loss, self.rng)
        present = np.unique(labels)
        inside = np.flatnonzero(labels == present[self.number % len(present)])
        features = self._features(inside, int(self.rng.integers(4)))[0]
        labels[half_of(inside, features, self.rng)] = freed
        return self.values(labels)

    def with_regular_stays(self, lead: Lead) -> Params | None:
        """For a maximum that misses how much alike in length some states' stays are."""
        if self.structure.markov or lead.params.keys() != self.structure.parameters.keys():
            return None
        stays, jumps, _ = mean_runs(lead.path, self.count)
        stays = np.where(
            self.structure.can_end, stays * self.rng.lognormal(0, 0.1, self.count), 2.0
        )
        shapes = np.where(self.rng.random(self.count) < 0.5, 2 * stays**2, 2 * DIFFUSE)
        emissions = {name: lead.params[name] for name in self.structure.names_of(emissions=True)}
        return chain_start(self.structure, self.given, stays, jumps, 1, shapes) | emissions

    def values(self, labels: Array) -> Params:
        likelihood, rng, count = self.likelihood, self.rng, self.count
        if (known := likelihood.sample.known) is not None:
            possible = likelihood.sample.possible(count)[known[self.times]]
            labels = (possible * (1 + (labels[:, None] == np.arange(count)))).argmax(1)
        discrete = self.structure.emissions.discrete  # type: ignore[union-attr]
        doubt = rng.uniform(0.05, 0.3) if discrete else self.doubt
        members = labels == np.arange(count)[:, None]
        scattered = np.where(
            members.sum(1, keepdims=True) > 3, 1.0, 100 * rng.random(members.shape) ** 4
        )
        self.weights = members + doubt / count * scattered
        params = emission_start(likelihood, self.given, self.times, self.weights)
        seen = likelihood.sample.observed[self.times]
        stays, jumps, _ = mean_runs(labels[seen] if seen.any() else labels, count)
        stays = np.maximum(stays, self.width) * (rng.lognormal(0.3, 0.4) if self.number else 1.0)
        plain = self.terms is None and not self.structure.markov
        if plain and self.number and rng.random() < _THROUGH_MARKOV:
            params, stays, jumps = under_geometric_stays(likelihood, params, stays, jumps)
        stays = np.minimum(np.where(self.structure.can_end, stays, 2.0), likelihood.binding.longest)
        return params | chain_start(self.structure, self.given, stays, jumps, 1)


#: The ways to build on the best fit so far. Each is taken with its chance if none above it was.
_FROM_A_LEAD: list[tuple[float, Callable[..., Params | None]]] = [
    (0.15, _Start.afresh),
    (0.2, _Start.with_regular_stays),
    (0.15, _Start.without_brief_visits),
    (1.0, _Start.merged_and_split),
]


@quietly
def data_driven_start(
    likelihood: Likelihood,
    given: Params,
    number: int,
    rng: np.random.Generator,
    lead: Lead | None,
    terms: Array | None = None,
) -> tuple[Params, Array | None]:
    """The `number`-th start of a model without formulas. Only the first takes the given values.

    Given a `lead`, most starts change its path in a way by which a local maximum is often wrong.
    Given the `terms` [T, K] that the emissions are to have, it also returns the weights [S, T] of
    the time steps in the states, by which to fit their coefficients.
    """
    kept = given if number == 0 else {}
    if likelihood.structure.emissions is None:
        return observed_start(likelihood, given, number, rng) | kept, None
    start, values = _Start(likelihood, given, number, rng, terms), None
    for chance, strategy in _FROM_A_LEAD if lead and start.count > 1 else []:
        if rng.random() < chance and (values := strategy(start, lead)):
            break
    values = (values or start.afresh()) | kept
    if terms is None or start.weights is None:
        return values, None
    weights = np.zeros((start.count, len(terms)))
    weights[:, start.times] = start.weights
    return values, weights
