"""Value-based reinforcement learning at compiled speed."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from . import kernels
from ._compiled_env.compiled_env import CompiledEnv
from ._core.exploration import UCB, Softmax
from ._core.history import History
from ._core.schedules import ByVisits, Exponential, Linear
from ._features.base import Features
from ._features.boxes import FourierBasis, PolynomialBasis, RadialBasis, TileCoding
from ._features.functions import FunctionFeatures
from ._features.tables import ArrayFeatures, StateAggregation
from ._io.reading import FileFormatError, load
from ._mdp.mdp import MDP
from ._offline.episodes import (
    double_q_learning_update,
    expected_sarsa_lambda_update,
    monte_carlo_q_update,
    monte_carlo_update,
    n_step_expected_sarsa_update,
    n_step_q_learning_update,
    n_step_sarsa_update,
    n_step_td_update,
    q_lambda_update,
    sarsa_lambda_update,
    td_lambda_update,
)
from ._offline.one_step import expected_sarsa_update, q_learning_update, sarsa_update, td_update
from ._offline.returns import discounted_returns, lambda_returns, n_step_returns, update_traces
from ._planning.iteration import NoFiniteValueError
from ._planning.long_run import stationary_distribution, transition_matrix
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
from ._replay.batch import Batch
from ._replay.buffers import PrioritizedReplayBuffer, ReplayBuffer
from ._td.learners import (
    DoubleQLearning,
    ExpectedSarsa,
    MCPrediction,
    MonteCarlo,
    QLearning,
    Sarsa,
    TDPrediction,
)
from ._td.planners import DynaQ, PrioritizedSweeping
from ._td.population import Population
from ._utils.threads import get_num_threads, set_num_threads

__version__ = "0.2.0"

# These load on first use, so that `import fastrl` is quick. `import *` omits those that need torch.
_LATER = {
    "._compiled_env.check_env": ("check_env",),
    "._experiments.line_plots": ("plot_convergence", "plot_curves", "plot_study"),
    "._experiments.result": ("SweepResult",),
    "._experiments.sweeping": ("sweep",),
    "._experiments.value_plots": ("plot_grid", "plot_surface"),
    "._offline.least_squares.control": ("LSPIResult", "lspi"),
    "._offline.least_squares.prediction": (
        "LeastSquaresMC",
        "LeastSquaresTD",
        "least_squares_mc",
        "lstd",
    ),
    "._offline.logged.dataset": ("Dataset",),
    "._offline.logged.evaluation": ("OfflineEstimate", "evaluate_offline"),
    "._offline.logged.improvement": ("ImprovedPolicy", "improve_policy"),
    "._offline.logged.simulation": ("simulate",),
    "._deep.dqn": ("DQN",),
    "._deep.on_policy": ("DeepSarsa", "DeepTD"),
    "._deep.pqn": ("PQN",),
}

if TYPE_CHECKING:
    from . import envs
    from ._compiled_env.check_env import check_env
    from ._deep.dqn import DQN as DQN
    from ._deep.on_policy import DeepSarsa as DeepSarsa
    from ._deep.on_policy import DeepTD as DeepTD
    from ._deep.pqn import PQN as PQN
    from ._experiments.line_plots import plot_convergence, plot_curves, plot_study
    from ._experiments.result import SweepResult
    from ._experiments.sweeping import sweep
    from ._experiments.value_plots import plot_grid, plot_surface
    from ._offline.least_squares.control import LSPIResult, lspi
    from ._offline.least_squares.prediction import (
        LeastSquaresMC,
        LeastSquaresTD,
        least_squares_mc,
        lstd,
    )
    from ._offline.logged.dataset import Dataset
    from ._offline.logged.evaluation import OfflineEstimate, evaluate_offline
    from ._offline.logged.improvement import ImprovedPolicy, improve_policy
    from ._offline.logged.simulation import simulate
else:

    def __getattr__(name: str) -> object:
        if name == "envs":
            return import_module(".envs", __name__)
        for module, names in _LATER.items():
            if name in names:
                globals()[name] = value = getattr(import_module(module, __name__), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def get_include() -> str:
    """Return the folder that holds the C header ``fastrl.h``.

    Returns
    -------
    str
        The path to give to a C compiler's ``-I``.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path(fastrl.get_include(), "fastrl.h").is_file()
    True
    """
    return str(Path(kernels.__file__).parent / "embedding" / "include")


__all__ = [
    "MDP",
    "UCB",
    "ArrayFeatures",
    "AverageRewardSolution",
    "Batch",
    "ByVisits",
    "CompiledEnv",
    "ConvergenceWarning",
    "Dataset",
    "DoubleQLearning",
    "DynaQ",
    "ExpectedSarsa",
    "Exponential",
    "Features",
    "FileFormatError",
    "FourierBasis",
    "FunctionFeatures",
    "History",
    "ImprovedPolicy",
    "LSPIResult",
    "LeastSquaresMC",
    "LeastSquaresTD",
    "Linear",
    "MCPrediction",
    "MonteCarlo",
    "NoFiniteValueError",
    "OfflineEstimate",
    "PolynomialBasis",
    "Population",
    "PrioritizedReplayBuffer",
    "PrioritizedSweeping",
    "QLearning",
    "RadialBasis",
    "ReplayBuffer",
    "Sarsa",
    "Softmax",
    "Solution",
    "StateAggregation",
    "SweepResult",
    "TDPrediction",
    "TileCoding",
    "backward_induction",
    "bellman_backup",
    "check_env",
    "discounted_returns",
    "double_q_learning_update",
    "envs",
    "epsilon_greedy_policy",
    "evaluate_offline",
    "evaluate_policy",
    "expected_sarsa_lambda_update",
    "expected_sarsa_update",
    "get_include",
    "get_num_threads",
    "greedy_policy",
    "improve_policy",
    "lambda_returns",
    "least_squares_mc",
    "load",
    "lspi",
    "lstd",
    "modified_policy_iteration",
    "monte_carlo_q_update",
    "monte_carlo_update",
    "n_step_expected_sarsa_update",
    "n_step_q_learning_update",
    "n_step_returns",
    "n_step_sarsa_update",
    "n_step_td_update",
    "plot_convergence",
    "plot_curves",
    "plot_grid",
    "plot_study",
    "plot_surface",
    "policy_iteration",
    "q_from_v",
    "q_lambda_update",
    "q_learning_update",
    "relative_value_iteration",
    "sarsa_lambda_update",
    "sarsa_update",
    "set_num_threads",
    "simulate",
    "solve",
    "stationary_distribution",
    "sweep",
    "td_lambda_update",
    "td_update",
    "transition_matrix",
    "update_traces",
    "v_from_q",
    "value_iteration",
]
