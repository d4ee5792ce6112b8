import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeshsmm as bh
from tests.cases import FOLDER, data_of, having, load, model_of


def by_sequence(table):
    return [part for _, part in table.groupby(level=0)]


#: How each key is computed from a model, its data and the case's `expected`.
QUANTITIES = {
    "kernel": lambda m, y, e: m.kernel(e["horizon"]),
    "kernel_asymptotic_variance": lambda m, y, e: m.kernel_asymptotic_variance(e["horizon"]),
    "embedded_stationary": lambda m, y, e: m.embedded_stationary(),
    "mean_sojourn": lambda m, y, e: m.mean_sojourn(),
    "mean_recurrence": lambda m, y, e: m.mean_recurrence(),
    "limit_distribution": lambda m, y, e: m.limit_distribution(),
    "transition_function": lambda m, y, e: m.transition_function(e["horizon"]),
    "reliability": lambda m, y, e: m.reliability(e["up_states"], e["horizon"]),
    "availability": lambda m, y, e: m.availability(e["up_states"], e["horizon"]),
    "mttf": lambda m, y, e: m.mttf(e["up_states"]),
    "mttr": lambda m, y, e: m.mttr(e["up_states"]),
    "observation_marginal": lambda m, y, e: m.observation_marginal(10),
    "observation_limit": lambda m, y, e: m.observation_limit(),
    "start_frequencies": lambda m, y, e: bh.empirical_estimates(y, m.states).initial,
    "transition_counts": lambda m, y, e: bh.count_stays(y, m.states).transitions,
    "log_forward": lambda m, y, e: by_sequence(m.log_forward(y)),
    "log_backward": lambda m, y, e: by_sequence(m.log_backward(y)),
}


@pytest.mark.parametrize(("key", "name"), [(k, n) for k in QUANTITIES for n in having(k)])
def test_quantity(key, name):
    case = load(name)
    found = QUANTITIES[key](model_of(case), data_of(case), case["expected"])
    expected = np.array(case["expected"][key], dtype=float)
    if key.startswith("log_"):
        expected[np.isnan(expected)] = -np.inf
    tolerance = 0 if key == "transition_counts" else case["tolerance"][key]
    assert np.shape(found) == expected.shape
    assert_allclose(found, expected, rtol=0, atol=tolerance)


def test_the_counts_of_markov_fits():
    case = load("markov_chain_orders_1_2")
    for fit in case["expected"]["fits"]:
        counts = bh.count_transitions(data_of(case), order=fit["order"])
        assert_array_equal(counts, fit["transition_counts"])


def test_the_empirical_estimators_are_the_approached_maximum():
    case = load("smc_nonparametric")
    (fit,) = (
        fit
        for fit in case["expected"]["fits_first_sequence"]
        if (fit["by"], fit["first"], fit["last"]) == ("transition", "complete", "dropped")
    )
    sequence = data_of(case)[0]
    found, pmf = bh.empirical_estimates(sequence), fit["model"]["sojourn"]["params"]["pmf"]
    assert_allclose(found.transition, fit["model"]["transition"], atol=1e-8)
    assert_allclose(found.conditional_sojourn_pmf, np.nan_to_num(np.array(pmf, float)), atol=1e-8)
    model = model_of(case | {"model": fit["model"]})
    first = np.log(fit["model"]["initial"][int(sequence[0])])
    assert model.approached_loglik(sequence) + first == pytest.approx(fit["log_likelihood"])


def test_no_key_is_left_uncovered():
    others = "".join(
        (FOLDER.parent / path).read_text()
        for path in ("models/test_reference_likelihoods.py", "mle/test_reference_fits.py")
    )
    # Inputs of the quantities above, the counts inside fits, and a remark on how a fit was found.
    here = {*QUANTITIES, "horizon", "up_states", "same_optimum_by_gradient"}
    keys = set()
    for name in having("log_likelihood"):
        for key, value in load(name)["expected"].items():
            records = value if isinstance(value, list) else [value]
            keys |= {key, *(k for record in records if isinstance(record, dict) for k in record)}
    assert len(having("log_likelihood")) == len(list(FOLDER.glob("*.json")))
    assert {key for key in keys - here if f'"{key}"' not in others} == set()
