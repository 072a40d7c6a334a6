"""States and actions by label, from Python."""

import copy
import enum
import pickle
from collections import defaultdict, namedtuple

import numpy as np
import pandas as pd
import pytest

import fastrl

from .worlds import (
    N_ACTIONS,
    N_STATES,
    SIDE,
    as_number,
    as_pair,
    as_text,
    assert_same_values,
    move,
    table,
    walker,
)


def mean(values):
    return values.mean()


ACTIONS = ["left", ("up", 2), 0.5]
METHODS = {
    "Q": (fastrl.QLearning, {"initial_value": 2.0}),
    "visits": (fastrl.QLearning, {"alpha": fastrl.ByVisits(), "epsilon": fastrl.ByVisits(0.5)}),
    "SARSA": (fastrl.Sarsa, {}),
    "traces": (fastrl.Sarsa, {"lam": 0.9}),
    "n steps": (fastrl.ExpectedSarsa, {"n_steps": 4}),
    "double": (fastrl.DoubleQLearning, {"initial_value": -1.0}),
    "Monte Carlo": (fastrl.MonteCarlo, {}),
    "TD": (fastrl.TDPrediction, {}),
    "UCB": (fastrl.QLearning, {"policy": fastrl.UCB(1.0)}),
    "softmax": (fastrl.ExpectedSarsa, {"policy": fastrl.Softmax(fastrl.Linear(2, 0.5, 1000))}),
    "bootstrap": (fastrl.QLearning, {"bootstrap": mean}),
    "Dyna": (fastrl.DynaQ, {"planning_steps": 3}),
    "sweeping": (fastrl.PrioritizedSweeping, {"planning_steps": 3}),
}
each_method = pytest.mark.parametrize("method", METHODS)


def make(method, **sizes):
    learner, options = METHODS[method]
    return learner(**sizes, **options, seed=0)


def numbered_after(steps, method="Q"):
    agent = make(method, n_states=N_STATES, n_actions=N_ACTIONS)
    walker(as_number)(agent, 0, steps)
    return agent


def walk_by_label(agent, name, first, last, state=1):
    for step in range(first, last):
        action = agent.act(name(state))
        reached, reward, *ends = move(state, ACTIONS.index(action), step)
        agent.observe(name(state), action, reward, name(reached), *ends)
        state = 1 if any(ends) else reached
    return state


@each_method
def test_a_growing_table_gives_the_bits_of_a_numbered_one_across_a_save(method, tmp_path):
    agent = make(method, actions=ACTIONS)
    state = walk_by_label(agent, as_text, 0, 77)
    agent.save(tmp_path / "agent")
    numbered = numbered_after(2010, method)
    own = {"bootstrap": mean} if method == "bootstrap" else {}
    for each in agent, fastrl.load(tmp_path / "agent", **own), pickle.loads(pickle.dumps(agent)):
        walk_by_label(each, as_text, 77, 2010, state)
        assert_same_values(each, numbered, as_text)
        assert 256 < each.n_states == len(each.states) == len(table(each)) < N_STATES
        assert each.actions == ACTIONS
        np.testing.assert_array_equal(each.values(list(each.states)), table(each))


@pytest.mark.parametrize("method", ["Q", "traces", "TD"])
def test_a_state_shape_numbers_tuples_in_row_major_order(method, tmp_path):
    agent = make(method, state_shape=(SIDE, SIDE), actions=ACTIONS)
    state = walk_by_label(agent, as_pair, 0, 77)
    agent.save(tmp_path / "agent")
    agent = fastrl.load(tmp_path / "agent")
    walk_by_label(agent, as_pair, 77, 500, state)
    np.testing.assert_array_equal(table(agent), table(numbered_after(500, method)))
    assert agent.states[23] == (1, 3)
    for same in [1, 3], np.array([1, 3]), (np.int8(1), np.uint64(3)):
        np.testing.assert_array_equal(agent.values(same), table(agent)[23])
    np.testing.assert_array_equal(agent.values(np.array([[1, 3], [0, 2]])), table(agent)[[23, 2]])


def test_a_continuing_task_keeps_its_gain_while_the_table_grows():
    options = {"n_actions": N_ACTIONS, "average_reward": True, "seed": 0}
    agent, numbered = fastrl.Sarsa(**options), fastrl.Sarsa(n_states=N_STATES, **options)
    for each, name in (agent, as_text), (numbered, as_number):
        state = 1
        for step in range(2000):
            action = each.act(name(state))
            reached, reward, *_ = move(state, action, step)
            each.observe(name(state), action, reward, name(reached), False)
            state = reached
    assert agent.gain == numbered.gain != 0
    assert_same_values(agent, numbered, as_text)


