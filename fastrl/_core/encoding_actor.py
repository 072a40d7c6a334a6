"""Pass one env's steps to a learner's rule, past the checks that a collector makes needless."""

from typing import Any

import numpy as np

from .transitions import Transitions

_FLAGS = bool, np.bool_


class EncodingActor:
    """Encodes each observation once, where the agent's `act` and `observe` would do it three times.

    It serves a collector, which owns the observations and alternates the two calls. An unusual step
    goes to the agent's own calls, which say what is wrong. So does one that does not follow this
    actor's last, since the rule might refuse it.
    """

    def __init__(self, agent: Any) -> None:
        self._agent, self._largest_reward = agent, agent._largest_reward
        self._states, self._actions = agent._spec.states, agent._spec.actions
        self._steps = -1  # The agent's count after this actor's last step.
        self._given: Any = self  # The latest observation, which `_state` encodes.
        self._state: Any = None
        self._action: int | None = None

    def _encoded(self, name: str, observation: Any) -> Any:
        """The rule's form of one observation, or None."""
        try:
            state = self._states.read_states(name, observation)
        except (TypeError, ValueError, IndexError):
            return None
        return state if self._states.count(state) is None else None

    def _is_ready(self) -> bool:
        return not self._agent._mask_watch.on

    def _choose(self) -> int:
        return self._agent._act(self._state, False, None, 0, self._given)

    def _learn(self, step: tuple[Any, ...]) -> None:
        self._agent._learn(Transitions(*step))

    def _is_in_step(self) -> bool:
        """The env's own code may have used the agent, or given it another policy."""
        return bool(self._agent.steps == self._steps and self._is_ready())

    def act(self, state: Any) -> Any:
        if state is not self._given:
            self._given, self._state = state, self._encoded("state", state)
        if self._state is None or not self._is_in_step():
            self._action = None
            return self._agent.act(state)
        self._action = self._choose()
        return self._actions.decode(self._action)

    def observe(
        self,
        state: Any,
        action: Any,
        reward: float,
        next_state: Any,
        terminated: Any,
        truncated: Any,
        **options: Any,
    ) -> None:
        agent, reached = self._agent, self._encoded("next_state", next_state)
        usual = type(terminated) in _FLAGS and type(truncated) in _FLAGS and not options
        usual = usual and reached is not None and abs(reward) <= self._largest_reward
        if usual and self._action is not None and self._is_in_step():
            outcome = reward, reached, bool(terminated), bool(truncated)
            self._learn((self._state, self._action, *outcome, None, None, 0))
            self._steps += 1
        else:
            agent.observe(state, action, reward, next_state, terminated, truncated, **options)
            self._steps = agent.steps
        self._given, self._state = next_state, reached


class KernelActor(EncodingActor):
    """The same for a rule in the kernels, which take a state as a number or as doubles."""

    def _encoded(self, name: str, observation: Any) -> Any:
        state = super()._encoded(name, observation)
        return state if state is None or type(state) is int else state.astype(float).ravel()

    def _is_ready(self) -> bool:
        return self._agent._is_direct()

    def _choose(self) -> int:
        return self._agent._act_encoded(self._state, False, None, 0)

    def _learn(self, step: tuple[Any, ...]) -> None:
        self._agent._observe_encoded(step)
