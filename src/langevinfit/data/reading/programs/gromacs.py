"""GROMACS: the .xvg files of its tools, with their labels and legends for Grace."""

import re

from langevinfit.data.reading.formats.file import File, suffix_of
from langevinfit.data.reading.formats.text import Text, read_text
from langevinfit.data.reading.programs import Program
from langevinfit.data.reading.tables import names
from langevinfit.data.reading.tables.table import Reading, Table
from langevinfit.errors import InputError

_LABEL = re.compile(r'@\s*([xy])axis\s+label\s+"(.*)"')
_LEGEND = re.compile(r'@\s*(?:s(\d+)\s+legend|legend\s+string\s+(\d+))\s+"(.*)"')
_COMMAND = re.compile(r"^[ \t]*@", re.MULTILINE)


class Gromacs(Program):
    suffixes = (".xvg",)

    def load(self, file: File, reading: Reading) -> Table | None:
        if suffix_of(file.path) != ".xvg" and not _LABEL.search(file.text.head(100)):
            return None
        text = file.text.lines().read()
        labels = {"x": "Time", "y": ""} | dict(_LABEL.findall(text))
        if "time" not in names.words(labels["x"]) and reading.time is None:
            raise InputError(f"This graph is against {labels['x']!r}. Give one against time.")
        # "&" ends a set of data. The lines of other sets are blanked, to keep their numbers.
        sets, line = dict[str, str](), 0
        for body in re.split(r"(?m)^[ \t]*&[ \t]*$", _COMMAND.sub("#", text)):
            if re.search(r"(?m)^\s*[^#\s]", body):
                sets[f"set {len(sets)}"] = "\n" * line + re.sub(r"(?m)^#.*", "", body)
            line += body.count("\n")
        table = read_text(Text(file.choose(sets).encode(), str(file.path)), reading)
        legends = {int(new or old) + 1: name for new, old, name in _LEGEND.findall(text)}
        if len(table.names) == 2 and not legends:
            legends = {1: labels["y"].partition("(")[0].strip() or "1"}
        table = table.renaming(legends | {0: labels["x"]}).implying(time=0)
        unit = None if "," in labels["y"] else names.unit_in(labels["y"])
        # The pull code numbers its coordinates, and names their references and components.
        numbered = [column for column, name in legends.items() if name.isdecimal()]
        return table.implying(coords=numbered or None, length_unit=unit)
