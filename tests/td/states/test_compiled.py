"""Integers of any size and tuples of them, from Numba, from C and from envs."""

import copy
import pickle

import gymnasium as gym
import numba
import numpy as np
import pytest

import fastrl
from fastrl.kernels.embedding import checked_calls as codes

from .worlds import (
    FAR,
    N_ACTIONS,
    N_STATES,
    SIDE,
    as_huge,
    as_huge_pair,
    as_number,
    as_pair,
    assert_same_values,
    compiled,
    move,
    pointer,
    walker,
)

FORMS = [as_number, as_pair, as_huge, as_huge_pair]  # in the order of worlds.c
CASES = [(as_huge, {}), (as_huge_pair, {}), (as_pair, {"state_shape": (SIDE, SIDE)})]


def new(learner=fastrl.QLearning, **options):
    return learner(n_actions=N_ACTIONS, seed=0, **options)


@pytest.mark.parametrize(
    ("name", "sizes", "method"),
    [*((*case, {}) for case in CASES), (as_huge_pair, {}, {"learner": fastrl.Sarsa, "lam": 0.9})],
)
def test_every_entrance_gives_the_bits_of_a_numbered_agent(library, name, sizes, method, tmp_path):
    numbered = new(n_states=N_STATES, **method)
    walker(as_number)(numbered, 0, 3000)

    def in_c(agent, *steps):
        return library.walk(pointer(agent), FORMS.index(name), *steps)

    entrances = [walker(name), compiled[name], in_c]
    for shift in range(3):  # Each entrance begins once, and each makes the table grow once.
        agent, state, stops = new(**sizes, **method), 1, [0, 20, 130, 777, 1500, 2222, 3000]
        for k in range(6):
            state = entrances[(k + shift) % 3](agent, stops[k], stops[k + 1], state)
            if k == 3:
                agent.save(tmp_path / "agent")
                agent = fastrl.load(tmp_path / "agent")
        assert_same_values(agent, numbered, name)


def test_an_address_stays_good_when_python_changes_the_agent(library):
    agent, numbered = new(), new(n_states=N_STATES)
    address, empty = pointer(agent), agent.state_dict()
    library.walk(address, 3, 0, 500, 1)
    agent.load_state_dict(empty)
    agent.epsilon = numbered.epsilon = fastrl.Linear(1, 0, 1000)
    library.walk(address, 3, 900, 2000, walker(as_huge_pair)(agent, 0, 900))
    walker(as_number)(numbered, 0, 2000)
    assert_same_values(agent, numbered, as_huge_pair)


@numba.njit
def report(agent, state):
    return agent.current_epsilon, agent.steps, agent.greedy_changed_at, agent.values(state)


@pytest.mark.parametrize(("name", "sizes"), [*CASES[1:], (as_number, {"n_states": N_STATES})])
def test_compiled_code_reads_what_python_reads(library, name, sizes):
    agent, out = new(epsilon=fastrl.Linear(1, 0, 400), **sizes), np.empty(6)
    walker(name)(agent, 0, 100)
    n_states = agent.n_states
    for state in range(0, N_STATES, 3):
        expected = [0.75, 100, agent.greedy_changed_at, *agent.values(name(state))]
        assert np.hstack(report(agent, name(state))).tolist() == expected
        assert library.report(pointer(agent), FORMS.index(name), state, out.ctypes) == 0
        assert out.tolist() == expected
    assert agent.n_states == n_states == numba.njit(lambda agent: agent.n_states)(agent)


def test_compiled_code_reads_lazy_and_linear_values():
    values = numba.njit(lambda agent, state: agent.values(state))
    for agent in new(fastrl.Sarsa, lam=0.9), new(fastrl.TDPrediction):
        walker(as_number)(agent, 0, 30)
        for state in agent.states:
            np.testing.assert_array_equal(values(agent, state), agent.values(state))
    agent = new(features=fastrl.TileCoding([0], [400]))
    walker(lambda state: (state + 0.5,))(agent, 0, 30)
    assert agent.values((1.5,)).any()
    np.testing.assert_allclose(values(agent, (1.5,)), agent.values((1.5,)))


@pytest.mark.parametrize("n_actions", [3, 15])
@pytest.mark.parametrize("learner", [fastrl.QLearning, fastrl.DoubleQLearning])
def test_the_last_change_of_the_greedy_policy(learner, n_actions):
    agent, rng = (
        learner(n_states=3, n_actions=n_actions, gamma=0.5, seed=0),
        np.random.default_rng(0),
    )
    best, changed_at, quiet = np.ones((3, n_actions), bool), 0, 0
    for step in range(1, 1001):
        state, action = rng.integers(3), rng.integers(n_actions)
        agent.observe(state, action, rng.integers(-2, 2), rng.integers(3), False)
        before, best = best, agent.q == agent.q.max(axis=1, keepdims=True)
        changed_at = changed_at if (before == best).all() else step
        quiet += changed_at != step
        assert agent.greedy_changed_at == changed_at
    assert 100 < quiet < 990
    assert copy.deepcopy(agent).greedy_changed_at == changed_at
    agent.q = 0
    assert agent.greedy_changed_at == 1000


