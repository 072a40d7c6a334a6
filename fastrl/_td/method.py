"""Compose a learner's compiled state from a target and a kind of credit."""

import math
import mmap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._utils import checks as check
from .._utils.messages import brief
from ..kernels.compiler.jit import Array
from ..kernels.td.control import (
    CONTROL,
    CONTROL_VARIATE,
    EXPECTED,
    GREEDY,
    NEVER,
    NO_STATE,
    RESAMPLED,
    SAMPLED,
    STATE,
    TREE_BACKUP,
    UNCORRECTED,
    WATKINS,
)
from ..kernels.td.credit.dispatch import OWN_RULES, Credit, OneStep
from ..kernels.td.credit.double import Double
from ..kernels.td.credit.dyna import Dyna
from ..kernels.td.credit.monte_carlo import EPISODE_STEP, WholeEpisode
from ..kernels.td.credit.n_step import N_STEP_ENTRY, NStep
from ..kernels.td.credit.sweeping import QUEUED, Sweeping
from ..kernels.td.credit.traces import Traces
from ..kernels.td.gain import GAIN
from ..kernels.td.learner import LAST_STEP, Learner
from ..kernels.td.policy import Policies
from ..kernels.td.values.linear import LinearValues
from ..kernels.td.values.store import Store
from ..kernels.td.values.table import TOP_TWO, Table, cache_greedy_actions
from .bootstrap import CompiledBootstrap
from .learnt_model import new_model

_MOST_RESERVED = 2**32
PATIENCE = 16
GAIN_STEP = 0.1
_SINGLE_STEP = OneStep, *OWN_RULES  # These credits learn from transitions in any order.
_FORWARD_PATIENCE = 1024  # It leaves all ordinary episodes to the offline λ-return algorithm.
TRACES = "accumulating", "replacing", "dutch"
VIEWS = "backward", "forward"
IMPORTANCE = "weighted", "ordinary"
VARIANTS = (
    "n_steps",
    "lam",
    "trace",
    "view",
    "first_visit",
    "importance",
    "exploring_starts",
    "patience",
    "resample_next_action",
)


