"""Writes cells.csv: 40 simulated cells that crawl for 12 hours, in um and minutes.

Each velocity persists for 30 minutes, and its root mean square is 0.8 along each axis. A frame is
taken every 10 minutes, with a localisation error of 1. One detection in twenty is missing.
"""

from pathlib import Path

import numpy as np
import pandas as pd

TIME, SPEED, DT, FRAMES, CELLS, FINE = 30.0, 0.8, 10.0, 72, 40, 50
rng, h, frames = np.random.default_rng(0), DT / FINE, []
x, v = rng.uniform(0, 1000, (CELLS, 2)), SPEED * rng.standard_normal((CELLS, 2))
kept = np.exp(-h / TIME)
for frame in range(FRAMES):
    for kick in SPEED * np.sqrt(1 - kept**2) * rng.standard_normal((FINE, CELLS, 2)):
        x, v = x + h * (v + kept * v + kick) / 2, kept * v + kick
    seen = dict(zip("xy", (x + rng.standard_normal(x.shape)).T, strict=True))
    frames.append(pd.DataFrame({"track": range(CELLS), "t": DT * frame, **seen}))
table = pd.concat(frames).sort_values(["track", "t"])
table = table[rng.random(len(table)) > 0.05]
table.round(2).to_csv(Path(__file__).with_name("cells.csv"), index=False)
