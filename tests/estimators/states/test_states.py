"""States are found where there are some, with errors of the right size, and nowhere else."""

import numpy as np
import pytest
from switchers import bound_and_free, covers, driven, free, molecules, z
from systems import noisy

import langevinfit as lf

SLOW_AND_FAST, RATES = np.array([0.1, 3.0]), np.array([0.1, 0.2])


def rates(states):
    return states.rates[[0, 1], [1, 0]]


@pytest.mark.study
def test_error_bars_of_two_switching_states_have_the_size_of_the_errors(rng):
    errors = []
    for _ in range(12):
        found = free(bound_and_free(rng, tracks=300)[0]).infer_states(2, switching=True).states
        parts = (found.D, SLOW_AND_FAST), (rates(found), RATES), (found.fractions[0], 2 / 3)
        errors += [*z(found.dwell_times, 1 / RATES), *np.concatenate([z(*own) for own in parts])]
    assert 0.75 < np.sqrt(np.mean(np.square(errors))) < 1.3


@pytest.mark.parametrize(
    ("D", "shares", "switching"),
    [([1.0], [1.0], None), ([0.0, 2.0], [0.4, 0.6], None), ([0.1, 3.0], [0.5, 0.5], 0.1)],
)
def test_the_data_choose_the_number_and_whether_they_switch(rng, D, shares, switching):
    X = molecules(D, shares, switching and switching * (1 - np.eye(2)), rng, tracks=300)[0]
    found = free(X).infer_states().states
    assert (found.n, found.switching) == (len(D), bool(switching))
    assert np.all(np.abs(z(found.D, D)) < 3.5)
    assert np.all(found.D.low >= 0)
    assert found.fractions.value == pytest.approx(shares, abs=0.1)
    best = found.evidence.iloc[found.evidence["score"].argmax()]
    assert (best["n"], best["switching"]) == (found.n, found.switching)
    assert found.evidence["n"].max() == found.n + 1


def test_three_states(rng):
    truth = np.array([[0, 0.05, 0.02], [0.06, 0, 0.05], [0.03, 0.06, 0]])
    X = molecules([0.05, 1, 20], [0.4, 0.35, 0.25], truth, rng, tracks=300, frames=20, noise=0.2)[0]
    found = free(X).infer_states(3, switching=True).states
    assert covers(found.D, np.array([0.05, 1, 20]), 0.1)
    assert covers(found.rates[truth > 0], truth[truth > 0], 0.5)


def test_the_probabilities_are_calibrated_and_the_path_is_mostly_right(rng):
    X, truth, _ = bound_and_free(rng)
    table = free(X).infer_states(2, switching=True).states.probabilities()
    fast, p = truth.T.ravel() == 1, table["p_1"].to_numpy()
    assert table["p_0"].to_numpy() == pytest.approx(1 - p)
    for low, high in (0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.01):
        own = (low <= p) & (p < high)
        assert fast[own].mean() == pytest.approx(p[own].mean(), abs=0.06)
    assert np.mean(table["state"] == fast) > 0.87


def test_an_animal_with_inertia_rests_and_travels_on_irregular_times(rng):
    steps, truth = rng.gamma(2.0, 0.25, 400) + 0.05, np.array([0.04, 0.08])
    switching = np.diag(truth)[:, ::-1]
    X = driven(lambda s, x, v: -v, [0.01, 1.0], switching, steps, rng, 8, inertia=True, dim=2)
    tracks = lf.Tracks.from_arrays(noisy(X, 0.03, rng), t=np.cumsum(steps), exposure=0)
    engine = lf.UnderdampedLangevinInference(tracks)
    engine.infer_force(["-g*vx", "-g*vy"])
    fit = engine.infer_states(2)
    assert fit.states.switching
    assert covers(fit.states.D, np.array([0.01, 1.0]), 0.1)
    assert covers(rates(fit.states), truth, 0.25)
    assert covers(fit.derive("g"), 1.0, 0.05)
    assert covers(fit.derive("Lambdaxx"), 0.03**2, 0.1)


def test_a_hairpin_whose_centre_switches(rng):
    switching = [[0, 0.03], [0.06, 0]]
    X = driven(lambda s, x, v: 0.5 * (3 * s - x), [0.2, 0.2], switching, np.ones(500), rng, 10)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(noisy(X, 0.1, rng), dt=1.0))
    engine.infer_force("-k*(x - c)")
    fit = engine.infer_states(2, vary="c", switching=True)
    assert np.all(np.abs(z(fit.states.params["c"], [0, 3])) < 3.5)
    assert covers(fit.derive("c_1 - c_0"), 3.0, 0.03)
    assert covers(fit.relaxation_times(), 2.0, 0.08)
    assert fit.diagnose().passed
    with pytest.raises(lf.InputError, match="from state to state"):
        fit.potential([0.0, 1.0])


