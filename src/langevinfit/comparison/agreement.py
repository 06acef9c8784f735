"""Which numbers mean the same in every file, and what a reader must be told of the rest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from langevinfit.checks import counted
from langevinfit.comparison.members import Member, counted_twice
from langevinfit.comparison.pooling import Entry
from langevinfit.comparison.quantities import Measured, Wanted
from langevinfit.data.reading.tables.names import listed
from langevinfit.errors import InputError
from langevinfit.notes import Note

Outcome = tuple[Member, Measured | str]  # text is the reason why there is no fit
Table = dict[str, dict[str, dict[str, Entry]]]  # by quantity, group and file
_Fitted = Sequence[tuple[Member, Measured]]

_REMEDIES = {
    "unit of length": "Bring them to one unit with scale= and length_unit=.",
    "unit of time": "Bring them to one unit with dt= and time_unit=.",
    "dynamics": "For all of them, fit overdamped dynamics or fit underdamped dynamics.",
    "number of states": "Give infer_states one number for all.",
    "number of modes": "Fit the same number in all.",
}
# What it means for numbers that are compared all the same.
_CAUTIONS = {
    "number of states": "Only means over the states compare",
    "number of modes": "Only numbers of the whole memory compare",
    "terms": "A parameter may then stand for different things in them",
    "map centre": "Positions, such as that of a centre, do not compare. Give all one `map_centre`",
}


class Agreed(NamedTuple):
    table: Table
    notes: list[Note]


def refuse_faults(member: Member, found: Measured | str, wanted: Wanted, option: str) -> None:
    """Raise if a file has no fit, or lacks a quantity that was asked for by name.

    option: what a user types to have such files left out.
    """
    if isinstance(found, str):
        text = f"{member} has no fit. {found}"
    elif name := next((name for name in wanted.quantities if name in found.faults), None):
        text = _lacking(name, member, found)
    else:
        return
    raise InputError(f"{text}\nIf only some files are at fault, {option} leaves them out.")


def agreed(outcomes: Sequence[Outcome], wanted: Wanted) -> Agreed:
    """The numbers to compare, without the files that failed. What was asked for must compare."""
    groups = [*dict.fromkeys(member.group for member, _ in outcomes)]
    fitted = [(member, own) for member, own in outcomes if not isinstance(own, str)]
    failed = [(member, own) for member, own in outcomes if isinstance(own, str)]
    if lost := next((pair for pair in failed if not _has(fitted, pair[0].group)), None):
        raise InputError(f"No file of the group {lost[0].group!r} has a fit. {lost[1]}")
    _refuse_copies(fitted)
    notes = [Note("file left out", f"{member} is left out. {why}") for member, why in failed]

    table: Table = {}
    unshared, names = [], (name for _, own in fitted for name in (*own.entries, *own.faults))
    for name in sorted(dict.fromkeys(names), key=lambda name: name in wanted.quantities):
        having = [(member, own) for member, own in fitted if name in own.entries]
        if name in wanted.quantities:
            notes += _on_missing(name, fitted, having)
            if conflict := _conflict(name, having):
                raise InputError(f"{name!r} does not compare. {conflict}")
        elif len(having) < len(fitted) or _conflict(name, having):
            unshared.append(name)
            continue
        for entry in having[0][1].entries[name]:
            own = {member[:2]: measured.entries[name][entry] for member, measured in having}
            if name in wanted.quantities or any(number.stderr for number, *_ in own.values()):
                table[entry] = {g: {n: e for (h, n), e in own.items() if h == g} for g in groups}
    if wanted.parameters:
        for trait in ("unit of length", "unit of time", "dynamics"):
            if conflict := _disagreement(trait, fitted):
                raise InputError(f"The parameters do not compare. {conflict} {_REMEDIES[trait]}")
    if not table:
        raise InputError("The fits share no free parameter. Fit the same model to all the files.")
    if biased := [name for name, own in table.items() if _has_bias(own)]:
        text = (
            f"The intervals of {listed(biased)} allow for any exposure, whose effect does not "
            "average out over files. To narrow them, give the exposure, even if it is 0."
        )
        notes.append(Note("unknown exposure", text))
    if unshared:
        text = f"Left out, as they are not the same in every fit: {listed(unshared)}."
        notes.append(Note("not shared", text))
    return Agreed(table, [*notes, *_cautions(fitted)])


def _has_bias(groups: Mapping[str, Mapping[str, Entry]]) -> bool:
    """Whether the files of some group share a bias that is worth a word beside their errors."""
    entries = (entry for files in groups.values() if len(files) > 1 for entry in files.values())
    return any(abs(entry.bias) > entry.number.stderr / 2 for entry in entries)


def _has(fitted: _Fitted, group: str) -> bool:
    return any(member.group == group for member, _ in fitted)


def _refuse_copies(fitted: _Fitted) -> None:
    seen: dict[bytes, Member] = {}
    for member, own in fitted:
        if own.fingerprint and (first := seen.setdefault(own.fingerprint, member)) is not member:
            raise counted_twice(first, member)


def _lacking(name: str, member: Member, found: Measured) -> str:
    return f"{name!r} has no value for {member}. {found.faults[name]}"


def _on_missing(name: str, fitted: _Fitted, having: _Fitted) -> Iterator[Note]:
    for member, own in fitted:
        if name in own.faults:
            if not _has(having, member.group):
                raise InputError(_lacking(name, member, own))
            yield Note("value left out", _lacking(name, member, own).split("\n")[0])


def _conflict(name: str, having: _Fitted) -> str | None:
    """Why this quantity does not mean the same in all these files, if it does not."""
    for trait in dict.fromkeys(trait for _, own in having for trait in own.needs[name]):
        if conflict := _disagreement(trait, having):
            return f"{conflict} {_REMEDIES[trait]}"
    sizes = {member[:2]: str(len(own.entries[name])) for member, own in having}
    if len({tuple(own.entries[name]) for _, own in having}) > 1:
        return f"{_differing('number of its entries', sizes)} Fit the same model to all."
    return None


def _disagreement(trait: str, fitted: _Fitted) -> str | None:
    values = {member[:2]: own.traits[trait] for member, own in fitted if trait in own.traits}
    return _differing(trait, values) if len(set(values.values())) > 1 else None


def _differing(what: str, values: Mapping[tuple[str, str], str]) -> str:
    kinds = sorted(set(values.values()))
    files = ([name for (_, name), own in values.items() if own == kind] for kind in kinds)
    parts = (f"{kind} in {listed(own, 2)}" for kind, own in zip(kinds[:4], files, strict=False))
    return f"The files differ in their {what}: {'; '.join(parts)}{'; and more' * (len(kinds) > 4)}."


def _cautions(fitted: _Fitted) -> Iterator[Note]:
    phrases = {"dynamics": "{} dynamics", "unit of length": "lengths in {}"}
    phrases |= {"unit of time": "times in {}"}
    kinds = {trait: {own.traits.get(trait, "") for _, own in fitted} for trait in phrases}
    if shared := [
        phrases[key].format(*own) for key, own in kinds.items() if len(own) == 1 and all(own)
    ]:
        yield Note("fits", f"Shared by all the fits: {', '.join(shared)}.")
    for trait, meaning in _CAUTIONS.items():
        if conflict := _disagreement(trait, fitted):
            yield Note("unlike fits", f"{conflict} {meaning}.")
    for trait in ("unit of length", "unit of time"):
        if "" in kinds[trait] and len(kinds[trait]) == 2:
            text = f"Some files name no {trait}, and are taken to be in {max(kinds[trait])}."
            yield Note("unit assumed", text)
    for finding in sorted({finding for _, own in fitted for finding in own.findings}):
        names = [member.name for member, own in fitted if finding in own.findings]
        yield Note(
            "doubtful fits",
            f"The finding {finding!r} is against the fit of {counted(len(names), 'file')}: "
            f"{listed(names, 3)}. Look at such a fit on its own, as a bias would pass into the "
            "comparison.",
        )
