import matplotlib.pyplot as plt
import pytest
from joblib.externals.loky import get_reusable_executor


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="package", autouse=True)
def workers_end():
    """Their manager's thread would else outlive these tests, and meet those that fork."""
    yield
    get_reusable_executor(reuse=True).shutdown()
