"""The start of the chain that a fit takes when `initial` is left out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.zoo import simulated

pytestmark = pytest.mark.filterwarnings("error::bayeshsmm.FitWarning")

STATES, MOVES = ["well", "ill", "dead"], [[0.85, 0.1, 0.05], [0, 0.7, 0.3], [0, 0, 1]]
COHORT = bh.MarkovChain(STATES, transition=MOVES, initial=[1, 0, 0]).simulate([6] * 200, 1)
CHAIN = bh.SemiMarkovChain(sojourn=sojourn.Poisson([19, 9]))
LEVELS = emission.Normal([0, 3], 1)


def windows(entered):
    """Stretches of 30 steps from one long path, beginning where `entered` says that they may."""
    path = CHAIN.simulate(100_000, random_seed=0)
    places = np.flatnonzero(entered(path[1:-40], path[:-41])) + 1
    return [path[t : t + 30] for t in np.random.default_rng(0).choice(places, 300)]


def test_a_cohort_has_its_counted_moves():
    fit, counts = bh.fit_mle(bh.MarkovChain(STATES), COHORT), bh.count_transitions(COHORT, STATES)
    assert_allclose(fit.model.transition, counts / counts.sum("next_state"), atol=1e-6)
    assert_allclose(fit.model.initial, [1, 0, 0], atol=1e-6)
    assert 'took initial="free"' in fit.notes[0] and fit.n_parameters == 8
    assert (
        fit.bootstrap(5, random_seed=0)["transition"].sel(state="dead", next_state="dead").min()
        == 1
    )


def test_a_hidden_cohort_is_not_forced_back_to_its_start():
    truth = bh.HMM(transition=MOVES, initial=[1, 0, 0], emission=emission.Normal([0, 3, 6], 1))
    fit = bh.fit_mle(
        bh.HMM(3, emission=emission.Normal()), simulated(truth, [8] * 200), random_seed=0
    )
    assert_allclose(fit.model.transition, MOVES, atol=0.07)


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize(
    ("entered", "start"),
    [
        (lambda now, before: now >= 0, "initial='stationary'"),
        (lambda now, before: now == 0, "first='under_way'"),
        (lambda now, before: now < before, "first='complete'"),
    ],
)
def test_windows_keep_their_mean_stays_however_they_are_entered(entered, start, hidden):
    data, model = windows(entered), bh.SemiMarkovChain(sojourn=sojourn.Poisson())
    if hidden:
        data = list(3 * np.array(data) + np.random.default_rng(1).normal(size=(300, 30)))
        model = bh.HSMM(2, sojourn=sojourn.Poisson(), emission=emission.Normal())
    fit = bh.fit_mle(model, data, random_seed=0)
    assert start in repr(fit.model) and fit.model.loglik(data) == pytest.approx(fit.loglik)
    assert_allclose(fit.estimates.mean_sojourn, [20, 10], rtol=0.06)


def test_a_stationary_start_that_is_asked_for_is_kept():
    with pytest.warns(bh.FitWarning, match="contradict the stationary start"):
        fit = bh.fit_mle(bh.MarkovChain(STATES, initial="stationary"), COHORT)
    assert fit.converged and fit.model.initial == "stationary"
    bh.fit_mle(CHAIN.replace(initial="stationary"), windows(lambda now, before: now >= 0))


def test_zeros_rule_out_a_stationary_start():
    model = bh.MarkovChain(STATES, transition=MOVES)
    with pytest.raises(ValueError, match="needs a value for initial"):
        model.loglik(COHORT)
    fit = bh.fit_mle(model, COHORT)
    assert "rules out" in fit.notes[0] and fit.model.initial[0] == pytest.approx(1)


def test_a_model_with_values_scores_as_stationary():
    path = CHAIN.simulate(50, random_seed=0)
    assert CHAIN.loglik(path) == CHAIN.replace(initial="stationary").loglik(path)


def test_under_way_from_the_limit_law_is_the_stationary_start():
    model = bh.HSMM(sojourn=sojourn.NegativeBinomial([4, 9], 3), emission=LEVELS)
    same = model.replace(initial=model.limit_distribution(), first="under_way")
    y = simulated(model, [30, 2])
    assert same.loglik(y) == pytest.approx(model.loglik(y), abs=1e-10)
    assert same.to_hmm().loglik(y) == pytest.approx(model.loglik(y), abs=1e-8)


def test_the_theory_follows_a_first_stay_that_is_under_way():
    moves = [[0, 0.7, 0.3], [1, 0, 0], [0, 0, 0]]
    model = bh.SemiMarkovChain(
        sojourn=sojourn.Poisson([6, 3, 1]),
        transition=moves,
        initial=[0.6, 0.3, 0.1],
        first="under_way",
    )
    paths = np.array(model.simulate([15] * 40_000, random_seed=0))
    assert_allclose(
        model.state_distribution(14), (paths[..., None] == np.arange(3)).mean(0), atol=0.01
    )
    assert_allclose(
        model.reliability(0, 14), np.minimum.accumulate(paths == 0, axis=1).mean(0), atol=0.01
    )
