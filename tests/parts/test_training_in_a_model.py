"""Runs in a model's environment measure nothing, and so decide no verdict."""

import gymnasium as gym

import dynaloop as dl

ENV = f"{__file__}:ImaginedLever"


class ImaginedLever(gym.Env):
    """Pays for the action that matches what is shown. It is marked as `ModelEnv` is."""

    metadata = {"render_modes": [], "imagined": True}  # noqa: RUF012
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(2))
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.shown), True, False, {}


def test_train_calls_its_return_imagined(tmp_path):
    (agent,) = dl.train(ENV, tmp_path / "run", steps=200, episodes=60)["agents"].values()
    assert agent["return_in_model"]["mean"] == 1 and agent["gain"]["low"] > 0
    assert (agent["measured_return"], agent["verdict"]) == (None, "not yet tried")
    report = (tmp_path / "run" / "report.html").read_text(encoding="utf-8").lower()
    assert "imagined return" in report and "measured" not in report.split("<body")[1]


def test_sweeps_and_runs_are_ranked_without_a_verdict(tmp_path):
    shared = {"agent": "dyna-q", "steps": 50, "episodes": 10, "seeds": 2}
    rows = dl.sweep(ENV, {"epsilon": [0.1, 1]}, out=tmp_path / "s", workers=1, **shared)["rows"]
    assert all("measured_return" not in row and row["return_in_model"] for row in rows)
    runs = [dl.train(ENV, tmp_path / str(each), epsilon=each, **shared) for each in (0.1, 1)]
    for found in (
        dl.compare(tmp_path / "s", env=ENV, fresh_seeds=2, workers=1, out=tmp_path / "a"),
        dl.compare(*runs, out=tmp_path / "b"),
    ):
        assert found["ranking"]["metric"] == "return_in_model"
        assert found["verdict"] == "not yet tried" and "imagined" in found["cautions"][0]
