import numpy as np
import pandas as pd
import pytest

from bayeshsmm.data import read_sequences

DAYS = pd.date_range("2021-03-01", periods=40)
REGULAR = [
    *(
        pd.date_range("2021-01-01", periods=40, freq=freq)
        for freq in ["D", "B", "W", "MS", "ME", "BME", "QS", "YE", "SMS", "bh", "15min", "WOM-3FRI"]
    ),
    *(
        pd.date_range("2021-03-27", periods=40, freq=freq, tz="Europe/Paris")
        for freq in ["h", "D", "MS"]
    ),
    pd.date_range("2021-01-01", periods=40, freq="MS") + pd.Timedelta(days=14),
    pd.period_range("1951Q2", periods=40, freq="Q"),
    pd.bdate_range("2021-01-01", periods=40).to_period("D"),
    pd.timedelta_range("0s", periods=40, freq="30s"),
    pd.Index(DAYS.date),
    DAYS.strftime("%Y-%m-%d"),
]


def series(index):
    """Drop any declared frequency, as reading from a file does."""
    return pd.Series(1.0, pd.Index(list(index)))


@pytest.mark.parametrize("index", REGULAR)
def test_regular_calendars_are_kept(index):
    assert read_sequences(series(index)).index.equals(index)
    assert len(read_sequences([series(index[10:]), series(index[:20])]).index) == 50


@pytest.mark.parametrize("index", REGULAR)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.delete(np.arange(40), 12), "skips"),
        (np.r_[:12, 11:40], "repeats a time: position 12"),
        (np.r_[:11, 12, 11, 13:40], "not sorted: position 12"),
    ],
)
def test_irregular_times_are_refused_with_remedies(index, rows, message):
    with pytest.raises(ValueError, match=f"{message}.*sort_index.*asfreq.*reset_index"):
        read_sequences(series(index[rows]))


@pytest.mark.parametrize("freq", ["D", "B", "MS"])
def test_the_error_points_at_the_gap(freq):
    index = pd.date_range("2021-01-01", periods=40, freq=freq).delete(12)
    with pytest.raises(ValueError, match=rf"position 12 \({index[12].date()}\)"):
        read_sequences(series(index))


def test_a_declared_frequency_vouches_for_holidays_but_not_for_running_backwards():
    trading = pd.bdate_range("2021-03-01", periods=9, freq="C", holidays=["2021-03-03"])
    assert read_sequences(pd.Series(1.0, trading)).index.equals(trading)
    with pytest.raises(ValueError, match="not sorted"):
        read_sequences(pd.Series(1.0, DAYS[::-1]))


def test_each_of_many_sequences_is_checked():
    gapped = series(DAYS.delete(3))
    for first in (series(DAYS), series(DAYS.tz_localize("UTC")), [1.0]):
        with pytest.raises(ValueError, match=r"position 3 \(2021-03-05\) of sequence 'b'"):
            read_sequences({"a": first, "b": gapped})
    stacked = pd.concat({"a": series(DAYS), "b": gapped})
    with pytest.raises(ValueError, match="of sequence 'b'"):
        read_sequences(stacked.groupby(level=0))
    with pytest.raises(ValueError, match="groupby"):
        read_sequences(stacked)


def test_a_missing_time_is_refused():
    with pytest.raises(ValueError, match="no time at position 2"):
        read_sequences(series(DAYS.insert(2, pd.NaT)))
