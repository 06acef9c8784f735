"""The flow for each set of parameters, with substeps that keep in step with the fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from langevinfit.algebra import inverse, product
from langevinfit.arrays import Floats
from langevinfit.estimators.information import capped_inverse
from langevinfit.estimators.problem import Problem
from langevinfit.estimators.recording import Recording
from langevinfit.flow.drift import Diffusion, Drift
from langevinfit.flow.integrate import STEP_LIMITS, Flow
from langevinfit.flow.rate import rate
from langevinfit.flow.step import Want
from langevinfit.models.protocol import Field, Local, Sites, When
from langevinfit.parts.statistics import quantiles

_HARMLESS = 0.2  # standard errors
_SPANS = 64  # that stand for the time steps of the data


class Integration:
    def __init__(self, problem: Problem, sites: Sites, curvature: bool = True) -> None:
        self.problem, self.sites, self._curvature = problem, sites, curvature
        self._refinement, self._least_rate = 1.0, 0.0
        self._tape: Tape | None = None
        self.latest: Flow

    def flow(self, theta: Floats | None, diffusion: Diffusion | None, probe: bool = False) -> Flow:
        """With no theta there is no force. A `probe` has a constant push as its parameters."""
        model, units = self.problem.model, self.problem.units
        field = _no_force(units.dim) if theta is None else model.field(theta)
        entries, n_params = model.entries, model.n_params
        if self._tape:
            field = self._tape.replay(field)
        elif theta is not None:
            self._renew_rate(theta)
        if probe:
            field, n_params = _pushed(field), units.dim
            entries = np.arange(units.dim)[:, None] * np.array([1, 1, 0])
        shape = n_params, units.dim, units.underdamped
        self.latest = Flow(
            Drift(field, entries, *shape, self._curvature, diffusion),
            self.problem.integrator,
            self.problem.n_substeps,
            self._refinement,
            self._least_rate,
            self.longest_step,
        )
        return self.latest

    @property
    def longest_step(self) -> float:
        """A model that is driven from outside is looked at in every frame, also within a gap."""
        problem, outline = self.problem, self.problem.experiment.source.outline
        unknowns = filter(None, (problem.force, problem.diffusion))
        driven = any(outline.drives(unknown.family.free.variables) for unknown in unknowns)
        return 1.3 * problem.experiment.usual_dt[1] if driven else np.inf

    @contextmanager
    def taped(self) -> Iterator[None]:
        """While theta and the base points stay as they are, the force is evaluated only once."""
        if self.problem.experiment.parts.is_whole:
            self._tape = Tape(self.problem.memory_bytes / 2)
        try:
            yield
        finally:
            self._tape = None

    @property
    def is_taped(self) -> bool:
        return self._tape is not None

    def jacobians(self, theta: Floats) -> Floats:
        return self.problem.jacobians(theta, self.sites)

    def nonlinearity(self, theta: Floats) -> float:
        """The spread of the Jacobian over the data: the rate at which a Gaussian cloud deforms."""
        root = np.linalg.cholesky(np.atleast_2d(np.cov(self.sites.states)))
        # At the same times and inputs, so that only the state makes the difference.
        others = Sites(np.roll(self.sites.states, self.sites.size // 3, axis=1), self.sites.when)
        A, depends = self.jacobians(theta), self.problem.force.family.free.variables
        if self.problem.experiment.conditions(depends):
            uneven = (A - self.problem.jacobians(theta, others)) / np.sqrt(2)
        else:
            uneven = A - A.mean(axis=-1, keepdims=True)
        whitened = np.einsum("ia,abk,bj->ijk", np.linalg.inv(root), uneven, root)
        return float(np.sqrt(np.sum(whitened**2) / A.shape[-1]))

    def refine(self, theta: Floats, information: Floats) -> bool:
        """Shorten the substeps if the force is so well known that their error would show.

        RK4 errs in a rate by (rate * h)^4 / 120, which is kept under a fifth of a standard error.
        That is a worst case, so the error is measured before it is paid for. Returns whether
        anything changed.
        """
        problem, model, doubling = self.problem, self.problem.model, theta
        if problem.n_substeps is not None or problem.integrator != "rk4":
            return False
        if not model.linear:  # the change of theta that would double the force
            slopes = np.hstack(list(model.sensitivity(theta, self.sites)))
            force = model.values(theta, self.sites).ravel()
            doubling = capped_inverse(slopes @ slopes.T) @ (slopes @ force)
        signal = float(np.sqrt(np.abs(doubling @ information @ doubling)))
        wanted = max((120 * _HARMLESS / max(signal, 1.0)) ** 0.25 / STEP_LIMITS["rk4"], 1 / 16)
        if wanted > self._refinement / 1.1:
            return False
        if (bias := self._bias(theta)) @ information @ bias < _HARMLESS**2:
            return False
        self._refinement = wanted / 1.1
        return True

    def _bias(self, theta: Floats) -> Floats:
        """The change of theta that makes up for the error of the substeps, at the sites."""
        (states, when), latest = self.sites, self.latest
        levels = (np.arange(_SPANS) + 0.5) / _SPANS
        spans = quantiles(self.problem.experiment.parts, _linked_steps, levels.tolist())
        flow, self.latest = self.flow(theta, None), latest
        sharp, faint = np.zeros((len(states), *states.shape)), 1e-9 * np.eye(flow.drift.dim)
        given = states, sharp, when, np.resize(spans, self.sites.size), faint
        coarse = flow(*given, Want.THETA)
        fine = replace(flow, n_substeps=4 * flow.most_substeps)(*given)
        weighted = product(inverse(coarse.Q), coarse.B)
        normal = np.einsum("ipk,iqk->pq", weighted, coarse.B, optimize=True)
        pull = np.einsum("ipk,ik->p", weighted, fine.end - coarse.end)
        return capped_inverse(normal) @ pull if np.isfinite(pull).all() else pull

    def _renew_rate(self, theta: Floats) -> None:
        """Only after a real change, so that the counts of substeps cannot flicker."""
        typical = float(np.quantile(rate(self.jacobians(theta)), 0.75))
        if "t" in self.problem.force.family.free.variables:
            typical = max(typical, self._frequency(theta) / 2)
        if not typical <= self._least_rate <= 1.2 * typical:
            self._least_rate = 1.1 * typical

    def _frequency(self, theta: Floats) -> float:
        """How fast the force swings in time, from its first and second differences."""
        h = 0.05 * self.problem.experiment.usual_dt[0]
        moments = (self.sites._replace(when=self.sites.when.later(k * h)) for k in (1, 2, 3))
        forces = np.array([self.problem.model.values(theta, sites) for sites in moments])
        first, second = (np.quantile(np.abs(np.diff(forces, k, axis=0)), 0.9) for k in (1, 2))
        return float(second / first / h) if first > 1e-9 * np.abs(forces).max() else 0.0


class Tape:
    """The force at each stage of one pass, played back in later passes, as far as memory allows."""

    def __init__(self, most_bytes: float) -> None:
        self._calls: list[tuple[When, Local]] = []
        self._room = most_bytes

    def replay(self, field: Field) -> Field:
        recording, recorded = not self._calls, iter(list(self._calls))

        def played(state: Floats, spread: Floats, when: When, terms: bool) -> Local:
            nonlocal recorded
            assert not terms  # they are not kept
            if call := next(recorded, None):
                then, local = call
                same_rows = np.array_equal(then.rows, when.rows)
                if same_rows and np.array_equal(then.offset, when.offset):
                    return local
                recorded = iter(())
            local = field(state, spread, when, terms)
            if recording and self._room > 0:
                self._calls.append((when, local._replace(terms=np.zeros((0, 0)))))
                self._room -= local.value.nbytes + local.jacobian.nbytes + 16 * len(when.rows)
            return local

        return played


def _linked_steps(recording: Recording) -> Floats:
    return recording.dt[recording.dt < 10 * recording.usual_dt]


def _no_force(dim: int) -> Field:
    def nothing(state: Floats, spread: Floats, when: When, terms: bool) -> Local:
        return Local(np.zeros_like(state[:dim]), np.zeros_like(spread[:dim]), state[:0])

    return nothing


def _pushed(field: Field) -> Field:
    def pushed(state: Floats, spread: Floats, when: When, terms: bool) -> Local:
        return field(state, spread, when, False)._replace(terms=np.ones((1, state.shape[1])))

    return pushed
