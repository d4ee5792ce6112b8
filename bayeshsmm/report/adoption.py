"""Any result as one that carries a model of this package, so that every call can take it."""

from dataclasses import replace
from typing import Any

import xarray as xr

from bayeshsmm.bayes.results import posterior
from bayeshsmm.mle import MLEFit
from bayeshsmm.models import Model
from bayeshsmm.report.results import check_result, is_posterior


def as_result(result: Any, model: Any = None) -> Any:
    """`model` is the PyMC model that was sampled; by default that of the ``with`` block."""
    if isinstance(result, xr.DataTree) and not is_posterior(result) and "prior" in result.children:
        groups = {name: result[name].to_dataset() for name in result.children}
        result = xr.DataTree.from_dict(groups | {"posterior": groups["prior"]})
        result.attrs[posterior.ONLY_PRIOR] = 1
    check_result(result)
    if isinstance(result, MLEFit) and not isinstance(result.model, Model):
        from bayeshsmm.bayes.results.translation import translated_estimates

        found = translated_estimates(result.model, result.at_maximum)
        return replace(result, model=found.model, at_maximum=found)
    if is_posterior(result) and not posterior.has_model(result):
        from bayeshsmm.bayes.results.translation import translated

        return translated(result, model)
    return result


def as_results(results: Any, model: Any) -> list[Any]:
    """A fit tells the model of a posterior beside it."""
    fits = [each for each in results if isinstance(each, MLEFit)]
    if model is None and fits:
        if isinstance(fits[0].model, Model):  # `paired` reads the draws by the fit's structure
            return [x if is_posterior(x) else as_result(x) for x in results]
        model = fits[0].model
    return [as_result(each, model) for each in results]
