"""Forecasts of observations that depend on earlier ones: exact for one step, then by simulation."""

from typing import Any

import numpy as np

from bayeshsmm.basics import Array, Params, one_draw
from bayeshsmm.engine.hazards import Present
from bayeshsmm.models import lags
from bayeshsmm.models.binding import chain_layout, design_matrices
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.forecasting import mixtures
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.theory.arrays import checked_horizon

#: The series drawn for each sequence, over all sets of values; fewer if they would pass the points.
_SERIES, _FEWEST, _POINTS = 100_000, 2000, 10**7


class SimulatedAhead:
    def __init__(self, structure: Structure, future: Any, horizon: int, models: int) -> None:
        self._structure, self._future, self._horizon = structure, future, horizon
        checked_horizon(horizon, _FEWEST * len(future) // horizon)
        self._draws = -(-int(np.clip(_POINTS // len(future), _FEWEST, _SERIES)) // models)
        self._rng = np.random.default_rng(0)
        self._drawn: list[Array] = []  # [draws, sequences * H, C] for each set of values
        self._first: list[Params] = []

    def add(self, params: Params, presents: list[Present], last: Array) -> None:
        structure, horizon = self._structure, self._horizon
        table = self._future.iloc[::horizon].assign(**lags.after(structure, last))
        matrices = design_matrices(structure.designs_of(emissions=True), table)
        self._first.append(structure.emission_values(params, matrices))
        layout = chain_layout(structure, np.array([1]), [], None)
        ends = horizon * np.arange(1, len(last) + 1)
        paths = np.hstack([each.paths(layout, self._draws, self._rng) for each in presents])
        self._drawn.append(
            lags.fed_back(structure, one_draw(params), paths, ends, self._future, self._rng, last)
        )

    def summaries(
        self, part: EmissionPart, states: Array, tails: list[float]
    ) -> list[dict[str, Array]]:
        """As `mixtures.summaries`."""
        found = []
        for c, exact in enumerate(mixtures.summaries(part, self._first, states[:, :, :1], tails)):
            drawn = np.concatenate([each[..., part.column + c] for each in self._drawn])
            found.append(mixtures.summary_of_draws(part.family, drawn, tails))
            for name, value in exact.items():
                found[-1][name][:: self._horizon] = value
        return found

    def symbols(self, part: EmissionPart) -> Array:
        """[sequences, H, A] the probability of each symbol."""
        drawn = np.concatenate([each[..., part.column] for each in self._drawn])
        law = [(drawn == code).mean(0) for code in range(len(part.family.alphabet or ()))]
        return np.transpose(law).reshape(-1, self._horizon, len(law))
