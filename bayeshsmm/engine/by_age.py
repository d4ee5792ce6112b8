"""The pass for hazards that covariates shift at every step: over windows and ages, in vectors.

Such a stay has no law that a table could hold. A window has P cells, the last for all later ages.
Going forwards, a cell holds its probability given the data before the step. Only every so many
rows are kept, and those between are made again on the way back.

The same code runs on probabilities, with the oldest cells dropped, and on their logs, with none.
On probabilities the way forwards rounds down, the way back rounds up, and the two must agree.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.cells import log_hazards
from bayeshsmm.engine.jit import inline, kernel, loop, routine
from bayeshsmm.engine.laws import AGE, ENDS, LASTS, Counts, Laws, Tables, count, law_of
from bayeshsmm.engine.layout import (
    BY_ROW,
    FRESH,
    NO_STATES,
    STATIONARY,
    Floats,
    Ints,
    Layout,
    among,
    group_at,
    longest,
    padded,
    span_of,
)
from bayeshsmm.engine.logs import NEVER, agree, cleaned, log_add, log_sum
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.results import Sums
from bayeshsmm.engine.simd import LANES, get, lane, larger, load, put, splat, store, with_lane

#: The routes of a sequence.
SCALED, IN_LOGS = 0, 1
#: The rows of `Ages.steps`, as in `Forward` and `Backward`. FACTOR is the emission over the step's
#: likelihood, and AFTER the later data given that a stay ends.
HELD, FACTOR, LEAVE, ENTRY, OLDEST, YOUNG, AFTER, WITHOUT, ROWS = range(9)
_ROUNDED_UP, _CELLS_KEPT = 1e-100, 2**16


class Ages(NamedTuple):
    """What the pass works on. All but `shift` and the counts are logs if `logs`."""

    logs: bool
    floor: float  #: cells below this share of their window are dropped from the old end
    emitted: Floats  #: [S, U] over each column's largest, whose log is in a last row
    odds: Floats  #: [T, S]
    jump: Floats
    hazards: Floats  #: [W, 2, P] that a stay ends and that it goes on, before the shift
    loaded: Ints  #: [1] the group whose laws those are; -1 if each cell has its own
    cells: Floats  #: [rows, W, P] the first two rows are scratch, and the rest those of a block
    saved: Floats  #: [blocks, W, P] the first row of each block
    later: Floats  #: [W, P + 16] the later data given a cell; entry P + 8 bounds the dropped
    pulls: Floats  #: [W, P] the gradient in the logits of `hazards`
    steps: Floats  #: [8, T, W]
    live: Ints  #: [T, W] the cells in use, in whole vectors
    shift: Floats  #: [T] the log probability of each observation, given those before it
    on_shift: Floats  #: [T, S] the gradient in the chain's
    stays: Floats  #: [W] their expected number
    spare: Floats  #: [W]
    trusted: (
        Ints  #: [W] the cells whose hazards do not feel the table's tail; OLDEST is of the rest
    )


@routine
def _exp_of(logs: Floats) -> Floats:
    found = np.empty(logs.shape)
    for at in range(0, logs.size - LANES + 1, LANES):
        store(found, at, simd.exp(0.0 - larger(0.0 - load(logs, at), -709.0)))
    for at in range(logs.size // LANES * LANES, logs.size):
        put(found, at, math.exp(get(logs, at)))
    return found


@routine
def _trusted(laws: Laws, windows: int) -> Ints:
    found = np.full(windows, laws.ages // LANES * LANES)
    for row in range(windows * laws.per_window):
        w, lasts = row // laws.per_window, laws.log[row, LASTS, AGE:]
        while found[w] and lasts[laws.ages] - lasts[found[w]] > math.log(1e-13):
            found[w] -= LANES
    return found


@kernel
def new_ages(
    log_emission: Floats,
    shift: Floats,
    layout: Layout,
    tables: Tables,
    floor: float,
    scratch: Floats,
) -> Ages:
    """With a `floor` of 0 the pass is in logs. `scratch` is used if it is large enough."""
    (S, U), T, W, P = (
        log_emission.shape,
        len(layout.row),
        len(layout.state),
        padded(tables.laws.ages + 1),
    )
    emitted, logs, length = np.empty((S + 1, U)), floor == 0.0, longest(layout.ends)
    for u in range(U):
        peak = -1e300
        for i in range(S):
            peak = max(peak, cleaned(get(log_emission, i * U + u)))
        for i in range(S):
            put(emitted, i * U + u, cleaned(get(log_emission, i * U + u)) - peak)
        put(emitted, S * U + u, peak)
    scaled = emitted if logs else _exp_of(emitted)
    for u in range(S * U, (S + 1) * U):
        put(scaled, u, get(emitted, u))
    block = min(max(int(math.sqrt(length)), _CELLS_KEPT // (W * P)), length)
    return Ages(
        logs,
        floor,
        scaled,
        shift if logs else _exp_of(shift),
        tables.log_jump if logs else _exp_of(tables.log_jump),
        np.empty((W, 2, P)),
        np.full(1, -1),
        np.empty((2 + block, W, P)),
        np.empty((length // block + 1, W, P)),
        np.empty((W, P + 2 * LANES)),
        np.zeros((W, P)),
        (
            scratch[: ROWS * T * W] if len(scratch) >= ROWS * T * W else np.empty(ROWS * T * W)
        ).reshape((ROWS, T, W)),
        np.empty((T, W), np.int64),
        np.full(T, NEVER),
        np.zeros((T, S)),
        np.zeros(W),
        np.empty(W),
        _trusted(tables.laws, W),
    )


@inline
def _times(a: Any, b: Any, logs: bool) -> Any:
    return a + b if logs else a * b


@inline
def _plus(a: float, b: float, logs: bool) -> float:
    return log_add(a, b) if logs else a + b


@loop
def _log_added(a: Any, b: Any) -> Any:
    high = larger(a, b)
    return high + simd.log(1.0 + simd.exp(0.0 - larger(0.0 - a, 0.0 - b) - high))


@inline
def _added(a: Any, b: Any, logs: bool) -> Any:
    return _log_added(a, b) if logs else a + b


@loop
def _log_total(terms: Any) -> float:
    peak = simd.largest(terms)
    return cleaned(peak + math.log(simd.total(simd.exp(terms - peak))))


@inline
def _total(terms: Any, logs: bool) -> float:
    return _log_total(terms) if logs else simd.total(terms)


@loop
def _exp(x: Any) -> Any:
    return simd.exp(x)


@inline
def _plain(x: Any, logs: bool) -> Any:
    return _exp(x) if logs else x


@inline
def _number(x: float, logs: bool) -> float:
    return math.exp(x) if logs else x


@inline
def _at(ages: Ages, kind: int, t: int, w: int) -> int:
    return (kind * ages.steps.shape[1] + t) * ages.steps.shape[2] + w


@inline
def shifted(ages: Ages, w: int, k: int, odds: float) -> tuple[Any, Any]:
    """The probabilities that stays of eight ages end, and that they go on."""
    P, logs = ages.hazards.shape[2], ages.logs
    end = _times(load(ages.hazards, 2 * w * P + k), odds, logs)
    go = load(ages.hazards, (2 * w + 1) * P + k)
    whole = _added(end, go, logs)
    if logs:
        return end - whole, go - whole
    inverse = 1.0 / whole
    return end * inverse, go * inverse


@loop
def load_hazards(
    layout: Layout, tables: Tables, ages: Ages, first: int, t: int, w: int, cells: int
) -> None:
    """Those of a window's youngest cells at step `t` of a sequence that begins at `first`."""
    P = ages.hazards.shape[2]
    for age in range(cells):
        end, go = log_hazards(tables, layout.group, max(t, first + age), w, age, 0.0)
        put(ages.hazards, 2 * w * P + age, end if ages.logs else math.exp(end))
        put(ages.hazards, (2 * w + 1) * P + age, go if ages.logs else math.exp(go))


