"""Filtering that continues as observations arrive."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, quietly, xr
from bayeshsmm.data.clocks import following
from bayeshsmm.data.symbols import label_index
from bayeshsmm.data.time_index import check_continues
from bayeshsmm.engine.hazards import Hazards, Present, Steps, ages_of, hazards_of, resumed
from bayeshsmm.engine.results import Forward
from bayeshsmm.engine.shifted import UNREACHED
from bayeshsmm.families import NUMPY
from bayeshsmm.families.emission.symbols import words
from bayeshsmm.models import lags
from bayeshsmm.models.binding import (
    DataSample,
    chain_layout,
    counted,
    covariate_rows,
    design_matrices,
    longest_stay,
)
from bayeshsmm.models.forecasting.forecast import Request
from bayeshsmm.models.model import Model, read_data, structure_of, values_of
from bayeshsmm.models.tables import chain_tables

_TABLE_TOLERANCE, _STEP_TOLERANCE = 1e-14, 1e-11


class _Tables(NamedTuple):
    #: The chain, and if its tail is only an upper bound, the chain with none: a lower bound.
    bounds: list[Hazards]
    layout: (
        engine.Layout
    )  #: with the groups of the rows of covariates that the tables were made for
    shift: Array
    ages: int
    longest: int  #: the longest stay for which they hold
    final: bool  #: whether they hold for any stay, so that the past is never needed again
    exact: bool  #: whether they hold up to the `longest`, however many stays reach their tail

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
        self._last: Array | None = None  # [memory, C] the observations on which later ones depend
        self._labels: pd.Index = pd.RangeIndex(0)

    def __repr__(self) -> str:
        return f"<Tracker after {self.n_points:,} points, log-likelihood {self.loglik:.6g}>"

    @property
    def n_points(self) -> int:
        """The number of time steps so far."""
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

        Parameters
        ----------
        data
            One observation or several. NaN lets a step pass.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        Tracker.forecast

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.track([0.1]).update([1.4, 2.8]).round(2)
        state     0     1
        1      0.73  0.27
        2      0.02  0.98
        """
        if known_states is not None and np.ndim(known_states) == 0:
            one = isinstance(known_states, Set) or known_states in self.model.states
            known_states = [known_states] if one else known_states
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
        log_emission, last = self._densities(model, sample)
        rows = sample.covariates if structure_of(model).designs_of(emissions=False) else None
        after, filtered = self._filtered(model, log_emission, rows)
        possible = np.isfinite(filtered).all(1)
        if not possible.all():
            raise ValueError(
                "The data become impossible under this model at "
                f"{sequences.locate(int(np.argmin(possible)))} of this update: no path of states "
                "gives them any probability. Pass NaN in place of a faulty observation."
            )
        self.model, self._filter, self._last, self._labels = model, after, last, labels
        if not after.tables.final:
            self._past.append((log_emission, rows))
        return pd.DataFrame(filtered, index, label_index(structure_of(model).states, "state"))

    def forecast(
        self, horizon: int, *, prob: float = 0.95, future_covariates: Any = None
    ) -> "xr.Dataset":
        """The model's `forecast` from the data so far.

        Parameters
        ----------
        horizon : int
            The number of steps ahead.
        prob : float
            The probability of the interval of each observation.
        future_covariates : DataFrame, optional
            A row for each step ahead, for a model with formulas.

        See Also
        --------
        Tracker.update

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.track([0.1, 1.4, 2.8]).forecast(2)["observation_mean"].round(3).to_numpy()
        array([2.345, 1.589])
        """
        now, structure = self._started(), structure_of(self.model)
        request = Request(structure, horizon, prob, future_covariates, None, [self._labels])
        rows = None if now.recent is None else pd.concat([now.recent, request.future], join="inner")
        # No stay that is alive reaches a bounding tail, so the ages carry over to longer tables.
        least = now.tables.ages + horizon * structure.shifted
        tables = _tables_for(self.model, now.tables, rows, now.points + horizon, least)
        request.check_work(tables.ages)
        ages = np.pad(_ages(now), [(0, 0), (0, tables.ages - now.tables.ages)])
        steps = _steps(tables, min(now.points, now.tables.ages + 1) + horizon)
        present = Present(tables.bounds[0], steps, ages, horizon)
        request.add(values_of(self.model), [present], np.asarray(self._last)[None])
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
    def _densities(self, model: Model, sample: DataSample) -> tuple[Array, Array]:
        """[T, S] log densities with known states applied, and the observations to remember."""
        structure, emissions = structure_of(model), structure_of(model).emissions
        assert emissions is not None
        codes, memory = emissions.codes(sample.sequences), structure.memory
        before = np.full((memory, codes.shape[1]), np.nan) if self._last is None else self._last
        sample, codes = lags.with_lags(structure, sample, before), np.vstack([before, codes])
        encoded = emissions.encode(sample.sequences)
        for part in emissions.parts:
            if order := part.family.memory:
                size, column = len(part.family.alphabet or ()), codes[:, part.column]
                encoded[part.column] = words(column, np.zeros(1, int), size, order)[memory:]
        matrices = design_matrices(structure.designs_of(emissions=True), sample.covariates)
        values = structure.emission_values(values_of(model), matrices)
        pairs = zip(emissions.parts, counted(structure, sample, encoded), strict=True)
        table = emissions.log_table(NUMPY, values, [part.points(x) for part, x in pairs])
        if (allowed := sample.log_allowed(len(table))) is not None:
            table = table + allowed
        return np.array(table.T, order="C"), codes[len(codes) - memory :].copy()

    @quietly
    def _filtered(
        self, model: Model, log_emission: Array, rows: pd.DataFrame | None
    ) -> tuple[_Filter, Array]:
        """The filter after these points, and their probabilities (NaN once impossible)."""
        before, new, at_least = self._filter, len(log_emission), 1
        whole, points = (log_emission, rows), self.n_points + new
        while True:
            densities, covariates = whole
            if before is not None and covariates is not None:
                covariates = pd.concat([before.recent, covariates], ignore_index=True)
            tables = _tables_for(
                model, before.tables if before else None, covariates, points, at_least
            )
            at_least = tables.ages
            if before is None or tables.shape == before.tables.shape:
                masses = before.masses if before else [np.empty((0, 0))] * len(tables.bounds)
                steps = _steps(
                    tables, min(points - len(densities), tables.ages + 1) + len(densities)
                )
                passes = [
                    resumed(hazards, tables.layout, steps, mass, densities.T.copy())
                    for hazards, mass in zip(tables.bounds, masses, strict=True)
                ]
                if _long_enough(tables, passes[0][0], passes[-1][0]):
                    break
                at_least = engine.GROWTH * tables.ages
            tables_of_past, rows_of_past = zip(*self._past, (log_emission, rows), strict=True)
            whole = (
                np.concatenate(tables_of_past),
                None if rows is None else pd.concat(rows_of_past),
            )
            before = None
        upper, masses = passes[0][0], [mass for _, mass in passes]
        recent = None if covariates is None else covariates.iloc[-tables.ages - 1 :]
        loglik = (before.loglik if before else 0.0) + float(upper.shift.sum())
        filtered = np.exp(upper.predicted[-new:] + log_emission - upper.shift[-new:, None])
        return _Filter(tables, masses, recent, points, loglik), np.minimum(filtered, 1.0)


