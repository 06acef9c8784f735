"""The formulas of the calibration, against independent references."""

import numpy as np
import pytest
from scipy.integrate import quad

from langevinfit.calibration import model
from langevinfit.calibration.fluid import Bead, water_viscosity
from langevinfit.calibration.model import Detector, Model, Setup
from langevinfit.calibration.periodogram import Periodogram

FREQUENCIES = np.geomspace(1e-4, 0.499, 30)
BEAD = Bead(1e-6, 1e-3)


@pytest.mark.parametrize(("celsius", "table"), [(5, 1.5182), (20, 1.0016), (40, 0.6527)])
def test_the_viscosity_of_water_is_that_of_the_tables(celsius, table):
    assert water_viscosity(273.15 + celsius) == pytest.approx(1e-3 * table, rel=2e-3)


@pytest.mark.parametrize("height", [1.2, 1.5, 3, 10])
def test_the_drag_towards_a_wall_is_brenners_series(height):
    a, n = np.arccosh(height), np.arange(1, 60)
    above = 2 * np.sinh((2 * n + 1) * a) + (2 * n + 1) * np.sinh(2 * a)
    below = 4 * np.sinh((n + 0.5) * a) ** 2 - ((2 * n + 1) * np.sinh(a)) ** 2
    terms = n * (n + 1) / ((2 * n - 1) * (2 * n + 3)) * (above / below - 1)
    bead = Bead(1.0, 1.0, wall_distance=height, axial=True)
    assert bead.wall_factor == pytest.approx(4 / 3 * np.sinh(a) * terms.sum(), rel=4e-3)


@pytest.mark.parametrize(
    ("height", "exact"), [(10.0677, 1.0591), (3.7622, 1.1738), (1.5431, 1.5675)]
)
def test_the_drag_along_a_wall_is_oneills(height, exact):
    assert Bead(1.0, 1.0, wall_distance=height).wall_factor == pytest.approx(exact, rel=0.015)


@pytest.mark.parametrize("axial", [False, True])
def test_a_wall_cancels_the_root_of_the_frequency_and_is_unseen_by_fast_motion(axial):
    """The first is Felderhof's (2005) result, that the tail t^(-3/2) vanishes beside a wall."""
    bead, f = Bead(1e-6, 1e-3, wall_distance=3e-5, axial=axial), np.array([1e-9, 0.01, 1e5])
    (still, slow, fast), bulk = bead.friction(f), BEAD.friction(f)
    assert still == pytest.approx(1, abs=1e-5)
    assert abs(slow - 1) < 0.03 * abs(bulk[1] - 1)
    assert fast * bead.wall_factor == pytest.approx(bulk[2], rel=1e-3)


@pytest.mark.parametrize(
    "wall", [{}, {"wall_distance": 3e-6}, {"wall_distance": 3e-6, "axial": True}]
)
def test_the_spectrum_with_inertia_obeys_equipartition(wall):
    values, corner = np.zeros(model.SIZE), 0.05
    values[model.CORNER], logs = np.log(corner), np.linspace(-14, 8, 4000)
    setup = Setup(1e-5, 0.0, False, Bead(1e-6, 1e-3, **wall))
    spectrum = Model(setup, Detector(False), np.exp(logs), 1.0).evaluate(values)[0]
    variance = 2 * np.trapezoid(spectrum * np.exp(logs), logs)
    assert variance == pytest.approx(1 / (2 * np.pi * corner), rel=2e-3)


@pytest.mark.parametrize("exposure", [0.0, 0.05, 0.4, 1.0])
@pytest.mark.parametrize("corner", [0.003, 0.15])
def test_aliasing_and_blur_are_those_of_the_autocovariance(corner, exposure):
    rate, lags = 2 * np.pi * corner, np.arange(1, 3000)

    def blurred(lag):
        def weighted(u):
            return (1 - abs(u)) * np.exp(-rate * abs(lag + exposure * u)) / rate

        return quad(weighted, -1, 1, points=[0])[0]

    waves = np.cos(2 * np.pi * np.outer(FREQUENCIES, lags))
    exact = blurred(0) + 2 * blurred(1) * waves @ np.exp(-rate * (lags - 1))
    values = np.zeros(model.SIZE)
    values[[model.CORNER, model.EXPOSURE]] = np.log(corner), exposure
    for known in (None, exposure):
        own = Model(Setup(1.0, known, False, None), Detector(True), FREQUENCIES, 0.5)
        np.testing.assert_allclose(own.evaluate(values)[0], exact, rtol=5e-4)


@pytest.mark.parametrize("bead", [BEAD, lambda D: Bead(1e-6, 1e-3 / D)])
def test_the_derivatives_are_those_of_the_spectrum(bead):
    own = Model(Setup(2e-5, None, None, bead), Detector(True, True, True), FREQUENCIES, 0.4)
    values = np.array([-4.0, 0.2, 0.1, 1e-3, 1e-6, 0.6, 2.0, 0.3, 0.5, 5.0])
    spectrum, slopes = own.evaluate(values)
    for shift, slope, value in zip(np.diag(1e-5 * values), slopes, values, strict=True):
        change = (own.evaluate(values + shift)[0] - own.evaluate(values - shift)[0]) / 2e-5
        np.testing.assert_allclose(change / spectrum, value * slope / spectrum, atol=1e-4)


def test_short_runs_of_a_steep_spectrum_do_not_leak(rng):
    """Each run is a third of a correlation time, and a plain periodogram is twice too high."""
    from scipy.signal import lfilter

    decay = 0.997
    signal = lfilter([1], [1, -decay], rng.standard_normal(60_000))
    blocks = Periodogram.of([run.copy() for run in np.split(signal, 600)]).blocks()
    ratio = blocks.power * abs(1 - decay * np.exp(2j * np.pi * blocks.frequency)) ** 2
    assert ratio.mean() == pytest.approx(1, abs=0.02)
    assert 0.7 < np.sqrt(np.mean(blocks.number * (ratio - 1) ** 2)) < 1.3
