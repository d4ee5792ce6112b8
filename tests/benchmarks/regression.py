"""Against statsmodels: a default switching autoregression, and its fit from 20 random starts."""

import importlib.util
import warnings
from functools import partial

import numpy as np

import bayeshsmm as bh
from tests.benchmarks.timing import log_uniform, seconds, shapes

UNSET = bh.HMM(2, emission=bh.emission.Normal(), formulas={"emission_mu": "~ lag(y)"})
TRUTH = UNSET.with_params(
    transition=[[0.95, 0.05], [0.1, 0.9]],
    emission_mu_coef=[[0, 0.7], [1, 0.2]],
    emission_sigma=[0.6, 1.4],
)


def theirs(y):
    from statsmodels.tsa.api import MarkovRegression

    np.random.seed(0)  # noqa: NPY002 (its search draws from the global generator)
    with warnings.catch_warnings(action="ignore"):
        return (
            MarkovRegression(y[1:], 2, exog=y[:-1], switching_variance=True).fit(search_reps=20).llf
        )


def rows(quick):
    if not importlib.util.find_spec("statsmodels"):
        return
    from statsmodels.tsa.regime_switching.tests.test_markov_regression import areturns

    rng, series = shapes(), {"areturns": np.array(areturns)}
    for low in () if quick else (300, 3000, 20_000):
        points = log_uniform(rng, low, 2 * low)
        series[f"T={points:,}"] = TRUTH.simulate(points, 1)[0]
    for name, y in series.items():
        ours = partial(bh.fit_mle, UNSET, y, random_seed=0, progressbar=False)
        assert ours().loglik > theirs(y) - 1e-3
        times = seconds(ours, 2), seconds(partial(theirs, y), 2)
        yield f"Default switching AR(1) fit, {name}", "statsmodels", *times, 2
