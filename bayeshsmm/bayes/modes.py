"""The peaks of a density, and its curvature there, from values and gradients alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bayeshsmm.families.namespace import Array
from bayeshsmm.models.likelihood import quietly

Function = Callable[[Array], tuple[float, Array]]

#: Past this many coordinates the sampler's own tuning is cheaper than a Hessian.
MOST_WHITENED = 600


class Peak(NamedTuple):
    point: Array
    logp: float
    #: `point + root @ z` follows the normal approximation if z is standard; a vector if diagonal.
    root: Array

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation, up to a constant."""
        dense = self.root.ndim == 2
        return self.logp + (np.linalg.slogdet(self.root)[1] if dense else np.log(self.root).sum())

    def distance(self, offset: Array) -> float:
        """In standard deviations."""
        dense = self.root.ndim == 2
        return float(
            np.linalg.norm(np.linalg.solve(self.root, offset) if dense else offset / self.root)
        )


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
            # A step that leaves a narrow peak altogether finds a gentle slope, but a deep fall.
            fall = abs(logp - height - gradient[k] * step)
            curvature = max(abs(slopes[k] - gradient[k]) / step, 2 * fall / step**2 * (fall > 0.5))
            found = curvature**-0.5 if np.isfinite(logp + curvature) else 1e-3 * scale
            scale, before = min(found, 1e3 * scale), scale
            if 0.03 < scale / before < 30 and fall <= 0.5:
                break
        # A coordinate may have no curvature just here, as a logit has none far from 0.
        scales[k] = scale if np.isfinite(found) and scale < 1e20 else scales[k]
    return scales


@quietly
def climb(
    function: Function, point: Array, scales: Array, tolerance: float
) -> optimize.OptimizeResult:
    """A local maximum `x`, with its value in `fun`."""

    def objective(z: Array) -> tuple[float, Array]:
        logp, gradient = function(point + scales * z)
        if not np.isfinite(logp + gradient.sum()):
            # The line search needs numbers to step back from.
            return abs(first) + 1e6 * (1 + z @ z), 2e6 * z
        return first - logp, -gradient * scales

    first = function(point)[0]
    if not np.isfinite(first):
        return optimize.OptimizeResult(x=point, fun=-np.inf, success=False)
    options = {"gtol": tolerance, "ftol": 1e-15, "maxiter": 1000, "maxcor": 30}
    found = optimize.minimize(objective, 0 * point, jac=True, method="L-BFGS-B", options=options)
    success = np.abs(found.jac).max() < max(100 * tolerance, 1e-3)
    return optimize.OptimizeResult(
        x=point + scales * found.x, fun=first - found.fun, success=success
    )


@quietly
def curvature_at(function: Function, point: Array, scales: Array, step: float) -> Array:
    """Minus the Hessian, in units of `scales`."""
    moves = np.diag(step * scales)
    rows = [function(point - move)[1] - function(point + move)[1] for move in moves]
    matrix = np.nan_to_num(np.array(rows) * scales / (2 * step), posinf=0.0, neginf=0.0)
    return (matrix + matrix.T) / 2


def peaks_from(
    function: Function, starts: list[Array], offset: Callable[[Array, Array], Array]
) -> list[Peak]:
    """The distinct peaks above these points, the most massive first.

    `offset` is the difference of two points once their labels agree.
    """
    large = len(starts[0]) > MOST_WHITENED
    scales = np.ones(len(starts[0])) if large else scales_at(function, starts[0])
    peaks: list[Peak] = []
    for number, start in enumerate(starts):
        if peaks and any(peaks[0].distance(start - other) < 1 for other in starts[:number]):
            continue
        # A start near a boundary has hardly any curvature there.
        top = climb(function, start, np.minimum(scales, np.maximum(np.abs(start), 1.0)), 1e-3)
        if not top.fun > max((peak.logp for peak in peaks), default=-np.inf) - 20:
            continue
        if any(peak.distance(offset(top.x, peak.point)) < 1 for peak in peaks):
            continue
        root = scales
        if not large:
            scales = scales_at(function, top.x)
            values, vectors = np.linalg.eigh(curvature_at(function, top.x, scales, 0.05))
            root = (
                scales[:, None] * (vectors / np.sqrt(np.maximum(np.abs(values), 1e-10))) @ vectors.T
            )
        peaks.append(Peak(top.x, top.fun, root))
    return sorted(peaks, key=lambda peak: -peak.log_mass)
