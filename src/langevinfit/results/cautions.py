"""What to beware of in a fitted force or diffusion."""

from collections.abc import Iterator

from langevinfit.notes import Note
from langevinfit.results.equations import MOST_LISTED
from langevinfit.results.function import FittedFunction
from langevinfit.results.shown import shown


def cautions(force: FittedFunction, diffusion: FittedFunction, substeps: int) -> Iterator[Note]:
    if substeps > 1:
        yield Note("substeps", f"The flow took up to {substeps} substeps between two points.")
    for name, part in (("force", force), ("diffusion", diffusion)):
        if part.model.basis is None and len(part.theta) > MOST_LISTED:
            continue
        shared = part.family.shared  # which the force has told of
        if held := ", ".join(key for key in part.at_bounds if key not in shared):
            yield Note("at a bound", f"At a bound: {held}. The errors do not allow for that.")
        if lost := ", ".join(key for key in part.unidentified if key not in shared):
            text = f"The data cannot tell these terms apart: {lost}. Drop or fix some of them."
            yield Note("unidentified", text)
        elif shown(part).centre:
            text = f"The {name} is printed about the data's middle; its params refer to the origin."
            yield Note("recentred", text)
