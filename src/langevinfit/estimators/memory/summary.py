"""A memory's numbers, in the user's units, with the modes from the fastest on."""

from dataclasses import replace

import numpy as np

from langevinfit.data.units import Units
from langevinfit.estimators.problem import Estimate
from langevinfit.model.extension import Extension
from langevinfit.model.memory import MEMORY, Active, Friction, PowerLaw
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints

_NUDGE = 1e-5  # standard errors


def with_numbers(found: Estimate, units: Units) -> Estimate:
    """From an estimate that reports the memory's own blocks, as "memory"."""
    own, model = found.reported, found.model
    blocks = Parameters.of(**{key: found.values[key] for key in MEMORY if key in found.values})
    order = np.argsort(blocks["times"])

    def reported(vector: Floats) -> Parameters:
        given = dict(own.at(vector).values)
        values = {**found.values, **blocks.at(given.pop("memory")).values, "theta": given["theta"]}
        named = numbers(model, values, given["D"], units, order)
        if has_temperature(model):
            given["D"] = symmetric.pack(Extension(model, values | {"D": given["D"]}).white)
        return Parameters.of(
            **given | {"named": np.append(own.at(vector)["named"], [*named.values()])}
        )

    new, sizes = reported(own.vector), _NUDGE * np.linalg.norm(found.root, axis=1)
    slopes, moving = np.zeros((len(new.vector), len(sizes))), own.index("theta", "D", "memory")
    for key in own.blocks.keys() - {"memory"}:
        slopes[new.index(key)[: len(own[key])], own.index(key)] = 1.0
    for j in moving[sizes[moving] > 0]:
        shift = sizes[j] * np.eye(len(sizes))[j]
        slopes[:, j] = (reported(own.vector + shift).vector - new.vector) / sizes[j]
    names = *found.named, *numbers(model, found.values, own["D"], units, order)
    root, null = slopes @ found.root, slopes @ found.null_space
    return replace(found, reported=new, named=names, root=root, null_space=null)


def has_temperature(model: StateSpaceModel) -> bool:
    """Whether the block "D" holds the covariance of the velocity."""
    return bool(model.memory and model.memory.thermal and model.layout.inertia)


def numbers(
    model: StateSpaceModel, values: Values, D: Floats, units: Units, order: Ints
) -> dict[str, float]:
    """By their names in `derive`. D is the mean of the block "D"."""
    memory, d = model.memory, units.dim
    if isinstance(memory, PowerLaw):
        (exponent,), mean = values["exponent"], np.trace(symmetric.unpack(D) * units.diffusion) / d
        return {"exponent": exponent, "coefficient": mean * units.time ** (1 - exponent)}
    strengths, found = values["strengths"], dict[str, float]()
    if isinstance(memory, Friction):
        strengths = np.exp(strengths) / units.time**units.layout.order
    if isinstance(memory, Active):
        strengths = np.einsum("jaa,a->j", memory.drives(values), units.force**2) / d
    for name, own in (("time", np.exp(values["times"]) * units.time), ("strength", strengths)):
        found |= {f"{name}_{j}": value for j, value in enumerate(own[order])}
    if has_temperature(model):
        found["velocity_variance"] = (
            np.trace(symmetric.unpack(D) * units.diffusion) * units.time / d
        )
    return found
