"""The sweeps for short stays, over eight stretches of data side by side.

With a stretch in each lane of a vector, the recursion is plain scalar code on vectors: no step
waits for another's sum. Time goes in blocks of four steps, so that an old start is read once for
four ends. The backward sweep comes first and rounds up. The forward one takes its scales, so that
their products are probabilities, rounds down, and counts.
"""

import math
from typing import Any, NamedTuple

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.laws import ENDS, LASTS, Counts, Tables, count, law_of
from bayeshsmm.engine.layout import BY_ROW, Floats, Ints, Layout
from bayeshsmm.engine.logs import FLOOR, NEGLIGIBLE
from bayeshsmm.engine.simd import (
    LANES,
    add_to,
    gather,
    get,
    lane,
    larger,
    largest,
    load,
    put,
    splat,
    store,
    with_lane,
)

BLOCK, _BLOCKS_PER_PRUNING, _STEPS_PER_CHUNK = 4, 4, 32
#: The oldest age that a sweep can follow, and the room for ages.
REACH, AGES = 384, 401
#: The rows of `Rules.law` after the three parts: the pruning bounds.
AT_MOST, AT_LEAST, EDGE_AT_MOST = 3, 4, 5
#: The rows of `Batch.lanes`. A stretch that begins in mid-sequence has the opening -1, and is
#: met under way. One that ends there does not close. Lanes are ALIKE in these and in length.
FIRST, LENGTH, OPENING, CLOSES, ALIKE, _GROUP = range(6)
#: The rows of `Batch.totals`. SAFE is positive if no floor can have mattered to a Markov chain.
SIGN, LOGLIK, UPPER, LOWER, SAFE = range(5)
# The vectors in a window's row of `Batch.cells`. By the steps of a block: the masses that enter
# (and then enter the next), that leave (from the step before on), and that are due to leave.
_ENTRY, _ENDED, _PENDING = 0, BLOCK + 2, 2 * BLOCK + 2
# The block's emissions; the mass of the stay at the edge, and that rounded down; the largest mass;
# the probability that a stay is under way.
_THROUGH, _EDGE, _EDGE_BELOW, _HEAVIEST, _INSIDE = range(3 * BLOCK + 2, 3 * BLOCK + 7)
#: By age: each start's mass at the first step of the block in hand, and the gradient in the pmf.
MASS, ON_LAW, CELLS = _INSIDE + 1, _INSIDE + 1 + AGES, _INSIDE + 1 + 2 * AGES


class Rules(NamedTuple):
    """The chain on the linear scale."""

    law: Floats  #: [W, 6, 1 + AGES]; the first column is for any age below 0
    jump: Floats  #: see `linear_jumps`
    support: int
    reach: int  #: the oldest age in `law` that is filled in, less two blocks


class Batch(NamedTuple):
    """Eight stretches, which begin together. Every array of floats ends in an axis of lanes."""

    lanes: Ints
    totals: Floats
    weight: Floats  #: [step, S] the emissions over their largest; 1 past a stretch's end
    after_leave: Floats  #: [step, W], until the forward sweep leaves state probabilities here
    after_entry: Floats  #: [step, W]
    closing: Floats  #: [step, W] its part in which the stay outlasts the stretch, rounded down
    scale: Floats  #: [block + 1] what the backward sweep was multiplied by as it opened each
    reach: Ints  #: [block + 1, W] how many ages it followed there
    #: [W, 3] the ages in MASS, the first step of `closing`, and the oldest block that matters
    marks: Ints
    cells: Floats  #: [W, CELLS]
    on_jump: Floats  #: [W, A]
    columns: Ints  #: a chunk of the columns of the table of emissions


@inline
def cell(batch: Batch, w: int, k: int) -> Any:
    return load(batch.cells, (w * CELLS + k) * LANES)


@inline
def set_cell(batch: Batch, w: int, k: int, vector: Any) -> None:
    store(batch.cells, (w * CELLS + k) * LANES, vector)


@inline
def _law_row(w: int, row: int) -> int:
    return (w * 6 + row) * (1 + AGES) + 1


