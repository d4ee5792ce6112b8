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
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.structure import Structure

#: The most time points times windows that one pass may hold, at up to 64 bytes each.
MOST_POINT_WINDOWS = 2**31
#: The most values by draw and time that one result may hold.
MOST_DRAWN = 10**9
#: A hazard that covariates shift is constant past this age, or past the length of longer data.
OLDEST_AT_START = 4096


@dataclass(frozen=True, eq=False)
class DataSample:
    """Checked data, one entry per time step."""

    sequences: Sequences
    known: Array | None = None  #: positions in the states and then in `sets`; -1 where not known
    covariates: pd.DataFrame | None = None  #: with a column for each lag
    #: Observations count only after this many observed ones, so that orders can be compared.
    conditioned: int = 0
    sets: Array | None = None  #: [K, S] the members of the sets among the known states
    #: [T, C] observations that are only conditioned on, since a rival model lacks their lags.
    left_out: Array | None = None

    def possible(self, states: int) -> Array:
        """Whether each code in `known`, and last -1, allows each state."""
        sets = [] if self.sets is None else [self.sets]
        return np.vstack([np.eye(states, dtype=bool), *sets, np.ones(states, bool)])

    def log_allowed(self, states: int, rows: Any = slice(None)) -> Array | None:
        """[S, rows] 0, or -inf where the state is known to be another; None if none is known."""
        if self.known is None:
            return None
        return np.where(self.possible(states), 0.0, -np.inf).T[:, self.known[rows]].copy()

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
            self.sets,
            None if self.left_out is None else self.left_out[rows],
        )


@dataclass(frozen=True, eq=False)
class Binding:
    """U counts the distinct observations, and G the distinct rows of the chain's covariates."""

    layout: engine.Layout
    #: The design matrix of each formula: [G, terms] on the chain, [U, terms] on the emissions,
    #: and [T, terms] on the hazard.
    matrices: Params
    #: The most steps for which one stay is followed.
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
    designs: dict[str, Any], covariates: pd.DataFrame | None
) -> tuple[Array | None, Params]:
    """Each time step's distinct row of covariates, and the design matrices of those rows. The
    hazard has no part in them, and has a row for every step."""
    by_row = {name: design for name, design in designs.items() if name != HAZARD}
    matrices = {HAZARD: designs[HAZARD].matrix(covariates)} if HAZARD in designs else {}
    if not by_row:
        return None, matrices
    assert covariates is not None
    columns = dict.fromkeys(
        name for each in by_row.values() for name in (*each.variables, *(x.name for x in each.lags))
    )
    rows, first = distinct_rows([covariates[name] for name in columns], len(covariates))
    return rows, matrices | design_matrices(by_row, covariates.iloc[first])


def design_matrices(designs: dict[str, Any], table: pd.DataFrame | None) -> Params:
    built: dict[Design, Array] = {}
    return {name: design.matrix(table, built) for name, design in designs.items()}


def longest_stay(structure: Structure, steps: Any) -> int:
    """For how long a stay must be followed in a sequence of so many steps. Under a hazard formula,
    the age of one that is under way at the start matters too."""
    under_way = structure.start in (engine.STATIONARY, engine.UNDER_WAY)
    return max(int(steps), OLDEST_AT_START * (structure.shifted and under_way))


def counted(
    structure: Structure, sample: DataSample, encoded: list[Array] | None = None
) -> list[Array]:
    """Each part's `encoded` observations, NaN where they are missing or only conditioned on."""
    emissions, sequences = structure.emissions, sample.sequences
    assert emissions is not None
    encoded = encoded or emissions.encode(sequences)
    for part, x in zip(emissions.parts, encoded, strict=True):
        if part.inputs:
            inputs = {
                k: structure.inputs[v].matrix(sample.covariates)[:, 0]
                for k, v in part.inputs.items()
            }
            part.family.check_inputs(x, sequences, part.column, inputs)
    if not (structure.lags or sample.conditioned or sample.left_out is not None):
        return encoded
    out = without_lags(structure, sample) | (False if sample.left_out is None else sample.left_out)
    if sample.conditioned:
        earlier = words(sequences.values.sum(1), sequences.starts, 1, sample.conditioned)
        out |= np.isnan(earlier)[:, None]
    return [
        np.where(out if x.ndim == 2 else out[:, part.column], np.nan, x)
        for part, x in zip(emissions.parts, encoded, strict=True)
    ]


def without_lags(structure: Structure, sample: DataSample) -> Array:
    """[T, C] where a column's formulas need an earlier observation that is missing."""
    out, table = np.zeros(sample.sequences.values.shape, bool), sample.covariates
    for part in structure.emission_parts:
        own = [each for name, each in structure.predictors.items() if name in part.names.values()]
        columns = slice(None) if part.family.vector else [part.column]
        for lag in (lag for each in own for lag in each.lags):
            assert table is not None
            out[:, columns] |= table[lag.name].isna().to_numpy()[:, None]
    return out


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
    encoded = counted(structure, sample)
    group, matrices = covariate_rows(structure.designs_of(emissions=False), sample.covariates)
    setting, by_setting = covariate_rows(structure.designs_of(emissions=True), sample.covariates)
    first: Any
    if emissions.discrete:
        row, first = distinct_rows([x for x in (*encoded, known, setting) if x is not None], size)
    else:
        row, first = np.arange(size, dtype=np.int32), slice(None)
    if setting is not None:
        matrices |= {name: matrix[setting[first]] for name, matrix in by_setting.items()}
    return Binding(
        chain_layout(structure, sequences.ends, row, group),
        matrices,
        longest_stay(structure, sequences.lengths.max()),
        [part.points(x[first]) for part, x in zip(emissions.parts, encoded, strict=True)],
        sample.log_allowed(len(structure.states), first),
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
    if stepwise or structure.shifted or np.isnan(codes).any() or sequences.lengths.min() < order:
        row, allowed = _as_hidden(structure, sequences, codes, steps, ends - lengths)
        layout = chain_layout(structure, ends, row, group)
        longest = longest_stay(structure, lengths.max())
        return Binding(layout, matrices, longest, [], allowed, observes_states=True)
    path = words(codes, sequences.starts, len(structure.states), order - 1)[steps].astype(np.int64)
    layout = chain_layout(structure, ends, [], group)
    stays, *in_order = engine.counted_stays(
        path, layout, by_run=not structure.markov, drop_last=structure.drop_last
    )
    can_end = structure.can_end[stays.state]
    longest = int(stays.length[can_end].max(initial=1))
    return Binding(layout, matrices, longest, [], None, stays, tuple(in_order))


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
