import pandas as pd
import pytest

from bayeshsmm.data import read_sequences
from bayeshsmm.datasets import load


@pytest.mark.parametrize(
    ("name", "shape", "first", "value"),
    [
        ("seattle_weather", (1461, 4), pd.Timestamp("2012-01-01"), 0.0),
        ("earthquakes", (107, 1), 1900, 13),
        ("us_gnp", (135, 1), pd.Period("1951Q2"), 2.59316421),
    ],
)
def test_tables(name, shape, first, value):
    table = load(name)
    assert read_sequences(table, vector=True).values.shape == shape
    assert (table.index[0], table.iloc[0, 0]) == (first, value)


@pytest.mark.parametrize(
    ("name", "length", "start"),
    [("lambda_phage", 48502, "GGGCGG"), ("human_chr16_Z69719", 33760, "GATCCA")],
)
def test_dna(name, length, start):
    (bases,) = load(name).values()
    assert (bases.count(), "".join(bases[:6])) == (length, start)


def test_an_unknown_name_lists_the_good_ones():
    with pytest.raises(ValueError, match="seattle_weather, earthquakes"):
        load("seattle")
