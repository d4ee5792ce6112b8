"""Against the faster of hmmlearn, in either implementation, and dynamax, jitted in float64."""

import importlib.util
import logging
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np

import bayeshsmm as bh
from tests.benchmarks.timing import em, log_uniform, per_step, seconds, shapes

INSTALLED = importlib.util.find_spec("hmmlearn") is not None
os.environ["NPROC"] = "1"  # with more threads, JAX runs a scan several times slower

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


def dynamax_times(model, data):
    import jax
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

    jax.config.update("jax_enable_x64", True)
    given = [
        jnp.asarray(x)
        for x in (model.initial, model.transition, *model.emission.given.values(), data)
    ]

    def on_densities(function):
        def run(initial, transition, mu, sigma, y):
            return function(
                y, initial, transition, jax.scipy.stats.norm.logpdf(y[:, None], mu, sigma)
            )

        compiled = jax.jit(jax.vmap(run, [None] * 4 + [0]) if np.ndim(data) > 1 else run)
        return lambda: jax.block_until_ready(compiled(*given))

    def em_step(y, *arguments):
        found = hmm_smoother(*arguments)
        return found.trans_probs, jnp.array([y**0, y, y**2]) @ found.smoothed_probs

    works = [
        lambda _, *arguments: hmm_filter(*arguments).marginal_loglik,
        lambda _, *arguments: hmm_smoother(*arguments).smoothed_probs,
        lambda _, *arguments: hmm_posterior_mode(*arguments),
        em_step,
    ]
    calls = list(map(on_densities, works))
    np.testing.assert_allclose(model.loglik(data), calls[0]().sum(), rtol=1e-10)
    return [seconds(call, 2) for call in calls]


def sizes():
    """One shape from each range of states, and many short sequences."""
    rng = shapes()
    for low, high in [(2, 2), (3, 4), (5, 12), (13, 32)]:
        states = log_uniform(rng, low, high)
        yield states, [log_uniform(rng, 1e4, 2e6 / states)]
    yield log_uniform(rng, 2, 6), [log_uniform(rng, 20, 100)] * 3000


def fresh_process(program):
    run = partial(subprocess.run, [sys.executable, "-c", DATA + program], check=True)
    return seconds(run, 3, time.perf_counter)


def rows(quick):
    for states, lengths in [(3, [10_000])] if quick else sizes():
        model = bh.HMM(
            emission=bh.emission.Normal(2.0 * np.arange(states), 1),
            transition=0.9 * np.eye(states) + 0.1 / states,
            initial=np.full(states, 1 / states),
        )
        data = model.simulate(lengths if len(lengths) > 1 else lengths[0], 1)[0]
        peers = {}
        if INSTALLED:
            peers["hmmlearn"] = peer_times(model, [data] if len(lengths) == 1 else data, lengths)
        if importlib.util.find_spec("dynamax"):
            peers["dynamax"] = dynamax_times(model, data)
        ours = [
            seconds(partial(call, data)) for call in (model.loglik, model.smooth, model.viterbi)
        ]
        ours.append(per_step(partial(em, model, data)))
        size = f"S={states} T={lengths[0]:,}" + f" × {len(lengths):,}" * (len(lengths) > 1)
        for k, work in enumerate(["score", "smoothing", "Viterbi", "EM step"]):
            times = [(each[k], name) for name, each in peers.items()]
            theirs, faster = min(times, default=(None, "hmmlearn"))
            yield f"HMM {work}, {size}", faster, ours[k], theirs, 2
    theirs = fresh_process(THEIRS) if INSTALLED else None
    yield "Import and a small fit", "hmmlearn", fresh_process(OURS), theirs, 1
