"""The observed information in free coordinates, and the delta method."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayeshsmm.basics import Array, Numbers, Params, equal_tails, quietly
from bayeshsmm.families import Covariance, Simplex
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.mle.calculus import Function, information
from bayeshsmm.models.parameter import Parameter

MOST_PARAMETERS = 5000
STEP = 2e-3
#: A direction with less information than this, against 1 if the states were seen, has none.
FLAT = 1e-5


def check_count(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise ValueError(
            f"Standard errors for {parameters:,} parameters would need "
            f"{parameters**2 * 64 / 2**30:,.1f} GiB; the limit is {MOST_PARAMETERS:,} parameters. "
            "Use a smaller model."
        )


class Linearised(NamedTuple):
    """Quantities as functions of independent standard normal errors."""

    loadings: Array  #: [quantities, errors]
    identified: Array

    @property
    def se(self) -> Array:
        return np.where(
            self.identified, np.hypot.reduce(self.loadings, axis=1, initial=0.0), np.nan
        )


class Errors(NamedTuple):
    """Independent errors of an estimate, as moves of its coordinates."""

    directions: Array  #: [errors, size], each of length 1 or 0
    sizes: Array  #: their standard deviations; NaN where the likelihood is flat
    #: Further errors that move one individual each: [N, q] its coordinates, and [N, q, q] the
    #: matrix whose columns are the moves.
    own: Array = np.empty((0, 0), np.intp)
    own_moves: Array = np.empty((0, 0, 0))

    @classmethod
    def of(cls, function: Function, size: int) -> "Errors":
        """From a log-likelihood around its maximum at 0."""
        strengths, directions = information(function, size, STEP)
        return cls(directions.T, np.where(strengths > FLAT, np.abs(strengths), np.nan) ** -0.5)

    @property
    def information(self) -> Array:
        return self.directions.T * np.nan_to_num(self.sizes**-2.0) @ self.directions


class Curvature:
    """What the `errors` of an estimate at 0 imply for quantities there.

    `values_at` gives, for points [N, size], all that is `described`: the `parameters`, and the
    quantities that follow from them.
    """

    @quietly
    def __init__(
        self,
        errors: Errors,
        values_at: Callable[[Array], Params],
        described: dict[str, Parameter],
        parameters: tuple[str, ...],
    ) -> None:
        self.errors = errors
        self.described = described
        self.parameters = parameters
        self._values_at = values_at
        # An individual's effect feels only its own errors, so all can move at once.
        moves = STEP * np.vstack([errors.directions, self._moves_of(np.arange(len(errors.own)))])
        self._sizes = np.append(errors.sizes, np.ones(errors.own.shape[1]))
        self._values = values_at(
            np.vstack([np.zeros(moves.shape[1]), *np.stack([moves, -moves], axis=1)])
        )

    def _moves_of(self, individuals: Array) -> Array:
        """[q, size] those of these individuals' errors, taken together."""
        errors = self.errors
        moves = np.zeros((errors.own.shape[1], errors.directions.shape[1]))
        moves[:, errors.own[individuals]] = errors.own_moves[individuals].transpose(2, 0, 1)
        return moves

    def _linearised(self, changes: Array, sizes: Array) -> Linearised:
        """From [errors, quantities] differences across each error."""
        jacobian, flat = changes.T / (2 * STEP), np.isnan(sizes)
        unsupported, whole = (
            np.hypot.reduce(x, axis=1, initial=0.0) for x in (jacobian[:, flat], jacobian)
        )
        return Linearised(jacobian[:, ~flat] * sizes[~flat], unsupported <= 0.01 * whole)

    @quietly
    def delta(self, function: Callable[[Params], Array]) -> Linearised:
        """The delta method for any function of the parameters; its result is flattened."""

        def across(values: Params) -> Array:
            """From the values at pairs of points."""
            sets = zip(*(values[name] for name in self.parameters), strict=True)
            found = np.array(
                [np.ravel(function(dict(zip(self.parameters, x, strict=True)))) for x in sets]
            )
            return np.where(found[0::2] == found[1::2], 0.0, found[0::2] - found[1::2])

        def along(moves: Array) -> Array:
            return across(
                self._values_at(STEP * np.stack([moves, -moves], 1).reshape(2 * len(moves), -1))
            )

        count = len(self.errors.sizes)
        rows = np.r_[0, 0 : 2 * count + 1]
        changes = [across({k: v[rows] for k, v in self._values.items()})[1:]]
        # Most functions depend on few individuals or none, which halving finds.
        waiting, rng = (
            [np.arange(len(self.errors.own))] * bool(self.errors.own.size),
            np.random.default_rng(0),
        )
        while waiting:
            moves = self._moves_of(individuals := waiting.pop())
            if len(individuals) == 1:
                changes.append(along(moves))
            elif along((moves * rng.random(moves.shape)).sum(0)[None]).any():
                waiting += np.array_split(individuals, 2)
        found = np.vstack(changes)
        return self._linearised(found, np.append(self.errors.sizes, np.ones(len(found) - count)))

    @cached_property
    @quietly
    def scalars(self) -> dict[str, Linearised]:
        """The free entries of each parameter and derived quantity."""
        found = {}
        for name, parameter in self.described.items():
            entries = self._values[name][1:, parameter.free] * 1.0
            changes = entries[0::2] - entries[1::2]
            # What is left of an entry on a boundary is rounding.
            changes[
                np.abs(changes)
                < 1e-13 * np.maximum(np.abs(entries[0::2]), parameter.constraint.bounds[1] == 1)
            ] = 0.0
            found[name] = self._linearised(
                wrapped(changes) if parameter.circular else changes, self._sizes
            )
        return found

    def covariance(self, names: tuple[str, ...]) -> pd.DataFrame:
        """The joint covariance of the named quantities' free entries; NaN where not identified."""
        names = names or self.parameters
        for name in names:
            if name not in self.described:
                raise ValueError(
                    f"There is no quantity {name!r}. Choose from {', '.join(self.described)}."
                )
        labels = [label for name in names for label in self.described[name].free_labels]
        check_count(len(labels) * bool(self.errors.own.size))
        loadings = np.concatenate([self.scalars[name].loadings for name in names])
        if self.errors.own.size and set(names) <= set(self.parameters):
            free = {name: self.described[name].free for name in names}
            loadings = self.delta(lambda p: np.hstack([p[k][v] for k, v in free.items()])).loadings
        loadings[~np.concatenate([self.scalars[name].identified for name in names])] = np.nan
        return pd.DataFrame(loadings @ loadings.T, labels, labels)

    def information(self) -> pd.DataFrame:
        """The information in the parameters themselves, less one entry of each row that sums to 1
        and those with no standard error."""
        kept = []
        for name in self.parameters:
            parameter = self.described[name]
            usable = np.zeros(parameter.shape, bool)
            usable[parameter.free] = self.scalars[name].se > 0
            if isinstance(parameter.constraint, Simplex):
                usable &= usable.cumsum(-1) < usable.sum(-1, keepdims=True)
            usable = np.tril(usable) if isinstance(parameter.constraint, Covariance) else usable
            kept += [parameter.label(index) for index in map(tuple, np.argwhere(usable))]
        covariance = self.covariance(()).loc[kept, kept]
        return pd.DataFrame(np.linalg.inv(covariance), kept, kept)


@quietly
def wald_interval(
    estimate: Array, se: Array, prob: float, low: Numbers, high: Numbers
) -> tuple[Array, Array]:
    """An interval that stays between `low` and `high`: symmetric on the log or logit scale."""
    limits, above, below = [], estimate - low, high - estimate
    for z in special.ndtri(equal_tails(prob)):
        logit = np.log(above / below) + z * se * (1 / above + 1 / below)
        # Next to a bound the logit's error has no limit, and would stretch to the other bound.
        reach = 2 * abs(z) * se
        limit = np.select(
            [se == 0, np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)],
            [
                estimate,
                np.clip(
                    low + (high - low) * special.expit(logit), estimate - reach, estimate + reach
                ),
                low + above * np.exp(z * se / above),
                high - below * np.exp(-z * se / below),
            ],
            estimate + z * se,
        )
        limits.append(limit)
    return limits[0], limits[1]
