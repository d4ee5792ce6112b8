"""Recursions on the chain of windows and ages, one cell at a time.

They are slower than the engine's, but can be resumed, and keep the log of a probability however
small it is. Ages run from 0 to D, the last standing for the whole tail. `laws` gives the law of
a stay that begins at each step, which after the first step is also the group of its jump.
"""

import math
from typing import NamedTuple

import numpy as np

from bayeshsmm import engine
from bayeshsmm.engine.jit import kernel, loop
from bayeshsmm.engine.layout import Floats, Ints
from bayeshsmm.engine.logs import NEVER, cleaned, log_add
from bayeshsmm.engine.tables import AGE, ENDS, LASTS, TAIL, build_tables
from bayeshsmm.models.likelihood import quietly

_MARGIN, _STEPS_BETWEEN_PRUNING = 45.0, 16


class Hazards(NamedTuple):
    """The engine's tables as the log transition probabilities of that chain."""

    lasting: Floats  #: [laws, W, D + 1] a stay in the state takes the window and reaches the age
    ending: Floats  #: [laws, W, D + 1] it ends at the age, having reached it
    going_on: Floats  #: [laws, W, D + 1]
    jump: Floats  #: [G, W, A] to the states from `successor` on
    successor: Ints
    state: Ints
    #: [W, D + 1] per unit of mass that entered, a stay of this age will always give at least
    #: this multiple of what an older one does, whether by ending or by lasting
    dominance: Floats


class Forward(NamedTuple):
    """Log probabilities at each step t, given the data before it."""

    predicted: Floats  #: [T, S]
    entry: Floats  #: [T, S] a stay begins at t
    leave: Floats  #: [T, W] a stay ended at t - 1
    tail: Floats  #: [T, W] the age is D or more
    shift: Floats  #: [T] the observation at t; -inf from where the data are impossible


@quietly
def hazards_of(chain: engine.Chain, tail_weights: Floats, layout: engine.Layout) -> Hazards:
    tables = build_tables(chain, tail_weights, layout)
    law, last = tables.log_law, AGE + tables.ages
    lasting = np.ascontiguousarray(law[LASTS, ..., AGE : last + 1])
    # A stay ends at an age that it cannot reach, which gives every state a backward variable.
    ending = np.where(lasting > NEVER, law[ENDS, ..., AGE : last + 1] - lasting, 0.0)
    going_on = np.where(lasting > NEVER, law[LASTS, ..., AGE + 1 : last + 2] - lasting, NEVER)
    ending[..., -1], going_on[..., -1] = law[ENDS, ..., -TAIL], law[LASTS, ..., 1 - TAIL]
    # Survival never rises, and the least hazard to come bounds how far below it the pmf lies.
    # A stationary first stay outlasts a whole one by at most that factor again.
    dominance = 2 * np.minimum.accumulate(ending[0, :, ::-1], axis=1)[:, ::-1].copy()
    if len(tables.log_jump) > 1:  # the stays to compare follow different laws
        dominance[:] = NEVER
    return Hazards(
        lasting, ending, going_on, tables.log_jump, tables.successor, layout.state, dominance
    )


def laws_of(layout: engine.Layout, hazards: Hazards) -> Ints:
    """`laws` for all the sequences of a layout."""
    laws = np.broadcast_to(layout.group, layout.ends[-1]).astype(np.int64)
    laws[np.append(0, layout.ends[:-1])] = len(hazards.jump) + layout.opening
    return laws


@loop
def _log_sum(terms: Floats, count: int) -> float:
    peak, total = NEVER, 0.0
    for u in range(count):
        peak = terms[u] if terms[u] > peak else peak
    for u in range(count):
        if terms[u] > peak - _MARGIN:
            total += math.exp(terms[u] - peak)
    return peak + math.log(total)


@loop
def _prune(hazards: Hazards, mass: Floats, w: int, count: int) -> int:
    """Drop the stays that a younger one outweighs for ever. Returns the number of ages left."""
    best, left = NEVER, 0
    for u in range(count):
        entered = mass[w, u] - hazards.lasting[0, w, u]
        if entered < best - _MARGIN:
            mass[w, u] = NEVER
        elif mass[w, u] > NEVER:
            bound, left = entered + hazards.dominance[w, u], u + 1
            best = bound if bound > best else best
    return left


@kernel
def advance(hazards: Hazards, laws: Ints, mass: Floats, log_emission: Floats) -> Forward:
    """Filter the last T steps of `laws`, updating `mass`, the log law of window and age.

    It has a column for each age up to D, or for as many as can be reached in T steps.
    """
    lasting, ending, going_on, jump, successor, state, _ = hazards
    (T, S), W, D = log_emission.shape, len(state), lasting.shape[2] - 1
    predicted, entry = np.full((T, S), NEVER), np.full((T, S), NEVER)
    leave, tail, shift = np.full((T, W), NEVER), np.full((T, W), NEVER), np.full(T, NEVER)
    terms, live = np.empty(mass.shape[1]), np.zeros(W, np.int64)
    for w in range(W):
        live[w] = _prune(hazards, mass, w, mass.shape[1])
    for t in range(T):
        now = len(laws) - T + t
        for w in range(W):
            in_tail, count = NEVER, live[w]
            for u in range(count - 1, -1, -1):
                law = laws[now - 1 - u]
                terms[u] = mass[w, u] + ending[law, w, u]
                if u == D:
                    in_tail = mass[w, u] + going_on[law, w, u]
                else:
                    mass[w, u + 1] = mass[w, u] + going_on[law, w, u]
            live[w] = min(count + 1, D + 1)
            if count >= D:
                mass[w, D] = tail[t, w] = log_add(mass[w, D], in_tail)
            if now == 0:
                entry[t, state[w]] = 0.0
                continue
            leave[t, w] = _log_sum(terms, count)
            for a in range(jump.shape[2]):
                j = successor[w] + a
                entry[t, j] = log_add(entry[t, j], leave[t, w] + jump[laws[now], w, a])
        for w in range(W):
            i = state[w]
            mass[w, 0] = entry[t, i] + lasting[laws[now], w, 0]
            predicted[t, i] = log_add(predicted[t, i], _log_sum(mass[w], live[w]))
        for i in range(S):
            shift[t] = log_add(shift[t], predicted[t, i] + cleaned(log_emission[t, i]))
        if shift[t] == NEVER:
            break
        for w in range(W):
            emitted = cleaned(log_emission[t, state[w]]) - shift[t]
            for u in range(live[w]):
                mass[w, u] += emitted
            if (t + 1) % _STEPS_BETWEEN_PRUNING == 0:
                live[w] = _prune(hazards, mass, w, live[w])
    return Forward(predicted, entry, leave, tail, shift)


