import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def _no_figure_stays():
    plt.switch_backend("agg")
    yield
    plt.close("all")
