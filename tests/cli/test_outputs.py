"""No output destroys a file that is not its own, and no failure costs more than its own part."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import langevinfit as lf
from langevinfit.cli import main
from langevinfit.cli.run import Job
from langevinfit.output import KINDS, output_kind, replacing
from langevinfit.report.page import draw, write_figure

SAMPLE = Path(__file__).parents[2] / "examples" / "double_well.csv"
COMMAND = [sys.executable, "-c", "from langevinfit.cli import main; main()", "fit"]
# A background job inherits an ignored SIGINT. A preexec_fn would fork, which JAX forbids.
AS_ON_A_TERMINAL = [
    *(sys.executable, "-c"),
    "import os, signal, sys; signal.signal(2, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])",
]
PAIRS = "--pairs", "exp(-r)", "--cutoff", 2, "--box", 5, "--dynamics", "overdamped"
NEEDS = {"--each": (), "--save": (), "--json": (), "--report": (), "--front": ("--select",)}
NEEDS |= {"--kernel": PAIRS, "--probabilities": ("--states",)}
OWN = {"a.csv": "tracks", "all.csv": "table", "fit": "fit", "a.json": "json", "a.html": "report"}
OWN |= {f"{kind}.{end}": kind for kind in ("front", "kernel") for end in ("png", "pdf", "svg")}
OWN["states.csv"] = "states"
HANG = 300  # seconds after which a test gives up on a process

posix = pytest.mark.skipif(os.name != "posix", reason="needs pipes, links and signals")


def run(*arguments):
    return CliRunner().invoke(main, ["fit", *map(str, arguments)], catch_exceptions=False)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def write(path, kind):
    with replacing(Path(path), kind, ()) as scratch:
        scratch.write_text("new")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def fit():
    return lf.OverdampedLangevinInference(lf.read_tracks(SAMPLE)).infer_force(lf.monomials(3))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with an output of every kind, in every format."""
    folder = tmp_path_factory.mktemp("made")
    pairs = lf.radial_pairs(["exp(-r)"], 2, cutoff=2.0, box=5.0)
    tracks = lf.simulate(pairs, [3.0], D=0.3, dt=0.02, n_frames=60, n_tracks=12, seed=0)
    tracks.save(folder / "a.csv")
    names = {"--save": "fit", "--json": "a.json", "--front": "front.png", "--kernel": "kernel.png"}
    outputs = [word for option, name in names.items() for word in (option, folder / name)]
    assert run(folder / "a.csv", *PAIRS, "--select", *outputs).exit_code == 0
    assert run(SAMPLE, "--report", folder / "a.html").exit_code == 0
    assert run(SAMPLE, "--each", folder / "all.csv").exit_code == 0
    assert run(SAMPLE, "--states", 1, "--probabilities", folder / "states.csv").exit_code == 0
    for name, kind in OWN.items():
        if name.endswith((".pdf", ".svg")):
            write_figure(lf.load(folder / "fit"), folder / name, kind)
    return folder


