"""Against ourselves: two cores against one, covariates against none, long data against short."""

import time
from functools import partial

import numpy as np
import pandas as pd

import bayeshsmm as bh
from bayeshsmm.mle.objective import Objective
from bayeshsmm.models.model import likelihood_of
from tests.benchmarks.timing import seconds

MODEL = bh.HSMM(
    sojourn=bh.sojourn.NegativeBinomial([8, 10, 12], 3),
    emission=bh.emission.Normal([0, 2, 4], 1),
    transition=(1 - np.eye(3)) / 2,
)
UNSET = bh.HSMM(3, sojourn=bh.sojourn.NegativeBinomial(), emission=bh.emission.Normal())


def two_cores(quick):
    scale = 10 if quick else 1
    y, many = MODEL.simulate(50_000 // scale, 1)[0], MODEL.simulate([2000] * (800 // scale), 1)[0]
    small, options = bh.fit_mle(MODEL, y[:5000]), {"random_seed": 1, "progressbar": False}
    long = MODEL.simulate(2_000_000 // scale, 1)[0]
    jobs = {
        "Restarts": lambda n_jobs: bh.fit_mle(UNSET, y, n_jobs=n_jobs, **options).estimates,
        "Bootstrap": partial(small.bootstrap, 60 // scale, **options),
        "Many sequences": lambda n_jobs: (
            bh.fit_mle(MODEL, many, n_jobs=n_jobs, **options).estimates
        ),
        "One long sequence": lambda n_jobs: (
            bh.fit_mle(MODEL, long, n_jobs=n_jobs, **options).estimates
        ),
    }
    for name, job in jobs.items():
        assert job(n_jobs=2).identical(job(n_jobs=1))
        two, one = (seconds(partial(job, n_jobs=n), 1, time.perf_counter) for n in (2, 1))
        yield f"{name} on two cores", "one core", two, one, 1.6 if "long" in name else 1.7


def gradient_time(model, data, **more):
    likelihood, params = likelihood_of(model, data, **more)
    return seconds(partial(Objective(likelihood), params))


def covariates(quick):
    points = 10_000 if quick else 50_000
    seasonal = MODEL.replace(formulas={"sojourn_mu": "~ x"}).with_params(
        sojourn_mu_coef=np.column_stack([np.log([8, 10, 12]), [0.4, 0.1, -0.3]])
    )
    values = {
        "12 covariate rows": np.sin(np.arange(points) // 30 % 12),
        "a new covariate value at every step": np.random.default_rng(1).normal(size=points),
    }
    for name, x in values.items():
        table = pd.DataFrame({"x": x})
        y = seasonal.simulate(points, 1, covariates=table)[0]
        ours, plain = gradient_time(seasonal, y, covariates=table), gradient_time(MODEL, y)
        yield f"Gradient with {name}, T={points:,}", "no covariates", ours, plain, 1 / 6


def hazards(quick):
    slopes = [[0.4], [0.1], [-0.3]]
    model = MODEL.replace(formulas={"hazard": "~ x"}).with_params(hazard_coef=slopes)
    for points in (5000,) if quick else (5000, 50_000, 500_000):
        table = pd.DataFrame({"x": np.random.default_rng(1).normal(size=points)})
        y = model.simulate(points, 1, covariates=table)[0]
        ours, plain = gradient_time(model, y, covariates=table), gradient_time(MODEL, y)
        yield f"Gradient with a hazard covariate, T={points:,}", "no covariates", ours, plain, 1 / 6


def observed_chain(quick):
    chain = bh.SemiMarkovChain(sojourn=MODEL.sojourn, transition=MODEL.transition)
    short, long = (chain.simulate(n, 1) for n in (10_000, 100_000 if quick else 1_000_000))
    work = f"observed chain, T={len(long):,}"
    yield (
        f"Gradient, {work}",
        "T=10,000",
        gradient_time(chain, long),
        gradient_time(chain, short),
        1 / 2,
    )
    unset = bh.SemiMarkovChain(sojourn=bh.sojourn.NegativeBinomial())
    times = (seconds(partial(bh.fit_mle, unset, data), 3) for data in (long, short))
    yield f"Counting and whole fit, {work}", "T=10,000", *times, None


def rows(quick):
    for benchmark in (covariates, hazards, observed_chain, two_cores):
        yield from benchmark(quick)
