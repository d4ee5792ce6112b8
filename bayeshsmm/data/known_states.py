"""States that are known at some time steps, or known to be among a few."""

import copy
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.alignment import fill_absent, matching_rows
from bayeshsmm.data.containers import GROUPBY
from bayeshsmm.data.reading import convert
from bayeshsmm.data.sequences import Sequences

_REMEDY = "Use the model's states or sets of them, and None or NaN where the state is not known."


@dataclass(frozen=True)
class _Among:
    """A set as one label, which nothing takes for a sequence."""

    members: frozenset[Any]


def _as_labels(known: Any) -> Any:
    if isinstance(known, Set):
        return _Among(frozenset(known))
    if isinstance(known, GROUPBY):
        groups = copy.copy(known)
        groups.obj = _as_labels(known.obj)
        return groups
    if isinstance(known, Mapping):
        return {key: _as_labels(each) for key, each in known.items()}
    if isinstance(known, list | tuple):
        return list(map(_as_labels, known))
    if isinstance(known, pd.Series | np.ndarray) and known.dtype == object:
        return np.frompyfunc(_as_labels, 1, 1)(known)
    return known


def read_known_states(
    known_states: Any, sequences: Sequences, states: Sequence[Any]
) -> tuple[NDArray[np.int64], NDArray[np.bool_] | None]:
    """Convert known states to codes.

    Parameters
    ----------
    known_states
        States or sets of states in the shape of the data, missing where not known. None stands for
        a whole sequence, or all the data, with no known state.
    sequences : Sequences
        The data.
    states : tuple
        The model's states.

    Returns
    -------
    codes : ndarray of int64, shape (T,)
        A position in `states`, or S + k for the k-th set, or -1 where nothing is known.
    sets : ndarray of bool, shape (K, S), or None
        The members of each set.
    """
    if known_states is None:
        return np.full(len(sequences.values), -1, dtype=np.int64), None
    if isinstance(known_states, Sequences):
        known = known_states
    else:
        try:
            known = convert(fill_absent(_as_labels(known_states), sequences))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Cannot read known_states. {error}") from None
    rows = matching_rows(known, sequences, "known_states")
    groups = [label for label in known.labels[0] or () if isinstance(label, _Among)]
    codes = known.codes(0, (*states, *groups), noun="known state", remedy=_REMEDY)
    sets, final = [], list(range(len(states)))
    for group in groups:
        members = _members(group, known, states)
        if 1 < members.sum() < len(states):
            sets.append(members)
            final.append(len(states) + len(sets) - 1)
        else:
            final.append(int(members.argmax()) if members.sum() == 1 else -1)
    found = np.array([*final, -1])[np.nan_to_num(codes[rows], nan=-1).astype(np.int64)]
    return found, np.array(sets) if sets else None


def _members(group: _Among, known: Sequences, states: Sequence[Any]) -> NDArray[np.bool_]:
    labels, members = list(known.labels[0] or ()), np.zeros(len(states), bool)
    here = known.values == labels.index(group)
    if not group.members:
        raise ValueError(
            f"known_states has an empty set at {known.locate(int(here.argmax()))}. {_REMEDY}"
        )
    for member in group.members:
        alone = replace(known, values=np.where(here, 0.0, np.nan), labels=((member,),))
        members[int(alone.codes(0, states, noun="known state", remedy=_REMEDY)[here.argmax()])] = 1
    return members