@loop
def _count_pulls(
    layout: Layout, tables: Tables, ages: Ages, counts: Counts, place: tuple, cells: int
) -> None:
    """A hazard's logit is the log probability of ending less that of lasting one more step."""
    (first, t, w), laws = place, tables.laws
    for age in range(cells):
        pull = ages.pulls[w, age]
        if pull:
            law = law_of(laws, group_at(layout.group, max(t - age, first)), w)
            count(laws, counts, law, ENDS, age, pull)
            count(laws, counts, law, LASTS, age + 1, -pull)
            ages.pulls[w, age] = 0.0


@loop
def choose_laws(layout: Layout, tables: Tables, ages: Ages, first: int, stop: int) -> None:
    """Load the hazards at the first step of a sequence, and note whether they hold throughout."""
    varies, g = tables.laws.per_window > 1, 0
    if varies or len(tables.laws.endless) > 1:
        g = group_at(layout.group, first)
    if g != ages.loaded[0]:
        for w in range(len(layout.state)):
            load_hazards(layout, tables, ages, first, first, w, ages.hazards.shape[2])
    for t in range(first, stop if varies else first):
        g = g if g == group_at(layout.group, t) else -1
    ages.loaded[0] = g


@inline
def _in_pool(layout: Layout, w: int, other: int) -> bool:
    """Whether the first stay's law of ages is normalised over both windows."""
    return layout.start == STATIONARY or layout.state[w] == layout.state[other]


