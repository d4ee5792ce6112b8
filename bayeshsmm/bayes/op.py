"""The log-likelihood of a chain as a PyTensor op. Its gradient comes from the same pass."""

import hashlib
from collections.abc import Callable
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.compile import optdb
from pytensor.compile.mode import Mode
from pytensor.gradient import DisconnectedType, disconnected_type, pullback
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.graph.fg import FrozenFunctionGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_and_cache_key,
)

from bayeshsmm import engine
from bayeshsmm.bayes import grid
from bayeshsmm.bayes.grid import LEAST, LONGEST, SETTLED, TOLERANCE
from bayeshsmm.bayes.linking import SOURCE_KEY, linked
from bayeshsmm.engine import BY_ROW, Chain, Layout, Tally
from bayeshsmm.families.namespace import Array

#: The number of inputs from the log emissions to the end of the layout, and of those in a tally.
_COMMON, _TALLY = 11, len(Tally._fields)


class Form(NamedTuple):
    """What is fixed about a chain in a graph.

    The op's inputs are the log emissions [S, U], the `Chain`'s log transition and log initial,
    the `grid` limits, the arrays of the `Layout`, those of the `Tally` if there is one, and the
    stays: the parameters of `law`, or else a `Chain.log_stay` and its tail weights.
    """

    start: int
    tallied: bool
    #: From lengths [L] and parameters to log pmfs [G, W, L].
    law: FrozenFunctionGraph | None

    @property
    def first_stay(self) -> int:
        return _COMMON + _TALLY * self.tallied

    @property
    def differentiable(self) -> list[int]:
        """The inputs whose gradients are the op's outputs after the first."""
        stays = [0]
        if self.law is not None:
            stays = [k for k, x in enumerate(self.law.inputs[1:]) if x.type.dtype == "float64"]
        return [0, 1, 2, *(self.first_stay + k for k in stays)]


@lru_cache(64)
def law_functions(form: Form, linker: str) -> tuple[Any, Any]:
    """The law's table at given lengths, and its pullback from a gradient in that table."""
    assert form.law is not None
    mode = Mode(linker, "fast_run" if linker == "numba" else "fast_compile")
    mode = mode.including("numba") if linker == "numba" else mode.including("py_only")
    graph = form.law.unfreeze()
    (lengths, *params), (table,) = graph.inputs, graph.outputs
    wanted = [params[k - form.first_stay] for k in form.differentiable[3:]]
    slopes = table.type()
    pulled = pullback(table, wanted, slopes, disconnected_inputs="ignore") if wanted else [slopes]
    options: dict[str, Any] = {"mode": mode, "on_unused_input": "ignore"}
    return (
        compile_graph([lengths, *params], [table], **options),
        compile_graph([slopes, lengths, *params], pulled, **options),
    )


def _evaluation(form: Form, tools: SimpleNamespace, law: Any, pull: Any) -> Callable[..., Any]:
    """The op as a function, in Python or in Numba according to `tools`."""
    jit, dense, start = tools.jit, tools.dense, form.start
    first_stay, pulled = form.first_stay, len(form.differentiable) - 3
    probes_for, grid_from, ages_needed = tools.probes_for, tools.grid_from, tools.ages_needed
    expectations, scratch_size, tally_score = (
        tools.expectations,
        tools.scratch_size,
        tools.tally_score,
    )

    @jit
    def recursion(x: Any, chain: Chain, weights: Array, layout: Layout) -> Any:
        table = dense(x[0])
        # One block for all large arrays, which the allocator then keeps between calls.
        scratch = np.empty(scratch_size(table.shape[0], table.shape[1], layout))
        found = expectations(table, chain, weights, layout, BY_ROW, scratch)
        return found.loglik.sum(), found.occupancy, found.score

    @jit
    def counting(x: Any, chain: Chain, weights: Array, layout: Layout) -> Any:
        tally = Tally(
            dense(x[11]), dense(x[12]), dense(x[13]), dense(x[14]), dense(x[15]), dense(x[16])
        )
        terms, score = tally_score(chain, weights, layout, tally)
        total = 0.0
        for kind in range(len(terms)):
            total += terms[kind] * tally.count[kind]
        return total, np.zeros(x[0].shape), score

    score_of = counting if form.tallied else recursion

    @jit
    def sweep(x: Any, table: Array, weights: Array) -> Any:
        ends, row, group, state = dense(x[4]), dense(x[5]), dense(x[6]), dense(x[7])
        layout = Layout(ends, row, group, state, dense(x[8]), start, dense(x[9]), dense(x[10]))
        return score_of(x, Chain(table, dense(x[1]), dense(x[2])), weights, layout)

    @jit
    def on_given_grid(*x: Any) -> Any:
        value, occupancy, score = sweep(x, dense(x[-2]), dense(x[-1]))
        stay, transition, initial = score.gradient
        return np.asarray(value), occupancy, transition, initial, stay

    @jit
    def on_grid_that_suits(*x: Any) -> Any:
        limits, params = dense(x[3]), x[first_stay:]
        at_least = int(limits[LEAST])
        while True:
            probes = probes_for(limits, at_least)
            lengths, weights = grid_from(dense(law(probes, *params)[0]), probes, limits, at_least)
            table = dense(law(lengths, *params)[0])
            at_least = ages_needed(table, weights, limits)
            if at_least != SETTLED:
                continue
            value, occupancy, score = sweep(x, table, weights)
            ages, longest = len(lengths) - weights.shape[2], int(limits[LONGEST])
            if weights.shape[2] and ages < longest and score.in_tail > limits[TOLERANCE]:
                at_least = min(3 * ages, longest)
                continue
            stay, transition, initial = score.gradient
            value = np.asarray(value if weights.shape[2] else -np.inf)
            return (value, occupancy, transition, initial) + pull(stay, lengths, *params)[:pulled]  # noqa: RUF005

    return on_given_grid if form.law is None else on_grid_that_suits


