"""SFI: one table under a YAML header, in CSV, Parquet or HDF5, and folders of such files."""

import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from langevinfit.data.reading.formats.file import File
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables.table import Reading, Table, as_floats
from langevinfit.errors import InputError
from langevinfit.numerics.arrays import Floats

_HEADER = "sfi_yaml_header"


class Sfi(Program):
    def members(self, folder: Path) -> list[Path] | None:
        """Files of an earlier saving may lie beside those that the manifest lists."""
        if not (manifest := folder / "manifest.yaml").is_file():
            return None
        listed = _parsed(manifest.read_bytes()).get("datasets")
        if isinstance(listed, list) and all(isinstance(d, dict) and "file" in d for d in listed):
            return [folder / Path(str(dataset["file"])).name for dataset in listed]
        return None

    def load(self, file: File, reading: Reading) -> Table | None:
        """As the table in CSV, whose header is in its comments."""
        if file.kind == "parquet":
            with file.open() as stream:
                metadata = import_module("pyarrow.parquet").read_schema(stream).metadata or {}
            header = metadata.get(_HEADER.encode())
            return header and _under(header.decode(), file.table(reading))
        if file.kind == "hdf5":
            with file.hdf5() as root:
                if _HEADER in root.attrs:
                    columns = {name: values[()] for name, values in root["table"].items()}
                    return _under(root.attrs[_HEADER], Table(pd.DataFrame(columns)))
        return None

    def recognises(self, table: Table) -> bool:
        is_marked = "# ---" in table.comments or table.has("particleid")
        return is_marked and table.has("timestep", "x0")

    def tidy(self, table: Table, reading: Reading) -> Table:
        """Times go before a step for each frame, and that before one step for all."""
        lines = table.comments[table.comments.index("# ---") :] if "# ---" in table.comments else []
        extras = _parsed("\n".join(line[2:] for line in lines)).get("extras_global")
        extras = extras if isinstance(extras, dict) else {}
        table = table.spending(c for c, name in enumerate(table.names) if re.match("T?[GP]_", name))
        frames = as_floats(table[table.matching("timestep")[0]])
        if isinstance(extras.get("dt"), str):  # any other dt in the header is a remark
            table = replace(table, comments=[f"# dt: {extras['dt']}"])
        timed = replace(table, comments=())
        if (column := table.first("tgt")) is not None:
            return timed.implying(time=column)
        if isinstance(extras.get("t"), list):
            by_frame = pd.Series(as_floats(pd.Series(extras["t"], name="t")))
            times = by_frame.reindex(frames).to_numpy()
        elif (column := table.first("tgdt")) is not None:
            times = _summed(as_floats(table[column]), frames)
        else:
            return table
        return timed.adding({"t": times}).implying(time=len(table.names))


def _parsed(text: str | bytes) -> dict[str, Any]:
    """With every value as text, so that nothing in the file is constructed."""
    try:
        found = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        raise InputError(f"SFI's header or manifest is damaged: {cause}. Save it again.") from error
    return found if isinstance(found, dict) else {}


def _under(header: str, table: Table) -> Table:
    return replace(table, comments=[f"# {line}" for line in ("---", *header.splitlines())])


def _summed(steps: Floats, frames: Floats) -> Floats:
    """The time of each row, from the step that follows each frame."""
    known = pd.Series(steps).groupby(frames).first()
    if np.any(np.diff(known.index) > 1) and known.nunique() > 1:
        raise InputError(
            "The steps differ, and those of frames with no particle are not in the file. Save it "
            "with the times t in place of dt."
        )
    times = np.append(0, np.cumsum(known.to_numpy()[:-1] * np.diff(known.index)))
    return pd.Series(times, known.index).reindex(frames).to_numpy()
