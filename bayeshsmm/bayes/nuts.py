"""NUTS from the peaks of a density."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc

from bayeshsmm.bayes.coordinates import Coordinates
from bayeshsmm.bayes.density import Density
from bayeshsmm.bayes.modes import Function, Peak
from bayeshsmm.families.namespace import Array

#: The fewest draws from which coordinates are learnt.
_LEAST_TO_LEARN = 100
#: A normal approximation whose log density errs by less than this needs no pilot run.
_NORMAL = 0.3


@dataclass(frozen=True)
class Chains:
    points: Array  #: [chains, draws, size] unconstrained
    stats: xr.Dataset

    @property
    def divergences(self) -> int:
        return int(self.stats["diverging"].sum()) if "diverging" in self.stats else 0

    @staticmethod
    def joined(runs: list["Chains"]) -> "Chains":
        points = np.concatenate([run.points for run in runs])
        stats = xr.concat([run.stats for run in runs], "chain")
        return Chains(points, stats.assign_coords(chain=np.arange(len(points))))


def _dispersed(function: Function, size: int, rng: np.random.Generator) -> Array:
    """A standard normal start, drawn in towards 0 while the density is far lower there."""
    start, floor = rng.standard_normal(size), function(np.zeros(size))[0] - 2 * size - 10
    for _ in range(30):
        if function(start)[0] > floor:
            break
        start /= 2
    return start


class PeakSampler:
    """Chains around one peak under nutpie, in coordinates that improve from run to run."""

    def __init__(self, density: Density, peak: Peak, chains: int, rng: np.random.Generator) -> None:
        self._density, self._chains, self._rng = density, chains, rng
        self._coordinates, self._size = Coordinates.around(peak), len(peak.point)
        self._last: Array | None = None
        function, probes = self._coordinates.density(density), rng.standard_normal((24, self._size))
        with np.errstate(all="ignore"):
            #: Whether the curvature at the peak describes the posterior well.
            self.normal = np.std([function(z)[0] + z @ z / 2 for z in probes]) < _NORMAL

    def run(self, draws: int, tune: int, **options: Any) -> Chains:
        """The options are those of `nutpie.sample`."""
        if self._last is None and not self.normal and 2 * tune >= _LEAST_TO_LEARN:
            pilot = options | {"target_accept": 0.8, "progress_bar": False}
            self._sample(draws=3 * tune // min(self._chains, 4), tune=tune // 2, **pilot)
        if (
            self._last is not None
            and len(self._last) >= _LEAST_TO_LEARN
            and self._last.std(0).all()
        ):
            self._coordinates = Coordinates.learnt(self._density, self._last)
        return self._sample(draws=draws, tune=tune, **options)

    def _sample(self, **options: Any) -> Chains:
        function, size = self._coordinates.density(self._density), self._size
        # Through Python, which costs microseconds and spares nutpie compiling wrappers of its own.
        model = from_pyfunc(
            size,
            lambda: function,
            lambda *_: lambda z: {"z": np.array(z)},
            [np.dtype(float)],
            [(size,)],
            ["z"],
            make_initial_point_fn=lambda seed: _dispersed(
                function, size, np.random.default_rng(seed)
            ),
        )
        seed = int(self._rng.integers(2**62))
        trace = nutpie.sample(model, chains=self._chains, seed=seed, save_warmup=False, **options)
        z = trace["posterior"]["z"].to_numpy() if "posterior" in trace.children else np.empty(0)
        if z.shape[:2] != (self._chains, options["draws"]) or np.isnan(z).any():
            raise KeyboardInterrupt  # nutpie caught it, and stopped early
        points = self._coordinates.points(z)
        self._last = points.reshape(-1, size)[:: points.size // size // 2000 + 1]
        stats = trace["sample_stats"].to_dataset()
        # Text with gaps is more than netCDF can hold.
        return Chains(points, stats.drop_vars("divergence_message", errors="ignore"))


def with_pymc(
    density: Density, peaks: list[Peak], rng: np.random.Generator, **options: Any
) -> Chains:
    """One chain from each of `peaks` through `pm.sample`, whose options these are."""
    model, starts = density.model, []
    for peak in peaks:
        around = Coordinates.around(peak)
        z = _dispersed(around.density(density), len(peak.point), rng)
        starts.append(density.point(around.points(z)))
    sampler = options.pop("nuts_sampler", None) or "pymc"
    defaults: dict[str, Any] = {"initvals": starts, "compute_convergence_checks": False}
    if sampler == "pymc":
        defaults["init"] = "adapt_diag"
    elif sampler == "nutpie":
        defaults |= {"initvals": starts[0], "compile_kwargs": {"jitter_rvs": set()}}
    else:
        options["nuts"] = {"jitter": False} | options.get("nuts", {})
    options["idata_kwargs"] = {"include_transformed": True}
    trace = pm.sample(
        model=model, chains=len(starts), random_seed=rng, nuts_sampler=sampler, **defaults | options
    )
    found: dict[str, Any] = {}
    for group in ("posterior", "unconstrained_posterior"):
        found |= trace[group].data_vars if group in trace.children else {}
    arrays = [found[value.name].to_numpy() for value in model.value_vars]
    points = np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], axis=2)
    return Chains(points, trace["sample_stats"].to_dataset())
