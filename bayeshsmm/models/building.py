"""Building a model's structure from its constructor arguments."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import Labels, Params, whole_number
from bayeshsmm.data import Design
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Count, Covariance, Real, Simplex
from bayeshsmm.families.emission.symbols import check_contexts
from bayeshsmm.families.family import check_entries
from bayeshsmm.models.arguments import rows_of
from bayeshsmm.models.emissions import EmissionPart, Emissions
from bayeshsmm.models.parameter import Parameter, coefficients_of
from bayeshsmm.models.penalty import Penalty
from bayeshsmm.models.predictor import HAZARD, SMOOTH, Predictor
from bayeshsmm.models.restrictions import Restrictions, shared_along_states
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
    _add_predictors(structure, given, arguments)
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
        certain = constraint.certain(given[name]) if name in given else parameter.fixed
        structure.natural[name] = replace(parameter, fixed=certain)


def _formulas_by_name(structure: Structure, formulas: Mapping[str, Design]) -> dict[str, Any]:
    names = [*structure.natural, *structure.pending, HAZARD]
    found: dict[str, dict[str, Design]] = defaultdict(dict)
    for text, design in formulas.items():
        if (name := named_by(names, text)) is None:
            shown = listed(names[: len(names) - structure.markov], 30)
            raise ValueError(f"formulas names {text!r}, but the parameters are {shown}.")
        if design.lags and not any(
            name in part.names.values() for part in structure.emission_parts
        ):
            raise ValueError(
                f"The formula of {text} has a lag, but only an emission can depend on earlier "
                "observations. To lag a covariate, shift its column beforehand."
            )
        found[name][text] = design
    if "transition" in found and structure.stays.by_pair:
        raise ValueError(
            "A law by transition or next state settles where a stay leads when it begins, so "
            'the jump cannot follow later covariates. Use by="state", or drop the formula on '
            "transition."
        )
    if HAZARD in found and structure.markov:
        raise ValueError(
            "A Markov chain's hazard is its chance of leaving, so put the formula on transition."
        )
    if HAZARD in found and (structure.drop_last or structure.start == engine.CENSORED):
        raise ValueError(
            'A hazard formula counts every step, so first="censored" and last="dropped" do not '
            'apply. Use first="under_way" for a stay that began earlier.'
        )
    return found


def _add_predictors(structure: Structure, given: Params, arguments: Mapping[str, Any]) -> None:
    """Fill in what is estimated: the natural parameters, or coefficients in their place."""
    formulas, natural = _formulas_by_name(structure, arguments["formulas"]), structure.natural
    if HAZARD in formulas:
        natural[HAZARD] = Parameter.new(
            HAZARD, Real(), {"state": structure.states}, structure.can_end
        )
    names = [*natural, *structure.pending]
    structure.predictors.update({k: Predictor(k, formulas[k]) for k in names if k in formulas})
    for name in structure.of_formulas.keys() & names:
        raise ValueError(f"Two parameters would be called {name}. Rename a state or column.")
    limits = Restrictions([*names, *structure.of_formulas], arguments)
    for name in natural:
        natural[name] = limits.applied(natural[name], given, modelled=name in formulas)
        if name in formulas:
            structure.predictors[name] = Predictor(name, formulas[name], natural[name])
    for part in structure.parts:
        _add_family_penalties(structure, part)
    penalised = {*structure.penalties, *(each.sd.name for each in structure.penalties.values())}
    for name, parameter in natural.items():
        if name not in formulas:
            structure.parameters[name] = parameter
        elif isinstance(parameter.constraint, Count | Covariance) or name in penalised:
            raise ValueError(f"{name} cannot depend on covariates in this model. Drop its formula.")
        elif structure.predictors[name].ready:
            _add_coefficients(structure, given, structure.predictors[name], limits)
        else:
            structure.predictors[name].check_entries()
            structure.pending.append(name)
    own = structure.predictors
    structure.pending[:] = [
        k for n in structure.pending for k in (own[n].names if n in own else [n])
    ]
    _check_axes(structure)


def _check_axes(structure: Structure) -> None:
    """In one Dataset, an axis has one set of labels."""
    first: dict[str, Parameter] = {}
    for parameter in (structure.natural | structure.parameters).values():
        for dim, labels in parameter.coords.items():
            if (other := first.setdefault(dim, parameter)).coords[dim] != labels:
                raise ValueError(
                    f"{other.name} and {parameter.name} both have an axis {dim!r}, with different "
                    "labels. Rename it in the family that declares it."
                )


def _add_family_penalties(structure: Structure, part: StayPart | EmissionPart) -> None:
    for local, (sd, which) in part.family.penalties.items():
        shrunk, spread = (structure.natural[part.names[each]] for each in (local, sd))
        structure.penalties[part.names[local]] = _consistent(Penalty(shrunk, spread, which))
        structure.natural[part.names[sd]] = structure.penalties[part.names[local]].sd


def _consistent(penalty: Penalty) -> Penalty:
    """States that share coefficients share their sd too."""
    if penalty.coefficients.leader is None:
        return penalty
    return replace(penalty, sd=shared_along_states(penalty.sd, np.array(True)))


def _add_coefficients(
    structure: Structure, given: Params, predictor: Predictor, limits: Restrictions
) -> None:
    name, ready = predictor.name, [each for each in structure.predictors.values() if each.ready]

    def axis(dim: str, labels: Callable[[Predictor], Labels]) -> str:
        """Formulas share an axis if they agree along it, and no family has one of that name."""
        taken = any(dim in parameter.dims for parameter in structure.natural.values())
        return dim if len(set(map(labels, ready)) - {()}) == 1 and not taken else f"{name}_{dim}"

    value = given.pop(name, None)
    if coefficients_of(name) in predictor.names:
        coefficients = limits.applied(
            predictor.coefficients(axis("term", lambda p: p.terms)), given
        )
        structure.parameters[coefficients.name] = coefficients
        if value is not None:
            given[coefficients.name] = coefficients.checked(
                coefficients.holding(predictor.intercepts(value))
            )
    for kind in predictor.kinds:
        labels = tuple(dict.fromkeys(block.label for each in ready for block in each.blocks[kind]))
        dim = axis("basis" if kind == SMOOTH else "level", methodcaller("names_along", kind))
        penalty = predictor.penalty(kind, dim, kind, labels)
        coefficients, sd = (
            limits.applied(each, given) for each in (penalty.coefficients, penalty.sd)
        )
        structure.penalties[coefficients.name] = penalty = _consistent(
            replace(penalty, coefficients=coefficients, sd=sd)
        )
        structure.parameters.update({coefficients.name: coefficients, sd.name: penalty.sd})
