"""Compiling every kernel ahead of its first use."""

from collections import defaultdict

import numpy as np

from langevinfit.discretise.paths import PathSteps
from langevinfit.engines import OverdampedLangevinInference
from langevinfit.inference.forward import ForwardFilter, InitialSlopes, Rows, Table, tangent_places
from langevinfit.inference.kalman import UNROLLED
from langevinfit.numerics.algebra import add_terms, chained
from langevinfit.numerics.simd import WIDTH
from langevinfit.simulation.simulate import simulate
from langevinfit.terms.libraries import bsplines, formula_basis, monomials, symmetric_matrix_basis
from langevinfit.terms.pairs.library import radial_pairs


def compile_kernels() -> None:
    """Compile all the kernels and cache them on disk, so that no later call waits for one.

    Each is otherwise compiled when first needed. This runs small fits of simulated tracks, and
    takes about a minute after installing and a second thereafter. Call it while building a
    container, or at the start of a job that has many workers.

    >>> lf.compile_kernels()
    """
    drive = {"u": np.sin(np.arange(200.0))}
    tracks = simulate("u - x", dt=0.2, n_frames=200, n_tracks=4, inputs=drive, exposure=0.1, seed=0)
    engine = OverdampedLangevinInference(tracks.degrade(noise=0.1, loss=0.1, seed=0))
    engine.infer_force(bsplines([-9.0, 9.0], degree=2) + formula_basis(["u"]))
    engine.infer_diffusion(symmetric_matrix_basis(1, 1))
    engine.sparsify_force().diagnose()
    engine.infer_states(2, switching=True).simulate(0)
    engine.infer_force(monomials(2))
    engine.infer_force("-k*x")
    engine.infer_memory("friction", 1).simulate(0)
    engine.infer_force("u - k*x", drift=True)
    contact = radial_pairs(["1 - r"], dim=1, cutoff=1.0, box=6.0)
    tracks = simulate(contact, [5.0], dt=0.01, n_frames=50, n_tracks=8, seed=0)
    OverdampedLangevinInference(tracks).infer_force(contact, eiv=True)
    for sizes in *UNROLLED, (4, 4, 4):
        _filter_one_row(*sizes)
    one = np.ones((1, 1, 1))  # none of those fits reaches these two
    chained(one[None], one)
    add_terms(one.copy(), one, one[0], np.zeros((1, 3), np.int64))


def _filter_one_row(n: int, d: int, N: int) -> None:
    """The filter has a kernel for each of some sizes, and one for all others."""
    zeros, flags, first = np.zeros, np.ones((d, 1), bool), np.zeros(1, np.int64)
    steps = zeros((N, n, 1)), zeros((1, N, n, WIDTH)), zeros((1, N, WIDTH)), zeros((1, N, N, WIDTH))
    table = Table(PathSteps(*steps), first, True, flags[0], InitialSlopes.none(), (zeros(0),) * 2)
    found = zeros((d, 1)), zeros((n, 1)), zeros((n, n, 1))
    rows = Rows(zeros((d, 1)), flags, zeros((d, 0)), first, flags[0], *found)
    prior, at = (zeros((n, WIDTH)), zeros((n, n, WIDTH))), tangent_places(defaultdict(int))
    ForwardFilter(prior, np.eye(d)[None], np.ones(1), at, True)(table, slice(0, 1), rows)
