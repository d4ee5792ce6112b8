"""Whether the pilot run and the warp earn their lines: default fits with each taken away."""

import time
import warnings
from unittest import mock

import numpy as np
from arviz_stats.base import array_stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.bayes.sampling import nuts, warp

WITHOUT = {
    "no pilot run": mock.patch.object(nuts, "_LEAST_TO_LEARN", np.inf),
    "a linear map and no warp": mock.patch.object(warp, "_POWERS", np.ones(1)),
}


def cases():
    rain = bh.datasets.load("seattle_weather")["precipitation"] > 0
    yield (
        "Seattle",
        bh.HSMM(2, sojourn=sojourn.NegativeBinomial(), emission=emission.Bernoulli()),
        rain,
    )
    model = bh.HSMM(2, sojourn=sojourn.NegativeBinomial(), emission=emission.Normal())
    yield "US GNP", model, bh.datasets.load("us_gnp")["growth"]
    counts = bh.datasets.load("earthquakes")["count"]
    yield "Earthquakes", bh.HMM(3, emission=emission.Poisson()), counts


def per_thousand_effective_draws(model, data, seeds):
    """CPU seconds, with the search, the pilot and any run that had to be repeated."""
    start, effective = time.process_time(), 0.0
    for seed in seeds:
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
            draws = bh.fit_posterior(model, data, random_seed=seed, cores=1, progressbar=False)
        tables = [
            draws["posterior"][name].to_numpy()
            for name in model.unset
            if name in draws["posterior"]
        ]
        table = np.concatenate([x.reshape(*x.shape[:2], -1) for x in tables], axis=2)
        effective += array_stats.ess(table, chain_axis=0, draw_axis=1).min()
    return (time.process_time() - start) / effective * 1000


def rows(quick):
    seeds = range(1 if quick else 3)
    for name, model, data in cases():
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
            bh.fit_posterior(model, data, draws=2, tune=2, chains=1, progressbar=False)
        ours = per_thousand_effective_draws(model, data, seeds)
        for peer, patch in WITHOUT.items():
            with patch:
                theirs = per_thousand_effective_draws(model, data, seeds)
            yield f"1000 effective draws, {name}", peer, ours, theirs, 1
