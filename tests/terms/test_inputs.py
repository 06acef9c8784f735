"""Forces that depend on time, on covariates and on the dataset."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import PchipInterpolator
from systems import chi2, driven, linear, noisy

import langevinfit as lf

DT, FRAMES = 0.2, 1200
TIMES = DT * np.arange(FRAMES)


def swing(t):
    return 1.5 * np.sin(2.1 * t + 0.7)


def infer(tracks, model, **keywords):
    return lf.OverdampedLangevinInference(tracks).infer_force(model, **keywords)


@pytest.fixture(scope="module")
def trap():
    rng = np.random.default_rng(2)
    X = noisy(driven(lambda x, t: -2 * (x - swing(t)), 0.1, DT, FRAMES, 6, rng), 0.1, rng)
    X[rng.random(X.shape) < 0.15] = np.nan
    return lf.Tracks.from_arrays(X, dt=DT, inputs={"trap": swing(TIMES)})


@pytest.mark.parametrize("eiv", ["auto", True])
def test_a_driven_trap(trap, eiv):
    fit = infer(trap, "-k*x + g*trap", eiv=eiv)
    assert chi2(fit, [2, 2]) < 5
    assert np.all(fit.stderr < 0.05)
    assert fit.force([1.0, 2.0], trap=3.0) == pytest.approx(fit.theta @ [[-1, -2], [3, 3]])
    with pytest.raises(lf.InputError, match="Give trap="):
        fit.force([1.0])


@pytest.mark.parametrize(("text", "rate"), [("w*t", 2.1), ("2*pi*t/T", 2 * np.pi / 2.1)])
def test_the_frequency_of_a_drive_is_found(trap, text, rate):
    fit = infer(trap, f"-k*(x - A*sin({text} + phi))")
    assert abs(fit.theta[2] - rate) < 3 * fit.stderr[2] < 1e-3
    error = fit.force(0 * TIMES, t=TIMES) - 2 * swing(TIMES)
    assert np.all(np.abs(error) < 4 * fit.force.error(0 * TIMES, t=TIMES))


def test_a_drive_on_a_clock_that_counts_from_1970(rng):
    X = driven(lambda x, t: swing(t) - x, 0.1, DT, 300, 2, rng)
    fits = [
        infer(lf.Tracks.from_arrays(X, t=t0 + TIMES[:300]), "A*sin(w*t + p) - k*x")
        for t0 in (0, 1.7e9)
    ]
    assert abs(fits[1].params["w"] - fits[0].params["w"]) < 0.1 * fits[0].stderr[1]
    assert fits[1].stderr[1] == pytest.approx(fits[0].stderr[1], rel=0.02)


def test_a_frame_is_timed_at_the_middle_of_its_exposure(rng):
    X = driven(lambda x, t: -2 * (x - swing(t)), 0.05, DT, FRAMES, 4, rng, open_part=0.8)
    tracks = lf.Tracks.from_arrays(X, dt=DT, exposure=0.8 * DT, inputs={"u": swing(TIMES)})
    assert chi2(infer(tracks, "-k*(x - u)"), [2]) < 9


def test_an_input_that_is_switched_at_frames_can_be_held(rng):
    levels = rng.choice([-1.0, 1.0], FRAMES + 1)
    X = driven(lambda x, t: levels[int(t // DT)] - x, 0.05, DT, FRAMES, 4, rng)
    tracks = lf.Tracks.from_arrays(noisy(X, 0.03, rng), dt=DT, inputs={"u": levels[:-1]})
    assert chi2(infer(tracks.hold("u"), "g*u - k*x"), [1, 1]) < 5


def test_inputs_are_interpolated_by_monotone_cubics(rng):
    values = rng.normal(size=(12, 2))
    series = lf.Tracks.from_arrays(np.ones((12, 2, 1)), dt=1, inputs={"u": values}).inputs["u"]
    t = np.linspace(1, 10, 50)
    assert np.allclose(
        series.at(np.ones(50, int), t), PchipInterpolator(range(12), values)(t)[:, 1]
    )
    assert series.at(np.array([0, 1]), np.array([99.0, -5.0])).tolist() == [
        values[-1, 0],
        values[0, 1],
    ]


def test_inputs_per_track_and_per_point_and_under_a_mask(rng):
    sizes = np.linspace(1, 3, 8)
    X = np.hstack([linear(-1 / size, 0.3, [DT] * 299, 1, rng) for size in sizes])
    X[rng.random(X.shape) < 0.1] = np.nan
    fit = infer(lf.Tracks.from_arrays(X, dt=DT, inputs={"size": sizes}), "-k*x/size")
    assert chi2(fit, [1]) < 9
    junk = np.where(np.isnan(X[..., 0]), -99.0, sizes)
    table = pd.DataFrame(
        {"x": X.ravel(), "track": np.tile(range(8), 300), "R (um)": np.tile(sizes, 300)}
    )
    for tracks in (
        lf.Tracks.from_arrays(X, dt=DT, inputs={"size": junk}),
        lf.Tracks.from_arrays(list(X.swapaxes(0, 1)), dt=DT, inputs={"size": list(junk.T)}),
        lf.Tracks.from_arrays(X, dt=DT).with_inputs(size=sizes),
        lf.Tracks.from_dataframe(table, dt=DT, inputs={"size": "R (um)"}),
    ):
        assert infer(tracks, "-k*x/size").theta == pytest.approx(fit.theta)


def test_parameters_that_differ_by_dataset(rng):
    parts = [
        1 + noisy(linear(-k, 0.5, [dt] * 600, 4, rng), 0.05, rng) for k, dt in ((1, 0.2), (3, 0.1))
    ]
    tracks = lf.Tracks.concat(
        [lf.Tracks.from_arrays(X, dt=dt) for X, dt in zip(parts, (0.2, 0.1), strict=True)]
    )
    fit = infer(tracks, lf.formula("-k*(x - c)", per_dataset="k"))
    assert list(fit.params) == ["k[0]", "k[1]", "c"]
    assert chi2(fit, [1, 3, 1]) < 4
    assert fit.force([fit.params["c"] - 1], dataset=1) == pytest.approx(fit.params["k[1]"])
    assert fit.relaxation_times(dataset=1).value == pytest.approx(1 / fit.params["k[1]"])
    with pytest.raises(lf.InputError, match="from 0 to 1"):
        fit.force([0.0], dataset=2)
    assert float(fit.derive("k[1]/k[0]")) == pytest.approx(3, rel=0.2)
    assert chi2(infer(tracks, lf.monomials(1).per_dataset(tracks)), [1, 3, -1, -3]) < 4
    assert chi2(infer(tracks.with_inputs(power=[1, 3]), "-k*power*(x - c)"), [1, 1]) < 5


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"u": np.ones(5)}, "per frame or per track"),
        ({"u": np.ones((5, 2))}, "Name each component"),
        ({"u": [[1], [1], [np.nan], [1], [1]]}, "no finite value at frame 2"),
        ({"x": 1}, "cannot name an input"),
        ({"a b": 1}, "cannot name an input"),
        ([1, 2], "must be a dict"),
    ],
)
def test_mistakes_are_named(inputs, message):
    with pytest.raises(lf.InputError, match=message):
        lf.Tracks.from_arrays(np.ones((5, 5, 1)), dt=1, inputs=inputs)
