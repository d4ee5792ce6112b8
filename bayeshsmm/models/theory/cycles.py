"""The long run of a chain whose covariates go round a cycle.

Stays begin at a phase in a window. The rates at which they do solve a linear system, and the time
spent follows from those and from each stay's law.
"""

from typing import Any

import numpy as np
from scipy import special

from bayeshsmm.basics import Array, Params, quietly, xr
from bayeshsmm.data.symbols import label_index
from bayeshsmm.models import matrices
from bayeshsmm.models.covariates import rows_of, table_of, values_at
from bayeshsmm.models.model import Model, structure_of
from bayeshsmm.models.predictor import HAZARD
from bayeshsmm.models.shifted_stays import LEFT_OVER, followed, shifted_laws
from bayeshsmm.models.structure import Structure

_MOST_PHASES_TIMES_WINDOWS = 2**15


def _ahead(by_phase: Array, phases: int, ages: int) -> Array:
    """[phases, S, ages] a value [1 or phases, S] at the step after each of a stay's."""
    steps = (np.arange(phases)[:, None] + np.arange(1, ages + 1)) % len(by_phase)
    return by_phase[steps].swapaxes(1, 2)


def _folded(by_age: Array) -> Array:
    """[phases, W, up to phases] sums over the ages that are a whole number of cycles apart."""
    phases, windows, ages = by_age.shape
    if ages <= phases:
        return by_age
    return (
        np.pad(by_age, [(0, 0), (0, 0), (0, -ages % phases)])
        .reshape(phases, windows, -1, phases)
        .sum(2)
    )


def _by_phase_reached(by_age: Array, later: int) -> Any:
    """A sparse matrix from each phase and window to the phase `later` steps after each age."""
    from scipy.sparse import csr_array

    folded = _folded(by_age)
    (phases, windows, _), (phase, w, age) = folded.shape, np.nonzero(folded > 1e-18)
    reached = (phase + age + later) % phases
    size = phases * windows
    return csr_array(
        (folded[phase, w, age], (phase * windows + w, reached * windows + w)), (size, size)
    )


