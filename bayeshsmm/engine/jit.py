"""How kernels are compiled, cached, called and linked. All use of Numba's internals is here."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from llvmlite import binding
from numba import config, njit, typeof, types
from numba.core import cgutils
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from bayeshsmm.engine.interrupts import uninterrupted

SOURCE_KEY = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]


class _Kernel(CPUDispatcher):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.overloads and len(args) == self.py_func.__code__.co_argcount:
            self.compile(tuple(map(typeof, args)))  # slow, and safe to interrupt
        return uninterrupted(super().__call__, *args, **kwargs)


def interruptible(compiled: Any) -> None:
    """Have a Numba function called as a kernel is, so that Ctrl-C cannot crash it."""
    compiled.__class__ = _Kernel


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
        interruptible(compiled)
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


def check_position(context: Any, builder: Any, position: Any, size: Any) -> None:
    """In an intrinsic, what NUMBA_BOUNDSCHECK adds to indexing."""
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, position, size)


def linked(kernel: Any, *example: Any) -> Any:
    """A stand-in for `kernel` in compiled code, for arguments laid out like `example`.

    Numba copies a callee's code into its caller and optimises it again, which for the engine takes
    seconds at each level of a PyTensor graph. A call through a symbol copies nothing.
    """
    kinds = tuple(map(typeof, example))
    kernel.compile(kinds)
    compiled = kernel.overloads[kinds]
    symbol, returned = f"bayeshsmm_{kernel.__name__}_{SOURCE_KEY}", compiled.signature.return_type
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, values = context.call_conv, cgutils.unpack_tuple(builder, arguments[0])
        declared = convention.get_function_type(returned, kinds)
        function = cgutils.get_or_insert_function(builder.module, declared, symbol)
        status, result = convention.call_function(builder, function, returned, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    @intrinsic
    def call(_: Any, *arguments: Any) -> Any:
        return returned(types.StarArgTuple.from_types(arguments)), generate

    return call
