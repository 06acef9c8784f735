"""Which parameters the force and the diffusion share: as asked, or as the data allow."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from langevinfit.errors import ConvergenceError, InputError
from langevinfit.estimators.filter.shared import Apart, Verdict
from langevinfit.estimators.problem import FilterOptions, Stalled
from langevinfit.fitting.extensions import Extensions
from langevinfit.fitting.recipe import ON_SHARING, Recipe
from langevinfit.fitting.shared_names import asked_names, conflict, stem, typed_in_both
from langevinfit.fitting.sparsify import with_selection
from langevinfit.notes import Note
from langevinfit.results.result import Result
from langevinfit.terms.family import Family

FALSE_ALARM = 1e-3  # the chance that a parameter which is shared is taken for two


class Claim(NamedTuple):
    """That these parameters are shared. They stand or fall together: if one is a mere namesake the
    others likely are too, and a loose one of the force's would take a sharp, wrong value from D."""

    names: tuple[str, ...]
    forced: bool  # by the user, so that it stands whatever the data say
    others: tuple[Note, ...]  # on names that cannot be shared

    def stands(self, verdict: Verdict) -> bool:
        return self.forced or verdict.chance >= FALSE_ALARM

    def noted(self, fit: Result, verdict: Verdict | None) -> Result:
        """The fit with the notes on this claim, in place of any that it has."""
        own = self._on_shared(verdict) if fit.shared else self._on_apart(verdict)
        return _with_notes(fit, own, *self.others)

    def _on_shared(self, verdict: Verdict | None) -> Note:
        text = f"The force and the diffusion share {_listed(self.names)}"
        if verdict is None:
            text += ". That is untested, as a fit for the comparison did not converge."
        elif verdict.chance < FALSE_ALARM:
            remedy = "Check both formulas, or give shared=[] to see a value in each."
            return Note(
                "sharing rejected", f"{text}, but the data reject that ({_p(verdict)}). {remedy}"
            )
        elif verdict.freedom < 1:
            text += ". The data cannot test that, as they would not determine two values."
        else:
            text += f". The data allow that ({_p(verdict)})."
        return Note("shared", text + " For a value in each, give shared=[]." * (not self.forced))

    def _on_apart(self, verdict: Verdict | None) -> Note:
        words, reason = [*dict.fromkeys(map(stem, self.names))], "no fit with one value converged"
        reason = f"the data reject a common value ({_p(verdict)})" if verdict else reason
        return Note(
            "not shared",
            f"The force and the diffusion each have their own {_listed(words)}, as {reason}. The "
            f"diffusion's go by names like `D.{self.names[0]}`. To share them all the same, give "
            f"shared={','.join(words)!r}{', or name only some' * (len(words) > 1)}.",
        )


def with_diffusion(
    recipe: Recipe, before: Result, family: Family, shared: Any
) -> tuple[Result, Claim | None]:
    """Go on from a fit with a new model of the diffusion. `shared` is the user's argument.

    Also returns the claim that it makes, if the data reject that.
    """
    before = recipe.unshared(_with_notes(before))
    claim = _claim(recipe, before, family, shared)
    if not claim.names:
        return _with_notes(recipe.with_diffusion(before, family), *claim.others), None
    tied = replace(family, shared=claim.names)
    try:
        apart = recipe.with_diffusion(before, family)
    except ConvergenceError:  # the two may be too loose to fit until they are tied
        return claim.noted(recipe.with_diffusion(before, tied), None), None
    try:
        judge = Apart(recipe.posed(apart, family), apart.estimate)
        contest = judge.against(recipe.posed(apart, tied))
    except (Stalled, InputError):  # as where one value leaves D negative
        return claim.noted(
            recipe.with_diffusion(apart, tied) if claim.forced else apart, None
        ), None
    fit, verdict = apart, contest.verdict
    if claim.stands(verdict):
        fit = recipe.concluded(apart, contest.tied.problem, contest.estimate)
    return claim.noted(fit, verdict), claim if verdict.chance < FALSE_ALARM else None


