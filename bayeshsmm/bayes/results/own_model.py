"""The `HiddenSemiMarkov` variable of a user's PyMC model, as a likelihood of posterior draws."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import extract_obs_data

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params
from bayeshsmm.bayes.graph.chain import SymbolicChain
from bayeshsmm.bayes.graph.distribution import HiddenSemiMarkovRV
from bayeshsmm.bayes.graph.from_tensors import TensorProcess
from bayeshsmm.bayes.graph.tensors import Tensor, floats
from bayeshsmm.bayes.results.posterior import flat
from bayeshsmm.models.binding import Binding, check_draws
from bayeshsmm.models.tables import TableSource


def hidden_variable(model: Any, name: str | None) -> Tensor:
    """The observed `HiddenSemiMarkov` of this name, or the only one."""
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"model= takes the pm.Model that was sampled, not {model!r:.60}. A posterior from "
            "fit_posterior needs none."
        )
    found = {v.name: v for v in model.observed_RVs if isinstance(v.owner.op, HiddenSemiMarkovRV)}
    if not found:
        raise ValueError("The model has no observed bh.HiddenSemiMarkov variable.")
    if name not in found and (name is not None or len(found) > 1):
        raise ValueError(f"Choose one of the variables {', '.join(found)} with var_name=.")
    return found[name] if name else found.popitem()[1]


def draws_for(idata: xr.DataTree, names: list[str]) -> Params:
    """The posterior's draws of some of a model's variables, along one leading axis."""
    posterior = idata["posterior"]
    for name in names:
        if name not in posterior.data_vars:
            raise ValueError(f"The posterior has no {name!r}. Pass the model that was sampled.")
    return {name: flat(posterior[name]) for name in names}


def replicated(
    model: pm.Model, name: str | None, idata: xr.DataTree, labels: Array, rng: np.random.Generator
) -> xr.Dataset:
    """The posterior predictive at the draws with these labels."""
    variable, kept = hidden_variable(model, name), idata["posterior"].to_dataset().sel(draw=labels)
    size = extract_obs_data(model.rvs_to_values[variable]).size
    check_draws("Replicated data", kept.sizes["chain"] * len(labels), size)
    found = pm.sample_posterior_predictive(
        kept, model, var_names=[variable.name], random_seed=rng, progressbar=False
    )
    return found["posterior_predictive"].to_dataset()


class GraphLikelihood(TableSource):
    """Its parameters are the model's free random variables, and its tables come from the graph."""

    def __init__(self, model: pm.Model, variable: Tensor, example: Params) -> None:
        process: TensorProcess = variable.owner.op.process
        inputs, value = variable.owner.inputs[1:], model.rvs_to_values[variable]
        allowed, chain, _ = process.split(inputs)
        outputs = [process.log_emission(floats(value), inputs), allowed, *chain.inputs]
        self._function = compile_graph(model.free_RVs, outputs, on_unused_input="ignore")
        self._form = chain.form
        self._last: Params = {}
        table, allowed, *numbers = self._evaluated(example)
        chain = SymbolicChain.of_numbers(chain.form, numbers)
        longest = engine.Limits(*chain.named.limits).longest
        allowed = np.array(np.broadcast_to(allowed, table.shape))
        self.binding = Binding(chain.layout(), {}, int(longest), [], allowed)

    def _evaluated(self, params: Params) -> list[Array]:
        if params is not self._last:
            self._last, self._values = params, self._function(*params.values())
        return self._values

    def log_emission(self, params: Params) -> Array:
        return np.array(self._evaluated(params)[0], order="C")

    def tables(self, params: Params) -> tuple[engine.Chain, engine.Grid]:
        chain = SymbolicChain.of_numbers(self._form, self._evaluated(params)[2:])
        return chain.tables(self.least_ages, "numba")

    def impossible(self, params: Params) -> ValueError:
        return ValueError("The data are impossible at a draw. Pass the model that was sampled.")
