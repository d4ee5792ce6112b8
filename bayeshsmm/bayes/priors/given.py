"""The priors that a user names: their checks, their variables and the states they treat alike."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.printing import str_for_dist
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from bayeshsmm.basics import Array
from bayeshsmm.bayes.graph.emissions import is_distribution
from bayeshsmm.bayes.graph.internals import LKJCholeskyCovRV
from bayeshsmm.bayes.graph.tensors import (
    INTERPRETED,
    Tensor,
    Wrap,
    floats,
    interpreted,
    size_along,
    without_compiling,
)
from bayeshsmm.bayes.priors.variables import Prior, dirichlet, named, scattered
from bayeshsmm.data.symbols import listed
from bayeshsmm.families import Count, Covariance, Simplex
from bayeshsmm.families.constraints import wrapped
from bayeshsmm.models.labels import permuted
from bayeshsmm.models.parameter import Parameter
from bayeshsmm.models.structure import Structure

#: Whether a prior is unchanged by a relabelling of the states.
Invariance = Callable[[Array], bool]


def check_names(structure: Structure, priors: Any) -> None:
    if not isinstance(priors, Mapping):
        raise TypeError(
            'priors must be a dict, such as {"emission_mu": pm.Normal.dist(0, 5)}, but is '
            f"{priors!r:.60}."
        )
    estimated = [name for name, parameter in structure.parameters.items() if parameter.free.any()]
    estimated += structure.pending
    for name, prior in priors.items():
        if name in structure.penalties:
            raise ValueError(
                f"{name} is normal around 0. Give a prior to {structure.penalties[name].sd.name}, "
                "its standard deviation."
            )
        if name not in estimated:
            why = "is not sampled in" if name in structure.parameters else "is not a parameter of"
            raise ValueError(
                f"priors names {name!r}, which {why} this model. Choose from "
                f"{listed(estimated, 30)}."
            )
        if _packed_cholesky(prior) is None and (not is_distribution(prior) or prior.name):
            raise TypeError(
                f"The prior of {name} must be an unnamed PyMC distribution, such as "
                f"pm.Normal.dist(0, 5), but is {prior!r:.60}."
            )


def given_prior(
    parameter: Parameter, held: Array, dist: Tensor, wrap: Wrap
) -> tuple[Prior, Invariance]:
    """Enter a user's prior for a parameter. `held` has its fixed entries."""
    name, free, dims = parameter.name, parameter.free, parameter.dims
    if isinstance(parameter.constraint, Simplex) and isinstance(
        getattr(dist, "owner_op", None), pm.Dirichlet
    ):
        weights = _dirichlet_weights(parameter, dist)
        prior = dirichlet(parameter, held, weights, wrap)
        return prior, lambda order: np.array_equal(permuted(weights, dims, order), weights)
    if (packed := _packed_cholesky(dist)) is not None:
        return _lkj(parameter, held, packed), lambda _: True
    full = _in_full_shape(parameter, dist)
    invariance, model = _checked_support(parameter, full), pm.modelcontext(None)
    text = str_for_dist(dist).split("~ ", 1)[-1]
    picked: Any = ...
    register = functools.partial(model.register_rv, **_missing_transform(parameter, dist))
    if free.all() and not parameter.circular:
        value = floats(register(full, name, dims=dims))
    else:
        name = f"{name}_free"
        if dist.ndim == 0:
            variable = register(change_dist_size(dist, (free.sum(),)), name)
            value, picked = scattered(variable, free, held), free
        else:  # the entries that play no part merely follow their prior
            value = pt.where(free, register(full, name), held)
        value = named(parameter, wrapped(value) if parameter.circular else value)

    def start(value: Array) -> dict[str, Array]:
        if isinstance(parameter.constraint, Simplex):
            value = 0.999 * value + 0.001 / value.shape[-1]
        elif parameter.constraint.bounds[0] == 0:
            value = np.where(value == 0, 1e-6, value)
            top = 1e3 if parameter.constraint.at_infinity else np.inf
            value = np.minimum(value, min(top, parameter.constraint.bounds[1] - 1e-6))
        return {name: np.nan_to_num(value, nan=1.0).astype(full.dtype)[picked]}

    return Prior(value, text, start), invariance


def _missing_transform(parameter: Parameter, dist: Tensor) -> dict[str, Any]:
    """Some bounded distributions, such as `pm.LogitNormal`, have no transform in PyMC."""
    low, high = parameter.constraint.bounds
    if low != 0 or parameter.constraint.tied:
        return {}
    with pm.Model(model=None) as trial:
        variable = trial.register_rv(change_dist_size(dist, (1,), expand=True), "trial")
    transforms = pm.distributions.transforms
    wanted = transforms.logodds if high == 1 else transforms.log
    return {} if trial.rvs_to_transforms[variable] else {"default_transform": wanted}


def _packed_cholesky(prior: Any) -> Tensor | None:
    """The variable behind `pm.LKJCholeskyCov.dist`, which returns a tuple unless told not to."""
    first = prior[0] if isinstance(prior, tuple) and prior else prior
    found = ancestors([first]) if isinstance(first, Variable) else ()
    return next((x for x in found if isinstance(x.owner_op, LKJCholeskyCovRV)), None)


