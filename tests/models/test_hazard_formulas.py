"""Covariates that act during a stay, against the dense chain of windows and ages."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp, softmax

import bayeshsmm as bh
from bayeshsmm import emission, engine, sojourn
from bayeshsmm.models.model import likelihood_of, read_data
from tests.mle.scores import assert_score_matches_finite_differences
from tests.zoo import BY_PAIR, JUMPS

AGES = 700
LAWS = {
    "NegativeBinomial": sojourn.NegativeBinomial([3, 5, 2], [0.8, 3, 20]),
    "Geometric": sojourn.Geometric([0.3, 0.5, 0.2]),
    "delayed": sojourn.Poisson([1, 2, 3], min_duration=2),
    "bounded": sojourn.Nonparametric([[0.2, 0, 0.8], [0.5, 0.5, 0], [0.1, 0.2, 0.7]]),
    "by transition": sojourn.Poisson(BY_PAIR, by="transition"),
    "geometric by next": sojourn.Geometric([0.05, 0.6, 0.3], by="next_state"),
}
STARTS = {
    "stationary": {"initial": "stationary"},
    "complete": {"initial": [0.2, 0.5, 0.3]},
    "under way": {"initial": [0.2, 0.5, 0.3], "first": "under_way"},
    "absorbing": {
        "initial": [0.5, 0.4, 0.1],
        "first": "under_way",
        "transition": [*JUMPS[:2], [0, 0, 0]],
    },
}


def case(law, start, size, gap=1.5, seed=0, strength=0.6):
    rng = np.random.default_rng(seed)
    options = {"transition": JUMPS, **STARTS[start]}
    plain = bh.HSMM(sojourn=LAWS[law], emission=emission.Normal(gap * np.arange(3), 1), **options)
    table, slopes = pd.DataFrame({"x": 10 + rng.normal(size=size)}), rng.normal(0, strength, (3, 1))
    model = plain.replace(formulas={"hazard": "~ x"}).with_params(hazard_coef=slopes)
    y = model.simulate(size, seed, covariates=table)[0]
    shift = (table.x - table.x.mean()).to_numpy()[:, None] * slopes.T
    return read_data(model, y, covariates=table)[0], Dense(plain, shift), y, table


class Dense:
    """Cells are (state, next state, age), in logs."""

    def __init__(self, plain, shift):
        self.plain, self.shift, jumps = plain, shift, plain.transition
        self.jumps = jumps + np.diag(~jumps.any(1))
        pmf = plain.conditional_sojourn_pmf(2 * AGES).to_numpy()
        with np.errstate(all="ignore"):
            logits = np.log(pmf[..., :-1] / pmf[..., :0:-1].cumsum(-1)[..., ::-1])[..., :AGES]
            self.logits = np.nan_to_num(logits, nan=np.inf, posinf=np.inf, neginf=-np.inf)
            self.logits[~jumps.any(1)], self.log_jumps = -np.inf, np.log(self.jumps)

    def first(self):
        plain, cells = self.plain, np.zeros((3, 3, AGES))
        cells[..., 0] = 1.0
        if plain.first != "complete":
            going = expit(-self.logits - self.shift[0][:, None, None])
            cells[..., 1:] = going.cumprod(-1)[..., :-1] * plain.transition.any(1)[:, None, None]
        cells *= self.jumps[..., None]
        if plain.first is None:
            cells *= np.linalg.matrix_power((self.jumps + np.eye(3)) / 2, 999)[0][:, None, None]
            return cells / cells.sum()
        return cells * (plain.initial / cells.sum((1, 2)))[:, None, None]

    @np.errstate(divide="ignore")
    def forward(self, log_emission):
        """[T, S] log P(the data up to t, the state at t)."""
        cells, found = np.log(self.first()), []
        for t, emitted in enumerate(log_emission):
            if t:
                logits = self.logits + self.shift[t][:, None, None]
                entered = logsumexp(cells + log_expit(logits), axis=(0, 2))
                older = cells + log_expit(-logits)
                cells = np.dstack([(entered[:, None] + self.log_jumps)[..., None], older[..., :-1]])
            cells = cells + emitted[:, None, None]
            found.append(logsumexp(cells, axis=(1, 2)))
        return np.array(found)

    def emitted(self, y):
        return np.nan_to_num(stats.norm.logpdf(np.c_[y], self.plain.emission.mu))


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("law", LAWS)
def test_every_pass_against_the_dense_chain(law, start):
    model, dense, y, table = case(law, start, 330)
    y[40:45], more = np.nan, {"covariates": table}
    forward = dense.forward(dense.emitted(y))
    assert model.loglik(y, **more) == pytest.approx(logsumexp(forward[-1]), abs=1e-8)
    assert_allclose(model.filter(y, **more), softmax(forward, 1), atol=1e-10)
    assert_allclose(model.log_forward(y, **more), forward, atol=1e-8)
    smoothed = model.smooth(y, **more).to_numpy()
    for t, state in [(0, 1), (42, 0), (200, 2)]:
        held = dense.emitted(y)
        held[t, np.arange(3) != state] = -np.inf
        exact = np.exp(logsumexp(dense.forward(held)[-1]) - logsumexp(forward[-1]))
        assert smoothed[t, state] == pytest.approx(exact, abs=1e-10)
    assert_allclose(softmax(forward + model.log_backward(y, **more), 1), smoothed, atol=1e-9)
    assert_allclose(model.smooth_pairs(y, **more).sum("state"), smoothed[1:], atol=1e-9)
    tracker = model.track(y[:1], covariates=table[:1])
    for rows in (slice(1, 2), slice(2, 290), slice(290, 300)):
        found = tracker.update(y[rows], covariates=table[rows])
        assert_allclose(found, softmax(forward, 1)[rows], atol=1e-10)
    ahead = softmax(dense.forward(dense.emitted(np.r_[y[:300], [np.nan] * 30])), 1)[300:]
    future = {"future_covariates": table[300:]}
    assert_allclose(tracker.forecast(30, **future).state_probability, ahead, atol=1e-9)
    forecast = model.forecast(y[:300], 30, covariates=table[:300], **future)
    assert_allclose(forecast.state_probability, ahead, atol=1e-9)
    prior = softmax(dense.forward(np.zeros((330, 3))), 1)
    assert_allclose(model.state_distribution(covariates=table), prior, atol=1e-10)
    pieces = [slice(0, 200), slice(200, 201), slice(201, 240)]
    assert_score_matches_finite_differences(
        model, [y[rows] for rows in pieces], covariates=[table[rows] for rows in pieces]
    )


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("law", LAWS)
def test_paths_against_enumeration(law, start):
    model, dense, y, table = case(law, start, 4, gap=0.7)
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    masks = np.where(paths[..., None] == np.arange(3), 0.0, -np.inf)
    scores = np.array([logsumexp(dense.forward(dense.emitted(y) + mask)[-1]) for mask in masks])
    path, score = model.viterbi(y, covariates=table)
    assert score == pytest.approx(scores.max(), abs=1e-10)
    assert scores[path @ 3 ** np.arange(4)[::-1]] == pytest.approx(score, abs=1e-10)
    drawn = model.sample_states(y, 20_000, 0, covariates=table).to_numpy()
    shares = np.bincount(drawn @ 3 ** np.arange(4)[::-1], minlength=81) / len(drawn)
    assert_allclose(shares, softmax(scores), atol=0.015)
    simulated = np.array(model.simulate([4] * 3000, 1, covariates=[table] * 3000)[1])
    prior = softmax(dense.forward(np.zeros((4, 3))), 1)
    assert_allclose(np.eye(3)[simulated].mean(0), prior, atol=0.04)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(sorted(LAWS)),
    st.sampled_from(sorted(STARTS)),
    st.sampled_from([0.0, 0.3, 8, 60]),
    st.integers(0, 10**6),
)
def test_data_that_fight_the_model(law, start, gap, seed):
    model, dense, _, table = case(law, start, 45, gap, seed, strength=0.5)
    rng = np.random.default_rng(seed)
    y = rng.normal(gap * np.repeat(rng.integers(3, size=45), rng.geometric(0.08, 45))[:45])
    exact, more = logsumexp(dense.forward(dense.emitted(y))[-1]), {"covariates": table}
    assert model.loglik(y, **more) == pytest.approx(exact, abs=1e-8, rel=1e-12)
    likelihood, params = likelihood_of(model, y, **more)
    found, arguments, _ = likelihood._sweep(params, engine.BY_TIME)
    logs = engine.expectations(*arguments, engine.BY_TIME, np.empty(0), engine.BY_START)
    for ours, theirs in zip(found.score.gradient, logs.score.gradient, strict=True):
        assert_allclose(ours, theirs, atol=1e-8)
    path, score = model.viterbi(y, **more)
    assert model.loglik(y, known_states=path, **more) == pytest.approx(score, abs=1e-8, rel=1e-12)
    for other in model.sample_states(y, 5, 0, **more).to_numpy():
        assert -np.inf < model.loglik(y, known_states=other, **more) < score + 1e-7


def test_the_best_last_stay_sums_over_where_it_leads():
    for seed in range(12):
        model, _, y, table = case("geometric by next", "complete", 40, 0.4, seed)
        y[10:], more = 0.4, {"covariates": table}
        path, score = model.viterbi(y, **more)
        for begin, state in itertools.product(range(0, 40, 2), range(3)):
            other = np.r_[path[:begin], [state] * (40 - begin)]
            assert model.loglik(y, known_states=other, **more) < score + 1e-9


def test_a_law_that_has_a_formula_of_its_own():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "z": rng.normal(size=90)})
    law = {"sojourn": sojourn.Poisson(), "emission": emission.Normal([0, 2], 1)}
    slopes = {"sojourn_mu_coef": [[1, 0.4], [1.5, -0.3]]}
    alone = bh.HSMM(**law, formulas={"sojourn_mu": "~ z"}).with_params(**slopes)
    both = bh.HSMM(**law, formulas={"sojourn_mu": "~ z", "hazard": "~ x"}).with_params(**slopes)
    y = alone.simulate(90, 1, covariates=table)[0]
    for rows in (table, table.round()):
        unshifted = both.with_params(hazard_coef=[[0], [0]])
        for call in ("loglik", "smooth", "filter"):
            found = (getattr(m, call)(y, covariates=rows) for m in (unshifted, alone))
            assert_allclose(*found, atol=1e-8)
        shifted = both.with_params(hazard_coef=[[0.7], [-0.5]])
        assert_score_matches_finite_differences(shifted, y, covariates=rows)


@pytest.mark.parametrize("initial", ["stationary", [0.3, 0.7]], ids=str)
def test_geometric_stays_give_the_hmm(initial):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(3, 2, 5000)})
    common = {"emission": emission.Normal([0, 1.5], 1), "initial": initial}
    level, slope = np.array([-2.0, -1.0]), np.array([0.8, -0.5])
    semi = bh.HSMM(sojourn=sojourn.Geometric(expit(level)), formulas={"hazard": "~ x"}, **common)
    semi = semi.with_params(hazard_coef=slope[:, None])
    leaving = np.column_stack([level - slope * table.x.mean(), slope])
    markov = bh.HMM(formulas={"transition": "~ x"}, **common)
    markov = markov.with_params(transition_coef=leaving[:, None] * (1 - np.eye(2))[..., None])
    y = markov.simulate(5000, 1, covariates=table)[0]
    for call in ("loglik", "smooth", "filter"):
        found = (getattr(m, call)(y, covariates=table) for m in (semi, markov))
        assert_allclose(*found, atol=1e-8, rtol=0)
    assert semi.viterbi(y, covariates=table)[0].equals(markov.viterbi(y, covariates=table)[0])
    cycles = [read_data(m, y, covariates=table)[0].periodic(table[:9]) for m in (semi, markov)]
    assert_allclose(cycles[0].state_probability, cycles[1].state_probability, atol=1e-10)
    assert_allclose(cycles[0].sojourn_pmf[:, :40], cycles[1].sojourn_pmf[:, :40], atol=1e-10)


def test_an_observed_chain_is_logistic_regression_on_its_person_periods():
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=4000)})
    pmf = [[0.2, 0.3, 0.1, 0.4], [0.4, 0.2, 0.2, 0.2]]
    options = {"initial": [1, 0], "formulas": {"hazard": "~ x"}}
    truth = bh.SemiMarkovChain(sojourn=sojourn.Nonparametric(pmf), **options)
    z = truth.with_params(hazard_coef=[[0.8], [-0.4]]).simulate(4000, 1, covariates=table)
    unset = bh.SemiMarkovChain(2, sojourn=sojourn.Nonparametric(max_duration=4), **options)
    fit, total = bh.fit_mle(unset, z, covariates=table), 0.0
    age = pd.Series(z).groupby(np.cumsum(np.diff(z, prepend=0) != 0)).cumcount().to_numpy()[:-1]
    for state in range(2):
        rows = (z[:-1] == state) & (age < 3)
        design = np.column_stack([np.eye(3)[age[rows]], table.x[1:][rows]])
        sign = np.where(np.diff(z)[rows] != 0, 1, -1)[:, None] * design
        found = optimize.minimize(
            lambda b, sign=sign: (-log_expit(sign @ b).sum(), -expit(-sign @ b) @ sign),
            np.zeros(4),
            jac=True,
            tol=1e-10,
        )
        total -= found.fun
        assert fit.model.params["hazard_coef"][state, 0] == pytest.approx(found.x[3], abs=1e-5)
    assert fit.loglik == pytest.approx(total, abs=1e-7)


@pytest.mark.parametrize("law", LAWS)
def test_a_frozen_model_and_a_cycle(law):
    model, _, y, table = case(law, "stationary", 12)
    frozen, held = model.at(x=10.7), table.assign(x=10.7)
    assert frozen.loglik(y) == pytest.approx(model.loglik(y, covariates=held), abs=1e-9)
    along = model.along(held)
    assert_allclose(along.mean_sojourn[0], frozen.mean_sojourn(), rtol=1e-9)
    assert_allclose(model.periodic(held).state_probability, along.limit_distribution, atol=1e-10)
    assert "stay fixed" in along.limit_distribution.long_name
    cycle, repeated = model.periodic(table), table.iloc[np.arange(120_000) % 12].reset_index()
    late = model.state_distribution(repeated[:2400])[-12:]
    assert_allclose(cycle.state_probability, late, atol=1e-8)
    z = model.simulate(len(repeated), 1, covariates=repeated)[1]
    assert_allclose(cycle.state_probability, np.eye(3)[z].reshape(-1, 12, 3).mean(0), atol=0.025)
    for state, lengths in bh.spells(z).groupby("state")["length"]:
        assert cycle.mean_sojourn[state] == pytest.approx(lengths.mean(), rel=0.05)
        assert cycle.sojourn_pmf[state, 1] == pytest.approx(np.mean(lengths == 2), abs=0.02)


def test_covariates_that_draw_stays_far_out():
    x = np.where(np.arange(1500) // 500 == 1, -6.0, 3.0)
    plain = bh.HSMM(
        sojourn=sojourn.NegativeBinomial([3, 4], 2), emission=emission.Normal([0, 3], 1)
    )
    model = plain.replace(formulas={"hazard": "~ x"}).with_params(hazard_coef=[[1], [1]])
    table = pd.DataFrame({"x": x})
    y, z = model.simulate(1500, 0, covariates=table)
    stays = bh.spells(z)
    assert stays.length.max() > 150
    ages = np.concatenate([np.arange(length) for length in stays.length])[:-1]
    law = stats.nbinom(2, 2 / (2 + plain.sojourn.mu[z[:-1]]))
    logits = law.logpmf(ages) - law.logsf(ages) + x[1:]
    exact = log_expit(np.where(np.diff(z) != 0, logits, -logits)).sum()
    fresh = model.replace(initial=np.eye(2)[z[0]]).hidden_chain()
    assert fresh.loglik(z, covariates=table) == pytest.approx(exact, abs=1e-8)
    whole = model.loglik(y, covariates=table)
    assert model.track(y, covariates=table).loglik == pytest.approx(whole, abs=1e-8)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda f: bh.MarkovChain(2, formulas=f), "put the formula on transition"),
        (
            lambda f: bh.SemiMarkovChain(2, sojourn=sojourn.Poisson(), last="dropped", formulas=f),
            "every step",
        ),
    ],
)
def test_hazards_that_make_no_sense(build, message):
    with pytest.raises(ValueError, match=message):
        build({"hazard": "~ x"})


@pytest.mark.parametrize("law", ["Geometric", "geometric by next", "NegativeBinomial"])
def test_a_frozen_stay_may_be_too_long_for_a_table(law, tmp_path):
    model, _, y, table = case(law, "stationary", 12)
    model = model.with_params(hazard_coef=np.full_like(model.params["hazard_coef"], 1.0))
    frozen, held = model.at(x=-7), table.assign(x=-7)
    assert frozen.mean_sojourn().min() > 1e6
    shift = model.along(held)["hazard"][0].to_numpy()
    if law == "NegativeBinomial":
        own = stats.nbinom(3, 3 / 8)
        hazard = expit(own.logpmf(np.arange(50)) - own.logsf(np.arange(50)) + shift[1])
        assert_allclose(frozen.sojourn_hazard(50)[1], hazard, rtol=1e-6)
    else:
        assert_allclose(model.along(held).mean_sojourn[0], frozen.mean_sojourn(), rtol=1e-6)
    if law == "Geometric":
        hazard = expit(np.log([3 / 7, 1, 1 / 4]) + shift)
        assert_allclose(frozen.mean_sojourn(), 1 / hazard, rtol=1e-9)
        assert_allclose(frozen.sojourn_hazard(1000)[:, -1], hazard, rtol=1e-6)
        assert frozen.loglik(y) == pytest.approx(model.loglik(y, covariates=held), abs=1e-7)
        bh.save(frozen, tmp_path / "frozen.nc")
        assert bh.load(tmp_path / "frozen.nc").loglik(y) == frozen.loglik(y)
