"""Rigs on which trials meet drift, weather and bad readings. None is simulated by dynaloop."""

import json
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

import dynaloop as dl

UPSETS = ("none", "drift", "weather", "loads", "dropouts", "all")
GOOD, SLUGGISH, OSCILLATING = (6.0, 0.2), (0.6, 0.02), (1.2, 0.6)  # kp and ki


@dataclass(frozen=True)
class Rig:
    """Two lags, a delay and a bend from heat to temperature. The weather leaks in."""

    lags: tuple[float, float]
    delay: int
    bend: float
    set_points: tuple[float, ...]
    steps: int = 300

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)
        set_points = [(45, 55, 48), (45,), (43, 47)][seed % 3]
        lags = rng.uniform(3, 8), rng.uniform(15, 40)
        return cls(lags, int(rng.integers(4)), rng.choice([0, 0.15]), set_points)

    def run(self, choose, rng, upset="none", day=0.0, steps=None):
        """`day` is how far a slow drift has got. The column "true" has no bad readings."""
        steps, has = steps or self.steps, lambda name: upset in (name, "all")
        times = np.arange(steps)
        phase, swing, mean = (1.0, 4, 8)
        if has("weather"):
            phase, swing, mean = rng.uniform(0, 2 * np.pi), rng.uniform(2, 6), rng.normal(8, 4)
        outdoors = mean + swing * np.sin(times / 20 + phase)
        room = 16 + has("drift") * (day + rng.normal(0, 1.5) + rng.normal(0, 1) * times / steps)
        wander, bad = np.zeros(steps), np.zeros(steps, bool)
        for time in times[1:] if has("loads") else ():
            wander[time] = 0.97 * wander[time - 1] + 0.12 * rng.normal()
        code, acted_on = rng.choice([0, -127, 85, np.nan]), rng.random() < 0.5
        for first in rng.integers(5, steps - 5, rng.integers(3) * has("dropouts")):
            bad[first : first + rng.integers(1, 5)] = True
        ambient = room + 0.5 * outdoors + wander
        element = air = 40 + ambient[0] - 20
        heats, rows = [20 / 0.6] * self.delay, []
        for time, noise in enumerate(0.05 * rng.normal(size=steps)):
            true = round(air + noise, 1)
            reading = code if bad[time] else true
            heats.append(choose(time, reading if acted_on else true))
            rows.append((time, heats[-1], outdoors[time], reading, true))
            push = heats[time] * (0.6 + self.bend * (1 / 3 - heats[time] / 100))
            air += (element - air) / self.lags[1]
            element += (ambient[time] + push - element) / self.lags[0]
        names = "time", "heat", "outdoors", "temperature", "true"
        return dict(zip(names, np.array(rows).T, strict=True))

    def fitted(self, seed=0):
        rng = np.random.default_rng(seed)
        levels = rng.uniform(0, 100, 30)
        log = self.run(lambda time, _: levels[time // 30], rng, "weather", steps=900)
        return dl.fit(log, inputs="heat", outputs="temperature", disturbances="outdoors")

    def targets(self):
        return np.repeat(self.set_points, self.steps // len(self.set_points))

    def improved(self, fitted):
        span = self.steps // len(self.set_points)
        schedule = [[n * span, value] for n, value in enumerate(self.set_points)]
        goal = {
            "duration": self.steps,
            "outputs": {"temperature": {"set_points": schedule, "start": 40}},
            "inputs": {"heat": {"min": 0, "max": 100}},
            "baseline": {"heat": {"kp": 2, "ki": 0.05}},
        }
        return dl.improve(fitted, goal, anyway=True)

    def trial(self, gains, rng, upset="none", day=0.0, clamping=False):
        """Of a PI. With `clamping`, its integral stops at a limit, as in many a PLC."""
        (kp, ki), targets, integral = gains, self.targets().tolist(), 0.0

        def control(time, reading):
            nonlocal integral
            if np.isnan(reading):
                return 0.0
            error = targets[time] - reading
            wanted = 100 / 3 + kp * error + integral
            if clamping:
                integral += ki * error * (0 < wanted < 100)
                return min(max(wanted, 0), 100)
            growth = min(max(ki * error, min(-wanted, 0)), max(100 - wanted, 0))
            integral += growth
            return min(max(wanted + growth, 0), 100)

        return self.run(control, rng, upset, day)


def with_gains(improved, old, new):
    """The result of `improve`, with these two PIs as its controllers."""
    stored = json.loads(improved.files["policy.json"])
    summary = stored["summary"]
    for name, (kp, ki) in (("baseline", old), ("improved", new)):
        controller = json.loads(json.dumps(summary["baseline"]["controller"]))
        controller["actuators"][0] |= {"kp": [kp], "ki": [ki], "bias": 100 / 3}
        summary[name]["controller"] = controller
    return replace(improved, files={"policy.json": json.dumps(stored).encode()})


def judge(rig, improved, gain, seed, upset="none", repeats=1):
    """The verdict on two PIs, of which the new truly saves the share `gain` of the cost.

    That is exact over the conditions of all these trials. All old trials come first, so a drift
    favours one side. Gives None if no two PIs differ by that much there.
    """
    days = np.random.default_rng(seed).choice([-1, 1]) * np.linspace(-2, 2, 2 * repeats)

    def trials(gains):
        return [
            rig.trial(gains, np.random.default_rng([*seed, n + 1]), upset, day)
            for n, day in enumerate(days)
        ]

    def cost(gains):
        return np.mean([(log["true"] - rig.targets()) ** 2 for log in trials(gains)])

    def costing(wanted, worst):
        def between(share):
            return (GOOD + share * np.subtract(worst, GOOD)).tolist()

        return between(brentq(lambda share: cost(between(share)) / wanted - 1, 0, 1, xtol=1e-3))

    try:
        wanted = cost(GOOD) / (1 - (gain or 0.3))
        old = costing(wanted, SLUGGISH)
        new = GOOD if gain else costing(wanted, OSCILLATING)
    except ValueError:
        return None
    logs = {"old": trials(old)[:repeats], "new": trials(new)[repeats:]}
    return dl.verdict(with_gains(improved, old, new), **logs).summary
