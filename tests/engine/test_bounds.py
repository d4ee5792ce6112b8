import os
import subprocess
import sys
from pathlib import Path

import pytest

READ_PAST_THE_END = """
import numba, numpy as np
from bayeshsmm.engine.simd import load, total
numba.njit(lambda x: total(load(x, 1)))(np.zeros(8))
"""


WHOLE = [
    "tests/engine",
    "tests/models/test_hard_inputs.py",
    "tests/mle/test_covariates.py",
    "-k",
    "not bounds",
]


@pytest.mark.study  # it compiles the whole engine again
def test_no_kernel_reads_or_writes_out_of_bounds(tmp_path):
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}

    def run(*arguments):
        root = Path(__file__).parents[2]
        return subprocess.run(
            [sys.executable, *arguments], env=checked, cwd=root, capture_output=True, text=True
        )

    assert "IndexError" in run("-c", READ_PAST_THE_END).stderr  # the checks reach our own loads
    result = run("-m", "pytest", "-q", *WHOLE)
    assert result.returncode == 0, result.stdout