@loop
def _pool(layout: Layout, logs: Floats, w: int) -> float:
    whole = NEVER
    for other in range(len(logs)):
        whole = log_add(whole, logs[other]) if _in_pool(layout, w, other) else whole
    return whole


@inline
def _has_an_age(layout: Layout, tables: Tables, first: int, w: int) -> bool:
    return (
        layout.start != FRESH and not law_of(tables.laws, group_at(layout.group, first), w).endless
    )


@loop
def open_sequence(layout: Layout, tables: Tables, ages: Ages, n: int, row: int) -> None:
    """Write the law of the first cell to a row. Its ages are as if the first shift had lasted."""
    (W, P), logs, cells, first = ages.pulls.shape, ages.logs, ages.cells, span_of(layout.ends, n)[0]
    zero, one = (NEVER, 0.0) if logs else (0.0, 1.0)
    opening, time = tables.log_opening[layout.opening[n]], ages.spare
    for w in range(W):
        at, old, lasting, mean = (
            (row * W + w) * P,
            _has_an_age(layout, tables, first, w),
            one,
            splat(zero),
        )
        for k in range(0, P if old else LANES, LANES):
            end, go = shifted(ages, w, k, ages.odds[first, layout.state[w]])
            go = go if old else splat(zero)
            through = simd.sums_up_to(go) if logs else simd.products_up_to(go)
            reached = _times(simd.from_last(splat(one), through), lasting, logs)
            last, ending = lane(reached, LANES - 1), lane(end, LANES - 1)
            if k == P - LANES and last > zero:
                reached = with_lane(reached, LANES - 1, last - ending if logs else last / ending)
            store(cells, at + k, reached)
            lasting, mean = (
                _times(lasting, lane(through, LANES - 1), logs),
                _added(mean, reached, logs),
            )
        ages.live[first, w], ages.steps[HELD, first, w] = P if old else LANES, _total(mean, logs)
        time[w] = opening[w] + (_total(mean, logs) if logs else math.log(_total(mean, logs)))
    for w in range(W):
        scale = opening[w]
        if layout.start != FRESH:
            scale = cleaned(scale + _pool(layout, opening, w) - _pool(layout, time, w))
        at, scale = (row * W + w) * P, scale if logs else math.exp(scale)
        for k in range(at, at + ages.live[first, w], LANES):
            store(cells, k, _times(load(cells, k), scale, logs))
        ages.steps[HELD, first, w] = _times(ages.steps[HELD, first, w], scale, logs)
        ages.steps[LEAVE, first, w], ages.steps[ENTRY, first, w] = zero, get(cells, at)
        _drop_oldest(ages, first, w, at)


@inline
def _drop_oldest(ages: Ages, t: int, w: int, at: int) -> None:
    W = len(ages.pulls)
    used, least = get(ages.live, t * W + w), NEVER
    least = least if ages.logs else ages.floor * get(ages.steps, _at(ages, HELD, t, w))
    while used > LANES and not simd.largest(load(ages.cells, at + used - LANES)) > least:
        used -= LANES
    put(ages.live, t * W + w, used)
    oldest = NEVER if ages.logs else 0.0
    for k in range(get(ages.trusted, w), used, LANES):
        oldest = max(oldest, simd.largest(load(ages.cells, at + k)))
    put(ages.steps, _at(ages, OLDEST, t, w), oldest)