def test_two_stiff_wells_are_found_from_the_one_soft_well_that_spans_them(rng):
    hops = [[0, 0.01], [0.02, 0]]
    X = driven(lambda s, x, v: 0.5 * (2 * s - x), [0.125] * 2, hops, np.ones(1500), rng, 12, fine=5)
    for own in np.split(noisy(X, 0.1, rng), 6, axis=1):
        engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(own, dt=1.0, exposure=0))
        engine.infer_force("-k*(x - c)")
        assert covers(engine.infer_states(2, "c", switching=True).derive("k"), 0.5, 0.15)


def test_a_nonlinear_force_whose_terms_are_then_selected(rng):
    switching = [[0, 0.3], [0.3, 0]]
    X = driven(lambda s, x, v: x - x**3, [0.1, 1.0], switching, np.full(400, 0.05), rng, 15, fine=5)
    tracks = lf.Tracks.from_arrays(noisy(X, 0.03, rng), dt=0.05, exposure=0)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.monomials(3))
    engine.infer_states(2, switching=True)
    fit = engine.sparsify_force()
    assert list(fit.params) == ["x", "x^3"]
    assert np.all(np.abs(fit.theta - [1, -1]) < 3.5 * fit.stderr)
    assert covers(fit.states.D, np.array([0.1, 1.0]), 0.1)
    assert list(engine.sparsify_force("AIC").states.D.value) == pytest.approx([0.1, 1], rel=0.2)


@pytest.mark.parametrize(("model", "vary"), [("a + b*x^2", "D"), ("exp(g)*(1 + b*x^2)", "g")])
def test_a_diffusion_that_varies_in_each_state(rng, model, vary):
    def D(state, x):
        return (0.1 + 0.9 * state) * (1 + x**2)

    X = driven(lambda s, x, v: -2 * x, D, [[0, 0.5], [0.5, 0]], np.full(300, 0.02), rng, 20, fine=5)
    engine = lf.OverdampedLangevinInference(lf.Tracks.from_arrays(X, dt=0.02, exposure=0))
    engine.infer_force("-k*x")
    engine.infer_diffusion(model)
    fit = engine.infer_states(2, vary, switching=True)
    assert covers(fit.derive("D_1/D_0"), 10.0, 0.1)
    assert covers(fit.derive("b/a" if vary == "D" else "b"), 1.0, 0.25)


def test_a_later_model_of_the_diffusion_keeps_the_states(rng):
    engine = free(bound_and_free(rng, tracks=150, dim=1)[0])
    first = engine.infer_states(2, switching=True).states
    later = engine.infer_diffusion("a").states
    assert np.all(np.abs(z(first.D, later.D.value)) < 0.3)
    assert engine.infer_force(lf.monomials(0)).states is None


def test_mislinks_do_not_become_a_state(rng):
    X = molecules([1.0], [1.0], None, rng, tracks=300, frames=15)[0]
    wrong = rng.random(X.shape[:2]) < 0.01
    X[wrong] += rng.normal(0, 30, (wrong.sum(), 2))
    found = free(X).infer_states().states
    assert found.n == 1
    assert covers(found.D, 1.0, 0.04)


def test_mislinks_among_states_are_left_out(rng):
    X = bound_and_free(rng)[0]
    wrong = rng.random(X.shape[:2]) < 0.01
    X[wrong] += rng.choice([-40, 40], (wrong.sum(), 2))
    fit = free(X).infer_states()
    assert fit.states.n == 2
    assert covers(fit.states.D, SLOW_AND_FAST, 0.15)
    assert len({*fit.outliers.index} ^ {*np.flatnonzero(wrong.T)}) < 0.3 * wrong.sum()


def test_a_rare_fast_state_is_not_screened_out(rng):
    X = molecules([0.1, 30], [0.995, 0.005], [[0, 0.001], [0.2, 0]], rng, tracks=400, frames=40)[0]
    engine = free(X)
    assert len(engine.fit.outliers) > 20
    fit = engine.infer_states()
    assert fit.states.n == 2
    assert covers(fit.states.D, np.array([0.1, 30]), 0.3)
    assert len(fit.outliers) < 5