@quietly
def _tables_for(
    model: Model, old: _Tables | None, rows: pd.DataFrame | None, points: int, at_least: int = 1
) -> _Tables:
    """Tables for these covariates and this many points; the old ones if they will do."""
    if old is not None and rows is None and (old.final or points <= old.longest):
        return old
    structure = structure_of(model)
    longest = old.longest if old and points <= old.longest else max(4 * points, 256)
    longest = longest_stay(structure, longest)
    groups, matrices = covariate_rows(structure.designs_of(emissions=False), rows)
    values = structure.chain_values(values_of(model), matrices)
    limits = engine.Limits(longest, 1, _TABLE_TOLERANCE, max(old.ages if old else 1, at_least))
    chain, grid = chain_tables(structure, values, limits)
    layout = chain_layout(structure, np.array([1]), [], groups)
    tails = [grid.tail_weights, np.full_like(grid.tail_weights, -np.inf)]
    tails = tails[: 1 if grid.exact or structure.shifted else 2]
    final = grid.mix is not None or not grid.tail_weights.size
    bounds = [hazards_of(chain, tail, layout) for tail in tails]
    return _Tables(bounds, layout, chain.shift, grid.ages, longest, final, grid.exact)


def _long_enough(tables: _Tables, upper: Forward, lower: Forward) -> bool:
    if tables.shift.size and not tables.exact:
        can_end = tables.bounds[0].tables.laws.endless[0] == 0
        return bool(upper.tail[:, can_end].max() < np.log(UNREACHED))
    return np.allclose(upper.shift, lower.shift, 1e-14, _STEP_TOLERANCE)


def _steps(tables: _Tables, count: int) -> Steps:
    """The last steps; with covariates, all that the tables were made for."""
    groups = tables.layout.group
    return Steps(groups if len(groups) > 1 else np.zeros(count, np.int32), tables.shift)


def _ages(now: _Filter) -> Array:
    """[W, D + 1] the law of window and age."""
    steps = _steps(now.tables, min(now.points, now.tables.ages + 1))
    return ages_of(now.tables.bounds[0], steps, now.masses[0])
