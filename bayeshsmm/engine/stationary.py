"""The stationary law of a transition table, and its derivative."""

import math

import numpy as np

from bayeshsmm.engine.jit import kernel, routine
from bayeshsmm.engine.layout import Floats
from bayeshsmm.engine.logs import NEVER, log_add

# Standing in for log 0, this gives a reducible chain the limit of the irreducible ones near it.
_RARE = -1e5
_MOST_TO_ELIMINATE = 64
_MOST_SWEEPS = 100_000


@routine
def _reduce(log_transition: Floats) -> tuple[Floats, Floats, Floats]:
    """Remove the states one by one (Grassmann, Taksar and Heyman), which never subtracts."""
    S, A = log_transition.shape
    flow, out, weight = np.full((S, S), _RARE), np.full(S, NEVER), np.full(S, NEVER)
    for i in range(S):
        for a in range(A):
            if log_transition[i, a] > _RARE:
                flow[i, i * A % S + a] = log_transition[i, a]
    for k in range(S - 1, 0, -1):
        for j in range(k):
            out[k] = log_add(out[k], flow[k, j])
        for i in range(k):
            for j in range(k):
                flow[i, j] = log_add(flow[i, j], flow[i, k] + flow[k, j] - out[k])
    weight[0] = 0.0
    for k in range(1, S):
        for i in range(k):
            weight[k] = log_add(weight[k], weight[i] + flow[i, k] - out[k])
    return flow, out, weight


@routine
def _iterate(log_transition: Floats, source: Floats, forwards: bool) -> Floats:
    """The fixed point of x = xP, or of x = Px + source, for a large table of contexts."""
    S, A = log_transition.shape
    matrix = np.empty((S, A))
    for i in range(S):
        for a in range(A):
            matrix[i, a] = math.exp(log_transition[i, a])
    x, moved = np.full(S, 1.0 / S), np.empty(S)
    for _ in range(_MOST_SWEEPS):
        for i in range(S):
            moved[i] = source[i]
        for i in range(S):
            first = i * A % S
            for a in range(A):
                if forwards:
                    moved[first + a] += x[i] * matrix[i, a]
                else:
                    moved[i] += matrix[i, a] * x[first + a]
        change, size = 0.0, 0.0
        for i in range(S):
            step = 0.75 * (moved[i] - x[i])  # a full step would circle on a periodic chain
            x[i] += step
            change, size = change + abs(step), size + abs(x[i])
        if not change > 1e-14 * size:
            break
    return x


@kernel
def log_stationary(log_transition: Floats) -> Floats:
    """The log stationary law of an [S, A] table laid out as in `Chain`."""
    S, A = log_transition.shape
    if max(A, _MOST_TO_ELIMINATE) < S:
        law = _iterate(log_transition, np.zeros(S), True)
        for i in range(S):
            law[i] = math.log(law[i])
    else:
        law = _reduce(log_transition)[2]
    whole = NEVER
    for i in range(S):
        whole = log_add(whole, law[i])
    for i in range(S):
        law[i] = law[i] - whole if law[i] - whole > _RARE / 2 else NEVER
    return law


@routine
def pull_stationary(log_transition: Floats, pull: Floats, gradient: Floats) -> None:
    """Add to `gradient` the effect of `pull`, a gradient in the log law that sums to zero."""
    S, A = log_transition.shape
    if max(A, _MOST_TO_ELIMINATE) < S:
        law = _iterate(log_transition, np.zeros(S), True)
        for i in range(S):
            pull[i] = pull[i] / law[i] if law[i] > 0.0 else 0.0
        potential = _iterate(log_transition, pull, False)
        for i in range(S):
            for a in range(A):
                gain = potential[i * A % S + a] - potential[i] + pull[i]
                gradient[i, a] += law[i] * math.exp(log_transition[i, a]) * gain
        return
    flow, out, weight = _reduce(log_transition)
    on_flow, on_out = np.zeros((S, S)), np.zeros(S)
    for k in range(S - 1, 0, -1):
        on_out[k] -= pull[k]
        for i in range(k):
            part = pull[k] * math.exp(weight[i] + flow[i, k] - out[k] - weight[k])
            pull[i] += part
            on_flow[i, k] += part
    for k in range(1, S):
        for i in range(k):
            for j in range(k):
                part = on_flow[i, j] * math.exp(flow[i, k] + flow[k, j] - out[k] - flow[i, j])
                on_flow[i, k] += part
                on_flow[k, j] += part
                on_out[k] -= part
        for j in range(k):
            on_flow[k, j] += on_out[k] * math.exp(flow[k, j] - out[k])
    for i in range(S):
        for a in range(A):
            j = i * A % S + a
            gradient[i, a] += on_flow[i, j] * math.exp(log_transition[i, a] - flow[i, j])
