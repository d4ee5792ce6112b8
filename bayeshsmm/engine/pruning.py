"""When an old start of a stay can be forgotten.

All starts in a window share their later emissions, so only the law of the stay can change their
ratio. Let `high(k)` be the largest pmf at any age from k on and in any group, and `envelope(k)`
the product over i < k of the largest ratio high(m + 1) / high(m) for m >= i. A start of mass x
and age u will then never contribute more, relative to a newer one of mass y and age v, than

    x * envelope(u) / (y * envelope(v) / slack(v)),

where `slack(v)` is the largest ratio of `high` to any group's pmf from age v on.
"""

from typing import NamedTuple

import numpy as np

from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER
from bayeshsmm.engine.simd import LANES
from bayeshsmm.engine.tables import AGE, ENDS, LASTS, Tables, tail_rates

#: A start is dropped once it can never make up more than this share of the likelihood.
NEGLIGIBLE = 1e-17


class Bounds(NamedTuple):
    """Logs of the factors by which masses are compared."""

    at_most: Floats  #: [W, age] envelope
    at_least: Floats  #: [W, age] envelope / slack
    opening: Floats  #: [F, W] the further factor of a first stay
    tail: Floats  #: [W] the factor of the mass in the tail


@kernel
def pruning_bounds(tables: Tables) -> Bounds:
    log_law, G = tables.log_law, tables.log_jump.shape[0]
    F, W, last = log_law.shape[1] - G, log_law.shape[2], tables.chunks * LANES
    at_most, at_least = np.zeros((W, last + 1)), np.full((W, last + 1), NEVER)
    opening, tail = np.full((F, W), np.inf), np.full(W, np.inf)
    for w in range(W):
        high, low = np.full(last + 2, NEVER), np.full(last + 1, np.inf)
        most_ending, least_ending, going_on, reaching = NEVER, 0.0, NEVER, NEVER
        for g in range(G):
            ending, staying = tail_rates(log_law, g, w)
            most_ending, least_ending = max(most_ending, ending), min(least_ending, ending)
            going_on = max(going_on, staying)
            reaching = max(reaching, log_law[LASTS, g, w, AGE + last])
            for k in range(last + 1):
                high[k] = max(high[k], log_law[ENDS, g, w, AGE + k])
                low[k] = min(low[k], log_law[ENDS, g, w, AGE + k])
        if least_ending == NEVER:
            continue  # a stay that never ends has no pmf to compare
        # In the tail a stay takes the rates of the current group, whatever its own.
        for k in range(last, tables.ages - 1, -1):
            high[k] = max(high[k], reaching + most_ending)
            low[k] += least_ending - most_ending
        high[last + 1] = high[last] + going_on
        ratio, slack = going_on, 0.0
        for k in range(last, -1, -1):
            high[k] = max(high[k], high[k + 1])
            if high[k] > NEVER:
                ratio, slack = max(ratio, high[k + 1] - high[k]), max(slack, high[k] - low[k])
            at_most[w, k], at_least[w, k] = ratio, -slack
        envelope = 0.0
        for k in range(last + 1):
            at_most[w, k], envelope = envelope, envelope + at_most[w, k]
            at_least[w, k] += at_most[w, k]
        if high[last] > NEVER:
            tail[w] = most_ending - high[last] + at_most[w, last]
        for f in range(F):
            factor = NEVER
            for k in range(last + 1):
                if log_law[ENDS, G + f, w, AGE + k] > NEVER:
                    factor = max(factor, log_law[ENDS, G + f, w, AGE + k] - high[k])
            opening[f, w] = factor + most_ending - least_ending
    return Bounds(at_most, at_least, opening, tail)