def test_numbered_states_take_labelled_actions():
    agent = make("Q", n_states=N_STATES, actions=ACTIONS)
    walk_by_label(agent, np.int32, 0, 500)
    np.testing.assert_array_equal(agent.q, numbered_after(500).q)


def test_it_is_q_learning_on_a_dict_under_masks():
    agent, q = fastrl.QLearning(n_actions=3, alpha=0.5, seed=0), defaultdict(lambda: [0.0] * 3)

    def mask(state):
        return [action != state % 3 for action in range(3)]

    state = 1
    for step in range(1500):
        action = agent.act(as_text(state), valid=mask(state))
        assert mask(state)[action]
        reached, reward, *_ = move(state, action, step)
        agent.observe(
            as_text(state), action, reward, as_text(reached), False, next_valid=mask(reached)
        )
        best = max(value for value, ok in zip(q[reached], mask(reached), strict=True) if ok)
        q[state][action] += 0.5 * (reward + 0.99 * best - q[state][action])
        state = reached
    assert agent.states == [*map(as_text, dict.fromkeys([1, *q]))]
    np.testing.assert_allclose(agent.values([*map(as_text, q)]), list(q.values()))
    assert "action" not in agent.to_frame()
    masks = {as_text(state): mask(state) for state in q}
    frame = agent.to_frame(valid=masks.get)
    assert list(frame.action) == [agent.act(s, greedy=True, valid=masks[s]) for s in frame.state]


def test_a_lost_mask_is_noticed_while_the_table_grows():
    agent = fastrl.QLearning(n_actions=2)
    for state in range(300):
        agent.observe(state, 1, 0.0, state + 1, False, next_valid=[False, True])
        with pytest.raises(ValueError, match="the mask is missing"):
            agent.act(state + 1)


def test_batches_learn_as_their_rows_do():
    rng = np.random.default_rng(0)
    states, reached = rng.integers(30, size=(2, 300, 2))
    actions, rewards = rng.choice(["a", "b"], 300), rng.normal(size=300)
    ended = rng.random(300) < 0.2
    one, by_array, by_list = (fastrl.QLearning(actions=["a", "b"]) for _ in range(3))
    for k in range(300):
        one.observe(tuple(states[k]), actions[k], rewards[k], tuple(reached[k]), ended[k])
    by_array.observe(states, actions, rewards, reached, ended)
    following = [None if end else tuple(row) for row, end in zip(reached, ended, strict=True)]
    by_list.observe(pd.Series(map(tuple, states)), list(actions), rewards, following, ended)
    for agent in by_array, by_list:
        pd.testing.assert_frame_equal(agent.to_frame(), one.to_frame())
    assert list(one.act(states, greedy=True)) == [one.act(tuple(s), greedy=True) for s in states]


@pytest.mark.parametrize(
    "form", [lambda f: f, lambda f: {as_pair(s): f(as_pair(s)) for s in range(400)}]
)
@pytest.mark.parametrize("sizes", [{}, {"state_shape": (SIDE, SIDE)}])
def test_policies_speak_of_the_labels(form, sizes):
    def target(state):
        return ACTIONS[state[1] % 3]

    agent = fastrl.ExpectedSarsa(actions=ACTIONS, target_policy=form(target), seed=0, **sizes)
    walk_by_label(agent, as_pair, 0, 1000)
    by_number = np.arange(N_STATES) % SIDE % 3
    numbered = fastrl.ExpectedSarsa(n_states=400, n_actions=3, target_policy=by_number, seed=0)
    walker(as_number)(numbered, 0, 1000)
    assert_same_values(agent, numbered, as_pair)
    agent.policy = form(target)
    assert [agent.act((0, k)) for k in range(3)] == ACTIONS


def test_the_policy_reads_back_by_state():
    agent = fastrl.QLearning(actions=["wait", "serve"], alpha=1)
    assert agent.to_frame().empty
    agent.observe("busy", "serve", 4.0, "idle", False)
    agent.observe("idle", "wait", 1.0, "closed", True)
    expected = {"state": ["busy", "idle"], "action": ["serve", "wait"], "value": [4.0, 1.0]}
    expected |= {"q[wait]": [0.0, 1.0], "q[serve]": [4.0, 0.0]}
    assert agent.to_frame().to_dict("list") == expected
    assert list(map(agent.greedy_policy(), agent.states)) == expected["action"]
    agent.q = agent.q[:, ::-1]
    assert agent.act("busy", greedy=True) == "wait"
    assert agent.values("new").tolist() == [0, 0]
    with pytest.raises(ValueError, match="initial_value="):
        agent.q = 1.0


