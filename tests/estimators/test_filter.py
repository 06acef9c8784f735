"""The default fit on imperfect data, through the public interface."""

import numpy as np
import pytest
from systems import (
    ROTATING_TRAP,
    SPRING,
    assert_size,
    assert_standard_normal,
    chi2,
    linear,
    multiplicative,
    noisy,
    nonlinear,
    van_der_pol,
    well,
)

import langevinfit as lf

WELL = [0, 1, 0, -1]
VAN_DER_POL = [0, -1, 2, 0, 0, 0, 0, -2, 0, 0]


def fit(X, dt, order=1, inertia=False, errors=None, exposure=None, **keywords):
    tracks = lf.Tracks.from_arrays(X, dt=dt, errors=errors, exposure=exposure)
    kind = lf.UnderdampedLangevinInference if inertia else lf.OverdampedLangevinInference
    return kind(tracks).infer_force(lf.monomials(order, tracks.dim, inertia), **keywords)


def check(found, truth, D=0.5, *, sizes):
    """The truth lies within the error bars, whose `sizes` are those of the force's and of D's."""
    assert chi2(found, truth) < 1 + 4.5 / np.sqrt(len(truth))
    assert np.all(np.abs(found.D - D) < 3.5 * found.D_stderr)
    assert_size(found.stderr, sizes[0])
    assert_size(np.diag(found.D_stderr), sizes[1])


def note(found, code):
    return found.notes[found.codes.index(code)]


def pieces(X, length):
    return X.reshape(-1, length, *X.shape[1:]).swapaxes(0, 1).reshape(length, -1, X.shape[-1])


@pytest.fixture(scope="module")
def wells():
    return nonlinear(well, 0.5, 0.05, 4000, 15, np.random.default_rng(7))


@pytest.fixture(scope="module")
def oscillators():
    return nonlinear(van_der_pol, 0.5, 0.05, 1500, 15, np.random.default_rng(8), inertia=True)


def test_clean_data_can_have_exactly_no_noise():
    paths = (linear(-1, 0.5, [0.2] * 500, 4, np.random.default_rng(s)) for s in range(8))
    found = [fit(X, 0.2, exposure=0) for X in paths]
    assert 1 <= sum(each.Lambda[0, 0] == 0 for each in found) <= 7
    assert not any(len(each.outliers) or each.notes for each in found)


def test_noise_far_above_the_step_is_a_full_matrix(rng):
    Lambda = np.array([[0.5, -0.2], [-0.2, 0.25]])
    X = linear(ROTATING_TRAP, 0.5 * np.eye(2), [0.01] * 4000, 10, rng)
    found = fit(X + rng.multivariate_normal([0, 0], Lambda, X.shape[:2]), 0.01)
    check(found, [0, -1, 0.5, 0, -0.5, -2], 0.5 * np.eye(2), sizes=(0.08, 0.021))
    assert np.all(np.abs(found.Lambda - Lambda) < 3.5 * found.Lambda_stderr)
    assert "noisy" in found.codes


def test_the_filter_is_far_more_precise_than_the_skip_trick(rng):
    X = noisy(linear(SPRING, 0.5, [0.05] * 2000, 10, rng), 0.06, rng)
    found = fit(X, 0.05, inertia=True)
    check(found, [0, -1, -0.5], sizes=(0.033, 0.016))
    assert found.stderr[2] < fit(X, 0.05, inertia=True, eiv=True).stderr[2] / 1.5


def test_coarse_sampling(rng):
    found = fit(nonlinear(well, 0.5, 0.2, 3000, 15, rng, fine=40), 0.2, 3)
    check(found, WELL, sizes=(0.025, 0.0084))
    assert found.substeps > 1


def test_a_coarse_noisy_oscillator(oscillators, rng):
    check(
        fit(noisy(oscillators[::5], 0.02, rng), 0.25, 3, inertia=True),
        VAN_DER_POL,
        sizes=(0.033, 0.024),
    )


@pytest.mark.parametrize(("open_part", "told"), [(1.0, True), (0.5, True), (1.0, False)])
def test_blur(rng, open_part, told):
    X = noisy(nonlinear(well, 0.5, 0.1, 2000, 15, rng, open_part=open_part, fine=20), 0.03, rng)
    found = fit(X, 0.1, 3, exposure=0.1 * open_part if told else None)
    check(found, WELL, sizes=(0.04, 0.0085))
    assert found.exposure == pytest.approx(0.1 * open_part)
    assert ("blur given" in found.codes, "blur found" in found.codes) == (told, not told)
    assert told or "to 100% of a frame" in note(found, "unknown exposure")


