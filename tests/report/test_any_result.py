"""Every call after a fit, on every kind of result, and on old and new data."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.models.forecasting.residuals import _predicted, _predicted_quickly
from bayeshsmm.models.model import likelihood_of

STATES, SITES, SWAP = ["calm", "storm"], ["north", "south", "west"], [[0, 1], [1, 0]]
UNSET = bh.HSMM(STATES, sojourn=sojourn.Poisson(), emission=emission.Normal())
TRUTH = UNSET.with_params(sojourn_mu=[8, 4], emission_mu=[0, 3], emission_sigma=[1, 1])
KINDS = ["fit_posterior", "loaded", "build_model", "own", "hierarchical"]


def series(seed):
    days = pd.date_range("2020-01-01", periods=80, name="day")
    drawn = TRUTH.simulate([80] * 3, random_seed=seed)[0]
    return {
        k: pd.Series(np.asarray(y), days, name="wind") for k, y in zip(SITES, drawn, strict=True)
    }


DATA, NEW = series(0), series(1)


def own_model(hierarchical):
    with pm.Model(coords={"state": STATES, "site": SITES}) as model:
        stay = pm.Gamma("stay", mu=6, sigma=4, dims="state")
        if hierarchical:
            stay = (
                stay
                * pm.math.exp(pm.Normal("effect", 0, pm.HalfNormal("spread"), dims="site"))[:, None]
            )
        level, noise = (
            pm.Normal("level", [0, 3], 1, dims="state"),
            pm.HalfNormal("noise", dims="state"),
        )
        law, emits = sojourn.Poisson(stay), pm.Normal.dist(level, noise)
        bh.HiddenSemiMarkov("y", transition=SWAP, sojourn=law, emission=emits, observed=DATA)
    return model


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """By kind, a posterior and what the calls need with it. All hold the same draws, so their
    answers must be the same; one chain of `build_model` has its labels the other way round."""
    idata = bh.fit_posterior(UNSET, DATA, chains=2, draws=100, random_seed=0, progressbar=False)
    bh.save(idata, path := tmp_path_factory.mktemp("any") / "draws.nc")
    names = {"sojourn_mu": "stay", "emission_mu": "level", "emission_sigma": "noise"}
    draws = idata["posterior"].to_dataset()[list(names)].drop_attrs()
    switched = draws.copy(deep=True)
    for variable in switched.values():
        variable.data[1] = variable.data[1, :, ::-1].copy()
    own, none = draws.rename(names), xr.zeros_like(draws["sojourn_mu"].isel(state=0, drop=True))
    nested = own.assign(spread=none + 1, effect=none.expand_dims(site=SITES, axis=-1))
    observed = xr.Dataset({"y": ("y_dim_0", np.hstack(list(DATA.values())))})

    def sampled(group, model):
        return xr.DataTree.from_dict({"posterior": group, "observed_data": observed}), {
            "model": model
        }

    return {
        "fit_posterior": (idata, {}),
        "loaded": (bh.load(path), {}),
        "build_model": sampled(switched, bh.build_model(UNSET, DATA)),
        "own": sampled(own, own_model(False)),
        "hierarchical": sampled(nested, own_model(True)),
    }


def answers(results, kind, new):
    idata, more = results[kind][0].copy(), results[kind][1]
    at = {"sequence": "south"} if kind == "hierarchical" else None
    tables = {k: pd.DataFrame({"sequence": k}, y.index) for k, y in NEW.items()}
    data = ({"data": NEW} | ({"covariates": tables} if at else {})) if new else {}
    ahead = (
        {"future_covariates": [x[:3].reset_index(drop=True) for x in tables.values()]} if at else {}
    )
    options, before = more | data, set(idata.children)
    found = {
        unit: bh.compute_log_likelihood(idata, unit, **options)["log_likelihood"]["y"]
        for unit in ("one_step", "point", "sequence")
    }
    found["states"] = bh.recover_states(idata, **options)["states"]["probability"]
    found["forecast"] = bh.forecast(idata, horizon=3, draws=20, **ahead, **options).observation_mean
    found["stays"] = bh.interval(
        idata, lambda m: (m.at(at) if at else m).mean_sojourn(), **more
    ).upper
    found["one-step"] = bh.sample_posterior_predictive(
        idata, 20, unit="one_step", random_seed=0, **options
    )["posterior_predictive"]["y"]
    whole = bh.sample_posterior_predictive(idata, 20, random_seed=0, **options)[
        "posterior_predictive"
    ]["y"]
    assert whole.shape == (2, 10, 240) and abs(whole.mean() - 1.07) < 0.4
    assert bh.check_spells(idata, draws=20, random_seed=0, **options).p_value.notnull().all()
    assert not new or set(idata.children) == before
    assert list(found["sequence"].sequence) == SITES and list(found["states"].state) == STATES
    assert found["states"].day[0] == np.datetime64("2020-01-01")
    return found


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_the_same_draws_give_the_same_answers(results, kind, new):
    expected = answers(results, KINDS[0], new)
    for name, value in answers(results, kind, new).items():
        assert_allclose(value, expected[name], atol=1e-7, err_msg=name)


def test_new_data_are_scored_by_each_draw(results):
    idata = results["fit_posterior"][0]
    scored = bh.compute_log_likelihood(idata, "sequence", data=NEW)["log_likelihood"]["y"]
    draw = {
        k: idata["posterior"][k][1, 7].to_numpy() for k in TRUTH.params if k in idata["posterior"]
    }
    assert_allclose(scored[1, 7].sum(), TRUTH.with_params(**draw).loglik(NEW))


@pytest.mark.parametrize("kind", KINDS[2:])
def test_the_plots_take_it(results, kind):
    idata, more = results[kind]
    at = {"at": {"sequence": "west"}} if kind == "hierarchical" else {}
    ahead = {"future_covariates": pd.DataFrame({"sequence": ["north"] * 2})} if at else {}
    with more["model"]:
        figure = bh.plot_states(idata, shade=True, sequence="west", figure=Figure())
    assert figure.axes[0].get_ylabel() == "wind"
    for plot, options in [
        (bh.plot_estimates, {}),
        (bh.plot_emissions, {}),
        (bh.plot_residuals, {}),
        (bh.plot_spells, {"draws": 5}),
        (bh.plot_forecast, {"horizon": 2} | ahead),
        (bh.plot_sojourn, at),
    ]:
        assert plot(idata, figure=Figure(), **options, **more).axes


def test_the_fit_of_a_pymc_model_is_that_of_the_same_model(results):
    idata, more = results["own"]
    own = bh.fit_mle(
        more["model"], n_starts=2, random_seed=0, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    ours = bh.fit_mle(UNSET, DATA, random_seed=0)
    for call in (
        lambda fit: bh.forecast(fit, horizon=3).observation_mean,
        lambda fit: bh.interval(fit, lambda m: m.mean_sojourn(), method="profile").to_dataarray(),
        lambda fit: bh.interval(fit, lambda m: m.mean_sojourn(), method="delta").to_dataarray(),
    ):
        assert_allclose(call(own), call(ours), rtol=2e-3)
    smoothed = ours.model.smooth(DATA).to_numpy()
    assert_allclose(bh.recover_states(ours)["states"]["probability"], smoothed, atol=1e-12)
    assert_allclose(bh.recover_states(own)["states"]["probability"], smoothed, atol=1e-3)
    assert bh.plot_states(own, idata, figure=Figure()).axes
    assert len(bh.plot_profiles(own, idata, var_names=["sojourn_mu"], figure=Figure()).axes) == 2


def test_emissions_by_time_step_leave_the_chain(results):
    with pm.Model(coords={"state": STATES}) as model:
        stay, level = pm.Gamma("stay", 2, 1, dims="state"), pm.Normal("level", dims="state")
        emits = pm.Laplace.dist(level + np.linspace(0, 1, 80)[:, None], 1)
        bh.HiddenSemiMarkov(
            "y",
            transition=SWAP,
            sojourn=pm.Poisson.dist(stay),
            shift=1,
            emission=emits,
            observed=DATA["west"].to_period("D"),
        )
        idata = results["own"][0].copy()
        found = bh.interval(idata, lambda m: m.mean_sojourn()).estimate
        assert_allclose(found, 1 + idata["posterior"]["stay"].mean(("chain", "draw")))
        probability = bh.recover_states(idata, 4)["states"]["probability"].to_pandas()
        assert probability.shape == (80, 2) and probability.index.equals(DATA["west"].index)
    with pytest.raises(ValueError, match="no parameters by time step"):
        bh.forecast(idata, horizon=2, model=model)


def test_one_step_replicates_give_the_exact_residuals(results):
    """With the draws all alike there is nothing to reweight, and the PIT is the residual's."""
    idata = results["fit_posterior"][0].copy()
    group = idata["posterior"].to_dataset()
    values = {k: group[k].mean(("chain", "draw")) for k in TRUTH.params if k in group}
    group = group.isel(draw=np.arange(600) % 100).assign_coords(draw=np.arange(600))
    idata = xr.DataTree.from_dict(
        {k: idata[k] for k in ("sample", "observed_data")}
        | {"posterior": group.assign({k: v + (group[k] - v) / 100 for k, v in values.items()})}
    )
    bh.sample_posterior_predictive(bh.compute_log_likelihood(idata), unit="one_step", random_seed=0)
    exact = TRUTH.with_params(**{k: v.to_numpy() for k, v in values.items()}).residuals(DATA)
    assert_allclose(az.loo_pit(idata)["y"], special.ndtr(exact), atol=0.06)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # of so few draws
