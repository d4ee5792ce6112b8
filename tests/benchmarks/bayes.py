"""Sampling against `scan`, NumPyro and a plain mixture: python -m tests.benchmarks.bayes"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from arviz_stats.base import array_stats

import bayeshsmm as bh
from tests.benchmarks.timing import seconds

os.environ["NPROC"] = "1"  # with more threads, JAX runs a scan several times slower

AGES, PRIOR_SD, DRAWS = 50, 3.0, 2000
#: By state: the logs of mu and alpha, the mean, the log sd, and the logit of the jump onwards.
POINT = np.array([np.log([9, 9, 9]), np.log([6, 6, 6]), [0, 2, 4], [0, 0, 0], [0.3, -0.3, 0]])
INITIAL = np.full(3, 1 / 3)
ONWARDS, BACK = np.roll(np.eye(3), 1, axis=1), np.roll(np.eye(3), -1, axis=1)


def parts(xp, theta):
    onwards = 1 / (1 + xp.exp(-theta[4][:, None]))
    jumps = onwards * ONWARDS + (1 - onwards) * BACK
    return xp.exp(theta[0]), xp.exp(theta[1]), theta[2], xp.exp(theta[3]), jumps


def truth():
    mu, alpha, level, sd, jumps = parts(np, POINT)
    laws = {
        "sojourn": bh.sojourn.NegativeBinomial(mu, alpha),
        "emission": bh.emission.Normal(level, sd),
    }
    return bh.HSMM(**laws, transition=jumps, initial=INITIAL, fixed=["initial"])


def scanned(xp, gammaln, scan, theta, y):
    """The scaled forward recursion over states and ages, with all else outside the loop."""
    mu, alpha, level, sd, jumps = parts(xp, theta)
    n, mu, alpha = np.arange(float(AGES)), mu[:, None], alpha[:, None]
    pmf = xp.exp(gammaln(n + alpha) - gammaln(n + 1) + n * xp.log(mu / (mu + alpha)))
    hazard = pmf / xp.cumsum(pmf[:, ::-1], axis=1)[:, ::-1]
    density = xp.exp(-0.5 * ((y[:, None] - level) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))

    def step(weights, ahead, hazard, jumps):
        joint = ahead * weights[:, None]
        total = joint.sum()
        leaving = joint * hazard
        entering = (leaving.sum(1)[:, None] * jumps).sum(0)
        return xp.concatenate([entering[:, None], (joint - leaving)[:, :-1]], axis=1) / total, total

    return xp.log(scan(step, density, INITIAL[:, None] * (n == 0), hazard, jumps)).sum()


def pytensor_scan(step, density, first, *rest):
    options = {"non_sequences": rest, "return_updates": False}
    return pytensor.scan(step, [density], [pt.as_tensor(first), None], **options)[1]


def pymc_gradient(y, with_scan):
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, PRIOR_SD, shape=POINT.shape)
        mu, alpha, level, sd, jumps = parts(pt, theta)
        if with_scan:
            pm.Potential("y", scanned(pt, pt.gammaln, pytensor_scan, theta, pm.Data("data", y)))
        else:
            bh.HiddenSemiMarkov(
                "y",
                transition=jumps,
                initial=INITIAL,
                sojourn=bh.sojourn.NegativeBinomial(mu, alpha),
                emission=bh.emission.Normal(level, sd),
                observed=pm.Data("data", y),
            )
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    return lambda: function(POINT.ravel())


def jax_logp(y):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def scan(step, density, first, *rest):
        return jax.lax.scan(lambda ahead, weights: step(weights, ahead, *rest), first, density)[1]

    def logp(flat):
        prior = jax.scipy.stats.norm.logpdf(flat, 0, PRIOR_SD).sum()
        return prior + scanned(jnp, jax.scipy.special.gammaln, scan, flat.reshape(POINT.shape), y)

    return logp


def jax_gradient(y):
    import jax

    function = jax.jit(jax.value_and_grad(jax_logp(y)))
    return lambda: jax.block_until_ready(function(POINT.ravel()))


def gradients(points):
    y = truth().simulate(points, 1)[0]
    ours = pymc_gradient(y, with_scan=False)
    peers = {"PyTensor scan": pymc_gradient(y, with_scan=True)}
    peers["JAX scan"] = jax_gradient(y) if find_spec("jax") else None
    for peer, theirs in peers.items():
        if theirs:  # the peers' tables end at `AGES`, which is all that differs
            np.testing.assert_allclose(theirs()[0], ours()[0], rtol=1e-6)
            np.testing.assert_allclose(theirs()[1], ours()[1], atol=2e-6 * points)
        work = f"Gradient of a PyMC model, S=3 T={points:,}"
        yield work, peer, seconds(ours, 20), theirs and seconds(theirs, 4), 30


def numpyro_run(y, draws):
    import jax
    from numpyro.infer import MCMC, NUTS

    logp, start = jax_logp(y), time.process_time()
    sampler = MCMC(
        NUTS(potential_fn=lambda x: -logp(x)),
        num_warmup=min(draws, 500),
        num_samples=draws,
        progress_bar=False,
    )
    sampler.run(jax.random.key(1), init_params=POINT.ravel())
    return np.asarray(sampler.get_samples()).reshape(
        draws, *POINT.shape
    ), time.process_time() - start


def effective_draws(points):
    """One chain of each from the true values, with tuning and without compiling."""
    y, wide = truth().simulate(points, 1)[0], pm.LogNormal.dist(0, PRIOR_SD)
    priors = {
        "sojourn_mu": wide,
        "sojourn_alpha": wide,
        "emission_mu": pm.Normal.dist(0, PRIOR_SD),
        "emission_sigma": wide,
    }
    options = {"priors": priors, "chains": 1, "random_seed": 1, "progressbar": False}
    bh.fit_posterior(truth(), y, draws=2, tune=2, **options)
    start = time.process_time()
    posterior = bh.fit_posterior(truth(), y, draws=DRAWS, **options)["posterior"]
    elapsed = time.process_time() - start
    ours = np.stack([posterior[name][0] for name in priors], 1)

    def per_effective_draw(draws, elapsed):
        return elapsed / array_stats.ess(draws.reshape(len(draws), -1).T[:, None]).min()

    peer = None
    if find_spec("numpyro"):
        (theta, total), compiling = numpyro_run(y, DRAWS), numpyro_run(y, 1)[1]
        assert (np.abs(theta[:, 2].mean(0) - ours[:, 2].mean(0)) < 0.4 * ours[:, 2].std(0)).all()
        peer = per_effective_draw(theta[:, :4], total - compiling)
    yield (
        f"One effective draw, S=3 T={points:,}",
        "NumPyro",
        per_effective_draw(ours, elapsed),
        peer,
        50,
    )


FIRST_DRAW = """
import json, time, numpy as np
def fit(y):
    {}
