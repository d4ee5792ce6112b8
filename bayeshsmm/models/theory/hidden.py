"""What follows from a hidden model's values: its chain, paths and marginal observations."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.data import read_sequences
from bayeshsmm.families import NUMPY, emission
from bayeshsmm.families.namespace import Array
from bayeshsmm.models.likelihood import quietly
from bayeshsmm.models.observed import MarkovChain, SemiMarkovChain
from bayeshsmm.models.structure import MOST_STATES
from bayeshsmm.models.theory import Theory
from bayeshsmm.models.theory.arrays import checked_horizon, named

if TYPE_CHECKING:
    import xarray as xr


class HiddenTheory(Theory):
    def hidden_chain(self) -> MarkovChain | SemiMarkovChain:
        """The chain of states as an observed model, with the current values."""
        arguments = {name: value for name, value in self._arguments.items() if name != "emission"}
        arguments["fixed"] = [name for name in self.fixed if not name.startswith("emission_")]
        arguments["formulas"] = self.structure.designs_of(emissions=False)
        chain = (MarkovChain if self.structure.stays is None else SemiMarkovChain)(**arguments)
        return chain.holding(
            {k: v for k, v in self._params.items() if not k.startswith("emission_")}
        )

    def path_log_probability(
        self, path: Any, data: Any = None, *, given_data: bool = False, covariates: Any = None
    ) -> float:
        """log P(path), or with `data` log P(path, data), or with `given_data` log P(path | data).

        Missing states in the path are summed out.
        """
        if data is None:
            if given_data:
                raise ValueError("given_data=True needs the data. Pass them after the path.")
            chain = self.hidden_chain()
            unused = self.formulas and not chain.formulas
            return float(chain.loglik(path, covariates=None if unused else covariates))
        joint = float(self.loglik(data, known_states=path, covariates=covariates))
        if not given_data:
            return joint
        likelihood, params = self.bind(data, None, covariates)
        marginal = likelihood.per_sequence(params)
        likelihood.require_possible(params, marginal)
        return joint - float(marginal.sum())

    def _constant_emissions(self) -> Any:
        if self.structure.designs_of(emissions=True):
            raise ValueError(
                "The emissions vary with covariates. Choose their values: model.at(...)."
            )
        self.values("emission_")
        return self.structure.emissions

    @quietly
    def _densities_at(self, values: Any) -> tuple[Array, dict[str, Any]]:
        """[S, U] the probability or density of each value in each state, and the values' axis."""
        emissions = self._constant_emissions()
        family, dim = emissions.family, "value"
        if emissions.memory:
            raise ValueError("Markov emissions depend on earlier symbols. Use forecast from those.")
        if values is None:
            if not isinstance(family, emission.Categorical | emission.Bernoulli):
                raise ValueError(f"{type(family).__name__} has no list of symbols. Give values=.")
            values, dim = list(getattr(family, "symbols", (0, 1))), "symbol"
        values = [values] if np.isscalar(values) else values
        sequences = self.read(values)[1].sequences if family.vector else read_sequences(values)
        encoded = zip(emissions.parts, emissions.encode(sequences), strict=True)
        params = self.structure.expand(NUMPY, self._params, {}, self.structure.names_of(True))
        table = np.exp(emissions.log_table(NUMPY, params, [part.points(x) for part, x in encoded]))
        return table, {dim: range(table.shape[1]) if family.vector else tuple(values)}

    def observation_marginal(
        self, horizon: int, start: Any = None, *, values: Any = None
    ) -> "xr.DataArray":
        """P(Y_k = a) by time and symbol, or the probability or density at each of `values`."""
        table, axis = self._densities_at(values)
        laws = self._occupancy(checked_horizon(horizon, table.shape[1]), start) @ table
        return named(laws, "observation_marginal", time=range(len(laws)), **axis)

    def observation_limit(self, start: Any = None, *, values: Any = None) -> "xr.DataArray":
        """`observation_marginal` in the long run, under `limit_distribution`."""
        table, axis = self._densities_at(values)
        return named(self.limit_distribution(start).to_numpy() @ table, "observation_limit", **axis)

    def _by_age_arguments(self, max_duration: int | None) -> dict[str, Any]:
        """The arguments of the HMM on the pairs of state and age that can occur."""
        emissions, time = self._constant_emissions(), self._age_tables(max_duration).time
        possible = time > 0
        (state, age), count = np.nonzero(possible), possible.shape[1]
        if len(state) > MOST_STATES:
            raise ValueError(
                f"The HMM would have {len(state):,} states; the limit is {MOST_STATES:,}. Give a "
                "lower max_duration= to merge the later ages."
            )
        if self.structure.start == engine.STATIONARY:
            initial = self.age_stationary(count).to_numpy()[possible]
        else:
            under_way = self.structure.start == engine.UNDER_WAY
            ages = (time / time.sum(1, keepdims=True))[possible] if under_way else age == 0
            initial = self._chain_values("initial")["initial"][0][state] * ages
        families = {
            part.key: part.family.replace(
                **{k: self._params[v][state] for k, v in part.names.items()}
            )
            for part in emissions.parts
        }
        return {
            "states": [f"{self.structure.states[i]}:{u}" for i, u in zip(state, age, strict=True)],
            "emission": families[None] if None in families else emission.Independent(**families),
            "transition": self.age_transition(count).to_numpy()[possible][:, possible],
            "initial": initial,
        }
