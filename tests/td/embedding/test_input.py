"""`act` and `observe` take input as people hold it, and refuse the rest with nothing changed."""

import inspect
import pickle

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import fastrl

TILES = fastrl.TileCoding([0, 0], [4, 4], tilings=4, tiles=3)
ONE = {
    "state": 1,
    "action": 2,
    "reward": 3.0,
    "next_state": 0,
    "terminated": False,
    "truncated": True,
}
ONE |= {"next_valid": [True, False, True], "duration": 2.0, "env_index": 1}
MANY = {"state": [1, 2], "action": [2, 0], "reward": [3.0, 1.0], "next_state": [0, 3]}
MANY |= {"terminated": [False, True], "truncated": [True, False], "duration": [2.0, 1.0]}
MANY |= {"next_valid": [[True, False, True]] * 2, "env_index": [1, 0]}
POINTS = {"state": [1.0, 2.0], "next_state": [3.0, 0.0]}


def new(features=None):
    sizes = {"n_states": 4} if features is None else {"features": features}
    agent = fastrl.Sarsa(**sizes, n_actions=3, n_envs=2, seed=0)
    setattr(agent, "q" if features is None else "weights", 0.5)
    return agent


def after(given, features=None):
    agent = new(features)
    agent.observe(**given)
    action = agent.act(given["state"], valid=given["next_valid"], env_index=given["env_index"])
    return np.asarray(action).tolist(), (agent.q if features is None else agent.weights).tobytes()


def frozen(x):
    array = np.array(x)
    array.flags.writeable = False
    return array


