import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import langevinfit as lf
from langevinfit.cli import main

SAMPLE = Path(__file__).parents[2] / "examples" / "trap.npy"
START = ["trap", str(SAMPLE), "--dt=2e-5", "--temperature=295.15"]


def run(*options):
    return CliRunner().invoke(main, [*START, *map(str, options)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("", {}),
        ("--band 20,15000 --diode 7000,0.4", {"band": (20, 15_000), "diode": (7000, 0.4)}),
        ("--no-lines --exclude 30,70", {"lines": False, "exclude": [(30, 70)]}),
        ("--wall-distance 4e-6 --axial 0", {"wall_distance": 4e-6, "axial": 0}),
        ("--no-hydrodynamics --level 0.68", {"hydrodynamics": False, "level": 0.68}),
        ("--viscosity 2e-3 --radius-error 3e-8", {"viscosity": 2e-3, "radius_error": 3e-8}),
        ("--bead-density 2000 --fluid-density 900", {"bead_density": 2000, "fluid_density": 900}),
    ],
)
def test_the_command_gives_what_python_does(options, keywords, tmp_path):
    result = run("--radius=1e-6", "--json", path := tmp_path / "trap.json", *options.split())
    found = lf.calibrate_trap(lf.read_tracks(SAMPLE, dt=2e-5), 295.15, 1e-6, **keywords)
    assert json.loads(path.read_text())["stiffness"] == found.stiffness.to_dict()
    assert result.stdout.splitlines()[:10] == str(found).splitlines()[:10]


def test_outputs_replace_only_their_own_kind(tmp_path):
    plot, numbers, other = (tmp_path / name for name in ("trap.svg", "trap.json", "mine.json"))
    for _ in range(2):
        assert run("--radius=1e-6", "--plot", plot, "--json", numbers).exit_code == 0
    assert "Residual" in plot.read_text("utf-8")
    other.write_text("{}")
    assert "not overwritten" in run("--radius=1e-6", "--json", other).stderr
    assert other.read_text() == "{}"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", "Give --radius in metres, or --length-unit"),
        ("--radius 1", "--radius must be in metres"),
        ("--radius 1e-6 --axial 0", "--axial names the axis towards a wall. Give --wall-distance"),
        ("--radius 1e-6 --no-hydrodynamics --bead-density 2000", "by --no-hydrodynamics."),
        ("--radius 1e-6 --band 100", "two numbers"),
        ("--radius 1e-6 --diode maybe", "auto, yes or no"),
        ("--radius 1e-6 --radius 2e-6", "Give it once"),
        ("--radius 1e-6 --json a.png --plot a.png", "one file"),
    ],
)
def test_a_mistake_is_named_by_its_option(options, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(*options.split())
    assert result.exit_code
    assert said in result.stderr


def test_the_command_loads_nothing_heavy_until_it_runs():
    code = "import sys, langevinfit.cli.trap; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
