"""A sampler's step for parameters that are whole numbers, which have no gradient."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.blocking import RaveledVars
from pymc.step_methods.arraystep import ArrayStep

#: One sweep leaves a long tail slow to mix, and costs less than a step of NUTS.
_SWEEPS = 3


class WholeSlice(ArrayStep):
    """Slice sampling (Neal 2003) of each entry in turn, in a window of several times `width`.

    Unlike a random walk it needs no tuning, though the posterior often has a wall on one side.
    """

    name = "whole_slice"

    def __init__(self, vars: list[Any], *, model: pm.Model, width: int, **options: Any) -> None:
        self.width = width
        super().__init__(vars, [model.compile_logp()], **options)

    def astep(self, apoint: RaveledVars, *args: Any) -> tuple[RaveledVars, list[Any]]:
        (logp,), values = args, np.array(apoint.data)
        point = RaveledVars(values, apoint.point_map_info)
        height = logp(point)
        for k in [*range(len(values))] * _SWEEPS:
            current, width = values[k], self.width * 4 ** self.rng.integers(1, 3)
            level, low = height - self.rng.exponential(), current - self.rng.integers(width)
            low, high = max(low, 1), low + width - 1
            while True:
                values[k] = self.rng.integers(low, high + 1)
                if (height := logp(point)) >= level or values[k] == current:
                    break
                low, high = (values[k] + 1, high) if values[k] < current else (low, values[k] - 1)
        return point, [{}]
