import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.models.forecasting import forecast_mixture
from bayeshsmm.models.model import read_data

JUMPS = [[0, 0.7, 0.3], [0.4, 0, 0.6], [0.9, 0.1, 0]]
NORMAL = emission.Normal([0, 2, 4], [1, 0.5, 2])
RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": np.sin(np.arange(3000) / 5).round(1)})


def hsmm(law=None, family=NORMAL, transition=JUMPS, **more):
    law = law or sojourn.Poisson([2, 4, 6])
    return bh.HSMM(sojourn=law, emission=family, transition=transition, **more)


def seasonal():
    model = hsmm(formulas=dict.fromkeys(["sojourn_mu", "transition", "emission_mu"], "~ x"))
    model = read_data(model, np.zeros(50), None, X[:50])[0]
    slopes = {k: np.add(v, [0, 0.5]) for k, v in model.params.items() if k.endswith("_coef")}
    return model.with_params(**slopes)


MODELS = {
    "poisson": hsmm(),
    "geometric": hsmm(sojourn.Geometric([0.1, 0.3, 0.5]), initial=[0.2, 0.3, 0.5]),
    "heavy": hsmm(sojourn.LogNormal([1, 1, 2], 1.5)),
    "by_pair": hsmm(sojourn.Nonparametric(RNG.dirichlet(np.ones(5), (3, 3)), by="transition")),
    "absorbing": hsmm(transition=[[0, 1, 0], [0, 0, 1], [0, 0, 0]], initial=[1, 0, 0]),
    "hmm": bh.HMM(transition=RNG.dirichlet(np.ones(3), 3), emission=NORMAL),
    "seasonal": seasonal(),
    "counts": hsmm(family=emission.NegativeBinomial([1, 5, 20], 3)),
    "symbols": hsmm(family=emission.Categorical(RNG.dirichlet(np.ones(3), 3), list("abc"))),
    "memory": hsmm(family=emission.Markov(RNG.dirichlet(np.ones(2), (3, 4)), list("ab"), order=2)),
    "rows": hsmm(family=emission.MvNormal([[0, 0], [2, 1], [4, 5]], [[1, 0.5], [0.5, 2]])),
    "columns": hsmm(
        family=emission.Independent(
            step=emission.Gamma([1, 3, 9], 1),
            turn=emission.VonMises([3, -3, 2], 4),
            wet=emission.Bernoulli([0.1, 0.5, 0.9]),
        )
    ),
}
OBSERVED = [
    MODELS["by_pair"].hidden_chain(),
    MODELS["hmm"].hidden_chain(),
    bh.MarkovChain(3, order=2, transition=RNG.dirichlet(np.ones(3), 9)),
]


def rows(model, start, stop, name="covariates"):
    return {name: X[start:stop].reset_index(drop=True)} if model.formulas else {}


def forecast(model, y, horizon):
    ahead = rows(model, len(y), len(y) + horizon, "future_covariates")
    return model.forecast(y, horizon, **rows(model, 0, len(y)), **ahead)


def assert_sums_over_paths(found, paths, joint):
    """`paths` run from the last observed step through three more."""
    weight = np.exp(joint - joint.max()) / np.exp(joint - joint.max()).sum()
    at, unbroken = np.eye(3)[paths], (paths == paths[:, :1]).cumprod(1)
    assert_allclose(found.state_probability, np.einsum("p,pts->ts", weight, at[:, 1:]), atol=1e-9)
    assert_allclose(found.stay_continues, weight @ unbroken[:, 1:], atol=1e-9)
    ending = np.einsum("p,ps,pk->sk", weight, at[:, 0], -np.diff(unbroken))
    assert_allclose(found.remaining_stay_by_state, ending, atol=1e-9)


@pytest.mark.parametrize("length", [1, 90])
@pytest.mark.parametrize("name", list(MODELS)[:7])
def test_states_and_stays_against_enumeration(name, length):
    model, paths = MODELS[name], np.array(list(itertools.product(range(3), repeat=4)))
    y = model.simulate(length, 1, **rows(model, 0, length))[0]
    known = [np.append(np.full(length - 1, np.nan), path) for path in paths]
    tables = {k: [v] * len(paths) for k, v in rows(model, 0, length + 3).items()}
    longer = [np.append(y, [np.nan] * 3)] * len(paths)
    joint = model.loglik(longer, True, known_states=known, **tables).to_numpy()
    assert_sums_over_paths(forecast(model, y, 3), paths, joint)


@pytest.mark.parametrize("model", OBSERVED)
def test_observed_chains_against_enumeration(model):
    y = model.simulate(30, 2)
    paths = np.array([(y[-1], *rest) for rest in itertools.product(range(3), repeat=3)])
    joint = model.loglik([np.append(y[:-1], path) for path in paths], True).to_numpy()
    assert_sums_over_paths(model.forecast(y, 3), paths, joint)


