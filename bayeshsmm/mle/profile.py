"""Profile-likelihood intervals: how far a quantity can go while the likelihood stays high.

Each end is one constrained maximisation, so a derived quantity is no harder than a parameter. The
work is done in coordinates in which the likelihood is a unit sphere to second order.
"""

from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from bayeshsmm.basics import Array, Params, equal_tails, quietly
from bayeshsmm.engine import TableTooLong
from bayeshsmm.mle.calculus import Function

#: From sets of values along a leading axis to a quantity at each.
Quantity = Callable[[Params], Array]
Chart = Callable[[Any], Any]

#: Past this many free parameters, profiles are computed only on request.
MOST_PARAMETERS = 40
#: Slopes this close to those of the sphere put each end within about 0.2 se of Wald's.
_QUADRATIC = 0.11
#: A quantity that has gone this share of the way to the end of its range has no limit there.
_ALL_THE_WAY = 0.995
_STEP, _OFF_BOUNDARY = 1e-5, 0.3
_IMPOSSIBLE, _MOST_EVALUATIONS = 1e3, 100
#: An end that is within this share of the sphere is not searched beyond.
_ROUND, _OVERSHOOT = 0.15, 1.5


class End(NamedTuple):
    value: float
    deviance: float  #: less than was asked for, if the quantity's range ends first
    point: Array


