"""Polynomials in standard units, with exact Gaussian averages."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from langevinfit.data.points import Covariates, Points
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import bare_kernel
from langevinfit.numerics.simd import BATCH, aligned, batch, batch_within, run_vectorised
from langevinfit.terms.functions.combine import coupled, novelty
from langevinfit.terms.functions.function import Field, Function, Hessians, Local

Powers = tuple[int, ...]
Expansion = dict[Powers, float]  # the coefficient of each monomial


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
        divisors = {low for powers in wanted for low in product(*(range(k + 1) for k in powers))}
        self.powers = sorted(divisors, key=lambda p: (sum(p), [-k for k in p]))
        self.index = {powers: row for row, powers in enumerate(self.powers)}
        self._exponent = np.array(self.powers, np.int64)
        # The row of each monomial after dividing by each variable; -1 if it has no such factor.
        lowered = self._exponent[:, None] - np.eye(self._exponent.shape[1], dtype=int)
        rows = [[self.index.get(tuple(powers), -1) for powers in own] for own in lowered.tolist()]
        self._lowered, factors = np.array(rows, np.int64), np.nonzero(self._exponent)
        self._derivatives = *factors, self._lowered[factors], self._exponent[factors]

    def __call__(self, mean: Floats, covariance: Floats) -> Floats:
        nothing = np.zeros((0, len(self.powers)))
        return self.combined(nothing, np.zeros(len(mean)), mean, covariance, True)[1]

    def combined(
        self, weights: Floats, centre: Floats, mean: Floats, covariance: Floats, own: bool
    ) -> tuple[Floats, ...]:
        """`weights` @ the moments about `centre`; and the moments, which are empty unless `own`."""
        shapes = [(len(weights),), (len(self.powers) * own,)]
        return run_vectorised(
            gaussian_moments, self.fixed(weights, centre), (mean, covariance), shapes
        )

    def fixed(self, weights: Floats, centre: Floats) -> tuple[Any, ...]:
        """The first argument of `gaussian_moments`."""
        return self._exponent, self._lowered, weights, centre, aligned((len(self.powers), BATCH))

    def gradient(self, coefficients: Floats) -> Floats:
        """Coefficients (polynomials, variables, monomials) of the polynomials' derivatives."""
        out = np.zeros((len(coefficients), *self._exponent.T.shape))
        row, variable, lowered, factor = self._derivatives
        out[:, variable, lowered] = coefficients[:, row] * factor
        return out


class Coefficients(NamedTuple):
    """Of a polynomial's monomials."""

    moments: Moments
    centre: Floats
    slopes: Floats  # (outputs + outputs * n, monomials), for the values and then the Jacobian
    curvature: Floats  # (n * n * outputs, monomials)

    def copy(self) -> "Coefficients":
        return self._replace(slopes=self.slopes.copy(), curvature=self.curvature.copy())


