"""Call a function with each argument replaced in turn, and hold it to the API's conventions."""

import copy
import faulthandler
import inspect
import os
import re
import sys
import time
import traceback
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import forms, meanings

REFUSALS = ValueError, IndexError, TypeError, FloatingPointError
_MEMORY = 2**31  # bytes that one call may add
_REFUSAL_SECONDS = 2  # of CPU time
_LONGEST_MESSAGE = 500
_HANG_SECONDS = 300  # above any compilation
_listings = []


def fuzz(
    call,
    arguments,
    *,
    of=None,
    result=None,
    subject=None,
    state=None,
    accepts=None,
    in_place=(),
    costly=(),
    unnamed=(),
):
    """Try `call(**arguments)`, or `call(subject(), **arguments)`, with every form of each argument.

    The same value in another form must give the same `result(returned)`, arrays and
    `state(subject)`. `result` and `state` give arrays, numbers, text and containers of them.

    An odd value may be refused: quickly and briefly, by its name, and with nothing changed. If it
    is accepted, it must have a meaning, give what its plain form gives, and bring no NaN or
    infinity into the result. `accepts` declares meanings, as {"names of arguments": "words"} with
    the words of `meanings`. None needs no word where the signature allows it.

    `of` is the public callable that gets the arguments, if `call` only passes them on. `in_place`
    lists arguments that are written to, so not every form will do. `costly` lists those where a
    huge number is a fair request, such as steps. `unnamed` lists those whose faults show in
    another argument's name.
    """
    assert {*in_place, *costly, *unnamed} <= arguments.keys()
    public = definition(of or call)
    if _listings:
        _listings[-1].setdefault(public, set()).update(arguments)
        return
    case, faults = _Case(call, arguments, result, subject, state, in_place), []
    with _capped(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*encountered in")  # NumPy's, which name no cause
        if isinstance(first := case.attempt({}), _Raised):
            raise first.error
        expected = first()
        for name, good in arguments.items():
            for label, value in () if name in in_place else forms.same(good):
                if isinstance(outcome := case.attempt({name: value}), _Raised):
                    faults.append(f"{name}, {label}: {outcome.error!r}")
                elif outcome() != expected:
                    faults.append(f"{name}, {label}: another result")
            declared = _declared(name, good, public, accepts or {})
            for label, value in forms.odd(good):
                if name in costly and label.startswith("huge"):
                    continue
                if fault := case.judge(name, value, declared, expected, name not in unnamed):
                    faults.append(f"{name}, {label}: {fault}")
    assert not faults, "\n".join(faults)


@contextmanager
def listing():
    """A block in which `fuzz` calls nothing, and only notes each callable's arguments."""
    _listings.append(found := {})
    try:
        yield found
    finally:
        _listings.pop()


def definition(call):
    """The function or class behind a partial, a bound method, a decorator or a callable object."""
    if isinstance(call, partial):
        return definition(call.func)
    for inner in "__func__", "__wrapped__":
        if hasattr(call, inner):
            return definition(getattr(call, inner))
    return call if inspect.isroutine(call) or inspect.isclass(call) else definition(call.__call__)


def _declared(name, good, public, accepts):
    rows = (words for names, words in accepts.items() if name in names.split())
    declared = meanings.conventional(name).union(*map(str.split, rows))
    parameter = inspect.signature(public).parameters.get(name)
    if good is None or (parameter and re.search(r"(\| |= ?)None\b", str(parameter))):
        declared.add("None")
    return declared


class _Raised(NamedTuple):
    error: Exception
    seconds: float
    changed: bool


class _Case(NamedTuple):
    call: Any
    arguments: dict
    result: Any
    subject: Any
    state: Any
    in_place: Any

    def attempt(self, changes):
        """What the call raised, or else a function that sums up all that it did."""
        given = {**copy.deepcopy(self.arguments), **changes}
        owner = [self.subject()] if self.subject else []
        arrays = [value for value in given.values() if isinstance(value, np.ndarray)]

        def snapshot():
            return _plain([*map(self.state, owner)]), [np.asarray(a).tobytes() for a in arrays]

        def summary():
            shown = self.result(returned) if self.result else returned
            written = [given[name] for name in self.in_place]
            return _plain([shown, written, [*map(self.state, owner)]])

        before = snapshot()
        started = time.thread_time()
        try:
            returned = self.call(*owner, **given)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # A cycle would keep their memory reserved.
            return _Raised(error, time.thread_time() - started, snapshot() != before)
        return summary

    def judge(self, name, value, declared, expected, named):
        """What is wrong with the call's answer to an odd value, if anything is."""
        good = self.arguments[name]
        plain = meanings.reshaped(good, value, declared)
        odd = meanings.oddities(name, good, value if plain is None else plain)
        if name not in self.in_place:  # A narrower table rounds what is written to it.
            retyped = meanings.retyped(good, value if plain is None else plain)
            plain = plain if retyped is None else retyped
        plain = copy.deepcopy(plain)  # It may be a view of what the call writes to.

        outcome = self.attempt({name: value})
        if isinstance(outcome, _Raised) and outcome.seconds > _REFUSAL_SECONDS:
            outcome = self.attempt({name: value})  # It may have compiled.
        if isinstance(outcome, _Raised):
            fault = _refusal_fault(name if named else None, *outcome)
            return fault and f"{fault}: {outcome.error!r:.200}"

        found, outcome = _summary(outcome), None
        may_be_unused = "ignored" in declared or ("unused" in declared and odd <= meanings.ENTRIES)
        if may_be_unused and found == expected:
            return None
        if odd - declared:
            return f"accepted without a meaning: {', '.join(sorted(odd - declared))}"
        is_kept = "overflow" in declared or ("kept" in declared and odd & meanings.NON_FINITE)
        if not is_kept and _non_finite(found) - _non_finite(expected):
            return "accepted, and the result is not finite"
        if plain is not None:
            outcome = self.attempt({name: plain})
            if isinstance(outcome, _Raised) or _summary(outcome) != found:
                return "accepted, but its plain form gives another result"
        return None


def _summary(outcome):
    """None if `result` is refused, as when it uses an object that was made for other sizes."""
    try:
        return outcome()
    except REFUSALS:
        return None


def _refusal_fault(name, error, seconds, changed):
    if not isinstance(error, REFUSALS):
        return "not a refusal"
    if isinstance(error, FloatingPointError):  # good input, on which the values diverge
        return None
    if changed:
        return "changed something"
    if seconds > _REFUSAL_SECONDS:
        return f"took {seconds:.0f} s"
    if len(str(error)) > _LONGEST_MESSAGE:
        return f"has {len(str(error)):,} characters"
    if name and not re.search(rf"(?<![a-z_]){name}(?![a-z_])", str(error)):
        return "does not name the argument"
    return None


def _non_finite(plain, path=()):
    """The kinds of number that are not finite in a `_plain` value, each with its place."""
    if isinstance(plain, list):
        return {found for k, part in enumerate(plain) for found in _non_finite(part, (*path, k))}
    if isinstance(plain, str):
        return {(path, word) for word in re.findall(r"-?\b(?:nan|inf)\b", plain)}
    if isinstance(plain, tuple):
        entries = np.frombuffer(plain[1])
        return {(path, str(entry)) for entry in np.unique(entries[~np.isfinite(entries)])}
    return set()


def _plain(value):
    """A value that compares by its contents, NaN included."""
    if value is None or isinstance(value, str | bytes):
        return value
    if isinstance(value, dict):
        return _plain([*value.items()])
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, int):
        return value
    return np.shape(value), np.asarray(value, float).tobytes()


@contextmanager
def _capped():
    """A hang ends the process with a traceback. On Linux, memory runs out early."""
    faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True, file=sys.__stderr__)
    try:
        if sys.platform != "linux":
            yield
            return
        import resource

        limits = resource.getrlimit(resource.RLIMIT_AS)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (used + _MEMORY, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
    finally:
        faulthandler.cancel_dump_traceback_later()
