"""SIMD vectors compute what NumPy does, and no kernel takes one from beyond an array."""

import operator
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numba
import numpy as np
import pytest
from systems import linear, noisy, nonlinear, well

import langevinfit as lf
from langevinfit.data.dataset import Dataset
from langevinfit.data.layout import Layout
from langevinfit.data.points import Covariates
from langevinfit.discretise.equation import Interval, Want
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.estimators.states.begin import linearised
from langevinfit.inference import fused
from langevinfit.inference.evaluate import evaluate, linearise
from langevinfit.inference.joint import LinearCrowd, Links
from langevinfit.inference.recursions import carry_cumulant
from langevinfit.inference.switching import evaluate as switching
from langevinfit.model.chain import Chain
from langevinfit.model.diffusion import FunctionDiffusion
from langevinfit.model.hermite import Hermite
from langevinfit.model.observation import Observation
from langevinfit.model.profile import Profile
from langevinfit.model.states import States
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics import symmetric
from langevinfit.numerics.simd import (
    BATCH,
    WIDTH,
    add_vectorised,
    batch_within,
    broadcast,
    fresh,
    padded,
    prefetch,
    run_vectorised,
    scatter,
    transpose_tile,
    vector,
)

POINTS = (1, 8, 31, 32, 33, 70)
TANGENTS = {7, 8, 9, 15, 16, 17}


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "iadd", "isub", "imul", "itruediv"]
)
def test_arithmetic_between_vectors_and_numbers(rng, name):
    operation = getattr(operator, name)

    @numba.njit
    def combine(a, b, number, out):
        k = vector(0)
        out[0, k] = operation(a[k], b[k])
        out[1, k] = operation(a[k], number)
        out[2, k] = operation(number, b[k])

    (a, b), out = rng.normal(size=(2, WIDTH)), np.empty((3, WIDTH))
    a[:4], b[:4] = [np.nan, np.inf, 1.0, 0.0], [1.0, np.inf, 0.0, 0.0]
    combine(a, b, 0.3, out)
    with np.errstate(all="ignore"):
        expected = operation(a.copy(), b), operation(a.copy(), 0.3), operation(0.3, b)
    np.testing.assert_array_equal(out, expected)


def test_loads_and_stores_touch_their_own_numbers_at_any_alignment(rng):
    @numba.njit
    def move(source, start, out):
        prefetch(source, (1, 2, vector(start)))  # it points past the array, and must do no harm
        out[0, vector(start + 1)] = source[1, 2, vector(start)]
        out[1, vector(start)] = broadcast(2.5)
        out[2, vector(start)] = -1.0

    source = rng.normal(size=(2, 3, 2 * WIDTH))
    for start in range(WIDTH + 1):
        out, expected = np.zeros((2, 3, 2 * WIDTH + 1))
        move(source, start, out)
        expected[0, start + 1 : start + 1 + WIDTH] = source[1, 2, start : start + WIDTH]
        expected[1:, start : start + WIDTH] = [[2.5], [-1.0]]
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("array", [np.zeros(4 * WIDTH)[::2], np.zeros((WIDTH, WIDTH))])
def test_a_strided_array_or_a_missing_index_does_not_compile(array):
    @numba.njit
    def clear(array):
        array[vector(0)] = 0.0

    with pytest.raises(numba.TypingError):
        clear(array)


@pytest.mark.parametrize(("move", "count"), [(scatter, 1), (transpose_tile, WIDTH)])
def test_a_tile_is_transposed_into_its_place(rng, move, count):
    source, (found, expected) = rng.normal(size=(13, 19)), np.zeros((2, WIDTH, 15))
    numba.njit(lambda source, target: move(source, 3, 5, target, 2))(source, found)
    expected[:, 2 : 2 + count] = source[3 : 3 + count, 5 : 5 + WIDTH].T
    np.testing.assert_array_equal(found, expected)


def test_counts_are_padded_to_whole_vectors():
    assert [padded(count) for count in (0, 1, 7, 8, 9, 17)] == [0, 8, 8, 8, 16, 24]


@numba.njit
def scaled_sum(factor, given, out):
    a, (b,) = given
    for start in range(0, len(a), BATCH):
        k = batch_within(start, len(a))
        for i in range(len(b)):
            out[0][i, k] = factor * (a[k] + b[i, k])


@pytest.mark.parametrize("points", [0, *POINTS])
def test_a_kernel_runs_on_any_number_of_points_in_any_layout(rng, points):
    a, b = rng.normal(size=2 * points)[::2], rng.normal(size=(points, 3)).T
    (found,) = run_vectorised(scaled_sum, 2.0, (a, (b,)), [(3,)])
    np.testing.assert_array_equal(found, 2.0 * (a + b))


@numba.njit
def add_once(_, given, sums):
    points = len(given[0])
    for start in range(0, points, BATCH):
        k = batch_within(start, points)
        sums[0][k] += fresh(start, points) * given[0][k]


