import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeshsmm as bh
from bayeshsmm import emission, sojourn
from tests.zoo import JUMPS, MODELS, simulated, without_values


def test_standard_errors_invert_the_hessian_of_the_likelihood():
    model = MODELS["HSMM-sojourn-NegativeBinomial"]
    y = simulated(model, 1500)
    fit = bh.fit_mle(model, y)
    names = [name for name in fit.model.params if name != "transition"]
    centre = np.concatenate([fit.model.params[name] for name in names])

    def loglik(step):
        return fit.model.with_params(
            **dict(zip(names, (centre + step).reshape(-1, 2), strict=True))
        ).loglik(y)

    steps = 1e-3 * np.eye(len(centre))
    hessian = (
        np.array(
            [
                [loglik(a + b) - loglik(a - b) - loglik(b - a) + loglik(-a - b) for a in steps]
                for b in steps
            ]
        )
        / 4e-6
    )
    assert_allclose(fit.information(), -hessian, rtol=1e-3, atol=1e-3)
    assert_allclose(fit.cov, np.linalg.inv(-hessian), rtol=1e-3, atol=1e-6)
    table = fit.summary()
    assert_allclose(table.se["mean_sojourn[1]"], table.se["sojourn_mu[1]"], rtol=1e-6)


def test_a_markov_chain_has_multinomial_errors():
    model = MODELS["MarkovChain"].replace(initial=[0.5, 0.5], fixed=["initial"])
    data = simulated(model, 2000)
    fit = bh.fit_mle(model, data)
    p, visits = fit.model.transition[0, 1], np.sum(data[:-1] == "dry")
    assert fit.summary().se["transition[dry, wet]"] == pytest.approx(
        np.sqrt(p * (1 - p) / visits), rel=1e-5
    )
    information = bh.fisher_information(model, random_seed=0)
    assert_allclose(information, np.diag([2 / 3 / 0.09, 1 / 3 / 0.16]), rtol=0.03, atol=1e-6)


def test_the_kernel_covariance_of_an_observed_chain_is_that_of_the_theorem():
    pmf = np.array([[0.5, 0.3, 0.2], [0.2, 0.5, 0.3], [0.3, 0.3, 0.4]])
    model = bh.SemiMarkovChain(
        sojourn=sojourn.Nonparametric(np.tile(pmf[:, None], (1, 3, 1)), by="transition"),
        transition=JUMPS,
    )
    visits = np.linalg.matrix_power(np.array(JUMPS), 300)[0]
    recurrence = visits @ pmf @ [1, 2, 3] / visits
    q = np.array(JUMPS)[..., None] * pmf[:, None]
    expected = (recurrence[:, None, None] * q * (1 - q))[q > 0]
    covariance = bh.asymptotic_covariance(model, "kernel", n=400_000, random_seed=0)
    assert_allclose(np.diag(covariance), expected, rtol=0.06)
    assert covariance.index[0] == "kernel[0, 1, 1]"


def test_parameters_that_the_data_cannot_separate_are_named():
    model = bh.HMM(
        2, emission=emission.Poisson([1, 4]), transition=np.full((2, 2), 0.5), initial=[0.5, 0.5]
    )
    data = list(model.simulate([1] * 400, 0)[0])
    table = bh.fit_mle(model, data).summary()
    assert (table.filter(like="transition", axis=0).note == "not identified").all()
    assert (table.filter(like="emission", axis=0).se > 0).all()


def test_a_start_on_the_wrong_boundary_is_left():
    model = MODELS["HMM-free"]
    y = simulated(model, 500)
    stuck = model.with_params(transition=[[0.5, 0.5], [1, 0]], emission_mu=[0.1, 6])
    assert bh.fit_mle(stuck, y).loglik == pytest.approx(bh.fit_mle(model, y).loglik, abs=1e-6)


def test_given_values_keep_their_labels_and_others_are_in_order():
    y = simulated(MODELS["HMM"], 500)
    for mu, expected in [(None, [0, 3]), ([4, -1], [3, 0]), ([-1, 4], [0, 3])]:
        for seed in range(3):
            fit = bh.fit_mle(bh.HMM(2, emission=emission.Normal(mu)), y, random_seed=seed)
            assert_allclose(fit.model.emission.mu, expected, atol=0.3)


@pytest.mark.parametrize(
    "name",
    [
        "HSMM-emission-Independent",
        "HSMM-emission-MvNormal",
        "SemiMarkovChain-Gamma",
        "MarkovChain-order-2",
    ],
)
def test_bootstrap_spread_agrees_with_the_standard_errors(name):
    fit = bh.fit_mle(MODELS[name], simulated(MODELS[name], [1200, 300]))
    spread, table = fit.bootstrap(60, random_seed=0).std("replicate"), fit.summary()
    for key, parameter in fit.at_maximum.described.items():
        labels = [parameter.label(index) for index in map(tuple, np.argwhere(parameter.free))]
        assert_allclose(spread[key].to_numpy()[parameter.free], table.se[labels], rtol=0.35)


def test_select_conditions_all_orders_on_the_same_symbols():
    data = simulated(MODELS["MarkovChain-order-2"], 3000)
    families = [emission.Categorical(), *(emission.Markov(order=k) for k in (1, 2, 3))]
    table = bh.select([bh.HMM(1, emission=family) for family in families], data, n_starts=1)
    assert table.bic.argmin() == 2
    assert list(table.n_parameters) == [1, 2, 4, 8]
    counts = np.bincount(data[3:])
    assert table.loglik.iloc[0] == pytest.approx(counts @ np.log(counts / counts.sum()))


@pytest.mark.parametrize(("alpha", "rejected"), [(1, False), (8, True)])
def test_likelihood_ratio_test(alpha, rejected):
    truth = bh.SemiMarkovChain(2, sojourn=sojourn.NegativeBinomial(5, alpha))
    test = bh.likelihood_ratio_test(
        bh.MarkovChain(), without_values(truth), simulated(truth, 1000), n=59, random_seed=0
    )
    assert (test.p_value < 0.05) == rejected
    assert stats.kstest(test.replicates, stats.chi2(2).cdf).pvalue > 0.01


def test_likelihood_ratio_test_for_hidden_states():
    models = [bh.HMM(count, emission=emission.Poisson()) for count in (1, 2)]
    counts = bh.datasets.load("earthquakes")["count"]
    test = bh.likelihood_ratio_test(*models, counts, n=9, n_starts=2, random_seed=0)
    assert test.p_value == 0.1
    assert test.statistic == pytest.approx(
        2 * (test.alternative.loglik - stats.poisson.logpmf(counts, counts.mean()).sum())
    )


def test_a_chain_of_high_order():
    genome = next(iter(bh.datasets.load("lambda_phage").values()))
    free, stationary = (
        bh.fit_mle(bh.MarkovChain(order=4, initial=initial), genome)
        for initial in ("free", "stationary")
    )
    assert stationary.converged
    assert free.loglik - np.log(256) - 3 < stationary.loglik < free.loglik
    assert_allclose(
        stationary.estimates.limit_distribution,
        genome.value_counts(normalize=True, sort=False),
        atol=1e-3,
    )
