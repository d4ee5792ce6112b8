"""Maximum likelihood for a user's own PyMC model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import extract_obs_data
from pytensor.graph.traversal import ancestors

from bayeshsmm.basics import Array, Labels, Params, Seed, quietly, whole_number
from bayeshsmm.bayes.graph.density import Density, flattened
from bayeshsmm.bayes.graph.tensors import check_precision
from bayeshsmm.families.constraints import Real
from bayeshsmm.mle import MLEFit, verdict
from bayeshsmm.mle.calculus import around, maximum_near, scales_at
from bayeshsmm.mle.estimates import Entries, Estimates
from bayeshsmm.mle.information import Curvature, Errors, check_count
from bayeshsmm.mle.profile import Surface, is_quadratic
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.run import Run, columns_of
from bayeshsmm.models.parameter import Parameter

#: Deterministic variables with more entries than this, such as one by time step, are not reported.
_MOST_ENTRIES = 1000


def fit_mle(
    model: pm.Model,
    *,
    n_starts: int = 8,
    initvals: dict[str, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    compile_kwargs: dict[str, Any] | None = None,
) -> MLEFit:
    """Maximise the likelihood of a PyMC model's observed variables, leaving out the priors.

    The priors still set each variable's range and where the search starts, and so the labels of
    the states. Potentials count as part of the likelihood. This does not apply to random effects,
    whose likelihood is an integral over them; a model that has any is refused.

    Parameters
    ----------
    model : pm.Model
    n_starts : int
        The first start is the model's initial point, and the others are scattered around it.
    initvals : dict, optional
        As for `pm.sample`.
    random_seed : int or Generator, optional
    progressbar : bool
        Whether to show one when the fit takes more than two seconds.
    compile_kwargs : dict, optional
        Its ``mode`` replaces compilation with Numba.
    """
    check_precision()
    _check(model)
    rng, mode = np.random.default_rng(random_seed), (compile_kwargs or {}).get("mode")
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        start = make_initial_point_fn(model=model, overrides=initvals)(rng.integers(2**31))
    arrays = [start[value.name] for value in model.value_vars]
    shapes, first = [array.shape for array in arrays], flattened(arrays)
    check_count(len(first))
    likelihood = Density(model, model.logp([*model.observed_RVs, *model.potentials]), shapes, mode)
    # The priors are evaluated a few times only, to learn how far to scatter the starts.
    prior = Density(model, model.logp(model.free_RVs), shapes, "FAST_COMPILE")
    reach, runs = scales_at(prior, first), []
    with Progress("Fitting", whole_number("n_starts", n_starts, 1), progressbar) as progress:
        for number in progress.counted(range(n_starts)):
            point, trace = first + reach * rng.uniform(-1, 1, len(first)) * (number > 0), [0.0]
            for slope in (1e-2, 1e-6):
                scales = np.minimum(scales_at(likelihood, point), reach)
                found = maximum_near(likelihood, point, scales, slope)
                point, trace = found.point, trace[:-1] + found.trace
            runs.append(Run({"point": point}, trace, bool(found.last_slope < 1e-3)))
    highest = max(run.loglik for run in runs)
    if not np.isfinite(highest):
        raise ValueError("The data are impossible at every start. Give better initvals=.")
    # Copies of the maximum under other labels tie, and the priors choose among them.
    tied = [run for run in runs if run.loglik > highest - 1e-4]
    best = max(tied, key=lambda run: prior(run.params["point"])[0])
    notes = (
        ()
        if best.converged
        else ("The fit did not converge. Give initvals=, or simplify the model.",)
    )
    for note in notes:
        verdict.warn(note)
    point = best.params["point"]
    estimates = GraphEstimates(likelihood, point, np.minimum(scales_at(likelihood, point), reach))
    return MLEFit(
        model,
        best.loglik,
        best.converged,
        np.array(best.trace),
        columns_of(runs),
        estimates,
        (),
        notes,
    )


def _check(model: pm.Model) -> None:
    if not model.observed_RVs or not model.free_RVs:
        raise ValueError("The model needs an observed variable and a free one to be fitted.")
    for variable in model.discrete_value_vars:
        raise ValueError(f"{variable.name} is discrete, and has no gradient. Fix it or sum it out.")
    for variable in model.free_RVs:
        if set(ancestors(variable.owner.inputs)) & set(model.free_RVs):
            raise ValueError(
                f"The prior of {variable.name} depends on another variable, which makes it a "
                "random effect. fit_mle does not apply to random effects: their likelihood is an "
                "integral, and not a maximum. Sample the model with pm.sample."
            )


class GraphEstimates(Estimates):
    """The free and the deterministic variables. The `sample` is each observed variable's data."""

    @quietly
    def __init__(self, likelihood: Density, point: Array, scales: Array) -> None:
        model, self.n_free = likelihood.model, len(point)
        self.sample = {
            v.name: np.array(extract_obs_data(model.rvs_to_values[v])) for v in model.observed_RVs
        }
        rows = map(np.atleast_1d, self.sample.values())
        self.observed = np.hstack([~np.isnan(x.reshape(len(x), -1)).all(1) for x in rows])
        sized = zip(
            model.deterministics, likelihood.batched(model.deterministics)(point[None]), strict=True
        )
        variables = [*model.free_RVs, *(v for v, x in sized if x.size <= _MOST_ENTRIES)]
        names, function = [v.name for v in variables], likelihood.batched(variables)

        def values_at(steps: Array) -> Params:
            return dict(zip(names, function(point + steps), strict=True))

        self.values = {name: x[0] for name, x in values_at(0 * point[None]).items()}
        # An entry's range ends where it stops moving, however far any coordinate goes.
        axes = np.concatenate([np.eye(len(point)), -np.eye(len(point))])
        self._far, self._farther = values_at(60 * axes), values_at(120 * axes)
        self.described = {
            name: Parameter.new(
                name,
                Real(),
                _coords(model, name, x.shape),
                (np.ptp(self._far[name], axis=0) != 0) & np.isfinite(x),
            )
            for name, x in self.values.items()
        }
        self._function = around(likelihood, point, scales)
        #: The values at points [N, size] in units of about a standard error.
        self.values_at = lambda steps: values_at(steps * scales)
        self._units = np.maximum(1 / scales, 1.0)
        errors, free = Errors.of(self._function, len(point)), tuple(names[: len(model.free_RVs)])
        self.curvature = Curvature(errors, self.values_at, self.described, free)

    @cached_property
    def quadratic(self) -> bool:  # type: ignore[override]
        return is_quadratic(self._function, *self.curvature.errors[:2])

    @cached_property
    def surface(self) -> Surface:  # type: ignore[override]
        return self.surface_of(self.values_at)

    def surface_of(self, values_at: Callable[[Array], Params]) -> Surface:
        information, inside = self.curvature.errors.information, np.zeros(self.n_free, bool)
        return Surface(self._function, values_at, information, 3 * self._units, inside)

    @quietly
    def entries(self, name: str, se: Array) -> Entries:
        value, ends = self.values[name], []
        for extreme, endless in [(np.min, -np.inf), (np.max, np.inf)]:
            reached, limit = extreme(self._far[name], axis=0), extreme(self._farther[name], axis=0)
            stopped = np.isclose(reached, limit, rtol=1e-12, atol=1e-12 * np.abs(value))
            ends.append(np.where(stopped, limit, endless)[self.described[name].free])
        notes = np.where(se > 0, "", "on the boundary, or not identified")
        return Entries(np.asarray(value)[self.described[name].free], notes, *ends)


def _coords(model: pm.Model, name: str, shape: tuple[int, ...]) -> dict[str, Labels]:
    given = model.named_vars_to_dims.get(name) or [None] * len(shape)
    dims = [dim or f"{name}_dim_{k}" for k, dim in enumerate(given)]
    return {d: tuple(model.coords.get(d) or range(n)) for d, n in zip(dims, shape, strict=True)}
