"""Viterbi in eight pieces, against the textbook recursion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayeshsmm import engine


def textbook(log_emission, log_transition, log_initial):
    score, back = log_initial + log_emission[0], []
    for emitted, jumps in zip(log_emission[1:], log_transition[1:], strict=True):
        ways = score[:, None] + jumps
        score, back = ways.max(0) + emitted, [*back, ways.argmax(0)]
    path = [score.argmax()]
    for choices in reversed(back):
        path.append(choices[path[-1]])
    return path[::-1], score.max()


@pytest.mark.parametrize("groups", [1, 5])
@pytest.mark.parametrize("chain", ["mixing", "sticky", "one way", "cycle"])
@pytest.mark.parametrize(
    "lengths", [[1], [7], [8], [255], [256], [3000], [1] * 70, [32] * 16, [900, 1, 1, 40, 1300]]
)
def test_every_cut_gives_the_textbook_path(lengths, chain, groups):
    rng, ends = np.random.default_rng(len(lengths) + lengths[0]), np.cumsum(lengths)
    weights = {
        "mixing": np.ones((3, 3)),
        "sticky": np.eye(3) + 1e-12,
        "one way": np.eye(3) + 1e-3 * np.eye(3, k=1),
        "cycle": np.roll(np.eye(3), 1, axis=1),
    }[chain] * rng.uniform(0.2, 1, (groups, 3, 3))
    with np.errstate(divide="ignore"):
        log_transition = np.log(weights / weights.sum(2, keepdims=True))
    log_initial, group = np.log([[0.5, 0.3, 0.2]]), rng.integers(groups, size=ends[-1])
    table, row = rng.normal(0, 0.5, (3, ends[-1])), rng.permutation(ends[-1])
    layout = engine.make_layout(ends, row, range(3), start=engine.FRESH, group=group)
    tables = engine.Chain(np.zeros((1, 3, 1)), log_transition, log_initial)
    path, scores = engine.viterbi(table, tables, np.empty((2, 3, 0)), layout)
    for n, at in enumerate(map(slice, ends - lengths, ends)):
        expected, best = textbook(table.T[row[at]], log_transition[group[at]], log_initial[0])
        assert_allclose(scores[n], best, rtol=1e-12)
        assert_array_equal(path[at], expected)
