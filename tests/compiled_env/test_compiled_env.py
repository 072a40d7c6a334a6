"""Envs that users write. Each costs a compilation, so a few serve many tests."""

import copy
import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import fastrl
from fastrl._compiled_env import compiled_env
from fastrl._io.fields import Fields
from fastrl.kernels.envs.compiled_env import RESET, reset_env, step_env

QUEUE = np.dtype([("waiting", "i8"), ("rate", "f8"), ("room", "i4")])


@numba.njit
def open_queue(state, rng):
    state["waiting"] = rng.integers(0, 3)
    return state["waiting"]


@numba.njit
def serve(state, action, rng):
    arrivals = action * rng.poisson(state["rate"])
    state["waiting"] = min(max(state["waiting"] + arrivals - 1, 0), state["room"])
    ended, cut = rng.random() < 0.02, rng.random() < 0.02
    return state["waiting"], arrivals, ended, cut, rng.exponential(2.0)


@numba.njit
def admissible(state, mask):
    mask[0], mask[1] = True, state["waiting"] < state["room"]


def queue(**options):
    state = np.array((0, 2.5, 5), QUEUE)
    return fastrl.CompiledEnv(
        open_queue, serve, state=state, n_actions=2, n_states=6, valid=admissible, **options
    )


@numba.njit(nogil=True)
def fill(handle, rows):
    for i in range(len(rows)):
        ok, reward, duration, terminated, truncated = step_env(handle, 1 * handle.valid[1])
        rows[i, 0], rows[i, 1], rows[i, 4] = handle.observation[0], reward, duration
        rows[i, 2], rows[i, 3] = terminated, truncated
        if not ok or ((terminated or truncated) and not reset_env(handle)):
            return i
    return len(rows)


def walk(handle, n):
    """The steps of action 1 wherever it is valid, up to a fault."""
    rows = np.zeros((n, 5))
    return rows[: fill(handle, rows)]


def begun(env, seed=0):
    running = env._start(seed)
    running.advance(RESET)
    return running


def test_the_loop_sees_what_plain_python_does():
    running = queue()._start(7)
    state, rng, expected = running.state.copy()[()], copy.deepcopy(running.rng), []
    open_queue.py_func(state, rng)
    for _ in range(1000):
        expected.append(serve.py_func(state, int(state["waiting"] < 5), rng))
        if any(expected[-1][2:4]):
            open_queue.py_func(state, rng)
    running.advance(RESET)
    np.testing.assert_array_equal(walk(running.handle, 1000), np.array(expected, float))
    assert running.env.state["waiting"] == 0


def test_a_copy_carries_on_with_the_same_bits():
    running = begun(queue())
    walk(running.handle, 37)
    copies = [copy.deepcopy(running), pickle.loads(pickle.dumps(running))]
    assert {tuple(c.handle.valid) for c in copies} == {tuple(running.handle.valid)}
    expected = walk(running.handle, 200)
    for other in copies:
        np.testing.assert_array_equal(walk(other.handle, 200), expected)
    with pytest.raises(ValueError, match=r"state is .*; expected a dict"):
        running.load_state_dict(Fields(begun(fastrl.envs.mountain_car()).state_dict()))
    with pytest.raises(IndexError, match="expected an index from 0 to 5"):
        running.load_state_dict(Fields(running.state_dict() | {"observation": np.array([6.0])}))


def test_threads_share_a_description():
    def run(seed):
        running = begun(env, seed)
        return walk(running.handle, 100_000)

    env = queue()
    with ThreadPoolExecutor(2) as pool:
        first, other, again = pool.map(run, [0, 1, 0])
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.long
def test_plain_closures_reach_another_process():
    def make(prize):
        return fastrl.CompiledEnv(
            lambda state, rng: (0, 0.5),
            lambda state, action, rng: ([1.0, 2.0], prize, True, False),
            state=0,
            n_actions=1,
            low=[0, 0],
            high=9,
        )

    program = (
        "import pickle, sys; env = pickle.load(sys.stdin.buffer).to_gymnasium(); "
        "print(env.reset()[0], *env.step(0))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=cloudpickle.dumps(make(4))
    )
    assert output.decode().strip() == "[0.  0.5] [1. 2.] 4.0 True False {'duration': 1.0}"


