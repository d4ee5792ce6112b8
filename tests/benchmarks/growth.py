"""Time and peak memory of a fit's steps as a series grows: `python -m tests.benchmarks.growth`."""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import bayeshsmm as bh

MODEL = bh.HSMM(
    sojourn=bh.sojourn.NegativeBinomial([20, 30, 40, 50], 4),
    emission=bh.emission.Normal([0, 2, 4, 6], 1),
    transition=(1 - np.eye(4)) / 3,
)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(points, unset):
    """Seconds per iteration and bytes at the peak, per point and state, beyond the data."""
    warnings.simplefilter("ignore", bh.FitWarning)
    start = MODEL.replace(transition=None) if unset else MODEL
    options = {"max_iter": 3, "n_starts": 1, "progressbar": False}
    bh.fit_mle(start, MODEL.simulate(100, 0)[0], **options)
    y = np.concatenate([MODEL.simulate(100_000, seed)[0] for seed in range(points // 100_000)])
    memory, clock = peak_bytes() - y.nbytes, time.process_time()
    fit = bh.fit_mle(start, y, **options)
    cells = points * len(MODEL.states)
    return (time.process_time() - clock) / len(fit.trace) / cells, (peak_bytes() - memory) / cells


if __name__ == "__main__":
    print("| T | Start | ns per iteration, point and state | Bytes per point and state |")
    print("|--:|---|--:|--:|")
    for points in (10**6, 10**7):
        for start in ("given", "from the data"):
            with ProcessPoolExecutor(1) as fresh:
                seconds, size = fresh.submit(measure, points, start != "given").result()
            print(f"| {points:,} | {start} | {seconds * 1e9:.0f} | {size:.0f} |")
