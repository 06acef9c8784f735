"""A fit as text: equations with standard errors, the noise, and notes."""

from __future__ import annotations

import textwrap
from itertools import combinations_with_replacement
from math import floor, isfinite, log10
from typing import TYPE_CHECKING

import numpy as np

from langevinfit.models.states import state_names
from langevinfit.tracks.tracks import counted

if TYPE_CHECKING:
    from langevinfit.fit.fit import Fit


def describe(fit: Fit) -> str:
    dim = len(fit.D)
    axes, moved = state_names(dim)[:dim], "v" if fit.dynamics == "underdamped" else "x"
    lines = [
        f"{fit.dynamics.capitalize()} fit: d{moved} = F dt + sqrt(2 D) dW",
        f"{counted(fit.n_points, 'point')} in {counted(fit.n_tracks, 'track')}, "
        f"{fit.estimator} estimator",
    ]
    if fit.coordinates != axes:
        pairs = zip(axes, fit.coordinates, strict=True)
        lines.append(", ".join(f"{axis} is column {name!r}" for axis, name in pairs))
    for axis, name in enumerate(axes):
        lines += ["", *_equation(fit, axis, f"F{name}" if dim > 1 else "F")]
    lines += ["", *_noise(fit, axes)]
    if fit.theta.size:
        lines.append(
            f"Expected error of the force: {np.sqrt(fit.force_error().nmse):.1%} of its size"
        )
    notes = [*fit.notes, *_cautions(fit)]
    if notes:
        lines += [
            "",
            *(textwrap.fill(n, 88, initial_indent="- ", subsequent_indent="  ") for n in notes),
        ]
    return "\n".join(lines)


def with_error(value: float, error: float) -> str:
    """Both numbers rounded to the error's second digit: "(1.234 ± 0.056)e-09"."""
    if not (error > 0 and isfinite(error)):
        return f"{value:.6g}"
    power = floor(log10(max(abs(value), error)))
    power = 0 if -3 <= power < 5 and error < 100 else power
    decimals = max(power - floor(log10(error)) + 1, 0)
    numbers = (f"{number / 10.0**power:.{decimals}f}" for number in (value, error))
    return f"({' ± '.join(numbers)})" + (f"e{power:+03d}" if power else "")


def _equation(fit: Fit, axis: int, name: str) -> list[str]:
    rows = []
    terms = zip(fit.basis.terms, fit.basis.labels, fit.basis.expressions, strict=True)
    for (term, label, text), value, error in zip(terms, fit.theta, fit.stderr, strict=True):
        if term.axis == axis:
            known = label not in fit.unidentified
            size = with_error(abs(value), error) if known else "(not identified)"
            sign = "-" if value < 0 and known else "+"
            rows.append(f"{sign} {size}{'' if text == '1' else ' ' + text}")
    return (
        textwrap.indent("\n".join(rows or ["0"]), " " * (len(name) + 3))
        .replace(" " * (len(name) + 3), f"{name} = ", 1)
        .splitlines()
    )


def _noise(fit: Fit, axes: tuple[str, ...]) -> list[str]:
    many, lines = len(axes) > 1, []
    for a, b in combinations_with_replacement(range(len(axes)), 2):
        error = fit.D_stderr[a, b]
        name = f"D{axes[a]}{axes[b]}" if many else "D"
        lines.append(f"{name} = {with_error(fit.D[a, b], error)}{'' if error else ' (fixed)'}")
    for a, sigma in enumerate(fit.localisation_error):
        variance, error = fit.Lambda[a, a], fit.Lambda_stderr[a, a]
        if not error:
            text = f"{sigma:.6g} (fixed)"
        elif variance > 2 * error:
            text = with_error(sigma, error / (2 * sigma))
        else:
            text = f"none detected (below {np.sqrt(max(variance, 0) + 2 * error):.2g})"
        lines.append(f"Localisation error{f' in {axes[a]}' if many else ''}: {text}")
    return lines


def _cautions(fit: Fit) -> list[str]:
    notes = []
    if fit.substeps > 1:
        notes.append(f"The flow took up to {fit.substeps} substeps between two points.")
    if fit.unidentified:
        notes.append(
            f"The data cannot tell these terms apart: {', '.join(fit.unidentified)}. "
            "Drop some of them."
        )
    elif np.any(np.linalg.eigvalsh(fit.covariance / np.outer(fit.stderr, fit.stderr)) < 1e-4):
        notes.append(
            "The terms largely cancel each other, as they do far from the origin. Evaluate the "
            "force with fit.force, not from these rounded coefficients."
        )
    return notes
