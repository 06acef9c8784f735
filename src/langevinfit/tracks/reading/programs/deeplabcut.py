"""DeepLabCut: tables of poses in two or three dimensions, of one animal or several."""

from langevinfit.checks import counted
from langevinfit.errors import InputError
from langevinfit.tracks.reading import poses
from langevinfit.tracks.reading.programs import Program
from langevinfit.tracks.reading.request import Reading
from langevinfit.tracks.reading.table import Table
from langevinfit.tracks.reading.wide import stacked

_LEAST_LIKELIHOOD = 0.6  # DeepLabCut's own default


class DeepLabCut(Program):
    keywords = ("bodypart", "likelihood")

    def recognises(self, table: Table) -> bool:
        return {"bodyparts", "coords"} <= {row[0] for row in table.above}

    def tidy(self, table: Table, reading: Reading) -> Table:
        """One track for each individual, of one body part."""
        levels = {row[0]: row for row in table.above}
        parts, kinds = levels["bodyparts"], levels["coords"]
        part = poses.chosen_part(filter(None, parts[1:]), reading, "DeepLabCut")
        owners, groups = levels.get("individuals", ["0"] * len(parts)), dict[str, dict[str, int]]()
        for column, (owner, own, kind) in enumerate(zip(owners, parts, kinds, strict=False)):
            if own == part and column and kind in ("x", "y", "z", "likelihood"):
                if kind in groups.setdefault(owner, {}):
                    raise InputError(f"Several scorers placed {part!r}. Keep the columns of one.")
                groups[owner][kind] = column
        reading.notes.append(
            f"It is a DeepLabCut table of {counted(int(table[0].count()), 'frame')}."
        )
        long = stacked(table.renaming({0: "frame"}), groups, [0])
        long = poses.confident(long, part, _LEAST_LIKELIHOOD, reading)
        return long.implying(length_unit=None if long.has("z") else "px")
