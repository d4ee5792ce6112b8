"""The pass in panels: one sequence at a time, at a cost that does not depend on its stays.

A scaled pass can be finite and wrong. So one sweep rounds tiny masses up and another rounds them
down; unless they agree, the sequence is handed on.
"""

import math

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import (
    ENDS,
    LASTS,
    Counts,
    Tables,
    count,
    first_part,
    law_of,
    log_at,
    logs_anywhere,
)
from bayeshsmm.engine.layout import NO_STATES, Floats, Layout, group_at, span_of
from bayeshsmm.engine.leaves import Panels, levels_for, new_panels, weigh
from bayeshsmm.engine.logs import FLOOR, agree, exponent_of, two_to
from bayeshsmm.engine.multipole import Sweep, summed
from bayeshsmm.engine.panel_sweep import edge_of, run
from bayeshsmm.engine.results import BY_START, IN_PANELS, Filtered, Sums
from bayeshsmm.engine.simd import LANES, get, lane, load, put, splat, store, total
from bayeshsmm.engine.tiles import (
    LEAF,
    NOTHING,
    VANISHING,
    Geometry,
    count_tiles,
    exponent_below,
    survey,
)


@loop
def _take_up(layout: Layout, tables: Tables, work: Panels, counts: Counts, n: int) -> bool:
    """Make ready for a sequence's laws. False if they change within it."""
    laws, (begin, T), W, tiles = tables.laws, span_of(layout.ends, n), len(layout.state), work.tiles
    g = group_at(layout.group, begin) if laws.per_window > 1 or laws.log.shape[0] > W else 0
    for t in range(begin, begin + T if laws.per_window > 1 or laws.log.shape[0] > W else 0):
        other = group_at(layout.group, t)
        for w in range(W if other != g else 0):
            if laws.per_window > 1 or law_of(laws, other, w).at != law_of(laws, g, w).at:
                return False
    if g != tiles.state[1] or 1 << levels_for(T) > tiles.state[2]:
        count_tiles(tiles, laws, counts)
        survey(tiles, laws, layout.listed, g, 1 << levels_for(T))
        for c in range(len(work.steps.near)):
            for age in range(0, LEAF, LANES):
                logs = logs_anywhere(laws, law_of(laws, g, c % W), c // W, age)
                store(work.steps.near, (2 * c + 1) * LEAF + age, simd.exp(logs))
    return True


@inline
def _added(whole: tuple[int, float], exponent: int, value: float) -> tuple[int, float]:
    """A sum as an exponent and a number from 1 to 2."""
    if not value > 0.0:
        return whole
    excess = exponent_of(value)
    top, (kept, added) = summed(whole[0], exponent + excess)
    value = kept * whole[1] + added * (value * two_to(-excess))
    return top + exponent_of(value), value * two_to(-exponent_of(value))


@loop
def _meet_edge(
    layout: Layout, tables: Tables, work: Panels, n: int, sweep: Sweep, counts: Counts
) -> tuple[int, float]:
    """The likelihood by a finished sweep, from the stays that touch the far end of the sequence.

    A sweep that is counting also counts them.
    """
    masses, leaves, steps, laws = work.masses, work.leaves, work.steps, tables.laws
    W, T, last = len(layout.state), span_of(layout.ends, n)[1], sweep.mirror == 0
    whole, flip, floor = (NOTHING, 0.0), LEAF - 1 if last else 0, 0.0 if last else FLOOR
    for w in range(W):
        law, opening = law_of(laws, work.tiles.state[1], w), get(layout.opening, n) * W + w
        # First the stay that touches both ends.
        part, at = first_part(tables, law), sweep.leaves * leaves.emitted.shape[1] + layout.state[w]
        log = get(tables.log_opening, opening) + log_at(laws, law, part + 1, T - 1)
        exponent = exponent_below(log)
        value = math.exp(log - exponent * math.log(2)) * get(leaves.emitted, at)
        exponent += get(leaves.emitted_exponent, at)
        whole, first_stays = _added(whole, exponent, value), 0.0
        if sweep.counting and value > 0.0 and not last:
            first_stays = value * two_to(exponent - sweep.exponent) * sweep.inverse
            count(laws, counts, law, part + 1, T - 1, first_stays)
        for index in range(sweep.leaves):
            leaf = sweep.leaves - 1 - index if last else index
            mass = masses.exponent[w, masses.exponent.shape[1] // 2 + leaf]
            if mass == NOTHING:
                continue
            least = max(whole[0], sweep.exponent) - mass
            exponent, age = edge_of(layout, tables, work, n, np.int64(w), leaf, last, least)
            if exponent == NOTHING:
                continue
            value, factor = 0.0, two_to(exponent + mass - sweep.exponent) * sweep.inverse
            for k in range(max(-age, 0), LEAF if last else min(LEAF, T - age)):
                term = get(masses.by_step, (leaf * W + w) * LEAF + (k ^ flip))
                value += term * (get(steps.edge, k) + floor)
                if sweep.counting:
                    number = term * factor * get(steps.edge, k)
                    count(laws, counts, law, LASTS if last else part, age + k, number)
                    first_stays += number
            whole = _added(whole, exponent + mass, value)
        if sweep.counting and not last:
            put(steps.inside, w, first_stays)
            put(counts.opening, opening, get(counts.opening, opening) + first_stays)
    return whole


@kernel
def in_panels(
    log_emission: Floats,
    layout: Layout,
    tables: Tables,
    mode: int,
    out: Sums,
    geometry: Geometry,
    scratch: Floats,
) -> bool:
    """Add the sequences of this route to `out`. False if one that was handed on has spoilt it."""
    work = new_panels(layout, tables, geometry, len(layout.state), scratch)
    return _add_sequences(log_emission, layout, tables, mode, out, work)


@loop
def _add_sequences(
    log_emission: Floats, layout: Layout, tables: Tables, mode: int, out: Sums, work: Panels
) -> bool:
    W, laws, counts, clean = len(layout.state), tables.laws, out.counts, True
    steps, sums = work.steps, (mode, log_emission, out.occupancy, counts)
    for n in range(len(layout.ends)):
        if out.route[n] != IN_PANELS:
            continue
        out.route[n], T = BY_START, span_of(layout.ends, n)[1]
        if not _take_up(layout, tables, work, counts, n):
            continue
        taken = weigh(log_emission, layout, n, work.leaves, steps.columns, steps.edge[:0])
        leaves, levels = (T + LEAF - 1) // LEAF, levels_for(T)
        backward = Sweep(leaves, levels, -1, False, NOTHING, 0.0, 0)
        if not (abs(taken) < 1e300 and run(layout, tables, work, n, backward, FLOOR, sums)[0]):
            continue
        exponent, upper = _meet_edge(layout, tables, work, n, backward, counts)
        if not exponent > VANISHING // 2:
            continue
        counted = True, exponent, 1 / upper, laws.ages if mode == NO_STATES else 0
        _meet_edge(layout, tables, work, n, Sweep(leaves, levels, -1, *counted), counts)
        forward, opened = Sweep(leaves, levels, 0, *counted), 0.0
        for w in range(W):
            opened += steps.inside[w]
        sound = run(layout, tables, work, n, forward, 0.0, sums)[0]
        if sound:
            lower_exponent, lower = _meet_edge(layout, tables, work, n, forward, counts)
            sound = agree(lower * two_to(lower_exponent - exponent) / upper, 1.0, float(T))
        for w in range(W):
            law = law_of(laws, work.tiles.state[1], w)
            for age in range(min(LEAF, T, laws.support)):
                slopes = load(steps.on_near, (w * LEAF + age) * LANES)
                count(laws, counts, law, ENDS, age, total(slopes) * steps.near[w, LEAF + age])
                store(steps.on_near, (w * LEAF + age) * LANES, splat(0.0))
        if sound and agree(opened, 1.0, float(T)):
            out.route[n], out.loglik[n] = (
                IN_PANELS,
                taken + exponent * math.log(2) + math.log(upper),
            )
        else:
            clean = False
    count_tiles(work.tiles, laws, counts)
    return clean


@loop
def _read_filter(layout: Layout, tables: Tables, work: Panels, n: int, out: Filtered) -> bool:
    """Fill in a sequence from its sweep, given its emissions' peaks in `out.running`."""
    leaves, (begin, T), W = work.leaves, span_of(layout.ends, n), len(layout.state)
    channels, S, taken, before = len(work.steps.near), out.probabilities.shape[1], 0.0, 0.0
    for t0 in range(0, T, LANES):
        leaf, alive, peaks = t0 // LEAF, splat(0.0), 0.0
        first, scale = ((leaf + 1) * channels - W) * LEAF + t0 % LEAF, leaves.scale[leaf]
        if t0 % LEAF == 0:
            before += ((leaves.scale[leaf - 1] if leaf else 0) - scale) * math.log(2)
        for w in range(W):
            alive = alive + load(leaves.ends, first + w * LEAF)
        logs, inverse = simd.log(alive), 1.0 / alive
        for k in range(min(LANES, T - t0)):
            t, log = begin + t0 + k, lane(logs, k)
            if not lane(alive, k) > 1e-280:
                return False
            for i in range(S):
                put(out.probabilities, t * S + i, 0.0)
            for w in range(W):
                at, held = t * S + get(layout.state, w), get(leaves.ends, first + w * LEAF + k)
                put(
                    out.probabilities,
                    at,
                    min(get(out.probabilities, at) + held * lane(inverse, k), 1.0),
                )
            for w in range(W if len(out.shift) else 0):
                entry = (
                    math.log(get(leaves.entries, (leaf * W + w) * LEAF + t0 % LEAF + k)) - before
                )
                out.entry[t, w] = entry if t > begin else tables.log_opening[layout.opening[n], w]
                ended = get(leaves.ends, (leaf * channels + w) * LEAF + t0 % LEAF + k)
                out.leave[t, w] = math.log(ended) - log
                out.shift[t] = get(out.running, t) + log - before
            peaks, before = peaks + get(out.running, t), log
            put(out.running, t, taken + peaks + (scale * math.log(2) + log))
        taken += peaks
    return taken < np.inf


@kernel
def filter_in_panels(
    log_emission: Floats,
    layout: Layout,
    tables: Tables,
    out: Filtered,
    unused: Counts,
    geometry: Geometry,
) -> int:
    """Fill in `out`, with NaN for the last `running` of a sequence that is handed on. Returns
    `Filtered.oldest` for the others."""
    W = len(layout.state)
    work = new_panels(
        layout, tables, geometry, W if tables.laws.support == 1 else 2 * W, np.empty(0)
    )
    sums = NO_STATES, log_emission, out.probabilities, unused
    for n in range(len(layout.ends)):
        begin, T = span_of(layout.ends, n)
        sweep = Sweep((T + LEAF - 1) // LEAF, levels_for(T), 0, False, NOTHING, 0.0, 0)
        sound, upper = _take_up(layout, tables, work, unused, n), np.empty(0)
        for floor in (FLOOR, 0.0):
            if not sound:
                break
            weigh(log_emission, layout, n, work.leaves, work.steps.columns, out.running)
            sound, floored = run(layout, tables, work, n, sweep, floor, sums)
            sound = sound and _read_filter(layout, tables, work, n, out)
            for t in range(len(upper)):
                sound = sound and agree(upper[t], out.running[begin + t], abs(upper[t]))
            if not floored:
                break
            upper = out.running[begin : begin + T].copy()
        if not sound:
            out.running[begin + T - 1] = math.nan
    return max(work.tiles.state[3], LEAF)
