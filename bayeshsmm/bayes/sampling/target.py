"""A model's posterior before it is sampled: its density, its modes and their labels."""

import itertools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from bayeshsmm.basics import Array, Params
from bayeshsmm.bayes.builder import build
from bayeshsmm.bayes.graph.density import Density, flattened, unconstraining
from bayeshsmm.bayes.graph.tensors import exchangeable
from bayeshsmm.bayes.results import posterior
from bayeshsmm.bayes.sampling.modes import PosteriorMode, modes_from
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.mle.maximum import Maximum
from bayeshsmm.models.labels import Symmetry, relabelled
from bayeshsmm.models.model import structure_of

#: A bound on the error in the log density from closing a table of stays. It is seldom above 1e-5.
_TOLERANCE = 1e-2
LOG_PRIOR = "log_prior"
#: A mode with at least this share of the best one's mass gets a chain.
_RIVAL = 0.05
#: How far below the best log-likelihood a run may end and still count, and how many do.
_FAR, _MOST_RUNS = 15.0, 36


def _likely_values(found: Maximum, symmetry: Symmetry) -> list[Params]:
    """Where the search's runs ended, the best first, all with its labels."""
    best, runs = found.labelled(symmetry), sorted(found.runs, key=lambda run: -run.loglik)
    near = [run for run in runs if run.usable and run.loglik > best.loglik - _FAR]
    return [best.params, *(symmetry.matched(run.params, best.params) for run in near[:_MOST_RUNS])]


class Target:
    """A posterior's density and the modes that deserve chains."""

    def __init__(self, found: Maximum, priors: Mapping[str, Any], backend: Any) -> None:
        self.model, self.sample = found.search.model, found.search.likelihood.sample
        structure, self._any_relabelling = structure_of(self.model), found.symmetry()
        starts = _likely_values(found, self._any_relabelling)
        best = starts[0]
        usable = best if found.best.usable else None
        self.built = built = build(
            self.model, self.sample, priors, usable, exchangeable, _TOLERANCE
        )
        self.symmetry = posterior.symmetry_under(structure, best, self.sample, built.classes)
        #: The random variables that are whole numbers, at the values from which they start.
        self.whole = {x.name: built.start(best)[x.name] for x in built.model.discrete_value_vars}
        if not built.model.continuous_value_vars:
            self.modes, self.reference = [PosteriorMode(np.empty(0), 0.0, np.empty(0))], best
            return
        self._unconstrain = unconstraining(built.model)
        shapes = [x.shape for x in self._unconstrain(built.start(best))]
        self.density = Density(built.model, built.model.logp(), shapes, backend, self.whole)
        self._constrain = self.density.batched([prior.value for prior in built.priors.values()])
        if self.whole:
            starts = starts[:1]  # the others have whole numbers of their own
        elif len(set(built.classes)) > 1:
            starts = list(map(self._as_priors_prefer, starts))
        modes = modes_from(self.density, list(map(self._flat, starts)), self._offset)
        if not modes:
            raise ValueError(
                "The posterior density is 0 near the maximum of the likelihood. Check that the "
                "priors allow values that can explain the data."
            )
        self.modes = [p for p in modes if p.log_mass > modes[0].log_mass + np.log(_RIVAL)]
        self.reference = self.symmetry.in_standard_order(
            self._params_at_one(modes[0].point), dict(self.model.params)
        )

    def _flat(self, params: Params) -> Array:
        return flattened(self._unconstrain(self.built.start(params)))

    def params_at(self, points: Array) -> Params:
        """The parameters at unconstrained points [N, size]."""
        return dict(zip(self.built.priors, self._constrain(points), strict=True))

    @cached_property
    def log_prior(self) -> Callable[[Array], list[Array]]:
        """At unconstrained points. The laws of effects and smooths belong to the model."""
        model, shrunk = self.built.model, self.built.structure.penalties
        own = [
            v
            for v in model.free_RVs
            if v.name.removesuffix("_standard") not in map(posterior.stored, shrunk)
        ]
        return self.density.batched([model.logp(own, jacobian=False)])

    def _params_at_one(self, point: Array) -> Params:
        return {name: value[0] for name, value in self.params_at(point[None]).items()}

    def _offset(self, point: Array, origin: Array) -> Array:
        """From one point to the nearest relabelling of another."""
        params, reference = self._params_at_one(point), self._params_at_one(origin)
        return self._flat(self._any_relabelling.matched(params, reference)) - self._flat(reference)

    def visited(self, params: Params) -> bool:
        """Whether each mode is the nearest one to some of these draws."""
        kept = posterior.evenly(len(params["transition"]), 80)
        points = [self._flat({name: value[k] for name, value in params.items()}) for k in kept]
        distances = [
            [mode.distance(self._offset(x, mode.point)) for mode in self.modes] for x in points
        ]
        return len(set(np.argmin(distances, axis=1))) == len(self.modes)

    def _as_priors_prefer(self, params: Params) -> Params:
        """The labelling with the highest density, among those that the likelihood cannot tell."""
        structure = structure_of(self.model)
        classes = self._any_relabelling.classes

        def height(values: Params) -> float:
            return self.density(self._flat(values))[0] - 1e6 * self._outside(values)

        best, improved = height(params), True
        while improved:
            improved = False
            for i, j in itertools.combinations(range(len(classes)), 2):
                swap = np.arange(len(classes))
                swap[[i, j]] = j, i
                other = relabelled(structure, params, swap)
                if classes[i] == classes[j] and height(other) > best + 1e-6:
                    params, best, improved = other, height(other), True
        return params

    def _outside(self, params: Params) -> int:
        """The number of entries that lie outside the support of their priors."""
        return int((self._flat(params) == 0).sum())

    def aligned(self, params: Params, recentre: bool) -> Params:
        """Draws with the labels of the `reference`, which may first move to their centre."""
        if structure_of(self.model).emissions is None:
            return params
        if recentre:
            self.reference = self.symmetry.centre(params, self.reference, dict(self.model.params))
        return self.symmetry.aligned(params, self.reference)

    def mixing(self, params: Params, chains: int) -> tuple[float, float, str]:
        """The largest R-hat, the smallest bulk ESS, and the entry that has that R-hat; NaN
        for runs too short to tell."""
        columns, labels = [], []
        for name, parameter in structure_of(self.model).parameters.items():
            value = params[name]
            if parameter.circular:
                value = wrapped(value - self.reference[name])
            columns.append(value[:, parameter.free])
            labels += parameter.free_labels
        table = np.concatenate(columns, axis=1).T
        kept = posterior.evenly(len(table), 500)
        table = table[kept].reshape(len(kept), chains, -1)
        if chains < 2 or table.shape[2] < 100:
            return np.nan, np.nan, ""
        with np.errstate(all="ignore"):
            r_hat, ess = np.nan_to_num(array_stats.rhat(table), nan=1.0), array_stats.ess(table)
        return (
            float(r_hat.max()),
            float(np.nan_to_num(ess, nan=np.inf).min()),
            labels[kept[r_hat.argmax()]],
        )
