"""The draws or the fit of a PyMC model, as those of one of the library's models.

A parameter with a row for each sequence or group becomes a formula on that factor. If the
emissions have no counterpart here, the model is the observed chain of the states.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from bayeshsmm.basics import Array, Params, one_draw, quietly
from bayeshsmm.bayes.graph.axes import family_values, with_leading_axis
from bayeshsmm.bayes.graph.from_model import ModelProcess
from bayeshsmm.bayes.graph.from_tensors import stays_of
from bayeshsmm.bayes.graph.tensors import at_hand, floats, interpreted, size_along
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.results.counterparts import as_emission, as_sojourn
from bayeshsmm.bayes.results.observations import data_groups, draw_groups
from bayeshsmm.bayes.results.own_model import draws_for, hidden_variable
from bayeshsmm.families import emission as emissions
from bayeshsmm.mle.estimates import ModelEstimates
from bayeshsmm.mle.information import Curvature
from bayeshsmm.models import HMM, HSMM, MarkovChain, SemiMarkovChain
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.derived import with_derived
from bayeshsmm.models.emissions import Emissions
from bayeshsmm.models.model import holding, read_data, structure_of

_MOST_ROWS = 1000
_STILL = (
    "compute_log_likelihood, recover_states and sample_posterior_predictive "
    "still work on the fitted data."
)


def sampled_model(model: Any) -> Any:
    model = model or pm.Model.get_context(error_if_none=False)
    if model is None:
        raise ValueError(
            "This posterior does not carry a bayeshsmm model. Pass the PyMC model that was sampled "
            "as model=, or call this in its with block."
        )
    return model


class Translation:
    """From sets of values of a PyMC model's random variables to those of `model`'s parameters."""

    def __init__(self, built: pm.Model, var_name: str | None, draws: Params) -> None:
        variable = hidden_variable(built, var_name)
        given, self._built = getattr(variable.tag, "arguments", {}), built
        # A copy's arguments are still the tensors of the original.
        if not given or given["variable"] is not variable:
            raise ValueError(f"Pass the model as it was written, not a transformed copy. {_STILL}")
        count = size_along(floats(given["transition"]), -1)
        states = built.coords.get("state") or ()
        states = states if len(states) == count else tuple(range(count))
        self._tensors = {
            "transition": with_leading_axis("transition", given["transition"], (count, count))
        }
        if not isinstance(given["initial"], str):
            self._tensors["initial"] = with_leading_axis("initial", given["initial"], (count,))
        known = self._evaluated(self._tensors, draws)
        arguments: dict[str, Any] = {name: x.mean((0, 1)) for name, x in known.items()}
        chain = variable.owner.op.process.split(variable.owner.inputs[1:])[1]
        lengths = np.diff(_numbers(chain.named.ends).astype(int), prepend=0)
        table = self._factor(given, lengths)
        if given["sojourn"] is not None:
            arguments |= {
                "sojourn": self._sojourn(given, states, arguments["transition"] > 0, draws),
                "first": given.get("first"),
            }
        if any(map(self._too_fine, self._tensors.values())):
            raise ValueError(
                f"This chain has parameters by time step, so it has no one law. {_STILL}"
            )
        #: Why the model is only the chain, if it is.
        self.reason = ""
        if family := self._emission(given, count, draws):
            arguments["emission"] = family
        self._varying = [name for name, x in self._tensors.items() if size_along(x, 0) != 1]
        model = self._model(states, arguments, table.columns[0])
        self.sample: Any = self.reason
        if family:
            self.model, self.sample = self._with_data(model, given, lengths, table)
        else:
            self.model = model._resolved({}, table if self._varying else None)

    def _model(self, states: Any, arguments: dict[str, Any], factor: str) -> Any:
        kinds: Any = (HMM, HSMM) if "emission" in arguments else (MarkovChain, SemiMarkovChain)
        random = set(self._built.free_RVs)
        constant = [name for name, x in self._tensors.items() if not random & set(ancestors([x]))]
        return kinds["sojourn" in arguments](
            states=states,
            formulas=dict.fromkeys(self._varying, f"~ 0 + {factor}") or None,
            fixed=[name for name in constant if name not in self._varying],
            **{"initial": "stationary"} | arguments,
        )

    def _factor(self, given: Mapping[str, Any], lengths: Array) -> pd.DataFrame:
        """Each step's group or sequence, by which parameters may have rows."""
        grouped = given.get("groups") is not None
        rows = _numbers(given["groups"]) if grouped else np.repeat(np.arange(len(lengths)), lengths)
        self._rows, self._steps = np.unique(rows).astype(int), len(rows)
        return pd.DataFrame({"group" if grouped else "sequence": pd.Categorical(rows.astype(int))})

    def _too_fine(self, tensor: Any) -> bool:
        size = size_along(tensor, 0)
        return size != 1 and (
            size > _MOST_ROWS or (size == self._steps and len(self._rows) != size)
        )

    def _evaluated(self, tensors: Params, draws: Params) -> Params:
        function = interpreted(self._built.free_RVs, list(tensors.values()))
        sets = zip(*(np.asarray(draws[v.name], v.dtype) for v in self._built.free_RVs), strict=True)
        found = zip(*(function(*map(np.asarray, each)) for each in sets), strict=True)
        return {name: np.array(value, float) for name, value in zip(tensors, found, strict=True)}

    def _numeric(self, part: Any, tensors: Params, draws: Params) -> Any:
        """A part's family with numbers for its tensors, which are kept."""
        self._tensors |= {part.names[local]: x for local, x in tensors.items()}
        first = self._evaluated(tensors, {name: value[:1] for name, value in draws.items()})
        return part.family.replace(**{local: x[0, 0] for local, x in first.items()})

    def _sojourn(self, given: Mapping[str, Any], states: Any, allowed: Array, draws: Params) -> Any:
        law = given["sojourn"]
        if given.get("shift") is not None and (law := as_sojourn(law, given["shift"])) is None:
            raise ValueError(f"bh.sojourn has no family for this law of stays. {_STILL}")
        by_rows = given.get("lengths") is not None or given.get("groups") is not None
        found = {}
        for part in stays_of(law, None, allowed, by_rows, states).parts:
            tensors = family_values(part.family, "sojourn", (len(states),) * len(part.dims))
            found[part.key] = self._numeric(part, tensors, draws)
        return found.get(None, found)

    def _emission(self, given: Mapping[str, Any], count: int, draws: Params) -> Any:
        family = as_emission(given["emission"])
        parts = Emissions(family).parts if family else []
        tensors = [family_values(part.family, "emission", (count,)) for part in parts]
        if not parts or any(self._too_fine(x) for each in tensors for x in each.values()):
            self.reason = (
                "This call needs emissions that bh.emission has, with no parameters by time step. "
                f"Those on the chain alone, such as interval and plot_sojourn, work. {_STILL}"
            )
            return None
        found = {p.key: self._numeric(p, x, draws) for p, x in zip(parts, tensors, strict=True)}
        return found[None] if None in found else emissions.Independent(**found)

    def _with_data(
        self, model: Any, given: Mapping[str, Any], lengths: Array, table: pd.DataFrame
    ) -> tuple[Any, DataSample]:
        """The data as they were given, so that they keep their keys and dates."""
        data, ends = given["observed"], lengths.cumsum()
        if isinstance(data, Mapping) and set(data) == set(model.emission.columns or ()):
            data = pd.DataFrame(
                {k: _numbers(v) if isinstance(v, Variable) else v for k, v in data.items()}
            )
        elif isinstance(data, Variable):
            data = _numbers(data)
        plain = model.replace(formulas=None)
        if len(read_data(plain, data)[1].sequences.ends) != len(ends):
            whole = (
                data
                if isinstance(data, pd.Series | pd.DataFrame)
                else pd.DataFrame(data).squeeze(axis=1)
            )
            data = [
                whole.iloc[end - length : end] for end, length in zip(ends, lengths, strict=True)
            ]
        plain, sample = read_data(plain, data)
        if given.get("known_states") is not None:
            known = pd.Series(_numbers(given["known_states"])).fillna(-1).to_numpy(np.int64)
            sample = replace(sample, known=known)
        keys = sample.sequences.keys
        if "sequence" in table and keys is not None:
            table = table.assign(
                sequence=table["sequence"].cat.rename_categories(list(posterior.saveable(keys)))
            )
        return read_data(model, replace(sample, covariates=table if self._varying else None))

    @quietly
    def params(self, draws: Params) -> Params:
        structure, found = structure_of(self.model), {}
        for name, value in self._evaluated(self._tensors, draws).items():
            if name in self._varying:
                parameter, predictor = structure.coefficients(name), structure.predictors[name]
                linked = np.moveaxis(predictor.base.constraint.link(value[:, self._rows]), 1, -1)
                value = predictor.referred(np.nan_to_num(linked, neginf=-700.0, posinf=700.0))
            else:
                parameter, value = structure.parameters[name], value[:, 0]
            held = self.model.params.get(parameter.name, parameter.default())
            found[parameter.name] = np.where(parameter.free, value, held)
        return {name: found[name] for name in structure.parameters}