@inline
def _step_of(lanes: Ints, k: int, t: int) -> int:
    """The time step of lane `k`, which stops at the end of its stretch."""
    return get(lanes, FIRST * LANES + k) + min(t, get(lanes, LENGTH * LANES + k) - 1)


@inline
def _lengths(lanes: Ints) -> Any:
    lengths = splat(0.0)
    for k in range(LANES):
        lengths = with_lane(lengths, k, float(get(lanes, LENGTH * LANES + k)))
    return lengths


@loop
def weigh(log_emission: Floats, layout: Layout, batch: Batch, steps: int) -> None:
    (S, U), weight, lengths, taken = (
        log_emission.shape,
        batch.weight,
        _lengths(batch.lanes),
        splat(0.0),
    )
    for t0 in range(0, steps, _STEPS_PER_CHUNK):
        chunk, peaks = min(_STEPS_PER_CHUNK, steps - t0), splat(0.0)
        for k in range(LANES):
            first, last = _step_of(batch.lanes, k, t0), _step_of(batch.lanes, k, steps)
            for t in range(chunk):
                put(batch.columns, t * LANES + k, get(layout.row, min(first + t, last)))
        for i in range(S):
            for t in range(chunk):
                logs = gather(log_emission, batch.columns, t * LANES, i * U)
                store(
                    weight, ((t0 + t) * S + i) * LANES, simd.if_positive(logs, lengths - (t0 + t))
                )
        for row in range(t0 * S * LANES, (t0 + chunk) * S * LANES, S * LANES):
            peak = splat(-1e308)
            for at in range(row, row + S * LANES, LANES):
                peak = larger(load(weight, at), peak)
            for at in range(row, row + S * LANES, LANES):
                store(weight, at, simd.exp(load(weight, at) - peak))
            peaks = peaks + peak
        taken = taken + peaks
    store(batch.totals, LOGLIK * LANES, taken)
    # An end in mid-sequence cancels, so it may be anything. An arbitrary one makes the check of a
    # cut a test of forgetting, even where the data beyond are missing.
    for k in range(LANES):
        length = batch.lanes[LENGTH, k]
        for row in range(max(length - 2, 0) * S, 0 if batch.lanes[CLOSES, k] else length * S):
            arbitrary = 1 / (
                1 + (length * S - row) * (length * S - row) % 7 + (length * S - row) / S
            )
            put(weight, row * LANES + k, get(weight, row * LANES + k) * arbitrary)


@inline
def _from_the_end(rules: Rules, lanes: Ints, row: int, t: int) -> Any:
    """A row of `Rules.law` at each lane's number of steps after `t`."""
    values = splat(0.0)
    for k in range(LANES):
        age = min(max(get(lanes, LENGTH * LANES + k) - 1 - t, -1), rules.reach)
        if get(lanes, ALIKE * LANES):
            return splat(get(rules.law, row + age))
        values = with_lane(values, k, get(rules.law, row + age))
    return values


@inline
def _first_part(tables: Tables, lanes: Ints, k: int) -> int:
    return LASTS if tables.under_way or get(lanes, OPENING * LANES + k) < 0 else ENDS


@loop
def _first_law(tables: Tables, rules: Rules, lanes: Ints, w: int, age: int) -> Any:
    values = splat(0.0)
    for k in range(LANES):
        row = _law_row(w, _first_part(tables, lanes, k))
        if get(lanes, ALIKE * LANES):
            return splat(get(rules.law, row + min(age, rules.reach)))
        values = with_lane(values, k, get(rules.law, row + min(age, rules.reach)))
    return values


