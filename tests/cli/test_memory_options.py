import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from langevinfit.cli import main

SAMPLE = Path(__file__).parents[2] / "examples" / "gel.csv"
MEDIUM = "--radius", 5e-7, "--temperature", 295


def run(*arguments):
    words = map(str, (SAMPLE, "--exposure", 0, *arguments))
    return CliRunner().invoke(main, ["fit", *words], catch_exceptions=False)


def test_the_sample_gives_its_known_friction(tmp_path):
    outputs = "--json", tmp_path / "fit.json", "--report", tmp_path / "fit.html"
    units = "--length-unit", "um", "--time-unit", "s"
    result = run("--memory", "friction", *MEDIUM, *units, "--derive", "1/time_0", *outputs)
    found = json.loads((tmp_path / "fit.json").read_text())
    for name, truth in {"times": 0.2, "strengths": 20}.items():
        assert found["memory"][name]["low"][0] < truth < found["memory"][name]["high"][0]
    assert found["derived"]["Viscosity in Pa s"]["value"] == pytest.approx(5.4e-3, rel=0.4)
    assert "passes all" in result.stdout
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert page.split("<h2>Memory</h2>")[1].split("<h2>")[0].count("<figure>") == 2


def test_a_fit_without_it_names_the_option():
    assert "--memory friction or --memory power-law" in " ".join(run().stdout.split())


def test_a_hidden_coordinate_is_fitted():
    forces = "--force", "-k*x - a*(x - u)", "--force", "(x - u)/0.2"
    assert "Duu = " in run("--hidden", "u", *forces, "--derive", "Duu/Dxx").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--modes", 1), "--modes belongs to"),
        (("--memory", "active", "--modes", 9), "from 0 to 4"),
        (("--memory", "active", *MEDIUM), "go together"),
        (("--memory", "friction", *MEDIUM), "--length-unit"),
        (("--memory", "detector", "--derive", "exponent"), "not one of"),
        (("--hidden", "w"), "--hidden needs formulas"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, message):
    result = run(*options)
    assert result.exit_code
    assert message in result.stderr
