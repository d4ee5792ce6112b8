"""Inputs of the kinds that break HMM libraries, by maximum likelihood."""

import _thread
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.mle.scores import assert_score_matches_finite_differences
from tests.zoo import MODELS, simulated, without_values

TWO_LEVELS = MODELS["HSMM-sojourn-Poisson"]


@pytest.mark.parametrize("scale", [0.03, 1000])
@pytest.mark.parametrize("joint", [True, False])
def test_units_change_nothing_else(scale, joint):
    means = np.outer([0, 1], np.ones(6))
    truth = TWO_LEVELS.replace(emission=emission.MvNormal(means, np.eye(6)))
    y = simulated(truth, 200)
    family = (
        emission.MvNormal()
        if joint
        else emission.Independent(**dict.fromkeys("abcdef", emission.Normal()))
    )
    model = bh.HSMM(2, sojourn=sojourn.Poisson(), emission=family)
    plain, scaled = (bh.fit_mle(model, y * factor, random_seed=0) for factor in (1, scale))
    assert scaled.loglik == pytest.approx(plain.loglik - 1200 * np.log(scale), abs=1e-6)
    before, after = plain.summary(), scaled.summary()
    power = [2 if "_cov" in row else int(row.startswith("emission")) for row in before.index]
    assert_allclose(after.mle / float(scale) ** np.array(power), before.mle, atol=1e-4)
    assert_allclose(after.se / float(scale) ** np.array(power), before.se, rtol=1e-3)
    assert_score_matches_finite_differences(scaled.model, y * scale)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e7)])
def test_extreme_units(scale, offset):
    y, model = simulated(TWO_LEVELS, 400), without_values(TWO_LEVELS)
    plain, moved = (bh.fit_mle(model, each, random_seed=0) for each in (y, y * scale + offset))
    assert moved.converged
    assert moved.loglik == pytest.approx(plain.loglik - 400 * np.log(scale), abs=1e-5)


@pytest.mark.parametrize("initial", [[0.5, 0.5], [1, 0]])
def test_outlier(initial):
    y = np.random.default_rng(0).normal(size=500)
    y[0] = 100
    model = bh.HMM(
        emission=emission.Normal([0, 50], 1), transition=[[0.9, 0.1], [0.5, 0.5]], initial=initial
    )
    with np.errstate(divide="ignore"):
        forward = np.log(initial)
    for value in y:
        joint = forward + stats.norm.logpdf(value, [0, 50])
        forward = np.logaddexp.reduce(joint[:, None] + np.log(model.transition))
    assert model.loglik(y) == pytest.approx(np.logaddexp.reduce(joint), abs=1e-8)
    assert_score_matches_finite_differences(model, y)


