"""Earlier observations in the formulas of emissions: from data, and fed back in a simulation."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.data.expressions import Lag
from bayeshsmm.data.feedback import Feedback
from bayeshsmm.data.symbols import is_number, listed
from bayeshsmm.models.binding import DataSample, without_lags
from bayeshsmm.models.predictor import whole_matrix
from bayeshsmm.models.structure import Structure

#: The share of observations that gaps may rob of their lags before a fit is refused.
_MOST_LOST = 0.05
#: Any larger, and a square would overflow.
_LARGEST = 1e150


def _column(structure: Structure, lag: Lag, own_name: Any = None) -> int:
    """The position of a lag's column. Data of one column are called y, or by their `own_name`."""
    family: Any = structure.emissions and structure.emissions.family
    names = list(family.columns or ()) if family.vector else ["y", own_name]
    coded = all(each.ready for each in structure.predictors.values())
    if not family.vector and (coded or lag.column in names):
        return 0
    if lag.column not in names:
        known = listed(name for name in dict.fromkeys(names) if name is not None) or "unnamed"
        raise ValueError(
            f"{lag.name} names no column of the observations, which are {known}. To lag a "
            "covariate, shift its column beforehand."
        )
    return names.index(lag.column)


def _as_covariate(structure: Structure, column: int, codes: Array) -> Any:
    """Observations as a formula sees them: numbers, or labels."""
    assert structure.emissions is not None
    symbols = structure.emissions.part_of(column).family.alphabet
    if symbols is None:
        return codes
    codes = np.nan_to_num(codes, nan=-1).astype(np.intp)
    if all(map(is_number, symbols)):
        return np.array([*symbols, np.nan], float)[codes]
    return pd.Categorical.from_codes(codes, symbols)


def with_lags(structure: Structure, sample: DataSample, before: Array | None = None) -> DataSample:
    """The data with a column of covariates for each lag. `before` [memory, C] precedes them."""
    if not structure.lags or structure.emissions is None:
        return sample
    sequences, earlier = sample.sequences, 0 if before is None else len(before)
    codes, positions = structure.emissions.codes(sequences), sequences.positions() + earlier
    codes, columns = codes if before is None else np.vstack([before, codes]), {}
    for lag in structure.lags:
        column = _column(structure, lag, (sequences.columns or [None])[0])
        values = np.where(
            positions < lag.steps, np.nan, np.roll(codes[:, column], lag.steps)[earlier:]
        )
        columns[lag.name] = _as_covariate(structure, column, values)
    table = (
        pd.DataFrame(index=range(len(positions)))
        if sample.covariates is None
        else sample.covariates
    )
    return dataclasses.replace(sample, covariates=table.assign(**columns))


def last_observations(structure: Structure, sample: DataSample) -> Array:
    """[sequences, memory, C] the codes that end each sequence; NaN before its start."""
    sequences = sample.sequences
    if not structure.memory or structure.emissions is None:
        return np.empty((len(sequences.ends), 0, sequences.values.shape[1]))
    at = sequences.ends[:, None] + np.arange(-structure.memory, 0)
    codes = structure.emissions.codes(sequences)[np.maximum(at, 0)]
    return np.where((at < sequences.starts[:, None])[..., None], np.nan, codes)


def after(structure: Structure, last: Array) -> dict[str, Any]:
    """The lags at the step that follows `last_observations`, all of which a forecast needs."""
    assert structure.emissions is not None
    needed = {part.column: part.family.memory for part in structure.emissions.parts}
    for lag in structure.lags:
        needed[_column(structure, lag)] = max(needed.get(_column(structure, lag), 0), lag.steps)
    for column, steps in needed.items():
        if steps and np.isnan(last[:, -steps:, column]).any():
            raise ValueError(
                f"A forecast with these lags goes on from the last {steps} observation(s), but a "
                "sequence ends without them. Drop the missing values at its end, and lengthen the "
                "horizon."
            )
    columns = {lag: _column(structure, lag) for lag in structure.lags}
    return {k.name: _as_covariate(structure, c, last[:, -k.steps, c]) for k, c in columns.items()}


