"""A learner's env: what it is, if a file can say so, and where its episode stands."""

import copy
from typing import Any, NoReturn

import numpy as np

from .._compiled_env.compiled_env import CompiledEnv
from .._compiled_env.instance import EnvInstance
from .._core.agent import BaseAgent, Runner
from .._core.history import History
from .._mdp.mdp import MDP
from .._td.compiled_collector import Hosting, Simulating
from .._utils import checks as check
from ..envs._classic import acrobot, cart_pole, mountain_car
from .fields import Fields

_STOCK = {make.__name__: make for make in (acrobot, cart_pole, mountain_car)}
COMPILED = Simulating, Hosting
MOST_STEPS = 2**62  # so that no count can wrap around


class Absent(Runner):
    """Stands for an env that was not passed to `load`, and keeps its fields for the next save."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields, self.mask_key = fields, fields["mask_key"]
        limit = fields["time_limit"]
        self.time_limit = None if limit is None else check.count("time_limit", limit, least=1)

    @property
    def length(self) -> int:
        return 0

    def begin(self, seed: int, max_length: int = check.UNLIMITED) -> None:
        pass

    def run(self, *arguments: Any) -> NoReturn:
        self.require_present()

    def require_present(self) -> NoReturn:
        raise TypeError(
            f"this agent was loaded without its env, {self.fields['name']}; "
            "pass env= to fastrl.load"
        )


def to_fields(runner: Runner | None, env_id: str | None) -> dict[str, Any] | None:
    """`env_id` is the id that the env was made from."""
    if runner is None or isinstance(runner, Absent):
        return None if runner is None else runner.fields
    source, key = _source_of(runner), getattr(runner, "mask_key", None)
    fields: dict[str, Any] = {"time_limit": runner.time_limit, "mask_key": key}
    if source is None:
        return fields | {"name": env_id or str(vars(runner)["env"]), "id": env_id}
    fields["name"] = repr(source)
    if isinstance(source, MDP):
        fields["model"] = source
    else:
        fields["compiled"] = _identity(source) | {"initial_state": source.state}
    if not isinstance(runner, COMPILED):
        return fields | {"stepped": _stepped_fields(runner)}
    episode = runner._episode[0]
    fields["episode"] = {"length": episode["length"], "return": episode["total"]}
    if isinstance(runner, Hosting):
        fields["episode"] |= _running_fields(runner._running)
        return fields | {"stepped": runner._stepped and _stepped_fields(runner._stepped)}
    fields["episode"] |= {name: episode[name] for name in ("state", "next_start")}
    fields["episode"]["generator"] = episode["rng"]["state"]
    return fields | {"observations": runner._rows}


def _source_of(runner: Runner) -> MDP | CompiledEnv | None:
    """The model or the compiled env that a runner steps, with no wrapper between."""
    if isinstance(runner, COMPILED):
        return runner._mdp if isinstance(runner, Simulating) else runner._env
    from .._compiled_env.gym_env import CompiledGymEnv
    from .._mdp.gym_env import ModelEnv

    env = vars(runner)["env"]
    return (
        env.mdp if type(env) is ModelEnv else env.compiled if type(env) is CompiledGymEnv else None
    )


def _identity(env: CompiledEnv) -> dict[str, Any]:
    return {"stock": _stock_name(env), "time_limit": env.time_limit}


def _stock_name(env: CompiledEnv) -> str | None:
    """By names, since a pickled function comes back as another object."""

    def code(env: CompiledEnv) -> tuple[Any, ...]:
        return env._layout, *(f and (f.__module__, f.__name__) for f in env._functions)

    name = env._functions[1].__name__.removeprefix("step_")
    return name if name in _STOCK and code(env) == code(_STOCK[name]()) else None


def _running_fields(running: EnvInstance) -> dict[str, Any]:
    return running._arrays() | {"generator": running.rng.bit_generator.state}


def _stepped_fields(runner: Any) -> dict[str, Any]:
    env, seal = runner.env, runner._seal
    fields = {
        "seed": runner._seed,
        "under_way": runner._under_way,
        "disturbed": seal is None or getattr(vars(env).get("step"), "__self__", None) is not seal,
        "length": runner._length,
        "return": runner._total,
        "start_generator": runner._rng.bit_generator.state,
        # Until its first reset, an env has not been seeded.
        "generator": None if runner._seed is not None else env.np_random.bit_generator.state,
    }
    return (env._running._arrays() if hasattr(env, "compiled") else {"state": env._state}) | fields


def stored(fields: Fields) -> MDP | CompiledEnv | str | None:
    """The env that a file holds. An id counts only if this process has registered it already."""
    if "model" in fields:
        if not isinstance(model := fields["model"], MDP):
            raise ValueError("model is not an MDP")
        return model
    if "compiled" in fields and "stock" in (compiled := fields.part("compiled")):
        env = copy.copy(_STOCK[compiled["stock"]](time_limit=compiled["time_limit"]))
        env._state = check.read_only(compiled.fill("initial_state", env.state.copy()))
        return env
    if "id" in fields:
        import gymnasium as gym

        # Gymnasium would import whatever comes before a colon.
        name = str(fields["id"]).rpartition(":")[2]
        return name if name in gym.registry else None
    return None


def resume(runner: Runner, fields: Fields, own: Any) -> bool:
    """Carry on with the file's episode, if this is its env. `own` is what `stored` gave."""
    source = _source_of(runner)
    compiled = isinstance(runner, COMPILED)
    if compiled != ("episode" in fields) or not _is_saved(source, fields, own):
        return False
    if not isinstance(runner, COMPILED):
        _resume_stepped(runner, fields.part("stepped"))
        return True
    saved, episode = fields.part("episode"), runner._episode[0]
    episode["length"] = length = _length(saved, runner, least=-1)
    episode["total"] = check.number("return", saved["return"])
    if isinstance(runner, Simulating):
        episode["rng"]["state"] = word("generator", saved["generator"])
        for name in ("state", "next_start") if length >= 0 else ():
            episode[name] = _live_state(name, saved[name], runner._mdp)
        return True
    _resume_running(runner._running, saved)
    runner._running.rng.bit_generator.state = saved["generator"]
    if "stepped" in fields:
        from .._core.collector import rollout

        runner._stepped = rollout(runner._env.to_gymnasium())
        runner._stepped.begin(0, runner._max_length)
        _resume_stepped(runner._stepped, fields.part("stepped"))
    return True


