"""The conformance test: every learner keeps the whole `Agent` contract."""

import copy
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import fastrl
from fastrl._core.agent import Agent
from fastrl._io.kinds import KINDS, class_of

from ..io.helpers import reloaded
from .learners import (
    ALONG_EPISODES,
    ENVS,
    LEARNERS,
    STATE_VALUES,
    A,
    S,
    corridor,
    each_learner,
    episodes,
    learnt,
    make,
    taught,
)

each_controller = pytest.mark.parametrize("name", [x for x in LEARNERS if x not in STATE_VALUES])
CALLS = "act", "observe", "end_episode", "values", "greedy_policy", "learn", "evaluate", "save"


def test_every_learner_is_tested():
    assert {kind for kind in KINDS if issubclass(class_of(kind), Agent)} == set(LEARNERS)


@each_learner
def test_the_calls_have_one_signature_and_one_docstring(name):
    agent = make(name, n_envs=3)
    for call in CALLS:
        own, shared = getattr(type(agent), call), getattr(Agent, call)
        assert inspect.signature(own) == inspect.signature(shared)
        assert inspect.getdoc(own) == inspect.getdoc(shared)
    assert (agent.n_states, agent.n_actions, agent.n_envs, agent.steps) == (S, A, 3, 0)
    assert (agent.gamma, agent.policy, agent.autoreset_mode) == (0.99, None, None)
    assert len(agent.history) == 0


@each_learner
def test_act_and_values_take_one_state_or_a_batch(name):
    agent, row = taught(make(name), episodes(30)), () if name in STATE_VALUES else (A,)
    assert type(agent.act(1)) is int
    assert agent.act([0, 1, 2]).shape == (3,)
    assert (agent.values(1).shape, agent.values([0, 1, 2]).shape) == (row, (3, *row))
    np.testing.assert_allclose(agent.values([0, 1, 2])[1], agent.values(1), atol=1e-6)


@each_learner
def test_a_mask_or_a_policy_decides_the_action(name):
    assert {make(name).act(0, valid=[0, 1]) for _ in range(3)} == {1}
    assert make(name).act([0] * 50, valid=[[1, 0], [0, 1]] * 25).tolist() == [0, 1] * 25
    assert make(name, valid=[[0, 1]] * S).act([2] * 50).tolist() == [1] * 50
    for policy in [1, 0, 1, 0, 1], lambda state: 1 - state % 2:
        assert make(name, policy=policy).act([0, 1, 2]).tolist() == [1, 0, 1]


@each_controller
def test_the_greedy_policy_is_the_best_valid_action_and_draws_nothing(name):
    agent, states = taught(make(name), episodes(60)), np.arange(S)
    twin, best = copy.deepcopy(agent), agent.values(states).argmax(axis=1)
    assert agent.act(states, greedy=True).tolist() == agent.greedy_policy().tolist() == [*best]
    others = np.arange(A) != best[:, None]
    assert agent.act(states, greedy=True, valid=others).tolist() == [*(1 - best)]
    assert agent.greedy_policy(valid=others).tolist() == [*(1 - best)]
    assert agent.act([1] * 40).tolist() == twin.act([1] * 40).tolist()


@each_controller
def test_no_greedy_policy_is_guessed_when_masks_came_step_by_step(name):
    agent = make(name)
    agent.observe(0, 0, 1.0, 1, False, next_valid=[1, 0])
    with pytest.raises(ValueError, match=r"greedy_policy\(valid=\)"):
        agent.greedy_policy()


@pytest.mark.parametrize("name", sorted(STATE_VALUES))
def test_state_values_are_greedy_only_with_a_model(name):
    with pytest.raises(TypeError, match="no greedy action"):
        make(name).act(0, greedy=True)
    with pytest.raises(TypeError, match="without a model"):
        make(name).greedy_policy()
    agent = make(name, corridor())
    agent.learn(steps=200)
    v = np.where(np.arange(S) == S - 1, 0, agent.values(np.arange(S)))
    expected = fastrl.q_from_v(corridor(), v, gamma=0.99).argmax(axis=1)
    assert agent.greedy_policy().tolist() == expected.tolist()


@each_learner
def test_a_batch_is_its_rows_in_order(name):
    logs = [list(episodes(25, seed)) for seed in range(3)]
    together, apart = make(name, n_envs=3), make(name, n_envs=3)
    for step in zip(*logs, strict=True):
        together.observe(*map(list, zip(*step, strict=True)), env_index=[2, 0, 1])
        for env, row in zip([2, 0, 1], step, strict=True):
            apart.observe(*row, env_index=env)
    assert learnt(together) == learnt(apart) != learnt(make(name))


