"""Hidden Markov and semi-Markov models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayeshsmm.basics import Array, Seed, whole_number, xr
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import as_labels, doubtful, label_index
from bayeshsmm.families import Emission
from bayeshsmm.models.arguments import without
from bayeshsmm.models.binding import check_draws
from bayeshsmm.models.forecasting import Tracker
from bayeshsmm.models.forecasting.sweeps import Sweep
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.methods import ChainModel
from bayeshsmm.models.model import likelihood_of, scorer_of, structure_of
from bayeshsmm.models.stays import Sojourns
from bayeshsmm.models.theory import hidden
from bayeshsmm.models.theory.arrays import MOST_VALUES
from bayeshsmm.models.theory.hidden import by_age_arguments
from bayeshsmm.models.theory.long_run import geometric_arguments


class HiddenModel(ChainModel):
    """A chain seen only through its emissions.

    Methods that take data also take `known_states`, shaped like the data and missing where the
    state is not known, and `covariates` if the model has formulas.
    """

    hidden_chain = hidden.hidden_chain
    path_log_probability = hidden.path_log_probability
    observation_marginal = hidden.observation_marginal
    observation_limit = hidden.observation_limit

    @property
    def emission(self) -> Emission:
        """The emission family, with the current values."""
        return self._family("emission")

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        family = self._arguments["emission"]
        adapted = family.adapted(sequences, 0)
        return {} if adapted is family else {"emission": adapted}

    def simulate(
        self, n: int | Sequence[int], random_seed: Seed = None, *, covariates: Any = None
    ) -> tuple[Any, Any]:
        """Draw observations and the states behind them.

        Parameters
        ----------
        n : int or list of int
            The length, or that of each sequence.
        random_seed : int or Generator, optional
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        Returns
        -------
        observations, states
            For a list of lengths, each is a list.

        See Also
        --------
        sample_states, sample_posterior_predictive

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> y, states = model.simulate(100, random_seed=1)
        >>> len(y), len(states)
        (100, 100)
        """
        split, path, draws = self._simulate(n, random_seed, covariates)
        emissions = structure_of(self).emissions
        assert emissions is not None
        return split(emissions.decode(draws)), split(as_labels(structure_of(self).states, path))

    def _by_state(self, likelihood: Likelihood, table: Array) -> pd.DataFrame:
        states, rows = label_index(structure_of(self).states, "state"), likelihood.sample.sequences
        return pd.DataFrame(table[rows.table_order], rows.table_index, states, copy=False)

    def filter(
        self, data: Any, *, known_states: Any = None, covariates: Any = None
    ) -> pd.DataFrame:
        """P(state at t | the data up to t).

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        Returns
        -------
        DataFrame
            With the data's index and a column for each state.

        See Also
        --------
        smooth, track, log_forward

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.filter([0.1, 1.4, 2.8]).round(2)
        state     0     1
        0      0.99  0.01
        1      0.73  0.27
        2      0.02  0.98
        """
        likelihood, params = scorer_of(self, data, known_states, covariates)
        filtered = likelihood.filtered(params)[0]
        likelihood.require_possible(params, filtered.running)
        return self._by_state(likelihood, filtered.probabilities)

    def smooth(
        self, data: Any, *, known_states: Any = None, covariates: Any = None
    ) -> pd.DataFrame:
        """P(state at t | all the data).

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        Returns
        -------
        DataFrame
            With the data's index and a column for each state.

        See Also
        --------
        filter, viterbi, recover_states, plot_states

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.smooth([0.1, 1.4, 2.8]).round(2)
        state     0     1
        0      0.99  0.01
        1      0.58  0.42
        2      0.02  0.98
        """
        likelihood, params = scorer_of(self, data, known_states, covariates)
        return self._by_state(likelihood, likelihood.smoothed(params))

    def viterbi(
        self, data: Any, *, known_states: Any = None, covariates: Any = None
    ) -> tuple[pd.Series, float]:
        """A most probable path of states.

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        Returns
        -------
        Series, float
            The path, with the data's index, and log P(path, data) summed over the sequences.

        See Also
        --------
        smooth, sample_states, spells

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> path, log_prob = model.viterbi([0.1, 1.4, 2.8])
        >>> path.tolist(), round(log_prob, 3)
        ([0, 0, 1], -5.699)
        """
        likelihood, params = scorer_of(self, data, known_states, covariates)
        path, scores = likelihood.best_path(params)
        states, rows = structure_of(self).states, likelihood.sample.sequences
        labels = as_labels(states, path[rows.table_order])
        labels = pd.Categorical(labels, states) if doubtful(states) else labels
        return pd.Series(labels, rows.table_index, name="state", copy=False), float(scores.sum())

    def sample_states(
        self,
        data: Any,
        draws: int = 1,
        random_seed: Seed = None,
        *,
        known_states: Any = None,
        covariates: Any = None,
    ) -> "xr.DataArray":
        """Exact, independent draws of the hidden path given the data, by draw and time.

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        draws : int
            The number of paths.
        random_seed : int or Generator, optional
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        viterbi, smooth, recover_states

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.sample_states([0.1, 1.4, 2.8], draws=100, random_seed=1).shape
        (100, 3)
        """
        likelihood, params = scorer_of(self, data, known_states, covariates)
        sequences, draws = likelihood.sample.sequences, whole_number("draws", draws, 1)
        check_draws("Paths", draws, len(sequences.values))
        paths = likelihood.drawn_paths(params, draws, np.random.default_rng(random_seed))
        labels = as_labels(structure_of(self).states, paths[:, sequences.table_order])
        return xr.DataArray(labels, time_coords(sequences.table_index), ("draw", "time"), "state")

    def track(
        self, data: Any = None, *, known_states: Any = None, covariates: Any = None
    ) -> Tracker:
        """A filter that has seen `data`, if any, and goes on with ``tracker.update(new)``.

        Parameters
        ----------
        data : optional
            The start of one sequence.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        Returns
        -------
        Tracker
            With `update`, `forecast`, `probabilities` and `loglik`.

        See Also
        --------
        filter, forecast

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> tracker = model.track([0.1, 1.4])
        >>> tracker.update(2.8).round(3).to_numpy()
        array([[0.016, 0.984]])
        """
        tracker = Tracker(self)
        if data is not None:
            tracker.update(data, known_states=known_states, covariates=covariates)
        return tracker

    def log_forward(
        self, data: Any, *, known_states: Any = None, covariates: Any = None
    ) -> pd.DataFrame:
        """log P(the data up to t, state at t), shaped like `filter`.

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        log_backward, filter

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.log_forward([0.1, 1.4, 2.8]).iloc[-1].round(3).to_numpy()
        array([-9.224, -5.135])
        """
        likelihood, params = likelihood_of(self, data, known_states, covariates)
        return self._by_state(likelihood, Sweep(likelihood, params).log_forward())

    def log_backward(
        self, data: Any, *, known_states: Any = None, covariates: Any = None
    ) -> pd.DataFrame:
        """log P(the data after t | state at t), so that with `log_forward` it gives `smooth`.

        In an HSMM it is also given the data up to t, which tell the age of the stay, and is -inf
        for a state that those exclude.

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        log_forward, smooth

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.log_backward([0.1, 1.4, 2.8]).iloc[0].round(3).to_numpy()
        array([-3.511, -3.93 ])
        """
        likelihood, params = likelihood_of(self, data, known_states, covariates)
        return self._by_state(
            likelihood, Sweep(likelihood, params).log_backward(likelihood.structure.markov)
        )

    def smooth_pairs(
        self, data: Any, *, known_states: Any = None, covariates: Any = None
    ) -> "xr.DataArray":
        """P(state at t, next_state at t + 1 | all the data), for all but a sequence's last t.

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        known_states : optional
            Shaped like the data, and missing where the state is not known.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        smooth

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.smooth_pairs([0.1, 1.4, 2.8]).sel(time=0).round(3).to_numpy()
        array([[0.574, 0.416],
               [0.001, 0.008]])
        """
        likelihood, params = likelihood_of(self, data, known_states, covariates)
        sequences, states = likelihood.sample.sequences, label_index(structure_of(self).states)
        steps = np.delete(np.arange(len(sequences.values)), sequences.ends - 1)
        if (size := len(steps) * len(states) ** 2) > MOST_VALUES:
            raise ValueError(
                f"The pairs would need {size:,} values ({size * 8 / 2**30:.3g} GiB); the limit is "
                f"{MOST_VALUES:,}. Work on the data in parts."
            )
        pairs = Sweep(likelihood, params).pairwise(steps, likelihood.structure.markov)
        coords = time_coords(sequences.index[steps]).assign(state=states, next_state=states)
        return xr.DataArray(pairs, coords, ("time", "state", "next_state"), "probability")


def time_coords(index: pd.Index) -> "xr.Coordinates":
    """The data's index as the coordinates of a dimension "time", a coordinate per level."""
    if not isinstance(index, pd.MultiIndex):
        return xr.Coordinates({"time": ("time", index.rename(None))})
    names = [
        str(name) if name not in (None, "time", "draw", "state", "next_state") else f"level_{k}"
        for k, name in enumerate(index.names)
    ]
    return xr.Coordinates.from_pandas_multiindex(index.set_names(names), "time")


