"""The namespace in which densities become PyTensor graphs, and a few tools for graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.compile.mode import Mode
from pytensor.gradient import disconnected_grad
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.variable import TensorVariable

from bayeshsmm.basics import Array
from bayeshsmm.families.namespace import Namespace

#: A PyTensor variable, whose operations carry no annotations that mypy could follow.
Tensor = Any
#: Runs a graph as it stands in NumPy, for what is evaluated too seldom to be worth compiling.
INTERPRETED = Mode(linker="py", optimizer="None")


def _slopes(op: Any, inputs: Any, cotangent: Any, sign: float) -> list[Any]:
    """Those of an incomplete gamma function. In the shape, a central difference is right to
    about 1e-9, and many times quicker to compile and to run than PyTensor's series."""
    shape, x = inputs
    step: Any = ps.mul(1e-5, ps.minimum(shape, ps.sqrt(shape)))
    density = ps.exp((shape - 1) * ps.log(x) - x - ps.gammaln(shape))
    change = op(shape + step, x) - op(shape - step, x)
    return [cotangent * change / (2 * step), cotangent * sign * density]


class _LowerGamma(ps.GammaInc):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return _slopes(self, inputs, cotangents[0], 1.0)


class _UpperGamma(ps.GammaIncC):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return _slopes(self, inputs, cotangents[0], -1.0)


class _Tensors:
    """The counterpart of `families.NUMPY`."""

    expit, equal = staticmethod(pt.sigmoid), staticmethod(pt.eq)
    gammainc, gammaincc = Elemwise(_LowerGamma()), Elemwise(_UpperGamma())

    def __getattr__(self, name: str) -> Any:
        return getattr(pt, name, None) or getattr(pt.special, name)

    @staticmethod
    def log(x: Tensor) -> Tensor:
        """With a gradient of 0, and not NaN, at a structural zero."""
        x = floats(x)
        return pt.where(x > 0, pt.log(pt.where(x > 0, x, 1.0)), -np.inf)

    def xlogy(self, x: Tensor, y: Tensor) -> Tensor:
        return pt.where(pt.eq(x, 0), 0.0, x * self.log(y))

    @staticmethod
    def xlog1py(x: Tensor, y: Tensor) -> Tensor:
        log = pt.where(y > -1, pt.log1p(pt.where(y > -1, y, 0.0)), -np.inf)
        return pt.where(pt.eq(x, 0), 0.0, x * log)

    @staticmethod
    def log_expit(x: Tensor) -> Tensor:
        return -pt.softplus(-x)

    def logaddexp(self, a: Tensor, b: Tensor) -> Tensor:
        high = disconnected_grad(pt.maximum(pt.maximum(a, b), -1e300))
        return high + self.log(pt.exp(a - high) + pt.exp(b - high))

    @staticmethod
    def i0e(x: Tensor) -> Tensor:
        return pt.ive(np.float64(0), x)

    @staticmethod
    def pick(table: Tensor, index: Tensor) -> Tensor:
        index = pt.cast(index, "int64")
        if table.type.shape[-2] == 1:
            return table[..., 0, :][..., index]
        return table[..., pt.arange(index.shape[0]), index]


TENSORS: Namespace = _Tensors()


def floats(value: Any) -> Tensor:
    """Numbers, a tensor, or nested lists of them, as one tensor of doubles."""
    if isinstance(value, list | tuple) and any(
        isinstance(x, list | tuple | Variable) for x in value
    ):
        rows = [floats(row) for row in value]
        constant = all(isinstance(row, Constant) for row in rows)
        return pt.as_tensor(np.array([row.data for row in rows])) if constant else pt.stack(rows)
    if isinstance(value, Variable):
        return pt.cast(value, "float64")
    return pt.as_tensor(np.asarray(value, dtype=np.float64))


def in_doubles(logp: Tensor, dist: Tensor) -> Tensor:
    """A distribution's density with its parameters as doubles. In singles, which PyMC also makes
    of a typed 4.0, a pmf sums to 1 only within 4e-7."""
    used = set(ancestors([logp]))
    narrow = ("float16", "float32", "int8", "int16")
    doubles = {
        x: floats(x) for x in dist.owner.inputs if x in used and getattr(x, "dtype", "") in narrow
    }
    for node in toposort([logp], blockers=list(doubles)) if doubles else []:
        if doubles.keys() & node.inputs:
            inputs = [doubles.get(x, x) for x in node.inputs]
            doubles.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
    return doubles.get(logp, logp)


def check_precision() -> None:
    if pytensor.config.floatX != "float64":
        raise ValueError(
            f"PyTensor has floatX={pytensor.config.floatX}, but a likelihood summed over a long "
            'series needs doubles. Set pytensor.config.floatX = "float64" first.'
        )


def constant(value: ArrayLike, fixed_shape: bool = False) -> Tensor:
    """Data as part of a graph."""
    return pt.as_tensor(np.asarray(value))


def exchangeable(value: ArrayLike, fixed_shape: bool = False) -> Tensor:
    """Data as an input of a graph, so that the compiled graph serves other data too."""
    value = np.asarray(value)
    shape = value.shape if fixed_shape or not value.ndim else (None, *value.shape[1:])
    return pytensor.shared(value, shape=shape, borrow=True)


#: `constant` or `exchangeable`.
Wrap = Callable[..., Tensor]


def frontier(outputs: Sequence[Tensor], varying: Sequence[Tensor]) -> list[Tensor]:
    """The last tensors on the way to `outputs` that do not depend on `varying`, constants aside."""
    moving, constants = set(varying), set()
    found: dict[Tensor, None] = {}

    def is_constant(variable: Variable) -> bool:
        return isinstance(variable, Constant) or variable in constants

    for node in toposort(outputs, blockers=varying):
        if all(map(is_constant, node.inputs)):
            constants.update(node.outputs)
        elif moving.intersection(node.inputs) or not isinstance(node.outputs[-1], TensorVariable):
            moving.update(node.outputs)
            found |= dict.fromkeys(x for x in node.inputs if x not in moving and not is_constant(x))
    found |= dict.fromkeys(x for x in outputs if x not in moving and not is_constant(x))
    return list(found)


def without_compiling(function: Callable[..., Any]) -> Callable[..., Any]:
    """Even in an interpreted graph, an op with an inner graph would call the C++ compiler."""
    return np.errstate(all="ignore")(pytensor.config.change_flags(cxx="")(function))


def interpreted(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Callable[..., list[Array]]:
    """A graph as a function that needs no compiling and raises no NumPy warning."""
    function = pytensor.function(inputs, outputs, mode=INTERPRETED, on_unused_input="ignore")
    return without_compiling(lambda *arguments: function(*arguments))


def at_hand(tensor: Tensor) -> Array | None:
    """A tensor's value now, at one draw of any random variables; None if it has none."""
    try:
        return interpreted([], [tensor])()[0]
    except (MissingInputError, NotImplementedError):  # a free input, or a flat prior
        return None


def size_along(tensor: Tensor, axis: int) -> int:
    """The length of an axis, which for named dimensions is known only by evaluation."""
    if tensor.type.shape[axis] is not None:
        return tensor.type.shape[axis]
    return int(
        tensor.shape[axis].eval(mode=Mode(linker="py", optimizer="o1").including("ShapeOpt"))
    )
