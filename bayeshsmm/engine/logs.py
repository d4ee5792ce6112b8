"""Arithmetic on logarithms that treats -inf as a probability of zero."""

import math

from bayeshsmm.engine.jit import inline, loop

NEVER = -math.inf


@loop
def log_add(a: float, b: float) -> float:
    high, low = (a, b) if a > b else (b, a)
    return high if not low > high - 40.0 else high + math.log(1.0 + math.exp(low - high))


@inline
def share(part: float, whole: float) -> float:
    """exp(part - whole), and 0 for a part that is impossible."""
    return math.exp(part - whole) if part > NEVER else 0.0


@inline
def power(log_base: float, exponent: int) -> float:
    """The log of base ** exponent, with 0 ** 0 = 1."""
    return log_base * exponent if exponent > 0 else 0.0


@inline
def cleaned(value: float) -> float:
    """NaN and +inf come from invalid parameters, which are given probability zero."""
    return value if value < math.inf else NEVER
