import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastrl import PrioritizedReplayBuffer, ReplayBuffer

from .helpers import counted, counting


@pytest.fixture
def switch_interval():
    before = sys.getswitchinterval()
    yield sys.setswitchinterval
    sys.setswitchinterval(before)


@pytest.mark.parametrize("kind", [ReplayBuffer, PrioritizedReplayBuffer])
@pytest.mark.parametrize(("width", "frame_stack"), [(4, 1), (200, 1), (4000, 1), (4000, 4)])
def test_no_sampled_record_is_torn(kind, width, frame_stack, switch_interval):
    """A small ring is overwritten all the time, by calls that keep the GIL and calls that don't."""
    switch_interval(1e-5)
    buffer = counted(40, 1, kind, width, n_steps=2, gamma=0.5, frame_stack=frame_stack)
    sampled = threading.Event()

    def write():
        step = 1
        while not sampled.is_set():
            buffer.extend(*counting(step, step + 200, width))
            for row in zip(*counting(step + 200, step + 220, width), strict=True):
                buffer.add(*row)
            step += 220

    def read(size):
        rounds = 0
        while rounds < 30 or (buffer.indices.stop < 2000 and not writer.done()):
            batch, rounds = buffer.sample(size), rounds + 1
            index, two = batch.indices, batch.discounts == 0.25
            assert (batch.obs == index[:, None]).all()
            assert (batch.next_obs == (index + 1 + two)[:, None]).all()
            assert (batch.actions == index).all()
            assert (batch.rewards == index + two * (index + 1) / 2).all()
            if kind is PrioritizedReplayBuffer:
                buffer.update_priorities(index, 1 + index % 3)

    with ThreadPoolExecutor(3) as pool:
        writer = pool.submit(write)
        try:
            list(pool.map(read, [2, 300]))
        finally:
            sampled.set()
        writer.result()


def test_two_writers_lose_nothing_while_the_pool_grows(switch_interval):
    switch_interval(1e-5)
    buffer = ReplayBuffer(2000, (4, 500), frame_stack=4)
    unrelated = np.arange(8)[:, None] + np.zeros(500)

    def write(first):
        for step in range(first, 2000, 2):
            frames = unrelated + 8 * step  # float64, so that each call needs room to convert
            buffer.add(frames[:4], step, 0, frames[4:].T.copy().T, False, False)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, [0, 1]))
    batch = buffer.take(buffer.indices)
    assert sorted(batch.actions) == list(range(2000))
    frames = np.concatenate([batch.obs, batch.next_obs], axis=1)
    assert (frames == unrelated + 8 * batch.actions[:, None, None]).all()


@pytest.mark.parametrize("call", ["sample", "extend"])
def test_large_copies_release_the_gil(call, switch_interval):
    """With forced switches out of the way, another thread runs only if a call lets it."""
    buffer, rows = counted(500, 500, width=2000), counting(0, 500, 2000)
    out, started, ran = buffer.sample(500), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(started.wait()))
    other.start()
    switch_interval(1000)
    started.set()
    for _ in range(5000):
        buffer.sample(500, out=out) if call == "sample" else buffer.extend(*rows)
        if ran:
            break
    ran_meanwhile = bool(ran)
    other.join()
    assert ran_meanwhile


FORKING = """
import os, numpy as np, fastrl
buffer = fastrl.PrioritizedReplayBuffer(9, 2000, seed=0)
rows = np.ones((4, 2000))
buffer.extend(rows, range(4), range(4), rows, [1] * 4, [0] * 4)
buffer.sample(100)  # which is long enough to take the lock
if os.fork():
    os.wait()
print(buffer.sample(100).actions.tolist(), len(buffer), flush=True)
buffer.clear()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_a_buffer_of_its_own():
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True)
    child, parent = result.stdout.splitlines()
    assert child == parent
    assert parent.endswith("] 4")
