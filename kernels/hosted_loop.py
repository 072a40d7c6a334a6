"""The compiled loop for an env with code of its own.

It calls a learner as a C program would, so one compilation serves every learner and every env.
"""

from typing import NamedTuple

from .embedded import GREEDY, OK, TERMINATED, TRUNCATED
from .entrances import call_act, call_observe
from .hosted import Hosted, reset_hosted, step_hosted
from .intrinsics import unlikely
from .jit import ZERO, Array, inline, kernel, signed, unsigned
from .pointers import address_of

ENV_FAULT = 1


class Entrances(NamedTuple):
    """The addresses of a packed `Embedded` and of its two calls."""

    core: int
    act: int
    observe: int


@inline
def _state(finite: bool, observation: Array) -> int:
    return signed(observation[0]) if finite else signed(address_of(observation))


@kernel
def run(
    agent: Entrances,
    env: Hosted,
    finite: bool,
    current: Array,
    seen: Array,
    only_greedy: bool,
    time_limit: int,
    max_steps: int,
    returns: Array,
    lengths: Array,
) -> tuple[int, int, int, int]:
    """As `loop.run`, and last OK, ENV_FAULT or the agent's fault. `seen` holds one observation.

    With `only_greedy`, the agent takes its best actions and learns nothing.
    """
    episode, reached = current[0], env.observation
    valid = signed(address_of(env.valid)) if len(env.valid) else 0
    taken = finished = cut = 0
    while taken < max_steps and finished < len(returns):
        if unlikely(episode.length < 0):
            if not reset_hosted(env):
                return taken, finished, cut, ENV_FAULT
            episode.length, episode.total = 0, 0.0
        for k in range(ZERO, unsigned(len(seen))):
            seen[k] = reached[k]
        state = _state(finite, seen)
        action = call_act(agent.act, (agent.core, state, valid, 0, GREEDY * only_greedy))
        if unlikely(action < 0):
            return taken, finished, cut, action
        done, reward, duration, terminated, truncated = step_hosted(env, action)
        if unlikely(not done):
            return taken, finished, cut, ENV_FAULT
        episode.total += reward
        episode.length += 1
        late = episode.length == time_limit
        flags = TERMINATED * terminated | TRUNCATED * (truncated or late)
        if not only_greedy:
            step = (
                agent.core,
                state,
                action,
                reward,
                _state(finite, reached),
                flags,
                0,
                duration,
                valid,
            )
            code = call_observe(agent.observe, step)
            if unlikely(code != OK):
                return taken, finished, cut, code
        taken += 1
        if unlikely(flags != 0):
            returns[unsigned(finished)], lengths[unsigned(finished)] = episode.total, episode.length
            finished += 1
            cut += signed(not (terminated or truncated))
            episode.length = -1
    return taken, finished, cut, OK
