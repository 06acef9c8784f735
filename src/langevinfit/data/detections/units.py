"""The spellings of units of length and time."""

import re

_MICRO = "[u\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]"
_SPELLINGS = {
    "um": rf"{_MICRO}m|microns?|micromet(er|re)s?",
    "px": r"px|pixels?",
    "s": r"s|sec|seconds?",
    **{unit: unit for unit in ("nm", "mm", "cm", "m", "ms", "min", "h")},
}


def spelled(unit: str) -> str | None:
    """One spelling for each unit."""
    unit = unit.strip("()[] -")
    usual = (key for key, forms in _SPELLINGS.items() if re.fullmatch(forms, unit, re.IGNORECASE))
    return next(usual, unit) or None
