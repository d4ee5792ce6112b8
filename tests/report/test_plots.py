"""Each plot renders, and draws the numbers that the tables give."""

import io

import matplotlib.dates as mdates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy import stats

import bayeshsmm as bh
from bayeshsmm.report.colours import state_colours
from tests import zoo
from tests.report import fits

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

PLOTS = {
    "estimates": {},
    "states": {},
    "sojourn": {},
    "kernel": {},
    "emissions": {},
    "residuals": {},
    "spells": {"draws": 4},
    "forecast": {"horizon": 5},
    "reliability": {"up": fits.AWKWARD[:1], "horizon": 9, "start": fits.AWKWARD[0]},
}


def rendered(figure):
    """The text that a figure shows."""
    assert isinstance(figure, Figure)
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()


@pytest.mark.parametrize("name", PLOTS)
def test_both_methods_with_awkward_names(name):
    shown = rendered(getattr(bh, f"plot_{name}")(*fits.normal(), **PLOTS[name]))
    assert "MLE" in shown
    assert "posterior" in shown
    assert name in ("residuals", "reliability") or "_$low$" in shown


@pytest.mark.parametrize("name", ["states", "residuals", "forecast", "spells"])
def test_an_observed_chain_of_many_sequences(name):
    figure = getattr(bh, f"plot_{name}")(fits.machine()[1], **PLOTS[name])
    assert figure.axes[0].has_data()


def test_estimates_are_those_of_the_table_in_the_colours_of_the_states():
    table = bh.compare_estimates(*fits.normal(), prob=0.5).filter(like="emission_mu", axis=0)
    (ax,) = bh.plot_estimates(*fits.normal(), var_names="emission_mu", prob=0.5).axes
    bars, squares, posterior_bars, discs = ax.collections
    np.testing.assert_allclose(squares.get_offsets()[:, 0], table["mle"])
    np.testing.assert_allclose(discs.get_offsets()[:, 0], table["mean"])
    for lines, limits in [(bars, ["mle_lower", "mle_upper"]), (posterior_bars, ["lower", "upper"])]:
        np.testing.assert_allclose(np.array(lines.get_segments())[..., 0], table[limits])
    assert list(map(to_hex, discs.get_facecolors())) == state_colours(2)
    assert len(set(state_colours(40))) == 40


def test_an_estimate_at_infinity_is_named_and_not_drawn():
    model = bh.HSMM(2, sojourn=bh.sojourn.NegativeBinomial(), emission=bh.emission.Normal())
    fit = bh.fit_mle(model, bh.datasets.load("us_gnp")["growth"], random_seed=1)
    (ax,) = bh.plot_estimates(fit, var_names=["sojourn_alpha"]).axes
    assert [text.get_text() for text in ax.texts] == ["at infinity"]
    assert ax.get_xlim()[1] < 100


def test_the_series_lies_on_its_own_dates_and_can_be_cut():
    fit = fits.normal()[0]
    ax = bh.plot_states(fit, window=slice("2021-03-28", "2021-03-28")).axes[0]
    times = pd.DatetimeIndex(mdates.num2date(ax.lines[0].get_xdata())).round("s")
    assert list(times) == list(pd.date_range("2021-03-28", None, 23, "h", tz="Europe/Athens"))
    path = fit.model.viterbi(fit.sample)[0]["2021-03-28"]
    colours = dict(zip(fits.AWKWARD, state_colours(2), strict=True))
    assert list(map(to_hex, ax.collections[0].get_facecolors())) == list(path.map(colours))


def test_a_long_series_is_binned_and_keeps_its_outlier():
    model = bh.HMM(emission=bh.emission.Normal(np.arange(8), 1), transition=np.full((8, 8), 1 / 8))
    data = model.simulate(100_000, random_seed=1)[0]
    data[54_321] = 40
    segments = np.array(bh.plot_states(model, data=data).axes[0].collections[0].get_segments())
    assert len(segments) <= 2000
    assert segments[..., 1].max() == 40


