"""The models among which the search chooses, as calls of an engine and as options of a command."""

from __future__ import annotations

from math import comb
from typing import Any, NamedTuple

from langevinfit.data.layout import state_names
from langevinfit.terms.formula import formula
from langevinfit.terms.libraries import fourier, monomials, symmetric_matrix_basis

# The forces that are formulas, along an axis {0}. With inertia each gains a friction.
FREE, FLOWING, CENTRAL, TETHERED = "free", "flowing", "central", "tethered"
_PULLS = {FREE: "", FLOWING: "f{0}", CENTRAL: "-k*({0} - c{0})", TETHERED: "-k*({0} - c{0})"}
BY_TRACK = "by track"  # a diffusion


class Call(NamedTuple):
    """One step of an engine, and two ways to type it."""

    method: str
    keywords: dict[str, Any]
    code: str  # its arguments in Python
    options: tuple[str, ...]


class Space(NamedTuple):
    """What all the candidates for one recording share."""

    dim: int
    period: float | None
    depth: float | None
    has_errors: bool  # for each point, which leave the states no noise of their own


class Candidate(NamedTuple):
    """A number stands for the degree of a polynomial or, with a period, for so many harmonics."""

    inertia: bool = False
    force: str | int = 1
    diffusion: str | int = 0
    memory: str | None = None  # its kind
    modes: int | None = None  # None for a power law
    states: int = 1
    switching: bool | None = None  # None until the data have chosen
    vary: tuple[str, ...] = ()

    @property
    def without_states(self) -> Candidate:
        return self._replace(states=1, switching=None, vary=())

    @property
    def by_track(self) -> bool:
        return self.force == TETHERED or self.diffusion == BY_TRACK

    @property
    def varies(self) -> bool:
        """Whether D is a function of the position or the velocity."""
        return isinstance(self.diffusion, int) and self.diffusion > 0

    def is_curved(self, space: Space) -> bool:
        """Whether the force is not linear."""
        return isinstance(self.force, int) and (self.force > 1 or space.period is not None)

    def terms(self, space: Space) -> int:
        """The number of coefficients in a polynomial or periodic force."""
        if isinstance(self.force, str):
            return 0
        if space.period is not None:
            return int(space.dim * (2 * self.force + 1) ** space.dim)
        return space.dim * comb(space.dim * (1 + self.inertia) + self.force, self.force)

    def calls(self, space: Space) -> list[Call]:
        found = [self._force(space)]
        found += [self._diffusion(space)] if self.diffusion else []
        if self.memory:
            options = "--memory", self.memory.replace(" ", "-"), *_option("--modes", self.modes)
            found.append(_plain("infer_memory", {"kind": self.memory, "n": self.modes}, options))
        return found + ([self._states(space)] if self.states > 1 else [])

    def _force(self, space: Space) -> Call:
        dim, period, names = space.dim, space.period, state_names(space.dim)
        if isinstance(self.force, str):
            pull = _PULLS[self.force]
            pull += (" - g*{1}" if pull else "-g*{1}") * self.inertia
            texts = [pull.format(*names[a::dim]) or "0" for a in range(dim)]
            centres = [f"c{x}" for x in names[:dim] if self.force == TETHERED]
            return _typed("infer_force", "F", "--force", texts, centres)
        if period is None:
            code = f"lf.monomials({self.force}, dim={dim}{', velocity=True' * self.inertia})"
            basis = monomials(self.force, dim, self.inertia)
            return Call("infer_force", {"F": basis}, code, _option("--order", self.force))
        basis = fourier(self.force, dim, period)
        code = f"lf.fourier({self.force}, dim={dim}, period={period!r})"
        if self.inertia:
            linear = monomials(1, dim, velocity=True)
            friction = [label for label in linear.labels if "v" in label]
            basis += linear[friction]
            code += f" + lf.monomials(1, dim={dim}, velocity=True)[{friction!r}]"
        options = *_option("--harmonics", self.force), *_option("--period", period)
        return Call("infer_force", {"F": basis}, code, options)

    def _diffusion(self, space: Space) -> Call:
        dim, period, order = space.dim, space.period, self.diffusion
        if isinstance(order, str):
            return _typed("infer_diffusion", "basis", "--diffusion", ["exp(logD)"], ["logD"])
        basis = symmetric_matrix_basis(dim, order, self.inertia)
        code = f"lf.symmetric_matrix_basis({dim}, {order}{', velocity=True' * self.inertia})"
        if period is not None:
            basis = fourier(order, dim, period, rank="matrix")
            code = f"lf.fourier({order}, dim={dim}, period={period!r}, rank='matrix')"
        return Call("infer_diffusion", {"basis": basis}, code, _option("--diffusion", order))

    def _states(self, space: Space) -> Call:
        given = {"n": self.states, "vary": [*self.vary], "switching": self.switching}
        options = (
            *_option("--states", self.states),
            *_option("--vary", ",".join(self.vary)),
            *_option("--switching", {None: None, True: "yes", False: "no"}[self.switching]),
            *_option("--depth", space.depth),
        )
        return _plain("infer_states", given | {"depth": space.depth}, options)


def _option(name: str, value: Any) -> tuple[str, ...]:
    return () if value is None else (name, str(value))


def _plain(method: str, given: dict[str, Any], options: tuple[str, ...]) -> Call:
    given = {key: value for key, value in given.items() if value is not None}
    code = ", ".join(f"{key}={value!r}" for key, value in given.items())
    return Call(method, given, code, options)


def _typed(method: str, keyword: str, option: str, texts: list[str], per_track: list[str]) -> Call:
    code = f"lf.formula({texts!r}{f', per_track={per_track!r}' * bool(per_track)})"
    options = [own for text in texts for own in (option, text)]
    options += _option("--per-track", ",".join(per_track) or None)
    return Call(method, {keyword: formula(texts, per_track=per_track)}, code, tuple(options))
