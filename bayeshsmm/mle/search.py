"""The search for the maximum: short runs from many starts, then the best of them to the end."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayeshsmm.families.namespace import Array
from bayeshsmm.mle.climb import climb
from bayeshsmm.mle.em import expectation_maximisation
from bayeshsmm.mle.objective import Objective, shard_bounds
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.run import Run, best_of
from bayeshsmm.mle.starts import data_driven_start
from bayeshsmm.models import Model
from bayeshsmm.models.binding import Sample
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.parameter import Params

_SHORT_EM, _SHORT_CLIMB = 15, 25
_WAVE, _MOST_WAVES = 12, 6
Report = Callable[[float], None] | None


@dataclass(frozen=True)
class Settings:
    max_iter: int
    tol: float
    plain_em: bool = False
    pseudo_count: float = 0.0


class Search:
    """One model and its data, shared by all starts."""

    def __init__(self, model: Model, sample: Sample, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.likelihood = Likelihood(model.structure, sample)
        self.sharded = len(shard_bounds(self.likelihood)) > 2
        # EM has no step for coefficients, so starts are found without the formulas.
        self.plain = model.without_formulas() if model.formulas else model
        self.plain_likelihood = self.likelihood
        if model.formulas:
            self.plain_likelihood = Likelihood(self.plain.structure, sample)
        # A stay that is never seen to end would otherwise draw its table out without limit.
        self.most_ages = max(4096, 5 * len(sample.sequences.values) + 1000)
        if not model.unset:
            self.most_ages += 2 * len(self.likelihood.tables(model.values())[1].lengths)

    def _fresh(self) -> Likelihood:
        return self.likelihood.copy(most_ages=self.most_ages)

    def begin(
        self,
        number: int,
        seed: np.random.SeedSequence,
        report: Report = None,
        path: Array = None,
    ) -> Run:
        """A short run from one start; under plain EM, the whole run."""
        settings, as_given = self.settings, number == 0 and not self.model.unset
        if as_given and not settings.plain_em and (self.model.formulas or self.sharded):
            return Run(dict(self.model.params))
        likelihood, params = (
            self.plain_likelihood.copy(most_ages=self.most_ages),
            dict(self.plain.params),
        )
        if not as_given:
            params = data_driven_start(
                likelihood, params, number, np.random.default_rng(seed), path
            )
        rough = 1e-3 if likelihood.binding.tally is None else settings.tol
        run = expectation_maximisation(
            likelihood,
            Run(params),
            max_iter=settings.max_iter if settings.plain_em else min(_SHORT_EM, settings.max_iter),
            tol=settings.tol if settings.plain_em else rough,
            polish=settings.plain_em,
            pseudo_count=settings.pseudo_count,
            report=report,
        )
        run.converged &= settings.plain_em
        if not self.model.formulas:
            return run
        run = Run(self._with_coefficients(run.params, number), collapsed=run.collapsed)
        # Effects on the emissions can change which states there are, and so which start is best.
        on_emissions = self.model.structure.designs_of(emissions=True)
        limit = min(_SHORT_CLIMB, settings.max_iter) if on_emissions else 0
        return climb(Objective(self._fresh()), run, max_iter=limit, tol=1e-3, report=report)

    def _with_coefficients(self, plain: Params, number: int) -> Params:
        params, given = {}, self.model.params
        for name, parameter in self.model.structure.parameters.items():
            if parameter.base is None:
                params[name] = plain[name]
                continue
            # On a boundary, no coefficient would have a slope.
            value, constraint = plain[parameter.base.name], parameter.base.constraint
            if constraint.bounds[1] == 1 or getattr(constraint, "zero", False):
                value = np.clip(value, 1e-4, constraint.bounds[1] - 1e-4)
            value = np.minimum(value, 100.0) if getattr(constraint, "at_infinity", None) else value
            params[name] = parameter.intercepts(value)
            if name in given:
                params[name] = np.where(parameter.free & (number > 0), params[name], given[name])
        return params

    def finish(self, run: Run, report: Report = None, objective: Objective | None = None) -> Run:
        objective = objective or Objective(self._fresh())
        return climb(
            objective, run, max_iter=self.settings.max_iter, tol=self.settings.tol, report=report
        )

    def runs(
        self,
        numbers: range,
        seed: np.random.SeedSequence,
        n_jobs: int | None,
        progress: Progress,
        best: Params | None = None,
    ) -> list[Run]:
        """A run for each start, some made from the `best` values so far if there are any.

        Those that look best after a few steps are finished.
        """
        size = len(self.likelihood.binding.layout.row) * len(self.model.structure.states)
        pool = Pool(n_jobs, threads=size > 100_000)
        alone = len(numbers) == 1
        over_starts = Pool(1) if alone else pool
        shared, report = over_starts.share(self), progress.show if over_starts.serial else None
        wanted = 0 if self.settings.plain_em else min(len(numbers), max(4, len(numbers) // 3))
        progress.total += len(numbers) + wanted
        path = (
            None if best is None else over_starts.share(self.likelihood.copy().best_path(best)[0])
        )
        tasks = [
            (shared, n, s, report, path)
            for n, s in zip(numbers, seed.spawn(len(numbers)), strict=True)
        ]
        runs = []
        for run in over_starts.starmap(Search.begin, tasks):
            runs.append(run)
            progress.advance()
        waiting = sorted(range(len(runs)), key=lambda k: -runs[k].loglik)
        waiting = [k for k in waiting if runs[k].usable or not runs[k].trace]
        objective = Objective(self._fresh(), pool) if self.sharded and wanted else None
        while wanted and waiting:
            chosen, waiting = waiting[:wanted], waiting[wanted:]
            if objective:
                finished = (self.finish(runs[k], progress.show, objective) for k in chosen)
            else:
                finished = over_starts.starmap(
                    Search.finish, [(shared, runs[k], report) for k in chosen]
                )  # type: ignore[assignment]
            for k, run in zip(chosen, finished, strict=True):
                runs[k], wanted = run, wanted - run.usable
                progress.advance()
        return runs

    def waves(
        self, runs: list[Run], seed: np.random.SeedSequence, n_jobs: int | None, progress: Progress
    ) -> list[Run]:
        """Add waves of starts to `runs`, each built on the best so far, while it may be beaten."""
        states = len(self.model.structure.states)
        # Starts can agree on a wrong use of three or more states, so where it is cheap, check.
        doubtful = states > 2 and states * len(self.likelihood.binding.layout.row) < 200_000
        runs = runs + self.runs(range(len(runs), _WAVE), seed, n_jobs, progress)
        agreed = sum(run.usable and run.loglik > best_of(runs).loglik - 1e-3 for run in runs) >= 3
        patience, idle = doubtful + (not agreed), 0
        while idle < patience and len(runs) < _WAVE * _MOST_WAVES and not self.settings.plain_em:
            best = best_of(runs)
            if not (best.usable and best.converged):
                break
            runs += self.runs(
                range(len(runs), len(runs) + _WAVE), seed, n_jobs, progress, best.params
            )
            idle = 0 if best_of(runs).loglik > best.loglik + 1e-3 else idle + 1
        return runs
