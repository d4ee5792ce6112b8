import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayeshsmm.data import from_spells, spells


def values(series):
    return [None if pd.isna(value) else value for value in series]


def test_stays_of_one_sequence():
    assert spells("AABBBA").to_dict("list") == {
        "state": ["A", "B", "A"],
        "start": [0, 2, 5],
        "length": [2, 3, 1],
    }
    assert spells([0.0, 0.0, 2.0]).state.dtype == np.int64
    assert spells([True, False]).state.dtype == bool


def test_gaps_are_rows_and_stays_end_with_their_sequence():
    table = spells({"a": [1, None, None, 1], "b": [1, 1]})
    assert values(table.state) == [1, None, 1, 1]
    assert table.sequence.tolist() == list("aaab")
    assert (table.start.tolist(), table.length.tolist()) == ([0, 1, 3, 0], [1, 2, 1, 2])


def test_tables_written_by_users():
    assert from_spells({"state": ["up", "down"], "length": [2.0, 1]}).tolist() == [
        "up",
        "up",
        "down",
    ]
    unsorted = pd.DataFrame({"state": [2, 1], "start": [4, 1], "length": [1, 2]})
    assert values(from_spells(unsorted)) == [None, 1, 1, None, 2]
    mixed = from_spells({"sequence": list("bab"), "state": [1, 2, 3], "length": [1, 1, 2]})
    assert {key: part.tolist() for key, part in mixed.items()} == {"b": [1, 3, 3], "a": [2]}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"state": [1], "duration": [2]}, "'state' and 'length'"),
        ({"state": [1, 2], "length": [2, 0]}, "length in row 1 is 0"),
        ({"state": [1], "length": [1.5]}, "whole number"),
        ({"state": [1], "length": [pd.Timedelta(days=1)]}, "time steps"),
        ({"state": [1, 2], "start": [0, 1], "length": [2, 1]}, "row 1 starts before"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(ValueError, match=message):
        from_spells(table)


@pytest.mark.parametrize("states", [["a", "b"], [0, 7], [True, False], [0.5, 1.0]])
@settings(max_examples=15, derandomize=True, deadline=None)
@given(data=st.data())
def test_from_spells_inverts_spells(states, data):
    parts = data.draw(st.lists(st.lists(st.sampled_from([*states, None]), min_size=1), min_size=1))
    assert values(from_spells(spells(parts[0]))) == parts[0]
    assert [values(part) for part in from_spells(spells(parts)).values()] == parts
