"""Tabular learning on one core, beside a bare Numba loop, introrl and the env alone."""

import contextlib
import io
import subprocess
import sys

import gymnasium as gym
import numba
import numpy as np
from side_by_side import best_rates, use_one_core

import dynaloop as dl

U = np.uint64
GOAL, START = 8, 18


@numba.njit(inline="always")
def advance(bits):
    return bits * U(0xD1342543DE82EF95) + U(1)


@numba.njit(inline="always")
def pick(bits, count):
    return (bits >> U(32)) * U(count) >> U(32)


@numba.njit(inline="always")
def best(q, first):
    return max(max(q[first], q[first + U(1)]), max(q[first + U(2)], q[first + U(3)]))


@numba.njit(fastmath=True)
def bare_dyna_q(leads_to, steps, n):
    """The limit: this one maze, four actions, the last outcome, no checks and no records."""
    q, rewards = np.zeros(len(leads_to)), np.zeros(len(leads_to))
    model, tried = np.zeros(len(leads_to), np.uint32), np.zeros(len(leads_to), np.uint32)
    known, n_tried, state, bits = np.zeros(len(leads_to), np.bool_), 0, U(START), U(1)
    for _ in range(steps):
        first = state * U(4)
        bits = advance(bits)
        explores = pick(bits, 10) == 0
        while True:  # a random action, or a random one of the best
            bits = advance(bits)
            pair = first + pick(bits, 4)
            if explores or q[pair] == best(q, first):
                break
        state = U(leads_to[pair])
        reward = 1.0 if state == GOAL else 0.0
        q[pair] += 0.1 * (reward + 0.95 * best(q, state * U(4)) - q[pair])
        if not known[pair]:
            known[pair], tried[n_tried] = True, pair
            n_tried += 1
        model[pair], rewards[pair] = state * U(4), reward
        for _ in range(n):
            bits = advance(bits)
            pair = U(tried[pick(bits, n_tried)])
            q[pair] += 0.1 * (rewards[pair] + 0.95 * best(q, U(model[pair])) - q[pair])
        if reward:
            state = U(START)
    return steps * (n + 1) if q.max() > 0 else 0


def ours(agent_class, steps, **settings):
    budget = agent_class(gym.make("dynaloop/DynaMaze-v0"), seed=0, **settings).learn(steps).budget
    return budget.real + budget.imagined


def introrl(agent_name, n, episodes):
    with contextlib.redirect_stdout(io.StringIO()):
        from introrl.agents.dyna_q_agent import DynaQAgent
        from introrl.agents.priority_sweep_agent import PrioritySweepAgent
        from introrl.mdp_data.sutton_dyna_grid import get_gridworld

        chosen = {"dyna-q": DynaQAgent, "sweeping": PrioritySweepAgent}[agent_name]
        agent = chosen(get_gridworld(), gamma=0.95, do_summ_print=False, show_banner=False)
        for _ in range(episodes):
            agent.run_episode((2, 0), Nplanning_loops=n)
    return agent.num_updates


def updates_a_second(n):
    leads_to = dl.known_model(gym.make("dynaloop/DynaMaze-v0")).next_state
    steps = 50_000_000 // (n + 1)
    rates = best_rates(
        {
            "dynaloop": lambda: ours(dl.DynaQ, steps, planning_steps=n),
            "bare": lambda: bare_dyna_q(leads_to, steps, n),
            "introrl": lambda: introrl("dyna-q", n, 30),
        }
    )
    print(
        f"Dyna-Q, n = {n}: {rates['dynaloop'] / 1e6:.0f}M updates/s; "
        f"{rates['dynaloop'] / rates['bare']:.2f} of a bare loop ({rates['bare'] / 1e6:.0f}M); "
        f"{rates['dynaloop'] / rates['introrl']:,.0f} times introrl ({rates['introrl'] / 1e3:.0f}k)"
    )


def cost_on_taxi(steps=20_000):
    env = gym.make("Taxi-v4")

    def at_random():
        env.reset(seed=0)
        for _ in range(steps):
            _, _, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                env.reset()
        return steps

    rates = best_rates(
        {
            "random": at_random,
            "Dyna-Q, n = 50": lambda: dl.DynaQ(env, seed=0).learn(steps).budget.real,
            "Dyna": lambda: dl.Dyna(env, seed=0).learn(steps).budget.real,
        }
    )
    stepping = rates.pop("random")
    for name, rate in rates.items():
        print(
            f"Taxi-v4, {name}: {stepping / rate:.2f} times the cost of stepping at random "
            f"({1e6 / rate:.1f} against {1e6 / stepping:.1f} microseconds a step)"
        )


LARGE_MAZE = """
import re, time, gymnasium as gym, dynaloop as dl
rows = ["." * 1000] * 1000
rows[0], rows[-1] = "S" + rows[0][1:], rows[-1][1:] + "G"
began = time.process_time()
env = gym.make("dynaloop/Maze-v0", layout="\\n".join(rows))
agent = dl.DynaQ(env, seed=0, planning_steps=5).learn({steps})
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(f"1,000 x 1,000 maze, {steps:,} steps, {{agent.memory.count('states'):,}} cells visited: "
      f"{{peak:.0f}} MB, {{time.process_time() - began:.1f}} s")
"""

if __name__ == "__main__":
    use_one_core()
    updates_a_second(5)
    updates_a_second(50)
    cost_on_taxi()
    for steps in (3_000_000, 30_000_000):
        subprocess.run([sys.executable, "-c", LARGE_MAZE.format(steps=steps)], check=True)
