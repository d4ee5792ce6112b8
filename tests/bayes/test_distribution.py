"""`HiddenSemiMarkov` against the library's own likelihood, enumeration and simulation."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import graph_replace
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.zoo import JUMPS, MODELS, simulated

SWAP = [[0, 1], [1, 0]]
HIDDEN = [name for name, model in MODELS.items() if isinstance(model, bh.HSMM | bh.HMM)]
PLAIN = bh.HSMM(sojourn=sojourn.Poisson([3, 6]), emission=emission.Normal([0, 3], 1))

pytestmark = pytest.mark.usefixtures("interpreted")


def logp_of(observed, **arguments):
    with pm.Model() as model:
        bh.HiddenSemiMarkov("y", observed=observed, **arguments)
    return model.logp()


def with_tensors(family):
    if isinstance(family, dict):
        return {key: with_tensors(each) for key, each in family.items()}
    if isinstance(family, emission.Independent):
        return emission.Independent(**with_tensors(dict(family.families)))
    return family.replace(**{name: pt.as_tensor(value) for name, value in family.given.items()})


def assert_gradient(logp, point):
    """`point` maps the graph's inputs to values."""
    slopes = pytensor.function(list(point), pt.grad(logp, list(point)))(*point.values())
    value = pytensor.function(list(point), logp)
    rng = np.random.default_rng(0)
    for (variable, at), slope in zip(point.items(), slopes, strict=True):
        move = 1e-6 * rng.standard_normal(np.shape(at))
        up, down = (value(*(point | {variable: at + m}).values()) for m in (move, -move))
        assert (slope * move).sum() == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-11)


@pytest.mark.parametrize("name", HIDDEN)
def test_families_with_tensors_give_the_models_likelihood(name):
    model = MODELS[name]
    y = pd.DataFrame(simulated(model, 50)).astype(object)
    y.iloc[[0, 20, 49]] = y.iloc[7, 0] = None
    y = (y if model.emission.vector else y[0]).infer_objects()
    logp = logp_of(
        y,
        transition=pt.as_tensor(model.transition) * pytensor.shared(1.0),
        initial=model.initial,
        first=model.first,
        sojourn=with_tensors(model.sojourn) if isinstance(model, bh.HSMM) else None,
        emission=with_tensors(model.emission),
    )
    assert logp.eval() == pytest.approx(model.loglik(y), abs=1e-8)


@pytest.mark.parametrize(
    ("law", "shift", "family"),
    [
        (lambda x: pm.Poisson.dist(x), 1, sojourn.Poisson),
        (lambda x: pm.Poisson.dist(x), 3, lambda x: sojourn.Poisson(x, min_duration=3)),
        (lambda x: pm.Geometric.dist(1 / x), 0, lambda x: sojourn.Geometric(1 / x)),
        (
            lambda x: pm.DiscreteWeibull.dist(1 - 1 / x, [3.0, 0.7]),
            1,
            lambda x: sojourn.DiscreteWeibull(1 - 1 / x, [3.0, 0.7]),
        ),
    ],
)
def test_pymc_sojourns_and_emissions(law, shift, family):
    y = simulated(PLAIN, 120)
    mean = pt.vector(shape=(2,))
    level = pt.vector(shape=(2,))
    at = np.array([4.0, 7])
    y[[0, 5]] = np.nan
    logp = logp_of(
        y, transition=SWAP, sojourn=law(mean), shift=shift, emission=pm.Normal.dist(level, 1)
    )
    point = {mean: at, level: np.array([0.0, 3])}
    assert logp.eval(point) == pytest.approx(PLAIN.replace(sojourn=family(at)).loglik(y), abs=1e-8)
    assert_gradient(logp, point)


@pytest.mark.parametrize(
    "law",
    [
        pm.Censored.dist(pm.Normal.dist([0, 3], 1), -50, 50),
        pm.Truncated.dist(pm.Normal.dist([0, 3], 1), -50, 50),
        pm.NormalMixture.dist([0.3, 0.7], [[0, 0], [3, 3]], 1),
        pm.CustomDist.dist([0, 1.5], dist=lambda mu, size: 2 * pm.Normal.dist(mu, 0.5, size=size)),
    ],
)
def test_composite_emissions(law):
    y = simulated(PLAIN, 30)
    logp = logp_of(y, transition=SWAP, sojourn=PLAIN.sojourn, emission=law)
    assert logp.eval() == pytest.approx(PLAIN.loglik(y))


