import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.models.model import structure_of
from tests.zoo import JUMPS, MODELS, simulated


def hsmm(**changes):
    return bh.HSMM(
        **{"states": 3, "sojourn": sojourn.Poisson(), "emission": emission.Normal()} | changes
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"transition": [[0, 0.5, 0.4], *JUMPS[1:]]},
            r"transition\[0\] must .* sums to 0.9. Divide",
        ),
        ({"transition": [[0, 1.5, -0.5], *JUMPS[1:]]}, r"transition\[0\] must be probabilities"),
        ({"transition": np.full((3, 3), 1 / 3)}, r"transition\[0, 0\] .* diagonal .* HMM"),
        ({"transition": np.eye(2)}, r"shape \(3, 3\) .* has shape \(2, 2\)"),
        ({"transition": [[0, 1], [1]]}, "rows of equal length"),
        (
            {"transition": [[0, 1, 0], [0, 0, 1], [0, 0, 0]], "initial": "stationary"},
            "no stationary start. Give initial=",
        ),
        ({"initial": [0.5, 0.5]}, r"initial must have shape \(3,\)"),
        ({"initial": [0, 0, 0]}, "sums to 0"),
        ({"initial": "uniform"}, '"stationary", "free" or a vector'),
        ({"emission": emission.Normal(sigma=[1, -1, 1])}, r"emission_sigma\[1\] must be positive"),
        ({"emission": emission.Normal(mu=[0, np.nan, 1])}, r"emission_mu\[1\] must be finite"),
        ({"emission": emission.Normal([0, 1])}, r"emission_mu must have shape \(3,\)"),
        ({"emission": emission.MvNormal(cov=[[1, 2], [2, 1]])}, "positive definite"),
        ({"emission": emission.Categorical([0.5, 0.5], "abc")}, "state by symbol"),
        ({"emission": emission.Normal}, "with its brackets"),
        ({"sojourn": emission.Poisson()}, "from bh.sojourn"),
        ({"sojourn": sojourn.Geometric(0)}, r"sojourn_p\[0\] must lie"),
        ({"sojourn": sojourn.Uniform(2.5)}, "whole number"),
        ({"sojourn": sojourn.Nonparametric()}, "max_duration"),
        ({"sojourn": {0: sojourn.Poisson(), 1: sojourn.Poisson()}}, "no law for the stays in 2"),
        ({"sojourn": dict.fromkeys(range(4), sojourn.Poisson())}, "a law for 3"),
        ({"states": None}, "states="),
        ({"states": 1}, "two or more states"),
        ({"states": 2.5}, "whole number"),
        ({"states": ["a", "b", "a"]}, "repeat"),
        ({"fixed": ["emission_sd"]}, "parameters are .*'emission_sigma'"),
        ({"fixed": ["emission_mu[7]"]}, r"as in 'emission_mu\[0\]'"),
        ({"formulas": {"mu": "~ x"}}, "parameters are .*'sojourn_mu'"),
    ],
)
def test_bad_arguments_name_the_cause(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hsmm(**changes)


def test_bad_family_arguments():
    with pytest.raises(TypeError, match=r"'sd'.* are mu, sigma"):
        emission.Normal(sd=1)
    with pytest.raises(ValueError, match="'state', 'transition', 'next_state', 'none'"):
        sojourn.Poisson(by="pair")


def test_unset_parameters_are_named():
    model = hsmm(emission=emission.Normal([0, 1, 2]))
    for call in (
        lambda: model.simulate(5),
        lambda: model.loglik([1.0]),
        lambda: model.smooth([1.0]),
    ):
        with pytest.raises(ValueError, match="transition, sojourn_mu, emission_sigma"):
            call()
    with pytest.raises(ValueError, match="transition is named in fixed but has no value"):
        bh.fit_mle(hsmm(fixed=["transition"]), [1.0, 2.0])


def test_models_are_immutable_values():
    mu = np.array([0.0, 1.0])
    model = bh.HMM(emission=emission.Normal(mu, 1), transition=np.full((2, 2), 0.5))
    mu[0] = 9
    assert model.emission.mu[0] == 0
    with pytest.raises(ValueError, match="read-only"):
        model.params["emission_mu"][0] = 9
    with pytest.raises(AttributeError, match="with_params"):
        model.transition = None
    assert model == model.with_params(emission_sigma=1) != model.with_params(emission_sigma=2)
    assert repr(model) == (
        "HMM(\n    states=2,\n    emission=Normal(mu=[0, 1], sigma=[1, 1]),\n"
        "    transition=[[0.5, 0.5], [0.5, 0.5]],\n)"
    )


def test_names_of_parameters():
    columns = emission.Independent(step=emission.Gamma(), angle=emission.VonMises())
    model = bh.HSMM(
        sojourn={"up": sojourn.DiscreteWeibull(), "down": sojourn.Poisson()}, emission=columns
    )
    assert model.states == ("up", "down")
    assert model.unset == (
        "sojourn_up_q", "sojourn_up_beta", "sojourn_down_mu",
        "emission_step_mu", "emission_step_sigma", "emission_angle_mu", "emission_angle_kappa",
    )  # fmt: skip


def test_a_dict_by_pair_is_the_law_by_transition():
    model = MODELS["HSMM-by-transition"]
    pairs = {
        (i, j): sojourn.Poisson(model.sojourn.mu[i, j])
        for i in range(3)
        for j in range(3)
        if i != j
    }
    data = simulated(model, 100)
    assert model.replace(sojourn=pairs).loglik(data) == pytest.approx(model.loglik(data), abs=1e-9)


def test_a_labelled_table_is_read_by_its_labels():
    table = pd.DataFrame([[0.7, 0.3], [0.1, 0.9]], ["wet", "dry"], ["wet", "dry"])
    assert_array_equal(
        bh.MarkovChain(["dry", "wet"], transition=table).transition, [[0.9, 0.1], [0.3, 0.7]]
    )
    assert bh.MarkovChain(transition=table).states == ("wet", "dry")


def test_fixed_entries_and_structural_zeros_survive_a_fit():
    truth = MODELS["HSMM-by-transition"].replace(sojourn=sojourn.Poisson(4))
    start = truth.replace(
        transition=[[0, 1, 0], [0.4, 0, 0.6], [0.5, 0.5, 0]],
        initial=[0.2, 0.3, 0.5],
        fixed=["emission_mu[1]", "transition[1]", "initial[0]", "sojourn_mu"],
    )
    data = simulated(start, [60] * 20)
    for options in ({}, {"n_starts": 4, "random_seed": 0}, {"method": "em"}):
        fit = bh.fit_mle(start, data, **options)
        assert fit.n_parameters == 1 + 1 + 2 + 3
        assert fit.loglik == pytest.approx(bh.fit_mle(start, data).loglik, abs=1e-5)
        assert_array_equal(fit.model.transition[:2], start.transition[:2])
        assert (fit.model.emission.mu[1], fit.model.initial[0], fit.model.sojourn.mu[2]) == (
            0,
            0.2,
            4,
        )
    assert not fit.summary().index.str.match(r"transition\[[01]|emission_mu\[1|mean_sojourn").any()
    with pytest.raises(ValueError, match=r"transition\[0, 2\] is a structural zero"):
        fit.model.with_params(transition=JUMPS)


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_requests_past_the_limits_are_refused_before_memory_is_taken():
    program = """
import resource, numpy as np, bayeshsmm as bh
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
model = bh.HSMM(sojourn=bh.sojourn.Poisson([4, 9]), emission=bh.emission.Normal([0, 3], 1))
for request in [
    lambda: bh.fit_mle(bh.MarkovChain(order=20), "ACGT" * 10),
    lambda: bh.fit_mle(bh.HMM(2, emission=bh.emission.Markov(order=20)), "ACGT" * 10),
    lambda: bh.HMM(100_000, emission=bh.emission.Normal()),
    lambda: bh.fit_mle(bh.MarkovChain(), np.arange(100_000)),
    lambda: model.replace(states=200, transition=None, emission=bh.emission.Normal(),
                          sojourn=bh.sojourn.Nonparametric(max_duration=10**6, by="transition")),
    lambda: model.replace(sojourn=bh.sojourn.Nonparametric(max_duration=10**10)),
    lambda: model.replace(sojourn=bh.sojourn.Uniform(10**10)).loglik([0.0]),
    lambda: model.simulate(10**11),
    lambda: model.sample_states(np.zeros(10**6), draws=4000),
]:
    try:
        request()
    except ValueError as error:
        print("GiB" in str(error) and "limit" in str(error))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.split() == ["True"] * 9, result.stderr


def test_fixed_entries_by_label_or_position():
    for entry in ("emission_mu[wet]", "emission_mu[1]"):
        model = bh.HMM(["dry", "wet"], emission=emission.Normal([0, 1]), fixed=[entry])
        assert list(structure_of(model).parameters["emission_mu"].fixed) == [False, True]
