"""Long arrays as compressed text, and a bound on what a file may inflate to."""

import base64
import zlib
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from langevinfit.saving.rules import DamageError, require

# Times and frames shrink 200-fold, but measured positions hardly at all. So the arrays of a fit
# take about 3 bytes for each character of their text, and about 8 if positions are whole pixels.
_MOST_INFLATION = 64
_ALLOWANCE = 32 << 20  # bytes that any file may inflate to
_CHUNK = 1 << 14  # compressed bytes at a time, so that no second copy of an array is held


def deflated(array: Any, kind: str, level: int) -> str:
    """The bytes of an array as this type, compressed at this level of zlib, in Base64."""
    packed = zlib.compress(np.ascontiguousarray(array, kind).tobytes(), level)
    return base64.b64encode(packed).decode("ascii")


def inflated(content: dict[str, Any]) -> Any:
    """The inverse of `deflated`. It never inflates more than the declared size and one byte."""
    out, filled, stream = np.empty(_declared(content), np.uint8), 0, zlib.decompressobj()
    try:
        packed = base64.b64decode(content["zlib"], validate=True)
        for start in range(0, len(packed), _CHUNK):
            piece = stream.decompress(packed[start : start + _CHUNK], len(out) - filled + 1)
            if (filled := filled + len(piece)) > len(out) or stream.unused_data:
                break
            out[filled - len(piece) : filled] = np.frombuffer(piece, np.uint8)
    except (ValueError, zlib.error) as error:
        raise DamageError("the compressed bytes of an array are corrupt") from error
    whole = filled == len(out) and stream.eof and not stream.unused_data
    require(whole, "the bytes of an array do not match its shape")
    return out.view(content["type"]).reshape(content["shape"])


def inflates_too_far(data: Any) -> bool:
    """Whether the arrays in this parsed JSON declare more bytes than their text could hold."""
    arrays = list(_compressed(data))
    room = _ALLOWANCE + _MOST_INFLATION * sum(len(content["zlib"]) for content in arrays)
    return sum(map(_declared, arrays)) > room


def shape_of(content: dict[str, Any]) -> list[int]:
    shape = content["shape"]
    valid = type(shape) is list and len(shape) <= 32 and all(type(n) is int for n in shape)
    require(valid and min(shape, default=0) >= 0, "the shape of an array must be a list of sizes")
    return shape


def _declared(content: dict[str, Any]) -> int:
    """The bytes that a compressed array says it has."""
    require(content["type"] in ("|b1", "<i8", "<f8"), "the type of an array is unknown")
    return prod(shape_of(content)) * np.dtype(content["type"]).itemsize


def _compressed(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict):
        if isinstance(content := data.get("array"), dict) and is_compressed(content):
            yield content
        data = list(data.values())
    for item in data if isinstance(data, list) else ():
        yield from _compressed(item)


def is_compressed(content: dict[str, Any]) -> bool:
    return content.keys() == {"type", "shape", "zlib"} and isinstance(content["zlib"], str)
