from functools import partial

import numpy as np
import pytest

import fastrl

from .harness import fuzz
from .test_learners import LEARNERS, control_of


def state(agent):
    control = control_of(agent)
    return repr(list(agent.states)), agent._state.store.q, agent.max_states, control.tobytes()


@pytest.mark.parametrize("learner", LEARNERS)
def test_making_a_table(learner):
    for sizes in {"state_shape": (2, 3)}, {"max_states": 5}:
        fuzz(partial(learner, n_actions=2, seed=0), sizes, result=state)
    options = {"result": lambda agent: repr(agent.actions), "accepts": {"actions": "iterator"}}
    fuzz(learner, {"actions": [3, 5]}, **options)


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
    ],
)
def test_calls_on_a_growing_table(call, arguments):
    hashable = "None text iterator object sequence empty number boolean negative fraction huge"
    accepts = {"state states next_state": f"{hashable} inf -inf overflow", "valid": "None"}
    fuzz(call, arguments, subject=subject, state=state, accepts=accepts)


def test_a_frame():
    fuzz(subject().to_frame, {"valid": np.eye(2) > 0}, result=lambda frame: frame.to_csv())


def test_a_population():
    agents = fastrl.Population([fastrl.QLearning(n_states=k, n_actions=2) for k in (1, 2, 3)])
    fuzz(fastrl.Population, {"agents": list(agents)}, result=repr)
    accepts = {"index": "boolean negative"}  # as in any sequence
    fuzz(lambda index: agents[index].n_states, {"index": 2}, accepts=accepts)
