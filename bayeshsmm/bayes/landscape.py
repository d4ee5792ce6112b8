"""A model's posterior before it is sampled: its density, its peaks and their labels."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_stats.base import array_stats

from bayeshsmm.bayes import posterior
from bayeshsmm.bayes.builder import build
from bayeshsmm.bayes.density import Density, flattened, unconstraining
from bayeshsmm.bayes.modes import peaks_from
from bayeshsmm.bayes.tensors import exchangeable
from bayeshsmm.families import Angle, Count
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.families.namespace import Array
from bayeshsmm.mle.bootstrap import seed_sequence
from bayeshsmm.mle.information import entry_labels
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.search import Search, Settings
from bayeshsmm.models import Model
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.labels import Symmetry, relabelled
from bayeshsmm.models.parameter import Params

#: A bound on the error in the log density from closing a table of stays. It is seldom above 1e-5.
_TOLERANCE = 1e-2
#: A peak with at least this share of the best one's mass gets a chain.
_RIVAL = 0.05
#: The number of starts, and how far below the best log-likelihood one may end and still count.
_STARTS, _FAR = 12, 15.0


def _likely_values(model: Model, sample: Sample, rng: np.random.Generator) -> list[Params]:
    """Where a search for the maximum of the likelihood ends from each start, the best first.

    A fit would keep only the starts that it finishes, and those tend to share one maximum.
    """
    structure = model.structure
    if np.isnan(sample.sequences.values).all() and sample.known is None:
        raise ValueError("Every observation is missing, so there is nothing to fit.")
    search = Search(model, sample, Settings(max_iter=200, tol=1e-3))
    numbers = range(_STARTS if structure.emissions else 1)
    runs = search.runs(numbers, seed_sequence(rng), 1, Progress("", 0, False))
    first, runs = runs[0], sorted(runs, key=lambda run: (not run.usable, -run.loglik))
    if not np.isfinite(runs[0].loglik):
        search.likelihood.tables(runs[0].params)  # raises if the table's size stood in the way
        raise search.likelihood.impossible(runs[0].params)
    found = [
        run.params
        for run in runs
        if run is runs[0] or (run.usable and run.loglik > runs[0].loglik - _FAR)
    ]
    symmetry = Symmetry(structure, found[0], sample.known)
    reference = (
        first.params | dict(model.params)
        if _has_start(model)
        else symmetry.in_standard_order(found[0])
    )
    return (
        [symmetry.matched(params, reference) for params in found] if structure.emissions else found
    )


def _has_start(model: Model) -> bool:
    return any(model.structure.parameters[name].free.any() for name in model.params)


class Landscape:
    """A posterior's density and the peaks that deserve chains."""

    def __init__(
        self,
        model: Model,
        sample: Sample,
        priors: Mapping[str, Any],
        rng: np.random.Generator,
        mode: Any,
    ) -> None:
        self.model, self.sample, structure = model, sample, model.structure
        parameters, self.notes = structure.parameters, []
        counted = [
            name
            for name, p in parameters.items()
            if p.free.any() and isinstance(p.constraint, Count)
        ]
        if sum(bool(p.free.any()) for p in parameters.values()) == len(counted):
            raise ValueError("This model has no continuous parameter left to sample. Use fit_mle.")
        starts = _likely_values(model, sample, rng)
        best = starts[0]
        self.notes += [f"{name} is held at its maximum-likelihood value." for name in counted]
        self.built = built = build(model, sample, priors, best, exchangeable, _TOLERANCE)
        self._unconstrain = unconstraining(built.model)
        shapes = [x.shape for x in self._unconstrain(built.start(best))]
        self.density = Density(built.model, built.model.logp(), shapes, mode)
        self._constrain = self.density.batched([prior.value for prior in built.priors.values()])
        self.symmetry = posterior.symmetry_under(
            structure, best, sample.known, np.array(built.classes)
        )
        starts = [s for s in starts if all(np.array_equal(s[k], best[k], True) for k in counted)]
        if len(set(built.classes)) > 1 and not counted:
            starts = list(map(self._as_priors_prefer, starts))
        peaks = peaks_from(self.density, list(map(self._flat, starts)), self._offset)
        if not peaks:
            raise ValueError(
                "The posterior density is 0 near the maximum of the likelihood. Check that the "
                "priors allow values that can explain the data."
            )
        self.peaks = [p for p in peaks if p.log_mass > peaks[0].log_mass + np.log(_RIVAL)]
        self.reference = {name: v[0] for name, v in self._params(peaks[0].point[None]).items()}
        if not _has_start(model):
            self.reference = self.symmetry.in_standard_order(self.reference)

    def _flat(self, params: Params) -> Array:
        return flattened(self._unconstrain(self.built.start(params)))

    def _params(self, points: Array) -> Params:
        return dict(zip(self.built.priors, self._constrain(points), strict=True))

    def _offset(self, point: Array, origin: Array) -> Array:
        """From one point to the nearest relabelling of another."""
        params, reference = (
            {k: v[0] for k, v in self._params(x[None]).items()} for x in (point, origin)
        )
        matched = Symmetry(self.model.structure, reference, self.sample.known).matched(
            params, reference
        )
        return self._flat(matched) - self._flat(reference)

    def _as_priors_prefer(self, params: Params) -> Params:
        """The labelling with the highest density, among those that the likelihood cannot tell."""
        structure = self.model.structure
        classes = Symmetry(structure, params, self.sample.known).classes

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

    def aligned(self, points: Array) -> Params:
        """The parameters of all chains along one axis, with the labels of the best peak."""
        structure, params = self.model.structure, self._params(points.reshape(-1, points.shape[-1]))
        if structure.emissions is None:
            return params
        return relabelled(structure, params, self.symmetry.matching(params, self.reference))

    def mixing(self, params: Params, chains: int) -> tuple[float, float, str]:
        """The largest R-hat, the smallest bulk ESS, and the entry that has that R-hat; NaN
        for runs too short to tell."""
        columns, labels = [], []
        for name, parameter in self.model.structure.parameters.items():
            if not isinstance(parameter.constraint, Count):
                value = params[name]
                if isinstance(parameter.constraint, Angle):
                    value = wrapped(value - self.reference[name])
                columns.append(value[:, parameter.free])
                labels += entry_labels(parameter)
        table = np.concatenate(columns, axis=1).T
        kept = posterior.evenly(len(table), 500)
        table = table[kept].reshape(len(kept), chains, -1)
        if chains < 2 or table.shape[2] < 100:
            return np.nan, np.nan, ""
        with np.errstate(all="ignore"):
            r_hat, ess = np.nan_to_num(array_stats.rhat(table), nan=1.0), array_stats.ess(table)
        return float(r_hat.max()), float(np.nanmin(ess)), labels[kept[r_hat.argmax()]]