@inline
def _open(rules: Rules, batch: Batch, w: int, ages: int, scale: Any, floor: float) -> None:
    """Age a window's starts by a block, and find what they add to its four ends."""
    since, pmf = (cell(batch, w, _THROUGH) + floor) * scale, _law_row(w, ENDS)
    a, b, c, d, factor = splat(0.0), splat(0.0), splat(0.0), splat(0.0), since
    for young in range(2):  # the last block's own starts have had its emissions
        for age in range(min(ages, BLOCK) if young else ages, 0 if young else BLOCK, -1):
            x = cell(batch, w, MASS + age) * factor + floor
            set_cell(batch, w, MASS + age + BLOCK, x)
            a, b = a + x * get(rules.law, pmf + age), b + x * get(rules.law, pmf + age + 1)
            c, d = c + x * get(rules.law, pmf + age + 2), d + x * get(rules.law, pmf + age + 3)
        factor = scale
    due = a, b, c, d
    for i in range(BLOCK):
        set_cell(batch, w, _PENDING + i, due[i])
    set_cell(batch, w, _ENTRY, cell(batch, w, _ENTRY + BLOCK) * scale)
    set_cell(batch, w, _EDGE, cell(batch, w, _EDGE) * since + floor)


@inline
def _prune(rules: Rules, batch: Batch, w: int, ages: int, t: int) -> int:
    """Drop the ends, and the stay that has none, once a nearer end leads them for ever."""
    best, heaviest, at_least, at_most = (
        splat(0.0),
        splat(0.0),
        _law_row(w, AT_LEAST),
        _law_row(w, AT_MOST),
    )
    for age in range(1, ages + 1):
        x = cell(batch, w, MASS + BLOCK + age)
        best, heaviest = larger(x * get(rules.law, at_least + age), best), larger(x, heaviest)
    threshold = simd.if_positive(NEGLIGIBLE * best, best - 1e-280)
    set_cell(batch, w, _HEAVIEST, heaviest)
    if batch.marks[w, 1] < 0:
        bound = _from_the_end(rules, batch.lanes, _law_row(w, EDGE_AT_MOST), t)
        if largest(cell(batch, w, _EDGE) * bound - threshold) <= 0.0:
            batch.marks[w, 1] = t + 1
    while ages > 1:
        bound = cell(batch, w, MASS + BLOCK + ages) * get(rules.law, at_most + ages)
        if not largest(bound - threshold) < 0.0:
            break
        ages -= 1
    return ages


@inline
def _step(layout: Layout, rules: Rules, batch: Batch, i: int, t: int) -> None:
    """Take in the entries at step `i` of a block, which is at time `t`."""
    row = t * batch.weight.shape[1]
    for w in range(len(layout.state)):
        weight, pmf = load(batch.weight, (row + get(layout.state, w)) * LANES), _law_row(w, ENDS)
        entry, due = cell(batch, w, _ENTRY + i), cell(batch, w, _PENDING + i)
        set_cell(batch, w, _ENDED + i, (due + entry * get(rules.law, pmf)) * weight)
        for ahead in range(1, BLOCK - i if rules.support > 1 else 0):
            due = cell(batch, w, _PENDING + i + ahead) + entry * get(rules.law, pmf + ahead)
            set_cell(batch, w, _PENDING + i + ahead, due * weight)


@inline
def _four(array: Floats, at: int, step: int) -> tuple[Any, Any, Any, Any]:
    return (
        load(array, at),
        load(array, at + step),
        load(array, at + 2 * step),
        load(array, at + 3 * step),
    )


@inline
def _weights(batch: Batch, state: int, t: int, step: int) -> tuple[Any, Any, Any, Any]:
    """The emissions of a block, from time `t` on."""
    S = batch.weight.shape[1]
    return _four(batch.weight, (t * S + state) * LANES, step * S * LANES)


@inline
def _close(batch: Batch, w: int, weights: tuple[Any, Any, Any, Any], floor: float) -> Any:
    """Carry a block's starts to its end. Returns the largest."""
    through, heaviest = splat(1.0), splat(0.0)
    for age in range(1, BLOCK + 1):
        through = through * weights[BLOCK - age]
        x = cell(batch, w, _ENTRY + BLOCK - age) * through + floor
        set_cell(batch, w, MASS + age, x)
        heaviest = larger(x, heaviest)
    set_cell(batch, w, _THROUGH, through)
    return heaviest


@inline
def _set_groups(layout: Layout, lanes: Ints, t: int, size: int) -> None:
    for k in range(LANES):
        put(lanes, _GROUP * LANES + k, get(layout.group, _step_of(lanes, k, t)) * size)


