"""The process behind a `HiddenSemiMarkov` that a user composes from tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.util import check_dist_not_registered
from pytensor.gradient import disconnected_grad
from pytensor.graph import Constant, Variable
from pytensor.raise_op import CheckAndRaise

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params
from bayeshsmm.bayes.graph.axes import Steps, family_values, required, varies, with_leading_axis
from bayeshsmm.bayes.graph.chain import Drawn, SymbolicChain
from bayeshsmm.bayes.graph.emissions import TensorEmissions, is_distribution
from bayeshsmm.bayes.graph.op import Form
from bayeshsmm.bayes.graph.tensors import TENSORS, Tensor, at_hand, floats, in_doubles, size_along
from bayeshsmm.families import Emission, Sojourn
from bayeshsmm.families.constraints import SUM_TOLERANCE
from bayeshsmm.families.sojourn import Nonparametric
from bayeshsmm.models import MarkovChain, SemiMarkovChain
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.stays import StayLaw, Stays
from bayeshsmm.models.tables import EXACT


@dataclass(frozen=True, eq=False)
class TensorProcess:
    """The variable's inputs are whether its parameters are valid, the states allowed at each
    step, the chain's inputs, and then the emissions'."""

    form: Form
    chain_size: int
    emissions: TensorEmissions

    def split(self, inputs: list[Tensor]) -> tuple[Tensor, SymbolicChain, list[Tensor]]:
        end = 2 + self.chain_size
        return inputs[1], SymbolicChain(self.form, inputs[2:end]), inputs[end:]

    def log_emission(self, value: Tensor, inputs: list[Tensor]) -> Tensor:
        """[S, T], with the known states applied."""
        allowed, chain, emissions = self.split(inputs)
        return self.emissions.log_table(value, chain.named.ends, emissions) + allowed

    def logp(self, value: Tensor, inputs: list[Tensor]) -> Tensor:
        chain, table = self.split(inputs)[1], self.log_emission(value, inputs)
        fits = pt.eq(value.shape[0], chain.named.ends[-1])
        table = CheckAndRaise(ValueError, "The data differ in length from the variable.")(
            table, fits
        )
        return check_parameters(
            chain.loglik(table), inputs[0], msg="rows of probabilities sum to 1"
        )

    def draw(self, seed: Tensor, inputs: list[Tensor]) -> Tensor:
        _, chain, emissions = self.split(inputs)
        path = Drawn(self._path, pt.lvector)(seed, *chain.inputs)
        return self.emissions.draw(seed, path, chain.named.ends, emissions)

    def _path(self, rng: np.random.Generator, *inputs: Array) -> Array:
        numeric = SymbolicChain.of_numbers(self.form, inputs)
        chain, grid = numeric.tables()
        return engine.simulate(chain, grid.tail_weights, numeric.layout(), rng)


def tensor_process(
    emissions: TensorEmissions,
    transition: Any,
    sojourn: Any,
    initial: Any,
    first: str | None,
    shift: int | None,
    size: Any,
    lengths: Any,
    groups: Any,
    known_states: Any,
) -> tuple[TensorProcess, list[Tensor]]:
    """Check the arguments of `HiddenSemiMarkov`. Returns its process and that one's inputs."""
    steps, transition = Steps.new(size, lengths, groups), floats(transition)
    if transition.ndim < 2:
        raise ValueError("transition must be a square matrix, with a row and a column per state.")
    states, stationary = size_along(transition, -1), isinstance(initial, str)
    if stationary and initial != "stationary":
        raise ValueError(
            f'initial must be "stationary" or a vector of probabilities, not {initial!r}. To '
            "estimate it, pass a pm.Dirichlet variable."
        )
    if first not in (None, "complete", "under_way") or (first and (stationary or sojourn is None)):
        raise ValueError(
            'first is "complete" or "under_way", and needs a sojourn and a vector initial.'
        )
    allowed = _allowed_jumps(transition, sojourn is None, initial if stationary else "free")
    values = {"transition": with_leading_axis("transition", transition, (states, states))}
    if not stationary:
        values["initial"] = with_leading_axis("initial", initial, (states,))
    valid = _valid(values, embedded=sojourn is not None)
    stays = stays_of(sojourn, shift, allowed, steps.rows is not None, tuple(range(states)))
    for part in stays.parts:
        found = family_values(part.family, "sojourn", (states,) * len(part.dims))
        values |= {name: found[local] for local, name in part.names.items()}
    foreign = sojourn is not None and not stays.parts
    if foreign:  # only the distribution's shape is used here
        values["sojourn"] = with_leading_axis("sojourn", pt.zeros_like(sojourn), (states,))
    group, count, values = _grouped(values, steps, foreign)
    varying = [name for name in stays.names() if varies(values[name])]
    many = any(size_along(values[name], 0) > engine.FEW_GROUPS for name in varying)
    law = stays.law(TENSORS, values, count, varying, many)
    if foreign:
        law = _law_of_distribution(
            sojourn, shift, count if varies(values["sojourn"]) else 1, states
        )
    start = engine.UNDER_WAY if first == "under_way" else engine.FRESH
    layout = _layout(steps, stays, group, engine.STATIONARY if stationary else start)
    limits = engine.Limits(steps.lengths.max(), steps.size, EXACT, one_mode=not foreign)
    chain = SymbolicChain.new(law, values, layout, limits)
    inputs = [valid, _known(known_states, states, steps), *chain.inputs]
    inputs += emissions.inputs(states, steps)
    return TensorProcess(chain.form, len(chain.inputs), emissions), inputs


