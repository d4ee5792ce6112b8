import numpy as np
import pytest
from scipy import special

from bayeshsmm import engine


@pytest.mark.parametrize("power", [3.0, 4.5])
def test_the_tail_of_a_power_law_has_its_mass_and_mean(power):
    def log_pmf(lengths):
        return (-power * np.log(lengths) - np.log(special.zeta(power)))[None, None]

    _, grid = engine.choose_grid(log_pmf, engine.Limits(longest=50, points=50, tolerance=1e-9))
    assert grid.exact
    mass, overshoot = np.exp(grid.tail_weights[:, 0]) @ grid.lengths[grid.ages :] ** -power
    first = grid.ages + 1
    assert mass == pytest.approx(special.zeta(power, first), rel=1e-10)
    assert overshoot == pytest.approx(special.zeta(power - 1, first) - first * mass, rel=1e-9)
