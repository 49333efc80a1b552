"""Learning curves of the neural agent, as CSV.

    python benchmarks/neural_targets.py [TASK ... | suite] [--seeds N] [--without MECHANISM]

Each row is one seed at one number of real steps. Seconds are processor time up to there, without
evaluation. Seconds and memory are a run's own if it is the only one: `TASK --seeds 1`.
`newest` is the return without the policy acceptance test.
"""

import argparse
import csv
import importlib
import resource
import sys
import time
from ast import literal_eval
from copy import copy

from neural_tasks import TASKS, TD_MPC2, measured_return

import dynaloop as dl

COLUMNS = ("task", "without", "seed", "steps", "return", "newest", "planner", "seconds", "peak_mb")
COLUMNS += ("history", "violations")

# What switches each mechanism off: a setting, or a module's constant.
ABLATIONS = {
    "direct-rl": "real_share=0",
    "curiosity": "curiosity='never'",
    "planning-noise": "planning_noise=0",
    "trend": "models.ensemble.normaliser.ridge=no_trend",
    "sparse-spread": "models.ensemble.normaliser.SPARSE_SPREAD=0",
    "usual-steps": "models.ensemble.normaliser.RUNAWAY=1e30",
    "termination-oversampling": "models.ensemble.normaliser.MAX_OVERSAMPLING=1",
    "world-noise": "models.ensemble.dynamics.WORLD_NOISE=0",
    "noise-decay": "neural.batches.NOISE_DECAY=0",
    "real-boost": "neural.dyna.REAL_BOOST=0",
    "critic-gradient": "neural.dyna.CRITIC_GRADIENT=0",
    "rewarded-starts": "neural.sampling.REWARDED_SHARE=0",
    "distrust": "neural.dyna.DISTRUST=0",
    "chaining": "neural.dyna.CONTINUED_SHARE=0",
    "gradient-limit": "neural.dyna.GRADIENT_LIMIT=1e6",
    "late-steps": "neural.dyna.LATE_DISCOUNT=0",
    "annealing": "neural.dyna.ANNEALING=0",
    "averaging": "neural.dyna.AVERAGE_RATE=1",
    "saturation-cost": "neural.dyna.SATURATION_COST=0",
    "recency": "neural.sampling.RECENCY=1",
    "episode-starts": "neural.sampling.EPISODE_START_SHARE=0",
    "mixed-starts": "neural.sampling.MIXED_SHARE=0",
}


def no_trend(features, targets, weights):
    return 0 * features.T @ targets


def apply(changes):
    """Set the constants among `name=value` pairs, and give the settings."""
    settings = {}
    for name, _, text in (ABLATIONS.get(each, each).partition("=") for each in changes):
        value = no_trend if text == "no_trend" else literal_eval(text)
        if "." not in name:
            settings[name] = value
            continue
        module, _, constant = name.rpartition(".")
        getattr(module := importlib.import_module(f"dynaloop.{module}"), constant)
        setattr(module, constant, value)
    return settings


def newest_actor(agent):
    """The agent as it would be if every round's policy were put to use."""
    twin, state = copy(agent), agent.learner.newest_state()
    twin.learner = copy(agent.learner)
    twin.learner.train_state, twin.learner.early = state._replace(policy=state.behaviour), None
    return twin


def learn_by_planner(agent, steps):
    """`learn`, with the planner's actions in place of the actor's, under the same noise."""
    env, actions, seen = agent.env, agent.learner.actions, None
    for _ in range(steps):
        if seen is None:
            seen, _ = env.reset(seed=agent.seed + agent.budget.real)
        action = agent.act(seen)
        if agent.rounds and not agent.learner.curious:
            if agent.learner.learned_from == agent.budget.real:
                planner = agent.planner()
            plain, planned = (p.predict(seen, deterministic=True)[0] for p in (agent, planner))
            action = actions.to_world(actions.from_numbers([action, planned, plain]).T @ [1, 1, -1])
        following, reward, terminated, truncated, _ = env.step(action)
        agent.observe(seen, action, reward, following, terminated, truncated)
        seen = None if terminated or truncated else following


def curve(name, seed, options, settings):
    task, seconds = TASKS[name], 0.0
    agent, world = dl.Dyna(task.make(), seed=seed, **settings), task.make()
    learn = learn_by_planner if options.learn_by_planner else dl.NeuralDyna.learn
    marks = options.steps or [round(share * task.steps) for share in task.times]
    for steps in marks:
        began = time.process_time()
        learn(agent, steps - agent.budget.real)
        accepted = agent.rounds[-1].replaced_policy
        seconds += time.process_time() - began
        decides = steps == marks[-1] or 2 * steps == task.steps
        episodes = options.episodes or (task.episodes if decides else -(-task.episodes // 3))
        value = measured_return(agent, world, episodes)
        newest = value if accepted else measured_return(newest_actor(agent), world, episodes)
        searched = options.planner and steps == marks[-1]
        planned = f"{measured_return(agent.planner(), world, episodes):.5g}" if searched else ""
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        yield (
            steps,
            f"{value:.5g}",
            f"{newest:.5g}",
            planned,
            f"{seconds:.1f}",
            megabytes,
            agent.history,
            agent.violations,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--first-seed", type=int, default=4000, help="tuning used those below")
    parser.add_argument("--steps", type=int, nargs="+", help="at which to measure")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--without", nargs="+", default=[], help=", ".join(ABLATIONS))
    parser.add_argument("--planner", action="store_true", help="measure agent.planner() too")
    parser.add_argument("--learn-by-planner", action="store_true")
    options = parser.parse_args()
    settings, output = apply(options.without), csv.writer(sys.stdout, lineterminator="\n")
    variant = " ".join(options.without + ["the actor in learning"] * options.learn_by_planner)
    output.writerow(COLUMNS)
    for name in TD_MPC2 if options.tasks == ["suite"] else options.tasks or TASKS:
        for index in range(options.seeds or TASKS[name].seeds):
            seed = options.first_seed + index
            output.writerows(
                (name, variant, seed, *row) for row in curve(name, seed, options, settings)
            )
            sys.stdout.flush()
