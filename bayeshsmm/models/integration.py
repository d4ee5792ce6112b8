"""Integrating out the random effects of individuals that a fit has not seen.

Sequences that share such an effect form a cluster. Clusters are independent, so one pass moves all
of them at once. Each has a weighted set of points, in units of the effects' standard deviations,
around the normal approximation to their law given its data.
"""

import dataclasses
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.engine.results import Filtered
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.predictor import RANDOM

_MOST_EFFECTS, _STEP = 200, 1e-3
#: The shares of the data's information under which a filter's points are spread.
_SO_FAR = np.array([0.0, 1 / 64, 1 / 16, 1 / 4, 1.0])


def integrated(likelihood: Likelihood, params: Params) -> Any:
    """The likelihood, or if some effects are NaN, its integral over them."""
    penalties = likelihood.structure.penalties
    unknown = {k: np.isnan(params[k]) for k, each in penalties.items() if each.levels}
    return Integrated(likelihood, unknown) if any(map(np.any, unknown.values())) else likelihood


@lru_cache(maxsize=32)
def _rule(size: int, most: int) -> tuple[Array, Array]:
    """Up to `most` points [N, size], and their log weights, for a standard normal expectation."""
    if (each := min(int(most ** (1 / size) + 1e-9), 21)) >= 3:
        points, weights = np.polynomial.hermite_e.hermegauss(each)
        grid = np.indices((each,) * size).reshape(size, -1).T
        return points[grid], np.log(weights / weights.sum())[grid].sum(1)
    half = _scattered(size, most // 2)
    return np.vstack([half, -half]), np.full(2 * len(half), -np.log(2 * len(half)))


def _scattered(size: int, count: int) -> Array:
    from scipy.stats import qmc

    return special.ndtri(qmc.Sobol(size, rng=0).random_base2(int(np.log2(count))))


def sequences_by_level(likelihood: Likelihood, name: str) -> tuple[Array, Array]:
    """The pairs of a sequence and a place along a random effect's last axis that it uses."""
    structure, sample = likelihood.structure, likelihood.sample
    predictor, lengths = structure.predictors[structure.of_formulas[name]], sample.sequences.lengths
    sequence, size = np.repeat(np.arange(len(lengths)), lengths), len(predictor.names_along(RANDOM))
    effects = predictor.effects_at(predictor.matrix(sample.covariates))
    return np.divmod(
        np.unique(np.hstack([(sequence * size + at)[x != 0] for at, x in effects])), size
    )


class Points(NamedTuple):
    effects: Array  #: [N, clusters, size]
    log_weights: Array  #: [N, clusters], with which a likelihood is averaged over the prior


class Integrated:
    """It answers as a `Likelihood` does. `unknown` marks the effects to integrate out."""

    #: The most points. More than one set of values may do with fewer each.
    points = 512

    def __init__(self, likelihood: Likelihood, unknown: Params) -> None:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        self.likelihood = likelihood
        self.structure = likelihood.structure
        self.sample = likelihood.sample
        self._masks = {k: v & self.structure.parameters[k].distinct for k, v in unknown.items()}
        count, edges, nodes = len(self.sample.sequences.ends), [], []
        first = count
        for name, mask in self._masks.items():
            sequence, level = sequences_by_level(likelihood, name)
            new = mask.reshape(-1, mask.shape[-1]).any(0)[level]
            edges.append([sequence[new], first + level[new]])
            nodes.append(first + np.nonzero(mask)[-1])
            first += mask.shape[-1]
        ends = np.hstack(edges)
        graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), (first, first))
        clusters, labels = np.unique(
            connected_components(graph, directed=False)[1][np.r_[:count, *nodes]],
            return_inverse=True,
        )
        #: Each sequence's cluster, and each effect's cluster and place in it.
        self.cluster, self._owner = labels[:count], labels[count:]
        order = np.argsort(self._owner, kind="stable")
        sizes = np.bincount(self._owner, minlength=len(clusters))
        self._place = np.empty(len(order), np.intp)
        self._place[order] = np.arange(len(order)) - np.repeat(sizes.cumsum() - sizes, sizes)
        self._shape = len(clusters), max(int(sizes.max()), 1)
        if sizes.max() > _MOST_EFFECTS:
            raise ValueError(
                f"These data tie {sizes.max():,} new effects together; the limit is "
                f"{_MOST_EFFECTS} in one integral. Take a few individuals at a time, or fit them."
            )
        self._known: tuple[Array, Array] | None = None

    def _in_place(self, values: Params) -> Array:
        found = np.zeros(self._shape)
        found[self._owner, self._place] = np.hstack(
            [values[k][mask] for k, mask in self._masks.items()]
        )
        return found

    def _sds(self, params: Params) -> Array:
        return self._in_place({k: self.structure.penalties[k].sds(params) for k in self._masks})

    def at(self, params: Params, effects: Array) -> Params:
        """The values with these effects [clusters, size]."""
        flat, found = (effects * self._sds(params))[self._owner, self._place], dict(params)
        for name, mask in self._masks.items():
            value = np.array(params[name])
            value[mask], flat = flat[: mask.sum()], flat[mask.sum() :]
            found[name] = self.structure.parameters[name].spread(value)
        return found

    def _by_cluster(self, by_sequence: Array) -> Array:
        return np.bincount(self.cluster, by_sequence, self._shape[0])

    def _slopes(self, params: Params, effects: Array) -> Array:
        at = self.at(params, effects)
        score = self.likelihood.score(at, self.likelihood.evaluate(at))
        pooled = {k: self.structure.parameters[k].pooled(score[k]) for k in self._masks}
        return np.nan_to_num(self._in_place(pooled)) * self._sds(params)

    def _height(self, params: Params, effects: Array) -> Array:
        return (
            self._by_cluster(self.likelihood.per_sequence(self.at(params, effects)))
            - (effects**2).sum(1) / 2
        )

    @quietly
    def _peak(self, params: Params) -> tuple[Array, Array]:
        """The most probable effects, and the data's information there, by Newton's method. Later
        sets of values take one step from the first's."""
        eye, sds = np.eye(self._shape[1]), self._sds(params)
        if self._known is not None:
            information = self._known[1] * sds[:, None] * sds[..., None]
            pull = np.einsum("cij,cj->ci", self._known[1], self._known[0]) * sds
            effects = np.linalg.solve(information + eye, pull[..., None])[..., 0]
            slopes = self._slopes(params, effects) - effects
            return effects + np.linalg.solve(information + eye, slopes[..., None])[
                ..., 0
            ], information
        starts = np.vstack([0 * eye[:1], _scattered(len(eye), 16)])[:, None] + np.zeros(self._shape)
        heights = np.array([self._height(params, start) for start in starts])
        effects, height = starts[heights.argmax(0), np.arange(self._shape[0])], heights.max(0)
        for _ in range(50):
            slopes = self._slopes(params, effects)
            rows = (
                np.stack([slopes - self._slopes(params, effects + _STEP * x) for x in eye], 1)
                / _STEP
            )
            sizes, vectors = np.linalg.eigh((rows + rows.swapaxes(1, 2)) / 2)
            information = vectors * sizes.clip(0)[:, None] @ vectors.swapaxes(1, 2)
            step = np.linalg.solve(information + eye, (slopes - effects)[..., None])[..., 0]
            step[~((step * (slopes - effects)).sum(1) > 1e-6)] = 0.0
            before = height
            for share in 0.3 ** np.arange(5):
                found = self._height(params, effects + share * step)
                gains = found >= height
                effects[gains] = (effects + share * step)[gains]
                height = np.where(gains, found, height)
                step[gains] = 0.0
                if not step.any():
                    break
            if not (height - before > 1e-6).any():
                break
        scale = np.where(sds > 0, sds, np.inf)
        self._known = effects * sds, information / scale[:, None] / scale[..., None]
        return effects, information

    def _points(self, params: Params, shares: Array | None = None) -> Points:
        """For the whole data; or to serve any part, a mixture over these `shares` of them."""
        (peak, information), size = self._peak(params), self._shape[1]
        if shares is None:
            shares, (nodes, log_weights) = np.ones(1), _rule(size, self.points)
        else:
            nodes = _scattered(size, self.points // 4)
            log_weights = np.full(len(nodes), -np.log(len(nodes)))
        precision = shares[:, None, None, None] * information + np.eye(size)
        pull = shares[:, None, None] * np.einsum("cij,cj->ci", information + np.eye(size), peak)
        means = np.linalg.solve(precision, pull[..., None])[..., 0]
        roots = np.linalg.cholesky(precision)
        effects = means[:, None] + np.einsum("scji,nj->snci", np.linalg.inv(roots), nodes)
        effects = effects.reshape(-1, *self._shape)
        distances = np.einsum("scij,snci->sncj", roots, effects - means[:, None])
        volumes = np.log(np.diagonal(roots, axis1=2, axis2=3)).sum(-1)[:, None]
        proposal = special.logsumexp(volumes - (distances**2).sum(-1) / 2, axis=0)
        return Points(
            effects,
            np.tile(log_weights, len(shares))[:, None] - (effects**2).sum(-1) / 2 - proposal,
        )

    def _weighed(self, params: Params) -> tuple[Points, Array]:
        """The points, and [N, sequences] the log-likelihood at each."""
        points = self._points(params)
        return points, np.array(
            [self.likelihood.per_sequence(self.at(params, x)) for x in points.effects]
        )

    def _earlier(self, by_sequence: Array) -> Array:
        """[N, sequences] sums over the sequences that come before each in its cluster."""
        found, sums = np.empty(by_sequence.shape), np.zeros((len(by_sequence), self._shape[0]))
        for n, cluster in enumerate(self.cluster):
            found[:, n] = sums[:, cluster]
            sums[:, cluster] += by_sequence[:, n]
        return found

    def _posterior(self, params: Params) -> tuple[Array, Array]:
        """The points' effects, and [N, clusters] their probabilities given the data."""
        points, loglik = self._weighed(params)
        logs = points.log_weights + np.array(list(map(self._by_cluster, loglik)))
        self.require_possible(params, logs.max(0))
        return points.effects, special.softmax(logs, axis=0)

    @quietly
    def per_sequence(self, params: Params) -> Array:
        """Each is given the sequences before it, so that they add up."""
        points, loglik = self._weighed(params)
        earlier = self._earlier(loglik)
        before = points.log_weights[:, self.cluster] + earlier
        given = np.where(earlier.any(0), special.logsumexp(before, axis=0), 0.0)
        return np.nan_to_num(
            special.logsumexp(before + loglik, axis=0) - given, nan=-np.inf, neginf=-np.inf
        )

    def drawn(self, params: Params, draws: int, rng: np.random.Generator) -> list[Params]:
        """Sets of values whose new effects follow their law given the data, evenly."""
        effects, weights = self._posterior(params)
        levels = (np.arange(draws) + rng.random()) / draws
        chosen = [
            rng.permutation(np.searchsorted(each.cumsum()[:-1], levels)) for each in weights.T
        ]
        return [self.at(params, x) for x in effects[np.transpose(chosen), np.arange(len(chosen))]]

    @cached_property
    def _cluster_by_step(self) -> Array:
        return np.repeat(self.cluster, np.diff(self.likelihood.binding.layout.ends, prepend=0))

    def smoothed(self, params: Params) -> Array:
        (effects, weights), total = self._posterior(params), np.zeros(())
        for each, weight in zip(effects, weights, strict=True):
            if weight.max() > 1e-9:
                total = total + weight[self._cluster_by_step, None] * self.likelihood.smoothed(
                    self.at(params, each)
                )
        return total / total.sum(1, keepdims=True)

    @quietly
    def filtered(self, params: Params) -> tuple[Filtered]:
        """What is known of an effect grows with the data, over a cluster's sequences in order."""
        ends, points = self.likelihood.binding.layout.ends, self._points(params, _SO_FAR)
        lengths, values = np.diff(ends, prepend=0), [self.at(params, x) for x in points.effects]
        earlier = self._earlier(np.array([self.likelihood.per_sequence(each) for each in values]))
        before = special.log_softmax(points.log_weights[:, self.cluster] + earlier, axis=0)
        running, mean = np.full(ends[-1], -np.inf), np.zeros(())
        for each, log_weight in zip(values, before, strict=True):
            found = self.likelihood.filtered(each)[0]
            own = found.running + np.repeat(log_weight, lengths)
            running = np.logaddexp(running, own)
            mean = mean + np.nan_to_num(np.exp(own - running))[:, None] * (
                found.probabilities - mean
            )
        return (found._replace(probabilities=mean, running=running),)

    def best_path(self, params: Params) -> tuple[Array, Array]:
        """The best path at the most probable effects, with its probability over all."""
        path = self.likelihood.best_path(self.at(params, self._peak(params)[0]))[0]
        along = Likelihood(self.structure, dataclasses.replace(self.sample, known=path, sets=None))
        return path, Integrated(along, self._masks).per_sequence(params)

    def drawn_paths(self, params: Params, draws: int, rng: np.random.Generator) -> Array:
        return np.vstack(
            [self.likelihood.drawn_paths(x, 1, rng) for x in self.drawn(params, draws, rng)]
        )

    def require_possible(self, params: Params, loglik: Array) -> None:
        if np.isneginf(loglik).any():
            raise self.likelihood.impossible(self.at(params, np.zeros(self._shape)))
