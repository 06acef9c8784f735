"""Imports run one way, also inside functions and for type checking."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "langevinfit"
# Each imports only from those before it. "__init__" is `import langevinfit`, with every name.
ORDER = [
    *("errors", "notes", "numerics", "checks", "output", "progress", "expressions", "data"),
    *("terms", "model", "discretise", "inference", "estimators", "selection", "results"),
    *("fitting", "saving", "simulation", "consequences", "diagnostics", "report"),
    *("fit", "engines", "discovery", "calibration", "comparison", "warmup"),
    *("__init__", "cli", "__main__"),
]


def imported(path):
    """The package's files that this one names in any import."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
            for package, *names in ([*start, *alias.name.split(".")] for alias in node.names):
                stems = (SOURCE.joinpath(*names[:end]) for end in range(len(names), -1, -1))
                files = (f for stem in stems for f in (stem / "__init__.py", Path(f"{stem}.py")))
                if package == SOURCE.name:
                    yield next(file for file in files if file.exists())


IMPORTS = {path: set(imported(path)) for path in SOURCE.rglob("*.py")}


def layer(path):
    return Path(path.relative_to(SOURCE).parts[0]).stem


def test_each_layer_imports_only_from_those_before_it():
    assert {layer(path) for path in IMPORTS} == set(ORDER)
    pairs = ((path, other) for path, others in IMPORTS.items() for other in others)
    assert [(a, b) for a, b in pairs if ORDER.index(layer(b)) > ORDER.index(layer(a))] == []


def test_no_folders_import_each_other_at_any_depth():
    def folder(path):
        return path if path.parent == SOURCE else path.parent

    graph = TopologicalSorter()
    for path, others in IMPORTS.items():
        graph.add(folder(path), *{folder(other) for other in others} - {folder(path)})
    assert len([*graph.static_order()]) > len(ORDER)  # a circle raises, and is named
