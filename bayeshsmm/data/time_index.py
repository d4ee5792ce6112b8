"""Checking that labelled rows are consecutive steps of one clock."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data import remedies
from bayeshsmm.data.clocks import TIME_INDEXES, following, readings
from bayeshsmm.data.symbols import shown
from bayeshsmm.data.timeline import Timeline

_DAYS_PER_MONTH = 365.25 / 12
_RARE_CALENDARS = ("SMS", "SME", "bh")  # Half months and business hours.


def check_time_index(timeline: Timeline) -> None:
    """Refuse an index of times or steps that is unsorted, repeats or skips within a sequence."""
    given = timeline.given_index
    if given is None:
        return
    indexes = given if isinstance(given, tuple) else (given,)
    if all(index is None or isinstance(index, pd.RangeIndex) for index in indexes):
        return
    if len({None if index is None else index.dtype for index in indexes}) > 1:
        # Time zones or kinds of index differ, so the sequences share no clock.
        assert timeline.keys is not None
        for number, length in enumerate(timeline.lengths):
            key = timeline.keys[number : number + 1]
            check_time_index(
                Timeline(ends=np.array([length]), keys=key, given_index=indexes[number])
            )
        return
    # A frequency vouches for calendars that cannot be guessed, such as holidays.
    frequency = getattr(indexes[0], "freq", None)
    shared = all(getattr(index, "freq", None) == frequency for index in indexes)
    if frequency and frequency.n > 0 and shared and not isinstance(indexes[0], pd.PeriodIndex):
        return
    labels = timeline.row_labels
    if labels.nlevels == 1 and labels.dtype.kind in "iuf":
        _check_numbers(labels, timeline)
    for level in range(labels.nlevels):
        _check_times(labels.get_level_values(level), timeline)


def check_continues(before: pd.Index, after: pd.Index, what: str) -> None:
    """Refuse labels that do not come next. Rows that only count from 0 claim no time."""
    if not len(before) or after.equals(pd.RangeIndex(len(after))):
        return
    fault: Any = None
    if before.dtype.kind in "iuf" and after.dtype.kind in "iuf":
        expected = following(before[-10:], len(after))
        if expected is not None and len(before) > 1:
            wrong = np.abs(after - expected) > 0.25 * abs(expected[0] - before[-1])
            fault = _misplaced(after, expected, wrong)
        elif expected is not None and after[0] <= before[-1]:
            fault = f"{shown(after[0])} is not later than {shown(before[-1])}"
    else:
        faults = [_dated_fault(a, b) for a in readings(before) for b in readings(after)]
        fault = all(faults) and next(iter(faults), None)
    if fault:
        raise ValueError(
            f"{what} must continue the data, which end at {shown(before[-1])}, but {fault}. Give "
            "the rows of the steps that come next, with NaN for any that were not observed. To "
            "match rows by position, drop their index with reset_index(drop=True)."
        )


def _misplaced(found: pd.Index, expected: Any, wrong: NDArray[np.bool_]) -> str | None:
    t = int(np.argmax(wrong))
    if not wrong[t]:
        return None
    move = "skips" if found[t] > expected[t] else "goes back"
    return f"row {t} {move} to {shown(found[t])}, and should be {shown(expected[t])}"


def _dated_fault(before: Any, after: Any) -> str | None:
    if type(before) is not type(after):
        if isinstance(before, pd.TimedeltaIndex) or isinstance(after, pd.TimedeltaIndex):
            return "one counts from a date and the other does not"
        before, after = (
            x.to_period(y.freq) if isinstance(x, pd.DatetimeIndex) else x
            for x, y in [(before, after), (after, before)]
        )
    if isinstance(before, pd.DatetimeIndex):
        if (before.tz is None) != (after.tz is None):
            return "only one of them has a time zone"
        after = after if before.tz is None else after.tz_convert(before.tz)
    expected = following(before[-10:], len(after))
    wrong = None if expected is None else np.asarray(after != expected)
    if wrong is not None and (before.freq is not None or not wrong.any()):
        return _misplaced(after, expected, wrong)
    seam = before[-10:].append(after)
    try:
        _check_steps(seam, Timeline(ends=np.array([len(seam)])), written=False)
    except ValueError:
        return f"its rows run from {shown(after[0])} to {shown(after[-1])}"
    return None


def _inside(timeline: Timeline) -> NDArray[np.bool_]:
    """The steps from row to row that do not cross into a new sequence."""
    inside = np.ones(timeline.ends[-1] - 1, dtype=bool)
    inside[timeline.ends[:-1] - 1] = False
    return inside


def _check_numbers(labels: pd.Index, timeline: Timeline) -> None:
    """Numbers may be the rows' places in some table, so sorting and grouping must get past."""
    numbers, inside = labels.to_numpy(np.float64, na_value=np.nan), _inside(timeline)
    steps = np.diff(numbers)[inside]
    if not steps.any() or np.isnan(steps).any():
        return
    row = np.flatnonzero(inside) + 1
    ordered, whole = steps.min() > 0 or steps.max() < 0, labels.dtype.kind != "f"
    if ordered and not (whole and labels.is_unique and np.ptp(numbers) == len(numbers) - 1):
        usual = np.sort(np.abs(steps))[(len(steps) - 1) // 2]
        wrong = np.abs(np.abs(steps) - usual) > (0 if whole else usual / 4)
        if wrong.any():
            _refuse("skips or changes its step", labels, row[wrong][0], timeline, remedies.DROPPED)
    if labels.name is not None and steps.max() < 0 and numbers.min() > 1:
        _refuse("is not sorted", labels, row[0], timeline, remedies.UNSORTED)
    if labels.name is not None and not ordered:
        repeats = timeline.index.duplicated()
        if repeats.any():
            _refuse("repeats a time", labels, int(np.argmax(repeats)), timeline, remedies.REPEATED)


def _check_times(labels: pd.Index, timeline: Timeline) -> None:
    """Dates that can be read in several ways pass if one reading is regular."""
    errors = []
    for times in readings(labels):
        try:
            return _check_steps(times, timeline, written=not isinstance(labels, TIME_INDEXES))
        except ValueError as error:
            steps = np.abs(np.diff(times.asi8))
            errors.append((len(np.unique(steps)), error))
    if errors:
        raise min(errors, key=lambda each: each[0])[1]


def _refuse(fault: str, times: Any, t: int, timeline: Timeline, remedy: str) -> None:
    raise ValueError(
        f"The time index {fault}: {timeline.locate(t)} follows {shown(times[t - 1])}. Rows are "
        f"read as consecutive, equal steps. {remedy}"
    )


def _check_steps(times: Any, timeline: Timeline, written: bool) -> None:
    if times.hasnans:
        place = timeline.locate(int(np.argmax(times.isna())))
        raise ValueError(f"The time index has no time at {place}. Fill it in, or drop the row.")
    if (found := _fault(times, timeline)) is None:
        return
    fault, t, remedy = found
    if remedy == remedies.UNSORTED:  # say now what would be wrong next
        sequence = np.repeat(np.arange(len(timeline.ends)), timeline.lengths)
        further = _fault(times[np.lexsort((times.asi8, sequence))], timeline)
        remedy += "" if further is None else f" Once sorted, it {further[0]}. {further[2]}"
    _refuse(fault, times, t, timeline, remedies.WRITTEN * written + remedy)


def _fault(times: Any, timeline: Timeline) -> tuple[str, int, str] | None:
    """What is wrong with the steps, the first row at which it is, and the remedy."""
    inside = _inside(timeline)
    steps = np.diff(times.asi8)[inside]
    if not steps.size or (steps.min() > 0 and _constant(steps)):
        return None
    if steps.min() < 0:
        fault, wrong, remedy = "is not sorted", steps < 0, remedies.UNSORTED
    elif steps.min() == 0:
        fault, wrong, remedy = "repeats a time", steps == 0, remedies.REPEATED
    else:
        dates = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
        clocks = {"elapsed": steps}
        if isinstance(dates, pd.DatetimeIndex):
            clocks.update(_calendar_steps(dates, inside))
            if any(map(_constant, clocks.values())) or _follow_a_rare_calendar(dates, timeline):
                return None
        # The clock that explains most steps points at the real gap, not at a short month.
        usual = {name: np.sort(clock)[(len(clock) - 1) // 2] for name, clock in clocks.items()}
        best = min(clocks, key=lambda name: np.count_nonzero(clocks[name] != usual[name]))
        fault, wrong = "skips or changes its step", clocks[best] != usual[best]
        remedy = remedies.for_skips(times, best, clocks[best], usual[best])
    return fault, int(np.flatnonzero(inside)[np.argmax(wrong)]) + 1, remedy


def _constant(steps: NDArray[np.integer]) -> bool:
    return bool(steps.min() == steps.max())


def _calendar_steps(
    dates: pd.DatetimeIndex, inside: NDArray[np.bool_]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the steps by each calendar that the dates could follow."""
    local = dates.tz_localize(None).to_numpy()
    elapsed = np.diff(local)[inside]
    if elapsed.min() > np.timedelta64(1, "h"):  # Longer steps ignore daylight saving.
        yield "local", elapsed.astype(np.int64)
    days = local.astype("datetime64[D]")
    day_steps = np.diff(days)[inside].astype(np.int64)
    if day_steps.min() == 1 and np.is_busday(days).all() and _constant((local - days).view("i8")):
        yield "business", np.busday_count(days[:-1], days[1:])[inside]
    months = np.diff(local.astype("datetime64[M]"))[inside].astype(np.int64)
    # A week's slack admits month ends, last business days and third Fridays alike.
    if months.min() > 0 and np.abs(day_steps - months * _DAYS_PER_MONTH).max() <= 7:
        yield "months", months


def _follow_a_rare_calendar(dates: pd.DatetimeIndex, timeline: Timeline) -> bool:
    # Not pd.infer_freq, which overlooks some gaps. pandas builds these ranges a date at a time,
    # so a short head is tried first.
    def follows(part: pd.DatetimeIndex, calendar: str) -> bool:
        return bool((pd.date_range(part[0], periods=len(part), freq=calendar) == part).all())

    bounds = list(zip(timeline.starts, timeline.ends, strict=True))
    return any(
        follows(dates[: min(timeline.ends[0], 50)], calendar)
        and all(follows(dates[start:end], calendar) for start, end in bounds)
        for calendar in _RARE_CALENDARS
    )
