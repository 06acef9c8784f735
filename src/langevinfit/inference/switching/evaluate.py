"""The likelihood of a model with states, with its score and the outer products of that."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.discretise.substeps import is_exact, least_rate
from langevinfit.inference.evaluate import lineariser
from langevinfit.inference.filtered import Filtered, Gaussian, Linearisation
from langevinfit.inference.switching.sweep import SwitchingSweep
from langevinfit.model.parameters import Parameters
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.algebra import gram
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.chunks import added
from langevinfit.numerics.solver import Diverged
from langevinfit.numerics.work import charge_switching_pass

_MOST_LOST = 0.005  # of the rows
_CLUSTER = 256  # rows, into which a longer track is cut for the robust covariance


class SwitchingEvaluation(NamedTuple):
    """No prior is included. For a linear model the score is the gradient."""

    log_likelihood: float
    score: Floats
    information: Floats  # the outer product of the rows' scores
    outer_product: Floats  # that of the scores of whole tracks, which holds if they differ
    clusters: int  # the number of those
    substeps: int
    linearisation: Linearisation


def evaluate(
    model: StateSpaceModel, parameters: Parameters, data: Dataset, about: Linearisation
) -> SwitchingEvaluation:
    """One pass. A nonlinear model is linearised `about` filtered states, of any filter."""
    assert model.states
    sweeper, least = switching_sweeper(model, parameters, data, about)
    size, chain = len(parameters.vector), model.states.chain
    # Weights on the last state make the rows' scores depend on each other.
    whole, exact = chain.tilted and chain.switches, is_exact(model)

    def summed(chunk: Chunk, last: Filtered) -> tuple[Filtered, tuple[tuple[Floats, ...], int]]:
        sweep = sweeper(chunk, last, False)
        n = sweep.model.layout.size
        f, G, outer, counts = np.zeros(size), *np.zeros((2, size, size)), np.zeros(3)
        heads = chunk.start if whole else chunk.since_start % _CLUSTER == 0
        state = Gaussian(np.empty((n, len(chunk))), np.empty((n, n, len(chunk))))
        for rows, group, found, lost in sweep.spans():
            columns = group.columns
            own, square = slice(1, 1 + len(columns)), np.ix_(columns, columns)
            clusters = np.add.reduceat(found.scores, np.flatnonzero(heads[rows]))
            f[columns] += clusters.sum(axis=0)[own]
            outer[square] += gram(clusters)[own, own]
            G[square] += gram(clusters if whole else found.scores)[own, own]
            counts += [found.log_density.sum(), float(clusters.any(axis=1).sum()), lost]
            if not exact:
                state.mean[:, rows], state.cov[..., rows] = found.mean.T, found.cov.T
        substeps = max(own.discretiser.most_substeps for own in sweep.each)
        tangents, branches = int(parameters.free.sum()), len(sweep.graph.source)
        charge_switching_pass(len(chunk), n, tangents, exact, branches)
        return last if exact else last._replace(state=state), ((f, G, outer, counts), substeps)

    filtered, answers = data.bulky.change(summed, about.filtered)
    sums, substeps = zip(*answers, strict=True)
    f, G, outer, (log_likelihood, clusters, lost) = added(sums)
    if lost > 3 + _MOST_LOST * data.n_rows:
        raise Diverged
    about = Linearisation(filtered, about.sample, least)
    return SwitchingEvaluation(log_likelihood, f, G, outer, int(clusters), max(substeps), about)


def switching_sweeper(
    model: StateSpaceModel, parameters: Parameters, data: Dataset, about: Linearisation
) -> tuple[Callable[[Chunk, Filtered, bool], SwitchingSweep], float]:
    """Prepares a pass over any chunk, wherever it is kept; and the least rate of the substeps."""
    assert model.states
    each, sample = model.states.each(parameters.values), about.sample
    least = max(least_rate(model, own["theta"], data, sample, about.least_rate) for own in each)
    linear = [lineariser(model, own, data, least) for own in each]

    def prepared(chunk: Chunk, last: Filtered, detail: bool) -> SwitchingSweep:
        return SwitchingSweep([own(chunk, last) for own in linear], parameters, detail)

    return prepared, least