@pytest.mark.parametrize("step", [1, 2])
def test_arviz_works_as_people_type_it(results, step):
    idata = results["fit_posterior"][0].copy().sel(draw=slice(None, None, step))
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        bh.sample_posterior_predictive(bh.compute_log_likelihood(idata), random_seed=0)
        assert len(az.summary(idata)) == len(az.psense_summary(idata)) == 10
        assert list(az.compare({"a": idata, "b": idata}).index) == ["a", "b"]
        az.diagnose(idata)
        for plot in az.plot_trace_dist, az.plot_forest, az.plot_ppc_dist:
            plot(idata, backend="none")


def test_angles_near_pi_are_stored_together():
    angles = np.random.default_rng(0).vonmises(np.pi, 2, 100)
    model = bh.HMM(1, emission=emission.VonMises())
    drawn = bh.fit_posterior(model, angles, chains=1, draws=200, random_seed=0, progressbar=False)
    assert drawn["posterior"]["emission_mu"].std() < 0.15


def test_the_prior_predictive_follows_the_priors(results):
    priors = {"sojourn_mu": pm.Uniform.dist(3, 5)}
    prior = bh.sample_prior_predictive(UNSET, DATA, priors=priors, random_seed=0)
    band = bh.interval(prior, lambda m: m.mean_sojourn(), prob=0.5)
    assert_allclose(band.to_dataarray(), np.repeat([[5], [4.5], [5.5]], 2, axis=1), atol=0.15)
    assert prior["prior_predictive"]["y"].shape == (1, 500, 240)
    assert "Uniform" in bh.priors_of(prior)["sojourn_mu"]
    figure = bh.plot_sojourn(prior, results["fit_posterior"][0], figure=Figure())
    assert [x.get_text() for x in figure.legends[0].texts] == ["prior, 95%", "posterior, 95%"]