@each_learner
def test_termination_reads_no_next_state_and_truncation_does(name):
    def after(next_state, terminated):
        agent = taught(make(name), episodes(40))
        agent.end_episode()
        return learnt(taught(agent, [(0, 1, 1.0, next_state, terminated, not terminated)] * 20))

    assert after(None, True) == after(-1, True) == after(3, True)
    assert after(3, False) not in (after(1, False), after(3, True))


@each_learner
def test_end_episode_is_a_truncation(name):
    rows, options = [(0, 1, 1.0, 1, False), (1, 0, 2.0, 2, False)], ALONG_EPISODES.get(name, {})
    flagged, ended = make(name, **options), make(name, **options)
    for _ in range(10):
        taught(flagged, [rows[0], (*rows[1], True)])
        taught(ended, rows).end_episode()
    assert learnt(flagged) == learnt(ended)


@each_learner
def test_a_duration_raises_the_discount_to_its_power(name):
    slow = taught(make(name, gamma=0.5), episodes(40), duration=2)
    assert learnt(slow) == learnt(taught(make(name, gamma=0.25), episodes(40)))
    assert learnt(slow) != learnt(taught(make(name, gamma=0.5), episodes(40)))


@pytest.mark.parametrize("name", ALONG_EPISODES)
def test_a_broken_episode_is_refused(name):
    agent, twin = (make(name, n_envs=2, **ALONG_EPISODES[name]) for _ in range(2))
    for each in agent, twin:
        each.observe([0, 0], 1, 1.0, [1, 1], False)
    with pytest.raises(ValueError, match=r"previous next_state.*end_episode"):
        agent.observe([1, 3], 1, 1.0, [2, 2], False)
    for each in agent, twin:
        each.end_episode(1)
        each.observe([1, 3], 1, 1.0, [2, 2], True)
    assert learnt(agent) == learnt(twin)


