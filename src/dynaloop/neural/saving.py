"""A neural agent as a JSON header and named arrays."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import jax
import numpy as np

from dynaloop.core.budget import Budget
from dynaloop.neural import migration
from dynaloop.neural.experience import OpenEpisode
from dynaloop.neural.exploration import Noise
from dynaloop.neural.learner import Learner
from dynaloop.neural.train_state import EarlyRound, Round, TrainState

_EXPERIENCE = ("earlier", "set_aside")
_LEARNER = ("curious", "learned_from", "episode_limit")


def pack(
    learner: Learner, noise: Noise, functions: list[str]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    learner.catch_up()
    experience, early = learner.experience, learner.early
    header: dict[str, Any] = {
        "format": 2,
        "functions": sorted(functions + learner.missing),
        "budget": asdict(learner.budget),
        "rounds": learner.rounds,
        "noise": [noise.level, noise.rng.bit_generator.state],
        "experience": {name: getattr(experience, name) for name in _EXPERIENCE},
        "learner": {name: getattr(learner, name) for name in _LEARNER},
        "anchor": learner.anchor,
        "reviewed_at": learner.reviewed_at,
        "open_episode": experience.open.get(0),
        "encodings": {},
    }
    arrays = {
        "steps": experience.table,
        "notes": experience.notes,
        "episodes": np.array(experience.finished).reshape(-1, 3),
        "noise": noise.components,
    }
    if early is not None:
        header["early_round"] = early[1:]
    for name, known in (("knowledge", learner.train_state), ("early", early and early.train_state)):
        if known is not None:
            header["encodings"][name] = known.encoding.counts, known.encoding.history
        for path, array in jax.tree.leaves_with_path(known):
            arrays[name + jax.tree_util.keystr(path)] = np.asarray(array)
    return header, arrays


def unpack(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], learner: Learner, noise: Noise
) -> None:
    """Fill a new learner and its noise. A part that does not fit raises ValueError or KeyError."""

    def like(name: str, expected: Any) -> np.ndarray:
        if arrays[name].shape != np.shape(expected) or not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} has the wrong shape, or is not finite")
        return arrays[name]

    def train_state(name: str) -> TrainState:
        counts, history = header["encodings"][name]
        encoding = replace(learner.plain, counts=tuple(map(tuple, counts)), history=int(history))
        state = learner.initial_state(encoding)
        return jax.tree.map_with_path(
            lambda path, expected: like(name + jax.tree_util.keystr(path), expected),
            learner.with_masks(state) if f"{name}.model.masks.weights" in arrays else state,
        )

    experience = learner.experience
    learner.budget = Budget(**header["budget"])
    learner.rounds = [Round(*fields) for fields in header["rounds"]]
    limit = learner.episode_limit
    vars(learner).update({name: header["learner"][name] for name in _LEARNER})
    learner.episode_limit = limit or learner.episode_limit
    if header["format"] == 1:
        migration.take_over_experience(header, arrays, experience)
    else:
        experience.extend(arrays["steps"], arrays["notes"])
        experience.open = {0: OpenEpisode(*own)} if (own := header["open_episode"]) else {}
        learner.anchor, learner.reviewed_at = float(header["anchor"]), int(header["reviewed_at"])
    last_rows = [episode.last_row for episode in experience.open.values()]
    if (experience.notes[:, 0] >= np.arange(experience.count)).any() or max(
        last_rows, default=-1
    ) >= experience.count:
        raise ValueError("its episodes do not match its steps")
    experience.finished = [(int(e), int(n), r) for e, n, r in arrays["episodes"].tolist()]
    vars(experience).update({name: header["experience"][name] for name in _EXPERIENCE})
    noise.components = like("noise", noise.components)
    noise.level, *_, noise.rng.bit_generator.state = header["noise"]
    if header["format"] == 1:
        migration.take_over_policy(header, arrays, learner)
        return
    if learner.rounds:
        learner.train_state = train_state("knowledge")
    if "early_round" in header:
        found, learned_from, imagined = header["early_round"]
        learner.early = EarlyRound(train_state("early"), Round(*found), learned_from, imagined)
