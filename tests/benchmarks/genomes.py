"""Default fits to DNA, where states are weakly separated: `python -m tests.benchmarks.genomes`."""

import time

import bayeshsmm as bh

SYMBOLS = bh.emission.Markov(order=1)
HMM = bh.HMM(2, emission=SYMBOLS)
HSMM = bh.HSMM(2, sojourn=bh.sojourn.NegativeBinomial(), emission=SYMBOLS)


def timed(name, model, data):
    start = time.process_time()
    fit = bh.fit_mle(model, data, random_seed=1, progressbar=False)
    print(f"{name}: {time.process_time() - start:.0f} s, converged={fit.converged}", flush=True)
    return fit


if __name__ == "__main__":
    phage = bh.datasets.load("lambda_phage")
    timed("Compiling", HMM, "ACGTTGCAAGGT" * 20)
    fit = timed("Phage lambda, HMM", HMM, phage)
    timed("2 million simulated bases, HMM", HMM, fit.model.simulate(2_000_000, 1)[0])
    timed("Phage lambda, HSMM", HSMM, phage)
