"""Functions made of others: sums, stacks, and changes of parameters that condition them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag, qr, solve_triangular

from langevinfit.data.points import Covariates, Points
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.terms.functions.function import Field, Function, Local

_WELL_CONDITIONED = 1e-3  # the least part of a term that the terms before it do not explain
_DEPENDENT = 1e-11


class Sum(Function):
    """The sum of several functions. `places` gives the indices of each part's parameters."""

    def __init__(self, parts: Sequence[Function], places: Sequence[Sequence[int]]) -> None:
        self._parts = [(f, np.array(at, np.int64)) for f, at in zip(parts, places, strict=True)]
        self.outputs, self.to_user = parts[0].outputs, np.zeros((sum(map(len, places)),) * 2)
        self.curved = any(part.curved for part in parts)
        self.covariates = frozenset[str]().union(*(part.covariates for part in parts))
        self.linear = all(part.linear for part in parts)
        entries, first = [], 0
        for part, at in self._parts:
            self.to_user[np.ix_(at, at)] = part.to_user
            parameter, output, row = part.entries.T
            entries.append(np.column_stack([at[parameter], output, first + np.arange(len(row))]))
            first += len(row)
        self.entries = np.concatenate(entries)

    def field(self, theta: Floats) -> Field:
        fields = [(part.field(theta[at]), part.entries[:, 2]) for part, at in self._parts]

        def evaluate(state: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            parts = [(field(state, cov, covariates, terms), rows) for field, rows in fields]
            value, jacobian = (np.sum([local[k] for local, _ in parts], axis=0) for k in (0, 1))
            by_theta = [local.terms[rows if terms else slice(0)] for local, rows in parts]
            return Local(value, jacobian, np.concatenate(by_theta))

        return evaluate


class Stacked(Function):
    """Several functions as one, with their outputs in turn, and their parameters likewise."""

    def __init__(self, parts: Sequence[Function]) -> None:
        self._parts, self.to_user = parts, block_diag(*(part.to_user for part in parts))
        self.outputs, self.linear = sum(p.outputs for p in parts), all(p.linear for p in parts)
        self.covariates = frozenset[str]().union(*(part.covariates for part in parts))
        self._firsts = np.cumsum([(0, 0), *((p.n_params, p.outputs) for p in parts)], axis=0)
        own = [p.entries[:, :2] + first for p, first in zip(parts, self._firsts, strict=False)]
        self.entries = np.column_stack([np.concatenate(own), np.arange(sum(map(len, own)))])

    def field(self, theta: Floats) -> Field:
        each = zip(self._parts, np.split(theta, self._firsts[1:-1, 0]), strict=True)
        fields = [(part.field(own), part.entries[:, 2]) for part, own in each]

        def evaluate(state: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            parts = [(field(state, cov, covariates, terms), rows) for field, rows in fields]
            value, jacobian = (np.concatenate([local[k] for local, _ in parts]) for k in (0, 1))
            by_theta = [local.terms[rows if terms else slice(0)] for local, rows in parts]
            return Local(value, jacobian, np.concatenate(by_theta))

        return evaluate


class Mixed(Function):
    """A function with new parameters theta, where those of the original are `mix @ theta`."""

    def __init__(self, function: Function, mix: Floats) -> None:
        self._function, self._mix, self.curved = function, mix, function.curved
        self.outputs, self.to_user = function.outputs, function.to_user @ mix
        self.linear, self.covariates = function.linear, function.covariates
        self._blocks, entries = [], list[tuple[int, int, int]]()
        for output in range(function.outputs):
            theirs, _, rows = function.entries[function.entries[:, 1] == output].T
            ours = np.flatnonzero(mix[theirs].any(axis=0))
            self._blocks.append((mix[np.ix_(theirs, ours)].T, rows))
            entries += [(j, output, row) for row, j in enumerate(ours.tolist(), len(entries))]
        self.entries = np.array(entries, np.int64).reshape(-1, 3)

    def field(self, theta: Floats) -> Field:
        field = self._function.field(self._mix @ theta)

        def evaluate(state: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            local = field(state, cov, covariates, terms)
            if not terms:
                return local
            mixed = [weights @ local.terms[rows] for weights, rows in self._blocks]
            return local._replace(terms=np.concatenate(mixed))

        return evaluate


# Calls a function on the evaluation points of each chunk of the data, and gives its answers.
OverPoints = Callable[[Callable[[Points], Any]], list[Any]]


def conditioned(
    function: Function, theta: Floats, over_points: OverPoints, always: bool = False
) -> Function:
    """Orthonormalise dF/dtheta over the data, if its columns are nearly collinear or `always`."""
    p, (parameter, output, _) = function.n_params, function.entries.T
    touches = np.zeros((p, function.outputs), bool)
    touches[parameter, output] = True
    groups, mix = coupled(touches), np.eye(p)

    def roots(points: Points) -> tuple[int, list[Floats]]:
        found = [np.zeros((len(group),) * 2) for group in groups]
        for block in points.blocks(p * function.outputs):
            terms = np.nan_to_num(function.sensitivity(theta, points.at(block)), posinf=0, neginf=0)
            for group, triangle in zip(groups, found, strict=True):
                rows = terms[np.ix_(touches[group].any(axis=0), group)].transpose(0, 2, 1)
                triangle[:] = _triangle(np.vstack([triangle, *rows]))
        return points.size, found

    sizes, by_chunk = zip(*over_points(roots), strict=True)
    triangles = [_triangle(np.vstack(of_group)) for of_group in zip(*by_chunk, strict=True)]
    for group, triangle in zip(groups, triangles, strict=True):
        own = novelty(triangle)
        if np.any((own > _DEPENDENT) & (always | (own < _WELL_CONDITIONED))):
            sound = own > _DEPENDENT  # the others are left for the fit to name as unidentified
            root = _triangle(triangle[:, sound]) / np.sqrt(sum(sizes))
            mix[np.ix_(group[sound], group[sound])] = solve_triangular(root, np.eye(len(root)))
    return function if np.array_equal(mix, np.eye(p)) else Mixed(function, mix)


def _triangle(rows: Floats) -> Floats:
    """R of the QR decomposition of these rows, with no negative number on its diagonal."""
    R = qr(rows, mode="r")[0][: rows.shape[1]]
    return np.where(np.diag(R)[:, None] < 0, -R, R)


def coupled(touches: Mask) -> list[Ints]:
    """Groups of terms that share no output with another group; `touches` is (terms, outputs)."""
    linked = np.linalg.matrix_power(touches.T @ touches, touches.shape[1])  # by any chain of terms
    cluster = linked.argmax(axis=1)[touches.argmax(axis=1)]
    return [np.flatnonzero(cluster == label) for label in np.unique(cluster)]


def novelty(columns: Floats) -> Floats:
    """The part of each column that the columns before it do not span, from 0 to 1."""
    basis, own = np.zeros_like(columns.T), np.zeros(columns.shape[1])
    for j, column in enumerate(columns.T):
        rest = column / (np.linalg.norm(column) or 1.0)
        for _ in range(2):  # twice is enough to undo the rounding
            rest = rest - basis[:j].T @ (basis[:j] @ rest)
        own[j] = np.linalg.norm(rest)
        basis[j] = rest / own[j] if own[j] > _DEPENDENT else 0.0
    return own