@pytest.mark.parametrize("option", NEEDS)
@pytest.mark.parametrize("written_by", ["a tracker", "tracks.save"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_glob_destroys_nothing(fit, option, written_by, count):
    for name in ["a.csv", "b.csv", "c.csv"][:count]:
        fit.tracks.save(name) if written_by == "tracks.save" else shutil.copy(SAMPLE, name)
    before = contents(".")
    result = run(*NEEDS[option], option, *sorted(Path().glob("*.csv")))
    assert result.exit_code != 0
    assert "a.csv" in result.stderr
    assert "glob" in result.stderr
    assert contents(".") == before


@pytest.mark.parametrize(
    ("option", "name"), [("--report", "a.html"), ("--front", "a.png"), ("--kernel", "a.pdf")]
)
def test_the_right_suffix_does_not_make_a_file_ours(option, name):
    Figure().savefig(name) if option != "--report" else Path(name).write_text("<!DOCTYPE html>")
    before = contents(".")
    assert "not overwritten" in run(SAMPLE, *NEEDS[option], option, name).stderr
    assert contents(".") == before


def test_python_spares_other_files_too(fit):
    for save, name in ((fit.save, "a"), (fit.tracks.save, "a.csv"), (fit.report, "a.html")):
        shutil.copy(SAMPLE, name)
        with pytest.raises(lf.InputError, match="not overwritten"):
            save(name)
    assert set(contents(".").values()) == {SAMPLE.read_bytes()}


def test_every_output_is_recognised(made):
    assert {path.name: output_kind(path) for path in made.iterdir()} == OWN
    others = {"spectrum", "calibration", "conditions", "comparison", "contrasts"}  # other commands'
    assert set(OWN.values()) == set(KINDS) - others
    assert [output_kind(path) for path in (SAMPLE, made, made / "absent")] == [None] * 3


def test_an_output_replaces_its_own_kind_and_no_other(made):
    shutil.copytree(made, ".", dirs_exist_ok=True)
    for (name, kind), (_, other) in permutations(OWN.items(), 2):
        if kind != other:
            with pytest.raises(lf.InputError, match=f"is {KINDS[kind].description}, not"):
                write(name, other)
    assert contents(".") == contents(made)
    for name, kind in OWN.items():
        write(name, kind)
    assert contents(".") == dict.fromkeys(OWN, b"new")


def test_outputs_without_a_mark_are_recognised_where_they_can_be(made):
    page = (made / "a.html").read_text("utf-8")
    Path("a.html").write_text(page.replace('<meta name="generator" content="langevinfit">\n', ""))
    Path("failed.csv").write_bytes(b"file,error\r\na.csv,No numbers.\r\n")
    shutil.copy(Path(__file__).parents[1] / "saving" / "fit-version-1.json", "fit")
    for name in ("a.svg", "a.png"):
        draw(lf.plot_kernel, lf.load(made / "fit"), name)
    kinds = {"a.html": "report", "failed.csv": "table", "fit": "fit", "a.svg": "kernel"}
    assert {path.name: output_kind(path) for path in Path().iterdir()} == kinds | {"a.png": None}


@pytest.mark.parametrize("more", [{}, {"errors": 0.1}, {"exposure": 0.1}, {"inputs": {"u": 1.0}}])
@pytest.mark.parametrize("dim", [1, 4])
def test_all_saved_tracks_are_recognised(rng, more, dim):
    lf.Tracks.from_arrays(rng.normal(size=(5, 2, dim)), dt=1, **more).save("a.csv")
    lf.read_tracks("a.csv", time_unit="s").save("b.csv")
    assert output_kind(Path("a.csv")) == output_kind(Path("b.csv")) == "tracks"


def test_a_table_that_only_begins_like_saved_tracks_is_not(fit):
    fit.smooth().to_csv("smooth.csv", index=False)
    assert output_kind(Path("smooth.csv")) is None


def test_an_empty_file_is_replaced_and_keeps_its_permissions(fit):
    (path := Path("fit")).touch(0o600)
    mode = path.stat().st_mode
    fit.save(path)
    assert (output_kind(path), path.stat().st_mode) == ("fit", mode)
    path.chmod(0o400)
    with pytest.raises(lf.InputError, match="read-only"):
        fit.save(path)


def test_a_folder_that_takes_no_file_is_found_before_the_fit(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "touch", refuse)
    message = "Error: Cannot write a.json: Permission denied. Choose another path.\n"
    assert run(SAMPLE, "--json", "a.json").output == message


def test_a_failed_write_leaves_the_old_file_and_no_other(fit):
    def fill_the_disk():
        with replacing(Path("fit"), "fit", ()) as scratch:
            scratch.write_text("half")
            raise OSError(28, "No space left on device")

    fit.save("fit")
    before = contents(".")
    with pytest.raises(lf.InputError, match="No space left"):
        fill_the_disk()
    assert contents(".") == before


@posix
def test_a_link_is_judged_by_its_target_and_stays_a_link(fit):
    shutil.copy(SAMPLE, "a.csv")
    for link, target in {"data": "a.csv", "latest": "fit", "loop": "loop", "lost": "no/a"}.items():
        Path(link).symlink_to(target)
    for link, message in {"data": "not overwritten", "loop": "Cannot", "lost": "Cannot"}.items():
        with pytest.raises(lf.InputError, match=message):
            fit.save(link)
    for _ in range(2):
        fit.save("latest")
    assert Path("latest").is_symlink()
    assert output_kind(Path("fit")) == "fit"
    assert Path("a.csv").read_bytes() == SAMPLE.read_bytes()
    Path("fit").unlink()
    assert "a file of its own" in run(SAMPLE, "--save", "fit", "--json", "latest").stderr


@posix
def test_a_pipe_is_written_to_and_never_read_or_replaced(fit):
    os.mkfifo(pipe := Path("pipe"))
    assert output_kind(pipe) is None
    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(fit.save, pipe)
        assert json.loads(pipe.read_text("utf-8"))["format"] == "langevinfit fit"
        saving.result()
    assert pipe.is_fifo()


@posix
def test_standard_output_gets_the_output_alone_after_what_it_held():
    Path("log").write_text("earlier\n")
    Path("out").symlink_to("/dev/stdout")
    with open("log", "a") as log:
        done = subprocess.run(
            [*COMMAND, SAMPLE, "--json", "out"], stdout=log, stderr=subprocess.PIPE
        )
    first, _, rest = Path("log").read_text().partition("\n")
    assert (done.returncode, first, json.loads(rest)["n_points"]) == (0, "earlier", 5000)
    assert b"Overdamped" in done.stderr


def test_a_failed_output_or_derived_number_costs_no_other(monkeypatch):
    monkeypatch.setattr(lf.Fit, "save", lambda *_: 1 / 0)
    derived = "--derive", "`x^2`", "--derive", "2*x"  # the selection drops the first
    outputs = "--save", "fit", "--json", "a.json", "--front", "a.svg"
    result = run(SAMPLE, "--order", 3, "--select", *derived, *outputs)
    assert result.exit_code == 1
    assert "--save failed: Unexpected ZeroDivisionError" in result.stderr
    assert "Cannot derive `x^2`: --select dropped x^2" in result.stderr
    assert "Written all the same: a.json, a.svg." in result.stderr
    assert list(json.loads(Path("a.json").read_text())["derived"]) == ["2*x"]
    assert output_kind(Path("a.svg")) == "front"


def test_a_table_that_its_own_glob_matches_is_made_anew(made):
    shutil.copy(made / "all.csv", ".")
    shutil.copy(SAMPLE, "b.csv")
    result = run("--derive", "log(-D)", "--derive", "2*D", "--each", "all.csv", "all.csv", "b.csv")
    (row,) = pd.read_csv("all.csv").to_dict("records")
    assert (result.exit_code, row["file"]) == (1, "b.csv")
    assert row["2*D"] == pytest.approx(2 * row["D"])
    assert row["error"].startswith("Cannot derive log(-D): This is not a finite number")


class Unlucky(Job):
    """Meets the mishap that the file is named after."""

    def read(self, files):
        if files[0].stem == "raises":
            raise KeyError("a bug")
        if files[0].stem == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if files[0].stem == "usurps":
            self.each.write_text("someone's notes")
        return super().read(files)


@posix
@pytest.mark.parametrize("jobs", [1, 2])
def test_an_exception_or_a_killed_worker_costs_only_its_row(monkeypatch, jobs):
    monkeypatch.setattr("langevinfit.cli.run.Job", Unlucky)
    names = [shutil.copy(SAMPLE, f"{stem}.csv") for stem in ("dies", "a", "raises", "b")]
    assert run(*names, "--each", "all.csv", "--jobs", jobs).exit_code == 1
    table = pd.read_csv("all.csv")
    assert list(table["file"]) == names
    assert list(table["D"].notna()) == list(table["error"].isna()) == [False, True, False, True]
    assert "killed by signal 9" in table["error"][0]
    assert "KeyError('a bug')" in table["error"][2]
    assert output_kind(Path("all.csv")) == "table"


def test_a_table_that_cannot_be_written_is_printed(monkeypatch):
    monkeypatch.setattr("langevinfit.cli.run.Job", Unlucky)
    result = run(shutil.copy(SAMPLE, "usurps.csv"), "--each", "all.csv")
    assert (result.exit_code, Path("all.csv").read_text()) == (1, "someone's notes")
    assert list(pd.read_csv(io.StringIO(result.stdout))["points"]) == [5000]


@posix
@pytest.mark.parametrize(
    ("jobs", "name", "whole_group"),
    [(1, "SIGINT", True), (2, "SIGINT", True), (1, "SIGTERM", True), (2, "SIGKILL", False)],
)
def test_a_stopped_run_keeps_its_rows_and_leaves_no_process(jobs, name, whole_group):
    shutil.copy(SAMPLE, "a.csv")
    os.mkfifo("endless.csv")  # which nobody writes to
    files = ["a.csv", "endless.csv"] if jobs == 1 else ["endless.csv", "a.csv", "endless.csv"]
    number = getattr(signal, name)
    with subprocess.Popen(
        [*AS_ON_A_TERMINAL, *COMMAND, *files, "--each", "all.csv", "--jobs", str(jobs)],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            deadline = time.monotonic() + HANG
            while not Path("all.csv").exists() and time.monotonic() < deadline:
                assert process.poll() is None
                time.sleep(0.05)
            (os.killpg if whole_group else os.kill)(process.pid, number)
            # The workers share this pipe, so it ends only when none of them is left.
            said = process.communicate(timeout=HANG)[1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert pd.read_csv("all.csv")[["file", "points"]].to_numpy().tolist() == [["a.csv", 5000]]
    assert "Traceback" not in said
    if name != "SIGKILL":
        assert process.returncode == 128 + number
        assert f"Stopped after 1 of {len(files)} files" in said
