"""Writes double_well.csv: simulated beads with F = x - x^3, D = 0.5 and a noise of 0.1."""

from pathlib import Path

import numpy as np
import pandas as pd

TRACKS, FRAMES, DT, SUBSTEPS = 5, 1000, 0.1, 200

rng = np.random.default_rng(0)
x, path, h = rng.choice([-1.0, 1.0], TRACKS), [], DT / SUBSTEPS
for _ in range(FRAMES):
    for _ in range(SUBSTEPS):
        x = x + h * (x - x**3) + np.sqrt(2 * 0.5 * h) * rng.standard_normal(TRACKS)
    path.append(x + 0.1 * rng.standard_normal(TRACKS))

track, frame = np.indices((TRACKS, FRAMES)).reshape(2, -1)
table = pd.DataFrame({"track": track, "t": DT * frame, "x": np.transpose(path).ravel()})
header = "# Simulated by make_double_well.py: F = x - x^3, D = 0.5, localisation error 0.1\n"
Path(__file__).with_name("double_well.csv").write_text(header + table.round(3).to_csv(index=False))
