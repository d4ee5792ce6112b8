"""Maxima and curvature of any function that gives its value and gradient.

Both work in coordinates in which a unit is roughly one standard error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bayeshsmm.basics import Array, Numbers, quietly

Function = Callable[[Array], tuple[float, Array]]
#: An ascent has slowed when a step adds less than this share to its gain.
_SLOWED = 0.05


class Ascent(NamedTuple):
    point: Array
    #: The value at the start and after each iteration; empty if it was nowhere finite.
    trace: list[float]
    #: The largest slope at the start and at the end.
    first_slope: float
    last_slope: float

    @property
    def value(self) -> float:
        return self.trace[-1] if self.trace else -np.inf


@quietly
def maximise(
    function: Function,
    start: Array,
    *,
    gain: float,
    slope: float,
    max_iter: int,
    reach: Numbers = np.inf,
    hasty: bool = False,
    tries: int = 20,
    callback: Callable[[], None] | None = None,
) -> Ascent:
    """Quasi-Newton steps within `reach` of 0, until their `gain` or `slope` is this small.

    It is `hasty` if the caller will go on from the edge of that reach.
    """
    trace: list[float] = []
    slopes = []

    def loss(point: Array) -> tuple[float, Array]:
        value, gradient = function(point)
        if not np.isfinite(value + gradient.sum()):
            return 1e3 + point @ point, 2 * point  # the line search needs numbers to step back from
        if not trace:
            trace.append(value)
            slopes.append(np.abs(gradient).max())
        return trace[0] - value, -gradient

    def record(intermediate_result: optimize.OptimizeResult) -> None:
        trace.extend([trace[0] - intermediate_result.fun] if trace else [])
        if callback:
            callback()
        # At the edge of its reach it cannot get to the maximum, so precision would be wasted.
        slowed = len(trace) > 2 and trace[-1] - trace[-2] < _SLOWED * (trace[-1] - trace[0])
        if hasty and slowed and np.any(np.abs(intermediate_result.x) >= reach):
            raise StopIteration

    options = {"maxiter": max_iter, "ftol": gain, "gtol": slope, "maxcor": 30, "maxls": tries}
    bounds = optimize.Bounds(-reach, reach)
    found = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, callback=record, options=options
    )
    return Ascent(found.x, trace, min(slopes, default=np.inf), np.abs(found.jac).max())


@quietly
def information(function: Function, size: int, step: float) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of minus the Hessian at 0."""
    rows = [function(-move)[1] - function(move)[1] for move in step * np.eye(size)]
    matrix = np.nan_to_num(np.reshape(rows, (size, size)) / (2 * step), posinf=0.0, neginf=0.0)
    return np.linalg.eigh((matrix + matrix.T) / 2)


def around(function: Function, point: Array, scales: Array) -> Function:
    """The function of the steps from `point`, in units of `scales`."""

    def scaled(steps: Array) -> tuple[float, Array]:
        value, gradient = function(point + scales * steps)
        return value, gradient * scales

    return scaled


def maximum_near(function: Function, point: Array, scales: Array, slope: float) -> Ascent:
    """`maximise` for a function in its own units."""
    found = maximise(
        around(function, point, scales), 0 * point, gain=1e-15, slope=slope, max_iter=1000
    )
    return found._replace(point=point + scales * found.point)


@quietly
def scales_at(function: Function, point: Array) -> Array:
    """For each coordinate, a step that changes the value by about 1/2, whatever its units."""
    scales, (height, gradient) = np.maximum(np.abs(point), 1.0), function(point)
    for k in range(len(point)):
        scale = 0.1 * scales[k]
        for _ in range(30):
            moved, step = point.copy(), 0.1 * scale
            moved[k] += step
            logp, slopes = function(moved)
            # A step that leaves a narrow maximum altogether finds a gentle slope, but a deep fall.
            fall = abs(logp - height - gradient[k] * step)
            curvature = max(abs(slopes[k] - gradient[k]) / step, 2 * fall / step**2 * (fall > 0.5))
            found = curvature**-0.5 if np.isfinite(logp + curvature) else 1e-3 * scale
            scale, before = min(found, 1e3 * scale), scale
            if 0.03 < scale / before < 30 and fall <= 0.5:
                break
        # A coordinate may have no curvature just here, as a logit has none far from 0.
        scales[k] = scale if np.isfinite(found) and scale < 1e20 else scales[k]
    return scales
