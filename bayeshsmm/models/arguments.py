"""Checking a model's constructor arguments, and building its structure from them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.data import Design
from bayeshsmm.data.symbols import distinct_labels, joined_labels, listed
from bayeshsmm.families import Count, Covariance, Emission, Simplex, Sojourn, emission
from bayeshsmm.families.emission.symbols import check_contexts
from bayeshsmm.families.family import as_values, check_entries, whole_number
from bayeshsmm.families.sojourn import AXES
from bayeshsmm.models.emissions import EmissionPart, Emissions
from bayeshsmm.models.parameter import Labels, Parameter, Params
from bayeshsmm.models.stays import StayPart, Stays
from bayeshsmm.models.structure import MOST_STATES, MOST_TRANSITIONS, Structure


def build_structure(arguments: Mapping[str, Any]) -> tuple[Structure | None, Params]:
    """Check a model's arguments. Returns its structure (None if the states are not yet known) and
    the values given."""
    _check_families(arguments)
    order = whole_number("order", arguments.get("order", 1), 1)
    start, drop_last = _conventions(arguments)
    states = _states(arguments)
    if states is None:
        return None, {}
    check_contexts(len(states), order, MOST_TRANSITIONS)
    structure = Structure(states, order, start, drop_last)
    given: Params = {}
    _add_chain(structure, given, arguments)
    if "sojourn" in arguments:
        structure.stays = Stays(
            arguments["sojourn"], states, structure.natural["transition"].active
        )
    if "emission" in arguments:
        structure.emissions = Emissions(arguments["emission"])
    for part in structure.parts:
        _add_family(structure, given, part)
    if start == engine.STATIONARY and not structure.irreducible:
        raise ValueError(
            "With these zeros in transition some state cannot be reached from another, so there "
            'is no stationary start. Give initial= a vector of probabilities, or "free".'
        )
    _add_formulas(structure, given, arguments["formulas"])
    _fix(structure, arguments["fixed"])
    return structure, given


def _check_families(arguments: Mapping[str, Any]) -> None:
    for name, base, example in [("sojourn", Sojourn, "Poisson"), ("emission", Emission, "Normal")]:
        if name not in arguments:
            continue
        given = arguments[name]
        for family in given.values() if isinstance(given, Mapping) and base is Sojourn else [given]:
            if not isinstance(family, base):
                raise TypeError(
                    f"{name} must be a family from bh.{name}, such as bh.{name}.{example}() with "
                    f"its brackets, but is {family!r}."
                )


def _conventions(arguments: Mapping[str, Any]) -> tuple[int, bool]:
    initial = arguments["initial"]
    first, last = arguments.get("first", "complete"), arguments.get("last", "censored")
    if initial is None or (isinstance(initial, str) and initial not in ("stationary", "free")):
        raise ValueError(
            f'initial must be "stationary", "free" or a vector of probabilities, not {initial!r}.'
        )
    if first not in ("complete", "censored"):
        raise ValueError(f'first must be "complete" or "censored", not {first!r}.')
    if last not in ("censored", "dropped"):
        raise ValueError(f'last must be "censored" or "dropped", not {last!r}.')
    if not (isinstance(initial, str) and initial == "stationary"):
        return engine.FRESH if first == "complete" else engine.CENSORED, last == "dropped"
    if first == "censored":
        raise ValueError(
            "A stationary start already allows for a first stay that began earlier. Drop first=, "
            'or give initial= a vector or "free".'
        )
    return engine.STATIONARY, last == "dropped"


def _states(arguments: Mapping[str, Any]) -> Labels | None:
    states = arguments["states"]
    if states is None:
        states = _implied_states(arguments)
    if states is None:
        if "emission" in arguments:
            raise ValueError("Say how many hidden states there are, or name them, with states=.")
        return None
    size = len(states) if hasattr(states, "__len__") else whole_number("states", states, 1)
    if size > MOST_STATES:
        raise ValueError(
            f"{size:,} states would need {size**2:,} transition probabilities "
            f"({size**2 * 8 / 2**30:.3g} GiB a copy); the limit is {MOST_STATES:,} states."
        )
    if size < 2 and "sojourn" in arguments:
        raise ValueError("A semi-Markov chain needs two or more states. For one, use an HMM.")
    return distinct_labels(states if hasattr(states, "__len__") else range(size), "states")


def _implied_states(arguments: Mapping[str, Any]) -> Any:
    sojourn, family = arguments.get("sojourn"), arguments.get("emission")
    if isinstance(sojourn, Mapping):
        named = (s for key in sojourn for s in (key if isinstance(key, tuple) else [key]))
        names = list(dict.fromkeys(named))
        if not all(type(name) is int for name in names):
            return names
    if np.ndim(arguments["transition"]) == 2:
        return np.shape(arguments["transition"])[1]
    if np.ndim(arguments["initial"]) == 1:
        return round(len(arguments["initial"]) ** (1 / arguments.get("order", 1)))
    if isinstance(sojourn, Mapping):
        return sorted(names)
    families = [part.family for part in Emissions(family).parts] if family else []
    for each in [*families, *([sojourn] if sojourn and AXES[sojourn.by] else [])]:
        for name, value in each.given.items():
            if isinstance(value, np.ndarray) and value.ndim > len(each.parameters[name].dims):
                return len(value)
    return None


def _add(structure: Structure, given: Params, parameter: Parameter, value: Any) -> None:
    """Enter a parameter. Zeros in a table of probabilities become structural."""
    if parameter.name in structure.natural:
        raise ValueError(
            f"Two parameters would be called {parameter.name}. Rename a state or column."
        )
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
    structure.natural[parameter.name] = parameter


def _add_chain(structure: Structure, given: Params, arguments: Mapping[str, Any]) -> None:
    states, initial, transition = structure.states, arguments["initial"], arguments["transition"]
    rows = {"state": states}
    if structure.order > 1:
        rows = {"context": joined_labels(states, structure.order)}
    if structure.start != engine.STATIONARY:
        parameter = Parameter.new("initial", Simplex(tuple(rows)), rows)
        _add(structure, given, parameter, None if isinstance(initial, str) else initial)
    embedded = "sojourn" in arguments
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
    _add(structure, given, parameter, transition)


def _add_family(structure: Structure, given: Params, part: StayPart | EmissionPart) -> None:
    family, labels = part.family, part.family.coords()
    laws, used = (part.dims, part.used) if isinstance(part, StayPart) else (("state",), True)
    own = "" if part.key is None else part.prefix.split("_", 1)[1]
    for local, name in part.names.items():
        constraint = family.parameters[local]
        if any(labels.get(dim) is None for dim in constraint.dims):
            structure.pending.append(name)
            continue
        coords: Any = dict.fromkeys(laws, structure.states)
        per_law = math.prod(len(labels[dim] or ()) for dim in constraint.dims)
        check_entries(name, len(structure.states) ** len(laws) * per_law)
        coords |= {own + dim: labels[dim] for dim in constraint.dims}
        _add(
            structure, given, Parameter.new(name, constraint, coords, used), family.given.get(local)
        )
        if isinstance(family, emission.Bernoulli) and name in given:
            certain = np.isin(given[name], (0, 1))
            structure.natural[name] = replace(structure.natural[name], fixed=certain)


def _add_formulas(structure: Structure, given: Params, designs: Mapping[str, Design]) -> None:
    names = [*structure.natural, *structure.pending]
    for name in designs:
        if name not in names:
            raise ValueError(f"formulas names {name!r}, but the parameters are {listed(names)}.")
    if "transition" in designs and structure.stays and structure.stays.by_pair:
        raise ValueError(
            "A law by transition or next state settles where a stay leads when it begins, so "
            'the jump cannot follow later covariates. Use by="state", or drop the formula on '
            "transition."
        )
    structure.designs = dict(designs)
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
    structure.pending = [f"{n}_coef" if n in designs else n for n in structure.pending]


def _fix(structure: Structure, fixed: tuple[str, ...]) -> None:
    names = [*structure.parameters, *structure.pending]
    for text in fixed:
        name = max(
            (n for n in names if text == n or text.startswith(f"{n}[")), key=len, default=None
        )
        if name is None:
            raise ValueError(f"fixed names {text!r}, but the parameters are {listed(names, 30)}.")
        if name in structure.pending:
            continue
        parameter = structure.parameters[name]
        index, mask = parameter.entries(text), np.array(parameter.fixed)
        if isinstance(parameter.constraint, Covariance) and len(index) > 1:
            raise ValueError(f"Fix a state's whole matrix, as in {parameter.label(index[:1])!r}.")
        mask[index] = True
        structure.parameters[name] = replace(parameter, fixed=mask)
        if name in structure.natural:
            structure.natural[name] = structure.parameters[name]


def tidy_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Private copies of a model's arguments, each in one form."""
    fixed, formulas = arguments["fixed"], arguments["formulas"] or {}
    if not isinstance(formulas, Mapping):
        raise TypeError('formulas must be a dict, such as {"sojourn_mu": "~ x"}.')
    tidy = arguments | {
        "fixed": (fixed,) if isinstance(fixed, str) else tuple(map(str, fixed or ())),
        "formulas": {k: v if isinstance(v, Design) else Design(v) for k, v in formulas.items()},
    }
    if tidy["states"] is None and hasattr(tidy["transition"], "columns"):
        tidy["states"] = list(tidy["transition"].columns)
    for name in ("transition", "initial"):
        if arguments[name] is not None and not isinstance(arguments[name], str):
            tidy[name] = as_values(name, _in_order_of_states(arguments[name], tidy["states"]))
    if isinstance(arguments.get("sojourn"), Mapping):
        tidy["sojourn"] = dict(arguments["sojourn"])
    return tidy


def _in_order_of_states(value: Any, states: Any) -> Any:
    """A pandas table whose labels are the states is read by label."""
    for axis, labels in enumerate(getattr(value, "axes", ())):
        if hasattr(states, "__len__") and set(labels) == set(states):
            value = value.reindex(list(states), axis=axis)
    return value