waits = []
for seed, size in enumerate([2000, 2100]):
    rng = np.random.default_rng(seed)
    fit(rng.normal(3.0 * (rng.integers(1, 3, size // 10).cumsum() % 3).repeat(10)))
    waits.append(time.process_time() - sum(waits))
print(json.dumps(waits))
"""
SHORTEST = "draws=1, tune=1, chains=1, progressbar=False"
OURS = f"""import bayeshsmm as bh
    model = bh.HSMM(3, sojourn=bh.sojourn.Poisson(), emission=bh.emission.Normal())
    bh.fit_posterior(model, y, {SHORTEST})"""
MIXTURE = f"""import pymc as pm
    with pm.Model():
        mu, sd = pm.Normal("mu", [0, 3, 6], 5), pm.HalfNormal("sd", 2, shape=3)
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, sd, observed=y)
        pm.sample({SHORTEST}, compute_convergence_checks=False)"""


def waits(body, **environment):
    """The CPU time from the start of a process to a first draw, and then to one on new data."""
    script = FIRST_DRAW.format(body)
    script = script if body is OURS else script.replace("[2000, 2100]", "[2000]")
    ran = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | environment,
        capture_output=True,
        check=True,
    )
    return json.loads(ran.stdout.splitlines()[-1])


def first_draws(quick):
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = ({"PYTENSOR_FLAGS": f"base_compiledir={folder}/{name}"} for name in "ab")
        cold, warm = (waits(MIXTURE, **theirs)[0] for _ in range(2))
        work, peer = "Fresh process to first draw", "pm.NormalMixture"
        yield f"{work}, empty PyTensor cache", peer, waits(OURS, **ours)[0], cold, 1 / 1.3
        first, second = waits(OURS, **ours)
        yield f"{work}, warm cache", peer, first, warm, 1 / 1.3
        yield "Second fit_posterior, on new data", "the first, warm cache", second, first, 10
        if not quick:
            empty = {"PYTENSOR_FLAGS": f"base_compiledir={folder}/c", "NUMBA_CACHE_DIR": folder}
            yield f"{work}, engine not yet compiled", peer, waits(OURS, **empty)[0], cold, 1 / 1.3


def rows(quick):
    for points in [5000] if quick else [5000, 100_000]:
        yield from gradients(points)
    yield from effective_draws(500 if quick else 2000)
    yield from first_draws(quick)


if __name__ == "__main__":
    for row in rows("--quick" in sys.argv):
        print(*row, sep=" | ", flush=True)