def opening(structure: Structure, sample: DataSample) -> Array:
    """[T, C] the observations that lack their lags because their sequence has only just begun."""
    sequences, lagged = sample.sequences, [_column(structure, lag) for lag in structure.lags]
    seen = pd.DataFrame(~np.isnan(sequences.values[:, lagged]))
    sequence = np.repeat(sequences.ends, sequences.lengths)
    since = seen.groupby(sequence).cummax().groupby(sequence).cumsum().to_numpy()
    return without_lags(structure, sample) & (since.min(1, keepdims=True) <= structure.memory)


def check_gaps(structure: Structure, sample: DataSample) -> None:
    """Refuse a fit that conditioning on the points after gaps would bias."""
    if not structure.lags:
        return
    sequences, seen = sample.sequences, ~np.isnan(sample.sequences.values)
    inner = without_lags(structure, sample) & seen & ~opening(structure, sample)
    lost = inner.sum(0) / np.maximum(seen.sum(0), 1)
    if lost.max() > _MOST_LOST:
        name = f" of {sequences.columns[lost.argmax()]!r}" if sequences.columns else ""
        raise ValueError(
            f"Gaps leave {lost.max():.0%} of the observations{name} without their lags. Such a "
            f"point can only be conditioned on, which past {_MOST_LOST:.0%} biases the estimates. "
            "Use fewer lags or a coarser time step, or fit the stretches that have few gaps."
        )


def for_coding(structure: Structure, table: pd.DataFrame | None) -> tuple[Any, bool]:
    """A table from which to learn the terms when there are no data, and whether it is made up."""
    if table is None or not structure.lags or not structure.pending or structure.emissions is None:
        return table, False
    table, columns = table.iloc[np.arange(max(len(table), 256)) % len(table)], {}
    for lag in structure.lags:
        column = _column(structure, lag)
        outcomes = structure.emissions.part_of(column).family.outcomes
        codes = (
            np.arange(len(table)) % len(outcomes) if outcomes else np.linspace(0.1, 0.9, len(table))
        )
        columns[lag.name] = _as_covariate(structure, column, codes * 1.0)
    table = table.reset_index(drop=True).assign(**columns)
    for design in (d for each in structure.predictors.values() for d in each.formulas.values()):
        if design.lags and design.terms is None:
            coded = design.coded(table, made_up=True)
            calls = [*coded.learned, *(block.label for block in coded.blocks if not block.factor)]
            for call in (call for call in calls if "lag(" in call):
                raise ValueError(
                    f"{call} learns its scale or knots from data, so this model cannot simulate "
                    "before it is fitted. Write the transform with numbers, or fit first."
                )
    return table, True


def before_the_start(structure: Structure) -> Array:
    """[C] what precedes a simulation: the first lags that were fitted, or a value such as 0."""
    emissions = structure.emissions
    assert emissions is not None
    family = emissions.parts[0].family
    count = len(family.coords()["channel"] or ()) if family.vector else len(emissions.parts)
    found = np.array([emissions.part_of(c).family.typical() for c in range(count)])
    for design in (d for each in structure.predictors.values() for d in each.formulas.values()):
        for lag in design.lags if "before" in design.coding else ():
            column, value = _column(structure, lag), design.coding["before"][lag.name]
            symbols = emissions.part_of(column).family.alphabet
            found[column] = symbols.index(value) if symbols else value
    return found


