import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import matrix_power
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import sojourn
from tests.cases import load, model_of

JUMPS = [[0, 0.7, 0.3], [0.4, 0, 0.6], [0.9, 0.1, 0]]
STEPS = np.array([[0.7, 0.2, 0.1], [0.3, 0.6, 0.1], [0.25, 0.25, 0.5]])


def tabled(seed=0, **more):
    pmf = np.random.default_rng(seed).dirichlet(np.ones(4), (3, 3))
    law = sojourn.Nonparametric(pmf, by="transition")
    return bh.SemiMarkovChain(list("abc"), sojourn=law, transition=JUMPS, **more)


def left_to_right():
    line = [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    return bh.SemiMarkovChain(
        sojourn=sojourn.Poisson([2, 3, 1]), transition=line, initial=[1, 0, 0]
    )


def all_paths(model, length):
    paths = np.array(list(itertools.product(model.states, repeat=length)))
    return paths, np.exp(model.loglik(list(paths), per_sequence=True).to_numpy())


@pytest.mark.parametrize(
    "model",
    [
        tabled(),
        tabled(initial=[0.2, 0.5, 0.3]),
        bh.SemiMarkovChain(sojourn=sojourn.LogNormal([1, 0.5, 0], 1.2), transition=JUMPS),
        left_to_right(),
        bh.MarkovChain(transition=STEPS),
        model_of(load("markov_chain_orders_1_2")),
        model_of(load("markov_chain_orders_1_2")).replace(initial="stationary"),
    ],
)
def test_curves_are_sums_over_paths(model):
    paths, weight = all_paths(model, 6)
    up = model.states[:2]
    working = np.isin(paths, up)
    reliability = weight @ working.cumprod(1)
    laws = np.einsum("p,pts->ts", weight, paths[..., None] == np.array(model.states))
    assert_allclose(model.state_distribution(5), laws, atol=1e-10)
    assert_allclose(model.availability(up, 5), weight @ working, atol=1e-10)
    assert_allclose(model.reliability(up, 5), reliability, atol=1e-10)
    assert_allclose(model.maintainability(up, 5), weight @ (working.cumsum(1) > 0), atol=1e-10)
    assert_allclose((1 - model.failure_rate(up, 5)).cumprod(), reliability, atol=1e-10)
    assert_allclose(model.reliability(up, 0), reliability[:1], atol=1e-10)


def test_laws_of_a_stay():
    model = bh.SemiMarkovChain(sojourn=sojourn.Poisson([2, 3, 9]), transition=JUMPS)
    law, k = stats.poisson([[2], [3], [9]], loc=1), np.arange(1, 61)
    assert_allclose(model.sojourn_pmf(60), law.pmf(k))
    assert_allclose(model.sojourn_cdf(60), law.cdf(k))
    assert_allclose(model.sojourn_survival(60), law.sf(k))
    assert_allclose(model.sojourn_hazard(60), law.pmf(k) / law.sf(k - 1))
    assert_allclose(model.conditional_sojourn_cdf(60)[0, 1], law.cdf(k)[0])
    assert_allclose(model.cumulative_kernel(60)[..., -1], JUMPS)
    assert model.kernel(3).dims == ("state", "next_state", "duration")
    assert model.kernel(3).duration.to_numpy().tolist() == [1, 2, 3]


def test_only_the_values_needed_must_be_set():
    model = bh.HSMM(sojourn=sojourn.Poisson([2, 3, 9]), emission=bh.emission.Normal())
    assert_allclose(model.mean_sojourn(), [3, 4, 10])
    assert model.sojourn_hazard(4).shape == (3, 4)
    with pytest.raises(ValueError, match=r"needs a value for transition\."):
        model.kernel(4)
    model = bh.HSMM(sojourn=sojourn.Poisson(), emission=bh.emission.Normal(), transition=JUMPS)
    assert_allclose(model.embedded_stationary().data @ JUMPS, model.embedded_stationary())
    model = tabled(initial="free")
    assert model.reliability("a", 3, start="a")[0] == 1
    assert_allclose(model.limit_distribution(), tabled().limit_distribution())


def test_absorbing_states():
    model = left_to_right()
    assert_array_equal(model.mean_sojourn(), [3, 4, np.inf])
    assert_allclose(model.mttf([0, 1]), [7, 4, np.nan])
    assert_array_equal(model.mttr([0, 1]), [np.nan, np.nan, np.inf])
    assert_array_equal(model.limit_distribution(), [0, 0, 1])
    assert_array_equal(model.mean_recurrence(), [np.inf] * 3)
    assert_allclose(model.mean_first_passage()[0], [np.inf, 3, 7])
    assert_allclose(model.transition_function(300).sum("next_state"), 1)
    assert_allclose(model.reliability([0, 1], 60), stats.poisson(5, loc=2).sf(np.arange(61)))
    assert_array_equal(model.sojourn_survival(3)[2], 1)
    with pytest.raises(ValueError, match="absorbing"):
        model.availability(0, 5, start="stationary")


def test_a_chain_with_two_ends():
    steps = [[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]]
    ruin = bh.MarkovChain(list("wxyz"), transition=steps, initial=[0, 1, 0, 0])
    assert ruin.communicating_classes() == [["w"], ["x", "y"], ["z"]]
    assert not ruin.is_irreducible()
    assert not ruin.is_ergodic()
    assert_array_equal(ruin.recurrent(), [True, False, False, True])
    assert_array_equal(ruin.period(), [1, 2, 2, 1])
    assert_array_equal(ruin.accessibility().sum("next_state"), [1, 4, 4, 1])
    assert_allclose(ruin.return_probability(), [1, 0.25, 0.25, 1])
    assert_allclose(ruin.limit_distribution(), [2 / 3, 0, 0, 1 / 3])
    assert_allclose(ruin.to_semi_markov().limit_distribution("y"), [1 / 3, 0, 0, 2 / 3])
    assert_allclose(ruin.mttf(["x", "y"]), [np.nan, 2, 2, np.nan])
    assert_array_equal(ruin.mttf(["x", "y", "z"]), [np.nan, np.inf, np.inf, np.inf])


def test_the_period_of_a_semi_markov_chain_follows_its_stays():
    model = bh.SemiMarkovChain(sojourn=sojourn.Nonparametric([[0.5, 0, 0, 0.5], [0, 1, 0, 0]]))
    assert_array_equal(model.period(), [3, 3])
    assert_array_equal(model.period(embedded=True), [2, 2])
    assert not model.is_ergodic()
    assert bh.SemiMarkovChain(sojourn=sojourn.Poisson([900, 1], min_duration=5)).is_ergodic()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 2))
