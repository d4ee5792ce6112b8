import numpy as np
from numpy.testing import assert_allclose

from bayeshsmm.mle.chart import Chart
from bayeshsmm.mle.objective import Objective


def assert_score_matches_finite_differences(model, data, size=1e-3, **more):
    likelihood, params = model.bind(data, **more)
    objective = Objective(likelihood)
    value = objective(params)
    chart = Chart(likelihood, params, value.exposure)
    differences = [
        likelihood.per_sequence(chart.params(step)).sum()
        - likelihood.per_sequence(chart.params(-step)).sum()
        for step in size * np.eye(chart.size)
    ]
    score = chart.gradient(np.zeros(chart.size), params, value.score)
    assert_allclose(score, np.array(differences) / (2 * size), rtol=1e-5, atol=1e-5)
