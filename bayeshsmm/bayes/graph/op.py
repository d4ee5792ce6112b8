"""The log-likelihood of a chain as a PyTensor op. Its gradient comes from the same pass."""

import hashlib
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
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

from bayeshsmm import engine
from bayeshsmm.basics import Array
from bayeshsmm.bayes.graph.internals import (
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_and_cache_key,
)
from bayeshsmm.bayes.graph.tensors import Tensor
from bayeshsmm.engine import (
    BY_ROW,
    GROWTH,
    IN_LANES,
    Chain,
    Layout,
    Limits,
    StayCounts,
    blends,
    grid,
    long_tables,
)
from bayeshsmm.engine.jit import linked
from bayeshsmm.engine.observed import compiled_score_of_stays
from bayeshsmm.engine.passes import compiled_expectations

#: Changes with any source that ends up in a compiled graph; PyTensor's cache cannot tell.
_SOURCE_KEY = hashlib.sha256(engine.SOURCE_KEY.encode() + Path(__file__).read_bytes()).hexdigest()


class ChainInputs(NamedTuple):
    """The op's inputs after the log emissions: those of a `Chain`, `Limits` and a `Layout`."""

    log_transition: Tensor
    log_initial: Tensor
    shift: Tensor
    limits: Tensor
    ends: Tensor
    row: Tensor
    group: Tensor
    state: Tensor
    target: Tensor
    listed: Tensor
    opening_group: Tensor
    opening: Tensor


#: So many inputs, the log emissions first, are tables with a gradient.
_TABLES = 4
_FIRST_COUNT = 1 + len(ChainInputs._fields)


class Form(NamedTuple):
    """What is fixed about a chain in a graph.

    The op's inputs are the log emissions [S, U], the `ChainInputs`, the `StayCounts` if the stays
    are `counted`, and then the parameters of `law`, or else `Chain.log_stay` and tail weights.
    """

    start: int
    counted: bool
    #: From lengths [L] and parameters to log pmfs [G, W, L].
    law: FrozenFunctionGraph | None
    #: Whether the first of those are the links of a `Blend`.
    blended: bool = False
    shifted: bool = False  #: whether `Chain.shift` holds anything

    @property
    def first_stay(self) -> int:
        return _FIRST_COUNT + len(StayCounts._fields) * self.counted

    @property
    def differentiable(self) -> list[int]:
        """The inputs whose gradients are the op's outputs after the first."""
        stays = [0]
        if self.law is not None:
            stays = [k for k, x in enumerate(self.law.inputs[1:]) if x.type.dtype == "float64"]
        return [*range(_TABLES), *(self.first_stay + k for k in stays)]


@lru_cache(64)
def law_functions(form: Form, linker: str) -> tuple[Any, Any]:
    """The law's table at given lengths, and its pullback from a gradient in that table."""
    assert form.law is not None
    mode = Mode(linker, "fast_run" if linker == "numba" else "fast_compile")
    mode = mode.including("numba") if linker == "numba" else mode.including("py_only")
    graph = form.law.unfreeze()
    (lengths, *params), (table,) = graph.inputs, graph.outputs
    wanted = [params[k - form.first_stay] for k in form.differentiable[_TABLES:]]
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
    first_stay, pulled = form.first_stay, len(form.differentiable) - _TABLES
    expectations = tools.expectations
    score_of_stays = tools.score_of_stays
    probes_for = tools.probes_for
    few_lengths, few_weights = tools.few_lengths, tools.few_weights

    @jit
    def recursion(x: Any, chain: Chain, weights: Array, layout: Layout) -> Any:
        found = expectations(dense(x[0]), chain, weights, layout, BY_ROW, np.empty(0), IN_LANES)
        return found.loglik.sum(), found.occupancy, found.score

    @jit
    def counting(x: Any, chain: Chain, weights: Array, layout: Layout) -> Any:
        laws, state, length, following, entered, count = x[_FIRST_COUNT:first_stay]
        kinds = dense(laws), dense(state), dense(length), dense(following), dense(entered)
        terms, score = score_of_stays(chain, weights, layout, StayCounts(*kinds, dense(count)))
        total = 0.0
        for kind in range(len(terms)):
            total += terms[kind] * count[kind]
        return total, np.zeros(x[0].shape), score

    score_of = counting if form.counted else recursion

    @jit
    def sweep(x: Any, table: Array, weights: Array, position: Array) -> Any:
        given = ChainInputs(*x[1:_FIRST_COUNT])
        steps = dense(given.ends), dense(given.row), dense(given.group)
        windows = dense(given.state), dense(given.target), dense(given.listed)
        layout = Layout(*steps, *windows, start, dense(given.opening_group), dense(given.opening))
        jumps = dense(given.log_transition), dense(given.log_initial)
        chain = Chain(table, *jumps, position, dense(given.shift))
        return score_of(x, chain, weights, layout)

    @jit
    def on_given_grid(*x: Any) -> Any:
        table, weights = x[first_stay:]
        value, occupancy, score = sweep(x, dense(table), dense(weights), np.empty((0, 0, 0)))
        stay, transition, initial, _, shift = score.gradient
        return np.asarray(value), occupancy, transition, initial, shift, stay

    @jit
    def log_pmf(lengths: Array, params: Any) -> Array:
        return dense(law(lengths, *params)[0])

    search = jit(grid.grid_search(log_pmf, tools))
    find_blend = jit(blends.blend_search(log_pmf, tools.place_nodes, tools.pieces_needed))

    @jit
    def limits_of(x: Any, grown: float) -> Limits:
        longest, points, tolerance, at_least, at_most, one_mode, listed = ChainInputs(
            *x[1:_FIRST_COUNT]
        ).limits
        at_least = max(at_least, min(grown, longest))
        return Limits(longest, points, tolerance, at_least, at_most, one_mode, listed)

    @jit
    def settled(x: Any, params: Any, position: Array) -> Any:
        """The results on a grid that is long enough, and the gradient in the position."""
        limits = limits_of(x, 0.0)
        while True:
            lengths, table, weights, pieces = search(limits, params)
            value, occupancy, score = sweep(x, table, weights, position)
            if weights.shape[2] != 1 or not score.in_tail > limits.tolerance:
                break
            limits = limits_of(x, GROWTH * (len(lengths) - 1.0))
        stay, transition, initial, moved, shift = score.gradient
        ages = len(lengths) - weights.shape[2]
        if pieces > 0:
            stay, lengths = few_weights(stay, ages, pieces), few_lengths(lengths, ages, pieces)
        value = np.asarray(value if weights.shape[2] else -np.inf)
        found = value, occupancy, transition, initial, shift
        return found, pull(stay, lengths, *params)[:pulled], moved

    @jit
    def on_grid_that_suits(*x: Any) -> Any:
        found, slopes, _ = settled(x, x[first_stay:], np.empty((0, 0, 0)))
        return found + slopes

    @jit
    def on_a_blend(*x: Any) -> Any:
        others = x[first_stay:][1:]
        blend = find_blend(dense(x[first_stay]), probes_for(limits_of(x, 0.0)), others)
        found, slopes, moved = settled(x, (blend.nodes,) + others, blend.position)  # noqa: RUF005
        on_links = moved * blend.per_unit if blend.pieces else dense(slopes[0])
        return found + (on_links,) + slopes[1:]  # noqa: RUF005

    return on_given_grid if form.law is None else on_a_blend if form.blended else on_grid_that_suits