def extended(
    recipe: Recipe, plain: Result, parts: Extensions, rejected: Claim | None
) -> tuple[Result, Result]:
    """A fit with one state and no memory, and its extension by these parts.

    The lack of those may be all that spoke against a `rejected` claim, so it is tested again. The
    plain fit comes back with the new choice.
    """
    fit = recipe.extended(plain, parts.checked(plain, recipe.problem))
    if not (rejected and _is_open(rejected, plain)):
        return plain, fit
    family = replace(plain.diffusion.family, shared=() if plain.shared else rejected.names)
    try:
        rival = with_selection(
            recipe.with_diffusion(plain, family), "diffusion", plain.diffusion.selection
        )
        other = rival, recipe.extended(rival, parts.checked(rival, recipe.problem).as_chosen(fit))
    except (ConvergenceError, InputError):
        return plain, fit
    apart, tied = (other, (plain, fit)) if plain.shared else ((plain, fit), other)
    if apart[1].n_observations != tied[1].n_observations:
        return plain, fit
    verdict = Verdict.of(apart[1].log_likelihood - tied[1].log_likelihood, len(rejected.names))
    plain, chosen = tied if rejected.stands(verdict) else apart
    searched = replace(chosen.estimate, rivals=fit.estimate.rivals, trials=fit.estimate.trials)
    return rejected.noted(plain, verdict), rejected.noted(
        replace(chosen, estimate=searched), verdict
    )


def _is_open(claim: Claim, fit: Result) -> bool:
    """Whether the fit still has the parameters, and would have two free ones of each if apart."""
    families = fit.force.family, fit.diffusion.family
    models = (own.free if fit.shared else own.psf for own in families)
    return all({*claim.names} <= {*own.param_names} for own in models)


def _claim(recipe: Recipe, before: Result, family: Family, shared: Any) -> Claim:
    """What cannot be shared is refused if it was asked for, and else noted."""
    if shared is None:
        kept = {*map(stem, before.model.param_names)}  # after any selection
        names = [k for k in typed_in_both(recipe.problem.force.psf, family.psf) if stem(k) in kept]
    else:
        names = [*asked_names(shared, before.model, family.psf)]
    obstacles = {key: _obstacle(recipe, before.force.family, family, key) for key in names}
    notes = list[Note]()
    for reason in dict.fromkeys(filter(None, obstacles.values())):
        own = _listed([key for key in names if obstacles[key] == reason])
        if shared is not None:
            raise InputError(f"The force and the diffusion cannot share {own}: {reason}.")
        text = f"The force and the diffusion each have their own {own}, which they cannot share"
        notes.append(Note("not shared", f"{text}: {reason}."))
    return Claim(tuple(key for key in names if not obstacles[key]), shared is not None, (*notes,))


def _obstacle(recipe: Recipe, force: Family, diffusion: Family, name: str) -> str | None:
    """Why this parameter cannot be shared, with the remedy; None if it can."""
    if not isinstance(recipe.problem.options, FilterOptions):
        return "only the filter fits both at once. Fit the force without eiv, huber and refinements"
    if not recipe.refit:
        return "refit_force=False holds the force. Leave that out"
    if force.flexible or diffusion.flexible:
        return "a neural network is fitted on its own. Use a smaller model"
    return conflict(force, diffusion, name)


def _with_notes(fit: Result, *notes: Note) -> Result:
    """With these as its only notes on sharing."""
    rest = (note for note in fit.estimate.notes if note.code not in ON_SHARING)
    return replace(fit, estimate=replace(fit.estimate, notes=(*notes, *rest)))


def _listed(names: Sequence[str]) -> str:
    *others, last = map(repr, dict.fromkeys(map(stem, names)))
    return f"{', '.join(others)} and {last}" if others else last


def _p(verdict: Verdict) -> str:
    return f"p = {verdict.chance:.2g}" if verdict.chance > 1e-9 else "p < 1e-9"