@quietly
def fed_back(
    structure: Structure,
    draws: Params,
    paths: Array,
    ends: Array,
    table: pd.DataFrame,
    rng: np.random.Generator,
    before: Array | None = None,
    kept: Array | None = None,
) -> Array:
    """[D, T, C] observations along `paths` [D, T], each under its own draw of the parameters.

    `before` [sequences, memory, C] precedes each sequence. Where `kept` [T, C] is not NaN, it is
    taken in place of a draw. All draws and sequences go forward together.
    """
    emissions, memory, first = structure.emissions, structure.memory, before_the_start(structure)
    assert emissions is not None
    lengths = np.diff(ends, prepend=0)
    columns = {lag: _column(structure, lag) for lag in structure.lags}
    # Each sequence has room before it for its first lags.
    room = np.arange(ends[-1]) + memory * (1 + np.repeat(np.arange(len(ends)), lengths))
    drawn = np.empty((len(paths), room[-1] + 1, len(first)))
    before = first if before is None else np.where(np.isnan(before), first, before)
    drawn[:, room[ends - lengths][:, None] + np.arange(-memory, 0)] = before
    rows_of = _rows_by_step(structure, table, {k: first[c : c + 1] for k, c in columns.items()})
    emitted, going = structure.names_of(emissions=True), -1
    for step in range(lengths.max()):
        if going != (starts := (ends - lengths)[lengths > step]).size:
            going, draw = starts.size, np.repeat(np.arange(len(paths)), starts.size)
            origin, lanes = np.tile(starts, len(paths)), np.arange(len(draw))
            which = draw if len(next(iter(draws.values()))) > 1 else 0 * draw
            own = {k: v[which] for k, v in draws.items() if k in emitted}
        t = origin + step
        at, states = room[t], paths[draw, t]
        lags = {
            k.name: _as_covariate(structure, c, drawn[draw, at - k.steps, c])
            for k, c in columns.items()
        }
        values = own | {name: rows(draws, which, t, lags) for name, rows in rows_of.items()}
        for part in emissions.parts:
            params = part.by_state(values)
            where = slice(None) if part.family.vector else part.column
            if order := part.family.memory:
                recent = drawn[draw[:, None], at[:, None] + np.arange(-order, 0), part.column]
                found = part.family.draw_after(rng, params, states, lanes, recent)
            else:
                found = _drawn(part.family, rng, params, states, lanes, step)
            if kept is not None:
                found = np.where(np.isnan(kept[t, where]), found, kept[t, where])
            if not np.abs(found).max() < _LARGEST:
                raise _overflow(step)
            drawn[draw, at, where] = found
    return drawn[:, room]


def _rows_by_step(
    structure: Structure, table: pd.DataFrame, first: dict[Lag, Array]
) -> dict[str, Any]:
    """For each modelled parameter or input, a function from coefficients, draws, steps and lags
    to its values [steps, S, ...]."""
    before = {
        k.name: _as_covariate(structure, _column(structure, k), x)[0] for k, x in first.items()
    }

    def of_design(design: Any) -> Any:
        if design.lags:
            return Feedback(design, table, before)
        matrix = whole_matrix(design, table)
        return lambda t, _: matrix[t]

    def of_predictor(predictor: Any) -> Any:
        each = list(map(of_design, predictor.formulas.values()))

        def values(draws: Params, which: Array, t: Array, lags: Any) -> Array:
            return predictor.values_by_row(
                draws, which, predictor.joined([f(t, lags) for f in each])
            )

        return values

    def of_input(given: Any) -> Any:
        matrix = given.matrix(table) * np.ones(len(structure.states))
        return lambda draws, which, t, lags: matrix[t]

    return {
        name: of_input(each) if name in structure.inputs else of_predictor(each)
        for name, each in structure.designs_of(emissions=True).items()
    }


def _drawn(
    family: Any, rng: np.random.Generator, params: Params, states: Array, lanes: Array, step: int
) -> Array:
    try:
        return family.draw_along(rng, params, states, lanes, lanes + 1)
    except ValueError as error:  # NumPy refuses a parameter that is NaN or too large
        raise _overflow(step) from error


class Overflowed(ValueError):
    """A simulation that feeds on its own draws has grown without bound."""


def _overflow(step: int) -> Overflowed:
    return Overflowed(
        f"The simulation overflowed at step {step}: fed its own draws through lag(), the series "
        "grows without bound or leaves the range of a function in the formula. Use smaller "
        "coefficients, or a damped term such as log1p(lag(y))."
    )
