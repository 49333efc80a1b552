"""Generated plants with delay, noise and quantisation. SciPy simulates them, not dynaloop."""

import gymnasium as gym
import numpy as np
from scipy import signal

KINDS = ("lags", "oscillating", "inverse response", "integrating", "valve", "tank", "drifting")


class Plant:
    """A random plant of one kind, whose input runs from 0 to 100."""

    def __init__(self, kind, seed):
        self.kind, self.rng = kind, np.random.default_rng([seed, KINDS.index(kind)])
        self.lag = lag = np.exp(self.rng.uniform(np.log(8), np.log(60)))
        self.delay = int(self.rng.uniform(0, 0.6) * lag)
        self.gain = self.rng.choice([-1, 1]) * 10 ** self.rng.uniform(-2, 2)
        lags = np.polymul([lag, 1], [lag * self.rng.uniform(0.1, 0.8), 1])
        numerator, denominator = {
            "oscillating": ([1], [lag**2 / 4, self.rng.uniform(0.1, 0.5) * lag, 1]),
            "inverse response": ([-0.5 * lag, 1], lags),
            "integrating": ([0.2 / lag], [lag / 3, 1, 0]),
        }.get(kind, ([1], lags))
        self.continuous = numerator, denominator
        top, self.bottom, _ = signal.cont2discrete(self.continuous, 1)
        self.top = top[0]

    def pushes(self, inputs):
        push = inputs / 50 - 1
        return np.tanh(1.8 * push + 0.5) - np.tanh(0.5) if self.kind == "valve" else push

    def filled(self, level, flow):
        """A tank's level one second later."""
        return level + (1 + 0.7 * flow - np.sqrt(level)) * 2 / self.lag

    def respond(self, inputs):
        push = self.pushes(np.concatenate([np.full(self.delay, 50), inputs])[: len(inputs)])
        if self.kind == "tank":
            levels = [1.0]
            for flow in push[:-1]:
                levels.append(self.filled(levels[-1], flow))
            return self.gain * np.array(levels)
        return self.gain * (3 + signal.lfilter(self.top, self.bottom, push))

    def log(self, rows=1000):
        """Random steps. The column "true" is the output before noise, drift and quantisation."""
        holds = self.rng.integers(int(0.3 * self.lag) + 1, int(2 * self.lag), rows // 2)
        count = np.searchsorted(np.cumsum(holds), rows) + 1
        inputs = np.repeat(self.rng.uniform(0, 100, count), holds[:count])[:rows]
        true, step = self.respond(inputs), 0.02 * abs(self.gain)
        noise = step * self.rng.normal(size=rows)
        if self.kind == "drifting":
            noise += signal.lfilter([0.2 * step], [1, -0.99], self.rng.normal(size=rows))
        read = np.round((true + noise) / step) * step
        return {"time": np.arange(rows), "u": inputs, "y": read, "true": true}


OVEN_GOAL = {
    "duration": 600,
    "outputs": {"temperature": {"set_points": [[0, 45], [200, 60], [400, 50]], "start": 20}},
    "inputs": {"power": {"min": 0, "max": 100}},
    "baseline": {"power": {"kp": 2, "ki": 0.025}},
}


class Oven(gym.Env):
    """The engineer's guide's oven, whose element is hidden."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), float)
    action_space = gym.spaces.Box(0, 100, (1,), float)

    def _reading(self):
        return np.round([self.air + 0.05 * self.np_random.normal()], 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.element = self.air = 20.0
        return self._reading(), {}

    def step(self, action):
        self.air += (self.element - self.air) / 80
        self.element += (20 + 0.8 * action[0] - self.element) / 15
        return self._reading(), 0.0, False, False, {}


def log_of(oven, power):
    readings = [oven.reset(seed=0)[0], *(oven.step([each])[0] for each in power[:-1])]
    return {"power": power, "temperature": np.ravel(readings)}