def test_tables_by_state_and_by_transition():
    rng = np.random.default_rng(0)
    for shape, by in [((3,), "state"), ((3, 3), "transition")]:
        table, levels = rng.dirichlet(np.ones(5), shape), emission.Normal([-2, 0, 2], 1)
        model = bh.HSMM(
            sojourn=sojourn.Nonparametric(table, by=by), emission=levels, transition=JUMPS
        )
        y = simulated(model, 40)
        logp = logp_of(y, transition=JUMPS, sojourn=table, emission=levels)
        assert logp.eval() == pytest.approx(model.loglik(y), abs=1e-9)


def test_vector_and_dict_emissions():
    model = MODELS["HSMM-emission-MvNormal"]
    y, chain = simulated(model, 40), {"transition": SWAP, "sojourn": model.sojourn}
    y[3] = np.nan
    law = pm.MvNormal.dist(model.emission.mu, model.emission.cov)
    assert logp_of(y, emission=law, **chain).eval() == pytest.approx(model.loglik(y), abs=1e-8)
    y[4, 0] = np.nan
    with pytest.raises(ValueError, match=r"position 4 is partly missing"):
        logp_of(y, emission=law, **chain)
    both = emission.Independent(a=emission.Gamma([1, 5], 1), b=emission.Poisson([1, 4]))
    model = model.replace(emission=both)
    table = simulated(model, 40).astype(float)[["b", "a"]]
    table.iloc[2, 0] = table.iloc[9, 1] = np.nan
    laws = {"a": pm.Gamma.dist(mu=np.array([1.0, 5]), sigma=1), "b": emission.Poisson([1, 4])}
    assert logp_of(table, emission=laws, **chain).eval() == pytest.approx(model.loglik(table))


def enumerated(y, mu, transition, initial, level):
    """A stay follows the row of its first step, and a jump that of the step it enters."""
    total = 0.0
    for path in itertools.product(range(3), repeat=len(y)):
        runs = [(state, len(list(run))) for state, run in itertools.groupby(path)]
        weight, t = initial[path[0]] * stats.norm.pdf(y, level[range(len(y)), path]).prod(), 0
        for (state, length), following in zip(runs, [*runs[1:], None], strict=True):
            if following is None:
                weight *= stats.poisson.sf(length - 2, mu[t, state])
            else:
                weight *= stats.poisson.pmf(length - 1, mu[t, state])
                weight *= transition[t + length, state, following[0]]
            t += length
        total += weight
    return np.log(total)


@pytest.mark.parametrize("law", [sojourn.Poisson, pm.Poisson.dist])
def test_parameters_that_vary_in_time_match_enumeration(law):
    rng, initial = np.random.default_rng(1), [0.2, 0.5, 0.3]
    mu, logits, level = pt.tensor(shape=(5, 3)), pt.tensor(shape=(5, 3, 3)), pt.tensor(shape=(5, 3))
    point = {
        mu: rng.uniform(0.3, 3, (5, 3)),
        logits: rng.normal(size=(5, 3, 3)),
        level: rng.normal(size=(5, 3)),
    }
    weights = pt.exp(logits) * (1 - np.eye(3))
    transition, y = weights / weights.sum(-1, keepdims=True), rng.normal(size=5)
    with pm.Model() as model:
        data = {x: pm.Data(f"data{k}", value) for k, (x, value) in enumerate(point.items())}
        bh.HiddenSemiMarkov(
            "y",
            transition=graph_replace(transition, data, strict=False),
            initial=initial,
            sojourn=law(data[mu]),
            shift=None if law is sojourn.Poisson else 1,
            emission=pm.Normal.dist(data[level], 1),
            observed=y,
        )
    inputs = {shared: shared.type() for shared in data.values()}
    logp = graph_replace(model.logp(), inputs)
    at = dict(zip(inputs.values(), point.values(), strict=True))
    expected = enumerated(
        y, point[mu], transition.eval({logits: point[logits]}), initial, point[level]
    )
    assert logp.eval(at) == pytest.approx(expected, abs=1e-9)
    assert_gradient(logp, at)


