from pathlib import Path

import gymnasium as gym


class Rig(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, prize):
        self.prize = float(Path(prize).read_text())

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.prize, True, False, {}
