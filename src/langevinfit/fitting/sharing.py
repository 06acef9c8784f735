"""Which parameters the force and the diffusion share: as asked, or as the data allow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langevinfit.errors import ConvergenceError, InputError
from langevinfit.estimators.filter.shared import Apart, Contest
from langevinfit.estimators.problem import FilterOptions, Stalled
from langevinfit.fitting.recipe import Recipe
from langevinfit.fitting.shared_names import asked_names, conflict, stem, typed_in_both
from langevinfit.notes import Note
from langevinfit.results.result import Result
from langevinfit.terms.family import Family

FALSE_ALARM = 1e-3  # the chance that a parameter which is shared is taken for two
Names = tuple[str, ...]


def with_diffusion(recipe: Recipe, before: Result, family: Family, shared: Any) -> Result:
    """Go on from a fit with a new model of the diffusion. `shared` is the user's argument."""
    before, force = recipe.unshared(before), recipe.problem.force
    if shared is None:
        names = typed_in_both(force.psf, family.psf)
        names = tuple(key for key in names if _is_kept(key, before))
    else:
        names = asked_names(shared, before.model, family.psf)
    obstacles = {key: _obstacle(recipe, before.force.family, family, key) for key in names}
    notes = list[Note]()
    for reason in dict.fromkeys(filter(None, obstacles.values())):
        own = _listed([key for key in names if obstacles[key] == reason])
        if shared is not None:
            raise InputError(f"The force and the diffusion cannot share {own}: {reason}.")
        text = f"The force and the diffusion each have their own {own}, which they cannot share"
        notes.append(Note("not shared", f"{text}: {reason}."))
    if names := tuple(key for key in names if not obstacles[key]):
        fit, further = _tested(recipe, before, family, names, forced=shared is not None)
        notes += further
    else:
        fit = recipe.with_diffusion(before, family)
    return replace(fit, estimate=replace(fit.estimate, notes=(*notes, *fit.estimate.notes)))


def _is_kept(name: str, fit: Result) -> bool:
    """Whether the force still has it, after any selection."""
    return stem(name) in map(stem, fit.model.param_names)


def _obstacle(recipe: Recipe, force: Family, diffusion: Family, name: str) -> str | None:
    """Why this parameter cannot be shared, with the remedy; None if it can."""
    if not isinstance(recipe.problem.options, FilterOptions):
        return "only the filter fits both at once. Fit the force without eiv, huber and refinements"
    if not recipe.refit:
        return "refit_force=False holds the force. Leave that out"
    if force.flexible or diffusion.flexible:
        return "a neural network is fitted on its own. Use a smaller model"
    return conflict(force, diffusion, name)


def _tested(
    recipe: Recipe, before: Result, family: Family, names: Names, forced: bool
) -> tuple[Result, list[Note]]:
    """The fit that shares these names, or unless it is `forced`, the one that shares none.

    They stand or fall together. If one is a mere namesake the others likely are too, and a loose
    parameter of the force would then take a sharp and wrong value from the diffusion.
    """
    tied = replace(family, shared=names)
    try:
        apart = recipe.with_diffusion(before, family)
    except ConvergenceError:  # the two may be too loose to fit until they are tied
        return recipe.with_diffusion(before, tied), [_on_shared(names, None, forced)]
    try:
        judge = Apart(recipe.posed(apart, family), apart.estimate)
        contest = judge.against(recipe.posed(apart, tied))
    except (Stalled, InputError):  # as where one value leaves D negative
        if not forced:
            return apart, [_on_rejected(names, "no fit with a common value was found")]
        return recipe.with_diffusion(apart, tied), [_on_shared(names, None, forced)]
    rejected = contest.chance < FALSE_ALARM
    if rejected and not forced:
        return apart, [_on_rejected(names, f"the data reject a common value ({_p(contest)})")]
    fit = recipe.concluded(apart, contest.tied.problem, contest.estimate)
    return fit, [_on_forced(names, contest) if rejected else _on_shared(names, contest, forced)]


def _listed(names: Sequence[str]) -> str:
    *others, last = map(repr, dict.fromkeys(map(stem, names)))
    return f"{', '.join(others)} and {last}" if others else last


def _p(contest: Contest) -> str:
    return f"p = {contest.chance:.2g}" if contest.chance > 1e-9 else "p < 1e-9"


def _on_shared(names: Names, contest: Contest | None, forced: bool) -> Note:
    if contest is None:
        verdict = "That is untested, as a fit for the comparison did not converge."
    elif contest.freedom < 1:
        verdict = "The data cannot test that, as they would not determine two values."
    else:
        verdict = f"The data allow that ({_p(contest)})."
    remedy = " For a value in each, give shared=[]." * (not forced)
    return Note("shared", f"The force and the diffusion share {_listed(names)}. {verdict}{remedy}")


def _on_rejected(names: Names, reason: str) -> Note:
    words = [*dict.fromkeys(map(stem, names))]
    return Note(
        "not shared",
        f"The force and the diffusion each have their own {_listed(names)}, as {reason}. The "
        f"diffusion's go by names like `D.{names[0]}`. To share them all the same, give "
        f"shared={','.join(words)!r}{', or name only some' * (len(words) > 1)}.",
    )


def _on_forced(names: Names, contest: Contest) -> Note:
    return Note(
        "sharing rejected",
        f"The force and the diffusion share {_listed(names)}, but the data reject that "
        f"({_p(contest)}). Check both formulas, or give shared=[] to see a value in each.",
    )
