"""What follows from a fit, on the command line."""

import json
from pathlib import Path

from click.testing import CliRunner
from known import simulated

from langevinfit.cli import main

WELL = str(Path(__file__).parents[2] / "examples" / "double_well.csv")


def run(*arguments):
    return CliRunner().invoke(main, ["fit", *map(str, arguments)], catch_exceptions=False)


def test_named_numbers_are_printed_and_written(tmp_path):
    result = run(
        WELL, "--order", 3, "--derive", "first_passage(-1, 1)", "--json", tmp_path / "a.json"
    )
    written = json.loads((tmp_path / "a.json").read_text())
    derived = written["derived"] | written["summary"]
    assert f"{derived['first_passage(-1, 1)']['seen']} crossings seen" in result.stdout
    assert f"{derived['barrier_1']['value']:.2f} ±" in result.stdout


def test_wrong_arguments_are_refused_before_the_fit():
    result = run(WELL, "--derive", "first_passage(1)")
    assert result.exit_code == 1
    assert "first_passage(start, target)" in result.stderr
    assert "Read" not in result.stderr


def test_a_range_resident_animal(tmp_path):
    simulated(["-x", "-y"], frames=600, tracks=2).save(path := tmp_path / "two.csv")
    assert "--only 0" in run(path, "--range-resident").stderr
    assert "Leave out the other models" in run(path, "--range-resident", "--order", 1).stderr
    printed = run(path, "--range-resident", "--only", 0).stdout
    assert "Area that holds 95%" in printed
    assert "Fy = -k*(y - cy)" in printed
