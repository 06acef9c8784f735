"""The kernels for small matrices and tensors, against NumPy."""

from itertools import permutations

import numpy as np
import pytest

from langevinfit.inference.recursions import carry_cumulant
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import chained, cubed, gram

POINTS = 1, 32, 77


def tensors(rng, n, points):
    T = rng.normal(size=(n, n, n, points))
    return sum(T.transpose(*order, 3) for order in permutations(range(3)))


@pytest.mark.parametrize("points", POINTS)
@pytest.mark.parametrize(("rows", "n"), [(1, 1), (2, 4), (5, 3)])
def test_a_matrix_turns_all_three_indices(rng, rows, n, points):
    A, T = rng.normal(size=(rows, n, points)), tensors(rng, n, points)
    expected, added = np.einsum("iak,jbk,lck,abck->ijlk", A, A, A, T), tensors(rng, rows, points)
    np.testing.assert_allclose(cubed(A, T), expected, atol=1e-11)
    np.testing.assert_allclose(cubed(A, T, added), expected + added, atol=1e-11)


@pytest.mark.parametrize("n", [1, 3, 8, 9])
def test_a_cumulant_is_carried_from_point_to_point(rng, n):
    T, added = rng.normal(size=(n, n, 5)) / n, tensors(rng, n, 5)
    carried = (k := tensors(rng, n, 1)[..., 0]).copy()
    before = carry_cumulant(T, added, carried)
    for point in range(5):
        np.testing.assert_allclose(before[..., point], k, atol=1e-11)
        k = np.einsum("ia,jb,lc,abc->ijl", *[T[..., point]] * 3, k) + added[..., point]
    np.testing.assert_allclose(carried, k, atol=1e-11)


@pytest.mark.parametrize("points", POINTS)
def test_the_chain_rule_leaves_the_later_directions(rng, points):
    slopes, inner = rng.normal(size=(3, 3, 5, points)), rng.normal(size=(3, 7, points))
    slopes = slopes + slopes.swapaxes(0, 1)
    expected = np.einsum("ijmk,mpk->ijpk", slopes[:, :, :3], inner), slopes[:, :, 3:]
    np.testing.assert_allclose(chained(slopes, inner), np.concatenate(expected, 2), atol=1e-12)


@pytest.mark.parametrize("rows", [0, *POINTS])
@pytest.mark.parametrize("columns", [5, 8, 40, 264])
def test_gram_matrices(rng, rows, columns):
    X = rng.normal(size=(rows, columns))
    np.testing.assert_allclose(gram(X), np.einsum("ki,kj->ij", X, X), atol=1e-11)


@pytest.mark.parametrize("dim", [1, 2, 4])
def test_indefinite_matrices_are_those_with_a_negative_eigenvalue(rng, dim):
    roots, floor = rng.normal(size=(600, dim, dim + 2)), 0.3 * np.eye(dim) + 0.1
    matrices = roots @ roots.mT
    matrices[300] = floor + 1.0  # above it by a singular matrix
    expected = np.flatnonzero(np.linalg.eigvalsh(matrices - floor)[:, 0] < -1e-12)
    packed = symmetric.pack(matrices.T)
    packed[-1, expected[0]] = np.nan
    assert 10 < len(expected) < 500
    assert symmetric.indefinite(packed, symmetric.pack(floor)).tolist() == expected[1:].tolist()
