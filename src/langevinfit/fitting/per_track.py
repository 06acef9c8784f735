"""What a fit needs in order to let parameters differ by track."""

from dataclasses import replace

from langevinfit.data.dataset import Dataset
from langevinfit.errors import InputError
from langevinfit.estimators.problem import FilterOptions, Problem

MOST_TRACKS = 10_000  # in a chunk: the integral holds several kilobytes for each


def for_population(problem: Problem) -> Problem:
    """The problem, checked, with no track cut between two chunks and not too many in one."""
    if not any(family and family.per_track for family in (problem.force, problem.diffusion)):
        return problem
    if not isinstance(problem.options, FilterOptions):
        raise InputError(
            "Only the filter lets parameters differ by track. Leave out eiv, huber and "
            "refinements, or leave out per_track."
        )
    if problem.data.geometry or problem.force.flexible or problem.lbfgs_iterations:
        raise InputError(
            "Parameters cannot differ by track under pair forces, neural networks or L-BFGS. Fit "
            "a formula of one particle with the default steps, or leave out per_track."
        )
    cut = any(problem.data.chunks.ask(lambda chunk: chunk.continued))
    data = problem.data.joined if cut else problem.data
    if max(data.chunks.ask(lambda chunk: chunk.tracks.n_tracks)) > MOST_TRACKS:
        source = data.source.with_at_most(MOST_TRACKS)
        data = Dataset.of(source, data.units, data.resources, data.domain)
    return replace(problem, data=data)
