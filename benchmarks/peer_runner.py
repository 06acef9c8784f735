"""Fit one file of tracks with ExTrack and saspt. `peers.py` runs this in the peers' interpreter.

Usage: peer_runner.py TRACKS.npz SETTINGS RESULT.json, where SETTINGS is JSON. Lengths are in um.
"""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import saspt
from extrack import tracking


def extrack(tracks, dt, depth, switching, start):
    """Two states, with the default optimiser and window. Returns the parameters by its names."""
    lengths = sorted({len(track) for track in tracks})
    grouped = {str(n): np.array([track for track in tracks if len(track) == n]) for n in lengths}
    params = tracking.generate_params(
        nb_states=2,
        nb_dims=2,
        estimated_LocErr=[start["noise"]],
        estimated_Ds=start["D"],
        estimated_Fs=[0.5, 0.5],
    )
    if not switching:
        for name in ("p01", "p10"):
            params[name].set(value=1e-8, min=0, vary=False)
    wall, cpu = time.perf_counter(), time.process_time()
    # Its tutorial stands in 100 um for a field that no molecule leaves.
    fit = tracking.param_fitting(grouped, dt, params, 2, verbose=0, cell_dims=[depth or 100])
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    return {name: float(own.value) for name, own in fit.params.items()} | times


def state_array(tracks, dt, depth):
    """The posterior on the default grid of D and the localisation error."""
    detections = pd.DataFrame(np.concatenate(tracks), columns=["x", "y"]).assign(
        trajectory=np.repeat(np.arange(len(tracks)), [len(track) for track in tracks]),
        frame=np.concatenate([np.arange(len(track)) for track in tracks]),
    )
    wall, cpu = time.perf_counter(), time.process_time()
    array = saspt.StateArray.from_detections(
        detections, saspt.RBME, pixel_size_um=1.0, frame_interval=dt, focal_depth=depth or np.inf
    )
    posterior, (D, noise) = array.posterior_occs, array.parameter_values
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    return {"D": D.tolist(), "noise": noise.tolist(), "posterior": posterior.tolist()} | times


def main():
    source, settings, target = sys.argv[1:]
    with np.load(source) as file:
        tracks, settings = np.split(file["X"], file["cuts"]), json.loads(settings)
    result = {
        "ExTrack": extrack(tracks, **settings),
        "saspt": state_array(tracks, settings["dt"], settings["depth"]),
        "versions": {name: version(name) for name in ("extrack", "saspt")},
    }
    Path(target).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
