import numpy as np
import pytensor
import pytest


@pytest.fixture
def interpreted():
    """Run graphs in NumPy, for the tests whose point is not the compiled code."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), np.errstate(all="ignore"):
        yield
