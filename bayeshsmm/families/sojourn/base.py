"""What all laws of stays share."""

from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params, whole_number
from bayeshsmm.families.beliefs import Belief, Scales
from bayeshsmm.families.family import Family
from bayeshsmm.families.namespace import Namespace

#: The axes that each value of `by` gives to a parameter.
AXES = {
    "state": ("state",),
    "transition": ("state", "next_state"),
    "next_state": ("next_state",),
    "none": (),
}


def one_over_typical(stay: Scales) -> Belief:
    return Belief(-stay.centre, stay.spread)


class Sojourn(Family):
    """The base of sojourn families.

    A subclass declares its `parameters` and writes `log_density(xp, k, ...)`, which is log P(K = k)
    for k from 1 on. An unbounded law must have one mode and a finite mean.

    Parameters
    ----------
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    Nonparametric, bayeshsmm.families.Positive

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> class OneOrTwo(bh.families.Sojourn):
    ...     parameters = {"p": bh.families.Probability()}
    ...     def log_density(self, xp, k, p):
    ...         return xp.where(k > 2, -float("inf"), xp.log(xp.where(k < 2, p, 1 - p)))
    >>> bh.SemiMarkovChain(2, sojourn=OneOrTwo(0.25)).mean_sojourn().round(3).to_numpy()
    array([1.75, 1.75])
    """

    component = "sojourn"
    options = {"by": "state", "min_duration": 1}

    def checked_options(self) -> dict[str, Any]:
        if self.by not in tuple(AXES):
            raise ValueError(f"by must be one of {', '.join(map(repr, AXES))}, not {self.by!r}.")
        if "min_duration" not in self.options:
            return {}
        return {"min_duration": whole_number("min_duration", self.min_duration, 1)}

    @property
    def delay(self) -> int:
        """The steps added to every stay."""
        return self._settings.get("min_duration", 1) - 1

    @property
    def memoryless(self) -> bool:
        """Whether the law is geometric, and so has an exact tail from the first step on."""
        return False

    @property
    def tabulated(self) -> bool:
        """Whether the law has a probability for each length."""
        return "duration" in self.coords()

    def measured(self, runs: pd.DataFrame, states: int) -> "Sojourn":
        """The family with whatever observed runs (`state`, `length`, `ended`) must decide."""
        return self

    def pilot(self) -> "Sojourn":
        """A plainer law, whose fit gives this one a start and the runs it is `measured` by."""
        return self

    def open_ended(self, states: Array) -> "Sojourn":
        """The law for forecasts, in windows of these states."""
        return self

    def longest(self, params: Params) -> Array | None:
        """The end of the support, before any delay; None if there is none."""
        return None

    def uncapped(self, share: float, reach: float) -> "Sojourn":
        """If the law has a cap, one with a `share` of its stays past it, by `reach` times it."""
        return self

    def regular_from(self, params: Params) -> int:
        """The length from which an unbounded law has one mode at most."""
        return 1

    def mean(self, *args: Any, **params: Any) -> Array | None:
        """The mean before any delay, or None to have it summed."""
        return None

    def log_pmf(self, xp: Namespace, lengths: Array, params: Params) -> Array:
        """`log_density` with the minimum duration applied."""
        if not self.delay:
            return self.log_density(xp, lengths, **params)
        density = self.log_density(xp, xp.maximum(lengths - self.delay, 1.0), **params)
        return xp.where(lengths > self.delay, density, -np.inf)
