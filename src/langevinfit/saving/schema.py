"""The fields of a saved fit, and what each must be.

These names are the format. Once a version is released, a change needs a migration in `document`.
"""

import re
from collections.abc import Hashable
from inspect import signature
from typing import Any

import numpy as np

from langevinfit.data.dataset import MAX_DIM
from langevinfit.data.detections.inputs import Series, checked_name
from langevinfit.data.neighbours import Geometry
from langevinfit.data.tracks.tracks import Tracks
from langevinfit.expressions.tree import ZERO, Expr
from langevinfit.fitting.engine import Engine
from langevinfit.fitting.options import INTEGRATORS
from langevinfit.notes import Note
from langevinfit.saving.rules import (
    FILE_TEXT,
    FINITE,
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
from langevinfit.selection.criteria import CRITERIA
from langevinfit.selection.posterior import Posterior
from langevinfit.selection.result import SparsityResult
from langevinfit.terms.basis import MAX_TERMS, Basis, LinearPSF, Term
from langevinfit.terms.formula import Formula
from langevinfit.terms.functions.coupling import KINDS, TURNING, Coupling, Pair
from langevinfit.terms.joined import Joined
from langevinfit.terms.pairs.formula import PairFormula
from langevinfit.terms.psf import PSF
from langevinfit.terms.states import component_names

_MOST_SUBSTEPS = 100_000  # as in a simulation; with more, a filter would seem to hang

SWITCH, COUNT = instance(bool, "true or false"), whole(0, 10**9)
EXTENDED = number("a number or infinity", lambda value: not np.isnan(value))
POSITIVE = number("a positive number", lambda value: 0 < value < np.inf)
NON_NEGATIVE = number("a number from 0 up", lambda value: 0 <= value < np.inf)


# Tracks and their inputs


def _divides(bounds: Any, rows: int) -> bool:
    """Whether these bounds divide so many rows into one or more runs, of which none is empty."""
    return len(bounds) > 1 and (bounds[0], bounds[-1]) == (0, rows) and np.diff(bounds).min() > 0


def _linked(record: Any) -> Any:
    """A mask of the rows that have another before them in their track."""
    linked = np.ones(len(record.time), bool)
    linked[record.bounds[:-1]] = False
    return linked


def _steps(record: Any, column: Any) -> Any:
    """The change of a column from row to row within the tracks."""
    return np.diff(column)[_linked(record)[1:]]


def _exposed(tracks: Any) -> Any:
    """A mask of the rows that `Tracks.degrade` may have blurred, which moves times and holes."""
    return np.repeat(tracks.exposure > 0, np.diff(tracks.bounds))


def _seen(tracks: Any) -> Any:
    """Whether each row has some coordinate, unless a blur may have joined holes in several."""
    holes = np.isnan(tracks.positions)
    blank = holes.all(axis=1)
    return ~blank | (_exposed(tracks) & holes[~blank].any())


def _on_time(tracks: Any) -> Any:
    """Whether each interval is the difference of the times, to within their rounding."""
    slack = 1e-3 * tracks.interval + 1e-14 * np.abs(tracks.time)
    slack += np.where(_exposed(tracks), np.ptp(tracks.time), 0.0)
    linked = _linked(tracks)
    return np.abs(_steps(tracks, tracks.time) - tracks.interval[linked]) <= slack[linked]


def _is_label(value: Any) -> bool:
    if type(value) is tuple:
        return bool(value) and all(map(_is_label, value))
    return isinstance(value, int | float | None) or FILE_TEXT.holds(value, {})


_TRACKS = {
    "series": Record(
        Series,
        time=array("finite numbers", "knots"),
        value=array("finite numbers", "knots"),
        bounds=array("indices", "_"),
        held=SWITCH,
        where={
            "the bounds must divide the values": lambda s: _divides(s.bounds, len(s.time)),
            "the values must be of a possible size": lambda s: np.abs(s.value) < 1e150,
            "time must not run backwards": lambda s: _steps(s, s.time) >= 0,
        },
    ),
    "tracks": Record(
        Tracks,
        positions=array("finite numbers or NaN", "points", "d"),
        errors=optional(array("finite numbers or NaN", "points", "d")),
        time=array("finite numbers", "points"),
        frame=array("integers", "points"),
        interval=array("finite numbers or NaN", "points"),
        bounds=array("indices", "_"),
        labels=sequence(such("a label", _is_label), "tracks"),
        dataset=array("indices", "tracks"),
        exposure=array("finite numbers or NaN", "tracks"),
        names=sequence(TEXT, "d"),
        inputs=mapping(instance(Series, "a series")),
        length_unit=optional(TEXT),
        time_unit=optional(TEXT),
        notes=sequence(FILE_TEXT),
        map_centre=optional(sequence(FINITE, 2)),
        where={
            "the bounds must divide the points among the tracks": lambda t: (
                _divides(t.bounds, len(t.time)) and len(t.bounds) == len(t.labels) + 1
            ),
            "the datasets must be numbered in order from 0": lambda t: (
                t.dataset[0] == 0 and set(np.diff(t.dataset).tolist()) <= {0, 1}
            ),
            "each point must have a position": _seen,
            "the frames of a track must rise": lambda t: _steps(t, t.frame) > 0,
            "the intervals must be positive, and NaN where a track starts": lambda t: np.where(
                _linked(t), t.interval > 0, np.isnan(t.interval)
            ),
            "the intervals must agree with the times": _on_time,
            "no exposure may be negative": lambda t: ~(t.exposure < 0),
            "each input must have a usable name, and values for every track": lambda t: all(
                checked_name(key) and len(s.bounds) == len(t.bounds) for key, s in t.inputs.items()
            ),
            "the map's centre must be a longitude and a latitude": lambda t: (
                np.abs(t.map_centre or (0, 0)) <= (360, 90)
            ),
        },
    ),
}


# Bases, formulas and pair terms


def _is_key(value: Any) -> bool:
    """Whether it is hashable all the way down."""
    return all(map(_is_key, value)) if isinstance(value, tuple) else isinstance(value, Hashable)


def _is_setting(value: Any) -> bool:
    return len(value) == 2 and TEXT.holds(value[0], {}) and FINITE.holds(value[1], {})


def _fits_in(pair: Pair, dim: int) -> bool:
    return pair.coupling.space + (pair.coupling.kind == TURNING) <= dim


_DIM, _RANK = whole(1, MAX_DIM), whole(0, 2)
_EXPRESSION, _TERM = instance(Expr, "an expression"), instance(Term, "a term")
_PAIR = instance(Pair, "a pair")
MODEL, BASIS = instance(PSF, "a model"), instance(Basis, "a basis")

_MODELS = {
    "basis": Record(
        Basis,
        dim=_DIM,
        rank=_RANK,
        terms=sequence(_TERM),
        known=sequence(_TERM),
        sums_to_one=SWITCH,
        hidden=sequence(TEXT),
        where={
            "each term must have one part for each component": lambda b: (
                {len(t.parts) for t in b.terms + b.known}
                <= {len(component_names(b.dim, b.rank, b.hidden))}
            ),
            "a pair term must suit the dimension": lambda b: all(
                _fits_in(t.pair, b.dim) for t in b.terms + b.known if t.pair
            ),
        },
    ),
    "term": Record(
        Term,
        parts=sequence(_EXPRESSION),
        label=TEXT,
        group=such("a key", _is_key),
        potential=optional(_EXPRESSION),
        pair=optional(_PAIR),
        where={
            "a pair must have a kernel in r alone, and no other part": lambda t: (
                not t.pair or (t.pair.kernel.names <= {"r"} and set(t.parts) == {ZERO})
            )
        },
    ),
    "linear": Record(LinearPSF, library=BASIS),
    "formula": Record(
        Formula,
        texts=sequence(TEXT),
        form=one_of("scalar", "axes", "matrix", "potential"),
        dim=_DIM,
        rank=_RANK,
        inputs=sequence(TEXT),
        per_dataset=sequence(TEXT),
        per_track=sequence(TEXT),
        datasets=whole(1, 10**9),
        held=sequence(such("a name and a finite number", _is_setting)),
        hidden=sequence(TEXT),
        where={
            "the number of texts must suit the form": lambda f: (
                len(f.texts) == (f.dim + len(f.hidden)) ** {"axes": 1, "matrix": 2}.get(f.form, 0)
            ),
            "the rank must suit the form": lambda f: (
                f.rank == {"potential": 1, "matrix": 2}.get(f.form, f.rank)
            ),
        },
    ),
    "pair formula": Record(
        PairFormula,
        pair=_PAIR,
        dim=_DIM,
        where={"the pair must suit the dimension": lambda f: _fits_in(f.pair, f.dim)},
    ),
    "sum": Record(
        Joined, parts=sequence(MODEL), where={"a part is needed": lambda s: len(s.parts)}
    ),
    "pair": Record(Pair, coupling=instance(Coupling, "a coupling"), kernel=_EXPRESSION),
    "coupling": Record(
        Coupling,
        kind=one_of(*KINDS),
        geometry=instance(Geometry, "a geometry"),
        types=TEXT,
        on=FINITE,
        by=FINITE,
        mutual=SWITCH,
    ),
    "geometry": Record(
        Geometry,
        box=sequence(NON_NEGATIVE),
        cutoff=number("above zero", lambda v: v > 0),
        where={"the box must have 1 to 3 sides": lambda g: 1 <= len(g.box) <= 3},
    ),
}


# A search, and its choice of terms


def _is_support(terms: Any, library: int) -> bool:
    return len(set(terms)) == len(terms) and all(term < library for term in terms)


_INDEX = whole(0, MAX_TERMS)
_SUPPORTS = sequence(sequence(_INDEX, kind=list), "sizes", list)
_INFORMATION = sequence(number("a number below infinity", lambda v: v < np.inf), "sizes", list)

_CHANCE = number("from 0 to 1", lambda v: 0 <= v <= 1)

_SELECTIONS = {
    "posterior": Record(
        Posterior,
        probability=_CHANCE,
        inclusion=array("finite numbers", "terms"),
        rivals=sequence(sequence(_INDEX), "rivals"),
        rival_probabilities=sequence(_CHANCE, "rivals"),
        root=array("finite numbers", "terms", "_"),
        where={
            "each term must have a probability": lambda p: (p.inclusion >= 0) & (p.inclusion <= 1),
            "the rivals must have the terms of the library": lambda p: all(
                _is_support(terms, len(p.inclusion)) for terms in p.rivals
            ),
        },
    ),
    "search": Record(
        SparsityResult,
        p=_INDEX,
        total_info=FINITE,
        method=TEXT,
        best_info_by_k=_INFORMATION,
        best_support_by_k=_SUPPORTS,
        best_coeffs_by_k=sequence(optional(array("finite numbers", "_")), "sizes", list),
        second_info_by_k=_INFORMATION,
        second_support_by_k=_SUPPORTS,
        where={
            "there must be an entry for each size": lambda s: len(s.best_info_by_k) == s.p + 1,
            "each support must have its size in distinct terms": lambda s: all(
                _is_support(terms, s.p) and len(terms) == (k if info > -np.inf else 0)
                for supports, infos in (
                    (s.best_support_by_k, s.best_info_by_k),
                    (s.second_support_by_k, s.second_info_by_k),
                )
                for k, (terms, info) in enumerate(zip(supports, infos, strict=True))
            ),
            "each term of a support must have a coefficient": lambda s: all(
                len(terms) == (0 if values is None else len(values))
                for terms, values in zip(s.best_support_by_k, s.best_coeffs_by_k, strict=True)
            ),
        },
    ),
    "selection": Record(
        Selection,
        library=BASIS,
        names=sequence(TEXT),
        search=instance(SparsityResult, "a search"),
        criterion=one_of(*CRITERIA),
        p=number("between 0 and 1", lambda v: 0 < v < 1),
        tau=POSITIVE,
        gamma=number("from 0 to 1", lambda v: 0 <= v <= 1),
        support=sequence(_INDEX),
        certified=SWITCH,
        runner_up=optional(sequence(_INDEX)),
        margin=EXTENDED,
        drop_costs=mapping(EXTENDED),
        restored=sequence(_INDEX),
        posterior=optional(instance(Posterior, "a posterior")),
        where={
            "the posterior must be of the library": lambda s: (
                s.posterior is None or len(s.posterior.inclusion) == len(s.library)
            ),
            "a runner-up must have a finite margin": lambda s: (
                s.runner_up is None or np.isfinite(s.margin)
            ),
            "the search must be of the library": lambda s: s.search.p == len(s.library),
            "the terms must be those of the library": lambda s: (
                {*s.drop_costs} <= {*s.library.labels} <= {*s.names}
                and all(
                    _is_support(t or (), s.search.p) for t in (s.support, s.runner_up, s.restored)
                )
            ),
        },
    ),
}


# The whole fit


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
    model=MODEL,
    fixed=mapping(FINITE),
    bounds=mapping(sequence(EXTENDED, 2)),
    theta=array("finite numbers", "parameters"),
    centre=mapping(FINITE),
    theta_about_centre=array("finite numbers", "parameters"),
    selection=optional(instance(Selection, "a selection")),
)