@inline
def _jump(
    layout: Layout, tables: Tables, rules: Rules, batch: Batch, i: int, t: int, backward: bool
) -> None:
    """From the masses that leave at step `i` of a block to the entries, by the jump into `t`."""
    (G, W, A), floor = tables.log_jump.shape, splat(FLOOR if backward else 0.0)
    if G == 1 and A == W:
        for to in range(0, W, 2):  # two at a time, so that each mass is read half as often
            row, other = (not backward) * rules.jump.shape[1] + to * W, min(to + 1, W - 1)
            one, two = floor, floor
            for w in range(W):
                ended = cell(batch, w, _ENDED + i)
                one = one + ended * get(rules.jump, row + w)
                two = two + ended * get(rules.jump, row + (other - to) * W + w)
            set_cell(batch, to, _ENTRY + i + 1, one)
            set_cell(batch, other, _ENTRY + i + 1, two)
        return
    if G > 1:
        _set_groups(layout, batch.lanes, t, W * A)
    for w in range(W):
        set_cell(batch, w, _ENTRY + i + 1, floor)
    for w in range(W):
        for a in range(A):
            after, jump = get(tables.successor, w) + a, splat(get(rules.jump, w * A + a))
            if G > 1:
                jump = gather(rules.jump, batch.lanes, _GROUP * LANES, w * A + a)
            source, to = (after, w) if backward else (w, after)
            moved = cell(batch, source, _ENDED + i) * jump
            set_cell(batch, to, _ENTRY + i + 1, cell(batch, to, _ENTRY + i + 1) + moved)


@inline
def opening_of(tables: Tables, lanes: Ints, w: int) -> Any:
    logs = splat(0.0)
    for k in range(LANES):
        if lanes[OPENING, k] >= 0:
            logs = with_lane(logs, k, tables.log_opening[lanes[OPENING, k], w])
    return simd.exp(logs)


