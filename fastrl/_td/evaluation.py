"""Actors that follow a policy, and learn nothing."""

from typing import Any

import numpy as np

from .._core.env_spec import Task
from ..kernels.td.control import STATE
from ..kernels.td.credit.dispatch import OneStep
from ..kernels.td.learner import Learner
from ..kernels.td.values.table import TOP_TWO, Table
from . import learner_state
from . import method as methods
from .method import Method
from .per_step import PerStep
from .policies import with_policies


def follower_of(task: Task, n_envs: int, policy: Any, asks: bool, seed: int) -> PerStep:
    """A learner with α = 0. If it `asks`, a policy function is asked at each step."""
    follower, method = PerStep(task.without_features(), n_envs), Method(STATE)
    if policy is not None and not (asks and callable(policy)):
        policy = task.table("policy", policy)
    if isinstance(policy, np.ndarray) and policy.ndim == 1 and not task.masks:
        # The plain loop serves, with leaders that no update can unseat.
        top_two = np.zeros(len(policy), TOP_TWO)
        top_two["runner_up"] = -np.inf
        table = Table(np.zeros(task.shape), top_two, policy.astype(np.int32))
        follower._state = Learner(methods.new_control(), table, None, None, None, OneStep())
    else:
        learner = learner_state.new_state(follower._task, method, n_envs, 0)
        chosen = with_policies(learner, follower._task, method, policy, None, asks, n_envs)
        follower._asker, follower._state = chosen.asker, chosen.learner
    follower._state.control["rng"] = seed
    return follower


class Greedy:
    """An agent's best actions in another env of its task, under each step's mask."""

    def __init__(self, agent: PerStep, task: Task) -> None:
        self.agent, self._task = agent, task

    def _compile(self) -> None:
        self.agent._compile()

    def act(self, state: Any, *, valid: Any = None, env_index: Any = None) -> Any:
        task = self._task
        actions = self.agent._act(task.translated("state", state), True, valid, None)
        return actions if task.actions is None else task.actions.elements(actions)

    def observe(self, *transition: Any, **extras: Any) -> None:
        pass

    def end_episode(self) -> None:
        pass
