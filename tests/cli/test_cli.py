import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from click.testing import CliRunner
from systems import SPRING, driven, linear

import langevinfit as lf
from langevinfit.cli import main, terminal
from langevinfit.cli.faults import derivable
from langevinfit.cli.run import Job
from langevinfit.progress import listening

SAMPLE = Path(__file__).parents[2] / "examples" / "double_well.csv"


def run(*arguments):
    return CliRunner().invoke(main, ["fit", *map(str, arguments)], catch_exceptions=False)


def test_the_sample_gives_its_known_force(tmp_path):
    result = run(SAMPLE, "--order", 3, "--json", tmp_path / "fit.json")
    saved = json.loads((tmp_path / "fit.json").read_text())
    assert np.all(
        np.abs(np.subtract(saved["theta"], [0, 1, 0, -1])) < 3 * np.array(saved["stderr"])
    )
    assert saved["D"][0][0] == pytest.approx(0.5, rel=0.1)
    assert ") x^3" in result.stdout
    assert "time step 0.1" in result.stderr


def test_formulas_inputs_and_derived_numbers(tmp_path, rng):
    t = 0.1 * np.arange(3000)
    x = driven(lambda x, t: 2 * (np.sin(t) - x), 0.3, 0.1, len(t), 1, rng).ravel()
    rows = np.column_stack([t, x, np.sin(t)])
    np.savetxt(tmp_path / "a.csv", rows, delimiter=",", header="t,x,Trap X", comments="")
    models = "--force", "-k*(x - g*u)", "--diffusion", "a + b*x^2", "--fix", "g=1,b=0"
    extras = "--inputs", "u=Trap X", "--derive", "1/k", "--json", tmp_path / "fit.json"
    assert "1/k = (0." in run(tmp_path / "a.csv", *models, *extras).stdout
    saved = json.loads((tmp_path / "fit.json").read_text())
    assert abs(saved["derived"]["1/k"]["value"] - 0.5) < 3 * saved["derived"]["1/k"]["stderr"]
    assert saved["diffusion"]["params"] == pytest.approx({"a": 0.3, "b": 0}, abs=0.05)
    assert "    -k*(x\n       ^" in run(SAMPLE, "--force", "-k*(x").stderr
    assert "--fix names 'c'" in run(SAMPLE, "--force", "-k*x", "--fix", "c=1").stderr


def test_selection(tmp_path):
    run(
        SAMPLE,
        "--order",
        4,
        "--select",
        "--front",
        tmp_path / "front.png",
        "--json",
        tmp_path / "fit.json",
    )
    saved = json.loads((tmp_path / "fit.json").read_text())
    assert (list(saved["params"]), saved["selection"]["support"]) == (["x", "x^3"], [1, 3])
    assert (tmp_path / "front.png").read_bytes().startswith(b"\x89PNG")
    assert "AIC keeps" in run(SAMPLE, "--select", "aic").stdout


def test_options_reach_the_reader_and_the_engine(tmp_path, rng):
    x = linear(SPRING, 0.5, [0.2] * 3000, 1, rng)[:, 0, 0]
    np.savetxt(tmp_path / "spring.txt", np.column_stack([rng.random(len(x)), x]))
    options = "--dt 0.2 --coords 1 --scale 10 --dynamics underdamped --json"
    run(tmp_path / "spring.txt", *options.split(), tmp_path / "fit.json")
    saved = json.loads((tmp_path / "fit.json").read_text())
    assert [saved["params"]["x"], saved["params"]["v"]] == pytest.approx([-1, -0.5], abs=0.15)
    assert saved["D"][0][0] == pytest.approx(50, rel=0.15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "does not exist"),
        ([SAMPLE, "--coords", "q"], "--coords 'q' matches no column"),
        ([SAMPLE, "--order", "-1"], "order must be"),
        ([SAMPLE, "--dt", "-1"], "--dt must be one positive number"),
        ([SAMPLE, "--p", "0.1"], "Add --select"),
        ([SAMPLE, "--select", "--front", "front.doc"], "ending in .png"),
        ([SAMPLE, "--json", SAMPLE], "overwrite the input"),
        ([SAMPLE, "--json", "no/such/folder.json"], "Cannot write"),
    ],
)
def test_mistakes_end_in_one_message(arguments, message):
    result = run(*arguments)
    assert result.exit_code != 0
    assert message in result.stderr


