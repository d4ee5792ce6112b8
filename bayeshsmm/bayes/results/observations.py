"""Data as the plain numbers that PyMC and ArviZ work with."""

import dataclasses
import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.basics import Array, Params
from bayeshsmm.bayes.results.posterior import (
    MODEL,
    PRIOR_CLASSES,
    SAMPLE,
    as_datasets,
    saveable,
    stored,
)
from bayeshsmm.data import Sequences
from bayeshsmm.data.foreign import LEVELS
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample, alphabets
from bayeshsmm.models.model import structure_of
from bayeshsmm.models.packing import sample_to_dataset
from bayeshsmm.models.structure import Structure

#: The name of the observed variable.
OBSERVED = "y"
#: The names that groups along "time" give to variables and dimensions of their own.
_TAKEN = {OBSERVED, "time", "chain", "draw", "state", "channel", "probability", "path", "path_draw"}


def as_numbers(structure: Structure, sample: DataSample) -> DataSample:
    """The same data, with each label that is no number as its position in the model's."""
    sequences = sample.sequences
    labels = tuple(
        None if symbols is None or all(isinstance(s, int | float) for s in symbols) else symbols
        for symbols in alphabets(structure, sequences)
    )
    columns = [
        sequences.numbers(c) if symbols is None else sequences.codes(c, symbols, remedy="")
        for c, symbols in enumerate(labels)
    ]
    numeric = dataclasses.replace(sequences, values=np.column_stack(columns), labels=labels)
    return dataclasses.replace(sample, sequences=numeric)


def column_labels(structure: Structure) -> dict[str, Any]:
    """The dimension and labels of the data's columns; empty if an observation is one value."""
    family = structure.emissions.family if structure.emissions else None
    if family is None or not family.vector:
        return {}
    if None not in family.by_column():
        return {"column": family.columns}
    return {"channel": structure.coords.get("channel")}


def squeezed(structure: Structure, values: Array) -> Array:
    """[..., T, C] without the last axis if an observation is one value."""
    return values if column_labels(structure) else values[..., 0]


def time_labels(sequences: Sequences) -> xr.Coordinates:
    """Coordinates along "time": the user's index, or positions and the index's levels."""
    index = sequences.index
    if not isinstance(index, pd.MultiIndex):
        return xr.Coordinates({"time": time_axis(index)})
    levels: dict[str, Any] = {}
    for k, (name, level, codes) in enumerate(
        zip(index.names, index.levels, index.codes, strict=True)
    ):
        taken = name is None or stored(str(name)) in {*_TAKEN, *levels}
        levels[f"level_{k}" if taken else stored(str(name))] = (
            "time",
            time_axis(level)[codes].to_numpy(),
        )
    return xr.Coordinates(
        {"time": ("time", np.arange(len(index)), {LEVELS: json.dumps(list(levels))})} | levels
    )


def time_axis(index: pd.Index) -> pd.Index:
    """netCDF has neither periods nor time zones: a period is its start, and an instant is UTC."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        index = index.tz_convert(None)
    return saveable(index)


def observations(
    structure: Structure, sequences: Sequences, values: Array, leading: dict[str, Array]
) -> xr.Dataset:
    """[*leading, T, C] as a Dataset: one variable, or under `Independent` one for each column."""
    columns, dims = column_labels(structure), (*leading, "time")
    coords = leading | dict(time_labels(sequences).variables)
    if "column" in columns:
        taken = {"chain", "draw", *coords}
        names = [
            f"{name}_observed" if name in taken else name for name in map(stored, columns["column"])
        ]
        variables = {name: (dims, values[..., c]) for c, name in enumerate(names)}
        return xr.Dataset(variables, coords)
    coords |= {dim: saveable(labels) for dim, labels in columns.items() if labels}
    return xr.Dataset({OBSERVED: ((*dims, *columns), squeezed(structure, values))}, coords)


def data_groups(structure: Structure, sample: DataSample) -> dict[str, xr.Dataset]:
    """The groups of a tree that hold the data."""
    numbers = as_numbers(structure, sample).sequences.values
    groups = {
        "observed_data": observations(structure, sample.sequences, numbers, {}),
        SAMPLE: sample_to_dataset(sample).copy(deep=True),
    }
    xr.DataTree.from_dict(groups)
    return groups


def draw_groups(
    model: Model,
    draws: Params,
    chains: int,
    classes: list[int],
    name: str = "posterior",
    **attrs: str,
) -> dict[str, xr.Dataset]:
    """Those that hold the draws, with the model, and its constants."""
    varying, constants = as_datasets(structure_of(model), draws, chains)
    varying.attrs = {MODEL: json.dumps(model.to_dict()), PRIOR_CLASSES: json.dumps(classes)} | attrs
    return {name: varying} | ({"constant_data": constants} if constants else {})
