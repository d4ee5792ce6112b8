import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from Bio.Seq import Seq
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bayeshsmm.data import read_sequences

NAN = np.nan
GAPPED = [1.0, NAN, 2.0, 4.0]


@pytest.mark.parametrize(
    "data",
    [
        GAPPED,
        (1, None, 2, 4),
        [1, pd.NA, Decimal(2), np.float32(4)],
        np.array(GAPPED),
        np.array(GAPPED, dtype=np.float32),
        np.array(GAPPED, dtype=">f8"),
        np.array(GAPPED)[:, None],
        np.array([1, None, 2, 4], dtype=object),
        np.ma.masked_equal([1, -999, 2, 4], -999),
        np.ma.masked_invalid([[1], [np.inf], [2], [4]]),
        pd.Series(GAPPED, index=[9, 5, 6, 10]),
        pd.Series(GAPPED, dtype="Int8"),
        pd.Series(GAPPED, dtype="Float32"),
        pd.Series(GAPPED, dtype="Sparse[float]"),
        pd.Series(GAPPED, dtype=pd.CategoricalDtype([4, 2, 1])),
        pd.array(GAPPED, dtype="Int64"),
        pd.Index(GAPPED),
        pd.DataFrame({"y": GAPPED}),
        xr.DataArray(GAPPED, dims="time"),
        xr.Dataset({"y": ("time", GAPPED)}),
    ],
)
def test_numbers_read_the_same_however_they_are_held(data):
    sequences = read_sequences(data)
    assert_array_equal(sequences.numbers(0), GAPPED)
    assert sequences.values.shape == (4, 1)
    assert sequences.values.dtype == np.float64
    assert sequences.keys is None
    assert sequences.ends.tolist() == [4]
    assert_array_equal(sequences.codes(0, (4, 2.0, True), remedy=""), [2, NAN, 1, 0])


@pytest.mark.parametrize(
    "data",
    [
        "GATG",
        b"GATG",
        list("GATG"),
        iter("GATG"),
        np.array(list("GATG")),
        np.array(list("GxAxTxG"))[::2],
        np.frombuffer(b"GATG", dtype="S1"),
        pd.Series(list("GATG"), dtype="string"),
        pd.Categorical(list("GATG")),
    ],
)
def test_letters_read_the_same_however_they_are_held(data):
    sequences = read_sequences(data)
    assert sequences.labels == (("A", "G", "T"),)
    assert sequences.values[:, 0].tolist() == [1, 0, 2, 1]


@pytest.mark.parametrize("missing", [None, NAN, pd.NA])
def test_missing_labels_do_not_become_text(missing):
    sequences = read_sequences([missing, "wet", "dry", missing])
    assert sequences.symbols(0) == ("dry", "wet")
    assert_array_equal(sequences.values[:, 0], [NAN, 1, 0, NAN])


@pytest.mark.parametrize(
    ("data", "symbols"),
    [
        ([2.0, 1.0, NAN, 2.5], (1, 2, 2.5)),
        ([True, False], (False, True)),
        ([True, None, False], (False, True)),
        (pd.array([True, None, False]), (False, True)),
        ([np.array([True, False]), [None, None]], (False, True)),
        (pd.Categorical(["lo"], ["lo", "hi"]), ("lo", "hi")),
        (["b", 10, 9], (9, 10, "b")),
        (np.array([2**60 + 1, 2**60]), (2**60, 2**60 + 1)),
        ([NAN, NAN], ()),
        ([b"b", NAN, b"a"], ("a", "b")),
        ("é→é", ("é", "→")),
    ],
)
def test_symbols_are_plain_values(data, symbols):
    assert repr(read_sequences(data).symbols(0)) == repr(symbols)


LONG = pd.DataFrame({"id": list("babab"), "y": [3, 1, 4, 2, 5]})


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        ([[1, 2], [3, 4, 5]], [0, 1]),
        ((np.array([1, 2]), np.array([3.0, 4, 5])), [0, 1]),
        ([np.array([[1], [2]]), np.array([[3], [4], [5]])], [0, 1]),
        ([pd.Series([1, 2]), range(3, 6)], [0, 1]),
        ({"a": [1, 2], "b": [3, 4, 5]}.values(), [0, 1]),
        ({"a": [1, 2], "b": pd.Series([3, 4, 5])}, ["a", "b"]),
        (LONG.groupby("id"), ["a", "b"]),
        (LONG.groupby("id")["y"], ["a", "b"]),
        (LONG.assign(z=0).groupby("id", as_index=False)[["y"]], ["a", "b"]),
        (LONG.groupby("id", as_index=False)["y"], ["a", "b"]),
        (LONG.set_index("id").groupby(level=0), ["a", "b"]),
        (LONG.assign(k=1).groupby(["id", "k"]), [("a", 1), ("b", 1)]),
        (
            LONG.astype({"id": pd.CategoricalDtype(list("axb"))}).groupby("id", observed=False),
            ["a", "b"],
        ),
        (xr.DataArray(LONG.y, {"id": ("t", list("babab"))}, "t").groupby("id"), ["a", "b"]),
    ],
)
def test_many_sequences(data, keys):
    sequences = read_sequences(data)
    assert sequences.numbers(0).tolist() == [1, 2, 3, 4, 5]
    assert (sequences.starts.tolist(), sequences.lengths.tolist()) == ([0, 2], [2, 3])
    assert sequences.keys.tolist() == keys
    assert len(sequences.index) == 5


