"""The predictive check of spell lengths."""

import numpy as np
import pytest
import xarray as xr

import bayeshsmm as bh
from tests.report import fits


def test_counts_match_a_count_by_hand_and_the_exact_expectation():
    coin = bh.MarkovChain(["a", "b"], transition=np.full((2, 2), 0.5))
    check = bh.check_spells(coin, [list("aabaaa"), ["a", None, "a", "b"]], draws=600, random_seed=1)
    np.testing.assert_array_equal(check["observed"][:, :4], [[4, 2, 1, 0], [2, 0, 0, 0]])
    # A run of one symbol begins with probability 1/2 at the 3 fresh starts and 1/4 at the other 6.
    np.testing.assert_allclose(check["expected"].sel(length=1), 3, atol=0.15)


@pytest.mark.parametrize("of", ["observations", "states"])
def test_peaked_stays_are_told_from_geometric_ones(of):
    truth = bh.HSMM(
        sojourn=bh.sojourn.Poisson([8, 8]), emission=bh.emission.Bernoulli([0.01, 0.99])
    )
    markov = bh.HMM(emission=truth.emission, transition=[[0.9, 0.1], [0.1, 0.9]])

    def p_values(model, seed):
        fit = bh.fit_mle(model, truth.simulate(1000, random_seed=seed)[0])
        return bh.check_spells(fit, of=of, draws=20, random_seed=seed)["p_value"]

    # Over ten series, a mean of uniform values has a standard deviation of 0.09.
    assert (abs(sum(p_values(truth, seed) for seed in range(10)) / 10 - 0.5) < 0.3).all()
    assert (p_values(markov, 0).sel(statistic=["sd", "longest"]) > 0.95).all()


def test_a_posterior_is_checked_on_its_own_data_reproducibly():
    first, second = (bh.check_spells(fits.normal()[1], draws=5, random_seed=1) for _ in range(2))
    xr.testing.assert_identical(first, second)
    assert list(first["spell"]) == fits.AWKWARD
    with pytest.raises(ValueError, match="come in runs"):
        bh.check_spells(fits.normal()[0], of="observations")
    with pytest.raises(ValueError, match="holds no data"):
        bh.check_spells(fits.normal()[0].model)
