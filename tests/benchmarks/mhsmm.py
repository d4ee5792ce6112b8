"""Against R's mhsmm. It needs `Rscript` on the path, with that package installed."""

import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import bayeshsmm as bh
from tests.benchmarks.timing import em, per_step, seconds, table_model, table_rows


def run_r(model, y, task):
    """The numbers that mhsmm.R prints, or None if R or the package is missing."""
    probe = ["Rscript", "-e", "library(mhsmm)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"y": y, **model.params}.items():
            np.savetxt(Path(folder) / name, np.ravel(values))
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder, task]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(word) for word in output.splitlines()[-1].split()]


def rows(quick):
    for name, model, y in table_rows(quick):
        step, decoding, loglik, best = run_r(model, y, "step") or [None] * 4
        if step is not None:
            np.testing.assert_allclose(model.loglik(y), loglik, rtol=1e-9)
            np.testing.assert_allclose(model.viterbi(y)[1], best, rtol=1e-9)
        yield f"EM step, {name}", "mhsmm", per_step(partial(em, model, y)), step, 25
        yield f"Viterbi, {name}", "mhsmm", seconds(partial(model.viterbi, y)), decoding, 5
    y = table_model(3, 50, 10, 2.0).simulate(10_000, 2)[0]
    start = table_model(3, 50, 16, 2.0).with_params(emission_mu=[-1, 1.5, 5], emission_sigma=1.5)
    theirs, loglik = run_r(start, y, "fit") or [None, -np.inf]
    # mhsmm stops short of the maximum, so first time only the iterations that pass its value.
    enough = int(np.argmax(bh.fit_mle(start, y).trace >= loglik))
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        as_high = partial(bh.fit_mle, start, y, max_iter=enough)
        assert as_high().loglik >= loglik
        yield "Fit to its likelihood, S=3 D=50 T=10,000", "mhsmm", seconds(as_high), theirs, 40
    yield (
        "Fit to the maximum, the same",
        "mhsmm",
        seconds(partial(bh.fit_mle, start, y)),
        theirs,
        None,
    )