class HSMM(HiddenModel):
    """A hidden semi-Markov model: regimes whose lengths have laws of their own.

    A parameter that is left out is estimated. One that is given is where fitting starts.

    Parameters
    ----------
    states : int or list, optional
        The number of states or their names, unless the values imply it.
    sojourn : family or dict
        The law of the stays, from `bayeshsmm.sojourn`, or a dict of laws by state or by pair.
    emission : family
        The law of an observation, from `bayeshsmm.emission`.
    transition : array, optional
        The embedded matrix, with a zero diagonal. Zeros are structural, and a row of zeros is an
        absorbing state.
    initial : "stationary", "free" or array, optional
        The law of the first state. Left out, the model scores as stationary, and a fit is
        stationary unless the zeros rule that out or BIC prefers a free first state.
    first : "complete" or "under_way", optional
        Where the start is not stationary, whether the first stay begins at time 0 or is met part
        of the way through. It is complete by default, but a fit that chooses `initial` chooses
        this too.
    fixed : list of str, or dict
        Parameters (``"transition"``) or entries (``"emission_mu[0]"``) that keep their values. A
        dict gives those values too: ``{"emission_mu_coef[calm, x]": 0}``.
    shared : list of str
        Parameters (``"emission_sigma"``) or terms (``"emission_mu_coef[x]"``) that have one value
        for all states.
    formulas : dict, optional
        A formula in covariates for a parameter, for some of its entries, or for the ``"hazard"``
        of leaving at each step: ``{"sojourn_mu": "~ sin_day + cos_day"}``.

    See Also
    --------
    HMM, SemiMarkovChain, fit_mle, fit_posterior

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson([3, 8]), emission=bh.emission.Normal([0, 4], 1))
    >>> y, states = model.simulate(200, random_seed=1)
    >>> model.smooth(y).shape
    (200, 2)
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        sojourn: Sojourns,
        emission: Emission,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str | None = None,
        first: str | None = None,
        fixed: Sequence[str] | Mapping[str, ArrayLike] = (),
        shared: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(locals())
        pilots = [part.family.pilot() for part in structure_of(self).stays.parts]
        if any(None in family.coords().values() for family in pilots):
            raise ValueError(
                "Hidden stays cannot be measured, so give Nonparametric a max_duration=."
            )

    @property
    def sojourn(self) -> Sojourns:
        """The sojourn family, or the dict of them, with the current values."""
        return self._family("sojourn")

    def to_hmm(self, max_duration: int | None = None) -> "HMM":
        """The equivalent HMM, whose states ``"state:age"`` are those of `age_transition`.

        Parameters
        ----------
        max_duration : int, optional
            The number of ages; the last stands for all later ones. By default enough for all but
            1e-14 of the time.

        See Also
        --------
        age_transition, HMM.to_semi_markov

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.HSMM(sojourn=bh.sojourn.Poisson(2), emission=bh.emission.Normal([0, 3], 1))
        >>> model.to_hmm(max_duration=2).states
        ('0:0', '0:1', '1:0', '1:1')
        """
        return HMM(**by_age_arguments(self, max_duration))


class HMM(HiddenModel):
    """A hidden Markov model: regimes that are as likely to end at any age.

    It has the methods of `HSMM`, but for `to_hmm`.

    Parameters
    ----------
    states : int or list, optional
        The number of states or their names, unless the values imply it.
    emission : family
        The law of an observation, from `bayeshsmm.emission`.
    transition : array, optional
        The ordinary matrix, whose diagonal sets the geometric stays. Zeros are structural.
    initial : "stationary", "free" or array, optional
        The law of the first state. Left out, a fit chooses; see `HSMM`.
    fixed : list of str, or dict
        Parameters or entries that keep their values; see `HSMM`.
    shared : list of str
        Parameters or terms that have one value for all states.
    formulas : dict, optional
        A formula in covariates, by parameter; see :doc:`/covariates`.

    See Also
    --------
    HSMM, MarkovChain, fit_mle, fit_posterior

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.HMM(emission=bh.emission.Poisson([1, 8]), transition=[[0.9, 0.1], [0.2, 0.8]])
    >>> model.viterbi([0, 2, 9, 7, 1])[0].tolist()
    [0, 0, 1, 1, 0]
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        emission: Emission,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str | None = None,
        fixed: Sequence[str] | Mapping[str, ArrayLike] = (),
        shared: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(locals())

    def to_semi_markov(self) -> HSMM:
        """The same model as an HSMM, with geometric stays and an embedded matrix.

        See Also
        --------
        HSMM.to_hmm

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> counts = bh.emission.Poisson([1, 5])
        >>> model = bh.HMM(emission=counts, transition=[[0.9, 0.1], [0.5, 0.5]])
        >>> model.to_semi_markov().sojourn.p.round(3)
        array([0.1, 0.5])
        """
        structure = structure_of(self)
        emitted = structure.of("emission")
        named = without(self._arguments, lambda text: structure.named_by(text) not in emitted)
        emission = self._arguments_at(self._params)["emission"]
        model = HSMM(**geometric_arguments(self), emission=emission, **named)
        return model.with_params(**{k: v for k, v in self._params.items() if k in emitted})