def test_the_pit_leaves_out_gaps(results):
    gappy = DATA["west"].where(np.arange(80) % 10 > 0)
    scored = bh.compute_log_likelihood(results["fit_posterior"][0], data=gappy)
    bh.sample_posterior_predictive(scored, unit="one_step", random_seed=0)
    assert az.loo_pit(scored)["y"].notnull().sum() == 72


@pytest.mark.parametrize("gap", [3, 60])
def test_the_quick_one_step_law_is_the_plain_one(gap):
    model = TRUTH.with_params(emission_mu=[0, gap])
    arguments = likelihood_of(model, model.simulate([50, 30], random_seed=0)[0])
    with np.errstate(all="ignore"):
        assert_allclose(_predicted_quickly(*arguments), _predicted(*arguments), atol=1e-7)


@pytest.mark.parametrize("kind", ["own", "hierarchical"])
def test_the_pit_of_a_model_of_ones_own(results, kind):
    found = []
    for idata, more in results["fit_posterior"], results[kind]:
        idata = bh.compute_log_likelihood(idata.copy(), **more)
        bh.sample_posterior_predictive(idata, unit="one_step", random_seed=0, **more)
        idata["posterior"] = results["own"][0]["posterior"]  # ArviZ takes the draws' ESS from it
        found.append(az.loo_pit(idata)["y"])
    assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_the_plots_take_new_data(results, kind):
    (idata, more), y, ahead = results[kind], NEW["west"].rename("gusts"), {}
    if kind == "hierarchical":
        more = more | {"covariates": pd.DataFrame({"sequence": "west"}, y.index)}
        ahead = {"future_covariates": pd.DataFrame({"sequence": ["west"] * 2})}
    for plot, options in [(bh.plot_states, {}), (bh.plot_forecast, {"horizon": 2} | ahead)]:
        assert (
            plot(idata, data=y, figure=Figure(), **options, **more).axes[0].get_ylabel() == "gusts"
        )
    for plot, options in [
        (bh.plot_emissions, {}),
        (bh.plot_residuals, {}),
        (bh.plot_spells, {"draws": 5}),
    ]:
        assert plot(idata, data=y, figure=Figure(), **options, **more).axes
