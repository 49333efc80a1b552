"""Closed loops on the true plants: simulated by SciPy, and analysed by python-control."""

import control
import numpy as np
from plants import Plant
from scipy import signal


class Rig:
    """A `Plant` that is read and driven every `scan` seconds, and acts `latency` scans late."""

    def __init__(self, plant: Plant, scan=1, latency=1):
        self.plant, self.scan, self.delay = plant, scan, plant.delay + latency * scan

    def log(self):
        """The steps in the input do not wait for the logger."""
        return {name: column[:: self.scan] for name, column in self.plant.log(1500).items()}

    def run(self, act, set_points, load=0.0, seed=0):
        """Readings and inputs, from the state in which the log starts."""
        plant, rng, step = self.plant, np.random.default_rng(seed), 0.02 * abs(self.plant.gain)
        pipe, rows, memory = [50.0] * self.delay, [], np.zeros(len(plant.bottom) - 1)
        level = 1.0 if plant.kind == "tank" else 3.0
        for target in set_points:
            reading = round(plant.gain * level / step + rng.normal()) * step
            rows.append((reading, act(reading, target)))
            pipe += [rows[-1][1] + load] * self.scan
            pushes, pipe = plant.pushes(np.array(pipe[: self.scan])), pipe[self.scan :]
            if plant.kind == "tank":
                for flow in pushes:
                    level = plant.filled(level, flow)
            else:
                memory = signal.lfilter(plant.top, plant.bottom, pushes, zi=memory)[1]
                level = 3 + memory[0]
        return np.array(rows).T

    def linearised(self, reading):
        """From the input to the reading, scan by scan, about the rest at this reading."""
        plant, level = self.plant, reading / self.plant.gain
        system = control.tf(plant.top[1:], plant.bottom, 1)
        if plant.kind == "tank":
            system = control.tf([1.4 / plant.lag], [1, 1 / (plant.lag * np.sqrt(level)) - 1], 1)
        if plant.kind == "valve":
            system *= 1.8 * (1 - (level - 3 + np.tanh(0.5)) ** 2)
        whole, part = divmod(self.delay, self.scan)
        a, b, c, _ = control.ssdata(system * plant.gain / 50)
        pushes = [np.linalg.matrix_power(a, self.scan - 1 - n) @ b for n in range(self.scan)]
        carried = np.linalg.matrix_power(a, self.scan)
        new, old = (
            control.ss(carried, sum(each, 0 * b), c, 0, self.scan)
            for each in (pushes[part:], pushes[:part])
        )
        old_top, bottom = signal.ss2tf(*control.ssdata(old))
        top = np.polyadd(np.append(signal.ss2tf(*control.ssdata(new))[0], 0), old_top[0])
        return control.tf(top, np.append(bottom, np.zeros(whole + 1)), self.scan)


def acting(policy):
    """A fresh controller with one loop, as a function of the reading and the set point."""
    state = None

    def act(*values):
        nonlocal state
        action, state = policy.predict(values, state)
        return action[0]

    return act


def pid(controller):
    """A summary's controller with one loop, from the error to the input."""
    (kp,), (ki,), (kd,) = (controller["actuators"][0][gain] for gain in ("kp", "ki", "kd"))
    dt, lag = controller["dt"], controller["readings"][0]["filter"]
    rate = control.tf([1, -1], [dt, 0], dt)
    return (kp + (ki / rate if ki else 0) + kd * rate) / (1 + lag * rate)


def margins(loop):
    """As a summary gives them."""
    angles = np.geomspace(1e-4, 0.999 * np.pi, 1500)
    response = loop(np.exp(1j * angles))
    gains, phases, *_ = control.stability_margins(
        control.frd(response, angles / loop.dt, smooth=True), returnall=True
    )
    return {
        "stable": bool(np.abs(control.feedback(loop).poles()).max() < 1),
        "phase": np.abs(phases).min(initial=180),
        "gain": np.exp(np.abs(np.log(gains)).min(initial=np.inf)),
        "sensitivity": 1 / np.abs(1 + response).min(),
    }
