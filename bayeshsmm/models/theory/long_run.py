"""Limits, mean passage times and the central limit theorems.

`start` is a state, probabilities (a vector, or by name) or ``"stationary"``.

By default it is the model's own. Any other begins a stay at time 0, unless it is stationary.
In a chain of order r it is a context, or a law of the first r states.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Array, quietly, xr
from bayeshsmm.data.labelled import read_labelled
from bayeshsmm.data.symbols import listed, near_miss, plain, shown
from bayeshsmm.families import sojourn
from bayeshsmm.models import matrices
from bayeshsmm.models.first_state import chooses_start
from bayeshsmm.models.model import Model, structure_of
from bayeshsmm.models.theory.arrays import check_work, named
from bayeshsmm.models.theory.laws import (
    by_states,
    chain_values,
    jump_matrix,
    kernel,
    mean_stays,
    renewal_of,
    row_axis,
    step_table,
    whole_laws,
)


def position_of(model: Model, label: Any, labels: tuple[Any, ...], argument: str) -> int:
    label = plain(label)
    if label not in labels:
        raise ValueError(
            f"{argument} names {shown(label)}, which is not among {listed(labels)}."
            f"{near_miss(label, labels)}"
        )
    return labels.index(label)


def start_law(model: Model, start: Any) -> Array | None:
    """The law of the first row of the transition table; None for a stationary start."""
    ((dim, labels),) = row_axis(model).items()
    if start is None:
        stationary = structure_of(model).start == engine.STATIONARY
        return None if stationary else chain_values(model, "initial")["initial"][0]
    if isinstance(start, str) and start == "stationary" and start not in labels:
        return None
    law = np.zeros(len(labels))
    if not isinstance(start, Mapping) and np.ndim(start) == 0:
        law[position_of(model, np.asarray(start)[()], labels, "start")] = 1.0
    elif by_name := read_labelled("start", start, absent=0.0):
        start = by_name.arranged("start", {dim: labels}).values
    if np.shape(start) == law.shape and np.asarray(start).dtype.kind in "biuf":
        law[:] = start
    if not (law.min() >= 0 and abs(law.sum() - 1) < 1e-6):
        raise ValueError(
            f"start must be one {dim} of {listed(labels)}, or {len(labels)} probabilities "
            f'that sum to 1, or "stationary", but is {start!r}.'
        )
    return law / law.sum()


def stationary_visits(model: Model, table: Array, what: str) -> Array:
    """The one stationary law of a table, which must not end in an endless stay."""
    visits = matrices.visits_by_class(table)
    endless = not structure_of(model).markov and visits.max() == 1
    if len(visits) > 1 or endless:
        raise ValueError(
            f"{what} needs a chain that keeps moving within one closed class, but this one "
            f"{'has an absorbing state' if endless else f'has {len(visits)} closed classes'}. "
            "See communicating_classes(); a start can be a state or a vector."
        )
    return visits[0]


def _settled_law(model: Model, table: Array, start: Any, timed: bool) -> Array:
    """The long-run share of each row's visits, or of its time if `timed`."""
    laws = matrices.visits_by_class(table)
    if timed and (laws.max(1) < 1).any():
        laws = laws * np.nan_to_num(mean_stays(model), posinf=1.0)
        laws /= laws.sum(1, keepdims=True)
    if len(laws) == 1:
        if start is not None:
            start_law(model, start)
        return laws[0]
    first = start_law(model, start)
    if first is None:
        first = stationary_visits(model, table, "A stationary start")
    ending, matrix = (laws > 0).T * 1.0, matrices.dense(table)
    transient = ~matrices.classes(table)[1]
    ending[transient] = matrices.until_exit(matrix, transient, matrix[transient] @ ending)
    return first @ ending @ laws


def embedded_stationary(model: Model, start: Any = None) -> "xr.DataArray":
    """ν_i, the long-run share of stays that are in i.

    Parameters
    ----------
    start : state, probabilities or "stationary", optional
        It matters only if the chain can end in more than one closed class.

    See Also
    --------
    limit_distribution, embedded_transition

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.embedded_stationary().round(3).to_numpy()
    array([0.5, 0.5])
    """
    law = _settled_law(model, jump_matrix(model), start, timed=False)
    return by_states(model, law, "embedded_stationary")


def limit_distribution(model: Model, start: Any = None) -> "xr.DataArray":
    """π_i = m_i / μ_ii, the long-run share of time in i.

    It is the stationary law, and the limit of P(Z_k = i) unless the chain is periodic.

    Parameters
    ----------
    start : state, probabilities or "stationary", optional
        It matters only if the chain can end in more than one closed class.

    See Also
    --------
    embedded_stationary, state_distribution, periodic

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.limit_distribution().round(3).to_numpy()
    array([0.714, 0.286])
    """
    law = _settled_law(model, step_table(model), start, timed=not structure_of(model).markov)
    by_state = law.reshape(-1, len(structure_of(model).states)).sum(0)
    return by_states(model, by_state, "limit_distribution")


@quietly
def _recurrence(model: Model, embedded: bool = False) -> Array:
    jumps = jump_matrix(model)
    visits = matrices.visits_by_class(jumps)
    cycle = visits @ (np.ones(len(jumps)) if embedded else np.nan_to_num(mean_stays(model)))
    return np.where(jumps.diagonal() > 0, np.inf, 1 / (visits / cycle[:, None]).sum(0))


