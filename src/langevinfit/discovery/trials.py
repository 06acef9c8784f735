"""Fits of candidates to a sample of the tracks. Those that begin alike share their first steps."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.diagnostics.resemblance import resemblance
from langevinfit.discovery.candidates import Candidate, Space
from langevinfit.discovery.sample import chosen_rows, part_of
from langevinfit.errors import ConvergenceError
from langevinfit.estimators.filter.replay import restore
from langevinfit.fitting.engine import PlainEngine
from langevinfit.model.memory import MEMORY
from langevinfit.model.states import FACTORS
from langevinfit.numerics.arrays import Floats, Mask
from langevinfit.numerics.threads import plain_blas
from langevinfit.numerics.work import Overspent
from langevinfit.results.discovery import Resemblance
from langevinfit.results.result import Result

FAILURES = ConvergenceError, ValueError, ArithmeticError  # `InputError` is a `ValueError`
# States and parameters by track cost some thirty times as much for each step, and gain more too.
_COSTLY_STEPS = 3200
_HINT = 2.0  # scatters of the simulations, beyond which a difference is worth another trial
# The blocks that describe the motion. The others are of the measurement and of how tracks start.
_COUNTED = (
    *("theta", "D", "profile", *MEMORY, "scales", "shifts", "rates"),
    *(own.logs for own in FACTORS.values()),
)


class Trial:
    """A candidate that has been fitted to these `rows` of the sample, with what the data chose."""

    def __init__(self, candidate: Candidate, fit: Result, rows: Mask) -> None:
        if fit.states:
            candidate = candidate._replace(switching=fit.states.switching)
        self.candidate, self.fit, self.rows = candidate, fit, rows

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        model, values = self.fit.estimate.model, self.fit.estimate.values
        found = sum(len(values.get(name, ())) for name in _COUNTED)
        found += model.states.n - 1 if model.states and not model.states.chain.switches else 0
        return found + (2 * len(model.population.members) if model.population else 0)

    @cached_property
    def log_density(self) -> Floats:
        """Of each row of the sample given those before it; NaN where it is not counted."""
        fit, estimate = self.fit, self.fit.estimate
        if estimate.model.population:  # whose `filtered` is at one draw of each track's values
            with plain_blas:
                iterate = restore(fit.problem(fit.data.joined), estimate)
                filtered = iterate.whole(iterate.parameters.values)
        elif estimate.model.has_states:  # whose strays are part of the likelihood
            outliers = estimate.outliers | dict.fromkeys(("mislink", "jump"), np.zeros(0, np.int64))
            filtered = replace(fit, estimate=replace(estimate, outliers=outliers)).filtered
        else:
            filtered = fit.filtered
        own = filtered.about.log_density - np.log(fit.data.units.length).sum()
        found = np.full(len(self.rows), np.nan)
        found[self.rows] = np.where(filtered.chunk.counted.all(axis=0), own, np.nan)
        return found

    @cached_property
    def information(self) -> float:
        """What the force gains over none in each step, in log-likelihood and to second order."""
        force, steps = self.fit.force, self.fit.n_observations / len(self.fit.D)
        return float(np.sum(force.least_squares()[1] ** 2) / 2 / steps) if force.weights.size else 0

    @cached_property
    def checks(self) -> InnovationChecks:
        return InnovationChecks(self.fit)

    @cached_property
    def resemblance(self) -> Resemblance | None:
        return resemblance(self.fit, _HINT)

    @property
    def looks_alike(self) -> bool:
        """Whether its simulations look like the sample."""
        return bool(self.resemblance and self.resemblance.is_close)

    @property
    def misses_spread(self) -> bool:
        """Whether they clearly differ from it in how far the tracks get."""
        return bool(self.resemblance and not self.resemblance._replace(shape=0.0).is_close)


class Trials:
    """Costly candidates are fitted to a part of the sample."""

    def __init__(self, sample: Tracks, space: Space) -> None:
        self.sample, self.space = sample, space
        self._rows = np.ones(sample.n_points, bool), chosen_rows(sample, _COSTLY_STEPS)
        self._engines = dict[tuple[object, ...], PlainEngine | Exception]()

    def rows(self, candidate: Candidate) -> Mask:
        return self._rows[candidate.states > 1 or candidate.by_track]

    def __call__(self, candidate: Candidate) -> Trial:
        """Raises the error of the step that fails, which is one of `FAILURES` or `Overspent`."""
        rows, engine = self.rows(candidate), None
        key: tuple[object, ...] = (candidate.inertia, bool(rows.all()))
        for call in candidate.calls(self.space):
            if (key := (*key, call.method, call.code)) not in self._engines:
                more = {"lines": False} if call.method == "infer_force" else {}
                try:
                    engine = copy(engine) or self._engine(candidate)
                    getattr(engine, call.method)(**call.keywords, **more)
                    self._engines[key] = engine
                except (*FAILURES, Overspent) as failure:
                    self._engines[key] = failure
            if not isinstance(found := self._engines[key], PlainEngine):
                raise found
            engine = found
        assert engine
        assert engine.fit
        return Trial(candidate, engine.fit, rows)

    def _engine(self, candidate: Candidate) -> PlainEngine:
        return PlainEngine(
            part_of(self.sample, self.rows(candidate)), candidate.inertia, sketch=True
        )
