"""All the learners, each small and quick, and a task on which to compare them."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import fastrl

S, A = 5, 2
_NETWORK = {"hidden": 4, "device": "cpu"}
_REPLAY = {"learning_starts": 4, "batch_size": 4, "buffer_size": 64, "target_update_interval": 7}

LEARNERS = {
    "QLearning": fastrl.QLearning,
    "DoubleQLearning": fastrl.DoubleQLearning,
    "Sarsa": fastrl.Sarsa,
    "ExpectedSarsa": fastrl.ExpectedSarsa,
    "DynaQ": fastrl.DynaQ,
    "PrioritizedSweeping": fastrl.PrioritizedSweeping,
    "MonteCarlo": fastrl.MonteCarlo,
    "TDPrediction": fastrl.TDPrediction,
    "MCPrediction": fastrl.MCPrediction,
    "DQN": partial(fastrl.DQN, **_NETWORK, **_REPLAY),
    "PQN": partial(fastrl.PQN, **_NETWORK, rollout_size=6, batch_size=4, epochs=2),
    "DeepSarsa": partial(fastrl.DeepSarsa, **_NETWORK, alpha=0.05),
    "DeepTD": partial(fastrl.DeepTD, **_NETWORK, alpha=0.05),
}
STATE_VALUES = {"TDPrediction", "MCPrediction", "DeepTD"}

# The options with which each learner passes credit along an episode. Some have none.
_BY_SINGLE_STEPS = "DoubleQLearning", "DynaQ", "PrioritizedSweeping"
ALONG_EPISODES = {name: {"n_steps": 3} for name in LEARNERS if name not in _BY_SINGLE_STEPS}
ALONG_EPISODES |= {name: {} for name in ("Sarsa", "PQN", "DeepSarsa", "MonteCarlo", "MCPrediction")}

each_learner = pytest.mark.parametrize("name", LEARNERS)


def make(name, env=None, **options):
    sizes = {"n_states": S, "n_actions": A} if env is None else {}
    if name == "PQN" and isinstance(env, str | fastrl.MDP | fastrl.CompiledEnv):
        sizes = {"n_envs": 1}  # This is the default of all the others.
    return LEARNERS[name](env, **sizes | {"seed": 0} | options)


def corridor(time_limit=8, **options):
    """Action 1 mostly moves right, and action 0 left. Reaching the end pays 1."""
    right, left = np.eye(S, k=1), np.eye(S, k=-1)
    right[-1, -1] = left[0, 0] = 1
    P = np.stack([0.8 * left + 0.2 * right, 0.2 * left + 0.8 * right], axis=1)
    ends = np.arange(S) == S - 1
    return fastrl.MDP(P, P[..., -1], terminal=ends, start=0, time_limit=time_limit, **options)


ENVS = {
    "model": corridor,
    "object": lambda: gym.wrappers.RecordEpisodeStatistics(corridor().to_gymnasium()),
    **{
        mode.value: lambda mode=mode: SyncVectorEnv(
            [corridor().to_gymnasium] * 2, autoreset_mode=mode
        )
        for mode in AutoresetMode
    },
}


def learnt(agent):
    return agent.steps, agent.values(np.arange(S)).tobytes()


def episodes(n_steps, seed=0):
    """The transitions of a uniform policy, episode after episode."""
    env, rng = corridor().to_gymnasium(), np.random.default_rng(seed)
    state, _ = env.reset(seed=seed)
    for action in rng.integers(A, size=n_steps).tolist():
        next_state, reward, terminated, truncated, _ = env.step(action)
        yield state, action, reward + 0.25, next_state, terminated, truncated
        state = env.reset()[0] if terminated or truncated else next_state


def taught(agent, rows, **options):
    for row in rows:
        agent.observe(*row, **options)
    return agent
