"""The settings of a fit, so that it can be made again with other terms."""

from dataclasses import dataclass, replace

from langevinfit.estimators.problem import Problem, Unknown
from langevinfit.fit.fit import Fit
from langevinfit.fit.run import Estimator, fit_diffusion, fit_force
from langevinfit.models.family import Family


@dataclass(frozen=True)
class Recipe:
    problem: Problem  # with a constant D
    estimator: Estimator
    diffusion_steps: int = 100
    refit: bool = True  # whether the force and the noise follow a new model of the diffusion

    def fit(self) -> Fit:
        return fit_force(self.problem, self.estimator)

    def with_force(self, fit: Fit, family: Family) -> Fit:
        """Another force, with the same kind of diffusion as in this fit."""
        force = Unknown.of(family, self.problem.experiment)
        new = fit_force(replace(self.problem, force=force), self.estimator)
        return self.with_diffusion(new, fit.diffusion.family) if fit.has_diffusion_model else new

    def with_diffusion(self, fit: Fit, family: Family) -> Fit:
        diffusion = Unknown.of(family, self.problem.experiment)
        problem = replace(self.problem, force=fit._problem.force, diffusion=diffusion, D=None)
        return fit_diffusion(fit, problem, self.diffusion_steps, self.refit)
