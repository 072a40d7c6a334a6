"""Look for the faults in a compiled env that would spoil learning without raising an error."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.envs.compiled_env import RESET
from .compiled_env import CompiledEnv, frozen_functions, user_code
from .instance import EnvInstance

_MIN_EPISODES = 4


def check_env(
    env: CompiledEnv, *, steps: int = 5000, seed: check.Seed = 0, carry_over: bool = False
) -> None:
    """Run a compiled env with random valid actions, and raise an error for the first fault.

    Every index is checked, even in a function that sets ``boundscheck=False``.

    Parameters
    ----------
    env : CompiledEnv
        The env to check.
    steps : int, default 5000
        The least number of steps to take.
    seed : int, sequence of int, SeedSequence, Generator or None, default 0
        Seeds the env and the choice of actions.
    carry_over : bool, default False
        Whether an episode is allowed to depend on those before it.

    Raises
    ------
    ValueError
        If two instances with one seed differ, as they do when randomness bypasses `rng`; if an
        episode depends on earlier ones; or if an observation lies outside `low` and `high`, other
        than at termination. Any error that a run would raise is raised too.

    Examples
    --------
    >>> fastrl.check_env(fastrl.envs.mountain_car(), steps=100)
    """
    if not isinstance(env, CompiledEnv):
        raise TypeError(f"env is {brief(env)}; expected a CompiledEnv")
    steps, carry_over = check.count("steps", steps, 1), check.switch("carry_over", carry_over)
    env_seed, action_seed = check.seeds(seed, 2)
    code = user_code(*frozen_functions(*env._functions, strict=True), env._layout)
    first, second, fresh = instances = [env._start(env_seed) for _ in range(3)]
    for instance in instances:
        instance.run_code_at(code.address)

    actions = np.random.default_rng(action_seed)
    longest = min(env.time_limit or steps, -(-steps // _MIN_EPISODES))
    taken = episode = 0
    while taken < steps:
        fresh.state[...], fresh.rng.bit_generator.state = env.state, first.rng.bit_generator.state
        action = RESET
        for step in range(longest + 1):
            try:
                outcome, ended = _advance(first, action)
                if _advance(second, action)[0] != outcome:
                    raise ValueError(
                        "two instances with one seed and the same actions differ; draw only from "
                        "rng, never from np.random or random, and keep all variables in state"
                    )
                if not carry_over and _advance(fresh, action)[0] != outcome:
                    raise ValueError(
                        "an episode depends on those before it, and now differs in "
                        f"{_differences(first, fresh)}; reset must set what step changes, "
                        "or pass carry_over=True if this is intended"
                    )
            except Exception as error:
                call = "reset" if action == RESET else f"step {step}, with action {action},"
                error.add_note(f"check_env found this in {call} of episode {episode + 1}")
                raise
            if ended:
                break
            valid = first.handle.valid
            choices = np.flatnonzero(valid) if len(valid) else range(env.n_actions)
            action = int(choices[actions.integers(len(choices))])
        taken, episode = taken + step, episode + 1


def _advance(instance: EnvInstance, action: int) -> tuple[Any, bool]:
    """All that a learner sees of a reset or a step, and whether the episode has ended."""
    instance.advance(action)
    _, observation, valid = instance.handle
    results = (0, 0, False, False) if action == RESET else instance.outcome.item(0)
    _, _, terminated, truncated = results
    low, high = instance.env.low, instance.env.high
    if low is not None and high is not None and not terminated:
        for i in np.flatnonzero((observation < low) | (observation > high)):
            nearest = np.clip(observation[i], low[i], high[i])
            if abs(observation[i] - nearest) > 2**-23 * abs(nearest):  # float32 rounds by less.
                fault = check.entry("the env's observation", [i], observation[i])
                raise ValueError(f"{fault}; expected a number from {low[i]} to {high[i]}")
    return (results, observation.tolist(), valid.tolist()), terminated or truncated


def _differences(first: EnvInstance, second: EnvInstance) -> str:
    a, b = first.state, second.state
    if a.dtype.names:
        parts = [repr(name) for name in a.dtype.names if a[name].tobytes() != b[name].tobytes()]
    else:
        parts = [", ".join(map(str, position)) for position in np.argwhere(a != b)[:5]]
    return " and ".join(f"state[{part}]" for part in parts) or "what it returns"
