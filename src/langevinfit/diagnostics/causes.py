"""From failed checks to their causes, ranked by how much of the misfit each explains.

One fault fails many checks. So the cause that explains most is taken out of the innovations, and
another is named only if its check still fails on what is left.
"""

from collections.abc import Iterator
from typing import NamedTuple

from langevinfit.diagnostics.confinement import FEWEST_TRACKS, remedy
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.diagnostics.memory import viscoelastic
from langevinfit.diagnostics.patterns import Evidence, Pattern
from langevinfit.diagnostics.statistics import ALARM, Check
from langevinfit.results.result import Result

_MOST_STRAYS = 0.01  # of the points
# A regression takes an error in the mean out only to first order, as the filter's gain stays wrong.
# What is left has passed for other causes with up to 3% of its gain, so none that small is named.
_LEAST_SHARE = 0.05
_CLOSE = 3.0  # nats, or odds of 20: the data do not choose between causes so close, and both stand
_SLOWING = "friction", "power law"  # the kinds of memory that draw a track back
_CHECKS = {
    "force": InnovationChecks.force,
    "diffusion": InnovationChecks.diffusion,
    "time": InnovationChecks.time,
    "bouts": InnovationChecks.bouts,
    "tracks": InnovationChecks.tracks,
    "confinement": InnovationChecks.confinement,
    "simultaneous tracks": InnovationChecks.together,
    "spectrum": InnovationChecks.line,
}


class Finding(NamedTuple):
    """One likely cause of a misfit.

    cause: "missing term", "varying D", "drift", "switching", "populations", "spectral line",
        "confinement", "inertia", "smoothing", "memory", "scale", "heavy tails" or "mismatch".
    evidence: what the checks saw, in words.
    next_step: what to try.
    """

    cause: str
    evidence: str
    next_step: str

    def __str__(self) -> str:
        return f"{self.cause[0].upper()}{self.cause[1:]}: {self.evidence}. {self.next_step}"


class _Cause(NamedTuple):
    gain: float  # in log-likelihood
    in_mean: bool
    detail: str


def specific_checks(tests: InnovationChecks) -> dict[str, Evidence]:
    """The checks that each point to one cause, where the tracks allow them."""
    allowed = {"tracks": tests.n_tracks > 1, "spectrum": bool(tests.cuts)}
    allowed["confinement"] = tests.n_tracks >= FEWEST_TRACKS
    allowed["simultaneous tracks"] = tests.may_drift
    return {name: check(tests) for name, check in _CHECKS.items() if allowed.get(name, True)}


def explain(
    fit: Result,
    tests: InnovationChecks,
    evidence: dict[str, Evidence],
    checks: dict[str, Check],
    simulated: dict[str, Check],
) -> Iterator[Finding]:
    """The findings: the causes by their gain, and if none is specific, the symptoms."""
    causes = _unless_viscoelastic(fit, _causes(fit, tests, evidence), simulated)
    for name in sorted(causes, key=lambda name: -causes[name].gain):
        yield _finding(fit, name, causes)
    if causes.keys() <= {"memory"}:
        yield from _symptoms(fit, checks, simulated)


