"""The names of units, and the way from those of the tracks to the SI."""

import re

from langevinfit.checks import choice

BOLTZMANN = 1.380649e-23  # J/K, exactly
_METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9}
_SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


def in_SI(length_unit: str, time_unit: str) -> tuple[float, float]:
    """The metres in the one, and the seconds in the other."""
    metre = _METRES[choice(_ascii(length_unit), "length_unit", tuple(_METRES))]
    return metre, _SECONDS[choice(_ascii(time_unit), "time_unit", tuple(_SECONDS))]


def seconds_in(time_unit: str | None) -> float | None:
    """None for a unit that is unknown."""
    return _SECONDS.get(_ascii(str(time_unit)))


def unit_of(
    length: str | None, time: str | None, lengths: int, times: int, numerator: str = "1"
) -> str:
    """length^lengths / time^times as text; empty if a unit that it needs is unknown."""
    if (lengths and not length) or (times and not time):
        return ""

    def power(unit: str | None, exponent: int) -> str:
        return f"{unit}{' ²³⁴'[abs(exponent) - 1]}".strip() if exponent else ""

    above, below = power(length, lengths), power(time, times)
    return f"{above or numerator}/{below}" if times > 0 else " ".join(filter(None, (above, below)))


def _ascii(unit: str) -> str:
    return re.sub("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", str(unit))
