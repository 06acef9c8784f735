"""Every kind of fit prints, smooths, simulates and diagnoses the same after saving and loading."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from switchers import bound_and_free, free, molecules
from switchers import driven as switching
from systems import ROTATING_TRAP, SPRING, driven, linear, multiplicative, noisy, nonlinear, well

import langevinfit as lf

CASES = {}
JAX_WELL = lf.from_jax(lambda p, x: p["a"] * x - x**3, {"a": 1.0})


def case(*codes):
    """Register a way to make a fit, with the codes that its notes must have."""

    def register(make):
        CASES[make.__name__] = make, set(codes)
        return make

    return register


def overdamped(X, dt=0.05, **keywords):
    return lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=dt, **keywords))


def with_inertia(X, dt=0.2):
    return lf.UnderdampedLangevinInference(lf.Tracks.from_arrays(X, dt=dt))


def wells(rng):
    return noisy(nonlinear(well, 0.5, 0.05, 300, 4, rng), 0.05, rng)


def varying(rng):
    X = multiplicative(well, lambda x: 0.15 + 0.4 * x**2, 0.05, 400, 6, rng, fine=10)
    return noisy(X, 0.03, rng)


def spring(x, v):
    return -x - 0.5 * v


@case()
def linear_force(rng):
    X = noisy(linear(ROTATING_TRAP, np.eye(2), [0.05] * 300, 3, rng), 0.05, rng)
    fit = overdamped(X).infer_force(lf.monomials(1, dim=2))
    assert len(fit.theta) == 6
    return fit


@case()
def cubic_force(rng):
    fit = overdamped(wells(rng)).infer_force(lf.monomials(3))
    assert fit.params["x^3"] < 0
    return fit


@case()
def linear_force_with_inertia(rng):
    X = noisy(linear(SPRING, 0.5, [0.2] * 300, 3, rng), 0.02, rng)
    fit = with_inertia(X).infer_force(lf.monomials(1, velocity=True))
    assert fit.params["v"] < 0
    return fit


@case()
def cubic_force_with_inertia(rng):
    X = nonlinear(lambda x, v: well(x) - v, 0.5, 0.1, 300, 4, rng, inertia=True)
    fit = with_inertia(noisy(X, 0.005, rng), 0.1).infer_force(lf.monomials(3, velocity=True))
    assert fit.params["x^3"] < 0
    return fit


@case("track starts")
def many_short_tracks(rng):
    X = noisy(nonlinear(well, 0.3, 0.05, 6, 400, rng), 0.15, rng)
    return overdamped(X).infer_force(lf.monomials(3))


@case("bridged gaps", "long gaps")
def gaps(rng):
    X = noisy(nonlinear(well, 0.5, 0.05, 500, 4, rng), 0.05, rng)
    X[rng.random(X.shape) < 0.05] = X[150:350, :2] = np.nan
    return overdamped(X).infer_force(lf.monomials(3))


@case("mislinks", "jumps")
def mislinks_and_jumps(rng):
    X = noisy(linear([[-0.2]], 0.1, [0.05] * 300, 4, rng), 0.02, rng)
    X[[40, 170], 0] += 3
    X[200:, 1] += 3
    return overdamped(X).infer_force(lf.monomials(1))


@case("blur given")
def blur_given(rng):
    X = noisy(nonlinear(well, 0.5, 0.05, 300, 4, rng, open_part=0.6), 0.05, rng)
    return overdamped(X, exposure=0.03).infer_force(lf.monomials(3))


@case("blur found")
def blur_found(rng):
    X = nonlinear(well, 0.5, 0.05, 400, 4, rng, open_part=1.0)
    return overdamped(X).infer_force(lf.monomials(3))


@case("blur found")
def blur_found_with_inertia(rng):
    X = nonlinear(spring, 0.5, 0.2, 400, 8, rng, inertia=True, open_part=1.0)
    return with_inertia(X).infer_force(lf.monomials(1, velocity=True))


@case("scaled errors")
def errors_of_each_point(rng):
    X = nonlinear(well, 0.5, 0.05, 300, 4, rng)
    errors = rng.uniform(0.02, 0.2, X.shape)
    return overdamped(noisy(X, 1.5 * errors, rng), errors=errors).infer_force(lf.monomials(3))


@case("varying noise")
def noise_that_varies(rng):
    X = nonlinear(well, 0.5, 0.05, 500, 6, rng)
    X += (0.03 + 0.3 * np.exp(-2 * X**2)) * rng.standard_normal(X.shape)
    return overdamped(X).infer_force(lf.monomials(3))


@case()
def skewed_by_curvature(rng):
    X = noisy(nonlinear(well, 0.5, 0.25, 400, 4, rng), 0.2, rng)
    fit = overdamped(X, 0.25).infer_force(lf.monomials(3))
    assert fit.estimate.model.bends
    return fit


@case("weighted steps")
def profile_of_D(rng):
    return overdamped(varying(rng)).infer_force(lf.monomials(3))


def with_diffusion(rng, refit):
    before = (engine := overdamped(varying(rng))).infer_force(lf.monomials(3))
    fit = engine.infer_diffusion("a + b*x^2", refit_force=refit)
    assert fit.diffusion.params["b"] > 0
    assert np.allclose(fit.theta, before.theta) != refit
    return fit


@case()
def diffusion_with_the_force_refitted(rng):
    return with_diffusion(rng, True)


@case()
def diffusion_with_the_force_held(rng):
    return with_diffusion(rng, False)


@case("certified choice")
def selected_terms(rng):
    (engine := overdamped(wells(rng))).infer_force(lf.monomials(4))
    fit = engine.sparsify_force()
    assert 0 < len(fit.theta) < 5
    return fit


@case("at a bound")
def formula_with_fixed_and_bounded_parameters(rng):
    limits = {"fixed": {"b": 1.0}, "bounds": {"c": (0.5, 2.0)}}
    fit = overdamped(wells(rng)).infer_force("2*tanh(a*x) - b*x^3 + c", **limits)
    assert fit.params["b"] == 1.0
    return fit


@case()
def parameters_of_each_dataset_in_odd_units(rng):
    traps = (noisy(linear([[-k]], 1.0, [0.05] * 300, 2, rng), 0.05, rng) for k in (1, 3))
    tracks = lf.Tracks.concat(lf.Tracks.from_arrays(3e-7 * (X + 1e4), dt=170.0) for X in traps)
    force = lf.formula("-k*(x - c)", per_dataset=["k"])
    fit = lf.OverdampedLangevinInference(tracks).infer_force(force)
    assert len(fit.theta) == 3
    assert fit.params["c"] == pytest.approx(3e-3, rel=1e-3)
    return fit


@case()
def inputs(rng):
    X = noisy(driven(lambda x, t: np.sin(t) - x, 0.2, 0.1, 300, 2, rng, fine=4), 0.03, rng)
    engine = overdamped(X, 0.1, inputs={"trap": np.sin(0.1 * np.arange(300))})
    fit = engine.infer_force("k*(trap - x)")
    assert "trap" in fit.model.variables
    return fit


@case()
def periodic_force(rng):
    X = noisy(nonlinear(lambda x: 1 - np.sin(x), 0.5, 0.1, 300, 4, rng), 0.05, rng) % (2 * np.pi)
    assert np.abs(np.diff(X, axis=0)).max() > np.pi
    fit = overdamped(X, 0.1).infer_force(lf.fourier(1))
    assert "jumps" not in fit.codes
    return fit


@case()
def pair_forces(rng):
    pairs = lf.radial_pairs(["exp(-r^2)"], 2, cutoff=2.0, box=5.0)
    tracks = lf.simulate(pairs, [3.0], D=0.3, dt=0.02, n_frames=20, n_tracks=8, seed=rng)
    fit = lf.OverdampedLangevinInference(tracks.degrade(0.02, seed=rng)).infer_force(pairs)
    assert fit.model.kernels
    return fit


@case()
def skip_trick(rng):
    fit = overdamped(wells(rng)).infer_force(lf.monomials(3), eiv=True)
    assert fit.estimator == "skip-trick"
    return fit


@case()
def jax_function(rng):
    fit = overdamped(wells(rng)[:25]).infer_force(JAX_WELL)
    assert not fit.model.expressions
    return fit


@case("mislinks", "bridged gaps")
def several_chunks(rng):
    X = wells(rng)
    X[rng.random(X.shape) < 0.05] = np.nan
    X[100, 0] += 3
    X[200, 3] += 3
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("langevinfit.data.source.PIECE_NUMBERS", 0)
        patch.setattr("langevinfit.data.source.FEWEST_ROWS", 400)
        fit = overdamped(X).infer_force(lf.monomials(3))
    assert len(fit.data.sizes) > 1
    return fit


def roughly(value):
    """The same nested lists and dicts, in which each float equals any within rounding of it."""
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-6, abs=0) if isinstance(value, float) else value


def chances(fit):
    return {name: check.chance for name, check in fit.diagnose().checks.items()}


@case("fitted exposure", "mislinks")
def switching_states(rng):
    X = bound_and_free(rng, tracks=150)[0]
    X[4, :6] += 60
    fit = free(X, exposure=None).infer_states(2, switching=True, depth=5.0)
    assert fit.estimate.model.states.chain.tilted
    return fit


@case()
def one_state(rng):
    fit = free(molecules([1.0], [1.0], None, rng, tracks=80)[0]).infer_states()
    assert fit.states.n == 1
    return fit


@case()
def states_of_a_force_and_a_diffusion_in_each_dataset(rng):
    def force(state, x, v):
        return 2 * (2 * state - x) + 100

    parts = (
        switching(force, [0.1, 0.5], r * (1 - np.eye(2)), [0.1] * 300, rng, 3) for r in (0.3, 1)
    )
    tracks = lf.Tracks.concat(lf.Tracks.from_arrays(X[40:], dt=0.1, exposure=0) for X in parts)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(1))
    engine.infer_diffusion("a + b*x")
    fit = engine.infer_states(2, ["1", "D"], switching=True, per_dataset=True)
    assert fit.states.rates.value.shape == (2, 2, 2)
    return fit


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_fit_does_all_that_the_saved_one_did(rng, tmp_path, name):
    make, codes = CASES[name]
    (fit := make(rng)).save(tmp_path / "fit.json")
    again = lf.load(tmp_path / "fit.json", JAX_WELL)
    assert codes <= set(fit.codes)

    assert (str(again), again.latex(), again.codes) == (str(fit), fit.latex(), fit.codes)
    assert again.to_dict() == roughly(fit.to_dict())

    size = fit.tracks.positions.std()
    pd.testing.assert_frame_equal(again.smooth(), fit.smooth(), rtol=0, atol=1e-6 * size)
    simulated = again.simulate(3).positions, fit.simulate(3).positions
    np.testing.assert_allclose(*simulated, rtol=0, atol=1e-6 * size)

    assert again.diagnose().causes == fit.diagnose().causes
    assert len(chances(fit)) >= 7
    assert chances(again) == pytest.approx(chances(fit), rel=1e-4, abs=1e-12)


# As version 1 worded them.
OLD_NOTES = {
    "noisy": "The measurement noise is 0.5 times the random step between frames.",
    "scaled errors": "The given errors fit best when multiplied by 1.5 (95% interval 1.4 to 1.6), "
    "and are used so.",
    "unusable errors": "For 3 values the error is zero, negative or missing; the root mean square "
    "of the other errors stands in.",
    "blur found": "The steps show motion blur, so the shutter is taken to be open for the whole "
    "frame.",
    "blur given": "Motion blur is allowed for, with an exposure of 0.03.",
    "too smooth": "The tracks are smoother than this model allows, so do not trust it as it "
    "stands.",
    "mislinks": "Left out as mislinked: 2 points, listed in the fit's outliers.",
    "frozen": "Left out as frozen: 9 points that only repeat the one before.",
    "jumps": "Tracks are cut at 1 jump, listed in the fit's outliers.",
    "bridged gaps": "Bridged: 18 gaps.",
    "long gaps": "Tracks start afresh after 2 gaps too long to bridge.",
    "track starts": "The fit allows for how the 400 starts of the tracks are distributed.",
    "weighted steps": "The size of the random steps varies with the state. Steps are weighted "
    "accordingly, and D is the average over the data. Fit its shape with infer_diffusion.",
    "varying D": "The size of the random steps varies with the state. D is the average over the "
    "data. Fit its shape with infer_diffusion.",
    "coarse steps": "The slope of the force changes much within one time step.",
    "strong coupling": "The particles are coupled too strongly for this time step.",
    "other": "A remark that no release made.",
}


def test_the_notes_of_version_1_get_their_codes(tmp_path):
    kept = Path(__file__).with_name("fit-version-1.json")
    choice = "certified choice", "close call", "drop costs"
    assert lf.load(kept).codes == (*choice, "bridged gaps", "substeps")

    data = json.loads(kept.with_name("fit-version-1-map.json").read_text("utf-8"))
    data["findings"] = {"tuple": [*OLD_NOTES.values()]}
    (tmp_path / "old.json").write_text(json.dumps(data))
    (old := lf.load(tmp_path / "old.json")).save(tmp_path / "new.json")
    for fit in (old, lf.load(tmp_path / "new.json")):
        assert dict(zip(fit.codes, fit.notes, strict=True)) == OLD_NOTES
