"""How kernels are compiled, cached and called."""

import hashlib
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit, typeof
from numba.core.registry import CPUDispatcher

SOURCE_KEY = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


class _Kernel(CPUDispatcher):
    """Holds Ctrl-C back until a call returns: Numba crashes if it comes as results are boxed."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            return super().__call__(*args, **kwargs)
        if not self.overloads and len(args) == self.py_func.__code__.co_argcount:
            self.compile(tuple(map(typeof, args)))  # slow, and safe to interrupt
        received: list[Any] = []
        signal.signal(signal.SIGINT, lambda *event: received.append(event))
        try:
            return super().__call__(*args, **kwargs)
        finally:
            signal.signal(signal.SIGINT, handler)
            if received:
                handler(*received[0])


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        # Numba's cache watches only the file that defines a kernel, not those of its callees.
        function.__qualname__ += f"_{SOURCE_KEY}"
        compiled = njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True, **options)(function)
        compiled.__class__ = _Kernel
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
