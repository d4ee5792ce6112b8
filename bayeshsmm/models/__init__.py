"""The four models, their parameters, and the theory of the chain."""

from bayeshsmm.models.hidden import HMM, HSMM
from bayeshsmm.models.model import Model
from bayeshsmm.models.observed import MarkovChain, SemiMarkovChain
from bayeshsmm.models.theory import (
    convolution_power,
    convolve,
    count_stays,
    count_transitions,
    empirical_estimates,
)

__all__ = [
    "HMM",
    "HSMM",
    "MarkovChain",
    "Model",
    "SemiMarkovChain",
    "convolution_power",
    "convolve",
    "count_stays",
    "count_transitions",
    "empirical_estimates",
]
