"""Step a model from Python, for an actor that runs the user's code."""

import time
from typing import Any

from .._mdp.mdp import MDP
from ..kernels.compiler.jit import Array
from ..kernels.envs import model_loop
from .history import EpisodeLog
from .pacing import SLICE_SECONDS


class Stepper:
    """It has the episode records of the compiled loops and makes the same draws, so a run can pass
    from one to the other at any step. `simulator` must name the terminal states that it enters."""

    def __init__(
        self, actor: Any, mdp: MDP, simulator: Any, observations: Array | None, max_length: int
    ) -> None:
        self._actor, self._spec, self._simulator = actor, actor._spec, simulator
        self._observations, self._max_length = observations, max_length
        self._valid, self._terminal = mdp.valid, mdp.terminal
        self._n_states, self._n_actions = mdp.n_states, mdp.n_actions
        self.cuts = 0  # The episodes that `max_length` ended.

    def _seen(self, state: int) -> Any:
        rows = self._observations
        return self._spec.states.decode(state if rows is None else rows.item(state))

    def act(self, current: Array, **options: Any) -> tuple[int, float, int]:
        """Take a step in the env of a (1,) EPISODE. Return the action, reward and next state."""
        if current[0]["length"] < 0:
            model_loop.begin(self._simulator, current)
        state = int(current[0]["state"])
        action = self._actor.act(observation := self._seen(state), **options)
        number = self._spec.actions.read("action", action)
        if type(number) is not int or not self._valid[state, number]:
            raise ValueError(f"act gave {action} in state {observation}; expected one valid action")
        row = state * self._n_actions + number
        next_state, reward = model_loop.draw(self._simulator, current, row)
        return number, reward, next_state

    def observe(
        self,
        current: Array,
        action: int,
        reward: float,
        next_state: int,
        log: EpisodeLog,
        **options: Any,
    ) -> None:
        """Pass that step on to the actor, and move the env."""
        episode = current[0]
        state, length = int(episode["state"]), int(episode["length"]) + 1
        terminated = next_state == self._n_states or self._terminal.item(next_state)
        if next_state == self._n_states:  # The outcome names no next state.
            next_state = state
        truncated = length == self._max_length and not terminated
        step = self._seen(state), self._spec.actions.decode(action), reward, self._seen(next_state)
        self._actor.observe(*step, terminated, truncated, **options)
        episode["state"], episode["length"] = next_state, length
        episode["total"] += reward
        if terminated or truncated:
            log.append(episode["total"], length)
            self.cuts += truncated
            model_loop.begin(self._simulator, current)

    def run(self, current: Array, steps: int, episodes: int, log: EpisodeLog) -> int:
        """Step one env for a moment, and return the steps taken."""
        last_episode, deadline = log.count + episodes, time.monotonic() + SLICE_SECONDS
        taken = 0
        while taken < steps and log.count < last_episode:
            self.observe(current, *self.act(current), log)
            taken += 1
            if time.monotonic() > deadline:
                break
        return taken