@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
@pytest.mark.parametrize(
    "family",
    [
        emission.Normal(),
        emission.StudentT(),
        emission.Gamma(),
        emission.VonMises(),
        emission.MvNormal(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("kind", ["HMM", "HSMM"])
def test_a_collapsed_variance_never_wins_silently(kind, family):
    y = np.append(np.abs(np.random.default_rng(0).normal(size=100)), np.full(30, 2.0))
    more = {"sojourn": sojourn.NegativeBinomial()} if kind == "HSMM" else {}
    fit = bh.fit_mle(getattr(bh, kind)(2, emission=family, **more), y, random_seed=0)
    assert np.isfinite(fit.loglik)
    assert any("collapsed" in note and "state" in note for note in fit.notes)
    if fit.converged:
        assert fit.loglik < -100
    else:
        assert fit.summary().note.str.contains("collapsed").any()


@pytest.mark.parametrize("method", ["auto", "em"])
def test_a_start_that_collapses_is_reported(method):
    y = np.append(np.random.default_rng(0).normal(size=100), np.full(30, 2.0))
    model = bh.HMM(
        ["calm", "stuck"], emission=emission.Normal([0, 2], 1), transition=np.full((2, 2), 0.5)
    )
    with pytest.warns(bh.FitWarning, match="state 'stuck' collapsed"):
        fit = bh.fit_mle(model, y, method=method)
    assert not fit.converged
    assert np.isfinite(fit.model.loglik(y))


@pytest.mark.parametrize("initial", ["stationary", "free"])
@pytest.mark.parametrize(
    "family",
    [None, sojourn.Geometric(), sojourn.Nonparametric(), sojourn.NegativeBinomial()],
    ids=repr,
)
def test_state_never_left(family, initial):
    model = (
        bh.SemiMarkovChain(sojourn=family, initial=initial)
        if family
        else bh.MarkovChain(initial=initial)
    )
    fit = bh.fit_mle(model, "AABBAAC")
    assert fit.model.loglik("AABBAAC") == pytest.approx(fit.loglik)
    assert_allclose(fit.model.transition.sum(1), 1)
    row = fit.summary().filter(like="transition[C", axis=0)
    assert row.note.str.contains("not estimable").all()
    assert row.se.isna().all()


@pytest.mark.parametrize("method", ["auto", "em"])
def test_the_likelihood_never_falls_and_order_does_not_matter(method):
    rng = np.random.default_rng(0)
    data = [rng.normal(6, 1, 5), rng.normal(-1, 2, 50), simulated(TWO_LEVELS, 200)]
    fits = [bh.fit_mle(TWO_LEVELS, each, method=method) for each in (data, data[::-1])]
    assert all(fit.converged and np.diff(fit.trace).min() > -1e-9 for fit in fits)
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-6)
    with pytest.warns(bh.FitWarning, match="did not converge in 2 iterations"):
        short = bh.fit_mle(TWO_LEVELS, data, method=method, max_iter=2)
    assert not short.converged
    assert len(short.trace) == 3


def test_identical_states_are_not_a_converged_fit():
    y = simulated(TWO_LEVELS, 300)
    start = bh.HSMM(2, sojourn=sojourn.Poisson(5), emission=emission.Normal(1, 1))
    assert bh.fit_mle(start, y).loglik == pytest.approx(bh.fit_mle(TWO_LEVELS, y).loglik, abs=1e-6)
    with pytest.warns(bh.FitWarning, match="identical"):
        assert not bh.fit_mle(start, y, method="em").converged


@pytest.mark.parametrize("mean", [80, 800])
def test_long_stays_from_a_short_start(mean):
    truth = TWO_LEVELS.with_params(sojourn_mu=mean)
    y = simulated(truth, 12 * mean)
    best = bh.fit_mle(truth, y)
    assert bh.fit_mle(without_values(truth), y, random_seed=0).loglik == pytest.approx(
        best.loglik, abs=1e-5
    )
    start = truth.replace(sojourn=sojourn.NegativeBinomial(5, 1))
    assert bh.fit_mle(start, y).loglik > best.loglik - 1e-5


def test_short_windows_recover_the_mean_stay():
    truth = TWO_LEVELS.replace(sojourn=sojourn.NegativeBinomial(19, 5))
    windows = list(simulated(truth, 30_000).reshape(300, 100)[:, 50:80])
    table = bh.fit_mle(without_values(truth), windows, random_seed=0).summary(0.999)
    rows = table.filter(like="mean_sojourn", axis=0)
    assert ((rows.mle_lower < 20) & (rows.mle_upper > 20) & (rows.se < 1.5)).all()


@pytest.mark.parametrize("levels", [[0, 3, 6], [3, 6, 0]])
def test_left_to_right(levels):
    structure = {"transition": [[0, 1, 0], [0, 0, 1], [0, 0, 0]], "initial": [1, 0, 0]}
    states = np.repeat([0, 1, 2], [20, 30, 200])
    y = np.random.default_rng(0).normal(np.array(levels)[states], 0.5)
    fit = bh.fit_mle(
        bh.HSMM(sojourn=sojourn.Poisson(), emission=emission.Normal(), **structure),
        y,
        random_seed=0,
    )
    assert fit.converged
    assert fit.n_parameters == 2 + 6
    assert_array_equal(fit.model.transition, structure["transition"])
    assert_array_equal(fit.model.viterbi(y)[0], states)
    assert_allclose(fit.model.sojourn.mu[:2], [19, 29], atol=0.01)
    assert (fit.summary().se > 0).all()
    structure["transition"] = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]
    fit = bh.fit_mle(bh.HMM(emission=emission.Normal(), **structure), y, random_seed=0)
    assert_allclose(fit.model.transition.diagonal(), [19 / 20, 29 / 30, 1], atol=1e-3)
    assert fit.n_parameters == 2 + 6


def test_states_that_differ_only_in_spread():
    truth = TWO_LEVELS.replace(emission=emission.Normal(0, [0.5, 3]))
    y = simulated(truth, 1500)
    fit = bh.fit_mle(without_values(truth), y, random_seed=0)
    assert fit.loglik == pytest.approx(bh.fit_mle(truth, y).loglik, abs=1e-6)
    replicates = fit.bootstrap(30, random_seed=0)
    assert_allclose(replicates.emission_sigma, np.tile(fit.model.emission.sigma, (30, 1)), rtol=0.2)
    assert_allclose(replicates.sojourn_mu, np.tile(fit.model.sojourn.mu, (30, 1)), rtol=0.3)


def test_known_states_set_the_labels():
    y, states = TWO_LEVELS.simulate(300, 0)
    known = np.where(np.arange(300) % 25 == 0, 1 - states, np.nan)
    fit = bh.fit_mle(without_values(TWO_LEVELS), y, known_states=known, random_seed=0)
    assert_allclose(fit.model.emission.mu, [3, 0], atol=0.3)


def test_a_sequence_of_only_missing_values_changes_nothing():
    data = simulated(TWO_LEVELS, [7, 130])
    data[0][[0, -1]] = np.nan
    with_empty = [data[0], np.full(12, np.nan), data[1]]
    fits = [
        bh.fit_mle(without_values(TWO_LEVELS), each, random_seed=0) for each in (data, with_empty)
    ]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-6)
    with pytest.raises(ValueError, match="Every observation is missing"):
        bh.fit_mle(TWO_LEVELS, [np.nan, np.nan])


