"""Time fastrl beside its rivals, and judge the result against a target.

A shared machine's speed drifts by a factor of two within seconds. So each round runs every
contender in turn, and a ratio is the median of the rounds' ratios.
"""

import importlib.util
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

# A run shorter than this is repeated untimed first: it would else pay for the caches that the
# contender before it emptied, and for the threads that one left spinning.
_BRIEF_SECONDS = 0.03
_OUT_OF_THE_RACE = 4  # a rival this many times slower than the best is not timed again


@dataclass
class Contender:
    name: str
    run: Callable[[], Any] | None  # None if it is not installed
    work: float | None = None  # units per run, where rates are compared rather than times
    answer: Callable[[], Any] | None = None  # what must agree, if not the result of `run`
    seconds: list[float] = field(default_factory=list)  # per unit of work, for each round

    def prepare(self) -> None:
        """Call `run.setup`, if there is one, for work that is not timed."""
        getattr(self.run, "setup", lambda: None)()

    def result(self) -> Any:
        self.prepare()
        return (self.answer or self.run)()

    def time_once(self) -> None:
        if self.seconds and self.seconds[-1] * (self.work or 1) < _BRIEF_SECONDS:
            self.prepare()
            self.run()
        self.prepare()
        began = time.perf_counter()
        self.run()
        self.seconds.append((time.perf_counter() - began) / (self.work or 1))

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def __str__(self) -> str:
        if self.work is None:
            return _scaled(self.median, [(1, " s"), (1e-3, " ms"), (1e-6, " µs")])
        return _scaled(1 / self.median, [(1e6, "M/s"), (1e3, "k/s"), (1, "/s")])


def rival(name: str, module: str, build: Callable[[], Callable[[], Any]], **options) -> Contender:
    """A contender whose `run` is built only if `module` is installed."""
    return Contender(name, build() if importlib.util.find_spec(module) else None, **options)


class Target(NamedTuple):
    """What fastrl must reach against the best of some rivals. With no limit set it only informs."""

    rivals: Sequence[Contender]
    ratio: float | None = None
    extra_seconds: float | None = None
    seconds: float | None = None


class Row(NamedTuple):
    workload: str
    fastrl: str
    best_peer: str
    ratio: str
    target: str
    verdict: str


def race(
    benchmark: Any,
    workload: str,
    ours: Contender,
    targets: Sequence[Target],
    rounds: int,
    **tolerance: float,
) -> list[Row]:
    """Check that all contenders agree, then time them: fastrl through pytest-benchmark."""
    rivals = [peer for target in targets for peer in target.rivals if peer.run is not None]
    expected = np.array(ours.result())
    for peer in rivals:
        actual = peer.result()
        np.testing.assert_allclose(actual, expected, **tolerance, err_msg=f"{peer.name} disagrees")
    for contender in [ours, *rivals]:
        if contender.answer is not None:
            contender.run()  # the others were warmed up by the check

    def time_rivals() -> None:
        for target in targets:
            best = min((peer.median for peer in target.rivals if peer.seconds), default=math.inf)
            for peer in target.rivals:
                if peer.run is not None and min(peer.seconds, default=0) <= _OUT_OF_THE_RACE * best:
                    peer.time_once()

    benchmark.group = workload.split()[0]
    benchmark.pedantic(ours.time_once, setup=time_rivals, rounds=rounds)
    rows = [row for target in targets for row in judge(workload, ours, target)]
    benchmark.extra_info["rows"] = [row._asdict() for row in rows]
    return rows


def judge(workload: str, ours: Contender, target: Target) -> list[Row]:
    """One row for the best rival, and one for each that is not installed."""
    measured = [peer for peer in target.rivals if peer.run is not None]
    best = min(measured, key=lambda peer: peer.median, default=None)
    pairs = list(zip(ours.seconds, best.seconds, strict=False)) if best else []
    ratio = statistics.median(theirs / mine for mine, theirs in pairs) if best else None
    if target.ratio is not None:
        goal, met = f"{target.ratio:g}×", best and ratio >= target.ratio
    elif target.extra_seconds is not None:
        extra = statistics.median(mine - theirs for mine, theirs in pairs) if best else None
        goal, met = f"+{target.extra_seconds:g} s", best and extra <= target.extra_seconds
    elif target.seconds is not None:
        goal, met = f"{target.seconds:g} s", ours.median <= target.seconds
    else:
        goal, met = "", None
    rows = [
        Row(workload, str(ours), peer.name, "", goal, "not measured")
        for peer in target.rivals
        if peer.run is None
    ]
    if best or not target.rivals:
        peer, shown = (
            (f"{best.name}, {best}", f"{ratio:,.{1 if ratio >= 1 else 2}f}×") if best else ("", "")
        )
        verdict = "" if met is None else "met" if met else "missed"
        rows.insert(0, Row(workload, str(ours), peer, shown, goal, verdict))
    return rows


def table(rows: Sequence[Row]) -> list[str]:
    """The lines of a Markdown table."""
    cells = [[name.replace("_", " ") for name in Row._fields], *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]


def _scaled(value: float, units: list[tuple[float, str]]) -> str:
    size, suffix = next((unit for unit in units if value >= unit[0]), units[-1])
    return f"{value / size:.3g}{suffix}" if value / size < 999 else f"{value / size:.0f}{suffix}"
