"""The modes of a density, and the normal approximation at each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayeshsmm.basics import Array
from bayeshsmm.mle.calculus import Function, around, information, maximum_near, scales_at

#: Past this many coordinates the sampler's own tuning is cheaper than a Hessian.
MOST_WHITENED = 600


class PosteriorMode(NamedTuple):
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


def modes_from(
    function: Function, starts: list[Array], offset: Callable[[Array, Array], Array]
) -> list[PosteriorMode]:
    """The distinct modes above these points, the most massive first.

    `offset` is the difference of two points once their labels agree.
    """
    large = len(starts[0]) > MOST_WHITENED
    scales = np.ones(len(starts[0])) if large else scales_at(function, starts[0])
    modes: list[PosteriorMode] = []
    for number, start in enumerate(starts):
        if modes and any(modes[0].distance(start - other) < 1 for other in starts[:number]):
            continue
        # A start near a boundary has hardly any curvature there.
        found = maximum_near(
            function, start, np.minimum(scales, np.maximum(np.abs(start), 1.0)), 1e-3
        )
        if not found.value > max((mode.logp for mode in modes), default=-np.inf) - 20:
            continue
        if any(mode.distance(offset(found.point, mode.point)) < 1 for mode in modes):
            continue
        root = scales
        if not large:
            scales = scales_at(function, found.point)
            values, vectors = information(around(function, found.point, scales), len(start), 0.05)
            root = (
                scales[:, None] * (vectors / np.sqrt(np.maximum(np.abs(values), 1e-10))) @ vectors.T
            )
        modes.append(PosteriorMode(found.point, found.value, root))
    return sorted(modes, key=lambda mode: -mode.log_mass)
