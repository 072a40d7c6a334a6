"""The contract of every learner, whether a table, linear features or a network holds its values."""

from __future__ import annotations

import inspect
import threading
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._mdp.policies import Plan
from .._planning.operators import q_from_v
from .._utils import checks as check
from .._utils.habits import advising, lacks
from ..kernels.compiler.jit import Array
from . import model_labels, step_input
from .collector import Collector, Proxy, drive
from .history import MAX_HISTORY, NO_HISTORY, EpisodeLog, History
from .label_encodings import Growing
from .mask_watch import MaskWatch
from .resolve_env import Env, Resolved
from .reuse_watch import ReuseWatch
from .run_state import RunState
from .transitions import Transitions
from .watching import Recent, Watcher

Observation: TypeAlias = ArrayLike | tuple[Any, ...] | Mapping[str, Any]
Policy: TypeAlias = ArrayLike | Callable[[Any], Any] | Mapping[Any, Any] | Plan

_MOST_EVALUATED = 2**30  # The returns and lengths of this many episodes take 16 GiB.
_LONGEST_EVALUATION = 10_000
_MASKED_BY_STEP = (
    "this agent got its masks step by step, so its values do not show which actions are valid"
)


class Agent(RunState):
    """The calls that all learners share.

    A family of learners supplies `_act`, `_learn`, `_end_episodes`, `_values` and `_follower`.
    Those get states and actions that are checked and encoded already.
    """

    _learns_state_values = False
    _largest_reward = float(np.finfo(np.float64).max)
    _follows_episodes: bool = False  # Whether credit passes from a step to earlier ones.
    _own_calls: ClassVar[set[Any]] = set()  # The functions that fastrl gives its per-step calls.
    _mask_watch: MaskWatch | None  # None where the kernels check the masks.
    _reuse_watch: ReuseWatch
    gamma: Any
    policy: Any

    def __init__(self, env: Resolved, env_seed: int, evaluation_seed: int) -> None:
        super().__init__(env, env_seed, evaluation_seed)
        self._mask_watch, self._reuse_watch = MaskWatch(not self._learns_state_values), ReuseWatch()

    def _is_overridden(self, call: str) -> bool:
        """Whether a subclass, or an assignment to the agent or its class, has replaced a call."""
        method = getattr(self, call)
        own = getattr(method, "__func__", None) in self._own_calls
        return not (own and method.__self__ is self)

    def _act(self, states: Any, greedy: bool, valid: Any, envs: Any, given: Any) -> Any:
        """Numbered actions for one state or a batch. `given` is the caller's form of `states`."""
        raise NotImplementedError

    def _learn(self, rows: Transitions) -> None:
        """Learn from one transition or a batch. If any row is refused, change nothing."""
        raise NotImplementedError

    def _admitted(self, rows: Transitions, state: Any, next_state: Any) -> Transitions:
        """The rows, once a table that grows has numbered the states as the caller gave them."""
        return rows

    def _values(self, states: Any) -> Array:
        """Values with a last axis of actions, or of length 1 for state values."""
        raise NotImplementedError

    def _follower(self, spec: Any, collector: Collector, policy: Any, seed: int) -> Any:
        """An actor that learns nothing, and follows `policy` or else the policy to evaluate."""
        raise NotImplementedError

    def _evaluated_policy(self) -> Any:
        """The given policy whose values the agent learns, or None for its default."""
        raise NotImplementedError

    def _acting_aside(self, seed: int) -> AbstractContextManager[object]:
        """A block in which `act` draws from this seed, and leaves the run as it was."""
        raise NotImplementedError

    def _forget_masks(self, envs: list[int] | None = None) -> None:
        """The next calls for these envs, or for all, need not agree with the last transition."""
        if self._mask_watch is not None:
            self._mask_watch.forget(envs)

    def _has_met_masks(self) -> bool:
        """Whether a call has ruled out an action."""
        raise NotImplementedError

    def _omit_masks(self) -> None:
        """Note that the agent learns without masks, so a greedy call may come without one."""
        raise NotImplementedError

    def _choose_collector(self) -> None:
        """Change how the env is stepped, if the user's code needs that."""

    def _watched(self, report: Callable[[], bool]) -> Callable[[], bool]:
        """Add this family's own checks to what `learn` calls between two slices of a run."""
        return report

    def _catch_up(self) -> int:
        """Do a moment of the work that this family puts off in `learn`, so that Ctrl-C is served.

        Return the steps that may be taken before the next call, which is 0 while work is left.
        """
        return check.UNLIMITED

    def _own_metrics(self) -> dict[str, float]:
        """This family's entries of `metrics`, such as its current rates."""
        return {}

    def _restart_metrics(self) -> None:
        """Begin anew the means that run from one callback to the next."""
        self._recent.restart()

    @property
    def metrics(self) -> dict[str, float]:
        """How the run is going, as a new flat dict of numbers. Reading it changes nothing.

        It has "steps"; the current "epsilon" and "alpha" or "learning_rate"; the mean "return" and
        "length" of the last 100 episodes of `learn`; and "reward_per_step". A deep learner adds
        "updates", and the mean "loss" and "value" of its updates. "reward_per_step", "loss" and
        "value" cover the time since the last callback, or else since `learn` was called.

        A mean of nothing is NaN. A rate that is not in use, or that goes by visits, is absent.
        """
        self._require_at_rest()
        return {"steps": self.steps} | self._recent.metrics() | self._own_metrics()

    def act(
        self,
        state: Observation,
        *,
        greedy: bool = False,
        valid: ArrayLike | None = None,
        env_index: ArrayLike | None = None,
    ) -> Any:
        """Choose an action by the agent's policy.

        Parameters
        ----------
        state : observation or batch of them
            As the env gives it, or a model's label. A batch is a list, or an array with one more
            axis in front. A tuple is one state.
        greedy : bool, default False
            Take the first of the best actions instead, and draw no random number.
        valid : array_like of shape (A,) or (n, A), optional
            Flags for the actions that are allowed now. Pass the same flags to `observe`, as the
            `next_valid` of the transition that led here.
        env_index : int or array_like of shape (n,), optional
            The env that each state is from, as in `observe`.

        Returns
        -------
        action or array of them
            As the env takes it, or the model's label if `state` was one.

        Raises
        ------
        ValueError
            If only one of `valid` and that `next_valid` was given, and it bars an action. Also if
            `valid` is missing where the env gives masks, or in a `greedy` call to an agent that has
            always learnt with masks.

        Examples
        --------
        >>> agent = fastrl.QLearning(n_states=3, n_actions=2, seed=0)
        >>> agent.act([0, 1, 2], greedy=True)
        array([0, 0, 0])
        >>> agent.act(0, valid=[False, True])
        1
        """
        self._require_at_rest()
        spec = self._spec
        if labels := spec.labels_of(state):
            position = model_labels.one_position(labels[0], state)
            action = Agent.act(self, position, greedy=greedy, valid=valid, env_index=env_index)
            return labels[1][action]
        states = spec.states.read_states("state", state)
        n = spec.states.count(states)
        greedy = greedy is not False and check.switch("greedy", greedy)
        if greedy and self._learns_state_values:
            raise TypeError("state values give no greedy action; learn action values")
        mask = None if valid is None else step_input.read_mask(spec, "valid", valid, n)
        envs = step_input.read_env_index(spec, env_index, n)
        if (watch := self._mask_watch) is None:
            return spec.actions.decode(self._act(states, greedy, mask, envs, state))
        watch.check_act(spec, states, greedy, mask, envs)
        actions = self._act(states, greedy, mask, envs, state)
        watch.note_act(spec, states, mask, envs, actions)
        return spec.actions.decode(actions)

    def observe(
        self,
        state: Observation,
        action: Observation,
        reward: ArrayLike,
        next_state: Observation | None,
        terminated: ArrayLike,
        truncated: ArrayLike = False,
        *,
        next_valid: ArrayLike | None = None,
        duration: ArrayLike = 1.0,
        env_index: ArrayLike | None = None,
    ) -> None:
        """Learn from one transition, or from a batch of them in order.

        In a batch, one value may serve all the rows of any argument but `state`. If the call is
        refused, the agent is as it was.

        Parameters
        ----------
        state : observation or batch of them
            Where the transition began.
        action : action or batch of them
            The action that was taken, whatever `act` returned.
        reward : float or array_like of shape (n,)
            The reward for that action.
        next_state : observation or batch of them
            Where it led. After termination any value will do, None included.
        terminated : bool or array_like of shape (n,)
            Whether the episode ended there. The target then has no next value.
        truncated : bool or array_like of shape (n,), default False
            Whether the episode was cut short, as by a time limit. The target still bootstraps.
        next_valid : array_like of shape (A,) or (n, A), optional
            Flags for the actions that are allowed in `next_state`.
        duration : float or array_like of shape (n,), default 1
            The time that the step took. Its discount is ``gamma ** duration``.
        env_index : int or array_like of shape (n,), optional
            The env that each row is from; each env has its own episode. Without it, a batch of
            `n_envs` rows is one step of a vector env, and is read by `autoreset_mode`. Any other
            rows are env 0's.

        Raises
        ------
        ValueError
            If the method passes credit along an episode, as SARSA, n steps, traces and Monte Carlo
            do, and `state` is not its env's last `next_state`. Call `end_episode` after a reset.
            Also if the action is not valid, or the env has written `next_state` over `state`.
        FloatingPointError
            If the values diverge.

        Examples
        --------
        >>> agent = fastrl.QLearning(n_states=3, n_actions=2, alpha=0.5)
        >>> agent.observe(0, 1, 10.0, None, True)
        >>> agent.values(0)
        array([0., 5.])
        """
        self._require_at_rest()
        if labels := self._spec.labels_of(state, action):
            named = state, action, next_state, terminated
            state, action, next_state = model_labels.positions(labels, *named)
        given = state, action, reward, next_state, terminated, truncated, next_valid, duration
        step = step_input.read_transitions(self._spec, self._largest_reward, *given, env_index)
        self._reuse_watch.check(state, next_state, step.terminated)
        step = self._admitted(step, state, next_state)
        n_rows = None if type(step.reward) is float else len(step.reward)
        lone = n_rows is None and self._spec.n_envs == 1
        if env_index is None and n_rows == self._spec.n_envs:
            self._learn_checked(self._autoreset.true_rows(step))
            self._autoreset.record(step)
        elif env_index is None and self._autoreset.resets_itself and not lone:
            raise ValueError(
                f"state has {np.size(step.reward)} rows, but a step of the vector env has n_envs="
                f"{self.n_envs}; make the agent with the right n_envs, or pass env_index="
            )
        else:
            self._learn_checked(step)
            self._autoreset.forget(step.env_index)

    def _learn_checked(self, rows: Transitions) -> None:
        if (watch := self._mask_watch) is None:
            return self._learn(rows)
        watch.check_observe(self._spec, rows, self._follows_episodes)
        self._learn(rows)
        watch.note_observe(self._spec, rows)

    def end_episode(self, env_index: ArrayLike | None = None) -> None:
        """End episodes as if their last transition had been truncated.

        Call it when you reset an env yourself. No reset step is then expected from a vector env.

        Parameters
        ----------
        env_index : int or array_like, optional
            The envs whose episodes end; by default all.
        """
        self._require_at_rest()
        envs = None
        if env_index is not None:
            envs = check.indices("env_index", env_index, self.n_envs).ravel().tolist()
        self._autoreset.forget(np.arange(self.n_envs) if envs is None else envs)
        self._forget_masks(envs)
        self._end_episodes(envs)

    def values(self, states: Observation) -> Array:
        """Return the learnt values of one state or of a batch.

        Parameters
        ----------
        states : observation or batch of them
            As the env gives them.

        Returns
        -------
        ndarray
            Action values of shape (A,) or (n, A), or state values of shape () or (n,).

        Examples
        --------
        >>> fastrl.QLearning("Taxi-v4").values([0, 1]).shape
        (2, 6)
        """
        if labels := self._spec.labels_of(states):
            states = model_labels.state_positions(labels[0], states)
        values = self._values(self._spec.states.read_states("states", states))
        return values[..., 0][()] if self._learns_state_values else values

    def greedy_policy(self, *, valid: ArrayLike | Callable[[Any], Any] | None = None) -> Any:
        """Return the policy that takes the best valid action, and in a tie the first.

        A learner of state values looks one step ahead, and so needs an `MDP` for its env.

        Parameters
        ----------
        valid : array_like of shape (S, A) or callable, optional
            Flags for the allowed actions, or a function from a state to its flags. One of them is
            required if masks came step by step. An array needs the states numbered in advance.

        Returns
        -------
        ndarray or callable
            The (S,) numbers of the actions. If states are not numbered or the table grows, it is a
            function of the state, which follows the values as they change.

        Examples
        --------
        >>> agent = fastrl.QLearning(n_states=2, n_actions=3)
        >>> agent.q = [[0, 2, 1], [5, 0, 5]]
        >>> agent.greedy_policy()
        array([1, 0])
        """
        spec = self._spec
        if self._learns_state_values and spec.mdp is None:
            raise TypeError("state values give no policy without a model; learn them in an MDP")
        if valid is None and self._is_masked_by_step():
            calls = "greedy_policy(valid=), or act(state, greedy=True, valid=)"
            raise ValueError(f"{_MASKED_BY_STEP}; use {calls}")
        if not spec.is_fixed and valid is None:
            return partial(self.act, greedy=True)
        if not spec.is_fixed and callable(valid):
            return partial(self._best_allowed, valid)
        spec.require_fixed("a table for valid=")
        allowed, q = spec.valid_table(valid), self._values(np.arange(spec.shape[0]))
        if self._learns_state_values and spec.mdp is not None:
            q = q_from_v(spec.mdp, np.where(spec.terminal, 0, q[:, 0]), gamma=self.gamma)
        return (q if allowed is None else np.where(allowed, q, -np.inf)).argmax(axis=1)

    def _best_allowed(self, valid: Callable[[Any], Any], state: Observation) -> Any:
        spec, encoding = self._spec, self._spec.states
        if isinstance(encoding, Growing):
            states, single = encoding.states_in("state", state)
        else:
            encoded = encoding.read_states("state", state)
            single = encoding.count(encoded) is None
            states = [state] if single else list(map(encoding.decode, encoded))
        flags = spec.flags_of(valid, states)
        return self.act(state, greedy=True, valid=flags[0] if single else flags)

    @advising
    def learn(
        self,
        *,
        steps: int | None = None,
        episodes: int | None = None,
        progress: bool | None = None,
        callback: Callable[[Self], object] | None = None,
        every: int | None = None,
        max_history: int | None = MAX_HISTORY,
    ) -> History:
        """Act and learn in the agent's env, up to the first of two limits.

        The next call carries on where this one stopped, also in mid-episode or after Ctrl-C.

        Parameters
        ----------
        steps : int, optional
            The transitions to learn from, over all envs.
        episodes : int, optional
            The episodes to finish.
        progress : bool, optional
            Whether to show a progress bar. By default a long run shows one on a terminal.
        callback : callable, optional
            Called with the agent about ten times a second, and at the end. If it returns False,
            the run stops.
        every : int, optional
            Call `callback` exactly when the agent's `steps` reach a multiple of this, and at no
            other time.
        max_history : int or None, default 2**24
            Past this many episodes, the history holds the means of groups of them. None keeps each.

        Returns
        -------
        History
            The episodes that this call finished.

        Examples
        --------
        >>> agent = fastrl.QLearning("Taxi-v4", seed=0)
        >>> len(agent.learn(episodes=500))
        500
        >>> agent = fastrl.QLearning("Taxi-v4", seed=0)
        >>> history = agent.learn(steps=2500, every=1000, callback=lambda agent: print(agent.steps))
        1000
        2000
        """
        collector = self._own_collector("learn needs an env; drive it by act and observe")
        if steps is None and episodes is None:
            raise TypeError("learn needs steps= or episodes=")
        watcher = Watcher(self, callback, every)
        if steps is None and collector.endless:
            raise ValueError("this model has no termination and no time_limit; pass steps=")
        steps, episodes = check.limit("steps", steps), check.limit("episodes", episodes)
        most = check.limit("max_history", max_history, least=1)
        # Memory that stays untouched costs nothing, whereas growing costs a tenth of a fast run.
        capacity = min(steps // 8, episodes, MAX_HISTORY + 1)
        log = EpisodeLog(capacity, most, self._recent.log.latest())
        self._require_at_rest()
        if self._log is not None:
            raise RuntimeError("this agent is learning already, in a callback or another thread")
        self._choose_collector()
        collector, watched = self._collector or collector, self._watched(watcher.report)
        try:
            self._log, self._thread, self._history = log, threading.get_ident(), NO_HISTORY
            self._recent = Recent(log, collector)
            self._restart_metrics()
            if not self._spec.step_masks:
                self._omit_masks()
            if self.steps != self._steps_at_pause:  # The caller's episodes are not the env's.
                self.end_episode()
            with self._exclusive():
                pauses = watched, watcher.next_stop, self._catch_up
                drive(collector, self, steps, episodes, log, progress, *pauses)
        finally:
            # The history is set twice, since Ctrl-C may stop `closed`, which can copy much.
            self._log, self._history, self._steps_at_pause = None, log.history(), self.steps
            collector.pause()
            self._history = log.closed()
        return self._history

    @advising
    def evaluate(
        self,
        *,
        episodes: int = 100,
        env: Env | None = None,
        policy: Policy | None = None,
        max_steps: int | None = None,
        seed: check.Seed = None,
        progress: bool | None = None,
    ) -> Array:
        """Run a policy without learning, and return each episode's undiscounted return.

        Parameters
        ----------
        episodes : int, default 100
            The number of episodes.
        env : MDP, CompiledEnv, str or Gymnasium env, optional
            Where to run; by default in the agent's own env, whose episode is not disturbed.
        policy : array_like, dict, callable or Solution, optional
            What to follow. The default is the given policy whose values the agent learns, or else
            the greedy one. An `act` of your own stands in for these, with ``greedy=True`` for the
            greedy one if it takes that.
        max_steps : int, optional
            The steps after which an episode is cut, with a warning. The default is the env's time
            limit, or else 10,000 or the number of states, whichever is more.
        seed : int, optional
            Without one, every call meets the same random numbers.
        progress : bool, optional
            Whether to show a progress bar, as in `learn`.

        Returns
        -------
        ndarray of shape (episodes,)
            The returns.

        Examples
        --------
        >>> agent = fastrl.QLearning("CliffWalking-v1", seed=0)
        >>> history = agent.learn(steps=100_000)
        >>> agent.evaluate(episodes=2)
        array([-13., -13.])
        """
        self._require_at_rest()
        episodes = check.count("episodes", episodes, 1, _MOST_EVALUATED)
        env_seed = self._evaluation_seed if seed is None else check.seeds(seed, 1)[0]
        own = self._own_collector("pass env=") if env is None else self._collector or Collector()
        spec, other = (self._spec, None) if env is None else self._resolve_again(env, own.mask_key)
        model_labels.require_same_order(self._spec.model_labels, spec.model_labels)
        with own.evaluating(other) as collector:
            if max_steps is None:
                max_steps = collector.time_limit or max(_LONGEST_EVALUATION, spec.shape[0])
            max_steps, log = check.count("max_steps", max_steps, least=1), EpisodeLog(episodes)
            follower, aside = self._evaluator(spec, collector, policy, check.seeds(env_seed, 1)[0])
            collector.begin(env_seed, max_steps)
            with aside:
                drive(collector, follower, check.UNLIMITED, episodes, log, progress)
        if collector.cuts and self._expects_endings():
            message = f"{collector.cuts} of {episodes} episodes were cut at max_steps={max_steps}"
            warnings.warn(f"{message}; the policy may never end", RuntimeWarning, 3)
        return log.history().returns

    def _expects_endings(self) -> bool:
        """Whether an episode that `evaluate` has to cut is worth a warning."""
        return True

    def _evaluator(
        self, spec: Any, collector: Collector, policy: Any, seed: int
    ) -> tuple[Any, AbstractContextManager[object]]:
        """The actor for `evaluate`, and the block in which to run it."""
        self._forget_masks()
        followed = self._evaluated_policy() if policy is None else policy
        greedy = followed is None and not self._learns_state_values
        masked = spec.step_masks or not np.array_equal(spec.valid, self._spec.valid)  # type: ignore[arg-type]
        if followed is None and not masked and self._is_masked_by_step():
            raise ValueError(f"{_MASKED_BY_STEP}, and env gives no masks")
        own = policy is None and (followed is None or followed is self.policy)
        if not (own and self._is_overridden("act")):
            return self._follower(spec, collector, policy, seed), nullcontext()
        act = self.act
        if greedy and _takes(act, "greedy"):
            act = partial(act, greedy=True)
        return Proxy(spec, act, self._spec), self._acting_aside(seed)

    def _is_masked_by_step(self) -> bool:
        return self._spec.needs_masks or self._has_met_masks()

    def _own_collector(self, advice: str) -> Collector:
        if self._collector is None:
            raise TypeError(f"this {type(self).__name__} was made without an env: {advice}")
        self._collector.require_env()
        return self._collector


Agent._own_calls |= {Agent.act, Agent.observe, Agent.end_episode}
lacks(
    Agent,
    predict="call agent.act(state, greedy=True), which returns only the action",
    fit="call agent.learn(steps=...), or agent.observe with your own transitions",
    num_timesteps="read agent.steps",
    save_replay_buffer="agent.save(path) writes the buffer too",
    load_replay_buffer="fastrl.load(path) reads the buffer too",
)


def _takes(function: Callable[..., Any], keyword: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{keyword: True})
    except (TypeError, ValueError):
        return False
    return True
