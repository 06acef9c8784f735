"""A saved fit that was edited or damaged gets one clear error, or else is safe to use."""

import base64
import json
import tracemalloc
import zlib
from contextlib import suppress
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from damage import NAN, REMOVED, at, changed, changes, packed, sealed, unpacked
from test_saving import with_inertia, with_inputs, with_pairs

import langevinfit as lf
from langevinfit.saving.document import checksum

KEPT = Path(__file__).with_name("fit-version-1.json")
REMEDY = ".*Restore it from a copy"
TRACKS, FORCE, FILTER = ("tracks", "tracks"), ("functions", 0, "dict"), ("filter", "dict")
TERM = (*FORCE, "model", "linear", "library", "basis", "terms", "tuple", 1, "term")
CUBE = (*TERM, "parts", "tuple", 0, "expression")
FORMULA = ("functions", 1, "dict", "model", "formula")


@pytest.fixture
def load(tmp_path):
    """Loads a file with this text."""

    def load(text):
        (path := tmp_path / "edited.json").unlink(missing_ok=True)  # as in `accepted`
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return lf.load(path)

    return load


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """A selected force and a diffusion formula, in the present version."""
    lf.load(KEPT).save(path := tmp_path_factory.mktemp("saved") / "fit.json")
    return path.read_text("utf-8")


@pytest.mark.parametrize(
    "change",
    [
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).replace("\n", "\r\n"),
        lambda text: text.replace(".0,", ",").replace(".0]", "]"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_reformatting_does_no_harm(load, text, change):
    assert change(text) != text
    assert load(change(text)).params == load(text).params


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("0.6415", "0.6416"), "checksum" + REMEDY),
        (lambda text: text.replace('"checksum"', '"sum"'), "checksum"),
        (lambda text: text.replace('"version": 2', '"version": 1'), "'checksum'.* is unknown"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer.*Upgrade"),
        (lambda text: text.replace('"version": 2', '"version": "2"'), "version must be"),
        (lambda text: text.replace('"rk4"', "[" * 200 + "]" * 200), "nests"),
        (lambda text: text.replace('"rk4"', "[" * 10**5 + "]" * 10**5), "nests"),
        (lambda text: text.replace('"rk4"', "9" * 10**5), "no longer JSON"),
        (lambda text: text.encode().replace(b"Bridged", b"\xff"), "no longer JSON"),
        (lambda text: "[1, 2]", "not a saved fit"),
        (lambda text: "t,x\n0,1\n", "not a saved fit"),
    ],
)
def test_a_bad_file_is_named(load, text, change, message):
    with pytest.raises(lf.InputError, match=f"edited.json .*{message}"):
        load(change(text))


