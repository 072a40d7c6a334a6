"""The actors with which a tabular or linear learner is evaluated. They learn nothing."""

import copy
from typing import Any

import numpy as np

from .._core.collector import Follower
from .._core.env_spec import EnvSpec
from .._core.label_encodings import Growing
from .._core.resolve_env import Resolved
from .._core.seen_states import SeenStates, checked_most
from ..kernels.td.control import STATE
from ..kernels.td.credit.dispatch import OneStep
from ..kernels.td.learner import Learner
from ..kernels.td.values.table import TOP_TWO, Table
from . import learner_state
from . import method as methods
from .compiled_agent import CompiledAgent
from .labelled_agent import LabelledAgent
from .method import Method
from .policies import is_fixed, with_policies


def follower_of(spec: EnvSpec, policy: Any, asks: bool, seed: int) -> LabelledAgent:
    """A learner with α = 0 that follows `policy`. `asks` is as in `with_policies`."""
    spec, method = copy.copy(spec), Method(STATE)
    if spec.n_states is not None:  # It needs no values, so it spares the work of the features.
        spec.features = None
    if isinstance(spec.states, Growing):  # The states that it meets are not the agent's.
        seen = SeenStates(max(spec.states.seen.most, checked_most(None, spec.n_actions)))
        spec.states = Growing(seen, spec.states.elements)
        spec.resize(seen.n_rows)
    follower = LabelledAgent(Resolved(spec, None), seed, seed)
    follower._masks = np.zeros((spec.n_envs + 1, spec.n_actions), bool)
    asked = (asks and callable(policy)) or spec.looks_up(policy)
    if policy is not None and is_fixed(policy) and not asked:
        policy = spec.policy_table("policy", policy)
    if isinstance(policy, np.ndarray) and policy.ndim == 1 and not spec.step_masks:
        # Evaluation reuses the Q-learning loop, with the policy's actions as the cached argmax.
        top_two = np.zeros(len(policy), TOP_TWO)
        top_two["runner_up"] = -np.inf
        table = Table(np.zeros(spec.shape), top_two, policy.astype(np.int32))
        follower._state = Learner(methods.new_control(), table, None, None, None, OneStep())
    else:
        learner = learner_state.new_state(spec, method, spec.n_envs, 0)
        learner_state.trust_bounds(learner, spec)
        learner, policies = with_policies(learner, spec, method, policy, None, asks)
        follower._method, follower._policies = method, policies
        follower._asker, follower._state = policies.asker, learner
    follower._state.control["rng"] = seed
    return follower


class Greedy(Follower):
    """Takes an agent's best actions in an env of its task, under each step's mask."""

    def __init__(self, agent: CompiledAgent, spec: EnvSpec) -> None:
        super().__init__(spec, lambda states, mask, _: agent._act_encoded(states, True, mask, None))
        self.greedy_agent = agent

    def _compile(self) -> None:
        self.greedy_agent._compile()
