"""Where a fit of 30 terms to 100,000 noisy points of a simulated Lorenz system spends its time.

The stages are timed one by one, and then the whole fit as it runs by default, with them fused.

python benchmarks/stages.py
"""

import time
from collections import Counter
from unittest.mock import patch

import numpy as np
from scale import DT, LORENZ, NOISE, in_turn, timed
from threadpoolctl import threadpool_limits

import langevinfit as lf
from langevinfit.discretise.runge_kutta import RungeKutta
from langevinfit.inference.forward import ForwardFilter
from langevinfit.inference.fused import FusedSweep
from langevinfit.inference.linearised import Linearised
from langevinfit.inference.sweep import Sweep

POINTS, TERMS, ROUNDS = 100_000, 30, 9
STAGES = {
    "Runge-Kutta steps, with the force, the derivatives and Q": (RungeKutta, "advance"),
    "Linearisation points, offsets and the second-order term": (Linearised, "steps"),
    "The Kalman recursion with its derivatives": (ForwardFilter, "__call__"),
    "Gram products and other sums": (Sweep, "run"),
}


def own_times(X):
    """Of each stage on one thread, without the stages that it calls."""
    spent, callers = Counter(), ["Set-up, solver and revisions"]

    def watched(name, function):
        def call(*arguments, **keywords):
            start = time.perf_counter()
            callers.append(name)
            result = function(*arguments, **keywords)
            seconds = time.perf_counter() - start
            spent[callers.pop()] += seconds
            spent[callers[-1]] -= seconds
            return result

        return call

    plain = {name: getattr(*place) for name, place in STAGES.items()}
    for name, place in STAGES.items():
        setattr(*place, watched(name, plain[name]))
    with patch.object(FusedSweep, "suits", return_value=False):
        whole = timed(X, threads=1)
    for name, place in STAGES.items():
        setattr(*place, plain[name])
    spent[callers[0]] += whole
    return {name: spent[name] for name in (*STAGES, *callers)} | {"All, on one thread": whole}


def gram(design):
    with threadpool_limits(1):
        start = time.perf_counter()
        design.T @ design
        return time.perf_counter() - start


def main():
    tracks = lf.simulate(LORENZ, dt=DT, n_frames=POINTS, burn_in=500, seed=0)
    X, design = tracks.degrade(NOISE, seed=0).positions, np.ones((3 * POINTS, TERMS))
    timed(X)
    runs = [own_times(X) for _ in range(ROUNDS)]
    print("| Stage | Time per point |\n|---|---|")
    for name in runs[0]:
        print(f"| {name} | {np.median([run[name] for run in runs]) / POINTS * 1e6:.2f} us |")
    one, two, floor = in_turn(
        ROUNDS, lambda: timed(X, 1), lambda: timed(X, 2), lambda: gram(design)
    )
    print(f"One Gram product of {len(design):,} x {TERMS}: {floor / POINTS * 1e6:.3f} us per point")
    print(f"Fused: {one / POINTS * 1e6:.2f} us per point on one thread")
    print(f"The fit takes {one / floor:.0f} times that on one thread, and {two / floor:.0f} on two")


if __name__ == "__main__":
    main()
