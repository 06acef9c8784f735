"""What the offsets of the measurement can imitate of the force, as a creep does a constant."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from langevinfit.data.chunk import Chunk
from langevinfit.data.dataset import Dataset
from langevinfit.data.offsets import drift_of, total
from langevinfit.data.points import Points
from langevinfit.inference.evaluate import Evaluation
from langevinfit.inference.offsets.posterior import Posterior, Whitened
from langevinfit.model.memory import MEMORY
from langevinfit.model.parameters import Parameters
from langevinfit.model.statespace import StateSpaceModel
from langevinfit.numerics.arrays import Floats
from langevinfit.numerics.chunks import Chunks
from langevinfit.numerics.information import CONDITION_CAP, inverse_root

NO_SLOPE = 1e-8  # relative: rounding
_LEAST_KEPT = 0.1  # of its information, below which a direction of theta may be held
# A curved force can place the tracks, unless its curvature is only noise. One standard error then
# moves them by about their own width, so a direction is held from this share of that width on.
_WIDEST_MOVE = 0.35


class Confounding(NamedTuple):
    """Theta's directions are held, or else keep some share of their information.

    A held one gets an error that is as large as the whole measured motion, offsets included. Here
    theta is followed by the parameters of any memory, which move the innovations too.
    """

    held: Floats  # (theta, directions), each one standard error long
    information: Floats  # (theta, theta), that gives them those errors
    project: Floats  # (theta, theta), takes them out of a score
    scale: Floats  # the same, and shrinks each other direction by the root of its share
    root: Floats  # (theta, directions), of the covariance of the others

    @classmethod
    def of(
        cls,
        model: StateSpaceModel,
        theta: Floats,
        sample: Points,
        data: Dataset,
        posteriors: list[Posterior],
        whitened: Chunks[Whitened],
    ) -> Confounding:
        """It is empty unless the innovations have their derivatives by theta."""
        offsets = tuple(own.offset for own in posteriors)

        def sums(chunk: Chunk, own: Whitened) -> tuple[Floats, float]:
            moves = np.concatenate(own.e[..., 1:].transpose(1, 0, 2))
            return moves.T @ moves, float(np.sum(own.whitening(total(offsets, chunk).T) ** 2))

        G, motion = data.chunks.total(sums, whitened)
        if not G.size:
            return cls(G, G, G, G, G)
        # From here on, theta is in coordinates in which G is the identity.
        root, curved, whole = inverse_root(G), model.drift.curved, np.eye(len(G))
        left = whole - root.T @ sum(own.explained for own in posteriors) @ root
        shared = _shared(model, theta, data, root) if drift_of(offsets) else whole[:, :0]
        # Tracks far from the origin leave a slope little information, but that little is real.
        slopes = root[:0] if curved else model.mean_slopes(theta, sample) @ root[: len(theta)]
        real = np.vstack([slopes, root[len(theta) :]])
        level = null_space(real, NO_SLOPE) if real.size else whole
        kept, axes = np.linalg.eigh(level.T @ left @ level)
        axes = level @ axes
        # What a shared force keeps comes only from the law of the tracks' first states.
        held = (kept < _LEAST_KEPT) | (np.sum((shared.T @ axes) ** 2, axis=0) > 0.5)
        if curved:
            width = sample.states[: data.layout.dim].std(axis=1)[:, None]
            moves = (own.slopes @ root @ axes for own in posteriors)
            each = (own.reshape(-1, len(width), len(kept)) / width for own in moves)
            squares = [np.mean(own**2, axis=0) for own in each]
            held &= np.sum(squares, axis=(0, 1)) > kept * _WIDEST_MOVE**2
        axes, duals = axes[:, held], np.linalg.inv(root)
        least = 1 / (data.tally.counted.sum() + motion)
        wide = root @ axes / np.sqrt(least), least * duals.T @ axes @ axes.T @ duals

        others = null_space(axes.T) if axes.size else whole
        kept, axes = np.linalg.eigh(others.T @ left @ others)
        ways, duals = root @ others @ axes, axes.T @ others.T @ duals
        shares = np.sqrt(np.clip(kept, 1 / CONDITION_CAP, 1.0))
        return cls(
            wide[0][: len(theta)], wide[1], ways @ duals, ways * shares @ duals, ways / shares
        )

    def profiled(self, found: Evaluation, parameters: Parameters) -> Evaluation:
        """With what the offsets imitate taken out of theta's score and information."""
        theta, size = np.ix_(*[parameters.index("theta", *MEMORY)] * 2), len(parameters.vector)
        project, scale, added = np.eye(size), np.eye(size), np.zeros((size, size))
        project[theta], scale[theta], added[theta] = self.project, self.scale, self.information
        score, *rows = found.by_exposure
        return found._replace(
            score=found.score @ project,
            information=scale.T @ found.information @ scale + added,
            outer_product=scale.T @ found.outer_product @ scale + added,
            by_exposure=(score, *(own @ scale for own in rows)),
        )


def _shared(model: StateSpaceModel, theta: Floats, data: Dataset, root: Floats) -> Floats:
    """Orthonormal columns that span the directions which push all simultaneous tracks alike."""
    points, memory = data.whole.rough_points(), root[len(theta) :]
    frame = data.whole.instant[points.covariates.rows]
    order, apart = np.argsort(frame, kind="stable"), memory.T @ memory
    points, frame, size = points.at(order), frame[order], np.zeros(len(root))
    for rows in points.blocks(len(root) * data.layout.dim):
        block = slice(rows.start, rows.stop + 1)
        by_theta = np.nan_to_num(model.drift.sensitivity(theta, points.at(block)))
        forces = root[: len(theta)].T @ by_theta
        differences = np.diff(forces) * (np.diff(frame[block]) == 0)
        apart += np.sum(differences @ differences.mT, axis=0)
        size += np.sum(forces**2, axis=(0, 2))
    values, axes = np.linalg.eigh(apart)
    return axes[:, values < NO_SLOPE * (size @ axes**2)]