@inline
def grow_older(
    ages: Ages, w: int, rows: tuple[int, int], used: int, factor: float, odds: float
) -> tuple[float, float, int]:
    """Move a window's cells from one flat position to another. Returns what ends, what goes on,
    and the cells then in use."""
    (old, new), logs, P = rows, ages.logs, ages.hazards.shape[2]
    zero = NEVER if logs else 0.0
    ended = going = moved = splat(zero)
    for k in range(0, used, LANES):
        (end, go), held = shifted(ages, w, k, odds), _times(load(ages.cells, old + k), factor, logs)
        before, moved = moved, _times(held, go, logs)
        ended, going = _added(ended, _times(held, end, logs), logs), _added(going, moved, logs)
        store(ages.cells, new + k, simd.from_last(before, moved))
    if used < P:
        store(ages.cells, new + used, simd.from_last(moved, splat(zero)))
    else:
        last = load(ages.cells, new + P - LANES)
        oldest = _plus(lane(last, LANES - 1), lane(moved, LANES - 1), logs)
        store(ages.cells, new + P - LANES, with_lane(last, LANES - 1, oldest))
    return _total(ended, logs), _total(going, logs), min(used + LANES, P)


@inline
def _observe(layout: Layout, ages: Ages, t: int) -> bool:
    """Set a step's FACTOR and `shift`. Returns whether the observation is possible."""
    (S, U), logs, steps, u = ages.emitted.shape, ages.logs, ages.steps, get(layout.row, t)
    whole = NEVER if logs else 0.0
    for w in range(len(layout.state)):
        emitted = get(ages.emitted, get(layout.state, w) * U + u)
        whole = _plus(whole, _times(get(steps, _at(ages, HELD, t, w)), emitted, logs), logs)
    inverse = -whole if logs else 1.0 / whole
    for w in range(len(layout.state)):
        emitted = get(ages.emitted, get(layout.state, w) * U + u)
        put(steps, _at(ages, FACTOR, t, w), _times(emitted, inverse, logs))
    possible = inverse < math.inf
    peak = get(ages.emitted, (S - 1) * U + u)
    put(ages.shift, t, peak + (whole if logs else math.log(whole)) if possible else NEVER)
    return possible


@inline
def _advance(layout: Layout, tables: Tables, ages: Ages, first: int, t: int, rows: tuple) -> None:
    """From one row of cells at step `t` to another at the next. `rows` also says whether that step
    has been made before."""
    (G, W, A), logs, steps, (old, new, again) = ages.jump.shape, ages.logs, ages.steps, rows
    P, S, g = ages.hazards.shape[2], ages.odds.shape[1], among(G, group_at(layout.group, t + 1))
    for w in range(W):
        used, odds = get(ages.live, t * W + w), get(ages.odds, (t + 1) * S + get(layout.state, w))
        if get(ages.loaded, 0) < 0:
            load_hazards(layout, tables, ages, first, t, w, used)
        places, factor = ((old * W + w) * P, (new * W + w) * P), get(steps, _at(ages, FACTOR, t, w))
        ended, going, used = grow_older(ages, w, places, used, factor, odds)
        if not again:
            put(steps, _at(ages, LEAVE, t + 1, w), ended)
            put(steps, _at(ages, HELD, t + 1, w), going)
            put(steps, _at(ages, ENTRY, t + 1, w), NEVER if logs else 0.0)
            put(ages.live, (t + 1) * W + w, used)
    for w in range(0 if again else W):
        ended, to = (
            get(steps, _at(ages, LEAVE, t + 1, w)),
            _at(ages, ENTRY, t + 1, get(tables.successor, w)),
        )
        for a in range(A):
            moved = _times(ended, get(ages.jump, (g * W + w) * A + a), logs)
            put(steps, to + a, _plus(get(steps, to + a), moved, logs))
    for w in range(W):
        at, entry, held = (
            (new * W + w) * P,
            get(steps, _at(ages, ENTRY, t + 1, w)),
            _at(ages, HELD, t + 1, w),
        )
        store(ages.cells, at, with_lane(load(ages.cells, at), 0, entry))
        if not again:
            put(steps, held, _plus(get(steps, held), entry, logs))
            _drop_oldest(ages, t + 1, w, at)


@inline
def _copy(source: Floats, row: int, target: Floats, to: int, ages: Ages, t: int) -> None:
    W, P = ages.pulls.shape
    for w in range(W):
        for k in range(0, ages.live[t, w], LANES):
            store(target, (to * W + w) * P + k, load(source, (row * W + w) * P + k))


