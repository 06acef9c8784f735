"""A model in words."""

from langevinfit.discovery.candidates import (
    BY_TRACK,
    CENTRAL,
    FLOWING,
    FREE,
    TETHERED,
    Candidate,
    Space,
)
from langevinfit.results.result import Result

NUMBERS = "no", "one", "two", "three", "four", "five"
MEMORIES = {
    "active": "an active drive",
    "friction": "friction with memory",
    "power law": "anomalous diffusion",
}
_REMEMBERS = {
    "active": "An active drive pushes the particle",
    "friction": "The friction has a memory",
    "power law": "The diffusion is anomalous",
}
_POLYNOMIALS = {1: "linear", 3: "cubic", 5: "quintic"}
_FORCES = {
    FREE: "no force",
    FLOWING: "a constant force",
    CENTRAL: "a linear pull towards one centre",
    TETHERED: "a linear pull towards a centre that differs from track to track",
}
_MANY_STRAYS = 0.02  # of the points
_VARIED = {"D": "D", "Lambda": "localisation error", "drive": "drive", "k": "pull"}


def force_name(order: int, space: Space) -> str:
    if space.period is not None:
        return f"a periodic force of {order} harmonic{'s' * (order > 1)}"
    return f"a {_POLYNOMIALS[order]} force"


def described(own: Candidate, space: Space, fit: Result) -> str:
    """A few sentences on this fit of this candidate."""
    if isinstance(own.force, str):
        force = (
            _FORCES[own.force]
            + (" but friction" if own.force == FREE else ", and friction") * own.inertia
        )
    elif not len(fit.theta):
        force = _FORCES[FREE]
    else:
        force = force_name(own.force, space)
    said = [f"The motion {'has inertia' if own.inertia else 'is overdamped'}, with {force}."]
    if (made := fit.selection) and 0 < len(fit.theta) < len(made.names):
        said.append(f"Of its {len(made.names)} terms, the data need only {len(fit.theta)}.")
    if own.diffusion == BY_TRACK:
        said.append("D differs from track to track.")
    elif "varying D" in fit.structure:
        said.append(f"D varies with the position{' or the velocity' * own.inertia}.")
    if own.memory:
        modes = f", on {NUMBERS[own.modes]} time scales" if own.modes and own.modes > 1 else ""
        said.append(f"{_REMEMBERS[own.memory]}{modes}.")
    if own.states > 1:
        *others, last = (_VARIED[name] for name in own.vary)
        differ = f"differ in their {', '.join(others)}{' and ' * bool(others)}{last}"
        kind = (
            "The particle switches between {} states"
            if own.switching
            else "There are {} populations"
        )
        said.append(f"{kind.format(NUMBERS[own.states])}, which {differ}.")
    said += ["The tracks share a drift."] * ("drift" in fit.structure)
    strays = sum(len(fit.estimate.outliers.get(kind, ())) for kind in ("mislink", "jump"))
    if strays > _MANY_STRAYS * fit.tracks.n_points:
        said.append(
            f"Another {strays / fit.tracks.n_points:.0%} of the steps are leaps, which are counted "
            "as tracking errors. If they are real, D is too small."
        )
    if fit.tracks.map_centre and own.force in (FREE, FLOWING):
        said.append("The data may still show a home range, which --range-resident fits.")
    if space.depth and own.states == 1:
        said.append("The depth has no effect, since this model has no states.")
    if fit.tracks.inputs:
        said.append("The search does not try the tracks' inputs, so fit a formula for those.")
    return " ".join(said)