def test_a_file_cut_anywhere_is_said_to_be_cut(load, text):
    for end in (*range(40), *range(40, len(text), 997), len(text) - 1):
        with pytest.raises(lf.InputError, match="cut short" + REMEDY):
            load(text[:end])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("D", "array", "values", 0), -0.6, "D must be positive definite"),
        (("D", "array", "values", 0), NAN, "'D' of the fit must be an array of finite"),
        (("D", "array", "values", 0), 1e200, "D is out of all proportion"),
        (("D", "array", "values", 0), 641.5, "D is out of all proportion to the steps"),
        (("Lambda", "array", "values", 0), -0.1, "Lambda must not be negative"),
        (("covariance_root",), {"array": packed(np.eye(5))}, "'null_space'.*shape"),
        (("inertia",), True, "dimension"),
        (("integrator",), REMOVED, "'integrator' of the fit is missing"),
        (("tracks",), {"os.system": "ls"}, "no known kind"),
        (("calls", "tuple", 1, "tuple", 0), "__init__", "engine's method"),
        (("outliers", "dict", "jump", "array"), packed(np.array([781])), "not in the tracks"),
        ((*TRACKS, "bounds", "array", "values", 1), 9999, "bounds must divide"),
        ((*TRACKS, "bounds", "array", "values", 1), 387, "frames of a track must rise"),
        ((*TRACKS, "time", "array"), packed(np.arange(781.0)), "agree with the times"),
        ((*TRACKS, "time", "array", "zlib"), "AAAA", "corrupt"),
        ((*FORCE, "theta", "array", "values", 0), 1.5, "theta must agree"),
        ((*FORCE, "bounds", "dict", "x"), {"tuple": [0, 1]}, "x must lie within its bounds"),
        ((*FORCE, "selection", "selection", "support", "tuple", 0), 2, "were selected"),
        (CUBE, ["^", "x", 1e9], "exponent"),
        (CUBE, ["^", "x", ["^", 9, 9]], "exponent"),
        (CUBE, ["^", "x", ["number", 3.0, "5"]], "formula"),
        (CUBE, ["^", ["^", "x", 100], 100], "out of all proportion"),
        (CUBE, ["*", 1e300, "x"], "polynomial term"),
        (CUBE, ["*", 1e-300, "x"], "polynomial term"),
        ((*FORCE, "centre", "dict", "x"), 1e300, "centre"),
        (CUBE, ["sin", "x", "x"], "known operation"),
        (CUBE, ["bspline", "x", 1, 0], "knots must rise"),
        (CUBE, reduce(lambda inner, _: ["sin", inner], range(125), "x"), "nests"),
        ((*FORMULA, "texts", "tuple", 0), "d + c*x^1e9", "exponent"),
        ((*FORMULA, "dim"), 10**9, "'dim' of the formula"),
    ],
)
def test_an_impossible_value_is_named(load, text, version, place, value, message):
    if (version, place) == (1, ("inertia",)):
        place = ("underdamped",)
    data = changed(json.loads(text if version == 2 else KEPT.read_text("utf-8")), place, value)
    with pytest.raises(lf.InputError, match=f"damaged.*({message}){REMEDY}"):
        load(sealed(data) if version == 2 else json.dumps(data))


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("typical_D", "array", "values", 0), -0.2, "typical D"),
        ((*FILTER, "initial", "tuple", 2), 10**9, "impossible degree"),
        ((*FILTER, "initial", "tuple", 0, "array", "values", 0), NAN, "out of all proportion"),
        ((*FILTER, "initial", "tuple", 1, "array", "values", 0), -1.0, "positive definite"),
        ((*FILTER, "initial_noise", "array", "shape"), [1, 1, 1], "misshapen"),
        ((*FILTER, "Lambda", "array", "values", 0), 1e200, "out of all proportion"),
        ((*FILTER, "bridged", "tuple", 0), NAN, "bridge"),
        ((*FILTER, "weights"), REMOVED, "weights"),
    ],
)
def test_impossible_assumptions_of_the_filter_are_named(load, rng, tmp_path, place, value, message):
    with_inputs(rng).save(path := tmp_path / "fit.json")
    with pytest.raises(lf.InputError, match=f"damaged.*{message}{REMEDY}"):
        load(sealed(changed(json.loads(path.read_text("utf-8")), place, value)))


@pytest.mark.parametrize("make", [lambda rng: lf.load(KEPT), with_inputs])
def test_positions_in_another_unit_do_not_pass_for_the_fitted_ones(load, rng, tmp_path, make):
    make(rng).save(path := tmp_path / "fit.json")
    data, place = json.loads(path.read_text("utf-8")), (*TRACKS, "positions", "array")
    with pytest.raises(lf.InputError, match="out of all proportion"):
        load(sealed(changed(data, place, packed(1000 * unpacked(at(data, place))))))


@pytest.mark.parametrize(
    ("points", "copies", "message"),
    [(2**23, 1, "more bytes than"), (2**21, 40, "more bytes than"), (781, 1, "match its shape")],
)
def test_compressed_zeros_are_never_inflated(load, text, points, copies, message):
    zeros = base64.b64encode(zlib.compress(bytes(8 * max(points, 2**21)))).decode()
    bombs = [{"array": {"type": "<f8", "shape": [points], "zlib": zeros}}] * copies
    edited = sealed(changed(json.loads(text), (*TRACKS, "time"), bombs))
    tracemalloc.start()
    try:
        with pytest.raises(lf.InputError, match=message):
            load(edited)
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("make", [lambda rng: lf.load(KEPT), with_inputs, with_inertia, with_pairs])
def test_random_damage_is_refused_or_harmless(load, rng, tmp_path, make):
    make(rng).save(tmp_path / "fit.json")
    data, loaded = json.loads((tmp_path / "fit.json").read_text("utf-8")), []
    every = list(changes(data))
    for index in rng.choice(len(every), 120, replace=False):
        edited = changed(data, *every[index])
        if checksum(edited) != checksum(data):  # else it only wrote 1.0 as 1
            with pytest.raises(lf.InputError):
                load(json.dumps(edited))
        with suppress(lf.InputError):
            loaded.append(load(sealed(edited)))
    assert 0 < len(loaded) < 30
    for fit in loaded:
        assert fit.estimator in json.dumps(fit.to_dict(), allow_nan=False)
        assert "nan" not in str(fit) + fit.latex()
        assert str(fit.derive("2*Dxx" if len(fit.D) > 1 else "2*D"))
        with suppress(lf.DivergenceError):
            assert len(fit.simulate(0).positions) == fit.n_points
        with suppress(lf.ConvergenceError):  # a force that was edited may not follow the tracks
            assert str(fit.diagnose())
