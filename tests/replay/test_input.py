"""Input as people hold it gives the result of clean input; bad input changes nothing."""

import re
from collections import OrderedDict
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from fastrl import PrioritizedReplayBuffer, ReplayBuffer
from fastrl._replay import memory

from .helpers import assert_same, counted, counting, everything

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
STEP = {
    "obs": np.zeros(2, np.float32),
    "action": 0,
    "reward": 0.0,
    "next_obs": np.ones(2, np.float32),
    "terminated": False,
    "truncated": False,
}


def unaligned(array):
    return np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "list": lambda array: array.tolist(),
    "tensor": torch.tensor,
    "tensor with a gradient": lambda array: torch.tensor(array * 1.0, requires_grad=True),
    "strided": lambda array: np.stack([array, ~(array > 0)], -1).astype(array.dtype)[..., 0],
    "Fortran": lambda array: np.array(array, order="F"),
    "read-only and unaligned": unaligned,
    "big-endian": lambda array: np.array(array, array.dtype.newbyteorder(">")),
    "bfloat16": lambda array: torch.tensor(array).bfloat16(),
    "rows with gradients": lambda array: list(
        torch.tensor(np.atleast_1d(array * 1.0)).requires_grad_()
    ),
    "column of rows": lambda array: pd.Series(list(np.atleast_1d(array))),
    "masked": np.ma.masked_array,
    "objects": lambda array: np.array(array, object),
    **{dtype: lambda array, dtype=dtype: array.astype(dtype) for dtype in DTYPES[1:]},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_envs", [1, 3])
def test_any_form_gives_the_result_of_clean_input(form, n_envs):
    rng, lead = np.random.default_rng(0), (6, n_envs)[: 1 + (n_envs > 1)]
    obs, next_obs = rng.integers(100, size=(2, *lead, 2, 3)).astype(np.float32)
    actions, rewards = rng.integers(100, size=(2, *lead))
    columns = obs, actions, rewards.astype(np.float32), next_obs, *(rng.random((2, *lead)) < 0.5)
    clean, added, extended = (ReplayBuffer(20, (2, 3), n_envs=n_envs, gamma=0.9) for _ in "abc")
    clean.extend(*columns)
    extended.extend(*map(FORMS[form], columns))
    for step in zip(*columns, strict=True):
        added.add(*map(FORMS[form], step))
    assert_same(everything(clean).obs, obs.reshape(-1, 2, 3))
    assert_same(everything(added), everything(clean))
    assert_same(everything(extended), everything(clean))


def test_pandas_columns_and_axes_of_length_one():
    obs, actions, rewards, next_obs, *flags = counting(0, 4)
    buffer = ReplayBuffer(4, 2)
    buffer.extend(
        pd.DataFrame(obs), pd.Series(actions), rewards[:, None], next_obs[:, None], *flags
    )
    buffer.extend([], [], [], [], [], [])
    assert_same(everything(buffer), everything(counted(4, 4)))
    buffer.add(obs[:1], torch.tensor([[7]]), [Fraction(1, 2)], None, [True], 0)
    assert (buffer.take(4).actions, buffer.take(4).rewards) == (7, 0.5)


@pytest.mark.parametrize("container", [list, lambda rows: pd.Series(rows, dtype=object)])
@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_log_may_have_none_for_the_observation_after_termination(container, keyed, shape):
    a, b = ({"x": np.full(shape, x)} if keyed else np.full(shape, x) for x in (1, 2))
    steps = [(a, 0, 1, b, False, False), (b, 1, 1, None, True, False)]
    added, extended = (ReplayBuffer(5, {"x": shape} if keyed else shape) for _ in "ab")
    for step in steps:
        added.add(*step)
    extended.extend(*map(container, zip(*steps, strict=True)))
    with pytest.raises(TypeError, match=r"next_obs\[0\] is None"):
        extended.extend([a], [0], [0], container([None]), [False], [True])
    with pytest.raises(ValueError, match="obs has 1 rows but next_obs has 2"):
        extended.extend([a], [0], [0], container([a, None]), [False], [True])
    assert_same(everything(extended), everything(added))


@pytest.mark.parametrize(
    ("dtype", "obs"), [("u8", [2**63 + 1, 1]), ("i8", np.array([2**53 + 1, -1], object))]
)
def test_large_integers_do_not_pass_through_floats(dtype, obs):
    buffer = ReplayBuffer(1, 2, dtype)
    buffer.add(obs, 0, 2**24 + 1, obs, False, False)
    assert buffer.take(0).obs.tolist() == list(obs)
    assert buffer.take(0).rewards == 2**24


