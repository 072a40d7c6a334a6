"""Answer a call that is written as for another library with the call that fastrl takes."""

import difflib
import inspect
import numbers
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar, cast

from .messages import brief

Function = TypeVar("Function", bound=Callable[..., Any])

# What other libraries and textbooks call the settings. A learner has at most one name of a row.
SYNONYMS = (
    ("alpha", "learning_rate", "lr", "step_size", "stepsize", "learn_rate", "lr_schedule", "eta"),
    ("gamma", "discount", "discount_factor", "discount_rate", "discounting"),
    ("epsilon", "eps", "exploration", "exploration_rate", "explore_rate", "epsilon_greedy"),
    ("lam", "lambda_", "lmbda", "lambd", "trace_decay"),
    ("q", "q_table", "qtable", "q_values"),
    ("v", "v_table", "state_values", "value_function"),
    ("target_update_interval", "target_update_freq", "target_network_frequency"),
    ("capacity", "buffer_size", "max_size", "maxlen"),
)
CLOSE = 0.8  # This admits a slip of one letter in a name of five.

_STEPS = "total_timesteps timesteps total_steps num_steps"
_EPISODES = "n_episodes num_episodes n_eval_episodes"
# These are synonyms only as arguments, since an attribute of such a name may be the user's own.
_ARGUMENTS = {
    "gamma": "beta",
    "seed": "random_state random_seed rng",
    "steps": f"{_STEPS} n_steps n_iter",
    "episodes": _EPISODES,
    "progress": "verbose progress_bar",
    "tol": "epsilon eps theta tolerance threshold atol",
    "max_iterations": "max_iter maxiter n_iter",
    "v0": "v_init initial_value",
    "n_states": "num_states state_size",
    "n_actions": "num_actions action_size",
    "n_envs": "num_envs",
    "hidden": "net_arch hidden_size hidden_sizes hidden_layers",
}
_LEARNER = "env n_envs"
# Each row has the arguments that identify a call, others that it lacks, and what to do instead.
_ADVICE = (
    (
        "epsilon",
        "exploration_fraction exploration_initial_eps exploration_final_eps "
        "epsilon_decay epsilon_min min_epsilon epsilon_start epsilon_end",
        "pass a schedule, such as epsilon=fastrl.Linear(1.0, 0.05, steps=10_000)",
    ),
    ("hidden", "policy_kwargs", "pass hidden=(64, 64), network= or optimizer="),
    (_LEARNER, "verbose progress progress_bar", "pass progress=True to learn"),
    (_LEARNER, "tensorboard_log", "log agent.metrics from learn(callback=, every=)"),
    (_LEARNER, f"steps episodes {_STEPS} {_EPISODES}", "pass steps= or episodes= to learn"),
    ("callback", "log_interval tb_log_name", "log agent.metrics from callback=, with every="),
    ("callback", "reset_num_timesteps", "each call carries on where the last one stopped"),
    ("max_steps", "deterministic", "it is greedy unless it is given a policy"),
    ("mdp", "method", "call solve, value_iteration, policy_iteration or another solver"),
    ("P", "gamma beta discount", "pass the discount to the solver, as in solve(mdp, gamma=0.9)"),
    ("capacity", "alpha", "PrioritizedReplayBuffer takes priority_exponent="),
)
_SB3_POLICIES = "MlpPolicy", "CnnPolicy", "MultiInputPolicy"
_LAYOUTS = "MDP takes P as (S, A, S), and MDP.from_action_matrices takes it as (A, S, S)."
_LONGEST_VALUE = 30


def advising(function: Function) -> Function:
    """Make the error of a call that does not fit the signature show one that does.

    This adds a Python call, so it is for functions that are not called at every step. The
    `stacklevel` of their warnings must count it.
    """

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        try:
            return function(*args, **named)
        except (TypeError, ValueError) as error:
            unbound = error.__traceback__ is not None and error.__traceback__.tb_next is None
            foreign = unbound or any(map(_is_sb3_policy, [*args[:2], named.get("policy")]))
            if foreign and (message := _Call(function, args, named).correction()):
                raise TypeError(message) from None
            raise

    return cast(Function, call)


def _is_sb3_policy(value: Any) -> bool:
    return isinstance(value, str) and value in _SB3_POLICIES


