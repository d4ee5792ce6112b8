"""The parametric bootstrap."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bayeshsmm.basics import Seed, whole_number, xr
from bayeshsmm.mle import verdict
from bayeshsmm.mle.parallel import Pool
from bayeshsmm.mle.progress import Progress
from bayeshsmm.mle.run import Run
from bayeshsmm.mle.search import Search, Settings
from bayeshsmm.models import Model
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.derived import reported, with_derived
from bayeshsmm.models.labels import Symmetry
from bayeshsmm.models.model import structure_of, values_of
from bayeshsmm.models.parameter import labelled
from bayeshsmm.models.penalty import with_new_individuals
from bayeshsmm.models.recording import Recording, recording_of
from bayeshsmm.models.simulation import resample


def seed_sequence(random_seed: Seed) -> np.random.SeedSequence:
    """A root from which each task gets its own seed, whichever worker runs it."""
    return np.random.SeedSequence(np.random.default_rng(random_seed).integers(2**63))


def replicated[R](
    task: Callable[[Any, np.random.SeedSequence], R],
    shared: Any,
    n: int,
    n_jobs: int | None,
    random_seed: Seed,
    progressbar: bool,
) -> list[R]:
    """Run `task(shared, seed)` with `n` independent seeds."""
    pool = Pool(n_jobs)
    seeds, shared = seed_sequence(random_seed).spawn(whole_number("n", n, 1)), pool.share(shared)
    with Progress("Bootstrap", n, progressbar) as progress:
        return list(progress.counted(pool.starmap(task, [(shared, seed) for seed in seeds])))


def _refitted(
    shared: tuple[Model, DataSample, Recording | None], seed: np.random.SeedSequence
) -> Run:
    model, sample, record = shared
    structure, rng = structure_of(model), np.random.default_rng(seed)
    params = with_new_individuals(structure.penalties, values_of(model), rng)
    drawn = resample(structure, params, sample, rng, record)[0]
    search = Search(model, drawn, Settings(2000, 1e-6))
    run = search.continued(params)
    run.converged = run.converged and verdict.problem(search, run) is None
    return run


def bootstrap(
    model: Model,
    sample: DataSample,
    n: int,
    n_jobs: int | None,
    random_seed: Seed,
    progressbar: bool,
) -> "xr.Dataset":
    structure, params = structure_of(model), values_of(model)
    shared = model, sample, recording_of(structure, params, sample)
    runs = replicated(_refitted, shared, n, n_jobs, random_seed, progressbar)
    draws = {name: np.array([run.params[name] for run in runs]) for name in params}
    if structure.emissions:
        draws = Symmetry(structure, params, sample).aligned(draws, params)
    index = pd.RangeIndex(n, name="replicate")
    replicates = labelled(reported(structure, params), with_derived(structure, draws), index)
    return replicates.assign_coords(converged=("replicate", [run.converged for run in runs]))
