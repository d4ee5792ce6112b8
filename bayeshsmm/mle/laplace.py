"""The log-likelihood to second order, and from it the marginal likelihood of the penalties.

Scores add over sequences. So where each sequence belongs to one individual, a single difference
moves an effect of all individuals at once, and the Hessian is a block for each of them and a
border. The algebra is in units of each coefficient's sd, in which an sd of 0 is nothing special.
"""

from typing import NamedTuple

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.mle.coordinates import Coordinates
from bayeshsmm.mle.information import FLAT, STEP, check_count
from bayeshsmm.mle.objective import Objective
from bayeshsmm.models.integration import sequences_by_level
from bayeshsmm.models.likelihood import Likelihood


def individuals(likelihood: Likelihood) -> Params:
    """For random effects of the factor with most levels that no sequence changes, the number of
    each one's level; -1 for those of other factors."""
    penalties = {name: each for name, each in likelihood.structure.penalties.items() if each.levels}
    numbers: dict[str, dict[object, int]] = {}
    for factor, level in (pair for each in penalties.values() for pair in each.levels):
        numbers.setdefault(factor, {}).setdefault(level, len(numbers[factor]))
    used = {name: sequences_by_level(likelihood, name) for name in penalties}
    for factor in sorted(numbers, key=lambda factor: -len(numbers[factor])):
        found = {
            name: np.array([numbers[factor][x] if own == factor else -1 for own, x in each.levels])
            for name, each in penalties.items()
        }
        sequence, level = np.hstack(
            [[sequence, found[k][at]] for k, (sequence, at) in used.items()]
        )
        pairs = np.unique((sequence * len(numbers[factor]) + level)[level >= 0])
        if len(pairs) == len(np.unique(sequence[level >= 0])):
            return found
    return {}


class Solution(NamedTuple):
    """The penalised maximum of a `Quadratic` at some standard deviations."""

    #: The log marginal likelihood with all parameters integrated out, up to a constant.
    restricted: float
    units: Array  #: [size] each coordinate's sd; 1 if it has no penalty
    standard: Array  #: [size] the maximum, in those units
    variances: Array  #: [size] those of `standard`
    border: (
        Array  #: [m, m] the precision of the shared coordinates, with the own ones integrated out
    )
    own: Array  #: [N, q, q] the covariance of each individual's, given the shared ones
    regression: Array  #: [N, q, m] minus their slopes in the shared ones


