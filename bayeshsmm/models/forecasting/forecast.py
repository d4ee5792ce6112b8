"""Forecasts of states, observations and the present stay, averaged over sets of values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params, equal_tails, xr
from bayeshsmm.data import read_covariates
from bayeshsmm.data.clocks import following
from bayeshsmm.data.containers import GROUPBY, unstacked
from bayeshsmm.data.covariates import as_table
from bayeshsmm.data.symbols import label_index, listed, shown
from bayeshsmm.data.time_index import check_continues
from bayeshsmm.engine.hazards import Hazards, Present, look_ahead
from bayeshsmm.models import lags
from bayeshsmm.models.binding import DataSample, design_matrices
from bayeshsmm.models.emissions import EmissionPart
from bayeshsmm.models.forecasting import mixtures
from bayeshsmm.models.forecasting.simulated import SimulatedAhead
from bayeshsmm.models.forecasting.sweeps import Sweep, continued
from bayeshsmm.models.integration import Integrated, integrated
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.longest_stays import open_ended
from bayeshsmm.models.model import Model, read_data, structure_of, values_of
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.theory.arrays import check_work, checked_horizon

_OPERATIONS_PER_CELL = 40
#: So many labels tell a sequence's step.
_RECENT = 10
#: The draws of a new individual's effects.
_EFFECTS = 200


def forecast_mixture(
    models: Sequence[Model],
    data: Any,
    horizon: int,
    *,
    prob: float = 0.95,
    known_states: Any = None,
    covariates: Any = None,
    future_covariates: Any = None,
) -> "xr.Dataset":
    """The forecast when each of `models` is equally likely, as draws from a posterior are.

    The models are one model at different values. Intervals are those of the mixture. The other
    arguments and the result are as for the models' `forecast`.
    """
    if not len(models):
        raise ValueError("models is empty. Give one or more.")
    model, sample = read_data(models[0], data, known_states, covariates)
    structure, sequences = open_ended(structure_of(model)), sample.sequences
    if any(type(other) is not type(model) or other.states != models[0].states for other in models):
        raise ValueError("The models differ in kind or states. Make them with with_params.")
    if sequences.lengths.min() < structure.order:
        raise ValueError(f"A forecast at this order needs {structure.order} points per sequence.")
    labels = sequences.row_labels
    recent = [
        labels[max(begin, end - _RECENT) : end]
        for begin, end in zip(sequences.starts, sequences.ends, strict=True)
    ]
    sets = _sets_of_values(model, models, sample)
    request = Request(
        structure, horizon, prob, future_covariates, sequences.keys, recent, len(sets)
    )
    likelihood = continued(structure, sample, horizon, request.future)
    request.check_work(likelihood.tables(sets[0])[1].ages)
    last = lags.last_observations(structure, sample)
    for params in sets:
        sweep = Sweep(likelihood.copy(), params, messages=True)
        request.add(params, [sweep.present(n, horizon) for n in range(len(sweep.spans))], last)
    return request.result()


def _sets_of_values(first: Model, models: Sequence[Model], sample: DataSample) -> list[Params]:
    """Those of each model, several times over with the effects of any new individuals drawn."""
    each = models if first is models[0] else [read_data(other, sample)[0] for other in models]
    sets = [values_of(other, new_individuals=True) for other in each]
    if not structure_of(first).penalties:
        return sets
    scorer = integrated(Likelihood(structure_of(first), sample), sets[0])
    rng = np.random.default_rng(0)
    if not isinstance(scorer, Integrated):
        return sets
    scorer.points = max(scorer.points // len(sets), 16)
    return [
        drawn for params in sets for drawn in scorer.drawn(params, -(-_EFFECTS // len(sets)), rng)
    ]


class Request:
    """Gathers the outlook under each set of values, and labels their mixture."""

    def __init__(
        self,
        structure: Structure,
        horizon: int,
        prob: float,
        future_covariates: Any,
        keys: pd.Index | None,
        recent: list[pd.Index],
        models: int = 1,
    ) -> None:
        """`recent` holds the last few labels of each sequence."""
        self._tails = equal_tails(prob)
        self.parts = structure.emission_parts
        count, rows = 1 if keys is None else len(keys), len(structure.states) ** structure.order
        widest = max([1, *(_table_size(part) for part in self.parts)])
        self.horizon = checked_horizon(horizon, rows * max(count * models, widest), least=1)
        self.structure, self.prob, self.keys, self.recent = structure, prob, keys, recent
        windows = len(structure.stays.state)
        self._work_per_age = horizon * windows * (_OPERATIONS_PER_CELL + widest)
        self.future = _read_future(structure, future_covariates, keys, recent, horizon)
        designs = structure.designs_of(emissions=True)
        self._matrices = {} if structure.lags else design_matrices(designs, self.future)
        self._simulated = (
            SimulatedAhead(structure, self.future, horizon, models) if structure.lags else None
        )
        self._states: list[Array] = []  # [sequences, H, S] for each set of values
        self._values: list[Params] = []
        self._staying = np.zeros((count, horizon + 1, len(structure.states)))
        self._symbols: dict[int, Any] = {}

    def check_work(self, ages: int) -> None:
        """Refuse a horizon that is too long for a table of this many ages."""
        what = f"A horizon of {self.horizon:,} with stays of up to {ages:,} steps"
        check_work(self._work_per_age * ages, what, "Shorten it, or use limit_distribution.")

    def add(self, params: Params, presents: list[Present], last: Array) -> None:
        """`last` [sequences, memory, C] are the observations that end each sequence."""
        structure, horizon = self.structure, self.horizon
        size, rows = len(structure.states), len(structure.states) ** structure.order
        silent, hazards = np.ones((horizon, rows, 1, 1)), presents[0].hazards

        def by_state(hazards: Hazards) -> Array:
            laws = [look_ahead(each._replace(hazards=hazards), silent, 0) for each in presents]
            return np.reshape(laws, (len(laws), horizon + 1, -1, size)).sum(2)

        states = by_state(hazards)[:, 1:]
        # Only a Markov chain's step to the same state leaves the stay unbroken.
        tables, state = hazards.tables, hazards.state
        targets = state[tables.successor[:, None] + np.arange(tables.log_jump.shape[2])]
        jump = np.where(targets % size == state[:, None] % size, tables.log_jump, -np.inf)
        self._staying += by_state(hazards._replace(tables=tables._replace(log_jump=jump)))
        self._states.append(states)
        if self._simulated:
            self._simulated.add(params, presents, last)
            return
        self._values.append(values := structure.emission_values(params, self._matrices))
        for part in self.parts:
            if part.family.alphabet:
                probs = part.family.symbol_probabilities(part.by_state(values)).swapaxes(0, 1)
                probs = np.broadcast_to(probs, (len(states) * horizon, *probs.shape[1:]))
                probs = probs.reshape(*states.shape, *probs.shape[2:])
                if part.family.memory:
                    law = _after_symbols(
                        presents, probs, last[:, -part.family.memory :, part.column]
                    )
                else:
                    law = np.einsum("nhs,nhsa->nha", states, probs[:, :, :, 0])
                self._symbols[part.column] = self._symbols.get(part.column, 0.0) + law

    def result(self) -> "xr.Dataset":
        states, models = np.array(self._states), len(self._states)
        staying, along = self._staying / models, ("sequence", "step")
        ending = np.maximum(-np.diff(staying, axis=1), 0.0).swapaxes(1, 2)
        variables: dict[str, Any] = {"state_probability": ((*along, "state"), states.mean(0))}
        coords: dict[str, Any] = {
            "step": np.arange(1, self.horizon + 1),
            "state": label_index(self.structure.states),
            "duration": np.arange(self.horizon),
        }
        simulated = self._simulated
        for part in self.parts:
            if part.family.alphabet:
                dim = "symbol" if part.key is None else f"{part.key}_symbol"
                coords[dim] = label_index(part.family.alphabet or ())
                law = simulated.symbols(part) if simulated else self._symbols[part.column] / models
                variables[f"{dim}_probability"] = (*along, dim), law
                continue
            if simulated:
                columns = simulated.summaries(part, states, self._tails)
            else:
                columns = mixtures.summaries(part, self._values, states, self._tails)
            channels = (
                {"channel": part.family.coords()["channel"] or ()} if part.family.vector else {}
            )
            coords |= {dim: label_index(labels) for dim, labels in channels.items()}
            shape = (*states.shape[1:3], *map(len, channels.values()))
            for name in columns[0]:
                table = np.column_stack([column[name] for column in columns]).reshape(shape)
                variables[f"{part.key or 'observation'}_{name}"] = (*along, *channels), table
        variables |= {
            "remaining_stay": (("sequence", "duration"), ending.sum(1)),
            "remaining_stay_by_state": (("sequence", "state", "duration"), ending),
            "stay_continues": (along, staying[:, 1:].sum(2)),
        }
        forecast = xr.Dataset(variables, coords, {"prob": self.prob})
        times = [following(labels, self.horizon) for labels in self.recent]
        if self.keys is None:
            forecast = forecast.isel(sequence=0)
            return forecast if times[0] is None else forecast.assign_coords(time=("step", times[0]))
        if all(time is not None for time in times):
            forecast = forecast.assign_coords(time=(along, np.array(times)))
        return forecast.assign_coords(sequence=("sequence", self.keys.to_flat_index().rename(None)))


def _table_size(part: EmissionPart) -> int:
    family = part.family
    return len(family.alphabet or ()) ** (family.memory + 1) if family.memory else 1


def _after_symbols(presents: list[Present], probs: Array, last: Array) -> Array:
    """[sequences, H, A] the law of symbols that depend on those before them."""
    size, order = probs.shape[-1], last.shape[1]
    if np.isnan(last).any():
        raise ValueError(
            f"Markov emissions are conditioned on the last {order} symbol(s), but a sequence ends "
            "without them. Drop the missing values at its end, and lengthen the horizon."
        )
    contexts = last @ size ** np.arange(order)[::-1]
    joint = [
        look_ahead(present, np.array(table, order="C"), int(context))[1:].sum(1)
        for present, table, context in zip(presents, probs, contexts, strict=True)
    ]
    return np.reshape(joint, (*probs.shape[:2], -1, size)).sum(2)


def _read_future(
    structure: Structure, given: Any, keys: pd.Index | None, recent: list[pd.Index], horizon: int
) -> pd.DataFrame | None:
    variables = structure.variables
    if given is not None and not structure.designs:
        raise ValueError("future_covariates were given, but the model has no formulas=.")
    if given is None and variables:
        raise ValueError(
            f"The formulas need {listed(dict.fromkeys(variables))} ahead as well. Pass "
            f"future_covariates=, a DataFrame with a row for each of the {horizon} steps."
        )
    if not structure.designs:
        return None
    count, given = len(recent), as_table(given)
    given = given if keys is None else unstacked(given)
    if isinstance(given, pd.DataFrame | pd.Series) and len(given) == horizon:
        given = [given] * count  # one future for all the sequences
    elif keys is not None and isinstance(given, GROUPBY):
        given = {key: _last_level(table) for key, table in given}
    if isinstance(given, dict) and keys is not None:
        absent = [key for key in keys if key not in given]
        if absent:
            raise ValueError(f"future_covariates has no table for the sequences {listed(absent)}.")
        given = [given[key] for key in keys]
    try:
        future = read_covariates(given, None, variables, [horizon] * count)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"Cannot read future_covariates, which need {horizon} rows per sequence. {error}"
        ) from None
    for number, table in enumerate(given if isinstance(given, list | tuple) else []):
        index = as_table(table).index
        # The numbers of a long table's rows are not times.
        if keys is None or index.name is not None or index.dtype.kind not in "iu":
            which = "" if keys is None else f" for sequence {shown(keys[number])}"
            check_continues(recent[number], index, f"future_covariates{which}")
    return future


def _last_level(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(table.index.get_level_values(-1))


def forecast(
    model: Model,
    data: Any,
    horizon: int,
    *,
    prob: float = 0.95,
    known_states: Any = None,
    covariates: Any = None,
    future_covariates: Any = None,
) -> "xr.Dataset":
    """The law of the next `horizon` steps, given the data and the model's values.

    It is exact, but for observations with lags past the first step, which come from a simulation
    with a fixed seed.

    Parameters
    ----------
    data
        One sequence or many; see :doc:`/data`.
    horizon : int
        The number of steps ahead.
    prob : float
        The probability of the central interval of each observation.
    known_states : optional
        Shaped like the data, and missing where the state is not known.
    covariates : DataFrame, optional
        A row for each time step, for a model with formulas.
    future_covariates : DataFrame, optional
        For a model with formulas, a row for each step ahead. Many sequences share one table,
        or have a list, dict or groupby of them.

    Returns
    -------
    Dataset
        Along ``step`` (1 to `horizon`, with ``time`` continuing the data's index), and along
        ``sequence`` if there are many:

        - ``state_probability``;
        - ``observation_mean``, ``observation_lower`` and ``observation_upper``, or
          ``symbol_probability``; under `Independent` the names begin with the column's;
        - ``remaining_stay``, the law of the number of further steps (``duration``, from 0) in
          the present state, and ``remaining_stay_by_state``, jointly with that state;
        - ``stay_continues``, the probability that the present stay covers a step.

    See Also
    --------
    track, bayeshsmm.forecast, plot_forecast

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
    >>> model.forecast([0.1, 1.4, 2.8], 3)["observation_mean"].round(3).to_numpy()
    array([2.345, 1.589, 1.144])
    """
    return forecast_mixture(
        [model],
        data,
        horizon,
        prob=prob,
        known_states=known_states,
        covariates=covariates,
        future_covariates=future_covariates,
    )