def test_traces_do_not_know_when_the_policy_changed():
    agent = new(fastrl.Sarsa, lam=0.9)
    for read in lambda: agent.greedy_changed_at, lambda: report(agent, (0, 0)):
        with pytest.raises(TypeError, match="no traces"):
            read()


def test_a_full_table_loses_nothing_in_compiled_code(library):
    in_python, in_numba, in_c = (new(max_states=100) for _ in range(3))
    for agent, walk in (in_python, walker(as_huge)), (in_numba, compiled[as_huge]):
        with pytest.raises(ValueError, match="max_states"):
            walk(agent, 0, 1000, 1)
    assert library.walk(pointer(in_c), 2, 0, 1000, 1) == codes.TABLE_FULL
    assert b"max_states" in library.explain(pointer(in_c), codes.TABLE_FULL)
    for agent in in_numba, in_c:
        assert agent.states == in_python.states
        np.testing.assert_array_equal(agent.q, in_python.q)
    in_c.max_states = 400
    assert library.walk(pointer(in_c), 2, 0, 1000, 1) > 0


def test_a_state_of_another_form_is_refused(library):
    agent = new()
    compiled[as_huge_pair](agent, 0, 10, 1)
    assert library.walk(pointer(agent), 0, 0, 1, 1) == codes.BAD_FORM
    assert library.no_tuple(pointer(agent)) == codes.BAD_STATE
    numbered, shaped = new(n_states=400), new(state_shape=(SIDE, SIDE))
    assert library.walk(pointer(numbered), 1, 0, 1, 1) == codes.BAD_FORM
    assert library.walk(pointer(shaped), 3, 0, 1, 1) == codes.BAD_STATE
    with pytest.raises(IndexError, match="out of range"):
        compiled[as_huge_pair](shaped, 0, 1, 1)
    states = list(agent.states)
    agent.act("text")
    assert agent.states == [*states, "text"]
    with pytest.raises(TypeError, match="only tuples of one length"):
        compiled[as_huge_pair](agent, 0, 1, 1)


def test_a_refused_call_adds_no_state_in_numba():
    @numba.njit
    def step(agent, action, valid):
        agent.observe(np.array([1, 2], np.int32), action, 1.0, (3, True), False, next_valid=valid)

    agent = new()
    with pytest.raises(IndexError, match="action"):
        step(agent, 3, (1, 1, 0))
    with pytest.raises(ValueError, match="a 0 or a 1"):
        step(agent, 0, (1, 2, 0))
    assert agent.states == []
    step(agent, 0, (1, 1, 0))
    with pytest.raises(ValueError, match="no action is valid"):
        agent.observe((5, 5), 0, 0.0, (6, 6), False, next_valid=[0, 0, 0])
    assert agent.states == [(1, 2), (3, 1)]


def test_numba_names_what_it_cannot_take():
    act = numba.njit(lambda agent, state: agent.act(state))
    with pytest.raises(numba.TypingError, match="pass features="):
        act(new(), (1, 0.5))
    with pytest.raises(numba.TypingError, match="a tuple of 2 integers"):
        act(new(state_shape=(2, 2)), 1)
    with pytest.raises((TypeError, numba.TypingError), match="n_actions="):
        act(fastrl.QLearning(actions=[-1, 1]), 1)


def compiled_env(name, **sizes):
    def reset(state, rng):
        state[0] = 1
        return name(1)

    def step(state, action, rng):
        state[0], reward, terminated, _ = move(state[0], action, int(5 * rng.random()))
        return name(state[0]), reward, terminated

    return fastrl.CompiledEnv(reset, step, state=[0], n_actions=3, time_limit=50, **sizes)


@pytest.mark.parametrize("name", [as_huge, as_huge_pair])
def test_a_compiled_env_returns_any_integers(name, tmp_path):
    env, twin = compiled_env(name), compiled_env(as_number, n_states=N_STATES)
    fastrl.check_env(env, steps=100)
    agent, numbered = fastrl.QLearning(env, seed=0), fastrl.QLearning(twin, seed=0)
    history = agent.learn(steps=77)
    agent.save(tmp_path / "agent")
    agent, known = fastrl.load(tmp_path / "agent", env=env), agent.states
    agent.evaluate(episodes=5)
    assert agent.states == known
    history += agent.learn(steps=5000)
    np.testing.assert_array_equal(history.returns, numbered.learn(steps=5077).returns)
    assert_same_values(agent, numbered, name)
    np.testing.assert_array_equal(agent.evaluate(), numbered.evaluate())
    assert len(agent.evaluate(policy=lambda state: 1, episodes=20)) == 20
    assert env.to_gymnasium().reset(seed=0)[0] == name(1)
    stepped = fastrl.QLearning(env.to_gymnasium(), seed=0)
    stepped.learn(steps=200)
    assert set(stepped.states) < set(map(name, range(N_STATES)))

    small = fastrl.QLearning(env, max_states=70, seed=0)
    with pytest.raises(ValueError, match="max_states"):
        small.learn(steps=5000)
    assert small.states == agent.states[:70]


