"""Choose actions: ε-greedily by a network's values, or by a policy that the user gives."""

from typing import Any

import numpy as np

from .._core.env_spec import EnvSpec
from .._core.exploration import refuse_exploration
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep.learner import choose_rows
from .predicting import Predictor


def checked_policy(spec: EnvSpec, policy: Any) -> Any:
    """A function as it is, and a table as a read-only copy."""
    refuse_exploration("policy", policy)
    if policy is None or callable(policy):
        return policy
    return check.read_only(spec.policy_table("policy", policy).copy())


class Explorer:
    """It follows `policy` if there is one, and otherwise explores with the given probability.

    States are encoded, and actions are numbers. An `epsilon` of None takes the first of the best
    actions, and draws no random number. Compiled code makes the same draws from `rng`.
    """

    def __init__(self, spec: EnvSpec, predictor: Predictor, policy: Any, seed: int) -> None:
        self.spec, self._predictor, self.policy = spec, predictor, policy
        self.rng = np.random.default_rng(seed)

    def act(self, epsilon: float | None, states: Any, mask: Any, given: Any) -> Any:
        """For one state, which the caller wrote as `given`, or for a batch."""
        valid = self.spec.valid_actions("state", mask, states)
        if self.spec.states.count(states) is None:
            return self.one(states, valid, epsilon, given)
        return self._many(states, valid, epsilon)

    def one(self, state: Any, valid: Array | None, epsilon: float | None, given: Any = None) -> int:
        if epsilon is not None and self.policy is not None:
            return self._follow(state, valid, given)
        draw = 0.0 if epsilon is None else self.rng.random()
        if epsilon is not None and draw < epsilon:
            values = [0.0] * self.spec.n_actions
        else:
            values = self._predictor.one(state)
            if valid is None and values.count(best := max(values)) == 1:
                return values.index(best)  # The kernel would agree, but its call costs more.
        return self._choose(np.array([values], np.float32), valid, epsilon, np.array([draw])).item()

    def _many(self, states: Array, valid: Array | None, epsilon: float | None) -> Array:
        n = len(states)
        if epsilon is not None and self.policy is not None:
            masks = [None] * n if valid is None else valid
            return np.fromiter(map(self._follow, states, masks), np.int64, n)
        if epsilon == 1:
            values = np.zeros((n, self.spec.n_actions), np.float32)
        else:
            values = self._predictor.many(states)
        draws = np.zeros(n) if epsilon is None else self.rng.random(n)
        return self._choose(values, valid, epsilon, draws)

    def _choose(self, values: Array, valid: Any, epsilon: float | None, draws: Array) -> Array:
        allowed, actions = np.empty(values.shape, bool), np.empty(len(draws), np.int64)
        allowed[...] = True if valid is None else valid
        choose_rows(values, allowed, epsilon or 0.0, draws, actions)
        return actions

    def _follow(self, state: Any, valid: Array | None, given: Any = None) -> int:
        spec, name = self.spec, "policy(state)"
        if callable(self.policy):
            observation = spec.states.decode(state) if given is None else given
            answer = spec.ask(name, self.policy, observation)
            answer = answer if type(answer) is int else check.distributions(name, answer)
        else:
            answer = self.policy[state]
        if type(answer) is not np.ndarray:
            if valid is not None and not valid[answer]:
                action = spec.actions.decode(int(answer))
                raise ValueError(f"{name} is {action}; expected a valid action")
            return int(answer)
        if valid is not None:
            check.require(name, answer, valid | (answer == 0), "0 for an action that is not valid")
        totals = answer.cumsum()
        return int(totals.searchsorted(self.rng.random() * totals[-1], side="right"))
