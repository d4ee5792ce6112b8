"""Time bayeshsmm beside its peers, on the same data, after checking that the answers agree."""

import argparse
import importlib
import os

SUITES = ["mhsmm", "hmm", "regression", "scaling", "individuals", "workflow", "bayes", "sampler"]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, help="by default, all")
    parser.add_argument("--quick", action="store_true", help="small inputs only")
    parser.add_argument("--seed", type=int, default=0, help="from which shapes are drawn")
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.environ["BENCHMARK_SEED"] = str(arguments.seed)
    print("| Work | Peer | Ours (ms) | Peer (ms) | Ratio | Target |\n|---|---|--:|--:|--:|--:|")
    for suite in arguments.suites or SUITES:
        rows = importlib.import_module(f"tests.benchmarks.{suite}").rows(arguments.quick)
        for work, peer, ours, theirs, target in rows:
            against = (
                "skipped | " if theirs is None else f"{theirs * 1e3:,.1f} | {theirs / ours:.3g}"
            )
            missed = theirs is not None and target is not None and theirs / ours < target
            goal = "" if target is None else f"{target:.2g}" + (" (missed)" if missed else "")
            print(f"| {work} | {peer} | {ours * 1e3:,.1f} | {against} | {goal} |", flush=True)


if __name__ == "__main__":
    main()
