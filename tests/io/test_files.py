"""Saves that are cut short, and files that are not what they should be."""

import errno
import os
import pickle
import resource
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import fastrl
from fastrl import FileFormatError, History
from fastrl._io import arrays
from fastrl._io.kinds import KINDS
from fastrl._io.writing import save

from .helpers import contents, edited, pack, unpacked, with_entry
from .samples import SAMPLES, file_of


def history(n):
    return History(np.arange(n, dtype=float), np.ones(n, np.int64))


@pytest.fixture
def earlier(tmp_path):
    history(3).save(tmp_path / "run")
    return tmp_path / "run"


def assert_untouched(path):
    assert len(fastrl.load(path)) == 3
    assert list(path.parent.iterdir()) == [path]


def test_a_process_killed_in_mid_save_leaves_the_earlier_file(earlier):
    program = """
import sys, numpy as np, fastrl
from fastrl._io import arrays
write = arrays.write
def write_and_wait(*arguments):
    write(*arguments)
    print("half way", flush=True)
    sys.stdin.read()
arrays.write = write_and_wait
fastrl.History(np.zeros(10**6), np.ones(10**6, int)).save(sys.argv[1])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, earlier], **pipes) as child:
        assert child.stdout.readline() == b"half way\n"
        child.kill()
    assert len(fastrl.load(earlier)) == 3
    (draft,) = earlier.parent.glob("run.*.partial")
    assert draft.stat().st_size > 7_000_000
    with pytest.raises(FileFormatError, match="truncated"):
        fastrl.load(draft)


@pytest.mark.parametrize("room", [0, 100, 50_000, 160_500])
def test_a_full_disk_leaves_the_earlier_file_and_no_other(earlier, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large: '.*run'"):
            history(10_000).save(earlier)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(earlier)


@pytest.mark.parametrize(
    ("place", "fault"),
    [
        ("os.fsync", OSError(errno.ENOSPC, "No space left on device")),
        ("fastrl._io.arrays.write", KeyboardInterrupt()),
    ],
)
def test_a_late_error_or_ctrl_c_leaves_the_earlier_file(earlier, monkeypatch, place, fault):
    def fail(*_):
        raise fault

    monkeypatch.setattr(place, fail)
    with pytest.raises(type(fault)):
        history(5).save(earlier)
    assert_untouched(earlier)


def test_a_save_follows_a_link_and_keeps_permissions(earlier):
    earlier.chmod(0o640)
    (link := earlier.with_name("latest")).symlink_to(earlier)
    history(5).save(str(link))
    assert link.is_symlink()
    assert (len(fastrl.load(earlier)), earlier.stat().st_mode & 0o777) == (5, 0o640)


@pytest.mark.skipif(os.name == "nt", reason="files have no such modes")
def test_saving_over_a_file_where_chmod_is_refused(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError("this file system refuses chmod")

    history(2).save(path := tmp_path / "private")
    path.chmod(0o600)
    monkeypatch.setattr(os, "chmod", refuse)
    history(5).save(path)
    assert (len(fastrl.load(path)), path.stat().st_mode & 0o777) == (5, 0o600)


def test_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    history(2).save(f"~/{'é' * 125}")
    assert len(fastrl.load(tmp_path / ("é" * 125))) == 2
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", ""):
        with pytest.raises(ValueError, match="not a regular file"):
            history(1).save(path)
    for call in (history(1).save, fastrl.load):
        with pytest.raises(FileNotFoundError, match="nowhere/run'"):
            call(tmp_path / "nowhere/run")
        with pytest.raises(TypeError, match="path is 3"):
            call(3)


def test_one_object_always_gives_the_same_bytes(earlier, tmp_path):
    history(3).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == earlier.read_bytes()
    with zipfile.ZipFile(earlier) as archive:
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}


def test_every_truncation_is_named(earlier):
    for size in reversed(range(earlier.stat().st_size)):
        os.truncate(earlier, size)
        with pytest.raises(FileFormatError, match="run' is truncated"):
            fastrl.load(earlier)


@pytest.mark.parametrize("kind", KINDS)
def test_damage_at_random_places_is_refused_or_harmless(kind, tmp_path):
    """Some bytes of a zip file, such as its dates, mean nothing."""
    whole, rng = np.fromfile(file_of(kind), np.uint8), np.random.default_rng(0)
    refused, expected = 0, contents(file_of(kind))
    for trial in range(60):
        damaged, place = whole.copy(), rng.integers(len(whole))
        if trial % 3 == 0:
            damaged[place] ^= 1 << rng.integers(8)
        elif trial % 3 == 1:
            damaged[place : place + 16] = rng.integers(256)
        else:
            damaged = np.delete(damaged, place)
        damaged.tofile(path := tmp_path / str(trial))
        try:
            loaded = fastrl.load(path, **SAMPLES[kind].given())
        except FileFormatError:
            refused += 1
        else:
            save(loaded, path)
            assert contents(path) == expected
    assert refused > 35


def test_a_flipped_bit_deep_in_a_large_array_is_noticed(tmp_path):
    history(3 * arrays.BLOCK_BYTES // 8).save(path := tmp_path / "run")
    data = bytearray(path.read_bytes())
    data[2 * arrays.BLOCK_BYTES] ^= 1
    path.write_bytes(data)
    with pytest.raises(FileFormatError, match=r"damaged: Bad CRC-32 for file 'returns.npy'"):
        fastrl.load(path)


@pytest.mark.parametrize(
    ("header", "content", "message"),
    [
        ({"version": 2, "content": {"$array": "a later form"}}, {}, "version 2 of the format"),
        ({}, {"$version": 2}, "version 2 of History, which needs a newer fastrl"),
        ({}, {"$kind": "os.system"}, "holds a 'os.system', which needs a newer fastrl"),
    ],
)
def test_a_newer_file_says_so(earlier, header, content, message):
    old, members = unpacked(earlier)
    pack(earlier, old | {"content": old["content"] | content} | header, members)
    with pytest.raises(FileFormatError, match=message):
        fastrl.load(earlier)


def test_other_files_are_refused_unread(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (tmp_path / "ran",)

    (tmp_path / "pickle").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "arrays.npz", returns=np.zeros(3))
    for name in ("pickle", "arrays.npz"):
        with pytest.raises(FileFormatError, match="is not a fastrl file"):
            fastrl.load(tmp_path / name)
    edited(file_of("History"), tmp_path / "objects", returns=lambda _: np.array([Trap(), Trap()]))
    with pytest.raises(FileFormatError, match="expected a numeric one"):
        fastrl.load(tmp_path / "objects")
    assert not (tmp_path / "ran").exists()


def test_a_small_file_cannot_ask_for_a_large_array(earlier):
    header, members = unpacked(earlier)
    with pytest.raises(FileFormatError, match="compressed"):
        fastrl.load(pack(earlier, header, members, zipfile.ZIP_DEFLATED))
    header["content"]["returns"]["shape"] = [2**40]
    with pytest.raises(FileFormatError, match="more than the file holds"):
        fastrl.load(pack(earlier, header, members))


def test_arrays_of_the_other_byte_order_load(tmp_path):
    path = edited(file_of("History"), tmp_path / "big", returns=lambda x: x.astype(">f8"))
    np.testing.assert_array_equal(fastrl.load(path).returns, [-1.5, 2.0], strict=True)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("Grid", {"next_state": with_entry(0, 10)}, r"next_state\[0\] is 10"),
        ("Grid", {"offsets": with_entry(1, 999)}, "offsets do not rise"),
        ("Grid", {"offsets": lambda x: x + 1}, "offsets do not rise"),
        ("Grid", {"probability": lambda x: x[:-1]}, r"probability is float64 \(23,\)"),
        ("Grid", {"probability": with_entry(0, np.nan)}, "P is nan"),
        ("Grid", {"outcome_reward": with_entry(0, np.inf)}, r"outcome_reward\[0\] is inf"),
        ("Grid", {"valid": with_entry(0, False)}, "state 0 has no valid action"),
        ("Grid", {"start": lambda x: np.roll(x, 1)}, "0 for a terminal state"),
        ("Grid", {"cells": lambda x: x[:2]}, "cells has shape"),
        ("Grid", {"cells": with_entry(0, 0)}, "the code of a cell's symbol"),
        ("MDP", {"probability": lambda x: x[:, :2]}, r"expected float64 \(6, 3\)"),
        ("MDP", {"pair_reward": None}, "pair_reward is None; expected an array"),
        ("CarRental", {"capacity": 3}, "capacity is 3, but"),
        ("Solution", {"policy": with_entry(0, 2)}, r"policy\[0\] is 2"),
        ("History", {"lengths": lambda x: x * 0.5}, "lengths is float64"),
        ("ReplayBuffer", {"continues": with_entry(1, 1)}, "beyond the newest"),
        ("ReplayBuffer", {"latest": with_entry(0, 8)}, "buffer is damaged"),
        ("ReplayBuffer", {"capacity": 7}, r"actions is int64 \(6,\)"),
        ("ReplayBuffer", {"oldest": 0}, "buffer is damaged"),
        ("PrioritizedReplayBuffer", {"obs": with_entry(0, 5)}, "buffer is damaged"),
        ("PrioritizedReplayBuffer", {"masses": with_entry(0, -1)}, "buffer is damaged"),
    ],
)
def test_fields_that_contradict_each_other_are_refused(kind, fields, message, tmp_path):
    with pytest.raises(FileFormatError, match=message):
        fastrl.load(edited(file_of(kind), tmp_path / "edited", **fields))


@pytest.mark.long
@pytest.mark.parametrize(("capacity", "width"), [(2_300_000, 250), (600_000, 2000)])
def test_a_buffer_above_4_gib_reaches_a_new_process_with_no_second_copy(capacity, width, tmp_path):
    program = """
import sys, zlib, numpy as np, fastrl
path, capacity, width = sys.argv[1], *map(int, sys.argv[2:4])
if sys.argv[4] == "save":
    buffer = fastrl.ReplayBuffer(capacity, width, n_steps=2, gamma=1, seed=0)
    for begin in range(0, capacity + 5000, 1000):
        steps = np.arange(begin, begin + 1000)
        obs = np.add.outer(steps, np.arange(width), dtype=np.float32)
        buffer.extend(obs, steps, steps, obs + 1, steps < 0, steps < 0)
    buffer.save(path)
else:
    buffer = fastrl.load(path)
# Unlike ru_maxrss, this peak is not inherited from the parent.
peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(zlib.crc32(buffer.sample(1000).next_obs), peak)
"""
    command = [sys.executable, "-c", program, tmp_path / "buffer", str(capacity), str(width)]
    saver, loader = (subprocess.check_output([*command, task]).split() for task in ("save", "load"))
    size = (tmp_path / "buffer").stat().st_size
    (tmp_path / "buffer").unlink()
    assert size > 2**32
    assert saver[0] == loader[0]
    assert max(int(saver[1]), int(loader[1])) * 1024 < 1.1 * size
