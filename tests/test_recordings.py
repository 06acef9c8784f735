"""Public recordings against their reference values. Credits are in docs/benchmarks.md."""

import numpy as np
import pandas as pd
import pytest

import langevinfit as lf


def test_the_timescales_of_a_buffalo_lie_in_ctmms_intervals(recordings):
    table = pd.read_csv(recordings / "buffalo.csv")
    table = table[table["individual-local-identifier"] == "Cilla"].iloc[1:]
    east, north = np.radians(table[["location-long", "location-lat"]].to_numpy()).T
    X = 6371e3 * np.column_stack([east * np.cos(north.mean()), north])
    tracks = lf.Tracks.from_arrays(X, t=pd.to_datetime(table["timestamp"]))
    force = ["a - k*x - g*vx", "b - k*y - g*vy"]
    fit = lf.UnderdampedLangevinInference(tracks).infer_force(force, Lambda=0)
    slow, _, fast, _ = fit.relaxation_times().value
    assert 4.44 < slow / 86400 < 12.69
    assert 39.61 < fast / 60 < 44.68


def test_the_diffusion_of_a_school_of_fish_falls_to_the_unit_circle(recordings):
    tracks = lf.read_tracks(recordings / "fish.csv", dt=0.12)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(1, 2))
    D = engine.infer_diffusion(lf.symmetric_matrix_basis(2, order=2)).diffusion
    seen = tracks.positions[~np.isnan(tracks.positions).any(axis=1)]
    assert np.linalg.eigvalsh(D.model(seen, theta=D.theta)).min() > 0
    assert np.trace(D([0.6, 0.8])) < 0.1 * np.trace(D([0.0, 0.0]))


def test_a_bead_on_a_ring_has_a_periodic_force(recordings):
    *angles, time = np.loadtxt(recordings / "ring.txt").T
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(angles[:10], t=time))
    engine.infer_force(lf.fourier(3))
    found = engine.sparsify_force().params
    assert (found["1"], found["cos(x)"]) == pytest.approx((0.86, -0.87), abs=0.06)
    assert {key[3:] for key in found if "cos" in key} == {key[3:] for key in found if "sin" in key}