class Polynomial(Function):
    """Terms that give an expansion about `centre` for each output on which they act.

    Far from the origin the user's monomials are almost collinear. So the parameters weigh an
    orthonormal basis of their span.
    """

    def __init__(self, terms: Sequence[dict[int, Expansion]], centre: Floats, outputs: int) -> None:
        wanted = [powers for term in terms for part in term.values() for powers in part]
        self._moments = Moments([(0,) * len(centre), *wanted])
        self._centre, self.outputs, size = centre, outputs, len(self._moments.powers)
        self.curved = sum(self._moments.powers[-1]) > 1
        expanded = np.zeros((len(terms), outputs, size))
        for j, term in enumerate(terms):
            for i, part in term.items():
                expanded[j, i, [self._moments.index[key] for key in part]] = [*part.values()]

        self._weights, self.to_user = np.zeros_like(expanded), np.zeros((len(terms),) * 2)
        for group in self._independent_groups(expanded):
            output, row = np.nonzero(expanded[group].any(axis=0))
            basis, triangle = qr(expanded[group[:, None], output, row].T, mode="economic")
            self._weights[group[:, None], output, row] = basis.T
            self.to_user[np.ix_(group, group)] = solve_triangular(triangle, np.eye(len(group)))

        # A complete library comes out as single monomials, which need no mixing.
        parameter, output = np.nonzero(self._weights.any(axis=2))
        self._mix = self._weights[parameter, output]
        row = np.abs(self._mix).argmax(axis=1)
        self._mixed = not np.array_equal(self._mix, np.eye(size)[row])
        self.entries = np.column_stack([parameter, output, range(len(row)) if self._mixed else row])

    def field(self, theta: Floats) -> Field:
        both, m = self._with_jacobian(theta), self.outputs

        def evaluate(state: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            values, moments = self._moments.combined(both, self._centre, state, cov, terms)
            rows = self._mix @ moments if self._mixed and terms else moments
            return Local(values[:m], values[m:].reshape(m, *state.shape), rows)

        return evaluate

    def coefficients(self, theta: Floats) -> Coefficients | None:
        """None unless its terms are plain monomials, as those of a complete library are."""
        if self._mixed:
            return None
        slopes = self._with_jacobian(theta)
        return Coefficients(self._moments, self._centre, slopes, self._curvature(slopes))

    def hessians(self, theta: Floats) -> Hessians:
        weights, n = self._curvature(self._with_jacobian(theta)), len(self._centre)

        def evaluate(state: Floats, cov: Floats, covariates: Covariates) -> Floats:
            found = self._moments.combined(weights, self._centre, state, cov, False)[0]
            return found.reshape(n, n, self.outputs, -1)

        return evaluate

    def mean_slopes(self, theta: Floats, points: Points) -> Floats:
        (parameter, output, _), n = self.entries.T, len(self._centre)
        centred = points.states[:n] - self._centre[:, None]
        moments = self._moments(centred, np.zeros((n, *centred.shape))).mean(axis=1)
        slopes = np.zeros((self.outputs, n, self.n_params))
        slopes[output, :, parameter] = self._moments.gradient(self._mix) @ moments
        return slopes

    def _curvature(self, slopes: Floats) -> Floats:
        second = self._moments.gradient(slopes[self.outputs :])
        second = second.reshape(self.outputs, len(self._centre) ** 2, -1).swapaxes(0, 1)
        return np.ascontiguousarray(second).reshape(-1, slopes.shape[1])

    def _with_jacobian(self, theta: Floats) -> Floats:
        value = theta @ self._weights.swapaxes(0, 1)
        return np.concatenate([value, self._moments.gradient(value).reshape(-1, value.shape[1])])

    def _independent_groups(self, expanded: Floats) -> list[Ints]:
        """Terms that share outputs, lowest degree first. A repeated term starts another group.

        Repeats are told by the terms' highest degrees, which do not depend on the origin.
        """
        present, degree = expanded.any(axis=1), np.sum(self._moments.powers, axis=1)
        last = (present * np.arange(len(degree))).max(axis=1)
        leading, groups = expanded * (degree == degree[last, None])[:, None], []
        for group in coupled(np.any(expanded, axis=2)):
            group = group[np.argsort(last[group], kind="stable")]
            while group.size:
                columns = leading[group].reshape(len(group), -1).T
                new = novelty(columns[columns.any(axis=1)]) > 1e-8
                new[0] = True  # even if its norm overflows
                groups.append(group[new])
                group = group[~new]
        return groups


@bare_kernel
def gaussian_moments(fixed: Any, given: Any, out: Any) -> None:
    """Stein's identity, E[z_i g] = mean_i E[g] + sum_j covariance_ij E[dg/dz_j], row by row.

    It is polynomial in the covariance, so it holds for an indefinite one too.
    """
    (exponent, lowered, weights, centre, moments), (mean, covariance) = fixed, given
    (sums, kept), points, here = out, mean.shape[1], batch(0)
    moments[0, here] = 1.0
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        for row in range(1, len(moments)):
            i = 0
            while exponent[row, i] == 0:
                i += 1
            g = lowered[row, i]
            total = (mean[i, k] - centre[i]) * moments[g, here]
            for j in range(len(mean)):
                if exponent[g, j]:
                    slope = float(exponent[g, j]) * moments[lowered[g, j], here]
                    total += covariance[i, j, k] * slope
            moments[row, here] = total
        for row in range(len(kept)):
            kept[row, k] = moments[row, here]
        for i in range(len(sums)):
            total = 0.0 * moments[len(moments) - 1, here]  # a NaN shows even with no weight
            for row in range(len(moments)):
                if weights[i, row]:
                    total += weights[i, row] * moments[row, here]
            sums[i, k] = total
