"""Models, fits and posteriors as netCDF files. docs/saving.md describes the format."""

import hashlib
import json
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

import xarray as xr

from bayeshsmm.data.files import write_whole
from bayeshsmm.mle import MLEFit
from bayeshsmm.mle.penalised_estimates import estimates_of
from bayeshsmm.models import Model
from bayeshsmm.models.packing import pack, sample_from_dataset, sample_to_dataset, unpack
from bayeshsmm.report.results import is_posterior
from bayeshsmm.report.storable import restored, storable

FORMAT = 2

_ENGINE: Final = "h5netcdf"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# HDF5 does not notice a changed digit in a string or an array, and ignores what follows its own
# bytes. So a file ends with this mark and the SHA-256 of all that precedes the mark.
_CHECKSUM_MARK, _DIGEST_SIZE = b"bayeshsmm-sha256", 32
_FIT_FIELDS = ("loglik", "converged", "trace", "starts", "notes")


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a model, an `MLEFit` or a posterior to a netCDF file.

    The file is complete or absent: one that is already there is replaced only at the end. A fit
    is saved with its data. ArviZ opens a saved posterior without this package.

    Parameters
    ----------
    result
        A model, a fit or a posterior.
    path : path

    See Also
    --------
    load, HSMM.to_dict

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> counts = bh.datasets.load("earthquakes")["count"]
    >>> fit = bh.fit_mle(bh.HMM(2, emission=bh.emission.Poisson()), counts, random_seed=1)
    >>> bh.save(fit, "earthquakes.nc")
    """
    kind, tree = _as_tree(result)
    tree.attrs |= {
        "bayeshsmm_format": FORMAT,
        "bayeshsmm_kind": kind,
        "bayeshsmm_version": version("bayeshsmm"),
    }
    # In memory first: h5netcdf crashes the process when a write of its own fails.
    content = tree.to_netcdf(engine=_ENGINE)
    write_whole(path, content, _CHECKSUM_MARK, hashlib.sha256(content).digest())


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote: a model, an `MLEFit` or a posterior.

    No code in the file is run. A family of your own must be defined before a model that uses it
    is loaded. A file that is damaged, foreign or of a newer format raises ValueError.

    Parameters
    ----------
    path : path

    See Also
    --------
    save

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> bh.save(bh.MarkovChain(["dry", "wet"]), "chain.nc")
    >>> bh.load("chain.nc").states
    ('dry', 'wet')
    """
    path = Path(path).expanduser()
    _check_bytes(path)
    try:
        tree = xr.load_datatree(path, engine=_ENGINE, phony_dims="sort")
    except (OSError, RuntimeError, KeyError, ValueError) as error:
        raise ValueError(
            f"{path} is damaged or cut short ({error}). Restore it from a copy."
        ) from error
    _check_format(path, tree.attrs.pop("bayeshsmm_format", None), tree.attrs)
    try:
        tree.attrs.pop("bayeshsmm_version")
        return _READERS[tree.attrs.pop("bayeshsmm_kind")](tree)
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is damaged: part of it is missing or altered ({error!r}). Restore it from a "
            "copy."
        ) from error
    except ValueError as error:
        raise ValueError(f"{path} cannot be loaded. {error}") from error


def _check_bytes(path: Path) -> None:
    content = memoryview(path.read_bytes())
    if content[: len(_HDF5_SIGNATURE)] != _HDF5_SIGNATURE:
        raise ValueError(
            f"{path} is not a netCDF-4 file: it is damaged, or was not written by bh.save."
        )
    body = len(content) - len(_CHECKSUM_MARK) - _DIGEST_SIZE
    # A file that another program has rewritten has no mark.
    marked = content[body:-_DIGEST_SIZE] == _CHECKSUM_MARK
    if marked and hashlib.sha256(content[:body]).digest() != content[-_DIGEST_SIZE:]:
        raise ValueError(f"{path} is damaged: it fails its checksum. Restore it from a copy.")


def _check_format(path: Path, found: Any, attrs: dict[Any, Any]) -> None:
    if found is None:
        raise ValueError(
            f"{path} has no bayeshsmm format version, so bh.save did not write it. Open it with "
            "arviz.from_netcdf or xarray."
        )
    if str(found) not in map(str, range(1, FORMAT + 1)):
        raise ValueError(
            f"{path} has format version {found} (from bayeshsmm {attrs.get('bayeshsmm_version')}), "
            f"which is newer than the version {FORMAT} that this one reads. Upgrade bayeshsmm."
        )


def _as_tree(result: Any) -> tuple[str, xr.DataTree]:
    if is_posterior(result):
        return "posterior", storable(result)
    if isinstance(result, Model):
        return "model", xr.DataTree(xr.Dataset(attrs={"model": json.dumps(result.to_dict())}))
    if not (isinstance(result, MLEFit) and isinstance(result.model, Model)):
        raise TypeError(
            "save takes a model of this package, its MLEFit or a posterior, and then a path; not "
            f"a {type(result).__name__}. A pm.Model and its fit are code, which is never saved."
        )
    tree = _as_tree(result.model)[1]
    tree.attrs["rivals"] = json.dumps([rival.to_dict() for rival in result.rivals])
    fields = {name: getattr(result, name) for name in _FIT_FIELDS}
    tree["fit"] = pack(fields | {"collapsed": result.at_maximum.collapsed})
    tree["sample"] = sample_to_dataset(result.sample)
    return "fit", tree


def _read_model(tree: xr.DataTree) -> Model:
    return Model.from_dict(json.loads(tree.attrs["model"]))


def _read_fit(tree: xr.DataTree) -> MLEFit:
    model, fields = _read_model(tree), unpack(tree["fit"].dataset)
    sample = sample_from_dataset(tree["sample"].dataset)
    return MLEFit(
        model=model,
        _starts=fields.pop("starts"),
        at_maximum=estimates_of(model, sample, fields.pop("collapsed")),
        rivals=tuple(map(Model.from_dict, json.loads(tree.attrs["rivals"]))),
        **fields,
    )


_READERS: dict[str, Callable[[xr.DataTree], Any]] = {
    "model": _read_model,
    "fit": _read_fit,
    "posterior": restored,
}
