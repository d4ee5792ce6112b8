"""The coverage of intervals under random effects and smooths, with hidden states."""

import numpy as np
import pytest

import bayeshsmm as bh
from tests import herds

pytestmark = pytest.mark.study
HOURS, SD = np.arange(0, 24, 3), 0.6


def described(model):
    """The slopes in x, and the typical individual's logits round the day."""
    day = herds.leaving_logits(model, x=np.append(0 * HOURS, 1), hour=np.append(HOURS, 0))
    return np.vstack([day[-1] - day[0], day[:-1]])


def test_intervals_cover_fixed_effects_smooths_and_the_sd():
    truth = np.vstack([herds.SLOPES, herds.INTERCEPTS + herds.cycle(HOURS)])
    covered, sds = [], []
    for seed in range(200):
        fit = herds.fitted(herds.MODEL, herds.herd(30, 150, SD, seed))
        band = bh.interval(fit, described, random_seed=seed)
        covered.append((band.lower <= truth) & (truth <= band.upper))
        sds.append(fit.summary(var_names="transition_sd")[["mle", "mle_lower", "mle_upper"]])
    coverage, (sd, lower, upper) = np.mean(covered, 0), np.moveaxis(sds, -1, 0)
    of_sds = np.mean((lower <= SD) & (upper >= SD), 0)
    print(coverage, coverage.mean(), sd.mean(0), of_sds)
    assert 0.92 <= coverage.mean() <= 0.98 and min(coverage.min(), of_sds.min()) >= 0.87
    np.testing.assert_allclose(sd.mean(0), SD, rtol=0.08)
