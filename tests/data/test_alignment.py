"""Known states and covariates, which are both matched to the data."""

import numpy as np
import pandas as pd
import pytest

from bayeshsmm.data import read_covariates, read_known_states, read_sequences

STATES = ("dry", "wet")
DAYS = pd.date_range("2020-01-01", periods=3)
DATED = read_sequences(pd.Series([0.0, 1.0, 2.0], DAYS))
LONG = pd.DataFrame(
    {"id": list("babab"), "y": 0.0, "x": [3, 1, 4, 2, 5], "z": [None, "wet", "dry", None, "wet"]}
)
GROUPED = read_sequences(LONG.groupby("id")["y"])
X = pd.DataFrame({"x": [1.0, 2.0, 3.0], "unused": np.nan}, DAYS)


@pytest.mark.parametrize(
    "known",
    [
        [None, "wet", "dry"],
        pd.Series([np.nan, "wet", "dry"]),
        pd.Series([pd.NA, "wet", "dry"], DAYS, dtype="category"),
        np.ma.masked_equal(["?", "wet", "dry"], "?"),
    ],
)
def test_known_states_of_one_sequence(known):
    result = read_known_states(known, DATED, STATES)[0]
    assert result.tolist() == [-1, 1, 0]
    assert result.dtype == np.int64


@pytest.mark.parametrize(
    "known",
    [
        [["wet", None], [None, "dry", "wet"]],
        {"b": [None, "dry", "wet"], "a": ["wet", None], "c": ["dry"]},
        LONG.groupby("id", sort=False)["z"],
        LONG["z"],
        pd.Series(["wet", None, None, "dry", "wet"], GROUPED.index),
    ],
)
def test_known_states_of_many_sequences(known):
    assert read_known_states(known, GROUPED, STATES)[0].tolist() == [1, -1, -1, 0, 1]


@pytest.mark.parametrize("known", [[None, [1.0, 0, 1]], {"a": None, "b": [1, 0, 1]}])
def test_a_sequence_may_have_no_known_state(known):
    assert read_known_states(known, GROUPED, (0, 1))[0].tolist() == [-1, -1, 1, 0, 1]


@pytest.mark.parametrize(
    ("known", "data", "message"),
    [
        (["wet", "dry"], DATED, "has 2 rows, but 3"),
        (["wet", "damp", None], DATED, "known state 'damp' at position 1"),
        ([0, -1, 1], DATED, "None or NaN"),
        (pd.Series("wet", DAYS.shift(1)), DATED, r"2020-01-02 at position 0 \(2020-01-01\)"),
        (["wet"] * 5, GROUPED, "one sequence of 5 rows, but there are 2"),
        ([["wet"] * 3, ["dry"] * 2], GROUPED, "3 rows for sequence 'a'"),
        ({"a": ["wet"] * 2, "c": ["dry"] * 3}, GROUPED, "nothing for sequence 'b'"),
        ([["wet"]] * 3, GROUPED, "3 sequences"),
    ],
)
def test_misaligned_or_unknown_states(known, data, message):
    with pytest.raises(ValueError, match=message):
        read_known_states(known, data, STATES)


@pytest.mark.parametrize("table", [X, X.reset_index(), X["x"], [X], X.to_xarray()])
def test_covariates_of_one_sequence(table):
    expected = pd.DataFrame({"x": [1.0, 2.0, 3.0]})
    pd.testing.assert_frame_equal(read_covariates(table, DATED, ["x"]), expected)
    pd.testing.assert_frame_equal(read_covariates(table, None, ["x"], lengths=3), expected)


@pytest.mark.parametrize(
    "tables",
    [
        LONG,
        LONG.groupby("id"),
        LONG.groupby("id", sort=False),
        [part for _, part in LONG.groupby("id")],
        {key: part.reset_index() for key, part in LONG.groupby("id", sort=False)},
    ],
)
def test_covariates_follow_the_order_of_the_sequences(tables):
    result = read_covariates(tables, GROUPED, ["x", "id"])
    assert result.to_dict("list") == {"x": [1, 2, 3, 4, 5], "id": list("aabbb")}
    assert result.index.equals(pd.RangeIndex(5))


def test_no_variables_need_no_covariates():
    assert read_covariates(None, GROUPED, []).shape == (5, 0)
    assert read_covariates([X, X], None, [], lengths=[3, 3]).shape == (6, 0)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (None, "need the covariates 'x'"),
        (X[:2], "2 rows, but 3"),
        (X[::-1], "index of covariates differs"),
        (X.tz_localize("UTC"), "index of covariates differs"),
        (X.set_axis([7, 8, 9]), "index of covariates differs"),
        (X.rename(columns={"x": "X "}), "no column 'x'.*letter case"),
        (X.replace(2, np.nan), r"'x' is missing at position 1 \(2020-01-02\)"),
        (X.replace(3, np.inf), "'x' is inf at position 2"),
    ],
)
def test_bad_covariates(table, message):
    with pytest.raises(ValueError, match=message):
        read_covariates(table, DATED, ["x"])


@pytest.mark.parametrize("data", [np.zeros(3), pd.Series(np.zeros(3))])
def test_dated_covariates_matched_by_position_must_be_in_order(data):
    with pytest.raises(ValueError, match="not sorted"):
        read_covariates(X[::-1], read_sequences(data), ["x"])


def test_covariates_without_data_are_checked_against_lengths():
    with pytest.raises(ValueError, match="3 rows for sequence 1, but 4"):
        read_covariates([X, X], None, ["x"], lengths=[3, 4])
    with pytest.raises(TypeError, match="DataFrame"):
        read_covariates({"x": [1, 2, 3]}, None, ["x"], lengths=3)
