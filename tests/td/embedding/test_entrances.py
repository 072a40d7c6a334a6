"""The same transitions give the same bits, whoever owns the loop."""

import gc
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numba.experimental import jitclass

import fastrl
from fastrl.kernels.embedding import checked_calls

from ..test_agents import ALL, POLICY, VALID, each
from . import loops
from .loops import REWARD, SUCCESSOR, bare, bits, own_loop, pointer, simulate

PLAIN, TRACES = (fastrl.QLearning, {}), (fastrl.Sarsa, {"lam": 0.8})
TILES = fastrl.TileCoding([0, 0], [1, 1], tilings=4, tiles=3)
jitted = numba.njit(simulate)


def on_plane(**options):
    return fastrl.Sarsa(features=TILES, n_actions=3, n_envs=2, seed=0, **options)


class OneRow:
    """Turns each call into one on arrays."""

    def __init__(self, agent):
        self.agent = agent

    def act(self, state):
        return self.agent.act(np.array([state])).item()

    def observe(self, *transition):
        self.agent.observe(*(np.array([x]) for x in transition))


@each(ALL)
def test_python_arrays_and_c(learner, options, library):
    expected = bits(own_loop(learner, options))
    scalars, arrays, in_c = (bare(learner, options) for _ in range(3))
    simulate(scalars)
    simulate(OneRow(arrays))
    assert library.world(*map(pointer, [in_c, SUCCESSOR, REWARD]), 300) == 0
    assert [bits(agent) for agent in (scalars, arrays, in_c)] == [expected] * 3
    assert in_c.steps == 300


def test_the_short_path_of_calls_without_options(library):
    for learner in fastrl.QLearning, fastrl.Sarsa:
        short, full = bare(learner, {}, valid=None), bare(learner, {}, valid=None)
        library.world(*map(pointer, [short, SUCCESSOR, REWARD]), 300)
        state = length = 0
        for _ in range(300):
            action = full.act(state, valid=[1] * 4)
            reached, length = SUCCESSOR[state, action], length + 1
            step = state, action, REWARD[state, action], reached, reached > 12, length == 9
            full.observe(*step, next_valid=[1] * 4)
            state, length = (0, 0) if any(step[4:]) else (reached, length)
        assert bits(short) == bits(full)
        assert short.q.any()


def numba_and_compiled_env(learner, options):
    expected, agent = bits(own_loop(learner, options)), bare(learner, options)
    jitted(agent, 300)
    handle = learner(loops.compiled_world(), valid=VALID, seed=5, **options)
    for steps in 1, 7, 292:
        handle.learn(steps=steps)
        if hasattr(handle, "q") and "policy" not in options and "target_policy" not in options:
            handle.evaluate(episodes=2)
    assert bits(agent) == bits(handle) == expected


@each([PLAIN, TRACES])
def test_numba_and_a_compiled_env(learner, options):
    numba_and_compiled_env(learner, options)


@pytest.mark.long
@each(ALL)
def test_numba_and_a_compiled_env_for_every_method(learner, options):
    numba_and_compiled_env(learner, options)


@each([PLAIN, TRACES])
def test_a_compiled_env_gives_its_masks(learner, options):
    env, static = loops.compiled_world(loops.allow), own_loop(learner, options)
    for source in env, env.to_gymnasium():
        agent = learner(source, seed=5, **options)
        agent.learn(steps=300)
        np.testing.assert_array_equal(np.where(VALID, agent.q, -np.inf)[:13], static.q[:13])
        assert agent.evaluate(episodes=2).tolist() == static.evaluate(episodes=2).tolist()


def test_vectors_masks_durations_and_streams(library):
    python, compiled, in_c = (on_plane() for _ in range(3))
    loops.wander(python, 200)
    numba.njit(loops.wander)(compiled, 200)
    assert library.plane(pointer(in_c), 200) == 0
    assert python.weights.any()
    assert python.weights.tobytes() == compiled.weights.tobytes() == in_c.weights.tobytes()
    assert library.no_vector(pointer(in_c)) == checked_calls.BAD_STATE


def test_c_gets_a_code_for_each_fault_and_nothing_changes(library):
    agent, codes = bare(*TRACES), np.zeros(10, np.int32)
    library.faults(pointer(agent), pointer(codes))
    assert codes.tolist() == [-1, -1, -2, -2, -3, -4, -5, -6, -7, -9]
    assert library.explain(pointer(agent), -4) == b"reward is not finite"
    simulate(agent)
    assert bits(agent) == bits(own_loop(*TRACES))


def test_the_header_numbers_faults_and_flags_as_the_kernels_do():
    header = Path(fastrl.get_include(), "fastrl.h").read_text()
    constants = {name: int(value) for name, value in re.findall(r"FASTRL_(\w+) = (-?\d+)", header)}
    assert constants == {name: getattr(checked_calls, name) for name in constants}
    assert sorted(x for x in constants.values() if x <= 0) == list(
        range(1 - len(checked_calls.MESSAGES), 1)
    )


