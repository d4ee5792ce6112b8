import numpy as np
import pytest
from scipy import special

import bayeshsmm as bh
from bayeshsmm import sojourn
from bayeshsmm.families import NUMPY


@pytest.mark.parametrize(
    "law",
    [
        *(
            sojourn.Gamma(mu, sigma)
            for mu in (0.3, 6, 130, 255, 3000.4)
            for sigma in (0.2, 3, 15, 40)
        ),
        *(sojourn.LogNormal(mu, sigma) for mu in (-1, 2, 5.5) for sigma in (0.003, 0.05, 0.9)),
        *(
            sojourn.DiscreteWeibull(q, beta)
            for q, beta in [(0.2, 0.3), (0.99, 0.8), (1 - 1e-12, 5), (0.5, 9)]
        ),
    ],
    ids=repr,
)
def test_a_mean_is_the_sum_over_its_law(law):
    lengths = np.arange(1.0, 300_000)
    with np.errstate(all="ignore"):
        expected = np.exp(law.log_density(NUMPY, lengths, **law.given)) @ lengths
    assert bh.SemiMarkovChain(2, sojourn=law).mean_sojourn()[0] == pytest.approx(expected, rel=1e-8)


def test_a_mean_needs_no_table_however_heavy_the_tail():
    found = bh.SemiMarkovChain(2, sojourn=sojourn.DiscreteWeibull(0.9, 0.05)).mean_sojourn()[0]
    assert found == pytest.approx(special.gamma(21) * (-np.log(0.9)) ** -20)
