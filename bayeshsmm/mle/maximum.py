"""The maximum of the likelihood as both fits begin from it: searched for under each start of the
chain that the model leaves open, and with its states in order."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayeshsmm import engine
from bayeshsmm.basics import one_draw
from bayeshsmm.mle import diagnosis, verdict
from bayeshsmm.mle.pilots import runs_from_pilots
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.run import Run, best_of, distinct_maxima
from bayeshsmm.mle.search import Search, Settings
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.covariates import without_penalties
from bayeshsmm.models.derived import derive
from bayeshsmm.models.first_state import chooses_start, other_starts, with_its_start
from bayeshsmm.models.labels import Symmetry
from bayeshsmm.models.lags import check_gaps
from bayeshsmm.models.longest_stays import measured_laws, needs_measuring
from bayeshsmm.models.model import holding, is_penalised, structure_of

#: The data contradict a start when BIC is this much lower under another: "strong" evidence.
_CONTRADICTED = 6.0
_TIE, _MOST_PILOTS = 0.05, 3


@dataclass
class Maximum:
    search: Search
    runs: list[Run]
    notes: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)

    @property
    def best(self) -> Run:
        return best_of(self.runs)

    @property
    def loglik(self) -> float:
        """That at the best run's values, which under penalties is not what it maximised."""
        likelihood, best = self.search.likelihood, self.best
        return (
            likelihood.evaluate(best.params).loglik
            if likelihood.structure.penalties
            else best.loglik
        )

    @property
    def bic(self) -> float:
        """Infinite where no run can be used."""
        search, best = self.search, self.best
        return (
            _penalty(search.model, search.likelihood.sample) - 2 * best.loglik
            if best.usable
            else np.inf
        )

    def symmetry(self) -> Symmetry:
        return Symmetry(
            structure_of(self.search.model), self.best.params, self.search.likelihood.sample
        )

    def labelled(self, symmetry: Symmetry) -> Run:
        """The best run, with the labels of the values given or else in the standard order."""
        best, model = self.best, self.search.model
        if self.search.settings.plain_em and len(self.runs) == 1 and not model.unset:
            return best
        params = symmetry.in_standard_order(best.params, dict(model.params))
        collapsed = verdict.collapsed_states(symmetry, best, params)
        return dataclasses.replace(best, params=params, collapsed=collapsed)


def find_maximum(
    model: Model,
    sample: DataSample,
    settings: Settings,
    seed: np.random.SeedSequence,
    progress: Progress,
) -> Maximum:
    """Raises if the data are impossible at every start."""
    if not sample.observed.any():
        raise ValueError("Every observation is missing, so there is nothing to fit.")
    check_gaps(structure_of(model), sample)
    if is_penalised(model):
        return _penalised(model, sample, settings, seed, progress)
    found = _searched(with_its_start(model), sample, settings, seed, progress)
    best, likelihood = found.best, found.search.likelihood
    if not np.isfinite(best.loglik):
        likelihood.tables(best.params)  # raises if it was the table's size that stood in the way
        raise likelihood.impossible(best.params)
    # A start can be judged only at a maximum.
    if len(model.states) == 1 or not (
        best.usable and settings.tol and best.iterations < settings.max_iter
    ):
        return found
    stationary = structure_of(model).start == engine.STATIONARY
    others = [] if stationary and _beyond_challenge(found) else other_starts(model)
    if chooses_start(model):
        found = _under_the_best_start(found, others, seed, progress)
    elif stationary and others:
        gain = found.bic - min(_continued(found, other).bic for other in others)
        if gain > _CONTRADICTED:
            found.cautions.append(
                f"The data contradict the stationary start, which distorts the estimates: BIC is "
                f"{gain:.1f} lower with a free first state. Leave initial= out to have it chosen."
            )
    found.cautions += verdict.cautions(found.search, found.best)
    return found


def _searched(
    model: Model,
    sample: DataSample,
    settings: Settings,
    seed: np.random.SeedSequence,
    progress: Progress,
) -> Maximum:
    search = Search(model, sample, settings)
    open_ended = settings.n_starts is None and (model.unset or settings.search_anyway)
    if open_ended and structure_of(model).emissions:
        return Maximum(search, search.waves([], seed, progress))
    found = Maximum(search, search.runs(range(settings.n_starts or 1), seed, progress))
    lone = len(found.runs) == 1 and found.best.usable and found.best.iterations
    if (
        lone
        and not settings.plain_em
        and settings.tol
        and settings.max_iter > found.best.iterations
    ):
        empty, alike = diagnosis.unused_states(search.likelihood, found.best)
        if empty or alike:
            fault = "an empty state" if empty else "identical states"
            found.notes.append(f"The start given ended with {fault}, so others were tried.")
            found.runs = search.waves(found.runs, seed, progress)
    return found


