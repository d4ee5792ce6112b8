"""The tables that every pass reads, and how a law of stays is looked up and counted in them."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.layout import Floats, Ints, among
from bayeshsmm.engine.logs import NEVER, log_add, share
from bayeshsmm.engine.simd import (
    LANES,
    add_to,
    get,
    lane,
    larger,
    load,
    put,
    splat,
    store,
    total,
    with_lane,
)

#: The parts of a law, by age: the stay ends at it, lasts to it, and the steps that remain from it
#: on. Each sums the one before. A first stay that is under way ends by LASTS and lasts by REMAINS.
ENDS, LASTS, REMAINS = 0, 1, 2
#: The column of age 0. Column 0 holds the tail's log ratio, and those between hold -inf.
AGE = 32
#: The nodes of a blend in one piece of one axis, on [-1, 1].
NODES = -np.cos(np.pi * (np.arange(LANES) + 0.5) / LANES)
_BASIS = np.linalg.inv(np.vander(NODES))


class Laws(NamedTuple):
    #: [W * R, 3, L] logs by window and then by group or node. If a state is absorbing, a last row
    #: holds a stay that never ends.
    log: Floats
    position: Floats  #: that of the `Chain`
    endless: Ints  #: [1 or G, W] whether the window's state is absorbing
    tail: Floats  #: [W, 2] the log probabilities that a stay in the tail ends, and that it goes on
    ages: int  #: D; the tail is geometric from this age on
    support: int  #: D if there is no tail; 1 in a Markov chain
    per_window: int  #: R
    pieces: int  #: along each axis of a blend


class Tables(NamedTuple):
    """A chain on windows. Under laws by transition, a jump also chooses the state after next."""

    laws: Laws
    log_jump: Floats  #: [1 or G, W, A]: window w leads to those from `successor[w]` on
    successor: Ints
    log_opening: Floats  #: [F, W] the factor of a first stay's law
    under_way: bool  #: whether a first stay is met part of the way through


class Counts(NamedTuple):
    """Expected uses of each entry of `Tables`, which are the gradients in their logs."""

    law: Floats
    position: Floats
    jump: Floats
    opening: Floats
    spare: Floats  #: room for one vector


class Law(NamedTuple):
    """That of one window and group: a row, or a weighted sum of the logs in 8 or 64 rows."""

    at: int  #: the flat position of age 0 in its first row
    rows: int
    inner: Any  #: the weights along the first axis
    outer: Any
    place: int  #: its flat position in `Laws.position`
    endless: bool


@loop
def _weights(laws: Laws, place: int) -> tuple[int, Any, Any]:
    """The piece in which a position lies, its nodes' weights, and their derivatives."""
    piece = min(int(get(laws.position, place)), laws.pieces - 1)
    x, weights, slopes = 2 * (get(laws.position, place) - piece) - 1, splat(0.0), splat(0.0)
    for power in range(LANES):
        slopes = slopes * x + weights
        weights = weights * x + load(_BASIS, power * LANES)
    return piece, weights, 2.0 * slopes


@inline
def law_of(laws: Laws, g: int, w: int) -> Law:
    """The law of a stay that begins in a window at a step of group `g`."""
    (rows, _, width), (groups, W), axes = laws.log.shape, laws.endless.shape, laws.position.shape[2]
    row, nodes, inner, outer = among(laws.per_window, g), 1, splat(1.0), splat(1.0)
    place, endless = (g * W + w) * axes, get(laws.endless, among(groups, g) * W + w) > 0
    if axes and not endless:
        row, nodes = 0, LANES if axes == 1 else LANES * LANES
        for axis in range(axes - 1, -1, -1):
            outer = inner
            piece, inner, _ = _weights(laws, place + axis)
            row = row * laws.pieces + piece * nodes
    row = rows - 1 if endless else w * laws.per_window + row
    return Law(row * 3 * width + AGE, nodes, inner, outer, place, endless)


@inline
def first_part(tables: Tables, law: Law) -> int:
    """The part by which a first stay ends. One that never does has no age."""
    return LASTS if tables.under_way and not law.endless else ENDS


