"""Checking that dated rows are consecutive steps of one clock."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.layout import Layout
from bayeshsmm.data.symbols import shown

_TIME_INDEXES = (pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DAYS_PER_MONTH = 365.25 / 12
_RARE_CALENDARS = ("SMS", "SME", "bh")  # Half months and business hours.
_REMEDIES = (
    "Rows are read as consecutive, equal steps. Sort them with sort_index(), make skipped times "
    "missing values with asfreq(), split stacked sequences with groupby, or drop the index with "
    "reset_index(drop=True) if the rows are the steps."
)


def check_time_index(layout: Layout) -> None:
    """Refuse an index of times that is unsorted, repeats or skips within a sequence."""
    given = layout.given_index
    if given is None:
        return
    indexes = given if isinstance(given, tuple) else (given,)
    if all(index is None or isinstance(index, pd.RangeIndex) for index in indexes):
        return
    if len({None if index is None else index.dtype for index in indexes}) > 1:
        # Time zones or kinds of index differ, so the sequences share no clock.
        assert layout.keys is not None
        for number, length in enumerate(layout.lengths):
            key = layout.keys[number : number + 1]
            check_time_index(Layout(ends=np.array([length]), keys=key, given_index=indexes[number]))
        return
    # A frequency vouches for calendars that cannot be guessed, such as holidays.
    frequency = getattr(indexes[0], "freq", None)
    shared = all(getattr(index, "freq", None) == frequency for index in indexes)
    if frequency and frequency.n > 0 and shared and not isinstance(indexes[0], pd.PeriodIndex):
        return
    for level in range(layout.row_labels.nlevels):
        times = _as_times(layout.row_labels.get_level_values(level))
        if times is not None:
            _check_steps(times, layout)


def _as_times(index: pd.Index) -> Any:
    if isinstance(index, _TIME_INDEXES):
        return index
    if isinstance(index, pd.CategoricalIndex):
        return _as_times(pd.Index(np.asarray(index)))
    if index.dtype.kind not in "OUM":
        return None
    first = index[0]
    written = isinstance(first, str) and _ISO_DATE.match(first)
    if not written and not hasattr(first, "toordinal"):
        return None
    for utc in (False, True):  # Offsets that change with the season only parse as UTC.
        try:
            return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601", utc=utc))
        except (ValueError, TypeError):
            continue
    return None


def _check_steps(times: Any, layout: Layout) -> None:
    if times.hasnans:
        place = layout.locate(int(np.argmax(times.isna())))
        raise ValueError(f"The time index has no time at {place}. {_REMEDIES}")
    inside = np.ones(len(times) - 1, dtype=bool)  # Steps that do not cross into a new sequence.
    inside[layout.ends[:-1] - 1] = False
    steps = np.diff(times.asi8)[inside]
    if not steps.size:
        return
    if steps.min() < 0:
        fault, wrong = "is not sorted", steps < 0
    elif steps.min() == 0:
        fault, wrong = "repeats a time", steps == 0
    elif _constant(steps):
        return
    else:
        if isinstance(times, pd.PeriodIndex):
            dates = times.to_timestamp()
        else:
            dates = times if isinstance(times, pd.DatetimeIndex) else None
        clocks = [steps]
        if dates is not None:
            clocks.extend(_calendar_steps(dates, inside))
            if any(map(_constant, clocks)) or _follow_a_rare_calendar(dates, layout):
                return
        # The clock that explains most steps points at the real gap, not at a short month.
        misfits = [clock != np.sort(clock)[(len(clock) - 1) // 2] for clock in clocks]
        fault, wrong = "skips or changes its step", min(misfits, key=np.count_nonzero)
    t = int(np.flatnonzero(inside)[np.argmax(wrong)]) + 1
    raise ValueError(
        f"The time index {fault}: {layout.locate(t)} follows {shown(times[t - 1])}. {_REMEDIES}"
    )


def _constant(steps: NDArray[np.integer]) -> bool:
    return bool(steps.min() == steps.max())


def _calendar_steps(dates: pd.DatetimeIndex, inside: NDArray[np.bool_]) -> Iterator[np.ndarray]:
    """Yield the steps by each calendar that the dates could follow."""
    local = dates.tz_localize(None).to_numpy()
    elapsed = np.diff(local)[inside]
    if elapsed.min() > np.timedelta64(1, "h"):  # Longer steps ignore daylight saving.
        yield elapsed.astype(np.int64)
    days = local.astype("datetime64[D]")
    day_steps = np.diff(days)[inside].astype(np.int64)
    if day_steps.min() == 1 and np.is_busday(days).all() and _constant((local - days).view("i8")):
        yield np.busday_count(days[:-1], days[1:])[inside]
    months = np.diff(local.astype("datetime64[M]"))[inside].astype(np.int64)
    # A week's slack admits month ends, last business days and third Fridays alike.
    if months.min() > 0 and np.abs(day_steps - months * _DAYS_PER_MONTH).max() <= 7:
        yield months


def _follow_a_rare_calendar(dates: pd.DatetimeIndex, layout: Layout) -> bool:
    # Not pd.infer_freq, which overlooks some gaps. pandas builds these ranges a date at a time,
    # so a short head is tried first.
    def follows(part: pd.DatetimeIndex, calendar: str) -> bool:
        return bool((pd.date_range(part[0], periods=len(part), freq=calendar) == part).all())

    bounds = list(zip(layout.starts, layout.ends, strict=True))
    return any(
        follows(dates[: min(layout.ends[0], 50)], calendar)
        and all(follows(dates[start:end], calendar) for start, end in bounds)
        for calendar in _RARE_CALENDARS
    )
