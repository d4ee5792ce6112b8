import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from tests.cases import build, data_of, having, load, model_of


def given_values(described):
    values = {name: described[name] for name in ("initial", "transition")}
    for role in ("sojourn", "emission"):
        values |= {f"{role}_{k}": v for k, v in described.get(role, {}).get("params", {}).items()}
    return {name: np.array(value, dtype=float) for name, value in values.items()}


def assert_parameters(model, described, tolerance):
    for name, expected in given_values(described).items():
        scale = np.fmax(1, np.abs(expected))
        assert_allclose(model.params[name] / scale, expected / scale, 0, tolerance, err_msg=name)


@pytest.mark.parametrize("name", having("fit"))
def test_hidden_fit(name):
    case = load(name)
    expected, tolerance = case["expected"]["fit"], case["tolerance"]
    fit = bh.fit_mle(build(case["kind"], expected["start"]), data_of(case))
    assert fit.converged
    assert len(fit.starts) == 1
    assert np.diff(fit.trace).min() > -1e-8
    assert abs(fit.loglik - expected["log_likelihood"]) < tolerance["fit_log_likelihood"]
    assert_parameters(fit.model, expected["model"], tolerance["fit_parameters"])


@pytest.mark.parametrize("name", having("fit"))
def test_plain_em_reaches_the_same_maximum(name):
    case = load(name)
    expected = case["expected"]["fit"]
    fit = bh.fit_mle(build(case["kind"], expected["start"]), data_of(case), method="em", tol=1e-7)
    assert np.diff(fit.trace).min() > -1e-8
    assert abs(fit.loglik - expected["log_likelihood"]) < case["tolerance"]["fit_log_likelihood"]


@pytest.mark.parametrize("name", having("em_iterate"))
def test_em_iterate(name):
    case = load(name)
    expected, tolerance = case["expected"]["em_iterate"], case["tolerance"]["em_iterate"]
    fit = bh.fit_mle(
        model_of(case), data_of(case), method="em", max_iter=expected["iterations"], tol=0
    )
    assert not fit.converged
    assert abs(fit.loglik - expected["log_likelihood"]) < tolerance
    assert_parameters(fit.model, expected["model"], tolerance)


@pytest.mark.parametrize("name", having("better_point"))
def test_the_finish_passes_where_em_stops(name):
    case = load(name)
    assert bh.fit_mle(model_of(case), data_of(case)).loglik >= -2084.375


@pytest.mark.parametrize("name", having("baum_welch"))
def test_baum_welch(name):
    case = load(name)
    for run in case["expected"]["baum_welch"]:
        fit = bh.fit_mle(
            build("HMM", run["start"], fixed=["initial"]),
            data_of(case),
            method="em",
            max_iter=run["iterations"],
            tol=0,
            pseudo_count=run["pseudo_count"],
        )
        assert abs(fit.loglik - run["log_likelihood"]) < case["tolerance"]["baum_welch"]
        assert_parameters(fit.model, run["model"], case["tolerance"]["baum_welch"])


@pytest.mark.parametrize(
    ("name", "key", "number"),
    [
        (name, key, number)
        for key in ("fits", "fits_first_sequence")
        for name in having(key)
        for number in range(len(load(name)["expected"][key]))
    ],
)
def test_observed_fit(name, key, number):
    case = load(name)
    expected, tolerance = case["expected"][key][number], case["tolerance"]
    held = {"initial": expected["model"]["initial"], "fixed": ["initial"]}
    if case["kind"] == "MarkovChain":
        model = bh.MarkovChain(order=expected["order"], **held)
    else:
        family = getattr(bh.sojourn, case["model"]["sojourn"]["family"])(by=expected["by"])
        model = bh.SemiMarkovChain(
            sojourn=family, first=expected["first"], last=expected["last"], **held
        )
    fit = bh.fit_mle(model, data_of(case)[: 1 if key == "fits_first_sequence" else None])
    assert fit.converged
    assert abs(fit.loglik - expected["log_likelihood"]) < tolerance["fit_log_likelihood"]
    assert fit.n_parameters == sum(expected["n_parameters"].values())
    assert abs(fit.aic - expected["aic"]) < 2 * tolerance["fit_log_likelihood"]
    assert abs(fit.bic - expected["bic"]) < 2 * tolerance["fit_log_likelihood"]
    assert_parameters(fit.model, expected["model"], tolerance["fit_parameters"])
