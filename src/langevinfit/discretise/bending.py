"""The third cumulant that a curved force builds up, at the rate F_i,ab P_aj P_bk and its cycles."""

from collections.abc import Sequence

import numpy as np

from langevinfit.data.points import Covariates
from langevinfit.discretise.equation import Stage
from langevinfit.numerics.algebra import contiguous, product, sandwich
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.functions.function import Hessians


def bending(
    hessians: Hessians,
    stages: Sequence[Stage],
    spans: Floats,
    responses: Floats,
    covariates: Covariates,
) -> Floats:
    """The cumulant at the end of a step, (N, N, N, points), from the curvature in its middle.

    Each stage counts for its one of the `spans`, and has its `responses` of the end to the state.
    """
    z, cov, (_, A, _), _ = stages[len(stages) // 2]
    (d, n, _), part = A.shape, np.zeros(())
    curvature = contiguous(hessians(z[:n], cov[:n, :n], covariates))
    parts = list(zip(stages, spans, responses, strict=True))
    if len(parts) == 4:  # the two in the middle are at one moment, and nearly the same
        parts[1:3] = [(stages[2], spans[1] + spans[2], responses[2])]
    for stage, span, response in parts:
        shared = product(response, stage.cov[:, :n])  # Cov(end, state now)
        bent = sandwich(shared, curvature).transpose(2, 0, 1, 3)
        part = part + product(span * response[:, n - d : n], bent)
    return np.nan_to_num(part + part.transpose(1, 2, 0, 3) + part.transpose(2, 0, 1, 3))
