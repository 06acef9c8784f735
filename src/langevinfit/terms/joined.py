"""The sum of models of different kinds, such as a basis and a nonlinear pair kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from langevinfit.data.neighbours import Geometry
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.data.units import Units
from langevinfit.errors import InputError
from langevinfit.expressions.tree import ZERO, Expr, total
from langevinfit.numerics.arrays import Floats
from langevinfit.terms.basis import Basis
from langevinfit.terms.functions.combine import Mixed, Sum
from langevinfit.terms.functions.coupling import Coupling
from langevinfit.terms.functions.function import Function
from langevinfit.terms.psf import PSF


@dataclass(frozen=True, repr=False)
class Joined(PSF):
    parts: tuple[PSF, ...]

    @classmethod
    def of(cls, *models: PSF | Basis) -> Joined:
        psfs = (model.to_psf() if isinstance(model, Basis) else model for model in models)
        return cls(tuple(p for psf in psfs for p in (psf.parts if isinstance(psf, cls) else [psf])))

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.param_names)

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(symbol for part in self.parts for symbol in part.symbols)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset[str]().union(*(part.variables for part in self.parts))

    @cached_property
    def expressions(self) -> tuple[Expr, ...] | None:
        known = [part.expressions for part in self.parts if part.expressions is not None]
        if len(known) < len(self.parts):
            return None
        return tuple(map(total, zip(*known, strict=True)))

    @property
    def kernels(self) -> dict[Coupling, Expr]:
        sums: dict[Coupling, Expr] = {}
        for part in self.parts:
            sums |= {key: sums.get(key, ZERO) + kernel for key, kernel in part.kernels.items()}
        return sums

    @property
    def geometry(self) -> Geometry | None:
        return Geometry.shared([part.geometry for part in self.parts if part.geometry])

    @property
    def periods(self) -> Floats:
        if self.expressions is not None:
            return super().periods
        return np.fmax.reduce([part.periods for part in self.parts])

    @cached_property
    def basis(self) -> Basis | None:
        bases = [part.basis for part in self.parts if part.basis is not None]
        return reduce(add, bases) if len(bases) == len(self.parts) else None

    @property
    def initial(self) -> dict[str, float]:
        """The parts' starting values. Beside a JAX function, linear parts start from zero."""
        linear = (p for p in self.parts if self.expressions is None and p.basis is not None)
        zeros = {name: 0.0 for part in linear for name in part.param_names}
        return zeros | {key: value for part in self.parts for key, value in part.initial.items()}

    def bind(self, tracks: Tracks, rank: int) -> Joined:
        joined = Joined(tuple(part.bind(tracks, rank) for part in self.parts))
        if len({part.shape for part in joined.parts}) > 1:
            raise InputError("The parts of a sum need the same dimension and the same rank.")
        if twice := [name for name, count in Counter(joined.param_names).items() if count > 1]:
            raise InputError(f"Two parts of the sum have a parameter {twice[0]!r}. Rename one.")
        return joined

    def holding(self, values: Mapping[str, float]) -> Joined:
        shares = ({k: values[k] for k in part.param_names if k in values} for part in self.parts)
        return Joined(tuple(p.holding(share) for p, share in zip(self.parts, shares, strict=True)))

    def standardised(self, units: Units) -> Function:
        if self.basis is not None:
            return self.basis.to_psf().standardised(units)
        # The search for a start works in the user's own parameters.
        parts = [part.standardised(units) for part in self.parts]
        parts = [Mixed(f, f.from_user(np.eye(f.n_params))) if f.linear else f for f in parts]
        ends = np.cumsum([0, *(function.n_params for function in parts)])
        whole = Sum(parts, list(map(range, ends, ends[1:])))
        whole.to_user = np.eye(ends[-1])
        return whole

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))
