"""The posterior under random effects and smooths."""

import numpy as np
import pymc as pm
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests import herds

QUIET = {"random_seed": 0, "progressbar": False}


class TestALinearMixedModel:
    @pytest.fixture(scope="class")
    @staticmethod
    def study():
        rng = np.random.default_rng(0)
        table = herds.table_of(8, 6, rng)
        table["y"] = rng.normal(rng.normal(0, 0.7, 8)[table.id])
        model = bh.HMM(
            1,
            emission=emission.Normal(),
            formulas={"emission_mu": "~ (1 | id)"},
            fixed={"emission_sigma": 1},
        )
        priors = {
            "emission_mu_coef": pm.Normal.dist(0, 2),
            "emission_mu_sd": pm.Exponential.dist(1),
        }
        y = table.groupby("id").y
        idata = bh.fit_posterior(model, y, covariates=table, priors=priors, chains=2, **QUIET)
        return table, herds.fitted(model, table), idata

    @staticmethod
    def by_sd(means):
        """A grid of the sd, and at each the log of the prior times the means' likelihood."""
        sds, size = np.arange(0.0025, 6, 0.005), len(means)
        laws = [stats.multivariate_normal(cov=4 + (sd**2 + 1 / 6) * np.eye(size)) for sd in sds]
        return sds, np.array([law.logpdf(means) for law in laws]) - sds

    def test_the_sd_has_its_exact_posterior(self, study):
        table, _, idata = study
        sds, logs = self.by_sd(table.groupby("id").y.mean())
        drawn = idata["posterior"]["emission_mu_sd"].to_numpy().ravel()
        levels = np.interp(drawn, sds, special.softmax(logs).cumsum())
        assert stats.kstest(levels, "uniform").statistic < 0.06
        assert not idata["sample_stats"]["diverging"].any()

    def test_tables_leave_out_single_effects_until_asked(self, study):
        _, fit, idata = study
        assert len(bh.compare_estimates(fit, idata)) == 2
        single = bh.compare_estimates(fit, idata, var_names=["emission_mu_random"])
        assert len(single) == 8
        assert_allclose(single["mle"], single["mean"], atol=0.2)
        assert bh.plot_individuals(fit, idata, figure=Figure()).axes

    def test_a_left_out_individual_is_a_new_one(self, study):
        table, _, idata = study
        means, y = table.groupby("id").y.mean(), table.y.to_numpy().reshape(8, 6)
        within = stats.norm.logpdf(y.T, y.mean(1)).sum(0) - stats.norm.logpdf(0, 0, 6**-0.5)
        whole = special.logsumexp(self.by_sd(means)[1])
        exact = [whole - special.logsumexp(self.by_sd(means.drop(k))[1]) for k in range(8)] + within
        found = bh.compute_log_likelihood(idata, unit="sequence")["log_likelihood"]
        found = next(iter(found.values())).to_numpy().reshape(-1, 8)
        assert_allclose(np.log(len(found)) - special.logsumexp(-found, axis=0), exact, atol=0.2)


def test_a_smooth_law_and_smooth_hazards_give_a_finite_density(interpreted):
    table = herds.herd(4, 100, 0.5, 0)
    model = bh.HSMM(
        2,
        sojourn=sojourn.Smooth(),
        emission=emission.Normal(),
        formulas={"hazard": "~ s(hour, k=5, period=24) + (1 | id)"},
    )
    built = bh.build_model(model, table.groupby("id").y, covariates=table)
    names = [k for k in built.named_vars if k.endswith(("_sd", "_smooth", "_random", "_shape"))]
    assert len(names) == 6
    assert np.isfinite(built.compile_logp()(built.initial_point()))


@pytest.mark.study
@pytest.mark.parametrize("sd", [0.05, 1])
def test_no_sd_makes_a_funnel(sd):
    table = herds.herd(30, 150, sd, 0)
    idata = bh.fit_posterior(herds.MODEL, table.groupby("id").y, covariates=table, **QUIET)
    assert not idata["sample_stats"]["diverging"].any()
    assert bh.compare_estimates(herds.fitted(herds.MODEL, table), idata).r_hat.max() < 1.01


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::bayeshsmm.FitWarning")
def test_calibration():
    """Each state's mean is far from the other's, so that the priors settle the labels."""
    model = bh.HMM(
        2,
        emission=emission.Normal(),
        formulas={"transition": "~ (1 | id)"},
        initial=[0.5, 0.5],
        fixed={"initial": [0.5, 0.5], "emission_sigma": 1},
    )
    priors = {
        "transition_coef": pm.Normal.dist(-1.5, 0.5),
        "transition_sd": pm.HalfNormal.dist(0.7),
        "emission_mu": pm.Normal.dist([0, 3], 0.3),
    }
    rng, ranks, leaving = np.random.default_rng(0), [], ([0, 1], [1, 0])
    table = herds.table_of(12, 60, rng)
    for seed in range(100):
        intercepts, sds = rng.normal(-1.5, 0.5, 2), abs(rng.normal(0, 0.7, 2))
        effects, means = rng.normal(0, sds, (12, 2)), rng.normal([0, 3], 0.3)
        chances = special.expit(intercepts + effects)[table.id].reshape(12, 60, 2)
        y = list(rng.normal(means[herds.paths(chances, rng)]))
        options = {
            "chains": 1,
            "draws": 396,
            "tune": 150,
            "random_seed": seed,
            "progressbar": False,
        }
        tables = [each for _, each in table.groupby("id")]
        draws = bh.fit_posterior(model, y, covariates=tables, priors=priors, **options)["posterior"]
        draws = {k: v.to_numpy()[0, ::4] for k, v in draws.items()}
        drawn = [draws[f"transition_{k}"][:, *leaving, 0] for k in ("coef", "sd", "random")]
        truth = np.hstack([intercepts, sds, effects[0], means])
        ranks.append((np.hstack([*drawn, draws["emission_mu"]]) < truth).sum(0))
    ranks = np.array(ranks)
    p = [stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue for column in ranks.T]
    inside = ((ranks >= 5) & (ranks < 95)).mean()
    print(np.round(p, 3), inside)
    assert min(p) > 0.01 / len(p) and 0.87 < inside < 0.93
