"""The forward and backward variables of whole sequences."""

import dataclasses
from functools import cached_property

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.engine.hazards import PlainPass, Present, ages_of, law_of_ages, resumed
from bayeshsmm.engine.results import Backward, Forward
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.recording import resized
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.tables import TableSource


def continued(
    structure: Structure, sample: DataSample, steps: int, future: pd.DataFrame | None = None
) -> Likelihood:
    """The likelihood of data with `steps` missing points after each sequence.

    An observed chain then has gaps, and so is filtered like a hidden one. The covariates of those
    points are the rows of `future`, or else repeat the last row.
    """
    sequences, size = sample.sequences, len(sample.sequences.values)
    longer, rows = resized(sample, sequences.lengths + steps)
    ahead = np.flatnonzero(np.diff(rows, prepend=-1) == 0)
    longer.sequences.values[ahead] = np.nan
    if longer.known is not None:
        longer.known[ahead] = -1
    if future is not None and sample.covariates is not None:
        rows[ahead] = size + np.arange(len(ahead))
        table = pd.concat([sample.covariates, future]).iloc[rows].reset_index(drop=True)
        longer = dataclasses.replace(longer, covariates=table)
    start = engine.UNDER_WAY if structure.start == engine.CENSORED else structure.start
    structure = dataclasses.replace(structure, start=start, drop_last=False)
    return Likelihood(structure, longer)


class Sweep(PlainPass):
    """The messages of data that are possible, on tables that the engine has found long enough."""

    def __init__(self, likelihood: TableSource, params: Params, messages: bool = False) -> None:
        self.filtered, arguments = likelihood.filtered(params, messages)
        likelihood.require_possible(params, self.filtered.running)
        super().__init__(*arguments)

    @cached_property
    def _each_ahead(self) -> list[Forward]:
        return list(map(self.forward, range(len(self.spans))))

    @cached_property
    def ahead(self) -> Forward:
        """`forward`, for all the sequences."""
        return Forward(*map(np.concatenate, zip(*self._each_ahead, strict=True)))

    @cached_property
    def _emitted(self) -> Array:
        return self.emitted(slice(None)) - self.ahead.shift[:, None]

    def _backward(self) -> Backward:
        parts = [self.backward(n, ahead) for n, ahead in enumerate(self._each_ahead)]
        return Backward(*map(np.concatenate, zip(*parts, strict=True)))

    def log_forward(self) -> Array:
        """[T, S] log P(y_0..t, Z_t)."""
        running = np.concatenate([ahead.shift.cumsum() for ahead in self._each_ahead])
        return self.ahead.predicted + self._emitted + running[:, None]

    @quietly
    def log_backward(self, markov: bool) -> Array:
        """[T, S] log P(y_t+1.. | Z_t, y_0..t)."""
        without, young = self._backward()
        shifts = [ahead.shift for ahead in self._each_ahead]
        rest = np.concatenate([np.append(shift[:0:-1].cumsum()[::-1], 0.0) for shift in shifts])
        if markov:
            return young + rest[:, None]
        predicted = self.ahead.predicted
        possible = predicted + self._emitted > -np.inf
        return np.where(possible, without - predicted, -np.inf) + rest[:, None]

    def pairwise(self, steps: Array, markov: bool) -> Array:
        """[steps, S, S] P(Z_t, Z_t+1 | all the data) at steps that do not end a sequence."""
        (without, young), (tables, _, state) = self._backward(), self.hazards
        smoothed, after_entry = without + self._emitted, young + self._emitted[:, state]
        size, later, jump = smoothed.shape[1], steps + 1, tables.log_jump
        pairs, groups = np.zeros((len(steps), size, size)), self.groups[later] * (len(jump) > 1)
        for w, a in np.argwhere((jump > -np.inf).any(0)):
            to = tables.successor[w] + a
            way = jump[groups, w, a] + after_entry[later, to]
            pairs[:, state[w], state[to]] += np.exp(self.ahead.leave[later, w] + way)
        if not markov:
            same = np.arange(size)
            pairs[:, same, same] = np.exp(smoothed[steps]) - pairs.sum(2)
        return np.clip(pairs, 0.0, 1.0, out=pairs)

    @quietly
    def present(self, n: int, horizon: int) -> Present:
        """Where a sequence stands before its last steps."""
        at = self.spans[n]
        past = slice(at.start, at.stop - horizon)
        if self.shift.size:
            layout = self.layout._replace(opening=self.layout.opening[n:])
            table = self.emitted(past).T
            mass = resumed(self.hazards, layout, self.steps(past), np.empty((0, 0)), table)[1]
            law = ages_of(self.hazards, self.steps(past), mass)
        else:
            since = (self.emitted(past) - self.filtered.shift[past, None])[::-1].cumsum(0)
            mass = self.filtered.entry[past][::-1] + since[:, self.hazards.state]
            law = law_of_ages(self.hazards.tables, self.groups[past], mass.T.copy(), True)
        return Present(self.hazards, self.steps(at), law / law.sum(), horizon)
