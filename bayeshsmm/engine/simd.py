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
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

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


@intrinsic
def store_whole(typing: Any, array: Any, position: Any, vector: Any) -> Any:
    """`store` for whole numbers, in an array of int32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        first = builder.bitcast(
            _element(context, builder, signature, args, LANES), _INDICES.as_pointer()
        )
        builder.store(builder.fptosi(args[2], _INDICES), first, align=4)

    return (
        (types.void(array, types.intp, _vector), generate) if array.dtype == types.int32 else None
    )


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
def with_lane(typing: Any, vector: Any, position: Any, value: Any) -> Any:
    signature = _vector(_vector, types.intp, types.float64)
    return signature, lambda _, builder, __, x: builder.insert_element(x[0], x[2], x[1])


def _add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b, flags=("contract",))


def _subtract(builder: Any, a: Any, b: Any) -> Any:
    return builder.fsub(a, b, flags=("contract",))


def _multiply(builder: Any, a: Any, b: Any) -> Any:
    return builder.fmul(a, b, flags=("contract",))


def _divide(builder: Any, a: Any, b: Any) -> Any:
    return builder.fdiv(a, b)


def _if_positive(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", b, _DOUBLES(None)), a, _DOUBLES(None))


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
    @type_callable(symbol)
    def typed(_: Any) -> Any:
        return lambda a, b: _vector if _vector in (a, b) else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        values = (
            x if k == _vector else context.cast(builder, x, k, types.float64) for x, k in pairs
        )
        return emit(builder, *(_broadcast(builder, value) for value in values))

    for kinds in ((_vector, _vector), (_vector, types.Number), (types.Number, _vector)):
        lower_builtin(symbol, *kinds)(generate)


_define_operator(operator.add, _add)
_define_operator(operator.sub, _subtract)
_define_operator(operator.mul, _multiply)
_define_operator(operator.truediv, _divide)
#: The first where the second is positive, and 0 elsewhere.
if_positive = _lanewise(_if_positive)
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


@intrinsic
def _biased_exponent(typing: Any, vector: Any) -> Any:
    """The inverse of `_power_of_two`, for lanes that are not negative."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.lshr(builder.bitcast(args[0], _INTEGERS), _INTEGERS([52] * LANES))
        return builder.bitcast(builder.or_(field, _INTEGERS([1075 << 52] * LANES)), _DOUBLES)

    return _vector(_vector), generate


def _scan(emit: Callable[..., Any], neutral: float, forwards: bool) -> Any:
    @intrinsic
    def scan(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value, rest = args[0], _DOUBLES([neutral] * LANES)
            for step in (1, 2, 4):
                read = [i - step if forwards else i + step for i in range(LANES)]
                moved = _INDICES([i if 0 <= i < LANES else LANES for i in read])
                value = emit(builder, value, builder.shuffle_vector(value, rest, moved))
            return value

        return _vector(_vector), generate

    return scan


def _window(first: int) -> Any:
    @intrinsic
    def window(typing: Any, a: Any, b: Any) -> Any:
        read = _INDICES(list(range(first, first + LANES)))
        return _vector(_vector, _vector), lambda _, builder, __, x: builder.shuffle_vector(*x, read)

    return window


#: Of two vectors in a row, the eight lanes from the first's last on, or from its second on.
from_last, from_second = _window(LANES - 1), _window(1)
#: Each lane with all those before it, or after it.
sums_up_to, sums_from = _scan(_add, 0.0, True), _scan(_add, 0.0, False)
products_up_to, products_from = _scan(_multiply, 1.0, True), _scan(_multiply, 1.0, False)

_ROUNDER = 2.0**52 + 1023  # adding it leaves a biased exponent in the low bits
_LOG2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # its multiples are exact
_LOG2_LOW = 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(n) for n in range(12, 0, -1))


_ODD_INVERSES = tuple(2 / n for n in range(21, 0, -2))


@inline
def binade(x: Any) -> Any:
    """floor(log2(x)), and -1023 for 0."""
    return _biased_exponent(x) - _ROUNDER


@inline
def doubled(times: Any) -> Any:
    """2 ** times, for whole numbers from -1023, which gives 0, to 1024, which gives inf."""
    return _power_of_two(times + _ROUNDER)


@inline
def log(x: Any) -> Any:
    """log(x) for x from 1e-300 to 1e300, to rounding."""
    doublings = binade(x * math.sqrt(2))
    near_one = x * doubled(0.0 - doublings)
    ratio, series = (near_one - 1.0) / (near_one + 1.0), splat(0.0)
    for coefficient in _ODD_INVERSES:
        series = series * (ratio * ratio) + coefficient
    return series * ratio + doublings * math.log(2)


@inline
def exp(x: Any) -> Any:
    """exp(x) for x < 709, to rounding. NaN and anything below -709 give 0."""
    x = larger(x, -709.0)
    biased = x * (1 / math.log(2)) + _ROUNDER
    doublings = biased - _ROUNDER
    rest = x - doublings * _LOG2_HIGH - doublings * _LOG2_LOW
    # Three short series, which need not wait for each other.
    a, b, c, cube = splat(_TAYLOR[0]), splat(_TAYLOR[1]), splat(_TAYLOR[2]), rest * rest * rest
    for k in range(3, 12, 3):
        a, b, c = a * cube + _TAYLOR[k], b * cube + _TAYLOR[k + 1], c * cube + _TAYLOR[k + 2]
    return (a * cube + ((b * rest + c) * rest + 1.0)) * _power_of_two(biased)


@inline
def load_up_to(array: Any, position: int, count: int, rest: float) -> Any:
    """`count` values from a flat position, and `rest` in any further lanes."""
    if count >= LANES:
        return load(array, position)
    vector = splat(rest)
    for i in range(count):
        vector = with_lane(vector, i, get(array, position + i))
    return vector


@inline
def add_to(array: Any, position: int, vector: Any) -> None:
    store(array, position, load(array, position) + vector)


@inline
def gather(array: Any, positions: Any, first: int, shift: int) -> Any:
    """The values at eight of `positions`, from the `first` on, each moved by `shift`."""
    vector = splat(0.0)
    for i in range(LANES):
        vector = with_lane(vector, i, get(array, get(positions, first + i) + shift))
    return vector