def _allowed_jumps(transition: Tensor, markov: bool, initial: str) -> Tensor:
    """A matrix of numbers gets the checks of a model's, and its zeros are structural."""
    size = size_along(transition, -1)
    if not (transition.ndim == 2 and isinstance(transition, Constant)):
        return ~np.eye(size, dtype=bool)
    options: dict[str, Any] = {"transition": transition.data, "initial": initial}
    chain = (
        MarkovChain(**options)
        if markov
        else SemiMarkovChain(sojourn=Nonparametric([1.0], by="none"), **options)
    )
    return structure_of(chain).natural["transition"].active


def _valid(values: Params, embedded: bool) -> Tensor:
    conditions = []
    for name, value in values.items():
        sums = value.sum(-1)
        whole = pt.abs(sums - 1) <= SUM_TOLERANCE
        if name == "transition" and embedded:
            whole = (whole | pt.eq(sums, 0)) & pt.eq(pt.diagonal(value, axis1=1, axis2=2), 0)
        conditions.append(pt.all(whole) & pt.all(value >= 0))
    valid = pt.all(conditions)
    if at_hand(valid) == np.False_:
        raise ValueError(
            "initial and each row of transition must be probabilities that sum to 1. With a "
            "sojourn law the diagonal of transition must be 0: the law decides how long a stay "
            "lasts, and transition where it leads."
        )
    return valid


def stays_of(sojourn: Any, shift: int | None, allowed: Tensor, by_rows: bool, states: Any) -> Stays:
    """They have no families in a Markov chain, or under a PyMC distribution."""
    discrete = is_distribution(sojourn) and not sojourn.dtype.startswith("float")
    if discrete and shift is None:
        raise ValueError(
            "Give shift= with a PyMC sojourn: a stay lasts its value plus shift steps. That is 1 "
            "for pm.Poisson and pm.NegativeBinomial, which start at 0, and 0 for pm.Geometric."
        )
    if not discrete and shift is not None:
        raise ValueError(
            "shift= belongs to a discrete PyMC sojourn. A family of bh.sojourn takes min_duration=."
        )
    if sojourn is None or discrete:
        return Stays(None, (), allowed)
    if isinstance(sojourn, Emission | type | str) or (
        is_distribution(sojourn) and not sojourn.owner.op.ndim_supp
    ):
        raise TypeError(
            "sojourn must be a family from bh.sojourn, a table of P(K = 1..D) or a discrete PyMC "
            f"distribution, but is {sojourn!r:.60}."
        )
    if not isinstance(sojourn, Sojourn | Mapping):
        table = floats(sojourn)
        paired = table.ndim == 4 or (
            table.ndim == 3 and not by_rows and size_along(table, 0) == len(allowed)
        )
        sojourn = Nonparametric(table, by="transition" if paired else "state")
    return Stays(sojourn, states, allowed)