@loop
def backward(layout: Layout, tables: Tables, rules: Rules, batch: Batch, steps: int) -> bool:
    """Leaves the messages, and the likelihood in `totals`. False if stays reach too far.

    A block before the first step is opened, so MASS ends as that of the first stay's ends.
    """
    marks, W, lengths = batch.marks, len(layout.state), _lengths(batch.lanes)
    doublings, scale, lacking = splat(0.0), splat(1.0), splat(-1.0)
    for w in range(W):
        marks[w, 0], marks[w, 1] = -BLOCK, -1
        for k in range(MASS):
            set_cell(batch, w, k, splat(1.0 * (_THROUGH <= k <= _EDGE_BELOW)))
    for block in range(steps // BLOCK, -1, -1):
        last, heaviest = block * BLOCK - 1, splat(FLOOR)
        store(batch.scale, block * LANES, scale)
        for w in range(W):
            ages, open_edge = (
                min(get(marks, 3 * w) + BLOCK, rules.support),
                get(marks, 3 * w + 1) < 0,
            )
            if ages > rules.reach:
                return False
            if open_edge:
                below = cell(batch, w, _EDGE_BELOW) * cell(batch, w, _THROUGH)
                set_cell(batch, w, _EDGE_BELOW, below * scale)
            _open(rules, batch, w, ages, scale, FLOOR)
            set_cell(batch, w, _HEAVIEST, cell(batch, w, _HEAVIEST) * scale)
            put(batch.reach, block * W + w, ages)
            if block % _BLOCKS_PER_PRUNING == 1 and (ages > BLOCK or open_edge):
                ages = _prune(rules, batch, w, ages, last)
            put(marks, 3 * w, ages)
            for i in range(BLOCK if block and get(marks, 3 * w + 1) < 0 else 0):
                lasts = _from_the_end(rules, batch.lanes, _law_row(w, LASTS), last - i)
                due = cell(batch, w, _PENDING + i) + lasts * cell(batch, w, _EDGE)
                set_cell(batch, w, _PENDING + i, due)
                store(
                    batch.closing, ((last - i) * W + w) * LANES, lasts * cell(batch, w, _EDGE_BELOW)
                )
        if block == 0:
            break
        for i in range(BLOCK):
            _step(layout, rules, batch, i, last - i)
            _jump(layout, tables, rules, batch, i, last - i, True)
        for w in range(W):
            weights, through = _weights(batch, get(layout.state, w), last, -1), splat(1.0)
            young, at = _close(batch, w, weights, FLOOR), (last * W + w) * LANES
            for i in range(BLOCK):
                store(batch.after_leave, at - i * W * LANES, cell(batch, w, _ENTRY + i))
                store(batch.after_entry, at - i * W * LANES, cell(batch, w, _ENDED + i))
            for i in range(BLOCK if rules.support == 1 else 0):
                small = 1.0 - cell(batch, w, _ENTRY + i + 1) * (NEGLIGIBLE / FLOOR)
                lacking = larger(simd.if_positive(small, lengths - (last - i)), lacking)
            old = cell(batch, w, _HEAVIEST) if rules.support > BLOCK else splat(0.0)
            old = larger(old * cell(batch, w, _THROUGH), young)
            set_cell(batch, w, _HEAVIEST, old)
            for i in range(BLOCK if get(marks, 3 * w + 1) < 0 else 0):
                through, lasts = through * weights[i], at - i * W * LANES
                store(batch.closing, lasts, load(batch.closing, lasts) * through)
                old = larger(cell(batch, w, _EDGE) * cell(batch, w, _THROUGH), old)
            heaviest = larger(old, heaviest)
        doublings = doublings + simd.binade(heaviest)
        scale = simd.doubled(0.0 - simd.binade(heaviest))
    upper = splat(0.0)
    for w in range(W):
        following = _whole_stay(tables, rules, batch, w, _EDGE)
        for age in range(batch.reach[0, w]):
            x = cell(batch, w, MASS + BLOCK + 1 + age)
            following = following + x * _first_law(tables, rules, batch.lanes, w, age)
        set_cell(batch, w, _INSIDE, following * opening_of(tables, batch.lanes, w))
        upper = upper + cell(batch, w, _INSIDE) + FLOOR
    safe = rules.support == 1 and largest(larger(lacking, 1e-100 - upper)) <= 0.0
    store(batch.totals, SAFE * LANES, splat(1.0 * safe))
    store(batch.totals, UPPER * LANES, upper)
    add_to(batch.totals, LOGLIK * LANES, doublings * math.log(2) + simd.log(upper))
    return True


@inline
def _whole_stay(tables: Tables, rules: Rules, batch: Batch, w: int, mass: int) -> Any:
    """After the backward sweep, the term of a stay that fills its stretch."""
    lasts = splat(0.0)
    for k in range(LANES if batch.marks[w, 1] < 0 else 0):
        row = _law_row(w, _first_part(tables, batch.lanes, k) + 1)
        age = min(batch.lanes[LENGTH, k] - 1, rules.reach)
        lasts = with_lane(lasts, k, get(rules.law, row + age))
    return simd.if_positive(lasts * cell(batch, w, mass), lasts)


@inline
def _count_edge(
    tables: Tables, rules: Rules, batch: Batch, counts: Counts, w: int, kind: tuple, stays: Any
) -> None:
    """Count stays that end at step t, or begin there, or both: a stretch's first and last ones.

    Those in mid-sequence are left out, as a stretch's and an overlap's cancel.
    """
    (t, first, last), lanes, law = kind, batch.lanes, law_of(tables.laws, 0, w)
    alike = get(lanes, ALIKE * LANES) and max(t, get(lanes, LENGTH * LANES)) < rules.reach
    if alike and last:
        add_to(batch.totals, LOWER * LANES, stays)
    for k in range(1 if alike else LANES):
        length, number = (
            get(lanes, LENGTH * LANES + k),
            simd.total(stays) if alike else lane(stays, k),
        )
        age = length - 1 - t if last else t
        if t >= length or age >= rules.reach:
            continue
        if last and not alike:
            put(batch.totals, LOWER * LANES + k, get(batch.totals, LOWER * LANES + k) + number)
        if get(lanes, OPENING * LANES + k) >= 0 if first else get(lanes, CLOSES * LANES + k) > 0:
            part = _first_part(tables, lanes, k) + last if first else LASTS
            count(tables.laws, counts, law, part, age, number)


@inline
def _count_old(batch: Batch, w: int, ages: int, weights: tuple, after: tuple) -> None:
    """Count the stays that began before a block and end in it."""
    two, zero = weights[0] * weights[1], splat(0.0)
    g0, g1, g2 = weights[0] * after[0], two * after[1], two * weights[2] * after[2]
    g3, x1, x2, x3 = two * weights[2] * weights[3] * after[3], zero, zero, zero
    for age in range(ages + 1, ages + BLOCK):
        set_cell(batch, w, MASS + BLOCK + age, zero)
    for age in range(1, ages + BLOCK):
        found = cell(batch, w, ON_LAW + age) + x3 * g3 + x2 * g2 + x1 * g1
        x1, x2, x3 = cell(batch, w, MASS + BLOCK + age), x1, x2
        set_cell(batch, w, ON_LAW + age, found + x1 * g0)


@inline
def _count_young(batch: Batch, w: int, weights: tuple, after: tuple) -> None:
    """And those that lie within it."""
    x0, x1 = cell(batch, w, _ENTRY) * weights[0], cell(batch, w, _ENTRY + 1) * weights[1]
    x2, x3 = cell(batch, w, _ENTRY + 2) * weights[2], cell(batch, w, _ENTRY + 3) * weights[3]
    ones = x0 * after[0] + x1 * after[1] + x2 * after[2] + x3 * after[3]
    x0, x1, x2 = x0 * weights[1], x1 * weights[2], x2 * weights[3]
    twos, x0, x1 = x0 * after[1] + x1 * after[2] + x2 * after[3], x0 * weights[2], x1 * weights[3]
    found = ones, twos, x0 * after[2] + x1 * after[3], x0 * weights[3] * after[3]
    for age in range(BLOCK):
        set_cell(batch, w, ON_LAW + age, cell(batch, w, ON_LAW + age) + found[age])


@inline
def _count_jumps(
    layout: Layout, tables: Tables, rules: Rules, batch: Batch, t0: int, out: Floats
) -> None:
    G, W, A = tables.log_jump.shape
    for w in range(W if G == 1 else 0):
        left = _four(batch.cells, (w * CELLS + _ENDED - 1) * LANES, LANES)
        for a in range(A):
            after = _four(
                batch.after_entry, (t0 * W + get(tables.successor, w) + a) * LANES, W * LANES
            )
            found = (
                load(batch.on_jump, (w * A + a) * LANES) + left[0] * after[0] + left[1] * after[1]
            )
            store(
                batch.on_jump, (w * A + a) * LANES, found + left[2] * after[2] + left[3] * after[3]
            )
    for i in range(BLOCK if G > 1 else 0):
        _set_groups(layout, batch.lanes, t0 + i, W * A)
        for w in range(W):
            for a in range(A):
                found = load(
                    batch.after_entry, ((t0 + i) * W + get(tables.successor, w) + a) * LANES
                )
                found = found * cell(batch, w, _ENDED - 1 + i)
                for k in range(LANES):
                    at = get(batch.lanes, _GROUP * LANES + k) + w * A + a
                    put(out, at, get(out, at) + lane(found, k) * get(rules.jump, at))


@loop
def forward(
    layout: Layout,
    tables: Tables,
    rules: Rules,
    batch: Batch,
    steps: int,
    counts: Counts,
    jumps: bool,
) -> None:
    """Count each stretch with its sign, and leave in `totals` the probability that it found."""
    marks, W = batch.marks, len(layout.state)
    share = load(batch.totals, SIGN * LANES) / load(batch.totals, UPPER * LANES)
    store(batch.totals, LOWER * LANES, splat(0.0))
    for w in range(W):
        opening, first_stays = (
            share * opening_of(tables, batch.lanes, w),
            share * cell(batch, w, _INSIDE),
        )
        whole = opening * _whole_stay(tables, rules, batch, w, _EDGE_BELOW)
        _count_edge(tables, rules, batch, counts, w, (0, True, True), whole)
        for k in range(LANES):
            if batch.lanes[OPENING, k] >= 0:
                counts.opening[batch.lanes[OPENING, k], w] += lane(first_stays, k)
        for k in range(MASS):
            set_cell(batch, w, k, opening if k == _EDGE else splat(1.0 * (k == _THROUGH)))
        set_cell(batch, w, _INSIDE, first_stays)
        marks[w, 2] = 0
    for block in range(steps // BLOCK):
        t0, scale = block * BLOCK, load(batch.scale, block * LANES)
        for w in range(W):
            oldest, at = get(marks, 3 * w + 2), (t0 * W + w) * LANES
            while (oldest + 1) * BLOCK - 1 + get(batch.reach, (oldest + 1) * W + w) < t0:
                oldest += 1
            ages, first_stay = min(t0 - oldest * BLOCK, rules.support - 1), get(batch.reach, w) - t0
            put(marks, 3 * w + 2, oldest)
            _open(rules, batch, w, ages, scale, 0.0)
            set_cell(batch, w, _ENDED - 1, cell(batch, w, _ENDED + BLOCK - 1) * scale)
            if ages:
                weights = _weights(batch, get(layout.state, w), t0, 1)
                _count_old(batch, w, ages, weights, _four(batch.after_leave, at, W * LANES))
            through = splat(1.0)
            for i in range(min(BLOCK, first_stay)):
                ends = cell(batch, w, _EDGE) * _first_law(tables, rules, batch.lanes, w, t0 + i)
                set_cell(batch, w, _PENDING + i, cell(batch, w, _PENDING + i) + ends)
                through = through * _weights(batch, get(layout.state, w), t0 + i, 0)[0]
                ends = ends * through * load(batch.after_leave, at + i * W * LANES)
                _count_edge(tables, rules, batch, counts, w, (t0 + i, True, False), ends)
        for i in range(BLOCK):
            _step(layout, rules, batch, i, t0 + i)
            _jump(layout, tables, rules, batch, i, t0 + i + 1, False)
        for w in range(W):
            at, inside = (t0 * W + w) * LANES, cell(batch, w, _INSIDE)
            weights, after = (
                _weights(batch, get(layout.state, w), t0, 1),
                _four(batch.after_leave, at, W * LANES),
            )
            _close(batch, w, weights, 0.0)
            _count_young(batch, w, weights, after)
            for i in range(BLOCK):
                held = inside + cell(batch, w, _ENTRY + i) * load(
                    batch.after_entry, at + i * W * LANES
                )
                inside = (
                    held - cell(batch, w, _ENDED + i) * after[i]
                    if rules.support > 1
                    else splat(0.0)
                )
                store(batch.after_leave, at + i * W * LANES, simd.if_positive(held, weights[i]))
            set_cell(batch, w, _INSIDE, inside)
            for i in range(BLOCK if t0 >= get(marks, 3 * w + 1) else 0):
                closed = cell(batch, w, _ENTRY + i) * load(batch.closing, at + i * W * LANES)
                _count_edge(tables, rules, batch, counts, w, (t0 + i, False, True), closed)
        if jumps:
            _count_jumps(layout, tables, rules, batch, t0, counts.jump)


@loop
def add_states(layout: Layout, batch: Batch, steps: int, mode: int, occupancy: Floats) -> None:
    W = len(layout.state)
    for t0 in range(0, steps, _STEPS_PER_CHUNK):
        for w in range(W):
            row = get(layout.state, w) * occupancy.shape[1]
            for k in range(LANES):
                first, own = batch.lanes[FIRST, k] + t0, (t0 * W + w) * LANES + k
                for t in range(min(_STEPS_PER_CHUNK, batch.lanes[LENGTH, k] - t0)):
                    at = row + (get(layout.row, first + t) if mode == BY_ROW else first + t)
                    held = get(batch.after_leave, own + t * W * LANES)
                    put(occupancy, at, get(occupancy, at) + held)