@inline
def tail_rates(laws: Laws, law: Law, w: int) -> tuple[float, float]:
    return (NEVER, 0.0) if law.endless else (get(laws.tail, 2 * w), get(laws.tail, 2 * w + 1))


@inline
def _read(log: Floats, at: int, rows: int, inner: Any, outer: Any) -> Any:
    if rows == 1:
        return load(log, at)
    whole, stride = splat(0.0), 3 * log.shape[2]
    for block in range(rows // LANES):
        even, odd, first = splat(0.0), splat(0.0), at + block * LANES * stride
        for node in range(0, LANES, 2):
            even = even + lane(inner, node) * load(log, first + node * stride)
            odd = odd + lane(inner, node + 1) * load(log, first + (node + 1) * stride)
        whole = even + odd if rows == LANES else whole + lane(outer, block) * (even + odd)
    return larger(whole, NEVER)


@inline
def logs_from(laws: Laws, law: Law, part: int, age: int) -> Any:
    """A part of a law at eight ages, from -31 on and however far into the tail."""
    at, beyond = law.at + part * laws.log.shape[2], age - laws.ages
    logs = _read(laws.log, at + min(age, laws.ages), law.rows, law.inner, law.outer)
    if beyond > 0:
        return logs + beyond * lane(_read(laws.log, at - AGE, law.rows, law.inner, law.outer), 0)
    return logs


@loop
def logs_anywhere(laws: Laws, law: Law, part: int, age: int) -> Any:
    """`logs_from`, for callers that need not be quick."""
    return logs_from(laws, law, part, age)


@inline
def log_at(laws: Laws, law: Law, part: int, age: int) -> float:
    if law.rows == 1 and age <= laws.ages:
        return get(laws.log, law.at + part * laws.log.shape[2] + age)
    return lane(logs_anywhere(laws, law, part, age), 0)


@loop
def share_of_tail(laws: Laws, row: int, part: int, age: int) -> float:
    """How much of a row's LASTS or REMAINS, at an age up to D, is owed to its tail."""
    owed = laws.log[row, LASTS, AGE + laws.ages]
    if part == REMAINS:
        owed = log_add(owed + math.log(laws.ages - age), laws.log[row, REMAINS, AGE + laws.ages])
    return share(owed, laws.log[row, part, AGE + age])


@inline
def count_from(
    laws: Laws, counts: Counts, law: Law, part: int, age: int, numbers: Floats, size: int
) -> None:
    """Count stays at `size` ages, in whole vectors that begin no later than D."""
    at, stride, pulls = law.at + part * laws.log.shape[2] + age, 3 * laws.log.shape[2], splat(0.0)
    for k in range(0, size if law.rows == 1 else 0, LANES):
        add_to(counts.law, at + k, load(numbers, k))
    for block in range(law.rows // LANES):
        for node in range(LANES):
            row, weight = (
                at + (block * LANES + node) * stride,
                lane(law.inner, node) * lane(law.outer, block),
            )
            pull = splat(0.0)
            for k in range(0, size, LANES):
                add_to(counts.law, row + k, weight * load(numbers, k))
                pull = pull + load(numbers, k) * larger(load(laws.log, row + k), -1e300)
            pulls = with_lane(pulls, node, total(pull))
        for axis in range(laws.position.shape[2]):
            slopes = _weights(laws, law.place + axis)[2]
            inner, outer = (law.inner, slopes) if axis else (slopes, law.outer)
            moved = total(pulls * inner) * lane(outer, block)
            put(counts.position, law.place + axis, get(counts.position, law.place + axis) + moved)


@loop
def _count_anywhere(laws: Laws, counts: Counts, law: Law, part: int, age: int, n: float) -> None:
    for column, times in ((min(age, laws.ages), 1), (-AGE, age - laws.ages)):
        if times > 0:
            store(counts.spare, 0, with_lane(splat(0.0), 0, n * times))
            count_from(laws, counts, law, part, column, counts.spare, LANES)


@inline
def count(laws: Laws, counts: Counts, law: Law, part: int, age: int, number: float) -> None:
    if law.rows == 1 and age <= laws.ages:
        at = law.at + part * laws.log.shape[2] + age
        put(counts.law, at, get(counts.law, at) + number)
    else:
        _count_anywhere(laws, counts, law, part, age, number)
