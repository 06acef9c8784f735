"""A function of the seen state, as part of one of a state that has hidden coordinates too."""

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.numerics.algebra import contiguous
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.function import Field, Function, Local


class Extended(Function):
    """G (f(z[:seen]), z, 1), for a matrix G that takes at most one output of f to each of its own.

    Its parameters are those of f, and then one for each of the `slopes` of G. Those further ones
    must be zero: they are there for their derivatives.
    """

    def __init__(self, inner: Function, seen: int, G: Floats, slopes: Floats) -> None:
        self._inner, self._seen, self._G, self.outputs = inner, seen, G, len(G)
        self.curved, self.covariates, self.linear = inner.curved, inner.covariates, False
        self.to_user = np.eye(inner.n_params + len(slopes))
        parameter, output, row = inner.entries.T
        to, entry = np.nonzero(G[:, output])
        self._weights, self._rows = G[to, output[entry]][:, None], row[entry]
        further, moved = np.nonzero(slopes.any(axis=2))
        self._slopes = slopes[further, moved]
        parameters = np.append(parameter[entry], inner.n_params + further)
        self.entries = np.column_stack(
            [parameters, np.append(to, moved), np.arange(len(parameters))]
        )

    def field(self, theta: Floats) -> Field:
        field, n, m = (
            self._inner.field(theta[: self._inner.n_params]),
            self._seen,
            self._inner.outputs,
        )
        T, M = contiguous(self._G[:, :m]), self._G[:, m:-1, None]

        def evaluate(z: Floats, cov: Floats, covariates: Covariates, terms: bool) -> Local:
            local = field(z[:n], contiguous(cov[:n, :n]), covariates, terms)
            given = np.concatenate([local.value, z, np.ones((1, z.shape[1]))])
            jacobian = np.repeat(M, z.shape[1], axis=2)
            jacobian[:, :n] += np.tensordot(T, local.jacobian, 1)
            rows = z[:0]
            if terms:
                rows = np.concatenate(
                    [self._weights * local.terms[self._rows], self._slopes @ given]
                )
            return Local(self._G @ given, jacobian, rows)

        return evaluate
