"""Emissions of several columns."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from bayeshsmm.basics import Array, Params
from bayeshsmm.data import Sequences
from bayeshsmm.data.symbols import distinct_labels
from bayeshsmm.families import beliefs
from bayeshsmm.families.constraints import Covariance, Real
from bayeshsmm.families.emission.base import Emission, along
from bayeshsmm.families.emission.continuous import Normal
from bayeshsmm.families.namespace import Namespace

__all__ = ["Independent", "MvNormal"]


def _standard_deviations(law: Mapping[str, Array]) -> Array:
    return np.sqrt(np.diagonal(law["cov"], axis1=-2, axis2=-1))


class MvNormal(Emission):
    r"""Rows of correlated normal values. Missing channels are summed out.

    .. math:: f(y) \propto \exp(-(y - \mu)^\top \Sigma^{-1} (y - \mu) / 2)

    Parameters
    ----------
    mu : array, optional
        The mean, by state and channel.
    cov : array, optional
        The covariance matrix Σ of each state.
    channels : sequence, optional
        The names of the columns. Once a fit has found them, they are picked by name.

    See Also
    --------
    Normal, Independent

    Notes
    -----
    Support: rows of real numbers. Mean: mu.

    Default prior: `mu` is normal around the mean of the data and wider than they are; the Cholesky
    factor of `cov` is inverse gamma on the diagonal and normal below it. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.MvNormal(mu=[[0, 0], [3, 3]], cov=[[1, 0.5], [0.5, 1]])
    >>> model = bh.HMM(emission=law, transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model.viterbi([[0.1, 0.3], [2.9, None], [3.2, 2.6]])[0].tolist()
    [0, 1, 1]
    """

    parameters = {
        "mu": Real(("channel",), role="mean", unit=_standard_deviations, prior=beliefs.typical),
        "cov": Covariance(("channel", "other_channel"), role="scale"),
    }
    options = {"channels": None}
    vector = sums_out_channels = True

    def checked_options(self) -> dict[str, Any]:
        channels = self.channels
        if channels is None:
            axes = [axis for name in self.given if (axis := self.last_axis(name))]
            channels = min(axes, key=lambda axis: isinstance(axis, range), default=None)
        return {"channels": None if channels is None else distinct_labels(channels, "channels")}

    @property
    def columns(self) -> tuple[Any, ...] | None:
        unnamed = self.channels is None or self.channels == tuple(range(len(self.channels)))
        return None if unnamed else self.channels

    def coords(self) -> dict[str, tuple[Any, ...] | None]:
        return {"channel": self.channels, "other_channel": self.channels}

    def adapted(self, sequences: Sequences, column: int) -> Self:
        found = sequences.values.shape[1]
        if self.channels is not None and len(self.channels) != found:
            raise ValueError(
                f"This MvNormal has {len(self.channels)} channels, but the data have shape "
                f"{sequences.values.shape}. Give one row per time step and one column per channel."
            )
        channels = self.columns or sequences.columns or tuple(range(found))
        return self if channels == self.channels else self.replace(channels=channels)

    def numbered(self, size: int) -> Self:
        return self.replace(channels=range(size))

    def marginals(self, params: Params) -> list[tuple[Emission, Params]]:
        mu, sigma = params["mu"], _standard_deviations(params)
        return [(Normal(), {"mu": mu[..., c], "sigma": sigma[..., c]}) for c in range(mu.shape[-1])]

    def check_estimable(self, sequences: Sequences) -> None:
        if self.cov is not None:
            return
        rows = self.codes(sequences, 0)
        complete = rows[~np.isnan(rows).any(1)]
        for c, channel in enumerate(self.channels):
            if np.isnan(rows[:, c]).all():
                raise ValueError(f"The column {channel!r} has no values. Drop it.")
            centred = complete[:, : c + 1] - complete[:1, : c + 1]
            scaled = centred / (np.linalg.norm(centred, axis=0) + 1e-300)
            if len(complete) > 10 * rows.shape[1] and np.linalg.matrix_rank(scaled, tol=1e-10) <= c:
                raise ValueError(
                    f"The column {channel!r} is constant, or follows from those before it, so no "
                    "covariance can be estimated. Drop it."
                )

    def codes(self, sequences: Sequences, column: int) -> Array:
        return np.column_stack([sequences.numbers(c) for c in range(len(self.channels))])

    def without_gaps(self, x: Array, seen: Array | None) -> Array:
        """[U, C] if no row is partly missing; else [U, 2, C], values and where they are seen."""
        present = ~np.isnan(x)
        filled = np.where(present, x, np.nansum(x, 0) / np.maximum(present.sum(0), 1))
        partly = (present.any(1) != present.all(1)).any()
        return np.stack([filled, present], axis=1) if partly else filled

    def features(self, x: Array) -> Array:
        return x if x.ndim == 2 else x[:, 0]

    def log_density(self, xp: Namespace, x: Array, mu: Array, cov: Array) -> Array:
        # Each channel given those before it; a missing one is skipped, which sums it out.
        values = x if x.ndim == 2 else x[:, 0]
        residuals = [values[:, c] - mu[..., c] for c in range(len(self.channels))]
        density: Any = 0.0
        for c, residual in enumerate(residuals):
            seen, variance = 1.0 if x.ndim == 2 else x[:, 1, c], cov[..., 0, 0]
            term = residual**2 * (-0.5 * seen / variance)
            density = density + term - 0.5 * seen * xp.log(2 * np.pi * variance)
            gain = cov[..., 1:, 0] * (seen / variance)[..., None]
            for later in range(c + 1, len(residuals)):
                residuals[later] = residuals[later] - gain[..., later - c - 1] * residual
            cov = cov[..., 1:, 1:] - gain[..., None] * cov[..., :1, 1:]
        return density

    def estimate(self, x: Array, weights: Array) -> Params:
        values, shares = self.features(x), weights / weights.sum(1, keepdims=True)
        mu = shares @ values
        cov = [(values - m).T * w @ (values - m) for m, w in zip(mu, shares, strict=True)]
        return {"mu": mu, "cov": cov + np.eye(len(mu[0])) * (1e-14 * np.array(cov) + 1e-300)}

    def is_exact(self, x: Array) -> bool:
        return x.ndim == 2

    def score(self, x: Array, weights: Array, params: Params, names: list[str]) -> Params:
        if params["mu"].shape[1] > 1:
            return super().score(x, weights, params, names)
        mu, cov = params["mu"][:, 0], params["cov"][:, 0]
        on_mu, on_cov = np.zeros(mu.shape), np.zeros(cov.shape)
        for rows, channels in self._patterns(x):
            values, block = self.features(x)[rows][:, channels], np.ix_(channels, channels)
            for i, weight in enumerate(weights[:, rows]):
                precision = np.linalg.inv(cov[i][block])
                pull = (values - mu[i, channels]) @ precision
                on_mu[i, channels] += weight @ pull
                on_cov[i][block] += (pull.T * weight @ pull - weight.sum() * precision) / 2
        factor = np.linalg.cholesky(cov)
        on_factor, eye = 2 * on_cov @ factor, np.eye(mu.shape[1])
        diagonal = (factor * eye).sum(-1, keepdims=True)
        linked = np.tril(on_factor * diagonal, -1) + eye * (on_factor * factor).sum(
            -1, keepdims=True
        )
        return {"mu": on_mu[:, None], "cov": linked[:, None]}

    def _patterns(self, x: Array) -> list[tuple[Any, Array]]:
        """The rows that share each set of observed channels."""
        if x.ndim == 2:
            return [(slice(None), np.arange(x.shape[1]))]
        packed = np.packbits(x[:, 1] > 0, axis=1)
        keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
        _, first, which = np.unique(keys, return_index=True, return_inverse=True)
        return [(which == k, np.flatnonzero(x[row, 1])) for k, row in enumerate(first)]

    def draw_along(
        self, rng: np.random.Generator, params: Params, states: Array, rows: Array, ends: Array
    ) -> Array:
        noise = rng.standard_normal((len(states), len(self.channels)))
        factors = np.linalg.cholesky(params["cov"])
        for c in reversed(range(len(self.channels))):
            noise[:, c] = (along(factors[:, :, c], states, rows) * noise).sum(1)
        return noise + along(params["mu"], states, rows)

    def spread(self, params: Params) -> Array:
        """The standard deviation of each channel given the others."""
        cov, scale = params["cov"], _standard_deviations(params)
        unit = np.nan_to_num(cov / scale[..., None] / scale[..., None, :])
        inverse = np.linalg.inv(unit + 1e-14 * np.eye(len(self.channels)))
        return scale / np.sqrt(np.abs(np.diagonal(inverse, axis1=-2, axis2=-1)))


class Independent(Emission):
    r"""Several columns, independent given the state, each with its own family.

    .. math:: f(y) = \prod_c f_c(y_c)

    Parameters
    ----------
    **families : family
        By the name of a column. Its parameters are called ``emission_<column>_<parameter>``.

    See Also
    --------
    MvNormal

    Notes
    -----
    Support: that of each column's family. Mean: each column's own.

    Default prior: those of the families. See :doc:`/sampling`.

    Examples
    --------
    >>> import bayeshsmm as bh
    >>> law = bh.emission.Independent(step=bh.emission.Gamma(), angle=bh.emission.VonMises())
    >>> bh.HMM(2, emission=law).unset[:3]
    ('transition', 'emission_step_mu', 'emission_step_sigma')
    """

    vector = True
    families: Mapping[str, Emission]

    def __init__(self, /, **families: Emission) -> None:
        if not families:
            raise ValueError("Name each column's family, as in Independent(step=Gamma()).")
        for column, family in families.items():
            if not isinstance(family, Emission) or family.vector:
                raise TypeError(
                    f"The column {column!r} needs a family for single values, such as Normal(), "
                    f"but has {family!r}."
                )
        self.__dict__.update(
            given={}, labelled={}, _settings={}, families=MappingProxyType(families)
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.families)

    def by_column(self) -> Mapping[Any, Emission]:
        return self.families

    def with_columns(self, families: Mapping[Any, Emission]) -> Emission:
        return type(self)(**families)

    def arguments(self) -> dict[str, Any]:
        return dict(self.families)

    def adapted(self, sequences: Sequences, column: int) -> Self:
        adapted = {
            name: family.adapted(sequences, c)
            for c, (name, family) in enumerate(self.families.items())
        }
        unchanged = all(adapted[name] is family for name, family in self.families.items())
        return self if unchanged else type(self)(**adapted)

    def in_order(self, coords: Mapping[str, Any]) -> Self:
        return type(self)(**{k: family.in_order(coords) for k, family in self.families.items()})


del Independent.__signature__  # type: ignore[attr-defined]
