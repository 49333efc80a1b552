"""A goal as an environment, on a model from a log and on the true plant."""

import runpy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from plants import OVEN_GOAL, Oven
from scipy.signal import lfilter

import dynaloop as dl


def test_an_agent_learns_the_oven_in_its_model_and_one_call_measures_every_policy(fitted, improved):
    agent = dl.Dyna(fitted.model.as_env(OVEN_GOAL), seed=2).learn(3000)
    oven = fitted.model.as_env(OVEN_GOAL, plant=Oven())
    policies = agent, improved.controller, improved.baseline, lambda seen: 5 * (seen[1] - seen[0])
    learned, tuned, old, plain = (-dl.evaluate(policy, oven, 2).mean for policy in policies)
    assert learned < 1.1 * tuned and tuned < old < plain
    assert tuned == pytest.approx(improved.summary["improved"]["imagined_cost"], rel=0.02)


def test_a_return_is_minus_the_goals_cost_and_limits_bind(fitted):
    goal = {
        "duration": 40,
        "outputs": {"temperature": {"set_points": [[0, 21], [20, 20]], "max": 22, "tolerance": 2}},
        "inputs": {"power": {"min": 0, "max": 90, "rate_limit": 30}},
    }
    goal["inputs"]["power"] |= {"effort_price": 0.01, "travel_price": 3}
    env = fitted.model.as_env(goal, Oven())
    first = env.reset(seed=0)[0]
    seen, rewards, _, ended, infos = zip(*(env.step([500.0]) for _ in range(40)), strict=True)
    read, wanted = np.array([first, *seen[:-1]])[:, :2].T
    power = np.array(seen)[:, 2]
    assert power[:4] == pytest.approx([30, 60, 90, 90], abs=1) and ended.index(True) == 39
    assert wanted.tolist() == [21] * 20 + [20] * 20
    beyond = np.maximum(read - 22, 0)
    cost = np.mean((read - wanted) ** 2 + 100 * beyond**2) / 4 + 0.01 * power.mean()
    assert -sum(rewards) == pytest.approx(cost + 3 * np.ptp(power) / 40)
    assert [info["violation"] for info in infos] == pytest.approx(beyond) and beyond.any()
    with pytest.raises(dl.DynaloopError, match="reset"):
        env.step([0])


def test_predict_is_the_exported_controller(improved, tmp_path):
    dl.export(improved, tmp_path / "pid.py")
    exported, state = runpy.run_path(str(tmp_path / "pid.py"))["Policy"](), None
    for row in np.random.default_rng(0).normal(45, 0.3, (50, 2)):
        action, state = improved.controller.predict(row, state)
        assert action == pytest.approx(exported.step(list(row)))


@pytest.fixture(scope="module")
def room():
    """Heating acts after 7 steps, and the weather at once."""
    rng = np.random.default_rng(0)
    heat, weather = (np.repeat(rng.uniform(0, 10, 600 // hold), hold) for hold in (30, 50))
    air = [2 * heat[0] + weather[0]]
    for step in range(599):
        air.append(air[-1] + (2 * heat[max(step - 7, 0)] + weather[step] - air[-1]) / 20)
    log = {"heat": heat, "weather": weather, "air": air + rng.normal(0, 0.01, 600)}
    return log, dl.fit(log, inputs="heat", outputs="air", disturbances="weather", dt=1)


def test_delays_and_disturbances_are_simulated_and_scheduled(room):
    log, fitted = room
    one_step = np.abs(np.diff(log["air"])).max()
    assert fitted.model.simulate(log)[:, 0] == pytest.approx(log["air"], abs=one_step / 2)
    goal = fitted.goal | {"disturbances": {"weather": {"values": [[0, 8], [30, 2]]}}}
    tuned = dl.improve(fitted, goal)
    env = fitted.model.as_env(goal)
    env.reset(seed=0)
    assert [env.step([5])[0][1] for _ in range(31)] == [8] * 29 + [2] * 2
    for name, policy in (("improved", tuned.controller), ("baseline", tuned.baseline)):
        cost = tuned.summary[name]["imagined_cost"]
        assert -dl.evaluate(policy, env, 3).mean == pytest.approx(cost, rel=0.03)


def test_a_simulation_starts_at_rest_under_its_own_weather(room):
    held = room[1].model.simulate({"heat": [2] * 40, "weather": 0.5}, start={"air": 4.5})
    assert held == pytest.approx(4.5, abs=0.05)


def test_a_log_is_simulated_by_its_names_and_only_at_the_models_step():
    power = np.repeat([5, 9, 1, 7, 3, 8], 40)
    level = lfilter([0, 0.1], [1, -0.9], power) + np.random.default_rng(0).normal(0, 0.01, (2, 240))
    log = pd.DataFrame({"time": np.arange(240) / 2, "b": 50 - level[1], "a": level[0], "u": power})
    model = dl.fit(log, inputs="u", outputs=["a", "b"], sample_time=1).model
    simulated = model.simulate(log[::2], start=log.iloc[0])
    assert simulated == pytest.approx(log[["a", "b"]][::2].to_numpy(), abs=0.1)
    assert (model.simulate(log["u"][::2], start=log[["a", "b"]].iloc[0]) == simulated).all()
    with pytest.raises(dl.DynaloopError, match=r"0\.5 s apart, but the model steps every 1 s"):
        model.simulate(log)


def test_the_averages_of_the_inputs_follow_the_documented_rule(fitted):
    env = fitted.model.as_env(OVEN_GOAL)
    before, after = env.reset(seed=0)[0][3:], env.step([70])[0][3:]
    seconds = env.metadata["response_time"] * np.array([1 / 16, 1 / 4, 1])
    assert after == pytest.approx(70 + (before - 70) * np.exp(-fitted.model.dt / seconds))


def test_mistakes_are_named(room, fitted, improved):
    short = fitted.model.as_env(OVEN_GOAL, gym.wrappers.TimeLimit(Oven(), 50))
    for call, cause in (
        (lambda: room[1].model.simulate({"heat": [1, 2]}), "no 'weather'"),
        (lambda: room[1].model.simulate({"heat": [1, 2], "weather": [1] * 3}), "differ in length"),
        (lambda: room[1].model.simulate([[1, 2], [1]]), "not an array of numbers"),
        (lambda: room[1].model.rollout_errors(room[0]), "Give a dynaloop.Transitions"),
        (lambda: dl.evaluate(improved.controller, room[1].model.as_env(room[1].goal)), "is for"),
        (lambda: improved.controller.predict({"temperature": 20}), "Give 2 numbers"),
        (lambda: (short.reset(), short.step({"power": 1})), "not an array of numbers"),
        (lambda: room[1].model.as_env(room[1].goal, Oven()).reset(), "must give air, weather"),
        (lambda: dl.evaluate(improved.controller, short), "after 50 steps"),
        (lambda: fitted.model.as_env(OVEN_GOAL, Oven), "Give a Gymnasium environment"),
        (lambda: fitted.controller, "Only improve"),
        (lambda: improved.model, "Only fit"),
    ):
        with pytest.raises(dl.DynaloopError, match=cause):
            call()


def test_a_constant_set_point_in_single_precision_is_inside_the_agents_data(fitted):
    goal = OVEN_GOAL | {"outputs": {"temperature": {"set_points": 45.3}}}
    env = fitted.model.as_env(goal)
    is_familiar, seen = dl.Dyna(env, seed=0).learn(5).familiarity(), env.reset(seed=0)[0]
    assert is_familiar(seen.astype(np.float32)) and not is_familiar(seen + np.eye(6)[1])
