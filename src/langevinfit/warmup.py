"""Compiling every kernel ahead of its first use."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import typeof

from langevinfit.engines import OverdampedLangevinInference
from langevinfit.inference import forward
from langevinfit.inference.evaluate import evaluate
from langevinfit.inference.kalman import UNROLLED
from langevinfit.inference.switching import recursion
from langevinfit.numerics.algebra import add_terms, chained
from langevinfit.numerics.calls import compile_with
from langevinfit.numerics.unrolling import fixed
from langevinfit.results.result import Result
from langevinfit.simulation.simulate import simulate
from langevinfit.terms.libraries import bsplines, formula_basis, monomials, symmetric_matrix_basis
from langevinfit.terms.pairs.library import radial_pairs

_SIZES = *map(fixed, UNROLLED), UNROLLED[0]


def compile_kernels() -> None:
    """Compile all the kernels and cache them on disk, so that no later call waits for one.

    Each is otherwise compiled when first needed. This runs small fits of simulated tracks, and
    takes one or two minutes after installing and a second thereafter. Call it while building a
    container, or at the start of a job that has many workers.

    >>> lf.compile_kernels()
    """
    drive = {"u": np.sin(np.arange(200.0))}
    tracks = simulate("u - x", dt=0.2, n_frames=200, n_tracks=6, inputs=drive, exposure=0.1, seed=0)
    engine = OverdampedLangevinInference(tracks.degrade(noise=0.1, loss=0.1, seed=0))
    _with_skew(engine.infer_force(bsplines([-9.0, 9.0], degree=2) + formula_basis(["u"])))
    engine.infer_diffusion(symmetric_matrix_basis(1, 1))
    engine.sparsify_force().diagnose()
    engine.infer_states(2, switching=True).simulate(0)
    _with_skew(engine.infer_force(monomials(2), n_substeps=2))
    engine.infer_force("-k*x")
    engine.infer_memory("friction", 1).simulate(0)
    engine.infer_force("u - k*x", drift=True)
    contact = radial_pairs(["1 - r"], dim=1, cutoff=1.0, box=6.0)
    tracks = simulate(contact, [5.0], dt=0.01, n_frames=50, n_tracks=8, seed=0)
    OverdampedLangevinInference(tracks).infer_force(contact, eiv=True)
    _for_all_sizes(forward.filter_rows)
    _for_all_sizes(recursion._filter)
    for sizes in _SIZES:
        compile_with(forward.filter_and_add, sizes)
    one = np.ones((1, 1, 1))  # none of those fits reaches these two
    chained(one[None], one)
    add_terms(one.copy(), one, one[0], np.zeros((1, 3), np.int64))


def _with_skew(fit: Result) -> None:
    model = replace(fit.estimate.model, bends=True)
    evaluate(model, model.parameters(**fit.estimate.values), fit.data)


def _for_all_sizes(kernel: Any) -> None:
    """A filter has code of its own for each of some sizes, and one for all the others."""
    for _, *others in list(kernel.signatures):
        for sizes in _SIZES:
            kernel.compile((typeof(sizes), *others))
