"""The theory of the chain: what follows from a model's values alone, and from counting."""

from bayeshsmm.models.theory.ages import AgeChain
from bayeshsmm.models.theory.classification import Classification
from bayeshsmm.models.theory.convolution import convolution_power, convolve
from bayeshsmm.models.theory.counts import count_stays, count_transitions, empirical_estimates


class Theory(AgeChain, Classification):
    """The quantities that all four models have. Each needs only the values it depends on."""


__all__ = [
    "Theory",
    "convolution_power",
    "convolve",
    "count_stays",
    "count_transitions",
    "empirical_estimates",
]
