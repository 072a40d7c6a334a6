"""After masks that came with its calls, a deep learner takes no barred action, or it raises."""

from functools import partial

import numpy as np
import pytest

import fastrl

from ..io.helpers import reloaded
from .helpers import BRISK

ALLOWED = np.array([True, True, False, False])
LOOSER = np.array([True, True, True, False])
LEARNERS = pytest.mark.parametrize(
    "learner", [partial(fastrl.DQN, **BRISK), fastrl.DeepSarsa, fastrl.DeepTD]
)
OWN_MASKS = pytest.mark.parametrize(
    "valid", [None, np.tile(LOOSER, (3, 1)), lambda _: LOOSER], ids=["none", "table", "function"]
)


def chain(allowed=None):
    """Two steps, in which only the actions that are not `ALLOWED` cost something."""
    moves = np.eye(3)[[1, 2, 2], None].repeat(4, axis=1)
    valid = None if allowed is None else np.tile(allowed, (3, 1))
    rewards = np.tile(-1.0 * ~ALLOWED, (3, 1))
    return fastrl.MDP(moves, rewards, terminal=[False, False, True], start=0, valid=valid)


def taught(learner, valid, mask):
    """Its network prefers the last actions."""
    agent = learner(n_states=3, n_actions=4, valid=valid, seed=0)
    for state in (0, 1) * 3:
        action = agent.act(state, valid=mask)
        agent.observe(state, action, 0.0, state + 1, state == 1, next_valid=mask)
    *_, biases = agent.network.parameters()
    biases.detach().numpy()[:] = 10 * np.arange(len(biases))
    return agent


@LEARNERS
@OWN_MASKS
def test_masks_of_calls_are_not_forgotten(learner, valid, tmp_path):
    agent = taught(learner, valid, ALLOWED)
    for each in agent, reloaded(agent, tmp_path, **{"valid": valid} if callable(valid) else {}):
        with pytest.raises(ValueError, match="step by step"):
            each.evaluate(env=chain())
        assert not each.evaluate(env=chain(ALLOWED), episodes=20).any()
        assert not each.evaluate(env=chain(), policy=[0, 1, 0], episodes=1).any()
        if learner is not fastrl.DeepTD:
            with pytest.raises(ValueError, match="step by step"):
                each.greedy_policy()
            assert each.greedy_policy(valid=np.tile(ALLOWED, (3, 1))).tolist() == [1, 1, 1]


@pytest.mark.parametrize("valid", [np.tile(LOOSER, (3, 1)), lambda _: LOOSER])
def test_masks_that_repeat_the_agents_own_refuse_nothing(valid):
    agent = taught(fastrl.DeepSarsa, valid, LOOSER)
    assert agent.greedy_policy().tolist() == [2, 2, 2]
    assert agent.evaluate(env=chain(), episodes=1).tolist() == [-2]


def test_no_greedy_function_of_observations_loses_the_masks():
    agent = fastrl.DQN(obs_shape=1, n_actions=4, seed=0)
    agent.observe([0.0], 0, 0.0, [1.0], False, next_valid=ALLOWED)
    with pytest.raises(ValueError, match="step by step"):
        agent.greedy_policy()
