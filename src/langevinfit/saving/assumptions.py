"""The rest of the state-space model, in the user's units: what the filter found beside the result.

The weights of Hermite polynomials are saved as they are, since they depend on no unit. Only files
with a checksum have these fields.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from langevinfit.data.units import Units
from langevinfit.estimators.problem import Estimate, Problem
from langevinfit.model.diffusion import Diffusion, FunctionDiffusion
from langevinfit.model.hermite import Hermite
from langevinfit.model.initial import InitialLaw
from langevinfit.model.observation import Observation
from langevinfit.model.profile import Profile
from langevinfit.model.statespace import Integration, StateSpaceModel
from langevinfit.numerics.symmetric import pack, unpack

_WEIGHTS = "initial_mean", "initial_cov", "profile"


def assumptions(estimate: Estimate, units: Units) -> dict[str, Any]:
    """As fields of a saved fit."""
    model, values, own = estimate.model, estimate.values, dict[str, Any]()

    def law(part: InitialLaw | Hermite) -> tuple[Any, ...]:
        mean = units.state_origin + units.state * part.mean
        return mean, np.outer(units.state, units.state) * part.cov, part.degree

    if estimate.bridged:
        own["initial"], own["initial_noise"] = law(model.initial), model.initial.noise * units.area
        own["Lambda"] = unpack(values["Lambda"]) * units.area
        own["bridged"] = estimate.bridged[0], estimate.bridged[1] * units.time
        own["weights"] = {key: values[key] for key in _WEIGHTS if key in values}
    if isinstance(D := model.diffusion, Profile):
        own["profile"], own["profile_scale"] = law(D.features), D.root @ D.root.T * units.diffusion
    return dict(zip(("integrator", "n_substeps", "refinement"), model.integration, strict=True)) | {
        "open_share": estimate.open_share,
        "typical_D": D.typical(values) * units.diffusion,
        "filter": own,
    }


def with_assumptions(estimate: Estimate, problem: Problem, saved: Mapping[str, Any]) -> Estimate:
    """The inverse of `assumptions`. The parameters of functions are left to the caller."""
    data, units, share, own = problem.data, problem.data.units, saved["open_share"], saved["filter"]
    D, d, initial = saved["typical_D"] / units.diffusion, units.dim, estimate.model.initial
    values = {
        "D": pack(D),
        "exposure": [share**2],
        "error_factor": [(saved["error_scale"] or 0) ** 2],
    }

    def law(mean: Any, cov: Any) -> tuple[Any, Any]:
        return (mean - units.state_origin) / units.state, cov / np.outer(units.state, units.state)

    diffusion = Diffusion(d)
    if family := problem.diffusion:
        diffusion = FunctionDiffusion(d, family.standardised(data), D, not family.free.variables)
    if "profile" in own:
        root: Any = np.linalg.cholesky(own["profile_scale"] / units.diffusion)
        diffusion = Profile(d, Hermite(*law(*own["profile"][:2]), own["profile"][2]), root)
    if own:
        noise, (*moments, degree), (steps, time) = (
            own["initial_noise"],
            own["initial"],
            own["bridged"],
        )
        initial = InitialLaw(*law(*moments), noise / units.area, degree)
        values |= own["weights"] | {"Lambda": pack(own["Lambda"] / units.area)}
        estimate = replace(estimate, bridged=(steps, time / units.time))
    blur = estimate.exposure is not None, share > 0, data.layout.inertia and data.exposure_unknown
    integration = Integration(saved["integrator"], saved["n_substeps"], saved["refinement"])
    parts = diffusion, Observation(d, None, 1, *blur), initial, integration
    model = StateSpaceModel(data.layout, problem.drift, *parts)
    return replace(estimate, model=model, values=model.parameters(**values).values)
