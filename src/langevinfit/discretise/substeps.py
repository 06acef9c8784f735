"""Whether a model takes substeps, and how short they must be."""

from dataclasses import replace

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.points import Points
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.rate import rate
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.discretise.step import SCHEMES
from langevinfit.model.diffusion import Diffusion, FunctionDiffusion
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import inverse, product
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.information import capped_inverse
from langevinfit.numerics.statistics import quantiles

_HARMLESS = 0.2  # standard errors
_SPANS = 64  # that stand for the time steps of the data


def is_exact(model: StateSpaceModel) -> bool:
    """Whether the model is discretised by the matrix exponential, with no substeps."""
    return model.is_linear and model.integration[:2] == ("auto", None)


def longest_step(model: StateSpaceModel, data: Dataset) -> float:
    """A model that is driven from outside is looked at in every frame, also within a gap."""
    names = model.drift.covariates
    if isinstance(model.diffusion, FunctionDiffusion):
        names |= model.diffusion.function.covariates
    return 1.3 * data.usual_dt[1] if data.source.outline.drives(names) else np.inf


def least_rate(
    model: StateSpaceModel, theta: Floats, data: Dataset, sample: Points, before: float = 0.0
) -> float:
    """A rate that is typical of the force over the sample.

    It stays as it was `before` unless it has really changed, so that counts of substeps cannot
    flicker from one evaluation to the next.
    """
    if is_exact(model):
        return before
    rates = np.sort(rate(model.drift.at(theta, sample).jacobian))
    typical = float(rates[3 * len(rates) // 4] + 0 * rates[-1])  # any NaN has been sorted last
    if "t" in model.drift.covariates:  # how fast the force swings, from its differences in time
        h, covariates = 0.05 * data.usual_dt[0], sample.covariates
        moments = (sample._replace(covariates=covariates.later(k * h)) for k in (1, 2, 3))
        forces = np.array([model.drift.values(theta, points) for points in moments])
        first, second = (np.quantile(np.abs(np.diff(forces, k, axis=0)), 0.9) for k in (1, 2))
        if first > 1e-9 * np.abs(forces).max():
            typical = max(typical, float(second / first / h) / 2)
    return before if typical <= before <= 1.2 * typical else 1.1 * typical


def refined(
    model: StateSpaceModel, theta: Floats, information: Floats, data: Dataset, sample: Points
) -> StateSpaceModel | None:
    """The model with shorter substeps, if the force is so well known that their error would show.

    RK4 errs in a rate by (rate * h)^4 / 120, which is kept under a fifth of a standard error. That
    is a worst case, so the error is measured before it is paid for.
    """
    (method, n_substeps, refinement), doubling = model.integration, theta
    if n_substeps is not None or method == "euler" or is_exact(model):
        return None
    if not model.drift.linear:  # the change of theta that would double the force
        slopes = np.hstack(list(model.drift.sensitivity(theta, sample)))
        force = model.drift.values(theta, sample).ravel()
        doubling = capped_inverse(slopes @ slopes.T) @ (slopes @ force)
    signal = float(np.sqrt(np.abs(doubling @ information @ doubling)))
    wanted = max((120 * _HARMLESS / max(signal, 1.0)) ** 0.25 / SCHEMES["rk4"].step_limit, 1 / 16)
    if wanted > refinement / 1.1:
        return None
    if (bias := _bias(model, theta, data, sample)) @ information @ bias < _HARMLESS**2:
        return None
    return model.integrated(refinement=wanted / 1.1)


def _bias(model: StateSpaceModel, theta: Floats, data: Dataset, sample: Points) -> Floats:
    """The change of theta that makes up for the error of the substeps, over the sample."""
    (states, covariates), forced = sample, model.layout.n_forced
    limits = least_rate(model, theta, data, sample), longest_step(model, data)
    model, levels = replace(model, diffusion=Diffusion(forced)), (np.arange(_SPANS) + 0.5) / _SPANS
    spans = np.resize(quantiles(data.chunks, _linked_steps, levels.tolist()), sample.size)
    sharp = np.zeros((len(states), *states.shape))
    given = Interval(states, sharp, covariates, spans, 1e-9 * np.eye(forced))
    coarse = (usual := RungeKutta(model, {"theta": theta}, *limits)).advance(given, Want.THETA)
    model = model.integrated(n_substeps=4 * usual.most_substeps)
    fine = RungeKutta(model, {"theta": theta}).advance(given, Want.NOTHING)
    weighted = product(inverse(coarse.Q), coarse.B)
    normal = np.einsum("ipk,iqk->pq", weighted, coarse.B, optimize=True)
    score = np.einsum("ipk,ik->p", weighted, fine.end - coarse.end)
    return capped_inverse(normal) @ score if np.isfinite(score).all() else score


def _linked_steps(chunk: Chunk) -> Floats:
    return chunk.dt[chunk.dt < 10 * chunk.usual_dt]
