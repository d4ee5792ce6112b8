"""A free probability for each length of stay."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayeshsmm.basics import Array, Params, quietly, whole_number
from bayeshsmm.families.constraints import Probability, Simplex
from bayeshsmm.families.family import check_entries, sum_to
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.families.sojourn.base import Sojourn
from bayeshsmm.families.wrapper import Wrapper


class Nonparametric(Sojourn):
    r"""Any law up to a longest stay.

    .. math:: P(K = k) = \text{pmf}_{k - 1}

    Parameters
    ----------
    pmf : array, optional
        The probabilities, along the last axis. A zero that is given stays zero.
    max_duration : int, optional
        The longest stay. For an observed chain, by default the longest in the data.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    tail : array, optional
        Set by a fit that took `max_duration` from the data, which cannot show it to be a limit. By
        it, forecasts let a stay go on.

    See Also
    --------
    Smooth

    Notes
    -----
    Support: 1 to `max_duration`. Mean: the sum of k P(K = k).

    Default prior: the logits of the hazards are normal with sd 1.25 around a level, which is
    Normal(-2, 1.5). See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(2, sojourn=bh.sojourn.Nonparametric([0.2, 0.5, 0.3]))
    >>> model.sojourn_pmf(4).sel(state=0).round(3).to_numpy()
    array([0.2, 0.5, 0.3, 0. ])
    """

    parameters = {"pmf": Simplex(("duration",))}
    options = {"max_duration": None, "by": "state", "tail": None}
    exact_estimate = True

    def checked_options(self) -> dict[str, Any]:
        super().checked_options()
        size = self.max_duration
        if isinstance(self.pmf, np.ndarray):
            if self.pmf.ndim == 0:
                raise ValueError("pmf needs a value for each length. Did you mean max_duration=?")
            lengths: Any = self.last_axis("pmf")
            size = size or (len(lengths) if isinstance(lengths, range) else max(lengths))
        if size is not None:
            check_entries("pmf", size := whole_number("max_duration", size, 1))
        return {"max_duration": size, "tail": self.tail and tuple(map(tuple, self.tail))}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {"duration": self.max_duration and tuple(range(1, self.max_duration + 1))}

    def longest(self, params: Params) -> Array:
        return self.max_duration or params["pmf"].shape[-1]

    def measured(self, runs: pd.DataFrame, states: int) -> Sojourn:
        """`tail` has, for each state, the longest run, the share of its mass that belongs to stays
        which may go on (those not seen to end, and one more), and the overall hazard."""
        if self.max_duration is not None:
            return self
        tail = []
        for state in range(states):
            own = runs if self.by in ("none", "next_state") else runs[runs["state"] == state]
            longest = int(own["length"].max()) if len(own) else 1
            ended = own["ended"][own["length"] == longest]
            hazard = (own["ended"].sum() + 1) / (own["length"].sum() + 2)
            tail.append((longest, float(1 - ended.sum() / (len(ended) + 1)), float(hazard)))
        return self.replace(max_duration=max(each[0] for each in tail), tail=tail)

    def open_ended(self, states: Array) -> Sojourn:
        if not self.tail:
            return self
        longest, share, hazard = np.array(self.tail)[states].T[..., None]
        return WithTail(self, cut=longest, share=share, start=longest, hazard=hazard)

    def uncapped(self, share: float, reach: float) -> Sojourn:
        hazard = 1 / (1 + reach * self.max_duration)
        return WithTail(self, share=share, start=self.max_duration + 1, hazard=hazard)

    def log_density(self, xp: Namespace, k: Array, pmf: Array) -> Array:
        size = pmf.shape[-1]
        return xp.where(k <= size, xp.log(xp.pick(pmf, xp.minimum(k, size) - 1)), -np.inf)

    def mean(self, pmf: Array) -> Array:
        return pmf @ np.arange(1.0, pmf.shape[-1] + 1)

    def estimate(self, x: Array, weights: Array) -> Params:
        return {"pmf": weights[:, : self.max_duration]}

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        return {"pmf": sum_to(weights[..., None, : self.max_duration], params["pmf"].shape)}


class WithTail(Wrapper, Sojourn):
    """A `Nonparametric` law that gives a share of its mass from the length `cut` on to a geometric
    tail, which begins at `start`. Each option is a number, or one for each window as [W, 1]."""

    options = {"cut": 1, "share": 0.0, "start": 1, "hazard": 1.0}

    def log_density(self, xp: Namespace, k: Array, pmf: Array) -> Array:
        lengths = np.arange(1, pmf.shape[-1] + 1)
        moved = self.share * (pmf[..., 0, :] * (lengths >= self.cut)).sum(-1, keepdims=True)
        body = self.family.log_density(xp, k, pmf) + np.log1p(-self.share * (k >= self.cut))
        tail = np.log(moved * self.hazard) + special.xlog1py(k - self.start, -self.hazard)
        return np.logaddexp(body, np.where(k >= self.start, tail, -np.inf))

    def regular_from(self, params: Params) -> int:
        return params["pmf"].shape[-1] + 1


class ByHazard(Sojourn):
    """The probability of `ending` at each age. The last holds for all later ages."""

    parameters = {"ending": Probability(("age",))}
    options = {"by": "state"}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {"age": tuple(range(1, self.ending.shape[-1] + 1))}

    def regular_from(self, params: Params) -> int:
        return params["ending"].shape[-1]

    @quietly
    def log_density(self, xp: Namespace, k: Array, ending: Array) -> Array:
        last, going_on = ending.shape[-1], xp.log1p(-ending)
        before = xp.concatenate([0 * ending[..., :1], going_on[..., :-1].cumsum(-1)], axis=-1)
        listed = xp.pick(before + xp.log(ending), xp.minimum(k, last) - 1)
        return listed + xp.where(k > last, (k - last) * going_on[..., -1], 0.0)

    def mean(self, ending: Array) -> Array:
        lasting = np.cumprod(1 - ending[..., :-1], -1)
        return 1 + lasting[..., :-1].sum(-1) + lasting[..., -1] / ending[..., -1]
