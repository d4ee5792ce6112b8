"""Independent truth for the engine: the dense (Z, U) chain in logs, and enumeration of paths."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bayeshsmm import engine


@dataclass
class Case:
    """A chain given by its kernel, whose stays are geometric past the table."""

    log_emission: np.ndarray  # [S, T]
    log_embedded: np.ndarray  # [S, S]
    log_pmf: np.ndarray  # [S, S, D + 1]; the last column is the mass of the tail
    log_going_on: np.ndarray  # [S, S] in the tail
    log_initial: np.ndarray | None
    by_state: bool
    under_way: bool = False
    listed: int = engine.UNLIMITED

    def arguments(self, copies=1):
        S, T = self.log_emission.shape
        state, target = np.nonzero(~np.eye(S, dtype=bool))
        if self.by_state:
            state, target = np.arange(S), (np.arange(S) + 1) % S
        going_on = self.log_going_on[state, target]
        weights = np.array([np.zeros(len(state)), going_on - np.log(-np.expm1(going_on))])
        stationary = self.log_initial is None
        vector_start = engine.UNDER_WAY if self.under_way else engine.FRESH
        chain = engine.Chain(
            self.log_pmf[state, target][None].copy(),
            self.log_embedded[None].copy(),
            np.zeros((1, S)) if stationary else self.log_initial[None].copy(),
        )
        layout = engine.make_layout(
            T * np.arange(1, copies + 1),
            np.tile(np.arange(T), copies),
            state,
            None if self.by_state else target,
            start=engine.STATIONARY if stationary else vector_start,
            listed=self.listed,
        )
        return self.log_emission, chain, weights[:, :, None].copy(), layout

    def kernel(self, horizon):
        """log q_ij(k) and log P(K >= k, next j) for k = 1..horizon, and log E[(K - k + 1)+; j]."""
        D = self.log_pmf.shape[2] - 1
        steps = np.arange(max(horizon, D) + 1 - D)
        ending = np.log(-np.expm1(self.log_going_on))[..., None]
        tail = self.log_pmf[..., D:] + steps * self.log_going_on[..., None]

        def reverse_sums(body, tail):
            joined = np.concatenate([body, tail[..., :1]], axis=-1)[..., ::-1]
            sums = np.logaddexp.accumulate(joined, axis=-1)[..., ::-1]
            return np.concatenate([sums[..., :D], tail], axis=-1)

        pmf = np.concatenate([self.log_pmf[..., :D], tail + ending], axis=-1)
        survival = reverse_sums(pmf[..., :D], tail)
        excess = reverse_sums(survival[..., :D], tail - ending)
        return [self.log_embedded[..., None] + x[..., :horizon] for x in (pmf, survival, excess)]

    def laws(self):
        """Kernel and survival of a later stay, then those of the first."""
        S, T = self.log_emission.shape
        q, survival, excess = self.kernel(T + 1)
        lasts = logsumexp(survival, axis=1)
        lasts[np.isneginf(self.log_embedded).all(1)] = 0.0
        if self.log_initial is not None and self.under_way:
            left = logsumexp(excess, axis=1)
            left[np.isneginf(self.log_embedded).all(1)] = 0.0
            weight = self.log_initial - left[:, 0]
            return q, lasts, weight[:, None, None] + survival, weight[:, None] + left
        if self.log_initial is not None:
            return q, lasts, self.log_initial[:, None, None] + q, self.log_initial[:, None] + lasts
        # The Markov chain tree theorem: sum over the spanning trees that lead to each state.
        visits = np.full(S, -np.inf)
        for parents in itertools.product(range(S), repeat=S):
            roots = [i for i in range(S) if parents[i] == i]
            reached = np.arange(S)
            for _ in range(S):
                reached = np.array(parents)[reached]
            if len(roots) == 1 and (reached == roots[0]).all():
                tree = sum(self.log_embedded[i, parents[i]] for i in range(S) if i != roots[0])
                visits[roots[0]] = np.logaddexp(visits[roots[0]], tree)
        remaining = visits[:, None] + logsumexp(excess, axis=1)
        cycle = logsumexp(remaining[:, 0])
        return q, lasts, visits[:, None, None] + survival - cycle, remaining - cycle


def _ratio(part, whole):
    with np.errstate(invalid="ignore"):
        return np.where(np.isneginf(part), -np.inf, part - whole)


def dense_chain(case):
    """Log start, transition matrix and emissions of the (Z, U) chain; the first stay is a copy."""
    S, T = case.log_emission.shape
    q, lasts, first_q, first_lasts = case.laws()
    matrix, start = np.full((2, S, T, 2, S, T), -np.inf), np.full((2, S, T), -np.inf)
    for copy, (ends, stays) in enumerate([(q, lasts), (first_q, first_lasts)]):
        for i in range(S):
            ages = np.arange(T - 1)
            matrix[copy, i, ages, copy, i, ages + 1] = _ratio(stays[i, 1:T], stays[i, : T - 1])
            matrix[copy, i, :, 0, :, 0] = _ratio(ends[i, :, :T], stays[i, :T]).T
    start[1, :, 0] = first_lasts[:, 0]
    emission = np.broadcast_to(case.log_emission.T[:, None, :, None], (T, 2, S, T))
    return start.ravel(), matrix.reshape(start.size, -1), emission.reshape(T, -1)


def dense_results(case):
    """Running log-likelihood, filtered, smoothed, leave-one-out and the best path's score."""
    S, T = case.log_emission.shape
    start, matrix, emission = dense_chain(case)
    source, target = np.nonzero(matrix > -np.inf)
    steps = matrix[source, target]

    def move(values, read, write, combine=np.logaddexp):
        moved = np.full(len(start), -np.inf)
        combine.at(moved, write, values[read] + steps)
        return moved

    predicted, following, best = [start], [np.zeros(len(start))], start + emission[0]
    for t in range(1, T):
        predicted.append(move(predicted[-1] + emission[t - 1], source, target))
        following.append(move(following[-1] + emission[T - t], target, source))
        best = move(best, source, target, np.maximum) + emission[t]
    predicted, following = np.array(predicted), np.array(following[::-1])

    def by_state(values):
        return np.logaddexp.reduce(np.logaddexp.reduce(values.reshape(T, 2, S, T), 3), 1)

    joint = by_state(predicted + emission)
    running = np.logaddexp.reduce(joint, 1)
    return {
        "running": running,
        "filtered": np.exp(_ratio(joint, running[:, None])),
        "smoothed": np.exp(_ratio(by_state(predicted + emission + following), running[-1])),
        "pointwise": _ratio(running[-1], np.logaddexp.reduce(predicted + following, 1)),
        "best": best.max(),
    }


