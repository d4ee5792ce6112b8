"""Laws of stays and of observations, and the parts from which a new one is made."""

from bayeshsmm.families import emission, sojourn
from bayeshsmm.families.constraints import (
    Angle,
    Constraint,
    Count,
    Covariance,
    Positive,
    Probability,
    Real,
    Simplex,
)
from bayeshsmm.families.emission import Emission
from bayeshsmm.families.family import Family
from bayeshsmm.families.namespace import NUMPY
from bayeshsmm.families.sojourn import Sojourn
from bayeshsmm.families.wrapper import Wrapper
