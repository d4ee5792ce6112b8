import json
import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayeshsmm.data import Design

RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(
    {
        "x": RNG.uniform(1, 9, 60),
        "wind speed": RNG.uniform(1, 2, 60),
        "site": RNG.choice(["north", "east", "west"], 60),
        "month": np.arange(60) % 4 + 1,
        "flag": RNG.random(60) < 0.5,
    }
)
FORMULAS = [
    "~ 1",
    "x",
    "~ x * site",
    "~ x:site + flag",
    "~ `wind speed` + log(`wind speed`)",
    "~ C(month) + I(x**2) + {x / 2}",
    "~ C(site, contr.treatment('west')) + C(month, contr.sum)",
    "~ C(site, Treatment(reference='west')) + C(month, levels=[4, 3, 2, 1])",
    "~ C(month, contr.poly) + C(site, contr.helmert)",
    "~ center(x) + scale(np.exp(`wind speed`))",
    "~ poly(x, 3)",
    "~ bs(x, df=5):site",
    "~ bs(x, knots=[3, 5], degree=2)",
    "~ cr(x, df=4, constraints='center')",
    "~ cc(x, df=4, lower_bound=0, upper_bound=10, constraints='center')",
    "~ np.sin(2 * np.pi * x / 7) + I(x > 5) + I((site == 'east') & flag) + np.maximum(x, 3)",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_matrix_is_formulaics(formula):
    design = Design(formula).coded(TABLE)
    expected = formulaic.model_matrix(formula, TABLE, context={})
    assert design.terms == tuple(expected.columns)
    assert_allclose(design.matrix(TABLE), expected.to_numpy(dtype=float), atol=1e-12)


@pytest.mark.parametrize("formula", FORMULAS)
def test_the_coding_survives_saving_and_applies_to_one_row(formula):
    design = Design(formula).coded(TABLE)
    saved = json.dumps(design.to_dict(), allow_nan=False)
    for copy in (Design.from_dict(json.loads(saved)), pickle.loads(pickle.dumps(design))):
        assert copy == design and hash(copy) == hash(design)
        assert_array_equal(copy.matrix(TABLE), design.matrix(TABLE))
        assert_allclose(copy.matrix(TABLE[7:8]), design.matrix(TABLE)[7:8], atol=1e-12)


def test_a_design_before_and_after_coding():
    design = Design("~ log(x) + C(site, contr.sum):`wind speed` + x")
    assert set(design.variables) == {"x", "site", "wind speed"}
    assert Design.from_dict(design.to_dict()) == design
    coded = design.coded(TABLE)
    assert design.terms is None
    assert coded.coded(TABLE[:9]) is coded
    with pytest.raises(ValueError, match="not coded"):
        design.matrix(TABLE)


def test_an_intercept_needs_no_columns():
    table = pd.DataFrame(index=range(2))
    assert Design("~ 1").coded(table).matrix(table).tolist() == [[1], [1]]


def test_dtypes_do_not_change_the_coding():
    design = Design("~ x + site + C(month) + flag + I(month * 100 * x)")
    for untidy in (
        TABLE.convert_dtypes(),
        TABLE.astype(object),
        TABLE.astype({"month": "int8", "site": "category"}),
        TABLE.astype({"month": float}),
    ):
        assert design.coded(untidy) == design.coded(TABLE)
        assert_allclose(design.coded(TABLE).matrix(untidy), design.coded(TABLE).matrix(TABLE))


def test_categories_keep_their_order_and_lose_unused_levels():
    table = TABLE.astype({"site": pd.CategoricalDtype(["west", "south", "north", "east"])})
    assert Design("~ site").coded(table).terms == ("Intercept", "site[T.north]", "site[T.east]")
    binned = pd.DataFrame({"bin": pd.cut(TABLE.x, [0, 5, 10])})
    assert_array_equal(Design("~ bin").coded(binned).matrix(binned)[:, 1], TABLE.x > 5)


def test_numbers_stored_as_text_do_not_become_a_factor_unasked():
    table = pd.DataFrame({"dose": ["1.5", "2", "n/a", "2"]})
    with pytest.raises(ValueError, match="stored as text, along with 'n/a'"):
        Design("~ dose").coded(table)
    assert len(Design("~ C(dose)").coded(table.astype("category")).terms) == 3


def test_levels_are_read_as_labels_are():
    table = pd.DataFrame({"site": ["north", "south ", "south", " north"]})
    design = Design("~ site").coded(table)
    assert design.matrix(table)[:, 1].tolist() == [0, 1, 1, 0]
    for odd in ("North", "NA"):
        with pytest.raises(ValueError, match=f"level '{odd}'|from '{odd}'"):
            Design("~ site").coded(pd.DataFrame({"site": ["north", "south", odd]}))


def test_a_column_may_share_its_name_with_a_function():
    table = pd.DataFrame({"scale": [1.0, 2.0, 3.0]})
    assert Design("~ scale(scale)").coded(table).matrix(table)[:, 1].tolist() == [-1, 0, 1]


@pytest.mark.parametrize("spline", ["cr(x, df=4)", "cc(x, df=4, period=10)"])
def test_cubic_splines_do_not_repeat_the_intercept(spline):
    assert len(Design(f"~ {spline}").coded(TABLE).terms) == 5


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x + I(2 * x + 1)", r"'I\(2 \* x \+ 1\)' is a combination of 'Intercept', 'x'"),
        ("~ I(x > 99)", "always zero"),
        ("~ C(x > 99)", "single level"),
        ("~ 0", "no terms"),
        ("y ~ x", "right-hand side"),
        ("~ x | site", "right-hand side"),
        ("~ .", "right-hand side"),
        ("~ log(x", "Cannot read"),
        ("~ x +", "Cannot read"),
        ("~ I(2)", "uses no covariate"),
        ("~ absent", "no column 'absent'"),
        ("~ I(x + RNG)", "no column 'RNG'"),
        ("~ C(site, contr.treatment('south'))", "'south'"),
        ("~ C(site, levels=3)", "must be a list"),
        ("~ log(site)", r"Cannot compute 'log\(site\)'"),
        ("~ log(month - 1)", "-inf at position 0"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(ValueError, match=message):
        Design(formula).coded(TABLE)


@pytest.mark.parametrize(
    ("formula", "row", "message"),
    [
        ("~ site", {"site": "North"}, "level 'North' at position 0.*letter case"),
        ("~ C(month)", {"month": 7}, "level 7"),
        ("~ x", {"x": "high"}, "'high'"),
        ("~ x", {"x": np.nan}, "missing"),
        ("~ x", {"x": pd.Timestamp("2020")}, "holds times"),
        ("~ bs(x, df=4)", {"x": 50}, "extrapolation"),
    ],
)
def test_bad_new_data(formula, row, message):
    with pytest.raises(ValueError, match=message):
        Design(formula).coded(TABLE).matrix(pd.DataFrame([row]))


@pytest.mark.parametrize(
    "term",
    [
        "print(x)",
        "np.load(x)",
        "np.random.rand(x)",
        "np.add(x, x, x)",
        "np.exp(x, out=x)",
        "I(x.values)",
        "x.mean()",
        "I(x[0])",
        "{(lambda: x)()}",
        "I([v for v in x])",
        "I(f'{x}')",
        "center(x, _state=x)",
        "center(**x)",
        "C(site, contr.sum.mro())",
    ],
)
def test_only_listed_operations_are_accepted(term):
    with pytest.raises(ValueError, match="not allowed"):
        Design.from_dict({"formula": f"~ {term}", "terms": None, "coding": None})


def test_formulaic_is_given_nothing_to_evaluate(monkeypatch):
    def refuse(*arguments, **options):
        raise AssertionError("A formula reached eval.")

    monkeypatch.setattr("formulaic.materializers.base.stateful_eval", refuse)
    for formula in FORMULAS:
        Design.from_dict(Design(formula).coded(TABLE).to_dict()).matrix(TABLE)


def test_an_edited_file_is_noticed():
    saved = Design("~ site").coded(TABLE).to_dict()
    with pytest.raises(ValueError, match="saved with"):
        Design.from_dict({**saved, "terms": ["Intercept"]}).matrix(TABLE)
    with pytest.raises(ValueError, match="to_dict"):
        Design.from_dict({"formula": "~ site"})