_IN_PYTHON = SimpleNamespace(
    jit=np.errstate(all="ignore"),
    dense=lambda array: np.require(array, requirements=["C", "W"]),
    **vars(grid.KERNELS),
    few_weights=long_tables.few_weights,
    place_nodes=blends.place_nodes,
    pieces_needed=blends.pieces_needed,
    expectations=engine.expectations,
    score_of_stays=engine.score_of_stays,
)


@cache
def _in_numba(counted: bool, adaptive: bool, blended: bool, shifted: bool) -> SimpleNamespace:
    """Only the kernels that are needed are linked, as each may first have to be compiled."""
    line, table, whole = np.empty(0), np.zeros((1, 1, 1)), np.empty(0, np.int64)
    chain = (
        Chain(table, table, table[0], shift=table[0, :shifted]),
        np.empty((2, 1, 0)),
        engine.make_layout([1], [0], [0], start=0),
    )
    kernels, limits = dict(vars(_IN_PYTHON)), Limits(*[0.0] * len(Limits._fields))
    examples: dict[str, tuple[Any, ...]] = {}
    if counted:
        examples["score_of_stays"] = *chain, StayCounts(whole, whole, whole, whole, whole, line)
        kernels["score_of_stays"] = compiled_score_of_stays(*examples["score_of_stays"])
    else:
        examples["expectations"] = table[0], *chain, BY_ROW, line, 0
        kernels["expectations"] = compiled_expectations(*examples["expectations"])
    if adaptive:
        examples["probes_for"] = (limits,)
        examples["propose_grid"] = table, line, limits, 0
        examples["verified"] = table, table, limits
        examples["first_dense"] = 0, 0.0
        examples["few_lengths"] = line, 0, 0
        examples["whole_table"] = examples["few_weights"] = table, 0, 0
    if blended:
        examples["place_nodes"] = table, 0
        examples["pieces_needed"] = table, blends.Blend(table, table, table[0], 0)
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

    def make_node(self, *inputs: Tensor) -> Apply:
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
    evaluate = _evaluation(
        form, _in_numba(form.counted, form.law is not None, form.blended, form.shifted), *functions
    )
    described = repr(
        (
            _SOURCE_KEY,
            form.start,
            form.counted,
            form.blended,
            form.shifted,
            form.differentiable,
            keys,
        )
    )
    return evaluate, None if None in keys else hashlib.sha256(described.encode()).hexdigest()


@node_rewriter([ChainLogLik])
def _call_back_from_jax(_: Any, node: Apply) -> None:
    """This runs only on the way to JAX, which is optional and slow to import."""
    from bayeshsmm.bayes.graph import jax_callback

    jax_callback.register(ChainLogLik)


optdb.register("bayeshsmm_jax_callback", in2out(_call_back_from_jax), "jax", position=100)
