"""All that is taken from PyMC's and PyTensor's internals. pyproject.toml caps their versions."""

# ruff: noqa: F401
from typing import Any

from pymc.distributions.distribution import _support_point as support_point
from pymc.distributions.multivariate import _LKJCholeskyCovRV as LKJCholeskyCovRV
from pymc.logprob.abstract import _logprob as logprob
from pymc.pytensorf import compile as compile_graph
from pytensor.compile.mode import NUMBA, Mode
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_and_cache_key,
)
from pytensor.link.numba.linker import NumbaLinker


class _ThreadsLinker(NumbaLinker):
    def jit_compile(self, fn_and_cache: Any) -> Any:
        function, key = fn_and_cache
        return numba_njit(function.py_func, final_function=True, cache=key is not None, nogil=True)


def for_threads(inputs: list[Any], outputs: list[Any]) -> Any:
    """A graph as a bare Numba function that releases the GIL, so that chains run side by side."""
    mode = Mode(_ThreadsLinker(), NUMBA.provided_optimizer)
    return compile_graph(inputs, outputs, mode=mode, on_unused_input="ignore").vm.jit_fn
