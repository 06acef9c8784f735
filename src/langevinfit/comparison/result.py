"""The outcome of a comparison, as users read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from langevinfit.comparison import text
from langevinfit.comparison.agreement import Outcome, Table, agreed
from langevinfit.comparison.contrasts import Contrasts, contrasts
from langevinfit.comparison.members import reference_of
from langevinfit.comparison.pooling import Entry
from langevinfit.comparison.quantities import Wanted
from langevinfit.comparison.scales import Groups, Scale, choose_scale
from langevinfit.notes import Note
from langevinfit.results.derived import Derived

if TYPE_CHECKING:
    import pandas as pd

ByGroup = dict[str, dict[str, Derived]]


@dataclass(frozen=True, eq=False, repr=False)
class ComparedConditions:
    """Numbers compared between named groups of files. `compare_conditions` returns it.

    Each number is a `Derived` in the quantity's own units, and is looked up by the quantity and
    then by the group: `values`, `differences`, `ratios`. Printed, it is a table with its notes.

    groups: the names of the groups, in the order given.
    reference: the group with which the others are compared.
    level: the confidence of each group's interval, and of a quantity's differences all together.
    fits: by group and then by file, the fit or other object from which the numbers came.

    >>> groups = {"water": "examples/beads/water-*.csv", "syrup": "examples/beads/syrup-*.csv"}
    >>> found = lf.compare_conditions(groups, ["D", "k/D"], fit="-k*x")
    >>> bool(found.ratios["D"]["syrup"].high < 1), found.different["k/D"]
    (True, {'syrup': False})
    """

    groups: tuple[str, ...]
    reference: str
    level: float
    fits: dict[str, dict[str, Any]]
    _table: Table
    _scales: dict[str, Scale]
    _outcomes: Sequence[Outcome]
    _notes: Sequence[Note]  # on the files

    @classmethod
    def of(
        cls,
        outcomes: Sequence[Outcome],
        wanted: Wanted,
        reference: str,
        mean: str,
    ) -> Self:
        """Build the comparison of files that were measured one by one."""
        table, notes = agreed(outcomes, wanted)
        scales = {name: choose_scale(name, _unnamed(own), mean) for name, own in table.items()}
        names = tuple(dict.fromkeys(member.group for member, _ in outcomes))
        return cls(names, reference, wanted.level, {}, table, scales, outcomes, notes)

    @property
    def quantities(self) -> tuple[str, ...]:
        """The names of what was compared. An array has one for each entry, such as "D[1]"."""
        return tuple(self._table)

    @property
    def values(self) -> ByGroup:
        """Each group's mean over its files, by quantity and group. The scatter is in its error."""
        return {name: dict(own.values) for name, own in self._contrasts.items()}

    @property
    def differences(self) -> ByGroup:
        """Each other group's value less the reference's, by quantity and group."""
        return {name: dict(own.differences) for name, own in self._contrasts.items()}

    @property
    def ratios(self) -> ByGroup:
        """Each other group's value over the reference's. It is unbounded if that may be zero."""
        return {name: dict(own.ratios) for name, own in self._contrasts.items()}

    @property
    def different(self) -> dict[str, dict[str, bool | None]]:
        """Whether each other group differs from the reference, by quantity and group.

        True means that the interval of the difference excludes zero. It is None if every group has
        one file, since nothing then shows how much files of one condition differ.
        """
        return {name: dict(own.different) for name, own in self._contrasts.items()}

    @property
    def files(self) -> dict[str, ByGroup]:
        """Each file's own value, by quantity, group and the name of the file."""
        return {
            name: {group: {k: e.number for k, e in own.items()} for group, own in groups.items()}
            for name, groups in self._table.items()
        }

    @property
    def means(self) -> dict[str, str]:
        """Which mean over the files each quantity has: "geometric" or "arithmetic"."""
        kinds = {True: "geometric", False: "arithmetic"}
        return {name: kinds[scale.logarithmic] for name, scale in self._scales.items()}

    @property
    def labels(self) -> dict[str, str]:
        """Each quantity's name, with what that leaves unsaid, such as the unit of a stiffness."""
        glosses = {
            name: min(e.gloss for files in groups.values() for e in files.values())
            for name, groups in self._table.items()
        }
        return {name: f"{name} ({gloss})" if gloss else name for name, gloss in glosses.items()}

    @property
    def paths(self) -> tuple[Any, ...]:
        """The files that were read, which no output may overwrite."""
        return tuple(p for _, own in self._outcomes if not isinstance(own, str) for p in own.paths)

    @property
    def notes(self) -> tuple[Note, ...]:
        """Sentences on what the intervals allow for, and on what was left out or is doubtful.

        Each is a string with a `code`. The wording may change between releases; the code does not.
        """
        return *text.on_intervals(self.files, self.level), *self._notes

    @property
    def codes(self) -> tuple[str, ...]:
        """The code of each of the `notes`, such as "one file", for programs to test."""
        return tuple(note.code for note in self.notes)

    def against(self, reference: str) -> Self:
        """Compare the same fits with another of the groups, without fitting anew.

        reference: the name of that group.

        Returns new `ComparedConditions`, with the same `values`.

        >>> groups = {"water": "examples/beads/water-*.csv", "syrup": "examples/beads/syrup-*.csv"}
        >>> list(lf.compare_conditions(groups, "D", fit="-k*x").against("syrup").ratios["D"])
        ['water']
        """
        return replace(self, reference=reference_of([*self.groups], reference))

    def to_dataframe(self) -> pd.DataFrame:
        """List every number in a pandas table, as the option `--table` writes it.

        Returns a row for each number, in the quantity's units. Its kind is "file", "value",
        "difference" or "ratio". The other columns are quantity, group, reference, file, value,
        stderr, low, high, level, mean, different and label, each empty where it does not apply.

        >>> groups = {"water": "examples/beads/water-*.csv", "syrup": "examples/beads/syrup-*.csv"}
        >>> table = lf.compare_conditions(groups, "D", fit="-k*x").to_dataframe()
        >>> list(table["kind"])[:4]
        ['value', 'value', 'difference', 'ratio']
        """
        import pandas as pd

        columns = ["quantity", "kind", "group", "reference", "file", *Derived.__annotations__]
        return pd.DataFrame([*self._rows()], columns=[*columns, "mean", "different", "label"])

    def to_dict(self) -> dict[str, Any]:
        """The comparison as plain numbers, lists and strings, as the option `--json` writes it.

        Returns "comparison", which has for each quantity its "label", "mean", "values",
        "differences", "ratios", "different" and "files"; "fits", which has each file's "error",
        "findings" and "notes"; and "groups", "reference", "level", "notes" and "codes". Each number
        is as `Derived.to_dict` has it.

        >>> groups = {"water": "examples/beads/water-*.csv", "syrup": "examples/beads/syrup-*.csv"}
        >>> found = lf.compare_conditions(groups, "D", fit="-k*x").to_dict()
        >>> found["comparison"]["D"]["different"]
        {'syrup': True}
        """

        def plain(item: Any) -> Any:
            if isinstance(item, dict):
                return {key: plain(own) for key, own in item.items()}
            return item.to_dict() if isinstance(item, Derived) else item

        labels, means, files = self.labels, self.means, self.files
        each = {
            name: {"label": labels[name], "mean": means[name], **own._asdict()}
            | {"files": files[name]}
            for name, own in self._contrasts.items()
        }
        fits: dict[str, Any] = {group: {} for group in self.groups}
        for member, own in self._outcomes:
            failed = isinstance(own, str)
            said = {key: [*map(str, getattr(own, key, ()))] for key in ("findings", "notes")}
            fits[member.group][member.name] = {"error": own if failed else None, **said}
        return {
            "comparison": plain(each),
            "groups": [*self.groups],
            "reference": self.reference,
            "level": self.level,
            "notes": [*map(str, self.notes)],
            "codes": [*self.codes],
            "fits": fits,
        }

    def table_lines(self) -> list[str]:
        """The printed table, without the notes."""
        labels, means, files, lines = self.labels, self.means, self.files, []
        for name, own in self._contrasts.items():
            title = f"{labels[name]}, as the {means[name]} mean over files"
            lines += [title, *text.rows(own, files[name], self.reference), ""]
        return lines

    def __repr__(self) -> str:
        return "\n".join([*self.table_lines(), *map(text.bullet, self.notes)])

    @cached_property
    def _contrasts(self) -> dict[str, Contrasts]:
        return {
            name: contrasts(_unnamed(own), self._scales[name], self.reference, self.level)
            for name, own in self._table.items()
        }

    def _rows(self) -> Iterator[dict[str, Any]]:
        def row(name: str, kind: str, group: str, number: Derived) -> dict[str, Any]:
            parts = {key: float(part) for key, part in vars(number).items()}
            return {"quantity": name, "kind": kind, "group": group, "label": labels[name], **parts}

        labels, means, files = self.labels, self.means, self.files
        for name, own in self._contrasts.items():
            for group, value in own.values.items():
                yield row(name, "value", group, value) | {"mean": means[name]}
            for group, different in own.different.items():
                more = {"reference": self.reference, "mean": means[name], "different": different}
                yield row(name, "difference", group, own.differences[group]) | more
                yield row(name, "ratio", group, own.ratios[group]) | more
            for group, each in files[name].items():
                yield from (row(name, "file", group, each[key]) | {"file": key} for key in each)


def _unnamed(groups: dict[str, dict[str, Entry]]) -> Groups:
    return {group: files.values() for group, files in groups.items()}
