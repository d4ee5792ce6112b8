import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.cases import build, data_of, having, load, model_of


@pytest.mark.parametrize("name", having("log_likelihood"))
def test_log_likelihood(name):
    case = load(name)
    model, expected, tolerance = model_of(case), case["expected"], case["tolerance"]
    assert (
        abs(model.loglik(data_of(case)) - expected["log_likelihood"]) < tolerance["log_likelihood"]
    )
    key = "log_likelihood_per_sequence"
    found = model.loglik(data_of(case), per_sequence=True)
    assert_allclose(found, expected[key], rtol=0, atol=tolerance[key])


@pytest.mark.parametrize(
    ("name", "key", "method"),
    [(n, k, m) for k, m in [("smoothed", "smooth"), ("filtered", "filter")] for n in having(k)],
)
def test_state_probabilities(name, key, method):
    case = load(name)
    found = getattr(model_of(case), method)(data_of(case))
    for n, expected in enumerate(case["expected"][key]):
        assert_allclose(found.loc[n], expected, rtol=0, atol=case["tolerance"][key])
    assert found.min(axis=None) >= 0
    assert found.max(axis=None) <= 1


@pytest.mark.parametrize("name", having("viterbi_path"))
def test_viterbi(name):
    case = load(name)
    model, expected, tolerance = model_of(case), case["expected"], case["tolerance"]
    for n, sequence in enumerate(data_of(case)):
        path, score = model.viterbi(sequence)
        assert abs(score - expected["viterbi_log_prob"][n]) < tolerance["viterbi_log_prob"]
        assert abs(model.loglik(sequence, known_states=path) - score) < 1e-9
        if expected["viterbi_unique"][n]:
            assert_array_equal(path, expected["viterbi_path"][n])
    assert model.viterbi(data_of(case))[1] == pytest.approx(np.sum(expected["viterbi_log_prob"]))


@pytest.mark.parametrize("name", having("better_point"))
def test_better_point(name):
    case = load(name)
    point = case["expected"]["better_point"]
    found = build(case["kind"], point["model"]).loglik(data_of(case))
    assert abs(found - point["log_likelihood"]) < case["tolerance"]["better_point"]


@pytest.mark.parametrize("name", having("log_likelihood_variants"))
def test_conventions_at_the_ends(name):
    case = load(name)
    for variant in case["expected"]["log_likelihood_variants"]:
        described, first = case["model"], variant["first"]
        if first == "stationary":
            described, first = described | {"initial": "stationary"}, "complete"
        model = build(case["kind"], described, first=first, last=variant["last"])
        error = model.loglik(data_of(case)) - variant["value"]
        assert abs(error) < case["tolerance"]["log_likelihood_variants"]
