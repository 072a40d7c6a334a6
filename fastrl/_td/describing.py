"""The arguments that learners share, described once for all their docstrings."""

from inspect import cleandoc
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type[Any])

_ARGUMENTS = """
    env: An `MDP`, a `CompiledEnv`, a Gymnasium id, or a Gymnasium env or vector env. The first
        two, and an id that has an exact one, run compiled; an env object is stepped as it is.

    alpha: The step size, a number from 0 to 1 or a schedule. By default it is 0.1, or what suits
        the `features`.

    gamma: The discount, from 0 to 1.

    epsilon: The chance of a uniformly random action, a number or a schedule.

    n_steps: The rewards that a target holds before it bootstraps.

    lam, trace, view: TD(λ), "backward" with "accumulating", "replacing" or "dutch" traces, or
        "forward" from the λ-returns of each finished episode.

    first_visit: Whether only an episode's first visit counts, as it does by default in a table.

    policy: What to follow: actions (S,), probabilities (S, A), or a function of the
        observation. The default is ε-greedy on the action values, or uniform if it has none.

    target_policy: Whose values to learn, if not those of `policy`.

    features: For linear values: a basis such as `TileCoding`, an (S, d) array or a function.

    valid: (S, A) flags for the allowed actions, besides the model's own. Or the key of each
        step's mask in a Gymnasium env's `info`.

    n_states, n_actions, n_envs: In place of `env`, for a loop that calls `act` and `observe`.

    seed: What `numpy.random.default_rng` takes.
"""


def described(learner: Class) -> Class:
    """Add the arguments that a learner takes to its docstring."""
    taken = {"env", *learner.__init__.__kwdefaults__}
    entries = (entry.strip() for entry in _ARGUMENTS.split("\n\n"))
    own = (entry for entry in entries if entry.split()[0].rstrip(",:") in taken)
    learner.__doc__ = f"{cleandoc(learner.__doc__ or '')}\n\nArgs:\n    " + "\n    ".join(own)
    return learner
