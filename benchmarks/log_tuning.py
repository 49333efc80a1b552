"""From one log of a random plant to a controller, with the goal that `fit` suggests.

Each controller runs on the true plant with one more scan of delay than the log had, beside a PI by
Skogestad's SIMC rule from the true plant.  Usage: log_tuning.py [PLANTS [FIRST]]
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

import dynaloop as dl
from dynaloop.planning.goal import Goal
from dynaloop.planning.pid.controller import Controller, ControllerPolicy

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import loops
from plants import KINDS, Plant


def rig_of(number):
    """Every third plant is logged and controlled only about five times per lag."""
    plant = Plant(KINDS[number % len(KINDS)], number)
    return loops.Rig(plant, scan=1 if number % 3 else round(plant.lag / 5))


def simc(rig, level):
    """With the half rule, and a closed loop as fast as the effective delay."""
    plant, delay = rig.plant, rig.delay + rig.scan / 2
    top, bottom = plant.continuous
    if plant.kind == "integrating":
        delay += bottom[0]
        kp = 50 / (plant.gain * top[0] * 2 * delay)
        return {"kp": kp, "ki": kp / (8 * delay)}
    slow, fast = np.sort(1 / np.abs(np.roots(bottom)))[::-1]
    if plant.kind == "oscillating":  # the rule for lags has no resonance: integral action alone
        return {"kp": 0, "ki": 1 / (2 * (delay + 2 * bottom[0] / bottom[1]) * plant.gain / 50)}
    if plant.kind == "tank":
        slow, fast = plant.lag * np.sqrt(level / plant.gain), 0
    lag, delay = slow + fast / 2, delay + fast / 2 + (-top[0] if len(top) > 1 else 0)
    kp = lag / (2 * delay * rig.linearised(level)(1).real)
    return {"kp": kp, "ki": kp / min(lag, 8 * delay)}


def measure(rig, improved):
    goal = Goal.checked(improved.summary["goal"])
    targets = goal.set_points(np.arange(round(goal.duration / rig.scan)) * rig.scan)[:, 0]
    ours = improved.summary["improved"]["controller"]
    gains = simc(rig, targets.mean())
    rival = json.loads(json.dumps(ours))
    rival["actuators"][0] |= {name: [gain] for name, gain in (gains | {"kd": 0}).items()}
    rival["readings"][0]["filter"] = 0
    policies = [ControllerPolicy(Controller.checked(each), goal) for each in (ours, rival)]

    def run(policy, set_points, load=0.0):
        return rig.run(loops.acting(policy), set_points, load)

    costs = [goal.cost(*run(each, targets)[..., None], rig.scan) for each in policies]
    held = np.full(
        max(round(40 * (rig.plant.lag + rig.delay) / rig.scan), len(targets)), targets[-1]
    )
    offset = max(
        abs(run(policies[0], held, load)[0, -len(held) // 2 :].mean() - held[0])
        for load in (-20, 20)
    )
    closed = [loops.pid(ours) * rig.linearised(level) for level in np.unique(targets)]
    z = np.exp(1j * np.geomspace(1e-4, np.pi, 2000))
    return {
        "stable": all(np.abs(loop.feedback().poles()).max() < 1 for loop in closed),
        "sensitivity": max(1 / np.abs(1 + loop(z)).min() for loop in closed),
        "offset": offset / goal.outputs["y"].tolerance,
        "cost": costs[0] / costs[1],
        "ki": ours["actuators"][0]["ki"][0] / gains["ki"],
    }


def summarise(rows, count):
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    print(
        f"{count} plants: {count - len(rows)} refused, {np.sum(~found['stable'])} unstable, "
        f"{np.sum(found['offset'] > 0.1)} with an offset over a tenth of the tolerance, "
        f"{np.sum(found['sensitivity'] > 2)} with a peak sensitivity over 2, "
        f"{np.sum(found['cost'] < 1)} cheaper than SIMC"
    )
    for name in ("sensitivity", "offset", "cost", "ki", "seconds"):
        print(f"{name}: least, median, most", np.quantile(found[name], [0, 0.5, 1]).round(3))


def trial(number, rig, fitted):
    """Offsets are in tolerances. The cost and ki are ratios to SIMC's."""
    start, name = time.process_time(), f"{number:4} {rig.plant.kind:16} scan {rig.scan:2}"
    try:
        improved = dl.improve(fitted, fitted.goal)
    except dl.DynaloopError as error:
        print(name, error, flush=True)
        return []
    row = {"seconds": time.process_time() - start} | measure(rig, improved)
    print(name, *(f"{key} {value:.3g}" for key, value in row.items()), flush=True)
    return [row]


if __name__ == "__main__":
    given = [int(each) for each in sys.argv[1:]]
    count, first = given + [200, 2000][len(given) :]
    rows = []
    for number in range(first, first + count):
        rig = rig_of(number)
        rows += trial(number, rig, dl.fit(rig.log(), inputs="u", outputs="y"))
    summarise(rows, count)
