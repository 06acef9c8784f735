"""The compiled passes from the end of each track to its start."""

import numpy as np

from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import kernel


@kernel
def backward(
    weights: Floats, ends: Mask, source: Ints, target: Ints, merged: Ints, kept: int
) -> None:
    """In place. Given its slot, a branch is taken to tell nothing more of the later frames."""
    later, filtered = np.zeros(kept + len(merged)), np.zeros(kept)
    for k in range(len(weights) - 1, -1, -1):
        if not ends[k]:
            filtered[:] = 1e-300
            for c in range(len(target)):
                filtered[target[c]] += weights[k, c]
            for s in range(len(merged)):
                total = 0.0
                for slot in range(merged[s, 0], merged[s, 1]):
                    total += filtered[slot]
                for slot in range(merged[s, 0], merged[s, 1]):
                    later[slot] += later[kept + s] * (filtered[slot] / total)
            for c in range(len(target)):
                weights[k, c] = later[target[c]] * (weights[k, c] / filtered[target[c]])
        later[:] = 0.0
        for c in range(len(source)):
            later[source[c]] += weights[k, c]


@kernel
def viterbi(pairs: Floats, start: Mask, ends: Ints) -> None:
    """The states at both ends of each interval, on the likeliest path of the chain in which they
    have the joint probabilities `pairs`, (rows, states, states)."""
    rows, n, _ = pairs.shape
    best, before = np.zeros((rows + 1, n)), np.zeros((rows, n), np.int64)
    for k in range(rows):
        best[k + 1] = -np.inf
        for i in range(n):
            given = 1e-300
            for j in range(n):
                given += pairs[k, i, j]
            so_far = 0.0 if start[k] else best[k, i] - np.log(given)
            for j in range(n):
                score = so_far + np.log(pairs[k, i, j])
                if score > best[k + 1, j]:
                    best[k + 1, j], before[k, j] = score, i
    state = 0
    for k in range(rows - 1, -1, -1):
        if k == rows - 1 or start[k + 1]:
            for j in range(n):
                state = j if best[k + 1, j] > best[k + 1, state] else state
        ends[0, k], ends[1, k] = before[k, state], state
        state = before[k, state]
