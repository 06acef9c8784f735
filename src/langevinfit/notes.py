"""Remarks that people can read and programs can tell apart, in Python's words or the command's."""

import re
from typing import Any

# The codes of the notes that no check can clear, and what each puts at risk.
WARNINGS = {
    "too smooth": "The fit may be biased, as the tracks are smoother than the model allows",
    "coarse steps": "The fit may be biased, as the time step is coarse for this force",
    "unlike D": "The fit may be biased, as the datasets differ in D",
    "fast switching": "The fit may be biased, as some states switch faster than the frames follow",
    "mode out of reach": "Some error bars do not hold, as a mode lies beyond what the data follow",
    "better memory": "The fit may be biased, as another kind of memory describes the data better",
    "unsettled": "The fit may be biased, as its equations have no exact solution",
    "few simultaneous tracks": "The force may be biased, as few tracks at a time show the drift",
    "sharing rejected": "The fit may be biased, as the data reject a parameter's being shared",
    "at a bound": "Some error bars do not hold, as a parameter is at a bound",
    "unidentified": "Some error bars do not hold, as the data cannot tell some terms apart",
}

# A message names what a Python user would type, and `for_command` respells it. These keywords have
# an option of their own name. A plain word is taken for one only before "=", or to open a message.
KEYWORDS = (
    *("dt", "time", "track", "coords", "errors", "exposure", "scale", "inputs", "layout", "only"),
    *("since", "until", "bodypart", "likelihood", "key", "date_format", "timezone", "length_unit"),
    *("time_unit", "error_scale", "cutoff", "box", "dataset_noise", "depth", "vary"),
    *("per_track", "hidden", "lines", "shared", "period"),
)
# The rest, whole.
SPELLINGS = {
    "infer_diffusion": "--diffusion",
    "infer_states": "--states",
    "infer_memory": "--memory",
    "infer_drift": "--drift",
    "lines=False": "--no-lines",
    "sparsify_force": "--select",
    "sparsify_diffusion": "--select",
    "theta0": "--start",
    "theta_D0": "--start",
    "fixed=": "--fix",
    "outliers=False": "--no-outliers",
    "Lambda=0": "--no-noise",
    "since and until": "--since and --until",
    "the fit's outliers": "the outliers that --json writes",
    "its params": "the params that --json writes",
    "fit underdamped dynamics": "use --dynamics underdamped",
    "fit overdamped dynamics": "use --dynamics overdamped",
    "raise the order": "raise --order or --harmonics",
    "give the exposure": "give --exposure",
}
_CAPITALS = {old.capitalize(): new.capitalize() for old, new in SPELLINGS.items() if " " in old}
_WHOLE = SPELLINGS | _CAPITALS
_BARE = [
    word for word in KEYWORDS if "_" in word or word in ("dt", "timezone", "bodypart", "coords")
]
_MEMORY = re.compile(r'infer_memory\("([a-z ]+)"\)')
_PYTHON = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)(?!\w)"""  # the user's own names, which stay
    r"|(?<![\w/\\.-])(?:"
    rf"(?P<whole>{'|'.join(_WHOLE)}|^fixed)(?![\w/]|\.\w)"
    rf"|(?P<keyword>{'|'.join(KEYWORDS)})=(?P<value>\[\]|(?=[^\s.,;)]))?"
    rf"|(?P<bare>{'|'.join(_BARE)}|^(?:{'|'.join(KEYWORDS)}))(?![\w/-]|\.\w))"
)


class Note(str):
    """A sentence with a `code`. The wording may change between releases, and the code does not."""

    code: str

    def __new__(cls, code: str, text: str) -> "Note":
        note = super().__new__(cls, text)
        note.code = code
        return note

    @property
    def text(self) -> str:
        return str(self)

    def __getnewargs__(self) -> Any:
        return self.code, self.text


def for_command(message: object) -> str:
    """A note, finding, warning or error, with options in place of Python's keywords and methods.

    Lines after the first show the user's own formula, and stay as they are.
    """

    def spelled(match: re.Match[str]) -> str:
        if match["whole"]:
            return _WHOLE.get(match["whole"], "--fix")
        if word := match["keyword"] or match["bare"]:
            value = {None: "", "": " ", "[]": " none"}[match["value"]]
            return f"--{word.replace('_', '-')}{value}"
        return match[0]

    text, *formula = str(message).split("\n")
    text = _MEMORY.sub(lambda match: f"--memory {match[1].replace(' ', '-')}", text)
    return "\n".join([_PYTHON.sub(spelled, text), *formula])
