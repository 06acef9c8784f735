"""The information of any subset of a library, (1/2) M_s^T G_ss^-1 M_s, as least squares."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import qr, solve_triangular

from langevinfit.checks import as_numbers
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats, Ints, Mask

# A support is a set of units. A unit is one term, or a group of terms that enter together.
Support = frozenset[int]


def as_support(chosen: Mask) -> Support:
    return frozenset(np.flatnonzero(chosen).tolist())


class Scorer:
    """With G = X^T X and M = X^T b, the information is half the square of b's projection on X_s.

    Columns are scaled to length one, so that units drop out. A `ridge` at the level of rounding
    makes them independent: a term that repeats others then adds nothing, and needs no special case.
    The terms that must stay are projected out once, and the rest are ordered unit by unit.
    """

    def __init__(
        self,
        X: Floats,
        b: Floats,
        ridge: float,
        keep: Sequence[int] = (),
        groups: Iterable[Sequence[int]] = (),
    ) -> None:
        self.p = X.shape[1]
        lengths = np.linalg.norm(X, axis=0)
        self._scale = np.where(lengths > 0, lengths, 1.0)
        listed = [np.ravel(group).tolist() for group in groups]
        self.kept, self.units = _units(self.p, np.ravel(keep).tolist(), listed)
        self._order = np.concatenate([self.kept, *self.units])
        padded = np.block([[X / self._scale, b[:, None]], [ridge * np.eye(self.p, self.p + 1)]])
        ordered = np.asarray(padded[:, np.append(self._order, self.p)], np.float64)
        self._triangle: Floats = np.asarray(qr(ordered, mode="r")[0][: self.p], np.float64)

        first = len(self.kept)
        self.X, self.b = self._triangle[first:, first:-1], self._triangle[first:, -1]
        self.base_info = float(np.sum(self._triangle[:first, -1] ** 2) / 2)
        self.total_info = self.base_info + float(self.b @ self.b / 2)
        self.widths = np.array([len(unit) for unit in self.units], np.int64)
        self.first_column = np.cumsum(self.widths) - self.widths
        self.everything = frozenset(range(len(self.units)))

    @classmethod
    def from_gram(
        cls, M: Any, G: Any, keep: Sequence[int] = (), groups: Iterable[Sequence[int]] = ()
    ) -> "Scorer":
        M, G = as_numbers(M, "M"), as_numbers(G, "G")
        if M.ndim != 1 or not M.size or G.shape != M.shape * 2 or not np.isfinite(G + M).all():
            raise InputError("M must be a finite vector, and G a square matrix of the same length.")
        lengths = np.sqrt(np.maximum(np.diag(G), 0.0))
        scale = np.where(lengths > 0, lengths, 1.0)
        G = G / np.outer(scale, scale)
        values, vectors = np.linalg.eigh(G)
        if not np.allclose(G, G.T, atol=1e-6) or values[0] < -1e-6:
            raise InputError("G must be symmetric and positive semi-definite, as a Gram matrix is.")
        real = values > 1e-14 * len(M)
        if np.linalg.norm((M / scale) @ vectors[:, ~real]) > 1e-5 * np.linalg.norm(M / scale):
            raise InputError("M has a part that G cannot reach. Compute both from one design.")
        roots, vectors = np.sqrt(values[real]), vectors[:, real]
        return cls((vectors * roots).T * lengths, (M / scale) @ vectors / roots, 1e-8, keep, groups)

    def terms(self, support: Support) -> list[int]:
        """The library's indices, with those that must stay."""
        return sorted(np.concatenate([self.kept, *(self.units[u] for u in support)]).tolist())

    def size(self, support: Support) -> int:
        return len(self.kept) + int(self.widths[list(support)].sum())

    def info(self, support: Support) -> float:
        return self.base_info + float(np.sum((self.b @ self._factor(support)[0]) ** 2) / 2)

    def coefficients(self, support: Support) -> Floats:
        """In the order of `terms`."""
        columns = np.append(np.arange(len(self.kept)), len(self.kept) + self.columns(support))
        basis, triangle = qr(self._triangle[:, columns], mode="economic")
        terms = self._order[columns]
        values = solve_triangular(triangle, self._triangle[:, -1] @ basis) / self._scale[terms]
        return values[np.argsort(terms)]

    def in_terms(self, vectors: Floats) -> Floats:
        """The coefficients of the whole library, (p, columns), that fit these values of `b`."""
        padded = np.vstack([np.zeros((len(self.kept), vectors.shape[1])), vectors])
        values = solve_triangular(self._triangle[:, :-1], padded)
        return values[np.argsort(self._order)] / self._scale[:, None]

    def additions(self, support: Support) -> tuple[Ints, Floats]:
        """The units outside the support, and the information with each one added."""
        basis, outside, directions = self.extensions(support)
        seen = self.b @ basis
        gains = _projections(directions, self.b - basis @ seen, self.widths[outside])
        return outside, self.base_info + seen @ seen / 2 + gains

    def extensions(self, support: Support) -> tuple[Floats, Ints, Floats]:
        """An orthonormal basis of the support, the units outside it, and the columns each adds."""
        basis = self._factor(support)[0]
        outside = np.array(sorted(self.everything - support), np.int64)
        rest = self.X[:, self.columns(self.everything - support)]
        for _ in range(2):  # the second round restores what cancellation lost
            rest = rest - basis @ (basis.T @ rest)
        return basis, outside, _orthonormal(rest, self.widths[outside])

    def removals(self, support: Support) -> tuple[Ints, Floats]:
        """The units of the support, and the information with each one dropped."""
        basis, triangle = self._factor(support)
        inside, seen = np.array(sorted(support), np.int64), self.b @ basis
        # Row j of the inverse is the direction that only column j can reach.
        own = solve_triangular(triangle, np.eye(len(triangle))).T
        losses = _projections(_orthonormal(own, self.widths[inside]), seen, self.widths[inside])
        return inside, self.base_info + seen @ seen / 2 - losses

    def leaders(self, units: Ints, infos: Floats, count: int) -> Iterator[tuple[int, float]]:
        """The `count` units of each width that have most information, and that information."""
        for width in np.unique(self.widths[units]):
            same = np.flatnonzero(self.widths[units] == width)
            for i in same[np.argsort(-infos[same], kind="stable")[:count]]:
                yield int(units[i]), infos[i]

    def columns(self, support: Support) -> Ints:
        chosen = np.zeros(len(self.units), bool)
        chosen[list(support)] = True
        return np.flatnonzero(np.repeat(chosen, self.widths))

    def _factor(self, support: Support) -> tuple[Floats, Floats]:
        basis, triangle = qr(self.X[:, self.columns(support)], mode="economic", check_finite=False)
        return np.asarray(basis, np.float64), np.asarray(triangle, np.float64)


