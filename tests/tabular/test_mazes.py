import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import dynaloop as dl
from dynaloop.worlds.maze import Maze, read_maze

PLAIN = "S.#G\n..#.\n....\n"


def shortest_path(env):
    mdp = dl.known_model(env)
    return round(1 + np.log(mdp.start_value(dl.solve(mdp, 0.9).values)) / np.log(0.9))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [n for n in gym.registry if "dynaloop/" in n and "Cart" not in n])
def test_discrete_worlds_pass_the_env_checker(name):
    check_env(gym.make(name, **{"layout": PLAIN} if "/Maze" in name else {}).unwrapped)


@pytest.mark.parametrize(
    ("name", "steps", "before", "after"),
    [("Dyna", 100, 14, 14), ("Blocking", 1000, 10, 16), ("Shortcut", 3000, 16, 10)],
)
def test_walls_move_at_the_first_reset_after_their_time(name, steps, before, after):
    env = gym.make(f"dynaloop/{name}Maze-v0")
    env.reset()
    for _ in range(steps - 1):
        env.step(2)
    env.reset()
    env.step(2)
    assert shortest_path(env) == before
    env.reset()
    assert shortest_path(env) == after


def test_an_agent_caught_in_a_new_wall_walks_out_but_not_back():
    maze = Maze(layout="S..G")
    maze.reset()
    maze.step(1)
    maze.edit(layout="S#.G")
    assert [maze.step(action)[0] for action in (1, 3)] == [2, 2]


def test_a_slippery_floor_turns_the_move_aside():
    maze = Maze(layout="..G\n.S.\n...", slip=0.3)
    maze.reset(seed=0)
    arrivals = []
    for _ in range(3000):
        maze.reset()
        arrivals.append(maze.step(0)[0])
    assert np.bincount(arrivals) / 3000 == pytest.approx([0, 0.7, 0, 0.15, 0, 0.15], abs=0.03)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffS.#G\r\n..#.\r\n....",
        "\n\n  s.#g  \n\n  ..#.\n  ....\n\n",
        "S, ., #, G\n.,.,#,.\n.,.,.,.\n",
        "S . # G\n. . # .\n. . . .\n",
        "S;.;#;G\n.;.;#;.\n.;.;.;.\n;;;\n",
        '"S","."," #","G"\n".","."," #","."\n".","."," .","."\n',
    ],
)
def test_a_maze_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "maze.txt").write_bytes(text.encode())
    assert read_maze(tmp_path / "maze.txt") == PLAIN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My maze\nS.G", "Line 1 .* 'M' in column 1"),
        ("S.G\n..", "Line 2 .* does not line up"),
        ("S #\n #G", "Line 2 .* with . for floor"),
        ("S,,#\n,#,G", "Line 2 .* with . for floor"),
        ("#S  G#", "Line 1 .* with . for floor"),
        ("..G", "no start"),
        ("S..", "no goal"),
        ("", "no start"),
        ("S#G", "No exit can be reached"),
    ],
)
def test_a_bad_maze_names_its_fault(text, message, tmp_path):
    (tmp_path / "maze.txt").write_text(text)
    with pytest.raises(dl.DynaloopError, match=message):
        gym.make("dynaloop/Maze-v0", path=tmp_path / "maze.txt")
