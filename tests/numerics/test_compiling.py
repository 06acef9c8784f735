"""A cached kernel is used while all that went into it is unchanged, and no longer."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from langevinfit.numerics import compiling

SOURCE = Path(compiling.__file__).parents[1]
CALLEE = """
from toy.numerics.compiling import inlined

@inlined
def offset():
    return {}
"""
CALLER = """
from toy.callee import offset
from toy.numerics.compiling import kernel

@kernel
def shifted(x):
    return x + offset()
"""


def run(package, before=""):
    """In a new process: the caller's result, and whether it came from the cache."""
    code = f"{before}\nfrom toy.caller import shifted as f\nprint(f(0), len(f.stats.cache_hits))"
    environment = {key: value for key, value in os.environ.items() if "NUMBA" not in key}
    command = [sys.executable, "-B", "-c", code]
    result, hits = subprocess.check_output(command, cwd=package.parent, env=environment).split()
    return int(result), bool(int(hits))


def cached(package):
    return {path.name for path in package.rglob("*.nb[ic]")}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    (package := tmp_path_factory.mktemp("compiled") / "toy").mkdir()
    (package / "numerics").mkdir()
    shutil.copy(compiling.__file__, package / "numerics")
    for name, text in {"__init__": "", "callee": CALLEE.format(1), "caller": CALLER}.items():
        (package / f"{name}.py").write_text(text)
    assert run(package) == (1, False)
    return package


@pytest.fixture
def toy(compiled, tmp_path):
    """A package of two kernels in two files, with our decorators and a warm cache."""
    return shutil.copytree(compiled, tmp_path / "toy")


def test_unchanged_kernel_sources_hit_the_cache(toy):
    (toy / "cli").mkdir()
    (toy / "cli" / "run.py").write_text("VERBOSE = True")
    (toy / ".#caller.py").write_text("an editor's lock")
    assert run(toy) == (1, True)


def test_a_changed_callee_recompiles_its_caller_and_clears_the_old_files(toy):
    stale = cached(toy)
    (toy / "callee.py").write_text(CALLEE.format(2))
    assert run(toy) == (2, False)
    assert len(cached(toy)) == len(stale)
    assert cached(toy).isdisjoint(stale)


@pytest.mark.parametrize("library", ["numba", "llvmlite", "numpy", "scipy"])
def test_another_version_of_a_library_recompiles(toy, library):
    assert run(toy, f"import numba, {library}; {library}.__version__ += '.1'") == (1, False)


def test_a_process_that_outlives_an_upgrade_caches_nothing(toy):
    shutil.rmtree(toy / "__pycache__")
    upgrade = f"import pathlib; pathlib.Path('toy/callee.py').write_text({CALLEE.format(2)!r})"
    assert run(toy, f"import toy.numerics.compiling; {upgrade}") == (2, False)
    assert not cached(toy)


def imported(name):
    """The files of the package that importing this one runs directly."""
    for node in ast.parse((SOURCE / name).read_text("utf-8")).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                package, *parts = *start, *alias.name.split(".")
                for end in range(1, 1 + len(parts) * (package == SOURCE.name)):
                    stem = "/".join(parts[:end])
                    files = f"{stem}.py", f"{stem}/__init__.py"
                    yield from (file for file in files if (SOURCE / file).exists())


def test_the_fingerprint_covers_all_that_a_kernel_can_reach():
    names = [path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.py")]
    imports = {name: set(imported(name)) for name in names}
    reached = {name for name in names if "numerics/compiling.py" in imports[name]}
    assert "simulation/heun.py" in reached
    while further := set().union(*(imports[name] for name in reached)) - reached:
        reached |= further
    assert reached - set(compiling.kernel_sources()) == set()


def test_numba_waits_until_a_kernel_is_needed():
    code = "import sys, langevinfit, langevinfit.cli; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"
