"""Long checks of the default posterior. Run them with ``pytest -m study -s``."""

import time
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.bayes.results.posterior import draws_of, model_of
from bayeshsmm.models.labels import relabelled
from bayeshsmm.models.model import structure_of
from tests.zoo import JUMPS, MODELS, simulated, without_values

pytestmark = pytest.mark.study

REPLICATIONS = 200
ONE_CHAIN = {"chains": 1, "draws": 400, "tune": 80, "progressbar": False}


def free_entries(model, params):
    """[draws, entries], from parameters along a leading axis."""
    parameters = structure_of(model).parameters
    return np.concatenate([params[name][:, p.free] for name, p in parameters.items()], axis=1)


CALIBRATED = {
    "parametric HSMM": (
        bh.HSMM(2, sojourn=sojourn.Poisson(), emission=emission.Normal()),
        {
            "sojourn_mu": pm.LogNormal.dist(1.7, 0.4),
            "emission_mu": pm.Normal.dist(0, 3),
            "emission_sigma": pm.LogNormal.dist(-0.5, 0.3),
        },
    ),
    "nonparametric HSMM": (
        bh.HSMM(
            2,
            sojourn=sojourn.Nonparametric(max_duration=5),
            emission=emission.Categorical(symbols=range(3)),
        ),
        {"emission_probs": pm.Dirichlet.dist(np.array([[12.0, 3, 1], [1, 3, 12]]))},
    ),
    "observed semi-Markov chain": (
        bh.SemiMarkovChain(3, sojourn=sojourn.NegativeBinomial()),
        {"sojourn_mu": pm.LogNormal.dist(1.2, 0.5), "sojourn_alpha": pm.LogNormal.dist(1, 0.5)},
    ),
}


@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
@pytest.mark.parametrize("name", CALIBRATED)
def test_calibration(name):
    model, priors = CALIBRATED[name]
    names, ranks = list(structure_of(model).parameters), []
    built = bh.build_model(model, [0, 1, 2, 0], priors=priors)
    drawn = pm.draw([built[n] for n in names], REPLICATIONS, random_seed=1, mode="FAST_COMPILE")
    for seed, values in enumerate(zip(*drawn, strict=True)):
        truth = dict(zip(names, values, strict=True))
        y = simulated(model.with_params(**truth), 200, seed)
        draws = draws_of(
            bh.fit_posterior(model, y, priors=priors, random_seed=seed, **ONE_CHAIN), 99
        )
        both = {n: np.concatenate([truth[n][None], draws[n]]) for n in names}
        if "emission_mu" in both:  # the priors are exchangeable, so labels mean nothing
            both = relabelled(structure_of(model), both, both["emission_mu"].argsort(1))
        entries = free_entries(model, both)
        ranks.append((entries[1:] < entries[0]).sum(0))
    ranks = np.array(ranks)
    p = [stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue for column in ranks.T]
    inside = ((ranks >= 5) & (ranks < 95)).mean()
    print(f"\n| {name} | {len(p)} | {min(p):.3f} | {np.median(p):.2f} | {inside:.1%} |")
    assert min(p) > 0.01 / len(p) and 0.87 < inside < 0.93


def test_max_duration_does_not_matter():
    truth = bh.HSMM(
        sojourn=sojourn.NegativeBinomial([5, 11], 5), emission=emission.Normal([0, 2.5], 1)
    )
    y, found = simulated(truth, 1500), []
    for longest in (45, 120):
        model = bh.HSMM(
            2, sojourn=sojourn.Nonparametric(max_duration=longest), emission=emission.Normal()
        )
        stays = bh.fit_posterior(model, y, chains=2, draws=500, random_seed=1, progressbar=False)[
            "posterior"
        ]["mean_sojourn"]
        found.append(
            [stays.mean(("chain", "draw")).to_numpy(), stays.std(("chain", "draw")).to_numpy()]
        )
        print(f"\nmax_duration {longest}: mean and sd {np.round(found[-1], 2).tolist()}")
    assert (np.abs(found[1][0] - found[0][0]) < 0.5 * found[0][1]).all()


def levels(size, gap=3):
    return emission.Normal(gap * np.arange(size), 1)


def evenly(size):
    return (1 - np.eye(size)) / (size - 1)


