"""The table that sets the two methods side by side."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayeshsmm as bh
from bayeshsmm.bayes.results.posterior import draws_of
from tests.report import fits

POSTERIOR = ["mean", "sd", "lower", "upper"]


def swapped(idata, which=slice(None)):
    draws = {name: value.copy() for name, value in draws_of(idata).items()}
    for name, value in draws.items():
        if name != "transition":
            value[which] = value[which, ::-1]
    return draws


def test_the_columns_are_those_of_the_summary_and_of_arviz():
    fit, idata = fits.normal()
    table, summary = bh.compare_estimates(fit, idata, prob=0.8), fit.summary(0.8)
    assert " ".join(table) == "mle se mle_lower mle_upper mean sd lower upper z r_hat ess_bulk note"
    pd.testing.assert_frame_equal(table[summary.columns], summary)
    theirs = az.summary(idata, ["emission_mu", "mean_sojourn"], ci_prob=0.8, round_to="none")
    np.testing.assert_allclose(
        table.loc[theirs.index, [*POSTERIOR, "r_hat", "ess_bulk"]],
        theirs[["mean", "sd", "eti80_lb", "eti80_ub", "r_hat", "ess_bulk"]],
    )
    np.testing.assert_allclose(table["z"], (table["mean"] - table["mle"]) / table["sd"])


def test_constants_have_no_row():
    table = bh.compare_estimates(*fits.machine())
    moves = [row for row in table.index if row.startswith("transition")]
    assert moves == [f"transition[{pair}]" for pair in ("up, 1", "up, down", "1, up", "1, down")]


@pytest.mark.parametrize("own", [True, False], ids=["fit_posterior", "pm.sample"])
def test_a_chain_with_switched_labels_is_aligned(own):
    fit, idata = fits.normal()
    switched = fits.posterior_from(fit, swapped(idata, slice(30, None)))
    if not own:
        bare = switched["posterior"].to_dataset().drop_attrs()
        switched = xr.DataTree.from_dict({"posterior": bare.drop_vars("mean_sojourn")})
    before = switched.copy(deep=True)
    pd.testing.assert_frame_equal(*(bh.compare_estimates(fit, each) for each in (switched, idata)))
    xr.testing.assert_identical(switched, before)


def test_the_fit_follows_states_that_the_priors_tell_apart():
    fit, idata = fits.normal()
    table = bh.compare_estimates(fit, fits.posterior_from(fit, swapped(idata), 2, [0, 1]))
    means = table.filter(like="emission_mu", axis=0)
    np.testing.assert_allclose(means["mle"], fit.model.params["emission_mu"][::-1])
    assert table["z"].abs().max() < 1
    assert (table["note"] == "relabelled to follow the priors").all()


def test_angles_are_summarised_on_the_circle():
    model = bh.HMM(emission=bh.emission.VonMises([np.pi, 0], 4), transition=[[0.9, 0.1]] * 2)
    fit, idata = fits.both_ways(model, model.simulate(300, random_seed=3)[0], draws=30)
    assert np.ptp(np.angle(np.exp(1j * idata["posterior"]["emission_mu"][..., 0].to_numpy()))) > 6
    row = bh.compare_estimates(fit, idata).loc["emission_mu[0]"]
    assert row["sd"] == pytest.approx(row["se"], rel=0.4)
    assert abs(row["z"]) < 1
    found = bh.interval(idata, lambda m: m.params["emission_mu"][0])
    assert (found["lower"], found["upper"]) == pytest.approx((row["lower"], row["upper"]))


def test_other_models_and_arguments_are_refused():
    fit, idata = fits.normal()
    with pytest.raises(TypeError, match="and then a posterior"):
        bh.compare_estimates(idata, fit)
    with pytest.raises(ValueError, match="same model"):
        bh.compare_estimates(fit, fits.machine()[1])
    renamed = bh.fit_mle(fit.model.replace(states=["a", "b"]), fit.sample)
    with pytest.raises(ValueError, match="'a', 'b' in the fit"):
        bh.compare_estimates(renamed, idata)
    with pytest.raises(ValueError, match="between 0 and 1"):
        bh.compare_estimates(fit, idata, prob=95)
