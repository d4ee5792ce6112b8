"""How kernels are compiled, cached and called."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from numba import config, njit, typeof
from numba.core.registry import CPUDispatcher

from bayeshsmm.engine.interrupts import uninterrupted

SOURCE_KEY = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


class _Kernel(CPUDispatcher):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.overloads and len(args) == self.py_func.__code__.co_argcount:
            self.compile(tuple(map(typeof, args)))  # slow, and safe to interrupt
        return uninterrupted(super().__call__, *args, **kwargs)


def _disabled(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, but the recursions of bayeshsmm use vector instructions that "
        "exist only in compiled code. Unset it to score, decode, simulate or fit."
    )


def _compiler(cache: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        if config.DISABLE_JIT:
            return _disabled
        # Numba's cache watches only the file that defines a kernel, not those of its callees.
        function.__qualname__ += f"_{SOURCE_KEY}"
        compiled = njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True, **options)(function)
        compiled.__class__ = _Kernel
        if cache:
            with contextlib.suppress(RuntimeError):  # no folder is writable
                compiled.enable_caching()
        return compiled

    return decorate


#: A function that Python may call. Division by zero gives inf, so it never raises.
kernel = _compiler(cache=True)
#: A kernel whose sums may be reordered, and so vectorised.
summing_kernel = _compiler(cache=True, fastmath={"reassoc", "contract"})
#: A function that only kernels call.
routine = _compiler(no_cpython_wrapper=True)
#: A routine that mostly calls others. Pasting it in spares LLVM a round of optimising them.
pasted = _compiler(inline="always")
#: A routine that allocates nothing, and so is spared the counting of references.
loop = _compiler(no_cpython_wrapper=True, _nrt=False)
#: A few operations in an inner loop.
inline = _compiler(no_cpython_wrapper=True, _nrt=False, forceinline=True)
