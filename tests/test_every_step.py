"""Each model that needs covariates, and each compound family, from a fit to a saved figure."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import bayeshsmm as bh
from bayeshsmm.models.model import read_data, structure_of, takes_covariates
from tests.mle.scores import assert_score_matches_finite_differences
from tests.zoo import MODELS, VARYING, covariates, simulated, without_values

LENGTHS = [1500, 300, 3]
CASES = VARYING | {k: v for k, v in MODELS.items() if k.endswith(("Mixture", "Inflated", "shared"))}


def given(model, n):
    return {"covariates": covariates(n)} if takes_covariates(model) else {}


@pytest.fixture(scope="module", params=CASES)
def study(request):
    truth, more = CASES[request.param], given(CASES[request.param], LENGTHS)
    data = [
        pd.DataFrame(each).squeeze(axis=1) * 1.0 for each in simulated(truth, LENGTHS, 1, **more)
    ]
    data[0].iloc[[50, 51, 700]] = data[1].iloc[0] = np.nan
    fit = bh.fit_mle(without_values(truth), data, random_seed=1, **more)
    return read_data(truth, data, **more)[0], fit, data, more


def test_the_fit_finds_the_truth(study):
    truth, fit, data, more = study
    assert_score_matches_finite_differences(truth, data, **more)
    assert fit.converged
    assert fit.loglik == pytest.approx(fit.model.loglik(data, **more), abs=1e-7)
    assert 0 <= fit.loglik - truth.loglik(data, **more) < fit.n_parameters + 6
    table = fit.summary()
    for name, parameter in structure_of(truth).parameters.items():
        rows = table.loc[parameter.free_labels]
        error = np.abs(rows.mle - truth.params[name][parameter.free])
        error = np.minimum(error, np.abs(error - 2 * np.pi)) if parameter.circular else error
        assert (error < 4.5 * rows.se).all(), rows


def test_decoding_tracking_and_forecasts(study):
    _, fit, data, _ = study
    model, y, table = fit.model, data[1], given(fit.model, 300)
    first, rest = (
        {k: v[rows] for k, v in table.items()} for rows in (slice(290), slice(290, None))
    )
    future = {"future_covariates": rest["covariates"]} if table else {}
    forecast = model.forecast(y[:290], 10, **first, **future)
    assert_allclose(forecast.state_probability.sum("state"), 1)
    residuals = model.residuals(data[0], 1, **given(model, 1500))
    for column in pd.DataFrame(residuals).to_numpy().T:
        assert stats.kstest(column[~np.isnan(column)], "norm").pvalue > 0.001
    if not structure_of(model).emissions:
        return
    tracker = model.track(y[:1], **{k: v[:1] for k, v in table.items()})
    tracker.update(y[1:290], **{k: v[1:290] for k, v in table.items()})
    for name, value in tracker.forecast(10, **future).items():
        assert_allclose(value, forecast[name], atol=1e-7)
    assert_allclose(tracker.update(y[290:], **rest), model.filter(y, **table)[290:], atol=1e-9)
    path, score = model.viterbi(y, **table)
    assert model.path_log_probability(path, y, **table) == pytest.approx(score, abs=1e-8)
    drawn = model.sample_states(y, 2000, 1, **table)
    assert_allclose(
        (drawn == model.states[0]).mean("draw"), model.smooth(y, **table).iloc[:, 0], atol=0.06
    )


def test_intervals_the_bootstrap_plots_and_saving(study, tmp_path):
    _, fit, data, more = study
    name = max(fit.model.params, key=lambda k: structure_of(fit.model).parameters[k].n_free)
    free = structure_of(fit.model).parameters[name].free
    replicates = fit.bootstrap(12, random_seed=1)
    by_delta, by_bootstrap = (
        bh.interval(fit, lambda m: m.params[name][free], **options)
        for options in ({}, {"replicates": replicates})
    )
    ratio = (by_bootstrap.upper - by_bootstrap.lower) / (by_delta.upper - by_delta.lower)
    assert 0.25 < ratio.min() <= ratio.max() < 2
    assert bh.check_spells(fit, draws=5, random_seed=1).p_value.notnull().all()
    at = (
        {"at": {"x": 0, "kind": "a", "trials": 8, "lag(step)": 1}}
        if "hazard" in str(fit.model.formulas)
        else {}
    )
    plots = [(bh.plot_states, {}), (bh.plot_estimates, {}), (bh.plot_residuals, {})]
    plots += [(bh.plot_emissions, {})] * bool(structure_of(fit.model).emissions)
    plots += [(bh.plot_sojourn, at)] * ("transition" not in str(fit.model.formulas))
    for plot, options in plots:
        assert plot(fit, figure=Figure(), **options).axes
    bh.save(fit, tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    assert loaded.model == fit.model
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert fit.model.replace().loglik(data, **more) == pytest.approx(fit.loglik, abs=1e-7)
