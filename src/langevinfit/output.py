"""Writing a file whole or not at all, and only over an earlier output of the same kind."""

import os
import re
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from langevinfit.errors import InputError

_SAMPLE_BYTES = 1 << 16  # enough to reach the axis labels of an SVG figure


class Kind(NamedTuple):
    """One kind of output, and how to recognise it."""

    description: str
    suffixes: tuple[str, ...]  # any is allowed if there are none
    signatures: tuple[str, ...]  # regular expressions, one of which matches its first bytes


def figure_metadata(kind: str) -> dict[str, str]:
    """The metadata for Matplotlib's `savefig` that marks a figure as an output of this kind."""
    return {"Creator": f"langevinfit {kind}"}


def _figure(kind: str, description: str, label: str = "") -> Kind:
    """A figure is known by its mark. An SVG one is also known by its size and any axis label."""
    mark = figure_metadata(kind)["Creator"]
    svg = r"<\?xml [^>]*>\s<!DOCTYPE svg [^>]*>\s<svg "
    signatures = (
        rf"\x89PNG(?s:.{{,300}})tEXtCreator\x00{mark}",
        rf"%PDF(?s:.*)/Creator \({mark}\)",
        rf"{svg}(?s:.{{,1000}})<dc:title>{mark}<",
        rf'{svg}[^>]*width="331\.2pt" height="244\.8pt"(?s:.*)<!-- {re.escape(label)} -->',
    )
    return Kind(description, (".png", ".pdf", ".svg"), signatures[: None if label else -1])


_TRACKS = (
    r"(# (length_unit|time_unit|inputs|held|exposure): .*\n)+dataset,track,frame,time,x",
    r"dataset,track,frame,time(,([xyz]|x\d+)(_err)?)+\n",
)
_RESULTS = r'\{\n  "dynamics": "(over|under)damped",\n  "estimator": '
_TABLE = r"file,error(\n|,findings,dynamics,points,tracks,)"
_PAGE = r'<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>[^<]*</title>\s'
_REPORTS = (
    _PAGE + r'<meta name="generator" content="langevinfit">',
    _PAGE + r"<meta [^>]*>\s<style>\sbody \{ font: 16px/1\.5 [^;]*; color: #1b1f24; max-w",
)
KINDS = {
    "tracks": Kind("a saved recording", (".csv",), _TRACKS),
    "fit": Kind("a saved fit", (), (r'\{\s*"format":\s*"langevinfit fit"',)),
    "json": Kind("a JSON file of results", (), (_RESULTS,)),
    "table": Kind("a table of results", (".csv",), (_TABLE,)),
    "states": Kind("a table of states", (".csv",), (r"dataset,track,frame,time,p_0,",)),
    "report": Kind("a report", (".html", ".htm"), _REPORTS),
    "front": _figure("front", "a figure of a selection", "Information still lacking (nats)"),
    "kernel": _figure("kernel", "a figure of a pair kernel", "Kernel k(r)"),
    "spectrum": _figure("spectrum", "a figure of a trap's spectrum"),
    "calibration": Kind("a JSON file of a calibration", (), (r'\{\n  "calibration": ',)),
    "conditions": _figure("conditions", "a figure of compared conditions"),
    "comparison": Kind("a JSON file of a comparison", (), (r'\{\n  "comparison": ',)),
    "contrasts": Kind("a table of compared conditions", (".csv",), (r"quantity,kind,group,",)),
}


def output_kind(path: Path) -> str | None:
    """The key in `KINDS` of the output that this file holds, or None for anything else.

    Links are followed. Only a regular file is opened, so that a pipe neither blocks nor loses data.
    """
    try:
        if not path.is_file():
            return None
        with open(path, "rb") as file:
            sample = file.read(_SAMPLE_BYTES)
            if sample.startswith(b"%PDF"):  # whose metadata come last
                file.seek(max(len(sample), path.stat().st_size - _SAMPLE_BYTES))
                sample += file.read()
    except OSError:
        return None
    text = sample.decode("latin-1").replace("\r\n", "\n")
    for name, kind in KINDS.items():
        if any(re.match(signature, text) for signature in kind.signatures):
            return name
    return None


