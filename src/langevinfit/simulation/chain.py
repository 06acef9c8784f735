"""The compiled walk of a Markov chain."""

from langevinfit.numerics.arrays import Floats, Ints
from langevinfit.numerics.compiling import kernel


@kernel
def walk(state: Ints, moves: Floats, draws: Floats) -> None:
    """Fill in each state that is -1, from the one before it and these cumulative chances."""
    for k in range(len(state)):
        if state[k] < 0:
            state[k] = 0
            for j in range(len(moves) - 1):
                state[k] += moves[state[k - 1], j] < draws[k]
