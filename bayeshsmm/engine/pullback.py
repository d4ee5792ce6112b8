"""From counts on the `Tables` back to the gradient in the `Chain`: `build_tables` in reverse."""

from typing import NamedTuple

import numpy as np

from bayeshsmm.engine import simd
from bayeshsmm.engine.jit import loop, pasted, routine
from bayeshsmm.engine.layout import CENSORED, STATIONARY, Chain, Floats, Layout
from bayeshsmm.engine.logs import NEVER, cleaned, log_add, share
from bayeshsmm.engine.simd import LANES, get, lane, load, load_up_to, put, total
from bayeshsmm.engine.stationary import pull_stationary
from bayeshsmm.engine.tables import (
    AGE,
    ENDS,
    LASTS,
    TAIL,
    Counts,
    Tables,
    is_absorbing,
    is_under_way,
    stay_totals,
)


class Score(NamedTuple):
    gradient: Chain  #: of the log-likelihood; for a vector start, the last two are plain counts
    stays: Floats  #: [G, W] the expected number of stays, censored ones included
    in_tail: float  #: the expected number of stays seen to outlast the table


@loop
def _fold_tail(counts: Floats, law: int, g: int, w: int, D: int, on_rates: Floats) -> float:
    """Move counts past age D to survival at D and to the tail's two rates; return them."""
    tail, reached = counts.shape[3] - TAIL, 0.0
    for k in range(AGE + D, counts.shape[3]):
        ended = counts[ENDS, law, w, k]
        both = ended + counts[LASTS, law, w, k]
        on_rates[g, w, 0] += ended
        on_rates[g, w, 1] += both * (k - AGE - D if k < tail else k - tail)
        if k < tail:
            reached += both
    counts[LASTS, law, w, AGE + D] = reached
    return reached


@loop
def _count_stays(counts: Floats, law: int, w: int, D: int) -> float:
    number = counts[LASTS, law, w, AGE + D]
    for k in range(AGE, AGE + D):
        number += counts[ENDS, law, w, k] + counts[LASTS, law, w, k]
    return number


@loop
def _complete_censored(log_law: Floats, counts: Floats, law: int, w: int, D: int) -> None:
    """Share each censored stay among the lengths that it could have had."""
    _, R, W, L = log_law.shape
    open_stays, ends = 0.0, (law * W + w) * L + AGE
    for k in range(0, D, LANES):
        lasts = ends + R * W * L + k
        if open_stays == 0.0 and total(load(counts, lasts) * load(counts, lasts)) == 0.0:
            continue
        hazard = simd.exp(load(log_law, ends + k) - load(log_law, lasts))
        going_on = simd.exp(load(log_law, lasts + 1) - load(log_law, lasts))
        for i in range(min(LANES, D - k)):
            open_stays += get(counts, lasts + i)
            put(counts, lasts + i, 0.0)
            put(counts, ends + k + i, get(counts, ends + k + i) + open_stays * lane(hazard, i))
            open_stays *= lane(going_on, i)
    counts[LASTS, law, w, AGE + D] += open_stays


