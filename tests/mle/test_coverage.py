"""Simulation studies of the estimators' errors and intervals. `-m study -s` prints their tables."""

import numpy as np
import pandas as pd
import pytest

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.models.derived import with_derived
from bayeshsmm.models.model import read_data, structure_of, takes_covariates
from tests.zoo import JUMPS, MODELS, VARYING, covariates, simulated

SHORT, PEAKED, LONG = [0.45, 0.35, 0.2], [0.2, 0.55, 0.25], [0.2, 0.25, 0.55]
SETTINGS = {
    "two states": bh.HSMM(
        sojourn=sojourn.Nonparametric([[0.15, 0.25, 0.35, 0.25], [0.3, 0.15, 0.2, 0.35]]),
        emission=emission.Categorical([[0.8, 0.15, 0.05], [0.06, 0.14, 0.8]]),
    ),
    "three states, by transition": bh.HSMM(
        sojourn=sojourn.Nonparametric(
            [[LONG, SHORT, PEAKED], [LONG, LONG, PEAKED], [PEAKED, LONG, LONG]], by="transition"
        ),
        emission=emission.Categorical([[0.88, 0.07, 0.05], [0.05, 0.88, 0.07], [0.07, 0.05, 0.88]]),
        transition=JUMPS,
    ),
}


def errors_and_hits(model, names, length, replications, **more):
    """Per replication and entry: the error, and whether the 95% interval holds the truth."""
    errors, hits = [], []
    for seed in range(replications):
        fit = bh.fit_mle(model, simulated(model, length, seed, **more), progressbar=False, **more)
        described = fit.at_maximum.described
        values = with_derived(
            structure_of(fit.model), {k: v[None] for k, v in model.params.items()}
        )
        truth = np.concatenate([values[name][0][described[name].free] for name in names])
        table = fit.summary(method="wald").loc[
            [label for name in names for label in described[name].free_labels]
        ]
        circular = np.concatenate(
            [[described[k].circular] * described[k].free.sum() for k in names]
        )
        truth = np.where(circular, table.mle + wrapped(truth - table.mle), truth)
        errors.append(table.mle - truth)
        hits.append((table.mle_lower <= truth) & (truth <= table.mle_upper))
    return pd.DataFrame(errors), pd.DataFrame(hits)


def by_parameter(table):
    return table.mean().groupby(lambda label: label.split("[")[0])


def test_errors_and_coverage_in_brief():
    model, names = SETTINGS["two states"], ["emission_probs", "kernel"]
    (small, _), (large, hits) = (
        errors_and_hits(model, names, length, 30) for length in (1000, 9000)
    )
    assert np.sqrt((small**2).mean(axis=None) / (large**2).mean(axis=None)) == pytest.approx(
        3, rel=0.25
    )
    assert 0.9 <= hits.mean(axis=None) <= 0.99


@pytest.mark.study
@pytest.mark.parametrize("setting", SETTINGS)
def test_errors_fall_as_the_root_of_the_length_and_intervals_cover(setting):
    scaled = {}
    for length, replications in [(2000, 200), (8000, 500), (32_000, 100)]:
        errors, hits = errors_and_hits(
            SETTINGS[setting], ["emission_probs", "kernel"], length, replications
        )
        scaled[length] = np.sqrt(length * by_parameter(errors**2).mean())
        coverage = by_parameter(hits).agg(["mean", "min", "max"])
        print(f"\n{setting}, M = {length}, {replications} replications")
        print(coverage.assign(root_m_times_rmse=scaled[length]).round(3))
        if replications >= 500:
            assert coverage["mean"].between(0.93, 0.97).all()
    np.testing.assert_allclose(scaled[2000], scaled[32_000], rtol=0.15)


@pytest.mark.study
def test_intervals_for_coefficients_cover():
    table = pd.DataFrame({"x": np.sin(2 * np.pi * (np.arange(4000) // 10 % 20) / 20).round(6)})
    jumps = np.zeros((3, 3, 2))
    jumps[[0, 1, 2], [2, 2, 1]] = [[-0.4, 0.8], [0.8, -0.5], [0, 1]]
    coefficients = {
        "transition_coef": jumps,
        "sojourn_mu_coef": [[1.5, 0.5], [2, -0.3], [1.2, 0]],
        "emission_mu_coef": [[-3, 0.3], [0, 0], [3, -0.5]],
    }
    formulas = {name.removesuffix("_coef"): "~ x" for name in coefficients}
    model = bh.HSMM(
        3, sojourn=sojourn.Poisson(), emission=emission.Normal(sigma=1), formulas=formulas
    )
    model = model.with_params(**coefficients)
    coverage = by_parameter(
        errors_and_hits(model, list(coefficients), 4000, 300, covariates=table)[1]
    )
    print(coverage.agg(["mean", "min", "max"]).round(3))
    assert coverage.mean().between(0.92, 0.98).all()


NEW_LAWS = ("LogNormal", "Weibull", "Beta", "WrappedCauchy", "ZeroInflated", "ZeroInflated-counts")
RICHER = VARYING | {name: MODELS[f"HSMM-emission-{name}"] for name in NEW_LAWS}


@pytest.mark.study
@pytest.mark.parametrize("name", RICHER)
def test_intervals_cover_under_formulas_sharing_and_compound_laws(name):
    more = {"covariates": covariates(2000)} if takes_covariates(RICHER[name]) else {}
    model = read_data(RICHER[name], simulated(RICHER[name], 2000, **more), **more)[0]
    coverage = errors_and_hits(model, list(model.params), 2000, 300, **more)[1].mean()
    print(
        f"\n{name}: {len(coverage)} entries", coverage.agg(["mean", "min", "max"]).round(3).tolist()
    )
    assert 0.93 <= coverage.mean() <= 0.97
    assert coverage.min() >= 0.87
