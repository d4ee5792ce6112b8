"""Rough labels for the time steps, from which starting values are made."""

import numpy as np
from scipy import special

from bayeshsmm.basics import Array
from bayeshsmm.models.emissions import Points
from bayeshsmm.models.structure import Structure

_MOST_CLUSTERED, _MOST_FEATURES = 2000, 40


def features_of(
    structure: Structure,
    points: list[Points],
    level: bool,
    spread: bool,
    terms: Array | None = None,
) -> tuple[Array, Array]:
    """[times, F] standardised features, 0 where missing, and whether anything is seen.

    They tell states apart by the `level` of the observations, their `spread` or both. Given
    `terms` [times, K], they do so for what a regression on those leaves.
    """
    assert structure.emissions is not None
    columns, any_seen = [], np.zeros(len(points[0].x), bool)
    for part, (x, seen) in zip(structure.emissions.parts, points, strict=True):
        seen = np.ones(len(x), bool) if seen is None else seen
        any_seen |= seen
        for column in part.family.features(x).T[:_MOST_FEATURES] if seen.any() else []:
            if terms is not None:
                column = column - terms @ np.linalg.lstsq(terms[seen], column[seen])[0]
            # Outliers are pulled in, or one would be given a cluster of its own.
            values = column[seen][:: seen.sum() // 4000 + 1]
            low, centre, high = np.quantile(values, [0.01, 0.5, 0.99])
            column = np.clip(column, low, high) if high > low else column
            features = [column] if level or part.family.discrete else []
            if spread and not part.family.discrete:
                distance = np.abs(column - centre)
                features.append(np.log(distance + np.quantile(distance[seen], 0.2) + 1e-300))
            columns += [(x - x[seen].mean()) / (x[seen].std() or 1.0) * seen for x in features]
    return np.column_stack(columns or [any_seen * 0.0]), any_seen


def moving_mean(features: Array, seen: Array, width: int) -> Array:
    sums = np.cumsum(np.column_stack([features, seen]), axis=0)
    sums = np.pad(np.pad(sums, [(width // 2 + 1, 0), (0, 0)]), [(0, width), (0, 0)], mode="edge")
    within = sums[width : width + len(seen)] - sums[: len(seen)]
    return within[:, :-1] / np.maximum(within[:, -1:], 1)


def clusters(features: Array, count: int, by_quantile: bool, rng: np.random.Generator) -> Array:
    """Labels from k-means, or from random cuts along the main axis; they rise along that axis."""
    from scipy.cluster.vq import vq

    some = features[rng.permutation(len(features))[:_MOST_CLUSTERED]]
    axis = np.linalg.eigh(some.T @ some)[1][:, -1]
    axis = axis * np.sign(axis[np.abs(axis).argmax()])
    if by_quantile:
        cuts = np.cumsum(rng.dirichlet(np.full(count, 3.0)))[:-1]
        along = features @ axis + 1e-6 * rng.standard_normal(len(features))  # to split ties
        return np.searchsorted(np.quantile(along, cuts), along)
    centres = some[:1]
    while len(centres) < count:  # k-means++, with the better of a few candidates each time
        distance = vq(some, centres, check_finite=False)[1] ** 2 + 1e-12
        candidates = some[rng.choice(len(some), 3, p=distance / distance.sum())]
        left = np.minimum(distance, ((some - candidates[:, None]) ** 2).sum(-1)).sum(1)
        centres = np.vstack([centres, candidates[left.argmin()]])
    for _ in range(8):
        members = vq(some, centres, check_finite=False)[0] == np.arange(count)[:, None]
        centres = (members @ some + 1e-9 * centres) / (members.sum(1, keepdims=True) + 1e-9)
    return vq(features, centres[np.argsort(centres @ axis)], check_finite=False)[0]


def window(number: int, size: int, count: int, rng: np.random.Generator) -> int:
    """No smoothing for every third start, and for the others a spread of widths."""
    widest = max(size / (8 * count), 3)
    share = (0.0, 0.1, 0.5, 0.0, 0.3, 0.75, 0.0, 0.2, 1.0, 0.0, 0.6, 0.4)[number % 12]
    return max(round(2.5 * (widest / 2.5) ** share * rng.uniform(0.8, 1.2)), 2) if share else 1


def _absorbed(labels: Array, gone: Array) -> Array:
    """Labels in which the steps marked `gone` continue the stay before them."""
    kept = np.where(gone, np.argmin(gone), np.arange(len(labels)))
    return labels[np.maximum.accumulate(kept)]


def without_brief_visits(path: Array, rng: np.random.Generator) -> Array:
    """A path whose long stays are no longer broken up."""
    run = np.cumsum(np.diff(path, prepend=path[0]) != 0)
    length = np.bincount(run)
    return _absorbed(path, length[run] < np.quantile(length, rng.uniform(0.2, 0.7)))


def merged(path: Array, loss: Array, rng: np.random.Generator) -> tuple[Array, int]:
    """A path without one state that another can stand in for, and that state.

    `loss[i, j]` is the fall in log-likelihood if the observations of i were emitted by j.
    """
    freed = int(np.argmin((loss.min(1) + 3) * rng.lognormal(0, 1, len(loss))))
    if rng.random() < 0.75 or (path == freed).all():
        return np.where(path == freed, loss[freed].argmin(), path), freed
    return _absorbed(path, path == freed), freed


def half_of(inside: Array, features: Array, rng: np.random.Generator) -> Array:
    """Some of the steps of one state, given the features there: a regime that it may hide."""
    run = np.cumsum(np.diff(inside, prepend=inside[0] - 1) != 1)
    length = np.bincount(run)
    local = moving_mean(
        features, np.ones(len(inside)), round(3 * length.mean() ** rng.uniform(0, 0.7))
    )
    if rng.random() < 0.3:  # whole stays, by their mean and their length
        means = np.stack([np.bincount(run, column) / length for column in features.T], axis=1)
        local = np.column_stack([means, rng.random() * np.log(length)])[run]
    return inside[clusters(local - local.mean(0), 2, rng.random() < 0.5, rng) == rng.integers(2)]


def quiet_steps(features: Array, seen: Array) -> Array:
    """The steps in a spike of values that is denser than chance gives; else none.

    Such a regime can lie within the bulk of the others, where no cluster would find it.
    """
    x = features[seen]
    change, some = np.abs(np.diff(x, axis=0)).max(1), x[:: len(x) // 2000 + 1]
    quiet, best = np.zeros(len(features), bool), np.log(len(x) + 1) + 3
    for centre in x[np.argsort(np.where(change > 0, change, np.inf))[:12]]:
        radius = np.unique(np.abs(some - centre).max(1))[1:]
        inner = np.arange(3, (len(radius) - 10) // 3)
        ratio = radius[inner - 1] / radius[2 * inner + 10]
        inner, ratio = inner[ratio < 0.1], ratio[ratio < 0.1]
        # Minus the log probability that so many of the nearest values would be so near.
        surprise = -np.log(special.betainc(inner, inner + 11, ratio) + 1e-300)
        if surprise.max(initial=0) > best:
            best, reach = surprise.max(), radius[inner[surprise.argmax()] - 1]
            quiet = seen & (np.abs(features - centre).max(1) <= reach)
    return quiet


def random_stays(size: int, count: int, rng: np.random.Generator) -> Array:
    """Labels that know nothing of the data, for regimes that differ only in their slopes."""
    run = np.cumsum(rng.random(size) < np.exp(-rng.uniform(0.5, np.log(max(size / count / 3, 3)))))
    return rng.integers(count, size=run[-1] + 1)[run]
