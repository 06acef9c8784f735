"""The switching filter at a finished estimate, on the data that were fitted or on others."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from langevinfit.estimators.filter import replay as ordinary
from langevinfit.estimators.filter.starts import gaussian_law
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.estimators.states.begin import linearised, unscreened
from langevinfit.estimators.states.mixture import Mixture
from langevinfit.estimators.states.summary import Numbers
from langevinfit.inference.evaluate import lineariser
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.switching.averaged import averaged
from langevinfit.inference.switching.evaluate import switching_sweeper
from langevinfit.inference.switching.posterior import Posterior, posterior
from langevinfit.inference.switching.sweep import SwitchingSweep
from langevinfit.model.observation import NOISE
from langevinfit.numerics.threads import plain_blas

_PASSES = 2  # for the linearisation points to settle


class Replay:
    """The problem's data are in one chunk. Each part is worked out on first use."""

    def __init__(self, problem: Problem, estimate: Estimate, fitted: bool = True) -> None:
        """Unless the data are those that were `fitted`, they get their own noise and verdicts."""
        self._estimate, model, values = estimate, estimate.model, estimate.values
        if fitted:
            data = ordinary.judged(problem.data, estimate)
        else:
            own = ordinary.replay(problem, estimate)
            law = gaussian_law(own.model.initial, estimate)
            model = replace(model, observation=own.model.observation, initial=law)
            values = {**values, **{key: own.values[key] for key in NOISE}}
            data = problem.data.less(own.data.offsets)
            data = unscreened(data, own.data.whole.bridged, screens=True)
        about = linearised(model, values, data, estimate.sample)
        self._fit = Mixture(problem, model, data, values, about)

    @cached_property
    def numbers(self) -> Numbers:
        """Of the fitted data with no link cut, as they were when the fit was made."""
        assert self._estimate.bridged
        data = unscreened(self._fit.problem.data, self._estimate.bridged, screens=True)
        return Numbers(replace(self._fit, data=data))

    @cached_property
    def posterior(self) -> Posterior:
        """With the states in the order in which they are reported."""
        with plain_blas:
            found, order = posterior(self._sweep), self.numbers.order
        likeliest = np.argsort(order)[found.likeliest]
        return found._replace(occupancy=found.occupancy[order], likeliest=likeliest)

    @cached_property
    def filtered(self) -> Linearised:
        """The mean force and D, with the filtered states and innovations of the mixture."""
        fit, means = self._fit, self._estimate.reported
        D = means["theta_D"] if means["theta_D"].size else means["D"]
        values = {**fit.values, "theta": means["theta"], "D": D}
        linear = lineariser(replace(fit.model, states=None), values, fit.data, 0.0)
        return linear(fit.data.whole, self.posterior.filtered)

    @cached_property
    def averaged(self) -> Linearised:
        """For the smoother."""
        with plain_blas:
            return averaged(self._sweep)

    @cached_property
    def _sweep(self) -> SwitchingSweep:
        fit = self._fit
        held = fit.parameters.holding(*fit.parameters.blocks)
        for _ in range(_PASSES * (not fit.model.is_linear)):
            fit = replace(fit, about=fit.equations(held).memory.linearisation)
        sweeper = switching_sweeper(fit.model, held, fit.data, fit.about)[0]
        return sweeper(fit.data.whole, fit.about.filtered.whole, True)
