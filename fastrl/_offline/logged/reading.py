"""Read a table with named columns into checked episodes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._core.transitions import Transitions
from ..._mdp import columns as cells
from ..._mdp.by_label import is_pandas
from ..._mdp.labels import Labels, Numbers, as_labels
from ..._utils import checks as check
from ..._utils.messages import brief, shortened
from ...kernels.compiler.jit import Array
from . import ordering
from .episodes import Episodes

_OPTIONAL = "time", "next_state", "terminated", "probability"
_COMPOUND = "episode", "state", "next_state", "action"
_SPARSE = 2**16  # Numbers from here on are codes, such as postcodes, unless most of them occur.
_SPARSE_PAIRS = 2**20  # So are those of actions that would make the tables larger than this.
_NO_EPISODES = (
    ". Add one that is constant for one long run, or that numbers the rows if each stands alone"
)


def read(table: Any, headings: dict[str, Any], n_states: Any, n_actions: Any) -> Episodes:
    """`headings` gives the heading for each argument of `Dataset` that names a column."""
    if is_pandas(table) and (levels := _index_levels(table)):
        table = table.reset_index(levels)
    # To overlook a column with one of these very names would silently give another result.
    for name in "next_state", "terminated":
        if headings[name] is None and _matching(name, _headings(table)):
            headings = headings | {name: name}
    all_terminate = headings["terminated"] is True
    is_column = not isinstance(headings["terminated"], bool)
    given = _columns(table, headings if is_column else headings | {"terminated": None})
    # Messages call each column by its argument, and add the user's heading if that differs.
    with _located(headings):
        episode, names = ordering.episode_numbers("episode", given["episode"])
    with _located(headings, episode, names):
        times = ordering.time_ranks("time", given["time"]) if "time" in given else None
        order, first = ordering.sorted_rows(episode, times)
        ends = np.zeros(len(order), bool)
        ends[first[1:] - 1] = True
        if times is not None:
            _require_distinct_times(times.take(order), ends, order, given["time"])
        terminated = ends & all_terminate
        if "terminated" in given:
            terminated = cells.flags("terminated", given["terminated"]).take(order)
            for k in np.flatnonzero(terminated & ~ends)[:1]:
                raise ValueError(
                    f"terminated[{order[k]}] is set, but row {order[k + 1]} comes later in time; "
                    "expected no row after termination. Give each episode a name of its own"
                )
        state, next_state, states = _states(given, n_states, order, ends)
        sparse = min(_SPARSE, _SPARSE_PAIRS // len(states))
        (action,), actions = _numbered({"action": given["action"]}, n_actions, "n_actions", sparse)
        reward = cells.numbers("reward", given["reward"]).astype(np.float64, copy=False)
        check.require("reward", reward, np.isfinite(reward), "a finite number, and no empty cell")
        probability = None
        if "probability" in given:
            chances = cells.numbers("probability", given["probability"]).astype(np.float64)
            expected = "the logged action's probability, above 0 and at most 1"
            check.require("probability", chances, (chances > 0) & (chances <= 1 + 1e-6), expected)
            probability = chances.take(order)
    check.table_size(len(states), len(actions))
    steps = state, action.take(order), reward.take(order), next_state
    rows = Transitions(*steps, terminated, ends & ~terminated)
    return Episodes(rows, probability, first, names, (states, actions))


def _columns(table: Any, headings: dict[str, Any]) -> dict[str, Any]:
    """The table's columns by argument, with one length. Several headings give tuples."""
    present = _headings(table)

    def column(name: str, heading: Any) -> Any:
        if not isinstance(heading, str | int | tuple) or isinstance(heading, bool):
            hint = _NO_EPISODES if name == "episode" and heading is None else ""
            raise TypeError(f"{name} is {brief(heading)}; expected the name of a column{hint}")
        if len(matches := _matching(heading, present)) != 1:
            raise ValueError(
                f"{name} is {brief(heading)}, but table has {len(matches) or 'no'} such columns; "
                f"its columns are {shortened(', '.join(map(brief, present)), 300)}"
                + (". Give pandas the file's sep= or skiprows=" if len(present) == 1 else "")
            )
        found = table[matches[0]]
        if isinstance(found, str | bytes | Mapping) or not hasattr(found, "__len__"):
            raise TypeError(f"table[{brief(heading)}] is {brief(found)}; expected a column")
        return cells.from_polars(found)

    given: dict[str, Any] = {}
    for name, heading in headings.items():
        if isinstance(heading, list) and heading and name in _COMPOUND:
            parts = {f"table[{brief(part)}]": column(name, part) for part in heading}
            check.same_length(**parts)
            given[name] = ordering.tuples(name, list(parts.values()))
        elif heading is not None or name not in _OPTIONAL:
            given[name] = column(name, heading)
    check.same_length(**{f"table[{brief(headings[name])}]": x for name, x in given.items()})
    given = cells.without_empty_tail(given)
    if not len(given["episode"]):
        raise ValueError("table has no rows; expected at least one")
    return given


