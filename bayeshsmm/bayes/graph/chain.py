"""A chain whose parameters are tensors, as the inputs of the op, and back again as numbers."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.graph.fg import FrozenFunctionGraph
from pytensor.link.numba.dispatch import numba_funcify

from bayeshsmm import engine
from bayeshsmm.basics import Params, quietly
from bayeshsmm.bayes.graph.internals import generate_fallback_impl
from bayeshsmm.bayes.graph.op import ChainInputs, ChainLogLik, Form, law_functions
from bayeshsmm.bayes.graph.tensors import TENSORS, Tensor, floats, frontier
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.stays import StayLaw
from bayeshsmm.models.tables import EXACT, jump_tables, with_room

#: A table this long costs no more than the nodes of the quadrature.
_CHEAP = 296
#: How far past the data a table may grow in search of a law's bulk.
_FURTHEST = 2**17


class SymbolicChain(NamedTuple):
    form: Form
    inputs: list[Tensor]  #: those of the op, less the log emissions

    @classmethod
    def new(
        cls,
        law: StayLaw,
        values: Params,
        layout: engine.Layout,
        limits: engine.Limits,
        counts: Sequence[Tensor] = (),
    ) -> "SymbolicChain":
        """`values` have a leading axis of 1 or of the groups. Any field may be a tensor."""
        graph, blended = None, law.linked is not None and not law.bounded
        if whole := law.whole_table(TENSORS):
            stays = [whole[0], floats(whole[1].tail_weights)]
        else:
            given = [pt.dvector("lengths"), *[pt.dtensor3("nodes")] * blended]
            table: Tensor = law.log_pmf(*given)
            stays = frontier([table], given)
            graph = FrozenFunctionGraph.from_io([*given, *stays], [table])
            stays = [law.linked] * blended + stays
        shifted, longest = HAZARD in values, pt.maximum(limits.longest, _CHEAP)
        limits = with_room(limits) if shifted else limits
        limits = limits._replace(
            longest=longest,
            at_least=pt.maximum(limits.at_least, law.support),
            listed=law.support,
            at_most=2 * longest + _FURTHEST,
        )
        arrays = {name: x for name, x in layout._asdict().items() if name != "start"}
        shift = values[HAZARD] if shifted else floats(np.empty((0, 0)))
        named = ChainInputs(*jump_tables(TENSORS, values), shift, floats(list(limits)), **arrays)
        inputs = list(map(pt.as_tensor, [*named, *counts, *stays]))
        return cls(Form(layout.start, len(counts) > 0, graph, blended, shifted), inputs)

    @property
    def named(self) -> ChainInputs:
        return ChainInputs(*self.inputs[: len(ChainInputs._fields)])

    def loglik(self, log_emission: Tensor) -> Tensor:
        return ChainLogLik(self.form).make_node(log_emission, *self.inputs).outputs[0]

    @classmethod
    def of_numbers(cls, form: Form, values: Sequence[Tensor]) -> "SymbolicChain":
        """The chain with numbers for its inputs, as `layout` and `tables` need."""
        return cls(form, [np.array(x, order="C") for x in values])

    def layout(self) -> engine.Layout:
        arrays = {k: v for k, v in self.named._asdict().items() if k in engine.Layout._fields}
        return engine.Layout(**arrays, start=self.form.start)

    @quietly
    def tables(self, at_least: int = 1, linker: str = "py") -> tuple[engine.Chain, engine.Grid]:
        given, stays = self.named, self.inputs[self.form.first_stay - 1 :]
        if self.form.law is None:
            table, weights = stays
            grid = engine.Grid(np.arange(1.0, table.shape[2] + 1), weights, exact=True)
        else:
            law, limits = law_functions(self.form, linker)[0], engine.Limits(*given.limits)
            limits = limits._replace(tolerance=EXACT, at_least=max(limits.at_least, at_least))
            linked, others = (stays[0], stays[1:]) if self.form.blended else (None, stays)
            table, grid = engine.choose_grid(lambda *at: law(*at, *others)[0], limits, linked)
        return grid.chain(table, given.log_transition, given.log_initial, given.shift), grid


class Drawn(Op):
    """The result of a NumPy function of a generator and arrays, given the generator's seed."""

    def __init__(self, function: Callable[..., Tensor], result: pt.TensorType) -> None:
        self.function, self.result = function, result

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(map(pt.as_tensor, inputs)), [self.result()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        drawn = self.function(np.random.default_rng(int(inputs[0])), *inputs[1:])
        outputs[0][0] = np.array(drawn, self.result.dtype)


@numba_funcify.register(Drawn)
def _through_python(op: Drawn, node: Apply, **_: Any) -> Any:
    # One call draws a whole series in compiled code, so leaving Numba for it costs nothing.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return generate_fallback_impl(op, node)
