"""Fitting one family to weighted points, by its closed form or numerically."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import NUMPY, Count, Family, Positive, Real, Simplex
from bayeshsmm.families.family import moments
from bayeshsmm.mle.calculus import maximise
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.stays import StayPart
from bayeshsmm.models.structure import Structure


def _expected(family: Family, x: Array, weights: Array, laws: Params) -> Array:
    """The weighted log density of each law."""
    density = family.log_density(NUMPY, x, **{name: v[:, None] for name, v in laws.items()})
    return np.where(weights != 0, np.where(density > -np.inf, weights * density, density), 0.0).sum(
        1
    )


@quietly
def refit(
    structure: Structure,
    part: StayPart | EmissionPart,
    x: Array,
    weights: Array,
    params: Params,
    polish: bool = False,
    pseudo_count: float = 0.0,
    guarded: bool = True,
) -> Params:
    """A family's parameters moved towards their weighted maximum, within the model's structure.

    A closed form that is not exact is taken only where it is better than `params`, if `guarded`.
    With `polish`, or with no closed form, the rest of the way is found numerically.
    """
    family, described = part.family, {k: structure.natural[v] for k, v in part.names.items()}
    if not any(parameter.free.any() for parameter in described.values()):
        return {}

    def by_law(value: Array, local: str) -> Array:
        tail = len(family.parameters[local].dims)
        return np.reshape(value, (len(weights), *described[local].shape[np.ndim(value) - tail :]))

    def merged(laws: Params, proposed: Params) -> Params:
        return {
            k: by_law(p.updated(laws[k].reshape(p.shape), proposed[k].reshape(p.shape)), k)
            for k, p in described.items()
        }

    laws = {local: by_law(params[name], local) for local, name in part.names.items()}
    estimate = family.estimate(x, weights)
    held = len(described) > 1 and any(p.fixed.any() for p in described.values())
    exact = family.is_exact(x) and not held and estimate is not None
    if estimate is not None:
        tables = [k for k in estimate if isinstance(family.parameters[k], Simplex)]
        proposed = merged(laws, estimate | {k: estimate[k] + pseudo_count for k in tables})
        if guarded and not exact:
            worse = ~(_expected(family, x, weights, proposed) > _expected(family, x, weights, laws))
            proposed = {k: np.where(worse, laws[k].T, v.T).T for k, v in proposed.items()}
        laws = proposed
    elif not guarded:
        laws = _best_guess(
            family, x, weights, [merged(laws, each) for each in _guesses(family, x, weights, laws)]
        )
    if estimate is None or (polish and not exact):
        free = {
            k: by_law(p.free, k)
            for k, p in described.items()
            if not isinstance(p.constraint, Count)
        }
        # A step of EM need only gain; a start must get near the maximum.
        laws = _maximised(family, x, weights, laws, merged, free, 3 if guarded else 40)
    return {part.names[k]: value.reshape(described[k].shape) for k, value in laws.items()}


def _guesses(family: Family, x: Array, weights: Array, laws: Params) -> Iterator[Params]:
    """With no closed form, each parameter is tried as it is, and as a location, a scale or a rate
    of the data or their logs."""
    column = x.reshape(len(x), -1)[:, 0].copy()
    _, mean, variance = moments(column, weights)
    _, log_mean, log_variance = moments(np.log(np.abs(column) + 1e-300), weights)
    choices = []
    for name, constraint in family.parameters.items():
        choices.append([laws[name]])
        if isinstance(constraint, Real) and not constraint.dims:
            choices[-1] += [mean, log_mean]
        elif isinstance(constraint, Positive) and not constraint.dims:
            choices[-1] += [
                np.sqrt(variance),
                np.abs(mean),
                1 / np.abs(mean),
                np.sqrt(log_variance),
            ]
    for values in itertools.islice(itertools.product(*choices), 128):
        yield dict(zip(family.parameters, values, strict=True))


def _best_guess(family: Family, x: Array, weights: Array, guesses: list[Params]) -> Params:
    some = slice(None, None, len(x) // 2000 + 1)
    fits = [_expected(family, x[some], weights[:, some], guess) for guess in guesses]
    best = np.nan_to_num(fits, nan=-np.inf).argmax(0)
    return {k: np.array([guesses[g][k][law] for law, g in enumerate(best)]) for k in guesses[0]}


def _maximised(
    family: Family,
    x: Array,
    weights: Array,
    laws: Params,
    merged: Callable[[Params, Params], Params],
    free: Params,
    iterations: int,
) -> Params:
    if not free:
        return laws
    linked = {k: np.clip(family.parameters[k].link(laws[k]), -1e300, 1e300) for k in free}
    # In standard errors, so that the first step is nearly Newton's.
    root = np.sqrt(np.maximum(weights.sum(1), 1.0))
    roots = {k: (np.ones(mask.shape).T * root).T[mask] for k, mask in free.items()}
    units = {
        k: np.broadcast_to(family.unit(k, x, laws), m.shape)[m] / roots[k] for k, m in free.items()
    }
    splits = np.cumsum([len(unit) for unit in units.values()])
    reach = 8 * np.hstack(list(roots.values()))

    def moved(steps: Array) -> Params:
        values = dict(laws)
        for (k, mask), step in zip(free.items(), np.split(steps, splits[:-1]), strict=True):
            shifted = linked[k].copy()
            shifted[mask] += units[k] * step
            values[k] = family.parameters[k].inverse(NUMPY, shifted)
        return merged(laws, values)

    def expected(steps: Array) -> tuple[float, Array]:
        values = moved(steps)
        score = family.score(x, weights, {k: v[:, None] for k, v in values.items()}, list(free))
        slopes = np.concatenate([score[k][:, 0][free[k]] * units[k] for k in free])
        return np.nansum(_expected(family, x, weights, values)), np.nan_to_num(slopes)

    found = maximise(expected, 0 * reach, gain=1e-12, slope=1e-6, max_iter=iterations, reach=reach)
    return moved(found.point)
