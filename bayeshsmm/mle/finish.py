"""The fast finish: quasi-Newton rounds on the exact score, each in fresh coordinates."""

import numpy as np

from bayeshsmm.basics import Array, Params
from bayeshsmm.families import Count
from bayeshsmm.mle.calculus import Ascent, maximise
from bayeshsmm.mle.coordinates import Coordinates
from bayeshsmm.mle.objective import Objective, Value
from bayeshsmm.mle.progress import Report
from bayeshsmm.mle.run import CollapseCheck, Run

_ITERATIONS_PER_ROUND = 150
_MOST_ESCAPES = 5
#: A run to this tolerance only ranks a start, and needs no second round to confirm its end.
_ROUGH = 1e-2


class _Finish:
    def __init__(
        self, objective: Objective, run: Run, max_iter: int, tol: float, report: Report
    ) -> None:
        self.objective, self.run, self.max_iter, self.report = objective, run, max_iter, report
        self.value = objective(run.params)
        run.trace = run.trace or [self.value.loglik]
        # Smaller gains are lost in the rounding of a long sum.
        self.tol = max(tol, 1e-17 * abs(self.value.loglik) ** 1.8)

    def coordinates(self) -> Coordinates:
        return Coordinates(self.objective.likelihood, self.run.params, self.value.exposure)

    def attempt(self, params: Params) -> Value:
        """Evaluate a point, and move there if it is the best so far."""
        value = self.objective(params)
        if value.loglik > self.value.loglik:
            self.run.params, self.value = params, value
        return value

    def record(self) -> None:
        self.run.trace.append(self.value.loglik)
        if self.report:
            self.report(self.value.loglik)

    def round(self, coordinates: Coordinates, start: Array) -> Ascent:
        """Run L-BFGS within the coordinates' reach."""

        def at(steps: Array) -> tuple[float, Array]:
            params = coordinates.params(steps)
            value = self.attempt(params) if steps.any() else self.value
            finite = np.isfinite(value.loglik)
            return value.loglik, coordinates.gradient(
                steps, params, value.score
            ) if finite else steps

        return maximise(
            at,
            start,
            gain=self.tol / 100,
            slope=np.sqrt(self.tol) / 3,
            max_iter=min(_ITERATIONS_PER_ROUND, self.max_iter - self.run.iterations),
            reach=coordinates.reach,
            hasty=True,
            tries=12,
            callback=self.record,
        )

    def escape(self, coordinates: Coordinates) -> Array | None:
        """A start off the boundary, if the likelihood rises away from it. The slope there is 0."""
        if not coordinates.on_boundary.any():
            return None
        probe = coordinates.off_boundary(np.array(0.03))
        params = coordinates.params(probe)
        value = self.objective(params)
        if not np.isfinite(value.loglik):
            return None
        rising = coordinates.on_boundary & (coordinates.gradient(probe, params, value.score) > 1e-6)
        return coordinates.off_boundary(0.3 * rising) if rising.any() else None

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

    def settle(self, coordinates: Coordinates) -> None:
        """Put the entries that are as good as on a boundary exactly there."""
        if coordinates.on_boundary.any():
            params = coordinates.params(coordinates.off_boundary(np.array(0.0)), exact_zeros=True)
            value = self.objective(params)
            if value.loglik >= self.value.loglik - max(self.tol, 1e-10):
                self.run.params, self.value = params, value


def finished(
    objective: Objective, run: Run, *, max_iter: int, tol: float, report: Report = None
) -> Run:
    """Continue a run until nothing gains `tol`, or it has made `max_iter` iterations in all."""
    run = _finished(objective, run, max_iter, tol, report)
    if objective.is_exact(run.params, run.loglik):
        return run
    return _finished(Objective(objective.likelihood), Run(run.params), max_iter, tol, report)


def _finished(objective: Objective, run: Run, max_iter: int, tol: float, report: Report) -> Run:
    state = _Finish(objective, run, max_iter, tol, report)
    collapsed = CollapseCheck(objective.likelihood)
    escapes, start, run.converged = 0, None, False
    while np.isfinite(state.value.loglik):
        run.collapsed = collapsed(run.params, state.value.exposure)
        if run.collapsed or run.iterations >= max_iter:
            break
        coordinates, before, escaping = state.coordinates(), state.value.loglik, start is not None
        start = np.zeros(coordinates.size) if start is None else start
        ascent = (
            state.round(coordinates, start) if coordinates.size else Ascent(start, [], 0.0, 0.0)
        )
        start = None
        if state.search_whole_numbers():
            state.record()
        if tol >= _ROUGH and ascent.last_slope < np.sqrt(tol) / 3:
            break
        if state.value.loglik > before + state.tol:
            continue
        coordinates = state.coordinates()
        if not escaping and escapes < _MOST_ESCAPES:
            start, escapes = state.escape(coordinates), escapes + 1
        if start is None:
            state.settle(coordinates)
            run.converged = escaping or ascent.first_slope < 0.01 + 100 * np.sqrt(state.tol)
            break
    if run.iterations:
        run.trace[-1] = state.value.loglik
    elif state.value.loglik != run.loglik:
        run.trace.append(state.value.loglik)
    return run
