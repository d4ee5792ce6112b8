"""Maximum likelihood: starts, EM, direct maximisation, information, bootstrap and selection."""

from bayeshsmm.mle.asymptotic import asymptotic_covariance, fisher_information
from bayeshsmm.mle.fit import fit_mle
from bayeshsmm.mle.result import MLEFit
from bayeshsmm.mle.selection import likelihood_ratio_test, select
from bayeshsmm.mle.verdict import FitWarning
