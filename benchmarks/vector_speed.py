"""Real steps a second with 1 and 8 copies of a world that takes 10 ms a step, learning included.

python benchmarks/vector_speed.py
"""

import time

import gymnasium as gym

import dynaloop as dl


class Slow(gym.Wrapper):
    steps = 0

    def step(self, action):
        time.sleep(0.01)
        self.steps += 1
        return self.env.step(action)


def steps_a_second(env, steps):
    agent, began = dl.Dyna(env, seed=0), time.perf_counter()
    assert agent.learn(steps).budget.real == steps
    return steps / (time.perf_counter() - began)


if __name__ == "__main__":
    for name in ("Taxi-v4", "Pendulum-v1"):
        copies = gym.make_vec(name, 8, "async", {"context": "spawn"}, wrappers=[Slow])
        dl.Dyna(gym.make(name), seed=0).learn(50)  # compiles
        one, eight = steps_a_second(Slow(gym.make(name)), 1600), steps_a_second(copies, 1600)
        taken = sum(copies.get_attr("steps"))
        print(f"{name}: {one:.0f} and {eight:.0f}, {eight / one:.1f} times; {taken} steps taken")
        copies.close()
