"""The error that a selected function has because other terms may be the true ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from langevinfit.data.points import Points
from langevinfit.data.units import Units
from langevinfit.numerics.arrays import Floats
from langevinfit.selection.choose import Selection
from langevinfit.terms.functions.function import Function
from langevinfit.terms.psf import PSF


@dataclass(frozen=True, eq=False)
class Rivals:
    """Independent errors, each a function in the whole library, that add to the chosen terms'."""

    model: PSF  # the whole library
    standard: Function
    root: Floats  # (terms, directions), in the units of the tracks

    @classmethod
    def of(cls, selection: Selection | None, units: Units) -> Rivals | None:
        if selection is None or selection.posterior is None:
            return None
        model = selection.library.to_psf()
        return cls(model, model.standardised(units), selection.posterior.root)

    @cached_property
    def weights(self) -> Floats:
        """The root in the parameters of `standard`."""
        return self.standard.from_user(self.root)

    def at(self, points: Points) -> Floats:
        """The errors in standard units, (outputs, directions, points).

        A dropped term such as log(x) counts for nothing where it has no value.
        """
        terms = self.standard.sensitivity(np.zeros(len(self.root)), points)
        return self.weights.T @ np.nan_to_num(terms, posinf=0, neginf=0)

    def gradient_part(self) -> Rivals:
        """The errors in those terms alone that came from a potential."""
        assert self.model.basis is not None
        kept = np.array([bool(term.potential) for term in self.model.basis.terms])
        return replace(self, root=self.root * kept[:, None])
