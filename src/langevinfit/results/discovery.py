"""How a model was found, and how well its simulations match the data."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from textwrap import wrap
from typing import Any, NamedTuple

OUTCOMES = "added", "dropped", "rival", "too small", "failed", "beaten", "not shown", "not tried"
_IN_TABLE = {
    "added": "added",
    "dropped": "dropped as needless",
    "rival": "fits as well as the one added",
    "too small": "real, but too small to matter",
    "failed": "could not be fitted",
}
_DECISIVE = "added", "dropped"
_IN_SENTENCES = {
    "beaten": "Beaten by another step",
    "not shown": "Tried, and not supported by the data",
    "not tried": "Hinted at, but beyond the budget of the search",
}
_CLOSE_SPREAD, _CLOSE_SHAPE = 0.12, 0.025  # less is hard to see in a plot
_WIDTH = 88


class Step(NamedTuple):
    """One model that the search tried, against the best at that time."""

    what: str  # the part that it adds or drops
    outcome: str  # one of `OUTCOMES`
    gain: float | None = None  # in log-likelihood
    size: float | None = None  # the share by which it shrinks the error of predicting a step
    points: int | None = None  # on which those two were measured
    remark: str = ""

    @classmethod
    def failed(cls, what: str, failure: Exception) -> Step:
        """With the cause, but not the remedy, which is the search's business."""
        return cls(what, "failed", remark=str(failure).split(". ")[0].rstrip("."))


class Resemblance(NamedTuple):
    """How far simulations of a fit are from its data, beyond what chance explains."""

    spread: float  # the largest relative error of a mean squared displacement
    shape: float  # the Kolmogorov distance between the sizes of the steps, or of their changes
    worst: str  # what differs most, in words

    @property
    def is_close(self) -> bool:
        return self.spread <= _CLOSE_SPREAD and self.shape <= _CLOSE_SHAPE

    def __str__(self) -> str:
        if not self.is_close:
            return (
                f"Simulations of this model do not look like the data: {self.worst}. It is the "
                "best that the search found, so read it as a summary and not as a mechanism."
            )
        return (
            "Simulations of this model look like the data, in the sizes of their steps and in how "
            "far they get in up to 64 steps. The difference that chance does not explain is under "
            f"{ceil(100 * max(self.spread, self.shape)) or 1}%."
        )


@dataclass(frozen=True, repr=False)
class Discovery:
    """How `discover` found the model of a fit. Printed, it is the path of the search.

    steps: each model that was tried, in order, as a named tuple. `what` is the part that it adds
        or drops. `outcome` is "added", "dropped", "rival" (as good as the one added), "too
        small", "failed", "beaten", "not shown" or "not tried". `gain` is in log-likelihood, `size`
        is the share by which the error of predicting a step shrinks, `points` is the number on
        which both were measured, and `remark` says why a fit failed.
    description: the chosen model in words.
    resemblance: how far simulations of the fit are from the data, beyond chance. `spread` is the
        largest relative error of the mean squared displacement, `shape` the Kolmogorov distance
        between the sizes of steps, and `is_close` whether both are small. None if the fit runs
        away when it is simulated.
    options: those of `langevinfit fit` that give the same fit directly.
    python: the lines that do so, given `tracks`.

    >>> found = lf.discover(lf.read_tracks("examples/double_well.csv")).discovery
    >>> found.options
    ('--dynamics', 'overdamped', '--order', '3', '--select')
    """

    steps: tuple[Step, ...]
    description: str
    resemblance: Resemblance | None
    options: tuple[str, ...]
    python: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The search as plain data, as the option `--json` writes it.

        Returns a dict by the names of the attributes.

        >>> found = lf.discover(lf.read_tracks("examples/double_well.csv")).discovery
        >>> found.to_dict()["resemblance"]["is_close"]
        True
        """
        own = self.resemblance
        return {
            "steps": [step._asdict() for step in self.steps],
            "description": self.description,
            "resemblance": own and own._asdict() | {"is_close": own.is_close},
            "options": [*self.options],
            "python": [*self.python],
        }

    def __repr__(self) -> str:
        return "\n".join([*path_lines(self), "", *wrap(self.description, _WIDTH)])


def path_lines(found: Discovery) -> list[str]:
    """The table of the steps that decided something, and a sentence for each other kind."""
    start = "a periodic force" if "--harmonics" in found.options else "a linear force"
    rows = [("Step", "Gain", "Size", "Points", "Outcome"), (start, "", "", "", "the start")]
    added = {step.what for step in found.steps if step.outcome == "added"}
    kept = [own for own in found.steps if own.what not in added or own.outcome in _DECISIVE]
    for what, outcome, gain, size, points, _ in (own for own in kept if own.outcome in _IN_TABLE):
        numbers = f"{round(gain or 0):+,}", f"{abs(size or 0):.1%}", f"{points or 0:,}"
        rows.append((what, *(("", "", "") if gain is None else numbers), _IN_TABLE[outcome]))
    a, b, c, d = (max(len(row[k]) for row in rows) for k in range(4))
    lines = [f"{row[0]:{a}}  {row[1]:>{b}}  {row[2]:>{c}}  {row[3]:>{d}}  {row[4]}" for row in rows]
    said = ["Gain is in log-likelihood. Size is the change in the error of predicting a point."]
    said *= len(rows) > 2
    failed = {own.what: own.remark for own in kept if own.outcome == "failed"}
    said += [f"With {what}: {remark}." for what, remark in failed.items()]
    last = {own.what: own.outcome for own in kept if not any(own.what in row[0] for row in rows)}
    for outcome, heading in _IN_SENTENCES.items():
        if names := [what for what, own in last.items() if own == outcome]:
            said.append(f"{heading}: {'; '.join(names)}.")
    return lines + [line for sentence in said for line in wrap(sentence, _WIDTH)]


def verdict(found: Discovery, passed: bool = True) -> str:
    """Whether the simulations match, beside diagnostics that the fit has `passed` or not."""
    if not found.resemblance:
        return "This model runs away when it is simulated, so it holds only where there are data."
    stricter = " The diagnostics test more than that, and more strictly."
    return f"{found.resemblance}{stricter * (found.resemblance.is_close and not passed)}"


def command(found: Discovery, reading: Sequence[str] = ("FILE",)) -> str:
    """That gives the same fit. `reading` has the files, and the options that read them."""
    return shlex.join(["langevinfit", "fit", *reading, *found.options])


def closing_lines(
    found: Discovery, reading: Sequence[str] = ("FILE",), read: str = "", passed: bool = True
) -> list[str]:
    """The verdict, and how to get the same fit. `read` is the Python that reads the tracks."""
    python = (f"    {line}" for line in (read, *found.python) if line)
    repeat = "To get this fit directly:", f"    {command(found, reading)}", "or in Python:", *python
    return [*wrap(verdict(found, passed), _WIDTH), "", *repeat]
