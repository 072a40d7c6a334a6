"""Call a function with each argument replaced in turn, and hold it to the API's conventions."""

import copy
import faulthandler
import os
import re
import sys
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from . import forms

REFUSALS = ValueError, IndexError, TypeError, FloatingPointError
_MEMORY = 2**31  # bytes that one call may add
_REFUSAL_SECONDS = 2  # of CPU time
_LONGEST_MESSAGE = 500
_HANG_SECONDS = 300  # above any compilation


def fuzz(
    call, arguments, *, result=None, subject=None, state=None, in_place=(), costly=(), unnamed=()
):
    """Try `call(**arguments)`, or `call(subject(), **arguments)`, with every form of each argument.

    The same value in another form must give the same `result(returned)`, arrays and
    `state(subject)`. An odd value must be accepted, or refused quickly and briefly by its name
    with nothing changed. `result` and `state` give arrays, numbers, text and containers of them.

    `in_place` lists arguments that are written to, so not every form will do. `costly` lists those
    where a huge number is a fair request, such as steps. `unnamed` lists those whose faults show
    in another argument's name.
    """
    assert {*in_place, *costly, *unnamed} <= arguments.keys()
    faults = []

    def attempt(changes):
        given = {**copy.deepcopy(arguments), **changes}
        owner = [subject()] if subject else []
        arrays = [value for value in given.values() if isinstance(value, np.ndarray)]

        def snapshot():
            return _plain([*map(state, owner)]), [np.asarray(a).tobytes() for a in arrays]

        before = snapshot()
        started = time.thread_time()
        try:
            returned = call(*owner, **given)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # A cycle would keep their memory reserved.
            return error, time.thread_time() - started, snapshot() != before
        return returned, [given[name] for name in in_place], owner

    def summary(returned, written, owner):
        return _plain([result(returned) if result else returned, written, [*map(state, owner)]])

    with _capped(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".*encountered in")  # NumPy's, which name no cause
        first = attempt({})
        if isinstance(first[0], Exception):
            raise first[0]
        expected = summary(*first)
        for name, good in arguments.items():
            for label, value in () if name in in_place else forms.same(good):
                outcome = attempt({name: value})
                if isinstance(outcome[0], Exception):
                    faults.append(f"{name}, {label}: {outcome[0]!r}")
                elif summary(*outcome) != expected:
                    faults.append(f"{name}, {label}: another result")
            for label, value in forms.odd(good):
                if name in costly and label.startswith("huge"):
                    continue
                outcome = attempt({name: value})
                if isinstance(outcome[0], Exception):
                    if outcome[1] > _REFUSAL_SECONDS:  # it may have compiled
                        outcome = attempt({name: value})
                    if fault := _fault(None if name in unnamed else name, *outcome):
                        faults.append(f"{name}, {label}: {fault}: {outcome[0]!r:.200}")
    assert not faults, "\n".join(faults)


def _fault(name, error, seconds, changed):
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
