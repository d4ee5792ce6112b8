"""Random paths of states: from the chain alone, and given the data."""

import math

import numpy as np

from bayeshsmm.engine import shifted
from bayeshsmm.engine.jit import inline, kernel, loop
from bayeshsmm.engine.laws import ENDS, Tables, first_part, law_of, log_at, tail_rates
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout, among, group_at, span_of
from bayeshsmm.engine.logs import NEVER, cleaned, share
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.results import Filtered
from bayeshsmm.engine.tables import build_tables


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
def _simulate(tables: Tables, layout: Layout, rng: np.random.Generator) -> Ints:
    tables = refer(tables)
    laws, jump, W = tables.laws, np.exp(tables.log_jump), len(layout.state)
    path, opening = np.empty(layout.ends[-1], np.int64), np.empty(W)
    for n in range(len(layout.ends)):
        (begin, T), t = span_of(layout.ends, n), 0
        for w in range(W):
            law = law_of(laws, group_at(layout.group, begin), w)
            whole = log_at(laws, law, first_part(tables, law) + 1, 0)
            opening[w] = math.exp(tables.log_opening[layout.opening[n], w] + whole)
        w = _pick(opening, 0, W, rng.random()) if W > 1 else 0
        while t < T:
            g, length = group_at(layout.group, begin + t), 1
            if t:
                ways = jump[among(len(jump), g), w]
                w = tables.successor[w] + _pick(ways, 0, len(ways), rng.random())
            law = law_of(laws, g, w)
            lasts = (ENDS if t else first_part(tables, law)) + 1
            if log_at(laws, law, lasts, 1) > NEVER:
                level = log_at(laws, law, lasts, 0) - rng.standard_exponential()
                while length <= min(laws.ages, T - t) and log_at(laws, law, lasts, length) > level:
                    length += 1
                if length > laws.ages:
                    room = log_at(laws, law, lasts, laws.ages) - level
                    length += int(min(T, room / abs(tail_rates(laws, law, w)[1])))
            for step in range(t, min(t + length, T)):
                path[begin + step] = layout.state[w]
            t += length
    return path


def simulate(chain: Chain, tail_weights: Floats, layout: Layout, rng: np.random.Generator) -> Ints:
    """A path [T] of the chain for each sequence of the layout, whose `row` is not read."""
    if chain.shift.size:
        return shifted.simulate(chain, tail_weights, layout, rng)
    return _simulate(build_tables(chain, tail_weights, layout), layout, rng)


@loop
def _draw_stay(
    given: tuple, n: int, end: int, windows: tuple[int, int], whole: float, uniform: float
) -> tuple[int, int]:
    """The window and start of a stay whose last step is `end`, among those of log mass `whole`."""
    log_emission, layout, tables, messages, emitted = given
    (begin, T), choice = span_of(layout.ends, n), (windows[0], 0)
    for w in range(*windows):
        emitted[w] = 0.0
    for a in range(end, -1, -1):
        g, u = group_at(layout.group, begin + a), layout.row[begin + a]
        for w in range(*windows):
            law = law_of(tables.laws, g, w)
            part = (ENDS if a else first_part(tables, law)) + (end == T - 1)
            emitted[w] += cleaned(log_emission[layout.state[w], u]) - messages.shift[begin + a]
            stay = log_at(tables.laws, law, part, end - a)
            probability = share(messages.entry[begin + a, w] + emitted[w] + stay, whole)
            if probability > 0.0:
                choice, uniform = (w, a), uniform - probability
                if uniform < 0.0:
                    return choice
    return choice


@kernel
def _sample_paths(
    log_emission: Floats,
    layout: Layout,
    tables: Tables,
    messages: Filtered,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    G, W, A = tables.log_jump.shape
    given = log_emission, refer(layout), refer(tables), refer(messages), np.empty(W)
    paths, leaving = np.zeros((draws, len(layout.row)), np.int32), np.empty(W)
    for draw in range(draws):
        for n in range(len(layout.ends)):
            begin, T = span_of(layout.ends, n)
            end, windows, whole = T - 1, (0, W), 0.0
            while end >= 0:
                entered, start = _draw_stay(given, n, end, windows, whole, rng.random())
                for t in range(begin + start, begin + end + 1):
                    paths[draw, t] = layout.state[entered]
                if start == 0:
                    break
                g, end = among(G, group_at(layout.group, begin + start)), start - 1
                for w in range(W):
                    a, leaving[w] = entered - tables.successor[w], 0.0
                    if 0 <= a < A:
                        way = messages.leave[begin + end, w] + tables.log_jump[g, w, a]
                        leaving[w] = math.exp(way - messages.entry[begin + start, entered])
                w = _pick(leaving, 0, W, rng.random())
                windows, whole = (w, w + 1), messages.leave[begin + end, w]
    return paths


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
    if chain.shift.size:
        return shifted.sample_paths(log_emission, chain, tail_weights, layout, draws, rng)
    tables = build_tables(chain, tail_weights, layout)
    return _sample_paths(log_emission, layout, tables, messages, draws, rng)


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
