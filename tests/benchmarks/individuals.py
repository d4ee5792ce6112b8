"""A default fit with a random effect, against the fit without it, as individuals are added."""

import tracemalloc
from functools import partial

import bayeshsmm as bh
from tests.benchmarks.timing import seconds
from tests.herds import fitted, herd


def rows(quick):
    for count in (50,) if quick else (50, 500, 5000):
        table = herd(count, 100, 0.6, 0, amplitude=0)
        mixed, plain = (
            partial(
                fitted, bh.HMM(2, emission=bh.emission.Normal(), formulas={"transition": x}), table
            )
            for x in ("~ x + (1 | id)", "~ x")
        )
        times = seconds(mixed, 1), seconds(plain, 1)
        tracemalloc.start()
        mixed().summary()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        yield f"Fit, {count:,} individuals of 100 steps ({peak:.0f} MB)", "no effect", *times, 0.1
