"""The pass in lanes: how sequences are cut into stretches, and stretches put into batches.

Short sequences go eight at a time. A long one is cut into stretches that overlap. If the backward
messages at the head of a stretch are those that its overlap alone gives, then

    log L = sum of log L(stretch) - sum of log L(overlap),

and the gradient and the state probabilities follow with the same signs. That is checked at every
cut, and the overlap grows until it holds. A chain that forgets too slowly is handed on.
"""

import math

import numpy as np

from bayeshsmm.engine import lanes, simd
from bayeshsmm.engine.jit import inline, kernel, loop, routine
from bayeshsmm.engine.lanes import (
    AGES,
    ALIKE,
    AT_LEAST,
    AT_MOST,
    BLOCK,
    CELLS,
    CLOSES,
    EDGE_AT_MOST,
    FIRST,
    LENGTH,
    LOGLIK,
    LOWER,
    MASS,
    ON_LAW,
    OPENING,
    REACH,
    SAFE,
    SIGN,
    UPPER,
    Batch,
    Rules,
    cell,
    set_cell,
)
from bayeshsmm.engine.laws import ENDS, LASTS, REMAINS, Tables, count, law_of, log_at, logs_anywhere
from bayeshsmm.engine.layout import NO_STATES, Floats, Ints, Layout, longest, padded, span_of
from bayeshsmm.engine.logs import FLOOR, NEVER, agree
from bayeshsmm.engine.pruning import Bounds
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.results import IN_LANES, IN_PANELS, Sums
from bayeshsmm.engine.simd import LANES, get, larger, largest, load, put, splat, store, total
from bayeshsmm.engine.tables import linear_jumps

#: Past these the panels are faster: the mean of a stay, the overlap and the number of windows.
_LONGEST_MEAN, _LONGEST_OVERLAP, _MOST_WINDOWS = 64.0, 8192, 1024
#: So they are if this share of the stays is too long for the lanes to follow.
_OUT_OF_REACH = 1e-3
#: A stretch is about this many overlaps long, and a sequence that is cut at least the second.
_OVERLAPS_PER_STRETCH, _OVERLAPS_TO_CUT = 24, 12
_LONGEST_UNCUT, _PANELS_OVER_LANES = 4096, 3.0
#: The relative difference that a cut may leave between the messages.
_SEAM = 1e-12
#: Messages this small are made of floors, as those of a state that the data at the cut rule out.
_FLOORS = 1e20 * FLOOR


@kernel
def first_overlap(tables: Tables) -> int:
    """The overlap to try first; 0 if the laws do not suit the lanes."""
    laws, mean = tables.laws, 0.0
    if len(laws.log) > min(len(tables.successor), _MOST_WINDOWS):
        return 0
    for w in range(len(laws.log)):
        law = law_of(laws, 0, w)
        if log_at(laws, law, LASTS, REACH) > math.log(_OUT_OF_REACH):
            return 0
        mean = max(mean, math.exp(log_at(laws, law, REMAINS, 0)))
    return padded(40 + int(8 * mean)) if 0.0 < mean < _LONGEST_MEAN else 0


@routine
def _rules(tables: Tables, bounds: Bounds, steps: int) -> Rules:
    laws, W = tables.laws, len(tables.successor)
    reach = min(laws.support, steps + BLOCK, REACH)
    law = np.zeros((W, 6, 1 + AGES))
    for w in range(W):
        for part in range(3):
            for age in range(0, reach + 2 * BLOCK, LANES):
                logs = logs_anywhere(laws, law_of(laws, 0, w), part, age)
                store(law, (w * 6 + part) * law.shape[2] + 1 + age, simd.exp(logs))
        law[w, EDGE_AT_MOST, 0] = np.inf
        for age in range(reach + 1):
            known, beyond = min(age, laws.ages), (age - laws.ages) * laws.tail[w, 1]
            most = bounds.at_most[w, known] + (beyond if age > known else 0.0)
            least = bounds.at_least[w, known] + (beyond if age > known else 0.0)
            law[w, AT_MOST, 1 + age] = math.exp(max(most, -690.0))
            law[w, AT_LEAST, 1 + age] = math.exp(least)
            if log_at(laws, law_of(laws, 0, w), LASTS, age) > NEVER:
                law[w, EDGE_AT_MOST, 1 + age] = math.exp(max(most + bounds.censored[w], -690.0))
    return Rules(law, linear_jumps(tables), laws.support, reach)