def test_blur_is_found_with_inertia_and_beside_given_errors(rng):
    X = nonlinear(van_der_pol, 0.5, 0.1, 1000, 15, rng, inertia=True, open_part=1.0, fine=20)
    errors = rng.uniform(0.0005, 0.002, X.shape)
    found = fit(noisy(X, errors, rng), 0.1, 3, inertia=True, errors=errors)
    check(found, VAN_DER_POL, sizes=(0.023, 0.01))
    assert "blur found" in found.codes


def test_an_exposure_of_zero_is_obeyed_and_inertia_is_pointed_out(oscillators):
    found = fit(oscillators[:300], 0.05, exposure=0)
    assert found.exposure is None
    assert "may have inertia" in note(found, "too smooth")


def test_errors_are_calibrated_unless_fixed(wells, rng):
    errors = 0.2 * rng.lognormal(-0.36, 0.6, wells.shape)
    X = noisy(wells, errors, rng)
    found = fit(X, 0.05, 3, errors=errors / 1.5)
    check(found, WELL, sizes=(0.036, 0.0057))
    assert found.error_scale == pytest.approx(1.5, rel=0.03)
    assert found.Lambda[0, 0] == pytest.approx(np.mean(errors**2), rel=0.05)
    assert found.log_likelihood > fit(X, 0.05, 3).log_likelihood + 1000
    assert fit(X, 0.05, 3, errors=errors, error_scale=0.9).error_scale == pytest.approx(0.9)


def test_unusable_errors_are_replaced_and_counted(wells, rng):
    X, errors = noisy(wells[:500], 0.1, rng), np.full(wells[:500].shape, 0.1)
    expected = fit(X, 0.05, errors=errors)
    errors[[5, 50, 99], 0, 0] = 0, -1, np.nan
    found = fit(X, 0.05, errors=errors)
    assert found.theta == pytest.approx(expected.theta)
    assert "For 3 values" in note(found, "unusable errors")
    with pytest.raises(lf.InputError, match="No error of 'x' is a positive number"):
        fit(X, 0.05, errors=0 * errors)
    with pytest.raises(lf.InputError, match="these tracks have none"):
        fit(X, 0.05, error_scale=1)


def test_gaps_are_bridged(wells, rng):
    X = noisy(wells, 0.1, rng)
    whole = fit(X, 0.05, 3)
    X[rng.random(X.shape) < 0.5] = np.nan
    found = fit(X, 0.05, 3)
    check(found, WELL, sizes=(0.041, 0.0094))
    assert "bridged gaps" in found.codes
    assert np.all(found.stderr < 1.35 * whole.stderr)


@pytest.mark.parametrize("inertia", [False, True])
def test_a_gap_of_a_million_frames_is_a_fresh_start(wells, oscillators, rng, inertia):
    first, second = noisy((oscillators if inertia else wells)[:1500, :2, 0].T, 0.01, rng)
    steps = np.where(np.arange(2999) == 1499, 5e4, 0.05)
    joined, apart = (
        fit(np.r_[first, second], steps, 3, inertia),
        fit([first, second], 0.05, 3, inertia),
    )
    assert joined.theta == pytest.approx(apart.theta)
    assert joined.substeps < 10
    assert "1 gap too long" in note(joined, "long gaps")


@pytest.mark.parametrize(("length", "sizes"), [(3, (0.098, 0.022)), (5, (0.058, 0.012))])
def test_short_noisy_tracks(wells, rng, length, sizes):
    check(fit(pieces(noisy(wells[:3990], 0.2, rng), length), 0.05, 3), WELL, sizes=sizes)


def test_short_tracks_use_every_step(wells):
    steps = pieces(wells, 2)
    found, whole = (fit(X, 0.05, 3, Lambda=0, exposure=0) for X in (steps, wells))
    check(found, WELL, sizes=(0.045, 0.0043))
    assert found.stderr == pytest.approx(np.sqrt(2) * whole.stderr, rel=0.1)


def test_short_tracks_with_inertia_beside_long_ones_and_single_points(oscillators, rng):
    X = noisy(oscillators, 0.03, rng)
    tracks = [
        X[:, 0],
        *pieces(X[:, 1:], 10).swapaxes(0, 1),
        *(np.full((1, 1), x) for x in (0, 1, 50)),
    ]
    check(fit(tracks, 0.05, 3, inertia=True), VAN_DER_POL, sizes=(0.046, 0.027))


