"""The fast passes on whole models, against the pass in logs, which approximates nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm import engine
from bayeshsmm.engine import grid
from bayeshsmm.models.model import likelihood_of

STAYS = bh.sojourn
THREE = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]])


def hsmm(sojourn, gap, states=2, **options):
    options = {"transition": THREE if states == 3 else None} | options
    return bh.HSMM(
        sojourn=sojourn, emission=bh.emission.Normal(gap * np.arange(states), 1), **options
    )


def by_route(model, data, fastest, covariates=None):
    """The route taken, the log-likelihood, the state probabilities and the score."""
    likelihood, params = likelihood_of(model, data, None, covariates)
    evaluation = likelihood.evaluate(params)
    tables = evaluation.chain, evaluation.grid.tail_weights, likelihood.binding.layout
    found = engine.expectations(
        likelihood.log_emission(params), *tables, engine.BY_ROW, np.empty(0), fastest
    )
    score = likelihood.score(
        params, evaluation._replace(occupancy=found.occupancy, score=found.score)
    )
    return (
        found.route,
        found.loglik,
        found.occupancy,
        np.concatenate([x.ravel() for x in score.values()]),
    )


def check(model, data, route, covariates=None):
    fast, plain = (by_route(model, data, k, covariates) for k in (engine.IN_LANES, engine.BY_START))
    assert np.mean(fast[0] == route) > 0.9
    assert_allclose(fast[1], plain[1], rtol=1e-13, atol=1e-8)
    assert_allclose(fast[2], plain[2], atol=1e-9)
    assert_allclose(fast[3], plain[3], rtol=1e-8, atol=1e-7)


LONG_LAWS = [
    STAYS.NegativeBinomial([700, 1500], [0.4, 3]),
    STAYS.NegativeBinomial([700, 1500], 1),  # smooth at every length, though its derivative is not
    STAYS.NegativeBinomial([700, 1500], 1, min_duration=511),
    STAYS.Poisson([1500, 12]),
    STAYS.Geometric([1e-3, 3e-3]),
    STAYS.Gamma([900, 400], [300, 600]),
    STAYS.LogNormal([6, 2], [0.5, 2]),
    STAYS.DiscreteWeibull([0.999, 0.9], [1.1, 0.4]),
    STAYS.Logarithmic([0.9999, 0.999]),
    STAYS.Uniform([900, 1500]),
    {0: STAYS.Nonparametric(np.full(700, 1 / 700)), 1: STAYS.NegativeBinomial(900, 2)},
]


@pytest.mark.parametrize("law", LONG_LAWS, ids=lambda law: repr(law)[:40])
def test_long_stays_go_in_panels_on_a_table_from_few_values(law, monkeypatch):
    model = hsmm(law, 0.15)
    data = model.simulate(6000, 1)[0]
    check(model, data, engine.IN_PANELS)
    sparse = by_route(model, data, engine.BY_SIZE)
    monkeypatch.setattr(grid.KERNELS, "first_dense", lambda *_: -1)
    for found, expected in zip(sparse[1:], by_route(model, data, engine.BY_START)[1:], strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        hsmm(STAYS.NegativeBinomial([9, 4], 3), 2),
        hsmm(STAYS.NegativeBinomial([9, 4], 3), 0.5, initial=[1, 0]),
        hsmm(STAYS.Geometric([0.1, 0.3]), 3, initial=[0.3, 0.7], first="under_way"),
        hsmm(STAYS.Poisson(2 + 6 * THREE, by="transition"), 2, states=3),
        hsmm(STAYS.Nonparametric([0.2, 0, 0.5, 0.3], by="none"), 9, states=3),
        bh.HMM(emission=bh.emission.Poisson([1, 4, 9]), transition=0.1 * THREE + 0.9 * np.eye(3)),
        bh.HMM(emission=bh.emission.Normal([0, 0.3], 1), transition=[[0.99, 0.01], [0.02, 0.98]]),
    ],
)
@pytest.mark.parametrize(
    "lengths", [[40_003], [30] * 300, list(range(1, 200)), [9000, 5000, *[77] * 30]]
)
def test_short_stays_go_in_lanes(model, lengths):
    check(model, model.simulate(lengths, 2)[0], engine.IN_LANES)


@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
@pytest.mark.parametrize("stays", [None, STAYS.Poisson([5, 9, 3]), STAYS.Poisson([300, 90, 30])])
def test_jumps_that_change_at_every_step(stays):
    rng, options = np.random.default_rng(3), {"formulas": {"transition": "~ x"}}
    x, emission = pd.DataFrame({"x": rng.normal(size=6000)}), bh.emission.Normal([0, 1, 2], 1)
    if stays is None:
        model = bh.HMM(emission=emission, transition=0.2 * THREE + 0.8 * np.eye(3), **options)
    else:
        model = bh.HSMM(sojourn=stays, emission=emission, transition=THREE, **options)
    data = rng.normal(np.arange(6000) // 7 % 3)
    model = bh.fit_mle(
        model, data, covariates=x, max_iter=2, n_starts=1, tol=10, progressbar=False
    ).model
    lanes = stays is None or stays.mu[0] < 10
    check(model if lanes else model.with_params(sojourn_mu=stays.mu), data, int(not lanes), x)


def test_a_chain_that_never_forgets_its_start_is_not_cut():
    stuck = bh.HMM(
        emission=bh.emission.Normal([0, 0.01], 1), transition=np.eye(2), initial=[0.4, 0.6]
    )
    data = np.random.default_rng(4).normal(0.005, 1, 30_000)
    check(stuck, data, engine.IN_PANELS)
    each = -0.5 * ((data - [[0], [0.01]]) ** 2).sum(1) - 15_000 * np.log(2 * np.pi)
    assert_allclose(stuck.loglik(data), np.logaddexp.reduce(each + np.log([0.4, 0.6])), rtol=1e-13)


def test_the_likelihood_has_no_jump_where_the_route_changes():
    def model(mu):
        return hsmm(STAYS.NegativeBinomial([mu, 20], 8), 3)

    data = model(63).simulate(20_000, 5)[0]
    below, above = (by_route(model(63 + step), data, engine.BY_SIZE) for step in (-1e-11, 1e-11))
    assert (below[0], above[0]) == (engine.IN_LANES, engine.IN_PANELS)
    for one, other in zip(below[1:], above[1:], strict=True):
        assert_allclose(one, other, rtol=1e-13, atol=1e-8)


def test_a_cut_inside_a_gap_keeps_the_state_from_before_it():
    model = bh.HMM(emission=bh.emission.Normal([0, 3], 1), transition=[[0.97, 0.03], [0.03, 0.97]])
    data = model.simulate(8000, 6)[0]
    data[980:] = np.nan
    fast, plain = (by_route(model, data, k)[2] for k in (engine.IN_LANES, engine.BY_START))
    assert_allclose(fast, plain, atol=1e-10)


def test_a_long_stay_goes_on_through_a_wild_value():
    model = hsmm(STAYS.NegativeBinomial([500, 500], 50, min_duration=200), 6)
    data, states = model.simulate(3000, 7)
    data[np.flatnonzero(np.convolve(states == 0, np.ones(201), "same") == 201)[50]] = 150.0
    check(model, data, engine.IN_PANELS)


def test_states_that_are_far_apart_stay_in_the_lanes():
    size = 24
    model = bh.HMM(
        emission=bh.emission.Normal(3.0 * np.arange(size), 1),
        transition=0.9 * np.eye(size) + 0.1 / size,
    )
    likelihood, params = likelihood_of(model, model.simulate(6000, 1)[0])
    found, arguments, _ = likelihood._sweep(params, engine.BY_TIME)
    exact = engine.expectations(*arguments, engine.BY_TIME, np.empty(0), engine.BY_START)
    assert found.route == [engine.IN_LANES]
    np.testing.assert_allclose(found.loglik, exact.loglik, rtol=1e-13)
    np.testing.assert_allclose(found.occupancy, exact.occupancy, atol=1e-10)