def _causes(
    fit: Result, tests: InnovationChecks, evidence: dict[str, Evidence]
) -> dict[str, _Cause]:
    """By the name of their check. Correlation is "smooth" if it is persistent, or else "memory"."""
    suspects = [name for name in _CHECKS if name in evidence and evidence[name].chance < ALARM]
    if weighted := fit.estimate.has("weighted steps"):
        # The profile of D that weighted the steps may have taken up another fault, so it competes.
        tests, suspects = tests.unweighted(), [*dict.fromkeys([*suspects, "diffusion"])]
    too_smooth, memory = fit.estimate.has("too smooth"), evidence["autocorrelation"]
    if not (too_smooth or memory.chance < ALARM):
        causes = _stepwise(tests, suspects)[0]
    else:
        pattern, smooth = tests.memory().pattern(), too_smooth or tests.persistent
        if "spectrum" in suspects:
            # A resonance has a peak too, but there a sine adds nothing to the correlation.
            line = tests.line()
            if line.chance >= ALARM or _with_memory(tests, line.pattern()) < pattern.gain:
                suspects.remove("spectrum")
        # Any error in the mean leaves the innovations correlated. So correlation is a cause of its
        # own only if it explains more of what the others leave than they did.
        causes, rest = _stepwise(tests, suspects)
        rivals = sum(cause.gain for cause in causes.values() if cause.in_mean or not smooth)
        if rest.memory().pattern().gain >= rivals:
            causes = _stepwise(tests.without(pattern), suspects)[0]
            causes["smooth" if smooth else "memory"] = _Cause(pattern.gain, True, memory.detail)
    if fit.estimate.has("unlike D"):  # where D is too small, the steps look smooth
        causes.pop("smooth", None)
    if "simultaneous tracks" in causes and "time" in causes and causes["time"].in_mean:
        del causes["time"]  # the slow part of the same drift
    if "spectrum" in causes:  # Whitening can raise peaks of its own, at the edge of a pass band.
        causes["spectrum"] = causes["spectrum"]._replace(detail=evidence["spectrum"].detail)
    if not causes and (weighted or fit.estimate.has("varying D")):
        return {"diffusion": _Cause(0.0, False, "the size of the steps depends on the state")}
    least = _LEAST_SHARE * max((c.gain for c in causes.values() if c.in_mean), default=0.0)
    return {name: cause for name, cause in causes.items() if cause.gain >= least}


def _unless_viscoelastic(
    fit: Result, causes: dict[str, _Cause], simulated: dict[str, Check]
) -> dict[str, _Cause]:
    """With memory in place of the causes whose checks pass once a slow friction is fitted."""
    doubted = [name for name in ("force", "confinement", "time", "tracks") if name in causes]
    unexplained = not causes and any(check.chance < ALARM for check in simulated.values())
    gain = max((causes[name].gain for name in doubted), default=0.0)
    if "smooth" in causes or not (doubted or unexplained) or not (fits := viscoelastic(fit, gain)):
        return causes
    plain, found = fits
    if plain is not fit:  # on fewer rows, a check may pass with no help
        before = InnovationChecks(plain)
        doubted = [name for name in doubted if _CHECKS[name](before).chance < ALARM]
    after = InnovationChecks(found)
    cleared = [name for name in doubted if _CHECKS[name](after).chance >= ALARM]
    if not (cleared or unexplained):
        return causes
    lead, detail = (
        found.estimate.trials[1].log_likelihood,
        "friction with memory raises the log-likelihood by",
    )
    kept = {name: cause for name, cause in causes.items() if name not in cleared}
    return kept | {"memory": _Cause(lead, True, f"{detail} {lead:,.0f}")}


def _with_memory(tests: InnovationChecks, pattern: Pattern) -> float:
    """The gain of a pattern together with the correlation of what it leaves."""
    return pattern.gain + tests.without(pattern).memory().pattern().gain


def _stepwise(
    tests: InnovationChecks, suspects: list[str]
) -> tuple[dict[str, _Cause], InnovationChecks]:
    """Forward selection among these checks' causes, and the checks of what they leave."""
    causes = dict[str, _Cause]()
    while True:
        found = {name: _CHECKS[name](tests) for name in suspects if name not in causes}
        patterns = {name: own.pattern() for name, own in found.items() if own.chance < ALARM}
        if not patterns:
            return causes, tests
        best = max(patterns.values(), key=lambda pattern: pattern.gain)
        for name, own in patterns.items():
            if own.gain >= best.gain - _CLOSE:
                causes[name] = _Cause(own.gain, own.in_mean, found[name].detail)
        tests, suspects = tests.without(best), [*patterns]


