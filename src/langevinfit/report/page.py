"""A fit as one self-contained web page, and as a cell of a notebook. Users' text stays text."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from langevinfit.consequences.headline import headline
from langevinfit.data.layout import state_names
from langevinfit.diagnostics.diagnosis import ALARM, diagnose
from langevinfit.errors import InputError
from langevinfit.notes import for_command
from langevinfit.output import check_output, figure_metadata, replacing
from langevinfit.report import checks, curves, functions, memory, offsets, states, stationary
from langevinfit.report.calls import calls
from langevinfit.report.flow import FLOW_ALARM
from langevinfit.report.front import plot_front
from langevinfit.report.hidden import plot_hidden
from langevinfit.report.kernel import plot_kernel
from langevinfit.report.per_track import plot_spread
from langevinfit.report.views import views
from langevinfit.results import discovery
from langevinfit.results.conditions import steps
from langevinfit.results.excerpt import excerpt, remark_on_excerpt
from langevinfit.results.per_track import spreads
from langevinfit.results.potential import potential
from langevinfit.results.result import Result
from langevinfit.results.text import as_latex, results
from langevinfit.terms.states import component_names

Plot = tuple[str, Callable[..., Any]]  # a caption, and what draws on the axes

_MOST_AXES = 3
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 1100px; margin: 2em auto;
  padding: 0 1em }
h2 { border-bottom: 1px solid #d8dee4; margin-top: 1.6em }
pre { background: #f6f8fa; padding: .8em 1em; overflow-x: auto; font-size: 14px }
pre.copy { user-select: all; white-space: pre-wrap }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 1em }
figure { margin: 0 } img { width: 100% } figcaption { font-size: 14px; color: #57606a }
.finding, p.passed { padding: .5em 1em; margin: .5em 0; border-left: 4px solid }
.finding { background: #fff8e5; border-color: #d4a72c }
p.passed { background: #ecf8ef; border-color: #2da44e }
td, th { padding: .15em 1.2em .15em 0; text-align: left } tr.failed { font-weight: bold }
"""


def summary(fit: Result, worded: Callable[[str], str] = str) -> str:
    head, *rest = results(fit, headline(fit).lines)
    return f"<strong>{escape(head)}</strong>{_pre(rest)}{_list([*map(worded, fit.notes)])}"


def write_report(
    fit: Result,
    path: Path,
    command: str = "",
    remarks: Sequence[str] = (),
    medium: Mapping[str, Any] | None = None,
) -> None:
    """`command` is the one that made the fit, and `remarks` are added to how the data were read.

    `medium` has the radius and the temperature, for a modulus in pascals.
    """
    check_output(path, "report", fit.tracks.paths)
    worded = for_command if command else str
    title = escape(", ".join(source.name for source in fit.tracks.paths[:3]) or "Langevin fit")
    said = *fit.tracks.notes, *remarks, *filter(None, [remark_on_excerpt(fit)])
    parts = [
        f'<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
        '<meta name="generator" content="langevinfit">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<style>{_STYLE}</style><h1>{title}</h1>",
        _list([fit.tracks.summary(), *map(worded, said)]),
        *search(fit),
        *_findings(fit, worded),
        f"<h2>Result</h2>{summary(fit, worded)}",
        f"<details><summary>LaTeX</summary>{_pre([as_latex(fit)], 'copy')}</details>",
        *_section("The motion, beside the data", fit, _motion_plots(fit)),
        *_section("Memory", fit, _memory_plots(medium or {})),
        *_section("Hidden coordinates", fit, _hidden_plots(fit)),
        *_section("States", fit, _state_plots()),
        *_section("Force", fit, _force_plots(excerpt(fit))),
        *_section("Diffusion", fit, _diffusion_plots(excerpt(fit))),
        *_section("Across tracks", fit, _spread_plots(fit)),
        *_section("Drift and spectral lines", fit, _offset_plots()),
        *_section("Selection", fit, _selection_plots(fit)),
        *_section("Diagnostics", fit, _check_plots(fit)),
        _check_table(fit),
        f"<h2>To reproduce</h2><p>langevinfit {escape(version('langevinfit'))}</p>",
        _pre(
            [command] if command else [*fit.discovery.python] if fit.discovery else calls(fit),
            "copy",
        ),
        "</html>\n",
    ]
    with replacing(path, "report", fit.tracks.paths) as scratch:
        scratch.write_text("\n".join(parts), "utf-8")


