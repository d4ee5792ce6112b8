"""Counts in an observed sequence of states, and the estimators that are ratios of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayeshsmm.basics import Array, Labels, whole_number, xr
from bayeshsmm.data import Sequences, read_sequences
from bayeshsmm.data.symbols import distinct_labels, joined_labels
from bayeshsmm.families.emission.symbols import check_contexts, found_labels, words
from bayeshsmm.models.binding import state_codes
from bayeshsmm.models.structure import MOST_TRANSITIONS
from bayeshsmm.models.theory.arrays import MOST_VALUES, named

States = int | Sequence[Any] | None


def _coded(data: Any, states: States, order: int) -> tuple[Sequences, Labels, Array]:
    sequences = read_sequences(data)
    if states is None:
        states = found_labels(sequences, 0, "states")
    elif isinstance(states, int | np.integer):
        states = range(whole_number("states", states, 1))
    labels = distinct_labels(states, "states")
    check_contexts(len(labels), order, MOST_TRANSITIONS)
    codes = state_codes(labels, sequences)
    return sequences, labels, codes


def count_transitions(data: Any, states: States = None, *, order: int = 1) -> "xr.DataArray":
    """How often each state follows each state, itself included, or each context.

    Steps that involve a missing value are not counted.

    Parameters
    ----------
    data
        One sequence or many; see :doc:`/data`.
    states : list, optional
        By default those in the data.
    order : int
        The number of states in a context.

    See Also
    --------
    count_stays, MarkovChain

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> bh.count_transitions("AABABBA").to_numpy()
    array([[1, 2],
           [2, 1]])
    """
    order = whole_number("order", order, 1)
    sequences, labels, codes = _coded(data, states, order)
    found, size = words(codes, sequences.starts, len(labels), order), len(labels)
    counts = np.bincount(found[~np.isnan(found)].astype(np.intp), minlength=size ** (order + 1))
    rows = {"state": labels} if order == 1 else {"context": joined_labels(labels, order)}
    return named(counts.reshape(-1, size), "transitions", **rows, next_state=labels)


def count_stays(data: Any, states: States = None) -> "xr.Dataset":
    """The counts of the completed stays, summed over the sequences.

    A sequence begins with a whole stay, and its last stay is left out. So is a stay next to a
    missing value, whose length is not known.

    Parameters
    ----------
    data
        One sequence or many; see :doc:`/data`.
    states : list, optional
        By default those in the data.

    Returns
    -------
    Dataset
        ``stays`` N_ij(k), ``transitions`` N_ij, ``departures`` N_i, and ``starts``, the number
        of sequences that begin in each state.

    See Also
    --------
    empirical_estimates, count_transitions, spells

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> bh.count_stays("AABABBA")["transitions"].to_numpy()
    array([[0, 2],
           [2, 0]])
    """
    sequences, labels, codes = _coded(data, states, 1)
    path, size = np.nan_to_num(codes, nan=-1).astype(np.intp), len(labels)
    opens = np.zeros(len(path), bool)
    opens[sequences.starts] = True
    begins = np.flatnonzero(opens | (np.diff(path, prepend=-2) != 0))
    now, then = begins[:-1], begins[1:]
    whole = (opens[now] | (path[now - 1] >= 0)) & (path[now] >= 0) & (path[then] >= 0)
    now, then = now[whole & ~opens[then]], then[whole & ~opens[then]]
    shape = (size, size, int((then - now).max(initial=1)))
    if np.prod(shape) > MOST_VALUES:
        raise ValueError(
            f"{size:,} states with stays of up to {shape[2]:,} steps would need {np.prod(shape):,} "
            f"counts; the limit is {MOST_VALUES:,}. Use spells, which lists the stays."
        )
    cells = np.ravel_multi_index((path[now], path[then], then - now - 1), shape)
    counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    stays = named(counts, "stays", state=labels, next_state=labels, duration=range(1, shape[2] + 1))
    return xr.Dataset(
        {
            "stays": stays,
            "transitions": stays.sum("duration"),
            "departures": stays.sum(["next_state", "duration"]),
            "starts": ("state", np.bincount(path[opens] + 1, minlength=size + 1)[1:]),
        }
    )


def empirical_estimates(data: Any, states: States = None) -> "xr.Dataset":
    """The estimators (1.6) and (1.12) of the thesis, which maximise the approached likelihood.

    They are ratios of `count_stays`, and 0 where nothing was counted.

    Parameters
    ----------
    data
        One sequence or many; see :doc:`/data`.
    states : list, optional
        By default those in the data.

    Returns
    -------
    Dataset
        ``initial`` (the start frequencies), ``transition`` p, ``conditional_sojourn_pmf`` f,
        ``conditional_sojourn_cdf`` F, ``kernel`` q and ``cumulative_kernel`` Q.

    See Also
    --------
    count_stays, fit_mle

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> bh.empirical_estimates("AABABBA")["kernel"].sel(state="A", next_state="B").to_numpy()
    array([0.5, 0.5])
    """
    counts = count_stays(data, states)
    stays, cumulated = counts.stays, counts.stays.copy(data=counts.stays.to_numpy().cumsum(-1))
    transitions, departures = counts.transitions.clip(min=1), counts.departures.clip(min=1)
    return xr.Dataset(
        {
            "initial": counts.starts / counts.starts.sum().clip(min=1),
            "transition": counts.transitions / departures,
            "conditional_sojourn_pmf": stays / transitions,
            "conditional_sojourn_cdf": cumulated / transitions,
            "kernel": stays / departures,
            "cumulative_kernel": cumulated / departures,
        }
    )
