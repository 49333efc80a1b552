"""Independent simulators for the tests and benchmarks on logs: TCLab and ICU-Sepsis."""

import contextlib
import io
import json
import random
import runpy
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import tclab

import dynaloop as dl

SHARED = Path(__file__).parents[2] / "shared" / "data"
TWO_HEATERS = {"inputs": ["Heater 1", "Heater 2"], "outputs": ["Temperature 1", "Temperature 2"]}
ONE_HEATER = {"inputs": ["Q1"], "outputs": ["T1"]}
TANKS = {"inputs": ["uEst"], "outputs": ["yEst"], "test_inputs": ["uVal"], "test_outputs": ["yVal"]}
PUBLIC_LOGS = {
    "heater, step": ("tclab_sine_test_5min_period", "tclab_step_test", ONE_HEATER),
    "heater, repeat": ("tclab_sine_test_5min_period", "tclab_sine_test_5min_run2", ONE_HEATER),
    "two heaters": ("tclab2_random_a", "tclab2_steps_1s", TWO_HEATERS),
    "tanks": ("dataBenchmark", "dataBenchmark", TANKS | {"dt": 4, "warmup": 50}),
    "motor": (
        "DCmotor_prbs_open_exp",
        "DCmotor_step_open_exp",
        {"inputs": ["u"], "outputs": ["y"]},
    ),
}

# Skogestad's rule on the simulator's true lags (140, 20 and 14 s, with a zero at 17 s).
RULE_OF_THUMB = {"kp": 9.0, "ki": 9.0 / 110}
SET_POINTS = [[0, 40], [300, 55], [600, 45]]


def run_tclab(heat, seconds=900, seed=0):
    """`heat(time, reading)` gives the heater's power, once a second."""
    random.seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        lab = tclab.TCLabModel(synced=False)
    lab.tlast, rows = 0, []
    for time in range(seconds):
        lab.update(time)
        reading = lab.T1
        rows.append((time, lab.Q1(heat(time, reading)), reading))
    return dict(zip(("time", "Q1", "T1"), np.array(rows).T, strict=True))


def tclab_log(seed):
    """Fifteen minutes of random steps."""
    levels = np.random.default_rng(seed).permutation(np.linspace(0, 100, 15).round())
    return run_tclab(lambda time, _: levels[time // 60], seed=seed)


def tclab_goal(fitted):
    goal = fitted.goal | {"duration": 900, "baseline": {"Q1": RULE_OF_THUMB}}
    goal["outputs"]["T1"] = {"set_points": SET_POINTS, "start": 21}
    return goal


def exported(result, folder, name="controller", **options):
    """The names that the exported Python file defines."""
    dl.export(result, Path(folder, f"{name}.py"), force=True, **options)
    return runpy.run_path(str(Path(folder, f"{name}.py")))


def tclab_trial(module, seed, seconds=900):
    policy = module["Policy"]()

    def heat(time, reading):
        return policy.step([reading, SET_POINTS[min(time // 300, 2)][1]])[0]

    return run_tclab(heat, seconds, seed)


def tclab_phase_margin(controller, latency=0):
    """From the simulator's own equations, with the input held for a second at a time."""
    from scipy import signal

    carried = [
        [-1 / 20 - 1 / 100, 1 / 100, 0],
        [1 / 100, -1 / 20 - 1 / 100, 0],
        [1 / 140, 0, -1 / 140],
    ]
    system = tuple(map(np.array, (carried, [[200 / 5720], [0], [0]], [[0, 0, 1]], [[0]])))
    top, bottom = signal.ss2tf(*signal.cont2discrete(system, 1)[:4])
    z = np.exp(1j * np.geomspace(1e-4, np.pi, 20_000))
    (kp,), (ki,), (kd,) = (controller["actuators"][0][gain] for gain in ("kp", "ki", "kd"))
    lag = controller["readings"][0]["filter"]
    pid = (kp + ki / (1 - 1 / z) + kd * (1 - 1 / z)) / (1 + lag * (1 - 1 / z))
    loop = pid * np.polyval(top[0], z) / np.polyval(bottom, z) / z**latency
    crossings = np.flatnonzero(np.diff(np.abs(loop) > 1))
    return 180 + np.degrees(np.unwrap(np.angle(loop)))[crossings].min()


class Sepsis:
    """The ICU-Sepsis MDP (Choudhary, Gupta and Thomas, 2024), from its package's tables."""

    LIVING, SURVIVED = 713, 714

    def __init__(self):
        tables = np.load(
            distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
        )
        self.moves, self.start, self.clinicians = (
            tables[k] for k in ("tx_mat", "d_0", "expert_policy")
        )

    def value(self, improved=None, alone=False):
        """The exact chance of survival when an improved policy amends the clinicians' decisions.

        If `alone`, it draws its own actions in every state that the log visited.
        """
        policy = self.clinicians.copy()
        stored = json.loads(improved.files["policy.json"]) if improved else {"replacements": {}}
        for state, replaced in stored["replacements"].items():
            row = policy[int(state)]
            for old, new in replaced.items():
                row[int(new)], row[int(old)] = row[int(new)] + row[int(old)], 0
        for state, shares in stored["shares"].items() if alone else ():
            policy[int(state)] = [shares.get(str(action), 0) for action in range(25)]
        chain = (policy[:, None] @ self.moves)[: self.LIVING, 0]
        values = np.linalg.solve(
            np.eye(self.LIVING) - chain[:, : self.LIVING], chain[:, self.SURVIVED]
        )
        return self.start[: self.LIVING] @ values

    def log(self, episodes, seed):
        rng, rows = np.random.default_rng(seed), []

        def draw(chances):
            totals = chances.cumsum(axis=1)
            return (totals < rng.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1)

        patients, states = np.arange(episodes), rng.choice(len(self.start), episodes, p=self.start)
        while len(states):
            actions = draw(self.clinicians[states])
            after = draw(self.moves[states, actions])
            rows.append(np.column_stack([patients, states, actions, after == self.SURVIVED]))
            patients, states = patients[after < self.LIVING], after[after < self.LIVING]
        return dict(zip(("episode", "state", "action", "reward"), np.vstack(rows).T, strict=True))


sepsis = cache(Sepsis)
