"""Check that Stable-Baselines3's `evaluate_policy` accepts the agents. Needs that package."""

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import dynaloop as dl

for name in ("Taxi-v4", "Blackjack-v1"):
    agent = dl.Dyna(gym.make(name), seed=0).learn(20_000)
    for copies in (1, 4):
        mean, deviation = evaluate_policy(agent, make_vec_env(name, copies, seed=0), 4000)
        print(f"{name}, {copies} at once: {mean:.2f} ± {deviation:.2f}")
