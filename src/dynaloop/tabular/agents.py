"""The tabular agents. Each is the same loop with its own choice of parts."""

from dynaloop.tabular import settings
from dynaloop.tabular.agent import TabularAgent


class TabularDyna(TabularAgent):
    """The recommended agent: prioritized sweeping of optimistic values over a count model."""

    name = "dyna"
    Settings = settings.DynaSettings
    usual_steps = 20_000


class QLearning(TabularAgent):
    """Direct RL alone: Dyna-Q with no planning."""

    name = "q-learning"
    Settings = settings.QLearningSettings


class DynaQ(TabularAgent):
    """Q-learning, and `planning_steps` updates from the learned model after each real step."""

    name = "dyna-q"
    Settings = settings.DynaQSettings


class DynaQPlus(TabularAgent):
    """Dyna-Q with a bonus of kappa sqrt(tau) for a pair that has not been tried for tau steps."""

    name = "dyna-q-plus"
    Settings = settings.DynaQPlusSettings


class PrioritizedSweeping(TabularAgent):
    """Dyna-Q that plans backwards from the values that changed most."""

    name = "sweeping"
    Settings = settings.SweepingSettings


class RTDP(TabularAgent):
    """Real-time dynamic programming: value iteration along greedy trials from the current state."""

    name = "rtdp"
    Settings = settings.RTDPSettings


class MCTS(TabularAgent):
    """Searches the model before each action, by UCT or by plain rollouts."""

    name = "mcts"
    Settings = settings.MCTSSettings