@pytest.mark.parametrize("name", ["symbols", "memory"])
def test_symbols_against_enumeration(name):
    model = MODELS[name]
    y, symbols = list(model.simulate(20, 3)[0]), model.emission.symbols
    futures = np.array(list(itertools.product(symbols, repeat=4)))
    weight = np.exp(model.loglik([[*y, *rest] for rest in futures], True) - model.loglik(y))
    expected = np.einsum("p,pta->ta", weight, futures[..., None] == np.array(symbols))
    assert_allclose(model.forecast(y, 4).symbol_probability, expected, atol=1e-9)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_intervals_are_those_of_the_mixture(unit):
    mu, sigma = unit * np.array([[0, 2, 4], [1, 5, 9]]), unit * np.array([1, 0.5, 2])
    models = [MODELS["poisson"].with_params(emission_mu=m, emission_sigma=sigma) for m in mu]
    y = models[0].simulate(30, 4)[0]
    weight = np.array([model.forecast(y, 5).state_probability for model in models]) / 2
    found = forecast_mixture(models, y, 5, prob=0.8)
    assert_allclose(found.observation_mean, np.einsum("mhs,ms->h", weight, mu))
    for end, level in [(found.observation_lower, 0.1), (found.observation_upper, 0.9)]:
        cdf = stats.norm(mu[:, None], sigma).cdf(end.data[:, None])
        assert_allclose((weight * cdf).sum((0, 2)), level)


def test_intervals_of_counts_angles_and_channels():
    found = MODELS["counts"].forecast([0, 4, 30], 3)
    law = stats.nbinom(3, 3 / (3 + np.array([[1], [5], [20]])))
    cdf = found.state_probability.data @ law.cdf(np.arange(300))
    assert_array_equal(found.observation_lower, (cdf >= 0.025).argmax(1))
    assert_array_equal(found.observation_upper, (cdf >= 0.975).argmax(1))
    found = hsmm(family=emission.VonMises([3, 3, 3], 4)).forecast([3.0], 1)
    assert_allclose(found.observation_mean, 3)
    assert_allclose(found.observation_upper, 3 + stats.vonmises(4).ppf(0.975))
    found = MODELS["rows"].forecast(np.ones((4, 2)), 2)
    assert_allclose(found.observation_mean, found.state_probability.data @ [[0, 0], [2, 1], [4, 5]])


def test_labels_and_many_sequences():
    model = seasonal()
    y = pd.Series([0.0, 1, 4, 2], pd.date_range("2020-01-01", periods=4, freq="MS"))
    past, ahead = X[:4].set_axis(y.index), {"v": X[9:11], "u": X[4:6]}
    data, tables = {"u": y, "v": y[:3]}, {"u": past, "v": past[:3]}
    many = model.forecast(data, 2, covariates=tables, future_covariates=ahead)
    for key in data:
        one = model.forecast(data[key], 2, covariates=tables[key], future_covariates=ahead[key])
        xr.testing.assert_allclose(many.sel(sequence=key, drop=True), one)
    assert one.time[0] == np.datetime64("2020-04-01")
    with pytest.raises(ValueError, match="Pass future_covariates="):
        model.forecast(y, 2, covariates=past)
    with pytest.raises(ValueError, match="need 2 rows"):
        model.forecast(y, 2, covariates=past, future_covariates=X[:3])


@pytest.mark.parametrize("name", MODELS)
def test_a_tracker_continues_the_filter(name):
    model = MODELS[name]
    y = model.simulate(400, 5, **rows(model, 0, 400))[0]
    tracker, parts = model.track(), []
    for start, stop in itertools.pairwise([0, 1, 2, 30, 31, 300, 301, 400]):
        piece = y[start:stop]
        if stop - start == 1 and not model.formulas:
            piece = y.iloc[start] if name == "columns" else y[start]
        parts.append(tracker.update(piece, **rows(model, start, stop)))
    expected = model.filter(y, **rows(model, 0, 400))
    pd.testing.assert_frame_equal(pd.concat(parts), expected, atol=1e-8, check_index_type=False)
    assert_allclose(tracker.probabilities, expected.iloc[-1], atol=1e-8)
    assert tracker.loglik == pytest.approx(model.loglik(y, **rows(model, 0, 400)), abs=1e-7)
    found = tracker.forecast(700, **rows(model, 400, 1100, "future_covariates"))
    xr.testing.assert_allclose(found, forecast(model, y, 700), atol=1e-8)


def test_a_stay_that_outlasts_the_table():
    model = bh.HSMM(sojourn=sojourn.Poisson([9, 9]), emission=emission.Normal([0, 30], 1))
    y = np.concatenate([model.simulate(300, 6)[0], np.zeros(400), np.full(5, 30.0)])
    tracker = model.track(y[:300])
    for start in range(300, 700, 20):
        tracker.update(y[start : start + 20])
    # At an age far past its mean, a Poisson stay goes on with probability near mu / age.
    assert tracker.forecast(1).stay_continues.item() == pytest.approx(9 / 400, rel=0.05)
    xr.testing.assert_allclose(tracker.forecast(4), model.forecast(y[:700], 4), atol=1e-9)
    tracker.update(y[700:])
    assert tracker.loglik == pytest.approx(model.loglik(y), abs=1e-7)


