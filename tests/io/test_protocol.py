"""What a class can count on when it joins the kinds."""

import numpy as np
import pytest

import fastrl
from fastrl._io.arrays import Pieces
from fastrl._io.kinds import KINDS, Kind
from fastrl._io.state import Savable

from ..replay.helpers import assert_same
from .helpers import reloaded
from .samples import forest


class Box(Savable):
    """It saves any fields, and `rebuild` stands for its way to read them."""

    def __init__(self, **fields):
        self.fields = fields

    def _state_dict(self):
        return self.fields

    @classmethod
    def _from_fields(cls, fields):
        return fields.given("rebuild")(fields)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(KINDS, "Box", Kind(__name__, version=3))


def test_plain_values_come_back_exactly(tmp_path):
    state = np.random.default_rng(0).bit_generator.state  # with integers of 128 bits
    value = [None, True, -0.0, 0.1, 5e-324, -np.inf, np.nan, "λ\0", (1, (2.0,), []), state, {}]
    assert repr(reloaded(Box(x=value), tmp_path, rebuild=lambda f: f["x"])) == repr(value)
    scalars = [np.float32(0.5), np.uint64(2**64 - 1), np.True_]
    assert reloaded(Box(x=scalars), tmp_path, rebuild=lambda f: f["x"]) == [0.5, 2**64 - 1, True]


def test_arrays_and_objects_nest(tmp_path):
    table = np.arange(24.0).reshape(2, 3, 4)
    shapes = {"a/b": table.T, "a": {"b": table[:, ::2]}, "": np.array(7), "none": table[:0]}
    box = Box(shapes=shapes, parts=[forest(), fastrl.ByVisits()])
    loaded, parts = reloaded(box, tmp_path, rebuild=lambda f: (f["shapes"], f["parts"]))
    assert_same(loaded, shapes)
    assert repr(parts) == repr(box.fields["parts"])


def test_arrays_are_streamed_and_read_in_place(tmp_path):
    records = np.array([(1, (2, 3)), (4, (5, 6))], [("n", "u2"), ("x", "f8", 2)])
    rows = Pieces(np.dtype("f4"), (3, 2), lambda: (np.full((n, 2), n) for n in (1, 2)))
    out, wide = np.zeros_like(records), np.zeros((3, 4))

    def rebuild(fields):
        fields.fill("records", out)
        fields.part("inner").fill("rows", wide[:, ::2])
        return fields.version, "inner" in fields, "empty" in fields, "absent" in fields

    box = Box(records=records, inner={"rows": rows}, empty=None)
    assert reloaded(box, tmp_path, rebuild=rebuild) == (3, True, False, False)
    assert out.tobytes() == records.tobytes()
    assert wide.tolist() == [[1, 0, 1, 0], [2, 0, 2, 0], [2, 0, 2, 0]]


def test_the_arguments_of_load_reach_nested_objects_and_none_is_ignored(tmp_path):
    def rebuild(fields):
        return fields["inner"] if "inner" in fields else (fields.given("env"), fields.given("x", 1))

    Box(inner=Box()).save(path := tmp_path / "box")
    assert fastrl.load(path, "Taxi-v4", rebuild=rebuild) == ("Taxi-v4", 1)
    with pytest.raises(TypeError, match="does not hold its env; pass env="):
        fastrl.load(path, rebuild=rebuild)
    with pytest.raises(TypeError, match="takes no polcy="):
        fastrl.load(path, "Taxi-v4", rebuild=rebuild, polcy=print)
    with pytest.raises(ValueError, match="does not fit the rebuild given: q is missing"):
        fastrl.load(path, rebuild=lambda fields: fields["q"])


@pytest.mark.parametrize("value", [print, {1: 2}, {"$kind": "MDP"}, np.array(["a"]), b"x", {1}])
def test_what_a_file_cannot_hold_is_named_before_anything_is_written(value, tmp_path):
    with pytest.raises(TypeError, match=r"settings\.0 is .*, which a file cannot hold"):
        Box(settings=[value]).save(tmp_path / "box")
    assert not list(tmp_path.iterdir())
