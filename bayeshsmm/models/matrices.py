"""Stochastic matrices as plain arrays: their classes, stationary laws and times to absorption."""

from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, quietly

#: The most states or contexts for a quantity that needs a whole square matrix.
MOST_DENSE = 2048


def square(table: Array) -> Any:
    """A transition table as a matrix; a sparse one over the contexts for a higher order."""
    rows, size = table.shape
    if rows == size:
        return table
    from scipy.sparse import csr_array

    source, column = np.nonzero(table)
    return csr_array((table[source, column], (source, source * size % rows + column)), (rows, rows))


def dense(table: Array) -> Array:
    rows, size = table.shape
    if rows > MOST_DENSE:
        raise ValueError(
            f"This needs a matrix over all {rows:,} contexts ({rows**2 * 8 / 2**30:.3g} GiB); "
            f"the limit is {MOST_DENSE:,} contexts. Lower the order."
        )
    return table if rows == size else square(table).toarray()


def classes(table: Array) -> tuple[Array, Array]:
    """The number of each row's communicating class, and whether that class is closed."""
    rows, size = table.shape
    if (table > 0).all() or (rows == size and ((table > 0) | np.eye(size, dtype=bool)).all()):
        return np.zeros(rows, np.intp), np.ones(rows, bool)
    from scipy.sparse.csgraph import connected_components

    edges = square(table > 0)
    number = connected_components(edges, connection="strong")[1]
    source, target = edges.nonzero()
    return number, ~np.isin(number, number[source[number[source] != number[target]]])


@quietly
def stationary(table: Array) -> Array:
    """The stationary law of a table with one closed class."""
    return np.exp(engine.log_stationary(np.log(np.array(table, order="C"))))


def visits_by_class(table: Array) -> Array:
    """[closed classes, rows] the stationary law of each closed class."""
    number, closed = classes(table)
    members = np.unique(number[closed])[:, None] == number
    if len(members) == 1:
        return stationary(table) * members
    matrix, laws = dense(table), np.zeros(members.shape)
    for law, inside in zip(laws, members, strict=True):
        law[inside] = stationary(matrix[np.ix_(inside, inside)])
    return laws


def until_exit(matrix: Array, inside: Array, reward: Array) -> Array:
    """The expected sum of `reward` [inside, ...] over the visits before leaving `inside`.

    States are removed one by one with no subtraction, so rare exits keep their digits.
    """
    flow, reward = matrix[np.ix_(inside, inside)], np.array(reward, dtype=float)
    exits, out = matrix[np.ix_(inside, ~inside)].sum(1), np.empty(len(flow))
    for k in reversed(range(len(flow))):
        out[k] = exits[k] + flow[k, :k].sum()
        through = flow[:k, k] / out[k]
        flow[:k, :k] += np.outer(through, flow[k, :k])
        exits[:k] += through * exits[k]
        reward[:k] += np.multiply.outer(through, reward[k])
    for k in range(len(flow)):
        reward[k] = (reward[k] + flow[k, :k] @ reward[:k]) / out[k]
    return reward


def _leading_to(edges: Array, targets: Array) -> Array:
    found, newest = targets.copy(), targets
    while newest.any():
        newest = edges[:, newest].any(1) & ~found
        found |= newest
    return found


@quietly
def mean_time_to(matrix: Array, cost: Array, targets: Array) -> Array:
    """The mean cost of the visits before a target: 0 in one, inf if they may never be reached."""
    edges = (matrix > 0) & ~targets[:, None]
    sure = ~_leading_to(edges, ~_leading_to(edges, targets)) & ~targets
    times = np.where(targets, 0.0, np.inf)
    times[sure] = until_exit(matrix, sure, cost[sure])
    return times
