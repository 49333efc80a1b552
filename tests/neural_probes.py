"""Tiny worlds with known answers. They have Pendulum's shapes, and so share its compiled code."""

import gymnasium as gym
import numpy as np


class Probe(gym.Env):
    """Counts its steps. The first two numbers observed are the state; the third never changes."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,))
    length = 10
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.state = self.start()
        return np.append(self.state, 7.0), {}

    def start(self):
        return self.np_random.uniform(-1, 1, 2)

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        self.time += 1
        self.state, reward, terminated = self.move(*self.state, np.ravel(action)[0])
        return np.append(self.state, 7.0), reward, terminated, self.time == self.length, {}


class Mass(Probe):
    """Linear dynamics and a quadratic cost, so the Riccati equation gives the best policy."""

    length = 30
    action_space = gym.spaces.Box(-6.0, 6.0, (1,))
    A, B = np.array([[1, 0.1], [0, 1]]), np.array([[0.01], [0.1]])
    Q, R = np.diag([1, 0.1]), np.array([[0.1]])

    def move(self, x, v, force):
        state = np.array([x, v])
        cost = state @ self.Q @ state + self.R[0, 0] * force**2
        return self.A @ state + self.B[:, 0] * force, -cost, False


class Matching(Probe):
    """One step, whose reward is best when the action is half the first number."""

    def move(self, x, y, action):
        return np.array([x, y]), -((action - x / 2) ** 2), True


class Exit(Probe):
    """Every step pays `wage`, and the episode ends beyond x = 1. Only its sign says what to do."""

    length = 25

    def __init__(self, wage):
        self.wage = wage

    def start(self):
        return self.np_random.uniform(0, 0.9, 2)

    def move(self, x, y, action):
        x = max(x + 0.05 + 0.2 * action, -1.0)
        return np.array([x, y]), self.wage, x > 1


class Gamble(Probe):
    """Action 5 pays 1. Action 6 mostly pays 0, but 3 on average where x > 0, and -1 elsewhere."""

    action_space = gym.spaces.Discrete(2, start=5)

    def move(self, x, y, action):
        lucky = self.np_random.random() < 0.3
        return self.start(), 1.0 if action == 5 else lucky * (10.0 if x > 0 else -3.3), False


class Shaky(Probe):
    """x moves by the action, plus noise of deviation 0.2. y is exact."""

    def move(self, x, y, action):
        x = 0.8 * x + 0.3 * action + self.np_random.normal(0, 0.2)
        return np.array([x, 0.9 * y]), -(x**2), False


class Faulty(Mass):
    """Step 55 brings the given reward or state."""

    def __init__(self, reward=0.0, state=0.0):
        self.fault = reward, state

    def move(self, x, v, force):
        if self.steps == 55:
            return np.full(2, self.fault[1]), self.fault[0], False
        return super().move(x, v, force)
