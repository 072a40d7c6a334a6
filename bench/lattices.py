"""Walks and queues in any number of dimensions.

State 0 is the goal, and absorbs for free. With `gamma` None, for average reward, there is no goal.
"""

import numpy as np

from .models import Problem, from_successors


def neighbours(shape):
    """Each state's coordinates, (d, S), and the states one step down and up each axis, (S, d)."""
    at = np.indices(shape).reshape(len(shape), -1)
    steps = np.eye(len(shape), dtype=int)[:, :, None]
    down, up = (
        np.stack([np.ravel_multi_index(at + sign * step, shape, "clip") for step in steps], 1)
        for sign in (-1, 1)
    )
    return at, down, up


def _with_goal(successor, probability, R, gamma):
    if gamma is not None:
        successor[0], R[0] = 0, 0
    return from_successors(successor, probability, R, gamma)


def random_walk(shape, gamma):
    """One action, which steps to a random neighbour and costs 1 / S, or with no goal s / S.

    It costs at least 1 − γ, since values below the tolerance would need no solve.
    """
    successor = np.hstack(neighbours(shape)[1:])[:, None]
    R = np.full((len(successor), 1), -max(1 / len(successor), 1 - (gamma or 1)))
    if gamma is None:
        R *= np.arange(len(R))[:, None]
    return _with_goal(successor, 0.5 / len(shape), R, gamma)


def whirl(n, pull):
    """A walk at γ = 1 that circles the centre of a square. A `pull` to there lengthens episodes.

    Its probabilities are multiples of 2⁻²⁰, so that each row sums to exactly 1.
    """
    at, down, up = neighbours((n, n))
    y, x = (2 * at + 1) / n - 1
    drift = np.column_stack([x / 2 - pull * y, -y / 2 - pull * x])
    probability = np.round(np.hstack([1 - drift, 1 + drift]).clip(0.02, 1.98) * 2**18) / 2**20
    R = np.full((n * n, 1), -1.0)
    return _with_goal(np.hstack([down, up])[:, None], probability[:, None], R, 1)


def windy_grid(shape, gamma, slip=0.6, prizes=0.0):
    """A move often slips to any neighbour, and each cell has its own cost.

    With `prizes`, some cells pay, so that the best policy settles around one of many.
    """
    lands, k = np.hstack(neighbours(shape)[1:]), 2 * len(shape)
    cost = np.random.default_rng(0).uniform(1 - prizes, 2, (len(lands), 1))
    probability = np.eye(k) * (1 - slip) + slip / k
    return _with_goal(lands[:, None].repeat(k, 1), probability, -cost.repeat(k, 1), gamma)


def shared_server(shape, gamma, load=0.9):
    """One server chooses among queues with different rates. Each waiting job costs the same."""
    at, down, up = neighbours(shape)
    S, d = down.shape
    service = 1 + 0.3 * np.arange(d)
    arrival = load * service / d
    here = np.broadcast_to(np.arange(S)[:, None, None], (S, d, 1))
    successor = np.concatenate([up[:, None].repeat(d, 1), down[:, :, None], here], axis=2)
    rates = np.column_stack([np.tile(arrival, (d, 1)), service, service.max() - service])
    R = -at.sum(axis=0)[:, None].repeat(d, 1) / sum(shape)
    return _with_goal(successor, rates / rates[0].sum(), R, gamma)


def shuffled(problem):
    """The same model with all states but the first numbered at random."""
    P, R, gamma = problem
    order = np.append(0, 1 + np.random.default_rng(0).permutation(len(R) - 1))
    rows = (order[:, None] * R.shape[1] + np.arange(R.shape[1])).ravel()
    return Problem(P[rows][:, order], R[order], gamma)
