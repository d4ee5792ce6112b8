"""From counts on the `Tables` back to the gradient in the `Chain`: `build_tables` in reverse."""

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import kernel, loop, routine
from bayeshsmm.engine.laws import (
    AGE,
    ENDS,
    LASTS,
    REMAINS,
    Counts,
    Laws,
    Tables,
    count,
    law_of,
    log_at,
    share_of_tail,
)
from bayeshsmm.engine.layout import STATIONARY, Chain, Floats, Layout, among
from bayeshsmm.engine.logs import cleaned, log_add, share
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.results import Score
from bayeshsmm.engine.simd import LANES, get, lane, load, put, splat, total
from bayeshsmm.engine.stationary import pull_stationary
from bayeshsmm.engine.tables import chosen_by, jump_by, stay_totals


@loop
def _sum(counts: Floats, first: int, size: int) -> float:
    sums = splat(0.0)
    for k in range(0, size, LANES):
        sums = sums + simd.load_up_to(counts, first + k, size - k, 0.0)
    return total(sums)


@loop
def _share_out(log: Floats, counts: Floats, spare: Floats, at: int, D: int) -> None:
    """Share each count on the part at `at` among the terms of the part before, which it sums."""
    terms, still_open = at - log.shape[2], 0.0
    for k in range(0, D, LANES):
        if abs(still_open) < 1e-200 and total(load(counts, at + k) * load(counts, at + k)) == 0.0:
            continue
        here = simd.exp(load(log, terms + k) - load(log, at + k))
        simd.store(spare, 0, simd.exp(load(log, at + k + 1) - load(log, at + k)))
        numbers, opened = load(counts, at + k), splat(0.0)
        for i in range(LANES):
            if k + i < D:
                opened = simd.with_lane(opened, i, still_open + lane(numbers, i))
                still_open = (still_open + lane(numbers, i)) * get(spare, i)
        simd.add_to(counts, terms + k, opened * here)
    put(counts, at + D, get(counts, at + D) + still_open)


@routine
def _pull_openings(
    chain: Chain, layout: Layout, tables: Tables, counts: Counts, gradient: Chain
) -> None:
    (G, S, _), laws, state = chain.log_transition.shape, tables.laws, layout.state
    stationary, starts, on_visits = layout.start == STATIONARY, np.empty(S), np.empty(S)
    for f in range(len(layout.opening_group)):
        g = layout.opening_group[f]
        own = among(len(chain.log_initial), g)
        for i in range(S):
            starts[i] = on_visits[i] = 0.0
        for w in range(len(state)):
            starts[0 if stationary else state[w]] += counts.opening[f, w]
        for w in range(len(state)):
            law, i, pull = law_of(laws, g, w), state[w], counts.opening[f, w]
            if not stationary:
                gradient.log_initial[own, i] += pull
            if tables.under_way and not law.endless:
                # The division by a mean time acts as a negative count on the whole law.
                time = tables.log_opening[f, w] + log_at(laws, law, REMAINS, 0)
                part = share(time, 0.0 if stationary else chain.log_initial[own, i])
                part *= starts[0 if stationary else i]
                count(laws, counts, law, REMAINS, 0, -part)
                pull -= part
            at = chosen_by(chain, layout, laws, g, w)[0]
            if at >= 0:
                put(gradient.log_transition, at, get(gradient.log_transition, at) + pull)
            on_visits[i] += pull
        if stationary:
            g = among(G, g)
            pull_stationary(chain.log_transition[g], on_visits, gradient.log_transition[g])


@loop
def _pull_law(
    log_stay: Floats, tail_weights: Floats, log: Floats, used: Counts, r: int, w: int, out: Floats
) -> None:
    (R, W, size), M, width = log_stay.shape, tail_weights.shape[2], log.shape[2]
    counts = used.law
    D, row, at = size - M, (r * W + w) * size, (w * R + r) * 3 * width + AGE
    reached = on_ending = on_going_on = 0.0
    for part in range(REMAINS, -1, -1):
        if part != ENDS:
            _share_out(log, counts, used.spare, at + part * width, D)
        on_going_on += get(counts, at + part * width - AGE)
        for k in range(LANES):
            number = get(counts, at + part * width + D + k)
            reached, on_going_on = reached + number, on_going_on + k * number
            on_ending += (LASTS - part) * number
    stays = reached + _sum(counts, at, D)
    for k in range(0, D, LANES):
        pull = load(counts, at + k) - stays * simd.exp(load(log, at + k))
        simd.store(counts, at + k, pull)
    for k in range(D):
        put(out, row + k, get(counts, at + k))
    whole, mass, overshoot = stay_totals(log_stay, tail_weights, r, w)
    steps, on_steps = log_add(mass, overshoot), on_ending + on_going_on
    on_mass = reached + on_ending - stays * share(mass, whole) - on_steps * share(mass, steps)
    on_overshoot = on_going_on - on_steps * share(overshoot, steps)
    for m in range(M):
        node = cleaned(get(log_stay, row + D + m))
        in_mass = share(node + get(tail_weights, w * M + m), mass)
        in_overshoot = share(node + get(tail_weights, (W + w) * M + m), overshoot)
        put(out, row + D + m, on_mass * in_mass + on_overshoot * in_overshoot)


@loop
def _may_end_in_tail(laws: Laws, counts: Floats, row: int, part: int) -> float:
    """Of the stays that an edge of the data cuts short, the expected number that go past D."""
    at, expected = (3 * row + part) * laws.log.shape[2] + AGE, 0.0
    for age in range(laws.ages):
        if get(counts, at + age) != 0.0:
            expected += abs(get(counts, at + age)) * share_of_tail(laws, row, part, age)
    return expected


@kernel
def pull_back(
    chain: Chain, tail_weights: Floats, layout: Layout, tables: Tables, counts: Counts, wanted: bool
) -> Score:
    """The score, given the counts, which it consumes. Its gradient is unset unless `wanted`."""
    chain, layout, tables, counts = refer(chain), refer(layout), refer(tables), refer(counts)
    laws, (R, W, _), (G, _, A) = tables.laws, chain.log_stay.shape, tables.log_jump.shape
    on_transition, stays, in_tail = np.zeros(chain.log_transition.shape), np.zeros((R, W)), 0.0
    on_stay, on_initial = np.empty(chain.log_stay.shape), np.zeros(chain.log_initial.shape)
    gradient = Chain(
        on_stay, on_transition, on_initial, counts.position, np.zeros(chain.shift.shape)
    )
    for part in range(3 * R * W):
        at, row = part * laws.log.shape[2] + AGE, part // 3
        stays[row % R, row // R] += _sum(counts.law, at, laws.ages + LANES)
        in_tail += total(load(counts.law, at + laws.ages))
        if part % 3 != ENDS and tail_weights.shape[2] == 1:
            in_tail += _may_end_in_tail(laws, counts.law, row, part % 3)
    if not wanted:
        return Score(gradient, stays, in_tail)
    for g in range(G):
        for w in range(W):
            for a in range(A):
                at = jump_by(chain, layout, laws, g, w, get(tables.successor, w) + a)[0]
                if at >= 0:
                    used = get(counts.jump, (g * W + w) * A + a)
                    put(on_transition, at, get(on_transition, at) + used)
    _pull_openings(chain, layout, tables, counts, gradient)
    for r in range(R):
        for w in range(W):
            _pull_law(chain.log_stay, tail_weights, laws.log, counts, r, w, on_stay)
    return Score(gradient, stays, in_tail)
