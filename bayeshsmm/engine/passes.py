"""Whole passes: each sequence goes to the fastest that can do it exactly.

Each takes `log_emission` [S, U], a `Chain`, the tail weights of its `Grid`, and a `Layout`.
No kernel raises. An impossible sequence has log-likelihood -inf and adds nothing to the counts.
These functions are plain Python, so that a kernel is compiled only once some data need it.
"""

import math
from typing import Any

import numpy as np

from bayeshsmm.engine import shifted
from bayeshsmm.engine.by_age import ROWS
from bayeshsmm.engine.by_start import by_start
from bayeshsmm.engine.hazards import PlainPass
from bayeshsmm.engine.jit import composed
from bayeshsmm.engine.layout import BY_ROW, BY_TIME, NO_STATES, Chain, Floats, Layout
from bayeshsmm.engine.leaves import panels_size
from bayeshsmm.engine.logs import MARGIN, NEVER
from bayeshsmm.engine.panels import filter_in_panels, in_panels
from bayeshsmm.engine.pruning import pruning_bounds
from bayeshsmm.engine.pullback import pull_back
from bayeshsmm.engine.results import (
    BY_SIZE,
    BY_START,
    IN_LANES,
    IN_PANELS,
    Expectations,
    Filtered,
    Sums,
    no_counts,
)
from bayeshsmm.engine.stretches import first_overlap, in_lanes
from bayeshsmm.engine.tables import build_tables
from bayeshsmm.engine.tiles import GEOMETRY

# glibc hands freed blocks back to the system unless it has seen a larger one freed, and touching
# new pages costs a pass as much as its arithmetic. This block is never touched, so it is free.
np.empty(31 * 2**20, np.uint8)

#: Below this many points times windows, the lanes gain too little to be worth compiling.
_FEW_FOR_LANES = 8000
#: A probability found as a difference is right to about 1e-14, and so can be divided by this.
_SMALLEST_DIVISOR = 1e-5


def expectations(
    log_emission: Floats,
    chain: Chain,
    tail_weights: Floats,
    layout: Layout,
    mode: int,
    scratch: Floats,
    fastest: int = BY_SIZE,
) -> Expectations:
    """Likelihood, state probabilities and score. Under NO_STATES the score has only `in_tail`.

    `scratch` may be empty. Fresh memory costs as much as the recursion, so a caller that sweeps
    often passes `scratch_size` doubles.
    """
    run = shifted.expectations if chain.shift.size else _under_fixed_laws
    return run(log_emission, chain, tail_weights, layout, mode, scratch, fastest)


def _under_fixed_laws(
    log_emission: Floats,
    chain: Chain,
    tail_weights: Floats,
    layout: Layout,
    mode: int,
    scratch: Floats,
    fastest: int,
) -> Expectations:
    tables, points = build_tables(chain, tail_weights, layout), len(layout.row)
    columns = log_emission.shape[1] if mode == BY_ROW else points if mode == BY_TIME else 0
    if fastest == BY_SIZE:
        fastest = IN_LANES if points * len(layout.state) >= _FEW_FOR_LANES else IN_PANELS
    overlap = first_overlap(tables) if fastest == IN_LANES else 0
    route = np.full(len(layout.ends), fastest if overlap else max(fastest, IN_PANELS))
    while True:  # a sequence that fails its check may spoil the sums, so the others are run again
        occupancy = np.zeros((len(log_emission), columns))
        out, clean = Sums(route, np.zeros(len(route)), occupancy, no_counts(tables)), True
        if route.min() == IN_LANES:
            bounds = pruning_bounds(tables.laws)
            clean = in_lanes(log_emission, layout, tables, mode, out, bounds, overlap)
        if clean and (route == IN_PANELS).any():
            clean = in_panels(log_emission, layout, tables, mode, out, GEOMETRY, scratch)
        if clean:
            break
    if route.max() == BY_START:
        by_start(log_emission, layout, tables, mode, out)
    score = pull_back(chain, tail_weights, layout, tables, out.counts, mode != NO_STATES)
    return Expectations(out.loglik, occupancy, score, route)


