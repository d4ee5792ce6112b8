"""What follows a fit: the default table of intervals, and each call over a posterior's draws."""

from dataclasses import replace
from functools import partial

import bayeshsmm as bh
from bayeshsmm.mle.estimates import ModelEstimates
from tests.benchmarks.timing import seconds

WET = bh.datasets.load("seattle_weather").precipitation > 0
SPELLS = bh.HSMM(2, sojourn=bh.sojourn.NegativeBinomial(), emission=bh.emission.Bernoulli())
LONG = bh.HSMM(
    sojourn=bh.sojourn.NegativeBinomial([4, 10], 2), emission=bh.emission.Normal([0, 1.5], 1)
)
CALLS = {
    "`compute_log_likelihood`": bh.compute_log_likelihood,
    "`recover_states`": bh.recover_states,
    "Replicates": bh.sample_posterior_predictive,
    "One-step replicates": partial(bh.sample_posterior_predictive, unit="one_step"),
    "`forecast`": partial(bh.forecast, horizon=10, draws=None),
    "`interval`": partial(bh.interval, function=lambda m: m.mean_sojourn()),
}


def afresh(fit, **options):
    return replace(fit, at_maximum=ModelEstimates(fit.model, fit.sample)).summary(**options)


def rows(quick):
    fitting = partial(bh.fit_mle, SPELLS, WET, random_seed=1, progressbar=False)
    yield (
        "`summary()`, Seattle",
        "the fit",
        seconds(partial(afresh, fitting())),
        seconds(fitting),
        0.2,
    )
    fit = bh.fit_mle(LONG, LONG.simulate(100_000, 1)[0], progressbar=False)
    times = (seconds(partial(afresh, fit, method=method)) for method in (None, "wald"))
    yield "`summary()`, T=100,000", "Wald's", *times, 1 / 1.5
    if not quick:
        idata = bh.fit_posterior(SPELLS, WET, random_seed=1, progressbar=False)
        for name, call in CALLS.items():
            few = seconds(partial(call, idata.sel(draw=slice(None, None, 10))), 1)
            yield (
                f"{name}, 4,000 draws",
                "400 draws",
                seconds(partial(call, idata.copy()), 1),
                few,
                None,
            )
