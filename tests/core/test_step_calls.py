"""Calls of `act` and `observe` that would teach something false are refused by every learner."""

import collections
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch

import fastrl

from .learners import ALONG_EPISODES, LEARNERS, STATE_VALUES, S, each_learner, learnt, make

DEEP = {"DQN", "DeepSarsa", "DeepTD"}
each_controller = pytest.mark.parametrize("name", [x for x in LEARNERS if x not in STATE_VALUES])
each_on_vectors = pytest.mark.parametrize("name", ["QLearning", "TDPrediction", *sorted(DEEP)])
Cell = collections.namedtuple("Cell", "row column")


def on_vectors(name, **options):
    if name in DEEP:
        return LEARNERS[name](obs_shape=3, n_actions=2, seed=0, **options)
    features = fastrl.PolynomialBasis([0] * 3, [32] * 3, order=1)
    return LEARNERS[name](features=features, n_actions=2, seed=0, **options)


@each_learner
@pytest.mark.parametrize("n_envs", [1, 2])
@pytest.mark.parametrize("state", [(2, 4), (2,), Cell(2, 4), (2, {})])
def test_a_tuple_is_one_state(name, n_envs, state):
    agent = make(name, n_envs=n_envs)
    agent.act(0)
    for call in (
        lambda: agent.act(state),
        lambda: agent.values(state),
        lambda: agent.observe(state, 1, -1.0, state, False),
        lambda: agent.observe(state, [1, 1], [0.0, 0.0], [3, 3], False),
        lambda: agent.observe(2, 1, -1.0, state, False),
        lambda: agent.observe([1, 1], 1, [0.0, 0.0], state, [False, True], env_index=0),
    ):
        with pytest.raises(ValueError, match="does not fit the agent's 5 states"):
            call()
    assert agent.steps == 0


@each_learner
def test_one_envs_array_is_no_batch(name):
    agent = make(name)
    agent.act(0)
    with pytest.raises(ValueError, match="does not fit the agent's 5 states"):
        agent.observe(np.array([2, 4]), 1, -1.0, np.array([3, 4]), False)
    assert agent.steps == 0


@each_on_vectors
def test_a_tuple_of_columns_is_not_read_as_rows(name):
    agent, columns = on_vectors(name, n_envs=3), gym.make_vec("Blackjack-v1", 3).reset(seed=0)[0]
    assert type(agent.act((20, 10, 0))) is int
    assert agent.act(np.transpose(columns)).shape == (3,)
    for call in agent.act, agent.values, lambda x: agent.observe(x, 1, 0.0, None, True):
        with pytest.raises(ValueError, match="A tuple is one state"):
            call(columns)


@each_learner
def test_a_tuple_space_takes_its_vector_envs_columns_but_no_tuple_of_elements(name):
    agent, columns = make(name, "Blackjack-v1"), gym.make_vec("Blackjack-v1", 3).reset(seed=0)[0]
    agent.learn(steps=300)
    hands = list(zip(*columns, strict=True))
    np.testing.assert_array_equal(agent.values(columns), agent.values(hands))
    with pytest.raises(ValueError, match="A tuple is one state"):
        agent.values(tuple(hands))


@each_controller
@pytest.mark.parametrize("n", [None, 2])
def test_a_mask_that_only_act_gets_is_refused(name, n):
    agent, rows = make(name, n_envs=n), lambda x: x if n is None else np.array([x] * n)
    agent.observe(rows(0), agent.act(rows(0), valid=rows([1, 0])), 0.0, rows(1), False)
    with pytest.raises(ValueError, match="had no next_valid="):
        agent.act(rows(1), valid=rows([1, 0]))
    action = agent.act(rows(1), valid=rows([1, 0]), greedy=True)
    with pytest.raises(ValueError, match="had no next_valid="):
        agent.observe(rows(1), action, 0.0, rows(2), False)
    agent.end_episode()
    assert np.all(agent.act(rows(1), valid=rows([0, 1])) == 1)


@each_learner
@pytest.mark.parametrize("greedy", [False, True])
def test_a_mask_that_only_observe_gets_is_refused(name, greedy):
    agent, greedy = make(name), greedy and name not in STATE_VALUES
    agent.observe(0, 0, 0.0, 1, False, next_valid=[0, 1])
    with pytest.raises(ValueError, match="mask is missing"):
        agent.act(1, greedy=greedy)
    assert agent.act(1, greedy=greedy, valid=[0, 1]) == 1


@each_learner
def test_masks_may_be_left_out_where_they_bar_nothing(name):
    agent, masks = make(name), [[0, 1], None, [1, 0], None, [1, 1]]
    for state in [0, 1, 2, 3] * 3:
        action = agent.act(state, valid=masks[state])
        agent.observe(state, action, 0.0, state + 1, False, state == 3, next_valid=masks[state + 1])
    if name not in STATE_VALUES:
        assert reloaded(agent).act(3, greedy=True) == agent.values(3).argmax()
    agent.observe(0, 1, 0.0, 1, False, next_valid=[1, 1])
    assert agent.act(1, valid=[0, 1]) == 1


