"""Laws of an observation given the state. A parameter's first axis is the state."""

from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.emission.continuous import Gamma, Normal, StudentT, VonMises
from bayeshsmm.families.emission.counts import Bernoulli, NegativeBinomial, Poisson
from bayeshsmm.families.emission.symbols import Categorical, Markov
from bayeshsmm.families.emission.vectors import Independent, MvNormal

__all__ = [
    "Bernoulli",
    "Categorical",
    "Emission",
    "Gamma",
    "Independent",
    "Markov",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "VonMises",
]