def _matching(heading: Any, present: list[Any]) -> list[Any]:
    """The equal headings, or else those that differ only in case and in spaces around them."""

    def folded(text: Any) -> Any:
        return text.strip().casefold() if isinstance(text, str) else text

    equal = [other for other in present if other == heading]
    return equal or [other for other in present if folded(other) == folded(heading)]


def _index_levels(table: Any) -> list[Any]:
    """The names of the columns that a pandas frame holds in its index."""
    present = _headings(table)
    return [name for name in table.index.names if name is not None and name not in present]


def _headings(table: Any) -> list[Any]:
    if isinstance(table, Mapping):
        return list(table)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return list(table.dtype.names)
    if hasattr(type(table), "columns") and hasattr(table, "__len__"):
        return list(getattr(table, "column_names", table.columns))
    raise TypeError(
        f"table is {brief(table)}; expected a data frame or a dict of columns. "
        "To read a file, use pandas.read_csv"
    )


@contextmanager
def _located(
    headings: dict[str, Any], episode: Array | None = None, names: Any = None
) -> Iterator[None]:
    """Rewrite an error's "reward[7]" to name the column, the row and the episode."""

    def place(match: re.Match[str]) -> str:
        name, row = match[1], int(match[2])
        heading = "" if headings[name] == name else f" (column {brief(headings[name])})"
        within = "" if episode is None else f" of episode {brief(names.item(episode[row]))}"
        return f"{name}{heading} in row {row}{within}"

    try:
        yield
    except (ValueError, IndexError, TypeError) as error:
        error.args = (re.sub(rf"^({'|'.join(headings)})\[(\d+)\]", place, str(error)),)
        raise


def _require_distinct_times(times: Array, ends: Array, order: Array, column: Any) -> None:
    for k in np.flatnonzero((times[1:] == times[:-1]) & ~ends[:-1])[:1]:
        value = getattr(column, "iloc", column)[order[k]]
        raise ValueError(
            f"time[{order[k + 1]}] is {shortened(value, 60)}, as in row {order[k]}; "
            "expected one row for each time of an episode"
        )


def _states(
    given: dict[str, Any], size: Any, order: Array, ends: Array
) -> tuple[Array, Array, Labels]:
    """The states and the next states in `order`, and their labels."""
    columns: dict[str, Any] = {
        name: given[name] for name in ("state", "next_state") if name in given
    }
    is_last = np.zeros_like(ends)
    is_last[order[ends]] = True
    arrays, labels = _numbered(columns, size, "n_states", _SPARSE, is_last)
    state = arrays[0].take(order)
    following = np.where(ends, -1, np.roll(state, -1))
    if len(arrays) == 1:
        return state, following, labels
    next_state = arrays[1].take(order)
    for k in np.flatnonzero((next_state != following) & ~ends)[:1]:
        raise ValueError(
            f"next_state[{order[k]}] is {labels.name(next_state[k])}, but the episode goes on "
            f"from {labels.name(following[k])} in row {order[k + 1]}; is a row missing?"
        )
    return state, next_state, labels


def _numbered(
    columns: dict[str, Any], size: Any, size_name: str, sparse: int, is_last: Any = False
) -> tuple[list[Array], Labels]:
    """Checked numbers for the columns' labels. An empty next state of a last row gets −1."""
    size = None if size is None else check.count(size_name, size, 1, check.MAX_PAIRS)
    arrays, labels = cells.numbered(columns, size, size_name, is_last)
    if labels is not None:
        return _sorted(arrays, labels, next(iter(columns.values())))
    for k, (name, array) in enumerate(zip(columns, arrays, strict=True)):
        absent = is_last & ~(array >= 0) if k else False
        if array.dtype.kind == "f":
            check.require(name, array, ~np.isnan(array) | absent, "a label, and no empty cell")
        arrays[k] = check.indices(name, array, size or 2**62, absent)
        if k:
            arrays[k] = np.where(absent, -1, arrays[k])
    size_seen = int(max(array.max() for array in arrays)) + 1
    if size is None and size_seen > sparse:
        known = np.unique(np.concatenate(arrays))
        if 4 * len(known := known[known >= 0]) < size_seen:
            return [np.where(x < 0, -1, known.searchsorted(x)) for x in arrays], as_labels(known)
    return arrays, Numbers(size or size_seen)


def _sorted(arrays: list[Array], labels: Labels, column: Any) -> tuple[list[Array], Labels]:
    """Text comes in the order of its first rows, on which no result should depend."""
    known = list(labels)
    is_numeric = all(np.asarray(x).dtype.kind in "biuf" for x in (known[0], known[-1]))
    if is_numeric or cells.is_categorical(column):
        return arrays, labels
    order = sorted(range(len(known)), key=lambda k: (str(known[k]), repr(known[k])))
    number = np.append(np.argsort(order), -1)
    return [number.take(x) for x in arrays], as_labels([known[k] for k in order])
