"""A memory's numbers, in the user's units, with the modes from the fastest on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from langevinfit.data.units import Units
from langevinfit.estimators.memory.notes import notes
from langevinfit.estimators.problem import Estimate
from langevinfit.model.extension import Extension
from langevinfit.model.memory import MEMORY, Active, Detector, Friction, PowerLaw
from langevinfit.model.parameters import Parameters, Values
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.terms.states import component_names

_NUDGE = 1e-5  # standard errors


def described(found: Estimate, units: Units) -> Estimate:
    """With the memory's numbers and notes, from an estimate that reports its blocks as "memory"."""
    found = _with_numbers(found, units)
    return replace(found, notes=(*found.notes, *notes(found, units.time)))


def _with_numbers(found: Estimate, units: Units) -> Estimate:
    own, model = found.reported, found.model
    blocks = Parameters.of(**{key: found.values[key] for key in MEMORY if key in found.values})
    order = np.argsort(blocks["times"])

    def reported(vector: Floats) -> Parameters:
        given = dict(own.at(vector).values)
        values = {**found.values, **blocks.at(given.pop("memory")).values, "theta": given["theta"]}
        named = numbers(model, values, given["D"], units, order)
        if model.has_temperature:
            given["D"] = symmetric.pack(Extension(model, values | {"D": given["D"]}).white)
        return Parameters.of(
            **given | {"named": np.append(own.at(vector)["named"], [*named.values()])}
        )

    new, sizes = reported(own.vector), _NUDGE * np.linalg.norm(found.root, axis=1)
    sizes[own.index("memory")] = np.minimum(sizes[own.index("memory")], _NUDGE)
    slopes, moving = np.zeros((len(new.vector), len(sizes))), own.index("theta", "D", "memory")
    for key in own.blocks.keys() - {"memory"}:
        slopes[new.index(key)[: len(own[key])], own.index(key)] = 1.0
    for j in moving[sizes[moving] > 0]:
        shift = sizes[j] * np.eye(len(sizes))[j]
        slopes[:, j] = (reported(own.vector + shift).vector - new.vector) / sizes[j]
    names = *found.named, *numbers(model, found.values, own["D"], units, order)
    root, null = slopes @ found.root, slopes @ found.null_space
    if isinstance(model.memory, Detector) and model.memory.n == 1:
        row = new.index("named")[names.index("strength_0")]
        root[row] *= _narrowing(1 - new.vector[row], float(np.linalg.norm(root[row])))
    return replace(found, reported=new, named=names, root=root, null_space=null)


def _narrowing(rest: float, error: float) -> float:
    """The data see the square of the share that a detector shows at once. Near 0, an error that
    is linear in the share itself is too wide, and this factor gives two of them their reach."""
    return float(2 / (1 + np.sqrt(1 + 4 * error / rest))) if 2 * error > rest else 1.0


def numbers(
    model: StateSpaceModel, values: Values, D: Floats, units: Units, order: Ints
) -> dict[str, float]:
    """By their names in `derive`. D is the mean of the block "D"."""
    memory, D = model.memory, symmetric.unpack(D) * units.diffusion
    if isinstance(memory, PowerLaw):
        (exponent,), mean = values["exponent"], np.trace(D) / len(D)
        return {"exponent": exponent, "coefficient": mean * units.time ** (1 - exponent)}
    found = {f"time_{j}": own for j, own in enumerate(np.exp(values["times"][order]) * units.time)}
    if isinstance(memory, Active):
        for j, own in enumerate(memory.drives(values)[order] * units.diffusion / units.time):
            found |= _entries(own, "strength{}" + f"_{j}")
        return found
    strengths = values["strengths"][order]
    if isinstance(memory, Friction):
        strengths = np.exp(strengths) / units.time**units.layout.order
    found |= {f"strength_{j}": own for j, own in enumerate(strengths)}
    return found | (_entries(D * units.time, "T{}") if model.has_temperature else {})


def from_numbers(model: StateSpaceModel, named: Mapping[str, float], units: Units) -> Values:
    """The inverse of `numbers`: the memory's blocks, and "D" where that holds a temperature."""
    memory = model.memory
    assert memory
    if isinstance(memory, PowerLaw):
        return {"exponent": np.array([named["exponent"]])}
    times, strengths = (
        np.array([named[f"{key}_{j}"] for j in range(memory.n)]) for key in ("time", "strength")
    )
    times = times / units.time
    if isinstance(memory, Active):
        drives = (_packed(named, "strength{}" + f"_{j}", units) for j in range(memory.n))
        strengths = np.ravel(
            [own * units.time / (1 + 1 / time) for own, time in zip(drives, times, strict=True)]
        )
    if isinstance(memory, Friction):
        strengths = np.log(strengths * units.time**units.layout.order)
    found = {"times": np.log(times), "strengths": strengths}
    return found | (
        {"D": _packed(named, "T{}", units) / units.time} if model.has_temperature else {}
    )


def _entries(matrix: Floats, pattern: str) -> dict[str, float]:
    """The mean of the diagonal and, with several axes, each entry under the names of its axes."""
    axes, d = (name[1:] for name in component_names(len(matrix), 2)), len(matrix)
    each = dict(zip(map(pattern.format, axes), matrix[np.triu_indices(d)], strict=True))
    return {pattern.format(""): np.trace(matrix) / d} | each


def _packed(named: Mapping[str, float], pattern: str, units: Units) -> Floats:
    """Such a matrix, over the unit of a diffusion."""
    entries = [named[pattern.format(name[1:])] for name in component_names(units.dim, 2)]
    return np.array(entries) / units.outputs(2)
