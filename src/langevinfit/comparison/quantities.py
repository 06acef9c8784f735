"""What is compared, and its value in one file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NamedTuple, Self

import numpy as np

from langevinfit.checks import normal_quantile, positive_number
from langevinfit.comparison.exposure import exposure_bias
from langevinfit.comparison.pooling import Entry
from langevinfit.consequences.named import Named
from langevinfit.data.detections.arrays import axis_names
from langevinfit.data.reading.tables.names import spelled
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.errors import InputError
from langevinfit.expressions.parser import parse
from langevinfit.expressions.tree import Expr
from langevinfit.notes import WARNINGS
from langevinfit.results import per_track
from langevinfit.results.coefficients import check_thermal
from langevinfit.results.derived import Derived
from langevinfit.results.linear import LinearSystem
from langevinfit.results.result import Result
from langevinfit.results.si import BOLTZMANN
from langevinfit.terms.basis import LinearPSF
from langevinfit.terms.states import component_names

STIFFNESS = "stiffness"
Quantity = str | Callable[[Any], Derived]


class Measured(NamedTuple):
    """All that a comparison needs of one file, as plain data that a worker can send."""

    entries: dict[str, dict[str, Entry]]  # by the quantity, and then by the name of each entry
    faults: dict[str, str]  # why a quantity has no value in this file
    needs: dict[str, tuple[str, ...]]  # the traits in which files must agree, for each quantity
    traits: dict[str, str]  # what gives the numbers their meaning, such as the units
    findings: tuple[str, ...] = ()  # against the fit
    notes: tuple[str, ...] = ()
    fingerprint: bytes | None = None  # of the positions
    paths: tuple[Any, ...] = ()  # that no output may overwrite


@dataclass(frozen=True)
class Wanted:
    """The quantities that a user asked for."""

    quantities: dict[str, Quantity]
    parameters: bool  # whether every parameter that the fits share is wanted too
    level: float
    temperature: float | None
    length_unit: str | None  # for the stiffness, if the tracks know none

    @classmethod
    def of(cls, given: Any, level: float, temperature: Any, length_unit: str | None) -> Self:
        normal_quantile(level)
        named = {} if given is None else _by_name(given)
        if temperature is not None:
            temperature = positive_number(temperature, "temperature")
            if given is None:
                named = {STIFFNESS: STIFFNESS}
            elif STIFFNESS not in named.values():
                raise InputError(
                    f"The temperature serves only to give {STIFFNESS!r} in N/m. Add that "
                    "quantity, or leave the temperature out."
                )
        return cls(named, given is None, level, temperature, length_unit)

    def measure(self, fitted: Any, tracks: Tracks | None = None) -> Measured:
        """The quantities of one fit, or of any object that the user's functions take."""
        quantities = dict(self.quantities)
        if isinstance(fitted, Result):
            tracks = fitted.tracks
            quantities = (_parameters(fitted) if self.parameters else {}) | quantities
        elif self.parameters or any(isinstance(own, str) for own in quantities.values()):
            raise InputError(
                f"A {type(fitted).__name__} has no parameters by name. Give files, Tracks or fits, "
                "or give each quantity as a function that takes it and returns a Derived."
            )
        found = Measured({}, {}, {}, _traits(fitted))
        for name, quantity in quantities.items():
            try:
                found.entries[name], found.needs[name] = self._entries(fitted, name, quantity)
            except InputError as error:
                found.faults[name] = _on_numbers(found.traits) + str(error)
        if isinstance(fitted, Result):
            warned = tuple(code for code in fitted.codes if code in WARNINGS)
            found = found._replace(findings=warned, notes=(*fitted.tracks.notes, *fitted.notes))
        if tracks is None:
            return found
        digest = sha256(np.ascontiguousarray(tracks.positions).data).digest()
        return found._replace(fingerprint=digest, paths=tracks.paths)

    def _entries(
        self, fitted: Any, name: str, quantity: Quantity
    ) -> tuple[dict[str, Entry], tuple[str, ...]]:
        """The numbers of one quantity, and the traits on which their meaning depends."""
        needs: tuple[str, ...] = ("unit of length", "unit of time", "dynamics")
        if not isinstance(quantity, str):
            return _single_entries(name, quantity(fitted), False), needs
        if quantity == STIFFNESS and STIFFNESS not in fitted.estimates():
            return self._stiffness(fitted, name), () if self.temperature else needs[:1]
        if quantity == STIFFNESS and self.temperature:
            raise InputError(f"A parameter is named {STIFFNESS!r}, and hides it. Rename that.")
        number = fitted.derive(quantity, self.level)
        if (named := Named.read(quantity)) and quantity not in fitted.estimates():
            return _single_entries(name, number, named.is_positive), needs
        expr = parse(quantity)
        if expr.op == "name" and expr.text.startswith("spread_"):  # whose interval may reach zero
            spreads = per_track.spreads(fitted, self.level)
            number = spreads.get(expr.text.removeprefix("spread_"), number)
        numbered = [word for word in expr.names if word in fitted.estimate.named]
        for word in (word for word in numbered if re.search(r"_\d+(\[\d+\])?$", word)):
            of_memory = fitted.memory and word.startswith(("time_", "strength"))
            needs += ("number of modes" if of_memory else "number of states",)
        is_term = isinstance(fitted.model, LinearPSF) and expr.text == name in fitted.params
        positive = _is_positive(expr, _signed_names(fitted))
        entries = _single_entries(name, number, positive, "term of the force" * is_term)
        if not np.ndim(number.value):
            bias = exposure_bias(fitted, quantity, expr.names, float(number.stderr))
            entries[name] = entries[name]._replace(bias=bias)
        return entries, needs

    def _stiffness(self, fit: Result, name: str) -> dict[str, Entry]:
        """Along each axis. It holds no unit of time, and with kT = 1 needs no unit of length."""
        length = fit.data.source.outline.units_with(self.length_unit, None)[0]
        if self.temperature and not length:
            raise InputError("A stiffness in N/m needs the unit of length. Give length_unit.")
        check_thermal(fit)
        system = LinearSystem.of(fit, {})
        if self.temperature:
            trap, unit = system.trap(self.temperature, str(length), "s", self.level), "N/m"
        else:
            trap = system.trap(1 / BOLTZMANN, "m", "s", self.level)
            unit = f"kT/{length or 'length'}²"
        axes = axis_names(len(fit.D))
        names = [f"{name}_{axis}" for axis in axes] if len(axes) > 1 else [name]
        return {own: Entry(trap.stiffness[i, i], True, unit) for i, own in enumerate(names)}


