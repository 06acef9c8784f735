"""One fit to eight files of a simulated Lorenz system, here and on two Dask workers.

python benchmarks/cluster.py
"""

import os
import signal
import tempfile
import threading
import time

import numpy as np
from distributed import Client, LocalCluster
from scale import DT, LORENZ, NOISE

import langevinfit as lf

FILES, POINTS = 8, 100_000


def read(path):
    return lf.Tracks.from_arrays(np.load(path), dt=DT)


def timed(folder, executor=None):
    start = time.perf_counter()
    engine = lf.OverdampedLangevinInference(lf.Files(folder, read), executor=executor)
    return engine.infer_force(lf.monomials(2, 3)), time.perf_counter() - start


def difference(fit, local):
    """The largest, in standard errors, over the force and D."""
    theta, D = (fit.theta - local.theta) / local.stderr, (fit.D - local.D) / local.D_stderr
    return max(np.abs(theta).max(), np.abs(D).max())


def main():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, **settings) as cluster,
        Client(cluster) as client,
    ):
        for seed in range(FILES):
            tracks = lf.simulate(LORENZ, dt=DT, n_frames=POINTS, burn_in=500, seed=seed)
            np.save(f"{folder}/{seed}", tracks.degrade(NOISE, seed=seed).positions)
        timed(folder, client)  # loads the kernels
        local, seconds = timed(folder)
        print(f"Here, on two threads: {seconds:.1f} s")

        fit, seconds = timed(folder, client)
        moved = client.run(lambda dask_worker: [*dask_worker.transfer_incoming_log])
        between = sum(transfer["total"] for log in moved.values() for transfer in log)
        print(
            f"On two workers: {seconds:.1f} s, {difference(fit, local):.0e} standard errors apart"
        )
        print(f"Moved between the workers in two fits: {between / 1e6:.1f} MB")

        before = list(client.run(os.getpid).values())
        threading.Timer(seconds / 2, os.kill, (before[0], signal.SIGKILL)).start()
        fit, seconds = timed(folder, client)
        assert before[0] not in client.run(os.getpid).values()
        print(f"With one killed midway: {seconds:.1f} s, {difference(fit, local):.0e} apart")


if __name__ == "__main__":
    main()
