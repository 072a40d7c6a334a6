import os

import numpy as np
import pytest

import fastrl


def history(n):
    return fastrl.History(np.zeros(n), np.ones(n, np.int64))


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    history(1).save(path := tmp_path / "best")
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # root may write anything, so answer as for another owner
        monkeypatch.setattr(os, "access", lambda name, _: bool(os.stat(name).st_mode & 0o200))
    with pytest.raises(PermissionError, match="best"):
        history(2).save(path)
    assert (len(fastrl.load(path)), list(tmp_path.iterdir())) == (1, [path])


def test_a_path_that_ends_in_a_slash_does_not_become_a_file(tmp_path):
    with pytest.raises(ValueError, match="names a folder"):
        history(1).save(f"{tmp_path}/checkpoints/")
    assert not list(tmp_path.iterdir())
