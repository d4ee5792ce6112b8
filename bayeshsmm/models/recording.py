"""Records that stop when a state such as "failed" is reached, so that their lengths are data."""

from typing import NamedTuple

import numpy as np

from bayeshsmm.basics import Array, Params
from bayeshsmm.models.binding import DataSample, state_codes
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.structure import Structure

#: A record that nothing else stops is followed for this many times the longest in the data.
_PATIENCE = 10


class Recording(NamedTuple):
    final: Array  #: the states at which a record stops
    stopped: Array  #: whether each of the data's did, and was not cut short

    def follow_up(self, lengths: Array, rng: np.random.Generator) -> Array:
        """For how long each unit would have been followed, had it not stopped.

        That is drawn from the Kaplan-Meier law of the times at which others were cut short.
        """
        times, cut = np.unique(lengths[~self.stopped], return_counts=True)
        at_risk = len(lengths) - np.searchsorted(np.sort(lengths), times, side="right") + cut
        survival = np.append(1.0, np.cumprod(1 - cut / at_risk))
        level = survival[np.searchsorted(times, lengths)] * rng.random(len(lengths))
        reached = np.searchsorted(-survival[1:], -level)
        return np.where(self.stopped, np.append(times, _PATIENCE * lengths.max())[reached], lengths)

    def lengths(self, path: Array, ends: Array) -> Array:
        """Where each of these concatenated paths stops."""
        starts = np.append(0, ends[:-1])
        arrivals = np.append(np.flatnonzero(np.isin(path, self.final)), len(path))
        return np.minimum(arrivals[np.searchsorted(arrivals, starts)] + 1, ends) - starts


def recording_of(structure: Structure, params: Params, sample: DataSample) -> Recording | None:
    """How the records stop, if some state is only ever their last; else None."""
    sequences, size = sample.sequences, len(structure.states)
    if len(sequences.ends) < 3 or (structure.emissions and structure.irreducible):
        return None
    if structure.emissions:
        path = Likelihood(structure, sample).best_path(params)[0]
    else:
        path = np.nan_to_num(state_codes(structure.states, sequences), nan=size).astype(np.intp)
    last = path[sequences.ends - 1]
    at_end, in_all = (np.bincount(x, minlength=size + 1)[:size] for x in (last, path))
    final = np.flatnonzero((at_end == in_all) & (at_end >= 3) & (in_all.sum() > len(last)))
    return Recording(final, np.isin(last, final)) if len(final) else None


def resized(sample: DataSample, lengths: Array) -> tuple[DataSample, Array]:
    """Data with each sequence cut, or run on as its last point is; and their rows in `sample`."""
    old, ends = sample.sequences, np.cumsum(lengths)
    steps = np.arange(ends[-1]) - np.repeat(ends - lengths, lengths)
    rows = np.minimum(steps + np.repeat(old.starts, lengths), np.repeat(old.ends - 1, lengths))
    return sample.taken(rows, ends, old.keys), rows