def _numbers(value: Any) -> Array:
    return np.array(at_hand(value) if isinstance(value, Variable) else pd.Series(value), float)


def translated(idata: xr.DataTree, built: Any, var_name: str | None = None) -> xr.DataTree:
    """What `pm.sample` drew, as `fit_posterior` would hold it. The labels of a model from
    `build_model` are aligned; those of a user's are left as they are."""
    built, sampled = sampled_model(built), idata["posterior"]
    process, attrs = hidden_variable(built, var_name).owner.op.process, {}
    if isinstance(process, ModelProcess):
        model, sample, classes = process.model, process.sample, list(process.classes)
        structure = structure_of(model)
        draws_for(
            idata, [posterior.stored(k) for k, p in structure.parameters.items() if p.free.any()]
        )
        params = posterior.draws_of(idata, model=model)
        if structure.emissions:
            last = {name: value[-1] for name, value in params.items()}
            symmetry = posterior.symmetry_under(structure, last, sample, classes)
            params = symmetry.aligned(params, symmetry.centre(params, last, dict(model.params)))
    else:
        draws = draws_for(idata, [each.name for each in built.free_RVs])
        found = Translation(
            built, var_name, {k: v[posterior.evenly(len(v), 20)] for k, v in draws.items()}
        )
        model, sample, params = found.model, found.sample, found.params(draws)
        classes, attrs = (
            list(range(len(model.states))),
            {posterior.ONLY_CHAIN: found.reason} if found.reason else {},
        )
    groups = draw_groups(model, params, sampled.sizes["chain"], classes, **attrs)
    groups["posterior"] = groups["posterior"].assign_coords(
        chain=sampled["chain"].variable, draw=sampled["draw"].variable
    )
    groups |= {} if attrs else data_groups(structure_of(model), sample)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=idata.attrs)} | groups)


