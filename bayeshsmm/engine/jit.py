"""How kernels are compiled, cached, called and linked. All use of Numba's internals is here."""

import contextlib
import gc
import hashlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

from llvmlite import binding
from numba import config, njit, typeof, types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from bayeshsmm.engine.interrupts import surely_interrupted, uninterrupted
from bayeshsmm.engine.references import as_passed

SOURCE_KEY = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
).hexdigest()[:12]
#: Numba's passes for array expressions and closures, which no kernel has.
_NEEDLESS = {"nopython_rewrites", "inline_closure_likes", "inline_overloads", "literal_unroll"}


class _Kernel(CPUDispatcher):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.overloads and len(args) == self.py_func.__code__.co_argcount:
            surely_interrupted(self.compile, tuple(map(typeof, args)))  # slow, and safe to stop
        return uninterrupted(super().__call__, *args, **kwargs)

    def compile(self, signature: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # it would find little, and take a tenth of the time
        try:
            return super().compile(signature)
        finally:
            if collecting:
                gc.enable()

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template(tuple(map(as_passed, args)), kws)


def interruptible(compiled: Any) -> None:
    """Have a Numba function called as a kernel is, so that Ctrl-C cannot crash it."""
    compiled.__class__ = _Kernel


def _disabled(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, but the recursions of bayeshsmm use vector instructions that "
        "exist only in compiled code. Unset it to score, decode, simulate or fit."
    )


class _KernelCode(JITCodeLibrary):
    """Optimised once, with all that it calls. Numba's own way takes three rounds."""

    vectorise = False

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = {"opt": 2, "loop_vectorize": self.vectorise}
        passes, builder = self._codegen._module_pass_manager(**options)
        passes.run(self._final_module, builder)


class _SummingCode(_KernelCode):
    vectorise = True


class _PartCode(_KernelCode):
    """Kept for the kernels that call it, and never turned into machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if function.blocks and function.name.startswith("_ZN9bayeshsmm"):
                inlined = "alwaysinline" in function.attributes
                function.attributes.add("alwaysinline" if inlined else "noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


def _pipeline(code: type[JITCodeLibrary]) -> type[Compiler]:
    class Pipeline(Compiler):
        def compile_extra(self, function: Any) -> Any:
            self.state.library = code(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

        def define_pipelines(self) -> Any:
            (steps,) = super().define_pipelines()
            steps.passes = [each for each in steps.passes if each[0].name() not in _NEEDLESS]
            steps.finalize()
            return [steps]

    return Pipeline


def _compiler(code: type[JITCodeLibrary], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    called = code is not _PartCode
    options |= {"no_cpython_wrapper": not called, "pipeline_class": _pipeline(code)}

    def decorate(function: Callable[..., Any]) -> Any:
        if config.DISABLE_JIT:
            return _disabled
        # Numba's cache watches only the file that defines a kernel, not those of its callees.
        function.__qualname__ += f"_{SOURCE_KEY}"
        compiled = njit(error_model="numpy", nogil=True, no_cfunc_wrapper=True, **options)(function)
        interruptible(compiled)
        if called:
            with contextlib.suppress(RuntimeError):  # no folder is writable
                compiled.enable_caching()
        return compiled

    return decorate


#: A function that Python may call. Division by zero gives inf, so it never raises.
kernel = _compiler(_KernelCode)
#: A kernel whose sums may be reordered, and so vectorised.
summing_kernel = _compiler(_SummingCode, fastmath={"reassoc", "contract"})
#: A function that only kernels call. It is not inlined.
routine = _compiler(_PartCode)
#: A routine that allocates nothing, and so is spared the counting of references.
loop = _compiler(_PartCode, _nrt=False)
#: A few operations in an inner loop.
inline = _compiler(_PartCode, _nrt=False, forceinline=True)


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


def composed(function: Any, calls: dict[Any, tuple[Any, ...]], *helpers: Any) -> Any:
    """A kernel from a Python function that calls kernels, with these examples of their arguments,
    and plain `helpers`."""
    names = {each.__name__: linked(each, *example) for each, example in calls.items()}
    names |= {each.__name__: routine(_copy(each, {})) for each in helpers}
    return kernel(_copy(function, names))


def _copy(function: Any, names: dict[str, Any]) -> Any:
    return FunctionType(function.__code__, function.__globals__ | names)
