"""Writes gel.csv: a simulated bead in a trap, in a fluid whose drag lasts. Units are um and s.

F = -5 x and D = 0.4, and the kernel of the friction is 20 exp(-t / 0.2). Frames of 0.01 are sharp,
and the localisation error is 0.01.
"""

from pathlib import Path

import numpy as np
import pandas as pd

K, D, STRENGTH, TIME, FRAMES, DT, FINE = 5.0, 0.4, 20.0, 0.2, 5000, 0.01, 50
rng, z, path, h = np.random.default_rng(0), np.zeros(2), [], DT / FINE
A = np.array([[-K - STRENGTH, STRENGTH], [1 / TIME, -1 / TIME]])
sizes = np.sqrt(2 * h * np.array([D, D / (STRENGTH * TIME)]))
for _ in range(FRAMES):
    for kick in sizes * rng.standard_normal((FINE, 2)):
        z = z + h * A @ z + kick
    path.append(z[0] + 0.01 * rng.standard_normal())
table = pd.DataFrame({"t": DT * np.arange(FRAMES), "x": path})
table.round(4).to_csv(Path(__file__).with_name("gel.csv"), index=False)