def _finding(fit: Result, name: str, causes: dict[str, _Cause]) -> Finding:
    gain, in_mean, evidence = causes[name]
    match name:
        case "force":
            cause, step = "missing term", "Raise the order, or add such a term to the force."
            if fit.selection:
                step = "If the selection dropped such a term, make it keep that; else add one."
        case "diffusion":
            cause, step = "varying D", "Give D a model, with infer_diffusion."
            if fit.has_diffusion_model:
                step = "Add such a term to the diffusion or, if it has one, try another form."
        case "time":
            step = (
                "Fit the stage's drift with infer_drift, add" if in_mean else "Give the diffusion"
            )
            cause, step = "drift", f"{step} a term in t, or fit a shorter range of time."
        case "simultaneous tracks":
            cause, step = "drift", "A moving stage would do this: fit it with infer_drift. If a "
            step += "drive moves the particles, give it to the force instead."
        case "bouts":
            cause = "switching"
            step = "D or the localisation error changes in time, as when a particle binds and "
            step += f"unbinds. {_more_states(fit)}"
        case "tracks":
            cause = "populations"
            step = f"{_more_states(fit)} Or give what sets them apart, such as a size, as an input."
            if in_mean:
                step += " Or let a parameter of the force differ by track, with per_track=."
        case "confinement":
            cause, step = "confinement", remedy(len(fit.D), fit.data.layout.inertia)
        case "spectrum":
            cause = "spectral line"
            step = "Mains hum or a vibration would do this: give its frequency with lines= to "
            step += "fit it, or remove it at its source. If it is a drive, add its sine and "
            step += "cosine in t to the force."
        case "memory":
            cause = "memory"
            step = "A viscoelastic medium, a coordinate that was not measured, or correlated noise "
            step += (
                f"would do this. For a medium, {_more_memory(fit, *_SLOWING)} For a coordinate, "
            )
            step += "name it in hidden=."
        case _:
            return _smoothness(fit, f"the steps are smoother than the model allows; {evidence}")
    if not in_mean and "force" in causes and causes["force"].gain > gain:
        step += " But mend the force first: a missing term can also do this."
    return Finding(cause, evidence, step)


def _more_memory(fit: Result, *kinds: str) -> str:
    """Which of these kinds are still worth trying."""
    tried = fit.memory.kind if fit.memory else None
    calls = [f'infer_memory("{kind}")' for kind in kinds if kind != tried]
    more = ["more modes"] if fit.memory and fit.memory.n and tried in kinds else []
    return f"try {' or '.join([*more, *calls])}."


def _more_states(fit: Result) -> str:
    if not (fit.states and fit.states.n > 1):
        return "Look for states with infer_states."
    return f"Try more states{', or let them switch' * (not fit.states.switching)}."


def _smoothness(fit: Result, evidence: str) -> Finding:
    if fit.data.layout.inertia:
        step = "If the tracks were smoothed or interpolated, use the raw ones. Else "
        return Finding(
            "smoothing", evidence, step + _more_memory(fit, "friction", "active", "detector")
        )
    step = "Fit underdamped dynamics. For a detector that lags, a swimmer or superdiffusion, "
    step += _more_memory(fit, "detector", "active", "power law")
    step += " If the tracks were smoothed, use the raw ones."
    if fit.exposure is None and fit.estimator != "filter":
        step += " Motion blur does this too, and only the filter allows for it."
    return Finding("inertia", evidence, step)


def _symptoms(
    fit: Result, checks: dict[str, Check], simulated: dict[str, Check]
) -> Iterator[Finding]:
    """What is left when no cause stands out."""
    if checks["scale"].chance < ALARM:
        step = "Check any D, localisation error or error scale that you fixed, or let it be fitted."
        yield Finding("scale", checks["scale"].detail, step)
    chunk = fit.filtered.chunk
    share = (chunk.left_out & ~chunk.frozen | chunk.cut).mean()
    if checks["tails"].chance < ALARM or share > _MOST_STRAYS:
        step = "Check the linking, or look for states with infer_states. "
        step += "The error bars allow for it."
        evidence = (
            f"{share:.1%} of the points are strays, and without them {checks['tails'].detail}"
        )
        yield Finding("heavy tails", evidence, step)
    if differing := [check for check in simulated.values() if check.chance < ALARM]:
        step = "Slow processes that single steps do not show may matter. Fit thinned tracks too."
        yield Finding("mismatch", differing[0].detail, step)