DATASETS = Record(
    dict,
    groups=array("indices", "datasets"),
    Lambda=array("finite numbers", "datasets", "d", "d"),
    root=array("finite numbers", "_", "_"),
    error_scales=array("finite numbers", "groups"),
    where={
        "the groups must be numbered from 0, with an error scale for each": lambda f: (
            np.array_equal(np.unique(f.groups), np.arange(len(f.error_scales)))
        ),
    },
)

NAMED = Record(
    dict,
    names=sequence(TEXT, "named"),
    values=array("finite numbers", "named"),
    root=array("finite numbers", "named", "_"),
)

FIT = Record(
    dict,
    estimator=such(
        "the name of an estimator",
        lambda v: type(v) is str and re.fullmatch(r"filter|plain|([0-9]+% )?skip-trick", v),
    ),
    notes=sequence(instance(Note, "a note")),
    iterations=COUNT,
    substeps=COUNT,
    log_likelihood=number("a finite number or NaN", lambda v: not np.isinf(v)),
    exposure=optional(POSITIVE),
    error_scale=optional(NON_NEGATIVE),
    D=array("finite numbers", "forced", "forced"),
    Lambda=array("finite numbers", "d", "d"),
    hidden=sequence(TEXT),
    shared=sequence(TEXT),
    datasets=optional(instance(dict, "a dict")),
    named=optional(instance(dict, "a dict")),
    memory=optional(instance(dict, "a dict")),
    states=optional(instance(dict, "a dict")),
    discovery=optional(instance(dict, "a dict")),
    inertia=SWITCH,
    population=optional(instance(dict, "a dict")),
    offsets=sequence(instance(dict, "a dict"), kind=list),
    tracks=instance(Tracks, "tracks"),
    sources=sequence(FILE_TEXT, kind=list),
    functions=sequence(instance(dict, "a dict"), kind=list),
    covariance_root=array("finite numbers", "joint", "_"),
    null_space=array("finite numbers", "joint", "_"),
    observations=array("finite numbers", "d"),
    outliers=mapping(array("indices", "_")),
    open_share=number("from 0 to 1", lambda v: 0 <= v <= 1 + 1e-6),
    sample_rows=array("indices", "sample"),
    sample_states=array("finite numbers", "state", "sample"),
    first_states=array("finite numbers", "_", "state"),
    integrator=one_of(*INTEGRATORS),
    n_substeps=optional(whole(1, _MOST_SUBSTEPS)),
    refinement=number("from 0.01 to 1", lambda v: 0.01 <= v <= 1),
    typical_D=array("finite numbers", "forced", "forced"),
    filter=instance(dict, "a dict"),
    calls=sequence(such("an engine's method with its keywords", _is_call)),
    where={
        "there must be a force, and at most one diffusion": lambda f: len(f.functions) in (1, 2),
        "D and the states must have the dimension of the tracks": lambda f: (
            len(f.D) - len(f.hidden)
            == len(f.Lambda)
            == f.tracks.dim
            == (len(f.sample_states) - len(f.hidden)) / (1 + f.inertia)
            > 0
        ),
        "D and Lambda must be symmetric": lambda f: (
            _is_symmetric(f.D).all() & _is_symmetric(f.Lambda).all()
        ),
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
        "the filter must list each kind of outlier": lambda f: not f.filter or len(f.outliers) == 3,
        "only the filter has offsets": lambda f: bool(f.filter) or not f.offsets,
        "the sample must not be empty": lambda f: len(f.sample_rows),
        "the first call must be infer_force": lambda f: (
            bool(f.calls) and f.calls[0][0] == "infer_force"
        ),
    },
)

# Each object that is saved under a tag of its own.
RECORDS = _TRACKS | _MODELS | _SELECTIONS
RECORDS["note"] = Record(Note, code=TEXT, text=FILE_TEXT)
