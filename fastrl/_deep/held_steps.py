"""The steps that an on-policy learner has yet to learn from, in a file and in compiled code."""

import math
from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._core.transitions import Transitions
from .._utils import checks as check
from ..kernels.deep.sarsa import PENDING


def state_dict(steps: list[Transitions], spec: EnvSpec) -> dict[str, Any] | None:
    if not steps:
        return None
    every = np.ones(spec.n_actions, bool)
    return {
        "obs": np.array([steps[0].state, *(step.next_state for step in steps)]),
        "actions": np.array([step.action for step in steps]),
        "rewards": np.array([step.reward for step in steps]),
        "next_valid": np.array([every if s.next_valid is None else s.next_valid for s in steps]),
        "durations": np.array([1.0 if s.duration is None else s.duration for s in steps]),
    }


def loaded(saved: dict[str, Any], spec: EnvSpec, env: int) -> list[Transitions]:
    actions = check.indices("actions", check.column("actions", saved["actions"]), spec.n_actions)
    n, encoding = len(actions), spec.states
    states = check.shaped("obs", check.numeric("obs", saved["obs"]), (n + 1, *encoding.shape))
    if encoding.size is not None:
        check.indices("obs", states, encoding.size)
    states = check.finite("obs", states.astype(encoding.dtype))
    rewards, durations = (
        check.finite(name, check.shaped(name, check.floats(name, saved[name]), (n,))).tolist()
        for name in ("rewards", "durations")
    )
    if min(durations, default=0) < 0:
        raise ValueError(f"durations holds {min(durations)}; expected 0 or more")
    valid = check.mask("next_valid", saved["next_valid"], (n, spec.n_actions), default=True)
    check.some_action(valid, np.zeros(n, bool))
    obs = [states[k, ...] for k in range(n + 1)]  # A numbered state stays an array, too.
    return [
        Transitions(obs[k], a, rewards[k], obs[k + 1], False, False, valid[k], durations[k], env)
        for k, a in enumerate(actions.tolist())
    ]


class Pending:
    """The one step of each env that the compiled rule holds, as `kernels/deep/sarsa.py` has it."""

    def __init__(self, spec: EnvSpec, n_envs: int) -> None:
        self._shape, self._dtype = spec.states.shape, spec.states.dtype
        self.records = np.zeros(n_envs, PENDING)
        self.states = np.zeros((n_envs, 2, math.prod(self._shape)), np.float32)
        self.valid = np.ones((n_envs, spec.n_actions), bool)

    def get(self, env: int) -> list[Transitions]:
        action, reward, duration, waits = self.records[env].tolist()
        if not waits:
            return []
        states = self.states[env].astype(self._dtype).reshape(2, *self._shape)
        outcome = reward, states[1, ...], False, False, self.valid[env].copy(), duration, env
        return [Transitions(states[0, ...], action, *outcome)]

    def put(self, step: Transitions) -> None:
        env = step.env_index
        self.records[env] = step.action, step.reward, step.duration, True
        self.states[env] = np.ravel(step.state), np.ravel(step.next_state)
        self.valid[env] = step.next_valid