class TranslatedEstimates(ModelEstimates):
    """They move only as the PyMC model's variables can, whose `Estimates` are `original`."""

    def __init__(self, model: Any, sample: Any, original: Any, params: Any) -> None:
        self.model, self._original, self._params = model, original, params
        self.structure, self.params, self.sample = structure_of(model), dict(model.params), sample
        self.n_free, self.observed = original.n_free, original.observed
        self._endless = self._never_left = np.zeros(len(model.states), bool)
        self._runaway = {}

    def _values_at(self, points: Array) -> Params:
        return with_derived(self.structure, self._params(self._original.values_at(points)))

    @cached_property
    def curvature(self) -> Curvature:  # type: ignore[override]
        return Curvature(
            self._original.curvature.errors, self._values_at, self.described, tuple(self.params)
        )

    @cached_property
    def quadratic(self) -> bool:  # type: ignore[override]
        return self._original.quadratic

    @cached_property
    def surface(self) -> Any:  # type: ignore[override]
        return self._original.surface_of(self._values_at)


def translated_estimates(built: pm.Model, estimates: Any) -> TranslatedEstimates:
    process, values = hidden_variable(built, None).owner.op.process, one_draw(estimates.values)
    if isinstance(process, ModelProcess):
        model, sample = process.model, process.sample

        def params(draws: Params) -> Params:
            return posterior.with_constants(model, draws, len(next(iter(draws.values()))))
    else:
        found = Translation(built, None, values)
        model, sample, params = found.model, found.sample, found.params
    at_maximum = holding(model, {name: value[0] for name, value in params(values).items()})
    return TranslatedEstimates(at_maximum, sample, estimates, params)
