import json
import pickle

import numpy as np
import pytest

import bayeshsmm as bh
from bayeshsmm.families.constraints import Angle, wrapped
from bayeshsmm.models import Model
from bayeshsmm.models.model import structure_of
from tests.mle.scores import assert_score_matches_finite_differences
from tests.zoo import MODELS, simulated, without_values

pytestmark = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def with_gaps(sequence, rng):
    table = sequence.astype(object) if sequence.ndim == 1 else sequence.copy()
    table[rng.random(sequence.shape) < 0.1] = np.nan
    return table


def test_score(model):
    data, rng = simulated(model, [200, 1, 37]), np.random.default_rng(0)
    assert_score_matches_finite_differences(model, data)
    assert_score_matches_finite_differences(model, [with_gaps(each, rng) for each in data])


def test_default_fit_recovers_the_truth(model):
    data = simulated(model, [2500, 400, 100])
    fit = bh.fit_mle(without_values(model), data, random_seed=0)
    assert fit.converged
    assert np.diff(fit.trace).min(initial=0) > -1e-8
    assert fit.loglik == pytest.approx(fit.model.loglik(data), abs=1e-7)
    assert 0 <= fit.loglik - model.loglik(data) < fit.n_parameters + 6
    assert fit.loglik >= bh.fit_mle(model, data).loglik - 1e-5
    table = fit.summary()
    for name, parameter in structure_of(model).parameters.items():
        for index in map(tuple, np.argwhere(parameter.free)):
            row = table.loc[parameter.label(index)]
            if name != "initial" and not row.note:
                error = row.mle - model.params[name][index]
                error = wrapped(error) if isinstance(parameter.constraint, Angle) else error
                assert abs(error) < 4.5 * row.se or (
                    row.mle_lower < model.params[name][index] < row.mle_upper
                ), row


def test_plain_em_never_falls_and_stops_at_the_maximum(model):
    data = simulated(model, [500, 60], seed=1)
    fit = bh.fit_mle(model, data, method="em", tol=1e-6)
    assert np.diff(fit.trace).min() > -1e-8
    if "sojourn_upper" not in model.params:  # EM cannot move the end of a support
        assert fit.loglik == pytest.approx(bh.fit_mle(model, data).loglik, abs=2e-2)


def test_copies_are_the_same_model(model):
    data = simulated(model, 50)
    saved = json.loads(json.dumps(model.to_dict()))
    for copy in (Model.from_dict(saved), pickle.loads(pickle.dumps(model))):
        assert copy == model
        assert copy.loglik(data) == model.loglik(data)
    assert model.replace().loglik(data) == pytest.approx(model.loglik(data), abs=1e-10)
