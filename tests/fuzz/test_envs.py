import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrl
from fastrl import envs

from .harness import fuzz
from .test_planning import described, used

# In place of the defaults: a value for each None, arrays for tuples, and smaller sizes
GOOD = {
    "blackjack": {"start": np.array([13, 2, 1])},
    "boyan_chain": {},
    "car_rental": {"capacity": 3, "max_move": 1, "start": 2},
    "cliff_walking": {"slip": 0.25},
    "corner_gridworld": {},
    "gambler": {"goal": 6, "start": 2},
    "jump_gridworld": {},
    "maximization_bias": {"n_rewards": 5},
    "maze": {"drawing": "S.X\nW.G", "legend": {"W": "#"}},
    "random_walk": {"start": 2},
    "windy_gridworld": {"gust": 0.5},
}
ACCEPTS = {
    "natural_reward rental_reward move_cost step_reward goal_reward": "negative",
    "left_reward right_reward goal_velocity wind": "negative",
    "requests returns": "fraction huge",
    "wind": "length huge",
    "start goal target": "iterator",
    "start": "dict",
}


def defaults(function):
    found = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    found |= {"time_limit": 9} if "time_limit" in found else {}
    return {
        name: np.array(value) if type(value) is tuple else value for name, value in found.items()
    }


@pytest.mark.parametrize("name", GOOD)
def test_problems(name):
    make = getattr(envs, name)
    fuzz(
        used(make),
        defaults(make) | GOOD[name],
        result=described,
        accepts=ACCEPTS,
        unnamed=["wind"] * ("wind" in name),
    )


def test_jumps():
    def make(cell, target, reward):
        return envs.jump_gridworld(jumps={(0, cell): (target, reward)})

    arguments = {"cell": 1, "target": np.array([2, 3]), "reward": 1.5}
    options = {"accepts": ACCEPTS, "in_place": ["cell"], "unnamed": ["cell"]}
    fuzz(used(make), arguments, result=described, **options)


@pytest.mark.parametrize("make", [envs.acrobot, envs.cart_pole, envs.mountain_car])
def test_classic_control(make):
    fuzz(make, defaults(make), result=lambda env: (env.state, env.time_limit), accepts=ACCEPTS)


GRID = envs.maze("S.X\n#.G")


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        (GRID.state, {"row": 1, "column": 2}),
        (GRID.cell, {"state": 4}),
        (GRID.draw, {"policy": np.arange(6) % 4, "agent": 1}),
        (GRID.draw, {"policy": np.full((6, 4), 0.25)}),
        (envs.car_rental(3).state, {"first": 1, "second": 2}),
        (envs.car_rental(3).cars, {"state": 5}),
        (envs.blackjack().state, {"total": 21, "dealer": 2, "usable_ace": True, "natural": False}),
    ],
)
def test_methods(method, arguments):
    fuzz(method, arguments, accepts={"policy": "unused"})


def test_render_modes():
    fuzz(GRID.to_gymnasium, {"render_mode": "ansi"}, result=lambda env: env.render_mode)


def started():
    env = GRID.to_gymnasium()
    env.reset(seed=0)
    return env


def position(env):
    return env._state, env._steps, str(env.np_random.bit_generator.state)


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        (lambda env, action: env.step(action), {"action": 1}),
        (lambda env, state: env.reset(options={"state": state}), {"state": 1}),
        (lambda env, options: env.reset(options=options), {"options": {"state": 1}}),
    ],
)
def test_a_model_as_an_env(call, arguments):
    accepts = {"action": "boolean", "state": "None", "options": "None dict"}  # as in Gymnasium
    fuzz(call, arguments, subject=started, state=position, accepts=accepts)


def distances(rows, sources):
    """Steps from the nearest of `sources` to each cell, around walls and traps."""
    open_cells = {(y, x) for y, row in enumerate(rows) for x, c in enumerate(row) if c in ".SG"}
    found = {(y, x): 0 for y, x in open_cells if rows[y][x] == sources}
    for y, x in (queue := list(found)):
        for cell in {(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)} & open_cells - found.keys():
            found[cell] = found[y, x] + 1
            queue.append(cell)
    return found


@st.composite
def drawings(draw):
    height, width = draw(st.integers(1, 5)), draw(st.integers(2, 6))
    cells = draw(
        st.lists(st.sampled_from("......##X"), min_size=height * width, max_size=height * width)
    )
    places = st.lists(st.integers(0, len(cells) - 1), min_size=2, max_size=4, unique=True)
    for k, place in enumerate(draw(places)):
        cells[place] = "SG"[k % 2]
    return ["".join(cells[k : k + width]) for k in range(0, len(cells), width)]


margins = st.text(" \t\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}", max_size=2)
line_ends = st.sampled_from(["\n", "\r\n", "\r", "\n \n", "\N{LINE SEPARATOR}"])


@settings(max_examples=150)
@given(drawings(), st.data())
def test_a_maze_has_the_shortest_paths_of_its_drawing(rows, data):
    text = "".join(
        data.draw(margins) + row + data.draw(margins) + data.draw(line_ends) for row in rows
    )
    to_goal, from_start = distances(rows, "G"), distances(rows, "S")
    if any(cell not in to_goal or cell not in from_start for cell in to_goal | from_start):
        with pytest.raises(ValueError, match=r"a (goal|start) at line \d+, column \d+"):
            envs.maze(text)
        return
    maze = envs.maze(text, step_reward=-1, goal_reward=-1, trap_reward=-100)
    assert maze.draw().splitlines() == rows
    expected = np.zeros(maze.shape)
    expected[tuple(zip(*to_goal, strict=True))] = list(to_goal.values())
    np.testing.assert_allclose(-fastrl.solve(maze, gamma=1).v, expected.ravel(), atol=1e-6)


characters = st.sampled_from("SG.#X \n\r\t\0\\]^-\ufeff\ud800é💰") | st.characters()
legends = st.dictionaries(characters, st.sampled_from(".#SGX"), max_size=3)


@settings(max_examples=400)
@given(
    drawings(),
    st.lists(st.tuples(st.integers(0, 40), characters), max_size=3),
    legends,
    st.booleans(),
)
def test_any_text_is_read_as_typed_or_refused_by_name(rows, typos, legend, as_lines):
    text = "\n".join(rows)
    for place, character in typos:
        text = text[:place] + character + text[place + 1 :]
    try:
        drawn = envs.maze(text.split("\n") if as_lines else text, legend=legend).draw()
    except ValueError as error:
        assert str(error).startswith(("drawing ", "legend"))  # noqa: PT017
    else:
        lines = (line.removeprefix("\ufeff").strip() for line in text.splitlines())
        assert drawn.split() == [line.translate(str.maketrans(legend)) for line in lines if line]
