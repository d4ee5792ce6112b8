"""A law of stays whose hazard is a penalised spline."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayeshsmm.basics import Array, Params, whole_number
from bayeshsmm.data.splines import cardinal_basis, reparametrised
from bayeshsmm.families.constraints import Positive, Real
from bayeshsmm.families.family import moments, sum_to
from bayeshsmm.families.namespace import Namespace
from bayeshsmm.families.sojourn.base import Sojourn, one_over_typical
from bayeshsmm.families.sojourn.parametric import NegativeBinomial

_KNOTS = 24


class Smooth(Sojourn):
    r"""A law of any shape, with no cap: the logit of its hazard is a spline in log age.

    .. math:: \operatorname{logit} P(K = k \mid K \ge k) = \text{level} + f(\log k)

    The spline is shrunk towards a flat hazard, which is the geometric law. The hazard is constant
    beyond the last knot. A fit finds all the values.

    Parameters
    ----------
    level : array, optional
        The spline's mean over the knots.
    shape : array, optional
        Its other coefficients.
    sd : array, optional
        Their prior size: one for the slope and one for the curvature.
    knots : array, optional
        By default up to the 99th percentile of the stays in a pilot fit.
    by : {"state", "transition", "next_state", "none"}
        What has a law of its own.
    min_duration : int
        The shortest stay: `min_duration` - 1 steps are added to K.

    See Also
    --------
    Nonparametric, NegativeBinomial

    Notes
    -----
    Support: whole numbers from 1 on. Mean: the sum of P(K > k) over k from 0.

    Default prior: `level` is normal, `shape` normal given `sd`, and `sd` half-normal. See
    :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> wet = bh.datasets.load("seattle_weather")["precipitation"] > 0
    >>> fit = bh.fit_mle(bh.SemiMarkovChain(sojourn=bh.sojourn.Smooth()), wet)
    >>> fit.model.sojourn_hazard(3).sel(state=False).round(2).to_numpy()
    array([0.39, 0.29, 0.25])
    """

    parameters = {
        "level": Real(prior=one_over_typical),
        "shape": Real(("basis",)),
        "sd": Positive(("penalty",), zero=True),
    }
    options = {"knots": None, **Sojourn.options}

    def checked_options(self) -> dict[str, Any]:
        knots = self.knots and tuple(sorted({whole_number("A knot", k, 1) for k in self.knots}))
        if knots is not None and len(knots) < 3:
            raise ValueError(
                "Smooth needs three or more knots. Leave them out to have them placed."
            )
        return super().checked_options() | {"knots": knots}

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {
            "basis": self.knots and tuple(range(len(self.knots) - 1)),
            "penalty": ("slope", "curvature"),
        }

    @property
    def penalties(self) -> Mapping[str, tuple[str, Array]]:
        return (
            {"shape": ("sd", np.minimum(np.arange(len(self.knots) - 1), 1))} if self.knots else {}
        )

    def pilot(self) -> Sojourn:
        return NegativeBinomial(by=self.by, min_duration=self.min_duration)

    def measured(self, runs: pd.DataFrame, states: int) -> Sojourn:
        if self.knots:
            return self
        last = max([4, *(runs.groupby("state")["length"].quantile(0.99) - self.delay)])
        return self.replace(
            knots=np.geomspace(1, np.ceil(last), _KNOTS).round().astype(int).tolist()
        )

    def regular_from(self, params: Params) -> int:
        return self.knots[-1] + self.delay

    def _logits(self, level: Array, shape: Array) -> Array:
        """[..., ages] up to the last knot."""
        return level[..., None] + shape @ _hazard_basis(self.knots).T

    def log_density(
        self, xp: Namespace, k: Array, level: Array, shape: Array, sd: Any = None
    ) -> Array:
        logits, last = self._logits(level, shape), self.knots[-1]
        going_on = xp.log_expit(-logits)
        listed = logits + going_on.cumsum(-1)
        return (
            xp.pick(listed, xp.minimum(k, last) - 1) + xp.maximum(k - last, 0) * going_on[..., -1]
        )

    def mean(self, level: Array, shape: Array, sd: Any = None) -> Array:
        logits = self._logits(level, shape)
        lasting = np.exp(special.log_expit(-logits[..., :-1]).cumsum(-1))
        return 1 + lasting[..., :-1].sum(-1) + lasting[..., -1] / special.expit(logits[..., -1])

    def estimate(self, x: Array, weights: Array) -> Params:
        level = -np.log(np.maximum(moments(x, weights)[1] - 1, 0.01))
        return {
            "level": level,
            "shape": np.zeros((len(level), len(self.knots) - 1)),
            "sd": np.ones((len(level), 2)),
        }

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        last, early = self.knots[-1], x < self.knots[-1]
        ended = np.zeros((*weights.shape[:-1], last))
        ended[..., x[early].astype(np.intp) - 1] = weights[..., early]
        ended[..., -1] = weights @ ~early
        at_risk = ended[..., ::-1].cumsum(-1)[..., ::-1]
        at_risk[..., -1] += weights @ np.maximum(x - last, 0)
        hazard = special.expit(self._logits(params["level"], params["shape"]))
        pull = ended[..., None, :] - at_risk[..., None, :] * hazard
        found = {"level": pull.sum(-1), "shape": pull @ _hazard_basis(self.knots)}
        return {k: sum_to(v, params[k].shape) for k, v in found.items()} | {"sd": 0 * params["sd"]}


@lru_cache(maxsize=16)
def _hazard_basis(knots: tuple[int, ...]) -> Array:
    """[ages, basis] the slope in log age, and then the bends."""
    logs = tuple(np.log(knots))
    transform = reparametrised(np.eye(len(knots)), logs, cyclic=False, centred=True)[0]
    return (
        cardinal_basis(np.log(np.arange(1, knots[-1] + 1)).clip(logs[0]), logs, False) @ transform
    )
