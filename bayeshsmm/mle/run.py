"""The state of one attempt to maximise the likelihood, and the ways in which it can go wrong."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.families import NUMPY
from bayeshsmm.families.emission.compound import COMPONENT
from bayeshsmm.models.likelihood import Likelihood


@dataclass
class Run:
    params: Params
    #: The log-likelihood at the start and after each iteration.
    trace: list[float] = field(default_factory=list)
    converged: bool = False
    #: The positions of the states whose variance has collapsed.
    collapsed: tuple[int, ...] = ()
    #: Whether it is known to end with no state empty and no two alike.
    uses_all_states: bool = False

    @property
    def loglik(self) -> float:
        return self.trace[-1] if self.trace else -np.inf

    @property
    def iterations(self) -> int:
        return max(len(self.trace) - 1, 0)

    @property
    def usable(self) -> bool:
        return np.isfinite(self.loglik) and not self.collapsed

    @property
    def status(self) -> str:
        if not self.usable:
            return "collapsed" if self.collapsed else "impossible"
        return "converged" if self.converged else "stopped"


def columns_of(runs: list[Run]) -> dict[str, list[Any]]:
    return {k: [getattr(run, k) for run in runs] for k in ("loglik", "iterations", "status")}


def best_of(runs: list[Run]) -> Run:
    """The highest run that did not collapse; of those that tie, the first that converged."""
    candidates = [run for run in runs if run.usable] or runs
    highest = max(run.loglik for run in candidates)
    tied = [run for run in candidates if run.loglik >= highest - 1e-7]
    return next((run for run in tied if run.converged), tied[0])


def distinct_maxima(runs: list[Run]) -> list[Run]:
    """The highest usable run, and those that converged to clearly lower heights, in order."""
    found = sorted((run for run in runs if run.usable), key=lambda run: -run.loglik)
    maxima = found[:1]
    for run in found:
        maxima += [run] * (run.converged and run.loglik < maxima[-1].loglik - 0.1)
    return maxima


class CollapseCheck:
    """Finds states that sit on a single value, or a few, where the likelihood has no bound."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._resolutions: dict[int, Array] = {}

    def _resolution(self, number: int, family: Any) -> Array:
        """For each channel, about the smallest gap between distinct values."""
        if number not in self._resolutions:
            x = self._likelihood.binding.points[number].x
            x = x[:: len(x) // 4000 + 1]
            columns = family.features(x).T if family.vector else [x]
            gaps = [np.diff(np.unique(column)) for column in columns]
            self._resolutions[number] = np.array(
                [np.sort(gap)[len(gap) // 100] if len(gap) else 1e-4 for gap in gaps]
            )
        return self._resolutions[number]

    def _spiked(self, number: int, params: Params) -> Array:
        """Whether each state's density is far above what the gaps between values allow. A scale
        alone cannot tell, as it need not be in the data's units."""
        structure, binding = self._likelihood.structure, self._likelihood.binding
        part = structure.emission_parts[number]
        values = structure.expand(
            NUMPY, params, binding.matrices, [*part.names.values(), *part.inputs.values()]
        )
        table = part.family.log_density(NUMPY, binding.points[number].x, **part.by_state(values))
        highest = table.max(1)
        return ~(highest + np.log(self._resolution(number, part.family)) < 0)

    @quietly
    def __call__(self, params: Params, exposure: Params | None = None) -> tuple[int, ...]:
        structure, matrices = self._likelihood.structure, self._likelihood.binding.matrices
        if structure.emissions is None:
            return ()
        sparse = {name: matrix[:: len(matrix) // 500 + 1] for name, matrix in matrices.items()}
        values = structure.emission_values(params, sparse)
        collapsed = np.zeros(len(structure.states), bool)
        for number, part in enumerate(structure.emissions.parts):
            spread = part.family.spread(part.by_state(values))
            if spread is None:
                continue
            components = len(part.family.coords().get(COMPONENT) or [0])
            spread = spread.min(1).reshape(len(collapsed), components, -1)
            narrow = (spread < 0.01 * self._resolution(number, part.family)).any((1, 2))
            if narrow.any() and not part.family.vector:
                narrow &= self._spiked(number, params) | (spread == 0).any((1, 2))
            scale = part.family.named("scale")
            scales = [part.names[scale]] if scale else list(part.names.values())
            if exposure is not None:
                few = exposure[scales[0]].reshape(len(narrow), -1) < 2.5 + spread.shape[2]
                narrow |= (few & (spread < 0.02 * spread.max((0, 1))).any(2)).any(1)
            free = np.hstack([structure.natural[k].free.reshape(len(narrow), -1) for k in scales])
            collapsed |= narrow & free.any(1)
        return tuple(np.flatnonzero(collapsed).tolist())
