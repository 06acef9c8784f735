import json
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.cli.workers import Death
from langevinfit.output import output_kind

BEADS = Path(__file__).parents[2] / "examples" / "beads"
MODEL = "--force -k*x --no-noise --dynamics overdamped"
GROUPS = "--group water water/1.csv water/2.csv --group syrup syrup/*.csv"


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("water", "syrup"):
        Path(name).mkdir()
        for number in (1, 2):
            shutil.copy(BEADS / f"{name}-{number}.csv", f"{name}/{number}.csv")


class Here:
    """Stands in for the workers, each of which takes seconds to start."""

    def __init__(self, function, items, _count):
        self.function, self.unfinished = function, list(enumerate(items))

    def collect(self):
        index, item = self.unfinished.pop()
        return {index: self.function(item)}


@pytest.fixture
def here(monkeypatch):
    monkeypatch.setattr("langevinfit.cli.groups.Workers", lambda *given: nullcontext(Here(*given)))


def run(line):
    return CliRunner().invoke(main, ["compare", *shlex.split(line)], catch_exceptions=False)


def test_the_outputs_hold_what_python_gives_and_a_second_run_replaces_them(request):
    outputs = "--table water/all.csv --json all.json --plot all.svg"
    wanted = "--derive D --derive stiffness --temperature 295 --level 0.9 --mean arithmetic"
    line = f"--group '=1+1' water {MODEL} --group=syrup syrup/*.csv {wanted} {outputs}"
    first = run(f"{line} --jobs 1")
    request.getfixturevalue("here")
    result = run(f"{line} --reference syrup")
    assert (first.exit_code, result.exit_code) == (0, 0)
    assert [output_kind(Path(own)) for own in outputs.split()[1::2]] == [
        *("contrasts", "comparison", "conditions")
    ]

    expected = lf.compare_conditions(
        {"=1+1": "water", "syrup": "syrup"},
        ["D", "stiffness"],
        fit=lambda tracks: lf.OverdampedLangevinInference(tracks).infer_force("-k*x", Lambda=0),
        **{"temperature": 295, "level": 0.9, "mean": "arithmetic", "reference": "syrup"},
    )
    ratio, saved = expected.ratios["stiffness"]["=1+1"], json.loads(Path("all.json").read_text())
    assert saved["comparison"]["stiffness"]["ratios"]["=1+1"] == pytest.approx(ratio.to_dict())
    assert str(ratio) in result.stdout
    table = pd.read_csv("water/all.csv")
    assert set(table["group"]) == {"'=1+1", "syrup"}
    assert list(table["value"]) == pytest.approx(list(expected.to_dataframe()["value"]))


@pytest.mark.usefixtures("here")
def test_folders_are_groups_and_a_failure_is_named():
    Path("syrup/0.csv").write_text("t,x\n0,1\n")
    result = run(f"syrup water/ {MODEL} --json all.json")
    assert (result.exit_code, Path("all.json").exists()) == (1, False)
    assert "0.csv' of the group 'syrup' has no fit" in result.stderr
    assert "--skip-failed" in result.stderr
    result = run(f"syrup water/ {MODEL} --skip-failed")
    assert result.exit_code == 0
    assert "water / syrup" in result.stdout
    assert "is left out" in result.stdout


@pytest.mark.usefixtures("here")
def test_a_model_that_does_not_suit_the_files_is_noted():
    for seed, path in enumerate(Path().glob("*/*.csv")):
        path.unlink()
        lf.simulate("4*x - 4*x^3", D=0.7, dt=0.03, n_frames=1500, seed=seed).save(path)
    assert "The finding 'missing term'" in run(f"water syrup {MODEL}").stdout


@pytest.mark.usefixtures("here")
def test_a_worker_that_dies_is_a_file_that_failed(monkeypatch):
    monkeypatch.setattr("langevinfit.cli.groups._measure", lambda *_: Death(-9))
    result = run(GROUPS)
    assert (result.exit_code, "killed by signal 9" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name two groups"),
        ("--group a water", "Name two groups"),
        ("water/1.csv syrup/1.csv", "water/1.csv is in no group"),
        ("--group water/1.csv water/2.csv --group b syrup", "is a file"),
        ("--group a --group b syrup", "'a' is empty"),
        ("--group a water --group a syrup", "Two groups are named 'a'"),
        ("--group a water --group b water/1.csv", "the same recording"),
        ("--group a water --group b oil/*.csv", "No file matches"),
        ("--group a --states water --group b syrup", "Put that after the files"),
        (f"{GROUPS} --reference oil", "is no group"),
        (f"{GROUPS} --table syrup/1.csv", "would overwrite the input"),
        (f"{GROUPS} --plot all.txt", "ending in .png"),
        (f"{GROUPS} --json all.csv --table all.csv", "both lead to"),
        (f"{GROUPS} --derive k/(D", "never closed"),
        (f"{GROUPS} --derive D --temperature 295", "serves only"),
        (f"{GROUPS} --level 95", "between 0 and 1"),
        (f"{GROUPS} --level 0.9 --level 0.8", "Give it once"),
        (f"{GROUPS} --order 2 --force -k*x", "Keep one"),
    ],
)
def test_mistakes_are_found_before_any_fit(line, message, monkeypatch):
    monkeypatch.setattr("langevinfit.cli.groups.Workers", lambda *_: pytest.fail("A fit began."))
    result = run(line)
    assert result.exit_code in (1, 2)
    assert message in result.stderr


def test_the_help_imports_nothing_heavy():
    code = "import sys, langevinfit.cli.compare; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    assert "--group NAME FILES" in run("--help").stdout
