"""Writes beads/: simulated beads in one trap, four in water and four in a syrup. Units are um, s.

The stiffness is 100 kT/um^2 in both. D is 0.4 in water and half that in the syrup. From bead to
bead, the stiffness and D each scatter by 10%. Frames of 0.01 are sharp and have no noise.
"""

from pathlib import Path

import numpy as np
import pandas as pd

STIFFNESS, DIFFUSION, SCATTER, FRAMES, DT = 100.0, {"water": 0.4, "syrup": 0.2}, 0.1, 600, 0.01
rng, folder = np.random.default_rng(0), Path(__file__).with_name("beads")
folder.mkdir(exist_ok=True)
for medium, typical in DIFFUSION.items():
    for bead in range(1, 5):
        stiffness, D = np.array([STIFFNESS, typical]) * rng.lognormal(0, SCATTER, 2)
        kept = np.exp(-stiffness * D * DT)
        path = rng.standard_normal(FRAMES) / np.sqrt(stiffness)
        for i in range(1, FRAMES):
            path[i] = kept * path[i - 1] + np.sqrt(1 - kept**2) * path[i]
        table = pd.DataFrame({"t (s)": DT * np.arange(FRAMES), "x (um)": path})
        table.round(3).to_csv(folder / f"{medium}-{bead}.csv", index=False)