def test_classification_agrees_with_matrix_powers(seed, order):
    rng, rows = np.random.default_rng(seed), 3**order
    table = (rng.random((rows, 3)) < 0.2) + np.eye(3)[rng.integers(3, size=rows)]
    table /= table.sum(1, keepdims=True)
    model = bh.MarkovChain(3, order=order, transition=table, initial=np.ones(rows) / rows)
    matrix = np.zeros((rows, rows))
    for i in range(rows):
        matrix[i, i * 3 % rows : i * 3 % rows + 3] = table[i]
    powers = np.array([matrix_power(matrix, n) for n in range(40)])
    reached = powers.any(0)
    assert_array_equal(model.accessibility(), reached)
    assert_array_equal(model.recurrent(), (reached <= reached.T).all(1))
    periods = [np.gcd.reduce(np.flatnonzero(powers[:, i, i])) for i in range(rows)]
    assert_array_equal(model.period(), periods)
    assert_allclose(model.transition_function(39), powers.reshape(40, rows, -1, 3).sum(2))
    limit = matrix_power((matrix + np.eye(rows)) / 2, 2**14).mean(0)
    assert_allclose(model.limit_distribution(), limit.reshape(-1, 3).sum(0), atol=1e-9)


def test_a_markov_chain_and_its_semi_markov_form_agree():
    markov = bh.MarkovChain(transition=STEPS)
    semi = markov.to_semi_markov()
    for name, *arguments in [
        ("kernel", 9),
        ("transition_function", 9),
        ("reliability", [0, 2], 200),
        ("mttf", [0, 2]),
        ("mean_first_passage",),
        ("limit_distribution",),
        ("age_transition", 5),
        ("age_stationary", 5),
        ("loglik", [0, 0, 1, 2, 2, 0]),
    ]:
        assert_allclose(getattr(markov, name)(*arguments), getattr(semi, name)(*arguments))


def test_passage_times_solve_their_equations():
    model = tabled()
    for embedded, cost in [(False, model.mean_sojourn().data[:, None]), (True, 1)]:
        times = model.mean_first_passage(embedded=embedded).data
        assert_allclose(times, cost + JUMPS @ (times * (1 - np.eye(3))))
    assert_allclose(model.jump_rates().sum("next_state"), 1 / model.mean_recurrence())


