"""Every public call on small and large data, in ms: `python -m tests.benchmarks.calls`."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import bayeshsmm as bh
from bayeshsmm.mle.estimates import ModelEstimates
from tests.benchmarks.timing import seconds
from tests.zoo import MODELS, simulated

SIZES = {"T=100": 100, "T=1e6": 10**6, "10,000 × 100": [100] * 10_000}
FIT = {"progressbar": False, "max_iter": 1, "tol": 0}


def ms(function, size):
    if size == 100:
        return seconds(function, 5) * 1e3
    start = time.process_time()
    function()
    return (time.process_time() - start) * 1e3


def by_family(size):
    """Reading the data, one EM step and the likelihood after it."""
    for name, model in MODELS.items():
        yield name, ms(partial(bh.fit_mle, model, simulated(model, size), method="em", **FIT), size)


def by_call(size):
    model = MODELS["HSMM-sojourn-NegativeBinomial"]
    y, states = model.simulate(size, 0)
    fit, flat = bh.fit_mle(model, y, progressbar=False), np.hstack([y]).ravel()
    gapped = np.where(np.arange(flat.size) % 10, flat, np.nan).reshape(np.shape(y))
    gapped = list(gapped) if np.ndim(size) else gapped
    table = pd.DataFrame({"x": np.sin(np.arange(100 if np.ndim(size) else size) % 365)})
    tables = [table] * len(size) if np.ndim(size) else table
    seasonal = model.replace(formulas={"sojourn_mu": "~ x"})
    calls = {
        "simulate": partial(model.simulate, size),
        **{
            name: partial(getattr(model, name), y)
            for name in ("loglik", "filter", "smooth", "viterbi")
        },
        "smooth, missing values": partial(model.smooth, gapped),
        "smooth, known states": partial(model.smooth, y, known_states=states),
        "smooth, covariates": partial(seasonal.smooth, y, covariates=tables),
        "sample_states, 10 draws": partial(model.sample_states, y, 10),
        "residuals": partial(model.residuals, y),
        "forecast, 20 steps": partial(model.forecast, y, 20),
        "fit_mle from given values": partial(bh.fit_mle, model, y, progressbar=False),
        "summary": lambda: replace(fit, at_maximum=ModelEstimates(fit.model, fit.sample)).summary(),
        "interval, delta method": partial(bh.interval, fit, lambda m: m.reliability([0], 50)),
        "spells": partial(bh.spells, states),
    }
    for name, call in calls.items():
        yield name, ms(call, size)


if __name__ == "__main__":
    for rows in (by_call, by_family):
        print(
            pd.DataFrame({name: dict(rows(size)) for name, size in SIZES.items()})
            .round(1)
            .to_string()
        )
