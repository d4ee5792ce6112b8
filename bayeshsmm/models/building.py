"""Building a model's structure from its constructor arguments."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Params, whole_number
from bayeshsmm.data import Design
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Count, Covariance, Simplex
from bayeshsmm.families.emission.symbols import check_contexts
from bayeshsmm.families.family import check_entries
from bayeshsmm.models.arguments import rows_of
from bayeshsmm.models.emissions import EmissionPart, Emissions
from bayeshsmm.models.parameter import Parameter, coefficients_of
from bayeshsmm.models.stays import StayPart, Stays
from bayeshsmm.models.structure import MOST_TRANSITIONS, Structure, named_by

FIRST_STAYS = {"complete": engine.FRESH, "under_way": engine.UNDER_WAY, "censored": engine.CENSORED}


def build_structure(arguments: Mapping[str, Any]) -> tuple[Structure | None, Params]:
    """Check a model's arguments. Returns its structure (None if the states are not yet known) and
    the values given."""
    order = whole_number("order", arguments.get("order", 1), 1)
    _check_conventions(arguments)
    states = arguments["states"]
    if states is None:
        return None, {}
    check_contexts(len(states), order, MOST_TRANSITIONS)
    given: Params = {}
    transition = _entered(given, _transition(arguments, order), arguments["transition"])
    structure = Structure(
        states,
        order,
        engine.STATIONARY,
        arguments.get("last") == "dropped",
        Stays(arguments.get("sojourn"), states, transition.active),
        Emissions(arguments["emission"]) if "emission" in arguments else None,
        {"transition": transition},
    )
    structure = _with_start(structure, given, arguments)
    for part in structure.parts:
        _add_family(structure, given, part)
    _add_formulas(structure, given, arguments["formulas"])
    _fix(structure, arguments["fixed"])
    return structure, {
        name: given[name] for name in [*structure.parameters, *given] if name in given
    }


def _check_conventions(arguments: Mapping[str, Any]) -> None:
    initial, first = arguments["initial"], arguments.get("first")
    last = arguments.get("last", "censored")
    if isinstance(initial, str) and initial not in ("stationary", "free"):
        raise ValueError(
            f'initial must be "stationary", "free" or a vector of probabilities, not {initial!r}.'
        )
    firsts = [name for name in FIRST_STAYS if name != "censored" or "last" in arguments]
    if first not in (None, *firsts):
        raise ValueError(f"first must be one of {listed(firsts)}, not {first!r}.")
    if last not in ("censored", "dropped"):
        raise ValueError(f'last must be "censored" or "dropped", not {last!r}.')
    if isinstance(initial, str) and initial == "stationary" and first not in (None, "complete"):
        raise ValueError(
            "A stationary start already allows for a first stay that began earlier. Drop first=, "
            'or give initial= a vector or "free".'
        )


def _with_start(structure: Structure, given: Params, arguments: Mapping[str, Any]) -> Structure:
    """The structure with its law of the first state, unless the start is stationary."""
    initial, first = arguments["initial"], arguments.get("first")
    if initial is None:
        estimated = first == "censored" or "initial" in arguments["formulas"]
        initial = "free" if estimated or not structure.irreducible else "stationary"
    if isinstance(initial, str) and initial == "stationary":
        if not structure.irreducible:
            raise ValueError(
                "With these zeros in transition some state cannot be reached from another, so "
                'there is no stationary start. Give initial= a vector of probabilities, or "free".'
            )
        return structure
    rows = dict([next(iter(structure.natural["transition"].coords.items()))])
    parameter = Parameter.new("initial", Simplex(tuple(rows)), rows)
    natural = {"initial": _entered(given, parameter, None if isinstance(initial, str) else initial)}
    start = FIRST_STAYS[first or "complete"]
    return replace(structure, start=start, natural=natural | structure.natural)


def _entered(given: Params, parameter: Parameter, value: Any) -> Parameter:
    """Enter a parameter's value. Zeros in a table of probabilities become structural."""
    if value is not None:
        value = parameter.shaped(value)
        if isinstance(parameter.constraint, Simplex):
            # A row of zeros is left to be refused, unless it is an absorbing state.
            empty = (value == 0).all(-1, keepdims=True)
            absorbing = parameter.name == "transition" and not parameter.active.all()
            parameter = replace(
                parameter, active=parameter.active & ((value != 0) | (empty & (not absorbing)))
            )
        given[parameter.name] = parameter.checked(value)
    elif not parameter.free.any():
        given[parameter.name] = parameter.default()
    return parameter


