"""Heun's step, with the noise taken at its start as Ito's rule asks.

A second random number gives the integral of the noise over the step. With it, a free particle is
exact at any step: with inertia its position is, and without inertia its blur.
"""

import numpy as np

from langevinfit.expressions.machine import execute
from langevinfit.numerics.arrays import Floats, Ints, Mask
from langevinfit.numerics.compiling import inlined


@inlined
def predict(z: Floats, values: Floats, normals: Floats, h: float, work: Floats) -> None:
    """`values` are F and the upper triangle of D at z. `work` gets the guessed end state, and
    then, d at a time, that force, the kick, the noise's integral, and the rows of a root of 2 D."""
    n, d = len(z), normals.shape[1]
    root, entry = n + 3 * d, d
    for a in range(d):
        for b in range(a, d):
            rest = 2 * float(values[entry])
            entry += 1
            for c in range(a):
                rest -= work[root + a * d + c] * work[root + b * d + c]
            pivot = np.sqrt(max(rest, 0.0)) if a == b else work[root + a * d + a]
            work[root + b * d + a] = rest / pivot if pivot > 0 else 0.0 * rest
        kick = bridge = 0.0
        for c in range(a + 1):
            kick += work[root + a * d + c] * normals[0, c]
            bridge += work[root + a * d + c] * normals[1, c]
        work[n + a], work[n + d + a] = values[a], kick * np.sqrt(h)
        work[n + 2 * d + a] = bridge * np.sqrt(h**3 / 12)
        if a < n - d:
            work[a] = z[a] + h * z[n - d + a]
        work[n - d + a] = z[n - d + a] + h * values[a] + work[n + d + a]


@inlined
def correct(z: Floats, d: int, values: Floats, h: float, work: Floats, integral: Floats) -> None:
    """`values` start with the d forces at the guess. The step's integral of z is added up."""
    n = len(z)
    for a in range(d):
        own, bridge = n - d + a, work[n + 2 * d + a]
        if a < n - d:
            integral[a] += h / 2 * z[a]
            z[a] += h / 2 * (z[own] + work[own]) + bridge
            integral[a] += h / 2 * z[a]
        integral[own] += h / 2 * z[own] + bridge
        z[own] += h / 2 * (work[n + a] + values[a]) + work[n + d + a]
        integral[own] += h / 2 * z[own]


@inlined
def predict_all(z: Floats, values: Floats, normals: Floats, h: Floats, work: Floats) -> None:
    for k in range(len(z)):
        predict(z[k], values[k], normals[k], h[k], work[k])


@inlined
def correct_all(z: Floats, values: Floats, h: Floats, work: Floats, integral: Floats) -> None:
    for k in range(len(z)):
        correct(z[k], values.shape[1], values[k], h[k], work[k], integral[k])


@inlined
def run_legs(
    machine: tuple[Ints, Floats, Ints],
    force: tuple[Ints, Floats, Ints],
    held: bool,
    z: Floats,
    follows: Mask,
    inputs: Floats,
    normals: Floats,
    h: Floats,
    values: Floats,
    work: Floats,
    integral: Floats,
) -> None:
    """Leg after leg: z[k] goes to its end. It starts at z[k], plus the end of any leg it `follows`.

    `force` is the first part of the `machine`, which leaves D as it was. If `held`, D is only
    taken at the start of each leg. `inputs` is (legs, substeps, inputs)
    and `normals` is (legs, substeps, 2, d).
    """
    n = z.shape[1]
    for k in range(len(z)):
        for i in range(n * follows[k]):
            z[k, i] += z[k - 1, i]
        for s in range(normals.shape[1]):
            for i in range(inputs.shape[2]):
                machine[1][n + i] = inputs[k, s, i]
            _evaluate(force if held and s else machine, z[k], n, values)
            predict(z[k], values, normals[k, s], h[k], work[k])
            _evaluate(force, work[k], n, values)
            correct(z[k], normals.shape[3], values, h[k], work[k], integral[k])


@inlined
def _evaluate(machine: tuple[Ints, Floats, Ints], state: Floats, n: int, values: Floats) -> None:
    code, registers, outputs = machine
    for i in range(n):
        registers[i] = state[i]
    execute(code, registers)
    for i in range(len(values)):
        values[i] = registers[outputs[i]]