def test_a_tracker_revives_a_state_that_had_underflowed():
    law = sojourn.Nonparametric(np.eye(210)[[-1, -1]])
    model = bh.HSMM(sojourn=law, emission=emission.Normal([0, 4], 1), initial=[0.5, 0.5])
    tracker = model.track(np.zeros(100))
    tracker.update(np.full(110, 4.0))
    assert tracker.loglik == pytest.approx(-993.670239153541, abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_tracker_is_exact_on_data_that_the_model_does_not_suit(seed):
    rng = np.random.default_rng(seed)
    laws = [
        sojourn.Poisson([1, 30, 6], min_duration=2),
        sojourn.LogNormal([1, 3, 2], 1),
        sojourn.DiscreteWeibull([0.99, 0.5, 0.9], [2, 0.6, 1]),
        sojourn.Nonparametric([[0.5, 0, 0, 0.5], [0, 0, 1, 0], [0.9, 0.1, 0, 0]]),
    ]
    model = hsmm(laws[seed % 4], initial="stationary" if seed < 8 else [0.2, 0.3, 0.5])
    y = np.repeat(rng.choice([-20, 0, 2, 4, 30, np.nan], 12), rng.integers(1, 200, 12))
    tracker = model.track()
    found = pd.concat([tracker.update(piece) for piece in np.array_split(y, 25)])
    assert_allclose(found, model.filter(y), atol=1e-8)
    assert tracker.loglik == pytest.approx(model.loglik(y), rel=1e-11)


def test_a_tracker_of_bounded_stays_keeps_no_past():
    model = MODELS["by_pair"]
    short, long = (len(pickle.dumps(model.track(model.simulate(n, 7)[0]))) for n in (300, 5000))
    assert long < short + 100


def test_a_failed_update_changes_nothing():
    model, days = MODELS["absorbing"], pd.date_range("2020-01-01", periods=6)
    tracker = model.track(pd.Series([0.0, 0.1, 0.2], days[:3]))
    with pytest.raises(ValueError, match="skips"):
        tracker.update(pd.Series([1.0], days[4:5]))
    with pytest.raises(ValueError, match="impossible under this model at position 1"):
        tracker.update([1.0, 1.0], known_states=[1, 0])
    tracker.update(None)
    tracker.update(2.0, known_states=1)
    expected = model.loglik([0, 0.1, 0.2, None, 2], known_states=[None] * 4 + [1])
    assert tracker.loglik == pytest.approx(expected)


@pytest.mark.parametrize("model", [*MODELS.values(), *OBSERVED])
def test_residuals_are_white_noise(model):
    drawn = model.simulate(2000, 8, **rows(model, 0, 2000))
    y = drawn[0] if isinstance(drawn, tuple) else drawn
    found = pd.DataFrame(model.residuals(y, 9, **rows(model, 0, 2000))).dropna()
    assert len(found) >= 1998
    for _, column in found.items():
        assert stats.kstest(column, "norm").pvalue > 1e-3
        assert abs(column.autocorr()) < 0.08


def test_residuals_are_places_in_the_forecast():
    model = MODELS["poisson"]
    y = pd.Series([0.3, np.nan, 2.5, 1.0, 900], list("abcde"))
    found = model.residuals(y)
    weight = model.forecast(y[:3], 1).state_probability.data[0]
    assert stats.norm.cdf(found["d"]) == pytest.approx(
        weight @ stats.norm([0, 2, 4], [1, 0.5, 2]).cdf(1)
    )
    assert np.isnan(found["b"])
    assert 8 < found["e"] < 8.3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MODELS["heavy"].forecast([0.0], 200_000), "Shorten it"),
        (lambda: MODELS["hmm"].forecast([0.0], 0), "whole number from 1"),
        (lambda: MODELS["hmm"].forecast([0.0], 2, prob=95), "between 0 and 1"),
        (lambda: MODELS["hmm"].forecast([0.0], 2, future_covariates=X[:2]), "no formulas"),
        (lambda: MODELS["memory"].forecast(["a", "b", None], 2), "ends without them"),
        (lambda: MODELS["hmm"].track([[0.0, 1.0], [1.0]]), "one sequence"),
        (lambda: MODELS["hmm"].track().forecast(2), "no data yet"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_known_last_state_starts_the_forecast():
    model = bh.HMM(transition=[[0.9, 0.1], [0.3, 0.7]], emission=bh.emission.Normal([0, 1], 1))
    found = model.forecast([0.0, 0.0], 2, known_states=[None, 1])["state_probability"]
    np.testing.assert_allclose(found, [[0.3, 0.7], [0.48, 0.52]])
    np.testing.assert_allclose(model.embedded_transition(), [[0, 1], [1, 0]])