def same_file(path: Path, other: Path) -> bool:
    """Whether two paths lead to one file, which need not exist yet."""
    with suppress(OSError):
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def standard_stream(path: Path) -> int | None:
    """The descriptor of standard output (1) or standard error (2), if the path leads to it."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def is_stream(path: Path) -> bool:
    """Whether the path is a pipe, a terminal or the like, which is written to and not replaced."""
    with suppress(OSError):
        return path.is_fifo() or path.is_char_device() or standard_stream(path) is not None
    return False


def check_output(path: Path, kind: str, inputs: Iterable[Path]) -> None:
    """Raise `InputError` unless an output of this kind can go here without destroying anything."""
    with _explaining_failure(path):
        if any(same_file(path, source) for source in inputs):
            raise InputError(f"{path} would overwrite the input. Choose another path.")
        if is_stream(path):
            if standard_stream(path) is None and not os.access(path, os.W_OK):
                raise InputError(f"Cannot write {path}: it is read-only. Choose another path.")
        else:
            _check_replaceable(path, kind)
        _check_suffix(path, KINDS[kind])


def check_outputs(
    paths: Mapping[str, Path], options: Mapping[str, str], inputs: Sequence[Path]
) -> None:
    """Check each of a command's outputs, and that no two meet. Both mappings are by kind."""
    for kind, path in paths.items():
        check_output(path, kind, inputs)
    for (kind, path), (other_kind, other) in combinations(paths.items(), 2):
        if same_file(path, other):
            both = f"{options[kind]} and {options[other_kind]}"
            raise InputError(f"{both} both lead to {path}. Give each output a file of its own.")


@contextmanager
def replacing(path: Path, kind: str, inputs: Iterable[Path]) -> Iterator[Path]:
    """Give a scratch path with the same suffix, whose content then takes this path's place.

    A link stays, and its target is replaced. A stream is sent the content once it is complete.
    """
    check_output(path, kind, inputs)
    with _explaining_failure(path):
        if is_stream(path):
            with TemporaryDirectory() as folder:
                yield (scratch := Path(folder, path.name))
                _send(scratch, path)
            return
        target = Path(os.path.realpath(path))
        with _scratch_file(target.parent, path.suffix) as scratch:
            yield scratch
            with suppress(OSError):  # there is no earlier file, or the disk keeps no permissions
                shutil.copymode(target, scratch)
            scratch.replace(target)


def _check_replaceable(path: Path, kind: str) -> None:
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir() or path.is_dir():
        raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
    with suppress(FileNotFoundError):
        status = path.stat()
        empty = stat.S_ISREG(status.st_mode) and status.st_size == 0
        if not empty and (found := output_kind(path)) != kind:
            wanted = KINDS[kind].description
            what = f"{KINDS[found].description}, not" if found else "not marked by langevinfit as"
            raise InputError(
                f"{path} exists and is {what} {wanted}, so it is not overwritten. If a glob such "
                "as *.csv put it in the output's place, name the output before the glob. "
                "Otherwise choose another path, or delete the file."
            )
        if not (status.st_mode & 0o222 and os.access(path, os.W_OK)):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another path.")
    with _scratch_file(folder, path.suffix):  # permissions alone do not show a read-only disk
        pass


def _check_suffix(path: Path, kind: Kind) -> None:
    if not kind.suffixes or path.suffix.lower() in kind.suffixes:
        return
    if not is_stream(path) or ".png" in kind.suffixes:  # a figure's suffix chooses its format
        raise InputError(
            f"{kind.description.capitalize()} needs a name ending in "
            f"{' or '.join(kind.suffixes)}. Rename {path}."
        )


@contextmanager
def _scratch_file(folder: Path, suffix: str) -> Iterator[Path]:
    scratch = folder / f".{secrets.token_hex(6)}{suffix}"
    scratch.touch(exist_ok=False)
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def _send(content: Path, stream: Path) -> None:
    """Standard output is not opened anew, which would empty a file that it is redirected to."""
    if descriptor := standard_stream(stream):
        (sys.stdout if descriptor == 1 else sys.stderr).flush()
    with (
        open(content, "rb") as source,
        open(descriptor or stream, "wb", closefd=not descriptor) as sink,
    ):
        shutil.copyfileobj(source, sink)


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"Cannot write {path}: {cause}. Choose another path.") from error
