"""The examples in the manual run, and the output that it shows is today's."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from langevinfit.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page):
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {})


@pytest.mark.parametrize("transcript", [block for p in PAGES for block in blocks(p, "console")])
def test_commands(transcript):
    command, _, shown = transcript.partition("\n")
    result = CliRunner().invoke(main, shlex.split(command)[2:], catch_exceptions=False)
    assert result.exit_code == 0
    assert result.stdout.startswith(shown)