def test_a_compiled_env_of_floats_needs_bounds():
    with pytest.raises(TypeError, match="low and high"):
        fastrl.CompiledEnv(
            lambda s, rng: 0.5, lambda s, a, rng: (0.5, 0, 0), state=[0], n_actions=1
        )


class Corridor(gym.Env):
    """Four steps to the right, in a space far too large to number."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, space, observe):
        self.observation_space, self.observe = space, observe

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.observe(0), {}

    def step(self, action):
        self.place = self.place + 1 if action else max(self.place - 1, 0)
        return self.observe(self.place), -1.0, self.place == 4, False, {}


def far(place):
    return FAR + place


def as_grid(place):
    return np.full((2, 3), place, np.uint8)


def as_dict(place):
    return {"far": far(place), "grid": as_grid(place)}


GRID, LINE = gym.spaces.Box(0, 255, (2, 3), np.uint8), gym.spaces.Discrete(FAR + 9)


@pytest.mark.parametrize(
    ("space", "observe"),
    [(LINE, far), (GRID, as_grid), (gym.spaces.Dict(far=LINE, grid=GRID), as_dict)],
)
def test_an_env_whose_space_is_too_large_to_number(space, observe, tmp_path):
    env = Corridor(space, observe)
    vector = gym.vector.SyncVectorEnv([lambda: Corridor(space, observe)] * 3)
    for source in vector, env:
        agent = fastrl.QLearning(source, gamma=1, alpha=0.5, seed=0)
        agent.learn(episodes=100)
        assert agent.evaluate(episodes=2).tolist() == [-4, -4]
        np.testing.assert_equal(list(agent.states), [observe(place) for place in range(4)])
    agent.save(tmp_path / "agent")
    for again in fastrl.load(tmp_path / "agent", env=env), pickle.loads(pickle.dumps(agent)):
        again.learn(episodes=100)
        assert again.to_frame().value.round(3).tolist() == [-4, -3, -2, -1]
    assert fastrl.load(tmp_path / "agent").act(observe(2), greedy=True) == 1


def test_an_agent_without_an_env_is_evaluated_in_one():
    agent = fastrl.QLearning(n_actions=2, alpha=1)
    for place in range(4):
        agent.observe(far(place), 1, 1.0, None, True)
    assert agent.evaluate(env=Corridor(LINE, far), episodes=1) == -4


@numba.njit
def act_at(agent, state):
    return agent.act(state)


@numba.njit
def reach(agent, state, reached, terminated):
    agent.observe(state, 0, 1.0, reached, terminated)
    return agent.values(state)


@pytest.mark.parametrize(
    "form", [np.uint64, lambda x: (-1, np.uint64(x)), lambda x: np.array([0, x], np.uint64)]
)
def test_a_uint64_never_becomes_a_negative_state(form):
    agent, fits, huge = new(), form(2**63 - 1), form(2**63)
    with pytest.raises(ValueError, match="uint64"):
        act_at(agent, huge)
    for step in (huge, fits), (fits, huge):
        with pytest.raises(ValueError, match="uint64"):
            reach(agent, *step, False)
    assert not agent.states
    assert reach(agent, fits, huge, True)[0] == 0.1
    assert np.max(agent.states) == 2**63 - 1


def test_an_env_with_a_huge_uint64_is_refused():
    def step(state, action, rng):
        state[0] += 1
        return np.uint64(2**63 - 3) + np.uint64(state[0]), 0.0, False

    env = fastrl.CompiledEnv(lambda state, rng: np.uint64(0), step, state=[0], n_actions=2)
    agent = fastrl.QLearning(env)
    with pytest.raises(ValueError, match="uint64"):
        agent.learn(steps=5)
    assert list(agent.states) == [0, 2**63 - 2, 2**63 - 1]


@numba.njit
def read_often(agent, given):
    """If a read freed the state, the next array would take its memory and overwrite it."""
    state = given.copy()
    for _ in range(10):
        values = agent.values(state)
        other = given + 1
    return values, state, other


@pytest.mark.parametrize(
    "sizes", [{}, {"state_shape": (3, 3)}, {"features": fastrl.TileCoding([0, 0], [3, 3])}]
)
def test_reading_the_values_of_an_array_leaves_it_alive(sizes):
    agent = new(**sizes)
    agent.observe((1, 2), 1, 1.0, (1, 2), True)
    values, state, other = read_often(agent, np.array([1, 2]))
    np.testing.assert_allclose(values, agent.values((1, 2)))
    assert (state.tolist(), other.tolist()) == ([1, 2], [2, 3])
