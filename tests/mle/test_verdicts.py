"""What a fit says of itself must be true."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.families import Emission, Positive, Real
from tests.zoo import simulated

pytestmark = pytest.mark.filterwarnings("error::bayeshsmm.FitWarning")

TWO = bh.HMM(transition=[[0.9, 0.1], [0.1, 0.9]], emission=emission.Normal([0, 4], 1))
Y, BLANK = simulated(TWO, 300), bh.HMM(2, emission=emission.Normal())
TABLE = pd.DataFrame({"x": np.random.default_rng(0).normal(size=300)})


@pytest.mark.parametrize("at", [0, 150, 300])
def test_a_long_gap_changes_no_verdict_and_no_bic(at):
    fit = bh.fit_mle(BLANK, np.insert(Y, at, np.full(2500, np.nan)), random_seed=0)
    assert fit.converged and (fit.n_points, fit.n_observed) == (2800, 300)
    assert fit.bic == pytest.approx(6 * np.log(300) - 2 * fit.loglik)


def test_an_empty_state_is_given_data_or_named():
    model = bh.HMM(
        ["a", "b", "spike"],
        transition=np.full((3, 3), 1 / 3),
        emission=emission.Normal([0, 4, 1e6], 1),
    )
    fit = bh.fit_mle(model, Y, random_seed=0)
    assert fit.model.emission.mu.max() < 10 and "empty state" in fit.notes[0]
    with pytest.warns(bh.FitWarning, match="'spike' holds no observation"):
        assert not bh.fit_mle(model.replace(fixed="emission_mu"), Y, random_seed=0).converged


@pytest.mark.parametrize("name", ["emission_mu", "emission_sigma", "transition"])
def test_states_that_start_alike_under_a_formula_end_apart(name):
    model = TWO.replace(emission=emission.Normal([2, 2], 2), formulas={name: "~ x"})
    fit = bh.fit_mle(model, Y, covariates=TABLE, random_seed=0)
    assert "identical states" in fit.notes[0]
    assert_allclose(np.sort(fit.model.at(x=0).emission.mu), [0, 4], atol=0.3)


def test_states_that_differ_only_in_their_stays_are_not_alike():
    moves = [[0.5, 0, 0.5], [0, 0.98, 0.02], [0.4, 0.1, 0.5]]
    truth = bh.HMM(transition=moves, emission=emission.Bernoulli([0, 0, 1]))
    fit = bh.fit_mle(
        truth.replace(emission=emission.Bernoulli([0.01, 0.01, 0.9])), simulated(truth, 3000)
    )
    assert fit.converged


@pytest.mark.parametrize(("means", "binds"), [([79, 79], True), ([28, 5], True), ([12, 5], False)])
def test_a_cap_is_reported_if_it_binds(means, binds):
    y = simulated(bh.HSMM(sojourn=sojourn.Poisson(means), emission=TWO.emission), 1500)
    model = bh.HSMM(2, sojourn=sojourn.Nonparametric(max_duration=30), emission=emission.Normal())
    with pytest.warns(bh.FitWarning, match="max_duration") if binds else contextlib.nullcontext():
        assert bh.fit_mle(model, y, random_seed=0).converged


def test_coefficients_that_run_off_are_at_infinity():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": np.repeat(list("abc"), 100), "x": rng.normal(size=300)})
    y = np.where(table.site == "c", 0, rng.random(300) < 0.5)
    model = bh.HMM(1, emission=emission.Bernoulli(), formulas={"emission_p": "~ site + x"})
    with pytest.warns(bh.FitWarning, match=r"site\[T.c\]\]' run off") as caught:
        fit = bh.fit_mle(model, y, covariates=table, random_seed=0)
    assert "max_iter" not in str(caught[0].message) and not fit.converged
    rows = fit.summary().filter(like="_coef", axis=0)
    assert rows["mle"].iloc[2] == -np.inf and rows["se"].drop(rows.index[2]).between(0.1, 0.4).all()


def test_a_steep_effect_does_not_run_off():
    table = pd.DataFrame({"x": np.linspace(-5, 5, 3000)})
    y = np.random.default_rng(0).logistic(size=3000) < 6 * table.x
    fit = bh.fit_mle(
        bh.HMM(1, emission=emission.Bernoulli(), formulas={"emission_p": "~ x"}),
        y,
        covariates=table,
    )
    assert fit.converged and abs(fit.model.params["emission_p_coef"][0, 1] - 6) < 1.5


def test_an_estimate_at_infinity_is_shown_as_such_and_goes_back_in():
    path = np.tile(np.repeat([0, 1, 0, 1], [5, 6, 6, 5]), 10)
    fit = bh.fit_mle(bh.SemiMarkovChain(sojourn=sojourn.NegativeBinomial()), path)
    row = fit.summary().loc["sojourn_alpha[0]"]
    assert row["mle"] == np.inf and "Poisson" in row["note"] and "alpha=[inf, inf]" in repr(fit)
    again = fit.model.with_params(sojourn_alpha=fit.estimates["sojourn_alpha"])
    assert again.loglik(path) == pytest.approx(fit.loglik)
    assert np.isfinite(
        bh.interval(fit, lambda m: m.mean_sojourn(), method="bootstrap", n=5, random_seed=0).upper
    ).all()


def test_the_mean_of_stays_that_never_end_is_infinite():
    model = bh.SemiMarkovChain(sojourn=sojourn.Poisson(), initial="free")
    table = bh.fit_mle(model, {k: "a" * k + "b" * 20 for k in range(3, 9)}).summary()
    assert table.loc["mean_sojourn[b]", "mle"] == np.inf and np.isnan(
        table.loc["sojourn_mu[b]", "mle"]
    )
    assert table.loc["mean_sojourn[a]", "mle"] == pytest.approx(5.5)


@pytest.mark.parametrize("by", ["state", "transition", "none"])
@pytest.mark.parametrize("run", [9, 10, 25])
def test_a_default_nonparametric_stay_can_always_go_on(run, by):
    path = "".join("u" * k + "dd" for k in [4, 10, 6, 7, 5, 8]) + "u" * run
    fit = bh.fit_mle(bh.SemiMarkovChain(sojourn=sojourn.Nonparametric(by=by)), path)
    for data in (path, path + "uuu"):
        continues = fit.model.forecast(data, 12)["stay_continues"].to_numpy()
        assert continues[0] > 0.3 and continues[-1] > 0.005


def test_stays_of_one_length_are_still_forecast_to_end():
    path = "uuuudd" * 200 + "uuuu"
    fit = bh.fit_mle(bh.SemiMarkovChain(sojourn=sojourn.Nonparametric()), path)
    assert 0 < bh.forecast(fit, horizon=1)["stay_continues"] < 0.02


@pytest.mark.parametrize("gap", [10, 90])
def test_a_long_gap_adds_no_parameters(gap):
    path, model = list("aabbbabbaaaabbbb" * 20), bh.SemiMarkovChain(sojourn=sojourn.Nonparametric())
    assert (
        bh.fit_mle(model, path[:161] + [None] * gap + path[161:] + [None] * gap).n_parameters == 6
    )


def test_an_estimated_zero_stays_free():
    fit = bh.fit_mle(bh.MarkovChain(initial="free"), "aabbccaabbcc")
    assert fit.model.transition[0, 2] == 0
    again = fit.model.replace(fixed=[])
    assert (again.transition == fit.model.transition).all()
    for model in (again, fit.model):
        assert bh.fit_mle(model, "ccaccaccbb").model.transition[0, 2] == pytest.approx(1)
    assert (
        bh.fit_mle(again.replace(transition=again.transition), "aabbcc").n_parameters
        < fit.n_parameters
    )


class Skewed(Emission):
    parameters = {"mu": Real(), "sigma": Positive()}

    def log_density(self, xp, x, mu, sigma):
        return -0.5 * ((xp.log(x) - mu) / sigma) ** 2 - xp.log(sigma * x)


@pytest.mark.parametrize("level", [-14, 7, 16])
def test_a_scale_in_other_units_is_no_collapse(level):
    fit = bh.fit_mle(bh.HMM(2, emission=Skewed()), np.exp(level + Y / 4), random_seed=0)
    assert fit.converged
    assert_allclose(fit.model.emission.mu - level, [0, 1], atol=0.07)


@pytest.mark.parametrize(
    ("models", "data", "message"),
    [
        (
            [
                bh.SemiMarkovChain(sojourn=sojourn.Geometric(), first=first)
                for first in (None, "censored")
            ],
            "aabba",
            "different stays",
        ),
        (
            [bh.HMM(1, emission=emission.Independent(**{c: emission.Normal()})) for c in "xy"],
            TABLE.assign(y=Y),
            "different columns",
        ),
        (
            [bh.HMM(1, emission=e) for e in (emission.Normal(), emission.Poisson())],
            [1, 2, 4],
            "densities",
        ),
    ],
)
def test_only_like_is_compared_with_like(models, data, message):
    for compare in (
        lambda: bh.select(models, data),
        lambda: bh.likelihood_ratio_test(*models, data),
    ):
        with pytest.raises(ValueError, match=message):
            compare()


def test_no_argument_is_ignored():
    fit = bh.fit_mle(TWO, Y)
    for call in [
        lambda: bh.select([TWO], Y, covariates=TABLE),
        lambda: bh.forecast(fit, horizon=2, draws=10),
        lambda: bh.interval(fit, lambda m: 1.0, draws=10),
        lambda: bh.interval(fit, lambda m: 1.0, n=10),
        lambda: TWO.at(x=1),
        lambda: TWO.path_log_probability([0, 1], covariates=TABLE[:2]),
    ]:
        with pytest.raises(ValueError, match=r"covariates|draws=|n="):
            call()


@pytest.mark.parametrize("follow_up", [200, 45])
def test_replicates_stop_where_the_records_do(follow_up):
    moves = [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    truth = bh.SemiMarkovChain(
        sojourn=sojourn.NegativeBinomial([30, 10, 1], 8), transition=moves, initial=[1, 0, 0]
    )
    units = [
        z[: np.append(np.flatnonzero(z == 2), 999)[0] + 1]
        for z in truth.simulate([follow_up] * 200, 0)
    ]
    fit = bh.fit_mle(truth, units)
    assert (np.abs(bh.check_spells(fit, draws=100, random_seed=0)["p_value"] - 0.5) < 0.49).all()
    spread = fit.bootstrap(100, random_seed=0)["sojourn_mu"].std("replicate")[:2]
    assert_allclose(spread, fit.summary().se[["sojourn_mu[0]", "sojourn_mu[1]"]], rtol=0.25)