SIMULATED = {
    "2, Poisson, Normal, 200": (MODELS["HSMM-sojourn-Poisson"], 200),
    "2, Poisson, Normal, 20000": (MODELS["HSMM-sojourn-Poisson"], 20_000),
    "2, negative binomial, Normal, 300": (MODELS["HSMM-sojourn-NegativeBinomial"], 300),
    "2, negative binomial, Normal, 5000": (MODELS["HSMM-sojourn-NegativeBinomial"], 5000),
    "2, discrete Weibull, Normal, 1500": (MODELS["HSMM-sojourn-DiscreteWeibull"], 1500),
    "2, gamma, Normal, 1500": (MODELS["HSMM-sojourn-Gamma"], 1500),
    "2, nonparametric, Normal, 1000": (MODELS["HSMM-sojourn-Nonparametric"], 1000),
    "2, Poisson, Categorical, 1500": (MODELS["HSMM-emission-Categorical"], 1500),
    "2, Poisson, Student t, 1000": (MODELS["HSMM-emission-StudentT"], 1000),
    "2, Poisson, MvNormal, 600": (MODELS["HSMM-emission-MvNormal"], 600),
    "2, Poisson, von Mises, 800": (MODELS["HSMM-emission-VonMises"], 800),
    "2, Poisson, Gamma and Categorical, 800": (MODELS["HSMM-emission-Independent"], 800),
    "3, Poisson by transition, Normal, 2000": (MODELS["HSMM-by-transition"], 2000),
    "3, HMM, Poisson, 500": (
        bh.HMM(
            transition=0.8 * np.eye(3) + 0.2 * np.array(JUMPS),
            emission=emission.Poisson([1, 7, 20]),
        ),
        500,
    ),
    "3, HMM, Poisson, 10000": (
        bh.HMM(
            transition=0.9 * np.eye(3) + 0.1 * np.array(JUMPS),
            emission=emission.Poisson([1, 4, 10]),
        ),
        10_000,
    ),
    "4, Poisson, Normal, 400": (
        bh.HSMM(sojourn=sojourn.Poisson([3, 5, 7, 9]), emission=levels(4), transition=evenly(4)),
        400,
    ),
    "4, Poisson, Normal, 3000": (
        bh.HSMM(sojourn=sojourn.Poisson([3, 5, 7, 9]), emission=levels(4, 2), transition=evenly(4)),
        3000,
    ),
    "5, geometric, Normal, 3000": (
        bh.HSMM(sojourn=sojourn.Geometric(0.12), emission=levels(5), transition=evenly(5)),
        3000,
    ),
    "2, log-normal, observed, 20000": (MODELS["SemiMarkovChain-LogNormal"], 20_000),
    "2, Markov chain of order 2, observed, 1000": (MODELS["MarkovChain-order-2"], 1000),
}


def real(name):
    data = bh.datasets.load(name)
    if name == "seattle_weather":
        return bh.HSMM(2, sojourn=sojourn.NegativeBinomial(), emission=emission.Bernoulli()), data[
            "precipitation"
        ] > 0
    if name == "us_gnp":
        return bh.HSMM(2, sojourn=sojourn.NegativeBinomial(), emission=emission.Normal()), data[
            "growth"
        ]
    if name == "earthquakes":
        return bh.HMM(3, emission=emission.Poisson()), data["count"]
    return bh.HMM(2, emission=emission.Categorical()), data


REAL = ["seattle_weather", "earthquakes", "us_gnp", "lambda_phage", "human_chr16_Z69719"]


@pytest.mark.parametrize("name", [*REAL, *SIMULATED])
def test_default_fits_are_sound(name):
    model, data = real(name) if name in REAL else SIMULATED[name]
    if name in SIMULATED:
        model, data = without_values(model), simulated(model, data, seed=1)
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        idata = bh.fit_posterior(model, data, random_seed=1, progressbar=False)
    seconds, notes = time.process_time() - start, idata["posterior"].attrs["notes"]
    entries = free_entries(model_of(idata), draws_of(idata)).T
    by_chain = entries.reshape(len(entries), 4, -1)
    r_hat, ess = max(map(az.rhat, by_chain)), min(map(az.ess, by_chain))
    steps, diverging = (int(idata["sample_stats"][key].sum()) for key in ("n_steps", "diverging"))
    table = bh.compare_estimates(bh.fit_mle(model, data, random_seed=1, progressbar=False), idata)
    ratio = (table["sd"] / table["se"]).dropna()
    print(
        f"\n| {name} | {r_hat:.3f} | {ess:.0f} | {diverging} | {steps / ess:.1f} | "
        f"{ratio.min():.2f} to {ratio.max():.2f} | {seconds:.0f} | {notes.replace(chr(10), ' ')} |"
    )
    assert "rival" in notes or (r_hat <= 1.01 and ess >= 400 and not diverging)
    if name in SIMULATED and len(data) >= 5000:
        assert ratio.between(0.9, 1.1).all() and steps / ess <= 8


