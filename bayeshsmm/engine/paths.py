"""Random paths of states: from the chain alone, and given the data."""

import math

import numpy as np

from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout
from bayeshsmm.engine.logs import NEVER, cleaned, share
from bayeshsmm.engine.passes import Filtered
from bayeshsmm.engine.tables import (
    AGE,
    ENDS,
    LASTS,
    build_tables,
    group_at,
    law_of_start,
    log_law_at,
    tail_rates,
)


@inline
def _pick(probabilities: Floats, first: int, stop: int, uniform: float) -> int:
    """Invert a distribution function; if rounding leaves it short, take the last possible entry."""
    choice = first
    for k in range(first, stop):
        if probabilities[k] > 0.0:
            choice, uniform = k, uniform - probabilities[k]
            if uniform < 0.0:
                break
    return choice


@kernel
def simulate(chain: Chain, tail_weights: Floats, layout: Layout, rng: np.random.Generator) -> Ints:
    """A path [T] of the chain for each sequence of the layout, whose `row` is not read."""
    tables = build_tables(chain, tail_weights, layout)
    log_law, D, W = tables.log_law, tables.ages, len(layout.state)
    jump, chosen = np.exp(tables.log_jump), np.exp(log_law[LASTS, :, :, AGE].copy())
    path, begin = np.empty(layout.ends[-1], np.int64), 0
    for n in range(len(layout.ends)):
        T, t, w = layout.ends[n] - begin, 0, 0
        while t < T:
            law, first, stop = law_of_start(layout, tables, n, begin, t), 0, W
            if t:
                i = tables.successor[w] + _pick(jump[law, w], 0, jump.shape[2], rng.random())
                first, stop = tables.first_window[i], tables.first_window[i + 1]
            w = first if stop - first == 1 else _pick(chosen[law], first, stop, rng.random())
            length = 1
            if log_law[LASTS, law, w, AGE + 1] > NEVER:
                level = log_law[LASTS, law, w, AGE] - rng.standard_exponential()
                while length <= min(D, T - t) and log_law[LASTS, law, w, AGE + length] > level:
                    length += 1
                if length > D:
                    room = log_law[LASTS, law, w, AGE + D] - level
                    length += int(min(T, room / abs(tail_rates(log_law, law, w)[1])))
            for step in range(t, min(t + length, T)):
                path[begin + step] = layout.state[w]
            t += length
        begin += T
    return path


@loop
def _draw_stay(
    given: tuple, n: int, end: int, windows: tuple[int, int], whole: float, uniform: float
) -> tuple[int, int]:
    """The window and start of a stay whose last step is `end`, among those of log mass `whole`."""
    log_emission, layout, tables, messages, emitted = given
    begin = layout.ends[n - 1] if n else 0
    part = LASTS if begin + end == layout.ends[n] - 1 else ENDS
    choice = (windows[0], 0)
    for w in range(*windows):
        emitted[w] = 0.0
    for a in range(end, -1, -1):
        law, u = law_of_start(layout, tables, n, begin, a), layout.row[begin + a]
        for w in range(*windows):
            i = layout.state[w]
            emitted[w] += cleaned(log_emission[i, u]) - messages.shift[begin + a]
            stay = log_law_at(tables.log_law, tables.ages, part, law, w, end - a)
            probability = share(messages.entry[begin + a, i] + emitted[w] + stay, whole)
            if probability > 0.0:
                choice, uniform = (w, a), uniform - probability
                if uniform < 0.0:
                    return choice
    return choice


@kernel
def sample_paths(
    log_emission: Floats,
    chain: Chain,
    tail_weights: Floats,
    layout: Layout,
    messages: Filtered,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """[draws, T] exact draws of the path given the data, from the messages of `filtering`."""
    tables = build_tables(chain, tail_weights, layout)
    W, A = tables.log_jump.shape[1:]
    paths = np.zeros((draws, len(layout.row)), np.int32)
    given, leaving = (log_emission, layout, tables, messages, np.empty(W)), np.empty(W)
    for draw in range(draws):
        for n in range(len(layout.ends)):
            begin = layout.ends[n - 1] if n else 0
            end, windows, whole = layout.ends[n] - begin - 1, (0, W), 0.0
            while end >= 0:
                w, start = _draw_stay(given, n, end, windows, whole, rng.random())
                i = layout.state[w]
                for t in range(begin + start, begin + end + 1):
                    paths[draw, t] = i
                if start == 0:
                    break
                g, end = group_at(layout.group, begin + start), start - 1
                for w in range(W):
                    a, leaving[w] = i - tables.successor[w], 0.0
                    if 0 <= a < A:
                        way = messages.leave[begin + end, w] + tables.log_jump[g, w, a]
                        leaving[w] = math.exp(way - messages.entry[begin + start, i])
                w = _pick(leaving, 0, W, rng.random())
                windows, whole = (w, w + 1), messages.leave[begin + end, w]
    return paths


@kernel
def draw_symbols(
    probabilities: Floats,
    states: Ints,
    rows: Ints,
    ends: Ints,
    order: int,
    rng: np.random.Generator,
) -> Ints:
    """Symbols from [state, 1 or rows, context, symbol]. The first `order` are uniform."""
    _, varying, contexts, size = probabilities.shape
    symbols, begin = np.empty(len(states), np.int64), 0
    for end in ends:
        context = 0
        for t in range(begin, end):
            if t - begin < order:
                symbols[t] = int(rng.random() * size)
            else:
                law = probabilities[states[t], rows[t] if varying > 1 else 0, context]
                symbols[t] = _pick(law, 0, size, rng.random())
            context = (context * size + symbols[t]) % contexts
        begin = end
    return symbols
