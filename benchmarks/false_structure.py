"""How often does `discover` add structure to a plain system that has none?

The systems are those of `sweep.py` that have a constant D, under the same mixtures of noise, blur,
gaps and mislinks. Every other one is linear.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import count, islice

import numpy as np
from sweep import describe
from trials import random_trial

import langevinfit as lf

MOST = 0.03  # of the systems


def measure(seed):
    """None if this system's D varies."""
    trial = random_trial(seed, linear=seed % 2 == 0)
    if trial.conditions["varying D"]:
        return None
    truth = {"inertia"} if trial.system.inertia else set()
    truth |= {"nonlinear force"} if seed % 2 else set()
    tracks = lf.Tracks.concat([lf.Tracks.from_arrays(**arrays) for arrays in trial.datasets])
    result, begun = {"seed": seed, "conditions": trial.conditions}, time.process_time()
    try:
        fit = lf.discover(tracks)
    except (lf.ConvergenceError, lf.InputError) as error:
        return result | {"false": set(), "missed": truth, "failure": str(error)}
    result |= {"false": set(fit.structure) - truth, "missed": truth - fit.structure}
    return result | {"seconds": time.process_time() - begun, "close": fit.discovery.resemblance}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args, results = parser.parse_args(), []
    seeds = count(args.first)
    with ProcessPoolExecutor(2) as pool:
        while wanted := args.systems - len(results):
            for own in filter(None, pool.map(measure, islice(seeds, wanted))):
                results.append(own)
                if own["false"] or own["missed"] or "failure" in own:
                    said = f"added {sorted(own['false'])}, missed {sorted(own['missed'])}"
                    print(said, own.get("failure", ""), describe(own), flush=True)
    false, fitted = sum(bool(r["false"]) for r in results), [r for r in results if "close" in r]
    print(f"False structure in {false} of {len(results)}; no fit in {len(results) - len(fitted)}")
    for key in ("false", "missed"):
        print(key, dict(Counter(part for r in results for part in r[key])))
    alike = sum(bool(r["close"] and r["close"].is_close) for r in fitted)
    median, longest = np.quantile([r["seconds"] for r in fitted], [0.5, 1])
    print(
        f"{alike} look like their data. Processor seconds: {median:.0f} usual, {longest:.0f} most"
    )
    return false > MOST * len(results)


if __name__ == "__main__":
    sys.exit(main())