def test_an_address_outlasts_assignments_to_the_agent(library):
    in_c, python = bare(fastrl.Sarsa, {}), bare(fastrl.Sarsa, {})
    address = pointer(in_c)
    for agent in in_c, python:
        agent.policy, agent.alpha = POLICY, fastrl.ByVisits()
    gc.collect()
    assert library.world(address, pointer(SUCCESSOR), pointer(REWARD), 300) == 0
    simulate(python)
    assert bits(in_c) == bits(python)


def test_a_c_program(tmp_path):
    config = sysconfig.get_config_vars()
    if not config["Py_ENABLE_SHARED"]:
        pytest.skip("this Python has no shared library to embed")
    includes = f"-I{config['INCLUDEPY']}", f"-I{fastrl.get_include()}"
    links = (
        f"-L{config['LIBDIR']}",
        f"-Wl,-rpath,{config['LIBDIR']}",
        f"-lpython{config['LDVERSION']}",
    )
    source, program = Path(__file__).with_name("program.c"), tmp_path / "program"
    subprocess.run(["cc", *includes, source, "-o", program, *links], check=True)
    path = os.pathsep.join([str(Path(fastrl.__file__).parents[1]), *sys.path])
    printed = subprocess.check_output([program], env=os.environ | {"PYTHONPATH": path}, text=True)
    assert [float(x) for x in printed.split()] == pytest.approx([100_000, 0, 10, 20])


def test_faults_raise_inside_numba():
    agent = fastrl.QLearning(n_states=2, n_actions=4, seed=0)
    with pytest.raises(IndexError, match="next_state is out of range"):
        jitted(agent, 300)
    with pytest.raises(TypingError, match="state has the type float64; expected an integer"):
        numba.njit(lambda agent: agent.act(0.5))(agent)


def test_numba_refuses_odd_masks_and_a_stored_agent():
    agent = fastrl.QLearning(n_states=2, n_actions=2, alpha=1)

    @numba.njit
    def last_step(agent, mask):
        agent.observe(0, agent.act(0, valid=mask), 1.0, None, True)

    last_step(agent, np.array([0.0, 1.0]))
    with pytest.raises(ValueError, match="must hold a 0 or a 1 for each action"):
        last_step(agent, np.array([0, -np.inf]))
    last_step(agent, np.array([[False, True], [True, False]])[:, 0])
    assert agent.q[0].tolist() == [0, 1]

    def store():
        @jitclass([("agent", numba.typeof(agent))])
        class Simulator:
            def __init__(self, agent):
                self.agent = agent

        Simulator(agent)

    with pytest.raises(TypingError, match="cannot be stored"):
        store()


def test_compiled_code_refuses_a_policy_that_only_python_can_ask():
    agent = on_plane(policy=lambda point: 1)
    with pytest.raises(TypeError, match="choose the actions yourself"):
        _ = agent.address
    with pytest.raises(TypeError, match="choose the actions yourself"):
        jitted(agent, 1)


CACHED = """
import sys, numba, fastrl
from fastrl.kernels.compiler import cache

@numba.njit(cache=True)
def pull(agent):
    agent.observe(0, agent.act(0), 1.0, 0, True)
    return agent.steps, agent.n_states, agent.n_actions, agent.n_envs

agent = fastrl.QLearning(n_states=2, n_actions=1)
agent._core
cache._SOURCE_STAMP += sys.argv[1]
print(*pull(agent), agent.q[0, 0], len(pull.stats.cache_hits))
"""


def test_a_users_function_is_cached_on_disk_until_the_kernels_change(tmp_path):
    (script := tmp_path / "simulator.py").write_text(CACHED)
    env = os.environ | {"PYTHONPATH": str(Path(fastrl.__file__).parents[1])}
    for upgrade, hits in ("", 0), ("", 1), ("upgraded", 0):
        printed = subprocess.check_output([sys.executable, script, upgrade], env=env, text=True)
        assert printed.split() == ["1", "2", "1", "1", "0.1", str(hits)]


@pytest.mark.parametrize("n_actions", [1, 8, 9, 29, 64, 70])
@each([PLAIN, (fastrl.Sarsa, {}), (fastrl.ExpectedSarsa, {}), (fastrl.DoubleQLearning, {}), TRACES])
def test_masks_at_each_call_equal_a_fixed_mask_at_any_width(learner, options, n_actions):
    rng, shape = np.random.default_rng(0), (4, n_actions)
    successor, reward = rng.integers(4, size=shape), -rng.integers(3, size=shape)
    valid = rng.random(shape) < 0.5
    valid[:, -1] = True
    sizes = {"n_states": 4, "n_actions": n_actions, "epsilon": 0.3, "seed": 0, **options}
    fixed, told = learner(valid=valid, **sizes), learner(**sizes)
    state = 0
    for t in range(400):
        greedy = t % 7 == 0
        action = fixed.act(state, greedy=greedy)
        assert told.act(state, greedy=greedy, valid=valid[state]) == action
        reached = successor[state, action]
        step = state, action, reward[state, action], reached, False, t % 10 == 9
        fixed.observe(*step)
        told.observe(*step, next_valid=valid[reached])
        state = reached
    np.testing.assert_array_equal(told.q, np.where(valid, fixed.q, 0))
