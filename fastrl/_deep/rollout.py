"""The rollout of `kernels/deep/rollout.py`, as Python fills it, saves it and learns from it."""

import math
from typing import Any

import numpy as np

from .._core.transitions import Transitions
from .._io.fields import Fields
from .._replay import memory
from .._utils import checks as check
from ..kernels.compiler.jit import Array, unsigned
from ..kernels.deep import descent
from ..kernels.deep import rollout as kernels
from ..kernels.deep.learner import STEP
from ..kernels.deep.rollout import NO_ROW
from .compiled_mlp import CompiledMlp
from .devices import Staging
from .model import FlatNetwork
from .predicting import Predictor
from .records import new_record
from .rescaling import Rescaler
from .training import Fit, Trainer

_BYTES_PER_ROW = 36  # beside its observations and its mask


class RolloutBuffer:
    """`columns` and `progress` are what the kernels take."""

    def __init__(
        self,
        model: FlatNetwork,
        n_envs: int,
        size: int,
        batch_size: int,
        epochs: int,
        lam: float,
        clip_rewards: bool,
    ) -> None:
        self.size, self._encoding = size, model.observations
        shape = size, *self._encoding.shape
        dtype = np.dtype(np.float32) if isinstance(model, CompiledMlp) else self._encoding.dtype
        n_bytes = 2 * math.prod(shape) * dtype.itemsize + size * (model.n_outputs + _BYTES_PER_ROW)
        if n_bytes > memory.installed():
            raise memory.CapacityError(
                f"rollout_size is {size:,}, which needs {n_bytes / 2**30:,.1f} GiB; this machine "
                f"has {memory.installed() / 2**30:,.1f} GiB"
            )
        self.obs, self.next_obs = np.zeros(shape, dtype), np.zeros(shape, dtype)
        self.progress, n_minibatches = new_record(kernels.PROGRESS), -(-size // batch_size)
        self.columns = kernels.Rollout(
            progress=self.progress.array,
            actions=np.zeros(size, np.int64),
            rewards=np.zeros(size, np.float32),
            discounts=np.zeros(size, np.float32),
            invalid=np.zeros((size, model.n_outputs), bool),
            successors=np.zeros(size, np.int64),
            latest=np.full(n_envs, NO_ROW, np.int64),
            targets=np.zeros(size, np.float32),
            order=np.zeros(size, np.int64),
            lam=lam,
            n_minibatches=n_minibatches,
            n_stages=n_minibatches * (1 + epochs),
            clip_rewards=clip_rewards,
        )

    @property
    def room(self) -> int:
        return self.size - self.progress.count

    def add(self, rows: Transitions, n: int) -> None:
        """Append n transitions, for which there is room."""
        span, steps = slice(self.progress.count, self.progress.count + n), np.zeros(n, STEP)
        self.obs[span], self.next_obs[span] = rows.state, rows.next_state
        self.columns.invalid[span] = rows.next_valid is not None and ~rows.next_valid
        for name in "env_index", "action", "reward", "terminated", "truncated":
            steps[name] = getattr(rows, name)
        steps["duration"] = 1.0 if rows.duration is None else rows.duration
        kernels.append_rows(self.columns, steps)

    def clear(self) -> None:
        self.progress.count = self.progress.stage = 0
        self.columns.latest[:] = NO_ROW

    def set_n_envs(self, n_envs: int) -> None:
        """The rows stay, and their episodes count as truncated."""
        self.columns = self.columns._replace(latest=np.full(n_envs, NO_ROW, np.int64))

    def _filled(self) -> dict[str, Array]:
        """Views of what the coming steps and stages will read."""
        columns, count, stage = self.columns, self.progress.count, self.progress.stage
        names = "actions", "rewards", "discounts", "invalid", "successors"
        return {name: getattr(columns, name)[:count] for name in names} | {
            "latest": columns.latest,
            "targets": columns.targets[: min(stage * count // columns.n_minibatches, count)],
            "order": columns.order[: count if stage >= columns.n_minibatches else 0],
        }

    def state_dict(self) -> dict[str, Any]:
        count, dtype = self.progress.count, self._encoding.dtype
        sides = {"obs": self.obs[:count], "next_obs": self.next_obs[:count]}
        states = {name: side.astype(dtype, copy=False) for name, side in sides.items()}
        return {"count": count, "stage": self.progress.stage} | states | self._filled()

    def load_state_dict(self, state: Fields) -> None:
        """The kernels index by several of these unchecked."""
        columns, progress, encoding = self.columns, self.progress, self._encoding
        count = progress.count = check.count("count", state["count"], 0, self.size)
        last_stage = 0 if self.room else columns.n_stages - 1
        progress.stage = check.count("stage", state["stage"], 0, last_stage)
        for name, side in ("obs", self.obs), ("next_obs", self.next_obs):
            obs = check.finite(name, state.array(name, encoding.dtype, (count, *encoding.shape)))
            side[:count] = obs if encoding.size is None else check.indices(name, obs, encoding.size)
        saved = {name: state.fill(name, view) for name, view in self._filled().items()}
        check.indices("actions", saved["actions"], columns.invalid.shape[1])
        check.indices("order", saved["order"], count)
        check.finite("rewards", saved["rewards"])
        discounts = saved["discounts"]
        check.require("discounts", discounts, (discounts >= 0) & (discounts <= 1), "0 to 1")
        check.some_action(~saved["invalid"], discounts == 0)
        for name, least in ("successors", np.arange(count) + 1), ("latest", 0):
            rows = saved[name]
            known = (rows == NO_ROW) | ((rows >= least) & (rows < count))
            check.require(name, rows, known, f"a later row of the rollout, or {NO_ROW}")


class TorchStages:
    """The stages of `kernels/deep/pqn.py` for a network in torch. The rollout stays on the host."""

    def __init__(self, trainer: Trainer, predictor: Predictor, rollout: RolloutBuffer) -> None:
        self._trainer, self._predictor, self._rollout = trainer, predictor, rollout
        self._fits: dict[int, tuple[Staging, Fit]] = {}
        self.rescaler = Rescaler(trainer.model)

    def make_one(self, rate: float, rng: np.random.Generator) -> None:
        rollout, columns = self._rollout, self._rollout.columns
        rows = slice(*kernels.stage_rows(columns, rollout.progress.stage))
        if rollout.progress.stage == 0:
            self.rescaler.review(rollout.obs, columns.rewards, columns.discounts)
        try:
            if rollout.progress.stage < columns.n_minibatches:
                values = self._predictor.many(rollout.next_obs[rows])
                step = columns.invalid[rows], columns.rewards[rows], columns.discounts[rows]
                descent.q_targets(values, values, *step, columns.targets[rows])
            else:
                self._update(columns.order[rows], rate)
        except FloatingPointError:
            rollout.clear()
            raise
        kernels.end_stage_kernel(columns, unsigned(rng.bit_generator.ctypes.bit_generator.value))

    def _new_fit(self, n: int) -> tuple[Staging, Fit]:
        model = self._trainer.model
        obs = (n, *model.observations.shape), model.observations.dtype
        columns = {"obs": obs, "actions": ((n,), np.int64), "targets": ((n,), np.float32)}
        fit = Fit(self._trainer, n, 2 / n, False)
        return self._fits.setdefault(n, (model.device.staging(columns), fit))

    def _update(self, rows: Array, rate: float) -> None:
        trainer, model, columns = self._trainer, self._trainer.model, self._rollout.columns
        staging, fit = self._fits.get(len(rows)) or self._new_fit(len(rows))
        sources = self._rollout.obs, columns.actions, columns.targets
        for source, staged in zip(sources, staging.arrays().values(), strict=True):
            source.take(rows, axis=0, out=staged, mode="clip")  # The default mode copies twice.
        staging.send()
        obs, *others = staging.tensors.values()
        try:
            with model.threads(len(rows)):
                trainer.prepare(rate)
                trainer.step(fit.differentiate(obs, *map(model.device.operand, others)))
        finally:
            model.leave_training_mode()