def _orthonormal(columns: Floats, widths: Ints) -> Floats:
    """The columns, made orthonormal within each run of `widths`."""
    out, first = columns / np.linalg.norm(columns, axis=0), np.cumsum(widths) - widths
    for width in set(widths[widths > 1].tolist()):
        runs = first[widths == width, None] + np.arange(width)
        out[:, runs] = np.linalg.qr(columns[:, runs].transpose(1, 0, 2))[0].transpose(1, 0, 2)
    return out


def _projections(directions: Floats, target: Floats, widths: Ints) -> Floats:
    """Half the squared projection of the target on each run of `widths` orthonormal columns."""
    run = np.repeat(np.arange(len(widths)), widths)
    return np.bincount(run, (target @ directions) ** 2, len(widths)) / 2


def _units(p: int, keep: list[int], groups: list[list[int]]) -> tuple[Ints, list[Ints]]:
    """Groups that share a term merge, and a group with a term that must stay stays whole."""
    together = np.eye(p + 1, dtype=bool)
    for group in (keep, *groups):
        if not all(type(j) is int and 0 <= j < p for j in group):
            raise InputError(f"{group} must be indices of terms, from 0 to {p - 1}.")
        together[p if group is keep else group[:1], group] = True
    from scipy.sparse.csgraph import connected_components  # slow to import

    label = connected_components(together, directed=False)[1]
    units = [np.flatnonzero(label[:p] == each) for each in np.unique(label) if each != label[p]]
    return np.flatnonzero(label[:p] == label[p]), units
