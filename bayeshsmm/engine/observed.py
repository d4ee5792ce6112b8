"""The likelihood and score of a fully observed chain, from counts of its stays."""

from typing import NamedTuple

import numpy as np
from numba import types
from numba.typed import Dict

from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout
from bayeshsmm.engine.logs import NEVER, log_add, share
from bayeshsmm.engine.pullback import Score, pull_back
from bayeshsmm.engine.tables import (
    AGE,
    ENDS,
    LASTS,
    TAIL,
    Counts,
    build_tables,
    group_at,
    log_law_at,
)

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
def score_of_stays(
    chain: Chain, tail_weights: Floats, layout: Layout, counted: StayCounts
) -> tuple[Floats, Score]:
    """The log probability of each kind of stay, and the score of their weighted sum."""
    tables = build_tables(chain, tail_weights, layout)
    log_law, D, G = tables.log_law, tables.ages, len(tables.log_jump)
    counts = Counts(np.zeros(log_law.shape), np.zeros(tables.log_jump.shape))
    terms, tail = np.full(len(counted.count), NEVER), log_law.shape[3] - TAIL
    for r in range(len(terms)):
        law = counted.law[r] if counted.law[r] >= 0 else G - 1 - counted.law[r]
        i, age, following = counted.state[r], counted.length[r] - 1, counted.following[r]
        part = LASTS if following < 0 else ENDS
        for counting in range(2):  # the total first, then each window's share of it
            for w in range(tables.first_window[i], tables.first_window[i + 1]):
                term, a = log_law_at(log_law, D, part, law, w, age), following - tables.successor[w]
                if following >= 0:
                    if not 0 <= a < tables.log_jump.shape[2]:
                        continue
                    term += tables.log_jump[counted.entered[r], w, a]
                if not counting:
                    terms[r] = log_add(terms[r], term)
                    continue
                number = counted.count[r] * share(term, terms[r])
                counts.law[part, law, w, AGE + min(age, D)] += number
                counts.law[LASTS, law, w, tail + 1] += number * max(age - D, 0)
                if following >= 0:
                    counts.jump[counted.entered[r], w, a] += number
    return terms, pull_back(chain, tail_weights, layout, tables, counts)
