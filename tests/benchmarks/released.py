"""Against another checkout, through the public calls, each in a process of its own.

python -m tests.benchmarks.released CHECKOUT [--genome FASTA] [--only TEXT ...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayeshsmm as bh
from tests.benchmarks.timing import em, per_step, seconds

STAYS, SYMBOLS = bh.sojourn.NegativeBinomial, bh.emission.Markov
GENOME_MODEL = bh.HSMM(2, sojourn=STAYS(), emission=SYMBOLS(order=1))
FIRST_FIT = """
import numpy as np, bayeshsmm as bh
rng = np.random.default_rng(0)
y = rng.normal(3.0 * (np.arange(100) % 2).repeat(rng.poisson(9, 100) + 1))
model = bh.HSMM(2, sojourn=bh.sojourn.Poisson(), emission=bh.emission.Normal())
bh.fit_mle(model, y, random_seed=0)
"""


def levels(mu, alpha, gap):
    states = len(mu)
    return bh.HSMM(
        sojourn=STAYS(mu, alpha),
        emission=bh.emission.Normal(gap * np.arange(states), 1),
        transition=(1 - np.eye(states)) / (states - 1),
        initial="stationary",
    )


def gradient(model, data):
    import pymc as pm

    lengths = [len(each) for each in data] if isinstance(data, list) else None
    with pm.Model() as graph:
        logs = pm.Flat("logs", shape=(3, len(model.states)))
        if isinstance(data, str):
            cells = pm.Flat("cells", shape=model.emission.probs.shape)
            emission = SYMBOLS(pm.math.softmax(cells, axis=-1), symbols=range(4), order=1)
            data = np.array(["ACGT".index(base) for base in data])
            rest = np.log(model.emission.probs)
        else:
            emission, rest = bh.emission.Normal(logs[2], 1.0), []
        stays = STAYS(pm.math.exp(logs[0]), pm.math.exp(logs[1]))
        options = {"transition": model.transition, "lengths": lengths}
        observed = np.concatenate(data) if lengths else data
        bh.HiddenSemiMarkov("y", sojourn=stays, emission=emission, observed=observed, **options)
    function = graph.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    means = np.zeros(2) if len(rest) else model.emission.mu
    point = np.append([np.log(model.sojourn.mu), np.log(model.sojourn.alpha), means], rest)
    return seconds(partial(function, point), 3), float(function(point)[0])


def once(function):
    start = time.process_time()
    value = function()
    return time.process_time() - start, value


def fitted(data, model=GENOME_MODEL, **options):
    return once(lambda: bh.fit_mle(model, data, random_seed=1, progressbar=False, **options).loglik)


def decoded(model, data):
    """The path is scored afresh: the decoder's own running sum loses digits on long data."""
    time_taken, (path, _) = once(partial(model.viterbi, data))
    return time_taken, model.hidden_chain().loglik(path.to_numpy())


def first_fit():
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        settings = os.environ | {"NUMBA_CACHE_DIR": empty}
        subprocess.run(
            [sys.executable, "-Pc", FIRST_FIT], env=settings, check=True, capture_output=True
        )
        return time.perf_counter() - start, 0.0


