"""The likelihood and score of a fully observed chain, from counts of its stays."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.typed import Dict

from bayeshsmm.engine.jit import composed, kernel
from bayeshsmm.engine.laws import ENDS, LASTS, Counts, Tables, count, first_part, law_of, log_at
from bayeshsmm.engine.layout import CENSORED, Chain, Floats, Ints, Layout, among, group_at
from bayeshsmm.engine.logs import NEVER, log_add, share
from bayeshsmm.engine.pullback import pull_back
from bayeshsmm.engine.references import refer
from bayeshsmm.engine.results import Score, no_counts
from bayeshsmm.engine.tables import build_tables, chosen_by

_KIND = types.UniTuple(types.int64, 5)


class StayCounts(NamedTuple):
    """The distinct kinds of stay in the data, one entry each."""

    law: Ints  #: the group at its first step; for a first stay, -1 - `Layout.opening`
    state: Ints
    length: Ints
    following: Ints  #: the next state, or -1 if the stay is censored
    entered: Ints  #: the group at the first step of the next stay
    count: Floats  # type: ignore[assignment]


@kernel
def counted_stays(
    path: Ints, layout: Layout, by_run: bool, drop_last: bool
) -> tuple[StayCounts, Ints, Ints]:
    """Count the stays of a path in one pass. Without `by_run`, every step is a stay.

    Also returns each stay's entry in the counts, and the first stay of each sequence.
    """
    entries = Dict.empty(_KIND, types.int64)
    kinds, first_stays = np.empty(len(path), np.int64), np.empty(len(layout.ends), np.int64)
    stays, t = 0, 0
    for n, end in enumerate(layout.ends):
        first_stays[n], law = stays, -1 - layout.opening[n]
        while t < end:
            stop = t + 1
            while by_run and stop < end and path[stop] == path[t]:
                stop += 1
            if stop == end:
                kind = (law, path[t], 1 if drop_last else stop - t, -1, 0)
            else:
                entered = types.int64(group_at(layout.group, stop))
                kind, law = (law, path[t], stop - t, path[stop], entered), entered
            entry = entries.get(kind, -1)
            if entry < 0:
                entry = len(entries)
                entries[kind] = entry
            kinds[stays], stays, t = entry, stays + 1, stop
    columns, count = np.empty((5, len(entries)), np.int64), np.zeros(len(entries))
    for kind, entry in entries.items():
        for c in range(5):
            columns[c, entry] = kind[c]
    for stay in range(stays):
        count[kinds[stay]] += 1.0
    counted = StayCounts(columns[0], columns[1], columns[2], columns[3], columns[4], count)
    return counted, kinds[:stays], first_stays


@kernel
def _count_stays(
    chain: Chain, layout: Layout, tables: Tables, counted: StayCounts, counts: Counts, moves: Floats
) -> Floats:
    """The log probability of each kind of stay. `moves` takes the counts of the transitions."""
    chain, layout, tables, counts = refer(chain), refer(layout), refer(tables), refer(counts)
    laws, (G, S, A), terms = tables.laws, moves.shape, np.full(len(counted.count), NEVER)
    first_window = np.searchsorted(layout.state, np.arange(S + 1))
    for r in range(len(terms)):
        i, age, following, f = (
            counted.state[r],
            counted.length[r] - 1,
            counted.following[r],
            -1 - counted.law[r],
        )
        g = layout.opening_group[f] if f >= 0 else counted.law[r]
        for counting in range(2):  # the total first, then each window's share of it
            for w in range(first_window[i], first_window[i + 1]):
                law, part, jump = law_of(laws, g, w), ENDS if following >= 0 else LASTS, -1
                choice, term = chosen_by(chain, layout, laws, g, w)
                if f >= 0:
                    part = LASTS if layout.start == CENSORED else part + first_part(tables, law)
                    choice, term = -1, tables.log_opening[f, w]
                if following >= 0 and layout.target[w] < 0:
                    a = following - i * A % S
                    jump = (among(G, counted.entered[r]) * S + i) * A + a
                    term += chain.log_transition.flat[jump] if 0 <= a < A else NEVER
                elif following >= 0 and following != layout.target[w]:
                    continue
                term += log_at(laws, law, part, age)
                if not counting:
                    terms[r] = log_add(terms[r], term)
                elif term > NEVER:
                    number = counted.count[r] * share(term, terms[r])
                    count(laws, counts, law, part, age, number)
                    if f >= 0:
                        counts.opening[f, w] += number
                    if max(choice, jump) >= 0:
                        moves.flat[max(choice, jump)] += number
    return terms


def score_of_stays(
    chain: Chain, tail_weights: Floats, layout: Layout, counted: StayCounts
) -> tuple[Floats, Score]:
    """The log probability of each kind of stay, and the score of their weighted sum."""
    tables, moves = build_tables(chain, tail_weights, layout), np.zeros(chain.log_transition.shape)
    counts = no_counts(tables)
    terms = _count_stays(chain, layout, tables, counted, counts, moves)
    score = pull_back(chain, tail_weights, layout, tables, counts, True)
    np.add(score.gradient.log_transition, moves, score.gradient.log_transition)
    return terms, score


def compiled_score_of_stays(
    chain: Chain, weights: Floats, layout: Layout, counted: StayCounts
) -> Any:
    """`score_of_stays` as a kernel, for arguments like these."""
    tables = build_tables(chain, weights, layout)
    calls = {
        build_tables: (chain, weights, layout),
        _count_stays: (chain, layout, tables, counted, no_counts(tables), weights),
        pull_back: (chain, weights, layout, tables, no_counts(tables), True),
    }
    return composed(score_of_stays, calls, no_counts)