def test_the_frame_of_a_model_has_its_labels():
    columns = {"state": ["a", "a"], "action": ["stay", "go"], "next_state": ["a", "end"]}
    mdp = fastrl.MDP.from_outcomes(**columns, probability=[1, 1], reward=[0, 1], terminal=["end"])
    agent = fastrl.QLearning(mdp, seed=0)
    agent.learn(steps=1000)
    frame = agent.to_frame().set_index("state")
    assert frame.action["a"] == "go"
    assert pd.isna(frame.action["end"])


def test_equal_states_are_one_state():
    agent, point = fastrl.QLearning(n_actions=2), namedtuple("point", "x y")
    for state in np.int64(3), 3, np.array(3), (np.uint8(1), np.str_("a")), point(1, "a"):
        agent.act(state)
    assert agent.states == [3, (1, "a")]
    assert [type(agent.states[0]), *map(type, agent.states[1])] == [int, int, str]


def test_reading_adds_nothing():
    agent = fastrl.QLearning(n_actions=2, initial_value=5)
    assert agent.values("new").tolist() == [5, 5]
    assert agent.act("new", greedy=True) == agent.greedy_policy()("new") == 0
    assert agent.act(["new", "newer"], greedy=True).tolist() == [0, 0]
    assert "new" not in agent.states
    assert agent.n_states == 0


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (1.0, "features="),
        (np.float32(1), "features="),
        ((1, (2.0,)), "features="),
        (np.array([0.5, 1.5]), "features="),
        ({"a": 1}, "unhashable type: 'dict'"),
        ((1, [2]), "unhashable type: 'list'"),
        ({1}, "unhashable type: 'set'"),
        (None, "None"),
    ],
)
def test_what_is_no_state_is_refused_and_changes_nothing(state, words):
    agent = fastrl.QLearning(n_actions=2, seed=0)
    agent.observe(1, 0, 1.0, (1, (2,)), False)
    before = pickle.dumps(agent)
    for call in agent.act, agent.values, lambda x: agent.observe("new", 0, 1.0, x, False):
        with pytest.raises(TypeError, match=words):
            call(state)
    assert pickle.dumps(agent) == before


def test_a_refused_call_adds_no_state_and_names_the_labels():
    agent = fastrl.Sarsa(actions=["wait", "serve"])
    agent.observe("a", "wait", 0.0, ("b", 1), False)
    with pytest.raises(ValueError, match=r"action is 'sreve'; expected one of .*'serve'"):
        agent.observe(("b", 1), "sreve", 0.0, "c", False)
    with pytest.raises(
        ValueError, match=r"previous next_state.*state is \('c', 2\), action is 'wait'"
    ):
        agent.observe(("c", 2), "wait", 0.0, "d", False)
    with pytest.raises(ValueError, match="no action is valid"):
        agent.act("e", valid=[0, 0])
    with pytest.raises(TypeError, match="pass one state as a tuple"):
        agent.observe([1, 2], "wait", 0.0, [2, 3], False)
    assert agent.states == ["a", ("b", 1)]


def test_a_full_table_raises_and_goes_on_with_a_larger_limit():
    agent, state, step = make("Q", n_actions=3, max_states=100), 1, 0
    with pytest.raises(ValueError, match="max_states=100"):  # noqa: PT012
        for step in range(1000):
            before = copy.deepcopy(agent) if agent.n_states > 98 else None
            state = walker(as_text)(agent, step, step + 1, state)
    assert agent.n_states == 100
    np.testing.assert_array_equal(agent.q, before.q)
    before.max_states = 400
    walker(as_text)(before, step, 1000, state)
    assert_same_values(before, numbered_after(1000), as_text)


