"""The part of long data on which the search for a maximum runs."""

import numpy as np

from bayeshsmm.mle.segmentation import features_of
from bayeshsmm.models.binding import DataSample
from bayeshsmm.models.likelihood import Likelihood

_STRETCH, _EVENLY_SPACED, _UNUSUAL = 10_000, 8, 4
#: From this many points on, the search runs on an excerpt.
LONG = 4 * _STRETCH * (_EVENLY_SPACED + _UNUSUAL)


def excerpt_of(likelihood: Likelihood) -> DataSample:
    """Stretches from all over the data, and those that are least like the ones taken, so that a
    rare regime is among them."""
    binding, count = likelihood.binding, len(likelihood.binding.layout.row) // _STRETCH
    features = features_of(likelihood.structure, binding.points, level=True, spread=True)[0]
    rows = binding.layout.row[: count * _STRETCH].reshape(count, _STRETCH)
    means = np.array([features[each].mean(0) for each in rows])
    taken = np.linspace(0, count - 1, _EVENLY_SPACED).astype(int).tolist()
    for _ in range(_UNUSUAL):
        taken.append(int(np.abs(means[:, None] - means[taken]).max(2).min(1).argmax()))
    steps = np.unique(taken)[:, None] * _STRETCH + np.arange(_STRETCH)
    return likelihood.sample.excerpt(steps.ravel())
