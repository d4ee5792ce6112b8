"""A model's constructor arguments, each in one form and in the order of its states."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayeshsmm.basics import Labels, whole_number
from bayeshsmm.data import Design
from bayeshsmm.data.labelled import Labelled
from bayeshsmm.data.symbols import distinct_labels, joined_labels
from bayeshsmm.families import Emission, Family, Simplex, Sojourn
from bayeshsmm.families.family import as_values, labels_of
from bayeshsmm.families.sojourn.base import AXES
from bayeshsmm.models.structure import MOST_STATES


def tidy_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Private copies, in which labelled values have become arrays."""
    fixed, formulas = arguments["fixed"], arguments["formulas"] or {}
    if not isinstance(formulas, Mapping):
        raise TypeError('formulas must be a dict, such as {"sojourn_mu": "~ x"}.')
    _check_families(arguments)
    tidy = arguments | {
        "fixed": _texts(fixed),
        "shared": _texts(arguments["shared"]),
        "formulas": {k: v if isinstance(v, Design) else Design(v) for k, v in formulas.items()},
    }
    if isinstance(fixed, Mapping) and fixed:
        tidy["fixed"] = {str(k): as_values(f"fixed[{k!r}]", v).tolist() for k, v in fixed.items()}
    if tidy["states"] is None and hasattr(tidy["transition"], "columns"):
        tidy["states"] = list(tidy["transition"].columns)
    for name in ("transition", "initial"):
        if tidy[name] is not None and not isinstance(tidy[name], str):
            tidy[name] = labels_of(name, tidy[name], Simplex()) or as_values(name, tidy[name])
    if isinstance(arguments.get("sojourn"), Mapping):
        tidy["sojourn"] = dict(arguments["sojourn"])
    states = _states(tidy)
    return tidy if states is None else in_order(tidy, states) | {"states": states}


def _texts(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names or ()))


def without(arguments: Mapping[str, Any], dropped: Callable[[str], bool]) -> dict[str, Any]:
    """The arguments that name parameters, less the texts that are `dropped`."""
    return {
        kind: {text: each for text, each in given.items() if not dropped(text)}
        if isinstance(given := arguments[kind], Mapping)
        else [text for text in given if not dropped(text)]
        for kind in ("fixed", "shared", "formulas")
    }


def rows_of(states: Labels, order: int) -> dict[str, Labels]:
    """The axis of a transition table's rows."""
    return {"state": states} if order == 1 else {"context": joined_labels(states, order)}


def in_order(arguments: dict[str, Any], states: Labels) -> dict[str, Any]:
    """The arguments with their labelled values in the order of these states."""
    ordered = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, Labelled):
            coords = rows_of(states, arguments.get("order", 1))
            coords |= {"next_state": states} if name == "transition" else {}
            ordered[name] = as_values(name, value.arranged(name, coords).values)
        elif isinstance(value, Family):
            dims = AXES[value.by] if isinstance(value, Sojourn) else ("state",)
            ordered[name] = value.in_order(dict.fromkeys(dims, states))
    return ordered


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
    """Their names where any value gives them, or else their number."""
    sojourn, order = arguments.get("sojourn"), arguments.get("order", 1)
    keys: list[Any] = []
    if isinstance(sojourn, Mapping):
        keys = list(
            dict.fromkeys(s for key in sojourn for s in (key if isinstance(key, tuple) else [key]))
        )
        if not all(type(key) is int for key in keys):
            return keys
    if (names := named_states(arguments)) is not None:
        return names
    transition, initial = (
        getattr(arguments[k], "values", arguments[k]) for k in ("transition", "initial")
    )
    if np.ndim(transition) == 2:
        return np.shape(transition)[1]
    if np.ndim(initial) == 1:
        return round(len(initial) ** (1 / order))
    if keys:
        return sorted(keys)
    for family in _families_by_state(arguments):
        for name, value in family.given.items():
            if isinstance(value, np.ndarray) and value.ndim > len(family.parameters[name].dims):
                return len(value)
    return None


def named_states(arguments: Mapping[str, Any]) -> list[Any] | None:
    """The states that labelled values name, in the order in which they first come."""
    transition = arguments["transition"]
    initial = arguments["initial"]
    simple = arguments.get("order", 1) == 1
    axes = []
    if isinstance(transition, Labelled):
        rows, columns = simple and transition.names(0), transition.names(-1)
        axes.append(tuple(dict.fromkeys([*(rows or ()), *(columns or ())])))
    for family in _families_by_state(arguments):
        axes += [value.names(0) or () for value in family.labelled.values()]
    if isinstance(initial, Labelled) and simple:
        axes.append(initial.names(-1) or ())
    return next((list(axis) for axis in axes if axis), None)


def _families_by_state(arguments: Mapping[str, Any]) -> list[Family]:
    sojourn, emission = arguments.get("sojourn"), arguments.get("emission")
    emitted = emission.by_column().values() if isinstance(emission, Emission) else []
    by_state = isinstance(sojourn, Sojourn) and bool(AXES[sojourn.by])
    return [*emitted, *[sojourn] * by_state]  # type: ignore[list-item]