def test_tracks_released_from_one_point(rng):
    X = [np.full((3000, 1), 2.0)]
    for _ in range(6):
        X.append(
            X[-1] * np.exp(-0.1) + np.sqrt(0.5 * (1 - np.exp(-0.2))) * rng.normal(size=X[0].shape)
        )
    check(fit(noisy(np.array(X), 0.3, rng), 0.1), [0, -1], sizes=(0.12, 0.023))


def flagged(found, kind="mislink"):
    rows = found.outliers[found.outliers.kind == kind]
    return set(zip(rows.frame, rows.track, strict=True))


@pytest.mark.parametrize("inertia", [False, True])
def test_mislinks_are_found_alone_in_runs_and_at_ends(wells, oscillators, rng, inertia):
    X = noisy((oscillators if inertia else wells)[:1500], 0.03, rng)
    planted = {(0, 0), (1499, 1), (700, 2), (701, 2), (900, 3), (901, 3), (902, 3)}
    planted |= {(frame, rng.integers(15)) for frame in range(20, 1480, 12)}
    for frame, track in planted:
        X[frame, track] += 4
    X[333, 14] = -9999
    found = fit(X, 0.05, 3, inertia)
    check(
        found, VAN_DER_POL if inertia else WELL, sizes=(0.03, 0.016) if inertia else (0.054, 0.0097)
    )
    assert flagged(found) == planted | {(333, 14)}
    assert f"{len(planted) + 1} points" in note(found, "mislinks")
    assert abs(found.smooth().query("frame == 333 and track == 14").x.item()) < 3


def test_the_search_for_mislinks_can_be_turned_off(wells):
    X = wells[:1000].copy()
    X[::100, 3] += 3
    kept = fit(X, 0.05, outliers=False)
    assert kept.outliers.empty
    assert kept.log_likelihood < fit(X, 0.05).log_likelihood - 500
    with pytest.raises(lf.InputError, match="belong to the filter"):
        fit(X, 0.05, outliers=True, eiv=True)


@pytest.mark.parametrize(
    ("start", "decay", "sizes"), [(100, 0.5, (0.033, 0.055)), (3000, 0.9, (0.001, 0.0082))]
)
def test_a_fast_relaxation_from_far_away_is_not_a_mislink(rng, start, decay, sizes):
    X = linear(np.log(decay), -np.log(decay), [1.0] * 1000, 1, rng)[:, 0, 0]
    found = fit(noisy(X + start * decay ** np.arange(len(X)), 0.2, rng), 1.0)
    check(found, [0, np.log(decay)], -np.log(decay), sizes=sizes)
    assert found.outliers.empty


def test_a_leap_to_another_particle_cuts_the_track(rng):
    X = noisy(np.cumsum(rng.normal(size=(1000, 3, 1)), axis=0), 0.5, rng)
    X[400:, 1] += 30
    found = fit(X, 1.0, 0)
    check(found, [0], sizes=(0.018, 0.025))
    assert (flagged(found, "jump"), flagged(found)) == ({(400, 1)}, set())


def test_heavy_tails_from_a_varying_D_are_not_mislinks(rng):
    def D(x):
        return 0.05 + 0.5 * x**2

    X = nonlinear(well, D, 0.02, 4000, 15, rng)
    found = fit(noisy(X, 0.1, rng), 0.02, 3, exposure=0)
    check(found, WELL, D(X).mean(), sizes=(0.039, 0.0044))
    assert found.outliers.empty
    assert "weighted steps" in found.codes


def test_error_bars_widen_when_D_differs_between_tracks(rng):
    X = np.cumsum(rng.normal(size=(200, 100, 1)), axis=0)
    even, uneven = fit(X, 1.0, 0), fit(X * np.where(np.arange(100) < 10, 5, 1)[:, None], 1.0, 0)
    assert uneven.outliers.empty
    assert uneven.D_stderr / uneven.D > 1.5 * even.D_stderr / even.D


@pytest.mark.parametrize("A", [[[-1]], SPRING], ids=["overdamped", "underdamped"])
@pytest.mark.study
def test_joint_intervals_cover(A):
    z = []
    for seed in range(100):
        rng = np.random.default_rng(seed)
        X = noisy(linear(A, 0.5, [0.3] * 300, 8, rng), 0.2, rng)
        X[rng.random(X.shape) < 0.2] = np.nan
        found = fit(X, 0.3, inertia=len(A) == 2, exposure=0)
        error = np.r_[found.theta - [0, *A[-1]], found.D[0] - 0.5, found.Lambda[0] - 0.04]
        z.append(np.linalg.solve(np.linalg.cholesky(found.joint_covariance), error))
    assert 0.92 <= np.mean(np.abs(z) < 1.96) <= 0.98
    assert_standard_normal(z)