@kernel
def retreat(
    hazards: Hazards, laws: Ints, emitted: Floats, entry: Floats, tail: Floats
) -> tuple[Floats, Floats, Floats]:
    """The backward pass over one sequence, whose log emissions less the shifts are `emitted`.

    Returns, as logs: [T, S] the smoothed probabilities; [T, S] the data from t on, given that a
    stay begins at t; and [T, W] the data after t, given the age 0 at t.
    """
    lasting, ending, going_on, jump, successor, state, _ = hazards
    (T, S), W, D = emitted.shape, len(state), lasting.shape[2] - 1
    smoothed, after_entry, young = np.full((T, S), NEVER), np.full((T, S), NEVER), np.empty((T, W))
    after, terms = np.zeros((W, D + 1)), np.empty(D + 1)
    for t in range(T - 1, -1, -1):
        count = min(t, D) + 1
        for w in range(W):
            i, after_leave, since = state[w], NEVER, 0.0
            for a in range(jump.shape[2] if t < T - 1 else 0):
                way = jump[laws[t + 1], w, a] + after_entry[t + 1, successor[w] + a]
                after_leave = log_add(after_leave, way)
            for u in range(count):
                law = laws[t - u]
                if t < T - 1:
                    stays = going_on[law, w, u] + emitted[t + 1, i] + after[w, min(u + 1, D)]
                    after[w, u] = log_add(stays, ending[law, w, u] + after_leave)
                since += emitted[t - u, i]
                before = entry[t - u, i] + since + lasting[law, w, u]
                terms[u] = after[w, u] + (before if u < D else tail[t, w] + emitted[t, i])
            smoothed[t, i] = log_add(smoothed[t, i], _log_sum(terms, count))
            young[t, w] = after[w, 0]
            begun = lasting[laws[t], w, 0] + emitted[t, i] + after[w, 0]
            after_entry[t, i] = log_add(after_entry[t, i], begun)
    return smoothed, after_entry, young


@kernel
def look_ahead(
    hazards: Hazards, laws: Ints, present: Floats, symbols: Floats, context: int
) -> Floats:
    """[H + 1, S, C] the law of the state and of the last symbols, now and after each of H steps.

    `present` [W, D + 1] holds probabilities, and the last H of `laws` lie ahead. `symbols`
    [H, S, C, A] is the law of the next symbol; C = A = 1 for emissions with no memory.
    """
    lasting, ending, going_on, jump, successor, state, _ = hazards
    (H, S, C, A), W, D = symbols.shape, len(state), present.shape[1] - 1
    found, mass, count = np.zeros((H + 1, S, C)), np.zeros((W, D + 1, C)), 1
    for w in range(W):
        for u in range(D + 1):
            if present[w, u] > 1e-30:
                mass[w, u, context], count = present[w, u], max(count, u + 1)
                found[0, state[w], context] += present[w, u]
    entry, leave, moved = np.empty((S, C)), np.empty(C), np.empty(C)
    for h in range(H):
        now = len(laws) - H + h
        entry[:] = 0.0
        for w in range(W):
            leave[:] = 0.0
            for u in range(count - 1, -1, -1):
                law = laws[now - 1 - u]
                ends, goes_on = math.exp(ending[law, w, u]), math.exp(going_on[law, w, u])
                for c in range(C):
                    held, mass[w, u, c] = mass[w, u, c], 0.0
                    leave[c] += held * ends
                    mass[w, min(u + 1, D), c] += held * goes_on
            for a in range(jump.shape[2]):
                for c in range(C):
                    entry[successor[w] + a, c] += leave[c] * math.exp(jump[laws[now], w, a])
        count, alive = min(count + 1, D + 1), 1
        for w in range(W):
            i = state[w]
            for c in range(C):
                mass[w, 0, c] = entry[i, c] * math.exp(lasting[laws[now], w, 0])
            for u in range(count):
                moved[:] = 0.0
                for c in range(C):
                    for a in range(A):
                        moved[(c * A + a) % C] += mass[w, u, c] * symbols[h, i, c, a]
                for c in range(C):
                    mass[w, u, c] = moved[c] if moved[c] > 1e-100 else 0.0
                    found[h + 1, i, c] += moved[c]
                    alive = max(alive, u + 1) if moved[c] > 1e-100 else alive
        count = alive
    return found
