"""The rest of the state-space model, in the user's units: what the filter found beside the result.

The weights of Hermite polynomials are saved as they are, since they depend on no unit. Only files
with a checksum have these fields.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.data.units import Units
from langevinfit.estimators.pooling import starting_observation
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.hermite import Hermite
from langevinfit.model.initial import InitialLaw
from langevinfit.model.observation import Observation
from langevinfit.model.profile import Profile
from langevinfit.model.statespace import Integration, StateSpaceModel
from langevinfit.model.tie import Tie
from langevinfit.numerics.symmetric import pack
from langevinfit.saving.consistency import HUGE
from langevinfit.saving.rules import require, whole

_WEIGHTS = "initial_mean", "initial_cov", "profile", "noise_profile"
_HIGHEST_DEGREE = 8  # twice what a fit uses; a far higher one would seem to hang


def assumptions(estimate: Estimate, units: Units) -> dict[str, Any]:
    """The integrator, initial law, gaps and profiles, as fields of a saved fit."""
    model, values, own = estimate.model, estimate.values, dict[str, Any]()

    def law(part: InitialLaw | Hermite) -> tuple[Any, ...]:
        mean = units.state_origin + units.state * part.mean
        return mean, np.outer(units.state, units.state) * part.cov, part.degree

    if estimate.bridged:
        own["initial"], own["initial_noise"] = law(model.initial), model.initial.noise * units.area
        own["Lambda"] = np.vstack([*model.observation.noises(values) * units.area])
        own["bends"] = model.bends
        own["bridged"] = estimate.bridged[0], estimate.bridged[1] * units.time
        own["weights"] = {key: values[key] for key in _WEIGHTS if key in values}
    if isinstance(D := model.diffusion, Profile):
        own["profile"], own["profile_scale"] = law(D.features), D.root @ D.root.T * units.diffusion
    if features := model.observation.profile:
        own["noise_profile"] = law(features)
    return dict(zip(("integrator", "n_substeps", "refinement"), model.integration, strict=True)) | {
        "open_share": estimate.open_share,
        "typical_D": D.typical(values) * units.diffusion,
        "filter": own,
    }


def with_assumptions(estimate: Estimate, problem: Problem, saved: Mapping[str, Any]) -> Estimate:
    """The inverse of `assumptions`. The parameters of functions are left to the caller."""
    data, units, share, own = problem.data, problem.data.units, saved["open_share"], saved["filter"]
    D, d = _standard(saved["typical_D"], units.diffusion), units.dim
    require(np.linalg.eigvalsh(D) > 0, "the typical D must be positive definite")
    observation, scales = starting_observation(problem), [saved["error_scale"] or 0]
    scales = scales if saved["datasets"] is None else saved["datasets"]["error_scales"]
    values = {"D": pack(D), "exposure": [share**2], "error_factor": np.square(scales)}
    diffusion, initial = problem.model.diffusion, estimate.model.initial
    if family := problem.diffusion:
        diffusion = FunctionDiffusion(
            len(D), family.standardised(data), D, not family.free.variables
        )
    if "profile" in own:
        root: Any = np.linalg.cholesky(_standard(own["profile_scale"], units.diffusion))
        diffusion = Profile(d, Hermite(*_law(own["profile"], units, least=1)), root)
    if own:
        (mean, cov, degree), (steps, time) = _law(own["initial"], units), own["bridged"]
        noise = _standard(own["initial_noise"], units.area)
        initial = InitialLaw(mean, cov, noise, degree, data.layout.inertia)
        values |= {key: _standard(w, np.ones(len(w))) for key, w in own["weights"].items()}
        noises = _standard(own["Lambda"], np.tile(units.area, (observation.n_noises, 1)))
        values["Lambda"] = pack(noises.reshape(-1, d, d).T).T.ravel()
        estimate = replace(estimate, bridged=(steps, time / units.time))
        require(steps >= 1 and time >= 0, "the filter must bridge the usual step")
    blur = estimate.exposure is not None, share > 0, data.exposure_unknown
    features = Hermite(*_law(own["noise_profile"], units, 1)) if "noise_profile" in own else None
    integration = Integration(saved["integrator"], saved["n_substeps"], saved["refinement"])
    observation = Observation(d, None, *blur, observation.groups, observation.shares, features)
    parts = diffusion, observation, initial, integration
    model = StateSpaceModel(data.layout, problem.drift, *parts, bends=own.get("bends") is True)
    if problem.diffusion and isinstance(diffusion, FunctionDiffusion):
        tie = Tie.of(problem.force, problem.drift, problem.diffusion, diffusion.function)
        model = replace(model, tie=tie)
    found = model.parameters().with_values({key: np.array(own) for key, own in values.items()})
    return replace(estimate, model=model, values=found.values)


def _law(saved: Any, units: Units, least: int = 0) -> tuple[Any, Any, int]:
    """The mean, covariance and degree of a saved Hermite expansion, in standard units."""
    mean, cov, degree = saved
    cov = _standard(cov, np.outer(units.state, units.state))
    require(np.linalg.eigvalsh(cov) > 0, "the filter's covariances must be positive definite")
    require(whole(least, _HIGHEST_DEGREE).holds(degree, {}), "the filter has an impossible degree")
    return _standard(mean, units.state, units.state_origin), cov, degree


def _standard(saved: Any, unit: Any, origin: Any = 0.0) -> Any:
    """A saved array in standard units, if it has its unit's shape and a possible size."""
    require((saved.dtype, saved.shape) == (float, unit.shape), "the filter has a misshapen array")
    values = (saved - origin) / unit
    require(np.abs(values) < HUGE, "the filter's assumptions are out of all proportion")
    return values
