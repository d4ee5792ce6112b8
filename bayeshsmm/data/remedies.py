"""What to do about an index that is no regular clock. No advice may cost the user data."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.frequencies import to_offset

_OR_DROP = "If the rows are the steps, drop the index with reset_index(drop=True)."
WRITTEN = "These dates are not of a time type: convert them with pd.to_datetime first. "
UNSORTED = f"Sort them with sort_index(), or split stacked sequences with groupby. {_OR_DROP}"
REPEATED = f"Split stacked sequences with groupby, or merge the rows of one time. {_OR_DROP}"
DROPPED = (
    "If rows were dropped, as dropna() does, keep them as missing values or put them back with "
    f"data.reindex(range(first, last + 1)). {_OR_DROP}"
)


def for_skips(times: Any, clock: str, steps: NDArray[np.integer], usual: int) -> str:
    """`steps` and the `usual` one are by the named clock."""
    if isinstance(times, pd.PeriodIndex):
        call = "reindex(pd.period_range(first, last))"
    elif clock == "months":
        call = f'resample("{np.gcd.reduce(steps)}MS").first()'
    elif clock == "business":
        call = 'asfreq("B")'
    else:
        step = pd.Timedelta(usual, times.unit)
        if (steps % usual).any():
            return _for_uneven_times(times, step)
        call = f'asfreq("{_frequency(step)}")'
        if isinstance(times, pd.TimedeltaIndex):
            call = f'reindex(pd.timedelta_range(first, last, freq="{_frequency(step)}"))'
    return f"Make the skipped times missing values, in each sequence, with data.{call}. {_OR_DROP}"


def _frequency(step: pd.Timedelta) -> str:
    return f"{step.days}D" if step == pd.Timedelta(days=step.days) else to_offset(step).freqstr


def _for_uneven_times(times: Any, usual: pd.Timedelta) -> str:
    rounded = (usual.round(unit) for unit in ("D", "h", "min", "s", "ms"))
    step = next((each for each in rounded if abs(each - usual) <= usual / 20), usual)
    turns = times.asi8 / (step / pd.Timedelta(1, times.unit))
    phase = np.exp(2j * np.pi * turns).mean()
    name = _frequency(step)
    if abs(phase) < 0.5:
        return (
            "These times have no regular step. Choose one, and summarise each sequence's rows "
            f'within it, as data.resample("{name}").mean() does. {_OR_DROP}'
        )
    # Times near the middle of a step would round both ways, and so collide.
    index = "data.index"
    if abs(np.angle(phase)) > np.pi / 4:
        offset = (step * np.angle(phase) / (2 * np.pi) % step).round("ms")
        index = f'(data.index - pd.Timedelta("{offset}"))'
    return (
        "These times are a little early or late. In each sequence, round them before you fill the "
        f'gaps: data.groupby({index}.round("{name}")).first().asfreq("{name}").'
    )