def test_as_a_gymnasium_env():
    env = queue(time_limit=3).to_gymnasium()
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    check_env(env)
    env.reset(seed=1)
    for action, error in (2, IndexError), (-1, IndexError), (0.5, ValueError):
        with pytest.raises(error, match="action is"):
            env.step(action)
    steps = [env.step(1)]
    twin = copy.deepcopy(env)
    steps += [env.step(1), env.step(np.int8(1))]
    assert [step[3] for step in steps] == [False, False, True]
    for step in steps:
        assert step[4]["action_mask"].tolist() == [1, step[0] < 5]
        assert step[4]["duration"] > 0
    again = twin.step(1)
    assert (*again[:4], again[4]["duration"]) == (*steps[1][:4], steps[1][4]["duration"])

    env = queue().to_gymnasium()
    env.reset(seed=1)
    while env.step(1)[0] < 5:
        pass
    assert env.step(1)[:2] == (4, 0)  # a full queue admits nobody


# One env that misbehaves in the way that state[0] selects, with the number in state[1].
MODES = ["none", "raise", "index", "divide", "reward", "duration", "observation", "length"]
MODES += ["mask", "end", "global", "leak"]


@numba.njit
def element(state, index):
    return state[index]


@numba.njit
def start_badly(state, rng):
    state[2] = state[2] if state[0] == 11 else 0
    return state[3:4]


@numba.njit
def step_badly(state, action, rng):
    mode, x = state[0], state[1]
    state[2] += 1
    if mode == 1:
        raise KeyError("no such customer:", x)
    reward = element(state, int(x)) if mode == 2 else 1 / x if mode == 3 else 0.0
    reward += x if mode == 4 else np.random.random() if mode == 10 else state[2]  # noqa: NPY002
    seen = np.full(int(x) if mode == 7 else 1, x if mode in (6.0, 9.0) else 0.0)
    return seen, reward, mode == 9, False, x if mode == 5 else 0.0


@numba.njit
def mask_badly(state, mask):
    mask[0] = state[0] != 8 or state[2] == 0


def faulty(mode, x=0.0):
    return fastrl.CompiledEnv(
        start_badly,
        step_badly,
        state=np.array([MODES.index(mode), x, 0, 0], float),
        n_actions=2,
        low=-1,
        high=1,
        valid=mask_badly,
    )


@pytest.mark.parametrize(
    ("mode", "x", "error", "message"),
    [
        ("raise", 17, KeyError, "no such customer:', 17.0"),
        ("index", 1e12, IndexError, "out of bounds"),
        ("divide", 0, ZeroDivisionError, "division by zero"),
        ("reward", np.nan, ValueError, "reward is nan"),
        ("reward", -np.inf, ValueError, "reward is -inf"),
        ("duration", -1, ValueError, "duration is -1.0"),
        ("duration", np.nan, ValueError, "duration is nan"),
        ("observation", np.inf, ValueError, r"observation\[0\] is inf"),
        ("length", 900, ValueError, "has 900 numbers; expected 1"),
        ("mask", 0, ValueError, "allows no action"),
    ],
)
def test_a_fault_stops_the_loop_and_is_raised(mode, x, error, message):
    running = begun(faulty(mode, x))
    assert len(walk(running.handle, 5)) == 0
    with pytest.raises(error, match=message):
        running.raise_fault()
    running.state[0] = 0
    running.advance(RESET)
    assert len(walk(running.handle, 5)) == 5


def test_bad_actions_never_reach_the_env():
    running = begun(faulty("none"))
    with pytest.raises(ValueError, match=r"action is 1; expected one that is valid now: \[0\]"):
        running.advance(1)
    for action in 2, -2:
        with pytest.raises(IndexError, match=f"action is {action}; expected an index from 0 to 1"):
            running.advance(action)
    assert running.state[2] == 0


def test_a_state_out_of_range():
    state = np.array((0, 50, 9), QUEUE)
    env = fastrl.CompiledEnv(
        open_queue, serve, state=state, n_actions=2, n_states=6, valid=admissible
    )
    with pytest.raises(IndexError, match="returned the state 9; expected an index from 0 to 5"):
        begun(env).advance(1)


