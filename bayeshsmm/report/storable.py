"""Posteriors in a form that netCDF takes, whatever their labels and attributes, and back.

Where netCDF lacks a type (mixed labels, periods, time zones, a MultiIndex), other programs see a
plain stand-in, and the exact value is packed into a group of its own.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshsmm.models.packing import pack, unpack

EXACT_LABELS = "bayeshsmm_labels"


def storable(tree: xr.DataTree) -> xr.DataTree:
    """A tree that `to_netcdf` can write. The one given is not changed."""
    groups, exact = {}, {}
    for path, node in tree.subtree_with_keys:
        groups[path], exact[path] = _storable_group(node.to_dataset(inherit=False))
    return xr.DataTree.from_dict(groups | {EXACT_LABELS: pack({"labels": exact})})


def restored(tree: xr.DataTree) -> xr.DataTree:
    """The inverse of `storable`. Groups and variables may have been added or dropped since."""
    exact = unpack(tree[EXACT_LABELS].dataset)["labels"]
    groups = {
        path: _restored_group(node.to_dataset(inherit=False), **exact.get(path, {}))
        for path, node in tree.drop_nodes(EXACT_LABELS).subtree_with_keys
    }
    return xr.DataTree.from_dict(groups)


def _storable_group(group: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    levels = {
        dim: list(index.names)
        for dim, index in group.indexes.items()
        if dim in group.dims and isinstance(index, pd.MultiIndex)
    }
    group, labels = group.reset_index(list(levels)).drop_encoding(), {}
    for name, variable in list(group.variables.items()):
        if variable.dtype.kind in "biuf":
            continue
        flat = variable.to_index() if variable.ndim == 1 else pd.Index(variable.values.ravel())
        labels[name] = flat
        group[name] = variable.dims, _stand_in(flat).reshape(variable.shape), variable.attrs
    attrs = {k: v for k, v in group.attrs.items() if type(v) not in (str, float)}
    group.attrs = {k: v for k, v in group.attrs.items() if k not in attrs or _is_count(v)}
    return group, {"levels": levels, "labels": labels, "attrs": attrs}


def _is_count(value: Any) -> bool:
    return pd.api.types.is_integer(value) and abs(value) < 2**63


def _stand_in(labels: pd.Index) -> np.ndarray:
    if isinstance(labels, pd.DatetimeIndex):
        return (labels.tz_convert(None) if labels.tz else labels).to_numpy()
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    # HDF5 ends a string at its first zero byte, and takes nothing but valid Unicode.
    text = [str(x).replace("\0", "\\0").encode(errors="replace").decode() for x in distinct]
    return np.array(text, dtype=object)[codes]


def _restored_group(group: xr.Dataset, **exact: Any) -> xr.Dataset:
    for name, flat in exact.get("labels", {}).items():
        variable = group.variables.get(name)
        if variable is not None and np.array_equal(variable.values.ravel(), _stand_in(flat)):
            values = flat if variable.ndim == 1 else flat.to_numpy().reshape(variable.shape)
            group[name] = variable.dims, values, variable.attrs
    for dim, names in exact.get("levels", {}).items():
        if dim in group.dims:
            index = pd.MultiIndex.from_arrays([group[n].to_index() for n in names], names=names)
            coords = xr.Coordinates.from_pandas_multiindex(index, dim)
            group = group.drop_vars(names).assign_coords(coords)
    return group.assign_attrs(exact.get("attrs", {}))