def with_a_covariate(distinct):
    x = pd.DataFrame({"x": np.resize(np.random.default_rng(1).normal(size=distinct), 20_000)})
    plain = bh.HSMM(
        sojourn=bh.sojourn.Poisson([8, 12]),
        emission=bh.emission.Normal([0, 2], 1),
        initial="stationary",
    )
    model = plain.replace(formulas={"sojourn_mu": "~ x"}).with_params(
        sojourn_mu_coef=[[2, 0.3], [2.5, 0]]
    )
    y = np.random.default_rng(2).normal(2.0 * (np.arange(len(x)) // 10 % 2))
    return seconds(partial(model.smooth, y, covariates=x), 2), model.loglik(y, covariates=x)


def works(genome):
    """By name, a function that gives a time and a value on which the checkouts must agree."""
    short, long = levels([9, 9, 9], 4, 2.0), levels([3000, 6000], 1.5, 0.15)
    rng = np.random.default_rng(0)

    def series(model, points):
        stays = rng.geometric(1 / model.sojourn.mu.mean(), points)
        return rng.normal(
            np.repeat(
                np.resize(model.emission.mu, points),
                np.minimum(stays, 50_000) * (stays.cumsum() - stays < points),
            )[:points]
        )

    shapes = {"T=100,000": series(short, 100_000), "T=5,000": series(short, 5000)}
    shapes["10,000 x 30"] = list(series(short, 300_000).reshape(-1, 30))
    found = {}
    for name, y in shapes.items():
        found[f"Short stays: PyMC gradient, {name}"] = partial(gradient, short, y)
        found[f"Short stays: EM step, {name}"] = lambda y=y: (
            per_step(partial(em, short, y)),
            short.loglik(y),
        )
    for kind, model, y in (
        ("Short", short, shapes["T=100,000"]),
        ("Long", long, series(long, 150_000)),
    ):
        for call in ("loglik", "filter", "smooth", "viterbi", "sample_states"):
            timed = partial(seconds, partial(getattr(model, call), y), 3 if kind == "Short" else 1)
            found[f"{kind} stays: `{call}`, 300,000 cells"] = lambda t=timed, m=model, y=y: (
                t(),
                m.loglik(y[:9999]),
            )
    for distinct in (12, 20_000):
        found[f"`smooth` with {distinct:,} covariate rows on the stays"] = partial(
            with_a_covariate, distinct
        )
    phage = "".join(*bh.datasets.load("lambda_phage").values())
    bases = np.array([[0.27, 0.21, 0.21, 0.31], [0.25, 0.25, 0.29, 0.21]])[:, None].repeat(4, 1)
    regimes = bh.HSMM(
        sojourn=STAYS([4000, 8000], 1.5), emission=SYMBOLS(bases, symbols="ACGT", order=1)
    )
    found["Phage lambda: PyMC gradient"] = partial(gradient, regimes, phage)
    found["Phage lambda: default `fit_mle`"] = lambda: (
        fitted(phage[:9000], n_starts=3) and fitted(phage)
    )
    if genome:
        bases = bh.read_fasta(genome)
        found["Genome: default `fit_mle`"] = lambda: (
            fitted(phage[:9000], n_starts=3) and fitted(bases)
        )
        found["Genome: `viterbi`"] = lambda: decoded(regimes, phage) and decoded(regimes, bases)
    return found | {"First `fit_mle` after installing": first_fit}


def in_turn(process):
    """Its rows, each timed only when asked for: two cores may share one processor."""
    with suppress(BrokenPipeError):
        while process.stdin.write(b"\n") and (line := process.stdout.readline()):
            yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, nargs="?", help="leave out to time this one alone")
    parser.add_argument("--genome", type=Path, help="a FASTA file of millions of bases")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names hold these")
    parser.add_argument("--in-turn", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.checkout is None:
        for name, work in works(arguments.genome).items():
            if any(text in name for text in arguments.only):
                if arguments.in_turn:
                    input()
                print(json.dumps([name, *work()]), flush=True)
        return
    command = [sys.executable, "-P", __file__, "--in-turn", "--only", *arguments.only]
    command += ["--genome", str(arguments.genome)] * bool(arguments.genome)
    ours, theirs = (
        subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": str(root), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        for root in (Path(__file__).parents[2], arguments.checkout)
    )
    print("| Work | Ours (ms) | The other (ms) | Ratio |\n|---|--:|--:|--:|")
    for lines in zip(in_turn(ours), in_turn(theirs), strict=True):
        (name, new, value), (_, old, other) = map(json.loads, lines)
        assert value > other - 1e-3 if "fit_mle" in name else np.isclose(value, other, rtol=1e-11)
        print(f"| {name} | {new * 1e3:,.1f} | {old * 1e3:,.1f} | {old / new:.3g} |", flush=True)


if __name__ == "__main__":
    main()
