import inspect
from functools import partial

import numba
import numpy as np
import pytest

import fastrl

from .harness import fuzz
from .meanings import BATCH, ENVS, STEPS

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
    "patience": 4,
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


def control_of(agent):
    control = agent._state.control.copy()
    control[["mask_bits", "mask_restricts"]] = 0  # They describe only the call at hand.
    return control


def state(agent):
    learner = agent._state
    records = (x.tobytes() for x in (control_of(agent), learner.last_steps) if x is not None)
    return repr(agent), learner.store.q, agent.policy, agent.target_policy, *records


@pytest.mark.parametrize("learner", LEARNERS)
def test_making_a_learner(learner):
    wanted = inspect.signature(learner).parameters
    options = {name: value for name, value in OPTIONS.items() if name in wanted}
    accepts = {"valid": "text", "patience": "huge"}  # Text is a key of the env's info.
    accepts |= {"alpha gamma": "None"}  # In any learner, that is the default.
    fuzz(learner, {"env": WALK, **options}, result=state, accepts=accepts, unnamed=["valid"])
    sizes = {"n_states": 3, "n_actions": 2, "seed": 0}
    fuzz(learner, sizes | {"autoreset_mode": "NextStep"}, result=state)
    for more in {"features": np.eye(3)}, {"average_reward": True, "gain_step": 0.5}:
        if more.keys() <= wanted.keys():
            fuzz(partial(learner, **sizes), more, result=state, accepts={"features": "length"})


@pytest.mark.parametrize("learner", LEARNERS)
def test_none_is_the_default_rate(learner):
    assert repr(learner(WALK, alpha=None, gamma=None)) == repr(learner(WALK))


def test_schedules():
    for ramp in fastrl.Linear, fastrl.Exponential:
        fuzz(ramp, {"start": 0.5, "end": 0.25, "steps": 10}, result=repr, accepts={"steps": "huge"})
        fuzz(
            ramp(0.5, 0.25, 10).__call__, {"step": np.array([0.0, 4, 20])}, accepts={"step": BATCH}
        )
    fuzz(fastrl.Exponential, {"start": 0.5, "end": 0.25, "rate": 0.125}, result=repr)
    fuzz(fastrl.ByVisits, {"power": 0.5}, result=repr)
    fuzz(fastrl.ByVisits(0.5).__call__, {"visit": 4.0}, accepts={"visit": BATCH})


def test_exploration_and_average_rewards():
    fuzz(fastrl.Softmax, {"temperature": 0.5}, result=repr)
    fuzz(fastrl.UCB, {"c": 0.5}, result=repr)
    make = partial(fastrl.QLearning, n_states=3, n_actions=2, seed=0)
    fuzz(make, {"bootstrap": None}, result=state)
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
    on_agent(
        fastrl.Sarsa.learn,
        limits | {"every": 3, "callback": id},
        result=vars,
        accepts={"steps episodes": "huge"},
    )
    choices = {"episodes": 3, "env": None, "policy": POLICY, "max_steps": 9, "seed": 2}
    on_agent(fastrl.Sarsa.evaluate, choices | {"progress": False}, costly=["max_steps"])


def test_restoring():
    checkpoint = fastrl.Sarsa(WALK, seed=1).state_dict()
    on_agent(fastrl.Sarsa.load_state_dict, {"state": checkpoint})


@pytest.mark.parametrize("learner", [fastrl.Sarsa, fastrl.TDPrediction])
def test_reading_and_assigning(learner):
    on_agent(learner.values, {"states": np.array([2, 0])}, learner, accepts=STEPS)
    on_agent(learner.values, {"states": 1}, learner, accepts=STEPS)
    on_agent(learner.greedy_policy, {"valid": OPTIONS["valid"]}, learner)
    own = {"q": np.eye(3, 2), "epsilon": 0.5} if learner is fastrl.Sarsa else {"v": np.arange(3.0)}
    shared = {name: OPTIONS[name] for name in ("alpha", "gamma", "policy", "target_policy")}
    for name, value in (own | shared).items():
        accepts = {"q v": "fill", "alpha policy target_policy": "None"}
        on_agent(
            lambda agent, **new: setattr(agent, *new.popitem()),
            {name: value},
            learner,
            accepts=accepts,
        )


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
    on_agent(learner.act, acting, learner, options, accepts=STEPS, unnamed=["state"])
    on_agent(learner.observe, seen, learner, options, accepts=STEPS, unnamed=["state"])
    on_agent(learner.end_episode, shaped(), learner, options, accepts=ENVS)


RESET = numba.njit(lambda state, rng: 0)
STEP = numba.njit(lambda state, action, rng: (action, 1.0, False))
POINT_RESET = numba.njit(lambda state, rng: state)
POINT_STEP = numba.njit(lambda state, action, rng: (state, 1.0, False))


@pytest.mark.long  # each accepted layout is a compilation
def test_compiled_envs():
    sizes = {"n_actions": 2, "n_states": 2, "time_limit": 5, "valid": None}
    arguments = {"reset": RESET, "step": STEP, "state": np.zeros(2), **sizes}
    # Only the env's own functions read its state.
    accepts = {"state": "number empty length negative nan inf -inf", "n_states": "huge"}
    fuzz(fastrl.CompiledEnv, arguments, result=repr, accepts=accepts)
    checking = {"env": fastrl.CompiledEnv(**arguments), "steps": 9, "seed": 0, "carry_over": False}
    fuzz(fastrl.check_env, checking, costly=["steps"])
    box = partial(fastrl.CompiledEnv, POINT_RESET, POINT_STEP, state=np.zeros(2), n_actions=2)
    options = {"accepts": {"low high": "fill negative inf -inf overflow"}, "unnamed": ["low"]}
    fuzz(box, {"low": np.zeros(2), "high": np.ones(2)}, result=repr, **options)