@routine
def _new_batch(layout: Layout, tables: Tables, rules: Rules, steps: int) -> Batch:
    (_, W, A), S = tables.log_jump.shape, layout.state[-1] + 1
    cells = np.empty((W, CELLS, LANES))
    for w in range(W):
        for k in range(ON_LAW, ON_LAW + rules.reach + 2 * BLOCK):
            store(cells, (w * CELLS + k) * LANES, splat(0.0))
    return Batch(
        np.zeros((6, LANES), np.int64),
        np.zeros((5, LANES)),
        np.empty((steps, S, LANES)),
        np.empty((steps, W, LANES)),
        np.empty((steps, W, LANES)),
        np.empty((steps, W, LANES)),
        np.empty((steps // BLOCK + 1, LANES)),
        np.empty((steps // BLOCK + 1, W), np.int64),
        np.zeros((W, 3), np.int64),
        cells,
        np.zeros((W, A, LANES)),
        np.zeros(32 * LANES, np.int64),
    )


@inline
def _place(batch: Batch, k: int, stretch: tuple[int, int, int, int], sign: float) -> None:
    """Give a lane its first step, length, opening and whether it closes."""
    for row in (FIRST, LENGTH, OPENING, CLOSES):
        batch.lanes[row, k] = stretch[row]
    batch.totals[SIGN, k] = sign


@inline
def _steps_of(batch: Batch) -> int:
    steps = 0
    for k in range(LANES):
        steps = max(steps, batch.lanes[LENGTH, k])
    return (steps + BLOCK - 1) // BLOCK * BLOCK


@loop
def _begin(
    log_emission: Floats, layout: Layout, tables: Tables, rules: Rules, batch: Batch
) -> bool:
    rows, alike = batch.lanes, True
    for k in range(1, LANES):
        alike &= rows[LENGTH, k] == rows[LENGTH, 0] and rows[CLOSES, k] == rows[CLOSES, 0]
        alike &= (rows[OPENING, k] < 0) == (rows[OPENING, 0] < 0)
    rows[ALIKE, 0] = alike
    lanes.weigh(log_emission, layout, batch, _steps_of(batch))
    return lanes.backward(layout, tables, rules, batch, _steps_of(batch))


@loop
def _finish(
    layout: Layout, tables: Tables, rules: Rules, batch: Batch, mode: int, out: Sums
) -> float:
    """Count a batch, and sum its signed log-likelihoods, each NaN if the sweeps disagree."""
    steps, totals = _steps_of(batch), batch.totals
    if mode == NO_STATES and totals[SAFE, 0]:
        store(totals, LOWER * LANES, load(totals, SIGN * LANES))
    else:
        lanes.forward(layout, tables, rules, batch, steps, out.counts, mode != NO_STATES)
    if mode != NO_STATES:
        lanes.add_states(layout, batch, steps, mode, out.occupancy)
    for k in range(LANES):
        sound = agree(totals[LOWER, k], totals[SIGN, k], float(steps))
        sound &= abs(totals[LOGLIK, k]) < 1e300
        totals[LOGLIK, k] = totals[LOGLIK, k] * totals[SIGN, k] if sound else math.nan
    return total(load(totals, LOGLIK * LANES))


@loop
def _add_counts(tables: Tables, rules: Rules, batch: Batch, other: Batch, out: Sums) -> bool:
    """Move the gradients of two batches to the counts. False if one is not finite."""
    (G, W, A), laws, whole = tables.log_jump.shape, tables.laws, 0.0
    for w in range(W):
        for age in range(min(rules.support, rules.reach + 2 * BLOCK)):
            slope = total(cell(batch, w, ON_LAW + age) + cell(other, w, ON_LAW + age))
            count(
                laws,
                out.counts,
                law_of(laws, 0, w),
                ENDS,
                age,
                max(slope, 0.0) * rules.law[w, ENDS, 1 + age],
            )
            set_cell(batch, w, ON_LAW + age, splat(0.0))
            set_cell(other, w, ON_LAW + age, splat(0.0))
            whole += slope
        for at in range(w * A, (w + 1) * A if G == 1 else 0):
            slope = total(load(batch.on_jump, at * LANES) + load(other.on_jump, at * LANES))
            out.counts.jump[0, w, at - w * A] += max(slope, 0.0) * get(rules.jump, at)
            store(batch.on_jump, at * LANES, splat(0.0))
            store(other.on_jump, at * LANES, splat(0.0))
            whole += slope
    return abs(whole) < np.inf


@loop
def _seam_error(rules: Rules, stretches: Batch, overlaps: Batch) -> float:
    """The largest relative difference between the messages at the heads of the two."""
    counted = 0.0 - load(overlaps.totals, SIGN * LANES)
    one = 1.0 / load(stretches.totals, UPPER * LANES)
    two, worst = 1.0 / load(overlaps.totals, UPPER * LANES), splat(0.0)
    for w in range(len(stretches.marks)):
        if min(overlaps.marks[w, 1], stretches.marks[w, 1]) < 0:
            return 1.0  # one stay may fill the overlap
        leading = splat(0.0)
        for age in range(1, max(stretches.reach[0, w], overlaps.reach[0, w]) + 1):
            x = (
                one * cell(stretches, w, MASS + BLOCK + age)
                if age <= stretches.reach[0, w]
                else splat(0.0)
            )
            y = (
                two * cell(overlaps, w, MASS + BLOCK + age)
                if age <= overlaps.reach[0, w]
                else splat(0.0)
            )
            # An end counts for as much as it can ever add, beside the nearer ones.
            most = rules.law[w, AT_MOST, age]
            error = (larger(x - y, y - x) - _FLOORS) * most / larger(x * most, leading)
            worst = larger(simd.if_positive(error, counted), worst)
            leading = larger(x * rules.law[w, AT_LEAST, age], leading)
    return largest(worst)


@inline
def _cut(layout: Layout, n: int, stop: int, overlap: int, stretches: Batch, overlaps: Batch) -> int:
    """Place the stretches that end at step `stop` of a sequence. Returns where they begin."""
    (begin, T), rest = span_of(layout.ends, n), max(stop - overlap, 1)
    batches = max(
        (rest // (LANES * overlap) + _OVERLAPS_PER_STRETCH // 2) // _OVERLAPS_PER_STRETCH, 1
    )
    core = max((rest + LANES * batches - 1) // (LANES * batches), overlap)
    first = max(rest - LANES * core, 0) if batches > 1 else 0
    for k in range(LANES):
        head, used = first + k * core, first + k * core < rest
        head = head if used else first
        end, opening = min(head + core + overlap, stop), -1 if head else layout.opening[n]
        _place(stretches, k, (begin + head, end - head, opening, int(end == T)), 1.0 * used)
        _place(
            overlaps, k, (begin + head, min(overlap, T - head), -1, 0), -1.0 * (used and head > 0)
        )
    return first


@routine
def _by_length(ends: Ints, most: int) -> Ints:
    """The sequences from the longest down; those longer than `most` come in any order."""
    order, place = np.empty(len(ends), np.int64), np.zeros(most + 3, np.int64)
    for n in range(len(ends)):
        place[max(most + 1 - span_of(ends, n)[1], 0) + 1] += 1
    for k in range(1, len(place)):
        place[k] += place[k - 1]
    for n in range(len(ends)):
        rank = max(most + 1 - span_of(ends, n)[1], 0)
        order[place[rank]] = n
        place[rank] += 1
    return order


@routine
def _add_cut(
    log_emission: Floats, layout: Layout, tables: Tables, rules: Rules, task: tuple, out: Sums
) -> tuple[int, bool]:
    """Add one long sequence, from its end. Returns the overlap that it needed, and False if it
    was handed on after some of it had been added."""
    (n, overlap, mode), T = task, span_of(layout.ends, task[0])[1]
    stop, loglik = T, 0.0
    while stop and overlap <= _LONGEST_OVERLAP and (stop < T or _OVERLAPS_TO_CUT * overlap <= T):
        steps = min((3 * _OVERLAPS_PER_STRETCH // 2 + 2) * overlap, T // LANES + 2 * overlap)
        stretches = _new_batch(layout, tables, rules, steps + BLOCK)
        overlaps, error = _new_batch(layout, tables, rules, overlap), 0.0
        while stop and error < _SEAM:
            first, error = _cut(layout, n, stop, overlap, stretches, overlaps), math.inf
            if _begin(log_emission, layout, tables, rules, stretches):
                begun = _begin(log_emission, layout, tables, rules, overlaps)
                error = _seam_error(rules, stretches, overlaps) if begun else math.inf
            if error < _SEAM:
                loglik += _finish(layout, tables, rules, stretches, mode, out)
                loglik += _finish(layout, tables, rules, overlaps, mode, out)
                stop = first + overlap if first else 0
        loglik += 0.0 if _add_counts(tables, rules, stretches, overlaps, out) else math.nan
        if not error < math.inf:
            break
        if stop:  # the error falls about geometrically
            growth = 1.3 * math.log(_SEAM) / math.log(error) if error < 0.01 else 4.0
            overlap = padded(int(overlap * growth))
    out.loglik[n] = loglik
    if stop or math.isnan(loglik):
        out.route[n] = IN_PANELS
    return overlap, out.route[n] == IN_LANES or stop == T


@routine
def _add_whole(
    log_emission: Floats, layout: Layout, tables: Tables, rules: Rules, task: tuple, out: Sums
) -> bool:
    """Add short sequences, from the longest down. False if one that was handed on spoilt `out`."""
    (order, mode), ends, clean = task, layout.ends, True
    batch = _new_batch(layout, tables, rules, span_of(ends, order[0])[1] + BLOCK)
    for first in range(0, len(order), LANES):
        size = min(LANES, len(order) - first)
        for k in range(LANES):
            n = order[first + min(k, size - 1)]
            _place(batch, k, (*span_of(ends, n), layout.opening[n], 1), 1.0 * (k < size))
        begun = _begin(log_emission, layout, tables, rules, batch)
        if begun:
            _finish(layout, tables, rules, batch, mode, out)
        for k in range(size):
            n = order[first + k]
            out.loglik[n] = batch.totals[LOGLIK, k]
            if not begun or math.isnan(out.loglik[n]):
                out.route[n], clean = IN_PANELS, clean and not begun
    if not _add_counts(tables, rules, batch, _new_batch(layout, tables, rules, 0), out) and clean:
        for n in order:
            out.route[n], clean = IN_PANELS, False
    return clean


@inline
def _fill_the_lanes(ends: Ints, order: Ints, overlap: int) -> bool:
    """Whether the first eight of these sequences are quicker side by side than the first is cut."""
    T, points = span_of(ends, order[0])[1], 0
    for n in order[:LANES]:
        points += span_of(ends, n)[1]
    cutting = min(1 + 2 * (LANES - 1) * overlap / T, _PANELS_OVER_LANES)
    return T <= _LONGEST_UNCUT and points * cutting >= LANES * T


@kernel
def in_lanes(
    log_emission: Floats,
    layout: Layout,
    tables: Tables,
    mode: int,
    out: Sums,
    bounds: Bounds,
    overlap: int,
) -> bool:
    """Add the sequences of this route to `out`. False if one that was handed on has spoilt it."""
    layout, tables, out = refer(layout), refer(tables), refer(out)
    ends, most, waiting, clean = layout.ends, longest(layout.ends), 0, True
    order = _by_length(ends, min(most, _LONGEST_UNCUT) if len(ends) > 1 else 0)
    for n in order:
        order[waiting] = n
        waiting += out.route[n] == IN_LANES
    order, rules = order[:waiting], _rules(tables, bounds, most)
    while len(order) and not _fill_the_lanes(ends, order, overlap):
        overlap, fine = _add_cut(
            log_emission, layout, tables, rules, (order[0], overlap, mode), out
        )
        order, clean = order[1:], clean and fine
    if len(order):
        clean &= _add_whole(log_emission, layout, tables, rules, (order, mode), out)
    whole = out.occupancy.size // LANES * LANES
    for at in range(0, whole, LANES):  # a difference may round below 0
        store(out.occupancy, at, larger(load(out.occupancy, at), 0.0))
    for at in range(whole, out.occupancy.size):
        put(out.occupancy, at, max(get(out.occupancy, at), 0.0))
    return clean
