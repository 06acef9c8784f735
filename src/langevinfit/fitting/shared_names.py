"""The names that a force and a diffusion have in common, and the settings that go with them."""

from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from langevinfit.errors import InputError
from langevinfit.terms.family import Family
from langevinfit.terms.formula import Formula
from langevinfit.terms.joined import Joined
from langevinfit.terms.pairs.formula import PairFormula
from langevinfit.terms.psf import PSF

_OPEN = -np.inf, np.inf


def stem(name: str) -> str:
    """The name as it was typed: k for k[1], which is the k of one dataset."""
    return name.split("[")[0]


def typed_in_both(force: PSF, diffusion: PSF) -> tuple[str, ...]:
    """The diffusion's parameters whose names were typed in a formula of each model."""
    words = {*map(stem, _typed(force))}
    return tuple(key for key in _typed(diffusion) if stem(key) in words)


def asked_names(given: Any, force: PSF, diffusion: PSF) -> tuple[str, ...]:
    """The diffusion's parameters that the argument `shared` names."""
    words = given.split(",") if isinstance(given, str) else given
    if not (isinstance(words, list | tuple) and all(isinstance(word, str) for word in words)):
        raise InputError('shared must be the name of a parameter, or a list such as ["a", "b"].')
    ours, theirs = ({*own.param_names, *map(stem, own.param_names)} for own in (force, diffusion))
    words, common = [word.strip() for word in words], sorted(ours & theirs)
    for word in (word for word in words if word not in common):
        lacking = "the diffusion" if word in ours else "the force" if word in theirs else "either"
        if close := get_close_matches(word, common, 1):
            remedy = f"Did you mean {close[0]!r}?"
        else:
            remedy = "Give it the same name in both, or leave it out."
        raise InputError(f"{word!r} is no parameter of {lacking}, so it is not shared. {remedy}")
    return tuple(key for key in diffusion.param_names if key in words or stem(key) in words)


def conflict(force: Family, diffusion: Family, name: str) -> str | None:
    """Why the two cannot have this parameter of the diffusion in common, with the remedy."""
    if name not in force.psf.param_names:
        return "it differs by dataset in only one of them. Name it in per_dataset of both"
    if (name in force.per_track) != (name in diffusion.per_track):
        return (
            "it differs by track in only one of them. Let it differ in both, with per_track= (the "
            f"command calls the diffusion's `D.{name}`)"
        )
    values = {own.fixed[name] for own in (force, diffusion) if name in own.fixed}
    low, high = _bounds(force, diffusion, name)
    if len(values) > 1:
        return "it is fixed at two different values. Fix it in only one of them"
    if low >= high or any(not low <= value <= high for value in values):
        return "its bounds in one of them exclude what the other allows. Change either"
    return None


def agreed(force: Family, diffusion: Family) -> tuple[Family, Family]:
    """Both, with a shared parameter fixed or bounded in each if it is in either.

    A family that this does not change comes back itself.
    """
    pair = force, diffusion
    names = [key for key in diffusion.shared if all(key in own.psf.param_names for own in pair)]
    fixed = {key: own.fixed[key] for own in pair for key in names if key in own.fixed}
    bounds = {key: ends for key in names if (ends := _bounds(*pair, key)) != _OPEN}

    def with_those(own: Family) -> Family:
        new = replace(own, fixed={**own.fixed, **fixed}, bounds={**own.bounds, **bounds})
        return own if (new.fixed, new.bounds) == (own.fixed, own.bounds) else new

    return with_those(force), with_those(diffusion)


def _bounds(force: Family, diffusion: Family, name: str) -> tuple[float, float]:
    lows, highs = zip(*(own.bounds.get(name, _OPEN) for own in (force, diffusion)), strict=True)
    return max(lows), min(highs)


def _typed(psf: PSF) -> list[str]:
    parts = psf.parts if isinstance(psf, Joined) else (psf,)
    formulas = (part for part in parts if isinstance(part, Formula | PairFormula))
    return [key for part in formulas for key in part.param_names]