@each_learner
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"state": [0, S]}, IndexError, r"state\[1\] is 5"),
        ({"action": [0, 0.5]}, ValueError, r"action\[1\] is 0.5"),
        ({"reward": [0, np.nan]}, ValueError, r"reward\[1\] is nan"),
        ({"reward": [0, 1, 2]}, ValueError, r"reward has shape \(3,\)"),
        ({"next_state": [1, -1]}, IndexError, r"next_state\[1\] is -1"),
        ({"terminated": [0, 2]}, ValueError, r"terminated\[1\] is 2"),
        ({"truncated": "no"}, TypeError, "truncated is 'no'"),
        ({"next_valid": [[1, 1], [0, 0]]}, ValueError, "no action is valid"),
        ({"duration": [1, -1]}, ValueError, r"duration\[1\] is -1"),
        ({"env_index": [0, 2]}, IndexError, r"env_index\[1\] is 2"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(name, change, error, message):
    good = {"state": [0, 1], "action": 1, "reward": 1.0, "next_state": [1, 2], "terminated": False}
    agent, twin = make(name, n_envs=2), make(name, n_envs=2)
    with pytest.raises(error, match=message):
        agent.observe(**good | change)
    assert learnt(taught(agent, episodes(30))) == learnt(taught(twin, episodes(30)))


def vector_steps(mode, n_steps=60):
    """Each step as the vector env gives it, and which rows are transitions in NextStep mode."""
    envs = SyncVectorEnv([corridor(time_limit=3).to_gymnasium] * 3, autoreset_mode=mode)
    states, real = envs.reset(seed=0)[0], np.ones(3, bool)
    for actions in np.random.default_rng(0).integers(A, size=(n_steps, 3)):
        next_states, rewards, terminated, truncated, _ = envs.step(actions)
        rewards = rewards + 0.25 * real
        yield (states, actions, rewards, next_states, terminated, truncated), np.flatnonzero(real)
        states, real = next_states, ~(terminated | truncated) | (mode != "NextStep")


@each_learner
def test_a_declared_mode_drops_the_reset_steps(name):
    plain, careful = make(name, n_envs=3, autoreset_mode="NextStep"), make(name, n_envs=3)
    for t, (step, real) in enumerate(vector_steps("NextStep")):
        plain.observe(*step)
        careful.observe(*(column[real] for column in step), env_index=real)
        plain = pickle.loads(pickle.dumps(plain)) if t in (2, 3) else plain
    assert learnt(plain) == learnt(careful)
    assert plain.steps == 135


@each_learner
@pytest.mark.parametrize(
    ("actual", "declared", "message"),
    [("NextStep", None, "autoreset_mode is None"), ("SameStep", "SameStep", "final_obs")],
)
def test_steps_that_contradict_the_mode_are_refused(name, actual, declared, message):
    steps = [step for step, _ in vector_steps(actual, 200)]
    with pytest.raises(ValueError, match=message):
        taught(make(name, n_envs=3, autoreset_mode=declared), steps)
    assert taught(make(name, n_envs=3, autoreset_mode="Disabled"), steps).steps == 600


@each_learner
@pytest.mark.parametrize(
    ("options", "message"),
    [({"n_envs": 3}, "autoreset_mode is None"), ({"autoreset_mode": "NextStep"}, "n_envs=1")],
)
def test_a_loop_over_gymnasiums_vector_env_cannot_learn_a_reset_step(name, options, message):
    envs, agent = gym.make_vec("FrozenLake-v1", 3), make(name, n_states=16, n_actions=4, **options)

    def loop(states):
        for _ in range(50):
            actions = agent.act(states)
            next_states, rewards, *ends, _ = envs.step(actions)
            agent.observe(states, actions, rewards, next_states, *ends)
            states = next_states

    with pytest.raises(ValueError, match=message):
        loop(envs.reset(seed=0)[0])


@each_learner
@pytest.mark.parametrize("env", ENVS)
def test_a_run_is_the_same_however_it_is_cut_read_evaluated_or_copied(name, env):
    whole, cut = make(name, ENVS[env]()), make(name, ENVS[env]())
    expected, lengths = whole.learn(steps=90).lengths.tolist(), []
    for limit, between in [
        ({"steps": 1}, copy.copy),
        ({"episodes": 2}, copy.deepcopy),
        ({"steps": 7}, lambda agent: pickle.loads(pickle.dumps(agent))),
    ]:
        lengths += cut.learn(**limit).lengths.tolist()
        cut.values(0), cut.evaluate(episodes=2)
        cut = between(cut)
    lengths += cut.learn(steps=90 - cut.steps).lengths.tolist()
    assert (learnt(cut), lengths) == (learnt(whole), expected)


@each_learner
def test_a_file_or_a_state_dict_resumes_the_run(name, tmp_path):
    agent = make(name, corridor(), **ALONG_EPISODES.get(name, {}))
    agent.learn(steps=21)
    loaded, checkpoint = reloaded(agent, tmp_path), agent.state_dict()
    agent.learn(steps=40), loaded.learn(steps=40)
    assert learnt(agent) == learnt(loaded)
    for _ in range(2):
        agent.load_state_dict(checkpoint)
        assert agent.steps == 21
        agent.learn(steps=40)
        assert learnt(agent) == learnt(loaded)
    with pytest.raises(ValueError, match="steps is -1"):
        agent.load_state_dict(checkpoint | {"steps": -1})
    assert learnt(agent) == learnt(loaded)


@each_learner
def test_a_state_dict_leaves_the_agent_in_the_users_own_env(name):
    agent = make(name, env := ENVS["object"]())
    agent.learn(steps=5)
    checkpoint, expected = agent.state_dict(), learnt(agent)
    agent.learn(steps=5)
    agent.load_state_dict(checkpoint)
    assert learnt(agent) == expected
    before = env.episode_count
    agent.learn(episodes=3)
    assert env.episode_count == before + 3


@each_learner
def test_a_state_dict_shares_no_env_with_the_agent_that_loads_it(name):
    agent = make(name, "Taxi-v4", valid="action_mask")
    agent.learn(steps=5)
    other = make(name, "Taxi-v4", valid="action_mask", seed=1)
    other.load_state_dict(agent.state_dict())
    agent.learn(steps=20), other.learn(steps=20)
    assert agent.values(np.arange(500)).tobytes() == other.values(np.arange(500)).tobytes()


@each_learner
def test_the_state_dict_of_another_class_or_task_is_refused(name):
    agent = make(name, corridor())
    other = make("Sarsa" if name != "Sarsa" else "QLearning", corridor())
    with pytest.raises(TypeError, match=f"expected the state_dict of a {name}"):
        agent.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match="state is for 48 states"):
        agent.load_state_dict(make(name, fastrl.envs.cliff_walking()).state_dict())
    with pytest.raises(ValueError, match="without an env"):
        agent.load_state_dict(make(name).state_dict())