def test_the_sojourn_law_and_its_hazard():
    fit = fits.normal()[0]
    _, pmf, _, hazard = (ax.lines[0] for ax in bh.plot_sojourn(fit, horizon=15).axes)
    law, k = stats.poisson(fit.model.sojourn.mu[1], loc=1), np.arange(1, 16)
    np.testing.assert_allclose(pmf.get_xydata().T, [k, law.pmf(k)])
    np.testing.assert_allclose(hazard.get_ydata(), law.pmf(k) / law.sf(k - 1))
    assert pmf.get_color() == state_colours(2)[1]


def test_an_absorbing_state_has_no_panel():
    model = bh.SemiMarkovChain(
        sojourn=bh.sojourn.Uniform([3, 4]), transition=[[0, 1], [0, 0]], initial=[1, 0]
    )
    assert len(bh.plot_kernel(model).axes) == 1
    np.testing.assert_allclose(bh.plot_sojourn(model).axes[1].lines[0].get_ydata(), [1 / 3, 0.5, 1])


def test_channels_are_drawn_by_their_marginal_laws():
    family = bh.emission.MvNormal([[0, 5], [3, 9]], [[1, 1], [1, 4]])
    model = bh.HMM(emission=family, transition=[[0.9, 0.1], [0.2, 0.8]])
    data = model.simulate(200, random_seed=1)[0]
    x, y = bh.plot_emissions(model, data=data).axes[1].lines[1].get_data()
    np.testing.assert_allclose(y, model.smooth(data)[1].mean() * stats.norm.pdf(x, 9, 2))


def test_laws_that_vary_are_averaged_over_the_data():
    fit = fits.seasonal()[0]
    sizes, kinds = bh.plot_emissions(fit).axes
    values = fit.sample.sequences.values
    x, y = sizes.lines[-1].get_data()
    assert x @ y == pytest.approx(values[:, 0].mean(), rel=0.01)
    assert kinds.lines[-1].get_ydata()[1] == pytest.approx(values[1:, 1].mean(), abs=1e-4)


def test_an_effect_is_drawn_in_the_order_of_its_covariate():
    fit, idata = fits.seasonal()
    (ax,) = bh.plot_effect(fit, idata, covariates={"x": [1.0, -1.0, 0.0]}).axes
    intercept, slope = fit.model.params["sojourn_mu_coef"][0]
    x = np.array([-1, 0, 1])
    np.testing.assert_allclose(ax.lines[0].get_data(), [x, 1 + np.exp(intercept + slope * x)])
    ahead = pd.DataFrame({"x": np.zeros(3)})
    assert "$u" in rendered(bh.plot_forecast(idata, horizon=3, future_covariates=ahead))
    with pytest.raises(ValueError, match="at="):
        bh.plot_sojourn(fit)


def test_a_family_with_no_quantiles_still_has_its_states_forecast():
    model = zoo.MODELS["HSMM-emission-own"]
    data, states = bh.plot_forecast(model, data=zoo.simulated(model, 30), horizon=3).axes
    assert np.isnan(data.lines[1].get_ydata()).all()
    assert len(states.collections) == len(model.states)


def test_plots_share_a_figure():
    fit, figure = fits.normal()[0], plt.figure(figsize=(12, 4), layout="constrained")
    left, right = figure.subfigures(1, 2)
    assert bh.plot_search(fit, figure=left) is left
    bh.plot_kernel(fit, figure=right)
    np.testing.assert_array_equal(left.axes[1].lines[0].get_ydata(), fit.trace)
    assert "converged" in rendered(figure)


def test_bad_arguments():
    fit, idata = fits.normal()
    for call, error, message in [
        (lambda: bh.plot_states(fit, [1.0, 2.0]), TypeError, "data="),
        (lambda: bh.plot_states(fit, fit), ValueError, "one of each"),
        (lambda: bh.plot_states(fit, window=slice("2030", None)), ValueError, "holds no data"),
        (lambda: bh.plot_states(fits.machine()[0], sequence="c"), ValueError, "'a', '\\$b'"),
        (lambda: bh.plot_estimates(fit, var_names=["mu"]), ValueError, "emission_mu"),
        (lambda: bh.plot_emissions(fits.machine()[0]), ValueError, "no emissions"),
        (lambda: bh.plot_search(idata), TypeError, "plot_trace"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not plt.get_fignums()
