"""Inputs of the kinds that break HMM libraries, through a model's own methods."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.models.labels import relabelled
from bayeshsmm.models.model import likelihood_of, structure_of
from tests.mle.scores import assert_score_matches_finite_differences
from tests.zoo import MODELS, SOJOURNS, simulated

TWO_LEVELS = MODELS["HSMM-sojourn-Poisson"]
UNDERFLOW = [
    ([0, 4], 210, [0.5, 0.5], [0] * 100 + [4] * 110, -993.670239153541),
    ([0, 20], 1, [0.5, 0.5], [-30, 0, 20, 0, 20], -1254.594692666023),
    ([0, 20], 1, [1, 0], [20, -17.2], -893.757877066410),
    ([0, 40], 1, [0.5, 0.5], [0, 0, 0, 0], -1603.675754132819),
]


@pytest.mark.parametrize(("means", "stay", "initial", "data", "expected"), UNDERFLOW)
def test_underflow(means, stay, initial, data, expected):
    model = bh.HSMM(
        sojourn=sojourn.Nonparametric(np.eye(stay)[-1]),
        emission=emission.Normal(means, 1),
        initial=initial,
    )
    assert model.loglik(data) == pytest.approx(expected, abs=1e-9)
    likelihood, params = likelihood_of(model, data)
    assert likelihood.evaluate(params).loglik == pytest.approx(expected, abs=1e-9)
    assert_allclose(model.smooth(data).iloc[-1], model.filter(data).iloc[-1], atol=1e-12)
    assert expected - np.log(2) - 1e-9 <= model.viterbi(data)[1] <= expected + 1e-9
    assert_score_matches_finite_differences(model, data, size=1e-6)  # paths tie, so it bends fast


def test_one_sequence_that_needs_logs_does_not_spoil_the_others():
    model = bh.HSMM(
        sojourn=sojourn.Nonparametric([1]), emission=emission.Normal([0, 20], 1), initial=[0.5, 0.5]
    )
    data = [[0, 20, 1], [-30, 0, 20, 0, 20], [19, 1]]
    assert_allclose(
        model.smooth(data), np.vstack([model.smooth(each) for each in data]), atol=1e-14
    )
    assert_score_matches_finite_differences(model, data, size=1e-6)  # paths tie, so it bends fast


def log_pmfs(family, size):
    """The two states' laws from SciPy, independently of ours."""
    k, (a, b) = np.arange(1, size + 1), [*(v[:, None] for v in family.given.values()), None][:2]
    match type(family).__name__:
        case "Geometric":
            return stats.geom.logpmf(k, a)
        case "Poisson":
            return stats.poisson.logpmf(k - family.min_duration, a)
        case "NegativeBinomial":
            return stats.nbinom.logpmf(k - 1, b, b / (a + b))
        case "Logarithmic":
            return k * np.log(a) - np.log(k) + stats.logser.logpmf(1, a) - np.log(a)
        case "DiscreteWeibull":
            survival = np.arange(size + 1) ** b * np.log(a)
        case "Gamma":
            survival = stats.gamma.logsf(np.arange(size + 1), (a / b) ** 2, scale=b**2 / a)
        case "LogNormal":
            survival = stats.lognorm.logsf(np.arange(size + 1), b, scale=np.exp(a))
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = survival[:, :-1] + np.log(-np.expm1(np.diff(survival)))
    return np.where(np.isnan(logs), -np.inf, logs)


UNBOUNDED = [
    *(
        SOJOURNS[name]
        for name in SOJOURNS
        if name.split("-")[0] not in ("Nonparametric", "Uniform", "own", "shared", "mixed")
    ),
    sojourn.Poisson([800, 3]),
    sojourn.Poisson([0, 3]),
    sojourn.NegativeBinomial([10, 300], [0.05, 40]),
    sojourn.DiscreteWeibull([0.6, 0.9], [0.35, 0.5]),
    sojourn.Logarithmic([0.9995, 0.5]),
    sojourn.LogNormal([2, 1], [1.2, 0.05]),
]


