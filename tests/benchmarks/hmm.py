"""Against hmmlearn, in the faster of its two implementations."""

import importlib.util
import logging
import subprocess
import sys
import time
from functools import partial

import numpy as np

import bayeshsmm as bh
from tests.benchmarks.timing import em, per_step, seconds

INSTALLED = importlib.util.find_spec("hmmlearn") is not None
SIZES = [(2, [300_000]), (3, [1_000_000]), (10, [200_000]), (32, [50_000]), (3, [30] * 10_000)]

DATA = "import numpy as np; y = np.random.default_rng(0).normal(np.arange(500) // 25 % 2 * 3)\n"
OURS = "import bayeshsmm as bh; bh.fit_mle(bh.HMM(2, emission=bh.emission.Normal()), y)"
THEIRS = "from hmmlearn import hmm; hmm.GaussianHMM(2, n_iter=100).fit(y[:, None])"


def peer(model, implementation, steps=1):
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    other = hmm.GaussianHMM(
        len(model.states), implementation=implementation, init_params="", n_iter=steps, tol=-np.inf
    )
    other.covars_prior, other.n_features = 0.0, 1
    other.startprob_, other.transmat_ = model.initial.copy(), model.transition.copy()
    other.means_, other.covars_ = model.emission.mu[:, None], model.emission.sigma[:, None] ** 2
    return other


def peer_times(model, data, lengths):
    column, fastest = np.hstack(data)[:, None], []
    for implementation in ("scaling", "log") if len(model.states) < 10 else ("scaling",):
        other = peer(model, implementation)
        calls = [
            partial(f, column, lengths) for f in (other.score, other.predict_proba, other.decode)
        ]

        def fit(steps, implementation=implementation):
            return peer(model, implementation, steps).fit(column, lengths)

        fastest.append([*(seconds(call, 2) for call in calls), per_step(fit, 1, 3, 1)])
    np.testing.assert_allclose(model.loglik(data), calls[0](), rtol=1e-10)
    np.testing.assert_allclose(model.smooth(data), calls[1](), atol=1e-7)
    np.testing.assert_allclose(model.viterbi(data)[1], calls[2]()[0], rtol=1e-10)
    np.testing.assert_allclose(em(model, data, 1).model.emission.mu, fit(1).means_[:, 0], atol=1e-7)
    return np.min(fastest, axis=0)


def fresh_process(program):
    run = partial(subprocess.run, [sys.executable, "-c", DATA + program], check=True)
    return seconds(run, 3, time.perf_counter)


def rows(quick):
    for states, lengths in [(3, [10_000])] if quick else SIZES:
        model = bh.HMM(
            emission=bh.emission.Normal(2.0 * np.arange(states), 1),
            transition=0.9 * np.eye(states) + 0.1 / states,
            initial=np.full(states, 1 / states),
        )
        data = model.simulate(lengths if len(lengths) > 1 else lengths[0], 1)[0]
        theirs = (
            peer_times(model, [data] if len(lengths) == 1 else data, lengths)
            if INSTALLED
            else [None] * 4
        )
        ours = [
            seconds(partial(call, data)) for call in (model.loglik, model.smooth, model.viterbi)
        ]
        ours.append(per_step(partial(em, model, data)))
        size = f"S={states} T={lengths[0]:,}" + f" × {len(lengths):,}" * (len(lengths) > 1)
        for work, *times in zip(
            ["score", "smoothing", "Viterbi", "EM step"], ours, theirs, strict=True
        ):
            yield f"HMM {work}, {size}", "hmmlearn", *times, 2
    theirs = fresh_process(THEIRS) if INSTALLED else None
    yield "Import and a small fit", "hmmlearn", fresh_process(OURS), theirs, 1
