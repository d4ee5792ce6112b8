"""The entries that a model's `fixed` holds, and those that its `shared` ties across states."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayeshsmm.basics import Array, Params
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Covariance, Simplex
from bayeshsmm.families.family import as_values
from bayeshsmm.models.parameter import STATE_DIMS, Parameter
from bayeshsmm.models.structure import named_by


class Restrictions:
    def __init__(self, names: list[str], arguments: Mapping[str, Any]) -> None:
        self._fixed = arguments["fixed"]
        self._texts: dict[tuple[str, str], list[str]] = {}
        for kind in ("fixed", "shared"):
            for text in arguments[kind]:
                if (name := named_by(names, text)) is None:
                    raise ValueError(
                        f"{kind} names {text!r}, but the parameters are {listed(names, 30)}."
                    )
                self._texts.setdefault((kind, name), []).append(text)

    def applied(self, parameter: Parameter, given: Params, modelled: bool = False) -> Parameter:
        """The parameter with its restrictions, to which its `given` value is held. One that is
        `modelled` by a formula leaves what is shared to its coefficients."""
        name, base = parameter.name, parameter.base
        if not modelled:
            inherited = self._texts.get(("shared", base.name), []) if base else []
            parameter = _shared(parameter, [*self._texts.get(("shared", name), []), *inherited])
        parameter = _fixed(parameter, self._texts.get(("fixed", name), []), self._fixed)
        if name in given:
            given[name] = parameter.checked(parameter.holding(given[name]))
            if modelled:
                parameter = replace(parameter, held=np.where(parameter.fixed, given[name], np.nan))
        elif parameter.held is not None and not parameter.free.any():
            given[name] = parameter.checked(parameter.default())
        elif parameter.held is not None:
            parameter.checked(parameter.default())
        elif modelled and parameter.fixed.any():
            raise ValueError(f"{name} is named in fixed but has no value. Give it one.")
        return parameter


def _fixed(parameter: Parameter, texts: list[str], values: Any) -> Parameter:
    if not texts:
        return parameter
    mask, held = np.array(parameter.fixed), np.full(parameter.shape, np.nan)
    for text in texts:
        index = parameter.index_of(text)
        if isinstance(parameter.constraint, Covariance) and len(index) > len(parameter.shape) - 2:
            whole = parameter.label(index[: len(parameter.shape) - 2])
            raise ValueError(f"Fix a state's whole matrix, as in {whole!r}.")
        mask[index] = True
        if isinstance(values, Mapping):
            value = as_values(f"The value of {text} in fixed", values[text])
            if (
                value.shape != mask[index].shape[mask[index].ndim - value.ndim :]
                or np.isnan(value).any()
            ):
                raise ValueError(
                    f"fixed needs numbers of shape {mask[index].shape} for {text}, but has "
                    f"{values[text]!r}."
                )
            held[index] = parameter.constraint.held(value)
    if parameter.leader is not None:
        held.flat[parameter.leader[mask]] = held[mask]
        mask, held = parameter.pooled(mask * 1.0) > 0, parameter.spread(held)
    return replace(parameter, fixed=mask, held=held if isinstance(values, Mapping) else None)


def _shared(parameter: Parameter, texts: list[str]) -> Parameter:
    if not texts:
        return parameter
    base, states = parameter.base or parameter, _state_axes(parameter)
    if not states:
        raise ValueError(f"shared names {texts[0]!r}, which does not differ by state. Drop it.")
    if base.name in ("initial", "transition") and not _has_common_reference(parameter):
        raise ValueError(
            f"{texts[0]} cannot be shared: its entries are chances of particular states, which "
            "mean something else in each row. Only the effects of covariates on leaving a state "
            'of a Markov chain can be, as in shared=["transition_coef[x]"].'
        )
    chosen = np.zeros(parameter.shape, bool)
    for text in texts:
        chosen |= _terms_named(parameter, text)
    if isinstance(base.constraint, Simplex) and base.dims != STATE_DIMS:
        rows = base.active.any(-1, keepdims=True)
        if (rows & (base.active != base.active.any(states, keepdims=True))).any():
            raise ValueError(f"{base.name} is shared, but its zeros differ by state. Give one row.")
    return shared_along_states(parameter, chosen)


def _state_axes(parameter: Parameter) -> tuple[int, ...]:
    return tuple(k for k, dim in enumerate(parameter.dims) if dim in STATE_DIMS)


def shared_along_states(parameter: Parameter, chosen: Array) -> Parameter:
    tied, states = chosen & parameter.active & ~parameter.fixed, _state_axes(parameter)
    position = np.arange(tied.size).reshape(tied.shape)
    first = np.where(tied, position, tied.size).min(states, keepdims=True)
    return replace(parameter, leader=np.where(tied, first, position))


def _has_common_reference(parameter: Parameter) -> bool:
    base = parameter.base
    return base is not None and base.dims == STATE_DIMS and bool(base.active.diagonal().any())


def _terms_named(parameter: Parameter, text: str) -> Array:
    """All entries, or those of one term. A factor or a spline stands for all its columns."""
    if "[" not in text.removeprefix(parameter.name) or text == getattr(parameter.base, "name", ""):
        return np.array(True)
    if parameter.base is None or not text.startswith(f"{parameter.name}["):
        raise ValueError(
            f'shared names {text!r}, but takes whole parameters, such as "emission_sigma", or '
            'terms of a formula, such as "emission_mu_coef[x]".'
        )
    terms, wanted = parameter.coords[parameter.dims[-1]], text[len(parameter.name) + 1 : -1]
    found = np.array(
        [named_by([wanted.replace(" ", "")], t.replace(" ", "")) is not None for t in terms]
    )
    if not found.any():
        raise ValueError(f"shared names {text!r}, but the terms are {listed(terms, 30)}.")
    return found
