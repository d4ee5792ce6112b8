"""What the benchmarks share: clocks, and the models and data of the speed table."""

import os
import time

import numpy as np
from scipy import stats

import bayeshsmm as bh

#: States, table length, time points, mean stay, and the distance between states in sd. Two more
#: rows are drawn from the seed.
SPEED_TABLE = [
    (2, 10, 100_000, 4, 2.0),
    (3, 50, 10_000, 10, 2.0),
    (3, 50, 100_000, 10, 2.0),
    (5, 200, 100_000, 40, 2.0),
    (10, 100, 20_000, 20, 2.0),
    (2, 2000, 48_502, 400, 0.3),
]


def shapes():
    """A generator for sizes, so that nothing is tuned to a table."""
    return np.random.default_rng(int(os.environ.get("BENCHMARK_SEED", "0")))


def log_uniform(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def seconds(function, repeats=5, clock=time.process_time):
    """The best time of a few calls, after one that warms up."""
    function()
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return min(times)


def per_step(run, few=1, many=6, repeats=3):
    """The time of one more iteration, which leaves out reading the data."""
    return (seconds(lambda: run(many), repeats) - seconds(lambda: run(few), repeats)) / (many - few)


def table_model(states, ages, stay, gap):
    """An HSMM with nonparametric stays and Normal emissions, which every peer can express."""
    pmf = stats.nbinom.pmf(np.arange(ages), 4, 4 / (3 + stay))
    return bh.HSMM(
        sojourn=bh.sojourn.Nonparametric(pmf / pmf.sum()),
        emission=bh.emission.Normal(gap * np.arange(states), 1),
        transition=(1 - np.eye(states)) / (states - 1),
        initial=np.full(states, 1 / states),
    )


def table_rows(quick):
    """The name, model and data of each row of the speed table."""
    rng = shapes()
    drawn = [
        (log_uniform(rng, 2, 6), 5 * stay, log_uniform(rng, 1e4, 1e5), stay, rng.uniform(1, 3))
        for stay in (log_uniform(rng, 4, 100), log_uniform(rng, 4, 100))
    ]
    for states, ages, points, stay, gap in SPEED_TABLE[1:2] if quick else SPEED_TABLE + drawn:
        model = table_model(states, ages, stay, gap)
        yield f"S={states} D={ages} T={points:,}", model, model.simulate(points, 1)[0]


def em(model, data, steps):
    return bh.fit_mle(model, data, method="em", max_iter=steps, tol=0, progressbar=False)
