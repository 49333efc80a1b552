"""`NeuralDyna`, the agent for worlds whose observations are continuous."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from dynaloop.control.neural import saving
from dynaloop.control.neural.acting import Actor
from dynaloop.control.neural.beliefs import LearnedModel
from dynaloop.control.neural.driver import Driver
from dynaloop.control.neural.exploration import Noise
from dynaloop.control.neural.known import checked_function
from dynaloop.control.neural.learner import Learner, Round, learn_round
from dynaloop.control.neural.learning_round import batches_seeds
from dynaloop.control.neural.settings import NeuralSettings
from dynaloop.control.neural.spaces import Actions, Observations, rebuild
from dynaloop.control.neural.state import KnownFunction
from dynaloop.core import store
from dynaloop.core.agent_setup import chosen_seed, no_environment, spaces_of
from dynaloop.core.budget import Budget
from dynaloop.core.contracts import Episodes, Progress, no_progress
from dynaloop.core.errors import DynaloopError
from dynaloop.core.seeds import derive_seed
from dynaloop.core.settings import whole_number
from dynaloop.core.signals import checked_reward
from dynaloop.data.transitions import Transitions, finite_array


class NeuralDyna:
    """Learns an ensemble model of the world, and improves a neural policy in it.

    Args:
        env: Where `learn` acts. For a loop of your own, the two spaces are enough.
        seed: The same seed gives the same run. By default one is drawn, and kept in `seed`.
        reward: A known `reward(observation, action, next_observation)` in `jax.numpy`, used in
            place of the learned one.
        termination: Likewise, whether that step ends the episode.
        settings: The fields of `NeuralSettings`.
    """

    name = "neural-dyna"
    Settings = NeuralSettings
    usual_steps = 2000  # what `dynaloop train` spends unless told
    usual_episodes = 30
    batches_seeds = staticmethod(batches_seeds)

    def __init__(
        self,
        env: gym.Env | None = None,
        *,
        seed: int | None = None,
        observation_space: gym.Space | None = None,
        action_space: gym.Space | None = None,
        reward: KnownFunction | None = None,
        termination: KnownFunction | None = None,
        **settings: Any,
    ) -> None:
        observation_space, action_space = spaces_of(env, observation_space, action_space)
        self.env, self.observation_space, self.action_space = env, observation_space, action_space
        self.seed = chosen_seed(seed)
        self.settings = NeuralSettings.checked(settings)
        spaces = Observations(observation_space), Actions(action_space)
        known = [
            None if function is None else checked_function(name, function, *spaces)
            for name, function in (("reward", reward), ("termination", termination))
        ]
        self.learner = Learner(*spaces, self.settings, self.seed, *known)
        self.noise = Noise(spaces[0].size, spaces[1].size, derive_seed(self.seed, "exploration"))
        self._explorer, self._predictor = Actor(self.learner), Actor(self.learner)
        self._predict_rng = np.random.default_rng(derive_seed(self.seed, "predict"))
        self._driver = None if env is None else Driver(env, self.learner, self.seed)

    def __repr__(self) -> str:
        changed = self.settings.model_dump(exclude_defaults=True)
        settings = "".join(f", {name}={value!r}" for name, value in changed.items())
        return f"NeuralDyna(seed={self.seed}{settings})"

    @property
    def budget(self) -> Budget:
        return self.learner.budget

    @property
    def episodes(self) -> Episodes:
        return self.learner.experience.episodes()

    @property
    def rounds(self) -> list[Round]:
        """What each learning round found, oldest first."""
        return list(self.learner.rounds)

    @property
    def model(self) -> LearnedModel:
        """The model as it is now. Further learning leaves it unchanged."""
        return LearnedModel(self.learner)

    def learn(
        self,
        total_timesteps: int,
        *,
        episodes: int | None = None,
        progress: Progress = no_progress,
    ) -> Self:
        """Take exactly this many more real steps, or fewer if `episodes` more end first."""
        steps = whole_number("total_timesteps", total_timesteps)
        if episodes is None:
            self.learn_together([self], steps, progress=progress)
            return self
        ended = self.learner.experience.finished
        last = len(ended) + whole_number("episodes", episodes)
        for done in range(steps):
            if len(ended) >= last:
                break
            self.learn_together([self], 1)
            progress(done + 1, steps)
        return self

    @staticmethod
    def learn_together(
        agents: Sequence["NeuralDyna"], total_timesteps: int, *, progress: Progress = no_progress
    ) -> None:
        """`learn` for several agents, each in its own environment.

        On a GPU, agents of the same shape share each compiled call, so seeds are nearly free.
        """
        steps = whole_number("total_timesteps", total_timesteps)
        drivers = [agent._driver for agent in agents if agent._driver is not None]
        if len(drivers) < len(agents):
            raise no_environment()
        if len({id(driver.env.unwrapped) for driver in drivers}) < len(drivers):
            raise DynaloopError("Two of the agents share an environment. Make one for each.")
        learners, done = [agent.learner for agent in agents], 0
        for learner in learners:
            learner.require_functions()
        while learners:
            learn_round([learner for learner in learners if not learner.steps_until_round()])
            progress(done, steps)
            if done == steps:
                return
            count = min(steps - done, *(learner.steps_until_round() for learner in learners))
            for agent, driver in zip(agents, drivers, strict=True):
                driver.run(count, agent._explore)
            done += count

    def _explore(self, state: np.ndarray, mask: Any) -> Any:
        if self.learner.experience.between_episodes:
            self.noise.new_episode()
        return self._explorer.explore(self.learner, state, self.noise, mask)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action to try next, exploration included. Report what happens to `observe`."""
        return self._explore(self.learner.observations.flat(observation), action_mask)

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool,
        *,
        learn: bool = True,
    ) -> None:
        """Record one real step. When a learning round is due, run it, which takes a moment.

        A rig that cannot wait passes `learn=False`, and calls `plan()` between episodes.
        """
        learner, flat = self.learner, self.learner.observations.flat
        step = flat(observation), learner.actions.from_world(action), checked_reward(reward)
        learner.experience.add(*step, flat(next_observation), bool(terminated), bool(truncated))
        learner.budget.real += 1
        if learn and not learner.steps_until_round():
            learn_round([learner])

    def remember(
        self, transitions: Transitions, rewards: ArrayLike, terminated: ArrayLike | None = None
    ) -> Self:
        """Add earlier transitions and learn from them. They are not charged to the budget.

        Observations are flat rows, actions are as the world got them, and there is one reward
        and one flag for each row.
        """
        learner = self.learner
        states, actions = learner.rows_of(transitions)
        reward = finite_array("rewards", rewards, "steps")
        flags = np.zeros(len(reward)) if terminated is None else terminated
        ended = finite_array("terminated", flags, "steps") != 0
        if not len(states) == len(reward) == len(ended):
            raise DynaloopError(
                f"There are {len(states)} transitions, {len(reward)} rewards and {len(ended)} "
                "terminated flags. Give one of each for every step."
            )
        learner.experience.add_earlier(transitions, actions, reward, ended)
        return self.plan()

    def plan(self, rounds: int | None = None) -> Self:
        """Run learning rounds without taking a real step. By default, those that are overdue."""
        learner = self.learner
        rounds = learner.overdue_rounds() if rounds is None else whole_number("rounds", rounds)
        if rounds and learner.experience.count < 2:
            raise DynaloopError(
                "There is nothing to plan from. Call learn(), observe() or remember() first."
            )
        for _ in range(rounds):
            learn_round([learner])
        return self

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """The action for one observation or for a batch, and `state` unchanged. Never learns.

        Without `deterministic`, noise of the size `exploration_noise` is added.
        """
        learner, noise = self.learner, None
        rows, batched = learner.observations.rows(observation)
        if not deterministic:
            shape = len(rows), learner.actions.size
            noise = self._predict_rng.normal(0, self.settings.exploration_noise, shape)
        policy = learner.knowledge and learner.knowledge.policy
        actions = self._predictor.choose(policy or None, rows, noise, action_masks)
        return actions if batched else actions[0], state

    def to_bytes(self) -> bytes:
        header, arrays = saving.pack(self.learner, self.noise)
        return store.pack({"agent": self.name, **header}, arrays)

    def save(self, path: store.PathLike) -> None:
        """Write the agent to one file, at exactly this path."""
        store.write_atomically(path, self.to_bytes())

    @classmethod
    def restore(
        cls,
        header: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        env: gym.Env | None,
        **functions: Any,
    ) -> Self:
        """The agent that `to_bytes` packed. Use `dynaloop.load`."""
        saving.check_fit(header, env, functions)
        spaces: dict[str, Any] = {role: rebuild(header[role]) for role in saving.SPACES}
        agent = cls(env, seed=header["seed"], **spaces, **functions, **header["settings"])
        saving.unpack(header, arrays, agent.learner, agent.noise)
        return agent
