"""Polynomial forces in standard units, with exact Gaussian averages."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from math import comb, prod

import numpy as np
from scipy.linalg import qr, solve_triangular

from langevinfit.arrays import Floats, Ints, kernel
from langevinfit.models.protocol import Field, Local
from langevinfit.models.units import Units

Powers = tuple[int, ...]


def powers_up_to(degree: int, variables: int) -> list[Powers]:
    """Every monomial of at most this degree, lowest first."""
    return [
        tuple(factors.count(variable) for variable in range(variables))
        for count in range(degree + 1)
        for factors in combinations_with_replacement(range(variables), count)
    ]


class Moments:
    """Gaussian means of a set of monomials, and of all the monomials that divide them."""

    def __init__(self, wanted: Sequence[Powers]) -> None:
        divisors = {low for powers in wanted for low in _divisors(powers)}
        self.powers = sorted(divisors, key=lambda p: (sum(p), [-k for k in p]))
        self.index = {powers: row for row, powers in enumerate(self.powers)}
        self._exponent = np.array(self.powers, np.int64)
        # The row of each monomial after dividing by each variable; -1 if it has no such factor.
        self._lowered = np.array(
            [
                [self.index.get((*p[:i], p[i] - 1, *p[i + 1 :]), -1) for i in range(len(p))]
                for p in self.powers
            ],
            np.int64,
        )

    def __call__(self, mean: Floats, covariance: Floats) -> Floats:
        out = np.empty((len(self.powers), mean.shape[1]))
        _gaussian_moments(mean, covariance, self._exponent, self._lowered, out)
        return out

    def gradient(self, coefficients: Floats) -> Floats:
        """Coefficients (polynomials, variables, monomials) of the polynomials' derivatives."""
        out = np.zeros((len(coefficients), *self._exponent.T.shape))
        row, variable = np.nonzero(self._exponent)
        factor = self._exponent[row, variable]
        out[:, variable, self._lowered[row, variable]] = coefficients[:, row] * factor
        return out


class Polynomial:
    """A `Model` for terms `monomial * unit vector`, given as (axis, powers) in the user's units.

    Far from the origin the user's monomials are almost collinear. Each is therefore expanded about
    the centre of the data, and the parameters weigh an orthonormal basis of their span.
    """

    def __init__(self, terms: Sequence[tuple[int, Powers]], units: Units) -> None:
        self._moments = Moments([(0,) * len(units.state), *(powers for _, powers in terms)])
        self._dim, self._axis = units.dim, np.array([axis for axis, _ in terms], np.int64)
        self._centre = units.centre[:, None]
        expanded = np.array([self._expand(powers, units) for _, powers in terms])
        expanded = expanded.reshape(len(terms), len(self._moments.powers))
        expanded /= units.force[self._axis, None]

        self._weights = np.zeros_like(expanded)
        self.to_user = np.zeros((len(terms), len(terms)))
        for group in self._independent_groups(terms):
            basis, triangle = qr(expanded[group].T, mode="economic")
            self._weights[group] = basis.T
            self.to_user[np.ix_(group, group)] = solve_triangular(triangle, np.eye(len(group)))

        # A complete library comes out as single monomials, which need no mixing.
        row = np.abs(self._weights).argmax(axis=1)
        self._mixed = not np.array_equal(self._weights, np.eye(expanded.shape[1])[row])
        parameter = np.arange(len(terms))
        self.entries: Ints = np.column_stack(
            [parameter, self._axis, parameter if self._mixed else row]
        )

    def field(self, theta: Floats) -> Field:
        force = (np.eye(self._dim)[:, self._axis] * theta) @ self._weights
        slopes = self._moments.gradient(force)
        both = np.concatenate([force, slopes.reshape(-1, force.shape[1])])

        def evaluate(state: Floats, spread: Floats) -> Local:
            moments = self._moments(state - self._centre, spread)
            values = both @ moments
            jacobian = values[self._dim :].reshape(self._dim, *state.shape)
            terms = self._weights @ moments if self._mixed else moments
            return Local(values[: self._dim], jacobian, terms)

        return evaluate

    def _expand(self, powers: Powers, units: Units) -> Floats:
        """The binomial expansion of a user's monomial in the standard state."""
        out = np.zeros(len(self._moments.powers))
        origin, scale = units.state_origin + units.centre * units.state, units.state
        for low in _divisors(powers):
            out[self._moments.index[low]] = prod(
                comb(n, k) * origin[i] ** (n - k) * scale[i] ** k
                for i, (n, k) in enumerate(zip(powers, low, strict=True))
            )
        return out

    def _independent_groups(self, terms: Sequence[tuple[int, Powers]]) -> list[list[int]]:
        """Terms by axis, lowest degree first. A repeated term starts a group of its own."""
        seen: Counter[tuple[int, Powers]] = Counter()
        groups = defaultdict(list)
        for j in sorted(range(len(terms)), key=lambda j: self._moments.index[terms[j][1]]):
            groups[terms[j][0], seen[terms[j]]].append(j)
            seen[terms[j]] += 1
        return list(groups.values())


def _divisors(powers: Powers) -> list[Powers]:
    return list(product(*(range(power + 1) for power in powers)))


@kernel
def _gaussian_moments(
    mean: Floats, covariance: Floats, exponent: Ints, lowered: Ints, out: Floats
) -> None:
    """Stein's identity, E[z_i g] = mean_i E[g] + sum_j covariance_ij E[dg/dz_j], row by row.

    It is polynomial in the covariance, so it holds for an indefinite one too.
    """
    points = out.shape[1]
    for k in range(points):
        out[0, k] = 1.0
    for row in range(1, len(out)):
        i = 0
        while exponent[row, i] == 0:
            i += 1
        g = lowered[row, i]
        target, source, z = out[row], out[g], mean[i]
        for k in range(points):
            target[k] = z[k] * source[k]
        for j in range(len(mean)):
            if exponent[g, j]:
                power, source, spread = float(exponent[g, j]), out[lowered[g, j]], covariance[i, j]
                for k in range(points):
                    target[k] += power * spread[k] * source[k]
