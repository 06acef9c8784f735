"""What the instrument adds to every candidate alike: a drift, and spectral lines.

Likelihoods compare only with the same offsets taken out, so the search runs on steadied tracks. A
score test decides on the drift, and is repeated under the model that the search finds.
"""

from dataclasses import replace

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.diagnostics.innovations import InnovationChecks
from langevinfit.discovery.candidates import Candidate, Space
from langevinfit.discovery.criterion import ALARM, PER_VALUE, size_of
from langevinfit.discovery.trials import FAILURES
from langevinfit.fitting.engine import PlainEngine
from langevinfit.results.discovery import Step


def steadied(sample: Tracks, space: Space, drift: bool) -> Tracks:
    """Less any lines, and perhaps a draw of the drift, under a linear force.

    Raises the `InputError` or `ConvergenceError` of that fit if a drift is asked for.
    """
    call = Candidate().calls(space)[0]
    try:
        fit = PlainEngine(sample, False).infer_force(**call.keywords, drift=drift)
    except FAILURES:
        if drift:
            raise
        return sample  # the search will name any fault
    if not fit.estimate.offsets:
        return sample
    return replace(sample, positions=fit.filtered.chunk.tracks.positions)


def drift_shown(checks: InnovationChecks) -> Step | None:
    """The row of a drift that matters, if these innovations show one.

    They are bounded first, or the few large steps of a fast population would pass for one.
    """
    if not checks.may_drift or (found := checks.bounded().together()).chance > ALARM:
        return None
    gain, values = found.pattern().gain, checks.e.size
    size = size_of(gain, values)
    return (
        Step("a drift", "added", gain, size, len(checks.rows))
        if gain > PER_VALUE * values
        else None
    )
