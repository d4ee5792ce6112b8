"""The PyMC model of every family: its likelihood, its gradient and its priors."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.compile.mode import Mode
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.bayes.builder import build, read
from bayeshsmm.bayes.graph.density import Density, flattened, unconstraining
from bayeshsmm.bayes.graph.tensors import constant, exchangeable
from bayeshsmm.models.model import read_data, structure_of, values_of
from tests.zoo import JUMPS, MODELS, STEPS, THREE_LEVELS, VARYING, covariates, simulated

pytestmark = pytest.mark.usefixtures("interpreted")

PLAIN = MODELS["HSMM-sojourn-Poisson"]
LKJ = pm.LKJCholeskyCov.dist(n=2, eta=2, sd_dist=pm.Exponential.dist(1))
THREE = bh.HSMM(sojourn=sojourn.Poisson([2, 3, 4]), emission=THREE_LEVELS, transition=JUMPS)


def built_from(model, data, priors=None, known_states=None, covariates=None):
    model, sample = read(model, data, priors, known_states, covariates)
    return model, build(model, sample, priors or {}, values_of(model), exchangeable, 1e-9)


def assert_agrees(model, data, priors=None, **extra):
    """Near the model's values: the NumPy likelihood, and finite differences of the posterior."""
    model, built = built_from(model, data, priors, **extra)
    start = built.start(values_of(model))
    arrays = unconstraining(built.model)(start)
    shapes, rng = [x.shape for x in arrays], np.random.default_rng(0)
    likelihood, posterior = (
        Density(built.model, built.model.logp(variables), shapes, "FAST_COMPILE", start)
        for variables in (built.model.observed_RVs, None)
    )
    constrain = likelihood.batched([built.model[name] for name in model.params])
    for name, value in zip(model.params, constrain(flattened(arrays)[None]), strict=True):
        np.testing.assert_allclose(value[0], model.params[name], rtol=0.01, atol=2e-3)
    point = flattened(arrays) * rng.uniform(0.99, 1.01, len(flattened(arrays)))
    params = {name: x[0] for name, x in zip(model.params, constrain(point[None]), strict=True)}
    expected = model.with_params(**params).loglik(data, **extra)
    assert likelihood(point)[0] == pytest.approx(expected, abs=1e-8)
    for move in 1e-6 * np.abs(point).clip(1e-2) * rng.standard_normal((3, len(point))):
        change = (posterior(point + move)[0] - posterior(point - move)[0]) / 2
        assert posterior(point)[1] @ move == pytest.approx(change, rel=1e-5, abs=1e-11)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "SemiMarkovChain-Uniform"])
def test_every_family(name):
    assert_agrees(MODELS[name], simulated(MODELS[name], [50, 9]))


def test_a_model_with_nothing_to_sample_still_has_its_likelihood():
    model = MODELS["SemiMarkovChain-Uniform"].replace(fixed="sojourn_upper", initial="stationary")
    y = simulated(model, 200)
    assert bh.build_model(model, y).logp().eval() == pytest.approx(bh.fit_mle(model, y).loglik)
    with pytest.raises(ValueError, match="no parameter left"):
        bh.fit_posterior(model, y)


@pytest.mark.parametrize(
    "name",
    [
        "HSMM-emission-MvNormal",
        "HSMM-emission-Markov",
        "SemiMarkovChain-Poisson",
        "MarkovChain-order-2",
    ],
)
def test_missing_values_are_summed_out(name):
    ys = [np.array(y, float) for y in simulated(MODELS[name], [7, 30, 4])]
    ys[0][0] = ys[1][-1] = ys[2][:] = ys[1].reshape(30, -1)[5, 0] = np.nan
    assert_agrees(MODELS[name], ys)


