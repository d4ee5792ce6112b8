"""A PyMC model's log density and gradient on one flat vector, compiled once for any data."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph import graph_replace, vectorize_graph
from pytensor.graph.fg import FrozenFunctionGraph

from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.bayes.graph.internals import for_threads
from bayeshsmm.bayes.graph.tensors import Tensor, exchangeable, frontier, interpreted
from bayeshsmm.engine.jit import interruptible

Shapes = tuple[tuple[int, ...], ...]


def _pieces(flat: Tensor, shapes: Shapes) -> list[Tensor]:
    """The last axis of `flat`, cut into arrays of these shapes."""
    ends = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    leading = flat.shape[:-1] if flat.ndim > 1 else ()
    return [
        flat[..., a:b].reshape((*leading, *s))
        for a, b, s in zip(ends, ends[1:], shapes, strict=False)
    ]


@lru_cache(32)
def _compiled(graph: FrozenFunctionGraph, shapes: Shapes, mode: Any) -> Any:
    inputs = [x.type() for x in graph.inputs]
    values, data = inputs[: len(shapes)], inputs[len(shapes) :]
    logp = rewrite_pregrad(graph.bind(inputs)[0])
    slopes: Any = pt.grad(logp, values, disconnected_inputs="ignore")
    outputs = [logp, pt.concatenate([slope.ravel() for slope in slopes])]
    flat = pt.tensor(shape=(sum(map(math.prod, shapes)),))
    outputs = FrozenFunctionGraph.from_io(inputs, outputs).bind([*_pieces(flat, shapes), *data])
    if mode is None:
        return for_threads([flat, *data], outputs)
    function = compile_graph([flat, *data], outputs, mode=mode, on_unused_input="ignore")
    lock = threading.Lock()

    @quietly
    def one_at_a_time(*arguments: Array) -> Any:
        with lock:
            return function(*arguments)

    return one_at_a_time


class Density:
    """`logp` is a graph of the model's continuous value variables, which have the given shapes.
    Whole numbers are `held`.

    All that depends on shared data alone is evaluated here, once. What is left is the same graph
    for other data, and is then not compiled again.
    """

    def __init__(
        self,
        model: pm.Model,
        logp: Tensor,
        shapes: Sequence[Any],
        mode: Any = None,
        held: Params | None = None,
    ) -> None:
        self.model, self.shapes = model, tuple(map(tuple, shapes))
        self._held = {
            x: exchangeable((held or {})[x.name], True) for x in model.discrete_value_vars
        }
        (logp,) = self._with_held([logp])
        data = frontier([logp], model.continuous_value_vars)
        graph = FrozenFunctionGraph.from_io([*model.continuous_value_vars, *data], [logp])
        self._function = _compiled(graph, self.shapes, mode)
        self._data = [np.array(x, order="C") for x in interpreted([], data)()]
        if mode is None and not self._function.overloads:
            self(np.zeros(sum(map(math.prod, self.shapes))))
            interruptible(self._function)

    def _with_held(self, outputs: list[Tensor]) -> list[Tensor]:
        return graph_replace(outputs, self._held, strict=False) if self._held else outputs

    def __call__(self, point: Array) -> tuple[float, Array]:
        logp, gradient = self._function(point, *self._data)
        return float(logp), gradient

    def point(self, flat: Array) -> Params:
        """The value variables by name."""
        names = [value.name for value in self.model.continuous_value_vars]
        return dict(zip(names, _pieces(flat, self.shapes), strict=True))

    def batched(self, variables: Sequence[Tensor]) -> Callable[[Array], list[Array]]:
        """A function from points [N, size] to each of these variables of the model, [N, ...]."""
        batches = [pt.tensor(shape=(None, *shape)) for shape in self.shapes]
        outputs = self._with_held(self.model.replace_rvs_by_values(variables))
        vectorised = vectorize_graph(
            outputs, dict(zip(self.model.continuous_value_vars, batches, strict=True))
        )
        function = interpreted(batches, vectorised)

        def evaluate(points: Array) -> list[Array]:
            found = zip(function(*_pieces(points, self.shapes)), variables, strict=True)
            return [
                np.broadcast_to(x, (len(points), *x.shape[x.ndim - v.ndim :])) for x, v in found
            ]

        return evaluate


def unconstraining(model: pm.Model) -> Callable[[Params], list[Array]]:
    """A function from the continuous random variables, by name, to their value variables.

    An entry outside the support of its prior becomes 0, which is inside.
    """
    variables = [variable for variable in model.free_RVs if variable.dtype.startswith("float")]
    inputs, outputs = [variable.type() for variable in variables], []
    for variable, value in zip(variables, inputs, strict=True):
        transform = model.rvs_to_transforms[variable]
        outputs.append(
            value if transform is None else transform.forward(value, *variable.owner.inputs)
        )
    function = interpreted(inputs, outputs)
    return lambda values: [
        np.nan_to_num(x, posinf=0.0, neginf=0.0)
        for x in function(*(values[variable.name] for variable in variables))
    ]


def flattened(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.ravel(array) for array in arrays]).astype(float)
