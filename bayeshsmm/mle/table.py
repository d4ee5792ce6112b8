"""The table of a fit's estimates, with their intervals."""

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.mle.estimates import Estimates
from bayeshsmm.mle.information import wald_interval
from bayeshsmm.mle.profile import Quantity

#: Entries with these notes have no standard error, but a profile on one side.
_ONE_SIDED = ("on the boundary", "at infinity")


def entry_of(estimates: Estimates, name: str, k: int) -> Quantity:
    """A quantity's k-th free entry, with no jump where an angle passes π."""
    parameter = estimates.described[name]
    centre = np.asarray(estimates.values[name])[parameter.free][k]

    def quantity(values: Params) -> Array:
        found = values[name][:, parameter.free][:, k]
        return centre + wrapped(found - centre) if parameter.circular else found

    return quantity


def rows_of(estimates: Estimates, name: str, prob: float, method: str | None) -> pd.DataFrame:
    parameter, se = estimates.described[name], estimates.curvature.scalars[name].se
    value, notes, low, high = estimates.entries(name, se)
    se = np.where(notes == "", se, np.nan)
    limits = np.column_stack(wald_interval(value, se, prob, low, high))
    if surface := estimates.profiled(method):
        low, high = np.broadcast_arrays(low, high, value)[:2]
        for k in np.flatnonzero(
            [not note or note.startswith(_ONE_SIDED) for note in notes]
        ).tolist():
            quantity = entry_of(estimates, name, k)
            found = surface.interval(quantity, prob, low[k], high[k])
            limits[k] = np.minimum(found[0], value[k]), np.maximum(found[1], value[k])
        if parameter.circular:
            limits = limits.clip(value[:, None] - np.pi, value[:, None] + np.pi)
    columns = {"mle": value, "se": se, "mle_lower": limits[:, 0], "mle_upper": limits[:, 1]}
    return pd.DataFrame(columns | {"note": notes}, parameter.free_labels).astype({"note": str})
