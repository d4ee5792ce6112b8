"""Fitting with random effects and smooths: penalised fits in turn with new standard deviations."""

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.mle.calculus import maximise
from bayeshsmm.mle.coordinates import link_units, mean_squares
from bayeshsmm.mle.finish import finished
from bayeshsmm.mle.laplace import Quadratic, individuals
from bayeshsmm.mle.objective import Objective
from bayeshsmm.mle.progress import Report
from bayeshsmm.mle.run import Run
from bayeshsmm.models.likelihood import Likelihood

_MOST_ROUNDS = 40
#: In one round an sd may change by e to this power, or become 0.
_REACH = 1.5


@quietly
def first_sds(likelihood: Likelihood, params: Params) -> Params:
    """Those with which each term moves its predictor by about one observation's error."""
    units, squares, found = link_units(likelihood, params), mean_squares(likelihood), {}
    for name, penalty in likelihood.structure.penalties.items():
        base, sd = penalty.coefficients.base, penalty.sd
        unit = np.nanmean(units.get(base.name, 1.0)) if base else 1.0
        size = np.sqrt(np.bincount(penalty.which + 1, squares[name], sd.shape[-1] + 1)[1:])
        found[sd.name] = sd.holding(
            np.broadcast_to(0.7 * unit / np.where(size > 0, size, 1.0), sd.shape)
        )
    return found


def _best_sds(quadratic: Quadratic) -> Array:
    """Where the approximation's marginal likelihood is highest, within reach."""
    free, sds = quadratic.free, quadratic.sds.copy()
    information = quadratic.by_sd(quadratic.diagonal / quadratic.coordinates.scale**2)
    error = np.sqrt(
        quadratic.by_sd(np.ones(len(quadratic.group))) / np.maximum(information, 1e-300)
    )
    first = np.where(sds > 0, sds, np.minimum(0.2 * error, 1e100))[free]

    def height(logs: Array) -> tuple[float, Array]:
        sds[free] = first * np.exp(logs)
        value, slopes = quadratic.restricted(sds)
        return value, slopes[free]

    top = height(
        maximise(height, 0 * first, gain=1e-10, slope=1e-4, max_iter=100, reach=_REACH).point
    )[0]
    for k in free:
        without = np.where(np.arange(len(sds)) == k, 0.0, sds)
        if (value := quadratic.restricted(without)[0]) > top - 1e-5:
            sds, top = without, value
    return sds


@quietly
def with_penalties_estimated(
    objective: Objective, params: Params, max_iter: int, tol: float, report: Report = None
) -> Run:
    """A run whose trace holds the marginal log-likelihood after each round."""
    levels, trace, before, settled = individuals(objective.likelihood), [], None, False
    for number in range(_MOST_ROUNDS):
        run = finished(
            objective, Run(params), max_iter=max_iter, tol=tol if settled else max(tol, 1e-4)
        )
        if not run.usable:
            return run
        if settled:
            break
        quadratic = Quadratic(objective, run.params, levels)
        now = quadratic.solved(quadratic.sds)
        assert now is not None
        trace.append(quadratic.marginal(now))
        if report:
            report(trace[-1])
        sds = _best_sds(quadratic) if len(quadratic.free) and max_iter else quadratic.sds
        change = np.nan_to_num(np.log(sds / quadratic.sds), posinf=1.0, neginf=-1.0)
        if (
            before is not None and number > 3
        ):  # the information moves with the fit, and can overshoot
            sds = np.where(change * before < 0, (sds + quadratic.sds) / 2, sds)
        found, before = quadratic.solved(sds) or now, change
        settled = abs(found.restricted - now.restricted) < max(10 * tol, 1e-4)
        predicted = quadratic.coordinates.params(found.units * found.standard - quadratic.position)
        candidates = [quadratic.with_sds(each, sds) for each in (run.params, predicted)]
        params = max(
            candidates, key=lambda each: np.nan_to_num(objective(each).loglik, nan=-np.inf)
        )
    return Run(run.params, [*trace, trace[-1]], run.converged and settled)
