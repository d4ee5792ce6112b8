"""Against `kernel_sketch.py`, a bare forward-backward pass, with its densities."""

from functools import partial

import numpy as np

from tests.benchmarks import kernel_sketch
from tests.benchmarks.timing import em, per_step, seconds, table_rows


def sketch(model, y):
    mu, sigma, pmf = (model.params[k] for k in ("emission_mu", "emission_sigma", "sojourn_pmf"))
    log_emission = -0.5 * ((y[:, None] - mu) / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))
    survival = pmf[:, ::-1].cumsum(1)[:, ::-1].copy()
    tables = (pmf.copy(), survival, model.transition.copy(), model.initial.copy())
    return kernel_sketch.loglik_and_counts(log_emission, *tables)


def rows(quick):
    for name, model, y in table_rows(quick):
        np.testing.assert_allclose(model.smooth(y), sketch(model, y)[1], atol=1e-9)
        theirs = seconds(partial(sketch, model, y))
        yield f"smooth, {name}", "sketch", seconds(partial(model.smooth, y)), theirs, 1 / 1.3
        yield f"EM step, {name}", "sketch", per_step(partial(em, model, y)), theirs, 1 / 1.3
