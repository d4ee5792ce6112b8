"""Laws of stays at very many values of one or two parameters, from tables at a few.

A log pmf is smooth in its parameters' links. Their range is cut into equal pieces, with eight nodes
to a piece and axis, and a group's log law is interpolated from those around it. The pieces are
refined until the polynomials have converged; if that takes as many laws as there are groups, each
group has its own.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.laws import NODES
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.simd import LANES, get, put

#: With no more groups than this, a blend cannot pay.
FEW_GROUPS = 64
_WIDEST_PIECE, _NARROWEST_RANGE = 0.6, 0.02
#: The last Chebyshev coefficient from values at the nodes, and its limit, beside the log itself.
#: The error is some fifty times smaller.
_LAST_TERM, _TOLERANCE = np.cos((LANES - 1) * np.arccos(NODES)) * 2 / LANES, 1e-9
#: Below this a family's own log pmf may be rough, and need only keep its size.
_VANISHING = -600.0


class Blend(NamedTuple):
    nodes: Floats  #: [R, W, V] the links at which the laws are evaluated
    position: Floats  #: [G, W, V] in pieces from the lowest; empty if the nodes are the groups
    per_unit: Floats  #: [W, V] pieces to a unit of the link
    pieces: int


@kernel
def place_nodes(linked: Floats, pieces: int) -> Blend:
    """A blend of the links [G, W, V] with at least so many pieces."""
    G, W, V = linked.shape
    low, width, widest = np.empty(W * V), np.empty(W * V), 0.0
    for axis in range(W * V):
        least, most, whole = math.inf, NEVER, 0.0
        for at in range(axis, linked.size, W * V):
            least, most, whole = (
                min(least, get(linked, at)),
                max(most, get(linked, at)),
                whole + get(linked, at),
            )
        width[axis] = max(most - least, _NARROWEST_RANGE)
        low[axis] = (least + most - width[axis]) / 2
        widest = max(widest, width[axis] if abs(whole) < math.inf else math.inf)
    pieces = max(pieces, int(min(widest / _WIDEST_PIECE, G)) + 1)
    rows, per_unit = LANES * pieces * (LANES * pieces if V == 2 else 1), np.empty((W, V))
    if rows >= G:
        return Blend(linked, np.empty((0, 0, 0)), per_unit, 0)
    nodes, position = np.empty((rows, W, V)), np.empty((G, W, V))
    for axis in range(W * V):
        put(per_unit, axis, pieces / width[axis])
        for at in range(axis, linked.size, W * V):
            put(position, at, (get(linked, at) - low[axis]) * get(per_unit, axis))
        for r in range(rows):
            piece, node = r // (LANES * LANES if V == 2 else LANES), r % (LANES * LANES)
            piece, node = (
                (piece // pieces, node // LANES) if axis % V else (piece % pieces, node % LANES)
            )
            put(
                nodes,
                r * W * V + axis,
                low[axis] + (piece + (1 + NODES[node]) / 2) / get(per_unit, axis),
            )
    return Blend(nodes, position, per_unit, pieces)


@kernel
def pieces_needed(probed: Floats, blend: Blend) -> int:
    """From the log pmfs [R, W, lengths] at a blend's nodes."""
    (rows, W, lengths), worst = probed.shape, 0.0
    for axis in range(blend.position.shape[2]):
        step = LANES if axis else 1
        for r in range(rows):
            for at in range(
                r * W * lengths, (r + 1) * W * lengths if r // step % LANES == 0 else 0
            ):
                last, highest = 0.0, NEVER
                for node in range(LANES):
                    value = get(probed, at + node * step * W * lengths)
                    last, highest = last + _LAST_TERM[node] * value, max(highest, value)
                if highest > NEVER:
                    ratio = (
                        abs(last)
                        / (1 + abs(highest))
                        / (_TOLERANCE if highest > _VANISHING else 1e-3)
                    )
                    worst = max(worst, ratio if ratio < 1e14 else 1e14)
    return blend.pieces if worst <= 1.0 else int(blend.pieces * 1.05 * worst ** (1 / 7)) + 1


def blend_search(
    log_pmf: Callable[..., Floats],
    place_nodes: Any = place_nodes,
    pieces_needed: Any = pieces_needed,
) -> Callable[..., Blend]:
    """A function from links, probe lengths and the laws' other parameters to a blend that holds.

    `log_pmf(lengths, (nodes, *others))` is [R, W, lengths].
    """

    def search(linked: Floats, probes: Floats, others: Any) -> Blend:
        blend = place_nodes(linked, 0)
        while blend.pieces:
            pieces = pieces_needed(log_pmf(probes, (blend.nodes,) + others), blend)  # noqa: RUF005
            if pieces == blend.pieces:
                break
            blend = place_nodes(linked, pieces)
        return blend

    return search