def test_groups_keep_the_order_of_the_groupby():
    sequences = read_sequences(LONG.groupby("id", sort=False))
    assert sequences.numbers(0).tolist() == [3, 4, 5, 1, 2]
    assert sequences.index.tolist() == [("b", 0), ("b", 2), ("b", 4), ("a", 1), ("a", 3)]
    assert sequences.index.names == ["id", None]


def test_grouping_by_period_and_by_level():
    days = pd.date_range("2020-12-30", periods=4, name="date")
    shuffled = pd.Series([1, 2, 3, 4], days).iloc[[2, 0, 3, 1]]
    by_year = read_sequences(shuffled.groupby(pd.Grouper(freq="YS")))
    assert by_year.numbers(0).tolist() == [1, 2, 3, 4]
    assert by_year.index.names == ["sequence", "date"]
    index = pd.MultiIndex.from_product([["a", "b"], days], names=["id", "date"])
    assert read_sequences(pd.Series(1, index).groupby("id")).index.equals(index)


def test_sequences_share_one_set_of_labels():
    sequences = read_sequences({"x": "CA", "y": ["T", None], "z": [None], "w": Seq("G")})
    assert sequences.labels == (tuple("ACGT"),)
    assert_array_equal(sequences.values[:, 0], [1, 0, 3, NAN, NAN, 2])
    declared = read_sequences([pd.Categorical(["hi"], ["lo", "hi"]), ["lo", "extra"]])
    assert declared.labels == (("lo", "hi", "extra"),)
    assert declared.values[:, 0].tolist() == [1, 0, 2]


ROWS = [[1.0, 2.0], [NAN, 4.0], [5.0, 6.0]]
FRAME = pd.DataFrame(ROWS, columns=["u", "v"])


@pytest.mark.parametrize(
    "data",
    [
        ROWS,
        [(1, 2), (None, 4), (5, 6)],
        list(np.array(ROWS)),
        np.asfortranarray(ROWS),
        np.ma.masked_equal([[1, 2], [0, 4], [5, 6]], 0),
        pd.DataFrame(ROWS),
        FRAME[["v", "u"]].assign(other="x"),
        FRAME.to_records(index=False),
        FRAME.to_xarray(),
        xr.DataArray(np.transpose(ROWS), {"channel": ["u", "v"]}, ("channel", "time")),
        [ROWS[:1], ROWS[1:]],
        [FRAME[:1], FRAME[["v", "u"]][1:]],
        {"a": np.array(ROWS[:1]), "b": np.array(ROWS[1:])},
        FRAME.assign(id=[0, 1, 1]).groupby("id"),
    ],
)
def test_vectors(data):
    sequences = read_sequences(data, vector=True, columns=["u", "v"])
    assert_array_equal(sequences.values, ROWS)
    assert sequences.values.flags.c_contiguous
    assert sequences.columns == ("u", "v")


@pytest.mark.parametrize(
    ("data", "ends"),
    [([1, 2, 3], [3]), ([[1], [2], [3]], [3]), ([[1], [2, 3]], [1, 3]), (FRAME, [3])],
)
def test_vectors_of_one_named_column(data, ends):
    assert read_sequences(data, vector=True, columns=["u"]).ends.tolist() == ends


def test_tables_are_matched_by_column_name():
    assert_array_equal(read_sequences([FRAME[:1], FRAME[["v", "u"]][1:]], vector=True).values, ROWS)


