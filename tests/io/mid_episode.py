"""Learners that stand in the middle of three episodes, for every kind of credit and of store.

Release 0.1.0 saved `advanced(make(name), 0, SAVED_AT)` as `file_of(name)`.
"""

from pathlib import Path

import numpy as np

import fastrl

SAVED_AT = 61
CREDITS = {
    "one_step": {},
    "n_step": {"n_steps": 4},
    "traces": {"lam": 0.8, "trace": "dutch"},
    "episode": {"lam": 0.8, "view": "forward"},
}
NAMES = ["double-table", *(f"{c}-{store}" for c in CREDITS for store in ("table", "linear"))]


def file_of(name):
    return Path(__file__).parent / "files" / "mid_episode" / f"{name}-1.fastrl"


def make(name):
    credit, store = name.split("-")
    options = {"n_states": 7, "n_actions": 2, "n_envs": 3, "gamma": 0.9, "seed": 0}
    if credit == "double":
        return fastrl.DoubleQLearning(**options)
    features = np.eye(7, 4) + np.eye(7, 4, -3) / 2 if store == "linear" else None
    return fastrl.Sarsa(**options, **CREDITS[credit], features=features)


def advanced(agent, start, stop):
    """Observe these steps of a fixed log."""
    states = [0, 1, 2]
    for t in range(stop):
        k, reached = t * t // 7 % 3, t * t // 3 % 7
        if t >= start:
            outcome = t * 7 % 11 - 4.5, reached, t % 23 == 22
            agent.observe(states[k], t // 2 % 2, *outcome, env_index=k)
        states[k] = reached
    return agent
