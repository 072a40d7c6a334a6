import inspect
from functools import partial

import numba
import numpy as np
import pytest

import fastrl

from .harness import fuzz

WALK = fastrl.MDP.from_outcomes(
    state=[0, 0, 1, 1, 2, 2],
    action=[0, 1] * 3,
    probability=[1] * 6,
    reward=[0, 1, 2, 3, 4, 5],
    next_state=[0, 1, 0, 2, 1, 2],
    terminated=[0, 0, 0, 0, 0, 1],
)
POLICY = np.array([[0.25, 0.75]] * 3)
OPTIONS = {
    "alpha": 0.5,
    "gamma": 0.9,
    "epsilon": 0.25,
    "n_steps": 1,
    "lam": 0.0,
    "trace": "accumulating",
    "view": "backward",
    "policy": POLICY,
    "target_policy": POLICY[:, ::-1].copy(),
    "first_visit": True,
    "exploring_starts": False,
    "importance": "weighted",
    "resample_next_action": False,
    "valid": np.ones((3, 2), bool),
    "initial_value": 0.5,
    "planning_steps": 2,
    "threshold": 0.25,
    "n_envs": 2,
    "seed": 1,
}
LEARNERS = [
    fastrl.QLearning,
    fastrl.DoubleQLearning,
    fastrl.Sarsa,
    fastrl.ExpectedSarsa,
    fastrl.DynaQ,
    fastrl.PrioritizedSweeping,
    fastrl.MonteCarlo,
    fastrl.TDPrediction,
    fastrl.MCPrediction,
]


def state(agent):
    learner = agent._state
    records = (part.tobytes() for part in (learner.control, learner.last_steps) if part is not None)
    return repr(agent), learner.store.q, agent.policy, agent.target_policy, *records


@pytest.mark.parametrize("learner", LEARNERS)
def test_making_a_learner(learner):
    wanted = inspect.signature(learner).parameters
    options = {name: value for name, value in OPTIONS.items() if name in wanted}
    fuzz(learner, {"env": WALK, **options}, result=state, unnamed=["valid"])
    sizes = {"n_states": 3, "n_actions": 2, "seed": 0}
    fuzz(learner, sizes, result=state)


def test_schedules():
    for ramp in fastrl.Linear, fastrl.Exponential:
        fuzz(ramp, {"start": 0.5, "end": 0.25, "steps": 10}, result=repr)
        fuzz(ramp(0.5, 0.25, 10).__call__, {"step": np.array([0.0, 4, 20])})
    fuzz(fastrl.Exponential, {"start": 0.5, "end": 0.25, "rate": 0.125}, result=repr)
    fuzz(fastrl.ByVisits, {"power": 0.5}, result=repr)
    fuzz(fastrl.ByVisits(0.5).__call__, {"visit": 4})


def test_exploration_and_average_rewards():
    fuzz(fastrl.Softmax, {"temperature": 0.5}, result=repr)
    fuzz(fastrl.UCB, {"c": 0.5}, result=repr)
    make = partial(fastrl.QLearning, n_states=3, n_actions=2, seed=0)
    fuzz(make, {"average_reward": True, "gain_step": 0.5, "bootstrap": None}, result=state)
    fuzz(
        lambda agent, gain: setattr(agent, "gain", gain),
        {"gain": 0.5},
        subject=partial(make, average_reward=True),
        state=lambda agent: agent.gain,
    )


def on_agent(call, arguments, learner=fastrl.Sarsa, options=None, **settings):
    def subject():
        agent = learner(WALK, seed=0, **options or {})
        agent.learn(episodes=2)
        agent.end_episode()  # With n_envs, the other envs are still in an episode.
        return agent

    fuzz(call, arguments, subject=subject, state=state, **settings)


def test_learn_and_evaluate():
    limits = {"steps": 20, "episodes": 3, "max_history": 5, "progress": False, "callback": None}
    on_agent(fastrl.Sarsa.learn, limits | {"every": 3, "callback": id}, result=vars)
    choices = {"episodes": 3, "env": None, "policy": POLICY, "max_steps": 9, "seed": 2}
    on_agent(fastrl.Sarsa.evaluate, choices | {"progress": False}, costly=["max_steps"])


@pytest.mark.parametrize("learner", [fastrl.Sarsa, fastrl.TDPrediction])
def test_reading_and_assigning(learner):
    on_agent(learner.values, {"states": np.array([2, 0])}, learner)
    on_agent(learner.values, {"states": 1}, learner)
    on_agent(learner.greedy_policy, {"valid": OPTIONS["valid"]}, learner)
    own = {"q": np.eye(3, 2), "epsilon": 0.5} if learner is fastrl.Sarsa else {"v": np.arange(3.0)}
    shared = {name: OPTIONS[name] for name in ("alpha", "gamma", "policy", "target_policy")}
    for name, value in (own | shared).items():
        on_agent(lambda agent, **new: setattr(agent, *new.popitem()), {name: value}, learner)


@pytest.mark.parametrize("learner", [fastrl.QLearning, fastrl.Sarsa])
@pytest.mark.parametrize("rows", [False, True])
def test_the_calls_of_a_users_loop(learner, rows):
    def shaped(**arguments):
        many = {name: np.array([value] * 3) for name, value in arguments.items()}
        return many | {"env_index": np.array([2, 0, 1])} if rows else arguments | {"env_index": 1}

    mask, options = np.array([False, True]), {"n_envs": 3}
    acting = shaped(state=1, valid=mask) | {"greedy": False}
    seen = shaped(state=1, action=1, reward=0.5, next_state=2, terminated=False, truncated=False)
    seen |= shaped(next_valid=mask, duration=2.0)
    on_agent(learner.act, acting, learner, options, unnamed=["state"])
    on_agent(learner.observe, seen, learner, options, unnamed=["state"])
    on_agent(learner.end_episode, shaped(), learner, options)


RESET = numba.njit(lambda state, rng: 0)
STEP = numba.njit(lambda state, action, rng: (action, 1.0, False))


@pytest.mark.long  # each accepted layout is a compilation
def test_compiled_envs():
    sizes = {"n_actions": 2, "n_states": 2, "time_limit": 5, "valid": None}
    arguments = {"reset": RESET, "step": STEP, "state": np.zeros(2), **sizes}
    fuzz(fastrl.CompiledEnv, arguments, result=repr)
    checking = {"env": fastrl.CompiledEnv(**arguments), "steps": 9, "seed": 0, "carry_over": False}
    fuzz(fastrl.check_env, checking, costly=["steps"])