@pytest.fixture
def _no_fitting(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("The fit began.")

    monkeypatch.setattr("langevinfit.fitting.engine.Engine.infer_force", refuse)
    monkeypatch.setattr("langevinfit.cli.run.fit_each", refuse)


WITHOUT_DATA = [
    *(
        (f"--harmonics 1 --period {x}", "--period must be a positive")
        for x in (0, -1, "nan", "inf")
    ),
    *((f"--pairs 5 --cutoff {x}", "--cutoff must be a positive") for x in (0, -1, "nan")),
    *((f"--pairs r --box {x}", "--box must be a positive") for x in (-1, "nan")),
    *((f"--error-scale {x}", "--error-scale must be a positive") for x in (0, -1, "nan")),
    *((f"--select --p {x}", "--p must lie between") for x in (0, 1, -1, "nan")),
    *((f"--pairs {n} --cutoff 1", "must be at least 4") for n in (0, 3, -5)),
    ("--pairs 9000 --cutoff 1", "more than 2000 terms"),
    ("--pairs 5 --pairs r --cutoff 1", "Give --pairs once"),
    ("--harmonics 0 --period 3", "has no period"),
    ("--harmonics -1", "--harmonics must be"),
    ("--diffusion -1", "--diffusion must be"),
    ("--order 2 --order 3", "--order takes one value"),
    ("--force -k*x --fix k=1,k=2", "'k' is given twice"),
    ("--force -k*x --start k=nan", "--start must give k a finite"),
    ("--force -k*(x", "^"),
    ("--select ''", "Choose from PASTIS"),
    ("--select AIC --p 0.1", "--p belongs to PASTIS"),
    ("--derive 1/(x", "^"),
    ("--derive 1/k", "--derive uses k, which is not one of `1`, x"),
    ("--force -k*x --derive k/Dxx", "--derive uses Dxx"),
    ("--dynamics overdamped --derive v", "--derive uses v"),
]
WITH_DATA = [
    ("--force -k*x --start k=1 --fix k=2", "both name k"),
    ("--diffusion a+b*x^2 --fix a=1,D.a=2", "the same parameter"),
    ("--diffusion a+b*x^2 --fix D.c=2", "--fix names 'c'"),
    ("--force -k*tanh(x/w) --select", "--select needs free terms"),
    ("--force -k*x --fix k=1 --select", "--select needs free terms"),
    ("--select BIC --time 1 --coords 2 --until 0.15", "BIC rewards every term"),
    ("--json a --json b", "--json takes one value"),
    ("--json a --save ./a", "--save and --json both lead to a"),
    ("--report a.txt", "ending in .html"),
    ("--select --front no/a.png", "a folder that exists"),
    ("--each a.txt", "ending in .csv"),
    ("--each a.csv --save b", "Leave out the other outputs"),
    ("--jobs 1", "--jobs belongs to --each"),
]


@pytest.mark.usefixtures("_no_fitting")
@pytest.mark.parametrize(
    ("options", "message"),
    [*WITHOUT_DATA, *WITH_DATA, *((f"{o} --each all.csv", text) for o, text in WITHOUT_DATA)],
)
def test_mistakes_are_found_before_the_fit(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    result = run(SAMPLE, *shlex.split(options))
    assert result.exit_code != 0
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("_no_fitting")
def test_options_that_these_tracks_would_make_void_are_refused(tmp_path, rng):
    X, path = rng.normal(size=(50, 1, 1)), tmp_path / "a.csv"
    lf.Tracks.from_arrays(X, dt=1, errors=0.1, inputs={"u": rng.normal(size=50)}).save(path)
    assert "Add --errors none" in run(path, "--no-noise").stderr
    assert "No formula uses the input u" in run(path, "--hold", "u").stderr


def test_no_harmonics_still_leave_the_friction(tmp_path, rng):
    np.savetxt(tmp_path / "x.txt", linear(SPRING, 0.5, [0.2] * 1000, 1, rng)[:, 0])
    options = "--dt 0.2 --dynamics underdamped --harmonics 0 --json"
    run(tmp_path / "x.txt", *options.split(), tmp_path / "fit.json")
    assert list(json.loads((tmp_path / "fit.json").read_text())["params"]) == ["1", "v"]


def test_a_name_that_only_inertia_brings_can_be_derived(tmp_path, rng):
    np.savetxt(tmp_path / "x.txt", linear(SPRING, 0.5, [0.2] * 1000, 1, rng)[:, 0])
    assert "-1/v = (" in run(tmp_path / "x.txt", "--dt", 0.2, "--derive=-1/v").stdout


def test_the_names_allowed_before_the_fit_are_those_known_after_it():
    engine = lf.OverdampedLangevinInference(lf.read_tracks(SAMPLE))
    engine.infer_force("a*x - b*x^3", fixed={"b": 1})
    fit = engine.infer_diffusion("a + c*x^2")
    with pytest.raises(lf.InputError, match="is not one of") as caught:
        fit.derive("unknown")
    known = re.search(r"one of (.*)\.\n", str(caught.value))[1].replace("`", "").split(", ")
    assert set(derivable(1, fit.model, fit.diffusion.model)) == set(known)


def test_a_selection_says_what_it_leaves_alone_and_plots_the_rest(tmp_path):
    models = "--force", "b*x*(w^2 - x^2)", "--diffusion", 2
    result = run(SAMPLE, *models, "--select", "--front", tmp_path / "front.svg")
    assert result.exit_code == 0
    assert "--select keeps the whole force" in result.stderr
    assert "Number of terms" in (tmp_path / "front.svg").read_text("utf-8")


def test_compiling_is_announced_once(monkeypatch):
    def compile_and_fit(*arguments, fit=Job.fit):
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
        return fit(*arguments)

    monkeypatch.setattr(Job, "fit", compile_and_fit)
    terminal._say_compiling.cache_clear()  # an earlier test may have compiled
    assert run(SAMPLE).stderr.count("Compiling") == 1


def test_the_next_run_of_the_command_compiles_nothing():
    assert run(SAMPLE).exit_code == 0
    command = [Path(sys.executable).with_name("langevinfit"), "fit", SAMPLE]
    assert b"Compiling" not in subprocess.run(command, capture_output=True, check=True).stderr


def test_progress_is_reported_block_by_block():
    engine, seen = lf.OverdampedLangevinInference(lf.read_tracks(SAMPLE), max_memory_gb=0.0005), []
    with listening(lambda *report: seen.append(report)):
        engine.infer_force(lf.monomials(1))
    total = seen[0][2]
    assert total > 1
    assert [done for _, done, _ in seen[:total]] == list(range(total))


def test_a_misfit_is_never_silent():
    result = run(SAMPLE)
    assert "5,000 points in 5 tracks" in result.stderr.splitlines()[0]
    assert "Missing term" in result.stdout


def test_the_data_choose_the_dynamics(tmp_path, rng):
    np.savetxt(tmp_path / "x.txt", linear(SPRING, 0.5, [0.2] * 1000, 1, rng)[:, 0])
    assert run(tmp_path / "x.txt", "--dt", 0.2).stdout.startswith("Underdamped")


@pytest.mark.parametrize("option", ["--report", "--save", "--json"])
def test_no_output_overwrites_an_input(tmp_path, option):
    (copy := tmp_path / "tracks.csv").write_bytes(SAMPLE.read_bytes())
    (tmp_path / "link").symlink_to(copy)
    assert run(copy, option, tmp_path / "link").exit_code == 1
    assert copy.read_bytes() == SAMPLE.read_bytes()


def test_a_pair_force_is_fitted_saved_and_drawn(tmp_path):
    pairs = lf.radial_pairs(["exp(-r)"], 2, cutoff=2.0, box=5.0)
    tracks = lf.simulate(pairs, [3.0], D=0.3, dt=0.02, n_frames=120, n_tracks=12, seed=0)
    tracks.save(tmp_path / "crowd.csv")
    model = "--pairs", "A*exp(-r)", "--cutoff", 2, "--box", 5
    run(tmp_path / "crowd.csv", *model, "--save", tmp_path / "fit", "--kernel", tmp_path / "k.svg")
    fit = lf.load(tmp_path / "fit")
    assert abs(fit.params["A"] - 3) < 3 * fit.stderr[0] < 2
    assert "<svg" in (tmp_path / "k.svg").read_text("utf-8")