@pytest.mark.parametrize("switching", [None, [[0, 0.07], [0.03, 0]]])
def test_depth_counts_the_molecules_that_leave_the_focus(rng, switching):
    X, _, height = molecules([0.1, 3.0], [0.3, 0.7], switching, rng, tracks=4000, fine=10)
    inside = (height + rng.uniform(0, 20, 4000)) % 20 < 5
    visits = [
        np.split(x, np.flatnonzero(np.diff(on)) + 1)[int(~on[0]) :: 2]
        for x, on in zip(X.swapaxes(0, 1), inside.T, strict=True)
    ]
    engine = free(
        lf.Tracks.from_arrays([own for each in visits for own in each], dt=1.0, exposure=1.0)
    )
    steps = engine.infer_states(2, switching=bool(switching))
    assert "uneven losses" in steps.codes
    assert steps.states.fractions.value[0] > 0.35
    assert "Share of steps" in str(steps.states)
    fit = engine.infer_states(2, switching=bool(switching), depth=5.0)
    assert covers(fit.states.fractions[0], 0.3, 0.08)
    if switching:
        assert covers(rates(fit.states), np.array([0.07, 0.03]), 0.2)

    def by_length(tracks):
        """The mean squared step of the long tracks, over that of the short ones."""
        squares, linked = (
            np.sum(np.diff(tracks.positions, axis=0) ** 2, 1),
            np.diff(tracks.track) == 0,
        )
        long = tracks.lengths[tracks.track[1:]] > 6
        return squares[linked & long].mean() / squares[linked & ~long].mean()

    assert by_length(fit.simulate(0)) == pytest.approx(by_length(fit.tracks), abs=0.1)
    assert by_length(fit.tracks) < 0.6


def test_each_dataset_may_have_its_own_fractions_and_rates(rng):
    other = molecules(SLOW_AND_FAST, [0.2, 0.8], [[0, 0.2], [0.05, 0]], rng, noise=0.6)[0]
    parts = [
        lf.Tracks.from_arrays(X, dt=1.0, exposure=1.0) for X in (bound_and_free(rng)[0], other)
    ]
    fit = free(lf.Tracks.concat(parts), dataset_noise="separate").infer_states(
        2, switching=True, per_dataset=True
    )
    assert covers(fit.states.fractions[:, 0], np.array([2 / 3, 0.2]), 0.12)
    assert covers(fit.derive("rate_1_0[0] / rate_1_0[1]"), 4.0, 0.25)
    assert np.sqrt(fit.dataset_Lambda[:, 0, 0]) == pytest.approx([0.3, 0.6], rel=0.1)
    assert "In dataset 1" in str(fit)


@pytest.mark.parametrize("lit", [0.2, 1.0])
def test_an_exposure_that_was_not_given_is_fitted(rng, lit):
    fit = free(bound_and_free(rng, lit=lit)[0], exposure=None).infer_states(2, switching=True)
    assert "fitted exposure" in fit.codes
    assert fit.exposure == pytest.approx(lit, abs=0.2)
    assert covers(fit.states.D, SLOW_AND_FAST, 0.15)
    assert covers(fit.derive("Lambdaxx"), 0.09, 0.2)


def test_gaps_and_errors_of_each_point(rng):
    X = bound_and_free(rng, noise=0.0, frames=15)[0]
    errors = rng.uniform(0.1, 0.6, X.shape)
    X += errors * rng.standard_normal(X.shape)
    X[rng.random(X.shape[:2]) < 0.25] = np.nan
    tracks = lf.Tracks.from_arrays(X, dt=1.0, exposure=1.0, errors=errors / 2)
    fit = free(tracks).infer_states(2, switching=True)
    assert fit.error_scale == pytest.approx(2.0, rel=0.06)
    assert covers(fit.states.D, SLOW_AND_FAST, 0.12)
    assert covers(rates(fit.states), RATES, 0.15)


def test_units_origin_order_and_threads_change_nothing(rng):
    X = bound_and_free(rng, tracks=200)[0]
    first = free(X).infer_states(2, switching=True).states
    tracks = lf.Tracks.from_arrays(1e-6 * X[:, ::-1] + 0.01, dt=1e3, exposure=1e3)
    engine = lf.OverdampedLangevinInference(tracks, 0.001, threads=1)
    engine.infer_force(lf.monomials(0, 2))
    again = engine.infer_states(2, switching=True).states
    for name, unit in ("D", 1e-15), ("fractions", 1.0), ("dwell_times", 1e3):
        one, other = getattr(first, name), getattr(again, name)
        assert np.all(np.abs(z(one, other.value / unit)) < 0.05)
        assert other.stderr / unit == pytest.approx(one.stderr, rel=0.01)


def test_tracks_that_were_moved_to_one_origin(rng):
    X = bound_and_free(rng)[0]
    one, other = (free(own).infer_states(2, switching=True).states for own in (X, X - X[0]))
    assert np.all(np.abs(z(one.D, other.D.value)) < 0.1)


