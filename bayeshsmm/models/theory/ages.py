"""The Markov chain (Z, U) of the state and the age of its stay, which is 0 at the first step.

Ages run from 0 to `max_duration` - 1, and the last stands for all later ones too.

It is left at the constant rate that keeps the mean stay. By default `max_duration` covers
the support of the laws, or all but 1e-14 of the time for unbounded ones.
"""

from typing import NamedTuple

import numpy as np

from bayeshsmm.basics import Array, quietly, whole_number, xr
from bayeshsmm.models.model import Model, structure_of
from bayeshsmm.models.theory.arrays import named
from bayeshsmm.models.theory.laws import mean_stays, renewal_of, step_table, survival_of
from bayeshsmm.models.theory.long_run import limit_distribution, stationary_visits
from bayeshsmm.models.theory.time_course import time_left

MOST_PAIRS = 8192
_NEGLIGIBLE = 1e-14


class AgeTables(NamedTuple):
    time: Array  #: [S, n] the mean number of steps of one stay that have each age
    ending: Array  #: [S, S, n] the probability of a jump
    going_on: Array  #: [S, n]


@quietly
def age_tables(model: Model, max_duration: int | None) -> AgeTables:
    size = len(structure_of(model).states)
    most = MOST_PAIRS // size
    count = most if max_duration is None else whole_number("max_duration", max_duration, 1)
    if count > most:
        raise ValueError(
            f"{size} states at {count:,} ages would need a matrix of "
            f"{(size * count) ** 2 * 8 / 2**30:.3g} GiB; the limit is {MOST_PAIRS:,} pairs of "
            "state and age. Lower max_duration."
        )
    laws = renewal_of(model, count)
    survival, endless = survival_of(laws), ~laws.embedded.any(1)
    markov = structure_of(model).markov
    left = survival * mean_stays(model)[:, None] if markov else time_left(model, count)
    left[endless] = 1.0
    if max_duration is None:
        count = int((left > _NEGLIGIBLE * left[:, :1])[~endless].sum(1).max(initial=1))
        if count > most:
            raise ValueError(
                f"Stays can outlast {most:,} steps, and the limit is {MOST_PAIRS:,} pairs of "
                "state and age. Give max_duration= to merge the later ages."
            )
    time = np.column_stack([survival[:, : count - 1], left[:, count - 1]])
    lasting = np.column_stack([survival[:, 1:count], left[:, count]])
    ends = np.dstack([laws.pmf[..., : count - 1], laws.survival[..., count - 1]])
    # An age that no stay reaches is given a jump, so that every row is a law.
    hazard = np.where(time[:, None] > 0, ends / time[:, None], 1.0)
    return AgeTables(time, laws.embedded[..., None] * hazard, np.nan_to_num(lasting / time))


def age_transition(model: Model, max_duration: int | None = None) -> "xr.DataArray":
    """The matrix of the chain (Z, U), by state, age, next_state and next_age.

    Parameters
    ----------
    max_duration : int, optional
        The number of ages; the last stands for all later ones. By default enough for all but 1e-14
        of the time.

    See Also
    --------
    age_stationary, HSMM.to_hmm

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.age_transition(3).sel(state="up", next_state="down", next_age=0).round(3).to_numpy()
    array([0.018, 0.075, 0.301])
    """
    _, ending, going_on = age_tables(model, max_duration)
    (size, count), states = going_on.shape, structure_of(model).states
    matrix = np.zeros((size, count, size, count))
    matrix[..., 0] = ending.transpose(0, 2, 1)
    i, age = np.indices((size, count))
    matrix[i, age, i, np.minimum(age + 1, count - 1)] = going_on
    ages = range(count)
    return named(matrix, "age_transition", state=states, age=ages, next_state=states, next_age=ages)


def age_stationary(model: Model, max_duration: int | None = None) -> "xr.DataArray":
    """P(K_i > u) / μ_ii, the stationary law of the chain (Z, U), by state and age.

    Parameters
    ----------
    max_duration : int, optional
        The number of ages; the last stands for all later ones. By default enough for all but 1e-14
        of the time.

    See Also
    --------
    age_transition, limit_distribution

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> model = bh.SemiMarkovChain(["up", "down"], sojourn=bh.sojourn.Poisson([4, 1]))
    >>> model.age_stationary(3).sel(state="down").round(3).to_numpy()
    array([0.143, 0.09 , 0.053])
    """
    stationary_visits(model, step_table(model), "The stationary law of the ages")
    time = age_tables(model, max_duration).time
    law = time * (limit_distribution(model).to_numpy() / time.sum(1))[:, None]
    return named(law, "age_stationary", state=structure_of(model).states, age=range(law.shape[1]))
