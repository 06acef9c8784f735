"""Which of the command's formulas `--per-track` refers to."""

from collections.abc import Sequence
from dataclasses import replace

from langevinfit.errors import InputError
from langevinfit.terms.formula import Formula
from langevinfit.terms.joined import Joined
from langevinfit.terms.psf import PSF


def with_per_track(names: Sequence[str], F: PSF, D: PSF | None) -> tuple[PSF, PSF | None]:
    """The force and the diffusion. Where both have an `a`, the diffusion's is `D.a`."""
    if names and isinstance(F, Joined):
        raise InputError("Parameters cannot differ by track under --pairs. Leave out either.")
    force, diffusion = (own.param_names if isinstance(own, Formula) else () for own in (F, D))
    of_force = tuple(name for name in names if name in force)
    of_diffusion = tuple(name.removeprefix("D.") for name in names if name not in force)
    if unknown := [name for name in of_diffusion if name not in diffusion]:
        raise InputError(
            f"--per-track names {unknown[0]!r}, which is no parameter of a formula in --force or "
            "--diffusion. For a D of each track, give --diffusion 'exp(g)' --per-track g."
        )
    F = replace(F, per_track=of_force) if isinstance(F, Formula) else F
    return F, replace(D, per_track=of_diffusion) if isinstance(D, Formula) else D
