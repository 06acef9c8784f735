"""An equation with every parameter given, which advances particles over legs of their way."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.layout import Layout
from langevinfit.data.neighbours import Neighbours
from langevinfit.data.points import Covariates, Crowd, Points
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.discretise.rate import rate
from langevinfit.expressions.machine import Machine
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.simulation import heun
from langevinfit.simulation.memory import Formulas, Modes
from langevinfit.terms.psf import PSF

# Limits on rate * h for most states and for the stiffest. Heun's error is about (rate * h)^2 / 4.
_USUAL, _STIFFEST = 0.06, 0.5
_VARYING = 4.0  # where D varies the error is of first order, so the steps are this much shorter
_SKIN = 0.3  # of the range of the pair forces
_NO_THETA = np.zeros(0)


class Legs(NamedTuple):
    """Stretches of time, each for one particle."""

    track: Ints
    start: Floats
    span: Floats

    def at(self, which: Ints | slice) -> "Legs":
        return Legs(self.track[which], self.start[which], self.span[which])


class System:
    """`template` gives the inputs, and a `held` D stays as it was at the start of each leg.

    Everything is in the user's units.
    """

    def __init__(
        self,
        force: PSF,
        diffusion: PSF,
        template: Tracks,
        layout: Layout,
        held: bool = False,
        modes: Modes | None = None,
    ) -> None:
        """A memory's `modes` extend the state."""
        seen, units = layout.names, Units.plain(layout)
        self.geometry, self._template, self._held = force.geometry, template, held
        self._force, self._diffusion = force.standardised(units), diffusion.standardised(units)
        self._varying = bool(diffusion.variables) and not held
        variables = force.variables | diffusion.variables | (modes.inputs if modes else set())
        self._inputs = sorted(variables.difference(seen))
        formulas: tuple[Formulas, Formulas] = force.expressions, diffusion.expressions
        if modes:
            self._force, self._diffusion = modes.functions(self._force, self._diffusion)
            formulas, layout = modes.expressions(*formulas), modes.layout
        self._layout, self._d, self._machine = layout, layout.n_forced, None
        self._entries = Units.plain(layout).outputs(2)[:, None]
        self.measured = modes.measured if modes else np.eye(layout.dim, layout.size)  # H
        if formulas[0] and formulas[1] and not self.geometry:
            self._machine = Machine.of([*formulas[0], *formulas[1]], [*layout.names, *self._inputs])
        # Fewer would not resolve the shape of a drive, or the path of a particle with inertia.
        self._fewest = 8 if layout.inertia or template.drives(self._inputs) else 1
        self._listed: tuple[Neighbours, Floats, Ints] | None = None

    @property
    def sequential(self) -> bool:
        """Whether it can take legs that follow each other, and not only simultaneous ones."""
        return self._machine is not None

    def advance(
        self, z: Floats, follows: Mask, legs: Legs, substeps: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Move z (legs, n) in place. Returns the integral of z over each leg, and its last guess.

        The guesses show whether the steps were short enough. The ends need not: steps that are too
        long throw particles clear of a stiff region.
        """
        (count, n), d, h = z.shape, self._d, legs.span / substeps
        normals, integral = rng.standard_normal((count, substeps, 2, d)), np.zeros((count, n))
        inputs = self._input_values(legs, (np.arange(substeps) + 0.5) / substeps)
        work = np.empty((count, n + 3 * d + d * d))
        if self._machine:
            room = np.empty(len(self._machine.outputs)), work
            code, registers, outputs = whole = self._machine[:]
            force_part = code[code[:, 1] <= outputs[:d].max()], registers, outputs
            heun.run_legs(
                whole, force_part, self._held, z, follows, inputs, normals, h, *room, integral
            )
            return integral, work[:, :n]
        for s in range(substeps):
            points = self._points(z, legs.track, inputs[:, s])
            force = self._force.values(_NO_THETA, points)
            if not (self._held and s):
                D = self._diffusion.values(_NO_THETA, points) * self._entries
            heun.predict_all(z, np.concatenate([force, D]).T.copy(), normals[:, s].copy(), h, work)
            guess = self._points(work[:, :n], legs.track, inputs[:, s])
            heun.correct_all(z, self._force.values(_NO_THETA, guess).T.copy(), h, work, integral)
        return integral, work[:, :n]

    def substeps_needed(self, z: Floats, legs: Legs) -> float:
        points, d = self._points(z, legs.track, self._input_values(legs, np.ones(1))[:, 0]), self._d
        A = self._layout.jacobian(self._force.at(_NO_THETA, points).jacobian)
        rates = np.nan_to_num(rate(A) * legs.span)
        # Weighted, or a dilute system would be judged by its free flights. Only where the force
        # is restoring can a long step be unstable.
        typical = np.quantile(rates, 0.6, weights=np.sqrt(rates) + 1e-9, method="inverted_cdf")
        restoring = np.minimum(np.trace(A[-d:, :d]), np.trace(A[-d:, -d:])) < 0
        needed = max(typical / _USUAL, np.quantile(rates * restoring, 0.998) / _STIFFEST)
        if self._varying:
            local, axes = self._diffusion.at(_NO_THETA, points), np.arange(d)
            slopes = symmetric.unpack(local.jacobian)[axes, axes, axes - d]
            own = np.nan_to_num(slopes**2 / symmetric.unpack(local.value)[axes, axes], posinf=0.0)
            needed = _VARYING * max(needed, np.quantile(own.max(axis=0) * legs.span, 0.75) / _USUAL)
        return float(max(needed, self._fewest))

    def _input_values(self, legs: Legs, parts: Floats) -> Floats:
        """(legs, parts, inputs), at these parts of each leg."""
        out = np.empty((len(legs.track), len(parts), len(self._inputs)))
        for i, name in enumerate(self._inputs):
            time = (legs.start[:, None] + np.outer(legs.span, parts)).ravel()
            values = self._template.value(name, np.repeat(legs.track, len(parts)), time)
            out[..., i] = values.reshape(out.shape[:2])
        return out

    def _points(self, z: Floats, track: Ints, inputs: Floats) -> Points:
        states = z.T.copy()
        covariates = Covariates.given(dict(zip(self._inputs, inputs.T, strict=True)), len(z))
        if self.geometry:
            places = z[:, : len(self.geometry.box)]
            crowd = Crowd.still(self._neighbours(places, track), covariates, states)
            covariates = covariates._replace(crowd=crowd)
        return Points(states, covariates)

    def _neighbours(self, places: Floats, track: Ints) -> Neighbours:
        """Verlet's list: it has a skin, and is kept until a particle has crossed half of that."""
        assert self.geometry is not None
        if self._listed and np.array_equal(self._listed[2], track):
            found, then, _ = self._listed
            skin = _SKIN * min(self.geometry.cutoff, found.farthest)
            if np.max(np.sum((places - then) ** 2, axis=1)) < (skin / 2) ** 2:
                return found
        dataset, skin = self._template.dataset[track], _SKIN * self.geometry.cutoff
        found = Neighbours.find(places, dataset, self.geometry, skin)
        # In few sizes, so that the kernels need not be tabulated anew.
        farthest = 2.0 ** np.ceil(np.log2(found.farthest))
        nearest = 1e-3 * min(farthest, self.geometry.cutoff)
        found = replace(found, farthest=farthest, nearest=nearest)
        self._listed = found, places.copy(), track
        return found
