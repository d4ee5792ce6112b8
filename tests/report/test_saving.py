"""Files keep everything, and bad files say what is wrong with them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.tseries.holiday import USFederalHolidayCalendar

import bayeshsmm as bh
from tests.report import fits

FIXTURES = Path(__file__).parent / "format_1"
CASES = [fits.normal, fits.machine, fits.seasonal]


def copied(result, folder):
    bh.save(result, folder / "saved.nc")
    return bh.load(str(folder / "saved.nc"))


@pytest.fixture
def saved_fit(tmp_path):
    bh.save(fits.normal()[0], tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_gives_the_same_summary_and_bootstrap(case, tmp_path):
    fit = case()[0]
    loaded = copied(fit, tmp_path)
    assert (loaded.model, loaded.loglik, loaded.notes) == (fit.model, fit.loglik, fit.notes)
    assert loaded.converged is fit.converged
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.starts, fit.starts)
    pd.testing.assert_index_equal(loaded.sample.sequences.index, fit.sample.sequences.index)
    xr.testing.assert_identical(*(each.bootstrap(2, random_seed=1) for each in (loaded, fit)))


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_posterior_gives_the_same_comparison(case, tmp_path):
    fit, idata = case()
    before, loaded = idata.copy(deep=True), copied(idata, tmp_path)
    xr.testing.assert_identical(loaded, before)
    xr.testing.assert_identical(idata, before)
    pd.testing.assert_frame_equal(*(bh.compare_estimates(fit, each) for each in (loaded, idata)))


LABEL = st.text(st.characters(), max_size=4) | st.integers() | st.floats(allow_nan=False)
LABELS = st.lists(LABEL, min_size=2, max_size=3, unique=True)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(states=LABELS, symbols=LABELS)
def test_any_states_and_symbols_survive(tmp_path_factory, states, symbols):
    model = bh.HSMM(
        states,
        sojourn=bh.sojourn.Poisson(1 / 3),
        emission=bh.emission.Categorical(np.full(len(symbols), 1 / len(symbols)), symbols),
    )
    loaded = copied(model, tmp_path_factory.mktemp("labels"))
    assert repr((loaded.states, loaded.emission.symbols)) == repr(
        (model.states, model.emission.symbols)
    )
    assert loaded == model


def test_a_model_that_waits_for_data_survives(tmp_path):
    model = bh.SemiMarkovChain(sojourn=bh.sojourn.Nonparametric(), last="dropped")
    assert copied(model, tmp_path) == model


@pytest.mark.filterwarnings("ignore:DatetimeIndex.values")  # in xarray's comparison
def test_labels_and_attributes_that_netcdf_lacks_survive_and_arviz_opens_the_file(tmp_path):
    idata = fits.normal()[1].copy()
    days = pd.date_range("2020", periods=2, tz="Asia/Tokyo")
    rows = pd.MultiIndex.from_product([["a", "b\0"], days], names=["site", "day"])
    idata["extra"] = xr.Dataset(
        {
            "path": (("state", "time"), np.array([[1, "x"] * 2] * 2, dtype=object)),
            "flag": ("quarter", [True, False]),
        },
        {"state": np.array([1, "x"], object), "quarter": pd.period_range("2000", None, 2, "Q")},
        {"none": None, "flag": True, "options": {"depth": [1, 2]}, "count": 3},
    ).assign_coords(xr.Coordinates.from_pandas_multiindex(rows, "time"))
    xr.testing.assert_identical(copied(idata, tmp_path), idata)
    opened = az.from_netcdf(tmp_path / "saved.nc")
    pd.testing.assert_frame_equal(*(az.summary(x, round_to="none") for x in (opened, idata)))


def test_a_failed_save_leaves_the_old_file(saved_fit, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    before = saved_fit.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        bh.save(fits.machine()[0], saved_fit)
    assert saved_fit.read_bytes() == before
    assert list(saved_fit.parent.iterdir()) == [saved_fit]


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.95])
def test_a_file_cut_short_or_with_a_changed_bit_is_refused(saved_fit, share):
    content = bytearray(saved_fit.read_bytes())
    at = int(share * len(content))
    content[at] ^= 1
    for damaged in (content, content[:at]):
        saved_fit.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            bh.load(saved_fit)


def test_newer_and_foreign_files_are_refused(saved_fit):
    with h5netcdf.File(saved_fit, "r+") as file:
        file.attrs["bayeshsmm_format"] = 3
    with pytest.raises(ValueError, match=r"version 3 .* Upgrade"):
        bh.load(saved_fit)
    xr.Dataset({"x": ("t", [1.0])}).to_netcdf(saved_fit, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"bh\.save did not write it"):
        bh.load(saved_fit)
    with pytest.raises(FileNotFoundError):
        bh.load(saved_fit.with_name("absent.nc"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("~ x", "~ I(open('ran', 'w'))", "not allowed in a formula"),
        ("sojourn.Poisson", "sojourn.Mine", "Define or import its class"),
        ("params", "gone", "damaged"),
    ],
)
def test_an_edited_model_is_checked_and_not_run(tmp_path, monkeypatch, old, new, message):
    monkeypatch.chdir(tmp_path)
    model = fits.seasonal()[0].model
    bh.save(model, "model.nc")
    with h5netcdf.File("model.nc", "r+") as file:
        file.attrs["model"] = json.dumps(model.to_dict()).replace(old, new)
    with pytest.raises(ValueError, match=message):
        bh.load("model.nc")
    assert not Path("ran").exists()


def test_bad_arguments_to_save(tmp_path):
    with pytest.raises(TypeError, match="and then a path"):
        bh.save("fit.nc", fits.normal()[0])
    with pytest.raises(FileNotFoundError, match="no folder"):
        bh.save(fits.normal()[0], tmp_path / "absent" / "fit.nc")
    with pytest.raises(ValueError, match="not a file"):
        bh.save(fits.normal()[0], tmp_path)


def test_files_of_format_1_still_load():
    """They hold two Poisson states fitted to the earthquake counts, with a formula in the year."""
    model, fit, idata = (bh.load(FIXTURES / f"{name}.nc") for name in ("model", "fit", "posterior"))
    counts = bh.datasets.load("earthquakes")["count"]
    years = counts.index.to_frame(name="year")
    assert model == fit.model
    assert model.loglik(counts, covariates=years) == pytest.approx(fit.loglik, abs=1e-9)
    pd.testing.assert_index_equal(fit.sample.sequences.index, counts.index, exact="equiv")
    assert bh.compare_estimates(fit, idata)["z"].abs().max() < 2


def test_a_write_past_a_limit_on_size_raises(tmp_path):
    script = """