def reloaded(agent):
    return pickle.loads(pickle.dumps(agent))


@each_controller
@pytest.mark.parametrize("bandit", [False, True])
@pytest.mark.parametrize("valid", [None, [[1, 1]] * (S - 1) + [[0, 1]]])
def test_a_greedy_call_needs_a_mask_if_learning_always_had_one(name, bandit, valid, tmp_path):
    agent = make(name, valid=valid)
    agent.observe(0, agent.act(0, valid=[1, 1]), 0.0, None, True)
    assert agent.act(1, greedy=True) == agent.values(1).argmax()
    if bandit:
        agent.observe(1, agent.act(1, valid=[1, 0]), -1.0, None, True)
    else:
        agent.observe(1, 0, -1.0, 1, False, True, next_valid=[1, 0])
    agent.save(tmp_path / "agent")
    for each in agent, reloaded(agent), fastrl.load(tmp_path / "agent"):
        for states in 1, [1, 2]:
            with pytest.raises(ValueError, match="always learnt with masks"):
                each.act(states, greedy=True)
        with pytest.raises(ValueError, match="masks step by step"):
            each.greedy_policy()
        assert each.act(1, greedy=True, valid=[1, 0]) == 0
    agent.act(2)
    assert agent.act(2, greedy=True) == agent.values(2).argmax()


@each_controller
def test_learning_in_an_env_without_masks_lets_a_greedy_call_omit_them(name):
    agent = make(name, "FrozenLake-v1")
    agent.learn(steps=10)
    agent.end_episode()
    assert agent.act(0, valid=[0, 1, 0, 0]) == 1
    assert agent.act(1, greedy=True) == agent.values(1).argmax()


@each_learner
def test_an_env_that_gives_masks_needs_them_in_the_users_calls_too(name):
    agent = make(name, "Taxi-v4", valid="action_mask")
    with pytest.raises(ValueError, match="mask is missing"):
        agent.act(0)
    if name not in STATE_VALUES:
        with pytest.raises(ValueError, match="mask is missing"):
            agent.observe(0, 0, 0.0, 1, False)
    agent.observe(0, 0, 0.0, None, True)
    assert agent.steps == 1


@pytest.mark.parametrize("name", ["QLearning", "DQN", "DeepSarsa"])
def test_vectors_that_were_masked_step_by_step_give_no_unmasked_policy(name):
    agent = on_vectors(name)
    agent.observe((1, 1, 1), 0, 0.0, (2, 2, 2), False, next_valid=[1, 0])
    with pytest.raises(ValueError, match="masks step by step"):
        agent.greedy_policy()
    policy = agent.greedy_policy(valid=lambda state: [state[0] < 2, state[0] >= 2])
    assert (policy((1, 1, 1)), policy(np.eye(3) * 2).tolist()) == (0, [1, 0, 0])
    box = gym.spaces.Box(0, 32, (3,))
    env = gym.wrappers.TransformObservation(gym.make("Blackjack-v1"), np.float32, box)
    with pytest.raises(ValueError, match="env gives no masks"):
        agent.evaluate(env=env)


@each_learner
def test_a_barred_action_cannot_be_taken(name):
    for valid in [[[0, 1]] * S] + [lambda state: [0, 1]] * (name in DEEP):
        agent = make(name, valid=valid, n_envs=2)
        for state, action in (0, 0), ([0, 1], [1, 0]):
            with pytest.raises(ValueError, match="action is not valid"):
                agent.observe(state, action, 1.0, 2, False)
        assert learnt(agent) == learnt(make(name, valid=valid))
    if name in ALONG_EPISODES:
        agent = make(name, **ALONG_EPISODES[name])
        agent.observe(0, 0, 1.0, 1, False, next_valid=[0, 1])
        with pytest.raises(ValueError, match="action is not valid"):
            agent.observe(1, 0, 1.0, 2, False)


@each_learner
def test_a_mask_array_may_be_reused(name):
    agents, flags = [make(name, **ALONG_EPISODES.get(name, {})) for _ in range(2)], np.ones(2, bool)
    for agent, passed in zip(agents, [lambda: flags, flags.copy], strict=True):
        flags[:] = True
        for t in range(40):
            action = agent.act(t % S, valid=passed())
            flags[:] = t % 3 > 0, t % 3 < 2
            agent.observe(t % S, action, 1.0, (t + 1) % S, t == 39, next_valid=passed())
    assert learnt(agents[0]) == learnt(agents[1])


@each_on_vectors
@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize(
    "given",
    [lambda x: x, lambda x: x[:], torch.from_numpy, lambda x: x[None], lambda x: [x], "list"],
)
def test_an_overwritten_observation_is_refused(name, given, ends):
    agent, obs = on_vectors(name), [0.0] * 3 if given == "list" else np.zeros(3, np.float32)
    given = (lambda x: x) if given == "list" else given
    agent.act((0, 0, 0))
    agent.observe(given(obs), 0, 0.0, given(obs), False)
    obs[0] = 1.0
    with pytest.raises(ValueError, match="overwrites its observation"):
        agent.observe(given(obs), 0, 0.0, given(obs), ends)
    assert agent.steps == 1


