"""The figures of the stationary motion show the fit's own numbers."""

import numpy as np
import pytest
from known import fitted, simulated
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver

import langevinfit as lf


@pytest.fixture(scope="module")
def fits():
    forces = (["-x + y", "-x - y"], ["-x", "-y"])
    return [fitted(simulated(own).degrade(0.2, seed=1), lf.monomials(1, 2)).fit for own in forces]


def arrows(fit):
    return [
        own
        for own in lf.plot_current(fit, Figure().subplots()).collections
        if isinstance(own, Quiver)
    ]


def test_the_current_is_drawn_only_out_of_equilibrium(fits):
    (field,) = arrows(fits[0])
    assert np.mean(field.U * field.Y - field.V * field.X > 0) > 0.95  # clockwise
    assert not arrows(fits[1])


def test_the_edge_of_the_range_holds_its_area(fits):
    x, y = lf.plot_home_range(fits[0], Figure().subplots(), level=0.9).lines[-1].get_xydata()[:-1].T
    assert abs(np.trapezoid(y, x)) == pytest.approx(fits[0].home_range(0.9).value, rel=0.01)


def test_the_spectrum_of_the_data_is_the_models_and_the_noises(fits):
    ax = lf.plot_power_spectrum(fits[1], Figure().subplots(), axis="y")
    (f, simulations), (_, data), (_, model) = (line.get_xydata().T for line in ax.lines)
    kept = np.exp(-0.1)
    truth = 0.2 * ((1 - kept**2) / np.abs(1 - kept * np.exp(0.2j * np.pi * f)) ** 2 + 0.2**2)
    assert np.mean(data / truth) == pytest.approx(1, abs=0.1)
    assert simulations == pytest.approx(truth, rel=0.3)
    assert model == pytest.approx(fits[1].spectrum(f).value[:, 1])


def test_the_report_leads_with_what_follows(fits, tmp_path):
    fits[0].report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    order = ["F is a velocity", "Entropy production", "Fx =", "probability current", "<h2>Force"]
    assert [page.index(own) for own in order] == sorted(page.index(own) for own in order)
