"""A saved fit with a shared parameter, with that part of the file edited."""

import json
from pathlib import Path

import pytest
from damage import accepted, at, changes, packed, unpacked

import langevinfit as lf


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    tracks = lf.simulate("-x", D="1 + 0.2*x^2", dt=0.05, n_frames=500, seed=0)
    engine = lf.OverdampedLangevinInference(tracks)
    engine.infer_force("-a*x + b")
    fit = engine.infer_diffusion("a + b*x^2", shared="a")
    fit.save(path := tmp_path_factory.mktemp("saved") / "fit.json")
    return json.loads(path.read_text("utf-8"))


def test_no_other_name_passes_for_shared(data, tmp_path):
    edits = [*changes(data, ("shared",))]
    edits += [(("shared", "tuple"), names) for names in (["b"], ["a", "b"])]
    assert {fit.shared for fit in accepted(data, edits, tmp_path / "fit.json")} == {()}


def test_the_two_copies_must_agree(data, tmp_path):
    def scaled(*place, row):
        array = unpacked(at(data, (*place, "array")))
        array[row] *= 1.01
        return (*place, "array"), packed(array)

    part, path = ("functions", 1, "dict"), tmp_path / "fit.json"
    both = {key: {"array": scaled(*part, key, row=0)[1]} for key in ("theta", "theta_about_centre")}
    edits = [(part, at(data, part) | both), scaled("covariance_root", row=-2)]
    edits.append(((*part, "bounds", "dict"), {"a": {"tuple": [0, 100]}}))
    assert not accepted(data, edits, path)
    assert accepted(data, [scaled("covariance_root", row=-1)], path)  # that of D.b is its own


def test_version_1_shares_nothing():
    assert lf.load(Path(__file__).with_name("fit-version-1.json")).shared == ()