def scratch_size(layout: Layout, under_shifts: bool) -> int:
    return ROWS * len(layout.row) * len(layout.state) if under_shifts else panels_size(layout)


def compiled_expectations(*example: Any) -> Any:
    """`expectations` as a kernel, for arguments like these."""
    log_emission, chain, tail_weights, layout, mode, scratch, _ = example
    if chain.shift.size:
        return shifted.compiled_expectations(*example)
    tables = build_tables(chain, tail_weights, layout)
    out = Sums(layout.ends, scratch, log_emission, no_counts(tables))
    common = log_emission, layout, tables, mode, out
    calls = {
        build_tables: (chain, tail_weights, layout),
        first_overlap: (tables,),
        pruning_bounds: (tables.laws,),
        in_lanes: (*common, pruning_bounds(tables.laws), 0),
        in_panels: (*common, GEOMETRY, scratch),
        by_start: common,
        pull_back: (chain, tail_weights, layout, tables, out.counts, True),
    }
    return composed(_under_fixed_laws, calls, no_counts)


def log_likelihood(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> Floats:
    """The log-likelihood of each sequence."""
    return expectations(log_emission, chain, tail_weights, layout, NO_STATES, np.empty(0)).loglik


@np.errstate(invalid="ignore")
def filtering(
    log_emission: Floats, chain: Chain, tail_weights: Floats, layout: Layout, messages: bool = False
) -> Filtered:
    """Filtered probabilities, checked at every step, and on request the forward messages."""
    if chain.shift.size:
        return shifted.filtering(log_emission, chain, tail_weights, layout)
    tables, T, W = build_tables(chain, tail_weights, layout), len(layout.row), len(layout.state)
    kept = T if messages else 0
    logs = np.empty((kept, W)), np.empty((kept, W)), np.empty(kept)
    out = Filtered(np.empty((T, len(log_emission))), np.empty(T), *logs)
    oldest = filter_in_panels(log_emission, layout, tables, out, no_counts(tables), GEOMETRY)
    failed = np.flatnonzero(np.isnan(out.running[layout.ends - 1])).tolist()
    plain = PlainPass(log_emission, chain, tail_weights, layout) if failed else None
    for n in failed:
        assert plain is not None
        found, at = plain.forward(n), plain.spans[n]
        joint = found.predicted + plain.emitted(at) - found.shift[:, None]
        out.probabilities[at] = np.nan_to_num(np.exp(joint)).clip(0, 1)
        out.running[at] = found.shift.cumsum()
        if messages:
            out.entry[at], out.shift[at] = found.entry, found.shift
            out.leave[at] = np.roll(found.leave, -1, axis=0)
    return out if failed else out._replace(oldest=oldest)


@np.errstate(all="ignore")
def leave_one_out(
    log_emission: Floats, allowed: Floats, chain: Chain, tail_weights: Floats, layout: Layout
) -> Floats:
    """[T] log P(y_t | all other observations); -inf throughout an impossible sequence.

    `allowed` [S, U] is the part of `log_emission` that stays when y_t is left out: 0, or -inf
    for the states that a known state excludes.
    """
    peak, rows, rest = log_emission.max(0), layout.row, (chain, tail_weights, layout)
    weight = np.where(allowed > NEVER, np.exp(log_emission - peak), np.inf)
    weakest = np.nan_to_num(weight).min()
    if weakest > _SMALLEST_DIVISOR:
        found = expectations(log_emission, *rest, BY_TIME, np.empty(0))
        inverse = (found.occupancy / weight[:, rows]).sum(0)
        return np.where(inverse > 0, peak[rows] - np.log(inverse), NEVER)
    plain, pointwise = PlainPass(log_emission, *rest), np.full(len(rows), NEVER)
    for n, at in enumerate(plain.spans):
        # Leaving a point out can raise a path by 1 / weakest, so pruning must allow for that.
        ahead = plain.forward(n, MARGIN - math.log(weakest) if weakest else math.inf)
        if ahead.shift[-1] > NEVER:
            without = plain.backward(n, ahead).without + allowed.T[rows[at]]
            pointwise[at] = ahead.shift - np.logaddexp.reduce(without, axis=1)
    return pointwise
