"""Filtering that continues as observations arrive."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, quietly, xr
from bayeshsmm.data.clocks import following
from bayeshsmm.data.symbols import label_index
from bayeshsmm.data.time_index import check_continues
from bayeshsmm.engine.hazards import Hazards, advance, hazards_of, law_of_ages
from bayeshsmm.engine.logs import MARGIN
from bayeshsmm.families import NUMPY
from bayeshsmm.families.emission.symbols import words
from bayeshsmm.models.binding import DataSample, chain_layout, covariate_rows
from bayeshsmm.models.forecasting.forecast import Present, Request
from bayeshsmm.models.model import Model, read_data, structure_of, values_of
from bayeshsmm.models.tables import chain_tables

_TABLE_TOLERANCE, _STEP_TOLERANCE = 1e-14, 1e-11


class _Tables(NamedTuple):
    #: The chain, and if its tail is only an upper bound, the chain with none: a lower bound.
    bounds: list[Hazards]
    groups: Array | None  #: those of the rows of covariates that the tables were made for
    ages: int
    longest: int  #: the longest stay for which they hold
    final: bool  #: whether they hold for any stay, so that the past is never needed again

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.bounds), self.ages


class _Filter(NamedTuple):
    tables: _Tables
    masses: list[Array]  #: for each bound, the cells by window and age, up to the oldest
    recent: pd.DataFrame | None  #: the covariates of the stays that the table still follows
    points: int
    loglik: float


class Tracker:
    """The filter of one sequence, which `update` moves on. Made by a hidden model's `track`.

    An update costs the same however long the past is. For an unbounded sojourn law the tracker
    keeps the past's densities, and goes over them again in the rare event that a stay outlasts
    its table, which it then triples.
    """

    def __init__(self, model: Model) -> None:
        values_of(model)
        self.model = model
        self._filter: _Filter | None = None
        self._past: list[tuple[Array, pd.DataFrame | None]] = []
        self._symbols: dict[int, Array] = {}  # the last ones of each column with a memory
        self._labels: pd.Index = pd.RangeIndex(0)

    def __repr__(self) -> str:
        return f"<Tracker after {self.n_points:,} points, log-likelihood {self.loglik:.6g}>"

    @property
    def n_points(self) -> int:
        return 0 if self._filter is None else self._filter.points

    @property
    def loglik(self) -> float:
        """The log-likelihood of all the data so far."""
        return 0.0 if self._filter is None else self._filter.loglik

    @property
    def probabilities(self) -> pd.Series:
        """P(state at the last point | the data so far)."""
        now = self._started()
        by_state = np.bincount(now.tables.bounds[0].state, _ages(now).sum(1))
        states = label_index(structure_of(self.model).states, "state")
        return pd.Series(by_state / by_state.sum(), states, name="probability")

    def _started(self) -> _Filter:
        if self._filter is None:
            raise ValueError("The tracker has seen no data yet. Call update first.")
        return self._filter

    def update(
        self, data: Any, *, known_states: Any = None, covariates: Any = None
    ) -> pd.DataFrame:
        """Take in the next observation, or several. Returns their rows of the model's `filter`.

        After an error the tracker is as it was.
        """
        if known_states is not None and np.ndim(known_states) == 0:
            known_states = [known_states] if known_states in self.model.states else known_states  # type: ignore[operator]
        if isinstance(covariates, Mapping) and not any(map(np.ndim, covariates.values())):
            covariates = pd.DataFrame([covariates])
        model, sample = read_data(self.model, self._as_sequence(data), known_states, covariates)
        sequences = sample.sequences
        if len(sequences.ends) > 1:
            raise ValueError("A tracker follows one sequence. Make one for each.")
        index = sequences.row_labels
        if sequences.given_index is None and isinstance(covariates, pd.DataFrame):
            check_continues(self._labels, covariates.index, "The covariates of an update")
        check_continues(self._labels, index, "An update")
        if index.equals(pd.RangeIndex(len(index))):
            ahead = following(self._labels, len(index))
            index = index + self.n_points if ahead is None else pd.Index(ahead)
        labels = self._joined_labels(index)
        log_emission, symbols = self._densities(model, sample)
        rows = sample.covariates if structure_of(model).designs_of(emissions=False) else None
        after, filtered = self._filtered(log_emission, rows)
        possible = np.isfinite(filtered).all(1)
        if not possible.all():
            raise ValueError(
                "The data become impossible under this model at "
                f"{sequences.locate(int(np.argmin(possible)))} of this update: no path of states "
                "gives them any probability. Pass NaN in place of a faulty observation."
            )
        self.model, self._filter, self._symbols, self._labels = model, after, symbols, labels
        if not after.tables.final:
            self._past.append((log_emission, rows))
        return pd.DataFrame(filtered, index, label_index(structure_of(model).states, "state"))

    def forecast(
        self, horizon: int, *, prob: float = 0.95, future_covariates: Any = None
    ) -> "xr.Dataset":
        """The model's `forecast` from the data so far."""
        now, structure = self._started(), structure_of(self.model)
        request = Request(structure, horizon, prob, future_covariates, None, [self._labels])
        rows = None if now.recent is None else pd.concat([now.recent, request.future], join="inner")
        # No stay that is alive reaches a bounding tail, so the ages carry over to longer tables.
        tables = self._tables(now.tables, rows, now.points + horizon)
        request.check_work(tables.ages)
        ages = np.pad(_ages(now), [(0, 0), (0, tables.ages - now.tables.ages)])
        groups = _groups(tables, min(now.points, now.tables.ages + 1) + horizon)
        last = {column: codes[None] for column, codes in self._symbols.items()}
        request.add(values_of(self.model), [Present(tables.bounds[0], groups, ages)], last)
        return request.result()

    def _as_sequence(self, data: Any) -> Any:
        """A single observation as a sequence of one."""
        family: Any = structure_of(self.model).emissions.family  # type: ignore[union-attr]
        if not family.vector:
            if isinstance(data, str):
                return [data] if data in (family.alphabet or ()) else data
            single = data is None or data is pd.NA or np.isscalar(data)
            return [data] if single or getattr(data, "ndim", 1) == 0 else data
        if isinstance(data, pd.Series | Mapping) and not any(np.ndim(data[k]) for k in data.keys()):  # noqa: SIM118
            row = pd.DataFrame([dict(data)], [getattr(data, "name", None)])
            return row.reset_index(drop=True) if row.index[0] is None else row
        flat = isinstance(data, list | tuple | np.ndarray) and len(data) and not np.ndim(data[0])
        return (
            [list(data)] if flat and len(family.columns or family.coords()["channel"]) > 1 else data
        )

    def _joined_labels(self, index: pd.Index) -> pd.Index:
        """The last few labels, with their calendar if they have one."""
        before = self._labels
        if not len(before) or before.dtype.kind != index.dtype.kind:
            return index[-10:]
        ahead = following(before, len(index)) if getattr(before, "freq", None) else None
        if isinstance(ahead, pd.DatetimeIndex):
            return pd.date_range(
                end=ahead[-1], periods=min(len(before) + len(index), 10), freq=ahead.freq
            )
        return before.append(index)[-10:]

    @quietly
    def _densities(self, model: Model, sample: DataSample) -> tuple[Array, dict[int, Array]]:
        """[T, S] log densities with known states applied, and the symbols to remember."""
        structure, sequences = structure_of(model), sample.sequences
        emissions, symbols = structure.emissions, {}
        assert emissions is not None
        encoded = emissions.encode(sequences)
        for part in emissions.parts:
            if order := part.family.memory:
                earlier = self._symbols.get(part.column, np.full(order, np.nan))
                codes = np.append(earlier, part.family.codes(sequences, part.column))
                size, symbols[part.column] = len(part.family.alphabet or ()), codes[-order:].copy()
                encoded[part.column] = words(codes, np.zeros(1, int), size, order)[order:]
        designs = structure.designs_of(emissions=True)
        matrices = {name: design.matrix(sample.covariates) for name, design in designs.items()}
        values = structure.emission_values(values_of(model), matrices)
        points = [part.points(x) for part, x in zip(emissions.parts, encoded, strict=True)]
        table = np.array(emissions.log_table(NUMPY, values, points).T, order="C")
        if sample.known is not None:
            known = sample.known[:, None]
            table[(known >= 0) & (known != np.arange(table.shape[1]))] = -np.inf
        return table, symbols

    @quietly
    def _tables(
        self, old: _Tables | None, rows: pd.DataFrame | None, points: int, at_least: int = 1
    ) -> _Tables:
        """Tables for these covariates and this many points; the old ones if they will do."""
        if old is not None and rows is None and (old.final or points <= old.longest):
            return old
        structure = structure_of(self.model)
        longest = old.longest if old and points <= old.longest else max(4 * points, 256)
        groups, matrices = covariate_rows(structure.designs_of(emissions=False), rows)
        values = structure.chain_values(values_of(self.model), matrices)
        limits = engine.Limits(longest, 1, _TABLE_TOLERANCE, old.ages if old else at_least)
        chain, grid = chain_tables(structure, values, limits)
        layout = chain_layout(structure, np.array([1]), [], groups)
        tails = [grid.tail_weights] + [np.full_like(grid.tail_weights, -np.inf)] * (not grid.exact)
        final = grid.mix is not None or not grid.tail_weights.size
        bounds = [hazards_of(chain, tail, layout) for tail in tails]
        return _Tables(bounds, groups, grid.ages, longest, final)

    @quietly
    def _filtered(self, log_emission: Array, rows: pd.DataFrame | None) -> tuple[_Filter, Array]:
        """The filter after these points, and their probabilities (NaN once impossible)."""
        before, new, at_least = self._filter, len(log_emission), 1
        whole, points = (log_emission, rows), self.n_points + new
        while True:
            densities, covariates = whole
            if before is not None and covariates is not None:
                covariates = pd.concat([before.recent, covariates], ignore_index=True)
            tables = self._tables(before.tables if before else None, covariates, points, at_least)
            at_least = tables.ages
            if before is None or tables.shape == before.tables.shape:
                done, windows = points - len(densities), len(tables.bounds[0].state)
                masses = before.masses if before else [np.empty((windows, 0))] * len(tables.bounds)
                masses = [_widened(mass, len(densities), tables.ages) for mass in masses]
                groups = _groups(tables, min(done, tables.ages + 1) + len(densities))
                table, steps = densities.T.copy(), np.arange(len(densities), dtype=np.int32)
                passes = [
                    advance(hazards, groups, 0, mass, table, steps, MARGIN)
                    for hazards, mass in zip(tables.bounds, masses, strict=True)
                ]
                if np.allclose(passes[0].shift, passes[-1].shift, 1e-14, _STEP_TOLERANCE):
                    break
                at_least = engine.GROWTH * tables.ages
            tables_of_past, rows_of_past = zip(*self._past, (log_emission, rows), strict=True)
            whole = (
                np.concatenate(tables_of_past),
                None if rows is None else pd.concat(rows_of_past),
            )
            before = None
        upper, masses = passes[0], [_trimmed(mass) for mass in masses]
        recent = None if covariates is None else covariates.iloc[-tables.ages - 1 :]
        loglik = (before.loglik if before else 0.0) + float(upper.shift.sum())
        filtered = np.exp(upper.predicted[-new:] + log_emission - upper.shift[-new:, None])
        return _Filter(tables, masses, recent, points, loglik), np.minimum(filtered, 1.0)


def _widened(mass: Array, steps: int, last_age: int) -> Array:
    """A copy with room for the ages that so many steps can reach."""
    wider = np.full((len(mass), min(mass.shape[1] + steps, last_age + 1)), -np.inf)
    wider[:, : mass.shape[1]] = mass
    return wider


def _trimmed(mass: Array) -> Array:
    return mass[:, : np.flatnonzero((mass > -np.inf).any(0)).max(initial=0) + 1].copy()


def _groups(tables: _Tables, steps: int) -> Array:
    """Those of the last steps; with covariates, of all that the tables were made for."""
    return np.zeros(steps, np.int64) if tables.groups is None else tables.groups.astype(np.int64)


def _ages(now: _Filter) -> Array:
    """[W, D + 1] the law of window and age."""
    groups = _groups(now.tables, min(now.points, now.tables.ages + 1))
    return law_of_ages(now.tables.bounds[0].tables, groups, now.masses[0], False)
