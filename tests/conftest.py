import gc
from pathlib import Path

import numpy as np
import pytest

# The imports and Numba's compiler make millions of lasting objects, which Python's default
# threshold of 700 would have the garbage collector search again and again.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """Engines take one thread unless told otherwise, since pytest's workers fill the cores.

    `estimators/test_scale.py` checks that more threads change no result.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("langevinfit.fitting.engine.available_threads", lambda: 1)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="session")
def recordings():
    """Public recordings, which are not ours to redistribute."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public recordings are not beside the checkout")
    return folder