def test_a_fit_with_states_is_checked_scored_smoothed_and_repeated(rng):
    X, other = (bound_and_free(rng, tracks=150, frames=30, noise=0.0, lit=0.0)[0] for _ in range(2))
    engine = free(noisy(X, 0.3, rng), exposure=0)
    plain, fit = engine.fit, engine.infer_states(2, switching=True)
    assert "infer_states" in str(plain.diagnose())
    assert fit.diagnose().passed
    assert "let them switch" in " ".join(
        str(engine.infer_states(2, switching=False).diagnose()).split()
    )
    new = lf.Tracks.from_arrays(noisy(other, 0.3, rng), dt=1.0, exposure=0)
    assert fit.score(new).log_likelihood > plain.score(new).log_likelihood + 0.2
    table = fit.smooth()
    errors = (table["x"] - X[..., 0].T.ravel()) / table["x_std"]
    assert np.std(errors) == pytest.approx(1.0, abs=0.1)
    assert np.std(errors * table["x_std"]) < np.std(plain.smooth()["x"] - X[..., 0].T.ravel())
    repeats = fit.bootstrap(12, seed=0)
    for name in "D_0", "D_1", "fraction_0", "rate_0_1":
        assert abs(z(fit.derive(name), repeats.samples[name].mean())) < 1.2
        assert 0.5 < repeats.stderr[name] / fit.derive(name).stderr < 1.7


@pytest.mark.parametrize(
    ("first", "keywords", "message"),
    [
        ({}, {"n": 6}, "At most 5"),
        ({}, {"n": 1, "switching": True}, "cannot switch"),
        ({}, {"vary": "k"}, "no fitted parameter"),
        ({}, {"vary": []}, "vary must be"),
        ({}, {"depth": -1}, "positive"),
        ({}, {"per_dataset": True}, "only one dataset"),
        ({"D": 1.0}, {}, "held fixed"),
        ({"eiv": True}, {}, "need the filter"),
    ],
)
def test_what_cannot_be_fitted_is_refused(rng, first, keywords, message):
    with pytest.raises(lf.InputError, match=message):
        free(bound_and_free(rng, tracks=50)[0], exposure=0, **first).infer_states(**keywords)


def test_states_that_the_data_cannot_tell_apart_are_called_so(rng):
    recordings = (molecules([1.0], [1.0], None, rng, tracks=150)[0] for _ in range(6))
    fits = [free(X).infer_states(2, switching=True) for X in recordings]
    assert any("states alike" in fit.codes for fit in fits)
    assert all(np.all(fit.states.fractions.stderr < 0.51) for fit in fits)


def test_no_margin_is_printed_over_a_fit_that_was_given_up(rng):
    states = free(bound_and_free(rng, tracks=1, frames=3000)[0]).infer_states().states
    table = states.evidence
    assert np.all(table.log_likelihood[table.pursued] > -3)
    assert not table.pursued.all()
    assert "Given up as unlikely to win" in " ".join(str(states).split())


@pytest.mark.parametrize("digits", [0, 12])
def test_positions_that_repeat_exactly_are_a_state_at_rest(rng, digits):
    rates = [[0, 0.05], [0.05, 0]]
    X = molecules([0.0, 3.0], [0.5, 0.5], rates, rng, tracks=80, frames=30, noise=0.0, lit=0.05)[0]
    fit = free(X.round(digits), exposure=0.0).infer_states(2, switching=True)
    assert not {"frozen", "unsettled"} & {*fit.codes}
    assert fit.states.D.value[0] < 1e-3
    assert covers(fit.states.D[1], 3.0, 0.05)
    assert covers(fit.states.rates[0, 1], 0.05, 0.2)


def test_a_position_that_is_held_while_the_particle_moves_on_is_no_state(rng):
    X = molecules([1.0], [1.0], None, rng, tracks=60, frames=40, lit=0.05)[0]
    X[16:24] = X[15]
    fit = free(X, exposure=0.0).infer_states(switching=True)
    assert fit.states.n == 1
    assert "frozen" in fit.codes


def test_a_rate_that_the_frames_cannot_follow_has_no_upper_end(rng):
    rates = [[0, 0.3], [8.0, 0]]
    X = molecules([0.01, 5.0], [0.96, 0.04], rates, rng, tracks=100, noise=0.05, fine=100)[0]
    states = free(X).infer_states(2, switching=True).states
    assert states.rates.low[1, 0] < 8.0 < states.rates.high[1, 0]
    assert states.dwell_times.low[1] < 1 / 8.0
    assert np.isfinite(states.rates.high[0, 1])
    assert "over" in str(states)


def test_states_are_refused_beside_parameters_that_differ_by_track():
    tracks = lf.simulate("c - x", inputs={"c": range(8)}, dt=0.2, n_frames=50, n_tracks=8, seed=0)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force(lf.formula("-k*(x - centre)", per_track="centre"))
    with pytest.raises(lf.InputError, match="differ by track"):
        engine.infer_states(2)