@pytest.mark.parametrize("initial", ["stationary", [0.4, 0.6]], ids=str)
@pytest.mark.parametrize("family", UNBOUNDED, ids=repr)
def test_unbounded_laws_give_the_answer_of_a_full_table(family, initial):
    states = np.repeat([0, 1, 0, 1, 0, 1, 0], [9, 12, 400, 8, 11, 10, 150])
    y = np.random.default_rng(0).normal(2.5 * states)
    model = bh.HSMM(sojourn=family, emission=emission.Normal([0, 2.5], 1), initial=initial)
    # One table that follows every stay that the data allow, and has the exact mass and mean beyond.
    logs, size = log_pmfs(family, 400_000), len(y)
    mass = logsumexp(logs[:, size:], axis=1)
    overshoot = logsumexp(logs[:, size + 1 :] + np.log(np.arange(1, 400_000 - size)), axis=1)
    weights = np.full((2, 2, 2), -np.inf)
    weights[0, :, 0] = weights[1, :, 1] = 0
    likelihood, params = likelihood_of(model, y)
    chain = likelihood.tables(params)[0]._replace(
        log_stay=np.column_stack([logs[:, :size], mass, overshoot])[None]
    )
    whole = (likelihood.log_emission(params), chain, weights, likelihood.binding.layout)
    expected = bh.engine.expectations(*whole, bh.engine.BY_TIME, np.empty(0))
    assert model.loglik(y) == pytest.approx(expected.loglik[0], abs=1e-8)
    assert_allclose(model.smooth(y), expected.occupancy.T, atol=1e-8)
    assert_allclose(model.filter(y), bh.engine.filtering(*whole).probabilities, atol=1e-8)
    assert model.viterbi(y)[1] == pytest.approx(bh.engine.viterbi(*whole)[1][0], abs=1e-8)


def test_impossible_data_say_where():
    stays = sojourn.Nonparametric([0, 0, 0.5, 0, 0.5])
    model = bh.HSMM(sojourn=stays, emission=emission.Bernoulli([0, 1]), initial=[0.5, 0.5])
    data = {"fine": [0, 0, 0, 1], "odd": [0, 0, 0, 1, 1, 1, 1, 0, 0]}
    assert list(np.isneginf(model.loglik(data, per_sequence=True))) == [False, True]
    chain = bh.SemiMarkovChain(2, sojourn=stays, initial=[0.5, 0.5])
    assert chain.loglik(data) == -np.inf
    for call in (
        model.filter,
        model.smooth,
        model.viterbi,
        model.sample_states,
        lambda d: bh.fit_mle(model, d),
        lambda d: bh.fit_mle(chain, d),
    ):
        with pytest.raises(ValueError, match=r"impossible .* position 7 of sequence 'odd'"):
            call(data)


@pytest.mark.parametrize("unseen", [3, 6, -1])
def test_unseen_symbol(unseen):
    data = [1, 2, 4, 4, 2, 1, 1, 4] * 5
    fitted = bh.fit_mle(bh.HMM(1, emission=emission.Categorical()), data).model
    with pytest.raises(ValueError, match=f"symbol {unseen} at position 2 .* symbols="):
        fitted.loglik([1, 2, unseen])
    declared = bh.HMM(1, emission=emission.Categorical(symbols=[1, 2, 4, unseen]))
    assert bh.fit_mle(declared, data).model.loglik([1, 2, unseen]) == -np.inf


@pytest.mark.parametrize(
    ("family", "data", "message"),
    [
        (
            emission.Gamma(),
            [0.4, 0, 2.1, 0, 3.0],
            "above 0.* 0 at position 1; 0 at position 3.*ZeroInflated",
        ),
        (emission.Normal(), [0.4, np.inf], "inf at position 1"),
        (emission.Poisson(), [1, 2.5, -1], "2.5 at position 1; -1 at position 2"),
        (emission.Bernoulli(), [0, 1, 2], "2 at position 2"),
        (emission.VonMises(), [10, 350], "np.radians"),
        (emission.Normal(), ["a", "b"], "Categorical"),
        (emission.Categorical(), np.linspace(0, 1, 99), "look like measurements"),
        (emission.Normal(), np.zeros((3, 6)), r"\(3, 6\)"),
    ],
)
def test_values_outside_the_support(family, data, message):
    with pytest.raises(ValueError, match=message):
        bh.fit_mle(bh.HMM(2, emission=family), data)


def test_known_states_are_obeyed():
    y, known = np.zeros(10), [None] * 5 + [1] + [None] * 4
    paths = [p for p in itertools.product((0, 1), repeat=10) if p[5] == 1]
    chain = bh.SemiMarkovChain(sojourn=TWO_LEVELS.sojourn)
    emitted = stats.norm.logpdf(0, TWO_LEVELS.emission.mu, TWO_LEVELS.emission.sigma)
    scores = chain.loglik(paths, per_sequence=True) + emitted[np.array(paths)].sum(1)
    assert TWO_LEVELS.loglik(y, known_states=known) == pytest.approx(logsumexp(scores), abs=1e-10)
    smoothed = np.exp(scores - logsumexp(scores)) @ np.array(paths)
    assert_allclose(TWO_LEVELS.smooth(y, known_states=known)[1], smoothed, atol=1e-12)
    assert_array_equal(TWO_LEVELS.viterbi(y, known_states=known)[0], paths[scores.argmax()])
    assert (TWO_LEVELS.sample_states(y, 50, 0, known_states=known)[:, 5] == 1).all()


