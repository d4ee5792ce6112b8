"""A user's PyMC model is read as the library's model that has the same likelihood."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayeshsmm as bh
from bayeshsmm.report.adoption import as_result
from bayeshsmm.report.results import central_model, sample_for

SWAP, LEVELS = [[0, 1], [1, 0]], np.array([0.3, 0.6])
REAL, COUNTS = np.array([0.2, 0.9, 0.4, 0.5, 0.1, 0.7]), np.array([0, 1, 1, 0, 1, 1])
EMISSIONS = {
    "LogNormal": (lambda x: pm.LogNormal.dist(x, 2), REAL),
    "StudentT": (lambda x: pm.StudentT.dist(4, mu=x, sigma=2), REAL),
    "VonMises": (lambda x: pm.VonMises.dist(x, 2), REAL),
    "Gamma": (lambda x: pm.Gamma.dist(3, x), REAL),
    "Exponential": (pm.Exponential.dist, REAL),
    "Beta": (lambda x: pm.Beta.dist(x, 2), REAL),
    "Poisson": (pm.Poisson.dist, COUNTS),
    "Bernoulli": (pm.Bernoulli.dist, COUNTS),
    "NegativeBinomial": (lambda x: pm.NegativeBinomial.dist(mu=x, alpha=3), COUNTS),
    "Categorical": (lambda x: pm.Categorical.dist(pm.math.stack([x, 1 - x], axis=1)), COUNTS),
    "MvNormal": (lambda x: pm.MvNormal.dist(x[:, None] * [1, 2], np.eye(2)), REAL.reshape(3, 2)),
    "columns": (
        lambda x: {"a": pm.Normal.dist(x), "b": bh.emission.Poisson(x)},
        {"a": REAL, "b": COUNTS},
    ),
}
CHAINS = {
    "Geometric": lambda x: {"sojourn": pm.Geometric.dist(x), "shift": 0},
    "NegativeBinomial": lambda x: {"sojourn": pm.NegativeBinomial.dist(mu=x, alpha=2), "shift": 2},
    "table": lambda x: {"sojourn": pm.math.stack([x, 1 - x], axis=1), "initial": [0.2, 0.8]},
    "groups": lambda x: {
        "sojourn": bh.sojourn.Poisson(x * [[1], [2], [5]]),
        "groups": [0, 2, 2, 0, 0, 2],
    },
    "known": lambda x: {
        "sojourn": bh.sojourn.Poisson(x),
        "known_states": [None, 1, -1, 0, 0, np.nan],
    },
    "Markov by sequence": lambda x: {
        "transition": pm.math.softmax(x * np.arange(8).reshape(2, 2, 2), axis=-1),
        "lengths": [2, 4],
    },
}
DRAWS = xr.DataTree.from_dict(
    {
        "posterior": xr.Dataset(
            {"x": (("chain", "draw", "k"), [[LEVELS]])}, {"chain": [0], "draw": [0]}
        )
    }
)


def built(chain, emits, observed):
    with pm.Model() as model:
        x = pm.Beta("x", 2, 2, shape=2, default_transform=None)
        bh.HiddenSemiMarkov(
            "y", **{"transition": SWAP} | chain(x), emission=emits(x), observed=observed
        )
    return model


@pytest.mark.parametrize(
    "parts",
    [(CHAINS["table"], *each) for each in EMISSIONS.values()]
    + [(each, pm.Normal.dist, REAL) for each in CHAINS.values()],
    ids=[*EMISSIONS, *CHAINS],
)
def test_the_likelihood_is_the_graphs(parts, interpreted):
    model = built(*parts)
    result, expected = as_result(DRAWS, model), model.compile_logp(model["y"])({"x": LEVELS})
    assert_allclose(central_model(result).loglik(sample_for(result, None, None, None)), expected)


def test_a_transformed_copy_is_not_read_by_the_originals_tensors():
    copy = built(CHAINS["table"], pm.Normal.dist, REAL).copy()
    with pytest.raises(ValueError, match="as it was written"):
        bh.forecast(DRAWS, horizon=1, model=copy)
