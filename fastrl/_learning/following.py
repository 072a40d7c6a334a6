"""Run a policy through the learners' loops, without learning."""

from typing import Any

import numpy as np

from ..kernels.control import STATE
from ..kernels.credit import OneStep
from ..kernels.learner import Learner
from ..kernels.table import TOP, Table
from . import method as methods
from . import policies
from .method import Method
from .policies import Asker
from .runners import Runner


def follower_of(runner: Runner, policy: Any) -> Learner:
    """A learner with α = 0 that only follows a policy."""
    live = callable(policy) and runner.can_ask
    chosen = policies.uniform(runner.shape, None) if live else runner.table("policy", policy)
    if chosen.ndim == 1:  # the plain loop serves, with leaders that no update can unseat
        top = np.zeros(len(chosen), TOP)
        top["runner_up"] = -np.inf
        table = Table(np.zeros(runner.shape), top, chosen.astype(np.int32))
        return Learner(methods.new_control(), table, None, None, None, OneStep())
    tables, method = policies.tables(runner.shape[1], chosen), Method(STATE)
    runner.asker = Asker(policy, tables, runner.valid) if live else None
    learner = methods.new_learner(method, np.zeros((len(chosen), 1)), False, 0)
    return methods.configured(learner, method, tables, False)