def _lkj(parameter: Parameter, held: Array, packed: Tensor) -> Prior:
    """PyMC has this density for one matrix at a time, so each state gets a variable."""
    if not isinstance(parameter.constraint, Covariance):
        raise _wrong_support(parameter, "pm.Normal, pm.Gamma or pm.Dirichlet")
    size, model = parameter.shape[-1], pm.modelcontext(None)
    if _shape(packed) != (size * (size + 1) // 2,):
        raise ValueError(f"The LKJ prior of {parameter.name} needs n={size}, and no batch shape.")
    names = {
        i: f"{parameter.name}_cholesky_{i}" for i in np.flatnonzero(parameter.free.any((-2, -1)))
    }
    matrices = list(held.reshape(-1, size, size))
    for i, name in names.items():
        factor = pm.math.expand_packed_triangular(
            size, model.register_rv(change_dist_size(packed, ()), name)
        )
        matrices[i] = factor @ factor.T

    def start(value: Array) -> dict[str, Array]:
        return {
            name: np.linalg.cholesky(value.reshape(-1, size, size)[i])[np.tril_indices(size)]
            for i, name in names.items()
        }

    return Prior(
        named(parameter, pt.stack(matrices).reshape(parameter.shape)),
        "LKJCholeskyCov, as given",
        start,
    )


def _shape(dist: Tensor) -> tuple[int, ...]:
    return tuple(size_along(dist, axis) for axis in range(dist.ndim))


def _fits(shape: tuple[int, ...], full: tuple[int, ...]) -> bool:
    pairs = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(size in (1, whole) for size, whole in pairs)


def _wrong_shape(parameter: Parameter, shape: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"The prior of {parameter.name} has shape {shape}, but {parameter.name} has shape "
        f"{parameter.shape} ({' by '.join(parameter.dims) or 'a single number'}). Give one "
        "distribution for all states, or one of that shape."
    )


def _dirichlet_weights(parameter: Parameter, dist: Tensor) -> Array:
    """In the parameter's shape, from weights for whole rows or for their free entries alone."""
    (weights,) = interpreted([], dist.owner.op.dist_params(dist.owner))()
    free, full = parameter.free, np.zeros(parameter.shape)
    counts = free.sum(-1)
    if weights.shape[-1] == free.shape[-1] and _fits(weights.shape, free.shape):
        full = np.where(free, weights, 0.0)
    elif (counts[counts > 0] == weights.shape[-1]).all() and _fits(
        weights.shape[:-1], counts.shape
    ):
        full[free] = np.broadcast_to(weights, (*counts.shape, weights.shape[-1]))[
            counts > 0
        ].ravel()
    else:
        raise _wrong_shape(parameter, _shape(dist))
    if not (full[free] > 0).all():
        raise ValueError(f"The Dirichlet prior of {parameter.name} needs weights above 0.")
    return full


def _in_full_shape(parameter: Parameter, dist: Tensor) -> Tensor:
    constraint, tied = parameter.constraint, dist.owner.op.ndim_supp
    partly = isinstance(constraint, Simplex) and not parameter.free.all()
    if constraint.tied and (tied != constraint.tied or partly):
        example = "pm.LKJCholeskyCov" if isinstance(constraint, Covariance) else "pm.Dirichlet"
        raise _wrong_support(parameter, f"{example}.dist")
    shape, batch = _shape(dist), len(parameter.shape) - tied
    if not _fits(shape, parameter.shape) or shape[len(shape) - tied :] != parameter.shape[batch:]:
        raise _wrong_shape(parameter, shape)
    return change_dist_size(dist, parameter.shape[:batch])


def _wrong_support(parameter: Parameter, example: str) -> ValueError:
    kind = "discrete" if isinstance(parameter.constraint, Count) else "continuous"
    return ValueError(
        f"{parameter.name} must {parameter.constraint.requirement}, but its prior has another "
        f"support. Use a {kind} distribution such as {example}."
    )


def _checked_support(parameter: Parameter, full: Tensor) -> Invariance:
    constraint, value = parameter.constraint, full.type()
    low, high = constraint.bounds
    example = "pm.Beta" if high == 1 else "pm.Gamma or pm.Truncated" if low == 0 else "pm.Normal"
    counted = isinstance(constraint, Count)
    example = "pm.DiscreteUniform" if counted else example
    if full.dtype.startswith("float") == counted:
        raise _wrong_support(parameter, example)
    logp = pm.logp(full, value, warn_rvs=False)
    if rvs_in_graph(logp):
        raise ValueError(
            f"The prior of {parameter.name} depends on another random variable. For a "
            "hierarchical model, use bh.HiddenSemiMarkov in your own pm.Model."
        )
    try:
        draws = without_compiling(pm.draw)(full, 20, random_seed=0, mode=INTERPRETED)
    except NotImplementedError:
        raise ValueError(
            f"The prior of {parameter.name} is improper, and so would the posterior be: a state "
            f"may be empty. Use a distribution such as {example}."
        ) from None
    density = interpreted([value], [logp])
    outside = [x for x in (low - 1e-9, high + 1e-9) if np.isfinite(x) and not constraint.tied]
    outside = [0] if counted else outside
    stray = ~constraint.holds(draws) if constraint.tied else (draws < low) | (draws > high)
    if stray.any() or any(
        np.isfinite(density(np.full(draws.shape[1:], x))[0]).any() for x in outside
    ):
        raise _wrong_support(parameter, example)

    def totals(values: Array) -> list[float]:
        return [density(each)[0].sum() for each in values]

    before = totals(draws)
    return lambda order: np.allclose(
        totals(permuted(draws, parameter.dims, order)), before, 1e-11, 1e-11
    )


def prior_classes(size: int, invariances: list[Invariance]) -> list[int]:
    """A number for each state, the same for states that can be swapped under all the priors."""
    classes = list(range(size)) if invariances else [0] * size
    for i, j in itertools.combinations(range(size), 2) if invariances else ():
        swap = np.arange(size)
        swap[[i, j]] = j, i
        if classes[i] == i and classes[j] == j and all(keeps(swap) for keeps in invariances):
            classes[j] = i
    return classes