def _grouped(values: Params, steps: Steps, opaque: bool) -> tuple[Tensor | None, Tensor, Params]:
    """Each step's group, the number of groups, and the parameters by group."""
    varying = {name: value for name, value in values.items() if varies(value)}
    if not varying:
        return None, 1, values
    positions = {name: steps.positions(name, value) for name, value in varying.items()}
    sizes = {name: size_along(value, 0) for name, value in varying.items()}
    finest = max(sizes, key=lambda name: sizes[name])
    coarser = [name for name in sizes if sizes[name] < sizes[finest]]
    if opaque and "sojourn" in coarser:
        raise ValueError(
            "Other parameters vary by time step, so give the sojourn a row for each too."
        )
    refined = {name: values[name][positions[name]] for name in coarser}
    return positions[finest], varying[finest].shape[0], values | refined


def _law_of_distribution(dist: Tensor, shift: Any, groups: Tensor, states: int) -> StayLaw:
    check_dist_not_registered(dist)

    def log_pmf(lengths: Tensor) -> Tensor:
        return in_doubles(pm.logp(dist, pt.cast(lengths - shift, "int64")), dist)

    if at_hand((log_pmf(pt.zeros(())) > -np.inf).any()):
        raise ValueError(f"With shift={shift} a stay could last 0 steps. Raise shift by 1.")

    def table(lengths: Tensor) -> Tensor:
        lengths = lengths[:, None, None]
        direct = disconnected_grad(log_pmf(lengths))
        # Where PyMC's density underflows its gradient is NaN, so another length stands in.
        possible = direct > -np.inf
        safe = pt.where(possible, lengths, lengths[:, 0, 0][pt.argmax(direct, axis=0)])
        found = pt.where(possible, log_pmf(safe), -np.inf).transpose(1, 2, 0)
        return pt.broadcast_to(found, (groups, states, lengths.shape[0]))

    return StayLaw(table, states, 1, bounded=False, memoryless=False)


def _layout(steps: Steps, stays: Stays, group: Tensor | None, start: int) -> engine.Layout:
    layout: Any = engine.make_layout(
        [1], [], stays.state, stays.target, start=start, listed=stays.listed
    )
    layout = layout._replace(
        ends=steps.ends, row=pt.arange(steps.size, dtype="int32"), opening=pt.zeros_like(steps.ends)
    )
    if group is None:
        return layout
    return layout._replace(
        group=pt.cast(group, "int32"),
        opening_group=group[steps.ends - steps.lengths],
        opening=pt.arange(steps.ends.shape[0]),
    )


def _known(known: Any, states: int, steps: Steps) -> Tensor:
    """[S, T or 1] 0, or -inf where the state is known to be another."""
    if known is None:
        return floats(np.zeros((states, 1)))
    if not isinstance(known, Variable):
        known = pd.to_numeric(pd.Series(known, dtype=object)).to_numpy(float, na_value=np.nan)
    known = floats(known)
    known = pt.where(pt.isnan(known), -1.0, known)
    known = required(
        known,
        pt.eq(known.shape[0], steps.size)
        & pt.all((known >= -1) & (known < states) & pt.eq(known % 1, 0)),
        f"known_states must hold, for each time step, a state from 0 to {states - 1}, or NaN.",
    )
    return floats(pt.where((known < 0) | pt.eq(known, np.arange(states)[:, None]), 0.0, -np.inf))