def test_the_errors_of_clean_data_reach_the_cramer_rao_bound(rng):
    """In the limit of short steps, the information is the time integral of b b^T / 2D."""
    X = nonlinear(well, 0.5, 0.01, 2000, 15, rng, fine=2)
    found, terms = fit(X, 0.01, 3, Lambda=0, exposure=0), X[:-1].reshape(-1, 1) ** np.arange(4)
    bound = np.linalg.inv(terms.T @ terms * 0.01 / (2 * 0.5))
    assert found.stderr == pytest.approx(np.sqrt(np.diag(bound)), rel=0.07)
    assert found.D_stderr.item() == pytest.approx(0.5 * np.sqrt(2 / len(terms)), rel=0.07)


def test_noise_can_be_fixed(wells, rng):
    X = noisy(wells[:1000], 0.1, rng)
    free, fixed = fit(X, 0.05, 3), fit(X, 0.05, 3, D=0.5, Lambda=0.01)
    assert [fixed.D[0, 0], fixed.Lambda[0, 0]] == pytest.approx([0.5, 0.01])
    assert fixed.D_stderr[0, 0] == 0
    assert 0 < free.log_likelihood - fixed.log_likelihood < 6


def test_the_other_estimators_smooth_too(wells, rng):
    X = noisy(wells[:500], 0.2, rng)
    own, other = (fit(X, 0.05, eiv=eiv).smooth() for eiv in ("auto", True))
    error = other["x"] - wells[other["frame"], other["track"], 0]
    assert error.std() < 0.16  # the measurements themselves are off by 0.2
    assert (error / other["x_std"]).std() == pytest.approx(1, abs=0.1)
    assert np.abs(own["x"] - other["x"]).mean() < 0.02
    assert fit(wells[:200], 0.05, huber=3).estimator == "skip-trick"


@pytest.mark.parametrize("eiv", ["auto", True])
@pytest.mark.parametrize("inertia", [False, True])
def test_immobile_beads_are_refused(rng, inertia, eiv):
    X = noisy(np.tile(rng.uniform(0, 50, (5, 1)), (1000, 1, 1)), 0.1, rng)
    with pytest.raises(lf.NotIdentifiableError, match="stands out from the measurement noise"):
        fit(X, 0.1, 3, inertia, eiv=eiv)


def test_an_immobile_axis_is_named(rng):
    X = np.dstack([linear(-1, 0.5, [0.1] * 999, 3, rng), rng.normal(size=(1000, 3, 1))])
    with pytest.raises(lf.NotIdentifiableError, match="along 'y'"):
        fit(X, 0.1)


def test_inertia_that_the_frames_do_not_resolve_is_refused(rng):
    X = linear([[0, 1], [-1, -10]], 10, [1.0] * 2000, 4, rng)
    with pytest.raises(lf.NotIdentifiableError, match="Fit overdamped"):
        fit(X, 1.0, inertia=True)


def test_motion_without_diffusion_is_still_fitted(rng):
    t = 0.2 * np.arange(1000)
    found = fit(noisy(np.exp(-0.01 * t) * np.cos(t), 0.01, rng), 0.2, inertia=True)
    assert chi2(found, [0, -1.0001, -0.02]) < 4
    assert found.stderr[1] < 1e-3
    assert_size(found.stderr, 8.5e-5)


@pytest.mark.parametrize(
    ("name", "reading", "rate", "D"),
    [
        ("magnetic-bead.csv", {"dt": 0.0025}, 63.2, 4.1e5),
        ("trap-water.txt", {"coords": 0, "time": 1, "scale": 1e6}, 56.6, 0.205),
    ],
)
def test_real_beads_give_their_reference_values(recordings, name, reading, rate, D):
    tracks = lf.read_tracks(recordings / name, **reading)
    found = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(1))
    assert -found.theta[1] == pytest.approx(rate, abs=0.5)
    assert found.D[0, 0] == pytest.approx(D, rel=0.02)


def test_where_the_tracks_lie_does_not_matter_to_a_force_in_v(rng):
    X = nonlinear(lambda x, v: v - v**3, 0.5, 0.1, 400, 5, rng, inertia=True)
    basis = lf.monomials(3, velocity=True)[["v", "v^3"]]
    near, far = (
        lf.UnderdampedLangevinInference(
            lf.Tracks.from_arrays(X + spacing * np.arange(5)[:, None], dt=0.1)
        ).infer_force(basis)
        for spacing in (100, 1e5)
    )
    assert np.all(np.abs(far.theta - near.theta) < 0.05 * near.stderr)
    assert far.D[0, 0] == pytest.approx(near.D[0, 0], rel=2e-3)


