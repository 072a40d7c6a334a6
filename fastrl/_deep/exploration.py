"""Choose actions: ε-greedily by a network's values, or by a policy that the user gives."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from .._utils import checks as check
from .._utils.policy import read_policy
from ..kernels.compiler.jit import Array
from .predicting import Predictor
from .task import Task


def checked_policy(task: Task, policy: Any) -> Any:
    """A function as it is, and a table as a read-only copy."""
    if policy is None or callable(policy):
        return policy
    shape, valid = task.table_shape("policy"), task.fixed_valid()
    ignored = False if valid is None else ~valid.any(axis=1)
    return check.read_only(read_policy(policy, shape, valid, ignored).copy())


class Chooser:
    """It follows `policy` if there is one, and else explores with the given probability.

    An `epsilon` of None takes the first of the best actions, and draws no random number.
    """

    def __init__(self, task: Task, predictor: Predictor, policy: Any, seed: int) -> None:
        self.task, self._predictor, self.policy = task, predictor, policy
        self.rng = np.random.default_rng(seed)

    def act(self, obs: Any, valid: Any, batched: int | None, epsilon: float | None) -> Any:
        """From and to the env's own forms. `batched` is the length of a batch."""
        task = self.task
        if batched is None:
            stored = task.observations.one("obs", obs)
            valid = task.mask("valid", valid, stored, None)
            return task.actions.element(self.one(stored, valid, epsilon, obs))
        stored = task.observations.many("obs", obs, batched)
        valid = task.mask("valid", valid, stored, batched)
        return task.elements(self.many(stored, valid, epsilon))

    def one(self, obs: Any, valid: Array | None, epsilon: float | None, given: Any = None) -> int:
        """An action's number, for a stored observation."""
        if epsilon is not None and self.policy is not None:
            return self._follow(obs, valid, given)
        if epsilon and (draw := self.rng.random()) < epsilon:
            options = range(self.task.n_actions) if valid is None else np.flatnonzero(valid)
            return int(options[int(draw / epsilon * len(options))])
        values = self._predictor.one(obs)
        if valid is not None:
            values = np.where(valid, values, -np.inf).tolist()
        best = max(values)
        if epsilon is None or values.count(best) == 1:
            return values.index(best)
        return int(self.rng.choice([a for a, value in enumerate(values) if value == best]))

    def many(self, obs: Array, valid: Array | None, epsilon: float | None) -> Array:
        n = len(obs)
        if epsilon is not None and self.policy is not None:
            masks = [None] * n if valid is None else valid
            return np.fromiter(map(self._follow, obs, masks), np.int64, n)
        if epsilon == 1:
            values = np.zeros((n, self.task.n_actions))
        else:
            values = self._predictor.many(obs)
            if epsilon:
                values[self.rng.random(n) < epsilon] = 0  # so that all its actions tie
        if valid is not None:
            values[~valid] = -np.inf
        if epsilon is None:
            return values.argmax(axis=1)
        best = values == values.max(axis=1, keepdims=True)
        return np.where(best, self.rng.random(best.shape), -1).argmax(axis=1)

    def _follow(self, obs: Any, valid: Array | None, given: Any = None) -> int:
        task = self.task
        if callable(self.policy):
            answer = self.policy(task.observations.original(obs) if given is None else given)
            if not isinstance(task.actions.space, Discrete) or type(answer) is int:
                answer = task.actions.index(answer)
            elif not (answer := check.numeric("policy(obs)", answer)).ndim:
                answer = task.actions.index(answer.item())
            else:
                check.shaped("policy(obs)", answer, (task.n_actions,))
                answer = check.distributions("policy(obs)", answer)
        else:
            answer = self.policy[obs]
        if type(answer) is not np.ndarray:
            if valid is not None and not valid[answer]:
                action = task.actions.element(int(answer))
                raise ValueError(f"policy(obs) is {action}; expected a valid action")
            return int(answer)
        if valid is not None:
            good = valid | (answer == 0)
            check.require("policy(obs)", answer, good, "0 for an action that is not valid")
        totals = answer.cumsum()
        return int(totals.searchsorted(self.rng.random() * totals[-1], side="right"))


class Follower:
    """An actor for `evaluate`, which learns nothing."""

    def __init__(self, chooser: Chooser, epsilon: float | None) -> None:
        self._chooser, self._epsilon = chooser, epsilon

    def act(self, obs: Any, valid: Any = None, env_index: Any = None) -> Any:
        batched = None if env_index is None else len(env_index)
        return self._chooser.act(obs, valid, batched, self._epsilon)

    def observe(self, *transition: Any, **extras: Any) -> None:
        pass

    def end_episode(self) -> None:
        pass
