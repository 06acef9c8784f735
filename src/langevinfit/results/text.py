"""A fit as text: equations with standard errors, the noise, and notes."""

import textwrap
from functools import partial

import numpy as np

from langevinfit.checks import counted
from langevinfit.data.layout import state_names
from langevinfit.results import discovery, offsets, per_track
from langevinfit.results.equations import latex_lines, text_lines
from langevinfit.results.numbers import with_error
from langevinfit.results.result import Result

_MOST_LISTED = 10  # datasets, each with its noise
_UNSEEN = 0.7  # the expected error of a force over its size


def describe(fit: Result, lead: list[str]) -> str:
    bullets = [bullet(note) for note in fit.notes]
    lines = [*results(fit, lead), *[""] * bool(bullets), *bullets]
    if found := fit.discovery:
        lines = [str(found), "", *lines, "", *discovery.closing_lines(found)]
    return "\n".join(lines)


def bullet(text: str) -> str:
    return textwrap.fill(text, 88, initial_indent="- ", subsequent_indent="  ")


def results(fit: Result, lead: list[str]) -> list[str]:
    """The lines of `lead` say what follows from the equation, and come before it."""
    dim = len(fit.D)
    axes, moved = state_names(dim)[:dim], "v" if fit.data.layout.inertia else "x"
    kind = "an acceleration" if fit.data.layout.inertia else "a velocity"
    lines = [
        f"{fit.dynamics.capitalize()} fit: d{moved} = F dt + sqrt(2 D) dW, so F is {kind}",
        f"{counted(fit.n_points, 'point')} in {counted(fit.n_tracks, 'track')}, "
        f"{fit.estimator} estimator",
    ]
    if fit.coordinates != axes:
        pairs = zip(axes, fit.coordinates, strict=True)
        lines.append(", ".join(f"{axis} is column {name!r}" for axis, name in pairs))
    if hidden := fit.data.layout.hidden:
        lines.append(f"Hidden, and so not measured: {', '.join(hidden)}")
    outline = fit.data.source.outline
    units = ("lengths", outline.length_unit), ("times", outline.time_unit)
    if said := [f"{what} are in {unit}" for what, unit in units if unit]:
        lines.append("All " + ", and ".join(said))
    lines += [*[""] * bool(lead), *lead, "", *text_lines(fit.force)]
    if _prints_work(fit, lines):
        lines.append("D varies, so this U is not the potential that gives the density.")
    if fit.has_diffusion_model:
        lines += ["", *text_lines(fit.diffusion)]
    for part in filter(None, (fit.memory, fit.states)):
        lines += ["", *str(part).split("\n")]
    lines += per_track.text_lines(fit)
    lines += ["", *_noise(fit, axes), *offsets.text_lines(fit.data)]
    if fit.force.weights.size and "creep" not in fit.codes:
        error = np.sqrt(fit.force_error().nmse)
        unseen = ", so the data do not tell it from zero" * bool(error > _UNSEEN)
        lines.append(f"Expected error of the force: {error:.1%} of its size{unseen}")
    return lines


def as_latex(fit: Result) -> str:
    lines = [line for part in (fit.force, fit.diffusion) for line in latex_lines(part)]
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _prints_work(fit: Result, lines: list[str]) -> bool:
    """Whether these lines give a U, which under a varying D is only the work of the force."""
    varies = {"varying D", "weighted steps"}.intersection(fit.codes)
    varies |= fit.diffusion.model.variables.intersection(fit.data.layout.names)
    return bool(varies) and fit.dynamics == "overdamped" and any(t[:4] == "U = " for t in lines)


def _noise(fit: Result, axes: tuple[str, ...]) -> list[str]:
    many, lines = len(axes) > 1, []
    deviation = partial(_deviation, vague="unknown exposure" in fit.codes)
    _, columns = np.triu_indices(fit.data.layout.n_forced)
    for (name, (value, error)), column in zip(fit.entries_of_D().items(), columns, strict=True):
        if column >= len(axes) and not (value or error):  # a hidden noise is its own
            continue
        if fit.has_diffusion_model and not (
            fit.diffusion.model.variables or fit.estimate.model.has_states
        ):
            break  # a constant, which stands above
        name = f"Mean {name}" if fit.has_diffusion_model or fit.estimate.model.has_states else name
        lines.append(f"{name} = {with_error(value, error)}{'' if error else ' (fixed)'}")
    for a, axis in enumerate(axes):
        name, error = f"Localisation error{f' in {axis}' * many}", fit.Lambda_stderr[a, a]
        if fit.estimate.model.observation.n_noises == 1 or not error:
            lines.append(f"{name}: {deviation(fit.Lambda[a, a], error)}")
            continue
        lines.append(f"{name}, over all datasets: {deviation(fit.Lambda[a, a], error)}")
        each, errors = fit.dataset_Lambda[:, a, a], fit.dataset_Lambda_stderr[:, a, a]
        listed = {f"in dataset {k}": k for k in range(len(each))}
        if len(each) > _MOST_LISTED:
            ends = {"least": int(each.argmin()), "greatest": int(each.argmax())}
            listed = {f"{end}, in dataset {k}": k for end, k in ends.items()}
        lines += [f"  {where}: {deviation(each[k], errors[k])}" for where, k in listed.items()]
    return lines


def _deviation(variance: float, error: float, vague: bool) -> str:
    """The square root of a fitted variance. It is `vague` if its error spans several exposures."""
    sigma = np.sqrt(max(variance, 0.0))
    if not error:
        return f"{sigma:.6g} (fixed)"
    if variance > 2 * error:
        return with_error(sigma, error / (2 * sigma))
    most = np.sqrt(sigma**2 + 2 * error)
    if vague and sigma > 0.1 * most:
        places = max(2 - int(np.floor(np.log10(most))), 0)
        style = f".{places}f" if places < 7 else ".2e"
        return f"{sigma:{style}}, and below {most:{style}} at any exposure"
    return f"none detected (below {most:.2g})"