@pytest.fixture(scope="module")
def blurred():
    return nonlinear(lambda x: -x, 0.5, 0.1, 1000, 10, np.random.default_rng(9), open_part=1.0)


@pytest.mark.parametrize("exposure", [None, 0.1])
def test_one_short_step_does_not_shorten_the_exposure(blurred, exposure):
    found = fit(blurred, np.where(np.arange(999) == 500, 0.07, 0.1), exposure=exposure)
    check(found, [0, -1], sizes=(0.04, 0.012))
    assert found.exposure == pytest.approx(0.1)


def test_equal_errors_beside_an_unknown_exposure_stay_identified(blurred, rng):
    found = fit(noisy(blurred, 0.05, rng), 0.1, errors=0.05)
    check(found, [0, -1], sizes=(0.04, 0.012))
    assert found.Lambda_stderr[0, 0] < 0.002


def test_a_fixed_noise_is_obeyed_even_if_it_is_too_high(wells, rng):
    X = noisy(wells[:1000], 0.1, rng)
    found = fit(X, 0.05, 3, Lambda=0.03, exposure=0)
    assert found.Lambda[0, 0] == pytest.approx(0.03)
    assert found.D[0, 0] < 0.9 * fit(X, 0.05, 3).D[0, 0]


def test_equal_fast_rates_are_identified():
    squares = []
    for seed in range(12):
        X = linear(-1.5 * np.eye(2), np.eye(2), [1.0] * 500, 4, np.random.default_rng(seed))
        squares.append(chi2(fit(X, 1.0, Lambda=0), [0, -1.5, 0, 0, 0, -1.5]))
    assert max(squares) < 4
    assert 0.6 < np.mean(squares) < 1.5  # 72 degrees of freedom


@pytest.mark.parametrize(
    ("rows", "value"), [(200, 1e6), (slice(500, 510), 0), (slice(800, None), 0)]
)
def test_sentinels_and_padding_are_as_good_as_missing(wells, rng, rows, value):
    X = noisy(wells[:1000, :3], 0.05, rng) + 50
    X[rows, 1] = np.nan
    expected = fit(X, 0.05, 3)
    X[rows, 1] = value
    found = fit(X, 0.05, 3)
    assert len(found.outliers) == np.size(X[rows, 1])
    assert np.all(np.abs(found.force([49, 51]) - expected.force([49, 51])) < 0.03)


@pytest.mark.parametrize("inertia", [False, True])
def test_a_coordinate_that_is_regularly_missing(rng, inertia):
    A = (
        np.block([[np.zeros((2, 2)), np.eye(2)], [-np.eye(2), -np.eye(2)]])
        if inertia
        else ROTATING_TRAP
    )
    X = linear(A, 0.5 * np.eye(2), [0.1] * 1000, 4, rng)
    X[::2, :, 1] = np.nan
    check(
        fit(X, 0.1, inertia=inertia),
        np.c_[np.zeros(2), A[-2:]].ravel(),
        0.5 * np.eye(2),
        sizes=(0.07, 0.025) if inertia else (0.083, 0.032),
    )


def test_a_first_point_that_is_left_out_and_then_taken_back():
    """Its state is vague in the one pass and sharp in the next. Heavy tails bring that about."""
    rng = np.random.default_rng(2)
    laws = lambda x, v: -x - v, lambda x, v: 0.3 + 0.3 * v * v
    X = noisy(multiplicative(*laws, 0.1, 400, 20, rng, inertia=True, fine=20), 0.005, rng)
    found = fit(X, 0.1, inertia=True, exposure=0)
    assert chi2(found, [0, -1, -1]) < 3.5
    assert_size(found.stderr, 0.049)


def test_data_that_cannot_be_fitted_are_named(wells, rng):
    with pytest.raises(lf.InputError, match="rounded more coarsely"):
        fit(np.round(wells[:500]), 0.05)
    with pytest.raises(lf.NotIdentifiableError, match="too short to tell diffusion"):
        fit(pieces(wells[:300], 2), 0.05, 0)
    with pytest.raises(lf.InputError, match="8 usable steps"):
        fit(rng.normal(size=(10, 4)), 1.0, 0, inertia=True)
    with pytest.raises(lf.InputError, match="True or False"):
        fit(wells[:100], 0.05, outliers="off")
