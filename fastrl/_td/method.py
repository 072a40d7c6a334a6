"""Compose a learner's compiled state from a target and a way to spread credit."""

import math
import mmap
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.td.control import CONTROL, EXPECTED, GREEDY, NO_STATE, RESAMPLED, SAMPLED, STATE
from ..kernels.td.credit.dispatch import Credit, OneStep
from ..kernels.td.credit.double import Double
from ..kernels.td.credit.monte_carlo import EPISODE_STEP, WholeEpisode
from ..kernels.td.credit.n_step import N_STEP_ENTRY, NStep
from ..kernels.td.credit.traces import Traces
from ..kernels.td.learner import LAST_STEP, Learner
from ..kernels.td.policy import Policies
from ..kernels.td.values.linear import LinearValues
from ..kernels.td.values.store import Store
from ..kernels.td.values.table import TOP_TWO, Table, cache_greedy_actions

_MOST_RESERVED = 2**32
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
    "resample_next_action",
)


@dataclass(frozen=True)
class Method:
    """A learner's fixed choices, which are checked already."""

    target: int  # of `kernels.control`
    credit: type[Credit] = OneStep
    n_steps: int = 1
    lam: float = 0.0
    trace: str = "accumulating"
    monte_carlo: bool = False
    first_visit: bool = False
    importance: str = "weighted"
    exploring_starts: bool = False

    @property
    def view(self) -> str:
        return "forward" if self.credit is WholeEpisode else "backward"

    @property
    def resample_next_action(self) -> bool:
        return self.target == RESAMPLED

    def variant(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        usual = monte_carlo(SAMPLED, True, IMPORTANCE[0]) if self.monte_carlo else Method(SAMPLED)
        return {k: getattr(self, k) for k in VARIANTS if getattr(self, k) != getattr(usual, k)}


def sarsa_target(resample_next_action: Any) -> int:
    return RESAMPLED if check.switch("resample_next_action", resample_next_action) else SAMPLED


def temporal_difference(target: int, n_steps: Any, lam: Any, trace: Any, view: Any) -> Method:
    n_steps, lam = check.count("n_steps", n_steps, least=1), check.fraction("lam", lam)
    trace, view = check.choice("trace", trace, TRACES), check.choice("view", view, VIEWS)
    if n_steps > 1 and (lam > 0 or view == "forward" or trace != TRACES[0]):
        raise ValueError(f"n_steps is {n_steps}, which does not combine with lam, trace or view")
    if view == "forward" and trace != TRACES[0]:
        raise ValueError(f"trace is {trace!r}, but the forward view has no traces")
    credit: type[Credit] = NStep if n_steps > 1 else Traces if lam > 0 else OneStep
    return Method(target, WholeEpisode if view == "forward" else credit, n_steps, lam, trace)


def monte_carlo(target: int, first_visit: Any, importance: Any, exploring: Any = False) -> Method:
    return Method(
        target,
        WholeEpisode,
        lam=1.0,
        monte_carlo=True,
        first_visit=check.switch("first_visit", first_visit),
        importance=check.choice("importance", importance, IMPORTANCE),
        exploring_starts=check.switch("exploring_starts", exploring),
    )


def _blank(dtype: np.dtype[Any], **fields: Any) -> bytes:
    record = np.zeros(1, dtype)
    record[list(fields)] = tuple(fields.values())
    return record.tobytes()


# As bytes, since NumPy copies a record field by field.
_NEW_CONTROL = _blank(CONTROL, scale=1.0, held=np.nan, cached_state=NO_STATE)
_NEW_LAST_STEP = _blank(LAST_STEP, scale=1.0, held=np.nan)


def new_control(count: int = 1) -> Array:
    return np.frombuffer(bytearray(_NEW_CONTROL) * count, CONTROL)


def new_table(q: Array) -> Table:
    """A table that is not ranked yet."""
    return Table(q, np.empty(len(q), TOP_TWO), np.empty(len(q), np.int32))


def new_learner(
    method: Method, store: Store, masked: bool, room: tuple[int, int], second: Array | None = None
) -> Learner:
    """A learner with `room` for so many episodes of so many steps. Pass it to `configured`.

    `second` is Double Q's other estimate, or Monte Carlo's counts so far.
    """
    control, last_steps = new_control(), new_last_steps(room[0])
    settings = control[0]
    settings["masked"], settings["lam"] = masked, method.lam
    settings["dutch"], settings["replacing"] = method.trace == "dutch", method.trace == "replacing"
    settings["first_visit"] = method.first_visit
    settings["exploring_starts"] = last_steps["exploring_start"] = (
        method.exploring_starts and method.target != STATE
    )
    return Learner(control, store, last_steps, None, None, _credit(method, store, *room, second))


def new_last_steps(n_envs: int) -> Array:
    return np.frombuffer(bytearray(_NEW_LAST_STEP) * n_envs, LAST_STEP)


def reserved(shape: tuple[int, ...], dtype: Any) -> Array:
    """Room with a row for each stream, which costs memory only as far as it is used."""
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
        return NStep(reserved((n_envs, min(method.n_steps, room)), N_STEP_ENTRY))
    if method.credit is Traces:
        shape = n_envs, min(q.size, room * n_marks) + n_marks
        return Traces(np.zeros(q.shape), reserved(shape, np.uint32), reserved(shape, np.float64))
    if method.credit is WholeEpisode:
        shape = (0, 0) if linear else q.shape
        weights = np.zeros(shape) if second is None else second
        return WholeEpisode(
            reserved((n_envs, room), EPISODE_STEP), weights, np.zeros(shape, np.uint32)
        )
    if method.credit is Double:
        pair = new_table(q.repeat(2, axis=0))
        if second is not None:
            pair.q[1::2] = second
        cache_greedy_actions(pair)
        return Double(pair)
    return OneStep()


def named_target(method: Method, target_policy: Any) -> str | None:
    """The word "greedy", if that is the target policy and the method takes it by name."""
    if isinstance(target_policy, str) and method.monte_carlo and method.target != STATE:
        return check.choice("target_policy", target_policy, ("greedy",))
    return None


def importance_sampling(method: Method, off_policy: bool) -> bool:
    """Whether it needs importance ratios. Tree backup and Watkins's cut do without."""
    if method.monte_carlo or method.target == STATE:
        return off_policy
    return off_policy and method.target == SAMPLED and method.credit is not OneStep


def configured(
    learner: Learner,
    method: Method,
    policies: Policies,
    off_policy: bool,
    n_envs: int,
    acts: bool = True,
) -> Learner:
    """The learner with these policies. Off-policy without a target table means a greedy target."""
    target, settings, store = method.target, learner.control[0], learner.store
    if off_policy and target == SAMPLED:
        target = EXPECTED if len(policies.target) else GREEDY
    control_variate = not method.monte_carlo and (off_policy or target == GREEDY)
    if target != STATE:
        control_variate |= method.credit is Traces and target != SAMPLED
        control_variate &= method.credit not in (OneStep, Double)
    compares = target == GREEDY or (target == EXPECTED and not len(policies.target))
    caches_greedy = (compares and method.credit is not Double) or (
        acts and not len(policies.choices)
    )
    settings["target"], settings["off_policy"], settings["control_variate"] = (
        target,
        off_policy,
        control_variate,
    )
    settings["importance_sampling"] = importance_sampling(method, off_policy)
    settings["weighted"] = method.monte_carlo and off_policy and method.importance == "weighted"
    settings["needs_next_action"] = target != STATE and (
        target == SAMPLED or control_variate or method.monte_carlo
    )
    settings["sequential"] = settings["needs_next_action"] or method.credit not in (OneStep, Double)
    if caches_greedy and not settings["caches_greedy"] and isinstance(store, Table):
        cache_greedy_actions(store)
    settings["caches_greedy"], settings["cached_state"] = caches_greedy, NO_STATE

    last_steps = new_last_steps(n_envs) if learner.last_steps is None else learner.last_steps
    simple = method.credit is OneStep and method.target == target and target in (SAMPLED, GREEDY)
    if simple and acts and not len(policies.choices):
        holds = target == SAMPLED or isinstance(store, LinearValues)
        return learner._replace(last_steps=last_steps if holds else None, policies=None)
    visits = no_visits() if learner.visits is None else learner.visits
    return learner._replace(last_steps=last_steps, visits=visits, policies=policies)


def no_visits() -> Array:
    return np.zeros((0, 1), np.int64)