def test_groups_equal_a_row_for_each_step():
    y, groups, mu = simulated(PLAIN, 60), np.arange(60) % 4, np.arange(2.0, 10).reshape(4, 2)
    common = {"transition": SWAP, "emission": PLAIN.emission}
    grouped = logp_of(y, sojourn=sojourn.Poisson(mu), groups=groups, **common)
    assert grouped.eval() == pytest.approx(
        logp_of(y, sojourn=sojourn.Poisson(mu[groups]), **common).eval()
    )


def test_parameters_by_sequence_with_known_states():
    lengths, mu = [7, 30, 12], np.array([[2.0, 5], [4, 4], [9, 1]])
    level, ys = mu / 3, PLAIN.simulate(lengths, random_seed=1)[0]
    known = np.full(49, np.nan)
    known[[5, 20]] = 1, 0
    expected = sum(
        PLAIN.with_params(sojourn_mu=m, emission_mu=v).loglik(y, known_states=k)
        for m, v, y, k in zip(mu, level, ys, np.split(known, [7, 37]), strict=True)
    )
    common = {
        "transition": SWAP,
        "sojourn": sojourn.Poisson(mu),
        "emission": emission.Normal(level, 1),
    }
    joined = logp_of(np.concatenate(ys), lengths=lengths, known_states=known, **common)
    assert joined.eval() == pytest.approx(expected, abs=1e-8)
    assert logp_of(ys, known_states=known, **common).eval() == pytest.approx(expected, abs=1e-8)


def test_graph_size_does_not_grow_with_the_sequences():
    def nodes(count):
        lengths = np.random.default_rng(0).integers(5, 51, count)
        with pm.Model() as model:
            stay = pm.Gamma("stay", 2, 0.5, shape=(count, 2))
            arguments = {
                "sojourn": sojourn.Poisson(stay),
                "emission": PLAIN.emission,
                "lengths": lengths,
            }
            bh.HiddenSemiMarkov("y", transition=SWAP, observed=np.zeros(lengths.sum()), **arguments)
        return len(list(pytensor.graph.traversal.ancestors([model.logp()])))

    assert nodes(50) == nodes(3)
    assert nodes(500) == nodes(100)  # with so many, the laws are blended


@pytest.mark.parametrize(("mu", "stay"), [([10, 10], 400), ([800, 5], 800), ([3000, 5], 100)])
def test_no_table_length_has_to_be_chosen(mu, stay):
    model = bh.HSMM(sojourn=sojourn.Poisson(mu), emission=emission.Normal([0, 60], 1))
    y, mean = np.repeat([0.0, 60, 0, 60], [9, 11, stay, 8]), pt.vector(shape=(2,))
    logp = logp_of(y, transition=SWAP, sojourn=sojourn.Poisson(mean), emission=model.emission)
    assert logp.eval({mean: mu}) == pytest.approx(model.loglik(y), abs=1e-7)
    slope = pt.grad(logp, mean).eval({mean: mu})[0]
    up, down = (model.with_params(sojourn_mu=[mu[0] + h, mu[1]]).loglik(y) for h in (1e-3, -1e-3))
    assert slope == pytest.approx((up - down) / 2e-3, rel=1e-5)


def test_impossible_data_and_wild_parameters_give_minus_infinity():
    y, mean = np.repeat([0, 1, 0], 4), pt.vector(shape=(2,))
    certain = emission.Bernoulli([0, 1])
    table = [[0, 0, 0.5, 0, 0.5]] * 2
    assert logp_of(y, transition=SWAP, sojourn=table, emission=certain).eval() == -np.inf
    logp = logp_of(y, transition=SWAP, sojourn=sojourn.Poisson(mean), emission=certain)
    for wild in (1e12, np.inf, np.nan, -1.0):
        assert logp.eval({mean: [wild, 3]}) == -np.inf


def test_new_data_of_a_new_length():
    first, second = simulated(PLAIN, 30), simulated(PLAIN, 45, seed=1)
    with pm.Model(coords={"time": range(30), "state": ["low", "high"]}) as model:
        stay = pm.Gamma("stay", 2, 0.5, dims="state", default_transform=None)
        level = pm.Normal("level", dims="state")
        bh.HiddenSemiMarkov(
            "y",
            transition=SWAP,
            sojourn=sojourn.Poisson(stay),
            emission=pm.Normal.dist(level, 1),
            observed=pm.Data("data", first, dims="time"),
            dims="time",
        )
        logp, point = model.compile_logp(model["y"]), {"stay": [3.0, 6], "level": [0.0, 3]}
        assert logp(point) == pytest.approx(PLAIN.loglik(first))
        pm.set_data({"data": second}, coords={"time": range(45)})
        assert logp(point) == pytest.approx(PLAIN.loglik(second))
        prior = pm.sample_prior_predictive(3, random_seed=1)["prior_predictive"]["y"]
    assert dict(prior.sizes) == {"chain": 1, "draw": 3, "time": 45}
    assert isinstance(model["y"].owner.op, bh.HiddenSemiMarkov)


