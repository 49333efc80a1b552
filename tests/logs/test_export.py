import ctypes

import gymnasium as gym
import numpy as np
import pytest
from exports import Exports, needs_compiler
from plants import Plant

import dynaloop as dl
from dynaloop.report.html import report_html

AWKWARD = '=1+1 */ """ \\ ??/ <script>é\n'
pytestmark = needs_compiler


@pytest.mark.parametrize("policy", ["pid", "linear"])
def test_a_controller_whose_names_are_awkward(tmp_path, policy):
    log, name = Plant("lags", 0).log(400), AWKWARD + "y"
    fitted = dl.fit({"u": log["u"], name: log["y"]}, inputs="u", outputs=name)
    goal = fitted.goal | {"policy": policy}
    goal["inputs"]["u"] |= {"safe": 30, "rate_limit": 20}
    improved = dl.improve(fitted, goal)
    exports = Exports(improved, tmp_path)
    assert exports.python["TAKES"][0] == name
    assert ctypes.c_char_p.in_dll(exports.c, "my_policy_takes").value.decode() == name
    assert [exports.step([np.nan, 1])[0] for _ in range(5)][-1] == 30
    assert b"<script>" not in report_html(improved) + report_html(fitted)

    exports.python["KP"][0][0] *= 1.001
    assert exports.python["self_test"]() > 0
    with pytest.raises(dl.DynaloopError, match="already exists"):
        dl.export(improved, tmp_path / "my policy.c")


def test_a_policy_from_a_discrete_log(tmp_path):
    actions = ["good"] * 50 + ["bad"] * 40 + [AWKWARD + "!"] * 10
    log = {"episode": range(100), "s": ["a"] * 100, "a": actions, "r": [1] * 50 + [0] * 50}
    fitted = dl.fit(log, state="s", action="a", reward="r")
    exports = Exports(dl.improve(fitted, fitted.goal), tmp_path)
    policy, amend, draw = exports.policy, exports.c.my_policy_amend, exports.c.my_policy_draw
    amend.restype = draw.restype = ctypes.c_char_p
    drawn = [policy.draw("a", chance) for chance in np.arange(0.005, 1, 0.01)]
    assert (drawn.count("good"), drawn.count(AWKWARD + "!")) == (90, 10)
    assert [draw(state, ctypes.c_double(1)) for state in (b"a", b"b")] == [b"good", None]
    assert [policy.draw(state, 1) for state in "ab"] == ["good", None]
    for state, proposed, expected in (
        ("a", "bad", "good"),
        ("a", "new", "new"),
        ("b", "bad", "bad"),
    ):
        assert policy.amend(state, proposed) == expected
        assert amend(state.encode(), proposed.encode()).decode() == expected


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1"])
def test_a_tabular_agent_acts_as_in_the_library(tmp_path, name):
    agent = dl.Dyna(gym.make(name), seed=0).learn(2000)
    agent.save(tmp_path / "agent")
    exports = Exports(tmp_path / "agent", tmp_path)
    agent.observation_space.seed(0)
    for _ in range(300):
        observation = agent.observation_space.sample()
        assert (
            exports.step(np.ravel(observation)) == agent.predict(observation, deterministic=True)[0]
        )
    assert exports.step([np.nan] * len(exports.python["TAKES"])) == 0


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_a_neural_agent_acts_as_in_the_library(tmp_path, name):
    env = gym.make(name)
    agent = dl.Dyna(env, seed=0).learn(100)
    agent.save(tmp_path / "agent")
    exports, (observation, _), actions = (
        Exports(tmp_path / "agent", tmp_path),
        env.reset(seed=0),
        set(),
    )
    for scale in np.linspace(-20, 20, 100):
        expected = agent.predict(scale * observation, deterministic=True)[0]
        assert exports.step(scale * observation) == pytest.approx(expected, abs=1e-6)
        actions.add(expected.item())
    assert len(actions) > 1
    assert exports.step(np.nan * observation) == 0


def test_what_cannot_be_exported(tmp_path):
    for policy, file, message in (
        (tmp_path, "a.c", "no policy.json"),
        (3, "a.c", "cannot be exported"),
        (3, "a.rs", ".py, .c or .onnx"),
    ):
        with pytest.raises(dl.DynaloopError, match=message):
            dl.export(policy, tmp_path / file)
