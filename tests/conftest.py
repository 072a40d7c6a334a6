import signal

import pytest
from hypothesis import HealthCheck, settings

# No deadline, because a first call compiles.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A job that a shell started in the background inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(autouse=True, scope="session")
def sb3_logs(tmp_path_factory):
    """Each run of Stable-Baselines3 would leave a folder behind."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SB3_LOGDIR", str(tmp_path_factory.mktemp("sb3")))
        yield


# Files that need the same kernels share a worker, so that each is compiled once.
_SHARING = {
    "tables": (
        "td/embedding/",
        "td/test_",
        "core/",
        "offline/test_recorded",
        "kernels/envs/test_model_loop",
        "io/test_learners",
        "fuzz/test_saving",
    ),
    "features": (
        "td/linear/",
        "features/",
        "offline/test_least_squares",
        "fuzz/test_features",
        "fuzz/test_least_squares",
    ),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        path = item.nodeid.partition("::")[0].removeprefix("tests/")
        group = next((name for name, parts in _SHARING.items() if path.startswith(parts)), path)
        item.add_marker(pytest.mark.xdist_group(group))
