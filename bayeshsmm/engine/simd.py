"""Vectors of eight doubles for Numba kernels.

The recursions work on blocks of eight steps. Loops that short are not vectorised automatically,
so they use this type, which LLVM splits into whatever registers the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from bayeshsmm.engine.jit import check_position, inline

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="bayeshsmm.Vector")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


def _element(context: Any, builder: Any, signature: Any, args: Any, count: int = 1) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    for position in (args[1], builder.add(args[1], args[1].type(count - 1))):
        check_position(context, builder, position, array.nitems)
    return builder.gep(array.data, [args[1]], inbounds=True)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    first = _element(context, builder, signature, args, LANES)
    return builder.bitcast(first, _DOUBLES.as_pointer())


@intrinsic
def get(typing: Any, array: Any, position: Any) -> Any:
    """One value from a flat position. Unlike indexing, it does not look for a negative one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_element(context, builder, signature, args))

    return (array.dtype(array, types.intp), generate) if array.layout == "C" else None


@intrinsic
def put(typing: Any, array: Any, position: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _element(context, builder, signature, args))

    return (types.void(array, types.intp, array.dtype), generate) if array.layout == "C" else None


def _holds_doubles(array: Any) -> bool:
    return array.layout == "C" and array.dtype == types.float64


@intrinsic
def load(typing: Any, array: Any, position: Any) -> Any:
    """Eight values from a flat position of a C-contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8, typ=_DOUBLES)

    return (_vector(array, types.intp), generate) if _holds_doubles(array) else None


@intrinsic
def store(typing: Any, array: Any, position: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return (types.void(array, types.intp, _vector), generate) if _holds_doubles(array) else None


def _broadcast(builder: Any, value: Any) -> Any:
    if value.type == _DOUBLES:
        return value
    first = builder.insert_element(_DOUBLES(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INDICES(None))


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _vector(types.float64), lambda _, builder, __, args: _broadcast(builder, args[0])


@intrinsic
def lane(typing: Any, vector: Any, position: Any) -> Any:
    signature = types.float64(_vector, types.intp)
    return signature, lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def _with_lane(typing: Any, vector: Any, position: Any, value: Any) -> Any:
    signature = _vector(_vector, types.intp, types.float64)
    return signature, lambda _, builder, __, x: builder.insert_element(x[0], x[2], x[1])


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def _subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b, flags=("contract",))


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=("contract",))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lanewise(emit: Callable[..., Any]) -> Any:
    """An operation on two vectors, or on a vector and a number."""

    @intrinsic
    def operation(typing: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, *(_broadcast(builder, value) for value in args))

        return _vector(*(x if x == _vector else types.float64 for x in (a, b))), generate

    return operation


def _define_operator(symbol: Any, emit: Callable[..., Any]) -> None:
    operation = _lanewise(emit)

    @overload(symbol, jit_options={"forceinline": True, "_nrt": False})
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda
        return (lambda a, b: operation(a, b)) if _vector in (a, b) else None


_define_operator(operator.add, _add)
_define_operator(operator.sub, _subtract)
_define_operator(operator.mul, _multiply)
#: The larger of two lanes; the second where either is NaN.
larger = _lanewise(_larger)


def _reduction(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, width = args[0], LANES
            while width > 1:
                width //= 2
                half = ir.VectorType(ir.IntType(32), width)
                low, high = (half(list(range(at, at + width))) for at in (0, width))
                value = emit(
                    builder,
                    builder.shuffle_vector(value, value, low),
                    builder.shuffle_vector(value, value, high),
                )
            return builder.extract_element(value, ir.IntType(32)(0))

        return types.float64(_vector), generate

    return reduce


total = _reduction(_add)
largest = _reduction(_larger)


@intrinsic
def _power_of_two(typing: Any, biased: Any) -> Any:
    """The double whose exponent field is the low bits of `biased`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.shl(builder.bitcast(args[0], _INTEGERS), _INTEGERS([52] * LANES))
        return builder.bitcast(bits, _DOUBLES)

    return _vector(_vector), generate


_ROUNDER = 2.0**52 + 1023  # adding it leaves a biased exponent in the low bits
_LOG2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # its multiples are exact
_LOG2_LOW = 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(n) for n in range(12, -1, -1))


@inline
def exp(x: Any) -> Any:
    """exp(x) for x < 709, to rounding. NaN and anything below -709 give 0."""
    x = larger(x, -709.0)
    biased = x * (1 / math.log(2)) + _ROUNDER
    doublings = biased - _ROUNDER
    rest = x - doublings * _LOG2_HIGH - doublings * _LOG2_LOW
    series = splat(0.0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * _power_of_two(biased)


@inline
def load_up_to(array: Any, position: int, count: int, rest: float) -> Any:
    """`count` values from a flat position, and `rest` in any further lanes."""
    if count >= LANES:
        return load(array, position)
    vector = splat(rest)
    for i in range(count):
        vector = _with_lane(vector, i, get(array, position + i))
    return vector