def _jumps(structure: Structure, transition: Array, phases: int) -> Any:
    """A sparse matrix from the window that is left to that entered, at each phase."""
    from scipy.sparse import block_diag, coo_array

    state, target = structure.stays.state, structure.stays.target
    if structure.stays.by_pair:
        blocks = (target[:, None] == state) * transition[:, state, target][:, None]
    else:
        blocks = np.array([matrices.dense(table) for table in transition])
    return block_diag(list(map(coo_array, blocks)) * (phases // len(blocks)), "csr")


def _long_run(
    structure: Structure, transition: Array, lasting: Array, ending: Array
) -> tuple[Array, Array]:
    """[phases, W] the probabilities that a stay begins at a phase, and that one covers it."""
    from scipy.sparse import eye_array, vstack
    from scipy.sparse.linalg import splu

    (phases, windows, _), covering = lasting.shape, _by_phase_reached(lasting, 0)
    following = _by_phase_reached(lasting * ending, 1) @ _jumps(structure, transition, phases)
    # One equation follows from the rest, and gives way to this: some stay covers the first phase.
    balance = (following.T - eye_array(phases * windows)).tocsr()[1:]
    system = vstack([covering[:, :windows].sum(1)[None], balance], "csc")
    try:
        begins = splu(system).solve(np.eye(1, phases * windows)[0])
    except RuntimeError:
        begins = np.full(phases * windows, np.nan)
    covered = (begins @ covering).reshape(phases, windows)
    if not (begins.min() > -1e-9 and np.allclose(covered.sum(1), 1)):
        raise ValueError(
            "This chain keeps in step with the cycle for ever, so its long run depends on how it "
            "starts. Use state_distribution(covariates=...) with a start."
        )
    return begins.reshape(phases, windows).clip(0), covered.clip(0)


def _stays_of_a_markov_chain(values: Params, covered: Array) -> tuple[Array, Array, Array]:
    transition, size = values["transition"], covered.shape[1]
    moves = transition * (1 - np.eye(size))
    begins = np.einsum(
        "pi,pij->pj", np.roll(covered, 1, 0), np.broadcast_to(moves, (len(covered), size, size))
    )
    logits = special.logit(moves.sum(-1))
    return begins, *followed(lambda ages: _ahead(logits, len(covered), ages), np.ones(size, bool))


@quietly
def periodic(model: Model, covariates: Any = None, /, **named: Any) -> "xr.Dataset":
    """The long run while the covariates repeat one cycle, such as the hours of a day.

    Parameters
    ----------
    covariates : DataFrame or dict, optional
        A row for each step of the cycle, in order.
    **named
        Columns, which add to or replace those of the table.

    Returns
    -------
    Dataset
        `state_probability` by row and state; and over all the stays in each state, whenever they
        begin, `sojourn_pmf` by `duration` and `mean_sojourn`.

    See Also
    --------
    along, state_distribution, plot_effect

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> weather = bh.datasets.load("seattle_weather")
    >>> chain = bh.MarkovChain(["dry", "wet"], formulas={"transition": "~ wind"})
    >>> rain = weather["precipitation"].gt(0).map({False: "dry", True: "wet"})
    >>> model = bh.fit_mle(chain, rain, covariates=weather).model
    >>> model.periodic(wind=[2, 2, 6])["state_probability"].sel(state="wet").round(2).to_numpy()
    array([0.37, 0.32, 0.54])
    """
    table, structure = table_of(model, covariates, named), structure_of(model)
    phases, size, stays = len(table), len(structure.states), structure.stays
    if not structure.irreducible:
        raise ValueError(
            "With these zeros in transition some state cannot be reached from another, so the long "
            "run depends on the start. Use state_distribution(covariates=...)."
        )
    if not 0 < phases * len(stays.state) <= _MOST_PHASES_TIMES_WINDOWS:
        raise ValueError(
            f"A cycle of {phases:,} rows in {len(stays.state):,} states or pairs of states is out "
            f"of range: their product must be from 1 to {_MOST_PHASES_TIMES_WINDOWS:,}. Give a row "
            "for each step of one cycle."
        )
    values = values_at(model, table, chain_only=True)
    lasting = ending = np.ones((phases, len(stays.state), 1))
    if not structure.markov:
        shift = values.get(HAZARD, np.zeros((1, size)))
        lasting, ending = shifted_laws(structure, values, lambda ages: _ahead(shift, phases, ages))
        if lasting[..., -1].max() > 1e5 * LEFT_OVER:
            raise ValueError(
                f"Stays may last over {lasting.shape[2]:,} steps, which is too long to follow from "
                f"each of {phases:,} rows. Use state_distribution(covariates=...) on a few cycles."
            )
    begins, covered = _long_run(structure, values["transition"], lasting, ending)
    members = (stays.state % size)[:, None] == np.arange(size)
    rows = rows_of(table, ["state", "duration", "state_probability", "sojourn_pmf", "mean_sojourn"])
    found: dict[str, Any] = {"state_probability": ((rows.name, "state"), covered @ members)}
    coords: dict[Any, Any] = {rows.name: rows, "state": label_index(structure.states)}
    if structure.order == 1 and size > 1:
        if structure.markov:
            begins, lasting, ending = _stays_of_a_markov_chain(values, covered)
        count = begins.sum(0) @ members
        pmf = members.T @ np.einsum("pw,pwk->wk", begins, lasting * ending) / count[:, None]
        pmf = pmf[:, : (lasting > LEFT_OVER).sum(-1).max()]
        found["sojourn_pmf"] = (("state", "duration"), pmf)
        coords["duration"] = np.arange(1, pmf.shape[1] + 1)
        found["mean_sojourn"] = "state", covered.sum(0) @ members / count
    return xr.Dataset(found, coords)
