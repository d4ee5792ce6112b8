"""Cases too long for the dense chain, and their truth from sums over all starts and ends."""

import numpy as np
from scipy.special import gammaln, logsumexp

from tests.engine.dense import Case

KINDS = [
    "long",
    "heavy tail",
    "peaked",
    "min_duration",
    "edge",
    "zero weights",
    "far down the tail",
    "short",
    "periodic",
    "never forgets",
]


def _log_total(terms, axis=None):
    peak = np.nan_to_num(terms.max(axis, keepdims=True), neginf=0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(terms - peak).sum(axis)) + peak.squeeze(axis)


def results_by_stays(case):
    """Running log-likelihood, filtered and smoothed probabilities, and the best path's score."""
    (S, T), (q, lasts, first_q, first_lasts) = case.log_emission.shape, case.laws()
    entry, best, joint = np.zeros((S, T + 1)), np.zeros((S, T + 1)), np.empty((T, S))
    since = np.zeros((S, T))
    for t in range(T):
        since[:, : t + 1] += case.log_emission[:, t, None]
        ends = np.concatenate([first_q[:, :, t, None], q[:, :, :t][:, :, ::-1]], axis=2)
        stays = np.hstack([first_lasts[:, t, None], lasts[:, :t][:, ::-1]]) + since[:, : t + 1]
        ends += since[:, None, : t + 1]
        joint[t] = _log_total(entry[:, : t + 1] + stays, 1)
        entry[:, t + 1] = _log_total(entry[:, None, : t + 1] + ends, (0, 2))
        best[:, t + 1] = (best[:, None, : t + 1] + ends).max((0, 2))
    running, after, smoothed = _log_total(joint, 1), np.zeros((S, T)), np.zeros((T, S))
    for t in range(T - 1, -1, -1) if running[-1] > -np.inf else ():
        emitted = case.log_emission[:, t:].cumsum(1)
        ends = (q if t else first_q)[:, :, : T - 1 - t] + after[None, :, t + 1 :]
        last = (lasts if t else first_lasts)[:, T - 1 - t, None]
        terms = np.hstack([_log_total(ends, 1) if t < T - 1 else ends[:, 0], last]) + emitted
        after[:, t] = _log_total(terms, 1)
        smoothed[t:] += np.exp(entry[:, t, None] + terms - running[-1])[:, ::-1].cumsum(1).T[::-1]
    with np.errstate(invalid="ignore"):
        filtered = np.nan_to_num(np.exp(joint - running[:, None]))
    top = (best[:, :T] + stays).max()
    return {"running": running, "filtered": filtered, "smoothed": smoothed, "best": top}


def long_case(seed, kind):
    rng = np.random.default_rng(seed)
    brief = kind in ("short", "periodic", "never forgets")
    S = int(rng.choice([2, 2, 3]))
    T = int(rng.integers(1000, 1300) if brief else rng.integers(130, 900))
    by_state, stationary = rng.random(2) < [0.7, 0.5]
    D = int(rng.choice([1, 6, 30]) if brief else rng.choice([T, T, T // 3]))
    k, shape = np.arange(1.0, D + 2), (S, 1 if by_state else S, 1)
    mean = rng.uniform(1, 4, shape) if brief else T * 10 ** rng.uniform(-1.3, 0, shape)
    mean = mean / 30 if kind == "far down the tail" else mean
    order = rng.uniform(0.5, 6, shape)
    log_pmf = (order - 1) * np.log(k) - order * k / mean
    if kind == "heavy tail":
        log_pmf = -rng.uniform(1.1, 3, shape) * np.log(k + rng.uniform(0, 30))
    elif kind == "peaked":
        log_pmf = k * np.log(mean) - gammaln(k)
    elif kind == "min_duration":
        delay = rng.integers(1, D // 2, shape)
        log_pmf = np.where(
            k > delay, (order - 1) * np.log(np.maximum(k - delay, 1)) - k / mean, -np.inf
        )
    elif kind == "edge":
        log_pmf = np.where(k <= rng.integers(D // 4, D, shape), log_pmf * rng.integers(2), -np.inf)
    elif kind == "periodic":
        log_pmf = np.where(k == min(D, 3), 0.0, -rng.choice([np.inf, 40.0, 8.0]) + 0 * mean)
    if brief and rng.random() < 0.5:
        log_pmf[..., -1] = -np.inf
    going_on = -np.maximum(order / mean, 0.01)[..., 0]
    embedded = rng.dirichlet(np.ones(S), S) * (1 - np.eye(S))
    if kind == "never forgets":
        stationary, embedded = False, np.triu(embedded) if rng.random() < 0.5 else embedded
        embedded[:2, 2:] *= rng.choice([0.0, 1e-30])
        embedded[2:, :2] *= rng.integers(2)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_embedded = np.log(np.nan_to_num(embedded / embedded.sum(1, keepdims=True)))
    stays = rng.geometric(1 / 3, T) if brief else rng.integers(1, T // 2, T)
    truth = (
        np.repeat(np.arange(T) % S, stays)[:T]
        if brief
        else np.repeat(np.arange(T)[:99] % S, stays[:99])[:T]
    )
    gap = rng.choice([0.02, 1.0, 2.0, 3.0, 12.0] if brief else [0.05, 0.2, 1.0, 4.0, 12.0, 45.0])
    log_emission = -0.5 * (gap * (truth - np.arange(S)[:, None]) + rng.normal(size=T)) ** 2
    log_emission[:, rng.integers(T) :][:, : rng.choice([0, 150])] = 0.0  # a gap in the data
    if kind == "zero weights" or rng.random() < 0.2:
        known = rng.random(T) < rng.choice([0.003, 0.05, 1.0])
        log_emission[(truth != np.arange(S)[:, None]) & known] = -np.inf
    return Case(
        log_emission,
        log_embedded,
        np.broadcast_to(log_pmf - logsumexp(log_pmf, axis=-1, keepdims=True), (S, S, D + 1)),
        np.broadcast_to(going_on, (S, S)),
        None if stationary else np.log(rng.dirichlet(np.ones(S))),
        by_state,
        rng.random() < 0.5,
        listed=0,
    )