def _by_name(given: Any) -> dict[str, Quantity]:
    if isinstance(given, Mapping):
        pairs = [*given.items()]
    else:
        items = given if isinstance(given, list | tuple) else [given]
        pairs = [(own if isinstance(own, str) else _name_of(own), own) for own in items]
    if not pairs or not all(isinstance(own, str) or callable(own) for _, own in pairs):
        raise InputError(
            'A quantity is a formula such as "k/D", or a function from a fit to a Derived. Give '
            "one, a list of them, or a dict of them by name."
        )
    if len(named := {str(name): own for name, own in pairs}) < len(pairs):
        raise InputError("Two quantities have the same name. Keep one, or name them in a dict.")
    return named


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "quantity"


def _parameters(fit: Result) -> dict[str, Quantity]:
    """Each as its formula. Those of single datasets are left out, as files do not share them."""
    names = (name for name in fit.estimates() if not re.search(r"\[\d+\]$", name))
    return {name: f"`{name}`" for name in names}


def _single_entries(name: str, number: Any, positive: bool, gloss: str = "") -> dict[str, Entry]:
    """An array counts as a quantity for each of its entries."""
    if not isinstance(number, Derived):
        raise InputError(
            f"It is a {type(number).__name__}, which has no interval. Return a Derived, as "
            "`fit.derive` does."
        )
    parts = np.broadcast_arrays(number.value, number.stderr, number.low, number.high)
    value, stderr, low, high = np.array(parts, float)
    bounded = np.isfinite(low) | np.isfinite(high) | (np.isfinite(value) & np.isfinite(stderr))
    if not value.size or not np.all(bounded & (low <= high) & ~np.isnan(value)):
        raise InputError("The data neither give nor bound it.")
    whole = Derived(value, stderr, low, high, number.level)
    places = {f"{name}{list(i)}" if value.size > 1 else name: i for i in np.ndindex(value.shape)}
    return {own: Entry(whole[i], positive, gloss) for own, i in places.items()}


def _signed_names(fit: Result) -> set[str]:
    """The names that may have either sign: the models' own parameters, and covariances."""
    own = fit.diffusion.params if fit.has_diffusion_model else {}
    names = {*fit.params, *own, *(f"D.{name}" for name in own)}
    names |= {word for word in fit.estimate.named if word.rpartition("_")[0] in names}
    layout = fit.data.layout
    matrix = component_names(layout.dim, 2, layout.hidden)
    pairs = zip(matrix, *np.triu_indices(layout.n_forced), strict=True)
    crossed = "|".join(re.escape(name[1:]) for name, a, b in pairs if a != b)
    known = (*fit.estimates(), *fit.dataset_estimates(), *matrix) if crossed else ()
    return names | {word for word in known if re.search(rf"({crossed})(_\d+|\[\d+\])?$", word)}


def _is_positive(expr: Expr, signed: set[str]) -> bool:
    """Whether the form of a formula keeps it from being negative."""
    if expr.op in ("name", "number"):
        return expr.text not in signed if expr.op == "name" else expr.value >= 0
    if expr.op in ("+", "*", "/", "^"):
        return all(
            _is_positive(part, signed) for part in expr.args[: 1 if expr.op == "^" else None]
        )
    return expr.op in ("exp", "sqrt", "abs")


def _on_numbers(traits: Mapping[str, str]) -> str:
    """A quantity is often missing because the data chose too few states or modes."""
    counts = (trait for trait in traits if trait.startswith("number of"))
    return "".join(f"Its {trait} is {traits[trait]}. " for trait in counts)


def _traits(fit: Any) -> dict[str, str]:
    """Those that are known of this fit."""
    if not isinstance(fit, Result):
        return {}
    outline = fit.data.source.outline
    models = [fit.force, *[fit.diffusion] * fit.has_diffusion_model]
    found = {
        "unit of length": outline.length_unit and spelled(outline.length_unit),
        "unit of time": outline.time_unit and spelled(outline.time_unit),
        "dynamics": fit.dynamics,
        "number of states": fit.states.n if fit.states else None,
        "number of modes": fit.memory.n if fit.memory else None,
        "terms": ", ".join(name for model in models for name in model.params),
        "map centre": outline.map_centre,
    }
    return {key: str(value) for key, value in found.items() if value is not None}
