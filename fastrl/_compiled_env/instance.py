"""One instance of a compiled env."""

import ctypes
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from .._utils.messages import brief, reward_wanted
from ..kernels.compiler.coerce import HUGE_STATE
from ..kernels.envs import compiled_env

if TYPE_CHECKING:
    from .compiled_env import CompiledEnv

_Advance = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)


class EnvInstance:
    """Owns all that the addresses in `handle` point to. One thread may use it at a time."""

    def __init__(self, env: "CompiledEnv", rng: np.random.Generator) -> None:
        self.env, self.state = env, env.state.copy()
        self._errors: list[BaseException] = []
        self.handle = compiled_env.EnvHandle(
            frame=np.zeros(1, compiled_env.FRAME),
            observation=np.zeros(
                env._layout.n_inputs, float if env._layout.width is None else np.int64
            ),
            valid=np.ones(env.n_actions if env.masked else 0, bool),
        )
        frame = self.handle.frame
        self.outcome: Any = frame[["reward", "duration", "terminated", "truncated"]]  # a view
        frame["errors"], frame["n_states"] = id(self._errors), env.n_states or 0
        for name, array in self.state_dict().items():
            frame[name] = array.ctypes.data
        self.run_code_at(env._code.address)
        self.draw_from(rng)

    def run_code_at(self, address: int) -> None:
        self.handle.frame["advance"] = address
        self._advance = partial(_Advance(address), self.handle.frame.ctypes.data)

    def draw_from(self, rng: np.random.Generator) -> None:
        frame = self.handle.frame
        frame["bit_generator"] = rng.bit_generator.ctypes.bit_generator.value
        frame["generator"], self.rng = id(rng), rng

    def advance(self, action: int) -> None:
        """Take a step from Python, or begin an episode if the action is `compiled_env.RESET`."""
        if self._advance(action):
            self.raise_fault()

    def raise_fault(self) -> NoReturn:
        """Raise the error of the reset or step that has just failed."""
        if self._errors:
            error = self._errors.pop()
            error.add_note(f"raised in a function of {brief(self.env)}")
            raise error
        frame, observation = self.handle.frame[0], self.handle.observation
        culprit, n_states = frame["culprit"], self.env.n_states
        match frame["fault"]:
            case compiled_env.BAD_ACTION if 0 <= culprit < self.env.n_actions:
                allowed = np.flatnonzero(self.handle.valid).tolist()
                raise ValueError(f"action is {culprit}; expected one that is valid now: {allowed}")
            case compiled_env.BAD_ACTION:
                last = self.env.n_actions - 1
                raise IndexError(f"action is {culprit}; expected an index from 0 to {last}")
            case compiled_env.BAD_OBSERVATION if n_states is not None:
                raise IndexError(
                    f"the env returned the state {observation[0]:.16g}; "
                    f"expected an index from 0 to {n_states - 1}"
                )
            case compiled_env.BAD_OBSERVATION:
                fault = check.entry("observation", [culprit], observation[culprit])
                raise ValueError(f"the env's {fault}; expected a finite number")
            case compiled_env.HUGE:
                raise ValueError(HUGE_STATE)
            case compiled_env.BAD_LENGTH:
                raise ValueError(
                    f"the env's observation has {culprit} numbers; "
                    f"expected {len(observation)}, as low and high have"
                )
            case compiled_env.BAD_REWARD:
                reward = frame["reward"]
                raise ValueError(f"the env's reward is {reward}; expected {reward_wanted(reward)}")
            case compiled_env.BAD_DURATION:
                raise ValueError(
                    f"the env's duration is {frame['duration']}; expected a finite number from 0"
                )
        raise ValueError(
            f"the env allows no action at {brief(observation)}, but has not terminated"
        )

    def state_dict(self) -> dict[str, Any]:
        """The generator is not part of it, since a Gymnasium env lends its own."""
        _, observation, valid = self.handle
        return {"state": self.state, "observation": observation, "valid": valid}

    def load_state_dict(self, state: Fields) -> None:
        for name, array in self.state_dict().items():
            state.fill(name, array)
        observation = check.finite("observation", self.handle.observation)
        if self.env.n_states is not None:  # Loops index with it unchecked.
            check.indices("observation", observation, self.env.n_states)

    def __reduce__(self) -> tuple[Any, ...]:
        return EnvInstance, (self.env, self.rng), self.state_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.load_state_dict(Fields(state))
