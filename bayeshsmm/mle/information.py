"""The observed information in free coordinates, and the delta method."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayeshsmm.families import Covariance, Simplex
from bayeshsmm.families.constraints import Angle, wrapped
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle.chart import Chart
from bayeshsmm.mle.objective import Objective
from bayeshsmm.models.derived import reported, with_derived
from bayeshsmm.models.likelihood import Likelihood, quietly
from bayeshsmm.models.parameter import Parameter, Params

MOST_PARAMETERS = 5000
_STEP = 2e-3
#: A direction with less information than this, against 1 if the states were seen, has none.
_FLAT = 1e-5


class Linearised(NamedTuple):
    """Quantities as functions of independent standard normal errors."""

    loadings: Array  #: [quantities, errors]
    identified: Array

    @property
    def se(self) -> Array:
        return np.where(self.identified, np.sqrt((self.loadings**2).sum(1)), np.nan)


class Curvature:
    """The likelihood to second order around `params`. Entries on a boundary are held there."""

    def __init__(self, likelihood: Likelihood, params: Params) -> None:
        structure = self.structure = likelihood.structure
        count = structure.n_free
        if count > MOST_PARAMETERS:
            raise ValueError(
                f"Standard errors for {count:,} parameters would need {count**2 * 64 / 2**30:,.1f} "
                f"GiB; the limit is {MOST_PARAMETERS:,} parameters. Use a smaller model."
            )
        objective, self.params = Objective(likelihood.copy()), params
        self.exposure = objective(params).exposure
        chart = Chart(likelihood, params, self.exposure)
        inside = np.flatnonzero(~chart.on_boundary)
        self._neighbours, slopes = [], []
        for k in inside:
            for step in (_STEP, -_STEP):
                coordinates = np.where(np.arange(chart.size) == k, step, 0.0)
                moved = chart.params(coordinates)
                self._neighbours.append(moved)
                slopes.append(chart.gradient(coordinates, moved, objective(moved).score)[inside])
        hessian = np.reshape(slopes, (len(inside), 2, len(inside)))
        hessian = np.nan_to_num(hessian[:, 0] - hessian[:, 1]) / (2 * _STEP)
        information, directions = np.linalg.eigh(-(hessian + hessian.T) / 2)
        curved = information > _FLAT
        self._root = directions[:, curved] / np.sqrt(information[curved])
        self._flat = directions[:, ~curved]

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
        size = np.size(function(self.params))
        values = np.reshape([function(params) for params in self._neighbours], (-1, 2, size))
        return self._linearised(
            np.where(values[:, 0] == values[:, 1], 0.0, values[:, 0] - values[:, 1])
        )

    @cached_property
    def described(self) -> dict[str, Parameter]:
        return reported(self.structure, self.params)

    @cached_property
    @quietly
    def scalars(self) -> dict[str, Linearised]:
        """The free entries of each parameter and derived quantity."""
        points = [self.params, *self._neighbours]
        values = with_derived(
            self.structure, {k: np.array([p[k] for p in points]) for k in self.params}
        )
        found = {}
        for name, parameter in self.described.items():
            entries = values[name][1:, parameter.free]
            changes = entries[0::2] - entries[1::2]
            # What is left of an entry on a boundary is rounding.
            changes[
                np.abs(changes)
                < 1e-13 * np.maximum(np.abs(entries[0::2]), parameter.constraint.bounds[1] == 1)
            ] = 0.0
            found[name] = self._linearised(
                wrapped(changes) if isinstance(parameter.constraint, Angle) else changes
            )
        return found

    def covariance(self, names: tuple[str, ...]) -> pd.DataFrame:
        """The joint covariance of the named quantities' free entries; NaN where not identified."""
        for name in names:
            if name not in self.described:
                raise ValueError(
                    f"There is no quantity {name!r}. Choose from {', '.join(self.described)}."
                )
        labels = [label for name in names for label in entry_labels(self.described[name])]
        loadings = np.concatenate([self.scalars[name].loadings for name in names])
        loadings[~np.concatenate([self.scalars[name].identified for name in names])] = np.nan
        return pd.DataFrame(loadings @ loadings.T, labels, labels)

    def information(self) -> pd.DataFrame:
        """The information in the parameters themselves, less one entry of each row that sums to 1
        and those with no standard error."""
        kept = []
        for name, parameter in self.structure.parameters.items():
            usable = np.zeros(parameter.shape, bool)
            usable[parameter.free] = self.scalars[name].se > 0
            if isinstance(parameter.constraint, Simplex):
                usable &= usable.cumsum(-1) < usable.sum(-1, keepdims=True)
            usable = np.tril(usable) if isinstance(parameter.constraint, Covariance) else usable
            kept += [parameter.label(index) for index in map(tuple, np.argwhere(usable))]
        covariance = self.covariance(tuple(self.structure.parameters)).loc[kept, kept]
        return pd.DataFrame(np.linalg.inv(covariance), kept, kept)


def entry_labels(parameter: Parameter) -> list[str]:
    return [parameter.label(index) for index in map(tuple, np.argwhere(parameter.free))]


@quietly
def wald_interval(
    estimate: Array, se: Array, prob: float, low: Array, high: Array
) -> tuple[Array, Array]:
    """An interval that stays between `low` and `high`: symmetric on the log or logit scale."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.95, but is {prob!r}.")
    limits, above, below = [], estimate - low, high - estimate
    for z in special.ndtri([(1 - prob) / 2, (1 + prob) / 2]):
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
