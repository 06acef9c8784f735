"""The usual names of columns, and the units written beside them."""

import re

from langevinfit.tracks.units import spelled as spelled

TIME = ("t", "time", "timestamp", "positiont", "datetime")
FRAME = ("frame", "slice", "timestep", "framenumber", "timeindex")
TRACK = ("track", "trackid", "particle", "particleid", "trajectory", "trajectoryid", "trackn°")
INDIVIDUAL = ("individuallocalidentifier", "taglocalidentifier", "individual", "animal")
AXES = (("x", "y", "z"), ("positionx", "positiony", "positionz"))
LONGITUDE, LATITUDE = ("locationlong", "longitude", "lon"), ("locationlat", "latitude", "lat")

_MICRO = "[u\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]"
_UNIT = re.compile(rf"[(\[]\s*(.*?)\s*[)\]].*|[ _](s|sec|ms|min|h|px|m|mm|{_MICRO}m|nm)$", re.I)


def plain(name: object) -> str:
    """Without case, unit or spacing: "Time (s)", "time_s" and "Track ID" are usual names."""
    return re.sub(r"[\s_.-]", "", _UNIT.sub("", str(name).strip()).lower())


def unit_in(name: object) -> str | None:
    found = _UNIT.search(str(name).strip())
    return spelled(found[1] or found[2] or "") if found else None


def error_names(axis: str) -> tuple[str, ...]:
    """As single-molecule programs call the localisation error along an axis."""
    return f"{axis}err", f"{axis}error", f"err{axis}", f"lp{axis}", f"uncertainty{axis}"
