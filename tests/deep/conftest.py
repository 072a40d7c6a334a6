import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """These networks are too small to share out, and a second thread stalls on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    if request.path.name != "test_cuda.py":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
