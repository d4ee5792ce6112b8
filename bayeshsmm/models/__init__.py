"""The four models, their parameters, and the theory of the chain."""

from bayeshsmm.models.hidden import HMM, HSMM
from bayeshsmm.models.model import Model
from bayeshsmm.models.observed import MarkovChain, SemiMarkovChain
from bayeshsmm.models.theory.convolution import convolution_power, convolve
from bayeshsmm.models.theory.counts import count_stays, count_transitions, empirical_estimates
