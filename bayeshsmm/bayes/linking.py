"""Calls from a compiled PyTensor graph to kernels that are compiled already.

Numba copies a callee's code into its caller and optimises it again, which for the engine takes
seconds at each level of a graph. A call through a symbol copies nothing.
"""

import hashlib
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils
from numba.extending import intrinsic

from bayeshsmm import engine

#: Changes with any source that ends up in a compiled graph; PyTensor's cache cannot tell.
SOURCE_KEY = hashlib.sha256(
    engine.SOURCE_KEY.encode()
    + b"".join(
        Path(__file__).with_name(f"{name}.py").read_bytes() for name in ("linking", "grid", "op")
    )
).hexdigest()[:12]


def linked(kernel: Any, *example: Any) -> Any:
    """A stand-in for `kernel` in compiled code, for arguments laid out like `example`."""
    types = tuple(map(numba.typeof, example))
    kernel.compile(types)
    compiled = kernel.overloads[types]
    symbol, returned = f"bayeshsmm_{kernel.__name__}_{SOURCE_KEY}", compiled.signature.return_type
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convention, values = context.call_conv, cgutils.unpack_tuple(builder, arguments[0])
        declared = convention.get_function_type(returned, types)
        function = cgutils.get_or_insert_function(builder.module, declared, symbol)
        status, result = convention.call_function(builder, function, returned, types, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    @intrinsic
    def call(_: Any, *arguments: Any) -> Any:
        return returned(numba.types.StarArgTuple.from_types(arguments)), generate

    return call
