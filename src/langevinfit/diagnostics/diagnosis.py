"""From failed checks to their likeliest causes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langevinfit.diagnostics.curves import Curves
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.diagnostics.statistics import Check
from langevinfit.results.result import Result
from langevinfit.results.text import bullet

ALARM = 0.002  # for each of about ten checks
_FEWEST_POINTS = 30
_MOST_STRAYS = 0.01  # of the points


class Finding(NamedTuple):
    """One likely cause of a misfit.

    cause: "inertia", "smoothing", "drift", "populations", "missing term", "varying D", "memory",
        "scale", "heavy tails" or "mismatch".
    evidence: what the checks saw, in words.
    next_step: what to try.
    """

    cause: str
    evidence: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.cause[0].upper()}{self.cause[1:]}: {self.evidence}. {self.next_step}"


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The checks that `Fit.diagnose` made of a fit, and the likely causes of any misfit.

    findings: the `cause`, `evidence` and `next_step` of each misfit, the likeliest first.
    causes: the cause of each finding alone.
    checks: by name, each check's `chance` (its p-value under the model) and `detail` (the largest
        departure, in words). A check fails below 0.002. With too few steps there are none.
    innovations: the standardised innovations that were tested, or None with too few steps.
    curves: statistics of the data and of simulations of the fit, or None if none could be run.

    >>> tracks = lf.read_tracks("examples/double_well.csv")
    >>> diagnosis = lf.OverdampedLangevinInference(tracks).infer_force("-k*x").diagnose()
    >>> "missing term" in diagnosis.causes
    True
    """

    findings: tuple[Finding, ...]
    checks: dict[str, Check]
    innovations: InnovationChecks | None = field(repr=False)
    curves: Curves | None = field(repr=False)

    @property
    def causes(self) -> tuple[str, ...]:
        """The cause of each finding, the likeliest first. It is empty if the fit passes."""
        return tuple(finding.cause for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """Give the findings and the checks as plain data, as `--json` writes them.

        Returns "findings", a list of dicts of "cause", "evidence" and "next_step"; and "checks", a
        dict of "chance" and "detail" for each check by name.

        >>> tracks = lf.read_tracks("examples/double_well.csv")
        >>> diagnosis = lf.OverdampedLangevinInference(tracks).infer_force("-k*x").diagnose()
        >>> list(diagnosis.to_dict()["checks"]["force"])
        ['chance', 'detail']
        """
        checks = {name: check._asdict() for name, check in self.checks.items()}
        return {"findings": [finding._asdict() for finding in self.findings], "checks": checks}

    def __repr__(self) -> str:
        if not self.checks:
            return "Diagnostics: there are too few steps to check the fit."
        if not self.findings:
            unchecked = "" if self.curves else ", but it runs away when it is simulated"
            return f"Diagnostics: the fit passes all {len(self.checks)} checks{unchecked}."
        lines = (bullet(str(finding)) for finding in self.findings)
        return "\n".join(["Diagnostics: the model does not fully describe the data.", *lines])


def diagnose(fit: Result) -> Diagnosis:
    if fit.filtered.chunk.counted.all(axis=0).sum() < _FEWEST_POINTS:
        return Diagnosis((), {}, None, None)
    tests, curves = InnovationChecks(fit), Curves.of(fit)
    checks = {"scale": tests.scale(), "tails": tests.tails(), "autocorrelation": tests.memory()}
    checks |= {"force": tests.force(), "time": tests.time(), "tracks": tests.tracks()}
    checks["diffusion"] = tests.diffusion(within_tracks=checks["tracks"].chance < ALARM)
    checks |= curves.checks() if curves else {}
    failed = {name: check.detail for name, check in checks.items() if check.chance < ALARM}
    findings = [*_smoothness(fit, tests, failed)] or [*_structure(fit, failed)]
    return Diagnosis(tuple(findings or _symptoms(fit, failed, checks)), checks, tests, curves)


def _smoothness(fit: Result, tests: InnovationChecks, failed: dict[str, str]) -> Iterator[Finding]:
    """The other checks take the innovations to be white, so beside this they say little."""
    persistent = "autocorrelation" in failed and tests.persistent
    if not (persistent or fit.estimate.has("too smooth")):
        return
    evidence = f"the steps are smoother than the model allows; {_in_full(tests.memory().detail)}"
    if not fit.data.layout.inertia:
        step = "Fit underdamped dynamics. If the tracks were smoothed, use the raw ones."
        if fit.exposure is None and fit.estimator != "filter":
            step += " Motion blur does this too, and only the filter allows for it."
        yield Finding("inertia", evidence, step)
    else:
        step = "If the tracks were smoothed or interpolated, use the raw ones; "
        yield Finding("smoothing", evidence, step + "else keep fewer frames.")


def _structure(fit: Result, failed: dict[str, str]) -> Iterator[Finding]:
    if "time" in failed:
        step = "Subtract the stage's drift, add a term in t, or fit a shorter range of time."
        if "size" in failed["time"]:
            step = "Give the diffusion a term in t, or fit a shorter range of time."
        yield Finding("drift", _in_full(failed["time"]), step)
    if "tracks" in failed:
        step = "Fit the groups apart, or give what sets them apart, such as a size, as an input."
        yield Finding("populations", failed["tracks"], step)
    if "force" in failed:
        step = "Raise the order, or add such a term to the force."
        yield Finding("missing term", _in_full(failed["force"]), step)
    varying = fit.estimate.has("varying D") or fit.estimate.has("weighted steps")
    if "diffusion" in failed or (varying and "tracks" not in failed):
        step = "Let D vary, with infer_diffusion or --diffusion 2."
        step = "Add such a term to the diffusion." if fit.has_diffusion_model else step
        if "force" in failed:
            step = f"{step} But mend the force first: a missing term can also do this."
        evidence = _in_full(failed.get("diffusion", "the size of the steps depends on the state"))
        yield Finding("varying D", evidence, step)


def _symptoms(fit: Result, failed: dict[str, str], checks: dict[str, Check]) -> Iterator[Finding]:
    """What is left when no cause stands out."""
    if "autocorrelation" in failed:
        step = "A hidden coordinate, a viscoelastic medium or correlated noise would do this. "
        step += "Add that coordinate, or keep fewer frames."
        yield Finding("memory", f"the innovations are not white: {failed['autocorrelation']}", step)
    if "scale" in failed:
        step = "Check any fixed D, Lambda or error scale, or leave them to be fitted."
        yield Finding("scale", f"the innovations have the wrong size: {failed['scale']}", step)
    chunk = fit.filtered.chunk
    share = (chunk.left_out & ~chunk.frozen | chunk.cut).mean()
    if "tails" in failed or share > _MOST_STRAYS:
        step = "Check the linking, or look for switching between states. "
        step += "The error bars allow for it."
        others = checks["tails"].detail.removeprefix("their ")
        evidence = f"{share:.1%} of the points are strays, and the other innovations' {others}"
        yield Finding("heavy tails", evidence, step)
    if differing := [name for name in failed if name not in ("autocorrelation", "scale", "tails")]:
        step = "Slow processes that single steps do not show may matter. Fit thinned tracks too."
        evidence = f"simulations of the fit differ in the {differing[0]}: {failed[differing[0]]}"
        yield Finding("mismatch", evidence, step)


def _in_full(detail: str) -> str:
    """A check's detail calls the innovations "they"."""
    return detail.replace("their ", "the innovations' ", 1).replace("they ", "the innovations ", 1)
