import numpy as np
import pytest

import fastrl

from .harness import fuzz


def state(agent):
    return repr(list(agent.states)), agent.q, agent.max_states, agent._state.control.tobytes()


@pytest.mark.parametrize("sizes", [{"state_shape": (2, 3)}, {"max_states": 5}])
def test_making_a_table(sizes):
    fuzz(fastrl.QLearning, {**sizes, "n_actions": 2, "seed": 0}, result=state)


def test_labels_for_actions():
    fuzz(fastrl.Sarsa, {"actions": [3, 5], "seed": 0}, result=lambda agent: list(agent.actions))


def subject():
    agent = fastrl.QLearning(actions=["wait", "serve"], seed=0)
    agent.observe("a", "serve", 1.0, (1, 2), False)
    return agent


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (lambda agent, **given: agent.act(**given), {"state": "b", "valid": [True, False]}),
        (lambda agent, states: agent.values(states), {"states": "a"}),
        (
            lambda agent, **given: agent.observe(**given),
            {"state": "b", "action": "wait", "reward": 2.0, "next_state": "a", "terminated": False},
        ),
        (lambda agent, max_states: setattr(agent, "max_states", max_states), {"max_states": 4}),
        (lambda agent, valid: agent.to_frame(valid=valid).to_csv(), {"valid": np.eye(2) > 0}),
    ],
)
def test_calls_on_a_growing_table(call, arguments):
    fuzz(call, arguments, subject=subject, state=state)


def test_a_population():
    agents = fastrl.Population([fastrl.QLearning(n_states=k, n_actions=2) for k in (1, 2, 3)])
    fuzz(lambda index: agents[index].n_states, {"index": 2})
