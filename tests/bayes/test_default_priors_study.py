"""Every family under default settings. Run it with ``pytest -m study -s``."""

import itertools
import time
import warnings

import numpy as np
import pytest

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.zoo import EMISSIONS, SOJOURNS, without_values

pytestmark = [pytest.mark.study, pytest.mark.filterwarnings("error::bayeshsmm.FitWarning")]

#: Laws under which the first state takes a twentieth to a tenth of the time.
RARE = {
    "Nonparametric": sojourn.Nonparametric([[0.6, 0.3, 0.1] + [0] * 17, [0] * 13 + [1 / 7] * 7]),
    "Geometric": sojourn.Geometric([0.3, 0.025]),
    "Poisson": sojourn.Poisson([2, 40]),
    "NegativeBinomial": sojourn.NegativeBinomial([2, 40], [2, 4]),
    "DiscreteWeibull": sojourn.DiscreteWeibull([0.8, 0.999], [1.3, 1.8]),
    "Logarithmic": sojourn.Logarithmic([0.7, 0.993]),
    "Uniform": sojourn.Uniform([5, 70]),
    "Gamma": sojourn.Gamma([3, 40], [1.5, 15]),
    "LogNormal": sojourn.LogNormal([0.8, 3.6], [0.5, 0.4]),
}
#: Emissions whose first state is far quieter than the second.
QUIET = {
    "Categorical": emission.Categorical([[0.93] + [0.01] * 7, [0.02] + [0.14] * 7]),
    "Bernoulli": emission.Bernoulli([0.02, 0.95]),
    "Poisson": emission.Poisson([0.3, 1e6]),
    "NegativeBinomial": emission.NegativeBinomial([2, 1e6], [5, 2]),
    "Normal": emission.Normal([0, 300], [1, 500]),
    "StudentT": emission.StudentT([3, 5], [0, 300], [1, 500]),
    "Gamma": emission.Gamma([5, 2000], [3, 1200]),
    "VonMises": emission.VonMises([3, 0], [2e4, 1]),
    "MvNormal": emission.MvNormal(
        [[0, 0], [300, 100]], [[[1, 0.5], [0.5, 1]], [[2e5, -6e4], [-6e4, 1e5]]]
    ),
    "Markov": emission.Markov([[[0.97, 0.03], [0.9, 0.1]], [[0.05, 0.95], [0.1, 0.9]]], order=1),
    "Independent": emission.Independent(
        step=emission.Gamma([5, 2000], [3, 1200]),
        kind=emission.Categorical([[0.9, 0.1], [0.3, 0.7]]),
    ),
}
MEASURED = {"Normal", "StudentT", "Gamma", "MvNormal", "Independent"}


def cases():
    for rare, length in itertools.product((False, True), (250, 3000)):
        stays, emissions = (RARE, QUIET) if rare else (SOJOURNS, EMISSIONS)
        for name in RARE:
            yield f"sojourn.{name}", stays[name], emissions["Normal"], rare, length, 1.0
        for name in QUIET:
            for unit in (1e-6, 1.0, 1e6) if name in MEASURED else (1.0,):
                yield f"emission.{name}", stays["Poisson"], emissions[name], rare, length, unit


CASES = {
    f"{name}-{'rare' if rare else 'even'}-{length}-{unit:g}": (seed, stays, emitted, length, unit)
    for seed, (name, stays, emitted, rare, length, unit) in enumerate(cases())
}


@pytest.mark.parametrize("name", sorted(CASES))
def test_default_priors_yield_to_the_data(name):
    seed, stays, emitted, length, unit = CASES[name]
    truth = bh.HSMM(2, sojourn=stays, emission=emitted)
    (y, path), model = truth.simulate(length, seed), without_values(truth).replace(initial=None)
    if unit != 1:
        y = y.assign(step=y.step * unit) if "Independent" in name else y * unit
    start = time.perf_counter()
    idata = bh.fit_posterior(model, y, random_seed=seed, progressbar=False)
    notes = idata["posterior"].attrs["notes"]
    print(f"\n{name}: {time.perf_counter() - start:.0f} s. {notes}")
    assert "divergence" not in notes
    with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
        mle = bh.fit_mle(model, y, random_seed=seed, progressbar=False)
    points = np.bincount(path, minlength=2)
    order = [0, 1] if np.mean(mle.model.viterbi(y)[0] == path) > 0.5 else [1, 0]
    medians = bh.compare_estimates(mle, idata, prob=1e-9)["lower"]
    for label, row in mle.summary().dropna(subset="se").iterrows():
        if label.startswith("emission_") and points[order[int(label.partition("[")[2][0])]] >= 30:
            median = medians[label]
            if "VonMises" in name and label.startswith("emission_mu"):
                median = row.mle + np.angle(np.exp(1j * (median - row.mle)))
            assert row.mle_lower <= median <= row.mle_upper, (label, median, row)
