"""Imports run one way. Only the convenience methods of a result reach the other way."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "src" / "langevinfit"
# Each imports only from those before it. "__init__" is `import langevinfit`, with every name.
ORDER = [
    "compiling",
    *("errors", "arrays", "checks", "output", "progress", "threads", "symmetric", "algebra"),
    *(
        "packs",
        "parts",
        "expressions",
        "tracks",
        "models",
        "flow",
        "estimators",
        "fit",
        "selection",
        "engines",
    ),
    *("saving", "simulation", "diagnostics", "report", "__init__", "cli"),
]
RESULTS = {"Fit"}


def imports(node, folder, scope=()):
    """The top-level name that each import reaches at run time, and the definitions around it."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        start = []
        if isinstance(node, ast.ImportFrom):
            start = [*folder[: len(folder) + 1 - node.level]] if node.level else []
            start += node.module.split(".") if node.module else []
        for alias in node.names:
            package, name, *_ = *start, *alias.name.split("."), "__init__"
            if package == SOURCE.name:
                yield name if name in ORDER else "__init__", scope
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        scope = (*scope, node)
    only_typing = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if only_typing else ast.iter_child_nodes(node):
        yield from imports(child, folder, scope)


def backward_imports():
    for path in sorted(SOURCE.rglob("*.py")):
        relative = path.relative_to(SOURCE.parent)
        rank = ORDER.index(relative.parts[1].removesuffix(".py"))
        for name, scope in imports(ast.parse(path.read_text("utf-8")), relative.parent.parts):
            if ORDER.index(name) > rank:
                yield f"{relative.as_posix()} imports {name}", scope


def test_every_package_has_a_place_in_the_order():
    found = {Path(path.relative_to(SOURCE).parts[0]).stem for path in SOURCE.rglob("*.py")}
    assert found == set(ORDER)


def test_only_the_methods_of_results_import_backwards():
    def in_method(scope):
        return len(scope) > 1 and scope[0].name in RESULTS

    assert [text for text, scope in backward_imports() if not in_method(scope)] == []
