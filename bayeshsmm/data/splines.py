"""Cubic splines whose penalty, the integrated squared second derivative, is a sum of squares."""

from functools import lru_cache
from typing import Any

import numpy as np

from bayeshsmm.basics import Array


@lru_cache(maxsize=128)
def _cardinal(knots: tuple[float, ...], cyclic: bool) -> Any:
    """The splines that are 1 at one knot and 0 at the others. A cycle's last knot is its first."""
    from scipy.interpolate import CubicSpline

    values = np.eye(len(knots) - cyclic)
    values = np.vstack([values, values[:1]]) if cyclic else values
    return CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural")


def cardinal_basis(x: Array, knots: tuple[float, ...], cyclic: bool) -> Array:
    """[x, knots] each of those at `x`. Past the end knots they go round, or straight on."""
    splines = _cardinal(knots, cyclic)
    if cyclic:
        return splines(x)
    inside = np.clip(x, knots[0], knots[-1])
    return splines(inside) + (x - inside)[:, None] * splines(inside, 1)


def reparametrised(
    basis: Array, knots: tuple[float, ...], cyclic: bool, centred: bool
) -> tuple[Array, int]:
    """The matrix that turns a cardinal basis at the data into columns whose penalty is the sum of
    their coefficients' squares, and the number of columns, which come first, that have no penalty.

    The columns are orthogonal. If the penalised coefficients have sd 1, so has their curve.
    """
    second, widths = _cardinal(knots, cyclic)(knots, 2), np.diff(knots)[:, None]
    middle, change = (second[1:] + second[:-1]) / 2, np.diff(second, axis=0)
    penalty = middle.T @ (widths * middle) + change.T @ (widths * change) / 12
    sizes, vectors = np.linalg.eigh(penalty)
    wiggly = vectors[:, 2 - cyclic :] / np.sqrt(sizes[2 - cyclic :])
    straight = np.column_stack([np.ones(len(sizes)), knots[: len(sizes)]])[:, : 2 - cyclic]
    columns, triangle = np.linalg.qr(basis @ straight)
    straight = straight @ np.linalg.pinv(triangle)
    wiggly = wiggly - straight @ (columns.T @ basis @ wiggly)
    squares, rotation = np.linalg.eigh((basis @ wiggly).T @ (basis @ wiggly))
    wiggly = wiggly @ rotation[:, ::-1] / np.sqrt(squares.sum())
    # Signs that do not depend on the linear algebra library.
    both = np.hstack([straight, wiggly])[:, int(centred) :] * np.sqrt(len(basis))
    return both * np.where(both[-1] < 0, -1, 1), 2 - cyclic - centred