@pytest.mark.parametrize("name", [name for name in MODELS if "Chain" in name])
def test_gaps_in_an_observed_chain_are_summed_out(name):
    model = MODELS[name]
    sequence, gaps = list(simulated(model, 12)), [0, 4, 5, 11]
    completed = [
        [dict(zip(gaps, states, strict=True)).get(t, state) for t, state in enumerate(sequence)]
        for states in itertools.product(model.states, repeat=len(gaps))
    ]
    gapped = [None if t in gaps else state for t, state in enumerate(sequence)]
    assert model.loglik(gapped) == pytest.approx(
        logsumexp(model.loglik(completed, per_sequence=True)), abs=1e-8
    )


def test_a_missing_channel_is_summed_out():
    model = MODELS["HSMM-emission-MvNormal"]
    y = simulated(model, 40)
    y[:, 0] = np.nan
    mu, cov = model.emission.mu, model.emission.cov
    marginal = model.replace(emission=emission.Normal(mu[:, 1], np.sqrt(cov[:, 1, 1])))
    assert model.loglik(y) == pytest.approx(marginal.loglik(y[:, 1]), abs=1e-10)


def test_markov_emissions_condition_on_the_symbols_after_a_gap():
    probs = np.random.default_rng(0).dirichlet(np.ones(2), 4)
    model = bh.HMM(emission=emission.Markov([probs], "ab", order=2))
    expected = np.log(probs[0b01, 1] * probs[0b11, 0] * probs[0b10, 0])
    assert model.loglik([[*"abba", None, *"baa"], ["b"]]) == pytest.approx(expected)


def test_results_keep_the_index_and_the_labels():
    model = TWO_LEVELS.replace(states=["<b>", "$x$"])
    y, states = model.simulate(30, 0)
    series = pd.Series(y, pd.date_range("2020-03-20", periods=30, tz="Europe/Paris", name="day"))
    assert set(states) == set(model.states)
    for table in (model.filter(series), model.smooth(series)):
        assert table.index.equals(series.index)
        assert tuple(table.columns) == model.states
    assert model.viterbi(series)[0].index.equals(series.index)
    assert model.sample_states(series, 2).indexes["time"].equals(series.index)
    grouped = series.groupby(np.repeat(["a", "b"], 15))
    assert_allclose(model.smooth(grouped).loc["b"], model.smooth(series[15:]))
    assert model.sample_states(grouped, 2).shape == (2, 30)
    with pytest.raises(ValueError, match="asfreq"):
        model.smooth(series.drop(series.index[4]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([name for name in MODELS if name.startswith("H") and "mixed" not in name]),
    st.randoms(),
)
def test_relabelling_states_and_reordering_sequences(name, random):
    model = MODELS[name]
    data = simulated(model, [30, 1, 17], seed=random.randrange(1000))
    order = np.array(random.sample(range(len(model.states)), len(model.states)))
    other = model.with_params(**relabelled(structure_of(model), dict(model.params), order))
    assert other.loglik(data[::-1]) == pytest.approx(model.loglik(data), abs=1e-9)
    assert_allclose(other.smooth(data), model.smooth(data).iloc[:, order], atol=1e-9)
    assert other.viterbi(data[::-1])[1] == pytest.approx(model.viterbi(data)[1], abs=1e-9)


@pytest.mark.parametrize("at_the_start", [False, True])
@pytest.mark.parametrize("length", [300, 450, 590])
def test_a_stay_cut_short_near_the_end_of_the_table_has_its_own_survival(length, at_the_start):
    """The table's tail only bounds this law, and begins within the data."""
    laws = bh.sojourn.DiscreteWeibull([0.9, 0.5], [1, 0.6])
    model = bh.HSMM(sojourn=laws, emission=bh.emission.Normal([0, 50], 1), initial=[0.5, 0.5])
    model = model.replace(first="under_way") if at_the_start else model
    path = np.append(np.tile([1, 0], 400), np.ones(length, int))[:: -1 if at_the_start else 1]
    # The states are as good as seen, and a Weibull stay lasts to k + 1 with probability q^(k^beta).
    lasts = [q ** np.arange(10**6) ** beta for q, beta in ((0.9, 1.0), (0.5, 0.6))]
    expected = np.log(0.5 * lasts[1][length - 1]) + 400 * np.log(0.1 * 0.5)
    expected += len(path) * -0.5 * np.log(2 * np.pi)
    expected -= np.log(lasts[1].sum() * 0.5) if at_the_start else 0.0
    y = 50.0 * path
    assert model.loglik(y) == pytest.approx(expected, abs=1e-8)
    assert model.viterbi(y)[1] == pytest.approx(expected, abs=1e-8)
    assert model.log_forward(y).iloc[-1].max() == pytest.approx(expected, abs=1e-8)
