import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from bayeshsmm import engine
from bayeshsmm.engine import hazards
from tests.engine.dense import dense_results, enumerate_paths, path_log_probability, random_case
from tests.engine.long_cases import KINDS, long_case, results_by_stays

ROUTES = engine.IN_LANES, engine.IN_PANELS, engine.BY_START
CLOSE = {"rtol": 1e-11, "atol": 1e-8, "equal_nan": False}
seeds = st.integers(0, 2**32)
quick = settings(max_examples=150, deadline=None, derandomize=True)


def check_every_route(case, truth):
    """Returns the passes that did the work. Five copies of a short case fill most of the lanes."""
    copies, routes, scores = 5 if len(truth["running"]) < 100 else 1, [], []
    for fastest in ROUTES:
        found = engine.expectations(*case.arguments(copies), engine.BY_TIME, np.empty(0), fastest)
        assert_allclose(found.loglik, truth["running"][-1], **CLOSE)
        assert_allclose(found.occupancy.T, np.tile(truth["smoothed"], (copies, 1)), **CLOSE)
        assert all(np.isfinite(table).all() for table in found.score.gradient)
        alone = engine.expectations(*case.arguments(copies), engine.NO_STATES, np.empty(0), fastest)
        assert_allclose(alone.loglik, truth["running"][-1], **CLOSE)
        (on_stay, *rest), stays, in_tail = found.score
        if not case.listed:  # it is then the gradient for smooth changes of the law
            k = np.arange(1.0, on_stay.shape[2] + 1)
            on_stay = on_stay @ np.array([np.log(k), k / len(k), 1 / k]).T
        routes.append(found.route[0])
        scores.append(np.concatenate([np.ravel(x) for x in (on_stay, *rest, stays, in_tail)]))
    assert_allclose(scores[:-1], [scores[-1]] * 2, rtol=1e-8, atol=1e-7)
    return routes


def check_every_entry_point(case, results=dense_results):
    truth, arguments = results(case), case.arguments()
    routes, filtered = check_every_route(case, truth), engine.filtering(*arguments, messages=True)
    assert_allclose(filtered.running, truth["running"], **CLOSE)
    assert_allclose(filtered.probabilities, truth["filtered"], **CLOSE)
    plain = hazards.PlainPass(*arguments).forward(0)
    assert_allclose(plain.shift.cumsum(), truth["running"], **CLOSE)
    (path, score), loglik = engine.viterbi(*arguments), truth["running"][-1]
    assert_allclose(score, truth["best"], **CLOSE)
    if loglik > -np.inf:
        laws = case.laws()
        assert_allclose(path_log_probability(case, path, laws), truth["best"], **CLOSE)
        if "pointwise" in truth:
            allowed = np.zeros_like(case.log_emission)
            pointwise = engine.leave_one_out(arguments[0], allowed, *arguments[1:])
            assert_allclose(pointwise, truth["pointwise"], **CLOSE)
        for draw in engine.sample_paths(*arguments, filtered, 2, np.random.default_rng(0)):
            assert truth["smoothed"][np.arange(len(draw)), draw].min() > 1e-12
            assert path_log_probability(case, draw, laws) > loglik - 30 - 1.1 * len(draw)
    return routes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "numbers", [range(4), pytest.param(range(4, 100), marks=pytest.mark.study)], ids=["few", "many"]
)
def test_long_models(kind, numbers):
    for seed in numbers:
        check_every_entry_point(long_case((seed, KINDS.index(kind)), kind), results_by_stays)


@pytest.mark.parametrize("seed", range(5))
def test_the_two_kinds_of_truth_agree(seed):
    case = random_case(seed, hard=True)
    dense = dense_results(case)
    for name, value in results_by_stays(case).items():
        assert_allclose(value, dense[name], **CLOSE)


@quick
@given(seeds)
def test_ordinary_models(seed):
    check_every_entry_point(random_case(seed, hard=False))


