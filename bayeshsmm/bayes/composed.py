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
from bayeshsmm.bayes.axes import Steps, family_values, required, varies, with_leading_axis
from bayeshsmm.bayes.chain import (
    Drawn,
    Law,
    SymbolicChain,
    law_of,
    layout_from,
    single_steps,
    tables_from,
    unbounded_law,
)
from bayeshsmm.bayes.components import Components, is_distribution
from bayeshsmm.bayes.op import Form
from bayeshsmm.bayes.tensors import at_hand, floats, in_doubles, size_along
from bayeshsmm.families import Emission, Sojourn
from bayeshsmm.families.constraints import SUM_TOLERANCE
from bayeshsmm.families.namespace import Array
from bayeshsmm.families.sojourn import Nonparametric
from bayeshsmm.models import MarkovChain, SemiMarkovChain
from bayeshsmm.models.likelihood import EXACT
from bayeshsmm.models.parameter import Params
from bayeshsmm.models.stays import Stays

_ENDS = 3  # the position of `Layout.ends` in a chain's inputs


@dataclass(frozen=True, eq=False)
class ComposedProcess:
    """The variable's inputs are whether its parameters are valid, the states allowed at each
    step, the chain's inputs, and then the emissions'."""

    form: Form
    chain_size: int
    components: Components

    def split(self, inputs: list[Array]) -> tuple[Array, SymbolicChain, list[Array]]:
        end = 2 + self.chain_size
        return inputs[1], SymbolicChain(self.form, inputs[2:end]), inputs[end:]

    def log_emission(self, value: Array, inputs: list[Array]) -> Array:
        """[S, T], with the known states applied."""
        allowed, chain, emissions = self.split(inputs)
        return self.components.log_table(value, chain.inputs[_ENDS], emissions) + allowed

    def logp(self, value: Array, inputs: list[Array]) -> Array:
        chain, table = self.split(inputs)[1], self.log_emission(value, inputs)
        fits = pt.eq(value.shape[0], chain.inputs[_ENDS][-1])
        table = CheckAndRaise(ValueError, "The data differ in length from the variable.")(
            table, fits
        )
        return check_parameters(
            chain.loglik(table), inputs[0], msg="rows of probabilities sum to 1"
        )

    def draw(self, seed: Array, inputs: list[Array]) -> Array:
        _, chain, emissions = self.split(inputs)
        path = Drawn(self._path, pt.lvector)(seed, *chain.inputs)
        return self.components.draw(seed, path, chain.inputs[_ENDS], emissions)

    def _path(self, rng: np.random.Generator, *inputs: Array) -> Array:
        chain, grid = tables_from(self.form, inputs)
        return engine.simulate(chain, grid.tail_weights, layout_from(self.form, inputs), rng)


def compose(
    components: Components,
    transition: Any,
    sojourn: Any,
    initial: Any,
    first: str | None,
    shift: int | None,
    size: Any,
    lengths: Any,
    groups: Any,
    known_states: Any,
) -> tuple[ComposedProcess, list[Array]]:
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
    stays = _stays(sojourn, shift, allowed, steps)
    for part in stays.parts if stays else []:
        found = family_values(part.family, "sojourn", (states,) * len(part.dims))
        values |= {name: found[local] for local, name in part.names.items()}
    if sojourn is not None and stays is None:
        # Only the distribution's shape is used here.
        values["sojourn"] = with_leading_axis("sojourn", pt.zeros_like(sojourn), (states,))
    group, count, values = _grouped(values, steps, sojourn is not None and stays is None)
    if stays:
        law = law_of(stays, values, count)
    elif sojourn is None:
        law = single_steps(count, states)
    else:
        law = _law_of_distribution(sojourn, shift, count, states)
    start = engine.UNDER_WAY if first == "under_way" else engine.FRESH
    layout = _layout(steps, stays, states, group, engine.STATIONARY if stationary else start)
    limits = floats([steps.lengths.max(), steps.size, law.at_least, EXACT])
    chain = SymbolicChain.new(
        law, values["transition"], values.get("initial"), layout, limits, count
    )
    inputs = [valid, _known(known_states, states, steps), *chain.inputs]
    inputs += components.inputs(states, steps)
    return ComposedProcess(chain.form, len(chain.inputs), components), inputs


def _allowed_jumps(transition: Array, markov: bool, initial: str) -> Array:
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
    return chain.structure.natural["transition"].active


def _valid(values: Params, embedded: bool) -> Array:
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


def _stays(sojourn: Any, shift: int | None, allowed: Array, steps: Steps) -> Stays | None:
    """None for a Markov chain or a PyMC distribution."""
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
        return None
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
            table.ndim == 3 and steps.rows is None and size_along(table, 0) == len(allowed)
        )
        sojourn = Nonparametric(table, by="transition" if paired else "state")
    return Stays(sojourn, tuple(range(len(allowed))), allowed)


def _grouped(values: Params, steps: Steps, opaque: bool) -> tuple[Array | None, Array, Params]:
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


def _law_of_distribution(dist: Array, shift: Any, groups: Array, states: int) -> Law:
    check_dist_not_registered(dist)

    def log_pmf(lengths: Array) -> Array:
        return in_doubles(pm.logp(dist, pt.cast(lengths - shift, "int64")), dist)

    if at_hand((log_pmf(pt.zeros(())) > -np.inf).any()):
        raise ValueError(f"With shift={shift} a stay could last 0 steps. Raise shift by 1.")

    def table(lengths: Array) -> Array:
        lengths = lengths[:, None, None]
        direct = disconnected_grad(log_pmf(lengths))
        # Where PyMC's density underflows its gradient is NaN, so another length stands in.
        possible = direct > -np.inf
        safe = pt.where(possible, lengths, lengths[:, 0, 0][pt.argmax(direct, axis=0)])
        found = pt.where(possible, log_pmf(safe), -np.inf).transpose(1, 2, 0)
        return pt.broadcast_to(found, (groups, states, lengths.shape[0]))

    return unbounded_law(table)


def _layout(
    steps: Steps, stays: Stays | None, states: int, group: Array | None, start: int
) -> engine.Layout:
    windows = stays.state if stays else np.arange(states)
    layout: Any = engine.make_layout([1], [], windows, stays.target if stays else None, start=start)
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


def _known(known: Any, states: int, steps: Steps) -> Array:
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
