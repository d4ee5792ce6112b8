"""The fast finish: quasi-Newton rounds on the exact score, each in fresh coordinates."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import Bounds, minimize

from bayeshsmm.families import Count
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle.chart import Chart
from bayeshsmm.mle.objective import Objective, Value
from bayeshsmm.mle.run import CollapseCheck, Run
from bayeshsmm.models.parameter import Params

_ITERATIONS_PER_ROUND = 150
_MOST_ESCAPES = 5


class _Climber:
    def __init__(
        self,
        objective: Objective,
        run: Run,
        max_iter: int,
        tol: float,
        report: Callable[[float], None] | None,
    ) -> None:
        self.objective, self.run, self.max_iter, self.report = objective, run, max_iter, report
        self.value = objective(run.params)
        run.trace = run.trace or [self.value.loglik]
        # Smaller gains are lost in the rounding of a long sum.
        self.tol = max(tol, 1e-17 * abs(self.value.loglik) ** 1.8)

    def chart(self) -> Chart:
        return Chart(self.objective.likelihood, self.run.params, self.value.exposure)

    def attempt(self, params: Params) -> Value:
        """Evaluate a point, and move there if it is the best so far."""
        value = self.objective(params)
        if value.loglik > self.value.loglik:
            self.run.params, self.value = params, value
        return value

    def record(self, *_: object) -> None:
        self.run.trace.append(self.value.loglik)
        if self.report:
            self.report(self.value.loglik)

    def round(self, chart: Chart, start: Array) -> float:
        """Run L-BFGS within the chart's reach. Returns the largest slope at the start."""
        before, slopes = self.value.loglik, []

        def loss(coordinates: Array) -> tuple[float, Array]:
            params = chart.params(coordinates)
            value = self.attempt(params) if coordinates.any() else self.value
            if np.isfinite(value.loglik):
                slope = chart.gradient(coordinates, params, value.score)
                if np.isfinite(slope).all():
                    slopes.append(np.abs(slope).max())
                    return before - value.loglik, -slope
            return 1e3 + coordinates @ coordinates, 2 * coordinates

        options = {
            "maxiter": min(_ITERATIONS_PER_ROUND, self.max_iter - self.run.iterations),
            "ftol": self.tol / 100,
            "gtol": np.sqrt(self.tol) / 3,
            "maxcor": 30,
            "maxls": 12,
        }
        bounds = Bounds(-chart.reach, chart.reach)
        minimize(
            loss,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            callback=self.record,
            options=options,
        )
        return slopes[0] if slopes else np.inf

    def escape(self, chart: Chart) -> Array | None:
        """A start off the boundary, if the likelihood rises away from it. The slope there is 0."""
        if not chart.on_boundary.any():
            return None
        probe = chart.off_boundary(np.array(0.03))
        params = chart.params(probe)
        value = self.objective(params)
        if not np.isfinite(value.loglik):
            return None
        rising = chart.on_boundary & (chart.gradient(probe, params, value.score) > 1e-6)
        return chart.off_boundary(0.3 * rising) if rising.any() else None

    def search_whole_numbers(self) -> bool:
        """Move each whole-number entry while that gains. Returns whether any moved."""
        before = self.value.loglik
        for name, parameter in self.objective.structure.parameters.items():
            if not isinstance(parameter.constraint, Count):
                continue
            most = 2 * self.objective.likelihood.binding.longest
            for index in map(tuple, np.argwhere(parameter.free)):
                current = self.run.params[name][index]
                steps = np.unique([1, 2, 3, 4, *np.ceil(current * 1.4 ** -np.arange(25.0))])
                for candidate in (*(current - steps), *(current + steps)):
                    if 1 <= candidate <= max(most, current):
                        moved = np.array(self.run.params[name])
                        moved[index] = candidate
                        self.attempt(self.run.params | {name: moved})
        return self.value.loglik > before + self.tol

    def settle(self, chart: Chart) -> None:
        """Put the entries that are as good as on a boundary exactly there."""
        if chart.on_boundary.any():
            params = chart.params(chart.off_boundary(np.array(0.0)), exact_zeros=True)
            value = self.objective(params)
            if value.loglik >= self.value.loglik - max(self.tol, 1e-10):
                self.run.params, self.value = params, value


def climb(
    objective: Objective,
    run: Run,
    *,
    max_iter: int,
    tol: float,
    report: Callable[[float], None] | None = None,
) -> Run:
    """Continue a run until nothing gains `tol`, or it has made `max_iter` iterations in all."""
    climber, collapsed = (
        _Climber(objective, run, max_iter, tol, report),
        CollapseCheck(objective.likelihood),
    )
    escapes, start, run.converged = 0, None, False
    while np.isfinite(climber.value.loglik):
        run.collapsed = collapsed(run.params, climber.value.exposure)
        if run.collapsed or run.iterations >= max_iter:
            break
        chart, before, escaping = climber.chart(), climber.value.loglik, start is not None
        slope = (
            climber.round(chart, np.zeros(chart.size) if start is None else start)
            if chart.size
            else 0.0
        )
        start = None
        if climber.search_whole_numbers():
            climber.record()
        if climber.value.loglik > before + climber.tol:
            continue
        chart = climber.chart()
        if not escaping and escapes < _MOST_ESCAPES:
            start, escapes = climber.escape(chart), escapes + 1
        if start is None:
            climber.settle(chart)
            run.converged = escaping or slope < 0.01 + 100 * np.sqrt(climber.tol)
            break
    if run.iterations:
        run.trace[-1] = climber.value.loglik
    elif climber.value.loglik != run.loglik:
        run.trace.append(climber.value.loglik)
    return run
