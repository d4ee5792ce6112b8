"""Arithmetic on logarithms that treats -inf as a probability of zero."""

import math

from bayeshsmm.engine.jit import inline, loop
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.simd import (
    LANES,
    binade,
    doubled,
    exp,
    lane,
    larger,
    largest,
    load_up_to,
    splat,
    total,
)

NEVER = -math.inf
#: A term is dropped once it can never make up more than this share of the likelihood.
NEGLIGIBLE = 1e-17
MARGIN = -math.log(NEGLIGIBLE)
#: What a sweep that rounds up adds to each mass, which is more than underflow can take.
FLOOR = 1e-250


@inline
def log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if not low > high - 40.0 else high + math.log(1.0 + math.exp(low - high))


@inline
def share(part: float, whole: float) -> float:
    """exp(part - whole), and 0 for a part that is impossible."""
    return math.exp(part - whole) if part > NEVER else 0.0


@inline
def cleaned(value: float) -> float:
    """NaN and +inf come from invalid parameters, which are given probability zero."""
    return value if value < math.inf else NEVER


@loop
def log_sum(terms: Floats, first: int, count: int) -> float:
    """The log of the sum of `count` terms from a flat position, which are logs. NaN adds 0."""
    highest, sums = splat(NEVER), splat(0.0)
    for k in range(0, count, LANES):
        highest = larger(load_up_to(terms, first + k, count - k, NEVER), highest)
    peak = largest(highest)
    for k in range(0, count, LANES):
        sums = sums + exp(load_up_to(terms, first + k, count - k, NEVER) - peak)
    return cleaned(peak + math.log(total(sums)))


@inline
def exponent_of(value: float) -> int:
    """floor(log2(value)), and -1023 for 0."""
    return int(lane(binade(splat(value)), 0))


@inline
def two_to(exponent: int) -> float:
    return lane(doubled(splat(float(min(max(exponent, -1023), 1024)))), 0)


@inline
def agree(upper: float, lower: float, size: float) -> bool:
    """Whether two results differ by no more than rounding over `size` units can explain."""
    return abs(upper - lower) <= 1e-10 + 1e-15 * size
