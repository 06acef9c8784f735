"""The numbers that `Fit.derive` and the command know by name, beside the parameters.

A name may have arguments, as in first_passage(-1, 1). They are read as plain numbers and lists.
"""

from __future__ import annotations

import ast
import re
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from langevinfit.checks import counted
from langevinfit.consequences.methods import Consequences
from langevinfit.errors import InputError
from langevinfit.results.derived import Derived
from langevinfit.results.linear import with_modes

_METHODS = [name for name in vars(Consequences) if name[0] != "_" and name != "wells"]
_NAME = re.compile(
    r"\s*(?:(?P<many>relaxation_time|energy|barrier|dwell_time|well(?:_(?P<axis>[xyz]))?)"
    rf"_(?P<index>\d{{1,4}})|(?P<method>{'|'.join(_METHODS)})\s*(?P<arguments>\([^()]{{0,300}}\))?)"
    r"(?:\[(?P<dataset>\d{1,4})\])?\s*"
)
_OF_WELLS = {"energy": "energies", "barrier": "barriers", "dwell_time": "dwell_times"}


class Named(NamedTuple):
    """A text that names such a number. It may end in a dataset, as in home_range[1]."""

    match: re.Match[str]
    arguments: list[Any]
    inputs: dict[str, Any]

    @classmethod
    def read(cls, text: Any) -> Named | None:
        """None if it is no such text. Raises `InputError` if its arguments cannot be right."""
        if not (isinstance(text, str) and (match := _NAME.fullmatch(text))):
            return None
        inputs = {"dataset": int(match["dataset"])} if match["dataset"] else {}
        if not match["method"]:
            return cls(match, [], inputs)
        wanted = signature(getattr(Consequences, match["method"]))
        needed = [own.name for own in wanted.parameters.values() if own.default is own.empty][1:-1]
        if needed and not match["arguments"]:  # a parameter may be called density
            return None
        try:
            call: Any = ast.parse(f"f{match['arguments'] or '()'}", mode="eval").body
            arguments = [ast.literal_eval(own) for own in call.args]
            inputs |= {own.arg: ast.literal_eval(own.value) for own in call.keywords}
            given = wanted.bind(None, *arguments, **inputs).arguments
            if ("confidence" if "confidence" in wanted.parameters else "level") in given:
                raise TypeError
        except (SyntaxError, ValueError, TypeError):
            raise InputError(
                f"Write {match['method']}({', '.join(needed)}) with numbers, or with lists such as "
                "[1, 0]. An input follows by name, as in dataset=1."
            ) from None
        return cls(match, arguments, inputs)

    @property
    def is_positive(self) -> bool:
        """Whether a number of its kind cannot be negative."""
        return (
            not self.match[0].strip().startswith(("well", "energy", "current", "autocorrelation"))
        )

    def of(self, fit: Consequences, level: float) -> Derived:
        if not (method := self.match["method"]):
            return self._one_of_many(fit, level)
        confidence = {"confidence" if method == "home_range" else "level": level}
        found: Derived = getattr(fit, method)(*self.arguments, **confidence, **self.inputs)
        if np.size(found.value) != 1:
            raise InputError(f"{self.match[0]} is several numbers. Call {method} from Python.")
        return found[(0,) * np.ndim(found.value)] if np.ndim(found.value) else found

    def _one_of_many(self, fit: Consequences, level: float) -> Derived:
        name, axes, what = self.match["many"], fit.data.layout.names[: len(fit.D)], "well"
        if name == "relaxation_time":
            each = with_modes(fit, self.inputs, needs_D=False).relaxation_times(level)
            what = "relaxation time"
        else:
            each = getattr(fit.wells(level, **self.inputs), _OF_WELLS.get(name, "positions"))
        if name.startswith("well"):
            if (axis := self.match["axis"] or "x" * (len(axes) == 1)) not in axes:
                raise InputError(f"Name a coordinate of the well, as in well_{axes[0]}_0.")
            each = each[:, axes.index(axis)] if len(axes) > 1 else each
        if (index := int(self.match["index"])) >= len(each.value):
            raise InputError(f"This fit has {counted(len(each.value), what)}, numbered from 0.")
        if not np.isfinite(each.value[index]):
            raise InputError(f"{self.match[0].strip()} is infinite in this fit. Leave it out.")
        return each[index]