@pytest.mark.parametrize(
    "model",
    [
        THREE.replace(transition=[[0, 1, 0], [0, 0, 1], [0, 0, 0]], initial=[1, 0, 0]),
        THREE.replace(fixed=["emission_mu[0]", "transition[1]", "sojourn_mu"]),
        bh.HMM(
            emission=THREE_LEVELS,
            transition=[[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]],
            fixed=["transition[2, 0]"],
        ),
        PLAIN.replace(emission=emission.Bernoulli([0, 0.8])),
        PLAIN.replace(sojourn=sojourn.Nonparametric([[0, 0.5, 0, 0.5], [0.2, 0.3, 0.5, 0]])),
        MODELS["HSMM-emission-MvNormal"].replace(fixed=["emission_cov[0]"]),
        bh.SemiMarkovChain(
            sojourn=sojourn.Poisson([3, 5]), initial=[0.4, 0.6], first="censored", last="dropped"
        ),
    ],
)
def test_zeros_fixed_entries_and_conventions(model):
    assert_agrees(model, simulated(model, 220))


@pytest.mark.parametrize("sd", [0.03, 1000])
def test_six_channels_in_any_units(sd):
    levels = emission.Independent(**{f"x{c}": emission.Normal([sd, 3 * sd], sd) for c in range(6)})
    model = PLAIN.replace(emission=levels)
    assert_agrees(model, simulated(model, 200))


def test_known_states_and_an_outlier():
    y = simulated(PLAIN, 500)
    y[0] = 100
    assert_agrees(PLAIN, y, known_states=[None] * 5 + [int(y[5] < 1.5)] + [None] * 494)


@pytest.mark.parametrize(
    ("model", "names"),
    [
        (THREE, ["sojourn_mu", "transition", "emission_mu", "emission_sigma"]),
        (MODELS["HSMM-sojourn-Nonparametric"], ["sojourn_pmf"]),
        (MODELS["HSMM-sojourn-Geometric"], ["sojourn_p"]),
        (MODELS["HSMM-emission-Categorical"], ["emission_probs"]),
        (MODELS["HMM-free"], ["transition", "initial"]),
        (MODELS["SemiMarkovChain-NegativeBinomial"], ["sojourn_mu"]),
    ],
)
def test_formulas(model, names):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(0, 4, 80) / 3, "kind": rng.choice(["a", "b"], 80)})
    y = simulated(model, 80)
    model = read_data(model.replace(formulas=dict.fromkeys(names, "~ x + kind")), y, None, table)[0]
    coefficients = {f"{name}_coef": model.params[f"{name}_coef"] for name in names}
    model = model.with_params(
        **{k: v + 0.2 * structure_of(model).parameters[k].free for k, v in coefficients.items()}
    )
    assert_agrees(model, y, covariates=table)


def test_an_observed_chain_enters_by_its_tally():
    model, sizes = MODELS["MarkovChain"], []
    for length in (1000, 100_000):
        built = built_from(model, simulated(model, length))[1].model
        shared = [x for x in pm.pytensorf.graph_inputs([built.logp()]) if hasattr(x, "get_value")]
        sizes.append(sum(x.get_value().size for x in shared))
    assert sizes[0] == sizes[1] < 100


def test_the_model_is_an_ordinary_one():
    model = MODELS["HSMM-emission-Categorical"].replace(states=["dry", "wet"])
    y = pd.Series(simulated(model, 30), pd.date_range("2020", periods=30))
    built = bh.build_model(model, y)
    assert isinstance(built["y"].owner.op, bh.HiddenSemiMarkov)
    assert built.named_vars_to_dims["emission_probs"] == ("state", "symbol")
    assert built.coords["state"] == ("dry", "wet") and built.coords["time"][0] == y.index[0]
    drawn = pm.sample_prior_predictive(5, model=built, random_seed=1)
    assert set(np.unique(drawn["prior_predictive"]["y"])) == {0, 1, 2}
    np.testing.assert_allclose(drawn["prior"]["emission_probs"].sum("symbol"), 1)
    assert np.isfinite(built.compile_logp()(built.initial_point()))


