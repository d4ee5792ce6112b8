"""The laws of stays whose hazards are shifted, as arrays."""

from collections.abc import Callable

import numpy as np
from scipy import special

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.models.structure import Structure

#: Laws are followed until less than this is left of each, in at most so many cells.
LEFT_OVER, _MOST_CELLS = 1e-13, 2**23
_STEADY = 1e-9


def _logits(structure: Structure, values: Params, ages: int) -> Array:
    """[rows, W, ages] the logit of each window's own hazard."""
    stays = structure.stays
    table, grid = stays.table(values, engine.Limits(ages, 1, 1e-300, ages), structure.varying_stays)
    tail = special.logsumexp(table[..., grid.ages :] + grid.tail_weights[0], -1, keepdims=True)
    later = np.logaddexp.accumulate(np.dstack([tail, table[..., grid.ages - 1 : 0 : -1]]), -1)
    logits = np.nan_to_num(
        table[..., : grid.ages] - later[..., ::-1], nan=np.inf, posinf=np.inf, neginf=-np.inf
    )
    return logits[..., np.minimum(np.arange(ages), grid.ages - 1)]


@quietly
def followed(
    logits: Callable[[int], Array], ended: Array, steady_from: float = np.inf
) -> tuple[Array, Array]:
    """[rows, W, ages] the probabilities that a stay lasts at least each length, and that it then
    ends, from a function that gives the `logits` of its hazard up to an age. The windows that
    are `ended` are followed to their end if there is room, or until the hazard has stayed
    constant for long past the age `steady_from`."""
    ages = 256
    while True:
        found = logits(ages)
        going_on = special.log_expit(-found).cumsum(-1)
        done = going_on[..., -1] < np.log(LEFT_OVER)
        if ages >= 2 * steady_from:
            done |= np.ptp(found[..., ages // 2 :], axis=-1) < _STEADY
        if done[:, ended].all() or 4 * found.size > _MOST_CELLS:
            lasting = np.exp(np.dstack([np.zeros((*found.shape[:2], 1)), going_on[..., :-1]]))
            return lasting, special.expit(found)
        ages *= 4


def shifted_laws(
    structure: Structure,
    values: Params,
    shift: Callable[[int], Array],
    steady_from: float = np.inf,
) -> tuple[Array, Array]:
    """`followed`, for the laws at `values` under a `shift` [rows, S, 1 or ages]."""
    stays = structure.stays
    return followed(
        lambda ages: _logits(structure, values, ages) + shift(ages)[:, stays.state],
        ~stays.endless,
        steady_from,
    )


def frozen_laws(structure: Structure, values: Params, shift: Array) -> tuple[Array, Array]:
    """Those while each row's `shift` [rows, S] holds for ever. The last hazard goes on."""
    return shifted_laws(
        structure, values, lambda _: shift[..., None], structure.stays.support(values)
    )


@quietly
def frozen_means(structure: Structure, values: Params, shift: Array) -> Array:
    """[rows, W] the mean stay while each row's `shift` [rows, S] holds for ever."""
    means = []
    for first in range(0, len(shift), 128):
        rows = slice(first, first + 128)
        batch = {name: v[rows] if len(v) > 1 else v for name, v in values.items()}
        lasting, ending = frozen_laws(structure, batch, shift[rows])
        means.append(lasting[..., :-1].sum(-1) + np.nan_to_num(lasting[..., -1] / ending[..., -1]))
    return np.where(structure.stays.endless, np.inf, np.concatenate(means))
