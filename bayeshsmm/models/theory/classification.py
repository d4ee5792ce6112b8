"""The classification of states, from the zeros among the current values.

A chain of order 2 or more is classified by its contexts.
"""

from typing import Any

import numpy as np

from bayeshsmm.basics import xr
from bayeshsmm.models import matrices
from bayeshsmm.models.model import Model, structure_of
from bayeshsmm.models.theory.arrays import named
from bayeshsmm.models.theory.laws import jump_matrix, possible_lengths, row_axis, step_table


def accessibility(model: Model) -> "xr.DataArray":
    """Whether each state leads to each other one, in any number of steps from 0 on.

    See Also
    --------
    communicating_classes

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.accessibility().sel(state=1).to_numpy()
    array([False,  True,  True])
    """
    from scipy.sparse.csgraph import shortest_path

    ((dim, labels),) = row_axis(model).items()
    reached = np.isfinite(shortest_path(matrices.dense(step_table(model) > 0), unweighted=True))
    return named(reached, "accessibility", **{dim: labels, f"next_{dim}": labels})


def communicating_classes(model: Model) -> list[list[Any]]:
    """The sets of states that lead to one another, in the order of the states.

    See Also
    --------
    accessibility, is_irreducible

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.communicating_classes()
    [[0], [1, 2]]
    """
    (labels,), found = row_axis(model).values(), dict[int, list[Any]]()
    for label, number in zip(labels, matrices.classes(step_table(model))[0], strict=True):
        found.setdefault(number, []).append(label)
    return list(found.values())


def is_irreducible(model: Model) -> bool:
    """Whether every state leads to every other.

    See Also
    --------
    communicating_classes, is_ergodic

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.is_irreducible()
    False
    """
    return not matrices.classes(step_table(model))[0].any()


def recurrent(model: Model) -> "xr.DataArray":
    """Whether the chain is sure to be in each state again. The others are transient.

    See Also
    --------
    return_probability, ergodic

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.recurrent().to_numpy()
    array([False,  True,  True])
    """
    return named(matrices.classes(step_table(model))[1], "recurrent", **row_axis(model))


def return_probability(model: Model) -> "xr.DataArray":
    """G_ii, the probability of being in i again: after a step, or a semi-Markov stay.

    See Also
    --------
    recurrent, mean_recurrence

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.return_probability().round(3).to_numpy()
    array([0.5, 1. , 1. ])
    """
    steps = step_table(model)
    transient, returns = ~matrices.classes(steps)[1], np.ones(len(steps))
    if transient.any():
        matrix = matrices.dense(steps)
        within = matrix[np.ix_(transient, transient)]
        later_visits = matrices.until_exit(matrix, transient, within).diagonal()
        returns[transient] = later_visits / (1 + later_visits)
    return named(returns, "return_probability", **row_axis(model))


def period(model: Model, *, embedded: bool = False) -> "xr.DataArray":
    """The greatest common divisor of the times at which a state can recur; 0 if it cannot.

    In a semi-Markov chain these are the times between entries. With `embedded` they are
    counted in jumps.

    Parameters
    ----------
    embedded : bool
        Whether to count in jumps, and not in time steps.

    See Also
    --------
    ergodic

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.period().to_numpy()
    array([1, 2, 2])
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    table = jump_matrix(model) if embedded else step_table(model)
    number = matrices.classes(table)[0]
    source, target = matrices.square(table > 0).nonzero()
    inside = number[source] == number[target]
    source, target = source[inside], target[inside]
    shortest, spacing = np.ones(len(source), np.int64), np.zeros(len(source), np.int64)
    if not structure_of(model).markov and not embedded:
        possible = possible_lengths(model)[source, target]
        shortest = possible.argmax(1) + 1
        beyond = np.arange(1, possible.shape[1] + 1) - shortest[:, None]
        spacing = np.gcd.reduce(beyond * possible, axis=1)
    # The period divides the amount by which any move departs from the quickest routes.
    graph = csr_array((shortest, (source.astype("i4"), target.astype("i4"))), (len(table),) * 2)
    roots = np.unique(number, return_index=True)[1]
    time = dijkstra(graph, indices=roots, min_only=True).astype(np.int64)
    periods = np.zeros(len(roots), np.int64)
    np.gcd.at(periods, number[source], np.gcd(time[source] + shortest - time[target], spacing))
    return named(periods[number], "period", **row_axis(model))


def ergodic(model: Model) -> "xr.DataArray":
    """Whether each state is recurrent and aperiodic.

    See Also
    --------
    is_ergodic, recurrent, period

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.ergodic().to_numpy()
    array([False, False, False])
    """
    return (recurrent(model) & (period(model) == 1)).rename("ergodic")


def is_ergodic(model: Model) -> bool:
    """Whether the chain is irreducible and aperiodic.

    See Also
    --------
    ergodic, is_irreducible

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.MarkovChain(transition=[[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], initial=[1, 0, 0])
    >>> model.is_ergodic()
    False
    """
    return is_irreducible(model) and bool(ergodic(model).all())