class Surface:
    """A log-likelihood around its maximum at 0, and all that is reported at points [N, size].

    `units` are steps that change a parameter by about its own size, and keep flat directions from
    being infinitely long. The coordinates on a `boundary` have no slope at 0.
    """

    def __init__(
        self,
        function: Function,
        values_at: Callable[[Array], Params],
        information: Array,
        units: Array,
        boundary: Array,
    ) -> None:
        strengths, vectors = np.linalg.eigh(information + np.diag(units**-2.0 + boundary))
        self._axes = vectors / np.sqrt(strengths)
        self._nudge = np.sqrt(strengths) * (_OFF_BOUNDARY * boundary @ vectors)
        self._function, self._values_at = function, values_at
        self._top, self.size = function(0 * units)[0], len(units)
        self.rivals: list[Surface] = []
        self._near = self._values_at((self._nudge + self._probes) @ self._axes.T)

    @cached_property
    def _probes(self) -> Array:
        return _STEP * np.eye(self.size + 1, self.size, -1)

    def _deviance(self, point: Array) -> tuple[float, Array]:
        value, gradient = self._function(self._axes @ point)
        if not np.isfinite(value + gradient.sum()):
            return _IMPOSSIBLE + point @ point, 2 * point
        return 2 * (self._top - value), -2 * gradient @ self._axes

    @quietly
    def end(
        self, quantity: Quantity, z: float, low: float, high: float, start: Array | None = None
    ) -> End:
        """The quantity's limit at a signed root `z` of the deviance, sought from any `start`."""
        bound, near, arrived = high if z > 0 else low, quantity(self._near), False
        found = End(near[0], 0.0, self._nudge)
        # A chart is too flat far from its centre, so a long way takes several.
        for _ in range(4):
            slopes = (near[1:] - near[0]) / _STEP
            if not 0 < (se := float(np.linalg.norm(slopes))) < np.inf:
                break
            chart = _chart(near[0], se, low, high)
            if start is None:
                start = self._nudge + z * slopes / se
            found = self._farthest(quantity, chart, z, found, start)
            share, reached = chart(found.value) / chart(bound), found.deviance > 0.98 * z**2
            if reached and share < 0.6:
                return found
            if not reached and (arrived or (share > _ALL_THE_WAY and np.isfinite(high - low))):
                return found._replace(value=bound)
            arrived, start = not reached and share > _ALL_THE_WAY, found.point
            near = self._around(quantity, start)
        return found._replace(value=bound) if arrived else found

    def _around(self, quantity: Quantity, point: Array) -> Array:
        return self._at(quantity, point + self._probes)

    def _at(self, quantity: Quantity, points: Array) -> Array:
        try:
            return quantity(self._values_at(points @ self._axes.T))
        except TableTooLong:  # a trial step far beyond anything that the data support
            return np.full(len(points), np.nan)

    def _farthest(
        self, quantity: Quantity, chart: Chart, z: float, known: End, point: Array
    ) -> End:
        """The best point that SLSQP tries, allowing for what a slight excess of deviance buys."""
        seen: dict[bytes, tuple[float, Array]] = {}
        tried = [(-max(known.deviance - z**2, 0.0), known)]

        def deviance(point: Array) -> tuple[float, Array]:
            if point.tobytes() not in seen:
                seen[point.tobytes()] = self._deviance(point)
            return seen[point.tobytes()]

        def loss(point: Array) -> float:
            if deviance(point)[0] >= _IMPOSSIBLE:
                return 0.0
            value = self._at(quantity, point[None])[0]
            gain, excess = z * chart(value), max(deviance(point)[0] - z**2, 0.0)
            if excess < 0.02 * z**2 and np.isfinite(gain):
                tried.append((gain - excess, End(value, deviance(point)[0], np.array(point))))
            return -gain if np.isfinite(gain) else 0.0

        def slope(point: Array) -> Array:
            found = chart(self._around(quantity, point))
            return np.nan_to_num(-z * (found[1:] - found[0]) / _STEP)

        for _ in range(8):
            if (first := deviance(point)[0]) < 2.5 * z**2:
                break
            point = point * max(abs(z) / np.sqrt(first), 0.3)
        within = {
            "type": "ineq",
            "fun": lambda x: (z**2 - deviance(x)[0]) / 2,
            "jac": lambda x: -deviance(x)[1] / 2,
        }

        def stop(_: Array) -> None:
            if len(seen) > _MOST_EVALUATIONS:
                raise StopIteration

        options = {"ftol": 2e-3, "maxiter": 60}
        optimize.minimize(
            loss,
            point,
            jac=slope,
            method="SLSQP",
            constraints=within,
            callback=stop,
            options=options,
        )
        return max(tried, key=itemgetter(0))[1]

    def _outermost(self, quantity: Quantity, z: float, low: float, high: float) -> float:
        """A likelihood that is far from quadratic may rise again beyond a shallow dip, so the
        search goes past the end and comes back."""
        found = self.end(quantity, z, low, high)
        if not low < found.value < high or abs(np.linalg.norm(found.point) / abs(z) - 1) < _ROUND:
            return found.value
        beyond = self.end(quantity, _OVERSHOOT * z, low, high, found.point).point
        other = self.end(quantity, z, low, high, beyond)
        elsewhere = np.linalg.norm(other.point - found.point) > _ROUND * abs(z)
        return other.value if elsewhere and z * other.value > z * found.value else found.value

    def interval(self, quantity: Quantity, prob: float, low: float, high: float) -> list[float]:
        """The least and greatest values, around this maximum and any rival that is high enough."""
        z = special.ndtri(equal_tails(prob)[1])
        ends = [self._outermost(quantity, each, low, high) for each in (-z, z)]
        for rival in self.rivals:
            if (left := z**2 - 2 * (self._top - rival._top)) > 0:
                ends += [rival.end(quantity, k * np.sqrt(left), low, high).value for k in (-1, 1)]
        return [min(ends), max(ends)]


def _chart(centre: float, se: float, low: float, high: float) -> Chart:
    """An increasing map onto a finite range, which near the `centre` counts standard errors."""
    if np.isfinite(high - low):
        return lambda x: (x - centre) / se
    if np.isfinite(low):
        reach = 3 * (centre - low)
        return lambda x: reach / se * (1 - 1 / (1 + (x - centre) / reach))
    return lambda x: 5 * np.arctan((x - centre) / (5 * se))


@quietly
def is_quadratic(function: Function, directions: Array, sizes: Array) -> bool:
    """Whether a log-likelihood has the slopes of its normal approximation one error out along
    all of its `directions` at once. That costs one evaluation."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(sizes))
    if np.isnan(sizes).any():
        return False
    value, gradient = function((signs * sizes) @ directions)
    return bool(
        np.isfinite(value) and np.abs(sizes * (directions @ gradient) + signs).max() < _QUADRATIC
    )
