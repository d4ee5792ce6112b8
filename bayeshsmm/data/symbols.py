"""Labels as plain Python values: their order, and how messages show them."""

from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

LARGEST_EXACT_INTEGER = 2**53


def plain(value: Any) -> Any:
    """Return a NumPy scalar as a Python one, and a whole number as an int."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer() and abs(value) <= LARGEST_EXACT_INTEGER:
        return int(value)
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value


def is_number(value: Any) -> bool:
    """Say whether a label can stand for a real number."""
    return isinstance(value, Real | Decimal)


def in_order(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Sort labels; where kinds are mixed, numbers come first."""
    labels = list(labels)
    try:
        return tuple(sorted(labels))
    except TypeError:
        return tuple(sorted(labels, key=lambda x: (0, x) if is_number(x) else (1, str(x))))


def shown(value: Any) -> str:
    """Format one label for a message."""
    if isinstance(value, pd.Timestamp):
        return str(value.date() if value == value.normalize() else value)
    if isinstance(value, pd.Period | pd.Timedelta):
        return str(value)
    if isinstance(value, tuple):
        return f"({listed(value)})"
    text = repr(plain(value))
    return text if len(text) <= 50 else f"{text[:40]}...{text[-1]}"


def listed(values: Iterable[Any], limit: int = 12) -> str:
    """Format the first few labels for a message."""
    values = list(values)
    text = ", ".join(map(shown, values[:limit]))
    return text if len(values) <= limit else f"{text}, ... ({len(values)} in all)"


def near_miss(value: Any, known: Iterable[Any]) -> str:
    """Return a sentence on a known label that `value` nearly spells, or an empty string."""
    for candidate in known:
        if _skeleton(candidate) == _skeleton(value):
            both_text = isinstance(value, str) and isinstance(candidate, str)
            difference = "letter case or whitespace" if both_text else "being text or not"
            return f" It differs from {shown(candidate)} only in {difference}."
    return ""


def _skeleton(value: Any) -> str:
    return "".join(str(value).split()).casefold()