def write_figure(fit: Result, path: Path, kind: str) -> None:
    """Write the "front" or the "kernel" figure, in the format that the path's suffix names."""
    plot = _plot_chosen_front if kind == "front" else plot_kernel
    with replacing(path, kind, fit.tracks.paths) as scratch:
        draw(plot, fit, scratch, metadata=figure_metadata(kind))


def draw(plot: Callable[..., Any], fit: Result, target: Any, **keywords: Any) -> None:
    """On a figure of its own, which needs no display and leaves pyplot alone."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.6, 3.4), layout="constrained")
    plot(fit, figure.subplots())
    figure.savefig(target, dpi=150, **keywords)


def _plot_chosen_front(fit: Result, ax: Any) -> None:
    """Plot the force's front, or the diffusion's if only its terms were chosen."""
    if made := fit.selection or fit.diffusion.selection:
        plot_front(made.search, ax, p_param=made.p, tau=made.tau, gamma=made.gamma)
    else:
        plot_front(fit, ax)


def _pre(lines: Sequence[str], kind: str = "") -> str:
    return f'<pre class="{kind}">{escape(chr(10).join(lines))}</pre>'


def _list(items: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"


def search(fit: Result) -> list[str]:
    """The model that `discover` found, with the path that led to it."""
    if not (found := fit.discovery):
        return []
    kind = "passed" if found.resemblance and found.resemblance.is_close else "finding"
    return [
        f"<h2>The model that was found</h2><p>{escape(found.description)}</p>",
        _pre(discovery.path_lines(found)),
        f'<p class="{kind}">{escape(discovery.verdict(found, fit.cached(diagnose).passed))}</p>',
    ]


def _findings(fit: Result, worded: Callable[[str], str]) -> list[str]:
    diagnosis = fit.cached(diagnose)
    lines = [diagnosis.verdict, *(worded(str(finding)) for finding in diagnosis.findings)]
    kind = "passed" if diagnosis.passed else "finding"
    return [f'<p class="{kind}">{escape(line)}</p>' for line in lines]


def _check_table(fit: Result) -> str:
    diagnosis = fit.cached(diagnose)
    rows = ["<tr><th>Check<th>Outcome<th>What it found<th>Chance under the model"]
    for name, (chance, detail) in diagnosis.checks.items():
        kind = "failed" if chance < ALARM else "passed"
        cells = name, kind, detail, f"{chance:.2g}" if chance > 1e-12 else "below 1e-12"
        rows.append(f'<tr class="{kind}">' + "".join(f"<td>{escape(cell)}" for cell in cells))
    remark = "<p>One fault can fail several checks. The top of this page names the causes.</p>"
    return f"<table>{''.join(rows)}</table>{remark * bool(diagnosis.findings)}" * bool(rows[1:])


def _section(title: str, fit: Result, plots: Iterator[Plot]) -> list[str]:
    """A figure that this fit does not have, such as a potential, is left out."""
    figures = []
    for caption, plot in plots:
        try:
            draw(plot, excerpt(fit), image := io.BytesIO(), format="png")
        except InputError:
            continue
        source, text = base64.b64encode(image.getvalue()).decode("ascii"), escape(caption)
        figures.append(
            f'<figure><img alt="{text}" src="data:image/png;base64,{source}">'
            f"<figcaption>{text}</figcaption></figure>"
        )
    return [f'<h2>{title}</h2><div class="figures">', *figures, "</div>"] if figures else []


def _cuts(fit: Result, rank: int) -> Iterator[tuple[str, int, int]]:
    """Each component against its own coordinate, and against its own velocity."""
    units, names = fit.data.units, state_names(len(fit.D))
    others = ", with the other variables at their medians" * (len(units.state) > 1)
    for a in range(min(units.dim, _MOST_AXES)):
        diagonal = "D" + 2 * names[a] * (units.dim > 1)
        name = component_names(units.dim, 1)[a] if rank == 1 else diagonal
        for against in range(a, units.layout.order * units.dim, units.dim):
            yield f"{name} against {names[against]}{others}.", a, against


def _motion_plots(fit: Result) -> Iterator[Plot]:
    numbers = headline(fit).numbers
    if "home_range" in numbers and not fit.estimate.model.population:
        yield "The region in which the motion spends 95% of its time.", stationary.plot_home_range
    if getattr(numbers.get("entropy_production"), "p_value", 1.0) < FLOW_ALARM:
        yield "The probability current, which breaks detailed balance.", stationary.plot_current
    for a in range(min(len(fit.D), _MOST_AXES)):
        yield "The distribution of positions.", partial(curves.plot_distribution, axis=a)
    yield "The mean squared displacement.", curves.plot_msd
    yield "The autocorrelation of positions.", curves.plot_autocorrelation
    for a in range(min(len(fit.D), _MOST_AXES)):
        yield "The power spectrum.", partial(curves.plot_power_spectrum, axis=a)


def _memory_plots(medium: Mapping[str, Any]) -> Iterator[Plot]:
    yield "What the modes add up to, over the lags that the data constrain.", memory.plot_modes
    modulus = partial(memory.plot_modulus, **medium)
    yield "The medium's shear modulus, over the frequencies that the data constrain.", modulus
    yield "Each track's own exponent, in rising order.", memory.plot_exponents


def _hidden_plots(fit: Result) -> Iterator[Plot]:
    for name in fit.data.layout.hidden:
        yield (
            f"The estimated path of {name}, at the start of the longest track.",
            partial(plot_hidden, name=name),
        )


def _state_plots() -> Iterator[Plot]:
    yield "The sizes of the steps, under those of simulations of the fit.", states.plot_steps
    yield "The longest tracks, by the state on their likeliest path.", states.plot_states
    yield "How long they last on that path, and in a simulation (dashed).", states.plot_dwell_times


def _force_plots(fit: Result) -> Iterator[Plot]:
    if (own := fit.estimate.model.states) and own.n > 1 and own.of_theta.any():
        return  # their mean force would describe none of them
    yield "The pair kernels.", plot_kernel
    for caption, axis, against in _cuts(fit, 1):
        yield caption, partial(functions.plot_force, axis=axis, against=against)
    in_kT, names = _is_in_equilibrium(fit), state_names(len(fit.D))[: len(fit.D)]
    meaning = ", in kT. Its Boltzmann weight is the stationary density"
    if not in_kT:
        meaning = ", of the force alone. It need not give the stationary density"
    for a, name in enumerate(names[:_MOST_AXES]):
        others = ", with the other coordinates at their medians" * (len(names) > 1)
        plot = partial(functions.plot_potential, against=a, in_kT=in_kT)
        yield f"The potential along {name}{others}{meaning}.", plot
    up = len(fit.D) if fit.data.units.layout.inertia else 1
    for view in views(fit, {}, force_only=True):
        try:
            significant = functions.Flow(fit, 0, up, view.chosen).significant
        except InputError:  # the state has no plane
            continue
        if significant:
            plot = partial(functions.plot_force_field, up=up, at=view.chosen)
            yield "The flow, over the density of the data.", plot


def _is_in_equilibrium(fit: Result) -> bool:
    """Whether every view has a potential in kT."""
    units = fit.data.units
    try:
        for view in views(fit, {}):
            middle = np.median(units.user_states(steps(fit).points.states[:, view.steps]), axis=1)
            potential(fit, middle[: units.dim], middle[: units.dim], True, view.condition)
    except InputError:
        return False
    return True


def _diffusion_plots(fit: Result) -> Iterator[Plot]:
    if fit.estimate.model.has_states and not fit.has_diffusion_model:
        return
    for caption, axis, against in _cuts(fit, 2):
        yield caption, partial(functions.plot_diffusion, axis=axis, against=against)


def _spread_plots(fit: Result) -> Iterator[Plot]:
    for name in spreads(fit):
        yield f"Each track's {name}, in rising order.", partial(plot_spread, name=name)


def _offset_plots() -> Iterator[Plot]:
    yield "The drift that the tracks share, within two standard deviations.", offsets.plot_drift
    yield "The amplitudes of the spectral lines in the measurement.", offsets.plot_lines


def _selection_plots(fit: Result) -> Iterator[Plot]:
    yield "What each further term of the force gains.", plot_front
    if search := fit.diffusion.search:
        yield "The same for the diffusion.", lambda _, ax: plot_front(search, ax, tau=fit.duration)


def _check_plots(fit: Result) -> Iterator[Plot]:
    yield "The longest tracks.", checks.plot_tracks
    yield "The innovations: each point less its prediction from the past.", checks.plot_innovations
    yield "Under the right model they are uncorrelated.", checks.plot_memory
    yield "Their spectrum is then flat, with no lines.", checks.plot_spectrum
