"""The notes on a drift and on spectral lines."""

from collections.abc import Iterator

import numpy as np

from langevinfit.checks import counted
from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import Offset, drift_of
from langevinfit.estimators.filter.iterate import Iterate
from langevinfit.notes import Note
from langevinfit.numerics.arrays import Floats

CODES = "drift", "creep", "few simultaneous tracks", "lines"
_MOST_NAMED = 6  # parameters
_INVOLVED = 0.5  # of a parameter's standard error, that comes from the directions which are held
# Under a curved force. Up to here, a simulated double well's intervals still covered the truth.
_MOST_LEVERAGE = 0.12


def on_offsets(iterate: Iterate, root: Floats) -> Iterator[Note]:
    """`root` is one of the covariance of theta."""
    if not (restriction := iterate.solved.equations.memory.restriction):
        return
    data, drift = iterate.data, drift_of(iterate.data.offsets)
    if drift:
        yield from _on_drift(iterate, drift)
    if lines := [own for own in data.offsets if not own.is_drift]:
        yield _on_lines(data, lines, bool(drift))
    if restriction.held.size:
        problem = iterate.problem
        held, whole = (
            np.linalg.norm(problem.drift.to_user @ own, axis=1) for own in (restriction.held, root)
        )
        names = np.array(problem.force.free.param_names)[held > _INVOLVED * whole].tolist()
        yield _on_creep(names, bool(drift))


def _on_drift(iterate: Iterate, drift: Offset) -> Iterator[Note]:
    """A curved force is linearised about the best drift, as if that had no error. The error is
    about the width of the tracks over the root of their number."""
    chunk, frames = iterate.data.whole, len(drift.start)
    assert chunk.leverage
    share = float(chunk.leverage.shares[chunk.counted].mean())
    yield Note(
        "drift",
        f"A drift that simultaneous tracks share is fitted in {counted(frames, 'frame')}. It "
        f"takes up {share:.1%} of the steps, and the error bars allow for that. Positions count "
        "from where the stage was in the first frame of each dataset.",
    )
    if iterate.model.drift.curved and share > _MOST_LEVERAGE:
        yield Note(
            "few simultaneous tracks",
            f"With about {1 / share:.2g} tracks at a time, the drift is too uncertain to place "
            "them in a force that curves, whose shape may be biased. Record more tracks at once, "
            "or fit a linear force.",
        )


def _on_creep(names: list[str], drifts: bool) -> Note:
    listed = ", ".join(map(repr, names[:_MOST_NAMED])) + ", ..." * (len(names) > _MOST_NAMED)
    outcome = f"So the data do not determine {listed or 'that part of the force'}"
    if not drifts:
        text = f"A drive of the force cannot be told from a line at its frequency. {outcome}. "
        return Note("creep", text + "Leave out the line or the drive.")
    return Note(
        "creep",
        "A force that moves all tracks alike, such as a constant one, cannot be told from a creep "
        f"of the stage. {outcome}. All such motion is counted as drift, and the errors of the "
        "drift take that as given.",
    )


def _on_lines(data: Dataset, lines: list[Offset], drifts: bool) -> Note:
    outline, said = data.source.outline, []
    unit = "Hz" if outline.time_unit == "s" else f"cycles per {outline.time_unit or 'unit of time'}"
    for line in lines:
        owner = "track" if line.by_track else "dataset"
        several = len(line.owner) > len(np.unique(line.owner))
        size = float(np.linalg.norm(_amplitude(line) * data.units.length))
        said.append(
            f"{frequency_text(line)} {unit} (amplitude {size:.2g}, with its own size and phase in "
            f"each {'stretch of a ' * several}{owner})"
        )
    text = f"Fitted as part of the measurement: {'lines' if lines[1:] else 'a line'} at "
    text += f"{' and at '.join(said)}."
    if drifts:
        text += " What all tracks share of a line cannot be told from their drift."
    if any(line.frequency_error for line in lines):
        text += (
            " The frames may have aliased a higher frequency. If the particles are driven at it, "
            "give the force that drive, or use lines=False."
        )
    return Note("lines", text)


def frequency_text(line: Offset) -> str:
    """To four digits, or to fewer if its error allows no more."""
    assert line.frequency
    if not line.frequency_error:
        return f"{line.frequency:.10g}"
    digits = int(np.clip(np.ceil(np.log10(line.frequency / line.frequency_error)), 2, 4))
    return f"{float(f'{line.frequency:.{digits}g}'):g}"


def _amplitude(line: Offset) -> Floats:
    """The root mean square over the pieces, less what their errors add to it: (d,)."""
    variance = np.einsum("kffa->ka", line.covariance)
    squares = np.sum(line.values**2, axis=1) - variance
    return np.sqrt(np.maximum(np.average(squares, 0, 1 / variance), 0.0))
