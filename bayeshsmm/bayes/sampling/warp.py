"""Coordinates in which a posterior is nearly a standard normal, so that NUTS takes long steps.

A probability near 0 or a weakly known mean has a long tail on one side of its link scale and a
wall on the other, where a step that suits the bulk diverges. A power transform of each coordinate
(Yeo and Johnson's) evens the two sides, and a linear map then removes the correlations.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.basics import Array, Numbers
from bayeshsmm.bayes.sampling.modes import MOST_WHITENED, PosteriorMode
from bayeshsmm.engine.jit import kernel
from bayeshsmm.mle.calculus import Function

_POWERS = np.linspace(0.45, 1.55, 23)


class Warp(NamedTuple):
    """The point for `z` is ``centre + scale * bent(mean + root @ z)``."""

    centre: Array
    scale: Array
    power: Array  #: 1 for no bend, and more where the lower tail is the longer
    mean: Array
    root: Array  #: [size, size], or [size, 1] for a diagonal

    @classmethod
    def around(cls, mode: PosteriorMode) -> "Warp":
        """From the curvature at a mode."""
        ones = np.ones(len(mode.point))
        return cls(mode.point, ones, ones, 0 * ones, np.array(mode.root.reshape(len(ones), -1)))

    @classmethod
    def learnt(cls, function: Function, points: Array) -> "Warp":
        """From draws [N, size] and the gradients there."""
        centre, scale = np.median(points, axis=0), points.std(0)
        standard = (points - centre) / scale
        stretch = (np.sign(standard) * np.log1p(np.abs(standard))).mean(0)
        fit = [(p - 1) * stretch - np.log(_unbent(standard, p).std(0)) for p in _POWERS]
        power = _POWERS[np.argmax(fit, axis=0)]
        unbent, size = _unbent(standard, power), len(centre)
        bending = cls(centre, scale, power, np.zeros(size), np.ones((size, 1))).density(function)
        gradients = np.array([bending(u)[1] for u in unbent])
        return cls(centre, scale, power, unbent.mean(0), _root(unbent, gradients))

    def points(self, z: Array) -> Array:
        """For any leading axes."""
        rows = [_forward(*self, row)[0] for row in np.array(z, order="C").reshape(-1, z.shape[-1])]
        return np.reshape(rows, z.shape)

    def density(self, function: Function) -> Function:
        """A density of the points as one of `z`."""
        fields, root = tuple(self), self.root

        def evaluate(z: Array) -> tuple[float, Array]:
            point, slope, log_jacobian, its_gradient = _forward(*fields, z)
            logp, gradient = function(point)
            return logp + log_jacobian, _backward(root, gradient, slope, its_gradient)

        return evaluate


def _unbent(y: Array, power: Numbers) -> Array:
    power = np.where(y > 0, power, 2 - power)
    return np.sign(y) * ((1 + np.abs(y)) ** power - 1) / power


def _root(draws: Array, gradients: Array) -> Array:
    """A root of the geometric mean of the draws' covariance and the inverse of the gradients',
    which for a normal law is its covariance however few the draws."""
    count, size = draws.shape
    scale = np.sqrt(draws.std(0) / gradients.std(0))
    if size > min(MOST_WHITENED, count // 2):
        return scale[:, None]

    def power(matrix: Array, exponent: float) -> Array:
        values, vectors = np.linalg.eigh(matrix)
        return (vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T

    spread, pull = (np.atleast_2d(np.cov(x.T)) for x in (draws / scale, gradients * scale))
    half, inverse_half = power(pull, 0.5), power(pull, -0.5)
    return scale[:, None] * power(
        inverse_half @ power(half @ spread @ half, 0.5) @ inverse_half, 0.5
    )


@kernel
def _forward(
    centre: Array, scale: Array, power: Array, mean: Array, root: Array, z: Array
) -> tuple[Array, Array, float, Array]:
    """The point, its slope in each unbent coordinate, and the log Jacobian with its gradient."""
    size, width = root.shape
    point, slope, gradient, log_jacobian = np.empty(size), np.empty(size), np.empty(size), 0.0
    for i in range(size):
        u = mean[i]
        for j in range(width):
            u += root[i, j] * z[j if width > 1 else i]
        sign, p = (1.0, power[i]) if u > 0 else (-1.0, 2 - power[i])
        log_base = math.log1p(p * abs(u))
        point[i] = centre[i] + scale[i] * sign * math.expm1(log_base / p)
        slope[i] = scale[i] * math.exp((1 / p - 1) * log_base)
        log_jacobian += (1 / p - 1) * log_base
        gradient[i] = sign * (1 - p) / (1 + p * abs(u))
    return point, slope, log_jacobian, gradient


@kernel
def _backward(root: Array, gradient: Array, slope: Array, of_jacobian: Array) -> Array:
    size, width = root.shape
    result = np.zeros(size)
    for i in range(size):
        pull = gradient[i] * slope[i] + of_jacobian[i]
        for j in range(width):
            result[j if width > 1 else i] += root[i, j] * pull
    return result
