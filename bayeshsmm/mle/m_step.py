"""Fitting one family to weighted points, by its closed form or numerically."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import NUMPY, Count, Family, Positive, Real, Simplex
from bayeshsmm.families.emission.compound import COMPONENT
from bayeshsmm.families.family import moments
from bayeshsmm.mle.calculus import maximise
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.stays import StayPart
from bayeshsmm.models.structure import Structure

#: The step, in a family's units, of the differences that give its curvature.
_PROBE = 1e-5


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
            k: by_law(
                p.spread(p.updated(laws[k].reshape(p.shape), proposed[k].reshape(p.shape))), k
            )
            for k, p in described.items()
        }

    laws = {local: by_law(params[name], local) for local, name in part.names.items()}
    if guarded:
        estimate = family.improved(x, weights, {k: v[:, None] for k, v in laws.items()})
    else:
        estimate = family.estimate(x, weights)
    shared = [k for k, p in described.items() if p.leader is not None]
    held = len(described) > 1 and any(p.fixed.any() for p in described.values())
    exact = family.is_exact(x) and not (held or shared) and estimate is not None
    if estimate is not None:
        estimate |= {k: by_law(_pooled(described[k], estimate[k], weights), k) for k in shared}
        tables = [k for k in estimate if isinstance(family.parameters[k], Simplex)]
        proposed = merged(laws, estimate | {k: estimate[k] + pseudo_count for k in tables})
        if guarded and not exact:
            after, before = (_expected(family, x, weights, each) for each in (proposed, laws))
            worse = ~(after.sum() > before.sum() if shared else after > before)
            proposed = {k: np.where(worse, laws[k].T, v.T).T for k, v in proposed.items()}
        laws = proposed
    elif not guarded:
        guesses = [merged(laws, each) for each in _guesses(family, x, weights, laws)]
        laws = merged(laws, _best_guess(family, x, weights, guesses))
    if estimate is None or (polish and not exact):
        free = {
            k: by_law(p.distinct, k)
            for k, p in described.items()
            if not isinstance(p.constraint, Count)
        }
        # A step of EM need only gain; a start must get near the maximum.
        apart = guarded and free and not shared and all(mask.ndim == 1 for mask in free.values())
        stepped = _newton_step(family, x, weights, laws, free) if apart else None
        steps = 3 if guarded else 40
        laws = stepped or _maximised(family, x, weights, laws, merged, free, described, steps)
    return {part.names[k]: value.reshape(described[k].shape) for k, value in laws.items()}


def _pooled(parameter: Parameter, estimate: Array, weights: Array) -> Array:
    """One value from those of the laws that share it, each by its number of points."""
    constraint, value = parameter.constraint, estimate.reshape(parameter.shape)
    if isinstance(constraint, Simplex):
        return parameter.pooled(value)  # these are counts
    weight = np.broadcast_to(weights.sum(1), estimate.T.shape).T.reshape(parameter.shape)

    def mean(each: Array) -> Array:
        return parameter.pooled(np.nan_to_num(each * weight)) / parameter.pooled(weight)

    if parameter.circular:
        return np.arctan2(mean(np.sin(value)), mean(np.cos(value)))
    scale = constraint.role == "scale" and not constraint.tied
    return np.sqrt(mean(value**2)) if scale else mean(value)


def _guesses(family: Family, x: Array, weights: Array, laws: Params) -> Iterator[Params]:
    """With no closed form, each parameter is tried as it is, and as a location, a scale or a rate
    of the data or their logs."""
    column = x.reshape(len(x), -1)[:, 0].copy()
    _, mean, variance = moments(column, weights)
    _, log_mean, log_variance = moments(np.log(np.abs(column) + 1e-300), weights)
    choices = []
    for name, constraint in family.parameters.items():
        found, plain = [], constraint.dims in ((), (COMPONENT,))
        # Components that began alike would stay so.
        apart = np.linspace(-0.5, 0.5, laws[name][0].size).reshape(*laws[name].shape[1:], 1)
        apart = apart * bool(constraint.dims)
        if isinstance(constraint, Real) and plain:
            found = [mean + apart * np.sqrt(variance), log_mean + apart * np.sqrt(log_variance)]
        elif isinstance(constraint, Positive) and plain:
            sizes = np.sqrt(variance), np.abs(mean), 1 / np.abs(mean), np.sqrt(log_variance)
            found = [size * np.exp(apart) for size in sizes]
        choices.append([laws[name], *(each.T for each in found)])
    for values in itertools.islice(itertools.product(*choices), 128):
        yield dict(zip(family.parameters, values, strict=True))


def _best_guess(family: Family, x: Array, weights: Array, guesses: list[Params]) -> Params:
    some = slice(None, None, len(x) // 2000 + 1)
    fits = [_expected(family, x[some], weights[:, some], guess) for guess in guesses]
    best = np.nan_to_num(fits, nan=-np.inf).argmax(0)
    return {k: np.array([guesses[g][k][law] for law, g in enumerate(best)]) for k in guesses[0]}


def _newton_step(
    family: Family, x: Array, weights: Array, laws: Params, free: Params
) -> Params | None:
    """For laws that have a few numbers each and share none. None unless the step gains."""
    names, movable = list(free), np.column_stack(list(free.values()))
    linked = np.column_stack([family.parameters[k].link(laws[k]) for k in names])
    units = movable * np.column_stack(
        np.broadcast_arrays(*(family.unit(k, x, laws) for k in names))
    )

    def moved(steps: Array) -> Params:
        columns = zip(names, (linked + units * steps).T, strict=True)
        return laws | {
            k: np.where(free[k], family.parameters[k].inverse(NUMPY, v), laws[k])
            for k, v in columns
        }

    def slopes(values: Params) -> Array:
        score = family.score(x, weights, {k: v[:, None] for k, v in values.items()}, names)
        return np.column_stack([score[k] for k in names]) * units

    here = slopes(laws)
    curvature = np.stack([here - slopes(moved(each)) for each in _PROBE * np.eye(len(names))], 1)
    if not np.isfinite(curvature.sum() + linked.sum()):
        return None
    sizes, axes = np.linalg.eigh(curvature / _PROBE)
    step = np.einsum("lij,lkj,lk->li", axes / np.maximum(sizes, 1e-9)[:, None], axes, here)
    stepped = moved(step / np.maximum(np.abs(step).max(1, keepdims=True), 1.0))
    gain = _expected(family, x, weights, stepped) - _expected(family, x, weights, laws)
    return stepped if np.all(gain >= 0) else None


def _maximised(
    family: Family,
    x: Array,
    weights: Array,
    laws: Params,
    merged: Callable[[Params, Params], Params],
    free: Params,
    described: dict[str, Parameter],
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
        pooled = (described[k].pooled(score[k].reshape(described[k].shape)) for k in free)
        slopes = np.concatenate(
            [
                x.reshape(free[k].shape)[free[k]] * units[k]
                for k, x in zip(free, pooled, strict=True)
            ]
        )
        return np.nansum(_expected(family, x, weights, values)), np.nan_to_num(slopes)

    found = maximise(expected, 0 * reach, gain=1e-12, slope=1e-6, max_iter=iterations, reach=reach)
    return moved(found.point)
