"""Single passes over long arrays that NumPy would make several of."""

import numpy as np

from bayeshsmm.engine.jit import kernel
from bayeshsmm.engine.layout import Floats, Ints


@kernel
def first_occurrences(numbers: Ints, count: int) -> Ints:
    """Where each of 0..count - 1 is first found, given that they first occur in that order."""
    first, found = np.zeros(count, np.int64), 0
    for t in range(len(numbers)):
        if numbers[t] == found:
            first[found], found = t, found + 1
            if found == count:
                break
    return first


@kernel
def longest_runs(path: Ints, ends: Ints, counted: np.ndarray) -> tuple[int, int]:
    """The longest run, within a sequence, of any state for which `counted` is true; and the longest
    that touches a sequence's edge."""
    longest, at_edge, begin = 0, 0, 0
    for end in ends:
        run = 0
        for t in range(begin, end):
            run = run + 1 if t > begin and path[t] == path[t - 1] else 1
            length = run if counted[path[t]] else 0
            longest = max(longest, length)
            at_edge = max(at_edge, length if t == end - 1 or run > t - begin else 0)
        begin = end
    return longest, at_edge


@kernel
def normalised_columns(table: Floats) -> Floats:
    """Divide each column by its sum, in place. No probability passes 1 by rounding."""
    for t in range(table.shape[1]):
        whole = 0.0
        for i in range(len(table)):
            whole += table[i, t]
        inverse = 1.0 / whole
        for i in range(len(table)):
            table[i, t] = min(table[i, t] * inverse, 1.0)
    return table
