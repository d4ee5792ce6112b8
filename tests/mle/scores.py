import numpy as np
from numpy.testing import assert_allclose

from bayeshsmm.mle.coordinates import Coordinates
from bayeshsmm.mle.objective import Objective
from bayeshsmm.models.model import likelihood_of


def assert_score_matches_finite_differences(model, data, size=1e-3, **more):
    likelihood, params = likelihood_of(model, data, **more)
    objective = Objective(likelihood)
    value = objective(params)
    coordinates = Coordinates(likelihood, params, value.exposure)
    differences = [
        likelihood.per_sequence(coordinates.params(step)).sum()
        - likelihood.per_sequence(coordinates.params(-step)).sum()
        for step in size * np.eye(coordinates.size)
    ]
    score = coordinates.gradient(np.zeros(coordinates.size), params, value.score)
    assert_allclose(score, np.array(differences) / (2 * size), rtol=1e-5, atol=1e-5)
