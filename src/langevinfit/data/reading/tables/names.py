"""The usual names of columns, and the units written beside them.

Each constant is a regular expression for `plain` names. In a tuple, the earlier ones go first.
"""

import re
import unicodedata
from collections.abc import Sequence

_NUMBER = r"(n[\W\xe2or]{0,3}|num|number|idx|index|id|#)?"  # "n°" survives few encodings

TIME = (
    "t|time|timestamp|positiont|datetime",
    "times|timestamps|elapsed|elapsedtime|timeelapsed|seconds|(utc|gmt)time|(date)?time(utc|gmt)",
)
FRAME = (f"frames?{_NUMBER}|timestep|timeindex", f"slice{_NUMBER}|imagenumber|timepoint")
DATE = "(utc|gmt|local|gps)?date(utc|gmt)?"
TRACK = (
    f"(track|particle|trajectory|traj|tracklet)({_NUMBER}|label|name)",
    "individuallocalidentifier",
    f"(individual|animal)({_NUMBER}|name)",
    "taglocalidentifier|tagid",
)
# These may as well number the rows, so they name tracks only where their values repeat.
PERHAPS_TRACK = ("id", f"(cell|bead|molecule|subject|fish|bird|agent|walker){_NUMBER}")
# Words in the name of a column that says how good a detection is, and never where it is.
QUALITY = {"score", "likelihood", "confidence", "conf", "quality", "probability", "prob", "snr"}

_MICRO = "[u\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]"
_SPELLINGS = {
    "um": rf"{_MICRO}m|microns?|micromet(er|re)s?",
    "px": r"px|pixels?",
    "s": r"s|sec|seconds?",
    **{unit: unit for unit in ("nm", "mm", "cm", "m", "ms", "min", "h")},
}
_UNIT = re.compile(
    rf"[(\[]\s*(.*?)\s*[)\]].*|[\s_](s|sec|ms|min|h|px|m|cm|mm|{_MICRO}m|nm)$", re.IGNORECASE
)


def _regular(name: str) -> str:
    """With ordinary letters, spaces and brackets for their wide or invisible kin."""
    return unicodedata.normalize("NFKC", name).strip().strip("\ufeff\u200b")


def _without_unit(name: str) -> str:
    return _UNIT.sub("", _regular(name))


def plain(name: object) -> str:
    """Without case, unit or spacing: "Time (s)", "time_s" and "Track ID" are usual names."""
    return re.sub(r"[\s_.-]", "", _without_unit(str(name)).lower())


def words(name: object) -> list[str]:
    """The words and numbers of a name, without its unit: "PosX_2 (um)" gives pos, x and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", _without_unit(str(name)))
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def is_usual(name: object, *patterns: str) -> bool:
    return re.fullmatch("|".join(patterns), plain(name)) is not None


def spelled(unit: str) -> str | None:
    """One spelling for each unit."""
    unit = unit.strip("()[] -")
    usual = (key for key, forms in _SPELLINGS.items() if re.fullmatch(forms, unit, re.IGNORECASE))
    return next(usual, unit) or None


def unit_in(name: object) -> str | None:
    found = _UNIT.search(_regular(str(name)))
    return spelled(found[1] or found[2] or "") if found else None


def error_pattern(axis: str) -> str:
    """What single-molecule programs call the localisation error along an axis."""
    axis = re.escape(axis)
    return f"{axis}err(or)?|(err|lp|uncertainty){axis}"


def listed(names: Sequence[str], most: int = 12) -> str:
    """Names for a message, quoted, and cut short if there are many."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
