"""The model as a linear step into each row of one chunk, about given linearisation points."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.points import Covariates, Points
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.discretise.second_order import with_second_order
from langevinfit.discretise.transition import Transition
from langevinfit.inference.background import Background, moving
from langevinfit.inference.diffuse import diffuse_states
from langevinfit.inference.filtered import Filtered, Gaussian
from langevinfit.inference.steps import InitialSlopes, Stepper, Steps
from langevinfit.inference.tile_steps import MOMENT
from langevinfit.model.parameters import Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.algebra import chained, identity, inverse, product, sandwich, transpose
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.simd import padded
from langevinfit.numerics.threads import Resources
from langevinfit.terms.functions.function import Local


class Prediction(NamedTuple):
    """The joint law of the state and the measurement at some rows, given the rows before."""

    mean: Floats  # (n + d, rows)
    cov: Floats  # (n + d, n + d, rows)
    J: Floats  # (n + d, n, rows); zero where nothing went before


@dataclass(frozen=True, eq=False)
class Linearised:
    model: StateSpaceModel
    values: Values
    discretiser: RungeKutta
    resources: Resources
    chunk: Chunk
    about: Filtered

    @cached_property
    def diffuse(self) -> tuple[Ints, Gaussian]:
        """The diffuse rows, and the linearisation points of the steps into them.

        A linear model holds however vague the state is, and at the filter's own its score is exact.
        """
        rows = np.flatnonzero(self.chunk.diffuse)
        if self.model.is_linear:
            return rows, self.before(self.about.state, rows)
        return rows, diffuse_states(self.model.initial, self.chunk, rows, self.duration(rows))

    @cached_property
    def background(self) -> Background | None:
        """If particles interact, how they all move on from the linearisation points."""
        if not (self.chunk.neighbours and self.model.drift.curved):
            return None
        rows, model = np.arange(len(self.chunk)), self.model
        start, exposure = self.corrected(rows)[1], self.exposure(rows)
        epoch = np.zeros(len(rows)) if exposure is None else exposure / 2
        D = model.diffusion.at(self.values, Points(start.mean, self.chunk.covariates(rows, epoch)))
        theta, threads = self.values["theta"], self.resources.threads
        return moving(model, theta, self.chunk, start, D, epoch, threads)

    @cached_property
    def noise_index(self) -> Ints:
        return self.model.observation.noise_index(self.chunk)

    @property
    def initial_weights(self) -> tuple[Floats, Floats]:
        """The parameters of the initial law that move its mean, and those of its covariance."""
        none = np.zeros(0)
        return self.values.get("initial_mean", none), self.values.get("initial_cov", none)

    def block_size(self, want: Want = Want.NOTHING) -> int:
        """How many rows' steps to work out at once."""
        layout, sizes = self.model.layout, {key: len(own) for key, own in self.values.items()}
        size = layout.size + layout.dim
        of_mean = sum(sizes.values()) - sizes["theta"] * (Want.THETA not in want)
        of_mean -= (self.model.observation.n_noises - 1) * (1 + symmetric.count(layout.dim))
        of_cov = sum(sizes.get(key, 0) for key in ("D", "profile", "noise_profile", "initial_cov"))
        of_cov += layout.n_forced * layout.size
        if Want.HELD in want:
            of_mean, of_cov = 0, symmetric.count(layout.n_forced)
        return self.resources.block_size(3 * size * of_mean + size * size * (20 + 2 * of_cov))

    def first_state(self, at: dict[str, slice]) -> tuple[Floats, Floats]:
        """The mean and covariance of the initial law, with the tangents that `at` places."""
        wide = padded(at["initial_mean"].stop)
        moves = {
            name: np.eye(own.stop - own.start, wide, own.start)
            for name, own in at.items()
            if name in self.model.initial.tangents
        }
        return self.model.initial.with_tangents(moves, wide, padded(at["theta"].start))

    def stepper(self, want: Want, at: dict[str, slice]) -> Stepper:
        _ = self.diffuse  # once, before the threads each ask for it

        def steps(block: slice) -> Steps:
            found = self.steps(np.arange(block.start, block.stop), want)
            return found.without_tangents() if Want.HELD in want else found

        return Stepper(steps, self.block_size(want))

    def exposure(self, rows: Ints | slice) -> Floats | None:
        return self.model.observation.exposure(self.values, self.chunk, rows)

    def duration(self, rows: Ints | slice) -> Floats:
        """Of the step into each row. A segment's prior holds just before its first exposure."""
        exposure = self.exposure(rows)
        return np.where(
            self.chunk.start[rows], 0.0 if exposure is None else exposure, self.chunk.dt[rows]
        )

    def departure(self, rows: Ints) -> Covariates:
        """Where the steps into these rows begin. A frame's time is the middle of its exposure."""
        exposure, start = self.exposure(rows), self.chunk.start[rows]
        half = 0.0 if exposure is None else exposure * (0.5 - start)
        covariates = self.chunk.covariates(rows - ~start, half)
        if self.about.deviations:
            covariates = self.about.deviations.given_to(covariates, self.chunk)
        return covariates._replace(crowd=self.background.crowd) if self.background else covariates

    def midway(self, states: Floats, rows: Ints) -> Points:
        """These states, with the covariates of the middle of the steps into these rows."""
        return Points(states, self.departure(rows).later(self.duration(rows) / 2))

    def joint(self, steps: Steps) -> Ints:
        """The components of a step that make up the state and then the measurement."""
        return np.arange(self.model.layout.size + self.model.layout.dim) % len(steps.J)

    def initial_slopes(self, rows: Ints) -> InitialSlopes:
        """Of those of these rows whose filtered state is the first known one of its segment."""
        if not (law := self.model.initial).degree:
            return InitialSlopes.none()
        at = np.flatnonzero(self.chunk.initial[rows])
        known = self.about.state.at(rows[at])
        if own := self.about.deviations:
            known.mean[:] -= own.start[:, self.chunk.tracks.track[rows[at]]]
        return InitialSlopes(at, *law.directions(*known))

    def corrected(self, rows: Ints) -> tuple[Gaussian, Gaussian, InitialSlopes]:
        """The filtered states at these rows; the same corrected for skew, for neighbours and by
        the initial law; and the derivatives of that last correction."""
        mean, cov = plain = self.about.state.at(rows)
        shift, T, slopes = self.about.shift, self.about.T, self.initial_slopes(rows)
        if (at := slopes.steps).size:
            mean, cov = mean.copy(), cov.copy()
            mean[:, at] += self.values["initial_mean"] @ slopes.by_mean
            cov[..., at] += self.values["initial_cov"] @ slopes.by_cov
        mean = mean if shift is None else mean + shift.take(rows, -1)
        cov = cov if T is None else sandwich(T.take(rows, -1), cov)
        return plain, Gaussian(mean, cov), slopes

    def points(self, rows: Ints) -> tuple[Gaussian, Gaussian, InitialSlopes]:
        """The linearisation points of the steps into these rows, in the forms of `corrected`."""
        plain, (z, P), _ = found = self.corrected(rows - 1)
        if (diffuse := np.flatnonzero(self.chunk.diffuse[rows])).size:
            known, states = self.diffuse
            mean, P[..., diffuse] = states.at(np.searchsorted(known, rows[diffuse]))
            plain.mean[:, diffuse] = z[:, diffuse] = mean
        return found

    def before(self, filtered: Gaussian, rows: Ints) -> Gaussian:
        """The states from which the filter steps into these rows."""
        (mean, cov), law, start = filtered.at(rows - 1), self.model.initial, self.chunk.start[rows]
        mean[:, start], cov[..., start] = law.mean[:, None], law.cov[..., None]
        return Gaussian(mean, cov)

    @np.errstate(all="ignore")
    def steps(self, rows: Ints, want: Want = Want.NOTHING) -> Steps:
        """The steps into these rows. The directions of dQ are the diffusion's, then dF/dz."""
        model, values, n = self.model, self.values, self.model.layout.size
        (plain, (z, P), initial), diffuse = self.points(rows), self.chunk.diffuse[rows]
        D, D_slopes, gradient = model.diffusion.over_steps(values, z, want != Want.HELD)
        covariates, duration = self.departure(rows), self.duration(rows)
        exposure = self.exposure(rows)
        interval = Interval(z, P, covariates, duration, D, gradient)
        phases = self.discretiser.phases(interval, want, exposure)
        moved, by_exposure = reduce(Transition.then, phases), np.zeros((0, 0, 0))
        if model.observation.fits_exposure and Want.HELD not in want:
            arrival = covariates.later(duration, ending=True)
            by_exposure = self._by_exposure(rows, Gaussian(z, P), phases, arrival, D)
        if self.background:
            own, blur = Points(z, covariates), 0.0 if exposure is None else exposure / duration
            missed = self.background.at(covariates.rows, ~self.chunk.start[rows])
            moved = missed.added(moved, self.discretiser, own, blur)
        if (T := model.observation.joint(len(moved.J))) is not None:
            moved = moved.mapped(T)
        J, Q, dQ = moved.J[:, :n], moved.Q, moved.dQ
        if model.drift.curved:
            alone = covariates.later(duration / 2)._replace(crowd=None)
            Q = with_second_order(self.discretiser.hessians, z, P, moved, alone)
        J_cov = J
        if self.about.T is not None:
            J_cov = product(J, self.about.T.take(rows - 1, -1))
            J_cov[..., diffuse] = J[..., diffuse]
        if D_slopes is not None and Want.HELD not in want:
            dQ = chained(dQ, D_slopes)
        if model.directions and Want.HELD not in want:
            dQ = model.directions.of(dQ)
        if initial.steps.size:
            widened = values["initial_cov"] @ initial.by_cov
            Q[..., initial.steps] += sandwich(J_cov.take(initial.steps, axis=-1), widened)

        offset, lost = moved.end - product(J, plain.mean), np.isnan(moved.end[0])
        if tracks := self.about.deviations:  # each has a law of its first state of its own
            first = np.flatnonzero(self.chunk.start[rows])
            lever, track = (
                J[:, : len(tracks.start)].take(first, axis=-1),
                self.chunk.tracks.track[rows[first]],
            )
            offset[:, first] += product(lever, tracks.start.take(track, axis=-1))
            if Want.THETA in want:
                by_theta = np.einsum("ijk,jp->ipk", lever, tracks.start_slopes)
                moved.B[:, : by_theta.shape[1], first] += by_theta
            if Want.THETA in want and initial.steps.size and tracks.start_slopes.any():
                known = plain.at(initial.steps)
                known.mean[:] -= tracks.start[:, self.chunk.tracks.track[rows[initial.steps]]]
                bend = model.initial.slopes(values["initial_mean"], *known)
                lever = product(J.take(initial.steps, axis=-1), bend)
                moved.B[..., initial.steps] += np.einsum("ijk,jp->ipk", lever, tracks.start_slopes)
        slopes = dQ, moved.B, by_exposure, model.observation.scale(values, z)
        steps = Steps(offset, J, J_cov, Q, *slopes, moved.R, moved.skew, lost, initial)
        return self._forgetting(steps) if lost.any() else steps

    def _by_exposure(
        self, rows: Ints, start: Gaussian, phases: list[Transition], arrival: Covariates, D: Floats
    ) -> Floats:
        """The mean of u = dy/d(the parameter "exposure"), and its covariance with z and y.

        Widening an exposure e about its middle moves y by d(e^2) times the acceleration over 24.
        At e = 0 that is F / 24, with the part of a kick that it shares with the velocity; without
        inertia it is the rate at which the mean force changes, and leaves out what acts as a noise.
        Beyond, it is (x at the start of the exposure + x at its end - 2 y) / (4 e^2).
        """
        (*dark, last), layout = phases, self.model.layout
        n, d = layout.size, layout.dim
        H = np.eye(d, n) if self.model.observation.matrix is None else self.model.observation.matrix
        if self.values["exposure"].any() and (e := self.exposure(rows)) is not None:
            z, P = (dark[0].end[:n], dark[0].cov[:n, :n]) if dark else start
            m, scale = len(last.end) - n, 4 * e**2
            mean = z[:m] + last.end[:m] - 2 * last.end[n:]
            cov = transpose(product(last.J[:, :n], P[:, :m])) + last.cov[:m] - 2 * last.cov[n:]
            H = H[:, :m]
        else:
            _, P, force, noise = self.discretiser.stage(last.end, last.cov, arrival, False)
            local = symmetric.unpack(noise.value) if noise else np.atleast_3d(D)
            (F, A, _), scale = force, np.array(24.0)
            if not layout.inertia:
                F, A = self._change_of_force(
                    Gaussian(last.end[:n], P[:n, :n]), force, local, arrival
                )
            mean, cov = F, product(A, P[:n])
            cov[:, layout.forced] += 2 * local * layout.inertia
            # With inertia no force acts on what is measured, whose rate is linear in the state.
            H = (
                H @ layout.jacobian(np.nan_to_num(force.jacobian[..., 0]))[:, d:]
                if layout.inertia
                else H
            )
        if not np.array_equal(H, np.eye(len(mean))):
            mean, cov = np.dot(H, mean), np.tensordot(H, cov, 1)
        measured = cov[:, n:] if cov.shape[1] > n else cov
        if (matrix := self.model.observation.matrix) is not None:
            measured = matrix @ measured
        slope = np.hstack([mean[:, None], cov[:, :n], measured[:, :d]])
        slope *= self.chunk.longest_exposure[rows] ** 2 / scale
        slope[~np.isfinite(slope)] = 0.0
        return slope

    def _change_of_force(
        self, state: Gaussian, force: Local, D: Floats, covariates: Covariates
    ) -> tuple[Floats, Floats]:
        """Without inertia: d/dt of the force's mean over a moving Gaussian, and its Jacobian."""
        (z, P), (F, A, _), h = state, force, MOMENT
        if not self.model.drift.curved or covariates.crowd:
            return product(A, F), product(A, A)
        growth = product(A, P) + D
        later = self.discretiser.force(
            z + h * F, P + h * (growth + transpose(growth)), covariates, False
        )
        return (later.value - F) / h, (later.jacobian - A) / h + product(later.jacobian, A)

    def _forgetting(self, steps: Steps) -> Steps:
        """Where the flow ran away, as a polynomial can outside the data, predict with the prior."""
        mean, cov = self.model.initial.extended(len(steps.J))
        for derivative in (steps.J, steps.J_cov, steps.dQ, steps.B, steps.R, steps.skew):
            derivative[..., steps.lost] = 0.0
        if len(steps.by_exposure):
            steps.by_exposure[..., steps.lost] = 0.0
        steps.offset[:, steps.lost], steps.Q[..., steps.lost] = mean[:, None], cov[..., None]
        return steps

    def predict(self, steps: Steps, filtered: Gaussian, rows: Ints) -> Prediction:
        """At the rows of these steps, from the `filtered` states of the whole chunk."""
        before = self.before(filtered, rows)
        n, pick, variances = len(before.mean), self.joint(steps), self.chunk.variances
        mean = (steps.offset + product(steps.J, before.mean))[pick]
        cov = (sandwich(steps.J_cov, before.cov) + steps.Q).take(pick, 0).take(pick, 1)
        noise = self.model.observation.noises(self.values).T.take(self.noise_index[rows], -1)
        cov[n:, n:] += noise * steps.noise_scale[:1].prod(axis=0)
        if variances is not None:
            measured = np.arange(n, len(pick))
            factors = self.values["error_factor"][self.noise_index[rows]]
            cov[measured, measured] += factors * variances[:, rows]
        return Prediction(mean, cov, steps.J[pick] * ~self.chunk.start[rows])

    def innovations(self, prediction: Prediction, rows: Ints) -> tuple[Floats, Floats]:
        """At these rows, with their inverse covariance. They are not whitened."""
        n, y = self.model.layout.size, self.chunk.observed.take(rows, -1)
        return where_seen(y - prediction.mean[n:], prediction.cov[n:, n:])


def where_seen(innovation: Floats, cov: Floats) -> tuple[Floats, Floats]:
    """An innovation and its inverse covariance over the coordinates seen; zero elsewhere."""
    seen = ~np.isnan(innovation)
    both = seen & seen[:, None]
    precision = inverse(np.where(both, cov, identity(*innovation.shape))) * both
    return np.where(seen, innovation, 0.0), precision
