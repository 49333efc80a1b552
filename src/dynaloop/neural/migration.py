"""Opening a save of format 1, whose model and critic were other networks than today's.

Its policy, experience and counts carry over. The rest is learned again when it is first needed.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaloop.models.ensemble.network import Perceptron
from dynaloop.models.ensemble.state import Trained
from dynaloop.neural.experience import UNKNOWN, Experience, OpenEpisode, Source
from dynaloop.neural.learner import Learner
from dynaloop.neural.settings import NeuralSettings
from dynaloop.neural.train_state import Round
from dynaloop.planning.actor_critic import PolicyParams

# Format 1 wrote its defaults out, and they stand for today's.
_DEFAULTS = {"exploration_noise": 0.15, "horizon": 10, "planning_noise": 0.1, "real_share": 0.1}
_DEFAULTS |= {"model_rate": 3e-3, "actor_rate": 2e-3, "critic_rate": 4e-3}


def upgraded(header: Mapping[str, Any]) -> Mapping[str, Any]:
    if header["format"] > 1:
        return header
    chosen = {k: v for k, v in header["settings"].items() if (k, v) not in _DEFAULTS.items()}
    return {**header, "settings": NeuralSettings().model_dump() | chosen}


def take_over_experience(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], experience: Experience
) -> None:
    experience.add_episodes(arrays["steps"], Source.AGENT, UNKNOWN)
    if not header["experience"]["between_episodes"]:
        rewards = experience.table[header["experience"]["episode_start"] :, -3]
        experience.open[0] = OpenEpisode(experience.count - 1, len(rewards), float(rewards.sum()))


def take_over_policy(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], learner: Learner
) -> None:
    if "early_round" in header:
        found, learner.learned_from, _ = header["early_round"]
        learner.rounds.append(Round(*found))
    if not learner.rounds:
        return
    name, config = (
        "early" if "early_round" in header else "knowledge",
        learner.config_of(learner.plain),
    )
    old = PolicyParams(*(arrays[f"{name}.policy.{field}"] for field in PolicyParams._fields))
    width = learner.settings.policy_width or (128 if config.states + config.actions > 13 else 64)
    narrow = Perceptron((config.states, width, width, config.actions))
    scales = (state := learner.initial_state(learner.plain)).scales
    # Today's actor may be wider. Its extra units feed nothing at first, so the actions stay.
    weights = state.policy.weights.copy()
    pairs = zip(config.actor.layers(weights), narrow.layers(old.weights), strict=True)
    for (matrix, bias), (old_matrix, old_bias) in pairs:
        rows, columns = old_matrix.shape
        matrix[:, :columns] = 0
        matrix[:rows, :columns], bias[:, :columns] = old_matrix, old_bias
    policy = old._replace(weights=weights.copy())
    if not all(np.isfinite(part).all() for part in policy):
        raise ValueError("the policy is not finite")
    # Learning goes on under today's scales, which the first layer makes up for.
    matrix, bias = config.actor.layers(weights)[0]
    bias += (scales.centre - old.centre) / old.spread @ matrix
    matrix *= (scales.spread / old.spread)[:, None]
    learning = state.actor_critic._replace(actor=Trained.start(weights), average_actor=weights)
    learner.train_state = state._replace(actor_critic=learning, policy=policy, behaviour=policy)
