"""Starts for a model with penalised terms, from fits without them."""

from dataclasses import replace

import numpy as np

from bayeshsmm.basics import Params, one_draw
from bayeshsmm.mle.finish import finished
from bayeshsmm.mle.objective import Objective
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.mle.penalised import first_sds
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.rough_values import chain_start
from bayeshsmm.mle.run import Run, best_of, distinct_maxima
from bayeshsmm.mle.search import Search
from bayeshsmm.models import Model
from bayeshsmm.models.derived import derive
from bayeshsmm.models.likelihood import Likelihood
from bayeshsmm.models.model import structure_of, values_of

#: The numbers of some starts that cluster what is left once each individual's mean is taken out.
_UNDER_EFFECTS = 3, 4, 7, 10


def runs_from_pilots(
    search: Search, pilots: list[Model], seed: np.random.SeedSequence, progress: Progress
) -> list[Run]:
    """Penalised runs from maxima of the model without its penalised terms, the best first."""
    structure, given = search.likelihood.structure, search.model.params
    starts = [_from_pilot(search, pilot) for pilot in pilots]
    search.sds = {k: given.get(k, v) for k, v in first_sds(search.likelihood, starts[0]).items()}
    starts = [start | search.sds for start in starts]
    starts[0] |= {
        k: np.nan_to_num(v)
        for k, v in given.items()
        if k in structure.penalties or not search.model.unset
    }
    objective = Objective(search.fresh(), Pool(search.settings.n_jobs), starts[0])
    runs, searched = list(map(Run, starts)), search.settings.n_starts is None
    # Large effects on the emissions can hide the states from a model that has none.
    if searched and structure.of("emission") & structure.penalties.keys() - given.keys():
        numbers = zip(_UNDER_EFFECTS, seed.spawn(len(_UNDER_EFFECTS)), strict=True)
        runs += [search.begin(number, each, progress.show) for number, each in numbers]
    if len(runs) > 1:
        runs = [
            finished(objective, Run(run.params), max_iter=search.settings.max_iter, tol=1e-2)
            for run in runs
        ]
        runs = [replace(run, converged=True) for run in runs]
        runs = [
            run for run in distinct_maxima(runs)[:2] if run.loglik > best_of(runs).loglik - 5
        ] or runs[:1]
    return [search.finish(run, progress.show, objective) for run in runs]


def _from_pilot(search: Search, pilot: Model) -> Params:
    structure, found = structure_of(search.plain), values_of(pilot)
    if structure.stays.names() != structure_of(pilot).stays.names():
        typical = structure_of(pilot).typical(
            found, Likelihood(structure_of(pilot), search.likelihood.sample).binding.matrices
        )
        means = derive(structure_of(pilot), one_draw(typical), ["mean_sojourn"])["mean_sojourn"][0]
        count = len(means)
        found = (
            chain_start(
                structure,
                dict(search.plain.params),
                means.clip(1, search.likelihood.binding.longest),
                np.zeros((count, count)),
                1,
            )
            | found
        )
    return search.with_coefficients(search.inside(found), 1)
