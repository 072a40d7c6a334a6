"""Models to plan on, as the arrays that a user would hold."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Problem(NamedTuple):
    P: object  # sparse (S*A, S) or dense (S, A, S)
    R: np.ndarray  # (S, A), −inf where an action is not allowed
    gamma: float


def from_successors(successor, probability, R, gamma):
    """From (S, A, k) successors. An action that is not allowed gets an empty row."""
    S, A, k = successor.shape
    weights = np.broadcast_to(probability, successor.shape) * np.isfinite(R)[..., None]
    first = np.arange(S * A + 1, dtype=np.int32) * k
    P = sp.csr_array((weights.ravel(), successor.astype(np.int32).ravel(), first), (S * A, S))
    P.sum_duplicates()
    P.eliminate_zeros()
    return Problem(P, R, gamma)


def random_sparse(S, A, k, gamma=0.99):
    rng = np.random.default_rng(0)
    probability = rng.dirichlet(np.ones(k), (S, A))
    return from_successors(
        rng.integers(S, size=(S, A, k)), probability, rng.normal(size=(S, A)), gamma
    )


def random_dense(S, A, gamma=0.99):
    rng = np.random.default_rng(0)
    P = rng.random((S, A, S))
    return Problem(P / P.sum(axis=2, keepdims=True), rng.normal(size=(S, A)), gamma)


def slippery_grid(n, gamma=0.999, slip=0.1, goal=-1, costs=(1, 2)):
    """A move may slip to either side. Each cell has its own cost, and the goal absorbs for free."""
    y, x = np.divmod(np.arange(n * n), n)
    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    lands = np.stack([(y + dy).clip(0, n - 1) * n + (x + dx).clip(0, n - 1) for dy, dx in moves], 1)
    successor = lands[:, (np.arange(4)[:, None] + [0, 1, 3]) % 4]
    R = np.repeat(-np.random.default_rng(0).uniform(*costs, (n * n, 1)), 4, axis=1)
    successor[goal], R[goal] = np.arange(n * n)[goal], 0
    return from_successors(successor, [1 - 2 * slip, slip, slip], R, gamma)


def free_maze(n, gamma):
    """An open grid with certain moves, in which only being at the goal pays."""
    P, R, _ = slippery_grid(n, slip=0, costs=(0, 0))
    R[-1] = 1 - gamma
    return Problem(P, R, gamma)


def river(S, gamma):
    """RiverSwim: a long chain with a small reward downstream and a large one upstream."""
    successor = (np.arange(S)[:, None, None] + np.array([[-1, 0, 1]] * 2)).clip(0, S - 1)
    R = np.zeros((S, 2))
    R[0, 0], R[-1, 1] = 0.005, 1
    return from_successors(successor, [[1, 0, 0], [0.05, 0.6, 0.35]], R, gamma)


def queue(S, gamma):
    """A queue with a holding cost, arrivals in ones and twos, and four priced service rates."""
    rate = np.array([0.2, 0.35, 0.45, 0.6])
    successor = (np.arange(S)[:, None, None] + np.array([[-1, 0, 1, 2]] * 4)).clip(0, S - 1)
    probability = np.stack([rate, 0.7 - rate, [0.2] * 4, [0.1] * 4], axis=1)
    return from_successors(
        successor, probability, -0.01 * np.arange(S)[:, None] - 20 * rate**2, gamma
    )


def inventory(S, gamma, most_demand=20):
    """Order any amount that fits, at a fixed and a unit cost, and sell to a random demand."""
    stock, order, demand = np.ogrid[:S, :S, : most_demand + 1]
    probability = np.exp(-(((demand - most_demand / 2) / (most_demand / 4)) ** 2))
    probability /= probability.sum()
    sales = (np.minimum(stock + order, demand) * probability).sum(axis=2, keepdims=True)
    profit = 5 * sales - 2 * order - 30 * (order > 0) - 0.05 * (stock + order)
    R = np.where(stock + order < S, profit, -np.inf)[..., 0]
    return from_successors((stock + order - demand).clip(0, S - 1), probability, R, gamma)


def tandem_queues(n, gamma):
    """Two queues in a row, with one server to share and arrivals that may be turned away."""
    first, second = np.divmod(np.arange(n * n), n)
    passes = (first > 0) & (second < n - 1)
    here = first * n + second
    arrive, move, leave = here + n * (first < n - 1), here + passes * (1 - n), here - (second > 0)
    successor = np.stack([np.stack([a, b], 1) for a in (arrive, here) for b in (move, leave)], 1)
    R = np.array([3.0, 3, 0, 0]) - 0.02 * (first + 2 * second)[:, None]
    return from_successors(successor, [0.33, 0.67], R, gamma)


def as_pairs(problem):
    """The arguments of QuantEcon's DiscreteDP."""
    P, R, gamma = problem
    if not sp.issparse(P):
        return R, P, gamma
    pairs = np.flatnonzero(np.isfinite(R))
    return R.ravel()[pairs], sp.csr_matrix(P[pairs]), gamma, *np.divmod(pairs, R.shape[1])


def as_action_matrices(problem):
    """The transitions as pymdptoolbox takes them."""
    P, n_actions = problem.P, problem.R.shape[1]
    if not sp.issparse(P):
        return np.ascontiguousarray(P.swapaxes(0, 1))
    return [sp.csr_matrix(P[action::n_actions]) for action in range(n_actions)]


def savings(n_wealth=150, n_income=100, rho=0.9, sigma=0.1):
    """A household's (X, Z, X) rewards and (Z, Z) shock, by Tauchen's method for log income."""
    from scipy.special import ndtr

    z = np.linspace(-3, 3, n_income) * sigma / np.sqrt(1 - rho**2)
    below = ndtr(((z[1:] + z[:-1]) / 2 - rho * z[:, None]) / sigma)
    wealth = np.linspace(0.01, 5, n_wealth)
    consumption = 1.01 * wealth[:, None, None] + np.exp(z)[:, None] - wealth
    with np.errstate(divide="ignore"):
        reward = np.where(consumption > 0, -1 / consumption, -np.inf)
    return reward, np.diff(below, prepend=0, append=1)


def aiyagari(n_assets=200, rate=0.03, wage=0.956):
    """The rewards and the shock of a household with log utility and two levels of productivity."""
    assets = np.linspace(1e-10, 18, n_assets)
    consumption = (1 + rate) * assets[:, None, None] + wage * np.array([[0.1], [1.0]]) - assets
    reward = np.log(consumption, out=np.full(consumption.shape, -np.inf), where=consumption > 0)
    return reward, np.array([[0.9, 0.1], [0.1, 0.9]])


def choice_as_pairs(reward, shock, gamma):
    """A choice under a shock as the arguments of DiscreteDP, with a row for each feasible pair."""
    X, Z, _ = reward.shape
    state, action = np.nonzero(np.isfinite(reward).reshape(X * Z, X))
    rows = sp.kron(sp.eye(X), shock, format="csr")
    return reward[np.isfinite(reward)], rows[action * Z + state % Z], gamma, state, action