@pytest.mark.parametrize("points", [0, *POINTS])
def test_overlapping_batches_add_to_each_point_once(rng, points):
    a, total = rng.normal(size=(2, points))
    expected = a + total
    add_vectorised(add_once, 0, (a,), (total,))
    np.testing.assert_array_equal(total, expected)


def small_model(dim, inertia, terms, rng, blurred=False):
    """The first few terms of a library on each axis, with values for the parameters, and units."""
    layout, basis = Layout(dim, inertia), lf.monomials(3 if dim > 1 else 11, dim, inertia)
    own = [axis * len(basis) // dim + j for axis in range(dim) for j in range(terms)]
    units = Dataset.of(lf.Tracks.from_arrays(walk(100, dim, rng), dt=1.0), layout).units
    model = StateSpaceModel.plain(layout, basis[own].to_psf().standardised(units))
    if blurred:
        unknown = Observation(dim, has_blur=True, assumes_blur=True, fits_exposure=inertia)
        model = replace(model, observation=unknown)
    theta = 0.1 * rng.normal(size=(dim, terms)) * 0.3 ** np.arange(terms)
    noise = symmetric.pack(0.01 * np.eye(dim))
    values = {"theta": theta.ravel(), "D": noise, "Lambda": noise}
    return model, values | ({"exposure": [0.5]} if blurred and inertia else {}), units


def walk(points, dim, rng):
    return np.cumsum(rng.normal(size=(points, dim)), axis=0)


def transitions(rng):
    """Runge-Kutta steps, and the polynomial force under them, with and without an exposure."""
    model, values, _ = small_model(1, True, 7, rng)
    for points in POINTS:
        # The long spans take substeps, for which some points are split off from the rest.
        z, span = rng.normal(size=(2, points)), rng.uniform(0.5, 4.0, points)
        cov = 0.01 * np.eye(2)[..., None] * np.ones(points)
        interval = Interval(z, cov, Covariates.given({}, points), span, 0.01 * np.eye(1))
        for exposure in None, span / 2:
            want = Want.THETA | Want.JACOBIAN
            *dark, lit = RungeKutta(model, values).phases(interval, want, exposure)
            yield from dark[0].then(lit) if dark else lit


def likelihoods(rng):
    """The Kalman filter, on models whose means and covariances have each count of `TANGENTS`."""
    models = [(1, False, terms, False, True) for terms in (2, 3, 4, 10, 11, 12)]
    models += [(1, True, 4, True, True), (2, False, 4, False, False), (2, True, 2, True, False)]
    models += [(3, True, 2, True, False), (2, True, 2, False, True), (2, True, 2, True, True)]
    for index, (dim, inertia, terms, blurred, free) in enumerate(models):
        model, values, units = small_model(dim, inertia, terms, rng, blurred)
        parameters = model.parameters(**values).holding(*["theta"] * (not free))
        for points in (7, 8, 9, 17) if index in (2, 6) else (9,):
            X = units.origin + walk(points, dim, rng) / 3
            tracks = lf.Tracks.from_arrays(X, dt=1.0, errors=0.05)
            found = evaluate(model, parameters, Dataset.of(tracks, units))
            yield from (found.log_likelihood, found.score, found.information)


def fits(rng):
    """Whole fits: with gaps, given errors and many starts; and with a gain that becomes steady."""
    X = noisy(nonlinear(well, 0.5, 0.2, 5, 21, rng), 0.1, rng)
    X[2, ::5] = np.nan
    short = lf.Tracks.from_arrays(X, dt=0.2, errors=0.1)
    long = lf.Tracks.from_arrays(noisy(linear(-1, 0.5, [0.2] * 80, 1, rng), 0.1, rng), dt=0.2)
    for tracks, order in (short, 3), (long, 1):
        fit = lf.OverdampedLangevinInference(tracks, threads=1).infer_force(lf.monomials(order))
        yield from (fit.theta, fit.stderr, fit.D, fit.smooth()["x"].to_numpy())


def tiles(rng):
    """Fused passes, whose last tile is not full, and in which some rows take further substeps."""
    for inertia, exposure in (False, None), (True, None), (False, 0.5):
        tracks = lf.Tracks.from_arrays(walk(BATCH + 5, 1, rng), dt=1.0, exposure=exposure)
        data = Dataset.of(tracks, layout := Layout(1, inertia))
        drift = lf.monomials(3, 1, inertia).to_psf().standardised(data.units)
        blur = Observation(1, has_blur=bool(exposure), fits_exposure=not exposure)
        model = replace(StateSpaceModel.plain(layout, drift), observation=blur)
        values = {"theta": np.full(drift.n_params, -0.05), "D": [0.1], "Lambda": [0.01]}
        with (
            patch.object(fused, "_FEWEST", 0),
            patch("langevinfit.discretise.fused._LONGEST", BATCH),
        ):
            about = linearise(model, parameters := model.parameters(**values), data, passes=0)
            found = evaluate(model, parameters, data, about)
        yield from (found.log_likelihood, found.score, found.information)


def varying(rng):
    """A D that varies, as a function and as a profile, with tangents enough to fill a batch."""
    model, values, units = small_model(2, True, 2, rng)
    function = lf.symmetric_matrix_basis(2, 2, True).to_psf().standardised(units)
    D, (parameter, output, row) = np.full(function.n_params, 1e-5), function.entries.T
    D[parameter[(row == 0) & (output != 1)]] = 0.01
    profile = Profile(2, Hermite(np.zeros(4), np.eye(4), 2), 0.1 * np.eye(2))
    tracks = lf.Tracks.from_arrays(units.origin + walk(BATCH + 3, 2, rng) / 3, dt=1.0)
    kinds = (FunctionDiffusion(2, function, 0.01 * np.eye(2), False), {"D": D}), (profile, {})
    for diffusion, own in kinds:
        whole, data = replace(model, diffusion=diffusion), Dataset.of(tracks, units)
        parameters = whole.parameters(**values | own)
        found = evaluate(whole, parameters, data, linearise(whole, parameters, data, passes=1))
        yield from (found.log_likelihood, found.score, found.information)
    for n in WIDTH, WIDTH + 1:
        yield carry_cumulant(rng.normal(size=(n, n, 2)), np.ones((n, n, n, 2)), np.ones((n, n, n)))


def states(rng):
    """The switching filter, with one vector of tangents and with more, and with every branch."""
    for dim, inertia, terms, blurred in (
        (1, False, 1, False),
        (1, True, 3, True),
        (2, False, 4, True),
    ):
        model, values, units = small_model(dim, inertia, terms, rng, blurred)
        shifts = np.eye(dim * terms, 1), np.zeros((symmetric.count(dim), 1))
        stray = np.eye(dim) if blurred else None
        model = replace(model, states=States(Chain(2, True), ("D", "a"), *shifts, 1, stray))
        parameters = model.parameters(**values, scales=[0.1])
        data = Dataset.of(
            lf.Tracks.from_arrays(units.origin + walk(5, dim, rng) / 3, dt=1.0), units
        )
        about = linearised(model, parameters.values, data, data.sample())
        yield from switching.evaluate(model, parameters, data, about)[:3]


def crowds(rng):
    """Three particles that are all linked, with tangents on either side of a whole vector."""
    near = SimpleNamespace(first=np.arange(0, 7, 2), other=np.array([1, 2, 0, 2, 0, 1], np.int32))
    links, slopes, h = Links(near), rng.normal(size=(6, 1, 2)), np.full(3, 0.5)
    links.extend(slopes, h)
    system = LinearCrowd(rng.normal(size=(3, 2, 2)), slopes, links, h, 2)
    for joint, tangents in (7, 8), (8, 8), (8, 16), (9, 16):
        P, source = rng.normal(size=(2, 3, 2, 2, tangents))
        C = rng.normal(size=(len(links.ends), 2, 2, padded(joint)))
        yield from system.means(P[:, 0].copy(), source[:, 0].copy(), joint)[1]
        yield from system.covariances(P, C, source, joint)[1]


def results():
    cases = transitions, likelihoods, fits, tiles, varying, states, crowds
    return [list(case(np.random.default_rng(3))) for case in cases]


# NumPy would cut a slice short, but it checks an array of indices. That also copies what it reads,
# as a load does. A prefetch is only a hint, which may point anywhere.
UNCOMPILED = """
import pickle, sys
import numpy as np
from langevinfit.numerics import simd

def vector(start, places=np.arange(simd.WIDTH)):
    assert start >= 0, "a vector starts before its array"
    return start + places

def padded(count, plain=simd.padded):
    counts.append(count)
    return plain(count)

counts = []
simd.vector, simd.prefetch = vector, lambda array, index: None
simd.batch = lambda start: vector(start, np.arange(simd.BATCH))
simd.broadcast, simd.zeros = lambda value: np.full(simd.WIDTH, value), lambda k: np.zeros(len(k))

from langevinfit.inference import linearised, tabulated
linearised.padded = tabulated.padded = padded

from test_simd import results
sys.stdout.buffer.write(pickle.dumps((results(), counts)))
"""


def test_no_kernel_reads_or_writes_a_vector_out_of_bounds():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, "-c", UNCOMPILED], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    checked, counts = pickle.loads(run.stdout)
    assert set(counts) >= TANGENTS
    for expected, found in zip(checked, results(), strict=True):
        for one, other in zip(expected, found, strict=True):
            assert np.isfinite(one).all()
            np.testing.assert_allclose(
                other, one, rtol=1e-6, atol=1e-9 * np.abs(one).max(initial=0)
            )
