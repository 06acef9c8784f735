"""SLEAP: the analysis file in HDF5, and its tables in CSV."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import names, poses
from langevinfit.data.reading.tables.labels import linked_only
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.data.reading.tables.wide import stacked

_AXES = ["track", "frame", "node", "xy"]


class Sleap(Program):
    keywords = ("bodypart", "likelihood")

    def load(self, file: File, reading: Reading) -> Table | None:
        if file.kind != "hdf5" or file.key is not None:
            return None
        with file.hdf5() as root:
            return _analysis(root, reading) if {"tracks", "node_names"} <= set(root) else None

    def recognises(self, table: Table) -> bool:
        is_wide = any(name.lower().endswith(".x") for name in table.names)
        return table.has("frameidx", "(inst0)?track") and (is_wide or table.has("node", "x", "y"))

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Its scores are no probabilities, so none is too low unless the user says so."""
        reading.notes.append("It is a SLEAP table of poses.")
        if reading.coords is not None and (reading.bodypart, reading.likelihood) == (None, None):
            return table
        if (node := table.first("node")) is not None:
            nodes = table[node].astype("string").str.strip()
            part = poses.chosen_part(nodes.dropna(), reading, "SLEAP")
            table = table.where(nodes.isin([part])).spending([node])
            table = table.renaming(dict.fromkeys(table.matching("score"), "likelihood"))
        else:
            table, part = _one_node(table, reading)
        table = poses.confident(table, part, None, reading).implying(length_unit="px")
        track, frames = table.first("track"), table[table.matching("frameidx")[0]].dropna()
        if track is None or not (table[track].count() or frames.duplicated().any()):
            return table  # one animal needs no tracking
        return linked_only(table, track, reading, "pose")


def _one_node(table: Table, reading: Reading) -> tuple[Table, str]:
    """Columns are called "nose.x", or "inst0.nose.x" where each row holds a whole frame."""
    pattern = re.compile(r"(?i)(inst\d+\.)?(.+)\.(x|y|score)")
    found = {c: name for c, text in enumerate(table.names) if (name := pattern.fullmatch(text))}
    nodes = (name[2] for name in found.values() if name[3] in "xX")
    part = poses.chosen_part(nodes, reading, "SLEAP")
    slots = dict[str, dict[str, int]]()
    for column, name in found.items():
        if name[2] == part:
            quantity = name[3].lower().replace("score", "likelihood")
            slots.setdefault(name[1] or "", {})[quantity] = column
    long = stacked(table, slots, table.matching("frameidx")[:1])
    owners = [table.first(names.plain(f"{slot}track")) for slot in slots]
    if None in owners:
        return long, part
    tracks = pd.concat(table[column or 0] for column in owners)
    long = long.replacing({len(long.names) - 1: tracks})
    return long.where(long[long.matching("x")[0]].notna()), part


def _analysis(root: Any, reading: Reading) -> Table:
    """The points of the chosen node, as in the table that has a row for each."""
    nodes = [name.decode() for name in root["node_names"][()]]
    part = poses.chosen_part(nodes, reading, "SLEAP")
    usual = ["track", "xy", "node", "frame"][:: 1 if root.attrs.get("transpose", True) else -1]

    def of_node(name: str) -> Any:
        """(track, frame) and any further axis."""
        axes = [axis for axis in usual if axis != "xy" or name == "tracks"]
        axes = json.loads(root[name].attrs["dims"]) if "dims" in root[name].attrs else axes
        order = [axes.index(axis) for axis in _AXES if axis in axes]
        return root[name][()].transpose(order)[:, :, nodes.index(part)]

    points = of_node("tracks")
    track, frame = np.indices(points.shape[:2]).reshape(2, -1)
    labels = [name.decode() for name in root.get("track_names", ())] or range(len(points))
    data = pd.DataFrame({"track": np.take(labels, track), "frame_idx": frame, "node": part})
    data[["x", "y"]] = points.reshape(-1, 2)
    if "point_scores" in root:
        data["score"] = of_node("point_scores").ravel()
    return Table(data)