@pytest.mark.parametrize("law", [emission.Normal([0, 50], 1), pm.Normal.dist([0, 50], 1)])
def test_draws_follow_the_model(law):
    dist = bh.HiddenSemiMarkov.dist(
        transition=SWAP, sojourn=PLAIN.sojourn, emission=law, shape=20_000
    )
    first, second = pm.draw(dist, 2, random_seed=1)
    stays = bh.spells((first > 25).astype(int)).groupby("state")["length"]
    np.testing.assert_allclose(stays.mean(), [4, 7], rtol=0.04)
    np.testing.assert_allclose(stays.var(), [3, 6], rtol=0.12)
    assert first[first < 25].std() == pytest.approx(1, rel=0.04)
    assert not np.array_equal(first > 25, second > 25)
    np.testing.assert_array_equal(first, pm.draw(dist, 2, random_seed=1)[0])
    assert pm.logp(dist, first).eval() == pytest.approx(
        PLAIN.with_params(emission_mu=[0, 50]).loglik(first)
    )


def test_the_op_pickles():
    mean = pt.vector(shape=(2,))
    logp = logp_of(
        simulated(PLAIN, 30),
        transition=SWAP,
        sojourn=sojourn.Poisson(mean),
        emission=PLAIN.emission,
    )
    function = pytensor.function([mean], logp)
    assert pickle.loads(pickle.dumps(function))([3, 6]) == function([3, 6])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transition": [[0.5, 0.5], [1, 0]]}, "diagonal of an embedded"),
        ({"transition": pm.Dirichlet.dist(np.ones((2, 2)))}, "diagonal of transition must be 0"),
        ({"transition": [[0, 1], [0, 0]]}, "no stationary start"),
        ({"initial": "free"}, "pass a pm.Dirichlet"),
        ({"initial": [0.5, 0.6]}, "sum to 1"),
        ({"sojourn": pm.Poisson.dist(3)}, "Give shift="),
        ({"sojourn": pm.Poisson.dist(3), "shift": 0}, "could last 0 steps"),
        ({"sojourn": pm.Gamma.dist(3, 1)}, "discrete PyMC"),
        ({"sojourn": sojourn.Poisson()}, "mu has no value"),
        ({"sojourn": sojourn.Poisson([-1, 2])}, "must be positive"),
        ({"sojourn": sojourn.Poisson([1, 2, 3])}, r"has shape \(3,\)"),
        ({"sojourn": sojourn.Poisson(np.ones((4, 2)))}, "each of the 10 time steps"),
        ({"sojourn": [[0.5, 0.6], [0.5, 0.5]]}, "sum to 1"),
        ({"emission": pm.Normal.dist(np.zeros(10))}, r"batch shape \(10,\)"),
        ({"emission": "normal"}, "emission must be"),
        ({"emission": emission.Gamma([1, 2], 1)}, "values above 0"),
        ({"lengths": [4, 5]}, "add up to"),
        ({"known_states": [2] * 10}, "from 0 to 1"),
        ({"groups": [0, 1]}, "for each time step"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    arguments = {"transition": SWAP, "sojourn": PLAIN.sojourn, "emission": PLAIN.emission}
    with pytest.raises((ValueError, TypeError), match=message):
        logp_of(np.zeros(10), **arguments | changes)


def test_tensors_tell_the_symbols_and_a_table_of_stays_is_drawn():
    probs = pt.as_tensor([[1.0, 0, 0], [0, 0, 1.0]]) * pytensor.shared(1.0)
    dist = bh.HiddenSemiMarkov.dist(
        transition=[[0, 1], [1, 0]],
        initial=[1, 0],
        sojourn=[[0, 1, 0], [0, 0, 1]],
        emission=bh.emission.Categorical(probs),
        shape=7,
    )
    assert pm.draw(dist, random_seed=0, mode="FAST_COMPILE").tolist() == [0, 0, 2, 2, 2, 0, 0]
