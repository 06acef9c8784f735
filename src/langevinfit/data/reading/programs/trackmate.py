"""TrackMate: the table of spots, the saved session, and the export of tracks to XML."""

from xml.etree.ElementTree import Element

import numpy as np
import pandas as pd

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import lineages
from langevinfit.data.reading.tables.labels import linked_only, wanted_labels
from langevinfit.data.reading.tables.positions import without_flat_depth
from langevinfit.data.reading.tables.table import Reading, Table, as_floats
from langevinfit.errors import InputError

_SPOT = ["POSITION_X", "POSITION_Y", "POSITION_Z", "POSITION_T", "FRAME"]
_NO_TRACK = ("\N{LATIN SMALL LETTER O WITH STROKE}", "None", "NaN")


class TrackMate(Program):
    def load(self, file: File, reading: Reading) -> Table | None:
        if file.xml.tag == "TrackMate":
            return _session(file.xml, reading)
        return _exported_tracks(file.xml, reading) if file.xml.tag == "Tracks" else None

    def recognises(self, table: Table) -> bool:
        is_located = table.has("trackid", "positionx|edgexlocation|trackxlocation")
        return is_located and not table.has("collection")

    def tidy(self, table: Table, reading: Reading) -> Table:
        if not table.has("positionx"):
            raise InputError(
                "This is TrackMate's table of edges or of tracks, which holds only mean positions. "
                "Give its table of spots, or the saved session."
            )
        column, frame = table.matching("trackid")[0], table.first("frame", "positiont")
        reading.notes.append("They are TrackMate's spots.")
        labels = table[column].mask(table[column].astype(str).str.strip().isin(_NO_TRACK))
        table = linked_only(table.replacing({column: labels}), column, reading)
        axes = sorted(table.matching("position[xyz]"), key=table.plain.__getitem__)
        if reading.coords is None:
            axes = without_flat_depth(table, axes, reading)
        table = table.implying(coords=axes)
        if frame is None or table.implied.get("track") != column:
            return table
        frames = as_floats(table[frame])
        links = lineages.nearest_links(table, column, frames)
        if links[0].size:
            reading.notes.append(
                "The table has no links, so in a dividing track each spot follows the nearest. "
                "The saved session has them."
            )
        return lineages.with_branches(table, column, frames, links, reading)


def _session(root: Element, reading: Reading) -> Table:
    """Spots belong to tracks only through edges. Tracks that a filter hides are listed too."""
    model = root.find("Model")
    tracks = [] if model is None else model.findall("AllTracks/Track")
    if model is not None and (visible := model.find("FilteredTracks")) is not None:
        kept, count = {track.get("TRACK_ID") for track in visible}, len(tracks)
        tracks = [track for track in tracks if track.get("TRACK_ID") in kept]
        reading.note_left_out(count - len(tracks), "track", "that TrackMate's filters hide")
    if model is None or not tracks:
        raise InputError(
            "This TrackMate session has no tracks. Track the spots, and save it again."
        )
    found = {spot.get("ID"): [spot.get(key, "0") for key in _SPOT] for spot in model.iter("Spot")}
    spots = pd.DataFrame(np.array([*found.values()], float), pd.Index([*found]), _SPOT)
    edges = pd.DataFrame(
        (track.get("TRACK_ID"), edge.get("SPOT_SOURCE_ID"), edge.get("SPOT_TARGET_ID"))
        for track in tracks
        for edge in track.iter("Edge")
    )
    owners = edges.melt([0]).drop_duplicates("value")
    data = spots.loc[owners["value"]].assign(TRACK_ID=owners[0].to_numpy())
    reading.note_left_out(len(spots) - len(data), "spot", "in no track")
    frames = data["FRAME"].to_numpy()
    source, target = (data.index.get_indexer(pd.Index(edges[end])) for end in (1, 2))
    forward = frames[source] <= frames[target]
    links = np.where(forward, source, target), np.where(forward, target, source)
    table = _spots(data, model.get("spatialunits", ""), model.get("timeunits", ""))
    table = table.implying(coords=[0, 1, 2])
    return lineages.with_branches(table, len(_SPOT), frames, links, reading)


def _exported_tracks(root: Element, reading: Reading) -> Table:
    rows, wanted = [], None if reading.only is None else wanted_labels(reading.only)
    for label, particle in enumerate(root.iter("particle")):
        spots = particle.findall("detection")
        if int(particle.get("nSpots", 0)) > len(spots) and (wanted is None or str(label) in wanted):
            raise InputError(
                f"Track {label} divides, and this export keeps just one of its spots in each "
                "frame, from either daughter. Give the saved session or the table of spots."
            )
        rows += [[*(spot.get(key, "0") for key in "xyztt"), label] for spot in spots]
    data = pd.DataFrame(np.array(rows, float).reshape(-1, 6), columns=[*_SPOT, "TRACK_ID"])
    data["POSITION_T"] *= float(root.get("frameInterval", "nan"))
    table = _spots(data, root.get("spaceUnits", ""), root.get("timeUnits", ""))
    return table if "frameInterval" in root.attrib else table.renaming({3: ""})


def _spots(data: pd.DataFrame, length: str, time: str) -> Table:
    return Table(data, units=dict(enumerate([length, length, length, time])))
