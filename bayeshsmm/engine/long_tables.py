"""A long table of a law from few values of it.

A log pmf is smooth in the length. Past the first lengths the table goes in pieces of half an
octave, each a polynomial through 16 whole lengths. A piece whose polynomial has not converged is
*dense*: its lengths are all evaluated. `dense` has a bit for each piece.
"""

import numpy as np
from numpy.polynomial import chebyshev

from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.simd import (
    LANES,
    add_to,
    get,
    lane,
    load,
    load_up_to,
    put,
    splat,
    store,
    sums_up_to,
    total,
)

ALL_DENSE, _NODES, _SHORT = -1, 16, 600
_EDGES = np.append(0, np.outer(2 ** np.arange(8, 32), [1, 1.5])).astype(np.int64)
_SIZES = np.diff(_EDGES)[:, None]
_OFFSETS = np.round((_SIZES - 1) * (1 + chebyshev.chebpts2(_NODES)) / 2)
#: [piece, degree, node] from values to Chebyshev coefficients
_FIT = np.linalg.inv(chebyshev.chebvander(2 * _OFFSETS / (_SIZES - 1) - 1, _NODES - 1))


@kernel
def first_dense(ages: int, listed: float) -> int:
    """The pieces that are dense from the outset: the first, and those with listed lengths."""
    dense = 1
    for piece in range(len(_EDGES) - 1):
        dense |= int(_EDGES[piece] < listed) << piece
    return dense if ages > _SHORT else ALL_DENSE


@inline
def _piece(piece: int, ages: int, dense: int) -> tuple[int, int, bool]:
    """Its first age, how many it has in the table, and whether it is dense."""
    return _EDGES[piece], min(_EDGES[piece + 1], ages) - _EDGES[piece], dense >> piece & 1 == 1


@loop
def _evaluated(ages: int, dense: int) -> tuple[int, int]:
    """The number of pieces, and of the lengths that they need."""
    pieces = count = 0
    while _EDGES[pieces] < ages:
        _, size, whole = _piece(pieces, ages, dense)
        pieces, count = pieces + 1, count + (size if whole else _NODES)
    return pieces, count


@kernel
def few_lengths(lengths: Floats, ages: int, dense: int) -> Floats:
    """Those at which to evaluate a law, given a grid's."""
    pieces, count = _evaluated(ages, dense)
    few, at = np.empty(count + len(lengths) - ages), 0
    for piece in range(pieces):
        first, size, whole = _piece(piece, ages, dense)
        for k in range(size if whole else _NODES):
            few[at], at = first + 1 + (k if whole else _OFFSETS[piece, k]), at + 1
    for k in range(len(lengths) - ages):
        few[at + k] = lengths[ages + k]
    return few


@inline
def _abscissae(piece: int, k: int) -> tuple:
    return (k - 1 + sums_up_to(splat(1.0))) * (2 / (_SIZES[piece, 0] - 1)) - 1.0


@kernel
def whole_table(few: Floats, ages: int, dense: int) -> tuple[Floats, int]:
    """The table from its values at `few_lengths`, and the pieces that must be dense."""
    (G, W, given), (pieces, count), needed = few.shape, _evaluated(ages, dense), dense
    table, series = np.empty((G, W, ages + given - count)), np.empty(_NODES)
    for law in range(G * W):
        at, row, begun = law * given, law * table.shape[2], False
        for piece in range(pieces + 1):
            first, size, whole = (
                _piece(piece, ages, dense) if piece < pieces else (ages, given - count, True)
            )
            # Derivatives may be rough just after the support begins, even where the law is not.
            settled, begun = (
                begun,
                piece < pieces and get(few, at + (size // 2 if piece == 0 else 0)) > NEVER,
            )
            if whole:
                for k in range(size):
                    put(table, row + first + k, get(few, at + k))
                at += size
                continue
            low, high, at = load(few, at), load(few, at + LANES), at + _NODES
            middle, impossible = lane(high, 0), 0
            for k in range(at - _NODES, at):
                impossible += get(few, k) == NEVER
            for m in range(_NODES):
                fit = (piece * _NODES + m) * _NODES
                terms = load(_FIT, fit) * (low - middle) + load(_FIT, fit + LANES) * (high - middle)
                series[m] = 0.0 if impossible == _NODES else total(terms)
            # A law's own rounding error grows with the length.
            error = abs(series[-1]) + abs(series[-2])
            if (begun and not settled) or not error < 1e-11 + 4e-15 * (first + 2 * abs(middle)):
                needed |= 1 << piece
            for k in range(0, size, LANES):
                x = _abscissae(piece, k)
                before, term, values = x, splat(1.0), splat(0.0)
                for m in range(_NODES):
                    values, before, term = (
                        values + get(series, m) * term,
                        term,
                        (x + x) * term - before,
                    )
                if size - k >= LANES:
                    store(table, row + first + k, values + middle)
                for i in range(size - k if size - k < LANES else 0):
                    put(table, row + first + k + i, lane(values, i) + middle)
    return table, needed


@kernel
def few_weights(weights: Floats, ages: int, dense: int) -> Floats:
    """Signed weights on `few_lengths` that give any smooth function the same sum: the adjoint."""
    (G, W, length), (pieces, count) = weights.shape, _evaluated(ages, dense)
    few, moments = np.zeros((G, W, count + length - ages)), np.empty((_NODES, LANES))
    for law in range(G * W):
        at, row = law * few.shape[2], law * length
        for piece in range(pieces + 1):
            first, size, whole = (
                _piece(piece, ages, dense) if piece < pieces else (ages, length - ages, True)
            )
            if whole:
                for k in range(size):
                    put(few, at + k, get(weights, row + first + k))
                at += size
                continue
            for m in range(_NODES):
                store(moments, m * LANES, splat(0.0))
            for k in range(0, size, LANES):
                x, term = _abscissae(piece, k), load_up_to(weights, row + first + k, size - k, 0.0)
                before = x * term
                for m in range(_NODES):
                    add_to(moments, m * LANES, term)
                    before, term = term, (x + x) * term - before
            for m in range(_NODES):
                for half in range(0, _NODES, LANES):
                    fit = load(_FIT, (piece * _NODES + m) * _NODES + half)
                    add_to(few, at + half, total(load(moments, m * LANES)) * fit)
            at += _NODES
    return few