@dataclass(frozen=True)
class Method:
    """A learner's algorithm and its variant, from arguments that have been checked."""

    target: int  # of `kernels.td.control`
    credit: type[Credit] = OneStep
    n_steps: int = 1
    lam: float = 0.0
    trace: str = "accumulating"
    monte_carlo: bool = False
    first_visit: bool = False
    importance: str = "weighted"
    exploring_starts: bool = False
    patience: int | None = None
    initial_value: float = 0.0
    gain_step: float | None = None  # It is set if the values are differential.
    bootstrap: CompiledBootstrap | None = None
    planning_steps: int = 0
    threshold: float = 0.0

    @property
    def average_reward(self) -> bool:
        return self.gain_step is not None

    @property
    def view(self) -> str:
        return "forward" if self.credit is WholeEpisode else "backward"

    @property
    def resample_next_action(self) -> bool:
        return self.target == RESAMPLED

    def variant(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        usual, patience = Method(SAMPLED), None if self.target == STATE else PATIENCE
        if self.monte_carlo:
            usual = monte_carlo(SAMPLED, True, IMPORTANCE[0], patience=patience)
        names = *VARIANTS, "initial_value", "average_reward", "planning_steps", "threshold"
        return {k: getattr(self, k) for k in names if getattr(self, k) != getattr(usual, k)}


def sarsa_target(resample_next_action: Any) -> int:
    return RESAMPLED if check.switch("resample_next_action", resample_next_action) else SAMPLED


def temporal_difference(target: int, n_steps: Any, lam: Any, trace: Any, view: Any) -> Method:
    n_steps, lam = check.count("n_steps", n_steps, least=1), check.fraction("lam", lam)
    trace, view = check.choice("trace", trace, TRACES), check.choice("view", view, VIEWS)
    if n_steps > 1 and (lam > 0 or view == "forward" or trace != TRACES[0]):
        raise ValueError(f"n_steps is {n_steps}, which does not combine with lam, trace or view")
    if view == "forward" and trace != TRACES[0]:
        raise ValueError(f"trace is {brief(trace)}, but the forward view has no traces")
    credit: type[Credit] = NStep if n_steps > 1 else Traces if lam > 0 else OneStep
    return Method(target, WholeEpisode if view == "forward" else credit, n_steps, lam, trace)


def monte_carlo(
    target: int, first_visit: Any, importance: Any, exploring: Any = False, patience: Any = None
) -> Method:
    return Method(
        target,
        WholeEpisode,
        lam=1.0,
        monte_carlo=True,
        first_visit=check.switch("first_visit", first_visit),
        importance=check.choice("importance", importance, IMPORTANCE),
        exploring_starts=check.switch("exploring_starts", exploring),
        patience=None if patience is None else check.count("patience", patience, 1, NEVER),
    )


def with_options(
    method: Method,
    initial_value: Any,
    average_reward: Any = False,
    gain_step: Any = None,
    bootstrap: Any = None,
) -> Method:
    initial_value = check.number("initial_value", initial_value) + 0.0
    if not math.isfinite(initial_value):
        raise ValueError(f"initial_value is {initial_value}; expected a finite number")
    if check.switch("average_reward", average_reward):
        gain_step = GAIN_STEP if gain_step is None else check.non_negative("gain_step", gain_step)
        if method.credit is WholeEpisode:
            raise ValueError("average_reward does not combine with view='forward'")
    elif gain_step is not None:
        raise ValueError(f"gain_step is {brief(gain_step)}, which needs average_reward=True")
    if bootstrap is not None:
        if method.credit is not OneStep:
            raise ValueError("bootstrap does not combine with n_steps, lam or view")
        bootstrap = CompiledBootstrap(bootstrap)
    return replace(method, initial_value=initial_value, gain_step=gain_step, bootstrap=bootstrap)


def patience_of(method: Method) -> int:
    """The steps after which an episode that loops is learnt from, if the policy can change."""
    if method.credit is WholeEpisode and not method.monte_carlo and method.target != STATE:
        return _FORWARD_PATIENCE
    return method.patience or NEVER


def _initial_control() -> bytes:
    """It is kept as bytes because NumPy copies a record slowly, field by field."""
    control = np.zeros(1, CONTROL)
    control["cached_state"], control["horizon"], control["patience"] = NO_STATE, NEVER, NEVER
    control["block"][["factor", "bootstrap"]] = 1.0, np.nan
    control["traces"][["decay", "old_value"]] = 1.0, np.nan
    return control.tobytes()


_NEW_CONTROL = _initial_control()


def new_control() -> Array:
    return np.frombuffer(bytearray(_NEW_CONTROL), CONTROL)


def new_window(steps: Array) -> NStep:
    return NStep(steps, new_control()["block"].repeat(len(steps)))


def new_table(q: Array) -> Table:
    """A table whose cache is not filled yet."""
    return Table(q, np.empty(len(q), TOP_TWO), np.empty(len(q), np.int32))


def new_learner(
    method: Method, store: Store, masked: bool, room: tuple[int, int], second: Array | None = None
) -> Learner:
    """A learner with `room` for so many episodes of so many steps. Pass it to `configured`.

    `second` is Double Q's other estimate, or Monte Carlo's counts so far.
    """
    control, last_steps = new_control(), np.zeros(room[0], LAST_STEP)
    control["masked"] = masked
    if method.exploring_starts and method.target != STATE:
        control["exploring_starts"] = last_steps["exploring_start"] = True
    gain, credit = None, _credit(method, store, *room, second)
    if method.average_reward:
        gain, control["continuing"] = np.array([(0, method.gain_step, 0)], GAIN), True
    return Learner(control, store, last_steps, None, None, credit, gain)


def reserved(shape: tuple[int, ...], dtype: Any) -> Array:
    """An array with a row for each env, which costs memory only as far as it is used."""
    if shape[0] == 1 or not (size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.zeros(shape, dtype)
    if size > _MOST_RESERVED:
        raise ValueError(
            f"n_envs is {shape[0]:,}, whose episodes could take {math.ceil(size / 2**30):,} GiB; "
            "expected at most 4 GiB, so use fewer, or a one-step method"
        )
    # NumPy would ask for huge pages, and the start of each row would touch one of its own.
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype).reshape(shape)


def _credit(method: Method, store: Store, n_envs: int, room: int, second: Array | None) -> Credit:
    linear = isinstance(store, LinearValues)
    q, n_marks = store.q, store.indices.shape[1] if isinstance(store, LinearValues) else 1
    if method.credit is NStep:
        return new_window(reserved((n_envs, min(method.n_steps, room)), N_STEP_ENTRY))
    if method.credit is Traces:
        shape = n_envs, min(q.size, room * n_marks) + n_marks
        arrays = np.zeros(q.shape), reserved(shape, np.uint32), reserved(shape, np.float64)
        sums = new_control()["traces"].repeat(n_envs)
        kinds = method.trace == "replacing", method.trace == "dutch"
        return Traces(*arrays, sums, method.lam, *kinds)
    if method.credit is WholeEpisode:
        shape = (0, 0) if linear else q.shape
        steps, counts = reserved((n_envs, room), EPISODE_STEP), np.zeros(n_envs, np.uint64)
        weights, first = np.zeros(shape) if second is None else second, np.zeros(shape, np.uint32)
        settings = method.lam, method.first_visit, False
        return WholeEpisode(steps, counts, counts.copy(), weights, first, *settings)
    if method.credit is Double:
        pair = new_table(q.repeat(2, axis=0))
        if second is not None:
            pair.q[1::2] = second
        cache_greedy_actions(pair)
        return Double(pair)
    if method.credit is Dyna:
        return Dyna(new_model(*q.shape), method.planning_steps)
    if method.credit is Sweeping:
        queue = np.zeros(q.size + 1, QUEUED)
        return Sweeping(new_model(*q.shape), method.planning_steps, method.threshold, queue)
    return OneStep()


def named_target(method: Method, target_policy: Any) -> str | None:
    """The word "greedy", if that is the target policy and the method takes it by name."""
    if isinstance(target_policy, str) and method.monte_carlo and method.target != STATE:
        return check.choice("target_policy", target_policy, ("greedy",))
    return None


def importance_sampling(method: Method, off_policy: bool) -> bool:
    """Whether it needs importance ratios. Tree backup and Watkins's Q(λ) do not."""
    if method.monte_carlo or method.target == STATE:
        return off_policy
    return off_policy and method.target == SAMPLED and method.credit is not OneStep


def _correction(method: Method, target: int, off_policy: bool) -> int:
    if method.monte_carlo:  # it weights whole returns instead
        return UNCORRECTED
    if target == STATE:
        return CONTROL_VARIATE if off_policy else UNCORRECTED
    if method.credit in _SINGLE_STEP:
        return UNCORRECTED
    if target == GREEDY:
        return WATKINS
    if off_policy:
        return CONTROL_VARIATE if importance_sampling(method, off_policy) else TREE_BACKUP
    # Traces add up TD errors, which is this form of the return with a ratio of 1.
    return CONTROL_VARIATE if method.credit is Traces and target != SAMPLED else UNCORRECTED


def configured(
    learner: Learner,
    method: Method,
    policies: Policies,
    off_policy: bool,
    n_envs: int,
    acts: bool = True,
) -> Learner:
    """The learner with these policies. Off-policy without a target table means a greedy target."""
    target, control, store = method.target, learner.control[0], learner.store
    if off_policy and target == SAMPLED:
        target = EXPECTED if len(policies.target) else GREEDY
    correction = _correction(method, target, off_policy)
    control["target"], control["correction"], control["off_policy"] = target, correction, off_policy
    control["importance_sampling"] = importance_sampling(method, off_policy)
    reads_action = target == SAMPLED or correction != UNCORRECTED or method.monte_carlo
    control["needs_next_action"] = needs_next_action = reads_action and target != STATE
    control["sequential"] = needs_next_action or method.credit not in _SINGLE_STEP
    if method.monte_carlo and isinstance(credit := learner.credit, WholeEpisode):
        weighted = off_policy and method.importance == "weighted"
        learner = learner._replace(credit=credit._replace(weighted_importance=weighted))

    reads_maximum = target == GREEDY or (target == EXPECTED and not len(policies.target))
    epsilon_greedy = acts and not len(policies.choices)
    caches_greedy = epsilon_greedy or (reads_maximum and method.credit is not Double)
    if caches_greedy and not control["caches_greedy"] and isinstance(store, Table):
        cache_greedy_actions(store)
        control["changed_at"] = control["steps"]
    control["caches_greedy"], control["cached_state"] = caches_greedy, NO_STATE

    last_steps = np.zeros(n_envs, LAST_STEP) if learner.last_steps is None else learner.last_steps
    plain = method.credit is OneStep and method.target == target and target in (SAMPLED, GREEDY)
    extras = policies.explorer, policies.bootstrap, learner.gain
    if plain and epsilon_greedy and all(extra is None for extra in extras):
        needed = target == SAMPLED or isinstance(store, LinearValues)
        return learner._replace(last_steps=last_steps if needed else None, policies=None)
    visits = no_visits() if learner.visits is None else learner.visits
    return learner._replace(last_steps=last_steps, visits=visits, policies=policies)


def no_visits() -> Array:
    return np.zeros((0, 1), np.int64)
