"""The op under JAX, as a callback to the same compiled kernels."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pytensor
from pytensor.graph import Apply
from pytensor.link.jax.dispatch import jax_funcify


def register(kind: type) -> None:
    jax_funcify.register(kind, _through_callback)


def _through_callback(op: Any, node: Apply, **_: Any) -> Callable[..., Any]:
    inputs, differentiable = [x.type() for x in node.inputs], op.form.differentiable
    function = pytensor.function(inputs, op(*inputs), mode="NUMBA")
    lock = threading.Lock()

    def on_host(*arrays: Any) -> list[Any]:
        with lock:
            return function(*(np.array(a, x.dtype) for a, x in zip(arrays, inputs, strict=True)))

    def call(*arrays: Any) -> tuple[Any, ...]:
        shapes = [(), *(np.shape(arrays[k]) for k in differentiable)]
        described = [jax.ShapeDtypeStruct(shape, "float64") for shape in shapes]
        return tuple(jax.pure_callback(on_host, described, *arrays, vmap_method="sequential"))

    def forward(*arrays: Any) -> tuple[Any, Any]:
        results = call(*arrays)
        return results, results[1:]

    def backward(gradients: Any, cotangents: Any) -> tuple[Any, ...]:
        found = dict(zip(differentiable, gradients, strict=True))
        return tuple(cotangents[0] * found[k] if k in found else None for k in range(len(inputs)))

    # NumPyro differentiates with JAX itself, and so never sees the op's pullback.
    evaluate = jax.custom_vjp(call)
    evaluate.defvjp(forward, backward)
    return evaluate
