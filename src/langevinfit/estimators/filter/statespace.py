"""What the filter assumes of all the data, and the parameters that this takes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from langevinfit import symmetric
from langevinfit.arrays import Floats, Ints
from langevinfit.estimators.diffusion import VaryingD
from langevinfit.estimators.filter.profile import DiffusionProfile
from langevinfit.estimators.filter.starts import Starts
from langevinfit.estimators.integration import Integration
from langevinfit.estimators.problem import Problem
from langevinfit.flow.integrate import Flow
from langevinfit.flow.step import Want

Params = dict[str, Floats]

# Standard deviations of the wide Gaussian priors on nuisance weights, which are of order one.
NUISANCE_PRIORS = {"start_mean": 2.0, "start_cov": 1.0, "profile": 0.5}


@dataclass(frozen=True, eq=False)
class StateSpace:
    problem: Problem
    starts: Starts
    profile: DiffusionProfile | None = None
    varying: VaryingD | None = None  # with it, the group "D" holds the parameters of its model
    forceless: bool = False

    @cached_property
    def index(self) -> dict[str, Ints]:
        """Where each group of parameters lies in the solver's vector."""
        units, shape = self.problem.units, self.starts.shape
        q = symmetric.count(units.dim)
        sizes = {
            "theta": 0 if self.forceless else self.problem.n_params,
            "D": len(self.varying.start) if self.varying else q,
            "Lambda": q,
            "error_factor": 1,
            "shutter": int(units.underdamped and self.problem.experiment.exposure_unknown),
            "profile": self.profile.n_params if self.profile else 0,
            "start_mean": len(shape) if shape else 0,
            "start_cov": symmetric.count(len(self.starts.mean)) if shape else 0,
        }
        ends = np.cumsum(list(sizes.values()))
        return dict(zip(sizes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))

    @property
    def has_shutter(self) -> bool:
        """Whether a pass finds the score of an exposure that was not given."""
        return bool(self.index["shutter"].size) and not self.forceless

    def pack(self, params: Params) -> Floats:
        """A group that has just come into the model starts from zero."""
        groups = [(params.get(name, ()), len(at)) for name, at in self.index.items()]
        return np.concatenate([v if len(v) == size else np.zeros(size) for v, size in groups])

    def unpack(self, vector: Floats) -> Params:
        return {name: vector[at] for name, at in self.index.items()}

    def selectors(self) -> dict[str, Floats]:
        """The matrix that picks each group out of the vector."""
        unit = np.eye(sum(map(len, self.index.values())))
        return {name: unit[at] for name, at in self.index.items()}

    def flow(self, integration: Integration, params: Params) -> Flow:
        diffusion = self.varying.at(params["D"]) if self.varying else None
        return integration.flow(None if self.forceless else params["theta"], diffusion)

    def block_size(self, want: Want = Want.NOTHING) -> int:
        units = self.problem.units
        size = (units.order + 1) * units.dim
        varied = sum(len(self.index[name]) for name in ("D", "profile", "start_cov"))
        varied += units.order * units.dim**2
        lanes = sum(
            len(at) for key, at in self.index.items() if key != "theta" or Want.THETA in want
        )
        return self.problem.block_size(3 * size * lanes + size * size * (20 + 2 * varied))
