"""Processes and threads. Those of planning and replay are tested beside them."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import fastrl

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def new_agent(seed=0):
    agent = fastrl.QLearning("Taxi-v4", seed=seed)
    agent.learn(steps=1000)
    return agent


def job(agent):
    """The bits of a run through the compiled loop, the per-step calls, a buffer and a solver."""
    agent.learn(steps=300_000)
    buffer = fastrl.ReplayBuffer(100, obs_shape=(), seed=0)
    for state in range(100):
        action = agent.act(state)
        agent.observe(state, action, -1.0, state + 1, False)
        buffer.add(state, action, -1.0, state + 1, True, False)
    solution = fastrl.value_iteration(fastrl.MDP.from_gymnasium("Taxi-v4"), gamma=0.9)
    return agent.q.tobytes(), buffer.sample(16).actions.tobytes(), solution.v.tobytes()


def in_child(method, function, *args):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(function, args).get(timeout=120)


def run(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode().strip()


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_a_child_carries_on_with_the_same_bits(method):
    expected = job(new_agent())
    assert in_child(method, job, new_agent()) == expected


def test_threads_with_an_agent_each_give_the_same_bits():
    with ThreadPoolExecutor(4) as pool:
        side_by_side = list(pool.map(lambda seed: job(new_agent(seed)), range(4)))
    assert side_by_side == [job(new_agent(seed)) for seed in range(4)]


@numba.njit(nogil=True)
def simulate(agent, flags):
    """It learns until another thread sets flags[1]."""
    while not flags[1]:
        agent.observe(0, 0, -1.0, 0, False)
        flags[0] = 1
        with numba.objmode():
            time.sleep(0.001)


@pytest.mark.filterwarnings("ignore:Code running in object mode")
@pytest.mark.parametrize("entrance", ["learn", "njit"])
def test_one_agent_refuses_a_second_thread(entrance):
    """Two that ran without the GIL would write past the end of an episode's arrays."""
    agent, flags = new_agent(), np.zeros(2, int)

    def report(_):
        flags[0] = 1
        return not flags[1]

    def work():
        if entrance == "njit":
            return simulate(agent, flags)
        return agent.learn(steps=10**12, callback=report)

    calls = [
        lambda: agent.act(0),
        lambda: agent.observe(0, 0, -1.0, 1, False),
        lambda: agent.learn(steps=1),
        lambda: setattr(agent, "alpha", 0.5),
        lambda: simulate(agent, np.ones(2, int)),
    ]
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            while not (flags[0] or working.done()):
                time.sleep(0.001)
            for call in calls:
                with pytest.raises(RuntimeError, match="another thread"):
                    call()
        finally:
            flags[1] = 1
    working.result()
    for call in calls:
        call()


def test_threads_may_meet_in_a_first_call():
    program = """
from concurrent.futures import ThreadPoolExecutor
import fastrl

def steps(seed):
    agent = fastrl.QLearning("Taxi-v4", seed=seed)
    agent.learn(steps=1000)
    agent.observe(0, agent.act(0), -1.0, 1, False)
    return agent.steps

print(*ThreadPoolExecutor(4).map(steps, range(4)))
"""
    assert run(program) == "1001 1001 1001 1001"


@needs_fork
def test_a_fork_while_another_thread_is_in_a_kernel():
    expected, busy, stop = job(new_agent()), new_agent(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(busy.learn, steps=10**12, callback=lambda _: not stop.is_set())
        try:
            while busy.steps == 1000 and not learning.done():
                stop.wait(0.001)
            assert in_child("fork", job, new_agent()) == expected
        finally:
            stop.set()
    assert len(learning.result())


def compiled_sum():
    """It compiles in the thread that forked, and then in a new one."""
    five = numba.njit(lambda: 5)()
    with ThreadPoolExecutor(1) as pool:
        return five + pool.submit(numba.njit(lambda: 3)).result()


@needs_fork
def test_a_fork_while_another_thread_compiles():
    compiling = threading.Event()

    def slow():
        pass

    @numba.extending.overload(slow)
    def _():
        compiling.set()
        threading.Event().wait(0.3)
        return lambda: 1

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(numba.njit(lambda: slow()))
        assert compiling.wait(60)
        assert in_child("fork", compiled_sum) == 8
    assert result.result() == 1


def test_a_thread_may_outlive_the_main_one():
    program = """
import threading
from fastrl._utils import threads as _threads

def late():
    threading.main_thread().join()
    print(_threads.run(lambda begin, end: end - begin, [0, 1, 3, 6]))

threading.Thread(target=late).start()
"""
    assert run(program) == "[1, 2, 3]"


def test_beside_the_threads_of_torch():
    import torch

    expected, stop, before = job(new_agent()), threading.Event(), torch.get_num_threads()

    def multiply():
        torch.set_num_threads(2)
        ones, sums = torch.ones(256, 256), set()
        while not (sums and stop.is_set()):
            sums.add((ones @ ones).sum().item())
        return sums

    with ThreadPoolExecutor(1) as pool:
        products = pool.submit(multiply)
        try:
            assert job(new_agent()) == expected
        finally:
            stop.set()
    torch.set_num_threads(before)
    assert products.result() == {256**3}
