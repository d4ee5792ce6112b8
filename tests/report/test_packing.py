"""A sample survives netCDF whole."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayeshsmm as bh
from bayeshsmm.models.model import read_data
from bayeshsmm.models.packing import pack, sample_from_dataset, sample_to_dataset, unpack

INDEXES = {
    "range": pd.RangeIndex(3, 11, 2, name="t"),
    "floats": pd.Index([0.5, 1.0, 1.5, 2.0]),
    "days": pd.date_range("2012-01-01", periods=4, name="day"),
    "zone": pd.date_range("2021-03-28", periods=4, freq="h", tz="Europe/Athens"),
    "utc": pd.date_range("2021-03-28", periods=4, freq="h", tz="UTC", unit="s"),
    "offset": pd.date_range("2021-03-28", periods=4, tz="+05:30"),
    "dateutil": pd.date_range("2021-03-27", periods=4, tz="dateutil/Europe/London"),
    "missing date": pd.DatetimeIndex(["2020-01-01", None]),
    "quarters": pd.period_range("1951Q2", periods=4, freq="Q"),
    "months": pd.period_range("1951-02", periods=4, freq="M"),
    "durations": pd.timedelta_range(0, periods=4, freq="30s"),
    "text": pd.Index(["a/b", "", "\0é", None]),
    "mixed": pd.Index([1, "1", (2, "x"), Decimal("0.1"), b"\xff", pd.Timestamp(0)], dtype=object),
    "calendar": pd.Index([datetime.date(2020, 1, 1), datetime.time(3, 4)]),
    "categories": pd.CategoricalIndex(["b", None, "a"], ["b", "a", "c"], ordered=True),
    "intervals": pd.interval_range(0, 4),
    "nullable": pd.Index([1, None, 3], dtype="Int64"),
    "booleans": pd.Index([True, False]),
    "levels": pd.MultiIndex.from_product(
        [["x", "y"], pd.date_range("2020", periods=2, tz="Asia/Tokyo")], names=["site", None]
    ),
}


def through_a_file(dataset, folder):
    dataset.to_netcdf(folder / "packed.nc", engine="h5netcdf")
    return xr.load_dataset(folder / "packed.nc", engine="h5netcdf")


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_an_index_keeps_its_kind(index, tmp_path):
    found = unpack(through_a_file(pack({"index": index}), tmp_path))["index"]
    pd.testing.assert_index_equal(found, index, exact=True)
    assert getattr(found, "freq", None) == getattr(index, "freq", None)


def test_grouped_data_with_known_states_and_covariates(tmp_path):
    table = pd.DataFrame(
        {
            "site": list("ababab"),
            "y": ["$x", None, "z", "$x", "z", "z"],
            "known": ["on", None, None, "off", None, None],
            "dose": np.arange(6, dtype=np.float32),
            "arm": pd.Categorical(list("uvvuuv"), ["v", "u"]),
            "treated": [True, False] * 3,
        },
        index=pd.date_range("2020", periods=3, tz="Asia/Tokyo").repeat(2),
    )
    model = bh.HMM(
        states=["on", "off"],
        emission=bh.emission.Categorical(),
        initial="free",
        formulas={"transition": "dose + arm + treated"},
    )
    groups = table.groupby("site")
    _, sample = read_data(model, groups["y"], groups["known"], groups)
    found = sample_from_dataset(through_a_file(sample_to_dataset(sample), tmp_path))
    np.testing.assert_array_equal(found.sequences.values, sample.sequences.values)
    np.testing.assert_array_equal(found.known, sample.known)
    np.testing.assert_array_equal(found.sequences.grouping.order, sample.sequences.grouping.order)
    assert found.sequences.labels == sample.sequences.labels
    pd.testing.assert_index_equal(found.sequences.index, sample.sequences.index)
    pd.testing.assert_frame_equal(found.covariates, sample.covariates)


def test_a_list_of_series_keeps_each_index(tmp_path):
    data = [pd.Series([True, False], INDEXES["days"][:2]), pd.Series([True], INDEXES["days"][3:])]
    _, sample = read_data(bh.MarkovChain(), data)
    found = sample_from_dataset(through_a_file(sample_to_dataset(sample), tmp_path))
    pd.testing.assert_index_equal(found.sequences.index, sample.sequences.index)
    assert repr(found.sequences.symbols()) == "(False, True)"
