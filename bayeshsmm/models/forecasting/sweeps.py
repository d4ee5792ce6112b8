"""The forward and backward variables of whole sequences."""

import dataclasses
from functools import cached_property

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.data import Sequences
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.forecasting.recursions import Forward, advance, hazards_of, laws_of, retreat
from bayeshsmm.models.likelihood import Likelihood, quietly
from bayeshsmm.models.parameter import Params
from bayeshsmm.models.structure import Structure


def continued(
    structure: Structure, sample: Sample, steps: int, future: pd.DataFrame | None = None
) -> Likelihood:
    """The likelihood of data with `steps` missing points after each sequence.

    An observed chain then has gaps, and so is filtered like a hidden one. The covariates of those
    points are the rows of `future`, or else repeat the last row.
    """
    sequences, count = sample.sequences, len(sample.sequences.ends)
    at = np.repeat(sequences.ends, steps)
    longer = Sequences(
        np.insert(sequences.values, at, np.nan, axis=0),
        sequences.labels,
        sequences.columns,
        sequences.boolean_columns,
        sequences.declared,
        ends=sequences.ends + steps * np.arange(1, count + 1),
        keys=sequences.keys,
    )
    table = sample.covariates
    if table is not None:
        rows = np.insert(np.arange(len(table)), at, len(table) + np.arange(len(at)))
        table = pd.concat([table, table.iloc[at - 1] if future is None else future]).iloc[rows]
        table = table.reset_index(drop=True)
    known = None if sample.known is None else np.insert(sample.known, at, -1)
    start = engine.UNDER_WAY if structure.start == engine.CENSORED else structure.start
    structure = dataclasses.replace(structure, start=start, drop_last=False)
    return Likelihood(structure, Sample(longer, known, table))


class Sweep:
    """The messages of data that are possible, on tables that the engine has found long enough."""

    def __init__(self, likelihood: Likelihood, params: Params, messages: bool = False) -> None:
        self.filtered, (table, *chain) = likelihood.filtered(params, messages)
        likelihood.require_possible(params, self.filtered.running)
        self.markov, self.ends = likelihood.structure.stays is None, chain[-1].ends
        self.log_emission = table.T[chain[-1].row]
        self.hazards = hazards_of(*chain)
        self.laws = laws_of(chain[-1], self.hazards)
        self.spans = list(map(slice, [0, *self.ends[:-1]], self.ends))

    @cached_property
    def forward(self) -> Forward:
        shape = self.hazards.lasting.shape[1:]
        parts = [
            advance(self.hazards, self.laws[at], np.full(shape, -np.inf), self.log_emission[at])
            for at in self.spans
        ]
        return Forward(*map(np.concatenate, zip(*parts, strict=True)))

    @cached_property
    def _emitted(self) -> Array:
        return self.log_emission - self.forward.shift[:, None]

    def _backward(self) -> list[Array]:
        emitted, forward = self._emitted, self.forward
        parts = [
            retreat(self.hazards, self.laws[at], emitted[at], forward.entry[at], forward.tail[at])
            for at in self.spans
        ]
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def log_forward(self) -> Array:
        """[T, S] log P(y_0..t, Z_t)."""
        running = np.concatenate([self.forward.shift[at].cumsum() for at in self.spans])
        return self.forward.predicted + self._emitted + running[:, None]

    @quietly
    def log_backward(self) -> Array:
        """[T, S] log P(y_t+1.. | Z_t, y_0..t)."""
        smoothed, _, young = self._backward()
        shifts = [self.forward.shift[at] for at in self.spans]
        rest = np.concatenate([np.append(shift[:0:-1].cumsum()[::-1], 0.0) for shift in shifts])
        if self.markov:
            return young + rest[:, None]
        filtered = self.forward.predicted + self._emitted
        return np.where(filtered > -np.inf, smoothed - filtered, -np.inf) + rest[:, None]

    def pairwise(self, steps: Array) -> Array:
        """[steps, S, S] P(Z_t, Z_t+1 | all the data) at steps that do not end a sequence."""
        smoothed, after_entry, _ = self._backward()
        hazards, size, later = self.hazards, smoothed.shape[1], steps + 1
        pairs = np.zeros((len(steps), size, size))
        for w, (i, first) in enumerate(zip(hazards.state, hazards.successor, strict=True)):
            to = slice(first, first + hazards.jump.shape[2])
            way = hazards.jump[self.laws[later], w] + after_entry[later, to]
            pairs[:, i, to] += np.exp(self.forward.leave[later, w, None] + way)
        if not self.markov:
            same = np.arange(size)
            pairs[:, same, same] = np.exp(smoothed[steps]) - pairs.sum(2)
        return np.clip(pairs, 0.0, 1.0, out=pairs)

    @quietly
    def ages_at_end(self, past: slice) -> Array:
        """[W, D + 1] the law of window and age at the last of these steps, from the messages."""
        hazards, filtered, laws = self.hazards, self.filtered, self.laws[past][::-1]
        last, ages = hazards.lasting.shape[2] - 1, np.arange(len(laws))
        since = (self.log_emission[past] - filtered.shift[past, None])[::-1].cumsum(0)
        mass = (filtered.entry[past][::-1] + since)[:, hazards.state]
        mass += hazards.lasting[laws, :, np.minimum(ages, last)]
        old = slice(last + 1, None)
        mass[old] += (ages[old] - last)[:, None] * hazards.going_on[laws[old], :, last]
        mass = np.exp(mass - mass.max())
        law = np.zeros((last + 1, mass.shape[1]))
        law[: len(mass)] = mass[: last + 1]
        law[last] += mass[old].sum(0)
        return np.ascontiguousarray(law.T / law.sum())
