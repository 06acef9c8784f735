"""A fit as text: equations with standard errors, the noise, and notes."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from langevinfit.checks import counted
from langevinfit.fit.equations import MOST_LISTED, latex_lines, text_lines
from langevinfit.fit.numbers import with_error
from langevinfit.fit.shown import shown
from langevinfit.models.states import state_names

if TYPE_CHECKING:
    from langevinfit.fit.fit import Fit


def describe(fit: Fit) -> str:
    bullets = [bullet(note) for note in notes(fit)]
    return "\n".join([*results(fit), *[""] * bool(bullets), *bullets])


def bullet(text: str) -> str:
    return textwrap.fill(text, 88, initial_indent="- ", subsequent_indent="  ")


def notes(fit: Fit) -> list[str]:
    return [*fit.notes, *_cautions(fit)]


def results(fit: Fit) -> list[str]:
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
    outline = fit._source.outline
    units = ("lengths", outline.length_unit), ("times", outline.time_unit)
    if said := [f"{what} are in {unit}" for what, unit in units if unit]:
        lines.append("All " + ", and ".join(said))
    lines += ["", *text_lines(fit.force)]
    if fit.has_diffusion_model:
        lines += ["", *text_lines(fit.diffusion)]
    lines += ["", *_noise(fit, axes)]
    if fit.force.weights.size:
        error = np.sqrt(fit.force_error().nmse)
        lines.append(f"Expected error of the force: {error:.1%} of its size")
    return lines


def as_latex(fit: Fit) -> str:
    lines = [line for part in (fit.force, fit.diffusion) for line in latex_lines(part)]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _noise(fit: Fit, axes: tuple[str, ...]) -> list[str]:
    many, lines = len(axes) > 1, []
    for a, b in combinations_with_replacement(range(len(axes)), 2):
        error = fit.D_stderr[a, b]
        name = f"D{axes[a]}{axes[b]}" if many else "D"
        name = f"Mean {name}" if fit.has_diffusion_model else name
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


def _cautions(fit: Fit) -> Iterator[str]:
    if fit.substeps > 1:
        yield f"The flow took up to {fit.substeps} substeps between two points."
    for name, part in (("force", fit.force), ("diffusion", fit.diffusion)):
        if part.model.basis is None and len(part.theta) > MOST_LISTED:
            continue
        if part.at_bounds:
            yield f"At a bound: {', '.join(part.at_bounds)}. The errors do not allow for that."
        if part.unidentified:
            yield (
                f"The data cannot tell these terms apart: {', '.join(part.unidentified)}. "
                "Drop or fix some of them."
            )
        elif shown(part).centre:
            yield f"The {name} is printed about the data's middle; its params refer to the origin."
