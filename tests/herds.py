"""Simulated individuals, for the tests, studies and benchmarks of random effects and smooths."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayeshsmm as bh

#: Two hidden states. The logit of leaving each has a line in x, a cycle in the hour, and an effect.
MODEL = bh.HMM(
    2,
    emission=bh.emission.Normal(),
    formulas={"transition": "~ x + s(hour, k=8, period=24) + (1 | id)"},
    initial="free",
)
INTERCEPTS, SLOPES, MEANS = np.array([-1.8, -1.2]), np.array([0.5, -0.4]), np.array([0.0, 3.0])


def cycle(hour):
    return np.sin(2 * np.pi * np.asarray(hour)[..., None] / 24 + [0, 2]) * [0.8, 0.5]


def table_of(individuals, steps, rng):
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(individuals), steps),
            "x": rng.normal(size=individuals * steps),
            "hour": np.tile(np.arange(steps) % 24, individuals),
        }
    )


def paths(leaving, rng):
    """From [individuals, steps, 2] the chances of leaving each state."""
    z, everyone = rng.integers(2, size=leaving.shape[:2]), np.arange(len(leaving))
    for t in range(1, z.shape[1]):
        z[:, t] = z[:, t - 1] ^ (rng.random(len(z)) < leaving[everyone, t, z[:, t - 1]])
    return z


def herd(individuals, steps, sd, seed, amplitude=1.0):
    """A long table with the states `z` and observations `y`, drawn without the library."""
    rng = np.random.default_rng(seed)
    table, effects = table_of(individuals, steps, rng), rng.normal(0, sd, (individuals, 2))
    logits = (
        INTERCEPTS + np.outer(table.x, SLOPES) + amplitude * cycle(table.hour) + effects[table.id]
    )
    z = paths(expit(logits).reshape(individuals, steps, 2), rng)
    return table.assign(z=z.ravel(), y=rng.normal(MEANS[z.ravel()]))


def fitted(model, table, column="y", **options):
    options = {"random_seed": 0, "progressbar": False} | options
    return bh.fit_mle(model, table.groupby("id")[column], covariates=table, **options)


def leaving_logits(model, **rows):
    chances = model.along(**rows).transition.to_numpy()[:, [0, 1], [1, 0]]
    return np.log(chances / (1 - chances))
