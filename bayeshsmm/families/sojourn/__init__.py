"""Laws of the length K = 1, 2, ... of a stay.

Every family takes ``by``: one law for each ``"state"`` (the default), ``"transition"`` or
``"next_state"``, or ``"none"`` for a single law. The parametric ones take ``min_duration``, which
adds ``min_duration - 1`` steps to every stay.
"""

from bayeshsmm.families.sojourn.base import Sojourn
from bayeshsmm.families.sojourn.nonparametric import Nonparametric
from bayeshsmm.families.sojourn.parametric import (
    DiscreteWeibull,
    Gamma,
    Geometric,
    Logarithmic,
    LogNormal,
    NegativeBinomial,
    Poisson,
    Uniform,
)
from bayeshsmm.families.sojourn.smooth import Smooth

__all__ = [
    "DiscreteWeibull",
    "Gamma",
    "Geometric",
    "LogNormal",
    "Logarithmic",
    "NegativeBinomial",
    "Nonparametric",
    "Poisson",
    "Smooth",
    "Sojourn",
    "Uniform",
]