class _Call:
    """A call that is put right piece by piece. `shown` has the text of each argument."""

    def __init__(self, function: Any, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.known = dict(inspect.signature(function).parameters)
        self.name, self.args, self.named = function.__name__, list(args), dict(named)
        if self.known.pop("self", None) and self.args:
            owner = type(self.args.pop(0))
            self.name = owner.__name__ if self.name == "__init__" else self.name
        self.positional = [k for k, p in self.known.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.first = next(iter(self.positional), None)
        self.shown: dict[str, str] = {}
        self.nameless: list[str] = []
        self.faults: list[str] = []

    def correction(self) -> str | None:
        """The message, or None if Python's own says all that there is to say."""
        if self.first == "mdp" and self.args and hasattr(self.args[0], "learn"):
            return f"{self.name} takes no learner; to run its policy, call agent.evaluate()"
        self._drop_sb3_policy()
        if len(self.args) > len(self.positional):
            taken = f"only {', '.join(self.positional)}" if self.first else "no argument"
            self.faults.append(f"{self.name} takes {taken} by position.")
            self._read_model()
        self._read_named()
        self._read_positional()
        if not self.faults:
            return None
        return "\n".join([*self.faults, f"Call {self.name}({', '.join(self._listed())})"])

    def _drop_sb3_policy(self) -> None:
        if self.args and _is_sb3_policy(self.args[0]):
            policy = self.args.pop(0)
        elif _is_sb3_policy(self.named.get("policy")):
            policy = self.named.pop("policy")
        else:
            return
        advice = "; the network suits the observations, and network= or hidden= changes it"
        self.faults.append(f"{self.name} takes no {policy!r}{advice * ('hidden' in self.known)}.")
        if self.first == "env" and not self.args:
            self.named.setdefault("env", ...)

    def _read_model(self) -> None:
        """Recognise (n_states, n_actions), and pymdptoolbox's (P, R, discount)."""
        pair, further = self.args[:2], self.args[2:]
        if self.first == "env" and all(isinstance(size, numbers.Integral) for size in pair):
            self.named |= {"n_states": pair[0], "n_actions": pair[1]}
            self.args, self.nameless = [], list(map(_text, further))
        elif self.first in ("env", "mdp", "P") and all(map(_is_array, pair)):
            if further and isinstance(further[0], numbers.Real):
                self.named.setdefault("gamma", self.args.pop(2))
            if self.first != "P":
                self.faults.append(_LAYOUTS)
                self.shown[self.first], self.args = "fastrl.MDP(P, R)", self.args[1:]

    def _read_named(self) -> None:
        remedies: dict[str, list[str]] = {}
        for name, value in self.named.items():
            own, remedy = (name, None) if name in self.known else _counterpart(name, self.known)
            if own:
                self._show(own, value)
            if remedy:
                remedies.setdefault(remedy, []).append(f"{name}=")
        for remedy, names in remedies.items():
            self.faults.append(f"{self.name} takes no {' or '.join(names)}; {remedy}.")

    def _read_positional(self) -> None:
        for name, value in zip(self.positional, self.args, strict=False):
            self._show(name, value)
        # Which setting a further number means is plain only if it is required, or the first of all.
        likely = [k for k in self.known if self._is_required(k)] or [*self.known][: not self.first]
        free = [name for name in likely if name not in self.shown]
        for value in self.args[len(self.positional) :]:
            if free and isinstance(value, numbers.Real):
                self._show(free.pop(0), value)
            elif not hasattr(value, "step"):
                self.nameless.append(_text(value))
            elif "env" in self.known:
                self.shown.setdefault("env", "env")

    def _is_required(self, name: str) -> bool:
        return self.known[name].default is inspect.Parameter.empty

    def _show(self, name: str, value: Any) -> None:
        self.shown.setdefault(name, _text(value, name if name in self.positional else "..."))

    def _listed(self) -> list[str]:
        listed: list[str] = []
        for place, name in enumerate(self.known):
            if name in self.shown or self._is_required(name):
                self._show(name, ...)
                in_place = name in self.positional and place == len(listed)
                listed.append(self.shown[name] if in_place else f"{name}={self.shown[name]}")
        return listed + [f"<its name>={text}" for text in self.nameless]


def _text(value: Any, stand_in: str = "...") -> str:
    is_plain = value is None or isinstance(value, numbers.Real | str | tuple)
    return brief(value) if is_plain and len(brief(value)) <= _LONGEST_VALUE else stand_in


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or hasattr(value, "ndim")


def _counterpart(name: str, known: Collection[str]) -> tuple[str | None, str]:
    """The `known` argument that an unknown one stands for, if there is any, and what to do."""
    names = synonyms_of(known)
    names |= {x: own for own, others in _ARGUMENTS.items() if own in known for x in others.split()}
    word = name.lower()
    if word not in names:
        for needed, others, advice in _ADVICE:
            if set(needed.split()) <= set(known) and word in others.split():
                return None, advice
    for close in difflib.get_close_matches(word, names, 1, CLOSE):
        return names[close], f"use {names[close]}="
    return None, "leave it out"


def synonyms_of(known: Collection[str]) -> dict[str, str]:
    """Each of the `known` names, under itself and under its synonyms."""
    names = {other: own for row in SYNONYMS for own in row if own in known for other in row}
    return names | {own: own for own in known}


class _Absent:
    """An attribute that says what to use instead. A `__getattr__` would slow every method call."""

    def __init__(self, owner: type, name: str, advice: str) -> None:
        self._owner, self._name, self._advice = owner, name, advice
        self.__doc__ = f"Not in fastrl; {advice}."

    def __get__(self, instance: Any, kind: type) -> Any:
        later = super(self._owner, kind if instance is None else instance)
        if hasattr(later, self._name):  # A user's class has it from another base.
            return getattr(later, self._name)
        raise AttributeError(f"{kind.__name__} has no {self._name}; {self._advice}")


def lacks(cls: type, **advice: str) -> None:
    """Give advice to whoever looks for these attributes of other libraries on a class."""
    for name, text in advice.items():
        setattr(cls, name, _Absent(cls, name, text))
