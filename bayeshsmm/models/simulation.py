"""Drawing paths and observations from a structure and its values."""

import dataclasses

import numpy as np
import pandas as pd

from bayeshsmm import engine
from bayeshsmm.basics import Array, Params, quietly
from bayeshsmm.models.binding import (
    DataSample,
    alphabets,
    chain_layout,
    context_steps,
    covariate_rows,
)
from bayeshsmm.models.recording import Recording, resized
from bayeshsmm.models.structure import Structure
from bayeshsmm.models.tables import EXACT, chain_tables


def _path(
    structure: Structure,
    params: Params,
    ends: Array,
    table: pd.DataFrame | None,
    rng: np.random.Generator,
) -> Array:
    lengths, order, size = np.diff(ends, prepend=0), structure.order, len(structure.states)
    group, matrices = covariate_rows(structure.designs_of(emissions=False), table)
    values = structure.chain_values(params, matrices)
    limits = engine.Limits(lengths.max(), ends[-1], EXACT)
    chain, grid = chain_tables(structure, values, limits)
    counts, steps = context_steps(ends, order)
    layout = chain_layout(structure, np.cumsum(counts), [], None if group is None else group[steps])
    if structure.start == engine.CENSORED:
        layout = layout._replace(start=engine.FRESH)
    contexts = engine.simulate(chain, grid.tail_weights, layout, rng)
    if order == 1:
        return contexts
    path = np.empty(ends[-1], np.int64)
    path[steps] = contexts % size
    for lag in range(order):  # a sequence's first context holds its first `order` points
        digit = contexts[layout.ends - counts] // size ** (order - 1 - lag) % size
        path[(ends - lengths + lag)[lag < lengths]] = digit[lag < lengths]
    return path


@quietly
def draw(
    structure: Structure,
    params: Params,
    ends: Array,
    table: pd.DataFrame | None,
    rng: np.random.Generator,
) -> tuple[Array, list[Array]]:
    path = _path(structure, params, ends, table, rng)
    if structure.emissions is None:
        return path, []
    rows, matrices = covariate_rows(structure.designs_of(emissions=True), table)
    values = structure.emission_values(params, matrices)
    return path, structure.emissions.draw(rng, values, path, path if rows is None else rows, ends)


def resample(
    structure: Structure,
    params: Params,
    sample: DataSample,
    rng: np.random.Generator,
    recording: Recording | None = None,
) -> tuple[DataSample, Array]:
    """Data with the lengths, gaps and covariates of `sample`, and their path.

    Under a `recording` they stop by its rule.
    """
    if recording is not None:
        sample = resized(sample, recording.follow_up(sample.sequences.lengths, rng))[0]
    sequences = sample.sequences
    path, draws = draw(structure, params, sequences.ends, sample.covariates, rng)
    values = np.where(np.isnan(sequences.values), np.nan, np.column_stack(draws or [path]))
    sample = dataclasses.replace(
        sample,
        sequences=dataclasses.replace(
            sequences, values=values, labels=alphabets(structure, sequences)
        ),
        known=None if sample.known is None else np.where(sample.known < 0, -1, path),
    )
    if recording is None:
        return sample, path
    sample, rows = resized(sample, recording.lengths(path, sequences.ends))
    return sample, path[rows]
