import re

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
        (np.delete(np.arange(40), 12), "skips.*reset_index"),
        (np.r_[:12, 11:40], "repeats a time: position 12.*groupby"),
        (np.r_[:11, 12, 11, 13:40], "not sorted: position 12.*sort_index"),
    ],
)
def test_irregular_times_are_refused_with_remedies(index, rows, message):
    with pytest.raises(ValueError, match=message):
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
    for data in (stacked, stacked.groupby(level=0)):
        with pytest.raises(ValueError, match="of sequence 'b'"):
            read_sequences(data)


def test_a_missing_time_is_refused():
    with pytest.raises(ValueError, match="no time at position 2"):
        read_sequences(series(DAYS.insert(2, pd.NaT)))


def after_the_advice(data):
    """The data once the call that the error advises has been made."""
    with pytest.raises(ValueError, match="skips") as refusal:
        read_sequences(data)
    call = re.search(r"data\.\w+\(.*?\)(?=\.( |$))", str(refusal.value))[0]
    return eval(call, {"data": data, "pd": pd, "first": data.index[0], "last": data.index[-1]})


@pytest.mark.parametrize("number", [0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16, 18])
def test_the_advice_for_a_gap_keeps_every_row(number):
    mended = after_the_advice(series(REGULAR[number].delete([12, 13, 30])))
    assert np.isnan(read_sequences(mended).values[:, 0]).nonzero()[0].tolist() == [12, 13, 30]
    assert len(mended) == 40


@pytest.mark.parametrize("minute", [0, 30, 50])
def test_the_advice_for_late_fixes_keeps_every_row(minute):
    seconds = pd.to_timedelta(np.random.default_rng(0).integers(-40, 90, 200), unit="s")
    times = pd.date_range(f"2021-01-01 00:{minute}", periods=200, freq="h", tz="UTC") + seconds
    mended = after_the_advice(series(times.delete([5, 6, 100])))
    assert (len(read_sequences(mended).values), mended.count()) == (200, 197)


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%m/%d/%y",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%d/%m/%Y %H:%M",
    ],
)
def test_dates_as_text_are_checked_in_any_spelling(spelling):
    text = DAYS.strftime(spelling)
    assert read_sequences(series(text)).index.equals(text)
    for rows, fault in [(text[::-1], "not sorted"), (text.delete(20), "skips")]:
        with pytest.raises(ValueError, match=f"{fault}.*to_datetime"):
            read_sequences(series(rows))


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%m/%Y"])
def test_months_as_text_are_checked(spelling):
    text = pd.date_range("2001-01", periods=30, freq="MS").strftime(spelling)
    read_sequences(series(text))
    with pytest.raises(ValueError, match="not sorted"):
        read_sequences(series(text[::-1]))


@pytest.mark.parametrize(
    "names", [["b", "a", "c"], ["3", "1", "2"], ["1-2", "1-1"], ["May", "Jan"]]
)
def test_names_of_rows_are_no_dates(names):
    assert read_sequences(series(names)).index.tolist() == names


TABLE = pd.DataFrame(
    {"unit": list("abbabaabab" * 3), "y": np.random.default_rng(0).normal(size=30)}
)


@pytest.mark.parametrize(
    "data",
    [
        TABLE.y.drop([4, 9]),
        TABLE.y.drop([4, 9])[::-1],
        TABLE.drop([4, 9]).groupby("unit").y,
        TABLE.sort_values("unit", ignore_index=True).drop(4).groupby("unit").y,
        series([0.5, 1.0, 1.5, 2.5]),
    ],
)
def test_dropped_rows_are_refused(data):
    with pytest.raises(ValueError, match=r"skips.*reindex.*reset_index"):
        read_sequences(data)


@pytest.mark.parametrize(
    "data",
    [
        TABLE.sort_values("y").y,
        TABLE.y[::-1],
        TABLE.y[3::4],
        TABLE.groupby("unit").y,
        TABLE.sort_values("y").groupby("unit").y,
        dict(iter(TABLE.groupby("unit").y)),
        pd.concat([TABLE.y[:10], TABLE.y[:20]]),
        series(2000 + np.arange(30) / 12),
    ],
)
def test_sorted_and_grouped_rows_are_welcome(data):
    assert set(read_sequences(data).values[:, 0]) <= {*TABLE.y, 1.0}


@pytest.mark.parametrize(
    ("years", "fault"), [([2003, 2002, 2001], "not sorted"), ([2001, 2002, 2001, 2002], "repeats")]
)
def test_a_named_index_of_numbers_is_a_clock(years, fault):
    with pytest.raises(ValueError, match=fault):
        read_sequences(pd.Series(1.0, pd.Index(years, name="year")))
