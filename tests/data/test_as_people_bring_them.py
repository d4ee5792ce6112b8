"""Stacked tables, typed labels and other libraries' containers."""

import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from numpy.testing import assert_allclose, assert_array_equal

import bayeshsmm as bh
from bayeshsmm.data import read_sequences

MODEL = bh.HMM(
    ["a", "b"], transition=[[0.9, 0.1], [0.2, 0.8]], emission=bh.emission.Normal([0, 4], 1)
)
WITH_X = MODEL.replace(formulas={"emission_mu": "~ x"}).with_params(
    emission_mu_coef=[[0, 1], [4, 1]]
)
RNG = np.random.default_rng(0)
# Three animals, whose rows alternate as a logger writes them.
TABLE = pd.DataFrame(
    {
        "animal": list("zxy") * 12,
        "day": pd.date_range("2020-01-01", periods=12).repeat(3),
        "y": 4 * RNG.integers(2, size=36) + RNG.normal(size=36),
        "x": RNG.normal(size=36),
    }
)
APART = {name: rows.y.to_numpy() for name, rows in TABLE.groupby("animal")}


@pytest.mark.parametrize(
    "data",
    [
        TABLE.set_index(["animal", "day"]).y,
        TABLE.set_index(["animal", "day"]).sort_index().y,
        TABLE.assign(site=1).set_index(["site", "animal", "day"]).y,
        pd.concat({name: pd.Series(y) for name, y in APART.items()}),
        pd.DataFrame(APART).T.rename(columns="day {}".format).stack(),
        dict(pd.DataFrame(APART).T.iterrows()),
        pl.from_pandas(TABLE[["animal", "y"]]).group_by("animal"),
        pa.table(TABLE[["animal", "y"]]).group_by("animal"),
    ],
)
def test_stacked_and_grouped_sequences_stay_apart(data):
    assert MODEL.loglik(data) == pytest.approx(MODEL.loglik(APART))


def test_an_index_that_may_be_a_calendar_is_refused():
    months = pd.MultiIndex.from_product([[2001, 2002], range(1, 13)], names=["year", "month"])
    panel = pd.MultiIndex.from_product([range(12), ["a", "b"]], names=["t", "unit"])
    for index in (months, panel):
        with pytest.raises(ValueError, match="may tell the time or name sequences"):
            MODEL.loglik(pd.Series(0.0, index))


@pytest.mark.parametrize("table", [TABLE, TABLE.set_index("day")])
def test_results_go_into_the_table_and_back_in(table):
    data = table.groupby("animal").y
    path, score = MODEL.viterbi(data)
    filled = table.assign(by_label=path.droplevel(0), by_position=path.to_numpy())
    filled["p"] = MODEL.smooth(data)["b"].to_numpy()
    for name, rows in filled.groupby("animal"):
        assert_array_equal(rows.by_label, MODEL.viterbi(APART[name])[0])
        assert_array_equal(rows.by_position, rows.by_label)
        assert_allclose(rows.p, MODEL.smooth(APART[name])["b"])
    assert MODEL.loglik(data, known_states=path) == pytest.approx(score)
    assert bh.count_transitions(path).sum() == 33
    drawn = MODEL.sample_states(data, 2, random_seed=0).isel(draw=0)
    assert bh.count_transitions(drawn).sum() == 33
    assert np.isfinite(MODEL.loglik(data, known_states=drawn))


def test_a_stacked_table_takes_its_own_columns_and_results():
    table = TABLE.set_index(["animal", "day"])
    expected = WITH_X.loglik(TABLE.groupby("animal").y, covariates=TABLE)
    for covariates in (table, table.sort_index(), TABLE):
        assert WITH_X.loglik(table.y, covariates=covariates) == pytest.approx(expected)
    path, score = MODEL.viterbi(table.y)
    assert path.index.equals(table.index)
    for known in (path, path.to_numpy(), path.sort_index()):
        assert MODEL.loglik(table.y, known_states=known) == pytest.approx(score)


@pytest.mark.parametrize(
    "convert", [pl.DataFrame, lambda d: pl.LazyFrame(d), pa.table, pa.record_batch]
)
def test_polars_and_arrow_tables(convert):
    columns = {"step": [1.0, None, 3.0, 0.5], "kind": ["u", "v", None, "u"], "x": [0, 1, 2, 1]}
    found = read_sequences(convert(columns), columns=["kind", "step"])
    assert found.labels == (("u", "v"), None)
    assert_array_equal(found.values, [[0, 1], [1, np.nan], [np.nan, 3], [0, 0.5]])
    y = [0.1, 5.0, 2.0, 1.0]
    expected = WITH_X.loglik(y, covariates=pd.DataFrame(columns))
    for series in (pl.Series(y), pa.array(y), pa.chunked_array([y])):
        assert WITH_X.loglik(series, covariates=convert(columns)) == expected


def test_a_polars_enum_declares_its_labels():
    series = pl.Series(["lo", "hi", None], dtype=pl.Enum(["lo", "mid", "hi"]))
    assert read_sequences(series).symbols() == ("lo", "mid", "hi")