@pytest.mark.parametrize("dtype", [*DTYPES, "c8", "c16", "g", ">f4"])
def test_every_dtype_and_size_comes_back_unchanged(dtype):
    rng = np.random.default_rng(0)
    for size in [*range(1, 35), 63, 64, 65, 255, 256, 257, 1023, 1024]:
        obs, actions, next_obs = (rng.random((3, 5, size)) * 3).astype(int).astype(dtype)
        buffer = ReplayBuffer(4, size, dtype, action_shape=size, action_dtype=dtype)
        buffer.extend(obs, actions, np.ones(5), next_obs, np.zeros(5), np.zeros(5))
        batch = everything(buffer)
        assert batch.obs.dtype == batch.actions.dtype == np.dtype(dtype).newbyteorder("=")
        got = batch.obs, batch.actions, batch.next_obs
        np.testing.assert_array_equal(got, (obs[1:], actions[1:], next_obs[1:]))


EDGES = [sign * 2**bits + k for sign in (1, -1) for bits in (7, 8, 16, 25, 31, 32) for k in (-1, 0)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_value_is_stored_if_it_fits_and_refused_otherwise(dtype):
    values = [
        *EDGES,
        0,
        1,
        2,
        -(2**63),
        2**63 - 1,
        2**63,
        2**64 - 1,
        2**64,
        0.5,
        -0.0,
        1e39,
        1e300,
        np.inf,
        np.nan,
    ]
    for value in values:
        with np.errstate(all="ignore"):
            forms = [value, float(value), np.float32(value), np.array(value), np.array([value])]
            forms += [np.array([value]).astype(kind)[0] for kind in "iI" if abs(value) < 2**33]
        for form in forms:
            exact = np.ravel(form).tolist()[0]
            if dtype[0] == "f":
                fits = not float(np.finfo(dtype).max) < abs(exact) < np.inf
                if fits and isinstance(exact, int):
                    fits = float(np.array(exact, dtype)) == exact
            else:
                low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
                fits = low <= exact <= high and exact == int(exact)
            buffer = ReplayBuffer(1, (), dtype)
            if fits:
                buffer.add(form, 0, 0, 0, False, False)
                np.testing.assert_array_equal(buffer.take(0).obs, np.array(exact, dtype))
            else:
                with pytest.raises(ValueError, match=r"^obs(\[0\])? is"):
                    buffer.add(form, 0, 0, 0, False, False)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"obs": np.zeros(3, np.float32)}, ValueError, "obs has shape (3,); expected (2,)"),
        ({"obs": 0.0}, ValueError, "obs has shape (); expected (2,)"),
        ({"obs": (np.zeros(2), {})}, ValueError, "obs cannot be read as an array"),
        ({"obs": {"a": 1}}, TypeError, "obs is a dict"),
        ({"next_obs": np.zeros((2, 1))}, ValueError, "next_obs has shape (2, 1)"),
        ({"next_obs": np.array([0, 1e300])}, ValueError, "next_obs[1] is 1e+300"),
        ({"next_obs": None}, TypeError, "next_obs is None"),
        ({"action": 0.5}, ValueError, "action is 0.5; expected a whole number"),
        ({"action": "left"}, TypeError, "action is 'left'"),
        ({"action": 10**400}, ValueError, "action is inf"),
        ({"reward": np.nan}, ValueError, "reward is nan; expected a finite number"),
        ({"reward": np.float32("inf")}, ValueError, "reward is inf"),
        ({"reward": 1e39}, ValueError, "reward is 1e+39"),
        ({"reward": 1j}, TypeError, "reward is 1j"),
        ({"terminated": 2}, ValueError, "terminated is 2; expected True, False, 0 or 1"),
        ({"truncated": {}}, TypeError, "truncated is a dict"),
    ],
)
def test_a_bad_step_is_refused_and_changes_nothing(change, error, message):
    buffer, untouched = (counted(3, 5, n_steps=2, gamma=0.5) for _ in "ab")
    with pytest.raises(error, match=re.escape(message)):
        buffer.add(**STEP | change)
    for each in buffer, untouched:
        each.extend(*counting(5, 6))
    assert_same(buffer.sample(50), untouched.sample(50))


def test_a_fault_in_the_last_row_keeps_out_all_rows():
    buffer = ReplayBuffer(10, 2, "uint8")
    obs, actions, rewards, next_obs, *flags = counting(0, 5)
    with pytest.raises(ValueError, match=r"next_obs\[4, 0\] is 256.0; .* stores uint8"):
        buffer.extend(obs, actions, rewards, next_obs + 251, *flags)
    with pytest.raises(ValueError, match=r"actions has shape \(4,\); expected \(5,\)"):
        buffer.extend(obs, actions[:4], rewards, next_obs, *flags)
    rewards[4] = np.nan
    with pytest.raises(ValueError, match=r"rewards\[4\] is nan"):
        buffer.extend(obs, actions, rewards, next_obs, *flags)
    with pytest.raises(ValueError, match="call add"):
        buffer.extend(*STEP.values())
    assert len(buffer) == 0


def test_several_envs_need_their_axis():
    with pytest.raises(ValueError, match=re.escape("obs has shape (2,); expected (2, 2)")):
        ReplayBuffer(4, 2, n_envs=2).add(**STEP)


