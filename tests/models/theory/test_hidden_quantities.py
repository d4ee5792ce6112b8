import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.cases import data_of, having, load, model_of


@pytest.mark.parametrize("name", having("smoothed"))
def test_forward_and_backward_give_the_smoothed_probabilities(name):
    case = load(name)
    model, data = model_of(case), data_of(case)
    joint = (model.log_forward(data) + model.log_backward(data)).to_numpy()
    loglik = np.repeat(case["expected"]["log_likelihood_per_sequence"], list(map(len, data)))
    assert_allclose(logsumexp(joint, axis=1), loglik, rtol=0, atol=1e-7)
    smoothed = np.concatenate(case["expected"]["smoothed"])
    assert_allclose(np.exp(joint - loglik[:, None]), smoothed, atol=1e-7)


@pytest.mark.parametrize(
    "name",
    ["hsmm_sojourn_by_transition_stationary", "hsmm_short_sequences", "hmm_thesis_example_3"],
)
def test_pairs_and_paths_against_enumeration(name):
    case = load(name)
    model, y = model_of(case), np.concatenate(data_of(case))[:5]
    paths = np.array(list(itertools.product(model.states, repeat=5)))
    joint = model.loglik([y] * len(paths), True, known_states=list(paths)).to_numpy()
    weight, at = np.exp(joint - logsumexp(joint)), np.eye(len(model.states))[paths]
    pairs = np.einsum("p,pti,ptj->tij", weight, at[:, :-1], at[:, 1:])
    assert_allclose(model.smooth_pairs(y), pairs, atol=1e-12)
    assert_allclose(model.smooth_pairs({"u": y[:1], "v": y}), pairs, atol=1e-12)
    best = paths[weight.argmax()]
    assert model.path_log_probability(best, y) == pytest.approx(joint.max())
    assert model.path_log_probability(best, y, given_data=True) == pytest.approx(
        np.log(weight.max())
    )
    assert model.path_log_probability(best) == pytest.approx(
        model.loglik(y * np.nan, known_states=best)
    )


def test_log_forward_does_not_underflow():
    model = bh.HMM(transition=np.eye(2), initial=[0.5, 0.5], emission=emission.Normal([0, 40], 1))
    expected = np.log(0.5) + 4 * stats.norm([0, 40]).logpdf(0)
    assert_allclose(model.log_forward(np.zeros(4)).iloc[-1], expected)


@pytest.mark.parametrize("name", [n for n in having("smoothed") if n.startswith("hsmm")])
def test_the_equivalent_hmm_has_the_same_likelihood(name):
    case = load(name)
    model, y = model_of(case), data_of(case)[0][:60]
    assert model.to_hmm(61).loglik(y) == pytest.approx(model.loglik(y), abs=1e-8)


def test_conversions_by_default():
    family = emission.Independent(n=emission.Poisson([1, 4]), x=emission.Normal([0, 1], 1))
    model = bh.HSMM(["lo", "hi"], sojourn=sojourn.Poisson([2, 5]), emission=family)
    y = model.simulate(80, 1)[0]
    assert model.to_hmm().loglik(y) == pytest.approx(model.loglik(y), abs=1e-9)
    assert model.to_hmm().states[:2] == ("lo:0", "lo:1")
    markov = bh.HMM(transition=[[0.8, 0.2], [0, 1]], initial=[1, 0], emission=family)
    assert markov.to_semi_markov().loglik(y) == pytest.approx(markov.loglik(y))


def test_marginal_densities():
    model = bh.HSMM(
        sojourn=sojourn.Poisson([2, 5]), emission=emission.Normal([0, 3], 1), initial=[1, 0]
    )
    found = model.observation_marginal(4, values=[0.5, 2.0])
    assert np.log(found[4, 1]) == pytest.approx(model.loglik([np.nan] * 4 + [2.0]))
    assert_allclose(
        model.observation_limit(values=[2.0]), stats.norm([0, 3]).pdf(2) @ [1 / 3, 2 / 3]
    )
    with pytest.raises(ValueError, match="Give values="):
        model.observation_limit()


def test_the_thesis_example(capsys):
    found = runpy.run_path(
        str(Path(__file__).parents[3] / "examples/thesis.py"), run_name="__main__"
    )
    printed = capsys.readouterr().out
    assert "7/45, 7/45, 7/45, 7/45, 7/45, 2/9" in printed
    assert "A A B B" in printed
    assert found["early"].loglik == pytest.approx(-2085.732, abs=5e-4)
    assert found["best"].loglik >= -2084.375
    assert found["ours"] == pytest.approx(found["theirs"], abs=1e-9)
    assert_allclose(found["counts"], data_of(load("hsmm_thesis_examples_14_16"))[0])
