"""Step a model from Python, for an actor that runs the user's code."""

import time
from typing import Any

from .._mdp.mdp import MDP
from ..kernels.compiler.jit import Array
from ..kernels.envs import model_loop
from .history import EpisodeLog

_SLICE_SECONDS = 0.05


def run(
    actor: Any,
    mdp: MDP,
    simulator: Any,
    observations: Array | None,
    current: Array,
    max_length: int,
    steps: int,
    episodes: int,
    log: EpisodeLog,
) -> tuple[int, int]:
    """Return the steps taken, and the episodes that `max_length` ended.

    It has the episode record of `model_loop.run` and makes the same draws, so a run can pass from
    one to the other at any step. `simulator` must name the terminal states that it enters.
    """
    spec, episode, deadline = actor._spec, current[0], time.monotonic() + _SLICE_SECONDS
    last_episode, n_states, n_actions = log.count + episodes, mdp.n_states, mdp.n_actions
    valid, terminal, taken, cut = mdp.valid, mdp.terminal, 0, 0

    def seen(state: int) -> Any:
        return spec.states.decode(state if observations is None else observations.item(state))

    if episode["length"] < 0 and steps:
        model_loop.begin(simulator, current)
    while taken < steps and log.count < last_episode:
        state = int(episode["state"])
        action = actor.act(observation := seen(state))
        number = spec.actions.read("action", action)
        if type(number) is not int or not valid[state, number]:
            raise ValueError(f"act gave {action} in state {observation}; expected one valid action")
        next_state, reward = model_loop.draw(simulator, current, state * n_actions + number)
        terminated = next_state == n_states or terminal.item(next_state)
        if next_state == n_states:  # The outcome names no next state.
            next_state = state
        length = int(episode["length"]) + 1
        truncated = length == max_length and not terminated
        actor.observe(observation, action, reward, seen(next_state), terminated, truncated)
        episode["state"], episode["length"], taken = next_state, length, taken + 1
        episode["total"] += reward
        if terminated or truncated:
            log.append(episode["total"], length)
            cut += truncated
            model_loop.begin(simulator, current)
        if time.monotonic() > deadline:
            break
    return taken, cut
