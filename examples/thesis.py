"""The worked examples of Elias (2022), Hidden semi Markov model and estimation.

Run it with `python examples/thesis.py`. docs/texts.md maps every numbered result to a call.
"""

from fractions import Fraction
from pathlib import Path

import numpy as np

import bayeshsmm as bh
from bayeshsmm import emission, sojourn

print("Example 3: a fair and an unfair die, starting with the unfair one")
dice = emission.Categorical([[1 / 6] * 6, [0.1] * 5 + [0.5]], symbols=[1, 2, 3, 4, 5, 6])
casino = bh.HMM(
    ["fair", "unfair"], transition=[[0.9, 0.1], [0.5, 0.5]], emission=dice, initial=[0, 1]
)
print(casino.observation_marginal(3).to_pandas().round(4))
limit = [Fraction(p).limit_denominator(1000) for p in casino.observation_limit().to_numpy()]
print("Limit:", ", ".join(map(str, limit)))

print("\nExample 4: the same dice, kept for spells with other laws but the same means")
spells = bh.HSMM(["fair", "unfair"], sojourn=sojourn.Poisson([9, 1]), emission=dice, initial=[0, 1])
print(spells.observation_marginal(3).to_pandas().round(4))

print("\nExamples 5 and 7: simulate a chain with a law for each jump, then count")
laws = {
    ("a", "c"): sojourn.Poisson(2),
    ("a", "g"): sojourn.Geometric(0.4),
    ("a", "t"): sojourn.NegativeBinomial(mu=2, alpha=4),
    ("c", "a"): sojourn.Geometric(0.7),
    ("c", "g"): sojourn.Poisson(5),
    ("c", "t"): sojourn.DiscreteWeibull(0.6, 0.8),
    ("g", "a"): sojourn.Poisson(2),
    ("g", "c"): sojourn.Poisson(3),
    ("g", "t"): sojourn.Geometric(0.6),
    ("t", "a"): sojourn.Poisson(4),
    ("t", "c"): sojourn.Geometric(0.3),
    ("t", "g"): sojourn.Geometric(0.4),
}
jumps = [[0, 0.2, 0.5, 0.3], [0.2, 0, 0.3, 0.5], [0.3, 0.5, 0, 0.2], [0.4, 0.2, 0.4, 0]]
chain = bh.SemiMarkovChain(list("acgt"), sojourn=laws, transition=jumps, initial=[0.25] * 4)
estimates = bh.empirical_estimates(chain.simulate([1000, 10000, 2000], random_seed=1))
print(estimates.transition.to_pandas().round(3))

print("\nExamples 10 to 12: forward and backward variables, and the Viterbi path")
sides = emission.Categorical([[0.6, 0.4], [0.4, 0.6]], symbols=["L", "R"])
hmm = bh.HMM(["A", "B"], transition=[[0.8, 0.2], [0.2, 0.8]], emission=sides, initial=[0.5, 0.5])
print(np.exp(hmm.log_forward("LLRR")).T, np.exp(hmm.log_backward("LLRR")).T, sep="\n")
print(*hmm.with_params(transition=[[0.6, 0.4], [0.4, 0.6]]).viterbi("LLRR")[0])

print("\nExample 13: ten steps of Baum-Welch (the thesis shuffles its data without a seed)")
rng = np.random.default_rng(1)
halves = [rng.permutation(["L"] * n + ["R"] * (400 - n)) for n in (100, 300)]
start = hmm.replace(fixed=["initial"]).with_params(
    transition=[[0.9, 0.1], [0.1, 0.9]], emission_probs=[[0.5, 0.5], [0.51, 0.49]]
)
print(bh.fit_mle(start, np.concatenate(halves), method="em", max_iter=10, tol=0).model)

print("\nExamples 14 and 15: Poisson counts with Poisson stays")
counts = np.loadtxt(Path(__file__).with_name("thesis_example_14.txt")).ravel()
truth = bh.HSMM(
    [1, 2, 3],
    sojourn=sojourn.Poisson([0.98, 0.99, 1.0]),
    emission=emission.Poisson([0.5, 0.6, 0.8]),
    transition=[[0, 0.5, 0.5], [0.7, 0, 0.3], [0.8, 0.2, 0]],
    initial=[1 / 3] * 3,
)
early = bh.fit_mle(truth, counts, method="em", max_iter=117, tol=0)
print(f"EM stopped where the thesis's does: {early.loglik:.3f}", early.model, sep="\n")
best = bh.fit_mle(truth, counts)
print(f"The maximum from the same start: {best.loglik:.3f}")

print("\nExample 16: decoding")
path, ours = truth.viterbi(counts)
printed = [1, 1, 1, 2, 2, 1, 1, 3, 3, 1, 1, 3, 3, 3, 1]
theirs = truth.viterbi(counts, known_states=printed + [None] * (len(counts) - len(printed)))[1]
print("Ours:      ", *path[:15], f"... log probability {ours:.6f}")
print("The thesis:", *printed, f"... log probability {theirs:.6f}, a tie")
