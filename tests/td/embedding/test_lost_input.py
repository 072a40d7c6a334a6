"""Numba and C refuse a lost mask and an overwritten state, as Python does."""

import numba
import numpy as np
import pytest

import fastrl

from .loops import pointer


@numba.njit
def forgetful(agent, to_act):
    valid = True, True, False, True
    for state in range(3):
        if to_act:
            agent.observe(state, agent.act(state, valid=valid), -1.0, state + 1, False)
        else:
            agent.observe(state, agent.act(state), -1.0, state + 1, False, next_valid=valid)


@numba.njit
def in_place(agent, stride):
    point = np.zeros(2)
    for _ in range(3):
        point[0] += stride
        agent.observe(point, 0, -1.0, point, False)


@pytest.mark.parametrize(("to_act", "message"), [(1, "no next_valid="), (0, "mask is missing")])
def test_a_mask_must_reach_both_calls(library, to_act, message):
    first, second = (fastrl.QLearning(n_states=4, n_actions=4, seed=0) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        forgetful(first, to_act)
    code = library.forgetful(pointer(second), to_act)
    assert message in library.explain(pointer(second), code).decode()
    assert first.steps == second.steps == 1


def test_one_array_is_both_states_only_while_it_stays_in_place(library):
    tiles = fastrl.TileCoding([0, 0], [4, 4], tilings=4, tiles=3)
    first, second = (fastrl.QLearning(features=tiles, n_actions=2) for _ in range(2))
    in_place(first, 0)
    assert library.in_place(pointer(second), 0) == 0
    first.end_episode(), second.end_episode()
    with pytest.raises(ValueError, match="overwrites its observation"):
        in_place(first, 1)
    code = library.in_place(pointer(second), 1)
    assert b"overwrites its observation" in library.explain(pointer(second), code)
    assert first.steps == second.steps == 4


@numba.njit
def best_after_a_mask(agent, state, omits):
    agent.observe(state, agent.act(state, valid=(True, False)), -1.0, None, True)
    if omits:
        agent.act(state + 1)
    return agent.act(state + 1, greedy=True)


@pytest.mark.parametrize(
    ("learner", "sizes"),
    [("QLearning", {"n_states": 2}), ("QLearning", {}), ("DQN", {"n_states": 2})],
)
def test_a_greedy_call_needs_a_mask_unless_the_loop_omits_some(library, learner, sizes):
    agent = getattr(fastrl, learner)(**sizes, n_actions=2, seed=0)
    with pytest.raises(ValueError, match="always learnt with masks"):
        best_after_a_mask(agent, 0, False)
    code = library.best_in_first(pointer(agent))
    assert b"always learnt with masks" in library.explain(pointer(agent), code)
    assert best_after_a_mask(agent, 0, True) == agent.values(1).argmax()
    assert library.best_in_first(pointer(agent)) == agent.values(0).argmax()