def test_a_state_that_no_file_can_hold_is_named(tmp_path):
    agent = fastrl.QLearning(n_actions=2)
    agent.act(enum.Enum("Light", "RED").RED)
    with pytest.raises(TypeError, match=r"states holds <Light.RED.*pickle"):
        agent.save(tmp_path / "agent")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"actions": "ab"}, "actions is 'ab'"),
        ({"actions": {"a", "b"}}, "expected a list"),
        ({"actions": ["a", "a"]}, r"actions\[1\] is 'a'"),
        ({"actions": [[1]]}, r"actions\[0\]"),
        ({"actions": []}, "number of actions"),
        ({"actions": ["a"], "n_actions": 1}, "n_actions is given beside actions"),
        ({"n_actions": 2, "n_states": 3, "state_shape": (3,)}, "beside state_shape"),
        ({"n_actions": 2, "n_states": 3, "max_states": 5}, "beside max_states"),
        ({"n_actions": 2, "state_shape": (3, 0)}, r"state_shape\[1\]"),
        ({"n_actions": 2, "state_shape": (10**6,) * 2}, "leave it out"),
        ({"n_actions": 2, "valid": [[1, 1]]}, "masks to each call"),
        ({"n_actions": 2, "policy": [0, 1]}, "function or a dict"),
        ({"env": "Taxi-v4", "actions": ["a"]}, "beside an env"),
        ({"env": fastrl.envs.cliff_walking(), "max_states": 5}, "a table that grows"),
    ],
)
def test_arguments_that_do_not_fit_are_named(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fastrl.QLearning(**arguments)


@pytest.mark.parametrize("state", [(0, 3), (-1, 0), (1,), (1, 1, 1), 4, (0.5, 1)])
def test_a_tuple_outside_the_shape_is_refused(state):
    with pytest.raises(IndexError, match=r"from \(0, 0\) to \(1, 2\)"):
        fastrl.QLearning(state_shape=(2, 3), n_actions=2).act(state)


def test_values_can_be_assigned_after_a_refused_call_has_lengthened_the_table():
    agent = fastrl.QLearning(n_actions=2)
    agent.act("a")
    before = agent.q
    with pytest.raises(ValueError, match="no action is valid"):
        agent.act(list(range(200)), valid=np.zeros((200, 2), bool))
    agent.q = before + 1
    assert agent.q.tolist() == [[1, 1]]


@pytest.mark.parametrize("sizes", [{}, {"state_shape": (3, 1)}])
def test_the_greedy_policy_takes_masks_from_a_function(sizes):
    def allowed(state):
        return [True, state[0] == 1]

    agent = fastrl.QLearning(actions=["a", "b"], **sizes)
    for state in (0, 0), (1, 0):
        agent.observe(state, "a", -1.0, state, False, next_valid=allowed(state))
    policy, states = agent.greedy_policy(valid=allowed), [(0, 0), (1, 0), (2, 0)]
    if sizes:
        assert policy.tolist() == [0, 1, 0]
    else:
        assert list(map(policy, states)) == list(policy(states)) == ["a", "b", "a"]
        assert len(agent.states) == 2


def test_labels_in_place_of_a_mask_get_advice_about_labels():
    agent = fastrl.QLearning(actions=["a", "b"])
    agent.act("s")
    for call in (
        lambda: agent.act("s", valid=["a"]),
        lambda: agent.observe("s", "a", 0.0, "s", False, next_valid=["a", "b"]),
        lambda: agent.to_frame(valid=lambda state: ["a"]),
        lambda: agent.greedy_policy(valid=lambda state: {"a"})("s"),
        lambda: fastrl.QLearning(n_states=1, actions=["a", "b"], valid=[["a"]]),
        lambda: fastrl.QLearning(actions=[10, 20]).act("s", valid=[20]),
    ):
        with pytest.raises((TypeError, ValueError), match=r"a in labels for a in agent\.actions"):
            call()


@pytest.mark.parametrize("form", [list, np.array])
def test_a_batch_adds_its_new_states_in_the_order_of_its_steps(form):
    rng = np.random.default_rng(0)
    batched, single = (fastrl.QLearning(n_actions=2, seed=0) for _ in range(2))
    for _ in range(3):
        here, there = (list(map(tuple, rng.integers(15, size=(60, 2)).tolist())) for _ in range(2))
        rewards, ended = rng.random(60), rng.random(60) < 0.3
        batched.observe(form(here), 1, rewards, form(there), ended)
        for state, reward, next_state, end in zip(here, rewards, there, ended, strict=True):
            single.observe(state, 1, reward, next_state, end)
    assert list(batched.states) == list(single.states)
    assert batched.q.tobytes() == single.q.tobytes()


@pytest.mark.parametrize("form", [list, np.array])
def test_a_batch_names_its_tuple_that_is_outside_the_shape(form):
    agent = fastrl.QLearning(state_shape=(3, 3), n_actions=2)
    with pytest.raises(IndexError, match=r"states\[1\] is \(1, -1\)"):
        agent.values(form([(0, 0), (1, -1), (3, 0)]))


def test_a_policy_function_is_asked_about_a_batchs_own_states():
    asked = []

    def policy(state):
        asked.append(state)
        return int(state == "b")

    agent = fastrl.QLearning(n_actions=2, policy=policy)
    assert agent.act(["a", "b"]).tolist() == [0, 1]
    assert asked == list(agent.states) == ["a", "b"]
