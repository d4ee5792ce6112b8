"""Labels as plain Python values: their order, and how messages show them."""

import itertools
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

LARGEST_EXACT_INTEGER = 2**53
#: What R, pandas, SQL and spreadsheets write for a missing value. "none" and "Na" are words.
_LOOK_MISSING = {"", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"}
_LOOK_MISSING |= {"NULL", "null", "None"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def plain(value: Any) -> Any:
    """Return a NumPy scalar as a Python one, and a whole number as an int."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer() and abs(value) <= LARGEST_EXACT_INTEGER:
        return int(value)
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return value


def tidied(label: Any, form: Any = "NFC") -> Any:
    """Return a label without stray spaces and in one Unicode form."""
    if not isinstance(label, str):
        return label
    return " ".join(unicodedata.normalize(form, label).translate(_INVISIBLE).split())


def spelling(label: Any) -> Any:
    """Return what two ways of typing the same label have in common."""
    return tidied(label, "NFKC")


def merged_spellings(labels: Iterable[Any]) -> tuple[Any, ...]:
    """Return one tidy label for each spelling, in the order given."""
    first: dict[Any, Any] = {}
    for label in labels:
        first.setdefault(spelling(label), tidied(label))
    return tuple(first.values())


def doubtful(labels: Iterable[Any]) -> tuple[Any, str] | None:
    """Return a label that may be a slip and not a value of its own, and why."""
    seen: dict[str, Any] = {}
    for label in labels:
        if not isinstance(label, str):
            continue
        if spelling(label) in _LOOK_MISSING:
            return label, "looks like a missing value. Replace it with None or NaN"
        other = seen.setdefault(spelling(label).casefold(), label)
        if spelling(other) != spelling(label):
            return label, f"differs from {shown(other)} only in case. Use one, as str.lower() does"
    return None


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


def distinct_labels(labels: Iterable[Any], what: str) -> tuple[Any, ...]:
    """Check a user's list of states or symbols, and return it as plain values."""
    if isinstance(labels, set | frozenset) or not isinstance(labels, Iterable):
        raise TypeError(f"{what} must be a list of names in order, but is {labels!r}.")
    labels = tuple(map(plain, labels))
    unusable = [x for x in labels if not isinstance(x, str | int | float) or x != x]
    if unusable or not labels:
        raise ValueError(f"{what} must be one or more strings or numbers, not {listed(unusable)}.")
    if len(set(labels)) < len(labels):
        raise ValueError(f"{what} has a repeat: {listed(labels)}. Give each its own name.")
    return labels


def label_index(labels: Iterable[Any], name: str | None = None) -> pd.Index:
    """Labels as an index that keeps each one's type."""
    labels = list(labels)
    return pd.Index(labels, name=name, dtype=None if len(set(map(type, labels))) == 1 else object)


def as_labels(labels: tuple[Any, ...], codes: np.ndarray) -> np.ndarray:
    """The labels at these positions."""
    if all(type(label) is int and label == k for k, label in enumerate(labels)):
        return codes
    alike = len(set(map(type, labels))) == 1
    return np.array(labels, dtype=None if alike else object)[codes]


def joined_labels(labels: tuple[Any, ...], order: int) -> tuple[str, ...]:
    """The names of all runs of `order` labels, the oldest varying slowest."""
    names = [str(label) for label in labels]
    separator = "" if all(len(name) == 1 for name in names) else ">"
    return tuple(map(separator.join, itertools.product(names, repeat=order)))
