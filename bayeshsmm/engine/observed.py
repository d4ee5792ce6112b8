"""The likelihood and score of a fully observed chain, from a tally of its stays."""

from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.layout import Chain, Floats, Ints, Layout
from bayeshsmm.engine.logs import NEVER, log_add, share
from bayeshsmm.engine.pullback import Score, pull_back
from bayeshsmm.engine.tables import AGE, ENDS, LASTS, TAIL, Counts, build_tables, log_law_at


class Tally(NamedTuple):
    """The distinct kinds of stay in the data, one entry each."""

    law: Ints  #: the group at its first step; for a first stay, -1 - `Layout.opening`
    state: Ints
    length: Ints
    following: Ints  #: the next state, or -1 if the stay is censored
    entered: Ints  #: the group at the first step of the next stay
    count: Floats


@kernel
def tally_score(
    chain: Chain, tail_weights: Floats, layout: Layout, tally: Tally
) -> tuple[Floats, Score]:
    """The log probability of each kind of stay, and the score of their weighted sum."""
    tables = build_tables(chain, tail_weights, layout)
    log_law, D, G = tables.log_law, tables.ages, len(tables.log_jump)
    counts = Counts(np.zeros(log_law.shape), np.zeros(tables.log_jump.shape))
    terms, tail = np.full(len(tally.count), NEVER), log_law.shape[3] - TAIL
    for r in range(len(terms)):
        law = tally.law[r] if tally.law[r] >= 0 else G - 1 - tally.law[r]
        i, age, following = tally.state[r], tally.length[r] - 1, tally.following[r]
        part = LASTS if following < 0 else ENDS
        for counting in range(2):  # the total first, then each window's share of it
            for w in range(tables.first_window[i], tables.first_window[i + 1]):
                term, a = log_law_at(log_law, D, part, law, w, age), following - tables.successor[w]
                if following >= 0:
                    if not 0 <= a < tables.log_jump.shape[2]:
                        continue
                    term += tables.log_jump[tally.entered[r], w, a]
                if not counting:
                    terms[r] = log_add(terms[r], term)
                    continue
                number = tally.count[r] * share(term, terms[r])
                counts.law[part, law, w, AGE + min(age, D)] += number
                counts.law[LASTS, law, w, tail + 1] += number * max(age - D, 0)
                if following >= 0:
                    counts.jump[tally.entered[r], w, a] += number
    return terms, pull_back(chain, tail_weights, layout, tables, counts)
