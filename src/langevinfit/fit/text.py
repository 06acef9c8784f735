"""A fit as text: equations with standard errors, the noise, and notes."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from langevinfit.checks import counted
from langevinfit.expressions.printing import as_factor, as_text, is_negative
from langevinfit.expressions.tree import ZERO, Expr
from langevinfit.fit.function import FittedFunction
from langevinfit.fit.numbers import with_error
from langevinfit.models.basis import Basis, LinearPSF
from langevinfit.models.formula import Formula
from langevinfit.models.joined import Joined
from langevinfit.models.pairs.coupling import ALIGNING, RADIAL, TURNING, Coupling
from langevinfit.models.pairs.formula import PairFormula
from langevinfit.models.psf import PSF
from langevinfit.models.states import component_names, state_names

if TYPE_CHECKING:
    from langevinfit.fit.fit import Fit

_MOST_LISTED = 40  # parameters of a user's own function
_DIRECTIONS = {RADIAL: "(x_i - x_j)/r", ALIGNING: "(v_j - v_i)", TURNING: "sin(a_j - a_i)"}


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
    lines += ["", *equations(fit.force)]
    if fit.has_diffusion_model:
        lines += ["", *equations(fit.diffusion)]
    lines += ["", *_noise(fit, axes)]
    if fit.force.weights.size:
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


def equations(function: FittedFunction) -> list[str]:
    model = function.model
    parts = model.parts if isinstance(model, Joined) else (model,)
    if len(parts) > 1 and model.basis is not None:
        return _sums(function, model.basis)
    lines = ["The sum of:"] * (len(parts) > 1)
    for part in parts:
        lines += (
            _sums(function, part.basis) if isinstance(part, LinearPSF) else _typed(function, part)
        )
    return lines


def _typed(function: FittedFunction, model: PSF) -> list[str]:
    names, values = component_names(*model.shape), _values(function, signed=True)
    if isinstance(model, PairFormula):
        lines = [_pair_heading(model.pair.coupling), f"k = {as_text(model.pair.kernel)}"]
    elif not isinstance(model, Formula):
        lines = [f"{names[0][0]} = {model!r}"]
    elif model.form == "potential":
        lines = [f"F = -grad U,  U = {model.texts[0]}"]
    else:
        lines = [f"{name} = {as_text(e)}" for name, e in zip(names, model.as_typed, strict=True)]
    if model.expressions is not None or len(model.param_names) <= _MOST_LISTED:
        lines += [f"    {key} = {values[key]}" for key in model.param_names]
    return lines


def _pair_heading(coupling: Coupling) -> str:
    cutoff = coupling.geometry.cutoff
    within = f" within r < {cutoff:g}" if cutoff < np.inf else ""
    return f"Pairs, {coupling.label}: k(r) {_DIRECTIONS[coupling.kind]} from each j{within}"


def _values(function: FittedFunction, signed: bool) -> dict[str, str]:
    lost, texts = function.unidentified, {}
    for (key, value), error in zip(function.params.items(), function.stderr, strict=True):
        text = with_error(value if signed else abs(value), error)
        texts[key] = f"({text}, fixed)" if key in function.family.fixed else text
    return texts | dict.fromkeys(lost, "(not identified)")


def _sums(function: FittedFunction, basis: Basis) -> list[str]:
    """One sum for each component, for the potential, and for each kind of pair."""
    sizes, values = _values(function, signed=False), function.params
    labelled = [*zip(basis.labels, basis.terms, strict=True), *(("", term) for term in basis.known)]

    def row(key: str, part: Expr) -> str:
        flip = is_negative(part)
        factor = as_factor(-part if flip else part)
        if not key:
            return f"{'-' if flip else '+'} {factor}"
        sign = "-" if (values[key] < 0) != flip and key not in function.unidentified else "+"
        named = key.isidentifier() and key != factor
        note = f"    [{'-' * (values[key] < 0)}{key}]" if named else ""
        return f"{sign} {sizes[key]}{'' if factor == '1' else ' ' + factor}{note}"

    potential = [
        f"{'-' if values[key] < 0 else '+'} {sizes[key]} {key.removeprefix('U: ')}"
        for key, term in labelled
        if term.gradient
    ]
    kernels, lines = defaultdict(list), list[str]()
    for key, term in labelled:
        if term.pair:
            kernels[term.pair.coupling].append(row(key, term.pair.kernel))
    for i, name in enumerate(component_names(basis.dim, basis.rank)):
        rows = [f"- dU/d{state_names(basis.dim)[i]}"] if potential else []
        rows += [
            row(k, t.parts[i]) for k, t in labelled if t.parts[i] is not ZERO and not t.gradient
        ]
        if any(i in range(basis.dim)[coupling.axes] for coupling in kernels):
            rows.append("+ pairs")
        lines += ["", *_aligned(name, rows or ["0"])]
    lines += ["", *_aligned("U", potential)] if potential else []
    for coupling, rows in kernels.items():
        lines += ["", _pair_heading(coupling), *_aligned("k", rows)]
    return lines[1:]


def _aligned(name: str, rows: list[str]) -> list[str]:
    return [f"{name} = {rows[0]}", *(" " * (len(name) + 3) + row for row in rows[1:])]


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
        if part.model.basis is None and len(part.theta) > _MOST_LISTED:
            continue
        if part.at_bounds:
            yield f"At a bound: {', '.join(part.at_bounds)}. The errors do not allow for that."
        free = np.flatnonzero(part.stderr)
        correlation = part.covariance[np.ix_(free, free)] / np.outer(*[part.stderr[free]] * 2)
        if part.unidentified:
            yield (
                f"The data cannot tell these terms apart: {', '.join(part.unidentified)}. "
                "Drop or fix some of them."
            )
        elif np.any(np.linalg.eigvalsh(correlation) < 1e-4):
            yield (
                "The terms largely cancel each other, as they do far from the origin. Evaluate the "
                f"{name} with fit.{name}, not from these rounded coefficients."
            )
