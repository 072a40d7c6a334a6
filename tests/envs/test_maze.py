import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import MAPS

import fastrl
from fastrl import envs

from .helpers import DRAWING, transitions

ROWS = DRAWING.splitlines()


@pytest.mark.parametrize(
    "typed",
    [
        "\n    " + "\n    ".join(ROWS) + "\n    ",
        "\n\t\t".join(ROWS),
        "\n\n".join(ROWS),
        "  \n".join(ROWS) + "\N{NO-BREAK SPACE}",
        "\N{BYTE ORDER MARK}" + "\r\n".join(ROWS) + "\r\n",
        "\N{BYTE ORDER MARK}\r  " + "\r".join(ROWS),
    ],
    ids=["indented", "tabs", "blank lines", "trailing space", "Windows", "carriage returns"],
)
def test_a_maze_reads_the_same_however_it_is_typed(typed, tmp_path):
    (path := tmp_path / "maze.txt").write_bytes(typed.encode())
    for drawing in (typed, path, iter(typed.splitlines(keepends=True))):
        assert envs.maze(drawing).draw() == DRAWING


def test_the_best_path_avoids_walls_and_traps():
    maze = envs.maze("S.X.G\n.###.\n.....", step_reward=-1, goal_reward=5, trap_reward=-20)
    solution = fastrl.solve(maze, gamma=1)
    assert maze.draw(solution.policy) == "↓←X→G\n↓###↑\n→→→→↑"
    assert solution.v[0] == pytest.approx(-7 + 5)
    assert solution.q[1].tolist() == pytest.approx([-4, -20, -4, -3])


def test_traps_can_lead_back_to_the_start():
    maze = envs.maze("..G\nX.S", trap_reward=-3, traps_restart=True)
    env = maze.to_gymnasium()
    env.reset()
    assert [env.step(3)[:3] for _ in range(2)] == [(4, 0, False), (5, -3, False)]


def test_a_slip_goes_to_either_side():
    right = transitions(envs.maze("...\n.S.\n.#G", slip=0.2))[4, 1]
    np.testing.assert_allclose(right, [0, 0.1, 0, 0, 0.1, 0.8, 0, 0, 0], atol=1e-12)


def test_a_legend_reads_frozen_lake():
    maze = envs.maze(MAPS["8x8"], legend={"F": ".", "H": "X"}, trap_reward=0, slip=2 / 3)
    lake = fastrl.MDP.from_gymnasium(gym.make("FrozenLake8x8-v1"))
    v, expected = (fastrl.solve(mdp, gamma=0.99, tol=1e-9).v for mdp in (maze, lake))
    np.testing.assert_allclose(v, expected, atol=1e-8)


def test_a_legend_takes_any_character():
    legend = {" ": ".", "█": "#", "]": "#", "^": "X", "💰": "G"}
    assert envs.maze("  █S ]\n  █^💰█", legend=legend).draw() == "#S.#\n#XG#"


def test_several_starts_are_equally_likely():
    assert envs.maze("SG#GS").start.tolist() == [0.5, 0, 0, 0, 0.5]


def test_a_sealed_room_does_not_spoil_planning():
    maze = envs.maze("SG#..", step_reward=-1)
    assert fastrl.solve(maze, gamma=1).v.tolist() == pytest.approx([1, 0, 0, 0, 0])


def test_a_long_winding_maze():
    rows = ["." * 99, "#" * 98 + ".", "." * 99, "." + "#" * 98] * 25
    maze = envs.maze(["S" + rows[0][1:], *rows[1:-1], "G" + rows[-1][1:]], step_reward=-1)
    assert fastrl.solve(maze, gamma=1).v[0] == pytest.approx(-(50 * 100 - 2) + 1)


@pytest.mark.parametrize(
    ("drawing", "options", "message"),
    [
        ("\r\n  S.\r\n\r\n\t .t\r\n", {}, "drawing has 't' at line 4, column 4; expected '.' (f"),
        ("\N{BYTE ORDER MARK}S?G", {}, "'?' at line 1, column 2"),
        ("S . G", {}, "' ' at line 1, column 2"),
        ("\n  S..\n  ..\n  ..G", {}, "ragged at line 3, column 5: this row is 2 wide"),
        ("S...\n...\n..G", {}, "line 1, column 4: this row is 4 wide, but the one on line 2 is 3"),
        ("S #\n   \n# G", {"legend": {" ": "."}}, "ambiguous at line 3, column 1"),
        ("S. \n .G", {"legend": {" ": "."}}, "ambiguous at line 2, column 2"),
        (" \n\n", {}, "drawing is empty"),
        ("..G", {}, "drawing has no start; mark one with 'S'"),
        ("S..", {}, "drawing has no goal; mark one with 'G'"),
        ("\n S#\n #G", {}, "a goal at line 3, column 3 that no start leads to"),
        ("GSXG", {}, "a goal at line 1, column 4 that no start leads to"),
        ("SG#S", {}, "a start at line 1, column 4 that leads to no goal"),
        ("SGS", {"traps_restart": True}, "a second start at line 1, column 3"),
        ("SG", {"legend": {"wall": "#"}}, "legend has the key 'wall'"),
        ("SG", {"legend": {"W": "wall"}}, "legend['W'] is 'wall'"),
        ("SG", {"slip": -0.1}, "slip is -0.1"),
        ("SG", {"goal_reward": np.inf}, "goal_reward is inf"),
    ],
)
def test_what_is_wrong_is_named(drawing, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        envs.maze(drawing, **options)


@pytest.mark.parametrize("drawing", [None, b"SG", [["S", "G"]]])
def test_a_drawing_is_text(drawing):
    with pytest.raises(TypeError, match=re.escape(f"drawing is {drawing!r}; expected text")):
        envs.maze(drawing)
