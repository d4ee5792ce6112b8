"""Markov and semi-Markov chains whose states are the data."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from bayeshsmm import engine
from bayeshsmm.basics import Seed
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import as_labels
from bayeshsmm.families.emission.symbols import found_labels
from bayeshsmm.models.binding import state_codes
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.longest_stays import measured_laws, needs_measuring
from bayeshsmm.models.methods import ChainModel
from bayeshsmm.models.model import read_data, structure_of, values_of
from bayeshsmm.models.stays import Sojourns
from bayeshsmm.models.theory.long_run import geometric_arguments


class ObservedModel(ChainModel):
    """A chain that is seen directly. Missing states are summed out."""

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        return {"states": found_labels(sequences, 0, "states")} if self.states is None else {}

    def simulate(
        self, n: int | Sequence[int], random_seed: Seed = None, *, covariates: Any = None
    ) -> Any:
        """Draw a sequence of length `n`, or a list of them for a list of lengths.

        Parameters
        ----------
        n : int or list of int
            The length, or that of each sequence.
        random_seed : int or Generator, optional
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        spells, sample_posterior_predictive

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
        >>> [len(each) for each in model.simulate([10, 20], random_seed=1)]
        [10, 20]
        """
        split, path, _ = self._simulate(n, random_seed, covariates)
        return split(as_labels(structure_of(self).states, path))


class SemiMarkovChain(ObservedModel):
    """An observed semi-Markov chain: the data are the states, and their stays have any law.

    It has the methods of `HSMM` that concern the chain, with `loglik`, `forecast` and `residuals`.

    Parameters
    ----------
    states : int or list, optional
        By default, the values found in the data.
    sojourn : family or dict
        The law of the stays, from `bayeshsmm.sojourn`, or a dict of laws by state or by pair.
    transition : array, optional
        The embedded matrix, with a zero diagonal. Zeros are structural.
    initial : "stationary", "free" or array, optional
        The law of the first state. Left out, a fit chooses; see `HSMM`.
    first : "complete", "under_way" or "censored", optional
        As for `HSMM`; a censored first stay contributes only P(K >= k).
    last : "censored" or "dropped"
        Whether the last stay contributes P(K >= k) or nothing.
    fixed : list of str, or dict
        Parameters or entries that keep their values; see `HSMM`.
    shared : list of str
        Parameters or terms that have one value for all states.
    formulas : dict, optional
        A formula in covariates, by parameter; see :doc:`/covariates`.

    See Also
    --------
    HSMM, MarkovChain, spells

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> wet = bh.datasets.load("seattle_weather")["precipitation"] > 0
    >>> fit = bh.fit_mle(bh.SemiMarkovChain(sojourn=bh.sojourn.NegativeBinomial()), wet)
    >>> fit.model.mean_sojourn().round(1).to_numpy()
    array([4.1, 3. ])
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        sojourn: Sojourns,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str | None = None,
        first: str | None = None,
        last: str = "censored",
        fixed: Sequence[str] | Mapping[str, ArrayLike] = (),
        shared: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(locals())

    @property
    def sojourn(self) -> Sojourns:
        """The sojourn family, or the dict of them, with the current values."""
        return self._family("sojourn")

    def approached_loglik(self, data: Any, *, covariates: Any = None) -> float:
        """The log of the approached likelihood: that of the completed stays alone.

        It has no term for the first state or the last stay, whatever `initial`, `first` and
        `last` are (equation 1.7 of the thesis). `loglik` is the exact one.

        Parameters
        ----------
        data
            One sequence or many; see :doc:`/data`.
        covariates : DataFrame, optional
            A row for each time step, for a model with formulas.

        See Also
        --------
        loglik, empirical_estimates

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
        >>> round(model.approached_loglik(["up", "up", "down", "up"]), 3)
        -3.614
        """
        model, sample = read_data(self, data, None, covariates)
        structure = dataclasses.replace(
            structure_of(model),
            start=engine.FRESH,
            drop_last=True,
            natural={k: v for k, v in structure_of(model).natural.items() if k != "initial"},
        )
        params = values_of(model, "transition", "sojourn")
        return float(Likelihood(structure, sample).per_sequence(params).sum())

    def _decided_by(self, sequences: Sequences) -> dict[str, Any]:
        changes = super()._decided_by(sequences)
        if not needs_measuring(self):
            return changes
        states = changes.get("states", self.states)
        return changes | {
            "sojourn": measured_laws(self, states, state_codes(states, sequences), sequences.ends)
        }


class MarkovChain(ObservedModel):
    """An observed Markov chain of any order.

    It has the methods of `HSMM` that concern the chain, with `loglik`, `forecast` and `residuals`.

    Parameters
    ----------
    states : int or list, optional
        By default, the values found in the data.
    order : int
        The number of earlier states on which the next depends.
    transition : array, optional
        One row per context: the last `order` states read as a number, the oldest first.
    initial : "stationary", "free" or array, optional
        The law of the first `order` states, over the contexts. Left out, a fit chooses.
    fixed, shared, formulas
        As for `HSMM`.

    See Also
    --------
    SemiMarkovChain, HMM, count_transitions

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> dna = bh.datasets.load("lambda_phage")
    >>> bh.fit_mle(bh.MarkovChain(order=2), dna).model.transition.shape
    (16, 4)
    """

    def __init__(
        self,
        states: int | Sequence[Any] | None = None,
        *,
        order: int = 1,
        transition: ArrayLike | None = None,
        initial: ArrayLike | str | None = None,
        fixed: Sequence[str] | Mapping[str, ArrayLike] = (),
        shared: Sequence[str] = (),
        formulas: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(locals())

    @property
    def order(self) -> int:
        """The number of earlier states on which the next depends."""
        return self._arguments["order"]

    def to_semi_markov(self) -> SemiMarkovChain:
        """The same chain of order 1, with geometric stays and an embedded matrix.

        See Also
        --------
        SemiMarkovChain

        Examples
        --------
        >>> import bayeshsmm as bh
        >>> bh.MarkovChain(transition=[[0.9, 0.1], [0.5, 0.5]]).to_semi_markov().sojourn.p.round(3)
        array([0.1, 0.5])
        """
        return SemiMarkovChain(**geometric_arguments(self))
