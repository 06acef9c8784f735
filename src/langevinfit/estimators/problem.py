"""What an estimator is given, and what it gives back. Both are in standard units."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import Offsets
from langevinfit.data.points import Points
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.statespace import Integration, StateSpaceModel
from langevinfit.notes import Note
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.solver import MAX_STEPS
from langevinfit.terms.family import Family
from langevinfit.terms.functions.combine import conditioned
from langevinfit.terms.functions.function import Function


class FilterOptions(NamedTuple):
    outliers: bool = True  # whether to look for mislinks and jumps
    error_scale: float | None = None  # multiplies the given errors; fitted if None
    lines: bool = False  # whether to look for spectral lines

    @property
    def name(self) -> str:
        return "filter"


class BandedOptions(NamedTuple):
    blend: float  # the weight of the instrument: 1 is the skip-trick, 0 the plain fit
    refinements: bool = True
    huber: float | None = None

    @property
    def name(self) -> str:
        return {0.0: "plain", 1.0: "skip-trick"}.get(self.blend, f"{self.blend:.0%} skip-trick")


@dataclass(frozen=True, eq=False)
class Problem:
    """The data, the models that the user asked for, and checked options."""

    data: Dataset
    force: Family
    drift: Function  # the force, standardised
    options: FilterOptions | BandedOptions = field(default_factory=FilterOptions)
    D: Floats | None = None  # held fixed if given
    Lambda: Floats | None = None
    integration: Integration = field(default_factory=Integration)
    max_steps: int = MAX_STEPS
    lbfgs_iterations: int | None = None
    reweigh: bool = False  # whether a varying D that has no model may weigh the steps
    diffusion: Family | None = None  # a model of D
    dataset_noise: str = "auto"  # or "shared" or "separate"
    noise_groups: Ints | None = None  # of the datasets that share a noise at first; by default all
    rough: Function | None = None  # a linear force to start from, where none at all would mislead
    sketch: bool = False  # whether the fit only serves to compare models, and may stop early

    def with_force(self, force: Family) -> Problem:
        return replace(self, force=force, drift=force.standardised(self.data))

    def about(self, start: Floats) -> tuple[Problem, Floats]:
        """With a nonlinear force's parameters conditioned at this start; and the start in them."""
        if self.drift.linear or self.force.flexible:
            return self, start
        drift = conditioned(self.drift, start, self.data.over_points)
        return replace(self, drift=drift), drift.from_user(start)

    @property
    def model(self) -> StateSpaceModel:
        """With a constant D and a sharp measurement, before an estimator revises it."""
        plain = StateSpaceModel.plain(self.data.layout, self.drift)
        return replace(plain, integration=self.integration)


class Rival(NamedTuple):
    """A number of states that was tried. The one with the most log-likelihood less penalty won."""

    n: int
    switching: bool
    log_likelihood: float  # beyond that of the first that was tried
    penalty: float
    pursued: bool  # if not, its fit was given up once it could not win, short of its maximum


class Trial(NamedTuple):
    """A memory that was tried. The first has no modes, and is of the kind that was asked for."""

    kind: str
    n: int
    log_likelihood: float  # beyond that of the first
    penalty: float

    @property
    def score(self) -> float:
        return self.log_likelihood - self.penalty


@dataclass(frozen=True, eq=False)
class Estimate:
    """All that an estimator found. It holds nothing whose size grows with the data but outliers
    and offsets."""

    model: StateSpaceModel
    values: Values  # of all its parameters
    # What is reported: "theta", the means over the data of the packed "D" and "Lambda", and any
    # "theta_D"; of several datasets, each one's mean in "dataset_Lambda". The filter adds the
    # parameters of its "measurement", which a fit of D alone holds. Further parts of the model add
    # their `named` numbers, which alone are in the user's units.
    reported: Parameters
    root: Floats  # (reported, directions), a square root of their covariance
    null_space: Floats  # (reported, directions) that the data do not determine
    log_likelihood: float
    observations: Floats  # (d,), how many values of each coordinate the likelihood counts
    sample: Points  # representative of the data
    steps: int
    substeps: int
    notes: tuple[Note, ...] = ()
    named: tuple[str, ...] = ()  # the entries of that reported block, as `derive` knows them
    rivals: tuple[Rival, ...] = ()
    trials: tuple[Trial, ...] = ()
    # The rest is the filter's alone.
    exposure: float | None = None  # the longest, given or found
    error_scale: float | None = None
    outliers: dict[str, Ints] = field(default_factory=dict)  # rows, by kind
    offsets: Offsets = ()  # a drift and spectral lines, which `observations` does not count
    # As in a `Chunk`. If None, the model's initial law is unknown too, and `replay` finds both.
    bridged: tuple[float, float] | None = None

    @property
    def theta(self) -> Floats:
        return self.reported["theta"]

    @property
    def D(self) -> Floats:
        return symmetric.unpack(self.reported["D"])

    @property
    def Lambda(self) -> Floats:
        return symmetric.unpack(self.reported["Lambda"])

    @property
    def dataset_Lambda(self) -> Floats:
        """(datasets, d, d)"""
        packed, own = self.reported["Lambda"], self.reported["dataset_Lambda"]
        return symmetric.unpack((own if own.size else packed).reshape(-1, len(packed)).T).T

    @property
    def dataset_error_scale(self) -> Floats:
        """(datasets,), if there is an `error_scale`."""
        groups = self.model.observation.group_of(np.arange(len(self.dataset_Lambda)))
        return np.sqrt(self.values["error_factor"][groups])

    @property
    def open_share(self) -> float:
        """An unknown exposure, over the longest that the steps allow; 0 unless blur was found."""
        return self.model.observation.open_share(self.values)

    def covariance(self, *names: str) -> Floats:
        """Of these reported blocks."""
        root = self.root[self.reported.index(*names)]
        return root @ root.T

    def has(self, code: str) -> bool:
        """Whether any note has this code."""
        return any(note.code == code for note in self.notes)


class Stalled(Exception):
    """An estimator did not converge. It carries where it had got to."""

    def __init__(
        self,
        reason: str,
        problem: Problem,
        theta: Floats,
        noise: tuple[Floats, Floats],
        sample: Points,
    ) -> None:
        super().__init__(reason)
        self.problem, self.theta, (self.D, self.Lambda), self.sample = problem, theta, noise, sample
