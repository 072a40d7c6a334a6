"""How much data an estimated model has where a policy goes."""

import numpy as np

from .._mdp.evidence import Support
from .._mdp.mdp import MDP
from ..kernels.compiler.jit import Array
from .long_run import transition_matrix

_STEPS = 200  # A policy may never end, so only its first steps count.


def support_of(mdp: MDP, counts: Array, gamma: float, by_time: bool, policy: Array) -> Support:
    """Follow the policy from the start states. If it goes `by_time`, it has a row for each step."""
    visits, here, live = np.zeros(counts.shape), mdp.start, ~mdp.terminal
    for step in range(min(len(policy), _STEPS) if by_time else _STEPS):
        if by_time or not step:
            now = policy[step] if by_time else policy
            backward = transition_matrix(mdp, now).T
            taken = np.nonzero(now) if now.ndim == 2 else (np.arange(len(now)), now)
            chance = now[taken] if now.ndim == 2 else 1.0
        visits[taken] += here[taken[0]] * chance
        here = gamma * live * (backward @ here)
    return Support.of(counts, visits)