@pytest.mark.parametrize(
    ("law", "peaked"), [(sojourn.Poisson([6, 10]), True), (sojourn.Geometric([0.15, 0.1]), False)]
)
def test_one_step_cross_validation_tells_the_laws_apart(law, peaked):
    y = simulated(bh.HSMM(sojourn=law, emission=levels(2, 2)), 1000)
    models = (
        bh.HSMM(2, sojourn=sojourn.NegativeBinomial(), emission=emission.Normal()),
        bh.HMM(2, emission=emission.Normal()),
    )
    fits = [
        bh.fit_posterior(m, y, chains=2, draws=500, random_seed=1, progressbar=False)
        for m in models
    ]
    semi, markov = (
        az.loo(bh.compute_log_likelihood(fit, "one_step"), pointwise=True).elpd_i for fit in fits
    )
    gain, se = float((semi - markov).sum()), float((semi - markov).std()) * np.sqrt(len(y))
    print(f"\n{type(law).__name__} stays: the HSMM gains {gain:.1f} with standard error {se:.1f}")
    assert (gain > 2 * se) == peaked


def test_random_effects():
    rng, count, length = np.random.default_rng(1), 40, 150
    effects = rng.normal(0, 0.4, count)
    ys = [
        simulated(
            bh.HSMM(sojourn=sojourn.Poisson(np.exp(effect) * np.array([4, 8])), emission=levels(2)),
            length,
            rng,
        )
        for effect in effects
    ]
    with pm.Model():
        spread = pm.HalfNormal("spread", 1)
        effect = pm.ZeroSumNormal("effect", spread, shape=count)
        bh.HiddenSemiMarkov(
            "y",
            transition=[[0, 1], [1, 0]],
            sojourn=sojourn.Poisson(
                pm.LogNormal("stay", 2, 1, shape=2) * pm.math.exp(effect)[:, None]
            ),
            emission=emission.Normal(pm.Normal("level", [0, 3], 1, shape=2), 1),
            observed=np.concatenate(ys),
            lengths=[length] * count,
        )
        idata = pm.sample(
            400,
            tune=300,
            chains=2,
            random_seed=1,
            progressbar=False,
            compile_kwargs={"jitter_rvs": set()},
        )
    low, middle, high = np.quantile(idata["posterior"]["spread"], [0.025, 0.5, 0.975])
    print(f"\nspread {middle:.2f} ({low:.2f} to {high:.2f}), drawn {effects.std(ddof=1):.2f}")
    assert low < effects.std(ddof=1) < high and high - low < 0.25


@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
def test_intervals_cover_coefficients():
    table = pd.DataFrame({"x": np.arange(400) // 25 % 2})
    model = MODELS["HSMM-sojourn-Poisson"].replace(
        formulas={"sojourn_mu": "~ x", "emission_mu": "~ x"}
    )
    values = {
        "sojourn_mu_coef": [[1.2, 0.5], [2.0, -0.4]],
        "emission_mu_coef": [[0, 0.5], [3, -0.3]],
    }
    truth, covered = model.with_params(**values), []
    for seed in range(100):
        y = truth.simulate(len(table), seed, covariates=table)[0]
        draws = draws_of(
            bh.fit_posterior(truth, y, covariates=table, random_seed=seed, **ONE_CHAIN)
        )
        for name, value in values.items():
            low, high = np.quantile(draws[name], [0.025, 0.975], axis=0)
            covered += list(((low < value) & (value < high)).ravel())
    print(f"\n{np.mean(covered):.1%} of {len(covered)} intervals cover")
    assert 0.92 <= np.mean(covered) <= 0.98
