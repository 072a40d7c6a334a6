"""Value-based reinforcement learning at compiled speed."""

from ._history import History
from ._learners import QLearning, Sarsa
from ._mdp import MDP
from ._planning import ConvergenceWarning, Solution, evaluate_policy, value_iteration
from ._schedules import ByVisits, Exponential, Linear
from ._updates import expected_sarsa_update, q_learning_update, sarsa_update, td_update

__all__ = [
    "MDP",
    "ByVisits",
    "ConvergenceWarning",
    "Exponential",
    "History",
    "Linear",
    "QLearning",
    "Sarsa",
    "Solution",
    "evaluate_policy",
    "expected_sarsa_update",
    "q_learning_update",
    "sarsa_update",
    "td_update",
    "value_iteration",
]
