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
from bayeshsmm.engine.laws import AGE, ENDS, LASTS, Laws
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import MARGIN, NEVER
from bayeshsmm.engine.simd import get, put


class Bounds(NamedTuple):
    """Logs of the factors by which masses are compared, for the ages up to D."""

    at_most: Floats  #: [W, age] envelope
    at_least: Floats  #: [W, age] envelope / slack
    highest: Floats  #: [W, 2, age] no group's ENDS or LASTS is above it from the age on
    #: [W] the further factor of a stay that ends by LASTS, as a first or last one may
    censored: Floats
    tail: Floats  #: [W] the factor of the mass in the tail


@kernel
def pruning_bounds(laws: Laws) -> Bounds:
    (G, W), R, D, width = laws.endless.shape, laws.per_window, laws.ages, laws.log.shape[2]
    at_most, at_least, highest = np.zeros((W, D + 1)), np.zeros((W, D + 1)), np.zeros((W, 2, D + 1))
    censored, tail = np.zeros(W), np.zeros(W)
    between_nodes = MARGIN if laws.position.shape[2] else 0.0
    for w in range(W):
        endless, own = 0, w * (D + 1)
        for g in range(G):
            endless += laws.endless[g, w]
        for k in range(D + 1 if 0 < endless < G else 0):
            put(at_least, own + k, NEVER)
        if endless:  # stays that never end are alike, and have no pmf to compare with others
            continue
        high, ratio, slack, censored[w] = NEVER, laws.tail[w, 1], 0.0, NEVER
        for k in range(D, -1, -1):
            later, ends, lasts, low = high, NEVER, NEVER, np.inf
            for at in range(w * R * 3 * width + AGE + k, (w + 1) * R * 3 * width, 3 * width):
                ends, low = max(ends, get(laws.log, at)), min(low, get(laws.log, at))
                lasts = max(lasts, get(laws.log, at + width))
            put(highest, 2 * own + LASTS * (D + 1) + k, lasts + between_nodes)
            high = max(high, ends)
            put(highest, 2 * own + ENDS * (D + 1) + k, high + between_nodes)
            if high > NEVER:
                ratio, slack = max(ratio, later - high), max(slack, high - low)
                censored[w] = max(censored[w], lasts - high)
            put(at_most, own + k, ratio)
            put(at_least, own + k, -slack - between_nodes)
        envelope = 0.0
        for k in range(own, own + D + 1):
            put(at_least, k, get(at_least, k) + envelope)
            envelope, ratio = envelope + get(at_most, k), envelope
            put(at_most, k, ratio)
        reaching = highest[w, ENDS, D] - between_nodes
        tail[w] = laws.tail[w, 0] - reaching + at_most[w, D] if reaching > NEVER else np.inf
    return Bounds(at_most, at_least, highest, censored, tail)
