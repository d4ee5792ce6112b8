"""States that are known at some time steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeshsmm.data.alignment import fill_absent, matching_rows
from bayeshsmm.data.reading import convert
from bayeshsmm.data.sequences import Sequences


def read_known_states(
    known_states: Any, sequences: Sequences, states: Sequence[Any]
) -> NDArray[np.int64]:
    """Convert known states to positions in `states`.

    Parameters
    ----------
    known_states
        States in the shape of the data, missing where not known. None stands for a whole
        sequence, or all the data, with no known state.
    sequences : Sequences
        The data.
    states : tuple
        The model's states.

    Returns
    -------
    ndarray of int64, shape (T,)
        -1 where the state is not known.
    """
    if known_states is None:
        return np.full(len(sequences.values), -1, dtype=np.int64)
    if isinstance(known_states, Sequences):
        known = known_states
    else:
        try:
            known = convert(fill_absent(known_states, sequences))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Cannot read known_states. {error}") from None
    rows = matching_rows(known, sequences, "known_states")
    remedy = "Use the model's states, and None or NaN where the state is not known."
    codes = known.codes(0, states, noun="known state", remedy=remedy)
    return np.nan_to_num(codes[rows], nan=-1).astype(np.int64)
