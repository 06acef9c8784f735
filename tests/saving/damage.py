"""Ways to damage the JSON of a saved fit, one field at a time."""

import base64
import json
import zlib
from contextlib import suppress

import numpy as np

import langevinfit as lf
from langevinfit.saving.document import checksum

NAN, INFINITY = {"float": "nan"}, {"float": "inf"}
STRANGERS = [None, True, -1, 0, 2.5, 10**30, 1e300, "", "x", "\ud800", [], {}, NAN, INFINITY]
STRANGERS += [{"tuple": []}, {"dict": {}}]
REMOVED = object()


def sealed(data):
    """The text of this content with a fresh checksum, so that only validation can refuse it."""
    content = {key: value for key, value in data.items() if key != "checksum"}
    return json.dumps(content | {"checksum": checksum(content)})


def at(data, place):
    for key in place:
        data = data[key]
    return data


def changed(data, place, value):
    """A copy with this value at this place. It shares all other parts with `data`."""
    data, (key, *rest) = data.copy(), place
    if rest:
        data[key] = changed(data[key], rest, value)
    elif value is REMOVED:
        del data[key]
    else:
        data[key] = value
    return data


def unpacked(content):
    if "zlib" in content:
        values = np.frombuffer(zlib.decompress(base64.b64decode(content["zlib"])), content["type"])
    else:
        values = [float(v["float"]) if isinstance(v, dict) else v for v in content["values"]]
    return np.array(values, content["type"]).reshape(content["shape"])


def packed(array):
    text = base64.b64encode(zlib.compress(array.tobytes())).decode()
    return {"type": array.dtype.str, "shape": list(array.shape), "zlib": text}


def _other_arrays(array):
    yield from (array[..., None], array.T, array.astype(int if array.dtype == float else float))
    yield from (array[1:], array[..., 1:], array[::-1], np.concatenate([array, array]))
    real = array.dtype == float
    yield from (
        array * k for k in ((-1, 0, 1e-200, 1e-9, 30, 1e3, 1e9, 1e200) if real else (-1, 0))
    )
    for value in (np.nan, np.inf, -1, 0, 1e6, 1e300) if real else (-1, 0, 10**6, 2**62 - 1):
        for index in {0, array.size // 2, array.size - 1} if array.size else ():
            other = array.copy()
            other.flat[index] = value
            yield other


def changes(data, place=()):
    """Each place in the JSON with each wrong value for it. Of a long list, only the ends."""
    value = at(data, place)
    if place:
        others = [REMOVED, *STRANGERS]
        if place[-1] == "array" and value["type"]:
            with np.errstate(all="ignore"):
                others += map(packed, _other_arrays(unpacked(value)))
        elif isinstance(value, bool):
            others.append(not value)
        elif isinstance(value, int | float):
            others += [-value, value + 1, 1000 * value]
        elif isinstance(value, list | str):
            others += [value[::-1], value + value, value[: len(value) // 2]]
        yield from ((place, other) for other in others if json.dumps(value) != _text(other))
    if isinstance(value, dict | list):
        keys = list(value) if isinstance(value, dict) else range(len(value))
        for key in keys if isinstance(value, dict) or len(keys) < 4 else (0, keys[-1]):
            if (*place, key) not in (("checksum",), ("written_by",)):
                yield from changes(data, (*place, key))


def accepted(data, edits, path):
    """The fits that still load when each edit in turn is made, sealed and written to `path`."""
    fits = []
    for edit in edits:
        path.unlink(missing_ok=True)  # overwriting can wait for the disk
        path.write_text(sealed(changed(data, *edit)))
        with suppress(lf.InputError):
            fits.append(lf.load(path))
    return fits


def _text(value):
    return None if value is REMOVED else json.dumps(value)
