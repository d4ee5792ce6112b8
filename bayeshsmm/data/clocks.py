"""Reading an index as times, and continuing it."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

TIME_INDEXES = (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# Stricter than the parser, which would take "3" or "1-2" for a date.
_WRITTEN_DATE = re.compile(
    rf"\d+[-/. ]\d+[-/. ]\d+|\d{{4}}(-?q|[-/m])\d|\d[-/.]\d{{4}}|^[12]\d{{3}}[01]\d[0-3]\d"
    rf"|{_MONTH}[a-z]*[-/., ]*\d|\d[-/. ]*{_MONTH}",
    re.IGNORECASE,
)


def readings(index: pd.Index) -> Iterator[Any]:
    """Yield each way in which the labels are times: text may put the day or the month first."""
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index))
    if isinstance(index, TIME_INDEXES):
        yield index
        return
    if index.dtype.kind not in "OUM" or not len(index):
        return
    first = index[0]
    attempts: list[dict[str, Any]] = [{}] if hasattr(first, "toordinal") else []
    if isinstance(first, str) and _WRITTEN_DATE.search(first):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            guessed = [guess_datetime_format(first, dayfirst=flag) for flag in (False, True)]
        attempts = [{"format": text} for text in dict.fromkeys(["ISO8601", *guessed]) if text]
        if not any(guessed):
            orders = [{}, {"dayfirst": True}, {"yearfirst": True}]
            attempts += [{"format": "mixed", **order} for order in orders]
    for options in attempts:
        for utc in (False, True):  # Offsets that change with the season only parse as UTC.
            try:
                times = pd.DatetimeIndex(pd.to_datetime(index, utc=utc, **options))
            except (ValueError, TypeError):
                continue
            yield times
            break


def following(labels: pd.Index, horizon: int) -> Any:
    """Return the labels that continue an index, or None if it has no regular step."""
    if not len(labels):
        return None
    if isinstance(labels, pd.PeriodIndex):
        return pd.period_range(labels[-1] + 1, periods=horizon)
    if isinstance(labels, pd.DatetimeIndex):
        frequency = labels.freq or pd.DatetimeIndex(labels, freq="infer").freq
        if type(frequency) is pd.DateOffset:
            # With periods=, pandas can stop short: n such steps differ from one n times as long.
            end = sum([frequency] * horizon, start=labels[-1])
            return pd.date_range(labels[-1], end, freq=frequency)[1:]
        return frequency and pd.date_range(labels[-1], periods=horizon + 1, freq=frequency)[1:]
    if labels.dtype.kind not in "iumf":
        return None
    steps = np.unique(np.diff(labels)) if len(labels) > 1 else [1] * (labels.dtype.kind == "i")
    return labels[-1] + steps[0] * np.arange(1, horizon + 1) if len(steps) == 1 else None