def test_dict_observations():
    buffer = ReplayBuffer(5, {"image": (2, 2), "id": ()}, {"id": "int8", "image": torch.uint8})
    obs = {"id": 3, "image": np.eye(2)}
    buffer.add(obs, 0, 0, OrderedDict(obs), False, False)
    buffer.extend([obs], [0], [0], {"id": [3], "image": [np.eye(2)]}, [0], [0])
    expected = {"image": np.array([np.eye(2)] * 2, np.uint8), "id": np.array([3, 3], np.int8)}
    assert_same((everything(buffer).obs, everything(buffer).next_obs), (expected, expected))
    for bad, error, message in [
        ({"id": 3}, ValueError, "next_obs has keys ['id']; expected ['image', 'id']"),
        (obs | {"more": 1}, ValueError, "next_obs has keys"),
        (obs | {"id": 300}, ValueError, "next_obs['id'] is 300"),
        (np.eye(2), TypeError, "expected a dict with keys"),
    ]:
        with pytest.raises(error, match=re.escape(message)):
            buffer.add(obs, 0, 0, bad, False, False)
    assert len(buffer) == 2


ANYTHING = st.recursive(
    st.none()
    | st.integers()
    | st.floats()
    | st.text(max_size=2)
    | hnp.arrays(hnp.scalar_dtypes(), hnp.array_shapes(min_dims=0, min_side=0, max_side=2)),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=1), inner),
    max_leaves=3,
)


@settings(max_examples=300)
@given(st.sampled_from(list(STEP)), ANYTHING)
def test_any_value_is_either_stored_or_refused_by_name(name, value):
    buffer, fault = ReplayBuffer(2, 2), ""
    try:
        buffer.add(**STEP | {name: value})
    except (TypeError, ValueError) as error:
        fault = str(error)
    assert fault.startswith(name) if fault else len(buffer) == 1
    assert not (fault and len(buffer))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"capacity": 0}, ValueError, "capacity is 0"),
        ({"capacity": 3, "n_envs": 4}, ValueError, "capacity is 3; expected a whole number from 4"),
        ({"obs_shape": (2, -1)}, ValueError, "obs_shape[1] is -1"),
        ({"obs_shape": None}, TypeError, "obs_shape[0] is None"),
        ({"obs_shape": (1,) * 40}, ValueError, "obs_shape has 40 axes"),
        ({"obs_shape": {}}, ValueError, "obs_shape has keys []"),
        ({"obs_shape": {"a": {"b": 1}}}, TypeError, "obs_shape['a']"),
        ({"obs_shape": {"a": 1}, "obs_dtype": {"b": "f4"}}, ValueError, "obs_dtype has keys"),
        ({"obs_dtype": object}, TypeError, "obs_dtype is <class 'object'>"),
        ({"action_dtype": "text"}, TypeError, "action_dtype is 'text'"),
        ({"n_steps": 3}, ValueError, "n_steps is 3, which needs gamma"),
        ({"autoreset_mode": True}, ValueError, "autoreset_mode is True; expected one of"),
        ({"gamma": 1.5}, ValueError, "gamma is 1.5"),
        ({"frame_stack": 3}, ValueError, "obs_shape is (2,) and frame_stack is 3"),
        ({"obs_shape": (84, 84), "frame_stack": 4}, ValueError, "the shape of a whole stack"),
        ({"obs_shape": (84, 84, 4), "frame_stack": 4}, ValueError, "along the first axis"),
        ({"priority_exponent": -1}, ValueError, "priority_exponent is -1"),
        ({"capacity": 2**50}, MemoryError, "which needs 45,088,768.0 GiB"),
        ({"obs_shape": (2**40, 2**40)}, ValueError, "entries; expected at most"),
    ],
)
def test_bad_settings(change, error, message):
    with pytest.raises(error, match=re.escape(message)):
        PrioritizedReplayBuffer(**{"capacity": 10, "obs_shape": 2} | change)


def test_a_pool_that_cannot_grow_keeps_what_it_has(monkeypatch):
    buffer = ReplayBuffer(100, (4, 1), frame_stack=4)
    limit = buffer.nbytes + 1200  # a hundred frames more
    monkeypatch.setattr(memory, "installed", lambda: limit)
    unrelated, zeros = np.arange(800.0).reshape(2, 100, 4, 1), np.zeros(100)
    columns = unrelated[0], zeros, zeros, unrelated[1], zeros, zeros
    for many in buffer.extend, partial(buffer.add_from, zeros):
        with pytest.raises(MemoryError, match=r"obs has 100 rows.*add fewer"):
            many(*columns)
    assert not len(buffer)
    with pytest.raises(MemoryError, match="so few frames shared"):
        [buffer.add(*step) for step in zip(*columns, strict=True)]
    assert limit - 8 * 12 < buffer.nbytes <= limit
    np.testing.assert_array_equal(everything(buffer).next_obs, unrelated[1, : len(buffer)])


def test_a_batch_that_the_machine_cannot_hold_is_refused():
    buffer = ReplayBuffer(1, 1000)
    buffer.add(np.zeros(1000), 0, 0, None, True, False)
    with pytest.raises(ValueError, match=r"batch_size asks for a batch of .* GiB"):
        buffer.sample((2**31, 2**31))