@each_learner
def test_a_subclass_and_added_attributes_survive_a_copy(name):
    agent = make(name, corridor())
    agent.__class__ = type("Mine", (type(agent),), {"__init__": None})
    agent.notes = [agent]
    twin = copy.deepcopy(agent)
    assert (type(twin), twin.notes[0]) == (type(agent), twin)
    assert twin.learn(episodes=2).lengths.tolist() == agent.learn(episodes=2).lengths.tolist()


@each_learner
def test_an_env_object_is_not_patched_and_its_use_begins_a_new_episode(name):
    env = corridor(time_limit=None).to_gymnasium()
    agent, attributes = make(name, env, policy=[0] * S), set(vars(env))
    agent.learn(steps=3)
    assert not {"step", "reset"} & (set(vars(env)) - attributes)
    env.reset(options={"state": 3})
    agent.policy = [1] * S
    length = agent.learn(episodes=1).lengths[0]
    assert length == agent.steps - 3 >= S - 1


@each_learner
def test_learn_ends_the_episodes_that_the_caller_left_open(name):
    agent = make(name, corridor(), **ALONG_EPISODES.get(name, {}))
    agent.observe(2, 1, 0.0, 3, False)
    assert len(agent.learn(episodes=2)) == 2


@each_learner
def test_evaluate_follows_a_policy_and_repeats_its_random_numbers(name):
    agent, mdp, right = make(name, corridor()), corridor(time_limit=None), [1] * S
    returns = agent.evaluate(episodes=50, policy=right)
    assert returns.tolist() == agent.evaluate(episodes=50, policy=right).tolist()
    assert returns.tolist() != agent.evaluate(episodes=50, policy=right, seed=1).tolist()
    found = make(name).evaluate(episodes=400, env=mdp, policy=lambda state: 1)
    exact = fastrl.evaluate_policy(mdp, right, gamma=1).v[0]
    assert found.mean() == pytest.approx(exact, abs=4 * found.std() / 20)
    with pytest.warns(RuntimeWarning, match="2 of 2 episodes were cut"):
        agent.evaluate(episodes=2, max_steps=1)
    with pytest.raises(ValueError, match="env has"):
        agent.evaluate(env=fastrl.envs.cliff_walking())


@each_learner
def test_a_callback_can_save_and_stop_and_other_threads_are_refused(name, tmp_path):
    def callback(agent):
        copies.append(reloaded(agent, tmp_path))
        with pytest.raises(RuntimeError, match="between two calls"):
            agent.load_state_dict(agent.state_dict())
        with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="another thread"):
            pool.submit(agent.act, 0).result()
        return False

    agent, copies = make(name, corridor(), **ALONG_EPISODES.get(name, {})), []
    agent.learn(steps=10**12, callback=callback, max_history=10)
    agent.learn(steps=30), copies[0].learn(steps=30)
    assert learnt(agent) == learnt(copies[0])


@each_learner
def test_what_needs_an_env_or_cannot_change_is_refused(name):
    with pytest.raises(TypeError, match="made without an env"):
        make(name).learn(steps=1)
    with pytest.raises(TypeError, match="autoreset_mode is given beside an env"):
        make(name, ENVS["SameStep"](), autoreset_mode="NextStep")
    for setting in "n_steps", "n_actions", "valid", "steps":
        with pytest.raises(AttributeError):
            setattr(make(name), setting, 2)


@each_learner
def test_a_row_of_a_vector_env_needs_its_index(name):
    agent = make(name, n_states=16, n_actions=4, n_envs=2, autoreset_mode="NextStep")
    agent.observe(0, 0, 0.0, 1, False, env_index=1)
    with pytest.raises(ValueError, match="pass env_index="):
        agent.observe(0, 0, 0.0, 1, False)
    assert agent.steps == 1


@each_learner
def test_a_start_state_may_stand_in_for_the_final_one(name):
    agent = make(name, n_states=16, n_actions=4, n_envs=2)
    agent.observe([0, 0], [1, 1], 0.0, [4, 4], False)
    agent.observe([4, 4], [2, 1], 0.0, [0, 8], [True, False])
    agent.observe([0, 8], [1, 2], 0.0, [4, 9], False)
    assert agent.steps == 6


@each_learner
def test_an_empty_batch_is_no_step_of_a_vector_env(name):
    agent, empty = make(name, autoreset_mode="NextStep"), np.zeros(0, int)
    with pytest.raises(ValueError, match="state has 0 rows"):
        agent.observe(empty, empty, empty, empty, empty)
