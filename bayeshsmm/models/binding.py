"""Data, known states and covariates, arranged once for a structure as the engine wants them."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayeshsmm import engine
from bayeshsmm.basics import Array, Labels, Params
from bayeshsmm.data import Design, Sequences
from bayeshsmm.families.emission.symbols import words
from bayeshsmm.models.emissions import Points
from bayeshsmm.models.structure import Structure

#: The most time points times windows that one pass may hold, at up to 64 bytes each.
MOST_POINT_WINDOWS = 2**31
#: The most values by draw and time that one result may hold.
MOST_DRAWN = 10**9


@dataclass(frozen=True, eq=False)
class DataSample:
    """Checked data, one entry per time step."""

    sequences: Sequences
    known: Array | None = None  #: positions in the states, -1 where not known
    covariates: pd.DataFrame | None = None
    #: Observations count only after this many observed ones, so that orders can be compared.
    conditioned: int = 0

    @cached_property
    def observed(self) -> Array:
        """[T] whether anything is observed, or the state is known."""
        seen = ~reduce(np.logical_and, np.isnan(self.sequences.values).T)
        return seen if self.known is None else seen | (self.known >= 0)

    def part(self, first: int, stop: int) -> "DataSample":
        """The sequences from `first` up to `stop`."""
        whole = self.sequences
        rows = slice(whole.starts[first], whole.ends[stop - 1])
        keys = None if whole.keys is None else whole.keys[first:stop]
        return self.taken(rows, whole.ends[first:stop] - rows.start, keys)

    def excerpt(self, rows: Array) -> "DataSample":
        """These ascending rows. Those of one sequence stay one, whatever is left out between."""
        ends = np.unique(np.searchsorted(rows, self.sequences.ends))
        return self.taken(rows, ends[ends > 0], None)

    def taken(self, rows: Any, ends: Array, keys: pd.Index | None) -> "DataSample":
        """These rows as new sequences, with no index."""
        plain: Any = {
            "given_index": None,
            "grouping": None,
            "named": False,
            "ends": ends,
            "keys": keys,
        }
        table = self.covariates
        return DataSample(
            replace(self.sequences, values=self.sequences.values[rows], **plain),
            None if self.known is None else self.known[rows],
            None if table is None else table.iloc[rows].reset_index(drop=True),
            self.conditioned,
        )


@dataclass(frozen=True, eq=False)
class Binding:
    """U counts the distinct observations, and G the distinct rows of the chain's covariates."""

    layout: engine.Layout
    #: The design matrix of each formula: [G, terms] on the chain, [U, terms] on the emissions.
    matrices: Params
    #: The most steps that one stay can be seen to last.
    longest: int
    points: list[Points]  #: for each emission part; empty for an observed chain
    #: [S, U] 0, or -inf where a state is known and is another; None if none is known.
    allowed: Array | None = None
    #: For an observed chain with no gaps, in place of a recursion.
    stay_counts: engine.StayCounts | None = None
    #: Each stay's entry in `stay_counts`, and the first stay of each sequence.
    stays_in_order: tuple[Array, ...] = ()
    observes_states: bool = False  #: whether `allowed` is all the data


def distinct_rows(columns: list[Array], size: int) -> tuple[Array, Array]:
    """A number for each row, equal where all columns are, and one row that has each number."""
    numbers, count = np.zeros(size, np.intp), 1
    for column in columns:
        codes, found = pd.factorize(column, use_na_sentinel=False)
        if count > 1:
            codes, found = pd.factorize(numbers * len(found) + codes)
        numbers, count = codes, len(found)
    return numbers, engine.first_occurrences(numbers, count)


def covariate_rows(
    designs: dict[str, Design], covariates: pd.DataFrame | None
) -> tuple[Array | None, Params]:
    """Each time step's distinct row of covariates, and the design matrices of those rows."""
    if not designs:
        return None, {}
    assert covariates is not None
    variables = dict.fromkeys(name for design in designs.values() for name in design.variables)
    rows, first = distinct_rows([covariates[name] for name in variables], len(covariates))
    matrices = {design: design.matrix(covariates.iloc[first]) for design in set(designs.values())}
    return rows, {name: matrices[design] for name, design in designs.items()}


def chain_layout(
    structure: Structure, ends: Array, row: ArrayLike, group: Array | None
) -> engine.Layout:
    stays = structure.stays
    return engine.make_layout(
        ends,
        row,
        stays.state,
        stays.target,
        start=structure.start,
        group=group,
        listed=stays.listed,
    )


def check_size(structure: Structure, points: int) -> None:
    """Refuse a request whose arrays by time and state are past the limit."""
    windows = len(structure.stays.state)
    if points * windows > MOST_POINT_WINDOWS:
        raise ValueError(
            f"{points:,} time points in {windows:,} states or pairs of states would need about "
            f"{points * windows * 48 / 2**30:,.0f} GiB; the limit on their product is "
            f"{MOST_POINT_WINDOWS:,}. Work on the data in parts."
        )


