"""The cause that explains a misfit comes first, and the verdict heeds the notes. Simulated data."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import langevinfit as lf
from langevinfit.diagnostics import innovations
from langevinfit.diagnostics.lines import cut, spectral_lines
from langevinfit.diagnostics.statistics import ALARM
from langevinfit.results import excerpt

RATE = 150


def trap(kicks, rate=0.05):
    """Positions (frames, tracks) that relax by this share in a frame."""
    return lfilter([1], [1, rate - 1], kicks, axis=0)


def tracks_of(x, dt=1 / RATE, time_unit=None):
    return replace(lf.Tracks.from_arrays(x[..., None], dt=dt), time_unit=time_unit)


def fitted(tracks, force=None):
    return lf.OverdampedLangevinInference(tracks).infer_force(force or lf.monomials(1), lines=False)


def hum(rng, frequency, size, shape=(2000, 4), rate=RATE):
    cycles = frequency / rate * np.arange(shape[0])[:, None] + rng.random(shape[1])
    return trap(rng.normal(size=shape)) + size * np.sin(2 * np.pi * cycles)


def frequencies(finding):
    assert finding.cause == "spectral line"
    return [*map(float, re.search(r" at (.*?) (Hz|cycles)", finding.evidence)[1].split(" and "))]


@pytest.mark.parametrize("order", [1, 2])
def test_van_der_pol_without_its_cubic_lacks_a_term(rng, order):
    options = {"dt": 0.1, "n_frames": 500, "n_tracks": 4, "burn_in": 100, "seed": rng}
    tracks = lf.simulate("2*(1 - x^2)*v - x", D=0.05, dynamics="underdamped", **options)
    fit = lf.UnderdampedLangevinInference(tracks).infer_force(lf.monomials(order, velocity=True))
    first, *others = fit.diagnose().findings
    assert first.cause == "missing term"
    assert "x^2*v" in first.evidence
    assert {finding.cause for finding in others} <= {"varying D"}


def test_smoothed_tracks_are_still_called_so(rng):
    options = {"dt": 0.2, "n_frames": 3000, "dynamics": "underdamped", "seed": rng}
    x = lf.simulate("-x - 0.5*v", **options).degrade(noise=0.02, seed=rng).positions
    tracks = tracks_of(lfilter(np.ones(5) / 5, 1, x, axis=0)[5:], 0.2)
    fit = lf.UnderdampedLangevinInference(tracks).infer_force("-k*x - g*v")
    assert fit.diagnose().causes == ("smoothing",)


@pytest.mark.parametrize("count", [1, 10])
def test_a_force_that_all_tracks_share_makes_no_populations(rng, count):
    x = 3 + trap(rng.normal(size=(5000 // count, count)))
    diagnosis = fitted(tracks_of(x), "-k*x").diagnose()
    assert diagnosis.causes == ("missing term",)
    assert ("tracks" in diagnosis.checks) == (count > 1)


@pytest.mark.parametrize("count", [1, 10])
def test_a_diffusion_that_switches_along_tracks_is_named(rng, count):
    shape = 5000 // count, count
    fast = np.cumsum(rng.random(shape) < 0.02, axis=0) % 2
    x = trap((1 + fast) * rng.normal(size=shape))
    assert fitted(tracks_of(x)).diagnose().causes == ("switching",)


def test_independent_large_steps_are_heavy_tails(rng):
    assert fitted(tracks_of(trap(rng.standard_t(4, (8000, 1))))).diagnose().causes == (
        "heavy tails",
    )


def test_two_faults_are_both_named_with_the_larger_first(rng):
    for sizes, size, causes in [(1.4, 0.8, 1), (2.0, 0.3, -1)]:
        x = hum(rng, 50, size) * [1, 1, sizes, sizes]
        assert (
            fitted(tracks_of(x)).diagnose().causes[:2] == ("spectral line", "populations")[::causes]
        )


@pytest.mark.parametrize(
    ("frequency", "size", "seen"),
    [(49.98, 0.2, 49.98), (49.98, 3, 49.98), (120, 0.5, 30), (75, 0.3, 75)],
)
def test_a_line_is_named_with_its_frequency(rng, frequency, size, seen):
    finding = fitted(tracks_of(hum(rng, frequency, size), time_unit="s")).diagnose().findings[0]
    assert frequencies(finding) == [pytest.approx(seen, abs=0.02)]
    assert " Hz" in finding.evidence


def test_lines_are_in_the_users_unit_whatever_the_gaps(rng):
    x = hum(rng, 50, 0.6) + hum(rng, 21, 1.0)
    tracks = tracks_of(x, 1000 / RATE, time_unit="ms").degrade(loss=0.1, seed=rng)
    finding = fitted(tracks).diagnose().findings[0]
    assert sorted(frequencies(finding)) == pytest.approx([0.021, 0.05], rel=2e-3)
    assert "cycles per ms" in finding.evidence


def test_a_line_is_found_in_the_dataset_that_has_it(rng):
    quiet, loud = tracks_of(hum(rng, 50, 0)), tracks_of(hum(rng, 50, 0.4, rate=160), 1 / 160)
    findings = {
        found.cause: found for found in fitted(lf.Tracks.concat([quiet, loud])).diagnose().findings
    }
    assert frequencies(findings["spectral line"]) == [pytest.approx(50, abs=0.02)]


def test_a_broad_resonance_is_memory_and_no_line(rng):
    ringing = lfilter([0.3], [1, -0.55, 0.81], rng.normal(size=(500, 10)), axis=0)
    x = trap(rng.normal(size=(500, 10))) + ringing
    assert fitted(tracks_of(x)).diagnose().causes in (("memory",), ("memory", "mismatch"))


def test_the_chance_of_a_line_is_calibrated(rng, monkeypatch):
    monkeypatch.setattr("langevinfit.diagnostics.lines.ALARM", 0.0)
    cuts = [*cut(tracks_of(np.zeros((500, 2))), np.arange(1000))]
    draws = rng.standard_t(8, (600, 1, 1000))
    chances = np.array([spectral_lines(e, cuts, None).chance for e in draws])
    assert 0.02 < np.mean(chances < 0.2) < 0.2


def test_the_spectrum_peaks_at_the_line(rng):
    ax = lf.plot_spectrum(fitted(tracks_of(hum(rng, 50, 0.5), time_unit="s")))
    frequency, power = ax.lines[0].get_data()
    assert frequency[power.argmax()] == pytest.approx(50, abs=0.2)
    assert (power.mean(), ax.get_xlabel()) == (pytest.approx(1, abs=0.02), "Frequency (1/s)")


def test_a_warning_note_keeps_a_fit_from_passing(rng, tmp_path):
    tracks = lf.simulate("x - x^3", D=0.5, dt=0.4, n_frames=600, seed=rng)
    fit = fitted(tracks, lf.monomials(3))
    diagnosis = fit.diagnose()
    assert (diagnosis.causes, diagnosis.warnings) == ((), ("coarse steps",))
    assert not diagnosis.passed
    assert "passes" not in str(diagnosis)
    assert "may be biased" in diagnosis.verdict
    fit.report(tmp_path / "fit.html")
    assert '<p class="passed">' not in (tmp_path / "fit.html").read_text("utf-8")


def test_a_passed_check_does_not_word_its_chance_departure_as_a_fault(rng):
    x = trap(rng.normal(size=(500, 10)))
    sound, faulty = (fitted(tracks_of(x + shift), "-k*x").diagnose() for shift in (0, 3))
    assert sound.passed
    assert str(sound) == "Diagnostics: the fit passes all 14 checks."
    assert not any(re.search(r"\d|most", check.detail) for check in sound.checks.values())
    assert faulty.checks["force"].chance < ALARM
    assert "a constant" in faulty.checks["force"].detail


def test_a_very_long_recording_is_checked_and_drawn_on_stretches(rng, monkeypatch, tmp_path):
    x = trap(rng.normal(size=(3000, 2)))
    x[[100, 700, 2300], 1] += 30.0
    sound, faulty = (fitted(tracks_of(x + shift), "-k*x") for shift in (0, 3))
    for name, value in {"_MOST_NUMBERS": 5000, "_ROWS": 3000, "_STRETCH": 500}.items():
        monkeypatch.setattr(excerpt, name, value)
    part = excerpt.excerpt(sound)
    assert (part.n_points, sound.n_points) == (3008, 6000)
    assert part.outliers["time"].tolist() == sound.outliers["time"].tolist()[::2] != []
    assert sound.diagnose().passed
    assert faulty.diagnose().checks["force"].chance < ALARM
    sound.report(tmp_path / "fit.html")
    assert "take 3,008 of the points" in (tmp_path / "fit.html").read_text("utf-8")


def test_what_long_tracks_share_shows_in_their_stretches(rng, monkeypatch):
    x = trap(rng.normal(size=(8500, 2)) + 0.6 * rng.normal(size=(8500, 1)))
    fit = fitted(tracks_of(x), "-k*x")
    for name, value in {"_MOST_NUMBERS": 5000, "_ROWS": 4000, "_STRETCH": 500}.items():
        monkeypatch.setattr(excerpt, name, value)
    monkeypatch.setattr(innovations, "_MOST_POINTS", 2000)
    monkeypatch.setattr(innovations, "_STRETCH", 100)
    diagnosis = fit.diagnose()
    assert diagnosis.checks["simultaneous tracks"].chance < ALARM
    assert "in stretches from all over" in str(diagnosis)
