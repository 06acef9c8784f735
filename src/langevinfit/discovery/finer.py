"""A last look at the force on a long recording.

Where frames are close, each says little of the force, so a sample can miss a term that matters.
"""

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.discovery.candidates import Candidate, Space
from langevinfit.discovery.criterion import Contrast
from langevinfit.discovery.moves import richer_forces
from langevinfit.discovery.sample import chosen_rows, part_of
from langevinfit.discovery.search import MOST_TERMS, step_of
from langevinfit.discovery.trials import FAILURES, Trials
from langevinfit.numerics.work import SECOND, Meter, Overspent, metered
from langevinfit.progress import stage
from langevinfit.results.discovery import Step

_VALUES, _BUDGET = 500_000, 30 * SECOND


def finer_force(tracks: Tracks, own: Candidate, space: Space) -> tuple[list[Step], Candidate]:
    """The rows of what was tried, and the candidate with any force that the sample did not show."""
    if own.states > 1 or own.by_track or own.memory:
        return [], own
    stage("Checking the force on all the data")
    trials, rows = Trials(part_of(tracks, chosen_rows(tracks, _VALUES // tracks.dim)), space), []
    what = ""
    try:
        with metered(Meter(_BUDGET)):
            best = trials(own)
            while move := next(richer_forces(best, space), None):
                if not move.promise or move.candidate.terms(space) > MOST_TERMS:
                    break
                what, trial = move.what, trials(move.candidate)
                rows.append(step_of(what, contrast := Contrast.of(trial, best)))
                if not contrast.matters:
                    break
                best, own = trial, trial.candidate
    except Overspent:
        rows += [Step(what, "not tried")] * bool(what)
    except FAILURES:
        pass  # what the sample showed stands
    return rows, own