@pasted
def _pull_openings(
    chain: Chain, layout: Layout, tables: Tables, counts: Floats, on_rates: Floats, gradient: Chain
) -> None:
    G, W = chain.log_stay.shape[:2]
    D, log_law, state = tables.ages, tables.log_law, layout.state
    stationary = layout.start == STATIONARY
    for f in range(len(layout.opening_group)):
        g, law = layout.opening_group[f], G + f
        starts = np.zeros(chain.log_initial.shape[1])
        for w in range(W):
            starts[state[w]] += _count_stays(counts, law, w, D)
        on_visits = np.zeros(len(starts))
        for w in range(W):
            i, under_way = state[w], is_under_way(chain, layout, g, w)
            if under_way:
                # The division by a mean time acts as a negative count on the whole law.
                number = starts.sum() if stationary else starts[i]
                whole = 0.0 if stationary else chain.log_initial[g, i]
                counts[LASTS, law, w, AGE] -= number * share(log_law[LASTS, law, w, AGE], whole)
                _complete_censored(log_law, counts, law, w, D)
                on_rates[g, w, 0] -= counts[LASTS, law, w, AGE + D]
            on_visits[i] += _count_stays(counts, law, w, D)
            source = LASTS if under_way or layout.start == CENSORED else ENDS
            for k in range(AGE, AGE + D + 1):
                counts[LASTS, g, w, k] += counts[LASTS, law, w, k]
                if k < AGE + D:
                    counts[source, g, w, k] += counts[ENDS, law, w, k]
        if stationary:
            pull_stationary(chain.log_transition[g], on_visits, gradient.log_transition[g])
        else:
            for i in range(len(starts)):
                gradient.log_initial[g, i] += starts[i]


@routine
def pull_back(
    chain: Chain, tail_weights: Floats, layout: Layout, tables: Tables, used: Counts
) -> Score:
    """The score, given the counts. `used` is consumed."""
    log_stay, log_transition, log_initial = chain
    G, W = log_stay.shape[:2]
    D, counts = tables.ages, used.law
    gradient = Chain(
        np.zeros(log_stay.shape), np.zeros(log_transition.shape), np.zeros(log_initial.shape)
    )
    on_rates, stays, in_tail = np.zeros((G, W, 2)), np.zeros((G, W)), 0.0
    for law in range(counts.shape[1]):
        g = law if law < G else layout.opening_group[law - G]
        for w in range(W):
            if law >= G and layout.start == CENSORED:  # both its parts are the survival
                for k in range(counts.shape[3]):
                    counts[LASTS, law, w, k] += counts[ENDS, law, w, k]
                    counts[ENDS, law, w, k] = 0.0
            reached = _fold_tail(counts, law, g, w, D, on_rates)
            stays[g, w] += _count_stays(counts, law, w, D)
            if not is_absorbing(log_transition, g, layout.state[w]):
                in_tail += reached
    _pull_openings(chain, layout, tables, counts, on_rates, gradient)
    for g in range(G):
        for w in range(W):
            i = layout.state[w]
            if is_absorbing(log_transition, g, i):
                continue
            _complete_censored(tables.log_law, counts, g, w, D)
            number = _count_stays(counts, g, w, D)
            if layout.target[w] >= 0:
                gradient.log_transition[g, i, layout.target[w]] += number
            else:
                for a in range(log_transition.shape[2]):
                    gradient.log_transition[g, i, a] += used.jump[g, w, a]
            whole, mass, overshoot = stay_totals(log_stay, tail_weights, g, w)
            row = (g * W + w) * log_stay.shape[2]
            for k in range(0, D, LANES):
                pmf = simd.exp(load_up_to(log_stay, row + k, D - k, NEVER) - max(whole, -1e308))
                for j in range(min(LANES, D - k)):
                    expected = number * lane(pmf, j) if number != 0.0 else 0.0
                    put(gradient.log_stay, row + k + j, counts[ENDS, g, w, AGE + k + j] - expected)
            steps, in_tail_steps = log_add(mass, overshoot), on_rates[g, w, 0] + on_rates[g, w, 1]
            on_mass = counts[LASTS, g, w, AGE + D] - number * share(mass, whole)
            on_mass += on_rates[g, w, 0] - in_tail_steps * share(mass, steps)
            on_overshoot = on_rates[g, w, 1] - in_tail_steps * share(overshoot, steps)
            for m in range(tail_weights.shape[2]):
                node = cleaned(log_stay[g, w, D + m])
                pull = on_mass * share(node + tail_weights[0, w, m], mass)
                pull += on_overshoot * share(node + tail_weights[1, w, m], overshoot)
                gradient.log_stay[g, w, D + m] = pull
    return Score(gradient, stays, in_tail)
