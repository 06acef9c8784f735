"""The JSON text around a fit: its heading, its checksum, and migrations from older versions."""

import hashlib
import json
import re
from importlib.metadata import version
from typing import Any

from langevinfit.errors import InputError
from langevinfit.saving.rules import DamageError, require

FORMAT, VERSION = "langevinfit fit", 2
_DEEPEST = 150  # lists and objects within each other: room for the deepest formula in any model
_TOO_DEEP = f"it nests more than {_DEEPEST} lists or objects"
Content = dict[str, Any]


class UnreadableError(InputError):
    """A file cannot be loaded for a cause other than damage. The message has its own remedy."""


def written(content: Content) -> str:
    """The text of a file with this content, in the present version."""
    head = {"format": FORMAT, "version": VERSION, "written_by": version("langevinfit")}
    return json.dumps(head | {"checksum": checksum(head | content)} | content, allow_nan=False)


def read(text: str | bytes, path: str) -> Content:
    """The content of a file of any version, as the present version has it."""
    data = _parsed(text)
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise UnreadableError(f"{path} is not a saved fit. Write one with fit.save or --save.")
    found: Any = data.get("version")
    require(type(found) is int and found >= 1, "its version must be a whole number from 1 up")
    if found > VERSION:
        raise UnreadableError(f"{path} is from a newer langevinfit. Upgrade to read it.")
    require(found > 1 or "checksum" not in data, "the field 'checksum' of version 1 is unknown")
    saved = data.pop("checksum", None)
    actual = checksum(data)  # in any version, since it also bounds the nesting
    require(found == 1 or saved == actual, "its content does not match its checksum")
    if found == 1:
        _from_version_1(data)
    return {key: data[key] for key in data if key not in ("format", "version", "written_by")}


def checksum(data: Content) -> str:
    """SHA-256 of parsed JSON. Spacing, the order of keys and writing 1.0 as 1 do not change it."""
    text = json.dumps(_canonical(data, _DEEPEST), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _canonical(data: Any, room: int) -> Any:
    if room < 0:
        raise DamageError(_TOO_DEEP)
    if isinstance(data, dict):
        return {key: _canonical(item, room - 1) for key, item in data.items()}
    if isinstance(data, list):
        return [_canonical(item, room - 1) for item in data]
    return int(data) if isinstance(data, float) and data.is_integer() else data


def _parsed(text: str | bytes) -> Any:
    """None for a file that is no JSON and does not begin as a saved fit does."""
    try:
        return json.loads(text)
    except RecursionError:
        raise DamageError(_TOO_DEEP) from None
    except ValueError as error:
        start = text[:200] if isinstance(text, str) else text[:200].decode("latin-1")
        if FORMAT in start or json.dumps({"format": FORMAT}).startswith(start):
            raise DamageError(f"it is cut short or is no longer JSON ({error})") from error
        return None


def _from_version_1(data: Content) -> None:
    """Bring the parsed JSON of version 1 up to version 2, in place.

    Version 1 lacks the filter's own assumptions, which are then found anew when needed,
    and a selection's posterior, so its errors take the terms as given.
    Its notes have no codes, and it has the centre of a map projection only in a note.
    """
    renamed = {"underdamped": "inertia", "blind": "null_space", "findings": "notes"}
    data |= {new: data.pop(old) for old, new in renamed.items() if old in data}
    data |= {"refinement": 1.0, "typical_D": data.get("D"), "filter": {"dict": {}}}
    data["offsets"] = []
    data["datasets"] = None  # they shared one noise
    data["named"] = data["memory"] = data["states"] = data["discovery"] = None
    data.pop("uneven", None)  # a note says as much
    data["population"], data["hidden"] = None, {"tuple": []}
    data["shared"] = {"tuple": []}  # a name in both models was two parameters
    _with_later_fields(data)
    if isinstance(notes := data.get("notes"), dict) and isinstance(notes.get("tuple"), list):
        notes["tuple"] = [*map(_with_code, notes["tuple"])]
    for function in data["functions"] if isinstance(data.get("functions"), list) else ():
        match function:
            case {"dict": {"selection": {"selection": dict(selection)}}}:
                selection["posterior"] = None
    tracks = data.get("tracks")
    if not isinstance(tracks, dict) or not isinstance(tracks := tracks.get("tracks"), dict):
        return  # validation names the fault
    degrees = r"(-?[0-9.]+(?:e-[0-9]+)?)"
    said = rf"Degrees are projected to metres about longitude {degrees}, latitude {degrees}\."
    found = re.search(said, json.dumps(tracks.get("notes")))
    tracks["map_centre"] = found and {"tuple": [*map(float, found.groups())]}


def _with_later_fields(data: Any) -> None:
    """Give every formula and basis the lists of names that it lacked, empty."""
    for tag, key in (("formula", "per_track"), ("formula", "hidden"), ("basis", "hidden")):
        if isinstance(data, dict) and isinstance(data.get(tag), dict):
            data[tag][key] = {"tuple": []}
    for item in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        _with_later_fields(item)


def _with_code(text: Any) -> Content:
    codes = (code for code, words in _NOTES_OF_VERSION_1.items() if words in str(text))
    return {"note": {"code": next(codes, "other"), "text": text}}


_NOTES_OF_VERSION_1 = {
    "noisy": "times the random step",
    "scaled errors": "The given errors fit best",
    "unusable errors": "zero, negative or missing",
    "blur found": "The steps show motion blur",
    "blur given": "Motion blur is allowed for",
    "too smooth": "smoother than this model allows",
    "mislinks": "Left out as mislinked",
    "frozen": "Left out as frozen",
    "jumps": "Tracks are cut at",
    "bridged gaps": "Bridged:",
    "long gaps": "too long to bridge",
    "track starts": "of the tracks are distributed",
    "weighted steps": "Steps are weighted accordingly",
    "varying D": "random steps varies with the state",
    "coarse steps": "changes much within one time step",
    "strong coupling": "coupled too strongly",
}
