import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm.mle.objective import Objective
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.models.model import likelihood_of

MODEL = bh.HSMM(
    sojourn=bh.sojourn.NegativeBinomial([9, 4], 3), emission=bh.emission.Normal([0, 2], 1)
)


def test_stretches_of_one_sequence_give_the_whole_likelihood_and_score():
    likelihood, params = likelihood_of(MODEL, MODEL.simulate(400_001, 1)[0], None, None)
    cut, whole = Objective(likelihood, Pool(2), params), Objective(likelihood)(params)
    value = cut(params)
    assert len(cut._shards) == 3
    assert cut.is_exact(params, value.loglik)
    for name, score in whole.score.items():
        assert_allclose(value.score[name], score, atol=1e-6)
    assert value.loglik == Objective(likelihood, Pool(1), params)(params).loglik


def test_a_fit_is_exact_though_the_chain_does_not_forget_within_an_overlap():
    """Nearly fixed stays keep their phase across a long gap, which lies on the cut."""
    model = bh.HSMM(
        sojourn=bh.sojourn.Nonparametric([1e-7, 1 - 1e-7], by="none"),
        emission=bh.emission.Normal([0, 2], 1),
        initial="stationary",
        fixed=["sojourn_pmf"],
    )
    data = np.random.default_rng(2).normal(2.0 * (np.arange(400_000) // 2 % 2))
    data[195_000:215_000] = np.nan
    likelihood, params = likelihood_of(model, data, None, None)
    cut = Objective(likelihood, Pool(1), params)
    assert not cut.is_exact(params, cut(params).loglik)
    fit = bh.fit_mle(model, data, progressbar=False)
    assert fit.converged
    assert_allclose(fit.loglik, fit.model.loglik(data), rtol=1e-13)


@pytest.mark.parametrize("begins", [103_000, 312_500])
def test_the_search_on_an_excerpt_finds_a_rare_regime(begins):
    rng = np.random.default_rng(begins)
    data = rng.normal(2.0 * (np.arange(500_000) // 40 % 2))
    data[begins : begins + 1500] = rng.normal(-3, 0.7, 1500)
    fit = bh.fit_mle(
        bh.HMM(3, emission=bh.emission.Normal()), data, random_seed=1, progressbar=False
    )
    assert fit.converged
    assert_allclose(fit.model.emission.mu, [-3, 0, 2], atol=0.06)
    assert_allclose(fit.loglik, fit.model.loglik(data), rtol=1e-13)
