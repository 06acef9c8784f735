"""From the steps that were seen in a focal slab to the molecules that took them.

Only windows of successive frames are counted, each as long as the shortest track. No filter on the
tracks' lengths has then removed any, and bleaching removes the same share of every kind. What is
left to allow for is the chance that a molecule stays in the slab through a window.
"""

import numpy as np
from scipy.linalg import expm
from scipy.special import ndtr

from langevinfit.estimators.states.search import most_nodes
from langevinfit.inference.switching.graph import graph, nodes
from langevinfit.numerics.arrays import Floats

_LAYERS = 24  # of half the slab, the thinnest at its face
_NODES = 4  # at most, at which a switch may fall
_ROUNDS = 12  # of the fixed point; a given number keeps the result smooth in the parameters


def of_molecules(
    time: Floats, switches: Floats, variances: Floats, window: int
) -> tuple[Floats, Floats]:
    """The time in each state, (n,), and the switches, (n, n), had no molecule left the slab.

    The time is in frames. `variances` are those of a step in each state, over the depth squared,
    and the `window` is a number of steps.
    """
    n = len(time)
    count = min(most_nodes(n), _NODES) * bool(switches.any())
    paths, (bounds, weights), unit = graph(n, count, False).paths, nodes(count), np.eye(n)
    within, first, last = np.diff(bounds) @ unit[paths], paths[:, 0], paths[:, -1]
    turns = unit[paths[:, :-1]].mT @ unit[paths[:, 1:]] * (1 - unit)
    layers, moves = _moves(within @ variances, _LAYERS if window > 1 else 1)
    whole, all_switches = time, switches
    for _ in range(_ROUNDS if count else 1):
        R = all_switches / whole[:, None]
        chances = np.ones(len(paths))
        for node, share in enumerate(weights):
            P = expm((R - np.diag(R.sum(axis=1))) * share)
            chances *= np.maximum(P[paths[:, node], paths[:, node + 1]], 1e-100)
        step = np.zeros((n, n, *moves.shape[1:]))
        np.add.at(step, (first, last), chances[:, None, None] * moves)
        before, after = [np.outer(whole, layers)], [np.ones((n, len(layers)))]
        for _ in range(window - 1):
            before.append(np.einsum("ia,ijab->jb", before[-1], step))
            after.append(np.einsum("ijab,jb->ia", step, after[-1]))
        ends = np.einsum("kia,kjb->ijab", before, after[::-1])[first, last] / window
        seen, taken = chances * np.sum(ends * moves, axis=(1, 2)), chances * whole[first]
        whole = time * (taken @ within) / np.maximum(seen @ within, 1e-300)
        all_switches = switches * (turns.T @ taken / np.maximum(turns.T @ seen, 1e-300)).T
    return whole, all_switches


def _moves(variances: Floats, count: int) -> tuple[Floats, Floats]:
    """The share of the slab in each of so many layers, with its mirror image; and the chance of a
    free step from each to each, (variances, layers, layers)."""
    half = (1 - np.cos(np.linspace(0, np.pi / 2, count + 1))) / 2
    size = np.sqrt(np.maximum(variances, 1e-30))[:, None, None]

    def between(edges: Floats) -> Floats:
        """From the second integral of the Gaussian, less its part that grows without bound."""
        u = np.abs(half[:, None] - edges) / size
        twice = size * (np.exp(-(u**2) / 2) / np.sqrt(2 * np.pi) - u * ndtr(-u))
        return -np.diff(np.diff(twice, axis=1), axis=2)

    widths = np.diff(half)
    return 2 * widths, np.eye(count) - (between(1 - half) - between(half)) / widths[:, None]