class Quadratic:
    """Its `sds` are all those of the structure, along one axis."""

    @quietly
    def __init__(
        self, objective: Objective, params: Params, levels: Params, precise: bool = False
    ) -> None:
        """`levels` are the `individuals`. Entries on a boundary are held there."""
        self.structure = objective.structure
        self.params = params
        value = objective.unpenalised(params)
        self.coordinates = coordinates = Coordinates(
            objective.likelihood, params, value.exposure, False
        )
        self.loglik, size = value.loglik, coordinates.size
        self._arrange(levels)
        self.slopes = coordinates.gradient(np.zeros(size), params, value.score)

        def row(moved: Array) -> Array:
            def slopes(step: float) -> Array:
                at = coordinates.params(steps := np.bincount(moved, minlength=size) * step)
                score = objective.unpenalised(at).score
                return coordinates.gradient(steps, at, score) if score else self.slopes

            change = (slopes(-STEP) - slopes(STEP)) / 2 if precise else self.slopes - slopes(STEP)
            return np.nan_to_num(change / STEP, posinf=0.0, neginf=0.0)

        rows = np.reshape([row(np.array([k])) for k in self.shared], (-1, size))
        blocks = np.reshape(
            [row(each)[self.own] for each in self.own.T], (self.own.shape[1], *self.own.shape)
        )
        self._border = (rows[:, self.shared] + rows[:, self.shared].T) / 2
        self._cross = rows.T[self.own]
        # Far from their maximum, single effects can show negative information. That would reward
        # an sd at which the approximation fails.
        self._blocks, shrunk = _not_negative(blocks.swapaxes(0, 1)), self.group[self.shared] >= 0
        self._border[np.ix_(shrunk, shrunk)] = _not_negative(self._border[np.ix_(shrunk, shrunk)])
        self._pull, self._ridge = self.slopes + self.times(self.position), FLAT / 10
        while self.solved(self.sds) is None:
            self._ridge *= 10

    def _arrange(self, levels: Params) -> None:
        coordinates, first, sds, free = self.coordinates, 0, [], []
        #: Each coordinate's place among the `sds` or -1, and the value that its penalty is on.
        self.group, self.position = np.full(coordinates.size, -1), np.zeros(coordinates.size)
        level = np.full(coordinates.size, -1)
        for name, penalty in self.structure.penalties.items():
            (where, mask), sd = coordinates.located(name), penalty.sd
            place = (
                first + sd.spread(np.arange(sd.active.size).reshape(sd.shape))[..., penalty.which]
            )
            self.group[where] = np.where(penalty.which < 0, -1, place)[mask].ravel()
            self.position[where] = self.params[name][mask].ravel() / coordinates.scale[where]
            level[where] = np.broadcast_to(levels.get(name, -1), place.shape)[mask].ravel()
            sds.append(np.nan_to_num(self.params[sd.name]).ravel())
            free.append(first + np.flatnonzero(sd.distinct))
            first += sd.active.size
        self.position[self.group < 0] = 0.0
        #: The standard deviations now, and which of them are estimated.
        self.sds, self.free = np.concatenate(sds), np.concatenate(free)
        counts = np.bincount(level[level >= 0])
        level[:] = level if len(counts) and not np.ptp(counts) else -1
        #: The coordinates [N, q] of each individual's effects, and all the others.
        self.own = np.argsort(level, kind="stable")[(level < 0).sum() :].reshape(
            max(level.max() + 1, 1), -1
        )
        self.shared = np.flatnonzero((level < 0) & ~coordinates.on_boundary)
        check_count(len(self.shared))

    def times(self, vector: Array) -> Array:
        """The information times a vector."""
        found, own, shared = np.zeros(len(vector)), vector[self.own], vector[self.shared]
        found[self.shared] = self._border @ shared + np.tensordot(own, self._cross)
        found[self.own] = self._cross @ shared + np.einsum("nij,nj->ni", self._blocks, own)
        return found

    @property
    def diagonal(self) -> Array:
        found = np.zeros(self.coordinates.size)
        found[self.shared] = self._border.diagonal()
        found[self.own] = np.diagonal(self._blocks, axis1=1, axis2=2)
        return found

    def solved(self, sds: Array) -> Solution | None:
        """None if there is no maximum."""
        from scipy.linalg import cho_solve

        units = np.where(self.group < 0, 1.0, sds[self.group] / self.coordinates.scale)
        of_own, of_shared, pull = units[self.own], units[self.shared], units * self._pull
        blocks = self._blocks * of_own[:, None] * of_own[..., None] + np.eye(self.own.shape[1])
        cross, own = self._cross * of_own[..., None] * of_shared, np.linalg.inv(blocks)
        regression = own @ cross
        border = self._border * np.outer(of_shared, of_shared) - np.tensordot(
            cross, regression, ([0, 1], [0, 1])
        )
        border += np.diag(np.where(self.group[self.shared] < 0, self._ridge, 1.0))
        try:
            root = np.linalg.cholesky(border)
        except np.linalg.LinAlgError:
            return None
        covariance, standard, variances = (
            cho_solve((root, True), np.eye(len(root))),
            *np.zeros((2, len(units))),
        )
        standard[self.shared] = covariance @ (
            pull[self.shared] - np.tensordot(pull[self.own], regression)
        )
        standard[self.own] = (
            np.einsum("nij,nj->ni", own, pull[self.own]) - regression @ standard[self.shared]
        )
        variances[self.shared] = covariance.diagonal()
        variances[self.own] = np.diagonal(own, axis1=1, axis2=2) + (
            regression @ covariance * regression
        ).sum(-1)
        volume = np.linalg.slogdet(blocks)[1].sum() + 2 * np.log(root.diagonal()).sum()
        return Solution(
            (pull @ standard - volume) / 2, units, standard, variances, border, own, regression
        )

    def by_sd(self, values: Array) -> Array:
        """Sums of a value for each coordinate, over those under each sd."""
        return np.bincount(self.group + 1, values, len(self.sds) + 1)[1:]

    def restricted(self, sds: Array) -> tuple[float, Array]:
        """That marginal likelihood, and its gradient in the logs. That is 0 where the update of
        Fellner and Schall stands still."""
        if (found := self.solved(sds)) is None:
            return -np.inf, 0 * sds
        return found.restricted, self.by_sd(found.standard**2 + found.variances - 1)

    def marginal(self, solution: Solution) -> float:
        """The log-likelihood with the penalised coefficients integrated out, and no others."""
        shrunk, units = self.group[self.shared] >= 0, solution.units
        volume = (
            np.linalg.slogdet(solution.border[np.ix_(shrunk, shrunk)])[1]
            - np.linalg.slogdet(solution.own)[1].sum()
        )
        return float(
            self.loglik
            - (np.sum((self.position / np.where(units > 0, units, 1.0)) ** 2) + volume) / 2
        )

    def with_sds(self, params: Params, sds: Array) -> Params:
        """The values at other standard deviations, with no effect where one is 0."""
        found, first = dict(params), 0
        for name, penalty in self.structure.penalties.items():
            sd = penalty.sd
            found[sd.name] = sd.blanked(
                sd.spread(sds[first : (first := first + sd.active.size)].reshape(sd.shape))
            )
            found[name] = np.where(
                (penalty.sds(found) == 0) & penalty.coefficients.free, 0.0, found[name]
            )
        return found


def _not_negative(matrices: Array) -> Array:
    sizes, vectors = np.linalg.eigh((matrices + matrices.swapaxes(-1, -2)) / 2)
    return vectors * sizes.clip(0)[..., None, :] @ vectors.swapaxes(-1, -2)
