"""The compiled loop for an env with code of its own. It calls what a user's loop would."""

from .embedded import GREEDY, OK, TERMINATED, TRUNCATED, Embedded, try_act, try_observe
from .hosted import Hosted, reset_hosted, step_hosted
from .intrinsics import unlikely
from .jit import ZERO, Array, inline, kernel, signed, unsigned

ENV_FAULT = 1


@inline
def _index(agent: Embedded, observation: Array) -> int:
    return signed(observation[0]) if agent.n_states else 0


@kernel
def run(
    agent: Embedded,
    env: Hosted,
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
    episode, reached, masked = current[0], env.observation, len(env.valid) > 0
    taken = finished = cut = 0
    while taken < max_steps and finished < len(returns):
        if unlikely(episode.length < 0):
            if not reset_hosted(env):
                return taken, finished, cut, ENV_FAULT
            episode.length, episode.total = 0, 0.0
        for k in range(ZERO, unsigned(len(seen))):
            seen[k] = reached[k]
        state = _index(agent, seen), seen
        action = try_act(agent, *state, masked, env.valid, 0, GREEDY * only_greedy)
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
            step = action, reward, _index(agent, reached), reached, masked, env.valid, duration
            code = try_observe(agent, *state, *step, 0, flags)
            if unlikely(code != OK):
                return taken, finished, cut, code
        taken += 1
        if unlikely(flags != 0):
            returns[unsigned(finished)], lengths[unsigned(finished)] = episode.total, episode.length
            finished += 1
            cut += signed(not (terminated or truncated))
            episode.length = -1
    return taken, finished, cut, OK
