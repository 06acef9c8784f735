"""What `help()` shows for each public name is complete, and its examples run."""

import doctest
import inspect
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import langevinfit as lf

ROOT = Path(__file__).parents[1]
PAGES = {ROOT / "README.md", *ROOT.glob("docs/*.md")} - {ROOT / "docs" / "architecture.md"}
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
NAMES = {name: getattr(lf, name) for name in lf.__all__}


def members():
    """Each public attribute that the package defines on a public class or on its bases."""
    for title, cls in NAMES.items():
        bases = [b for b in getattr(cls, "__mro__", ()) if b.__module__.startswith("langevinfit")]
        for name in sorted({name for base in bases for name in vars(base)}):
            if name == "__call__" or not name.startswith("_"):
                yield f"{title}.{name}", cls, name


def is_method(cls, name):
    return callable(getattr(cls, name))


def is_promised(cls, name):
    """Whether the manual mentions this method, or its docstring has an example all the same."""
    mentioned = name == "__call__" or re.search(rf"[.`]{name}[(`]", MANUAL)
    return mentioned or ">>>" in (getattr(cls, name).__doc__ or "")


CALLABLES = NAMES | {
    title: getattr(cls, name)
    for title, cls, name in members()
    if is_method(cls, name) and is_promised(cls, name)
}
PROPERTIES = {
    title: getattr(cls, name)
    for title, cls, name in members()
    if not is_method(cls, name) and hasattr(getattr(cls, name), "__get__")
}


def arguments(function):
    if inspect.isclass(function) and not inspect.isfunction(function.__init__):
        return []  # the constructor is Python's own
    names = inspect.signature(function).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.usefixtures("scratch")
@pytest.mark.parametrize("title", CALLABLES)
def test_there_is_an_example_and_it_runs(title):
    text, report = CALLABLES[title].__doc__ or "", []
    test = doctest.DocTestParser().get_doctest(text, {"lf": lf, "np": np}, title, None, 0)
    assert test.examples, f"{title} has no example"
    result = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    assert not result.failed, "".join(report)


@pytest.mark.parametrize("title", CALLABLES)
def test_each_argument_is_named_outside_the_examples(title):
    function = CALLABLES[title]
    text = function.__doc__ or ""
    if inspect.isclass(function):
        text += "\n\n" + (function.__init__.__doc__ or "")
    prose = " ".join(part for part in doctest.DocTestParser().parse(text) if isinstance(part, str))
    assert [name for name in arguments(function) if not re.search(rf"\b{name}\b", prose)] == []


@pytest.mark.parametrize("title", PROPERTIES)
def test_each_property_has_a_docstring(title):
    attribute = PROPERTIES[title]
    assert attribute.__doc__
    assert attribute.__doc__ != type(attribute).__doc__


def test_inherited_methods_and_properties_are_found():
    assert {"Fit.derive", "OverdampedLangevinInference.infer_force"} <= set(CALLABLES)
    assert {"Fit.theta", "Fit.notes", "Fit.selection", "Basis.labels"} <= set(PROPERTIES)
