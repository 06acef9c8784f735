import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from systems import SPRING, driven, linear

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.progress import listening

SAMPLE = Path(__file__).parents[1] / "examples" / "double_well.csv"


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


def test_kernels_compile_once_and_say_so(tmp_path):
    command = [Path(sys.executable).with_name("langevinfit"), "fit", SAMPLE]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run(
            [*command, "--order", order], env=environment, capture_output=True, check=True
        )
        for order in "13"
    )
    assert b"Compiling" in first.stderr
    assert b"Compiling" not in second.stderr


def test_progress_is_reported_block_by_block():
    engine, seen = lf.OverdampedLangevinInference(lf.read_tracks(SAMPLE), max_memory_gb=0.002), []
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
