"""Whole passes over all sequences: the fast recursion, its self-check, and the fallback to logs.

`log_emission` is [S, U] and C-contiguous; `tail_weights` come from the `Grid` of `chain.log_stay`.
No kernel raises. An impossible sequence has log-likelihood -inf and adds nothing to the counts.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.backward import BY_ROW, BY_SUMS, backward, backward_markov
from bayeshsmm.engine.forward import FLOOR, forward
from bayeshsmm.engine.jit import inline, kernel, pasted, routine
from bayeshsmm.engine.layout import Chain, Floats, Layout
from bayeshsmm.engine.logs import NEVER, cleaned, log_add, share
from bayeshsmm.engine.logspace import log_backward, log_forward
from bayeshsmm.engine.pruning import NEGLIGIBLE, Bounds
from bayeshsmm.engine.pullback import Score, pull_back
from bayeshsmm.engine.simd import LANES
from bayeshsmm.engine.tables import Counts, Tables
from bayeshsmm.engine.workspace import (
    FOR_BACKWARD,
    MESSAGES,
    NOTHING,
    Linear,
    Trace,
    carve,
    prepare,
)

_MARGIN = -math.log(NEGLIGIBLE)


class Expectations(NamedTuple):
    loglik: Floats  #: [n]
    occupancy: Floats  #: [S, U] the gradient in `log_emission`, or [S, T] smoothed probabilities
    score: Score


class Filtered(NamedTuple):
    probabilities: Floats  #: [T, S] P(Z_t | y_<=t); zeros from where a sequence is impossible
    running: Floats  #: [T] the log-likelihood of a sequence up to and including t
    # The rest are empty unless messages were asked for. They are scaled as in `LogTrace`.
    entry: Floats
    leave: Floats
    shift: Floats


@inline
def _agree(a: float, b: float, size: float) -> bool:
    """Whether two results differ by no more than rounding over `size` units can explain."""
    return abs(a - b) <= 1e-10 + 1e-15 * size


@inline
def _span(layout: Layout, n: int) -> tuple[int, int]:
    return layout.ends[n - 1] if n else 0, layout.ends[n]


@pasted
def _forward_only(
    layout: Layout,
    tables: Tables,
    linear: Linear,
    bounds: Bounds,
    trace: Trace,
    n: int,
    floor: float,
    negligible: float,
) -> tuple[float, bool]:
    nothing = trace.scalars[:0]
    return forward(
        layout, tables, linear, bounds, trace, n, floor, negligible, nothing, nothing[:0].ravel()
    )


@pasted
def _both_ways(
    layout: Layout,
    tables: Tables,
    linear: Linear,
    bounds: Bounds,
    trace: Trace,
    n: int,
    mode: int,
    negligible: float,
    occupancy: Floats,
    slopes: Counts,
) -> float:
    """The log-likelihood of one sequence, or NaN if the two directions disagree."""
    value = _forward_only(layout, tables, linear, bounds, trace, n, FLOOR, negligible)[0]
    if not math.isfinite(value):
        return math.nan
    on_law, on_jump = slopes
    if linear.markov:
        ratio = backward_markov(layout, tables, linear, trace, n, mode, occupancy, on_law, on_jump)
    else:
        ratio = backward(layout, tables, linear, trace, n, mode, occupancy, on_law, on_jump)
    begin, end = _span(layout, n)
    return value if _agree(ratio, 1.0, end - begin) else math.nan


@kernel
def log_likelihood(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> Floats:
    """The log-likelihood of each sequence, in memory that does not grow with its length."""
    tables, bounds, linear, trace = prepare(
        log_emission, chain, tail_weights, layout, np.int64(NOTHING), np.empty(0)
    )
    loglik = np.empty(len(layout.ends))
    for n in range(len(loglik)):
        upper, floored = _forward_only(layout, tables, linear, bounds, trace, n, FLOOR, NEGLIGIBLE)
        lower = upper
        if floored:
            lower = _forward_only(layout, tables, linear, bounds, trace, n, 0.0, NEGLIGIBLE)[0]
        if not _agree(upper, lower, abs(upper)):
            lower = log_forward(log_emission, layout, tables, bounds, n, _MARGIN).shift.sum()
        loglik[n] = lower
    return loglik


@kernel
def expectations(
    log_emission: Floats,
    chain: Chain,
    tail_weights: Floats,
    layout: Layout,
    mode: int,
    scratch: Floats,
) -> Expectations:
    """Likelihood, state probabilities (`mode` is BY_ROW or BY_TIME) and score, in one sweep.

    `scratch` may be empty. Fresh memory costs as much as the recursion, so a caller that sweeps
    often passes `scratch_size` doubles; the occupancy then lies in them until the next sweep.
    """
    size = len(log_emission) * (log_emission.shape[1] if mode == BY_ROW else len(layout.row))
    sums, scratch = carve(scratch, size)
    tables, bounds, linear, trace = prepare(
        log_emission, chain, tail_weights, layout, np.int64(FOR_BACKWARD), scratch
    )
    S = len(log_emission)
    occupancy, loglik = sums.reshape(S, size // S), np.zeros(len(layout.ends))
    while True:
        # A sequence that fails its check has spoilt the sums, so the others are run again.
        sums[:] = 0.0
        slopes, spoilt = Counts(np.zeros(linear.law.shape), np.zeros(linear.jump_back.shape)), False
        for n in range(len(loglik)):
            if not math.isnan(loglik[n]):
                loglik[n] = _both_ways(
                    layout, tables, linear, bounds, trace, n, mode, NEGLIGIBLE, occupancy, slopes
                )
                spoilt = spoilt or math.isnan(loglik[n])
        if not spoilt:
            break
    counts = Counts(slopes.law, np.zeros(tables.log_jump.shape))
    law, used = linear.law.ravel(), counts.law.ravel()
    for at in range(len(law)):
        used[at] = min(used[at], 1e308) * law[at] if law[at] > 0.0 else 0.0
    G, W, A = counts.jump.shape
    for g in range(G):
        for w in range(W):
            for a in range(A):
                if linear.jump[g, w, a] > 0.0:
                    counts.jump[g, w, a] = slopes.jump[g, a, w] * linear.jump[g, w, a]
    for n in range(len(loglik)):
        if not math.isnan(loglik[n]):
            continue
        logs = log_forward(log_emission, layout, tables, bounds, n, _MARGIN)
        loglik[n] = logs.shift.sum()
        if loglik[n] == NEVER:
            continue
        without = log_backward(log_emission, layout, tables, logs, n, counts)
        begin, end = _span(layout, n)
        for t in range(begin, end):
            u = layout.row[t]
            for i in range(S):
                joint = without[t - begin, i] + (
                    cleaned(log_emission[i, u]) - logs.shift[t - begin]
                )
                occupancy[i, u if mode == BY_ROW else t] += share(joint, 0.0)
    return Expectations(loglik, occupancy, pull_back(chain, tail_weights, layout, tables, counts))


@routine
def _export_messages(layout: Layout, linear: Linear, trace: Trace, n: int, out: Filtered) -> None:
    (begin, end), S, W = _span(layout, n), out.entry.shape[1], out.leave.shape[1]
    for t in range(end - begin):
        rescaled = t % LANES == LANES - 1 or t == end - begin - 1
        inverse = trace.inverse[t // LANES] if rescaled else 1.0
        out.shift[begin + t] = linear.peak[layout.row[begin + t]] - math.log(inverse)
        for i in range(S):
            out.entry[begin + t, i] = math.log(trace.entry[t * S + i]) if t else 0.0
        for w in range(W):
            out.leave[begin + t, w] = math.log(trace.leave[t * W + w] * inverse)


@kernel
def filtering(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout, messages: bool
) -> Filtered:
    """Filtered probabilities, checked at every step, and on request the forward messages."""
    tables, bounds, linear, trace = prepare(
        log_emission, chain, tail_weights, layout, MESSAGES if messages else NOTHING, np.empty(0)
    )
    T, S, W = len(layout.row), len(log_emission), len(layout.state)
    kept = T if messages else 0
    out = Filtered(
        np.empty((T, S)), np.empty(T), np.empty((kept, S)), np.empty((kept, W)), np.empty(kept)
    )
    filtered, running = out.probabilities, out.running
    for n in range(len(layout.ends)):
        begin, end = _span(layout, n)
        value, floored = forward(
            layout, tables, linear, bounds, trace, n, FLOOR, NEGLIGIBLE, filtered, running
        )
        sound = math.isfinite(value)
        if sound and floored:
            upper = running[begin:end].copy()
            value = forward(
                layout, tables, linear, bounds, trace, n, 0.0, NEGLIGIBLE, filtered, running
            )[0]
            sound = math.isfinite(value)
            for t in range(begin, end):
                sound = sound and _agree(upper[t - begin], running[t], abs(running[t]))
        if sound:
            if messages:
                _export_messages(layout, linear, trace, n, out)
            continue
        logs, value = log_forward(log_emission, layout, tables, bounds, n, _MARGIN), 0.0
        for t in range(begin, end):
            value += logs.shift[t - begin]
            running[t] = value
            for i in range(S):
                filtered[t, i] = logs.filtered[t - begin, i]
            if messages:
                out.shift[t] = logs.shift[t - begin]
                for i in range(S):
                    out.entry[t, i] = logs.entry[t - begin, i]
                for w in range(W):
                    out.leave[t, w] = logs.leave[t - begin, w]
    return out


@kernel
def leave_one_out(
    log_emission: Floats, allowed: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> Floats:
    """[T] log P(y_t | all other observations); -inf throughout an impossible sequence.

    `allowed` [S, U] is the part of `log_emission` that stays when y_t is left out: 0, or -inf
    for the states that a known state excludes.
    """
    tables, bounds, linear, trace = prepare(
        log_emission, chain, tail_weights, layout, np.int64(FOR_BACKWARD), np.empty(0)
    )
    (S, U), T = log_emission.shape, len(layout.row)
    # Leaving a point out can raise a path by this factor, so pruning and floors must allow for it.
    weakest = 1.0
    for i in range(S):
        for u in range(U):
            weakest = min(weakest, linear.weight[i, u] if allowed[i, u] > NEVER else 1.0)
    negligible, pointwise = NEGLIGIBLE * weakest, np.full(T, NEVER)
    occupancy = np.zeros((S, T))
    slopes = Counts(np.zeros(linear.law.shape), np.zeros(linear.jump_back.shape))
    counts = Counts(slopes.law, np.zeros(tables.log_jump.shape))
    for n in range(len(layout.ends)):
        begin, end = _span(layout, n)
        if weakest > 1e-100:
            upper = _forward_only(
                layout, tables, linear, bounds, trace, n, FLOOR / weakest, negligible
            )[0]
            value = _both_ways(
                layout, tables, linear, bounds, trace, n, BY_SUMS, negligible, occupancy, slopes
            )
            if _agree(upper, value, abs(value)):
                for t in range(begin, end):
                    u, inverse = layout.row[t], 0.0
                    for i in range(S):
                        if allowed[i, u] > NEVER:
                            inverse += occupancy[i, t] / linear.weight[i, u]
                    pointwise[t] = linear.peak[u] - math.log(inverse)
                continue
        logs = log_forward(log_emission, layout, tables, bounds, n, _MARGIN - math.log(weakest))
        if logs.shift[-1] == NEVER:
            continue
        without = log_backward(log_emission, layout, tables, logs, n, counts)
        for t in range(begin, end):
            rest = NEVER
            for i in range(S):
                rest = log_add(rest, without[t - begin, i] + allowed[i, layout.row[t]])
            pointwise[t] = logs.shift[t - begin] - rest
    return pointwise
