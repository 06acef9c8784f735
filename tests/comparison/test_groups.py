"""What may be compared, and what is refused."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.constants import Boltzmann

import langevinfit as lf

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = {name: sorted(EXAMPLES.glob(f"beads/{name}-*.csv")) for name in ("water", "syrup")}


def fitted(tracks, force="-k*x", **keywords):
    return lf.OverdampedLangevinInference(tracks).infer_force(force, Lambda=0, **keywords)


@pytest.fixture(scope="module")
def fits():
    return {name: [fitted(lf.read_tracks(path)) for path in own] for name, own in FILES.items()}


def changed(fits, other):
    return fits | {"syrup": [*fits["syrup"][:-1], other]}


def covers(number, truth):
    return number.low < truth < number.high


def test_the_viscosity_differs_and_the_stiffness_does_not(fits):
    found = lf.compare_conditions(fits, temperature=295)
    assert found.quantities == ("k", "D", "stiffness")  # Lambda was held
    assert [own["syrup"] for own in found.different.values()] == [True, True, False]
    assert covers(found.ratios["D"]["syrup"], 0.5)
    assert covers(stiffness := found.values["stiffness"]["water"], 100e12 * Boltzmann * 295)
    assert stiffness.high < 2 * stiffness.low
    assert "stiffness (N/m)" in str(found)

    in_kT = lf.compare_conditions(fits, ["stiffness", "k/D"]).values
    assert in_kT["stiffness"]["water"].value == pytest.approx(in_kT["k/D"]["water"].value)
    assert stiffness.value == pytest.approx(in_kT["k/D"]["water"].value * 1e12 * Boltzmann * 295)


def test_every_kind_of_member_gives_the_same(fits, tmp_path):
    for path in FILES["water"]:
        shutil.copy(path, tmp_path)
    expected = lf.compare_conditions(fits, "D").values["D"]["water"]
    tracks = [fit.tracks for fit in fits["water"]]
    for water in (
        tmp_path,
        str(EXAMPLES / "beads" / "water-*.csv"),
        lf.Files(tmp_path),
        lf.Tracks.concat(tracks),
        {"one": FILES["water"][0], "two": tracks[1], "3": fits["water"][2], "4": fits["water"][3]},
    ):
        found = lf.compare_conditions(fits | {"water": water}, "D", fit=fitted)
        assert vars(found.values["D"]["water"]) == pytest.approx(vars(expected))
    assert list(found.files["D"]["water"]) == list(found.fits["water"]) == ["one", "two", "3", "4"]


def test_the_reading_keywords_and_the_default_model(fits):
    found = lf.compare_conditions({key: own[:2] for key, own in FILES.items()}, scale=1000)
    assert found.quantities == ("1", "x", "D", "Lambda")
    assert (found.means["1"], found.means["D"]) == ("arithmetic", "geometric")
    assert found.values["D"]["water"].value == pytest.approx(0.4e6, rel=0.3)
    assert found.labels["x"] == "x (term of the force)"


def test_any_object_and_arrays_of_numbers(fits):
    traps = {name: [fit.trap(295) for fit in own] for name, own in fits.items()}
    found = lf.compare_conditions(traps, {"drag": lambda trap: trap.drag})
    assert covers(found.ratios["drag"]["syrup"], 2)
    assert "water #1" in found.files["drag"]["water"]

    def diffusion(fit):
        return fit.derive("D")

    def pair(fit):
        parts = zip(*(vars(fit.derive(name)).values() for name in "kD"), strict=True)
        return replace(lf.Derived(*map(np.array, parts)), level=0.95)

    both, apart = (lf.compare_conditions(fits, own).ratios for own in (pair, diffusion))
    assert both["pair[1]"]["syrup"].low == pytest.approx(apart["diffusion"]["syrup"].low)


def test_files_in_other_units_compare_only_in_si(fits):
    other = fitted(lf.read_tracks(FILES["syrup"][-1], scale=1000, length_unit="nm"))
    for quantities in (None, "D", "stiffness", lambda fit: fit.derive("D")):
        with pytest.raises(lf.InputError, match=r"unit of length: nm in .*syrup-4.*scale="):
            lf.compare_conditions(changed(fits, other), quantities)
    mixed, plain = (
        lf.compare_conditions(own, "stiffness", temperature=295).ratios["stiffness"]["syrup"]
        for own in (changed(fits, other), fits)
    )
    assert vars(mixed) == pytest.approx(vars(plain), rel=1e-4)


def test_with_and_without_inertia_only_the_stiffness_compares(fits):
    tracks = lf.simulate("-100*x - 10*v", D=10.0, dt=0.03, n_frames=800, seed=0)
    heavy = lf.compare_conditions({"a": tracks, "b": fits["water"]}, "stiffness", fit="-k*x - g*v")
    assert heavy.fits["a"]["a #1"].dynamics == "underdamped"
    assert heavy.different == {"stiffness": {"b": False}}
    with pytest.raises(lf.InputError, match=r"dynamics: overdamped in .*; underdamped in"):
        lf.compare_conditions(changed(fits, heavy.fits["a"]["a #1"]), "D")


def test_states_compare_only_if_their_number_agrees():
    tracks = lf.read_tracks(EXAMPLES / "molecules.csv")

    def states(part, n):
        engine = lf.OverdampedLangevinInference(tracks.take(slice(part, None, 4)))
        engine.infer_force(lf.monomials(0, dim=2))
        return engine.infer_states(n, switching=False)

    groups = {"a": [states(0, 2), states(1, 2)], "b": [two := states(2, 2), states(3, 1)]}
    with pytest.raises(lf.InputError, match=r"number of states: 1 in .*one number for all"):
        lf.compare_conditions(groups, "D_0")
    with pytest.raises(lf.InputError, match="Its number of states is 1"):
        lf.compare_conditions(groups, "D_1")
    found = lf.compare_conditions(groups)
    assert ("Dxx" in found.quantities, "D_0" in found.quantities) == (True, False)
    assert {"not shared", "unlike fits"} <= set(found.codes)
    found = lf.compare_conditions(groups | {"b": two}, {"D": lambda fit: fit.states.D})
    assert found.values["D[0]"]["a"].value < found.values["D[1]"]["a"].value


def test_an_unknown_exposure_does_not_average_out(rng, tmp_path):
    def recorded(D):
        blurred = lf.simulate(f"-{50 * D}*x", D=D, dt=0.01, n_frames=3000, exposure=0.01, seed=rng)
        return blurred.to_array() + rng.normal(0, 0.05, (3000, 1, 1))

    arrays = {"a": [recorded(0.4) for _ in range(6)], "b": [recorded(0.1) for _ in range(6)]}

    def compared(exposure):
        read = partial(lf.Tracks.from_arrays, dt=0.01, exposure=exposure)
        groups = {name: [*map(read, own)] for name, own in arrays.items()}
        return lf.compare_conditions(groups, "Lambda", fit="-k*x")

    unknown, known = compared(None), compared(0.01)
    assert ("unknown exposure" in unknown.codes, "unknown exposure" in known.codes) == (True, False)
    assert unknown.values["Lambda"]["a"].value < 0.6 * 0.05**2
    for found, widest in ((unknown, 3e-3), (known, 1.5e-3)):
        assert not found.different["Lambda"]["b"]
        assert covers(own := found.values["Lambda"]["a"], 0.05**2)
        assert own.high - own.low < widest

    unknown.fits["a"]["a #1"].save(tmp_path / "fit.json")
    groups = unknown.fits | {"a": unknown.fits["a"] | {"a #1": lf.load(tmp_path / "fit.json")}}
    loaded = lf.compare_conditions(groups, "Lambda").values["Lambda"]["a"]
    assert loaded.high == pytest.approx(unknown.values["Lambda"]["a"].high)


def test_a_file_that_fails_is_left_out_only_on_request(fits, tmp_path):
    (broken := tmp_path / "broken.csv").write_text("t,x\n0,1\n")
    with pytest.raises(lf.InputError, match=r"(?s)broken.csv' of the group 'syrup'.*skip_failed"):
        lf.compare_conditions(changed(fits, broken), "D", fit="-k*x")
    found = lf.compare_conditions(changed(fits, broken), "D", fit="-k*x", skip_failed=True)
    assert (len(found.files["D"]["syrup"]), "file left out" in found.codes) == (3, True)
    assert found.to_dict()["fits"]["syrup"][str(broken)]["error"]
    with pytest.raises(lf.InputError, match="No file of the group 'syrup'"):
        lf.compare_conditions(fits | {"syrup": broken}, "D", fit="-k*x", skip_failed=True)

    other = changed(fits, fitted(fits["syrup"][-1].tracks, "-a*x"))
    assert lf.compare_conditions(other).quantities == ("D",)
    found = lf.compare_conditions(other, ["k", "D"], skip_failed=True)
    assert [len(own["syrup"]) for own in found.files.values()] == [3, 4]
    assert "value left out" in found.codes


def test_no_recording_counts_twice(fits, tmp_path):
    copy = shutil.copy(FILES["water"][0], tmp_path / "copy.csv")
    for groups in (changed(FILES, FILES["water"][0]), changed(fits, copy)):
        with pytest.raises(lf.InputError, match="are the same recording"):
            lf.compare_conditions(groups, fit=fitted)
    halves = {"early": lf.Files(copy, until=2.99), "late": lf.Files(copy, since=3.0)}
    assert covers(lf.compare_conditions(halves, fit=fitted).ratios["D"]["late"], 1)


@pytest.mark.parametrize(
    ("groups", "keywords", "message"),
    [
        ({"syrup": []}, {}, "'syrup' is empty"),
        ({"syrup": "nothing-*.csv"}, {}, "No file matches"),
        ({3: "x"}, {}, "must be some text"),
        ({"syrup": [3.0]}, {}, "A float has no parameters"),
        ({}, {"reference": "oil"}, "Choose from 'water', 'syrup'"),
        ({}, {"quantities": "q"}, "q is not one of k"),
        ({}, {"quantities": []}, "A quantity is a formula"),
        ({}, {"quantities": ["D", "D"]}, "the same name"),
        ({}, {"quantities": lambda fit: fit.D}, "has no interval"),
        ({}, {"quantities": "D", "temperature": 295}, "serves only"),
        ({}, {"temperature": -1}, "positive number"),
        ({}, {"level": 95}, "between 0 and 1"),
        ({}, {"mean": "median"}, "must be one of"),
        ({}, {"fit": "-k*x"}, "fitted already"),
        ({}, {"dt": 0.1}, "no member is a path"),
        ({"syrup": FILES["syrup"]}, {"levle": 0.9}, "levle"),
    ],
)
def test_bad_input_is_refused(fits, groups, keywords, message):
    with pytest.raises(lf.InputError, match=message):
        lf.compare_conditions(fits | groups, **keywords)


def test_the_figure_has_each_file_and_each_interval(fits):
    found = lf.compare_conditions({r"$\bad$": fits["water"], "syrup": fits["syrup"]})
    figure = lf.plot_conditions(found).figure
    figure.canvas.draw()
    assert [ax.get_ylabel() for ax in figure.axes] == ["k", "D"]
    drawn = [list(line.get_ydata()) for line in figure.axes[1].lines]
    for number in (*found.values["D"].values(), *found.files["D"]["syrup"].values()):
        assert [number.value] in drawn
        assert [number.low, number.high] in drawn
    again = lf.plot_conditions(found, figure.axes[0], "D", color="red", label="$a")
    assert (again.get_ylabel(), again.get_title()) == ("D", "$a")
    assert again.lines[-1].get_color() == "red"
    with pytest.raises(lf.InputError, match="one of 'k', 'D'"):
        lf.plot_conditions(found, figure.axes[0])