def _penalised(
    model: Model,
    sample: DataSample,
    settings: Settings,
    seed: np.random.SeedSequence,
    progress: Progress,
) -> Maximum:
    """A search without the penalised terms gives the start of the chain, any knots, and maxima from
    which to go on."""
    rough = dataclasses.replace(settings, tol=max(settings.tol, 1e-3))
    pilot = find_maximum(without_penalties(model), sample, rough, seed, progress)
    symmetry, arguments = pilot.symmetry(), pilot.search.model._arguments
    first = pilot.labelled(symmetry).params
    changes: dict[str, Any] = {k: arguments[k] for k in ("initial", "first") if k in arguments}
    if needs_measuring(model):
        path = pilot.search.likelihood.drawn_paths(first, 1, np.random.default_rng(seed))[0]
        changes["sojourn"] = measured_laws(model, model.states, path * 1.0, sample.sequences.ends)
    search = Search(model._resolved(changes, None), sample, settings)
    others = [
        symmetry.matched(run.params, first) for run in distinct_maxima(pilot.runs)[1:_MOST_PILOTS]
    ]
    runs = runs_from_pilots(
        search, [holding(pilot.search.model, each) for each in (first, *others)], seed, progress
    )
    return Maximum(search, runs, pilot.notes, pilot.cautions)


def _penalty(model: Model, sample: DataSample) -> float:
    return structure_of(model).n_free * float(np.log(sample.observed.sum()))


def _beyond_challenge(found: Maximum) -> bool:
    """No start makes a sequence likelier than the stationary one by more than the longest cycle,
    which on long data does not pay for the law of the first state."""
    likelihood, sample = found.search.likelihood, found.search.likelihood.sample
    gain = len(sample.sequences.ends) * np.log(
        diagnosis.longest_cycle(likelihood, found.best.params)
    )
    return gain + 1 < (len(likelihood.structure.states) - 1) * np.log(sample.observed.sum()) / 2


def _continued(found: Maximum, model: Model) -> Maximum:
    """The best run so far, taken on under another start of the chain."""
    settings = dataclasses.replace(found.search.settings, tol=1e-2)
    sample, known = found.search.likelihood.sample, found.best.params
    search = Search(model, sample, settings)
    if "initial" not in known and not model.formulas and structure_of(model).order == 1:
        limit = derive(structure_of(model), one_draw(known), ["limit_distribution"])
        known = known | {"initial": limit["limit_distribution"][0].copy()}
    params = {
        k: known[k] if k in known else p.default()
        for k, p in structure_of(model).parameters.items()
    }
    if settings.plain_em:
        return Maximum(search, [search.continued(params)])
    level = (_penalty(model, sample) - found.bic) / 2
    return Maximum(search, [search.towards(level, params, len(sample.sequences.ends))])


def _under_the_best_start(
    found: Maximum, others: list[Model], seed: np.random.SeedSequence, progress: Progress
) -> Maximum:
    """Each start challenges the best so far from its maximum. A wrong start can hide the highest
    maximum, so one that wins also gets a search of its own."""
    sample, settings = found.search.likelihood.sample, found.search.settings
    models = {structure_of(model).start: model for model in [*others, found.search.model]}
    searched = {structure_of(found.search.model).start: found}
    while True:
        start = structure_of(found.search.model).start
        challengers = {k: _continued(found, model) for k, model in models.items() if k != start}
        # A complete first stay is preferred in a tie, as under geometric stays.
        bic = {k: each.bic + _TIE * (k == engine.UNDER_WAY) for k, each in challengers.items()}
        winner = min(bic, key=bic.__getitem__, default=start)
        if not bic.get(winner, np.inf) < found.bic - _TIE / 2:
            break
        if winner not in searched:
            searched[winner] = _searched(models[winner], sample, settings, seed, progress)
        found, lead = searched[winner], challengers[winner].best
        if not (found.best.usable and found.best.loglik > lead.loglik - 1e-6):
            run = found.search.continued(lead.params)
            found.runs.append(run if run.usable and run.loglik >= lead.loglik else lead)
    if start != engine.STATIONARY:
        stay = found.search.model.first
        taken = 'initial="free"' + (f', first="{stay}"' if stay else "")
        why = "The model rules out a stationary start"
        if engine.STATIONARY in bic:
            excess = min(bic[engine.STATIONARY], searched[engine.STATIONARY].bic) - found.bic
            why = f"BIC is {excess:.1f} higher under a stationary start"
        found.notes.append(f"{why}, so the fit took {taken}.")
    return found