@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
@pytest.mark.parametrize("length", [1, 2, 6])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_too_little_data_still_gives_a_valid_fit(model, length):
    data = simulated(model, length)
    fit = bh.fit_mle(without_values(model), data, n_starts=2, max_iter=40, random_seed=0)
    assert fit.model.loglik(data) == pytest.approx(fit.loglik, abs=1e-6)
    fit.model.with_params(**fit.model.params)
    table = fit.summary()
    assert (table.se.notna() == (table.note == "")).all()


def test_the_fit_neither_changes_nor_follows_the_users_data():
    y = pd.Series(simulated(TWO_LEVELS, 100))
    values, before = y.to_numpy(copy=True), y.copy()
    fits = bh.fit_mle(TWO_LEVELS, y), bh.fit_mle(TWO_LEVELS, values)
    values[:] = 0
    pd.testing.assert_series_equal(y, before)
    pd.testing.assert_frame_equal(fits[0].summary(), fits[1].summary())


def test_a_long_fit_can_be_interrupted():
    y = simulated(TWO_LEVELS, 50_000)
    # A process in the background starts with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, _thread.interrupt_main).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            bh.fit_mle(TWO_LEVELS, y, method="em", tol=0, max_iter=20_000)
    finally:
        signal.signal(signal.SIGINT, inherited)


def test_heavy_tailed_emissions_shrug_off_a_wild_value():
    y = np.append(1e9, simulated(TWO_LEVELS, 300))
    fit = bh.fit_mle(
        bh.HSMM(2, sojourn=sojourn.Poisson(), emission=emission.StudentT()), y, random_seed=0
    )
    assert fit.converged
    assert_allclose(fit.model.emission.mu, [0, 3], atol=0.3)


def test_a_gap_inside_the_longest_stay_does_not_cut_it():
    fit = bh.fit_mle(
        bh.SemiMarkovChain(sojourn=sojourn.Nonparametric(), initial="free"),
        [*"bbaaabbaaa", None, *"aaabb"],
    )
    assert fit.model.sojourn.max_duration == 7
    assert_allclose(fit.model.sojourn.pmf[0], [0, 0, 0.5, 0, 0, 0, 0.5], atol=1e-6)


@pytest.mark.parametrize(
    ("factor", "message"), [(np.nan, "no values"), (0, "constant"), (2, "follows from")]
)
def test_a_useless_channel_is_named(factor, message):
    y = simulated(TWO_LEVELS, 100)
    with pytest.raises(ValueError, match=f"'b' .*{message}"):
        bh.fit_mle(
            bh.HMM(2, emission=emission.MvNormal()), pd.DataFrame({"a": y, "b": factor * y + 1})
        )


def test_a_stay_that_never_ends_does_not_draw_the_fit_out():
    fit = bh.fit_mle(bh.SemiMarkovChain(["a", "b"], sojourn=sojourn.Poisson()), "aaaaaa")
    assert "state 'a' are hardly seen to end" in fit.notes[0]
    assert fit.loglik == pytest.approx(0, abs=0.01)