@each_on_vectors
def test_a_step_may_stay_in_place_and_a_terminal_one_may_repeat_its_state(name):
    agent, table, scratch = on_vectors(name), np.eye(3, dtype=np.float32), np.zeros(3)
    for state, reached in (0, 0), (0, 0), (0, 1), (1, 1), (1, 2), (2, 2):
        agent.observe(table[state], 0, 0.0, table[reached], False)
    agent.end_episode()
    for k in range(3):
        scratch[0] = k
        agent.observe(scratch, 0, 0.0, scratch, True)
    assert agent.steps == 9


@each_learner
@pytest.mark.parametrize("task", ["Taxi-v4", "Blackjack-v1"])
def test_a_vector_env_that_does_not_copy_is_refused_in_a_loop_and_copied_in_learn(name, task):
    def vector_env(copy):
        return gym.make_vec(task, 3, "sync", {"copy": copy})

    agent, twin = make(name, vector_env(False)), make(name, vector_env(True))
    agent.learn(steps=60), twin.learn(steps=60)
    states = vector_env(True).reset(seed=0)[0]
    np.testing.assert_array_equal(agent.values(states), twin.values(states))

    def loop(envs):
        agent, states = make(name, vector_env(True)), envs.reset(seed=0)[0]
        for _ in range(20):
            next_states, rewards, *ends, _ = envs.step(actions := np.ones(3, int))
            agent.observe(states, actions, rewards, next_states, *ends)
            states = next_states

    with pytest.raises(ValueError, match="overwrites its observation"):
        loop(vector_env(False))


class Reusing(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 32, (3,)), gym.spaces.Discrete(2)

    def __init__(self, copies=False):
        self.obs, self.copies = np.zeros(3, np.float32), copies

    def reset(self, *, seed=None, options=None):
        self.obs[:] = 0
        return self.obs.copy() if self.copies else self.obs, {}

    def step(self, action):
        self.obs[[action, 2]] += 1
        return self.obs.copy() if self.copies else self.obs, 1.0, False, self.obs[2] == 4, {}


@each_on_vectors
@pytest.mark.parametrize("mode", [None, "NextStep", "Disabled", "SameStep"])
def test_learn_copes_with_an_env_that_reuses_its_array_or_refuses(name, mode):
    def values(copies):
        env = Reusing(copies)
        if mode is not None:
            env = gym.vector.SyncVectorEnv([lambda: Reusing(copies)] * 2, autoreset_mode=mode)
        features = {} if name in DEEP else {"features": on_vectors(name).features}
        agent = make(name, env, **features, **{} if name == "DQN" else {"alpha": 0.001})
        agent.learn(steps=30)
        return agent.values((1, 1, 2)).tolist()

    expected = values(copies=True)
    if mode != "SameStep":
        assert values(copies=False) == expected
        return
    with pytest.raises(ValueError, match="env overwrites its observation"):
        values(copies=False)


LOG_READERS = {
    "lstd": lambda s, a, *rest: fastrl.lstd(s, *rest, gamma=0.9),
    "lspi": lambda *log: fastrl.lspi(*log, gamma=0.9),
    "extend": lambda *log: fastrl.ReplayBuffer(99, obs_shape=2).extend(*log, log[-1]),
    "DQN": lambda *log: fastrl.DQN(obs_shape=2, n_actions=1).observe(*log),
    "QLearning": lambda *log: fastrl.QLearning(
        features=fastrl.TileCoding([0, 0], [10, 10]), n_actions=1
    ).observe(*log),
}


@pytest.mark.parametrize("read", LOG_READERS.values(), ids=LOG_READERS)
def test_a_log_of_overwritten_observations_is_refused(read):
    def log(kept):
        rows = []
        for _ in range(5):
            position = np.ones(2)  # The env makes a new array at each reset.
            state = kept(position)
            for step in range(9):
                position += step % 2
                next_state = kept(position) if step % 2 else state  # Some steps stay in place.
                rows.append((state, 0, -1.0, next_state, step == 8))
                state = next_state
        return map(list, zip(*rows, strict=True))

    with pytest.raises(ValueError, match="overwrites its observation"):
        read(*log(np.asarray))
    read(*log(np.copy))


@pytest.mark.parametrize("name", sorted(STATE_VALUES))
def test_state_values_need_no_actions(name):
    agent = LEARNERS[name](n_states=3, seed=0)
    agent.observe(0, agent.act(0), 1.0, None, True)
    assert (agent.n_actions, agent.steps) == (1, 1)


@pytest.mark.parametrize(
    ("reward", "ended", "text"),
    [(None, False, "reward is None; expected a number"), (1.0, None, "expected True or False")],
)
def test_none_for_a_reward_or_a_flag(reward, ended, text):
    with pytest.raises(TypeError, match=text):
        fastrl.DQN(obs_shape=1, n_actions=2).observe([0.0], 0, reward, [0.0], ended)