def test_nothing_is_asked_of_the_last_observation():
    running = begun(faulty("end", np.nan))
    running.advance(0)
    assert running.handle.observation.tolist() == [0]
    assert running.handle.valid.all()


def test_the_checker():
    fastrl.check_env(faulty("none"), steps=100)
    fastrl.check_env(faulty("observation", 1 + 1e-8), steps=100)
    fastrl.check_env(faulty("leak"), steps=100, carry_over=True)
    for env, error, message in [
        (faulty("global"), ValueError, "draw only from rng"),
        (faulty("leak"), ValueError, r"(?s)differs in state\[2\];.*step 1, .* of episode 2"),
        (faulty("observation", 1.5), ValueError, r"\[0\] is 1.5; expected a number from -1.0 to"),
        (faulty("index", 4), IndexError, "out of bounds"),
        (gym.make("CartPole-v1"), TypeError, "expected a CompiledEnv"),
    ]:
        with pytest.raises(error, match=message):
            fastrl.check_env(env, steps=100)


def test_the_checker_sees_what_a_run_would_not():
    @numba.njit(boundscheck=False)
    def overrun(state, action, rng):
        return 0, state[1 + action], False

    env = fastrl.CompiledEnv(lambda state, rng: 0, overrun, state=[0, 0], n_actions=2, n_states=1)
    with pytest.raises(IndexError, match="bounds"):
        fastrl.check_env(env)


def test_a_state_of_integers_does_not_drop_fractions():
    def creep(state, action, rng):
        state[0] += 0.1
        return 0, 0.0, False

    def jump(state, action, rng):
        state[:] = 0.5, 1.5
        return 0, 0.0, False

    for step in creep, jump:
        with pytest.raises(ValueError, match=f"{step.__name__} puts a float into integers"):
            fastrl.CompiledEnv(lambda state, rng: 0, step, state=[0, 0], n_actions=2, n_states=1)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"low": 0, "high": 1}, TypeError, "either n_states, or low and high"),
        ({"n_states": None, "low": [0, 2], "high": 1}, ValueError, r"high\[1\] is 1.0"),
        ({"n_actions": 0}, ValueError, "n_actions is 0"),
        ({"time_limit": 0}, ValueError, "time_limit is 0"),
        ({"state": {"x": 1}}, TypeError, "state is a dict"),
        ({"state": np.zeros(1, [("x", object)])}, TypeError, "state has dtype"),
        ({"step": print}, TypeError, "step is <built-in"),
        ({"reset": lambda state: 0}, TypeError, r"cannot compile reset\(state, rng\)"),
        ({"reset": lambda state, rng: (0, 0)}, TypeError, "reset returns an observation of type"),
        ({"step": lambda state, action, rng: (0, 1.0)}, TypeError, "step returns"),
        ({"step": lambda s, a, rng: (0, 1.0, False, 0.5)}, TypeError, "truncated and then"),
        ({"step": lambda s, a, rng: (0, open("x"), False)}, TypeError, "cannot compile step"),  # noqa: SIM115
        ({"valid": lambda state, mask: mask}, TypeError, "fill the mask in place"),
    ],
)
def test_a_bad_description_is_refused(changes, error, message):
    arguments = {
        "reset": lambda state, rng: 0,
        "step": lambda state, action, rng: (0, 0.0, False),
        "state": [0.0],
        "n_actions": 1,
        "n_states": 1,
    }
    with pytest.raises(error, match=message):
        fastrl.CompiledEnv(**arguments | changes)


def test_an_env_keeps_its_code_alive_after_the_cache_has_dropped_it(monkeypatch, capsys):
    """Printing an array reads a Python object that belongs to the compiled function."""

    def reset(state, rng):
        print(state)
        return 0

    def step(state, action, rng):
        return 0, 0.0, False

    monkeypatch.setattr(compiled_env, "user_code", compiled_env.user_code.__wrapped__)
    env = fastrl.CompiledEnv(reset, step, state=[7], n_actions=1, n_states=1)
    gc.collect()
    env.to_gymnasium().reset()
    assert capsys.readouterr().out == "[7]\n"
