"""Whole passes: the blocked recursion, its self-check, and the plain pass where that fails.

`log_emission` is [S, U] and C-contiguous; `tail_weights` come from the `Grid` of `chain.log_stay`.
No kernel raises. An impossible sequence has log-likelihood -inf and adds nothing to the counts.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.backward import BY_ROW, BY_SUMS, backward, backward_markov
from bayeshsmm.engine.forward import FLOOR, forward
from bayeshsmm.engine.hazards import (
    MARGIN,
    Forward,
    Hazards,
    from_the_start,
    hazards_of,
    laws_of,
    retreat,
)
from bayeshsmm.engine.jit import inline, kernel, pasted, routine
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout, Rows
from bayeshsmm.engine.logs import NEVER, cleaned, log_add, share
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
def _plain(work: Workspace) -> tuple[Hazards, Ints]:
    layout, tables = work.layout, work.tables
    return hazards_of(tables, layout.state), laws_of(layout, len(tables.log_jump))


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
def log_likelihood(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> Floats:
    """The log-likelihood of each sequence, in memory that does not grow with its length."""
    work = prepare(log_emission, chain, tail_weights, layout, np.int64(NOTHING), np.empty(0))
    loglik = np.empty(len(layout.ends))
    for n in range(len(loglik)):
        upper, floored = _forward_only(work, n, FLOOR, NEGLIGIBLE)
        lower = upper
        if floored:
            lower = _forward_only(work, n, 0.0, NEGLIGIBLE)[0]
        loglik[n] = lower if _agree(upper, lower, abs(upper)) else math.nan
    if math.isnan(loglik.sum()):
        hazards, laws = _plain(work)
        for n in range(len(loglik)):
            if math.isnan(loglik[n]):
                at = slice(*_span(layout, n))
                plain = from_the_start(hazards, laws[at], log_emission, layout.row[at], MARGIN)
                loglik[n] = plain.shift.sum()
    return loglik


@pasted
def _plain_expectations(
    work: Workspace, log_emission: Floats, mode: int, out: tuple[Floats, Floats, Counts]
) -> None:
    """Add the sequences whose `loglik` is NaN, to it, the occupancy and the counts."""
    (hazards, laws), (loglik, occupancy, counts), layout = _plain(work), out, work.layout
    for n in range(len(loglik)):
        if not math.isnan(loglik[n]):
            continue
        begin, end = _span(layout, n)
        rows = layout.row[begin:end]
        plain = from_the_start(hazards, laws[begin:end], log_emission, rows, MARGIN)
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


@routine
def _export_plain(
    plain: Forward, log_emission: Floats, rows: Rows, begin: int, out: Filtered
) -> None:
    loglik = 0.0
    for t in range(len(rows)):
        loglik = out.running[begin + t] = loglik + plain.shift[t]
        for i in range(len(log_emission)):
            joint = plain.predicted[t, i] + cleaned(log_emission[i, rows[t]])
            out.probabilities[begin + t, i] = min(share(joint, plain.shift[t]), 1.0)
        if len(out.shift):
            out.shift[begin + t] = plain.shift[t]
            for i in range(len(log_emission)):
                out.entry[begin + t, i] = plain.entry[t, i]
            for w in range(out.leave.shape[1]):
                out.leave[begin + t, w] = plain.leave[t + 1, w] if t + 1 < len(rows) else NEVER


@kernel
def filtering(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout, messages: bool
) -> Filtered:
    """Filtered probabilities, checked at every step, and on request the forward messages."""
    work = prepare(
        log_emission, chain, tail_weights, layout, MESSAGES if messages else NOTHING, np.empty(0)
    )
    T, S, W = len(layout.row), len(log_emission), len(layout.state)
    kept = T if messages else 0
    out = Filtered(
        np.empty((T, S)), np.empty(T), np.empty((kept, S)), np.empty((kept, W)), np.empty(kept)
    )
    filtered, running, failed = out.probabilities, out.running, []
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
            failed.append(n)
        elif messages:
            _export_messages(work, n, out)
    if failed:
        hazards, laws = _plain(work)
        for n in failed:
            at = slice(*_span(layout, n))
            plain = from_the_start(hazards, laws[at], log_emission, layout.row[at], MARGIN)
            _export_plain(plain, log_emission, layout.row[at], at.start, out)
    return out


@kernel
def leave_one_out(
    log_emission: Floats, allowed: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> Floats:
    """[T] log P(y_t | all other observations); -inf throughout an impossible sequence.

    `allowed` [S, U] is the part of `log_emission` that stays when y_t is left out: 0, or -inf
    for the states that a known state excludes.
    """
    work = prepare(log_emission, chain, tail_weights, layout, np.int64(FOR_BACKWARD), np.empty(0))
    (S, U), T, tables, linear = log_emission.shape, len(layout.row), work.tables, work.linear
    # Leaving a point out can raise a path by this factor, so pruning and floors must allow for it.
    weakest = 1.0
    for i in range(S):
        for u in range(U):
            weakest = min(weakest, linear.weight[i, u] if allowed[i, u] > NEVER else 1.0)
    negligible, pointwise = NEGLIGIBLE * weakest, np.full(T, NEVER)
    occupancy = np.zeros((S, T))
    slopes = Counts(np.zeros(linear.law.shape), np.zeros(linear.jump_back.shape))
    counts = Counts(slopes.law, np.zeros(tables.log_jump.shape))
    hazards, laws = _plain(work)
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
                continue
        rows, margin = layout.row[begin:end], MARGIN - math.log(weakest)
        plain = from_the_start(hazards, laws[begin:end], log_emission, rows, margin)
        if plain.shift[-1] == NEVER:
            continue
        without = retreat(hazards, laws[begin:end], log_emission, rows, plain, counts).without
        for t in range(len(rows)):
            rest = NEVER
            for i in range(S):
                rest = log_add(rest, without[t, i] + allowed[i, rows[t]])
            pointwise[begin + t] = plain.shift[t] - rest
    return pointwise
