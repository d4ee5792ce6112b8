"""NUTS from the modes of a density."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import xarray as xr
from nutpie.compiled_pyfunc import from_pyfunc

from bayeshsmm.basics import Array, Params
from bayeshsmm.bayes.results.posterior import flat, stored
from bayeshsmm.bayes.sampling.modes import PosteriorMode
from bayeshsmm.bayes.sampling.target import LOG_PRIOR, Target
from bayeshsmm.bayes.sampling.warp import Warp
from bayeshsmm.bayes.sampling.whole_numbers import WholeSlice
from bayeshsmm.data.symbols import listed
from bayeshsmm.mle.calculus import Function

#: The fewest draws from which coordinates are learnt.
_LEAST_TO_LEARN = 100
#: A normal approximation whose log density errs by less than this needs no pilot run.
_NORMAL = 0.3


@dataclass(frozen=True)
class Chains:
    params: Params  #: along one axis, chain after chain
    stats: xr.Dataset
    #: The parameters and statistics while tuning, if they were asked for.
    warmup: "Chains | None" = None

    @property
    def count(self) -> int:
        return self.stats.sizes["chain"]

    def total(self, statistic: str) -> int:
        return int(self.stats[statistic].sum()) if statistic in self.stats else 0

    @staticmethod
    def joined(runs: list["Chains"]) -> "Chains":
        params = {k: np.concatenate([run.params[k] for run in runs]) for k in runs[0].params}
        stats = xr.concat([run.stats for run in runs], "chain")
        warmups = [run.warmup for run in runs if run.warmup]
        stats = stats.assign_coords(chain=np.arange(stats.sizes["chain"]))
        return Chains(params, stats, Chains.joined(warmups) if warmups else None)


def _statistics(group: Any) -> xr.Dataset:
    """Under the names that ArviZ reads. Text with gaps is more than netCDF can hold."""
    stats = group.to_dataset().drop_vars("divergence_message", errors="ignore")
    if "maxdepth_reached" in stats:
        return stats.assign(reached_max_treedepth=stats["maxdepth_reached"])
    return stats


def _dispersed(function: Function, size: int, rng: np.random.Generator) -> Array:
    """A standard normal start, drawn in towards 0 while the density is far lower there."""
    start, floor = rng.standard_normal(size), function(np.zeros(size))[0] - 2 * size - 10
    for _ in range(30):
        if function(start)[0] > floor:
            break
        start /= 2
    return start


class ModeSampler:
    """Chains around one mode under nutpie, in coordinates that improve from run to run."""

    def __init__(
        self, target: Target, mode: PosteriorMode, chains: int, rng: np.random.Generator
    ) -> None:
        density, self._target = target.density, target
        self._density, self._chains, self._rng = density, chains, rng
        self._warp, self._size = Warp.around(mode), len(mode.point)
        self._last: Array | None = None
        function, probes = self._warp.density(density), rng.standard_normal((24, self._size))
        with np.errstate(all="ignore"):
            #: Whether the curvature at the mode describes the posterior well.
            self.normal = np.std([function(z)[0] + z @ z / 2 for z in probes]) < _NORMAL

    def run(self, draws: int, tune: int, **options: Any) -> Chains:
        """The options are those of `nutpie.sample`."""
        if self._last is None and not self.normal and 2 * tune >= _LEAST_TO_LEARN:
            pilot_draws = min(3 * tune // min(self._chains, 4), max(draws, _LEAST_TO_LEARN))
            pilot = options | {"target_accept": 0.8, "progress_bar": False}
            self._sample(draws=pilot_draws, tune=tune // 2, **pilot)
        if (
            self._last is not None
            and len(self._last) >= _LEAST_TO_LEARN
            and self._last.std(0).all()
        ):
            self._warp = Warp.learnt(self._density, self._last)
        return self._sample(draws=draws, tune=tune, **options)

    def _sample(self, **options: Any) -> Chains:
        function, size = self._warp.density(self._density), self._size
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
        points = self._warp.points(z)
        self._last = points.reshape(-1, size)[:: points.size // size // 2000 + 1]
        points, stats = points.reshape(-1, size), _statistics(trace["sample_stats"])
        stats[LOG_PRIOR] = ("chain", "draw"), self._target.log_prior(points)[0].reshape(z.shape[:2])
        return Chains(self._target.params_at(points), stats)


def with_pymc(
    target: Target,
    modes: list[PosteriorMode],
    counts: list[int],
    rng: np.random.Generator,
    **options: Any,
) -> Chains:
    """So many chains from each mode through `pm.sample`, whose options these are."""
    model, sampler = target.built.model, options.pop("nuts_sampler", None) or "pymc"
    groups = [
        [_start_near(target, mode, rng) for _ in range(n)]
        for mode, n in zip(modes, counts, strict=True)
    ]
    defaults: dict[str, Any] = {"compute_convergence_checks": False}
    if target.whole:
        if sampler != "pymc":
            raise ValueError(
                f"{listed(target.whole)} is a whole number, which {sampler} cannot sample. "
                "Drop nuts_sampler=, or name it in fixed."
            )
        width = max(4, *(int(value.max()) for value in target.whole.values()))
        defaults["step"] = [WholeSlice(model.discrete_value_vars, model=model, width=width)]
        settings = {"target_accept": options.pop("target_accept", 0.9)} | options.pop("nuts", {})
        if len(root := modes[0].root):
            settings |= {"scaling": root @ root.T if root.ndim == 2 else root**2, "is_cov": True}
            defaults["step"].append(pm.NUTS(model.continuous_value_vars, model=model, **settings))
    elif sampler == "pymc":
        defaults["init"] = "adapt_diag"
    elif sampler == "nutpie":
        options["compile_kwargs"] = {"jitter_rvs": set()} | (options.get("compile_kwargs") or {})
    else:
        options["nuts"] = {"jitter": False} | options.get("nuts", {})
    # nutpie starts all the chains of a call at one point.
    if sampler != "nutpie" or "initvals" in options:
        groups = [[start for group in groups for start in group]]
    traces = [
        pm.sample(
            model=model,
            chains=len(starts),
            random_seed=rng,
            nuts_sampler=sampler,
            **defaults | {"initvals": starts[0] if sampler == "nutpie" else starts} | options,
        )
        for starts in groups
    ]
    return Chains.joined([_chains_of(trace, target) for trace in traces])


def _start_near(target: Target, mode: PosteriorMode, rng: np.random.Generator) -> Params:
    if not len(mode.point):
        return target.whole
    around = Warp.around(mode)
    z = _dispersed(around.density(target.density), len(mode.point), rng)
    return target.density.point(around.points(z)) | target.whole


def _chains_of(trace: xr.DataTree, target: Target, prefix: str = "") -> Chains:
    group, params = trace[f"{prefix}posterior"], {}
    size = group.sizes["chain"] * group.sizes["draw"]
    for name, value in target.reference.items():
        sampled = stored(name) in group.data_vars
        params[name] = (
            flat(group[stored(name)]) * 1.0
            if sampled
            else np.broadcast_to(value, (size, *value.shape))
        )
    stats = group.coords.to_dataset()[["chain", "draw"]]
    if f"{prefix}sample_stats" in trace.children:
        stats = _statistics(trace[f"{prefix}sample_stats"]).merge(stats)
    kept = not prefix and "warmup_posterior" in trace.children
    return Chains(params, stats, _chains_of(trace, target, "warmup_") if kept else None)
