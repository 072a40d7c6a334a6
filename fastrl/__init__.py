"""Value-based reinforcement learning at compiled speed."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._history import History
from ._learners import QLearning, Sarsa
from ._mdp import MDP
from ._planning.episodic import NoFiniteValueError
from ._planning.operators import (
    bellman_backup,
    epsilon_greedy_policy,
    greedy_policy,
    q_from_v,
    v_from_q,
)
from ._planning.solution import AverageRewardSolution, ConvergenceWarning, Solution
from ._planning.solvers import (
    backward_induction,
    evaluate_policy,
    modified_policy_iteration,
    policy_iteration,
    relative_value_iteration,
    solve,
    value_iteration,
)
from ._schedules import ByVisits, Exponential, Linear
from ._threads import get_num_threads, set_num_threads
from ._updates import expected_sarsa_update, q_learning_update, sarsa_update, td_update

if TYPE_CHECKING:
    from . import envs
else:

    def __getattr__(name: str) -> object:
        if name == "envs":  # on first use, which saves every import 10 ms
            return import_module(".envs", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "MDP",
    "AverageRewardSolution",
    "ByVisits",
    "ConvergenceWarning",
    "Exponential",
    "History",
    "Linear",
    "NoFiniteValueError",
    "QLearning",
    "Sarsa",
    "Solution",
    "backward_induction",
    "bellman_backup",
    "envs",
    "epsilon_greedy_policy",
    "evaluate_policy",
    "expected_sarsa_update",
    "get_num_threads",
    "greedy_policy",
    "modified_policy_iteration",
    "policy_iteration",
    "q_from_v",
    "q_learning_update",
    "relative_value_iteration",
    "sarsa_update",
    "set_num_threads",
    "solve",
    "td_update",
    "v_from_q",
    "value_iteration",
]
