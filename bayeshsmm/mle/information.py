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
_STEP = 2e-3
#: A direction with less information than this, against 1 if the states were seen, has none.
_FLAT = 1e-5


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
        return np.where(self.identified, np.sqrt((self.loadings**2).sum(1)), np.nan)


class Curvature:
    """A log-likelihood to second order around 0, and what that implies for quantities there.

    `values_at` gives, for points [N, size], all that is `described`: the `parameters`, and the
    quantities that follow from them.
    """

    @quietly
    def __init__(
        self,
        function: Function,
        size: int,
        values_at: Callable[[Array], Params],
        described: dict[str, Parameter],
        parameters: tuple[str, ...],
    ) -> None:
        self.described, self.parameters = described, parameters
        strengths, directions = information(function, size, _STEP)
        curved = strengths > _FLAT
        self._root = directions[:, curved] / np.sqrt(strengths[curved])
        self._flat = directions[:, ~curved]
        moves = _STEP * np.eye(size)
        self._values = values_at(np.vstack([np.zeros(size), *np.stack([moves, -moves], axis=1)]))

    def _linearised(self, changes: Array) -> Linearised:
        """From [coordinates, quantities] differences across each coordinate."""
        jacobian = changes.T / (2 * _STEP)
        unsupported = np.linalg.norm(jacobian @ self._flat, axis=1)
        return Linearised(
            jacobian @ self._root, unsupported <= 0.01 * np.linalg.norm(jacobian, axis=1)
        )

    @quietly
    def delta(self, function: Callable[[Params], Array]) -> Linearised:
        """The delta method for any function of the parameters; its result is flattened."""
        sets = zip(*(self._values[name] for name in self.parameters), strict=True)
        found = [np.ravel(function(dict(zip(self.parameters, each, strict=True)))) for each in sets]
        values = np.reshape(found[1:], (-1, 2, len(found[0])))
        return self._linearised(
            np.where(values[:, 0] == values[:, 1], 0.0, values[:, 0] - values[:, 1])
        )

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
            found[name] = self._linearised(wrapped(changes) if parameter.circular else changes)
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
        loadings = np.concatenate([self.scalars[name].loadings for name in names])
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