def _transition(arguments: Mapping[str, Any], order: int) -> Parameter:
    states, transition = arguments["states"], arguments["transition"]
    rows, embedded = rows_of(states, order), "sojourn" in arguments
    parameter = Parameter.new(
        "transition",
        Simplex((*rows, "next_state")),
        {**rows, "next_state": states},
        ~np.eye(len(states), dtype=bool) if embedded else True,
    )
    if embedded and transition is not None:
        matrix = parameter.shaped(transition)
        for i in np.flatnonzero(matrix.diagonal()).tolist():
            raise ValueError(
                f"{parameter.label((i, i))} is {matrix[i, i]:g}, but the diagonal of an embedded "
                "matrix must be 0: the sojourn law decides how long a stay lasts, and transition "
                "where it leads. Set it to 0 and rescale the row, or use an HMM or MarkovChain."
            )
        if not matrix.any():
            raise ValueError("transition is all zeros, so no stay ever ends. Allow a jump.")
    return parameter


def _add_family(structure: Structure, given: Params, part: StayPart | EmissionPart) -> None:
    family, labels = part.family, part.family.coords()
    laws, used = (part.dims, part.used) if isinstance(part, StayPart) else (("state",), True)
    own = "" if part.key is None else f"{part.label}_"
    for local, name in part.names.items():
        if name in structure.natural:
            raise ValueError(f"Two parameters would be called {name}. Rename a state or column.")
        constraint = family.parameters[local]
        if any(labels.get(dim) is None for dim in constraint.dims):
            structure.pending.append(name)
            continue
        coords: Any = dict.fromkeys(laws, structure.states)
        per_law = math.prod(len(labels[dim] or ()) for dim in constraint.dims)
        check_entries(name, len(structure.states) ** len(laws) * per_law)
        coords |= {own + dim: labels[dim] for dim in constraint.dims}
        parameter = Parameter.new(name, constraint, coords, used)
        parameter = _entered(given, parameter, family.given.get(local))
        certain = family.certain(given[name]) if name in given else parameter.fixed
        structure.natural[name] = replace(parameter, fixed=certain)


def _add_formulas(structure: Structure, given: Params, designs: Mapping[str, Design]) -> None:
    names = [*structure.natural, *structure.pending]
    for name in designs:
        if name not in names:
            raise ValueError(f"formulas names {name!r}, but the parameters are {listed(names)}.")
    if "transition" in designs and structure.stays.by_pair:
        raise ValueError(
            "A law by transition or next state settles where a stay leads when it begins, so "
            'the jump cannot follow later covariates. Use by="state", or drop the formula on '
            "transition."
        )
    structure.designs.update(designs)
    one_term_axis = len({design.terms for design in designs.values()}) == 1
    for name, parameter in structure.natural.items():
        if name not in designs:
            structure.parameters[name] = parameter
            continue
        if isinstance(parameter.constraint, Count | Covariance) or not parameter.free.any():
            raise ValueError(f"{name} cannot depend on covariates in this model. Drop its formula.")
        if parameter.fixed.any():
            raise ValueError(f"{name} has a formula, so start it strictly between 0 and 1.")
        terms = designs[name].terms
        if terms is None:
            structure.pending.append(name)
            continue
        coefficients = parameter.coefficients(terms, "term" if one_term_axis else f"{name}_term")
        structure.parameters[coefficients.name] = coefficients
        if name in given:
            given[coefficients.name] = coefficients.intercepts(given.pop(name))
    structure.pending[:] = [coefficients_of(n) if n in designs else n for n in structure.pending]


def _fix(structure: Structure, fixed: tuple[str, ...]) -> None:
    names = [*structure.parameters, *structure.pending]
    for text in fixed:
        name = named_by(structure, text)
        if name is None:
            raise ValueError(f"fixed names {text!r}, but the parameters are {listed(names, 30)}.")
        if name in structure.pending:
            continue
        parameter = structure.parameters[name]
        index, mask = parameter.index_of(text), np.array(parameter.fixed)
        if isinstance(parameter.constraint, Covariance) and len(index) > 1:
            raise ValueError(f"Fix a state's whole matrix, as in {parameter.label(index[:1])!r}.")
        mask[index] = True
        structure.parameters[name] = replace(parameter, fixed=mask)
        if name in structure.natural:
            structure.natural[name] = structure.parameters[name]
