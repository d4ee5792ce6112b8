"""The EM algorithm.

The E-step is the engine's sweep. The M-step gives each family weighted points. For the chain the
weights are the score plus the current law times its exposure: the usual expected counts under a
vector start, and under a stationary one a step that includes that term. Such a step can
overshoot, so it is shortened until the likelihood rises.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from bayeshsmm import engine
from bayeshsmm.families import NUMPY, Count, Family, Simplex
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle.run import CollapseCheck, Run
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.likelihood import Evaluation, Likelihood, quietly
from bayeshsmm.models.parameter import Params
from bayeshsmm.models.stays import StayPart, normalised
from bayeshsmm.models.structure import Structure


def _expected(family: Family, x: Array, weights: Array, laws: Params) -> Array:
    """The weighted log density of each law."""
    density = family.log_density(NUMPY, x, **{name: v[:, None] for name, v in laws.items()})
    return np.where(weights > 0, weights * density, 0.0).sum(1)


@quietly
def refit(
    structure: Structure,
    part: StayPart | EmissionPart,
    x: Array,
    weights: Array,
    params: Params,
    *,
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
    if estimate is None or (polish and not exact):
        laws = _maximised(
            family,
            x,
            weights,
            laws,
            lambda moved: merged(laws, moved),
            {
                k: by_law(p.free, k)
                for k, p in described.items()
                if not isinstance(p.constraint, Count)
            },
        )
    return {part.names[k]: value.reshape(described[k].shape) for k, value in laws.items()}


def _maximised(
    family: Family,
    x: Array,
    weights: Array,
    laws: Params,
    merged: Callable[[Params], Params],
    free: Params,
) -> Params:
    """The numerical M-step that every family inherits."""
    if not free:
        return laws
    linked = {k: np.clip(family.parameters[k].link(laws[k]), -1e300, 1e300) for k in free}
    units = {k: np.broadcast_to(family.unit(k, x, laws), laws[k].shape)[free[k]] for k in free}
    splits, total = np.cumsum([len(unit) for unit in units.values()]), weights.sum() + 1e-300

    def moved(steps: Array) -> Params:
        values = dict(laws)
        for (k, mask), step in zip(free.items(), np.split(steps, splits[:-1]), strict=True):
            shifted = linked[k].copy()
            shifted[mask] += units[k] * step
            values[k] = family.parameters[k].inverse(NUMPY, shifted)
        return merged(values)

    def loss(steps: Array) -> tuple[float, Array]:
        values = moved(steps)
        score = family.score(x, weights, {k: v[:, None] for k, v in values.items()}, list(free))
        slopes = np.concatenate([score[k][:, 0][free[k]] * units[k] for k in free])
        return -np.nansum(_expected(family, x, weights, values)) / total, -np.nan_to_num(
            slopes
        ) / total

    options = {"maxiter": 25, "ftol": 1e-14, "gtol": 1e-10}
    bounds = [(-10, 10)] * splits[-1]
    return moved(minimize(loss, np.zeros(splits[-1]), jac=True, bounds=bounds, options=options).x)


def _stepped(law: Array, exposure: Array, score: Array, step: float, stationary: bool) -> Array:
    weights = law * exposure + step * score
    # The stationary term can make a weight negative; an entry set to 0 would stay there.
    return np.maximum(weights, 0.02 * law * exposure) if stationary else weights


@quietly
def chain_step(
    likelihood: Likelihood,
    params: Params,
    evaluation: Evaluation,
    step: float,
    polish: bool,
    pseudo_count: float,
) -> Params:
    """The M-step for the initial law, the transitions and the stays."""
    structure, (gradient, stays, _), grid = likelihood.structure, evaluation.score, evaluation.grid
    stationary, updated = structure.start == engine.STATIONARY, {}
    for name, counts in [
        ("initial", gradient.log_initial[0]),
        ("transition", gradient.log_transition[0]),
    ]:
        if name in params and structure.natural[name].free.any():
            total = counts.sum(-1, keepdims=True)
            exposure = np.abs(total) + stationary * len(likelihood.binding.layout.ends) / len(total)
            counts = _stepped(
                params[name], exposure, counts - params[name] * total, step, stationary
            )
            counts = counts + (pseudo_count if name == "transition" else 0.0)
            updated[name] = structure.natural[name].updated(params[name], counts)
    if structure.stays is None:
        return updated
    law = normalised(evaluation.chain.log_stay, grid)
    if grid.mix is None:
        weights = _stepped(law, stays[..., None], gradient.log_stay, step, stationary)
    else:  # a geometric law needs only its mean, so one point carries it
        mean = 1 / law[..., :1]
        steps = gradient.log_stay @ grid.mix.T @ (grid.lengths - mean).swapaxes(-1, -2)
        steps = np.maximum(stays * mean[..., 0] + step * steps.diagonal(0, -2, -1), stays)
        weights = np.stack([2 * stays - steps, steps - stays], axis=-1)
    weights[:, structure.stays.endless] = 0.0
    for part in structure.stays.parts:
        delay, by_law = part.family.delay, part.by_law(weights[:, part.windows])[0]
        lengths = grid.lengths[delay : by_law.shape[1]] - delay
        updated |= refit(structure, part, lengths, by_law[:, delay:].copy(), params, polish=polish)
    return updated


def emission_step(
    likelihood: Likelihood,
    params: Params,
    evaluation: Evaluation,
    polish: bool,
    pseudo_count: float,
) -> Params:
    structure = likelihood.structure
    updated: Params = {}
    parts = structure.emissions.parts if structure.emissions else []
    for part, points in zip(parts, likelihood.binding.points, strict=True):
        weights, x = points.weighted(evaluation.occupancy), points.x
        updated |= refit(
            structure, part, x, weights, params, polish=polish, pseudo_count=pseudo_count
        )
    return updated


def expectation_maximisation(
    likelihood: Likelihood,
    run: Run,
    *,
    max_iter: int,
    tol: float,
    polish: bool,
    pseudo_count: float = 0.0,
    report: Callable[[float], None] | None = None,
) -> Run:
    """Continue a run until a step gains less than `tol`, or it has made `max_iter` steps."""
    collapsed, evaluation = CollapseCheck(likelihood), likelihood.evaluate(run.params)
    run.trace = run.trace or [evaluation.loglik]
    while run.iterations < max_iter and np.isfinite(run.loglik):
        params = run.params | emission_step(
            likelihood, run.params, evaluation, polish, pseudo_count
        )
        run.collapsed = collapsed(params)
        if run.collapsed:
            break
        rounding = 1e-13 * abs(run.loglik) + likelihood.tolerance
        for step in (1.0, 0.5, 0.1, 0.0):
            moved = params | chain_step(
                likelihood, run.params, evaluation, step, polish, pseudo_count
            )
            try:
                following = likelihood.evaluate(moved)
            except engine.TableTooLong:
                continue
            # Pseudo-counts climb a penalised likelihood, so the plain one may fall.
            if following.loglik > run.loglik - rounding or pseudo_count:
                break
        else:
            break  # a fall is never taken for convergence
        gain, run.params, evaluation = following.loglik - run.loglik, moved, following
        run.trace.append(following.loglik)
        if report:
            report(run.loglik)
        if abs(gain) < tol:
            run.converged = step > 0
            break
    return run