import resource, sys, numpy as np, bayeshsmm as bh
y = np.random.default_rng(0).normal(size=50_000)
fit = bh.fit_mle(bh.HMM(1, emission=bh.emission.Normal()), y, n_starts=1)
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, -1))
for write in (lambda: bh.save(fit, "fit.nc"), lambda: bh.write_fasta("ACGT" * 50_000, "x.fa")):
    try:
        write()
    except OSError:
        print("raised")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == ["raised"] * 2 and not list(tmp_path.iterdir())


def test_a_file_keeps_its_permissions(saved_fit):
    saved_fit.chmod(0o640)
    bh.save(fits.machine()[0], saved_fit)
    assert saved_fit.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "calendar",
    [
        pd.offsets.CustomBusinessDay(holidays=["2021-02-16"], weekmask="Sun Mon Tue Wed Thu"),
        pd.offsets.CustomBusinessDay(calendar=USFederalHolidayCalendar()),
        pd.offsets.CustomBusinessMonthBegin(holidays=["2023-08-01"]),
        pd.offsets.BusinessHour(start="08:00", end="11:00"),
        pd.DateOffset(months=1, days=1),
        pd.offsets.Week(2, weekday=3),
        pd.offsets.Minute(15),
    ],
    ids=str,
)
def test_a_calendar_survives(calendar, tmp_path):
    index = pd.date_range("2021-01-04", periods=50, freq=calendar)[:45]
    bh.save(
        bh.fit_mle(bh.MarkovChain(), pd.Series(list("aab" * 10), index[:30])), tmp_path / "f.nc"
    )
    assert list(bh.forecast(bh.load(tmp_path / "f.nc"), horizon=15).time.values) == list(index[30:])


def test_a_users_class_and_ours_of_one_name_stay_apart(tmp_path):
    class Poisson(bh.emission.Poisson):
        pass

    for kind in (Poisson, bh.emission.Poisson):
        bh.save(bh.HMM(2, emission=kind([1, 2])), tmp_path / "model.nc")
        assert type(bh.load(tmp_path / "model.nc").emission) is kind
    assert Poisson(1) != bh.emission.Poisson(1)


def test_files_of_format_2_still_load():
    """They hold an observed chain on a calendar of holidays, whose first stay is under way."""
    folder = FIXTURES.with_name("format_2")
    model, fit, idata = (bh.load(folder / f"{name}.nc") for name in ("model", "fit", "posterior"))
    assert model == fit.model and model.sojourn.tail and "under_way" in repr(model)
    assert model.loglik(fit.sample) == pytest.approx(fit.loglik, abs=1e-9)
    assert str(bh.forecast(fit, horizon=1).time.values[0]).startswith("2021-03-02")
    assert idata["constant_data"]["transition"].values.tolist() == [[0, 1], [1, 0]]
    assert bh.compare_estimates(fit, idata)["z"].abs().max() < 3