def _is_saved(source: MDP | CompiledEnv | None, fields: Fields, own: Any) -> bool:
    if source is None or source is own:
        return source is not None
    if isinstance(source, MDP):
        if not isinstance(own, MDP) or source.time_limit != own.time_limit:
            return False
        tables = source._simulator, own._simulator
        return type(tables[0]) is type(tables[1]) and all(map(np.array_equal, *tables))
    if "compiled" not in fields:
        return False
    saved, state = fields.part("compiled"), source.state.copy()
    if any(saved[name] != value for name, value in _identity(source).items()):
        return False
    try:
        saved.fill("initial_state", state)
    except ValueError:  # of another shape
        return False
    return state.tobytes() == source.state.tobytes()


def _length(fields: Fields, runner: Runner, least: int = 0) -> int:
    length = check.count("length", fields["length"], least)
    if length >= (runner.time_limit or MOST_STEPS):
        raise ValueError(f"length is {length}, which is past the time limit")
    return length


def _live_state(name: str, given: Any, mdp: MDP) -> int:
    state = check.count(name, given)
    if state >= mdp.n_states or mdp.terminal[state]:
        raise ValueError(f"{name} is {state}; expected a state that is not terminal")
    return state


def _resume_running(running: EnvInstance, fields: Fields) -> None:
    for name, array in running._arrays().items():
        fields.fill(name, array)
    observation = check.finite("observation", running.handle.observation)
    if running.env.n_states is not None:
        check.indices("observation", observation, running.env.n_states)


def _resume_stepped(runner: Any, fields: Fields) -> None:
    from .._utils.wrappers import Seal

    env = runner.env
    runner._seed = check.count("seed", fields["seed"]) if "seed" in fields else None
    runner._rng.bit_generator.state = fields["start_generator"]
    if "generator" in fields:
        env.np_random = np.random.default_rng(0)
        env.np_random.bit_generator.state = fields["generator"]
    if compiled := hasattr(env, "compiled"):
        _resume_running(env._running, fields)
    runner._under_way = check.switch("under_way", fields["under_way"])
    if not runner._under_way or check.switch("disturbed", fields["disturbed"]):
        return
    runner._length = env._steps = _length(fields, runner)
    runner._total = check.number("return", fields["return"])
    if compiled:
        _, observation, mask = env._running.handle
        runner._observation = int(observation[0]) if env.compiled.n_states else observation.copy()
        env._under_way = True
    else:
        runner._observation = env._state = _live_state("state", fields["state"], env.mdp)
        env._terminated, mask = False, env.mdp.valid[env._state]
    runner._valid = runner._mask({"action_mask": mask.astype(np.int8)})
    runner._seal = Seal(env)


def word(name: str, value: Any) -> int:
    if type(value) is not int or not 0 <= value < 2**64:
        raise ValueError(f"{name} is {value!r}; expected a whole number below 2**64")
    return value


def progress_of(agent: Any) -> dict[str, Any]:
    """The fields that every learner has."""
    history = agent.history
    return {"steps": agent.steps, "history": history, "evaluation_seed": agent._evaluation_seed}


def restore_progress(agent: BaseAgent, fields: Fields) -> int:
    """Return the steps, which each family of learners keeps in its own place."""
    agent._history = History._from_fields(fields.part("history"))
    agent._evaluation_seed = check.count("evaluation_seed", fields["evaluation_seed"])
    if (steps := check.count("steps", fields["steps"])) > MOST_STEPS:
        raise ValueError(f"steps is {steps}; expected at most 2**62")
    return steps


def fresh_seed(agent: Any) -> int:
    """For an env that begins anew, so that it does not repeat the episodes seen so far."""
    return check.seeds([agent._evaluation_seed, agent.steps], 1)[0]