def test_a_rare_failure_keeps_its_digits():
    jumps = [[0, 1, 0], [1 - 1e-15, 0, 1e-15], [1, 0, 0]]
    model = bh.SemiMarkovChain(sojourn=sojourn.Poisson([1, 2, 3]), transition=jumps)
    assert_allclose(model.mttf([0, 1])[0], 5e15, rtol=1e-12)


def test_convolutions_solve_the_renewal_equation():
    model = tabled()
    kernel = model.kernel(8)
    renewals = sum(bh.convolution_power(kernel, n) for n in range(9))
    lasting = np.vstack([np.ones(3), model.sojourn_survival(8).T])[:, :, None] * np.eye(3)
    found = bh.convolve(renewals, lasting)
    assert_allclose(found, model.transition_function(8), atol=1e-14)
    assert found.state.to_numpy().tolist() == list("abc")


def test_the_central_limit_theorem():
    model = tabled()
    assert_allclose(model.additive_functional(lambda i, j, k: k), [1, 0], atol=1e-12)
    q, cycle = model.kernel(2).data[0, 1, 1], model.mean_recurrence().data[0]
    found = model.additive_functional(lambda i, j, k: (i == "a") * ((j == "b") * (k == 2) - q))
    assert_allclose(found, [0, q * (1 - q) / cycle], atol=1e-12)
    # The number of renewals, and the time in one state of a two-state Markov chain.
    renewal = bh.SemiMarkovChain(2, sojourn=sojourn.Poisson(4, by="none"))
    assert_allclose(renewal.additive_functional(lambda i, j, k: 1), [1 / 5, 4 / 5**3])
    a, b = 0.1, 0.3
    markov = bh.MarkovChain(transition=[[1 - a, a], [b, 1 - b]])
    found = markov.additive_functional(lambda i, j, k: i * k)
    assert_allclose(found, [a / (a + b), a * b * (2 - a - b) / (a + b) ** 3])


def test_the_chain_of_states_and_ages():
    model = tabled()
    matrix, law = model.age_transition().data.reshape(12, 12), model.age_stationary().data.ravel()
    assert_allclose(matrix.sum(1), 1)
    assert_allclose(law @ matrix, law)
    assert_allclose(law[::4], 1 / model.mean_recurrence())
    seventh = matrix_power(matrix, 7)[::4].reshape(3, 3, 4).sum(2)
    assert_allclose(model.transition_function(7)[7], seventh)
    matrix, law = model.age_transition(2).data.reshape(6, 6), model.age_stationary(2).data.ravel()
    assert_allclose(law @ matrix, law)


def test_counts_leave_out_stays_of_unknown_length():
    counts = bh.count_stays([list("aabbba"), [None, *"abba", None, *"ba"]])
    assert_array_equal(counts.stays, [[[0, 0, 0], [0, 1, 0]], [[0, 1, 1], [0, 0, 0]]])
    assert_array_equal(counts.departures, [1, 2])
    assert_array_equal(counts.starts, [1, 0])
    assert_array_equal(bh.empirical_estimates("AABBAAC").transition[2], 0)
    assert bh.count_stays("aaa").stays.sum() == 0
    model, data = tabled(), [list("aabbbca"), list("cc")]
    counted = bh.count_stays(data).stays.data
    expected = np.log(model.kernel(3).data[counted > 0]).sum()
    assert model.approached_loglik(data) == pytest.approx(expected)


def test_forms_of_start_and_up():
    model = tabled()
    expected = model.availability(["a"], 4, start=[0, 1, 0])
    for start in ["b", {"b": 1}, pd.Series([1, 0, 0], list("bca"))]:
        assert_array_equal(model.availability("a", 4, start=start), expected)
    assert_array_equal(model.availability({"a"}, 4, start="b"), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.mttf("A"), "letter case"),
        (lambda m: m.mttf([]), "up is empty"),
        (lambda m: m.mttf([True, False, True]), "not a mask"),
        (lambda m: m.reliability("a", 3, start=[0.5, 0.2, 0.1]), "sum to 1"),
        (lambda m: m.kernel(2.5), "whole number"),
        (lambda m: m.transition_function(10**9), "Shorten the horizon"),
        (lambda m: m.age_transition(10**5), "Lower max_duration"),
        (lambda m: m.replace(formulas={"sojourn_pmf": "~ x"}).mean_sojourn(), "model.at"),
        (lambda m: model_of(load("markov_chain_orders_1_2")).mean_sojourn(), "order 2"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(tabled())
