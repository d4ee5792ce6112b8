"""The EM algorithm.

The E-step is the engine's sweep. The M-step gives each family weighted points. For the chain the
weights are the score plus the current law times its exposure: the usual expected counts under a
vector start, and under a stationary one a step that includes that term. Such a step can
overshoot, so it is shortened until the likelihood rises.
"""

from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.mle.m_step import refit
from bayeshsmm.mle.progress import Report
from bayeshsmm.mle.run import CollapseCheck, Run
from bayeshsmm.models.likelihood import Evaluation, Likelihood
from bayeshsmm.models.stays import normalised
from bayeshsmm.models.tables import EXACT


def _stepped(law: Array, exposure: Array, score: Array, step: float, stationary: Any) -> Array:
    weights = law * exposure + step * score
    # The stationary term can make a weight negative; an entry set to 0 would stay there.
    return np.where(stationary, np.maximum(weights, 0.02 * law * exposure), weights)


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
    stationary, updated = structure.start in (engine.STATIONARY, engine.UNDER_WAY), {}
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
    if structure.markov:
        return updated
    law = normalised(evaluation.chain.log_stay, grid)
    if grid.mix is None:
        # The score of a long, smooth law has weights of either sign, which must all stay.
        steep = law[..., engine.STEEP_BY :].sum(-1, keepdims=True) < engine.STEEP_REST
        counted = steep | (structure.stays.listed[:, None] > 0)
        weights = _stepped(law, stays[..., None], gradient.log_stay, step, stationary & counted)
    else:  # a geometric law needs only its mean, so one point carries it
        mean = 1 / law[..., :1]
        steps = gradient.log_stay @ grid.mix.T @ (grid.lengths - mean).swapaxes(-1, -2)
        steps = np.maximum(stays * mean[..., 0] + step * steps.diagonal(0, -2, -1), stays)
        weights = np.stack([2 * stays - steps, steps - stays], axis=-1)
    weights[:, structure.stays.endless] = 0.0
    lengths, weights = grid.condensed(weights)
    for part in structure.stays.parts:
        own, by_law = lengths > part.family.delay, part.by_law(weights[:, part.windows])[0]
        steps, by_law = lengths[own] - part.family.delay, np.ascontiguousarray(by_law[:, own])
        updated |= refit(structure, part, steps, by_law, params, polish=polish)
    return updated


def expectation_maximisation(
    likelihood: Likelihood,
    run: Run,
    *,
    max_iter: int,
    tol: float,
    polish: bool,
    pseudo_count: float = 0.0,
    report: Report = None,
) -> Run:
    """Continue a run until a step gains less than `tol`, or it has made `max_iter` steps."""
    collapsed, evaluation = CollapseCheck(likelihood), likelihood.evaluate(run.params)
    run.trace = run.trace or [evaluation.loglik]
    while run.iterations < max_iter and np.isfinite(run.loglik):
        params, structure = dict(run.params), likelihood.structure
        for part, points in zip(structure.emission_parts, likelihood.binding.points, strict=True):
            weights = points.weighted(evaluation.occupancy)
            own = part.at_points(likelihood.binding.matrices)
            params |= refit(structure, own, points.x, weights, run.params, polish, pseudo_count)
        run.collapsed = collapsed(params)
        if run.collapsed:
            break
        rounding = 1e-13 * abs(run.loglik) + EXACT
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
