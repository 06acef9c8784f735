"""Writes animal.csv: a simulated collar's fixes, every two hours for 150 days.

The animal crosses its range in 2 days and keeps its direction for 3 hours. Its position has a
standard deviation of 2 km along each axis, so its 95% range is 75.3 km2. A fix is off by 20 m along
each axis, and one in ten fails.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import expm

SLOW, FAST, SPREAD, HOURS, FIXES = 48.0, 3.0, 2000.0, 2, 1800
LONGITUDE, LATITUDE, METRES_PER_DEGREE = 31.5, -24.0, 111_195.0
rng, path = np.random.default_rng(0), []
step = expm(HOURS * np.array([[0, 1], [-1 / (SLOW * FAST), -1 / SLOW - 1 / FAST]]))
settled = SPREAD**2 * np.diag([1, 1 / (SLOW * FAST)])
root = np.linalg.cholesky(settled - step @ settled @ step.T)
state = np.sqrt(settled) @ rng.standard_normal((2, 2))
for _ in range(FIXES):
    state = step @ state + root @ rng.standard_normal((2, 2))
    path.append(state[0] + 20 * rng.standard_normal(2))
east, north = np.transpose(path) / METRES_PER_DEGREE
table = pd.DataFrame({"timestamp": pd.date_range("2020-03-01", periods=FIXES, freq=f"{HOURS}h")})
table["location-long"] = np.round(LONGITUDE + east / np.cos(np.radians(LATITUDE)), 5)
table["location-lat"] = np.round(LATITUDE + north, 5)
table[rng.random(FIXES) > 0.1].to_csv(Path(__file__).with_name("animal.csv"), index=False)
