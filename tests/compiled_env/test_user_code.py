"""The values that a user's compiled code keeps, and the stores that it may not make."""

import pickle
import sys
from collections import namedtuple
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core import event
from numba.experimental import jitclass
from numba.extending import overload, register_jitable

import fastrl
from fastrl.kernels.compiler import from_dtype, types
from fastrl.kernels.compiler.rounding import refuse_rounding
from fastrl.kernels.compiler.user_code import frozen

THIS = sys.modules[__name__]
Costs = namedtuple("Costs", ["table", "helper"])
PRICE, SMALL, LARGE = 1.0, np.ones(3), np.ones((1000, 200), order="F")
RECORD = np.ones(1, np.dtype([("flag", "?"), ("price", "f8")], align=True))[0]
shop = ModuleType("shop")
shop.aisle = ModuleType("shop.aisle")
shop.aisle.price, shop.discount = 1.0, 1.0


@numba.njit
def price():
    return PRICE


@numba.njit("f8(i8)")
def declared_price(depth):
    return declared_price(depth - 1) if depth else PRICE


@register_jitable
def jitable_price():
    return PRICE


@numba.njit
def discount_of(module):
    return module.discount


shop.helper, COSTS = price, Costs(SMALL, 0)


@pytest.fixture
def set_prices():
    def set_all(value):
        THIS.PRICE = SMALL[0] = LARGE[999, 1] = RECORD["price"] = value
        shop.aisle.price = shop.discount = value

    yield set_all
    set_all(1.0)


def test_every_way_to_read_a_value_gives_the_present_one(set_prices):
    @numba.njit
    def read():
        helpers = price(), declared_price(2.0), jitable_price(), shop.helper()
        arrays = SMALL[0], LARGE[999, 1], RECORD["price"], COSTS.table[0]
        return (PRICE, closed, shop.aisle.price, discount_of(shop), *helpers, *arrays)

    copies = []
    for closed in 1.0, 2.0:
        set_prices(closed)
        copies.append(frozen("read", read))
    set_prices(closed := 3.0)
    assert [set(copy()) for copy in copies] == [{1}, {2}]
    set_prices(closed := 1.0)
    assert frozen("read", read) is frozen("copy", copies[0]) is copies[0]


@pytest.mark.parametrize(
    "values", [(0.0, -0.0), (1, 1.0), (1, True), (np.zeros(2), np.zeros(2, int))]
)
def test_values_that_are_only_equal_are_kept_apart(values):
    def returning(value):
        return frozen("function", lambda: value)

    assert returning(values[0]) is returning(values[0]) is not returning(values[1])


@numba.vectorize
def ufunc_price(x):
    return PRICE


@numba.cfunc("f8(f8)")
def c_price(x):
    return PRICE


@jitclass([])
class Till:
    def __init__(self):
        pass

    def price(self):
        return PRICE


def overloaded_price():
    pass


@overload(overloaded_price)
def _overloaded_price():
    return lambda: PRICE


@pytest.mark.parametrize("helper", [ufunc_price, c_price, Till, overloaded_price])
def test_a_helper_that_cannot_be_copied_is_refused_after_a_change(helper, set_prices):
    def read():
        return helper

    assert frozen("read", read) is frozen("read", read)
    set_prices(2.0)
    with pytest.raises(ValueError, match=f"a variable that {helper.__name__} reads has changed"):
        frozen("read", read)


def reset(state, rng):
    return 0


@numba.njit
def sell(state, action, rng):
    return 0, price() + shop.discount + SMALL[0], True


def market():
    return fastrl.CompiledEnv(reset, sell, state=[0], n_actions=1, n_states=1)


def reward(env):
    running = env.to_gymnasium()
    running.reset()
    return running.step(0)[1]


def test_an_env_and_its_pickle_keep_their_values_and_compile_once(set_prices):
    cheap = market()
    set_prices(2.0)
    dear = market()
    with event.install_recorder("numba:compile") as compilations:
        envs = [cheap, dear, market(), pickle.loads(pickle.dumps(cheap))]
        fastrl.check_env(cheap, steps=5)
    assert list(map(reward, envs)) == [3, 6, 6, 3]
    assert not compilations.buffer
    assert envs[2]._code is dear._code


