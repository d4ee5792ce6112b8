"""The search for the maximum: short runs from many starts, then the best of them to the end."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Array, Params
from bayeshsmm.mle.coordinates import Coordinates
from bayeshsmm.mle.diagnosis import unused_states
from bayeshsmm.mle.em import expectation_maximisation
from bayeshsmm.mle.excerpt import LONG, excerpt_of
from bayeshsmm.mle.finish import finished
from bayeshsmm.mle.objective import Objective, WeightedEmissions, is_worth_sharding
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.mle.penalised import with_penalties_estimated
from bayeshsmm.mle.progress import Progress, Report
from bayeshsmm.mle.rough_values import chain_start
from bayeshsmm.mle.run import Run, best_of, distinct_maxima
from bayeshsmm.mle.segmentation import features_of
from bayeshsmm.mle.starts import Lead, data_driven_start
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.covariates import under_geometric_laws, without_formulas
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import structure_of, values_of
from bayeshsmm.models.parameter import coefficients_of

_SHORT_EM, _SHORT_FINISH = 15, 25
_WAVE, _MOST_WAVES, _MOST_PATIENCE = 12, 10, 4
#: Up to this many points times states, the search takes further waves just to be sure.
_CHEAP = 200_000
#: How many times more a wave costs under a hazard formula: its pass is dearer, and it has no EM.
_HAZARD_COST = 10
#: Runs that end this close in log-likelihood have found one maximum.
_SAME = 1e-3


@dataclass(frozen=True)
class Settings:
    max_iter: int
    tol: float
    plain_em: bool = False
    pseudo_count: float = 0.0
    n_starts: int | None = None
    n_jobs: int | None = 1
    #: Whether to look for other maxima even if every value is given.
    search_anyway: bool = False
    #: A gain that is no greater counts as none.
    same: float = _SAME


class Search:
    """One model and its data, shared by all starts."""

    def __init__(self, model: Model, sample: DataSample, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.likelihood = Likelihood(structure_of(model), sample)
        self.sds: Params = {}  # of the penalised coefficients, while starts are compared
        self.sharded = is_worth_sharding(self.likelihood)
        # EM has no step for coefficients, so starts are found without the formulas.
        self.plain = without_formulas(model) if model.formulas else model
        self.plain_likelihood = self.likelihood
        if model.formulas:
            self.plain_likelihood = Likelihood(structure_of(self.plain), sample)
        # A stay that is never seen to end would otherwise draw its table out without limit.
        self.most_ages = max(4096, 5 * len(sample.sequences.values) + 1000)
        if not (
            model.unset or self.likelihood.structure.markov or self.likelihood.structure.penalties
        ):
            means = self.likelihood.structure.stays.means(
                self.likelihood.chain_values(values_of(model))
            )
            self.most_ages += 8 * int(means[np.isfinite(means)].max(initial=0))

    @cached_property
    def _terms(self) -> Array | None:
        """[T, K] those of the formulas on the emissions, if there are any."""
        structure, binding = self.likelihood.structure, self.likelihood.binding
        names = structure.predictors.keys() & structure.of("emission")
        row = binding.layout.row
        columns = [np.ones(len(row))]
        for name in sorted(names):
            predictor, matrix = structure.predictors[name], binding.matrices[name][row]
            columns += predictor.dense_columns(matrix).values()
            for level, _ in predictor.effects_at(matrix):
                features = features_of(structure, binding.points, level=True, spread=False)[0][row]
                columns.append(pd.DataFrame(features).groupby(level).transform("mean").to_numpy())
        return np.column_stack(columns) if names else None

    def fresh(self) -> Likelihood:
        return self.likelihood.copy(most_ages=self.most_ages)

    def begin(
        self,
        number: int,
        seed: np.random.SeedSequence,
        report: Report = None,
        lead: Lead | None = None,
    ) -> Run:
        """A short run from one start; under plain EM, the whole run."""
        if number == 0 and not self.model.unset:
            given = values_of(self.model)
            # EM goes over all the data in one piece, where the finish is spread over shards.
            whole = self.settings.plain_em or not self.sharded
            return self._from(given, report) if whole else Run(self.inside(given))
        rng = np.random.default_rng(seed)
        # With formulas on the emissions alone, labels are a better way to vary their effects.
        scattered = (
            number % (2 if self.likelihood.structure.designs_of(emissions=False) else 4) == 1
        )
        if self.model.formulas and lead is not None and scattered:
            return self._with_other_effects(Run(lead.params), rng, report)
        likelihood = self.plain_likelihood.copy(most_ages=self.most_ages)
        start, weights = data_driven_start(
            likelihood, dict(self.plain.params), number, rng, lead, self._terms
        )
        if not self.model.formulas:
            return self._from(start, report)
        if weights is not None and number % 6 and not scattered:
            run = Run(self.with_coefficients(self.inside(start), number))
            run = finished(WeightedEmissions(self.fresh(), weights), run, max_iter=6, tol=0.1)
            return self._with_other_effects(Run(run.params), None, report)
        # Without the formulas, starts that run on for long all reach one point.
        run = self._by_em(self.inside(start), (_SHORT_EM, 1, 4)[number % 3], report)
        run = Run(self.with_coefficients(run.params, number), collapsed=run.collapsed)
        return self._with_other_effects(run, rng if scattered else None, report)

    def _from(self, params: Params, report: Report) -> Run:
        settings, params = self.settings, self.inside(params)
        if settings.plain_em:
            return self._by_em(params, settings.max_iter, report)
        no_step = self.model.formulas or self.likelihood.structure.penalties
        return Run(params) if no_step else self._by_em(params, _SHORT_EM, report)

    def _by_em(self, params: Params, steps: int, report: Report) -> Run:
        settings, likelihood = self.settings, self.plain_likelihood.copy(most_ages=self.most_ages)
        to_the_end = settings.plain_em or likelihood.binding.stay_counts is not None
        run = expectation_maximisation(
            likelihood,
            Run(params),
            max_iter=min(steps, settings.max_iter),
            tol=settings.tol if to_the_end else 1e-3,
            polish=settings.plain_em,
            pseudo_count=settings.pseudo_count,
            report=report,
        )
        run.converged &= settings.plain_em
        return run

    def _with_other_effects(self, run: Run, rng: np.random.Generator | None, report: Report) -> Run:
        """A few steps under the formulas, from coefficients that `rng` scatters if given."""
        objective = Objective(self.fresh())
        if rng is not None and np.isfinite((value := objective(run.params)).loglik):
            coordinates = Coordinates(objective.likelihood, run.params, value.exposure)
            run.params = coordinates.other_effects(rng.uniform(0.7, 3.0), rng)
        # From scattered coefficients, the runs that are slowest at first often end highest.
        steps = min(_SHORT_FINISH * (1 if rng is None else 6), self.settings.max_iter)
        return finished(objective, run, max_iter=steps, tol=1e-2, report=report)

    def inside(self, params: Params) -> Params:
        """A zero that an earlier fit estimated is free, but EM could not move it."""
        parameters = structure_of(self.plain).parameters if self.settings.max_iter else {}
        return {k: parameters[k].inside(v) if k in parameters else v for k, v in params.items()}

    def continued(self, params: Params) -> Run:
        """A whole run from these values."""
        run = self._from(params, None)
        return run if self.settings.plain_em or run.collapsed else self.finish(run)

    def with_coefficients(self, plain: Params, number: int) -> Params:
        structure, given = structure_of(self.model), self.model.params
        params = {
            name: plain.get(name, each.default()) for name, each in structure.parameters.items()
        }
        for name, predictor in structure.predictors.items():
            if not predictor.terms or coefficients_of(name) in plain:
                continue
            # On a boundary, no coefficient would have a slope.
            value, constraint = plain.get(name, predictor.base.default()), predictor.base.constraint
            if constraint.bounds[1] == 1 or constraint.zero:
                value = np.clip(value, 1e-4, constraint.bounds[1] - 1e-4)
            value = np.minimum(value, 100.0) if constraint.at_infinity else value
            parameter = structure.coefficients(name)
            found = parameter.spread(parameter.holding(predictor.intercepts(value)))
            if parameter.name in given:
                found = np.where(parameter.free & (number > 0), found, given[parameter.name])
            params[parameter.name] = found
        return params | self.sds

    def finish(self, run: Run, report: Report = None, objective: Objective | None = None) -> Run:
        objective = objective or Objective(self.fresh())
        if objective.structure.penalties:
            return with_penalties_estimated(
                objective, run.params, self.settings.max_iter, self.settings.tol, report
            )
        return finished(
            objective, run, max_iter=self.settings.max_iter, tol=self.settings.tol, report=report
        )

    def towards(self, level: float, params: Params, gap: float) -> Run:
        """A run that is only as precise as it takes to tell whether it reaches a log-likelihood,
        from which it is about `gap` away."""
        run, tol = Run(params), np.inf
        objective = Objective(self.fresh(), Pool(self.settings.n_jobs), params)
        while (finer := max(gap / 50, self.settings.tol)) < tol / 2:
            run, tol = finished(objective, run, max_iter=self.settings.max_iter, tol=finer), finer
            gap = level - run.loglik
        return run

    def runs(
        self,
        numbers: range,
        seed: np.random.SeedSequence,
        progress: Progress,
        best: Params | None = None,
    ) -> list[Run]:
        """A run for each start, some made from the `best` values so far if there are any.

        Those that look best after a few steps are finished.
        """
        size = len(self.likelihood.binding.layout.row) * len(self.model.states)
        pool = Pool(self.settings.n_jobs, threads=size > 100_000)
        over_starts = Pool(1) if len(numbers) == 1 else pool
        wanted = 0 if self.settings.plain_em else min(len(numbers), max(4, len(numbers) // 3))
        progress.total += len(numbers) + wanted
        shared, report = over_starts.share(self), progress.show if over_starts.serial else None
        lead = None if best is None else over_starts.share(Lead.at(self.likelihood.copy(), best))
        seeds = zip(numbers, seed.spawn(len(numbers)), strict=True)
        begun = over_starts.starmap(Search.begin, [(shared, *each, report, lead) for each in seeds])
        runs = list(progress.counted(begun))
        if self.sharded and wanted:  # the workers are better spent on shards of the data
            finishing = (progress.show, Objective(self.fresh(), pool, best_of(runs).params))
            return _best_finished(runs, wanted, Pool(1), self, finishing, progress)
        return _best_finished(runs, wanted, over_starts, shared, (report,), progress)

    def waves(self, runs: list[Run], seed: np.random.SeedSequence, progress: Progress) -> list[Run]:
        """Add waves of starts to `runs`, each built on the best so far, while it may be beaten."""
        if not runs and (found := self._from_an_excerpt(seed, progress)):
            return found
        runs = runs + self.runs(range(len(runs), _WAVE), seed, progress)
        runs += self._from_geometric_stays(seed, progress)
        idle, patience, same = 0, self._patience(runs), self.settings.same
        while idle < patience * (1 + _crowded(runs, same)) and len(runs) < _WAVE * _MOST_WAVES:
            best = best_of(runs)
            if not best.usable:
                break
            runs += self.runs(range(len(runs), len(runs) + _WAVE), seed, progress, best.params)
            idle = 0 if best_of(runs).loglik > best.loglik + same else idle + 1
        return runs

    def _from_geometric_stays(self, seed: np.random.SeedSequence, progress: Progress) -> list[Run]:
        """Under a hazard formula, a run from the maximum with geometric stays. Without the
        covariates, the laws take on shapes that stand in for them, and then keep those."""
        structure = self.likelihood.structure
        geometric = all(part.family.memoryless for part in structure.stays.parts)
        if geometric or not (structure.shifted and self.model.unset):
            return []
        rough = replace(self.settings, tol=max(self.settings.tol, _SAME), same=100 * _SAME)
        nested = under_geometric_laws(self.model)
        found = best_of(Search(nested, self.likelihood.sample, rough).waves([], seed, progress))
        if not found.usable:
            return []
        means = np.nan_to_num(1 / found.params["sojourn_p"], nan=2.0).clip(
            1, self.likelihood.binding.longest
        )
        plain, count = structure_of(self.plain), len(structure.states)
        laws = chain_start(
            plain, dict(self.plain.params), means, np.zeros((count, count)), 1, np.ones(count)
        )
        params = self.with_coefficients(
            {k: p.default() for k, p in plain.parameters.items()} | laws, 1
        )
        params |= {k: v for k, v in found.params.items() if k in params and k != "sojourn_p"}
        return [self.finish(Run(self.inside(params)), progress.show)]

    def _from_an_excerpt(self, seed: np.random.SeedSequence, progress: Progress) -> list[Run]:
        """On long data, the maxima of an excerpt, taken on to those of the whole while they may
        still be the highest. None if that does not give a sound one."""
        if self.settings.plain_em or len(self.likelihood.binding.layout.row) < LONG:
            return []
        rough = replace(self.settings, tol=max(self.settings.tol, _SAME / 10))
        found = Search(self.model, excerpt_of(self.likelihood), rough).waves([], seed, progress)
        maxima = distinct_maxima(found)
        if not maxima:
            return []
        objective = Objective(self.fresh(), Pool(self.settings.n_jobs), maxima[0].params)
        runs = [Run(run.params, [objective(run.params).loglik]) for run in maxima]
        runs.sort(key=lambda run: -run.loglik)
        gain, top = 0.0, -np.inf
        for k, run in enumerate(runs):
            if (before := run.loglik) + 2 * gain > top:
                runs[k] = run = self.finish(run, progress.show, objective)
                gain = max(gain, run.loglik - before)
                top = max(top, run.loglik if run.usable else top)
        sound = top > -np.inf and not any(unused_states(self.likelihood, best_of(runs)))
        return runs if sound else []

    def _patience(self, runs: list[Run]) -> int:
        """How many more waves must gain nothing before the search ends."""
        if self.settings.plain_em:
            return 0
        states, top = len(self.model.states), best_of(runs).loglik
        agreed = sum(run.usable and run.loglik > top - self.settings.same for run in runs) >= 3
        cost = states * len(self.likelihood.binding.layout.row)
        cost *= _HAZARD_COST if self.likelihood.structure.shifted else 1
        given = self.settings.search_anyway and not self.model.unset
        if given or states == 1 or cost > _CHEAP:
            return int(not agreed)
        # Starts can agree on a wrong use of many states, of a formula, or of states that overlap.
        doubt = states - 2 + bool(self.model.formulas) + (not agreed) + 2 * self._overlap(runs)
        return min(doubt, _MOST_PATIENCE)

    def _overlap(self, runs: list[Run]) -> bool:
        """Whether the best run leaves the state in real doubt at much of the data."""
        best = best_of(runs)
        return bool(best.usable and self.fresh().smoothed(best.params).max(1).mean() < 0.9)


def _crowded(runs: list[Run], same: float) -> bool:
    """Whether several maxima are nearly as high as the best, which makes a higher one likely."""
    heights = np.sort([run.loglik for run in runs if run.converged and run.usable])
    return bool(np.sum(np.diff(heights[heights > heights.max(initial=-np.inf) - 1]) > same) >= 2)


def _best_finished(
    runs: list[Run], wanted: int, pool: Pool, search: Search, options: Any, progress: Progress
) -> list[Run]:
    """Finish the highest runs until so many of them can be used."""
    waiting = sorted(range(len(runs)), key=lambda k: -runs[k].loglik)
    waiting = [k for k in waiting if runs[k].usable or not runs[k].trace]
    while wanted and waiting:
        chosen, waiting = waiting[:wanted], waiting[wanted:]
        done = pool.starmap(Search.finish, [(search, runs[k], *options) for k in chosen])
        for k, run in zip(chosen, progress.counted(done), strict=True):
            runs[k], wanted = run, wanted - run.usable
    return runs
