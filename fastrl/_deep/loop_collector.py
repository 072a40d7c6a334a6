"""Step a model or a compiled env in a neural learner's compiled loop."""

from typing import Any

import numpy as np

from .._core.gym_collector import EnvCollector
from .._core.history import EpisodeLog
from .._core.pacing import Pace
from .._io.fields import Fields
from .._mdp.mdp import MDP
from .._utils import checks as check
from ..kernels.compiler.jit import Array
from ..kernels.deep import loop
from ..kernels.envs.compiled_env_loop import ENV_FAULT


class LoopCollector(EnvCollector):
    """The episode stays in the env's Gymnasium form, which the loop borrows for each slice.

    So a run has the same bits and the same file whichever of the two steps it. Any other env, and
    any actor that needs Python, is stepped as usual.
    """

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        super().begin(seed, max_length)
        self._pace = Pace()

    def loop_actor(self, actor: Any) -> loop.Actor | None:
        patched = "step" in vars(self.env) or "reset" in vars(self.env)
        if self.source is None or self.mask_key is not None or patched:
            return None
        return actor._loop_actor() if hasattr(actor, "_loop_actor") else None

    def compile(self, actor: Any) -> None:
        super().compile(actor)
        if (called := self.loop_actor(actor)) is not None:
            self.run_loop(called, np.zeros(0, loop.ENV), 0, 0, 1, EpisodeLog(1))

    def _advance(
        self, actor: Any, steps: int, last_episode: int, log: EpisodeLog, deadline: float
    ) -> int:
        if (called := self.loop_actor(actor)) is None:
            return super()._advance(actor, steps, last_episode, log, deadline)
        envs = np.array([self.lend()], loop.ENV)
        taken, _, code = self.run_loop(called, envs, 0, steps, last_episode - log.count, log)
        self.take_back(envs[0], code, actor)
        return taken

    def run_loop(
        self, actor: loop.Actor, envs: Array, turn: int, steps: int, episodes: int, log: EpisodeLog
    ) -> tuple[int, int, int]:
        """Run copies of this env for a slice. Return the steps, whose turn it is, and a code."""
        source, limits = self.source, (self.time_limit or check.UNLIMITED, self._max_length)
        task: loop.ModelTask | loop.CompiledTask
        if isinstance(source, MDP):
            task = loop.ModelTask(source._gym_simulator, source.terminal, source.n_actions)
        else:
            before = np.zeros(source._layout.n_inputs)
            task = loop.CompiledTask(before, source.n_actions, source.n_states is not None)
        with self._pace.slice(steps) as most:
            result = loop.run(actor, task, envs, turn, limits, most, *log.room(episodes))
        taken, finished, cut, turn, code = result
        log.count, self.cuts = log.count + finished, self.cuts + cut
        return taken, turn, code

    def lend(self, action: int = 0) -> tuple[Any, ...]:
        """The episode as an ENV of the loop, in which it will take this action."""
        if self._seed is not None:  # Only Gymnasium's reset takes a seed.
            self._open_episode()
        env, length = self.env, self._length if self._under_way else loop.BETWEEN_EPISODES
        if isinstance(self.source, MDP):
            generator = env.np_random.bit_generator.ctypes.bit_generator.value
            return generator, env._state or 0, 0, action, length, self._total
        env._instance.draw_from(env.np_random)
        frame, observation, valid = env._instance.handle
        state = observation.ctypes.data if self.source.n_states is None else int(observation[0])
        mask = valid.ctypes.data if len(valid) else 0
        return frame.ctypes.data, state, mask, action, length, self._total

    def take_back(self, lent: Any, code: int, actor: Any) -> None:
        """Go on from where the loop left the episode, and raise the error that stopped it there."""
        env, length = self.env, int(lent["length"])
        if code == ENV_FAULT:
            env._under_way = False
            env._instance.raise_fault()
        self._under_way = length != loop.BETWEEN_EPISODES
        state = {"state": int(lent["state"])} if isinstance(self.source, MDP) else env.state_dict()
        seen = env.load_state_dict(Fields(state), length if self._under_way and not code else None)
        if code:
            actor._raise(code)
        if self._under_way:
            self._length, self._total = length, float(lent["total"])
            self._see(*seen)
        else:
            self.drop_episode()

    def drop_episode(self) -> None:
        self._length, self._total, self._under_way = 0, 0.0, False
        self._observation = self._valid = None

    def seen(self) -> tuple[Any, Any]:
        """The observation in which the env acts next, and its mask."""
        if not self._under_way:
            self._open_episode()
        return self._observation, self._valid

    def checked_next_action(self, action: int) -> int:
        """A saved action that was chosen but not taken. The loop steps a model by it unchecked."""
        check.index("actions", action, self.source.n_actions)
        model = isinstance(self.source, MDP)
        if not self._under_way or (model and not self.source.valid[self._observation, action]):
            raise ValueError(f"actions holds {action}, which its env cannot take")
        return action
