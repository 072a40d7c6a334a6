"""Refuse a call that has lost a mask, for a learner whose calls do not pass through the kernels.

The kernels' checked calls apply the same rules to the others.
"""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._io.fields import Fields
from .._utils import checks as check
from ..kernels.embedding import checked_calls as codes
from .env_spec import EnvSpec
from .transitions import Transitions


class _Arrival(NamedTuple):
    state: bytes
    mask: Any  # The transition's `next_valid`, or None.
    restricted: bool  # Whether that bars an action which the spec allows.
    suspect: int | None = None  # A greedy action, chosen here under a mask that it did not have.


class MaskWatch:
    """Compares each call with its env's last transition, from the first mask on."""

    def __init__(self, has_targets: bool) -> None:
        """Only a learner that `has_targets` over actions needs `next_valid`."""
        self._has_targets, self.on = has_targets, False
        self._arrivals: dict[int, _Arrival] = {}
        self._chosen: dict[int, tuple[bytes, int]] = {}  # By env, the last state and action of act.

    def check_act(self, spec: EnvSpec, states: Any, greedy: bool, mask: Any, envs: Any) -> None:
        if mask is None and spec.needs_masks:
            _refuse(codes.MASK_MISSING)
        self.on |= mask is not None or spec.valid_function is not None
        for env, state, flags in _rows(envs, states, mask) if self._arrivals else ():
            if (arrival := self._arrival(spec, env, state)) is None:
                continue
            if flags is None and arrival.restricted:
                _refuse(codes.MASK_MISSING)
            if not greedy and self._was_unmasked(spec, arrival, state, flags):
                _refuse(codes.NO_NEXT_MASK)

    def note_act(self, spec: EnvSpec, states: Any, mask: Any, envs: Any, actions: Any) -> None:
        """A greedy call may only be a question. If its answer is then taken, `observe` refuses."""
        for env, state, flags, action in _rows(envs, states, mask, actions) if self.on else ():
            self._chosen[env] = _key(spec, state), action
            if (arrival := self._arrival(spec, env, state)) is not None:
                lost = self._was_unmasked(spec, arrival, state, flags)
                self._arrivals[env] = arrival._replace(suspect=action if lost else None)

    def check_observe(self, spec: EnvSpec, rows: Transitions, in_order: bool) -> None:
        """If the rows come `in_order`, each action must keep to the last transition's mask."""
        unmasked = rows.next_valid is None and spec.needs_masks and self._has_targets
        if unmasked and not np.all(rows.terminated):
            _refuse(codes.MASK_MISSING)
        self.on |= rows.next_valid is not None or spec.valid_function is not None
        if spec.valid is not None:
            allowed = spec.valid[rows.state, rows.action]
            for k in np.flatnonzero(~allowed):
                _refuse_action(rows if rows.single else rows.take(k))
        arrivals: dict[int, _Arrival | None] = {}
        for row in rows.split() if self.on else ():
            env, key = row.env_index, _key(spec, row.state)
            arrival = arrivals.get(env, self._arrivals.get(env))
            if arrival is not None and arrival.state == key:
                if arrival.suspect == row.action:
                    _refuse(codes.NO_NEXT_MASK)
                if in_order and arrival.mask is not None and not arrival.mask[row.action]:
                    _refuse_action(row)
            # A function may read the env, which has moved on since `act` asked it.
            asks = spec.valid_function and self._chosen.get(env) != (key, row.action)
            if asks and not spec.valid_actions("state", None, row.state)[row.action]:
                _refuse_action(row)
            if not rows.single:
                arrivals[env] = _arrival_of(spec, row)

    def note_observe(self, spec: EnvSpec, rows: Transitions) -> None:
        for row in rows.split() if self.on else ():
            if (arrival := _arrival_of(spec, row)) is None:
                self._arrivals.pop(row.env_index, None)
            else:
                self._arrivals[row.env_index] = arrival

    def forget(self, envs: list[int] | None = None) -> None:
        for env in list(self._arrivals) if envs is None else envs:
            self._arrivals.pop(env, None)

    def _arrival(self, spec: EnvSpec, env: int, state: Any) -> _Arrival | None:
        arrival = self._arrivals.get(env)
        return arrival if arrival and arrival.state == _key(spec, state) else None

    def _was_unmasked(self, spec: EnvSpec, arrival: _Arrival, state: Any, flags: Any) -> bool:
        return self._has_targets and arrival.mask is None and _restricts(spec, state, flags)


def saved_omission(omitted: bool, steps: int) -> dict[str, bool]:
    """The field `omitted_masks`, which is left out where the steps imply it."""
    return {} if omitted == (steps > 0) else {"omitted_masks": bool(omitted)}


def loaded_omission(fields: Fields, steps: int) -> bool:
    saved = "omitted_masks" in fields
    return check.switch("omitted_masks", fields["omitted_masks"]) if saved else bool(steps > 0)


def _rows(envs: Any, *columns: Any) -> Any:
    if type(envs) is int:
        return [(envs, *columns)]
    filled = ([None] * len(envs) if column is None else column for column in columns)
    return zip(envs.tolist(), *filled, strict=True)


def _key(spec: EnvSpec, state: Any) -> bytes:
    return np.asarray(state, spec.states.dtype).tobytes()


def _restricts(spec: EnvSpec, state: Any, flags: Any) -> bool:
    if flags is None:
        return False
    return 0 in (flags if spec.valid is None else flags | ~spec.valid[state]).tobytes()


def _arrival_of(spec: EnvSpec, row: Transitions) -> _Arrival | None:
    if row.terminated or row.truncated:
        return None
    restricted = _restricts(spec, row.next_state, row.next_valid)
    return _Arrival(_key(spec, row.next_state), row.next_valid, restricted)


def _refuse(code: int) -> NoReturn:
    raise ValueError(codes.MESSAGES[-code])


def _refuse_action(row: Transitions) -> NoReturn:
    facts = f"action is {row.action}, env_index is {row.env_index}"
    raise ValueError(f"{codes.MESSAGES[-codes.ACTION_NOT_VALID]} ({facts})")