def test_features_and_their_pickle_keep_their_values_and_compile_once(set_prices):
    def make():
        return fastrl.FunctionFeatures(numba.njit(lambda s: (price(), SMALL[0])), n_states=1)

    cheap = make()
    set_prices(2.0)
    dear = make()
    with event.install_recorder("numba:compile") as compilations:
        features = [cheap, dear, make(), pickle.loads(pickle.dumps(cheap))]
    assert [each(0).tolist() for each in features] == [[1, 1], [2, 2], [2, 2], [1, 1]]
    assert not compilations.buffer
    assert features[3] == cheap != dear == features[2]


def test_a_generator_is_frozen_too(set_prices):
    @numba.njit
    def outcomes(n):
        for _ in range(n):
            yield price()

    assert list(outcomes(1)) == [1]
    set_prices(2.0)
    assert list(frozen("outcomes", outcomes)(2)) == [2, 2]


@numba.njit
def add(amount, row):
    row[0] += amount


@numba.njit
def tail(row):
    return row[1:]


@numba.njit
def halved(n):
    row = np.zeros(2, np.int64)
    row[0] = n / 2
    return row


@register_jitable
def add_half(row):
    add(row=row, amount=0.5)


@numba.njit("void(i8[:], i8)")
def add_whole(row, amount):
    row[0] += amount


shop.add = add


def through_a_result(state):
    tail(state)[0] = 0.5


def through_a_loop(state):
    for row in state.reshape(1, 2):
        row[0] = 0.5


def through_flat(state):
    state.flat[0] = 0.5


def through_a_new_array(state):
    state[:] = halved(3)


def through_a_field(state):
    add(0.5, state["stock"])


@numba.njit
def age(state):
    state.day += 0.5


def scratch(state):
    state[0] = halved(3)[0]
    other = np.zeros(2, np.int64)
    add(0.5, other)
    state[1] = other[state[0]]


def mixed(state):
    state.cash += 0.5
    add(1, state.stock)


ROW = types.int64[::1]
SHOP = from_dtype(np.dtype([("day", "i8"), ("cash", "f8"), ("stock", "i4", 2)]))


@pytest.mark.parametrize(
    ("function", "state", "culprit"),
    [
        (lambda state: add_half(state[::2]), ROW, "add"),
        (lambda state: shop.add(*(0.5, state)), ROW, "add"),
        (lambda state: state.fill(0.5), ROW, "<lambda>"),
        (lambda state: np.clip(state, 0.5, 2, out=state), ROW, "<lambda>"),
        (lambda state: add_whole(state, 0.5), ROW, "<lambda>"),
        (through_a_result, ROW, "through_a_result"),
        (through_a_loop, ROW, "through_a_loop"),
        (through_flat, ROW, "through_flat"),
        (through_a_new_array, ROW, "halved"),
        (through_a_field, SHOP, "add"),
        (lambda state: age(state), SHOP, "age"),
    ],
)
def test_a_float_is_refused_on_any_way_into_integers(function, state, culprit):
    with pytest.raises(ValueError, match=f"^{culprit} puts a float into integers of state"):
        refuse_rounding(frozen("function", function), state)


@pytest.mark.parametrize(
    ("function", "state"), [(scratch, ROW), (mixed, SHOP), (through_a_result, types.float64[::1])]
)
def test_other_stores_are_allowed(function, state):
    refuse_rounding(frozen("function", function), state)


def test_an_env_whose_helper_drops_a_fraction_is_refused():
    def step(state, action, rng):
        add(0.5 * action, state)
        return 0, -1.0, False

    with pytest.raises(ValueError, match="add puts a float into integers of state"):
        fastrl.CompiledEnv(reset, step, state=[0], n_actions=2, n_states=1)


def test_a_block_of_python_still_runs():
    log = []

    def note():
        log.append(PRICE)

    def step(state):
        with numba.objmode():
            note()

    refuse_rounding(copy := frozen("step", step), ROW)
    copy(np.zeros(1, np.int64))
    assert log == [1]
