"""What a fit with random effects or smooths knows: errors that allow for the estimated penalties,
effective degrees of freedom, and the marginal likelihood."""

from functools import cached_property

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.mle.calculus import information
from bayeshsmm.mle.estimates import Entries, ModelEstimates
from bayeshsmm.mle.information import FLAT, Curvature, Errors
from bayeshsmm.mle.laplace import Quadratic, Solution, individuals
from bayeshsmm.mle.objective import Objective
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.derived import with_derived
from bayeshsmm.models.model import Model, structure_of

#: Near 0 the log of an sd has hardly any curvature, and a normal approximation no meaning.
_WIDEST = 1.5


def estimates_of(
    model: Model, sample: DataSample, collapsed: tuple[int, ...] = ()
) -> ModelEstimates:
    kind = PenalisedEstimates if structure_of(model).penalties else ModelEstimates
    return kind(model, sample, collapsed)


class PenalisedEstimates(ModelEstimates):
    quadratic, surface = True, None

    @property
    def unlisted(self) -> set[str]:  # type: ignore[override]
        return set(self.structure.penalties)

    @cached_property
    def _quadratic(self) -> Quadratic:
        objective = Objective(self._likelihood.copy())
        return Quadratic(objective, self.params, individuals(self._likelihood), precise=True)

    @cached_property
    def _solution(self) -> Solution:
        found = self._quadratic.solved(self._quadratic.sds)
        assert found is not None
        return found

    @cached_property
    @quietly
    def _errors_of_sds(self) -> tuple[Array, Array]:
        """[errors, ...] independent moves of the logs of the sds, and of the maximum with them."""
        quadratic = self._quadratic
        free = quadratic.free[quadratic.sds[quadratic.free] > 0]

        def moved(logs: Array) -> Array:
            return np.bincount(free, logs, len(quadratic.sds))

        def slopes(logs: Array) -> tuple[float, Array]:
            value, gradient = quadratic.restricted(quadratic.sds * np.exp(moved(logs)))
            return value, gradient[free]

        def maximum(logs: Array) -> Array:
            found = quadratic.solved(quadratic.sds * np.exp(logs)) or self._solution
            return found.units * found.standard

        strengths, directions = information(slopes, len(free), 1e-3)
        logs = np.reshape(
            [moved(x) for x in (directions / np.sqrt(strengths.clip(_WIDEST**-2))).T],
            (-1, len(quadratic.sds)),
        )
        moves = [(maximum(1e-3 * each) - maximum(-1e-3 * each)) / 2e-3 for each in logs]
        return logs, np.reshape(moves, (-1, quadratic.coordinates.size))

    @cached_property
    def marginal_loglik(self) -> float:
        return self._quadratic.marginal(self._solution)

    @cached_property
    def _shrinkage(self) -> Array:
        """What each coordinate lacks of a whole degree of freedom."""
        return self._solution.variances * (self._quadratic.group >= 0)

    @cached_property
    def edf(self) -> float:
        fixed = self.n_free - sum(
            self.structure.parameters[name].n_free for name in self.structure.sds
        )
        return float(fixed + self.edf_by_term.sum())

    @cached_property
    def edf_by_term(self) -> pd.Series:
        quadratic, sds = self._quadratic, [each.sd for each in self.structure.penalties.values()]
        labels = [sd.label(index) for sd in sds for index in np.ndindex(sd.shape)]
        return pd.Series(quadratic.by_sd(1 - self._shrinkage), labels, name="edf").iloc[
            np.setdiff1d(quadratic.group, -1)
        ]

    @cached_property
    def corrected_edf(self) -> float:
        """With what the errors of the sds add (Wood, Pya and Säfken 2016), but no more than if
        there were no penalties."""
        added = sum(move @ self._quadratic.times(move) for move in self._errors_of_sds[1])
        return float(self.edf + np.clip(added, 0, self._shrinkage.sum()))

    @cached_property
    @quietly
    def curvature(self) -> Curvature:  # type: ignore[override]
        """The coordinates are followed by the logs of the sds."""
        quadratic = self._quadratic
        solution = self._solution
        size = self._quadratic.coordinates.size
        strengths, vectors = np.linalg.eigh(solution.border)
        moves = np.zeros((len(vectors), size))
        moves[:, quadratic.shared] = vectors.T
        moves[:, quadratic.own] = -np.moveaxis(solution.regression @ vectors, -1, 0)
        logs, following = self._errors_of_sds
        moves = np.block(
            [[moves * solution.units, np.zeros((len(moves), logs.shape[1]))], [following, logs]]
        )
        lengths = np.linalg.norm(moves, axis=1)
        sizes = np.append(np.where(strengths > FLAT, strengths, np.nan) ** -0.5, np.ones(len(logs)))
        own = np.linalg.cholesky(solution.own) * solution.units[quadratic.own][..., None]
        errors = Errors(
            moves / np.maximum(lengths, 1e-300)[:, None], sizes * lengths, quadratic.own, own
        )

        def values_at(points: Array) -> Params:
            sets = [
                quadratic.with_sds(
                    quadratic.coordinates.params(point[:size]), quadratic.sds * np.exp(point[size:])
                )
                for point in points
            ]
            return with_derived(
                self.structure, {k: np.array([p[k] for p in sets]) for k in sets[0]}
            )

        return Curvature(errors, values_at, self.described, tuple(self.params))

    def entries(self, name: str, se: Array) -> Entries:
        found = super().entries(name, se)
        for penalty in self.structure.penalties.values():
            if name == penalty.sd.name:
                straight = "a straight line" if (penalty.which < 0).any() else "flat"
                meaning = (
                    "no variation among levels" if penalty.levels else f"the smooth is {straight}"
                )
                meaning = meaning if penalty.sd.base else "the hazard has none of this"
                found.notes[found.value == 0] = f"on the boundary: {meaning}"
        return found