def mean_recurrence(model: Model, *, embedded: bool = False) -> "xr.DataArray":
    """μ_ii, the mean time from one entry into i to the next; inf if there may be none.

    With `embedded` it is μ*_ii, counted in jumps. In a Markov chain, too, remaining in i is
    not an entry; the mean return time that counts it is 1 / `limit_distribution`.

    Parameters
    ----------
    embedded : bool
        Whether to count in jumps, and not in time steps.

    See Also
    --------
    mean_first_passage, jump_rates

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.mean_recurrence().round(3).to_numpy()
    array([7., 7.])
    """
    return by_states(model, _recurrence(model, embedded), "mean_recurrence")


def mean_first_passage(model: Model, *, embedded: bool = False) -> "xr.DataArray":
    """μ_ij, the mean time from entering i to next entering j; inf if that may never happen.

    With `embedded` it is μ*_ij, counted in jumps. The diagonal is `mean_recurrence`.

    Parameters
    ----------
    embedded : bool
        Whether to count in jumps, and not in time steps.

    Returns
    -------
    DataArray
        By state and next_state.

    See Also
    --------
    mean_recurrence, mttf

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.mean_first_passage().round(3).to_numpy()
    array([[7., 5.],
           [2., 7.]])
    """
    jumps = jump_matrix(model)
    size = len(jumps)
    check_work(size**4, f"Passage times among {size:,} states", "Use mttf for one target.")
    cost = np.ones(size) if embedded else mean_stays(model)
    times = np.column_stack(
        [matrices.mean_time_to(jumps, cost, target) for target in np.eye(size, dtype=bool)]
    )
    np.fill_diagonal(times, _recurrence(model, embedded))
    return by_states(model, times, "mean_first_passage", pairs=True)


def jump_rates(model: Model) -> "xr.DataArray":
    """p_ij / μ_ii, the limit of the number of jumps from i to j per time step.

    See Also
    --------
    mean_recurrence, embedded_transition

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.jump_rates().round(3).to_numpy()
    array([[0.   , 0.143],
           [0.143, 0.   ]])
    """
    jumps = jump_matrix(model)
    stationary_visits(model, jumps, "The rate of jumps")
    return by_states(model, jumps / _recurrence(model)[:, None], "jump_rates", pairs=True)


@quietly
def kernel_asymptotic_variance(model: Model, horizon: int) -> "xr.DataArray":
    """μ_ii q (1 - q), the limit variance of √M times the error of the counted kernel.

    This is Theorem 1.5.2 of the thesis, for a chain that is observed for M steps. It is inf
    for the stays of a transient state, of which only finitely many are ever seen.

    Parameters
    ----------
    horizon : int
        The longest stay.

    Returns
    -------
    DataArray
        By state, next_state and duration.

    See Also
    --------
    kernel, empirical_estimates, asymptotic_covariance

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.kernel_asymptotic_variance(3).sel(state="up", next_state="down").round(3).to_numpy()
    array([0.126, 0.475, 0.875])
    """
    q = kernel(model, horizon).to_numpy()
    spread = q * (1 - q)
    variance = np.where(spread > 0, _recurrence(model)[:, None, None] * spread, 0.0)
    return by_states(model, variance, "kernel_asymptotic_variance", pairs=True)


def additive_functional(model: Model, function: Callable[[Any, Any, Array], Any]) -> "xr.DataArray":
    """The central limit theorem for W(M), a sum over the stays completed by time M.

    Parameters
    ----------
    function : callable
        ``function(state, next_state, lengths)`` is what a stay adds to the sum. It is given
        two names of states and an array of lengths.

    Returns
    -------
    DataArray
        Along "moment": the "mean" m_f to which W(M) / M tends, and the "variance" of the
        normal limit of √M (W(M) / M - m_f).

    See Also
    --------
    limit_distribution, jump_rates

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.additive_functional(lambda state, _, k: (state == "down") * k).round(3).to_numpy()
    array([0.286, 0.12 ])
    """
    chain: Any = model.to_semi_markov() if structure_of(model).markov else model  # type: ignore[attr-defined]
    jumps, states = jump_matrix(chain), structure_of(model).states
    visits = stationary_visits(chain, jumps, "The central limit theorem")
    means = mean_stays(chain)
    # Every likely length is listed, since the function need not be smooth.
    lengths, law = whole_laws(chain, int(np.clip(40 * means.max(), 256, 100_000)))
    q, gain = jumps[..., None] * law, np.zeros(law.shape)
    for i, j in np.argwhere(jumps * visits[:, None]):
        possible = law[i, j] > 0
        gain[i, j, possible] = function(states[i], states[j], lengths[possible].astype(int))
    cycle = visits @ means
    rate = visits @ (q * gain).sum((1, 2)) / cycle
    # Centred by the time it takes, a stay's gain is a martingale step once each state is
    # credited with the excess that is still to come from it.
    gain -= rate * lengths
    credit = np.linalg.solve(np.eye(len(jumps)) - jumps + visits, (q * gain).sum((1, 2)))
    steps = gain + credit[:, None] - credit[:, None, None]
    moments = np.array([rate, visits @ (q * steps**2).sum((1, 2)) / cycle])
    return named(moments, "additive_functional", moment=("mean", "variance"))


def geometric_arguments(model: Model) -> dict[str, Any]:
    """The arguments of the semi-Markov chain that a Markov chain of order 1 is."""
    laws = renewal_of(model, 0)
    if not laws.embedded.any():
        raise ValueError("No state of this chain is ever left, so it has no semi-Markov form.")
    return {
        "states": model.states,
        "sojourn": sojourn.Geometric(1 / np.maximum(laws.mean.max(1), 1.0)),
        "transition": laws.embedded,
        "initial": None if chooses_start(model) else model.initial,
    }
