"""The checks of a fit, and the verdict on it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from textwrap import fill
from typing import Any

from langevinfit.diagnostics.causes import Finding, explain, specific_checks
from langevinfit.diagnostics.curves import Curves
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.diagnostics.statistics import ALARM as ALARM
from langevinfit.diagnostics.statistics import Check
from langevinfit.notes import WARNINGS, for_command
from langevinfit.results.excerpt import excerpt, remark_on_excerpt
from langevinfit.results.result import Result
from langevinfit.results.text import bullet

_FEWEST_POINTS = 30
# What each check shows when it passes. Its largest departure is then only chance.
_PASSED = {
    "scale": "the innovations have the predicted variance",
    "tails": "the innovations have no heavy tails",
    "autocorrelation": "the innovations are uncorrelated",
    "force": "no further term of the force shows",
    "diffusion": "no further dependence of D on the state shows",
    "time": "no drift shows over the recording",
    "bouts": "large steps do not come in bouts",
    "tracks": "no difference between the tracks shows",
    "confinement": "no track shows a centre of its own",
    "simultaneous tracks": "the tracks do not move together",
    "spectrum": "no spectral line shows",
    "distribution": "simulations of the fit agree with the data",
    "autocorrelation of positions": "simulations of the fit agree with the data",
    "mean squared displacement": "simulations of the fit agree with the data",
}


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The checks that `Fit.diagnose` made of a fit, and the likely causes of any misfit.

    findings: the `cause`, `evidence` and `next_step` of each misfit. The first is the one
        that explains most.
    causes: the cause of each finding alone.
    warnings: the codes of the fit's notes that warn of a bias or of error bars that do not hold,
        such as "coarse steps". No check can show those.
    passed: whether the checks were made, with no finding and no warning.
    checks: by name, each check's `chance` (its p-value under the model) and `detail` (what it
        found, in words). A check fails below 0.002. With too few steps there are none.
    innovations: the standardised innovations that were tested, or None with too few steps.
    curves: statistics of the data and of simulations of the fit, or None if none could be run.

    >>> tracks = lf.read_tracks("examples/double_well.csv")
    >>> diagnosis = lf.OverdampedLangevinInference(tracks).infer_force("-k*x").diagnose()
    >>> "missing term" in diagnosis.causes
    True
    """

    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
    checks: dict[str, Check]
    innovations: InnovationChecks | None = field(repr=False)
    curves: Curves | None = field(repr=False)
    _remark: str = ""

    @property
    def causes(self) -> tuple[str, ...]:
        """The cause of each finding, in their order. It is empty if no misfit shows."""
        return tuple(finding.cause for finding in self.findings)

    @property
    def passed(self) -> bool:
        """Whether every check was made, none shows a misfit, and no note warns against the fit."""
        return self.curves is not None and not (self.findings or self.warnings)

    @property
    def verdict(self) -> str:
        """The outcome in a sentence or two, as it is printed above the findings."""
        if self.passed:
            return f"Diagnostics: the fit passes all {len(self.checks)} checks."
        if self.findings:
            said = "the model does not fully describe the data"
        elif not self.checks:
            said = "there are too few steps to check the fit"
        elif self.curves is None:
            said = "the steps show no misfit, but the fit runs away when it is simulated"
        else:
            said = "no misfit shows, but a note warns against the fit"
        risks = (f" {WARNINGS[code]}." for code in self.warnings)
        return f"Diagnostics: {said}.{''.join(risks)}"

    def to_dict(self) -> dict[str, Any]:
        """Give the findings and the checks as plain data, as `--json` writes them.

        Returns "findings", a list of dicts of "cause", "evidence" and "next_step"; "checks", a
        dict of "chance" and "detail" for each check by name; "warnings"; and "passed".

        >>> tracks = lf.read_tracks("examples/double_well.csv")
        >>> diagnosis = lf.OverdampedLangevinInference(tracks).infer_force("-k*x").diagnose()
        >>> list(diagnosis.to_dict()["checks"]["force"])
        ['chance', 'detail']
        """
        checks = {name: check._asdict() for name, check in self.checks.items()}
        return {
            "findings": [finding._asdict() for finding in self.findings],
            "checks": checks,
            "warnings": list(self.warnings),
            "passed": self.passed,
        }

    def __repr__(self) -> str:
        head = fill(f"{self._remark} {self.verdict}".strip(), 88)
        return "\n".join([head, *(bullet(str(found)) for found in self.findings)])


def with_options(diagnosis: Diagnosis) -> Diagnosis:
    """The diagnosis as the command gives it, with next steps that name its options."""
    findings = (own._replace(next_step=for_command(own.next_step)) for own in diagnosis.findings)
    return replace(diagnosis, findings=tuple(findings))


def diagnose(fit: Result) -> Diagnosis:
    if (part := excerpt(fit)) is not fit:
        return replace(part.cached(diagnose), _remark=remark_on_excerpt(fit))
    warnings = tuple(code for code in WARNINGS if code in fit.codes)
    if fit.filtered.chunk.counted.all(axis=0).sum() < _FEWEST_POINTS:
        return Diagnosis((), warnings, {}, None, None)
    tests, curves = InnovationChecks(fit), Curves.of(fit)
    evidence = {"autocorrelation": tests.memory()} | specific_checks(tests)
    checks = {"scale": tests.scale(), "tails": tests.tails()}
    checks |= {name: Check(found.chance, found.detail) for name, found in evidence.items()}
    simulated = curves.checks() if curves else {}
    findings = tuple(explain(fit, tests, evidence, checks, simulated))
    worded = {
        name: check if check.chance < ALARM else check._replace(detail=_PASSED[name])
        for name, check in (checks | simulated).items()
    }
    return Diagnosis(findings, warnings, worded, tests, curves)