FORMS = {
    "array": np.array,
    "read-only": frozen,
    "tensor": torch.tensor,
    "strided": lambda x: np.repeat(np.array(x)[..., None], 2, axis=-1)[..., 0],
    "objects": lambda x: np.array(x, object),
    "swapped": lambda x: np.array(x, ">f8"),
    "pandas": lambda x: [lambda: x, lambda: pd.Series(x), lambda: pd.DataFrame(x)][np.ndim(x)](),
    **{
        t.__name__: lambda x, t=t: np.array(x).astype(t)[()]
        for t in (np.int8, np.uint64, np.float32)
    },
}
CALLS = {
    "one": (ONE, None),
    "many": (MANY, None),
    "point": (ONE | POINTS, TILES),
    "points": (MANY | {name: [x, x[::-1]] for name, x in POINTS.items()}, TILES),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(("given", "features"), CALLS.values(), ids=CALLS)
def test_any_form_gives_the_same_result(given, features, form):
    expected = after(given, features)
    assert expected != after(given | {"duration": 1}, features)
    for name in given:
        assert after(given | {name: form(given[name])}, features) == expected, name
    assert after({name: form(x) for name, x in given.items()}, features) == expected


def test_one_value_serves_every_row():
    same = {"action": 2, "reward": 1, "terminated": 0, "truncated": True, "duration": 3}
    spread = {name: [value] * 2 for name, value in same.items()}
    expected = after(MANY | spread)
    assert after(MANY | same | {"next_valid": ONE["next_valid"]}) == expected
    assert after({name: np.array(x) for name, x in MANY.items()} | same) == expected


@pytest.mark.parametrize("nowhere", [None, -1, 99, np.nan])
def test_the_state_after_termination_is_not_read(nowhere):
    ended = ONE | {"terminated": True}
    assert after(ended | {"next_state": nowhere}) == after(ended)
    assert after(MANY | {"next_state": [0, nowhere]}) == after(MANY)


@pytest.mark.parametrize("as_arrays", [False, True])
@pytest.mark.parametrize(
    ("call", "name", "value", "error", "message"),
    [
        ("one", "state", 4, IndexError, "state is 4; expected an index from 0 to 3"),
        ("one", "state", -1, IndexError, "state is -1"),
        ("one", "state", 2**70, IndexError, "state is 1.18"),
        ("one", "state", 1.5, ValueError, "state is 1.5; expected a whole number"),
        ("one", "state", "1", TypeError, "state is '1'"),
        ("one", "action", True, TypeError, "action holds booleans"),
        ("one", "reward", np.inf, ValueError, "reward is inf"),
        ("one", "next_state", 4, IndexError, "next_state is 4"),
        ("one", "terminated", 2, ValueError, "terminated is 2"),
        ("one", "duration", -1, ValueError, "duration is -1"),
        ("one", "env_index", 2, IndexError, "env_index is 2"),
        ("one", "next_valid", [0, 0, 0], ValueError, "no action is valid"),
        ("one", "next_valid", [0, 2], ValueError, r"next_valid has shape \(2,\)"),
        ("one", "next_valid", [0, 1, 2], ValueError, r"next_valid\[2\] is 2"),
        ("many", "action", [0, 3], IndexError, r"action\[1\] is 3"),
        ("many", "reward", [0, np.nan], ValueError, r"reward\[1\] is nan"),
        ("many", "reward", [0, 1, 2], ValueError, r"reward has shape \(3,\)"),
        ("many", "next_state", [0, 1, 2], ValueError, r"next_state has shape \(3,\)"),
        (
            "many",
            "env_index",
            [1, 1],
            ValueError,
            "one row per env_index; rows 0 and 1 both have 1",
        ),
        ("point", "state", [1, np.nan], ValueError, r"state\[1\] is nan"),
        ("point", "next_state", [1, 2, 3], ValueError, r"next_state has shape \(3,\)"),
        ("points", "state", [[0, 0], [np.inf, 0]], ValueError, r"state\[1, 0\] is inf"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, name, value, error, message, as_arrays):
    given, features = CALLS[call]
    bad, agent, fresh = given | {name: value}, new(features), new(features)
    with pytest.raises(error, match=message):
        agent.observe(**{k: np.array(x) if as_arrays and np.ndim(x) else x for k, x in bad.items()})
    for each in agent, fresh:
        each.observe(**given)
    assert pickle.dumps(agent.values(given["state"])) == pickle.dumps(fresh.values(given["state"]))
    assert agent.steps == fresh.steps


def test_rows_need_streams_only_if_the_method_follows_episodes():
    rows = [0, 1, 0], [0, 0, 0], [1.0, 2.0, 3.0], [1, 0, 0], False
    agent, q = fastrl.QLearning(n_states=2, n_actions=1), np.zeros((2, 1))
    agent.observe(*rows)
    fastrl.q_learning_update(q, *rows[:4], [False] * 3, alpha=0.1, gamma=0.99)
    assert agent.q.tobytes() == q.tobytes()
    with pytest.raises(ValueError, match="rows 0 and 1 both have 0, and n_envs is 1"):
        fastrl.Sarsa(n_states=2, n_actions=1).observe(*rows)


def test_an_agent_with_one_env_of_its_own_can_be_told_the_mode_of_others():
    agent = fastrl.QLearning("FrozenLake-v1", n_envs=2, autoreset_mode="NextStep")
    agent.observe([14, 0], [2, 1], [1.0, 0.0], [15, 4], [True, False])
    agent.observe([15, 4], [1, 1], [0.0, 0.0], [0, 8], [False, False])
    agent.learn(steps=10)
    assert agent.steps == 13


def test_an_action_that_is_not_valid_is_refused():
    agent = fastrl.Sarsa(n_states=2, n_actions=2, valid=[[1, 0], [1, 1]])
    with pytest.raises(ValueError, match="action is not valid"):
        agent.observe(0, 1, 0, 1, False)
    agent.observe(0, 0, 0, 1, False, next_valid=[1, 0])
    with pytest.raises(ValueError, match="action is not valid"):
        agent.observe(1, 1, 0, 1, False)


def test_states_and_actions_are_the_envs_own():
    agent = fastrl.QLearning(gym.make("Blackjack-v1"), alpha=1)
    agent.observe((14, 10, 0), 1, 1.0, None, True)
    assert agent.values((14, 10, 0)).tolist() == [0, 1]
    assert agent.act([(14, 10, 0), (13, 10, 0)], greedy=True).tolist() == [1, 0]


def test_overflow_raises_and_leaves_finite_values():
    agent = fastrl.QLearning(n_states=1, n_actions=1, alpha=1, gamma=1)
    agent.observe(0, 0, 1e308, 0, False)
    with pytest.raises(FloatingPointError):
        agent.observe(0, 0, 1e308, 0, False)
    assert agent.q.item() == 1e308


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fastrl.QLearning(n_states=3), TypeError, "n_actions="),
        (lambda: fastrl.QLearning("Taxi-v4", n_states=500), TypeError, "not both"),
        (lambda: fastrl.QLearning(n_states=0, n_actions=1), ValueError, "n_states is 0"),
        (lambda: fastrl.QLearning(n_states=10**9, n_actions=9), ValueError, "pairs"),
        (lambda: fastrl.Sarsa(n_states=1, n_actions=1, n_envs=10**9), ValueError, "n_envs is"),
        (lambda: new().learn(steps=1), TypeError, "made without an env"),
        (lambda: new().evaluate(), TypeError, "pass env="),
        (lambda: fastrl.TDPrediction(n_states=2).act(0, greedy=True), TypeError, "no greedy"),
    ],
)
def test_what_cannot_work_says_why(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_help_shows_the_signatures():
    assert list(inspect.signature(new().act).parameters) == [
        "state",
        "greedy",
        "valid",
        "env_index",
    ]
    assert list(inspect.signature(new().observe).parameters) == list(ONE)


def test_one_next_state_serves_every_row():
    assert after(MANY | {"next_state": 0}) == after(MANY)


def test_a_bad_row_changes_nothing_under_a_policy_function():
    agent, points = (
        fastrl.Sarsa(features=TILES, n_actions=3, n_envs=2, policy=lambda x: 0),
        np.eye(2),
    )
    agent.observe(points, 0, 1.0, points, [False, False])
    with pytest.raises(ValueError, match="end_episode"):
        agent.observe(points[[0, 0]], 0, 1.0, points, [False, False], [True, True])
    assert (agent.steps, agent.weights.any()) == (2, False)


def test_one_input_in_an_array_is_one_state():
    agent = fastrl.Sarsa(features=fastrl.TileCoding(0, 1), n_actions=3, policy=lambda x: 2)
    assert type(agent.act(np.array([0.3]))) is int
    assert (agent.values([0.3]).shape, agent.values([0.3, 0.4]).shape) == ((3,), (2, 3))


def test_a_state_may_be_a_float_only_if_it_is_whole():
    agent = fastrl.QLearning(n_states=3, n_actions=2, alpha=1)
    agent.observe(np.float32(2), 1.0, 5, 0.0, 1.0)
    assert agent.q.tolist() == [[0, 0], [0, 0], [0, 5]]
    with pytest.raises(ValueError, match=r"state is 1.5; expected a whole number"):
        agent.act(1.5)
