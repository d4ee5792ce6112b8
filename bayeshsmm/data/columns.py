"""One column of any dtype as floats, which are numbers or positions in a tuple of labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayeshsmm.data.symbols import LARGEST_EXACT_INTEGER, in_order, plain

_NUMERIC_CONTENTS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIME_CONTENTS = {"datetime", "datetime64", "date", "timedelta", "timedelta64", "period"}


class Column(NamedTuple):
    """Values with NaN where missing, and what they stand for."""

    values: NDArray[np.float64]
    labels: tuple[Any, ...] | None = None
    boolean: bool = False
    # "categories" for labels in the user's order, and "characters" for those of a plain string.
    declared: str | None = None


def encode(raw: Any) -> Column:
    """Convert a string or a one-dimensional NumPy or pandas array."""
    if isinstance(raw, str):
        return _encode_characters(raw)
    if isinstance(raw, np.ma.MaskedArray):
        return _encode_masked(raw)
    if isinstance(raw, pd.Categorical):
        labels = tuple(map(plain, raw.categories.tolist()))
        return Column(_looked_up(range(len(labels)), raw.codes), labels, declared="categories")
    kind = raw.dtype.kind
    if kind in "mMc":
        raise _not_observations(f"of type {raw.dtype}")
    if kind in "fb" or (kind in "iu" and _fits_floats(raw)):
        if isinstance(raw, np.ndarray):
            return Column(raw.astype(np.float64, copy=False), boolean=kind == "b")
        return Column(raw.to_numpy(dtype=np.float64, na_value=np.nan), boolean=kind == "b")
    if kind == "S":
        raw = raw.astype(str)
    if kind in "SU" and isinstance(raw, np.ndarray) and raw.dtype == "U1":
        return _encode_code_points(raw.view(np.uint32))
    return _encode_objects(raw)


def join(columns: Sequence[Column]) -> Column:
    """Concatenate the same column of several sequences, giving them one set of labels."""
    first = columns[0]
    if len(columns) == 1:
        return first
    if all(column.labels == first.labels for column in columns):
        values = np.concatenate([column.values for column in columns])
        boolean = any(column.boolean for column in columns) and all(
            column.boolean or np.isnan(column.values).all() for column in columns
        )
        return Column(values, first.labels, boolean, first.declared)
    coded = [_codes_and_labels(column) for column in columns]
    declared = dict.fromkeys(
        x for c in columns if c.declared == "categories" for x in c.labels or ()
    )
    others = {label for _, labels in coded for label in labels if label not in declared}
    merged = (*declared, *in_order(others))
    position = {label: number for number, label in enumerate(merged)}
    parts = [_looked_up([position[label] for label in labels], codes) for codes, labels in coded]
    kinds = {column.declared for column in columns}
    kind = "categories" if declared else "characters" if kinds == {"characters"} else None
    return Column(np.concatenate(parts), merged, declared=kind)


def _looked_up(table: Any, codes: NDArray[np.integer]) -> NDArray[np.float64]:
    """Return ``table[codes]``, with NaN for the code -1."""
    return np.append(np.asarray(table, dtype=np.float64), np.nan)[codes]


def _codes_and_labels(column: Column) -> tuple[NDArray[np.intp], Sequence[Any]]:
    if column.labels is not None:
        return np.nan_to_num(column.values, nan=-1).astype(np.intp), column.labels
    codes, distinct = pd.factorize(column.values)
    return codes, list(map(bool if column.boolean else plain, distinct))


def _fits_floats(integers: Any) -> bool:
    """Say whether no two integers, such as hashes used as labels, could become one float."""
    if not isinstance(integers, np.ndarray):
        integers = integers.dropna()
    return not len(integers) or (
        int(integers.min()) >= -LARGEST_EXACT_INTEGER
        and int(integers.max()) <= LARGEST_EXACT_INTEGER
    )


def _encode_masked(raw: np.ma.MaskedArray) -> Column:
    observed = ~np.ma.getmaskarray(raw)
    column = encode(np.asarray(raw.data)[observed])
    values = np.full(len(raw), np.nan)
    values[observed] = column.values
    return column._replace(values=values)


def _encode_characters(text: str) -> Column:
    points = np.frombuffer(text.encode("utf-32-le"), dtype="<u4")
    return _encode_code_points(points)._replace(declared="characters")


def _encode_code_points(points: NDArray[np.uint32]) -> Column:
    present = np.zeros(int(points.max(initial=0)) + 1, dtype=bool)
    present[points] = True
    # NumPy stores an empty string as the code point 0.
    labels = tuple(chr(point) if point else "" for point in np.flatnonzero(present))
    return Column((np.cumsum(present) - 1.0)[points], labels)


def _encode_objects(raw: Any) -> Column:
    try:
        codes, distinct = pd.factorize(raw)
    except TypeError:
        raise TypeError(
            "The data hold lists or arrays where single values are expected. Pass many sequences "
            "as a list or a dict: list(array), or series.to_dict()."
        ) from None
    distinct = np.asarray(distinct, dtype=object)
    contents = pd.api.types.infer_dtype(distinct)
    if contents in _TIME_CONTENTS or contents == "complex":
        raise _not_observations(f"{contents} values")
    whole = contents == "integer"
    if contents in _NUMERIC_CONTENTS and (not whole or _fits_floats(distinct)):
        return Column(_looked_up(distinct, codes), boolean=contents == "boolean")
    found = [x.decode("latin-1") if isinstance(x, bytes) else plain(x) for x in distinct]
    labels = in_order(dict.fromkeys(found))
    position = {label: number for number, label in enumerate(labels)}
    return Column(_looked_up([position[label] for label in found], codes), labels)


def _not_observations(description: str) -> TypeError:
    return TypeError(
        f"Observations must be real numbers or labels, but these are {description}. Move dates "
        "to the index with set_index, and convert anything else to numbers."
    )
