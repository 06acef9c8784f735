"""A figure shows each dataset or input that the fit tells apart, and says which."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from systems import linear, multiplicative

import langevinfit as lf


def engine(rng, Ds, frames=1000, **inputs):
    paths = (linear(-2 * D, D, [0.05] * frames, 2, rng) for D in Ds)
    tracks = lf.Tracks.concat(lf.Tracks.from_arrays(X, dt=0.05, exposure=0) for X in paths)
    return lf.OverdampedLangevinInference(tracks.with_inputs(**inputs))


def drawn(plot, fit, **keywords):
    """The axes, and each curve by its label."""
    ax = plot(fit, Figure().subplots(), **keywords)
    return ax, {line.get_label(): line.get_xydata().T for line in ax.lines if line.get_ls() == "-"}


def test_each_dataset_has_its_curve_over_its_own_data(rng):
    (made := engine(rng, (2.0, 0.02))).infer_force(lf.formula("-k*x", per_dataset="k"))
    fit = made.infer_diffusion(lf.formula("D0", per_dataset="D0"))
    for plot, function in ((lf.plot_force, fit.force), (lf.plot_diffusion, fit.diffusion)):
        ax, curves = drawn(plot, fit)
        assert list(curves) == ["dataset 0", "dataset 1"]
        for dataset, (x, y) in enumerate(curves.values()):
            assert y == pytest.approx(function(x, dataset=dataset))
    binned = [np.median(points.lines[0].get_ydata()) for points in ax.containers]
    assert binned == pytest.approx([2.0, 0.02], rel=0.15)

    ax, curves = drawn(lf.plot_potential, fit, in_kT=True, dataset=1)
    ((x, U),) = curves.values()
    assert pytest.approx(fit.potential(x, x[np.argmin(U)], in_kT=True, dataset=1)) == U
    assert (ax.get_title("right"), ax.get_ylabel()) == ("dataset 1", "U (kT)")
    with pytest.raises(lf.InputError, match="no input 'size'"):
        drawn(lf.plot_force, fit, size=1)


def test_of_many_datasets_the_selection_is_stated(rng):
    fit = engine(rng, [1.0] * 11, 200).infer_force(lf.formula("-k*x", per_dataset="k"))
    ax, curves = drawn(lf.plot_force, fit)
    assert list(curves) == [f"dataset {k}" for k in range(0, 11, 2)]
    assert ax.get_title("right") == "6 of 11 datasets"


def test_levels_of_an_input_have_curves_and_a_drive_is_at_its_median(rng):
    made = engine(rng, (2.0, 0.5), eta=[0.5, 2.0])
    ax, curves = drawn(lf.plot_force, made.infer_force("-k*x/eta + a*sin(t)"))
    assert list(curves) == ["eta = 0.5", "eta = 2"]
    assert ax.get_title("right") == "median t"
    ax, curves = drawn(lf.plot_force, made.infer_force("-k*x"))
    assert (len(curves), ax.get_title("right")) == (1, "")


def test_the_report_has_the_flow_of_each_dataset(rng, tmp_path):
    paths = (linear(-k * np.eye(2), np.eye(2), [0.1] * 300, 2, rng) for k in (1, 3))
    tracks = lf.Tracks.concat(lf.Tracks.from_arrays(X, dt=0.1) for X in paths)
    force = lf.formula(["-k*x", "-k*y"], per_dataset="k")
    fit = lf.OverdampedLangevinInference(tracks).infer_force(force)
    assert drawn(lf.plot_force_field, fit)[0].get_title("right") == "dataset 0"
    fit.report(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text("utf-8")
    assert text.count("<figcaption>The flow") == 2
    assert "in kT" in text


def test_the_drawn_minimum_is_where_the_histogram_peaks(rng):
    def D(x):
        return 0.2 + 0.3 * x**2

    X = multiplicative(lambda x: 0.6 * x - 2 * (x - 1) * D(x), D, 0.03, 1000, 20, rng)
    fit = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.03)).infer_force(
        lf.monomials(3)
    )
    ((x, U),) = drawn(lf.plot_potential, fit)[1].values()
    assert x[np.argmin(U)] == pytest.approx(1, abs=0.15)