def test_columns_of_rows_keep_their_own_types():
    sequences = read_sequences([[0.5, "run"], [NAN, "rest"]], vector=True)
    assert sequences.labels == (None, ("rest", "run"))
    assert_array_equal(sequences.values, [[0.5, 1], [NAN, 0]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.zeros((3, 6)), {}, r"shape \(3, 6\).*list\(data\)"),
        (np.zeros((2, 3, 4)), {"vector": True}, r"shape \(2, 3, 4\).*list\(data\)"),
        (FRAME, {}, "2 columns: 'u', 'v'. Select one"),
        (FRAME, {"columns": ["u", "w"]}, "no column 'w'"),
        (FRAME[["u", "u"]], {"vector": True}, "several columns named 'u'"),
        (np.zeros((4, 3)), {"columns": ["u", "v"]}, "2 columns are expected"),
        (["ACGTAC", "GGCAT"], {}, r"whole sequences.*dict\(enumerate"),
        (["AABBA", "BBBAAB"], {}, "whole sequences"),
        ([1, 2, [3]], {}, "ragged.*item 2"),
        ([[1, 2], [3]], {"vector": True}, "ragged.*item 1"),
        ([FRAME.u, FRAME.v], {"vector": True}, "put them in a DataFrame"),
        ({"u": [1, 2], "v": [3, 4]}, {"vector": True}, "put them in a DataFrame"),
        ([np.ones((2, 2)), np.ones((2, 3))], {"vector": True}, "Sequence 1: It has 3 columns"),
        ([FRAME, FRAME.add_prefix("x")], {"vector": True}, "Sequence 1: Its columns"),
        ([], {}, "empty"),
        ({}, {}, "empty"),
        ("", {}, "empty"),
        (pd.DataFrame(), {}, "empty"),
        (pd.Series([], dtype=float), {}, "empty"),
        (LONG[:0].groupby("id"), {}, "empty"),
        ({"a": [1], "b": []}, {}, "Sequence 'b' is empty"),
        ([[], [1]], {}, "Sequence 0 is empty"),
        ({"a": [1], "b": [0, -np.inf]}, {}, "-inf at position 1 of sequence 'b'"),
        (FRAME.replace(4, np.inf), {"vector": True}, "position 1 in column 'v'"),
        (LONG.assign(id=[1, 1, None, 2, 2]).groupby("id"), {}, "Row 2 belongs to no sequence"),
    ],
)
def test_wrong_shapes_and_values_say_what_to_do(data, options, message):
    with pytest.raises(ValueError, match=message):
        read_sequences(data, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "not a sequence"),
        (3.0, "not a sequence"),
        (np.float64(3), "not a sequence"),
        ({1, 2}, "no order"),
        ("genome.fasta", "file name.*read_fasta"),
        ({"a": 1}, "Sequence 'a'.*not a sequence"),
        (pd.Series([[1], [2, 3]]), "to_dict"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=2)}), "Column 'day'.*set_index"),
        ([1j, 2], "complex"),
    ],
)
def test_wrong_types_say_what_to_do(data, message):
    with pytest.raises(TypeError, match=message):
        read_sequences(data)


@pytest.mark.parametrize("labels", [["ATG", "GCC"], ["sunny", "rain"], ["0000", "0001", "0000"]])
def test_words_and_codons_are_labels(labels):
    assert read_sequences(labels).symbols(0) == tuple(sorted(set(labels)))


def test_errors_name_the_value_its_place_and_the_remedy():
    dated = pd.Series(["1.5", "2", "n/a"], pd.date_range("2012-01-11", periods=3))
    place = r"position 2 \(2012-01-13\) of sequence 'a'"
    with pytest.raises(ValueError, match=f"'n/a' at {place}.*to_numeric"):
        read_sequences({"a": dated}).numbers(0)
    with pytest.raises(ValueError, match=r"state 3 at position 1 is not among 1, 2, 4\. Do this"):
        read_sequences([1, 3, 6, -1]).codes(0, (1, 2, 4), noun="state", remedy="Do this.")
    with pytest.raises(ValueError, match="differs from 'wet' only in letter case or whitespace"):
        read_sequences(["dry", "Wet "]).codes(0, ("dry", "wet"), remedy="")


def test_an_unused_category_is_not_an_unseen_symbol():
    sequences = read_sequences(pd.Categorical(["b"], ["a", "b"]))
    assert sequences.codes(0, ("b",), remedy="").tolist() == [0]


def test_input_is_neither_copied_nor_changed():
    array = np.arange(6.0)
    sequences = read_sequences(array)
    assert np.shares_memory(sequences.values, array)
    assert array.flags.writeable and array.shape == (6,)
    assert not sequences.values.flags.writeable
    assert read_sequences(sequences) is sequences


def test_sequences_pickle():
    sequences = read_sequences(LONG.groupby("id"))
    assert pickle.loads(pickle.dumps(sequences)).index.equals(sequences.index)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["a", "b", 3, None]), min_size=1), min_size=1))
def test_containers_agree_and_lose_nothing(parts):
    flat = [value for part in parts for value in part]
    owner = np.repeat(range(len(parts)), [len(part) for part in parts])
    for data in (
        parts,
        {str(number): pd.Series(part, dtype=object) for number, part in enumerate(parts)},
        pd.Series(flat, dtype=object).groupby(owner),
    ):
        sequences = read_sequences(data)
        symbols = sequences.symbols(0)
        codes = sequences.codes(0, symbols, remedy="")
        assert [None if np.isnan(code) else symbols[int(code)] for code in codes] == flat
        assert sequences.lengths.tolist() == [len(part) for part in parts]


def test_categories_in_another_order_keep_their_meaning():
    parts = [pd.Series(pd.Categorical(["a"], order)) for order in (["a", "b"], ["b", "a"])]
    assert read_sequences(parts).values[:, 0].tolist() == [0, 0]
