"""A chain whose parameters are tensors, as the inputs of the op, and back again as numbers."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.graph.fg import FrozenFunctionGraph
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from bayeshsmm import engine
from bayeshsmm.bayes.grid import LEAST, LONGEST, POINTS
from bayeshsmm.bayes.op import ChainLogLik, Form, law_functions
from bayeshsmm.bayes.tensors import TENSORS, floats, frontier
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.likelihood import EXACT, quietly
from bayeshsmm.models.parameter import Params
from bayeshsmm.models.stays import Stays


class Law(NamedTuple):
    """The stays as the op takes them; see `Form`."""

    graph: FrozenFunctionGraph | None
    inputs: list[Array]
    at_least: Array = 1


def unbounded_law(log_pmf: Callable[[Array], Array], at_least: Array = 1) -> Law:
    """From the graph of log pmfs [G, W, L] at any lengths [L]."""
    lengths = pt.dvector("lengths")
    table = log_pmf(lengths)
    params = frontier([table], [lengths])
    return Law(FrozenFunctionGraph.from_io([lengths, *params], [table]), params, at_least)


def single_steps(groups: Array, rows: int) -> Law:
    """The stays of a Markov chain."""
    return Law(None, [pt.zeros((groups, rows, 1)), floats(np.empty((2, rows, 0)))])


def law_of(stays: Stays, values: Params, groups: Array) -> Law:
    """The law of some families."""
    ends, windows = stays.ends(values), len(stays.state)
    support = pt.max(pt.stack([floats(end) for end in [1, *ends]]))
    if len(ends) == len(stays.parts):
        table = stays.log_pmf(
            TENSORS, values, floats(pt.arange(1, pt.cast(support, "int64") + 1)), groups
        )
        return Law(None, [table, floats(np.empty((2, windows, 0)))])
    varying = any(values[n].type.shape[0] != 1 for p in stays.parts for n in p.names.values())
    if varying or not stays.geometric:
        return unbounded_law(lambda k: stays.log_pmf(TENSORS, values, k, groups), support)
    grid = engine.geometric_grid(windows)
    return Law(None, [stays.log_table(TENSORS, values, grid, groups), floats(grid.tail_weights)])


class SymbolicChain(NamedTuple):
    form: Form
    inputs: list[Array]  #: those of the op, less the log emissions

    @classmethod
    def new(
        cls,
        law: Law,
        transition: Array,
        initial: Array | None,
        layout: engine.Layout,
        limits: Array,
        groups: Array,
        tally: Sequence[Array] = (),
    ) -> "SymbolicChain":
        """`transition` and `initial` have a leading axis of 1 or `groups`."""
        rows, size = transition.shape[1], transition.shape[2]
        log_initial = pt.zeros((1, rows)) if initial is None else TENSORS.log(initial)
        inputs = [
            pt.broadcast_to(TENSORS.log(transition), (groups, rows, size)),
            pt.broadcast_to(log_initial, (groups, rows)),
            limits,
            *(x for name, x in layout._asdict().items() if name != "start"),
            *tally,
            *law.inputs,
        ]
        return cls(Form(layout.start, len(tally) > 0, law.graph), list(map(pt.as_tensor, inputs)))

    def loglik(self, log_emission: Array) -> Array:
        return ChainLogLik(self.form).make_node(log_emission, *self.inputs).outputs[0]


def layout_from(form: Form, inputs: Sequence[Array]) -> engine.Layout:
    """From the values of `SymbolicChain.inputs`."""
    ends, row, group, state, target, opening_group, opening = (np.array(x) for x in inputs[3:10])
    return engine.Layout(ends, row, group, state, target, form.start, opening_group, opening)


@quietly
def tables_from(
    form: Form, inputs: Sequence[Array], at_least: int = 1, linker: str = "py"
) -> tuple[engine.Chain, engine.Grid]:
    """From the values of `SymbolicChain.inputs`, on a grid of at least this length."""
    log_transition, log_initial, limits = inputs[:3]
    stays = inputs[form.first_stay - 1 :]
    if form.law is None:
        table, weights = stays
        grid = engine.Grid(np.arange(1.0, table.shape[2] + 1), np.array(weights), exact=True)
    else:
        law = law_functions(form, linker)[0]
        grid = engine.choose_grid(
            lambda lengths: law(lengths, *stays)[0],
            longest=int(limits[LONGEST]),
            points=int(limits[POINTS]),
            tolerance=EXACT,
            at_least=max(int(limits[LEAST]), at_least),
        )
        (table,) = law(grid.lengths, *stays)
    return engine.Chain(
        *(np.array(x, order="C") for x in (table, log_transition, log_initial))
    ), grid


class Drawn(Op):
    """The result of a NumPy function of a generator and arrays, given the generator's seed."""

    def __init__(self, function: Callable[..., Array], result: pt.TensorType) -> None:
        self.function, self.result = function, result

    def make_node(self, *inputs: Array) -> Apply:
        return Apply(self, list(map(pt.as_tensor, inputs)), [self.result()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        drawn = self.function(np.random.default_rng(int(inputs[0])), *inputs[1:])
        outputs[0][0] = np.array(drawn, self.result.dtype)


@numba_funcify.register(Drawn)
def _through_python(op: Drawn, node: Apply, **_: Any) -> Any:
    # One call draws a whole series in compiled code, so leaving Numba for it costs nothing.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node)
