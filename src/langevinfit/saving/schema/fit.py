"""The saved fields of a whole fit, and of its force and its diffusion."""

import re
from inspect import signature
from typing import Any

import numpy as np

from langevinfit.data.tracks.tracks import Tracks
from langevinfit.fitting.engine import Engine
from langevinfit.fitting.options import INTEGRATORS
from langevinfit.notes import Note
from langevinfit.saving.schema.models import MODEL
from langevinfit.saving.schema.rules import (
    COUNT,
    EXTENDED,
    FILE_TEXT,
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    SWITCH,
    TEXT,
    Record,
    array,
    instance,
    mapping,
    number,
    one_of,
    optional,
    sequence,
    such,
    whole,
)
from langevinfit.selection.choose import Selection

_MOST_SUBSTEPS = 100_000  # as in a simulation; with more, a filter would seem to hang


def _is_call(value: Any) -> bool:
    """Whether it is a method that an engine records, with keywords which that method takes."""
    try:
        name, keywords = value
        signature(getattr(Engine, name).__wrapped__).bind(None, **keywords)
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _is_symmetric(matrix: Any) -> Any:
    scale = np.sqrt(np.abs(np.diag(matrix)))
    return np.abs(matrix - matrix.T) <= 1e-6 * np.outer(scale, scale) + 1e-12 * scale.max() ** 2


FUNCTION = Record(
    dict,
    {
        "model": MODEL,
        "fixed": mapping(FINITE),
        "bounds": mapping(sequence(EXTENDED, 2)),
        "theta": array("finite numbers", "parameters"),
        "centre": mapping(FINITE),
        "theta_about_centre": array("finite numbers", "parameters"),
        "selection": optional(instance(Selection, "a selection")),
    },
)

RECORDS = {"note": Record(Note, {"code": TEXT, "text": FILE_TEXT})}

FIT = Record(
    dict,
    {
        "estimator": such(
            "the name of an estimator",
            lambda v: type(v) is str and re.fullmatch(r"filter|plain|([0-9]+% )?skip-trick", v),
        ),
        "notes": sequence(instance(Note, "a note")),
        "iterations": COUNT,
        "substeps": COUNT,
        "log_likelihood": number("a finite number or NaN", lambda v: not np.isinf(v)),
        "exposure": optional(POSITIVE),
        "error_scale": optional(NON_NEGATIVE),
        "D": array("finite numbers", "d", "d"),
        "Lambda": array("finite numbers", "d", "d"),
        "inertia": SWITCH,
        "tracks": instance(Tracks, "tracks"),
        "sources": sequence(FILE_TEXT, kind=list),
        "functions": sequence(instance(dict, "a dict"), kind=list),
        "covariance_root": array("finite numbers", "joint", "_"),
        "null_space": array("finite numbers", "joint", "_"),
        "observations": array("finite numbers", "d"),
        "outliers": mapping(array("indices", "_")),
        "open_share": number("from 0 to 1", lambda v: 0 <= v <= 1 + 1e-6),
        "sample_rows": array("indices", "sample"),
        "sample_states": array("finite numbers", "state", "sample"),
        "first_states": array("finite numbers", "_", "state"),
        "integrator": one_of(*INTEGRATORS),
        "n_substeps": optional(whole(1, _MOST_SUBSTEPS)),
        "refinement": number("from 0.01 to 1", lambda v: 0.01 <= v <= 1),
        "typical_D": array("finite numbers", "d", "d"),
        "filter": instance(dict, "a dict"),
        "calls": sequence(such("an engine's method with its keywords", _is_call)),
    },
    {
        "there must be a force, and at most one diffusion": lambda f: len(f.functions) in (1, 2),
        "D and the states must have the dimension of the tracks": lambda f: (
            len(f.D) == f.tracks.dim == len(f.sample_states) / (1 + f.inertia) > 0
        ),
        "D and Lambda must be symmetric": lambda f: _is_symmetric(f.D) & _is_symmetric(f.Lambda),
        "the covariance must have no more directions than parameters": lambda f: (
            max(f.covariance_root.shape[1], f.null_space.shape[1]) <= len(f.null_space)
        ),
        "the observations must be counts of the points": lambda f: (
            (f.observations % 1 == 0)
            & (f.observations >= 0)
            & (f.observations <= f.tracks.n_points)
        ),
        "the outliers must be of known kinds": lambda f: (
            {*f.outliers} <= {"mislink", "frozen", "jump"}
        ),
        "the sample must not be empty": lambda f: len(f.sample_rows),
        "the first call must be infer_force": lambda f: (
            bool(f.calls) and f.calls[0][0] == "infer_force"
        ),
    },
)
