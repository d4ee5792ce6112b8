"""The PyMC distribution of a series that a hidden semi-Markov chain emits."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution, SymbolicRandomVariable
from pymc.distributions.shape_utils import convert_shape
from pytensor.graph import Apply, Variable

from bayeshsmm.bayes.graph.emissions import TensorEmissions
from bayeshsmm.bayes.graph.from_tensors import tensor_process
from bayeshsmm.bayes.graph.internals import logprob, support_point
from bayeshsmm.bayes.graph.tensors import Tensor, check_precision, floats, size_along
from bayeshsmm.data.labelled import Labelled
from bayeshsmm.families import Simplex
from bayeshsmm.families.family import labels_of
from bayeshsmm.families.sojourn import Nonparametric
from bayeshsmm.models.arguments import in_order

_CHAIN = ("transition", "initial", "sojourn", "emission")


class Process(Protocol):
    """How the inputs of a variable give its density and its draws."""

    def logp(self, value: Tensor, inputs: list[Tensor]) -> Tensor: ...

    def draw(self, seed: Tensor, inputs: list[Tensor]) -> Tensor: ...


class HiddenSemiMarkovRV(SymbolicRandomVariable):
    """Its inputs are a generator and then those of its `process`."""

    _print_name = ("HiddenSemiMarkov", "\\operatorname{HiddenSemiMarkov}")
    process: Process

    @classmethod
    def of(cls, process: Process, inputs: list[Tensor]) -> Tensor:
        rng = pt.random.shared_rng(seed=None)
        inner_rng, inner = rng.type(), [x.type() for x in inputs]
        next_rng, seed = pt.random.integers(0, 2**62, rng=inner_rng, return_next_rng=True)
        drawn = process.draw(seed, inner)
        *given, result = (
            f"({','.join(f'a{k}_{axis}' for axis in range(x.ndim))})"
            for k, x in enumerate([*inner, drawn])
        )
        op = cls(
            inputs=[inner_rng, *inner],
            outputs=[next_rng, drawn],
            extended_signature=f"[rng],{','.join(given)}->[rng],{result}",
        )
        op.process = process
        return op(rng, *inputs)

    def update(self, node: Apply) -> dict[Variable, Variable]:
        return {node.inputs[0]: node.outputs[0]}


@logprob.register(HiddenSemiMarkovRV)
def _logp(op: HiddenSemiMarkovRV, values: Any, _: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    return op.process.logp(values[0], list(inputs))


@support_point.register(HiddenSemiMarkovRV)
def _any_draw(op: HiddenSemiMarkovRV, rv: Tensor, *_: Tensor) -> Tensor:
    return rv


def _by_label(transition: Any, initial: Any, sojourn: Any, emission: Any) -> list[Any]:
    """With labelled values in the order of the states: that of the model's coordinate "state", or
    else of a labelled `transition`."""
    chain = {
        name: (not isinstance(value, str) and labels_of(name, value, Simplex())) or value
        for name, value in [("transition", transition), ("initial", initial)]
    }
    labelled = isinstance(chain["transition"], Labelled)
    matrix = floats(chain["transition"].values if labelled else transition)
    size = size_along(matrix, -1) if matrix.ndim else 0
    model = pm.Model.get_context(error_if_none=False)
    named = [model and model.coords.get("state"), labelled and chain["transition"].names(-1)]
    states = next((each for each in named if each and len(each) == size), tuple(range(size)))
    if labels := not isinstance(sojourn, Mapping) and labels_of("sojourn", sojourn, Simplex()):
        sojourn = Nonparametric(labels)
    if isinstance(emission, Mapping):
        emission = in_order(dict(emission), states)
    return list(in_order(chain | {"sojourn": sojourn, "emission": emission}, states).values())


class HiddenSemiMarkov(Distribution):
    """A series emitted by a hidden semi-Markov chain, with the states summed out.

    It is used like `pm.Mixture`. Every parameter may be a tensor. Those of the chain and of a
    `bayeshsmm.emission` family may have a leading axis by time step, by sequence (with `lengths`)
    or by group (with `groups`). Missing observations (NaN) are summed out; nothing is imputed.

    Parameters
    ----------
    name : str
    transition : tensor, shape (S, S)
        The embedded matrix, with a zero diagonal. A row of zeros is an absorbing state.
    sojourn : family, dict of families, table or distribution, optional
        A `bayeshsmm.sojourn` family; a table of P(K = 1..D) of shape (S, D), or (S, S, D) by
        transition; or a discrete PyMC ``.dist()`` whose last axis is the state. Without it the
        chain is Markov, and `transition` has a diagonal.
    emission : family, distribution or dict of them by column
        A `bayeshsmm.emission` family, or any PyMC ``.dist()`` whose last batch axis is the state
        and whose first, if it has two, is time.
    initial : "stationary" or tensor, shape (S,)
        With a vector, the first stay begins at time 0.
    first : "complete" or "under_way", optional
        With a vector `initial`, "under_way" has the first stay begin earlier.
    shift : int
        Required with a PyMC `sojourn`: a stay lasts its value plus `shift` steps. That is 1 for
        `pm.Poisson`, which starts at 0, and 0 for `pm.Geometric`.
    lengths : sequence of int, optional
        The lengths of independent sequences that are concatenated in the data.
    groups : sequence of int, optional
        For each time step, the row of the chain's parameters that holds there. Steps that share
        a row share one table of stays, which is much faster than a row for each.
    known_states : sequence, optional
        The position of the state at each step; NaN, None or -1 where it is not known. It enters
        the density, and not the draws.
    observed : array, Series, DataFrame, or list or dict of them, optional
        Results by time take its dates and keys.
    *args, **kwargs
        As for any PyMC distribution, such as `dims` and `shape`.

    See Also
    --------
    build_model, recover_states, compute_log_likelihood

    Examples
    --------
    >>> import bayeshsmm as bh, pymc as pm
    >>> with pm.Model():
    ...     stay = pm.Gamma("stay", mu=10, sigma=8, shape=2)
    ...     level = pm.Normal("level", [0, 3], 1, shape=2)
    ...     y = bh.HiddenSemiMarkov(
    ...         "y",
    ...         transition=[[0, 1], [1, 0]],
    ...         sojourn=bh.sojourn.Poisson(mu=stay),
    ...         emission=pm.Normal.dist(level, 1),
    ...         observed=[0.1, -0.4, 2.8, 3.3, 3.1],
    ...     )
    """

    rv_type = HiddenSemiMarkovRV

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Tensor:
        given = observed
        if observed is not None and "emission" in kwargs:
            observed, lengths = TensorEmissions(kwargs["emission"]).read(observed)
            if kwargs.get("lengths") is None:
                kwargs["lengths"] = lengths
            elif lengths is not None and not np.array_equal(kwargs["lengths"], lengths):
                raise ValueError("observed holds sequences of other lengths. Drop lengths=.")
            if kwargs.get("shape") is None:
                static = observed.type.shape
                kwargs["shape"] = [n or observed.shape[axis] for axis, n in enumerate(static)]
        variable = super().__new__(cls, name, *args, observed=observed, **kwargs)
        chain = [kwargs.get(k, "stationary" if k == "initial" else None) for k in _CHAIN]
        #: What the calls after a fit need to read the draws as those of one of the four models.
        variable.tag.arguments = (
            kwargs
            | dict(zip(_CHAIN, _by_label(*chain), strict=True))
            | {"observed": given, "variable": variable}
        )
        return variable

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        *,
        transition: Any,
        emission: Any,
        sojourn: Any = None,
        initial: Any = "stationary",
        first: str | None = None,
        shift: int | None = None,
        lengths: Any = None,
        groups: Any = None,
        known_states: Any = None,
        shape: Any = None,
    ) -> Tensor:
        """The unnamed distribution. `shape` is the number of steps, unless `lengths` tell."""
        check_precision()
        transition, initial, sojourn, emission = _by_label(transition, initial, sojourn, emission)
        emissions, shape = TensorEmissions(emission), convert_shape(shape)
        if shape is None and lengths is None:
            raise ValueError(
                "Say how long the series is, with observed=, shape=, dims= or lengths=."
            )
        if shape is not None and not 1 <= len(shape) <= 1 + emissions.vector:
            expected = "(time, columns)" if emissions.vector else "(time,)"
            raise ValueError(
                f"With this emission the series has shape {expected}, but it was given "
                f"{len(shape)} axes. Concatenate many sequences, and give their lengths=."
            )
        steps = None if shape is None else shape[0]
        arguments = transition, sojourn, initial, first, shift, steps, lengths, groups, known_states
        return HiddenSemiMarkovRV.of(*tensor_process(emissions, *arguments))

    @staticmethod
    def of_process(
        name: str,
        process: Process,
        inputs: list[Tensor],
        observed: np.ndarray,
        dims: tuple[str, ...],
    ) -> Tensor:
        """An observed variable of the model on the context stack."""
        variable = HiddenSemiMarkovRV.of(process, inputs)
        return pm.modelcontext(None).register_rv(
            variable, name, observed=floats(observed), dims=dims
        )
