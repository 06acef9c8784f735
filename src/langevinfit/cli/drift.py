"""What the choice of dynamics needs under `--drift`."""

import langevinfit as lf


def steadied(tracks: lf.Tracks, clock: str) -> lf.Tracks:
    """The tracks less their drift under a linear force, since a smooth one would pass for inertia.

    The drift is a draw from its posterior, so that the steps keep their size.
    """
    engine = lf.OverdampedLangevinInference(tracks)
    try:
        fit = engine.infer_force(lf.monomials(1, tracks.dim), clock=clock, drift=True)
    except (lf.ConvergenceError, lf.NotIdentifiableError):
        return tracks  # the fit itself will name any fault
    return fit.filtered.chunk.tracks
