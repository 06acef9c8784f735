"""Inverting information matrices under a condition cap that knows no units."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from langevinfit.numerics.arrays import Floats

CONDITION_CAP = 1e10


def _spectrum(matrix: Floats, ties: Floats | None) -> tuple[Floats, Floats, Floats]:
    """Scales, eigenvalues relative to the cap's floor, and eigenvectors, after equilibration.

    Under `ties`, which are independent rows, it is over the directions x with ties @ x = 0.
    """
    diagonal = np.diag(matrix)
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    balanced = matrix / np.outer(scale, scale)
    if ties is None or not len(ties):
        values, vectors = np.linalg.eigh(balanced)
    else:
        allowed = np.linalg.qr((ties / scale).T, mode="complete").Q[:, len(ties) :]
        values, vectors = np.linalg.eigh(allowed.T @ balanced @ allowed)
        vectors = allowed @ vectors
    floor = values.max(initial=1.0) / CONDITION_CAP
    return scale * np.sqrt(floor), values / floor, vectors


def inverse_root(matrix: Floats, ties: Floats | None = None) -> Floats:
    """R with R R^T the inverse. The cap keeps steps bounded along unidentified directions."""
    scale, values, vectors = _spectrum(matrix, ties)
    return vectors / np.sqrt(np.maximum(values, 1.0)) / scale[:, None]


def any_inverse_root(matrix: Floats, ties: Floats | None = None) -> Floats:
    """As `inverse_root`, but not along the axes. Cholesky's will do where the cap is far off."""
    if ties is not None or not len(matrix) or not (diagonal := matrix.diagonal()).min() > 0:
        return inverse_root(matrix, ties)
    scale = np.sqrt(diagonal)[:, None]
    upper, failed = dpotrf(balanced := matrix / scale / scale.T)
    root = dtrtri(upper)[0]
    # Norms bound the largest eigenvalues of the matrix and of its inverse from above.
    if failed or not np.linalg.norm(balanced) * np.vdot(root, root) < CONDITION_CAP:
        return inverse_root(matrix)
    return root / scale


def capped_inverse(matrix: Floats, ties: Floats | None = None) -> Floats:
    root = any_inverse_root(matrix, ties)
    return root @ root.T


def null_space(matrix: Floats, ties: Floats | None = None) -> Floats:
    """Columns: the directions held only by the cap, each one capped standard error long."""
    scale, values, vectors = _spectrum(matrix, ties)
    return vectors[:, values < 1.0] / scale[:, None]


def at_least(root: Floats, error: Floats, square: float) -> Floats:
    """The root of a covariance, widened if need be until this error is one standard error.

    `square` is that of its length in standard errors before.
    """
    return np.column_stack([root, np.sqrt(1 - 1 / max(square, 1.0)) * error])


def covariance_root(covariance: Floats) -> Floats:
    """R with R R^T the covariance. It has no columns for what is held fixed."""
    scale = np.sqrt(np.maximum(np.diag(covariance), 0.0))
    free = np.flatnonzero(scale)
    correlation = covariance[np.ix_(free, free)] / np.outer(scale[free], scale[free])
    values, vectors = np.linalg.eigh(correlation)
    root = np.zeros((len(scale), len(free)))
    root[free] = scale[free, None] * vectors * np.sqrt(np.maximum(values, 0.0))
    return root
