import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshsmm as bh
from bayeshsmm.families import Emission, Probability, Wrapper


class Thinned(Wrapper, Emission):
    """Counts that are lost, and so 0, with a probability."""

    parameters = {"lost": Probability()}
    discrete = True

    def log_density(self, xp, x, lost, **params):
        kept = xp.exp(self.family.log_density(xp, x, **params))
        return xp.log((1 - lost) * kept + xp.where(x > 0, 0.0, lost))

    def draw(self, rng, lost, **params):
        return self.family.draw(rng, **params) * (rng.random(len(lost)) > lost)


TRUTH = bh.HMM(
    ["low", "high"],
    emission=Thinned(bh.emission.Poisson(pd.Series({"high": 20, "low": 4})), lost=[0.1, 0.3]),
    transition=[[0.95, 0.05], [0.1, 0.9]],
)


def test_a_wrapper_has_the_parameters_of_both():
    one = TRUTH.loglik([0])
    zero = np.array([0.1, 0.3]) + np.array([0.9, 0.7]) * stats.poisson.pmf(0, [4, 20])
    assert one == pytest.approx(np.log(zero @ [2 / 3, 1 / 3]))
    assert TRUTH.with_params(emission_mu=[1, 2]).emission.family.mu.tolist() == [1, 2]
    with pytest.raises(ValueError, match="both have a lost"):
        Thinned(Thinned(bh.emission.Poisson()))


def test_a_wrapper_goes_through_both_fits_and_a_file(tmp_path):
    y = TRUTH.simulate(1500, random_seed=0)[0]
    model = bh.HMM(["low", "high"], emission=Thinned(bh.emission.Poisson()))
    fit = bh.fit_mle(model, y, random_seed=0)
    idata = bh.fit_posterior(model, y, draws=300, chains=2, random_seed=0, progressbar=False)
    table = bh.compare_estimates(fit, idata).filter(like="emission_", axis=0)
    assert (abs(table["mle"] - [4, 20, 0.1, 0.3]) < 3 * table["se"]).all()
    assert (abs(table["z"]) < 0.5).all()
    bh.save(fit, tmp_path / "fit.nc")
    assert bh.load(tmp_path / "fit.nc").model == fit.model == pickle.loads(pickle.dumps(fit.model))
