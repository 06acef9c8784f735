"""The time from Ctrl-C until the last process of `langevinfit fit --each` is gone.

Needs a POSIX system.

python benchmarks/interrupt.py
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba
import numpy as np

import langevinfit as lf
from langevinfit.cli import main, run

DELAYS = (0.0, 0.5, 1.5, 3.0, 6.0)  # seconds from the first finished row to Ctrl-C
STARTING = (0.5, 1.0, 1.5, 2.0, 3.0)  # seconds from the launch to Ctrl-C
OPTIONS = "--dt", "0.02", "--order", "7", "--diffusion", "2", "--each", "all.csv"


@numba.njit(nogil=True)
def endless(x):
    while x < 2:
        x = np.sin(x) + 0.1
    return x


class Job(run.Job):
    """The command's own job, but a file called endless.npy keeps it in one compiled kernel."""

    def read(self, files):
        if files[0].stem == "endless":
            endless(0.0)
        return super().read(files)


def stopping_time(folder, files, jobs, delay, after_a_row):
    (table := Path(folder, "all.csv")).unlink(missing_ok=True)
    command = [sys.executable, Path(__file__).resolve(), "fit", *files, *OPTIONS, f"--jobs={jobs}"]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, process_group=0) as process:
        while after_a_row and not table.exists() and process.poll() is None:
            time.sleep(0.01)
        time.sleep(delay)
        start = time.perf_counter()
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()  # every worker holds this pipe open until it ends
        seconds = time.perf_counter() - start
    if after_a_row and (process.returncode != 130 or "small.npy" not in table.read_text()):
        raise RuntimeError("The run was not interrupted, or lost its finished row.")
    return seconds


def measure():
    with tempfile.TemporaryDirectory() as folder:
        for name, frames in (("small", 2_000), ("endless", 10), ("large", 2_000_000)):
            tracks = lf.simulate("x - x^3", dt=0.02, n_frames=frames, seed=0)
            np.save(f"{folder}/{name}", tracks.degrade(0.05, seed=0).positions)
        cases = {
            "while starting": (["large.npy"] * 4, STARTING, False),
            "while fitting 2 million points": (["small.npy", *["large.npy"] * 8], DELAYS, True),
            "in an endless kernel": (["small.npy", *["endless.npy"] * 4], DELAYS, True),
        }
        for name, (files, delays, after_a_row) in cases.items():
            for jobs in (1, 4):
                times = [stopping_time(folder, files, jobs, delay, after_a_row) for delay in delays]
                summary = f"median {np.median(times):.2f} s, longest {max(times):.2f} s"
                print(f"--jobs {jobs}, {name}: {summary}", flush=True)


if __name__ == "__main__":
    run.Job = Job
    main() if sys.argv[1:] else measure()
