import json
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from langevinfit.cli import main

SAMPLE = Path(__file__).parents[2] / "examples" / "molecules.csv"
PLAIN = "--exposure", 0.02, "--order", 0, "--dynamics", "overdamped"


def run(*arguments):
    return CliRunner().invoke(
        main, ["fit", *map(str, (*arguments, *PLAIN))], catch_exceptions=False
    )


def test_the_sample_gives_its_known_states(tmp_path):
    outputs = "--json", tmp_path / "fit.json", "--report", tmp_path / "fit.html"
    result = run("--states", SAMPLE, "--derive", "rate_1_0/rate_0_1", *outputs)
    found = json.loads((tmp_path / "fit.json").read_text())["states"]
    assert (found["n"], found["switching"]) == (2, True)
    assert found["D"]["value"] == pytest.approx([0.02, 0.5], rel=0.15)
    assert found["dwell_times"]["value"] == pytest.approx([0.2, 0.1], rel=0.25)
    assert "2 states, which switch" in result.stdout
    assert "passes all" in result.stdout
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert page.split("<h2>States</h2>")[1].split("<h2>")[0].count("<figure>") == 3


def test_a_fit_with_one_state_says_how_to_find_more():
    assert "--states" in run(SAMPLE).stdout


def test_each_option_reaches_the_fit(tmp_path):
    options = "--states", 2, "--switching", "no", "--depth", 0.7, "--vary", "D"
    assert "do not switch" in (text := run(SAMPLE, *options).stdout)
    assert "Fraction" in text
    for _ in range(2):  # it may replace its own kind
        assert not run(SAMPLE, *options, "--probabilities", tmp_path / "p.csv").exit_code
    assert pd.read_csv(tmp_path / "p.csv").shape == (len(pd.read_csv(SAMPLE)), 7)
    run(SAMPLE, *options, "--each", tmp_path / "table.csv")
    assert {"D_0", "D_1 stderr", "fraction_0"} <= {*pd.read_csv(tmp_path / "table.csv")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--states", 9), "from 1 to 5"),
        (("--states", "two"), "whole number"),
        (("--probabilities", "p.csv"), "Add --states"),
        (("--depth", 0), "--depth must be a positive"),
        (("--vary", "k"), "--vary names 'k'"),
        (("--states", 2, "--derive", "D_2"), "--derive uses D_2"),
        (("--states-per-dataset",), "only one dataset"),
    ],
)
def test_faulty_options_are_named(options, message):
    result = run(SAMPLE, *options)
    assert result.exit_code
    assert message in result.stderr