@pytest.mark.parametrize("weights", [[[9, 1, 2], [3, 9, 4], [5, 6, 9]], [[1, 2], [3, 4], [5, 6]]])
def test_a_dirichlet_prior_applies_to_the_free_entries(weights):
    priors = {"transition": pm.Dirichlet.dist(np.array(weights, float))}
    built = bh.build_model(THREE, simulated(THREE, 20), priors=priors)
    drawn = pm.draw(built["transition"], 1500, random_seed=1)
    assert (drawn[:, range(3), range(3)] == 0).all()
    assert stats.kstest(drawn[:, 1, 0], stats.beta(3, 4).cdf).pvalue > 0.01
    assert stats.kstest(drawn[:, 2, 1], stats.beta(6, 5).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("model", "priors", "classes"),
    [
        (
            THREE,
            {"emission_mu": pm.Normal.dist(0, 5), "sojourn_mu": pm.Gamma.dist(2, 1)},
            [0, 0, 0],
        ),
        (THREE, {"emission_mu": pm.Normal.dist([0, 0, 3], 5)}, [0, 0, 2]),
        (
            THREE,
            {"emission_sigma": pm.Truncated.dist(pm.Normal.dist([1, 2, 1]), lower=0)},
            [0, 1, 0],
        ),
        (THREE.replace(fixed=["emission_mu[1]"]), {"emission_mu": pm.Normal.dist(0, 5)}, [0, 0, 0]),
        (
            MODELS["HSMM-by-transition"],
            {"sojourn_mu": pm.Gamma.dist([[2], [2], [3]], 1)},
            [0, 0, 2],
        ),
        (MODELS["HMM"], {"transition": pm.Dirichlet.dist(10 * np.array(STEPS))}, [0, 1]),
        (MODELS["HMM"], {"transition": pm.Dirichlet.dist(1 + 9 * np.eye(2))}, [0, 0]),
        (MODELS["HSMM-emission-MvNormal"], {"emission_cov": pm.Wishart.dist(4, np.eye(2))}, [0, 0]),
        (MODELS["HSMM-emission-MvNormal"], {"emission_cov": LKJ}, [0, 0]),
        (MODELS["HSMM-emission-VonMises"], {"emission_mu": pm.VonMises.dist(0, 0.5)}, [0, 0]),
    ],
)
def test_given_priors_and_the_states_that_they_treat_alike(model, priors, classes):
    y = simulated(model, 40)
    assert built_from(model, y, priors)[1].classes == classes
    assert_agrees(model, y, priors)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"mu": pm.Normal.dist()}, "not a parameter.*emission_mu"),
        ({"emission_mu": stats.norm()}, "unnamed PyMC distribution"),
        (
            {"emission_mu": pm.Normal.dist(shape=2)},
            r"shape \(2,\), but emission_mu has shape \(3,\)",
        ),
        ({"emission_mu": pm.Flat.dist()}, "improper"),
        ({"emission_mu": pm.Normal.dist(pm.Normal.dist())}, "hierarchical"),
        ({"emission_sigma": pm.Normal.dist(10, 1)}, "must be positive"),
        ({"sojourn_mu": pm.Poisson.dist(3)}, "continuous distribution"),
        ({"transition": pm.Beta.dist(1, 1)}, "pm.Dirichlet"),
        ({"transition": pm.Dirichlet.dist(np.ones(4))}, r"shape \(4,\)"),
        ([pm.Normal.dist()], "must be a dict"),
    ],
)
def test_bad_priors_are_named(priors, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bh.build_model(THREE, simulated(THREE, 20), priors=priors)


@pytest.mark.parametrize("name", VARYING)
def test_a_model_with_covariates_has_its_likelihood_and_gradient(name):
    model, more = VARYING[name], {"covariates": covariates([150, 20])}
    data = simulated(model, [150, 20], **more)
    model, sample = read_data(model, data, **more)
    built = build(model, sample, {}, dict(model.params), constant, 1e-9)
    point = unconstraining(built.model)(built.start(dict(model.params)))
    logp = built.model.observedlogp
    density = Density(built.model, logp, [x.shape for x in point], Mode("py", "fast_compile"))
    flat = flattened(point)
    values = density.batched([prior.value for prior in built.priors.values()])

    def loglik(at):
        found = dict(zip(built.priors, values(at[None]), strict=True))
        return model.with_params(**{k: v[0] for k, v in found.items()}).loglik(sample)

    value, gradient = density(flat)
    assert value == pytest.approx(loglik(flat), abs=1e-7)
    steps = 1e-5 * np.eye(len(flat))
    differences = [(loglik(flat + step) - loglik(flat - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-5)