@pytest.mark.parametrize("holder", [list, np.array, pd.Series, pd.Categorical])
def test_spaces_and_unicode_forms_make_no_new_label(holder):
    typed = holder(["café", "cafe\u0301", " tea", "tea\u00a0", "\ufeffcafé", "tea"])
    clean = ["café", "café", "tea", "tea", "café", "tea"]
    assert_array_equal(bh.count_transitions(typed, ["café", "tea"]), bh.count_transitions(clean))
    assert set(bh.fit_mle(bh.MarkovChain(), typed).model.states) == {"café", "tea"}
    assert bh.spells(typed).length.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize("odd", ["Wet", "NA", "nan", "", " ", "NULL"])
def test_doubtful_labels_must_be_declared(odd):
    labels, states = ["wet", "dry", odd, "wet"], ["dry", "wet", odd]
    for call in (
        bh.spells,
        bh.count_transitions,
        lambda y: bh.fit_mle(bh.HMM(1, emission=bh.emission.Categorical()), y),
    ):
        with pytest.raises(ValueError, match="declare it") as refusal:
            call(labels)
        assert repr(odd) in str(refusal.value)
    assert bh.count_transitions(labels, states).shape == (3, 3)
    assert bh.count_transitions(pd.Categorical(labels, states)).shape == (3, 3)


def test_a_path_of_doubtful_states_goes_back_in():
    path, _ = MODEL.replace(states=["EU", "NA"]).viterbi([0, 0, 4, 4])
    assert bh.spells(path).state.tolist() == ["EU", "NA"]


def test_a_plain_string_is_literal():
    assert read_sequences("aA b").symbols() == (" ", "A", "a", "b")
    assert read_sequences({"x": "aA", "y": "a "}).symbols() == (" ", "A", "a")


def test_names_of_sequences_that_differ_by_a_space_are_refused():
    with pytest.raises(ValueError, match="same name but for spaces"):
        read_sequences(pd.Series([1.0, 2.0]).groupby(["elk", "elk "]))


@pytest.mark.parametrize(
    "holder", [Seq, lambda text: SeqRecord(Seq(text)), lambda text: [Seq(text)]]
)
def test_biopython_is_read_as_fasta_is(holder):
    found = read_sequences(holder("GatNgr"))
    assert found.symbols() == tuple("ACGT")
    assert_array_equal(found.values[:, 0], [2, 0, 3, np.nan, 2, np.nan])


def test_fasta_goes_through_handles():
    for handle in (io.StringIO(), io.BytesIO()):
        bh.write_fasta({"probe": "ACGT"}, handle)
        handle.seek(0)
        assert "".join(bh.read_fasta(handle)["probe"]) == "ACGT"
    packed = gzip.open(io.BytesIO(gzip.compress(b"\xef\xbb\xbf>p\r\nac\r\ngt\r\n")))  # noqa: SIM115
    assert "".join(bh.read_fasta(packed)["p"]) == "ACGT"


def test_owners_of_other_formats_are_told_what_to_do():
    with pytest.raises(ValueError, match=r"GenBank format.*SeqIO"):
        bh.read_fasta(io.StringIO("LOCUS       X  4 bp\nORIGIN\n 1 acgt\n//\n"))
    with pytest.raises(TypeError, match="GenBank"):
        read_sequences("phage.gbk")
    with pytest.raises(ValueError, match=r"wide.*iterrows"):
        read_sequences(pd.DataFrame(APART))


DAYS = pd.date_range("2021-01-01", periods=40)
CLOCKS = [
    DAYS,
    pd.DatetimeIndex(list(DAYS)),
    DAYS.to_period(),
    DAYS.strftime("%d/%m/%Y"),
    pd.RangeIndex(1900, 1940),
]


@pytest.mark.parametrize("index", CLOCKS)
def test_future_covariates_must_come_next(index):
    table = pd.DataFrame({"x": np.arange(40.0), "y": 0.0}, index)
    past = table[:20]

    def forecast(future, data=past.y, covariates=past):
        return WITH_X.forecast(data, 5, covariates=covariates, future_covariates=future)

    expected = forecast(table[20:25])
    assert forecast(table[20:25].reset_index(drop=True)).equals(expected)
    for wrong in (table[21:26], table[15:20], table[-5:]):
        with pytest.raises(ValueError, match="future_covariates must continue"):
            forecast(wrong)
    if not isinstance(index, pd.RangeIndex):
        with pytest.raises(ValueError, match="for sequence 'b' must continue"):
            forecast(table[20:25], {"a": past.y, "b": past.y[:-1]}, {"a": past, "b": past[:-1]})


@pytest.mark.parametrize("index", CLOCKS)
def test_updates_must_come_next(index):
    y = pd.Series(np.arange(40.0) % 5, index)
    tracker = MODEL.track(y[:20])
    for wrong in (y[19:22], y[21:23], y[:3]):
        with pytest.raises(ValueError, match="An update must continue"):
            tracker.update(wrong)
    for t in range(20, 40):
        tracker.update(y[t : t + 1])
    assert tracker.loglik == pytest.approx(MODEL.loglik(y))
