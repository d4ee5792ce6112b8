"""Whole passes: the blocked recursion, its self-check, and the plain pass where that fails.

Each takes `log_emission` [S, U], a `Chain`, the tail weights of its `Grid`, and a `Layout`.
No kernel raises. An impossible sequence has log-likelihood -inf and adds nothing to the counts.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm.engine.backward import BY_ROW, BY_SUMS, backward, backward_markov
from bayeshsmm.engine.forward import FLOOR, forward
from bayeshsmm.engine.hazards import MARGIN, PlainPass, advance, hazards_of, laws_of, retreat
from bayeshsmm.engine.jit import inline, kernel, pasted, routine
from bayeshsmm.engine.layout import Chain, Floats, Layout
from bayeshsmm.engine.logs import NEVER, cleaned, share
from bayeshsmm.engine.pruning import NEGLIGIBLE
from bayeshsmm.engine.pullback import Score, pull_back
from bayeshsmm.engine.simd import LANES
from bayeshsmm.engine.tables import Counts
from bayeshsmm.engine.workspace import (
    FOR_BACKWARD,
    MESSAGES,
    NOTHING,
    Workspace,
    carve,
    prepare,
)


class Expectations(NamedTuple):
    loglik: Floats  #: [n]
    occupancy: Floats  #: [S, U] the gradient in `log_emission`, or [S, T] smoothed probabilities
    score: Score


class Filtered(NamedTuple):
    probabilities: Floats  #: [T, S] P(Z_t | y_<=t); zeros from where a sequence is impossible
    running: Floats  #: [T] the log-likelihood of a sequence up to and including t
    # The rest are empty unless messages were asked for. They are logs, less the sum of `shift`.
    entry: Floats  #: [T, S] a stay starts at t, before its emission
    leave: Floats  #: [T, W] a stay ends at t
    shift: Floats  #: [T]


@inline
def _agree(a: float, b: float, size: float) -> bool:
    """Whether two results differ by no more than rounding over `size` units can explain."""
    return abs(a - b) <= 1e-10 + 1e-15 * size


@inline
def _span(layout: Layout, n: int) -> tuple[int, int]:
    return layout.ends[n - 1] if n else 0, layout.ends[n]


@pasted
def _forward_only(work: Workspace, n: int, floor: float, negligible: float) -> tuple[float, bool]:
    nothing = work.trace.by_window[:0]
    return forward(work, n, floor, negligible, nothing, nothing.ravel())


@pasted
def _both_ways(
    work: Workspace, n: int, mode: int, negligible: float, occupancy: Floats, slopes: Counts
) -> float:
    """The log-likelihood of one sequence, or NaN if the two directions disagree."""
    value = _forward_only(work, n, FLOOR, negligible)[0]
    if not math.isfinite(value):
        return math.nan
    if work.linear.markov:
        ratio = backward_markov(work, n, mode, occupancy, slopes)
    else:
        ratio = backward(work, n, mode, occupancy, slopes)
    begin, end = _span(work.layout, n)
    return value if _agree(ratio, 1.0, end - begin) else math.nan


@kernel
def _log_likelihood(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> Floats:
    work = prepare(log_emission, chain, tail_weights, layout, np.int64(NOTHING), np.empty(0))
    loglik = np.empty(len(layout.ends))
    for n in range(len(loglik)):
        upper, floored = _forward_only(work, n, FLOOR, NEGLIGIBLE)
        lower = upper
        if floored:
            lower = _forward_only(work, n, 0.0, NEGLIGIBLE)[0]
        loglik[n] = lower if _agree(upper, lower, abs(upper)) else math.nan
    return loglik


@pasted
def _plain_expectations(
    work: Workspace, log_emission: Floats, mode: int, out: tuple[Floats, Floats, Counts]
) -> None:
    """Add the sequences whose `loglik` is NaN, to it, the occupancy and the counts."""
    (loglik, occupancy, counts), (layout, tables, bounds, _, _) = out, work
    hazards, laws = hazards_of(tables, bounds, layout.state), laws_of(layout, len(tables.log_jump))
    for n in range(len(loglik)):
        if not math.isnan(loglik[n]):
            continue
        begin, end = _span(layout, n)
        rows = layout.row[begin:end]
        mass = np.full((len(layout.state), min(len(rows), tables.ages + 1)), NEVER)
        plain = advance(hazards, laws[begin:end], mass, log_emission, rows, MARGIN)
        loglik[n] = plain.shift.sum()
        if loglik[n] == NEVER:
            continue
        without = retreat(hazards, laws[begin:end], log_emission, rows, plain, counts).without
        for t in range(len(rows)):
            for i in range(len(log_emission)):
                joint = without[t, i] + (cleaned(log_emission[i, rows[t]]) - plain.shift[t])
                occupancy[i, rows[t] if mode == BY_ROW else begin + t] += share(joint, 0.0)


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
    work = prepare(log_emission, chain, tail_weights, layout, np.int64(FOR_BACKWARD), scratch)
    S, tables, linear = len(log_emission), work.tables, work.linear
    occupancy, loglik = sums.reshape(S, size // S), np.zeros(len(layout.ends))
    while True:
        # A sequence that fails its check has spoilt the sums, so the others are run again.
        sums[:] = 0.0
        slopes, spoilt = Counts(np.zeros(linear.law.shape), np.zeros(linear.jump_back.shape)), False
        for n in range(len(loglik)):
            if not math.isnan(loglik[n]):
                loglik[n] = _both_ways(work, n, mode, NEGLIGIBLE, occupancy, slopes)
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
    if math.isnan(loglik.sum()):
        _plain_expectations(work, log_emission, mode, (loglik, occupancy, counts))
    return Expectations(loglik, occupancy, pull_back(chain, tail_weights, layout, tables, counts))


@routine
def _export_messages(work: Workspace, n: int, out: Filtered) -> None:
    layout, _, _, linear, trace = work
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
def _filtering(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout, messages: bool
) -> Filtered:
    work = prepare(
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
        value, floored = forward(work, n, FLOOR, NEGLIGIBLE, filtered, running)
        sound = math.isfinite(value)
        if sound and floored:
            upper = running[begin:end].copy()
            value = forward(work, n, 0.0, NEGLIGIBLE, filtered, running)[0]
            sound = math.isfinite(value)
            for t in range(begin, end):
                sound = sound and _agree(upper[t - begin], running[t], abs(running[t]))
        if not sound:
            running[end - 1] = math.nan
        elif messages:
            _export_messages(work, n, out)
    return out


@kernel
def _leave_one_out(
    log_emission: Floats, allowed: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> tuple[Floats, float]:
    work = prepare(log_emission, chain, tail_weights, layout, np.int64(FOR_BACKWARD), np.empty(0))
    (S, U), T, linear = log_emission.shape, len(layout.row), work.linear
    # Leaving a point out can raise a path by this factor, so pruning and floors must allow for it.
    weakest = 1.0
    for i in range(S):
        for u in range(U):
            weakest = min(weakest, linear.weight[i, u] if allowed[i, u] > NEVER else 1.0)
    negligible, pointwise = NEGLIGIBLE * weakest, np.full(T, math.nan)
    occupancy = np.zeros((S, T))
    slopes = Counts(np.zeros(linear.law.shape), np.zeros(linear.jump_back.shape))
    for n in range(len(layout.ends)):
        begin, end = _span(layout, n)
        if weakest > 1e-100:
            upper = _forward_only(work, n, FLOOR / weakest, negligible)[0]
            value = _both_ways(work, n, BY_SUMS, negligible, occupancy, slopes)
            if _agree(upper, value, abs(value)):
                for t in range(begin, end):
                    u, inverse = layout.row[t], 0.0
                    for i in range(S):
                        if allowed[i, u] > NEVER:
                            inverse += occupancy[i, t] / linear.weight[i, u]
                    pointwise[t] = linear.peak[u] - math.log(inverse)
    return pointwise, weakest


def _failed(results: Floats, *arguments: Any) -> Iterator[tuple[PlainPass, int, slice]]:
    """The sequences whose result is NaN. Their pass is compiled only once one is."""
    if len(failed := np.flatnonzero(np.isnan(results))):
        plain = PlainPass(*arguments)
        yield from ((plain, n, plain.spans[n]) for n in failed.tolist())


def log_likelihood(*arguments: Any) -> Floats:
    """The log-likelihood of each sequence, in memory that does not grow with its length."""
    loglik = _log_likelihood(*arguments)
    for plain, n, at in _failed(loglik, *arguments):
        loglik[n] = plain.forward(at).shift.sum()
    return loglik


@np.errstate(invalid="ignore")
def filtering(*arguments: Any, messages: bool = False) -> Filtered:
    """Filtered probabilities, checked at every step, and on request the forward messages."""
    out = _filtering(*arguments, messages)
    for plain, _, at in _failed(out.running[arguments[-1].ends - 1], *arguments):
        found = plain.forward(at)
        joint = found.predicted + plain.emitted(at) - found.shift[:, None]
        out.probabilities[at], out.running[at] = (
            np.nan_to_num(np.exp(joint)).clip(0, 1),
            found.shift.cumsum(),
        )
        if messages:
            out.entry[at], out.shift[at] = found.entry, found.shift
            out.leave[at] = np.roll(found.leave, -1, axis=0)
    return out


def leave_one_out(log_emission: Floats, allowed: Floats, *rest: Any) -> Floats:
    """[T] log P(y_t | all other observations); -inf throughout an impossible sequence.

    `allowed` [S, U] is the part of `log_emission` that stays when y_t is left out: 0, or -inf
    for the states that a known state excludes.
    """
    pointwise, weakest = _leave_one_out(log_emission, allowed, *rest)
    for plain, _, at in _failed(pointwise[rest[-1].ends - 1], log_emission, *rest):
        found = plain.forward(at, MARGIN - math.log(weakest) if weakest else math.inf)
        pointwise[at] = NEVER
        if found.shift[-1] > NEVER:
            without = plain.backward(at, found).without + allowed.T[plain.rows[at]]
            pointwise[at] = found.shift - np.logaddexp.reduce(without, axis=1)
    return pointwise
