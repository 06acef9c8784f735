"""The command's messages name its options, never Python's keywords or methods."""

import re

import pytest
from click.testing import CliRunner

import langevinfit as lf
from langevinfit.cli.options import _READING, fit, main
from langevinfit.notes import KEYWORDS, SPELLINGS, for_command


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Fit its shape with infer_diffusion.", "Fit its shape with --diffusion."),
        ("Name it with time=, or give time=[].", "Name it with --time, or give --time none."),
        ("Say so with date_format='%H%M'.", "Say so with --date-format '%H%M'."),
        ("Give dt. Leave out time_unit.", "Give --dt. Leave out --time-unit."),
        ("exposure must be positive.", "--exposure must be positive."),
        ("fixed names 'dt', as theta0 does.", "--fix names 'dt', as --start does."),
        ("Fit underdamped dynamics.", "Use --dynamics underdamped."),
        ("dt is wrong.\ndt*x", "--dt is wrong.\ndt*x"),
    ],
)
def test_python_is_respelled_once(python, command):
    assert for_command(python) == for_command(command) == command


@pytest.mark.parametrize(
    "text",
    [
        "The column 'my dt, time=3' isn't in `theta0`.",
        "Cannot read runs/dt/time_unit.csv, or dt.csv.",
        "The time step and the errors are fixed.",
    ],
)
def test_the_users_names_and_plain_words_stay(text):
    assert for_command(text) == text


def test_the_spellings_are_the_commands_options():
    options = {name for option in fit.params for name in option.opts}
    spelled = " ".join(for_command(text) for text in (*KEYWORDS, *SPELLINGS))
    named = re.findall(r"--[a-z-]+", spelled)
    assert len(named) >= len(KEYWORDS) + len(SPELLINGS)
    assert set(named) <= options
    assert {option.name for option in _READING} <= set(KEYWORDS)


def test_every_output_names_the_option_and_python_keeps_the_method(rng, tmp_path):
    tracks = lf.simulate("-x", D="0.1 + 0.5*x^2", dt=0.05, n_frames=3000, seed=rng)
    tracks.save(source := tmp_path / "tracks.csv")
    own = lf.OverdampedLangevinInference(tracks).infer_force("-k*x")
    assert all("infer_diffusion" in str(part) for part in (own, own.diagnose()))

    files = [tmp_path / name for name in ("fit.json", "fit.html", "fits.csv")]
    start = ["fit", str(source), "--dynamics", "overdamped"]
    printed = (
        CliRunner().invoke(main, [*start, f"--json={files[0]}", f"--report={files[1]}"]).output
    )
    CliRunner().invoke(main, [*start, f"--each={files[2]}"])
    for text in (printed, *(file.read_text("utf-8") for file in files)):
        assert "--diffusion" in text
        assert "infer_" not in text