@inline
def _forward_on_a_scale(
    layout: Layout, tables: Tables, ages: Ages, first: int, begin: int, stop: int
) -> bool:
    """From the cells of step `begin` in row 2. The last block stays in the rows from 2 on."""
    block, row = len(ages.cells) - 2, 2
    last_block = begin + (stop - 1 - begin) // block * block
    for t in range(begin, stop):
        if (t - begin) % block == 0:
            _copy(ages.cells, row, ages.saved, (t - begin) // block, ages, t)
        if not _observe(layout, ages, t):
            return False
        if t + 1 < stop:
            old, row = row, 2 + t + 1 - last_block if t + 1 >= last_block else int(row == 0)
            if old == row:  # blocks of one step
                _copy(ages.cells, old, ages.cells, 0, ages, t)
                old = 0
            _advance(layout, tables, ages, first, t, (old, row, False))
    return True


@inline
def _after_leaving(
    layout: Layout, tables: Tables, ages: Ages, t: int, counts: Counts, counting: bool
) -> None:
    (G, W, A), logs, steps = ages.jump.shape, ages.logs, ages.steps
    g, up = among(G, group_at(layout.group, t + 1)), 0.0 if logs else _ROUNDED_UP
    for w in range(W):
        after, ended = NEVER if logs else 0.0, get(steps, _at(ages, LEAVE, t + 1, w))
        for a in range(A):
            to, edge = get(tables.successor, w) + a, (g * W + w) * A + a
            young = _times(
                get(steps, _at(ages, FACTOR, t + 1, to)) + up,
                get(steps, _at(ages, YOUNG, t + 1, to)),
                logs,
            )
            way = _times(get(ages.jump, edge), young, logs)
            after = _plus(after, way if logs else way + up * young, logs)
            if counting:
                put(
                    counts.jump,
                    edge,
                    get(counts.jump, edge) + _number(_times(ended, way, logs), logs),
                )
        put(steps, _at(ages, AFTER, t, w), after)
        put(ages.stays, w, get(ages.stays, w) + _number(_times(ended, after, logs), logs))


@inline
def _retreat(ages: Ages, t: int, w: int, i: int, row: int) -> None:
    """Bring `later` from step t + 1 to t. With a `row` of cells at t, gather the gradient."""
    (W, P), logs, steps, later = ages.pulls.shape, ages.logs, ages.steps, ages.later
    at, up, own = w * later.shape[1], 0.0 if logs else _ROUNDED_UP, (row * W + w) * P
    used, ahead = get(ages.live, t * W + w), get(ages.live, (t + 1) * W + w)
    bound, after = get(later, at + P + LANES), get(steps, _at(ages, AFTER, t, w))
    for k in range(ahead, max(used + LANES, ahead + 1), LANES):
        store(later, at + k, splat(get(later, at + P - 1) if ahead == P else bound))
    factor, shift = get(steps, _at(ages, FACTOR, t + 1, w)) + up, (t + 1) * ages.odds.shape[1] + i
    put(later, at + P + LANES, bound if logs else max(after, factor * bound))
    now, odds = get(steps, _at(ages, FACTOR, t, w)), get(ages.odds, shift)
    inside, pulled = splat(NEVER if logs else 0.0), splat(0.0)
    for k in range(0, used, LANES):
        end, go = shifted(ages, w, k, odds)
        stays = _times(
            simd.from_second(load(later, at + k), load(later, at + k + LANES)), factor, logs
        )
        ways = _times(go + up, stays, logs), _times(end + up, after, logs)
        both = _added(ways[0], ways[1], logs) + up
        store(later, at + k, both)
        if row >= 0:
            held = load(ages.cells, own + k)
            weight = _times(_times(held, now, logs), _times(end, go, logs), logs)
            pull = _plain(_times(weight, after, logs), logs) - _plain(
                _times(weight, stays, logs), logs
            )
            simd.add_to(ages.pulls, w * P + k, pull)
            inside, pulled = _added(inside, _times(held, both, logs), logs), pulled + pull
    put(steps, _at(ages, YOUNG, t, w), lane(load(later, at), 0))
    if row >= 0:
        put(steps, _at(ages, WITHOUT, t, w), _total(inside, logs))
        put(ages.on_shift, shift, get(ages.on_shift, shift) + simd.total(pulled))


@inline
def _backward_on_a_scale(
    layout: Layout,
    tables: Tables,
    ages: Ages,
    first: int,
    stop: int,
    counts: Counts,
    counting: bool,
) -> None:
    (W, P), logs, block = ages.pulls.shape, ages.logs, len(ages.cells) - 2
    for w in range(W):
        for k in range(0, ages.live[stop - 1, w], LANES):
            store(ages.later, w * ages.later.shape[1] + k, splat(0.0 if logs else 1.0))
        ages.later[w, P + LANES], ages.steps[YOUNG, stop - 1, w] = (
            (NEVER, 0.0) if logs else (1.0, 1.0)
        )
        ages.steps[WITHOUT, stop - 1, w] = ages.steps[HELD, stop - 1, w]
    for begin in range(first + (stop - 1 - first) // block * block, first - 1, -block):
        if counting and begin + block < stop:
            _copy(ages.saved, (begin - first) // block, ages.cells, 2, ages, begin)
            for row in range(2, block + 1):
                _advance(layout, tables, ages, first, begin + row - 2, (row, row + 1, True))
        for t in range(min(begin + block, stop - 1) - 1, begin - 1, -1):
            _after_leaving(layout, tables, ages, t, counts, counting)
            for w in range(W):
                used, own_laws = get(ages.live, t * W + w), get(ages.loaded, 0) < 0
                if own_laws:
                    load_hazards(layout, tables, ages, first, t, w, used)
                _retreat(ages, t, w, get(layout.state, w), 2 + t - begin if counting else -1)
                if own_laws and counting:
                    _count_pulls(layout, tables, ages, counts, (first, t, w), used)


@loop
def _forward(layout: Layout, tables: Tables, ages: Ages, first: int, begin: int, stop: int) -> bool:
    if ages.logs:  # each branch is inlined, and loses the other scale's code
        return _forward_on_a_scale(layout, tables, ages, first, begin, stop)
    return _forward_on_a_scale(layout, tables, ages, first, begin, stop)


@loop
def _backward(
    layout: Layout,
    tables: Tables,
    ages: Ages,
    first: int,
    stop: int,
    counts: Counts,
    counting: bool,
) -> None:
    if ages.logs:
        return _backward_on_a_scale(layout, tables, ages, first, stop, counts, counting)
    return _backward_on_a_scale(layout, tables, ages, first, stop, counts, counting)


@loop
def _close_sequence(layout: Layout, tables: Tables, ages: Ages, n: int, counts: Counts) -> float:
    """The gradient through `open_sequence`. Returns the log ratio of the two ways' totals."""
    (W, P), logs, first = ages.pulls.shape, ages.logs, span_of(layout.ends, n)[0]
    opening, found, up = (
        tables.log_opening[layout.opening[n]],
        ages.spare,
        0.0 if logs else _ROUNDED_UP,
    )
    for w in range(W if ages.loaded[0] < 0 else 0):
        load_hazards(layout, tables, ages, first, first, w, P)
    open_sequence(layout, tables, ages, n, 0)
    for w in range(W):
        at, weights = w * ages.later.shape[1], splat(NEVER if logs else 0.0)
        for k in range(ages.live[first, w], P, LANES):
            store(ages.later, at + k, splat(ages.later[w, P + LANES]))
        for k in range(0, P if _has_an_age(layout, tables, first, w) else LANES, LANES):
            held = load(ages.cells, w * P + k) + up
            weights = _added(weights, _times(held, load(ages.later, at + k), logs), logs)
        posterior = _times(_total(weights, logs), ages.steps[FACTOR, first, w] + up, logs)
        found[w] = posterior if logs else math.log(posterior)
    whole = NEVER
    for w in range(W):
        whole, entered = log_add(whole, found[w]), math.exp(found[w])
        if _has_an_age(layout, tables, first, w):
            ratio = cleaned(_pool(layout, found, w) - _pool(layout, opening, w))
            entered = _pull_ages(
                ages, first, w, layout.state[w], ratio if logs else math.exp(ratio)
            )
            entered += 0.0 if layout.start == STATIONARY else math.exp(ratio + opening[w])
        counts.opening[layout.opening[n], w] += entered
    return whole


@loop
def _pull_ages(ages: Ages, first: int, w: int, i: int, ratio: float) -> float:
    """The gradient from a first stay's age: its posterior, less its prior times the `ratio`."""
    P, logs, older = ages.hazards.shape[2], ages.logs, 0.0
    for k in range(P - LANES, -1, -LANES):
        held, (end, go) = load(ages.cells, w * P + k), shifted(ages, w, k, ages.odds[first, i])
        later = _times(
            load(ages.later, w * ages.later.shape[1] + k), ages.steps[FACTOR, first, w], logs
        )
        excess = _plain(_times(held, later, logs), logs) - _plain(_times(held, ratio, logs), logs)
        sums = simd.sums_from(excess) + older
        pull, older = _plain(end, logs) * (excess - sums), lane(sums, 0)
        if k == P - LANES:
            pull = with_lane(pull, LANES - 1, -lane(_plain(go, logs) * excess, LANES - 1))
        simd.add_to(ages.pulls, w * P + k, pull)
        ages.on_shift[first, i] += simd.total(pull)
    return older


@kernel
def sweep(
    layout: Layout, tables: Tables, ages: Ages, out: Sums, mode: int, span: tuple[int, int]
) -> bool:
    """Add a `span` of sequences to `out`, as far as they have this route. Returns whether all
    passed their check; those that did not are then on the other."""
    layout, tables, ages, counts, clean = (
        refer(layout),
        refer(tables),
        refer(ages),
        refer(out.counts),
        True,
    )
    (W, P), logs, counting = ages.pulls.shape, ages.logs, mode != NO_STATES
    for n in range(*span):
        if out.route[n] != (IN_LOGS if logs else SCALED):
            continue
        first, length = span_of(layout.ends, n)
        choose_laws(layout, tables, ages, first, first + length)
        open_sequence(layout, tables, ages, n, 2)
        possible, excess, out.loglik[n] = (
            _forward(layout, tables, ages, first, first, first + length),
            math.inf,
            NEVER,
        )
        if possible:
            _backward(layout, tables, ages, first, first + length, counts, counting)
            excess = _close_sequence(layout, tables, ages, n, counts)
            for w in range(W):
                _count_pulls(layout, tables, ages, counts, (first, first, w), P)
            out.loglik[n] = _sum(ages.shift, first, first + length)
        if not (logs or agree(excess, 0.0, length)):
            out.route[n], clean = IN_LOGS, False
        for t in range(first, first + length * (possible and counting)):
            column = layout.row[t] if mode == BY_ROW else t
            for w in range(W):
                share = _times(
                    get(ages.steps, _at(ages, WITHOUT, t, w)),
                    get(ages.steps, _at(ages, FACTOR, t, w)),
                    logs,
                )
                out.occupancy[layout.state[w], column] += _number(share, logs)
    return clean


@inline
def _sum(terms: Floats, first: int, stop: int) -> float:
    """In pieces, which keeps the digits of a long sum."""
    whole = 0.0
    for begin in range(first, stop, 256):
        piece = 0.0
        for t in range(begin, min(begin + 256, stop)):
            piece += get(terms, t)
        whole += piece
    return whole


@kernel
def run_forward(layout: Layout, tables: Tables, ages: Ages, begin: int, before: Floats) -> Floats:
    """Filter one sequence in logs from step `begin` on, whose cells are `before` [W, P] if that is
    not empty. Returns the cells at the last step, given its observation too."""
    layout, tables, ages = refer(layout), refer(tables), refer(ages)
    (W, P), stop = ages.pulls.shape, len(layout.row)
    choose_laws(layout, tables, ages, 0, stop)
    if not len(before):
        open_sequence(layout, tables, ages, 0, 2)
    for w in range(len(before)):
        for k in range(P):
            ages.cells[2, w, k] = before[w, k]
        ages.live[begin, w], ages.steps[HELD, begin, w] = P, log_sum(before, w * P, P)
        _drop_oldest(ages, begin, w, (2 * W + w) * P)
    last = np.full((W, P), NEVER)
    if _forward(layout, tables, ages, 0, begin, stop):
        row = 2 + (stop - 1 - begin) % (len(ages.cells) - 2)
        for w in range(W):
            for k in range(ages.live[stop - 1, w]):
                last[w, k] = ages.cells[row, w, k] + ages.steps[FACTOR, stop - 1, w]
    return last


@kernel
def first_cells(layout: Layout, tables: Tables, ages: Ages, n: int) -> Floats:
    """[W, P] the law of the first cell of a sequence."""
    layout, tables, ages = refer(layout), refer(tables), refer(ages)
    (W, P), first = ages.pulls.shape, span_of(layout.ends, n)[0]
    choose_laws(layout, tables, ages, first, first + 1)
    open_sequence(layout, tables, ages, n, 0)
    cells = np.full((W, P), NEVER if ages.logs else 0.0)
    for w in range(W):
        for k in range(ages.live[first, w]):
            cells[w, k] = ages.cells[0, w, k]
    return cells