def check_draws(what: str, draws: int, points: int) -> None:
    """Refuse a result by draw and time that is past the limit."""
    if draws * points > MOST_DRAWN:
        raise ValueError(
            f"{what} for {draws:,} draws of {points:,} points would need "
            f"{draws * points * 8 / 2**30:,.1f} GiB; the limit is {MOST_DRAWN:,} values. Ask for "
            "fewer draws."
        )


def bind(structure: Structure, sample: DataSample) -> Binding:
    emissions, sequences, known = structure.emissions, sample.sequences, sample.known
    if emissions is None:
        return bind_observed(structure, sample)
    size = len(sequences.values)
    check_size(structure, size)
    encoded = emissions.encode(sequences)
    if sample.conditioned:
        counted = ~np.isnan(words(sequences.values.sum(1), sequences.starts, 1, sample.conditioned))
        encoded = [np.where(counted, x.T, np.nan).T for x in encoded]
    group, matrices = covariate_rows(structure.designs_of(emissions=False), sample.covariates)
    setting, by_setting = covariate_rows(structure.designs_of(emissions=True), sample.covariates)
    first: Any
    if emissions.discrete:
        row, first = distinct_rows([x for x in (*encoded, known, setting) if x is not None], size)
    else:
        row, first = np.arange(size, dtype=np.int32), slice(None)
    allowed = None
    if known is not None:
        states = np.arange(len(structure.states))[:, None]
        allowed = np.where((known[first] < 0) | (known[first] == states), 0.0, -np.inf)
    if setting is not None:
        matrices |= {name: matrix[setting[first]] for name, matrix in by_setting.items()}
    return Binding(
        chain_layout(structure, sequences.ends, row, group),
        matrices,
        int(sequences.lengths.max()),
        [part.points(x[first]) for part, x in zip(emissions.parts, encoded, strict=True)],
        allowed,
    )


def alphabets(structure: Structure, sequences: Sequences) -> tuple[Labels | None, ...]:
    """For each column of the data, the model's labels if it has any."""
    found = [part.family.alphabet for part in structure.emission_parts] or [structure.states]
    return tuple(found) * (sequences.values.shape[1] // len(found))


def state_codes(states: Labels, sequences: Sequences) -> Array:
    """An observed chain as positions in its states, NaN where missing."""
    return sequences.codes(0, states, noun="state", remedy="List every state in states=.")


def context_steps(ends: Array, order: int) -> tuple[Array, Any]:
    """How many contexts each sequence has, and the points at which they end.

    A chain of order r moves between contexts, and has its first at the r-th point.
    """
    counts = np.maximum(np.diff(ends, prepend=0) - order + 1, 1)
    if order == 1:
        return counts, slice(None)
    return counts, np.arange(counts.sum()) + np.repeat(ends - np.cumsum(counts), counts)


def bind_observed(structure: Structure, sample: DataSample, stepwise: bool = False) -> Binding:
    """By counts of stays, unless there are gaps or the passes are to go `stepwise`."""
    sequences, order = sample.sequences, structure.order
    codes = state_codes(structure.states, sequences)
    group, matrices = covariate_rows(structure.designs, sample.covariates)
    lengths, steps = context_steps(sequences.ends, order)
    ends, group = np.cumsum(lengths), None if group is None else group[steps]
    if stepwise or np.isnan(codes).any() or sequences.lengths.min() < order:
        row, allowed = _as_hidden(structure, sequences, codes, steps, ends - lengths)
        layout = chain_layout(structure, ends, row, group)
        return Binding(layout, matrices, int(lengths.max()), [], allowed, observes_states=True)
    path = words(codes, sequences.starts, len(structure.states), order - 1)[steps].astype(np.int64)
    layout = chain_layout(structure, ends, [], group)
    counted, *in_order = engine.counted_stays(
        path, layout, by_run=not structure.markov, drop_last=structure.drop_last
    )
    can_end = structure.can_end[counted.state]
    longest = int(counted.length[can_end].max(initial=1))
    return Binding(layout, matrices, longest, [], None, counted, tuple(in_order))


def _as_hidden(
    structure: Structure, sequences: Sequences, codes: Array, steps: Array, starts: Array
) -> tuple[Array, Array]:
    """An observed chain with gaps is a hidden one whose known states are all its data."""
    size, order = len(structure.states), structure.order
    if structure.drop_last or structure.start == engine.CENSORED:
        raise ValueError(
            f"The state is missing at {sequences.locate(int(np.argmax(np.isnan(codes))))}, and "
            'gaps cannot be summed out under first="censored" or last="dropped". Use the '
            "default conventions, or split the sequence at its gaps."
        )
    latest = codes[steps]
    check_size(structure, len(latest))
    # Only a sequence's first context says anything about the earlier symbols.
    symbols = [np.full(len(latest), np.nan) for _ in range(order - 1)] + [np.array(latest)]
    for lag, column in enumerate(symbols):
        at = np.minimum(sequences.starts + lag, sequences.ends - 1)
        column[starts] = np.where(lag < sequences.lengths, codes[at], np.nan)
    row, first = distinct_rows(symbols, len(latest))
    allowed = np.zeros((size**order, len(first)))
    for digits, column in zip(np.indices((size,) * order).reshape(order, -1), symbols, strict=True):
        allowed[(column[first] != digits[:, None]) & ~np.isnan(column[first])] = -np.inf
    return row, allowed
