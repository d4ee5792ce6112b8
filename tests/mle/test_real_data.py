import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm.models.model import structure_of


@pytest.mark.parametrize("seed", range(3))
def test_seattle(seed):
    wet = bh.datasets.load("seattle_weather")["precipitation"] > 0
    model = bh.HSMM(2, sojourn=bh.sojourn.NegativeBinomial(), emission=bh.emission.Bernoulli())
    fit = bh.fit_mle(model, wet, random_seed=seed)
    assert fit.converged
    assert fit.loglik == pytest.approx(-832.4225, abs=1e-4)
    assert_allclose(fit.model.sojourn.mu, [3.390, 2.392], atol=2e-3)
    assert_allclose(fit.model.sojourn.alpha, [0.381, 0.805], atol=1e-3)
    assert_allclose(fit.model.emission.p, [0.0147, 0.9585], atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("initial", "maximum"), [("stationary", -329.4603), ("free", -328.5275)])
def test_earthquakes(initial, maximum, seed):
    model = bh.HMM(3, emission=bh.emission.Poisson(), initial=initial)
    fit = bh.fit_mle(model, bh.datasets.load("earthquakes")["count"], random_seed=seed)
    assert fit.converged
    assert fit.loglik == pytest.approx(maximum, abs=1e-4)


def test_a_probability_on_the_boundary_is_named_and_the_rest_keep_their_errors():
    model = bh.HMM(3, emission=bh.emission.Poisson())
    fit = bh.fit_mle(model, bh.datasets.load("earthquakes")["count"], random_seed=1)
    assert_allclose(fit.model.emission.mu, [13.146, 19.721, 29.714], atol=1e-3)
    assert 0 < fit.summary().mle_upper["transition[2, 0]"] < 1
    table = fit.summary(method="wald")
    assert table.note[table.note != ""].to_dict() == {"transition[2, 0]": "on the boundary"}
    assert table.mle["transition[2, 0]"] == 0
    rest = table.drop("transition[2, 0]")
    assert (rest.se > 0).all()
    assert ((rest.mle_lower > 0) & (rest.mle_lower < rest.mle) & (rest.mle < rest.mle_upper)).all()
    assert (rest.filter(like="transition", axis=0).mle_upper < 1).all()
    assert fit.n_parameters == 9
    assert structure_of(fit.model).parameters["transition"].active.all()


def test_a_parameter_at_infinity_is_named():
    model = bh.HSMM(2, sojourn=bh.sojourn.NegativeBinomial(), emission=bh.emission.Normal())
    fit = bh.fit_mle(model, bh.datasets.load("us_gnp")["growth"], random_seed=1)
    assert fit.converged
    assert len(fit.trace) < 150
    assert fit.loglik == pytest.approx(-188.373, abs=1e-3)
    table = fit.summary()
    assert list(table.note[table.note != ""]) == ["at infinity: this law is Poisson"]
    assert np.isfinite(table.se[table.note == ""]).all()


def test_maximum_likelihood_loads_none_of_the_heavy_libraries():
    program = """
import sys, bayeshsmm as bh
counts = bh.datasets.load("earthquakes")["count"]
fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts)
fit.summary(), fit.bootstrap(2), fit.model.viterbi(counts)
print(sorted({"pymc", "pytensor", "arviz", "matplotlib"} & set(sys.modules)))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