@settings(quick, max_examples=400)
@given(seeds)
@example(706)  # a stay that fills the sequence and could not last a step longer
@example(414440201)  # stays of one step, with laws by transition
@example(436)  # a last stay that only the floor keeps alive
@example(416)  # the same for a first step
@example(15733)  # a stay through a point whose weight underflows
def test_extreme_models(seed):
    check_every_entry_point(random_case(seed, hard=True))


@pytest.mark.study
@pytest.mark.parametrize("thousand", range(20))
def test_twenty_thousand_extreme_models(thousand):
    for seed in range(1000 * thousand, 1000 * (thousand + 1)):
        check_every_entry_point(random_case(seed, hard=True))


@settings(quick, max_examples=40)
@given(seeds, st.booleans())
def test_enumeration_of_paths(seed, hard):
    case = random_case(seed, hard=hard, length=6)
    _, scores = enumerate_paths(case)
    assert_allclose(engine.log_likelihood(*case.arguments()), logsumexp(scores), atol=1e-9)
    assert_allclose(engine.viterbi(*case.arguments())[1], scores.max(), atol=1e-9)


@settings(quick, max_examples=120)
@given(seeds, st.booleans())
def test_gradient_matches_finite_differences(seed, hard):
    log_emission, chain, weights, layout = random_case(seed, hard=hard).arguments()
    scratch = np.full(engine.scratch_size(layout, False), np.nan)
    expected = engine.expectations(log_emission, chain, weights, layout, engine.BY_ROW, scratch)
    if expected.loglik[0] == -np.inf:
        assert not expected.occupancy.any()
        return
    rng = np.random.default_rng(seed)
    tables = [log_emission, *chain[:3]]
    gradients = [expected.occupancy, *expected.score.gradient[:3]]
    for k, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)

        def value(step, k=k, direction=direction):
            moved = [table + (step * direction if i == k else 0) for i, table in enumerate(tables)]
            return engine.log_likelihood(moved[0], engine.Chain(*moved[1:]), weights, layout)[0]

        slope = (value(1e-4) - value(-1e-4)) / 2e-4
        assert_allclose((gradient * direction).sum(), slope, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_random_paths_follow_their_exact_law(seed):
    case, draws = random_case(seed, hard=False, length=5), 20_000
    case.log_emission /= 20
    S, rng = len(case.log_emission), np.random.default_rng(seed)
    arguments = case.arguments()
    posterior = engine.sample_paths(
        *arguments, engine.filtering(*arguments, messages=True), draws, rng
    )
    layout = arguments[3]._replace(ends=5 * np.arange(1, draws + 1), opening=np.zeros(draws, int))
    prior = engine.simulate(*arguments[1:3], layout, rng).reshape(draws, 5)
    for paths in (posterior, prior):
        scores = enumerate_paths(case)[1]
        expected = draws * np.exp(scores - logsumexp(scores))
        seen = np.bincount(paths @ S ** np.arange(4, -1, -1), minlength=len(expected))
        assert np.all(np.abs(seen - expected) <= 5 * np.sqrt(expected) + 3 * (expected > 0))
        case.log_emission = np.zeros_like(case.log_emission)


@settings(quick, max_examples=200)
@given(seeds, st.booleans(), st.floats(0, 1))
def test_the_plain_pass_can_stop_and_go_on(seed, hard, share):
    case = random_case(seed, hard=hard)
    truth, (log_emission, chain, weights, layout) = dense_results(case), case.arguments()
    plain = hazards.PlainPass(log_emission, chain, weights, layout)
    rates, groups = plain.hazards, plain.groups
    mass, stop = np.full(rates.bounds.at_most.shape, -np.inf), int(share * len(groups))
    shifts = [
        hazards.advance(
            rates, groups[:b], 0, mass, log_emission, layout.row[a:b], hazards.MARGIN
        ).shift
        for a, b in [(0, stop), (stop, len(groups))]
    ]
    assert_allclose(np.concatenate(shifts).cumsum(), truth["running"], rtol=1e-11, atol=1e-8)
