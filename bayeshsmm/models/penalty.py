"""Coefficients that are independent and normal around 0, with standard deviations to estimate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.models.parameter import Parameter


@dataclass(frozen=True, eq=False)
class Penalty:
    """The two parameters have the same axes but for their last."""

    coefficients: Parameter
    sd: Parameter
    which: Array  #: each coefficient's place along the last axis of `sd`; -1 if it has no penalty
    #: For random effects, each one's factor and level.
    levels: tuple[tuple[str, Any], ...] = ()

    def sds(self, params: Params) -> Array:
        """That of each coefficient, with any leading axes; inf where there is no penalty."""
        return np.where(self.which < 0, np.inf, params[self.sd.name][..., self.which])


@quietly
def log_penalty(penalties: Mapping[str, Penalty], params: Params) -> tuple[float, Params]:
    """Minus half the sum of the squared coefficients over their variances, and its gradient."""
    total, score = 0.0, {}
    for name, penalty in penalties.items():
        sds = penalty.sds(params)
        score[name] = np.where(
            penalty.coefficients.distinct & (sds > 0), -params[name] / sds**2, 0.0
        )
        total += np.vdot(score[name], np.nan_to_num(params[name])) / 2
    return float(total), score


def with_new_individuals(
    penalties: Mapping[str, Penalty],
    params: Params,
    rng: np.random.Generator,
    unknown: bool = False,
) -> Params:
    """The values with every random effect drawn afresh, or only those that are `unknown` (NaN)."""
    found = dict(params)
    for name, penalty in penalties.items():
        if penalty.levels:
            effects = penalty.coefficients
            drawn = effects.spread(penalty.sds(params) * rng.standard_normal(effects.shape))
            found[name] = np.where(
                np.isnan(params[name]) if unknown else effects.free, drawn, params[name]
            )
    return found
