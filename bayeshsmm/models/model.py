"""A model and its values. The functions here are how the other layers get at them."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, Seed, brief, frozen, whole_number
from bayeshsmm.data import Design, Sequences, read_covariates, read_known_states, read_sequences
from bayeshsmm.data.labelled import Labelled
from bayeshsmm.data.penalised import level_key
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Family, Real
from bayeshsmm.families.emission.base import Emission
from bayeshsmm.families.family import as_values, labels_of, saved_class, saved_name
from bayeshsmm.models import lags, simulation
from bayeshsmm.models.arguments import tidy_arguments
from bayeshsmm.models.binding import DataSample, check_size
from bayeshsmm.models.building import build_structure
from bayeshsmm.models.integration import integrated
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.penalty import Penalty, with_new_individuals
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.structure import Structure

_CLASSES: dict[str, type["Model"]] = {}


class Model:
    """An immutable description of a chain, with values for some or all of its parameters."""

    _arguments: dict[str, Any]
    _structure: Structure | None
    _params: Params

    def __init_subclass__(cls) -> None:
        _CLASSES[saved_name(cls, cls.__name__)] = cls

    def __init__(self, given: Mapping[str, Any]) -> None:
        """`given` are the locals of a subclass's constructor."""
        arguments = tidy_arguments(
            {k: v for k, v in given.items() if k not in ("self", "__class__")}
        )
        structure, values = build_structure(arguments)
        self.__dict__.update(
            _arguments=arguments,
            _structure=structure,
            _params={k: frozen(v) for k, v in values.items()},
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A model cannot be changed. with_params and replace give a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _params={k: _private(v) for k, v in state["_params"].items()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and repr(self.to_dict()) == repr(other.to_dict())

    def __hash__(self) -> int:
        return hash((type(self), self.states))

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = self._arguments_at(shown_params(self)) | {"formulas": self.formulas or None}
        if self.states is not None:
            counted = self.states == tuple(range(len(self.states)))
            shown["states"] = len(self.states) if counted else list(self.states)
        lines = [
            f"    {name}={brief(value)},"
            for name, value in shown.items()
            if brief(value) != brief(defaults[name].default)
        ]
        modelled = self._structure.of_formulas if self._structure else {}
        coefficients = [f"{k}={brief(v)}" for k, v in self._params.items() if k in modelled]
        rest = f".with_params({', '.join(coefficients)})" if coefficients else ""
        return "\n".join([f"{type(self).__name__}(", *lines, f"){rest}"])

    @property
    def states(self) -> Any:
        """A tuple of the states' names; None if the data are to tell them."""
        return self._arguments["states"]

    @property
    def params(self) -> Mapping[str, Array]:
        """The values that are set, by name, as read-only arrays."""
        return MappingProxyType(
            {k: v.values if isinstance(v, Labelled) else v for k, v in self._params.items()}
        )

    @property
    def unset(self) -> tuple[str, ...]:
        """The names of the parameters that have no value."""
        names = [*structure_of(self).parameters, *structure_of(self).pending]
        return tuple(name for name in names if name not in self._params)

    @property
    def fixed(self) -> tuple[str, ...]:
        """The parameters and entries that a fit leaves as they are."""
        return tuple(self._arguments["fixed"])

    @property
    def shared(self) -> tuple[str, ...]:
        """The parameters and terms that have one value for all states."""
        return self._arguments["shared"]

    @property
    def formulas(self) -> dict[str, str]:
        """The formula of each parameter that has one."""
        return {name: design.formula for name, design in self._arguments["formulas"].items()}

    @property
    def transition(self) -> Array | None:
        """The transition matrix, which in a semi-Markov model is the embedded one."""
        return self.params.get("transition")

    @property
    def first(self) -> str | None:
        """The first stay, ``"complete"`` or ``"under_way"``. None if stationary or Markov."""
        if self._structure is None:
            return self._arguments.get("first")
        kinds = {engine.FRESH: "complete", engine.UNDER_WAY: "under_way"}
        return kinds.get(structure_of(self).start) if not structure_of(self).markov else None

    @property
    def initial(self) -> Array | str:
        """The law of the first state, or ``"stationary"``, or ``"free"`` until it has a value."""
        if self._structure is None:
            return self._arguments["initial"] or "stationary"
        stationary = self._structure.start == engine.STATIONARY
        return self.params.get("initial", "stationary" if stationary else "free")

    def _family(self, kind: str, params: Params | None = None) -> Any:
        """The sojourn or emission argument, with these values or the current ones in it."""
        given, params = self._arguments[kind], self._params if params is None else params
        if self._structure is None:
            return given
        parts = [part for part in self._structure.parts if part.family.component == kind]
        current: dict[Any, Any] = {
            part.key: part.family.replace(**{k: params.get(v) for k, v in part.names.items()})
            for part in parts
        }
        if isinstance(given, Emission):
            return given.with_columns(current)
        return current if isinstance(given, Mapping) else current[None]

    def _arguments_at(self, params: Params) -> dict[str, Any]:
        """The constructor's arguments for a model like this one at these values."""
        arguments = self._arguments
        # A value that was given under a formula still holds its zeros and fixed entries.
        for name, predictor in self._structure.predictors.items() if self._structure else ():
            base = predictor.base
            if base is not None and name not in params and not base.free.all() and name != HAZARD:
                params = params | _given_value(self, name)
        families = {k: self._family(k, params) for k in ("sojourn", "emission") if k in arguments}
        initial = "free" if isinstance(arguments["initial"], np.ndarray) else arguments["initial"]
        chain = {"transition": params.get("transition"), "initial": params.get("initial", initial)}
        return arguments | families | chain

    def replace(self, **changes: Any) -> Self:
        """A new model with the current values as its arguments, but for `changes`.

        Zeros that are given now, or were structural, are structural. Estimated ones stay free.

        Parameters
        ----------
        **changes
            Arguments of the constructor.

        See Also
        --------
        with_params

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
        >>> model.replace(sojourn=bh.sojourn.Geometric(0.1)).mean_sojourn().round(3).to_numpy()
        array([10., 10.])
        """
        known = self._structure.parameters if self._structure else {}
        inside = {k: known[k].inside(v) for k, v in self._params.items() if k in known}
        if isinstance(changes.get("formulas"), Mapping):  # coefficients keep their meaning
            coded = {(k, v.formula): v for k, v in self._arguments["formulas"].items()}
            changes["formulas"] = {k: coded.get((k, v), v) for k, v in changes["formulas"].items()}
        model = type(self)(**self._arguments_at(self._params | inside) | changes)
        old, new = (each._structure.predictors if each._structure else {} for each in (self, model))
        same = [k for k in old.keys() & new.keys() if old[k].formulas == new[k].formulas]
        kept = (
            {k for k, name in structure_of(self).of_formulas.items() if name in same}
            if same
            else set()
        )
        kept |= {
            name
            for name, value in inside.items()
            if value is not self._params[name]
            and name in model._params
            and structure_of(self).components[name] not in changes
        }
        values = {k: v for k, v in self._params.items() if k in kept}
        if "fixed" in changes and values:
            known = structure_of(model).parameters
            values = {k: known[k].holding(v) if k in known else v for k, v in values.items()}
        return model.with_params(**values)

    def with_params(self, **values: Any) -> Self:
        """The same model, with its structure, at other values of the named parameters.

        Parameters
        ----------
        **values
            By name, such as ``emission_mu=[1, 5]``.

        See Also
        --------
        replace

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HMM(states=2, emission=bh.emission.Poisson())
        >>> model.with_params(emission_mu=[1, 5]).unset
        ('transition',)
        """
        checked: dict[str, Any] = {}
        for name, value in values.items():
            structure = structure_of(self)
            if name in structure.parameters:
                checked[name] = structure.parameters[name].checked(value)
            elif name in structure.pending:
                # Checked once the data give its shape.
                checked[name] = labels_of(name, value, Real()) or as_values(name, value)
            else:
                names = listed([*structure.parameters, *structure.pending], 30)
                raise ValueError(f"The model has no parameter {name!r}. It has {names}.")
        return holding(self, self._params | checked)

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        """The arguments that change once the data are seen."""
        raise NotImplementedError

    def _resolved(self, changes: dict[str, Any], table: Any, made_up: bool = False) -> Self:
        """The model with other arguments, and its formulas coded if there is a `table`. Individuals
        that are new in it have effects of NaN."""
        designs = self._arguments["formulas"]
        if table is not None:
            coded = {
                k: v.coded(table, made_up=made_up).for_levels_of(table) for k, v in designs.items()
            }
            changes = changes if coded == designs else changes | {"formulas": coded}
        if not changes:
            return self
        model, old = type(self)(**self._arguments | changes), self._structure
        new, effects = structure_of(model), _effects_by_level(old, self._params)
        kept = {
            k: v for k, v in self._params.items() if k not in new.predictors and k not in effects
        }
        model = model.with_params(**kept)
        for name, known in effects.items():
            penalty = new.penalties[name]
            unknown = penalty.coefficients.blanked(np.full(penalty.coefficients.shape, np.nan))
            columns = [
                known.get(key, unknown[..., k]) for k, key in enumerate(_level_keys(penalty))
            ]
            model = holding(model, model._params | {name: np.stack(columns, axis=-1)})
        return model

    def _covariates(self, covariates: Any, sequences: Sequences | None, lengths: Any = None) -> Any:
        designs = self._structure.designs if self._structure else self._arguments["formulas"]
        if not designs and covariates is not None:
            raise ValueError("covariates were given, but the model has no formulas= to use them.")
        variables = [name for design in designs.values() for name in design.variables]
        return read_covariates(covariates, sequences, variables, lengths) if designs else None

    def loglik(
        self,
        data: Any,
        per_sequence: bool = False,
        *,
        known_states: Any = None,
        covariates: Any = None,
    ) -> float | pd.Series:
        """The log-likelihood: a float, or a Series with one value per sequence.

        It is -inf for data that the model cannot produce. With `known_states` it is the joint
        probability of the data and those states.

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        per_sequence : bool
            Whether to give a Series with a value for each sequence, and not their sum.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        fit_mle, compute_log_likelihood

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> round(model.loglik([0.1, 1.4, 2.8]), 3)
        -5.118
        """
        likelihood, params = scorer_of(self, data, known_states, covariates)
        values = likelihood.per_sequence(params)
        if per_sequence:
            return pd.Series(values, index=likelihood.sample.sequences.keys, name="loglik")
        return float(values.sum())

    def _simulate(
        self, n: int | Sequence[int], seed: Seed, covariates: Any
    ) -> tuple[Any, Array, list[Array]]:
        """A function that splits an array into the sequences asked for, and `draw`'s result."""
        lengths = [whole_number("n", length, 1) for length in (n if np.ndim(n) else [n])]  # type: ignore[union-attr]
        if not lengths:
            raise ValueError("n is empty. Give a length, or a list of lengths.")
        check_size(structure_of(self), sum(lengths))
        table, ends = self._covariates(covariates, None, lengths), np.cumsum(lengths)

        def split(whole: Any) -> Any:
            if not np.ndim(n):
                return whole
            pieces = [whole[end - length : end] for end, length in zip(ends, lengths, strict=True)]
            tables = isinstance(whole, pd.DataFrame)
            return [piece.reset_index(drop=True) for piece in pieces] if tables else pieces

        coded = self._resolved({}, *lags.for_coding(structure_of(self), table))
        rng = np.random.default_rng(seed)
        structure, params = structure_of(coded), values_of(coded, new_individuals=True)
        params = with_new_individuals(structure.penalties, params, rng, unknown=True)
        return split, *simulation.draw(structure, params, ends, table, rng)

    def to_dict(self) -> dict[str, Any]:
        """The model as JSON values.

        See Also
        --------
        from_dict, save

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
        >>> model.from_dict(model.to_dict()) == model
        True
        """
        return {
            "model": saved_name(type(self), type(self).__name__),
            "arguments": {name: _plain(value) for name, value in self._arguments.items()},
            "params": {name: _plain(value) for name, value in self._params.items()},
        }

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Any:
        """The inverse of `to_dict`.

        Parameters
        ----------
        saved : dict
            What `to_dict` returned.

        See Also
        --------
        to_dict, load

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
        >>> bh.SemiMarkovChain.from_dict(model.to_dict()).states
        ('up', 'down')
        """
        arguments = dict(saved["arguments"])
        arguments["formulas"] = {k: Design.from_dict(v) for k, v in arguments["formulas"]}
        if any(isinstance(each, list) for each in arguments["fixed"]):
            arguments["fixed"] = dict(arguments["fixed"])
        if isinstance(arguments.get("sojourn"), list):
            arguments["sojourn"] = {
                tuple(key) if isinstance(key, list) else key: Family.from_dict(family)
                for key, family in arguments["sojourn"]
            }
        elif "sojourn" in arguments:
            arguments["sojourn"] = Family.from_dict(arguments["sojourn"])
        if "emission" in arguments:
            arguments["emission"] = Family.from_dict(arguments["emission"])
        model = saved_class(_CLASSES, saved["model"])(**arguments)
        if model._structure is None:
            return model
        # Checked, and then taken as they are: normalising again would change their last digits.
        params = {name: np.array(value, dtype=float) for name, value in saved["params"].items()}
        model.with_params(
            **{k: v for k, v in params.items() if k not in model._structure.predictors}
        )
        return holding(model, params)


def _level_keys(penalty: Penalty) -> list[tuple[int, str]]:
    return [
        (k, level_key(level)) for k, (_, level) in zip(penalty.which, penalty.levels, strict=True)
    ]


def _effects_by_level(structure: Structure | None, params: Params) -> dict[str, dict[Any, Array]]:
    return {
        name: dict(zip(_level_keys(penalty), np.moveaxis(params[name], -1, 0), strict=True))
        for name, penalty in (structure.penalties if structure else {}).items()
        if penalty.levels and name in params
    }


def structure_of(model: Model) -> Structure:
    """Everything but the values."""
    if model._structure is None:
        raise ValueError("The model's states are not known yet. Give states=, or fit it.")
    return model._structure


def values_of(model: Model, *components: str, new_individuals: bool = False) -> Params:
    """The values of these components, by default all; refused if any is unset. For a caller that
    can take `new_individuals`, their effects are NaN."""
    structure = structure_of(model)
    wanted, params = structure.of(*components), model._params
    for name, penalty in structure.penalties.items():
        effects = penalty.coefficients
        if penalty.levels and name not in params and new_individuals:
            params = params | {name: effects.blanked(np.full(effects.shape, np.nan))}
        if penalty.levels and name in params.keys() & wanted and not new_individuals:
            for place in np.argwhere(np.isnan(params[name]))[:1, -1]:
                factor, level = penalty.levels[place]
                raise ValueError(
                    f"The level {level!r} of {factor!r} was not fitted, and this call needs its "
                    "effect. Fit it with the others, or use model.at() for a typical individual."
                )
    if unset := [name for name in model.unset if name in wanted and name not in params]:
        raise ValueError(
            f"This needs a value for {', '.join(unset)}. Give them when building the model or "
            "with with_params, or estimate them: bh.fit_mle(model, data).model."
        )
    return {name: value for name, value in params.items() if name in wanted}


def is_penalised(model: Model) -> bool:
    """Whether it has random effects or smooths, which may still wait for their knots."""
    structure = structure_of(model)
    return bool(structure.penalties) or any(
        p.family.pilot() is not p.family for p in structure.stays.parts
    )


def takes_covariates(model: Model) -> bool:
    return bool(model._structure.designs if model._structure else model.formulas)


def check_fixed(model: Model) -> None:
    for name, parameter in structure_of(model).parameters.items():
        if parameter.fixed.any() and name not in model.params and parameter.held is None:
            raise ValueError(f"{name} is named in fixed but has no value. Give it one.")


def holding[M: Model](model: M, params: Params) -> M:
    """`with_params` for a whole set of values that is known to be valid."""
    other = object.__new__(type(model))
    order = [*structure_of(model).parameters, *params]
    held = {name: _private(params[name]) for name in order if name in params}
    other.__dict__.update(model.__dict__, _params=held)
    return other


def shown_params(model: Model) -> Params:
    """`params` as they are shown: a parameter at infinity is infinite."""
    known = model._structure.parameters if model._structure else {}
    return {
        k: known[k].constraint.reported(v) if k in known else v for k, v in model.params.items()
    }


def read_data[M: Model](
    model: M, data: Any, known_states: Any = None, covariates: Any = None
) -> tuple[M, DataSample]:
    """Check data. Returns the model with all that they decide (states, symbols, terms)."""
    if isinstance(data, DataSample):
        return _decided(model, data)
    family = model._arguments.get("emission")
    sequences = read_sequences(
        data, vector=getattr(family, "vector", False), columns=getattr(family, "columns", None)
    )
    sample = DataSample(sequences, None, model._covariates(covariates, sequences))
    decided, sample = _decided(model, sample)
    if known_states is None:
        return decided, sample
    if family is None:
        raise ValueError("An observed chain's data are its states. Drop known_states=.")
    known, sets = read_known_states(known_states, sequences, structure_of(decided).states)
    return decided, dataclasses.replace(sample, known=known, sets=sets)


def _decided[M: Model](model: M, sample: DataSample) -> tuple[M, DataSample]:
    changes = model._decided_by(sample.sequences)
    if model._structure is not None and model._structure.lags:
        model, changes = model._resolved(changes, None), {}
        sample = lags.with_lags(structure_of(model), sample)
    return model._resolved(changes, sample.covariates), sample


def _given_value(model: Model, name: str) -> Params:
    """The value with which the model was built, if any."""
    value = model._arguments.get(name)
    for part in structure_of(model).parts:
        for local in (local for local, each in part.names.items() if each == name):
            value = part.family.given.get(local)
    return {name: value} if isinstance(value, np.ndarray) else {}


def likelihood_of(
    model: Model, data: Any, known_states: Any = None, covariates: Any = None
) -> tuple[Likelihood, Params]:
    """The likelihood of data under a model that has all its values, and those values."""
    model, sample = read_data(model, data, known_states, covariates)
    params = values_of(model)
    return Likelihood(structure_of(model), sample), params


def scorer_of(
    model: Model, data: Any, known_states: Any = None, covariates: Any = None
) -> tuple[Any, Params]:
    """`likelihood_of`, with the effects of any new individuals integrated out."""
    model, sample = read_data(model, data, known_states, covariates)
    params = values_of(model, new_individuals=True)
    return integrated(Likelihood(structure_of(model), sample), params), params


def _plain(value: Any) -> Any:
    if isinstance(value, Family | Design):
        return value.to_dict()
    if isinstance(value, Mapping):
        return [[_plain(key), _plain(each)] for key, each in value.items()]
    if isinstance(value, Labelled):
        raise ValueError("Labelled values cannot be saved until data give their axes. Fit first.")
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def _private(value: Any) -> Any:
    return value if isinstance(value, Labelled) else frozen(value)