_IN_PYTHON = SimpleNamespace(
    jit=np.errstate(all="ignore"),
    dense=lambda array: np.require(array, requirements=["C", "W"]),
    probes_for=grid.probes_for,
    grid_from=grid.grid_from,
    ages_needed=grid.ages_needed,
    expectations=engine.expectations,
    scratch_size=engine.scratch_size,
    tally_score=engine.tally_score,
)


@cache
def _in_numba(tallied: bool, adaptive: bool) -> SimpleNamespace:
    """Only the kernels that are needed are linked, as each may first have to be compiled."""
    line, table, whole = np.empty(0), np.empty((0, 0, 0)), np.empty(0, np.int64)
    chain, layout = Chain(table, table, np.empty((0, 0))), engine.make_layout([], [], [], start=0)
    examples: dict[str, tuple[Any, ...]] = {}
    if tallied:
        examples["tally_score"] = (
            chain,
            table,
            layout,
            Tally(whole, whole, whole, whole, whole, line),
        )
    else:
        examples["expectations"] = chain.log_initial, chain, table, layout, BY_ROW, line
        examples["scratch_size"] = 0, 0, layout
    if adaptive:
        examples["probes_for"] = line, 0
        examples["grid_from"] = table, line, line, 0
        examples["ages_needed"] = table, table, line
    kernels = vars(_IN_PYTHON)
    calls = {name: linked(kernels[name], *example) for name, example in examples.items()}
    return SimpleNamespace(
        **kernels | calls | {"jit": numba_njit(fastmath=False), "dense": np.ascontiguousarray}
    )


class ChainLogLik(Op):
    """The total log-likelihood, and then its gradient in each of `Form.differentiable`."""

    __props__ = ("form",)

    def __init__(self, form: Form) -> None:
        self.form = form

    def __str__(self) -> str:
        return type(self).__name__

    def make_node(self, *inputs: Array) -> Apply:
        tensors = [pt.as_tensor(x) for x in inputs]
        gradients = [tensors[k].type() for k in self.form.differentiable]
        return Apply(self, tensors, [pt.dscalar(), *gradients])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        law, pull = law_functions(self.form, "py") if self.form.law else (None, None)
        evaluate = _evaluation(self.form, _IN_PYTHON, law, lambda *x: tuple(pull(*x)))  # type: ignore[misc]
        for output, value in zip(outputs, evaluate(*inputs), strict=True):
            output[0] = np.asarray(value)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(), *(shapes[k] for k in self.form.differentiable)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        differentiable = self.form.differentiable
        return [[k in differentiable] * len(node.outputs) for k in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if any(not isinstance(each.type, DisconnectedType) for each in cotangents[1:]):
            raise NotImplementedError(
                "HiddenSemiMarkov has no second derivatives. For standard errors, use bh.fit_mle."
            )
        gradients = dict(zip(self.form.differentiable, outputs[1:], strict=True))
        return [
            cotangents[0] * gradients[k] if k in gradients else disconnected_type()
            for k in range(len(inputs))
        ]


@register_funcify_and_cache_key(ChainLogLik)
def _compiled(op: ChainLogLik, node: Apply, **_: Any) -> tuple[Any, str | None]:
    form, functions, keys = op.form, (None, None), ()
    if form.law is not None:
        graphs = [function.maker.fgraph for function in law_functions(form, "numba")]
        functions, keys = zip(*map(numba_funcify_and_cache_key, graphs), strict=True)
    evaluate = _evaluation(form, _in_numba(form.tallied, form.law is not None), *functions)
    described = repr((SOURCE_KEY, form.start, form.tallied, form.differentiable, keys))
    return evaluate, None if None in keys else hashlib.sha256(described.encode()).hexdigest()


@node_rewriter([ChainLogLik])
def _call_back_from_jax(_: Any, node: Apply) -> list[Array] | None:
    """This runs only on the way to JAX, which is optional and slow to import."""
    from bayeshsmm.bayes.jax_callback import CallbackLogLik

    if isinstance(node.op, CallbackLogLik):
        return None
    return CallbackLogLik(node.op.form).make_node(*node.inputs).outputs


optdb.register("bayeshsmm_jax_callback", in2out(_call_back_from_jax), "jax", position=100)
