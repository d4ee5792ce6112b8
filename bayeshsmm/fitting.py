"""`fit_mle` as users call it: on one of our models, or on a PyMC model of their own."""

import functools
import sys
from typing import Any

from bayeshsmm import mle


@functools.wraps(mle.fit_mle, assigned=("__doc__",))
def fit_mle(model: Any, *data: Any, **options: Any) -> Any:
    pymc = sys.modules.get("pymc")  # whoever has such a model has imported it
    if pymc is None or not isinstance(model, pymc.Model):
        return mle.fit_mle(model, *data, **options)
    if data or "data" in options:
        raise TypeError("A PyMC model holds its data. Call fit_mle(model) without them.")
    from bayeshsmm.bayes import pymc_mle

    return pymc_mle.fit_mle(model, **options)
