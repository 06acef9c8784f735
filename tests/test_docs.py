"""The examples in the manual run, and the output that it shows is today's."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import langevinfit as lf
from langevinfit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def _beside_the_examples(monkeypatch, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, capsys):
    """What a page quotes is what its code prints."""
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})
    quoted = re.findall(r"^> (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    assert " ".join(quoted) in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("transcript", [block for p in PAGES for block in blocks(p, "console")])
def test_commands(transcript):
    command, _, shown = transcript.partition("\n")
    result = CliRunner().invoke(main, shlex.split(command)[2:], catch_exceptions=False)
    assert result.exit_code == 0
    assert result.stdout.startswith(shown)


def test_the_reference_lists_every_public_name_and_option():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    options = [
        name for command in main.commands.values() for p in command.params for name in p.opts
    ]
    wanted = [*lf.__all__, *(name for name in options if name.startswith("--"))]
    assert [name for name in wanted if not re.search(rf"`{name}\b", text)] == []