def path_log_probability(case, path, laws=None):
    q, lasts, first_q, first_lasts = laws or case.laws()
    runs = [(state, len(list(run))) for state, run in itertools.groupby(path)]
    value = case.log_emission[path, np.arange(len(path))].sum()
    for r, (state, length) in enumerate(runs):
        if r == len(runs) - 1:
            value += (lasts if r else first_lasts)[state, length - 1]
        else:
            value += (q if r else first_q)[state, runs[r + 1][0], length - 1]
    return value


def enumerate_paths(case):
    S, T = case.log_emission.shape
    paths, laws = np.array(list(itertools.product(range(S), repeat=T))), case.laws()
    return paths, np.array([path_log_probability(case, path, laws) for path in paths])


def random_case(seed, *, hard, states=None, length=None):
    """An ordinary model, or one with probabilities down to 1e-300 and below, zeros and outliers."""
    rng = np.random.default_rng(seed)
    S, T = states or int(rng.integers(2, 4)), length or int(rng.integers(1, 60))
    D = int(rng.choice([1, 2, 5, 9, 10, 17, 30]))

    def log_probabilities(shape, allowed=True):
        values = rng.normal(size=shape)
        if hard:
            values -= rng.choice([0, 30, 700, 2000]) * rng.random(shape) * (rng.random(shape) < 0.5)
            values[rng.random(shape) < rng.choice([0, 0.3])] = -np.inf
        values = np.where(allowed, values, -np.inf)
        empty = np.isneginf(values).all(-1, keepdims=True)
        values = np.where(empty & allowed, 0.0, values)
        return values - logsumexp(values, axis=-1, keepdims=True)

    by_state, stationary = rng.random(2) < 0.5
    log_embedded = log_probabilities((S, S), ~np.eye(S, dtype=bool))
    if stationary:
        cycle = np.roll(np.eye(S, dtype=bool), 1, axis=1)
        log_embedded[cycle] = np.maximum(log_embedded[cycle], -700)
        log_embedded -= logsumexp(log_embedded, axis=1, keepdims=True)
    elif rng.random() < 0.2:
        log_embedded[-1] = -np.inf
    shape = (S, 1 if by_state else S)
    lengths = np.arange(D + 1)
    allowed = (lengths >= rng.choice([0, 0, D // 2])) & (lengths < D + (rng.random() < 0.6))
    log_pmf = log_probabilities((*shape, D + 1), allowed)
    if rng.random() < 0.4:  # smooth laws are the ones that get pruned
        steepness = rng.choice([0.02, 0.3, 5.0 if hard else 0.1])
        log_pmf = -steepness * np.abs(lengths - rng.random((*shape, 1)) * D) ** rng.choice(
            [0.5, 1, 2]
        )
        log_pmf -= logsumexp(log_pmf, axis=-1, keepdims=True)
    going_on = -(10.0 ** rng.uniform(-6 if hard else -1.5, 2.8 if hard else 0.5, shape))
    gap = rng.choice([0.3, 2, 6, 20, 45] if hard else [0.3, 2, 6])
    truth = np.repeat(rng.integers(S, size=T), rng.geometric(rng.choice([0.05, 0.5]), T))[:T]
    log_emission = -0.5 * (gap * (truth - np.arange(S)[:, None]) + rng.normal(size=T)) ** 2
    if hard:
        log_emission[rng.random((S, T)) < rng.choice([0, 0, 0.05])] = -np.inf
    return Case(
        log_emission,
        log_embedded,
        np.broadcast_to(log_pmf, (S, S, D + 1)),
        np.broadcast_to(going_on, (S, S)),
        None if stationary else log_probabilities((S,)),
        by_state,
        rng.random() < 0.5,
    )
