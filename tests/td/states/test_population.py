import copy
import pickle

import numba
import numpy as np
import pytest

import fastrl

from .test_labels import METHODS
from .worlds import N_STATES, as_number, assert_same_values, move, pointer, table, walker

SIZES = {"n_states": N_STATES, "n_actions": 3}


@numba.njit
def take_turns(agents, steps):
    states = np.ones(len(agents), np.int64)
    for step in range(steps):
        for i in range(len(agents)):
            action = agents[i].act(states[i])
            reached, reward, terminated, truncated = move(states[i], action, step)
            agents[i].observe(states[i], action, reward, reached, terminated, truncated)
            states[i] = 1 if terminated or truncated else reached


@numba.njit
def steps_of(agents, index):
    return agents[index].steps


def alike():
    return [
        fastrl.QLearning(**SIZES, alpha=0.1 * (k + 1), epsilon=0.2 * k, seed=k) for k in range(4)
    ]


def crowd():
    """So many have their arrays in stacks. One has another size, and so stacks of its own."""
    sizes = [N_STATES + (k == 7) for k in range(40)]
    return [fastrl.QLearning(n_states=n, n_actions=3, seed=k) for k, n in enumerate(sizes)]


def mixed_crowd():
    return [*mixed(), *crowd()[1:]]


def mixed():
    return [
        fastrl.QLearning(**SIZES, seed=0),
        fastrl.QLearning(**SIZES, epsilon=fastrl.Linear(1, 0, 400), seed=1),
        fastrl.Sarsa(n_actions=3, lam=0.9, seed=2),
        fastrl.DynaQ(n_actions=3, planning_steps=2, seed=3),
        fastrl.TDPrediction(n_states=1000, n_actions=2, seed=4),
    ]


@pytest.mark.parametrize("make", [alike, mixed, crowd, mixed_crowd])
def test_each_member_learns_what_it_would_alone(library, make):
    alone, in_numba, in_c = make(), fastrl.Population(make()), fastrl.Population(make())
    take_turns(in_numba, 500)
    for k, agent in enumerate(alone):
        walker(as_number)(agent, 0, 500)
        assert library.walk_member(pointer(in_c), k, 500) > 0
        for member in in_numba[k], in_c[k]:
            np.testing.assert_array_equal(table(member), table(agent))
    assert len({table(agent).sum() for agent in alone}) == len(alone)


@pytest.mark.parametrize("make", [alike, crowd])
def test_members_stay_ordinary_agents(make):
    agents, alone = fastrl.Population(make()), make()[1]
    agents[2].load_state_dict(agents[0].state_dict())
    take_turns(agents, 100)
    walker(as_number)(alone, 0, 100)
    agents[1].epsilon = alone.epsilon = fastrl.Linear(1, 0, 400)
    take_turns(agents, 100)
    walker(as_number)(alone, 0, 100)
    for again in agents, copy.deepcopy(agents), pickle.loads(pickle.dumps(agents)):
        assert_same_values(again[1], alone, as_number)
        assert_same_values(again[2], again[0], as_number)
    agents[3].act = lambda state: 0
    with pytest.raises((TypeError, numba.TypingError), match=r"agents\[3\].* own act"):
        take_turns(agents, 1)


@pytest.mark.parametrize("make", [alike, crowd])
def test_a_member_of_two_populations_is_the_same_in_both(make):
    members, alone = make(), make()[1]
    first = fastrl.Population(members)
    take_turns(first, 50)
    second = fastrl.Population(members)
    members[1].load_state_dict(alone.state_dict())
    for agents in second, first:
        take_turns(agents, 50)
        walker(as_number)(alone, 0, 50)
    assert_same_values(members[1], alone, as_number)


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS)
def test_a_crowd_of_any_method(method):
    learner, options = METHODS[method]
    members, alone = ([learner(**SIZES, **options, seed=k) for k in range(33)] for _ in range(2))
    take_turns(fastrl.Population(members), 300)
    for member, agent in zip(members, alone, strict=True):
        walker(as_number)(agent, 0, 300)
        np.testing.assert_array_equal(table(member), table(agent))


def test_a_crowd_goes_on_when_members_leave_its_stacks_or_come_in_another_order():
    members, alone = crowd(), crowd()
    fastrl.Population(members)
    members[5].load_state_dict(alone[5].state_dict())
    first = fastrl.Population(members[::-1])
    fastrl.Population(members[3:36])
    members[9].alpha = alone[9].alpha = 0.7
    take_turns(first, 100)
    for member, agent in zip(members, alone, strict=True):
        walker(as_number)(agent, 0, 100)
        np.testing.assert_array_equal(member.q, agent.q)


def test_an_index_outside_it_is_refused(library):
    agents = fastrl.Population(alike())
    agents[3].observe(0, 0, 0.0, 0, False)
    assert steps_of(agents, -1) == agents[-1].steps == 1
    for index in 4, -5:
        with pytest.raises(IndexError, match=f"index is {index}.*0 to 3"):
            agents[index]
        with pytest.raises(IndexError, match="outside its population"):
            steps_of(agents, index)
        assert library.walk_member(pointer(agents), index, 1) == -1


def test_agents_that_cannot_share_it_are_named():
    first, linear = alike()[0], fastrl.QLearning(features=fastrl.TileCoding([0], [1]), n_actions=3)
    with pytest.raises(ValueError, match=r"agents\[0\] and agents\[1\] are the same"):
        fastrl.Population([first] * 2)
    with pytest.raises(TypeError, match=r"agents\[1\] is 'firm'"):
        fastrl.Population([first, "firm"])
    with pytest.raises(TypeError, match=r"agents\[1\], QLearning\(1 inputs.*cannot share"):
        fastrl.Population([first, linear])
    with pytest.raises(ValueError, match="empty"):
        fastrl.Population([])


@numba.njit
def iterate(agents):
    for agent in agents:
        agent.observe(0, agent.act(0), 1.0, None, True)
    total = 0
    for k, agent in enumerate(agents):
        for other, weight in zip(agents, np.ones(2, np.int64)):  # noqa: B905
            total += k * weight * agent.steps * other.steps
    return total


@pytest.mark.parametrize("make", [alike, mixed, crowd])
def test_compiled_code_iterates_over_the_members(make):
    agents = fastrl.Population(make())
    assert iterate(agents) == len(agents) * (len(agents) - 1)
    assert {agent.steps for agent in agents} == {1}
