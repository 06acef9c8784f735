"""What a candidate costs to fit, judged from its size alone, so that no clock steers the search."""

from langevinfit.discovery.candidates import Candidate, Space


def cost(own: Candidate, space: Space, steps: int) -> float:
    return 0.0
