"""What users of Gymnasium and Stable-Baselines3 expect to find."""

import base64
import io
import json
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

import dynaloop as dl
from dynaloop.cli.app import main

BRIEF = {"steps": 300, "episodes": 3}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Corridor(gym.Env):
    """Three steps to the right end it. A frame is as bright as the place is far."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place = max(self.place + 2 * int(action) - 1, 0)
        return self.place, -1.0, self.place == 3, False, {}

    def render(self):
        return np.full((20, 30, 3), 80 * self.place, np.uint8)


def measured(summary):
    return summary["agents"]["dyna"]["measured_return"]["mean"]


def test_a_class_or_a_factory_stands_for_a_name():
    def paying(wage):
        return lambda: gym.wrappers.TransformReward(Corridor(), lambda reward: wage * reward)

    assert measured(dl.train(Corridor, **BRIEF)) == -3
    assert [measured(dl.train(paying(wage), **BRIEF)) for wage in (2, 5)] == [-6, -15]
    rows = dl.sweep(lambda: gym.make("CliffWalking-v1"), {"gamma": [0.9, 0.95]}, steps=3000)["rows"]
    assert [row["error"] or row["measured_return"] for row in rows] == [-13, -13]


def test_wrappers_apply_in_order_and_a_recipe_cannot_run_them(monkeypatch, capsys):
    Path("own.py").write_text(
        "from gymnasium.wrappers import TransformReward as T\n"
        "double, plus = lambda env: T(env, lambda r: 2 * r), lambda env: T(env, lambda r: r - 1)"
    )
    command = "dynaloop train CliffWalking-v1 --steps 3000 --wrap own.py:double --wrap own.py:plus"
    monkeypatch.setattr(sys, "argv", [*command.split(), "--json", "--out", "run"])
    main()
    assert measured(json.loads(capsys.readouterr().out)) == 13 * -3
    with pytest.raises(dl.DynaloopError, match="may not run code"):
        dl.run("run")
    with pytest.raises(dl.DynaloopError, match="Cannot wrap"):
        dl.train(Corridor, wrap=gym.wrappers.TimeLimit)


def test_an_unknown_id_suggests_its_package():
    with pytest.raises(dl.DynaloopError, match="as package:Nowhere-v0"):
        dl.train("Nowhere-v0")
    with pytest.raises(dl.DynaloopError, match="as hypothesis:Hypothesis-Maze-v0"):
        dl.train("Hypothesis-Maze-v0")


def test_the_video_is_the_policys_episode_and_a_notebook_shows_the_report():
    summary = dl.train(lambda: Corridor("rgb_array"), video=True, **BRIEF)
    report = Path(summary["folder"], "report.html").read_text()
    film = Image.open(io.BytesIO(base64.b64decode(re.search('webp;base64,([^"]+)', report)[1])))
    shades = [film.seek(n) or np.mean(film.convert("L")) for n in range(film.n_frames)]
    assert shades == pytest.approx([0, 80, 160, 240], abs=4)
    assert "&lt;h1&gt;" in summary._repr_html_()
    assert json.loads(json.dumps(summary)) == summary


def test_set_env_goes_on_in_the_new_world(capsys):
    agent = dl.Dyna(Corridor(), seed=0, verbose=1).learn(100)
    assert "step 100, " in capsys.readouterr().out
    agent.set_env(gym.wrappers.TransformReward(Corridor(), lambda reward: 100 * reward))
    assert agent.learn(100).episodes.returns[-1] <= -300
    assert agent.budget.real == 200
    with pytest.raises(dl.DynaloopError, match="observation_space"):
        agent.set_env(gym.make("FrozenLake-v1"))


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "Blackjack-v1"])
def test_a_table_exports_to_onnx(name):
    onnxruntime, env = pytest.importorskip("onnxruntime"), gym.make(name)
    agent = dl.Dyna(env, seed=0).learn(3000)
    dl.export(agent, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    for seed in range(30):
        seen, info = env.reset(seed=seed)
        masks = {"action_mask": info["action_mask"][None] > 0} if "action_mask" in info else {}
        (action,) = session.run(None, {"observation": np.ravel(seen)[None], **masks})
        expected = agent.predict(seen, deterministic=True, action_masks=info.get("action_mask"))[0]
        if agent.familiarity()(seen):
            assert action.item() == expected
        assert not masks or masks["action_mask"][0, action.item()]
