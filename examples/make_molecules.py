"""Writes molecules.csv: simulated single molecules that bind and unbind, in um and s.

Bound, D is 0.02; free, it is 0.5. They come free at 5 per second, and bind at 10. Frames of 0.02
are exposed throughout, and the localisation error is 0.02.
"""

from pathlib import Path

import numpy as np
import pandas as pd

D, LEAVING, DT, FINE = np.array([0.02, 0.5]), np.array([5.0, 10.0]), 0.02, 40
rng, tables = np.random.default_rng(1), []
for track in range(300):
    frames, state, states = 1 + rng.geometric(1 / 9), int(rng.random() < 1 / 3), []
    for draw in rng.random(frames * FINE):
        states.append(state := state ^ int(draw < LEAVING[state] * DT / FINE))
    kicks = np.sqrt(2 * D[states] * DT / FINE)[:, None] * rng.standard_normal((len(states), 2))
    path = rng.uniform(0, 10, 2) + kicks.cumsum(axis=0) - kicks / 2
    x, y = (path.reshape(frames, FINE, 2).mean(axis=1) + rng.normal(0, 0.02, (frames, 2))).T
    tables.append(pd.DataFrame({"track": track, "t": DT * np.arange(frames), "x": x, "y": y}))
pd.concat(tables).round(4).to_csv(Path(__file__).with_name("molecules.csv"), index=False)
